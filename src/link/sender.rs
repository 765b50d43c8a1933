//! The sending end of a link.
//!
//! Frames are built in a mirror of the lane, from which the device WRITEs them. They stay there
//! until the receiver has consumed them, so they can be sent again.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use super::agent::Agent;
use super::control::{Address, Control, UNEXPECTED, socket_name};
use super::lane::{Geometry, Header, Kind, MAX_MESSAGE, WORD, frame_size};
use super::lend::Lendable;
use super::offers::{Offer, Offers};
use super::outbox::{Outbox, Post};
use super::sender_task::{Route, SenderTask, Shared};
use super::{Error, Result};
use crate::sync::{BiasedLock, Event, Owner, Socket, Spinner, Wait, sleep_on};
use crate::urma::{Access, Context, Jetty, Jfce, QueueConfig};

/// What an owner that exists gets for its answer, when the caller is not to wait for one to appear.
const HANDSHAKE_TIME: Duration = Duration::from_secs(1);
/// How long calls that do not wait rely on WRITEs for news of room, before they use the socket.
const TRUST_IN_WRITES: Duration = Duration::from_millis(1);
/// Two requests to a message, and a completion for every half of the queue.
const SEND_DEPTH: usize = 1024;
/// Kept free in the lane: the frame that ends the stream, and the zero word after it.
const RESERVE: u64 = 2 * WORD as u64;

pub(crate) struct Sender {
    /// Where the next frame goes.
    tail: u64,
    /// Frames that end by here need no second look.
    limit: u64,
    /// Where the frames begin that have been staged but not published, and the first one's header.
    staged_from: u64,
    staged_header: u64,
    /// Longer messages are offered instead. No WRITE is longer than a frame of this length.
    max_eager: usize,
    geometry: Geometry,
    mirror: Lendable,
    outbox: Owner<Outbox>,
    offers: Offers,
    /// The word to which the receiver writes its position.
    feedback: Lendable,
    /// The last position left in the lane's wanted word.
    hinted: u64,
    /// The receiver's position when there was last no room, and since when it has been that.
    stuck: Option<(u64, Instant)>,
    /// The last position asked for on the socket.
    asked: u64,
    /// Where the last message ends, once the stream has been ended.
    ended_at: Option<u64>,
    shared: Arc<Shared>,
    jfce: Jfce,
    /// The target of the receiver's requests. Unlike the send queue, it is never replaced.
    _anchor: Jetty,
    _agent: Arc<Agent>,
}

impl Sender {
    /// Connects to the listener called `name`, waiting for it to appear.
    pub fn connect(context: &Context, name: &str, wait: Wait) -> Result<Self> {
        let limits = context.limits();
        if limits.max_write < frame_size(Offer::LEN)
            || limits.max_inline < WORD
            || limits.max_send_depth < 4
        {
            return Err(Error::Invalid("the device's limits are too small for a link"));
        }
        let (impatient, started) = (wait.expired(), wait.start());
        let agent = Agent::of(context)?;
        let socket = dial(&agent, name, started)?;
        let wait = if impatient { Wait::For(HANDSHAKE_TIME).start() } else { started };

        let (jfce, mut config) = (Jfce::new(context)?, QueueConfig::new(context));
        (config.send_pieces, config.receive_pieces, config.receive_depth) = (1, 1, 1);
        let mut least = config.clone();
        least.send_depth = 1;
        config.send_depth = SEND_DEPTH.min(limits.max_send_depth).min(limits.max_jfc_depth - 1);
        let anchor = Jetty::with_config(&jfce, &least)?;
        let feedback = Lendable::new(context, WORD, Access::ReadWrite)?;
        let address =
            Address { jetty: anchor.descriptor(), segment: feedback.segment().descriptor() };
        Control::Hello(address).send(&socket);
        let (lane, geometry) = welcome(&socket, wait)?;

        let mirror = Lendable::new(context, geometry.segment_size(), Access::Local)?;
        let route = Route {
            jfce: jfce.clone(),
            config,
            mirror: mirror.segment().clone(),
            target: context.import_jetty(&lane.jetty)?,
            lane: context.import_segment(&lane.segment)?,
        };
        let task = socket.task().clone();
        let outbox =
            Outbox::new(route.publisher()?, route.config.send_depth, geometry, task.clone());
        let news = Event::new().map_err(Error::system("make an event"))?;
        let mut sender = Self {
            tail: 0,
            limit: 0,
            staged_from: 0,
            staged_header: 0,
            max_eager: geometry.max_body().min((limits.max_write - WORD) & !(WORD - 1)),
            geometry,
            mirror,
            outbox: BiasedLock::owned(outbox),
            offers: Offers::new(context),
            feedback,
            hinted: 0,
            stuck: None,
            asked: 0,
            ended_at: None,
            shared: Arc::new(Shared { socket, news, head: 0.into(), fetched: 0.into() }),
            jfce,
            _anchor: anchor,
            _agent: agent,
        };
        let mut served = SenderTask::new(sender.shared.clone(), sender.outbox.share(), route);
        task.start(move || served.run()).map_err(Error::system("watch a socket"))?;
        // A lane that the device cannot reach is an error now, not at some later message.
        sender.outbox.with(Outbox::probe);
        sender.wait_until(wait, 0, |sender| {
            sender.outbox.with(|it| it.progress().map(|_| it.is_settled()))
        })?;
        Control::Ready.send(&sender.shared.socket);
        Ok(sender)
    }

    /// Sends a copy of `message`: [`reserve`](Self::reserve) and [`commit`](Self::commit), with the
    /// usual case decided once.
    #[inline(always)]
    pub fn send_copy(&mut self, message: &[u8], wait: Wait) -> Result<()> {
        let (position, len, size) = (self.tail, message.len(), frame_size(message.len()));
        let (at, end) = (self.geometry.offset(position), position + size as u64);
        let usual = len <= self.max_eager
            && end <= self.limit
            && self.staged_from == position
            && at + size < self.geometry.capacity();
        if !usual {
            return self.send_copy_slowly(message, wait);
        }
        (self.tail, self.staged_from) = (end, end);
        let body = self.mirror.bytes_mut(at + WORD, size);
        body[size - WORD..].fill(0);
        body[..len].copy_from_slice(message);
        self.post(position, Header::new(Kind::Eager, len).0, size)
    }

    #[inline(never)]
    fn send_copy_slowly(&mut self, message: &[u8], wait: Wait) -> Result<()> {
        self.reserve(message.len(), wait)?;
        self.body_mut(message.len()).copy_from_slice(message);
        self.commit(message.len(), message.len())
    }

    /// Makes room for a message of `len` bytes, to be written in [`body_mut`](Self::body_mut).
    #[inline(always)]
    pub fn reserve(&mut self, len: usize, wait: Wait) -> Result<()> {
        if len <= self.max_eager && self.tail + frame_size(len) as u64 <= self.limit {
            return Ok(());
        }
        self.reserve_slowly(len, wait)
    }

    #[inline(never)]
    fn reserve_slowly(&mut self, len: usize, wait: Wait) -> Result<()> {
        if len > MAX_MESSAGE {
            return Err(Error::TooLarge(len));
        }
        if self.ended_at.is_some() {
            return Err(Error::Invalid("this producer has finished its stream"));
        }
        self.publish()?;
        let large = len > self.max_eager;
        let end = self.tail + frame_size(if large { Offer::LEN } else { len }) as u64;
        let capacity = self.geometry.capacity() as u64;
        let mut needed = (end + RESERVE).saturating_sub(capacity);
        if large {
            needed = needed.max(self.offers.needs_position(len));
        }
        let has_room = |sender: &mut Self| {
            Ok(sender.outbox.with(Outbox::progress)? && sender.head() >= needed)
        };
        match self.wait_until(wait, needed, has_room) {
            Err(Error::TimedOut) => {
                self.hint(needed);
                return Err(if wait == Wait::No { Error::Full } else { Error::TimedOut });
            }
            result => result?,
        }
        self.limit = self.head() + capacity - RESERVE;
        if large { self.offers.start_draft(len) } else { Ok(()) }
    }

    /// The message for which `reserved` bytes were reserved.
    #[inline(always)]
    pub fn body(&self, reserved: usize) -> &[u8] {
        if reserved > self.max_eager {
            return self.offers.draft(reserved);
        }
        self.mirror.bytes(self.geometry.offset(self.tail) + WORD, reserved)
    }

    /// As [`body`](Self::body).
    #[inline(always)]
    pub fn body_mut(&mut self, reserved: usize) -> &mut [u8] {
        if reserved > self.max_eager {
            return self.offers.draft_mut(reserved);
        }
        self.mirror.bytes_mut(self.geometry.offset(self.tail) + WORD, reserved)
    }

    /// Sends the first `len` of the reserved bytes.
    #[inline(always)]
    pub fn commit(&mut self, reserved: usize, len: usize) -> Result<()> {
        if reserved > self.max_eager || self.staged_from != self.tail {
            self.stage(reserved, len)?;
            return self.publish();
        }
        let position = self.tail;
        self.tail += frame_size(len) as u64;
        self.send(position, Header::new(Kind::Eager, len).0)
    }

    /// Like [`commit`](Self::commit), but the message may wait for [`publish`](Self::publish), to
    /// share its WRITEs with the next ones.
    #[inline(always)]
    pub fn stage(&mut self, reserved: usize, len: usize) -> Result<()> {
        if reserved > self.max_eager {
            return self.stage_offer(len);
        }
        self.stage_frame(Kind::Eager, len)
    }

    #[inline(never)]
    fn stage_offer(&mut self, len: usize) -> Result<()> {
        let offer = self.offers.offer_draft(len, self.tail + frame_size(Offer::LEN) as u64);
        self.body_mut(Offer::LEN).copy_from_slice(&offer.to_bytes());
        self.stage_frame(Kind::Offer, Offer::LEN)
    }

    #[inline(always)]
    fn stage_frame(&mut self, kind: Kind, len: usize) -> Result<()> {
        let (header, size) = (Header::new(kind, len).0, frame_size(len));
        if (self.tail - self.staged_from) as usize + size > self.max_eager + WORD {
            self.publish()?;
        }
        let at = self.geometry.offset(self.tail);
        if self.staged_from == self.tail {
            self.staged_header = header;
        } else {
            self.set_word(at, header);
        }
        self.tail += size as u64;
        // The next frame does not follow this one in memory.
        if at + size >= self.geometry.capacity() { self.publish() } else { Ok(()) }
    }

    /// Sends what has been staged.
    #[inline]
    pub fn publish(&mut self) -> Result<()> {
        if self.staged_from == self.tail {
            Ok(())
        } else {
            self.send(self.staged_from, self.staged_header)
        }
    }

    #[inline(always)]
    fn set_word(&mut self, offset: usize, value: u64) {
        self.mirror.bytes_mut(offset, WORD).copy_from_slice(&value.to_ne_bytes());
    }

    /// Sends the frames from `position` to the tail.
    #[inline(always)]
    fn send(&mut self, position: u64, header: u64) -> Result<()> {
        let len = (self.tail - position) as usize;
        let end = self.geometry.offset(position) + len;
        self.staged_from = self.tail;
        self.set_word(end, 0);
        if end >= self.geometry.capacity() {
            self.clear_after_wrap(position);
        }
        self.post(position, header, len)
    }

    #[inline(always)]
    fn post(&mut self, position: u64, header: u64, len: usize) -> Result<()> {
        let posted = self.outbox.try_with(
            #[inline(always)]
            |outbox| outbox.send_plainly(position, header, len),
        );
        if posted == Some(true) { Ok(()) } else { self.send_with_care(position, header) }
    }

    #[cold]
    fn clear_after_wrap(&mut self, position: u64) {
        let offset = self.geometry.offset(self.tail) as u32;
        self.outbox.with(|outbox| outbox.add(Post::Clear { position, offset }));
    }

    #[inline(never)]
    fn send_with_care(&mut self, position: u64, header: u64) -> Result<()> {
        let len = (self.tail - position) as usize;
        let result = self.outbox.with(|outbox| outbox.send(position, header, len));
        if !matches!(result, Ok(true)) {
            self.limit = 0;
        }
        // The receiver may have taken this very message before it closed.
        result.map(drop).or_else(|error| if self.head() >= self.tail { Ok(()) } else { Err(error) })
    }

    /// The receiver's position, as far as it is known here.
    fn head(&mut self) -> u64 {
        let told = self.feedback.word(0).load(Acquire).max(self.shared.head.load(Acquire));
        let head = told.min(self.staged_from);
        self.offers.settle(head, self.shared.fetched.load(Acquire));
        head
    }

    /// Has the receiver report its position as soon as it reaches `needed`.
    fn hint(&mut self, needed: u64) {
        let head = self.head();
        if head >= needed {
            return;
        }
        match self.stuck {
            Some((at, since)) if at == head && since.elapsed() >= TRUST_IN_WRITES => {
                self.ask_for_room(needed)
            }
            Some((at, _)) if at == head => {}
            _ => self.stuck = Some((head, Instant::now())),
        }
        if std::mem::replace(&mut self.hinted, needed) != needed {
            let offset = self.geometry.wanted_word() as u32;
            // A failure shows at the next call.
            let _ = self.outbox.with(|outbox| {
                if outbox.progress()? {
                    outbox.add(Post::Word { offset, value: needed });
                }
                outbox.progress()
            });
        }
    }

    fn ask_for_room(&mut self, needed: u64) {
        let head = self.head();
        if head < needed && (self.asked <= head || needed < self.asked) {
            self.asked = needed;
            Control::NeedRoom(needed).send(&self.shared.socket);
        }
    }

    /// Polls for a moment, then sleeps until a request completes, the receiver reaches `needed`, or
    /// the agent has news.
    fn wait_until(
        &mut self,
        mut wait: Wait,
        needed: u64,
        done: impl Fn(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        let (mut spinner, mut armed) = (Spinner::default(), false);
        while !done(self)? {
            wait = wait.start();
            if spinner.spin(wait) {
                continue;
            }
            if wait.expired() {
                return Err(Error::TimedOut);
            }
            if armed {
                let woken = sleep_on([self.shared.news.as_fd(), self.jfce.as_fd()], wait);
                woken.map_err(Error::system("sleep"))?;
            } else {
                self.shared.news.clear();
                while self.jfce.wait(Wait::No)?.is_some() {}
                self.ask_for_room(needed);
                self.outbox.with(|outbox| {
                    outbox.seal();
                    outbox.arm();
                });
            }
            armed = !armed;
        }
        Ok(())
    }

    /// Waits until all that was sent is in the receiver's memory.
    pub fn flush(&mut self, wait: Wait) -> Result<()> {
        let last_message = self.ended_at.unwrap_or(self.tail);
        let result = self.publish().and_then(|()| {
            self.head();
            let socket = &self.shared.socket;
            self.offers.take_unasked().for_each(|offer| Control::Fetch(offer).send(socket));
            self.outbox.with(Outbox::seal);
            self.wait_until(wait, 0, |sender| {
                let landed =
                    sender.outbox.with(|outbox| outbox.progress().map(|_| outbox.landed()))?;
                Ok(landed.max(sender.head()) >= sender.tail
                    && sender.offers.unfetched().count() == 0)
            })
        });
        match result {
            Err(Error::Closed) if self.head() >= last_message => Ok(()),
            other => other,
        }
    }

    /// Ends the stream, and waits as [`flush`](Self::flush) does.
    pub fn finish(&mut self, wait: Wait) -> Result<()> {
        if self.ended_at.is_none() {
            self.offers.discard_draft();
            self.ended_at = Some(self.tail);
            // If the link has failed, the flush says so.
            let _ = self.stage_frame(Kind::End, 0).and_then(|()| self.publish());
            self.limit = 0;
        }
        self.flush(wait)
    }

    pub fn is_finished(&self) -> bool {
        self.ended_at.is_some()
    }

    /// The bytes of large messages that the receiver has yet to fetch.
    pub fn unfetched_bytes(&self) -> usize {
        self.offers.unfetched().sum()
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.shared.socket.task().cancel();
        self.shared.socket.shut_down();
    }
}

fn dial(agent: &Agent, name: &str, wait: Wait) -> Result<Socket> {
    use std::io::ErrorKind::{ConnectionRefused, WouldBlock};

    let (socket_name, mut pause) = (socket_name(name)?, Duration::from_micros(100));
    loop {
        match Socket::connect(&socket_name, agent.spawner()) {
            Ok(socket) => return Ok(socket),
            Err(error) => match error.kind() {
                ConnectionRefused if wait.expired() => return Err(Error::NotFound(name.into())),
                WouldBlock if wait.expired() => return Err(Error::TimedOut),
                ConnectionRefused | WouldBlock => std::thread::sleep(wait.at_most(pause)),
                _ => return Err(Error::system("connect to the queue")(error)),
            },
        }
        pause = (pause * 2).min(Duration::from_millis(20));
    }
}

fn welcome(socket: &Socket, wait: Wait) -> Result<(Address, Geometry)> {
    loop {
        match Control::receive(socket)? {
            Some(Control::Welcome(lane, capacity)) => {
                let geometry = Geometry::new(capacity).ok().filter(|geometry| {
                    geometry.capacity() == capacity
                        && geometry.segment_size() == lane.segment.size()
                });
                return Ok((
                    lane,
                    geometry.ok_or(Error::Protocol("a lane of an impossible size"))?,
                ));
            }
            Some(Control::Refuse(reason)) => return Err(Error::Refused(reason)),
            Some(_) => return Err(UNEXPECTED),
            None if wait.expired() => return Err(Error::TimedOut),
            None => sleep_on([socket.task().as_fd()], wait).map_err(Error::system("sleep"))?,
        }
    }
}
