//! The receiving end of a lane: its memory, its position, and being woken.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use super::connection::Tether;
use super::control::{FromInlet, Port, Protocol};
use super::courier::Courier;
use super::credit::Credit;
use super::inlet_task::InletTask;
use super::lane::{Geometry, WORD};
use super::lend::{Lendable, View};
use super::receipts::HEAD_WORD;
use super::wire::Wire;
use super::{Error, Poller, Result};
use crate::sync::{lock, try_lock};
use crate::urma::{Access, Jetty};

/// Why nothing more will be written into a lane.
#[derive(Clone, Debug)]
pub(crate) enum Ending {
    /// The sender has ended a stream without frames.
    Finished,
    /// The sender gave up before it had connected.
    Abandoned,
    Failed(Error),
}

/// What the application's thread and the agent share.
#[repr(align(128))]
pub(super) struct Shared {
    pub credit: Credit,
    /// Whether the sender completed its connection.
    pub ready: AtomicBool,
    pub ending: OnceLock<Ending>,
    /// Releasing a message only ever tries this lock, as the agent may be fetching under it.
    pub courier: Mutex<Courier>,
    pub wire: Arc<Wire>,
}

impl Shared {
    pub fn tell_room_if_needed(&self) {
        if let Some(head) = self.credit.take_due() {
            self.wire.send(&FromInlet::Room(head).into());
        }
    }
}

/// A lane whose sender is not known yet.
pub(super) struct InletDraft {
    jetty: Jetty,
    lane: Lendable,
    pub geometry: Geometry,
}

impl InletDraft {
    pub fn new(poller: &Poller, geometry: Geometry) -> Result<Self> {
        let lane = Lendable::new(poller.context(), geometry.segment_size(), Access::ReadWrite)?;
        Ok(Self { jetty: Courier::jetty(&poller.bell.jfce)?, lane, geometry })
    }

    pub fn port(&self) -> Port {
        Port { jetty: self.jetty.descriptor(), segment: self.lane.segment().descriptor() }
    }

    pub fn connect(
        self,
        sender: &Port,
        wire: &Arc<Wire>,
        poller: &Poller,
        protocol: Protocol,
    ) -> Result<(Inlet, InletTask)> {
        let Self { jetty, lane, geometry } = self;
        let mut courier = Courier::new(jetty, sender, wire, lane.segment(), geometry)?;
        if protocol == Protocol::Tagged {
            courier.lay_in_reserve()?;
        }
        let shared = Arc::new(Shared {
            credit: Credit::new(),
            ready: false.into(),
            ending: OnceLock::new(),
            courier: Mutex::new(courier),
            wire: wire.clone(),
        });
        let task = InletTask::new(shared.clone(), lane.segment().clone(), geometry, protocol);
        let inlet = Inlet {
            head: 0,
            reported: 0,
            report_interval: geometry.max_body() as u64,
            body_bound: geometry.max_body() + 1,
            geometry,
            lane,
            slept_at: None,
            shared,
            tether: None,
            _poller: poller.clone(),
        };
        Ok((inlet, task))
    }
}

pub(crate) struct Inlet {
    pub(super) head: u64,
    /// The position last written back.
    reported: u64,
    report_interval: u64,
    /// Bodies are shorter than this. It is 0 once the lane is [cut off](Self::conclude), so that the
    /// check of a frame's length sees to that too.
    body_bound: usize,
    pub(super) geometry: Geometry,
    pub(super) lane: Lendable,
    /// The position at which the sender was last asked for a wake-up.
    slept_at: Option<u64>,
    pub(super) shared: Arc<Shared>,
    pub(super) tether: Option<Arc<Tether>>,
    // Last, as it keeps the agent running.
    _poller: Poller,
}

impl Inlet {
    #[inline(always)]
    pub fn head(&self) -> u64 {
        self.head
    }

    pub fn capacity(&self) -> usize {
        self.geometry.capacity()
    }

    /// The position that the sender claims, in a lane without frames. It has not been checked.
    #[inline(always)]
    pub fn published(&self) -> u64 {
        if self.is_cut_off() { self.head } else { self.word(self.geometry.tail_word()) }
    }

    /// Whether a frame with a body of `len` may be taken.
    #[inline(always)]
    pub(super) fn admits(&self, len: usize) -> bool {
        len < self.body_bound
    }

    /// An aligned word that the sender may be writing. It has not been checked.
    #[inline(always)]
    pub fn word(&self, offset: usize) -> u64 {
        self.lane.word(offset).load(Acquire)
    }

    /// Lends bytes that are published, and not yet given back.
    #[inline(always)]
    pub fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        self.lane.bytes(offset, len)
    }

    pub fn view(&self) -> View {
        self.lane.view()
    }

    /// Ask before looking at the lane: all that was written before the end is then sure to be seen.
    #[inline(always)]
    pub fn ending(&self) -> Option<&Ending> {
        self.shared.ending.get()
    }

    /// The ending, for a caller that has since found the lane empty and is to report it. A lost
    /// sender's last WRITEs may still land, so the lane shows nothing from here on.
    pub fn conclude(&mut self) -> Option<&Ending> {
        self.shared.ending.get().inspect(|_| self.body_bound = 0)
    }

    #[inline(always)]
    pub(super) fn is_cut_off(&self) -> bool {
        self.body_bound == 0
    }

    /// Has the position written back whenever it has grown by `bytes`, besides when the sender asks.
    pub fn set_report_interval(&mut self, bytes: u64) {
        self.report_interval = bytes.max(1);
    }

    /// Stores into each cache line that begins in a consumed range, which removes the sender's copy.
    /// Next lap its prefetcher fetches those lines ahead for writing, as it does not for lines that
    /// it shares: on AMD EPYC, 14 ns a line instead of 71.
    #[inline(always)]
    pub fn claim_lines(&self, offset: usize, len: usize) {
        if self.is_bulk(len) {
            return;
        }
        let mut line = offset.next_multiple_of(64);
        while line + WORD <= offset + len {
            self.lane.word(line).store(0, Relaxed);
            line += 64;
        }
    }

    /// Zeroes a consumed frame, which claims its lines too.
    #[inline(always)]
    pub(super) fn wipe(&mut self, offset: usize, len: usize) {
        let frame = self.lane.bytes_mut(offset, len);
        // A call would cost more than these few bytes.
        if (16..=32).contains(&len) {
            frame[..16].fill(0);
            frame[len - 16..].fill(0);
        } else {
            frame.fill(0);
        }
    }

    /// Gives the room before `head` back to the sender.
    #[inline(always)]
    pub fn advance(&mut self, head: u64) {
        self.head = head;
        let is_needed = self.shared.credit.advance(head);
        let wanted = self.lane.word(self.geometry.wanted_word()).load(Relaxed);
        if head - self.reported >= self.report_interval
            || (self.reported < wanted && wanted <= head)
            || is_needed
        {
            self.report();
        }
    }

    /// Writes the position back now.
    #[inline(never)]
    pub fn report(&mut self) {
        if let Some(mut courier) = try_lock(&self.shared.courier) {
            courier.report(HEAD_WORD, self.head);
            self.reported = self.head;
        }
        self.shared.tell_room_if_needed();
    }

    /// Has the poller woken once the sender has passed `seen`. Look once more before sleeping.
    pub fn arm(&mut self, seen: u64) -> Result<()> {
        lock(&self.shared.courier).arm()?;
        if self.slept_at.replace(seen) != Some(seen) {
            self.shared.wire.send(&FromInlet::Sleeping(seen).into());
        }
        Ok(())
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        if self.tether.is_some() {
            let (mut courier, wire) = (lock(&self.shared.courier), &self.shared.wire);
            courier.failure.get_or_insert(Error::Closed);
            courier.receipts.tell_after(0, wire);
            wire.send(&FromInlet::Bye(self.head).into());
        }
    }
}
