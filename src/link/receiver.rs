//! The receiving end of a link, and the agent's work for it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::agent::Pace;
use super::control::{Address, Control, TURN, UNEXPECTED};
use super::courier::Courier;
use super::lane::{Geometry, Header, Kind, WORD, frame_size};
use super::lend::Lendable;
use super::offers::Offer;
use super::{Error, Result};
use crate::sync::{Event, Next, Socket, heavy_barrier, light_barrier, lock, try_lock};
use crate::urma::{Access, Jfce, Segment};

/// The value of `Shared::needed` while the sender waits for nothing.
const NOBODY: u64 = u64::MAX;

/// What the application's thread and the agent share.
#[repr(align(128))]
struct Shared {
    /// Where the next frame is.
    head: AtomicU64,
    /// The position at which the sender wants `Room`.
    needed: AtomicU64,
    /// Whether the sender completed its connection.
    ready: AtomicBool,
    /// Whether the agent is to fetch large messages.
    agent_fetches: AtomicBool,
    /// Why the control socket ended.
    ended: OnceLock<Error>,
    /// The application only ever tries this lock, as the agent may be fetching under it.
    courier: Mutex<Courier>,
    socket: Arc<Socket>,
}

impl Shared {
    fn tell_room_if_needed(&self) {
        let (head, needed) = (self.head.load(Acquire), self.needed.load(Relaxed));
        if head >= needed && self.needed.compare_exchange(needed, NOBODY, SeqCst, Relaxed).is_ok() {
            Control::Room(head).send(&self.socket);
        }
    }
}

/// What is next in a lane.
pub(crate) enum Arrival {
    /// A message, which [`Receiver::message`] lends.
    Message,
    Nothing,
    /// More of a large message has arrived. Poll again without a pause.
    Progress,
    /// The sender has ended its stream.
    End,
    /// The sender gave up before it had connected.
    Abandoned,
}

pub(crate) struct Receiver {
    head: u64,
    /// The body length of the frame at `head`, once it has been polled.
    body_len: usize,
    /// The position last written back.
    reported: u64,
    geometry: Geometry,
    lane: Lendable,
    /// The message at `head` and its length, if it is a large one.
    large: Option<(Lendable, usize)>,
    /// Whether the frame at `head` is an offer whose message is not here yet.
    awaits_fetch: bool,
    /// The position at which the sender was last asked for a wake-up.
    slept_at: Option<u64>,
    shared: Arc<Shared>,
}

impl Receiver {
    /// Answers a sender's `Hello`. The agent sets `news` when a poll would find something new.
    pub(super) fn accept(
        socket: Arc<Socket>,
        sender: &Address,
        geometry: Geometry,
        jfce: &Jfce,
        news: Arc<Event>,
    ) -> Result<(Self, ReceiverTask)> {
        let lane = Lendable::new(jfce.context(), geometry.segment_size(), Access::ReadWrite)?;
        let courier = Courier::new(jfce, sender)?;
        let address = Address { jetty: courier.descriptor(), segment: lane.segment().descriptor() };
        let shared = Arc::new(Shared {
            head: 0.into(),
            needed: NOBODY.into(),
            ready: false.into(),
            agent_fetches: false.into(),
            ended: OnceLock::new(),
            courier: Mutex::new(courier),
            socket,
        });
        let task = ReceiverTask {
            welcome: Some(address),
            shared: shared.clone(),
            lane: lane.segment().clone(),
            geometry,
            news,
            pace: Pace::default(),
        };
        let receiver = Self {
            head: 0,
            body_len: 0,
            reported: 0,
            geometry,
            lane,
            large: None,
            awaits_fetch: false,
            slept_at: None,
            shared,
        };
        Ok((receiver, task))
    }

    #[inline(always)]
    fn header(&self) -> Header {
        Header(self.lane.word(self.geometry.offset(self.head)).load(Acquire))
    }

    /// The quick part of [`poll`](Self::poll): whether an eager message is next.
    #[inline(always)]
    pub fn poll_eager(&mut self) -> bool {
        let header = self.header();
        self.body_len = header.body_len();
        header.is(Kind::Eager) && self.body_len <= self.geometry.max_body()
    }

    /// Looks at the lane. An error is final, and comes after all that the sender completed.
    #[inline]
    pub fn poll(&mut self) -> Result<Arrival> {
        // Read first: frames written before the end are then sure to be seen.
        let ended = self.shared.ended.get().is_some();
        if self.poll_eager() {
            return Ok(Arrival::Message);
        }
        if self.body_len == 0 && !ended && self.header().0 == 0 {
            return Ok(Arrival::Nothing);
        }
        self.poll_rare(ended)
    }

    #[inline(never)]
    fn poll_rare(&mut self, ended: bool) -> Result<Arrival> {
        let header = self.header();
        self.body_len = header.body_len();
        let arrival = match header {
            Header(0) => Arrival::Nothing,
            _ if header.is(Kind::Eager) && self.body_len <= self.geometry.max_body() => {
                Arrival::Message
            }
            _ if header.is(Kind::Offer) && self.body_len == Offer::LEN => {
                match self.poll_offer()? {
                    Some(arrival) => arrival,
                    None => return Ok(Arrival::Nothing),
                }
            }
            _ if header.is(Kind::End) => Arrival::End,
            _ => return Err(Error::Protocol("a malformed frame")),
        };
        match (arrival, self.shared.ended.get().filter(|_| ended)) {
            (Arrival::Nothing, Some(_)) if !self.shared.ready.load(Acquire) => {
                Ok(Arrival::Abandoned)
            }
            (Arrival::Nothing, Some(error)) => Err(error.clone()),
            (arrival, _) => Ok(arrival),
        }
    }

    /// `None` while the agent has the courier.
    fn poll_offer(&mut self) -> Result<Option<Arrival>> {
        if self.large.is_some() {
            return Ok(Some(Arrival::Message));
        }
        self.awaits_fetch = true;
        let Some(mut courier) = try_lock(&self.shared.courier) else { return Ok(None) };
        self.large = courier.take_landed();
        let mut progress = false;
        if self.large.is_none() {
            let mut offer = [0; Offer::LEN];
            self.lane.segment().read(self.geometry.offset(self.head) + WORD, &mut offer)?;
            courier.want(Offer::parse(&offer)?)?;
            progress = courier.step(&self.shared.socket)?;
            self.large = courier.take_landed();
        }
        self.awaits_fetch = self.large.is_none();
        Ok(Some(match (&self.large, progress) {
            (Some(_), _) => Arrival::Message,
            (None, true) => Arrival::Progress,
            (None, false) => Arrival::Nothing,
        }))
    }

    /// The body length of the frame that a poll has found: for a large message, of its offer.
    #[inline(always)]
    pub fn body_len(&self) -> usize {
        self.body_len
    }

    /// The message that a poll has found.
    #[inline(always)]
    pub fn message(&self) -> &[u8] {
        match &self.large {
            None => self.lane.bytes(self.geometry.offset(self.head) + WORD, self.body_len),
            Some((landing, len)) => landing.bytes(0, *len),
        }
    }

    /// Gives that message's room back to the sender.
    #[inline(always)]
    pub fn release(&mut self) {
        let size = frame_size(self.body_len);
        self.claim_lines(size);
        self.head += size as u64;
        // Also keeps the reads of the frame ahead of the WRITE that gives its room back, on Arm.
        self.shared.head.store(self.head, Release);
        // Pairs with the heavy barrier in `ReceiverTask::handle`.
        light_barrier();
        let wanted = self.lane.word(self.geometry.wanted_word()).load(Relaxed);
        if self.head - self.reported >= self.geometry.max_body() as u64
            || (self.reported < wanted && wanted <= self.head)
            || self.head >= self.shared.needed.load(Relaxed)
            || self.large.is_some()
        {
            self.report();
        }
    }

    /// Stores into each cache line of the frame at `head`, which removes the sender's copy. Next
    /// lap its prefetcher fetches those lines ahead for writing, as it does not for lines that it
    /// shares: on AMD EPYC, 14 ns a line instead of 71.
    #[inline(always)]
    fn claim_lines(&self, size: usize) {
        let start = self.geometry.offset(self.head);
        // The agent may be reading the header.
        let header = self.lane.word(start);
        header.store(header.load(Relaxed), Relaxed);
        let mut line = (start | 63) + 1;
        while line < start + size {
            self.lane.word(line).store(0, Relaxed);
            line += 64;
        }
    }

    #[inline(never)]
    fn report(&mut self) {
        let large = self.large.take();
        if let Some(mut courier) = try_lock(&self.shared.courier) {
            courier.report(self.head);
            self.reported = self.head;
            if let Some((landing, _)) = large {
                courier.spares.give_back(landing);
            }
        }
        self.shared.tell_room_if_needed();
    }

    /// Leaves the large message that is next, if any, for the agent to fetch.
    pub fn hand_over(&mut self) {
        if self.awaits_fetch && !self.shared.agent_fetches.swap(true, SeqCst) {
            self.shared.socket.task().wake();
        }
    }

    /// Arranges to be woken by the next frame. Poll once more before sleeping. False if that could
    /// not be arranged, so that the sleep must be short.
    pub fn prepare_for_sleep(&mut self) -> Result<bool> {
        self.hand_over();
        let Some(mut courier) = try_lock(&self.shared.courier) else { return Ok(false) };
        courier.arm()?;
        if !self.awaits_fetch && self.slept_at.replace(self.head) != Some(self.head) {
            Control::Sleeping(self.head).send(&self.shared.socket);
        }
        Ok(true)
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        let socket = &self.shared.socket;
        socket.task().cancel();
        Control::Bye(self.head).send(socket);
        socket.shut_down();
    }
}

/// The agent's work for a receiver.
pub(super) struct ReceiverTask {
    welcome: Option<Address>,
    shared: Arc<Shared>,
    lane: Segment,
    geometry: Geometry,
    news: Arc<Event>,
    pace: Pace,
}

impl ReceiverTask {
    /// Lets the sender start. By now the application must be able to find the receiver.
    pub fn welcome(&mut self) {
        if let Some(lane) = self.welcome.take() {
            Control::Welcome(lane, self.geometry.capacity()).send(&self.shared.socket);
        }
    }

    pub fn run(&mut self) -> Next {
        self.serve().unwrap_or_else(|error| {
            let _ = self.shared.ended.set(error);
            self.shared.socket.shut_down();
            self.news.set();
            Next::Done
        })
    }

    fn serve(&mut self) -> Result<Next> {
        for _ in 0..TURN {
            let Some(message) = Control::receive(&self.shared.socket)? else { break };
            self.handle(message)?;
        }
        if !self.shared.agent_fetches.load(SeqCst) {
            return Ok(Next::Idle);
        }
        let mut courier = lock(&self.shared.courier);
        let before = courier.fetched();
        let progress = courier.step(&self.shared.socket)?;
        let (landed, more) = (courier.fetched() > before, courier.is_fetching());
        self.shared.agent_fetches.store(more, SeqCst);
        drop(courier);
        if landed || !more {
            self.news.set();
        }
        let pause = self.pace.next(progress);
        Ok(if more {
            Next::After(if progress { Duration::ZERO } else { pause })
        } else {
            Next::Idle
        })
    }

    fn handle(&mut self, message: Control) -> Result<()> {
        let shared = &self.shared;
        match message {
            Control::Ready => shared.ready.store(true, Release),
            Control::NeedRoom(position) => {
                shared.needed.store(position, Relaxed);
                heavy_barrier();
                shared.tell_room_if_needed();
            }
            Control::Fetch(offer) => {
                lock(&shared.courier).want_for_sender(offer, &shared.socket)?;
                shared.agent_fetches.store(true, SeqCst);
            }
            Control::Restarted => {
                // A wake-up that failed may have used a receive.
                lock(&shared.courier).restock()?;
                Control::Resume(self.end_of_published()?).send(&shared.socket);
            }
            _ => return Err(UNEXPECTED),
        }
        Ok(())
    }

    /// The sender has stopped, so the lane is not changing.
    fn end_of_published(&self) -> Result<u64> {
        let head = self.shared.head.load(Acquire);
        let mut position = head;
        while position - head < self.geometry.capacity() as u64 {
            match Header(self.lane.atomic(self.geometry.offset(position))?.load(Acquire)) {
                Header(0) => return Ok(position),
                header => position += frame_size(header.body_len()) as u64,
            }
        }
        Err(Error::Protocol("a lane with no end"))
    }
}
