//! The sending end of a lane: its mirror, the room in it, and waiting.
//!
//! Bytes are built in a mirror of the lane, from which the device WRITEs them. They stay there until
//! the receiver has consumed them, so they can be sent again. Where the device maps the lane, a
//! caller builds them in the lane itself.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll;
use std::time::{Duration, Instant};

use super::connection::Tether;
use super::control::{FromOutlet, Port, Protocol};
use super::copier::Copier;
use super::help::Helper;
use super::imports::{Imports, await_mapping};
use super::lane::{Geometry, WORD};
use super::lend::{Anywhere, Lendable};
use super::outbox::{Outbox, Post};
use super::outlet_task::{OutletTask, Route, Shared};
use super::receipts::{FEEDBACK_SIZE, HEAD_WORD};
use super::spares::Spares;
use super::wire::Wire;
use super::{Error, Poller, Result, Waiter};
use crate::sync::{BiasedLock, Owner, Wait};
use crate::urma::{Access, Jetty, QueueOptions, RemoteSegment};

/// How long calls that do not wait rely on WRITEs for news, before they use the socket.
pub(super) const TRUST_IN_WRITES: Duration = Duration::from_millis(1);
const HINT_INTERVAL: Duration = Duration::from_micros(50);
/// Two requests to a message, and a completion for every half of the queue.
const SEND_DEPTH: usize = 1024;
/// Enough for an offer with the longest note.
const LEAST_WRITE: usize = 512;

/// A sender whose lane is not known yet.
pub(super) struct OutletDraft {
    /// The target of the receiver's requests. Unlike the send queue, it is never replaced.
    anchor: Jetty,
    feedback: Lendable,
}

fn queue_config(poller: &Poller, send_depth: usize) -> QueueOptions {
    let (mut config, limits) = (QueueOptions::new(poller.context()), poller.context().limits());
    (config.send_pieces, config.receive_pieces, config.receive_depth) = (1, 1, 1);
    config.send_depth = send_depth.min(limits.max_send_depth).min(limits.max_jfc_depth - 1);
    config
}

impl OutletDraft {
    pub fn new(poller: &Poller) -> Result<Self> {
        let limits = poller.context().limits();
        if limits.max_write < LEAST_WRITE || limits.max_inline < WORD || limits.max_send_depth < 4 {
            return Err(Error::Invalid("the device's limits are too small for a link"));
        }
        Ok(Self {
            anchor: Jetty::with_options(&poller.bell.jfce, &queue_config(poller, 4))?,
            feedback: Lendable::new(poller.context(), FEEDBACK_SIZE, Access::ReadWrite)?,
        })
    }

    pub fn port(&self) -> Port {
        Port { jetty: self.anchor.descriptor(), segment: self.feedback.segment().descriptor() }
    }

    pub fn connect(
        self,
        lane: &Port,
        geometry: Geometry,
        wire: &Arc<Wire>,
        poller: &Poller,
        protocol: Protocol,
    ) -> Result<(Outlet, OutletTask)> {
        let (context, task) = (poller.context(), wire.task());
        let mirror = Lendable::new(context, geometry.segment_size(), Access::Local)?;
        let route = Route {
            jfce: poller.bell.jfce.clone(),
            config: queue_config(poller, SEND_DEPTH),
            mirror: mirror.segment().clone(),
            target: context.import_jetty(&lane.jetty)?,
            lane: context.import_segment(&lane.segment)?,
        };
        let outbox =
            Outbox::new(route.publisher()?, route.config.send_depth, geometry, task.clone());
        let helper = Helper {
            jetty: self.anchor,
            target: route.target.clone(),
            lane: route.lane.clone(),
            helped_word: geometry.helped_word(),
            feedback: self.feedback.segment().clone(),
            wire: wire.clone(),
            imports: Imports::new(context, task),
            sources: Vec::new(),
            job: 0,
            is_busy: false,
        };
        let shared = Arc::new(Shared {
            wire: wire.clone(),
            head: 0.into(),
            ended: OnceLock::new(),
            receipts: Mutex::default(),
            has_receipts: false.into(),
            helper: Mutex::new(helper),
            drafts: Spares::new(context, Access::Read, task),
        });
        let outlet = Outlet {
            position: 0,
            geometry,
            mirror: mirror.anywhere(),
            outbox: BiasedLock::owned(outbox),
            max_write: context.limits().max_write.min(1 << 30),
            feedback: self.feedback,
            mapped_lane: None,
            confirmed: 0,
            copier: Copier::default(),
            hinted: 0,
            hinted_at: None,
            stuck: None,
            asked: 0,
            is_finished: false,
            protocol,
            shared: shared.clone(),
            tether: None,
            poller: poller.clone(),
        };
        let task = OutletTask::new(shared, outlet.outbox.share(), route);
        Ok((outlet, task))
    }
}

pub(crate) struct Outlet {
    /// Where what has been sent ends.
    pub(super) position: u64,
    pub(super) geometry: Geometry,
    pub(super) mirror: Anywhere,
    pub(super) outbox: Owner<Outbox>,
    pub(super) max_write: usize,
    /// Where the receiver reports.
    pub(super) feedback: Lendable,
    /// The lane, if it has taken the mirror's place.
    mapped_lane: Option<RemoteSegment>,
    /// Up to where the lane is known to have what was sent.
    confirmed: u64,
    pub(super) copier: Copier,
    /// The last position left in the lane's wanted word, and when.
    hinted: u64,
    hinted_at: Option<Instant>,
    /// The receiver's position when there was last no room, and since when it has been that.
    stuck: Option<(u64, Instant)>,
    /// The last position asked for on the socket.
    asked: u64,
    is_finished: bool,
    pub(super) protocol: Protocol,
    pub(super) shared: Arc<Shared>,
    pub(super) tether: Option<Arc<Tether>>,
    // Last, as it keeps the agent running.
    pub(super) poller: Poller,
}

impl Outlet {
    /// Has the lane take the mirror's place, if the device maps it. Call before anything is sent.
    pub(super) fn build_in_place(&mut self, wait: Wait) {
        let import = crate::sync::lock(&self.shared.helper).lane.clone();
        if let Some(lane) = await_mapping(wait, || Lendable::writable(&import)) {
            (self.mirror, self.mapped_lane) = (lane.anywhere(), Some(import));
            self.outbox.with(|outbox| outbox.store_into(self.mirror.clone()));
        }
    }

    pub(super) fn is_in_place(&self) -> bool {
        self.mapped_lane.is_some()
    }

    #[inline(always)]
    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    #[inline(always)]
    pub fn position(&self) -> u64 {
        self.position
    }

    /// A caller must not read what it has sent: the receiver may store into it.
    #[inline(always)]
    pub fn mirror(&self, offset: usize, len: usize) -> &[u8] {
        self.mirror.bytes(offset, len)
    }

    /// Bytes that have been sent must stay as they are until they have [`landed`](Self::landed).
    #[inline(always)]
    pub fn mirror_mut(&mut self, offset: usize, len: usize) -> &mut [u8] {
        self.mirror.bytes_mut(offset, len)
    }

    /// Sends `bytes` of a lane without frames, and then publishes `end` as the position. False if
    /// the send queue is backed up: see [`wait_for`](Self::wait_for) succeed before sending more.
    #[inline(always)]
    pub fn write(&mut self, mut bytes: Range<usize>, end: u64) -> Result<bool> {
        if bytes.len() > self.max_write {
            bytes.start = self.write_all_but_last(bytes.clone());
        }
        let (offset, len) = (bytes.start as u32, bytes.len() as u32);
        let position = std::mem::replace(&mut self.position, end);
        let post = || Post::Bytes { position, end, offset, len };
        if self.post_plainly(post()) { Ok(true) } else { self.post_with_care(post()) }
    }

    /// Returns where the last WRITE begins.
    #[cold]
    fn write_all_but_last(&mut self, mut bytes: Range<usize>) -> usize {
        let (position, len) = (self.position, self.max_write as u32);
        while bytes.len() > self.max_write {
            let post = Post::Bytes { position, end: position, offset: bytes.start as u32, len };
            self.outbox.with(|outbox| outbox.add(post));
            bytes.start += self.max_write;
        }
        bytes.start
    }

    /// False if it must go [`with care`](Self::post_with_care).
    #[inline(always)]
    pub(super) fn post_plainly(&mut self, post: Post) -> bool {
        let posted = self.outbox.try_with(
            #[inline(always)]
            |outbox| outbox.send_plainly(post),
        );
        posted == Some(true)
    }

    #[inline(never)]
    pub(super) fn post_with_care(&mut self, post: Post) -> Result<bool> {
        match self.outbox.with(|outbox| outbox.send(post)) {
            // The receiver may have taken this very message before it closed.
            Err(_) if self.head() >= self.position => Ok(false),
            other => other,
        }
    }

    /// The receiver's position, as far as it is known here.
    #[inline]
    pub fn head(&self) -> u64 {
        let told = self.feedback.word(HEAD_WORD).load(Acquire).max(self.shared.head.load(Acquire));
        told.min(self.position)
    }

    /// Notes a position that the receiver has told in another way.
    pub fn learn_head(&self, head: u64) {
        self.shared.head.fetch_max(head, Release);
    }

    /// Ends the connection. The agent then sets [`failure`](Self::failure), and rings.
    pub fn hang_up(&self) {
        self.shared.wire.shut_down();
    }

    /// Ends the link at once, so that its offers settle. An earlier reason stays.
    pub fn fail(&mut self, error: Error) {
        let error = self.shared.ended.get_or_init(|| error).clone();
        self.outbox.with(|outbox| outbox.fail(error));
        self.hang_up();
    }

    /// Why the link has ended, once the agent has seen that.
    #[inline]
    pub fn failure(&self) -> Option<&Error> {
        self.shared.ended.get()
    }

    /// Up to where the lane is known to have what was sent. Fails once the link has.
    pub fn landed(&mut self) -> Result<u64> {
        let landed = self.outbox.with(|outbox| outbox.progress().map(|_| outbox.landed()))?;
        Ok(self.confirm(landed))
    }

    /// Unlike a WRITE, a store succeeds even in a lane that its receiver has given up.
    fn confirm(&mut self, landed: u64) -> u64 {
        let is_there = |lane: &RemoteSegment| matches!(lane.mapping(), Poll::Ready(Some(_)));
        if self.mapped_lane.as_ref().is_none_or(is_there) {
            self.confirmed = landed;
        }
        self.confirmed.max(self.head())
    }

    /// What [`landed`](Self::landed) last knew, also after a failure.
    pub fn landed_before(&mut self) -> u64 {
        let landed = self.outbox.with(|outbox| outbox.landed());
        self.confirm(landed)
    }

    /// Makes sure that [`landed`](Self::landed) will come to cover all that has been sent.
    pub fn seal(&mut self) {
        self.outbox.with(Outbox::seal);
    }

    /// Waits until the receiver has reached `needed` and the send queue has room. It fails with
    /// [`Error::Full`] if it was not to wait.
    pub fn wait_for(&mut self, needed: u64, wait: Wait) -> Result<()> {
        let has_room = |it: &mut Self| Ok(it.outbox.with(Outbox::progress)? && it.head() >= needed);
        match self.wait_until(wait, needed, has_room) {
            Err(Error::TimedOut) => {
                self.hint(needed);
                Err(if wait == Wait::No { Error::Full } else { Error::TimedOut })
            }
            result => result,
        }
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
        // Endpoints and event loops never wait here, so each frame's room would be reported by itself.
        let repeats = self.protocol == Protocol::Tagged || self.poller.is_watched();
        let is_too_soon = |last: Instant| last.elapsed() < HINT_INTERVAL;
        if repeats && self.hinted_at.is_some_and(is_too_soon) {
            return;
        }
        if std::mem::replace(&mut self.hinted, needed) != needed {
            self.hinted_at = Some(Instant::now());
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
            self.shared.wire.send(&FromOutlet::NeedRoom(needed).into());
        }
    }

    /// Has the poller woken once the receiver has reached `needed`, or a request completes. Look
    /// once more before sleeping.
    pub fn arm(&mut self, needed: u64) {
        self.ask_for_room(needed);
        self.outbox.with(|outbox| {
            outbox.seal();
            outbox.arm();
            // A failure wakes the agent, which rings.
            let _ = outbox.progress();
        });
    }

    fn wait_until(
        &mut self,
        wait: Wait,
        needed: u64,
        done: impl Fn(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        let mut waiter = Waiter::new(wait);
        while !done(self)? {
            if waiter.pause(&self.poller)? {
                self.arm(needed);
            }
        }
        Ok(())
    }

    /// Shows that the device reaches the lane.
    pub(super) fn probe(&mut self, wait: Wait) -> Result<()> {
        self.outbox.with(Outbox::probe);
        self.wait_until(wait, 0, |it| it.outbox.with(|it| it.progress().map(|_| it.is_settled())))
    }

    /// Waits until all that was sent is in the lane.
    pub fn flush(&mut self, wait: Wait) -> Result<()> {
        self.seal();
        match self.wait_until(wait, 0, |it| Ok(it.landed()? >= it.position)) {
            Err(Error::Closed) if self.head() >= self.position => Ok(()),
            other => other,
        }
    }

    /// Flushes a lane without frames, and tells the receiver that nothing follows.
    pub fn finish(&mut self, wait: Wait) -> Result<()> {
        self.flush(wait)?;
        if !std::mem::replace(&mut self.is_finished, true) {
            self.shared.wire.send(&FromOutlet::Finished.into());
        }
        Ok(())
    }
}
