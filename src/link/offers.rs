//! The sender's side of large messages: the memory that it keeps for each until its receipt comes.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Instant;

use super::Result;
use super::buffer::Parts;
use super::control::FromOutlet;
use super::help::{self, MIN_HELPED};
use super::offer::{Extents, MAX_OFFERS, Offer};
use super::outlet::{Outlet, TRUST_IN_WRITES};
use super::receipts::{self, JOB_WORD};
use super::source::Source;
use crate::sync::{lock, try_lock};

/// An offer that has ended.
#[derive(Debug)]
pub(crate) struct Settled {
    pub serial: u64,
    pub parts: Parts,
    /// `Ok` if it was pulled or discarded. After `Closed` it was not; after another error, nobody
    /// knows.
    pub result: Result<()>,
}

struct Open {
    serial: u64,
    source: Source,
    helps: bool,
}

#[derive(Default)]
pub(super) struct Offers {
    slots: Vec<Option<Open>>,
    free_slots: Vec<u16>,
    next_serial: u64,
    /// The bytes that have been copied for the open ones.
    pub copied: usize,
    /// How many receipts have been read.
    seen: u64,
    settled: VecDeque<Settled>,
    /// `seen` when the socket was last asked for more.
    asked_at: Option<u64>,
    /// Since when no receipt has come.
    quiet_since: Option<Instant>,
    /// The serial, slot and frame of each offer that the receiver's agent could be asked to fetch,
    /// and how many of them it is to be, once they have landed.
    unasked: VecDeque<(u64, u16, Range<u64>)>,
    to_ask: usize,
    /// The last job seen, and whether the helper has yet to end it.
    job: u64,
    is_helping: bool,
}

impl Offers {
    #[inline]
    pub fn open_count(&self) -> usize {
        self.slots.len() - self.free_slots.len()
    }

    pub fn is_full(&self) -> bool {
        self.open_count() == MAX_OFFERS
    }

    /// Opens an offer, whose frame will be at `frame`.
    pub fn open(
        &mut self,
        outlet: &Outlet,
        source: Source,
        extents: Extents,
        frame: Range<u64>,
    ) -> Offer {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u16 - 1
        });
        let (context, serial) = (outlet.poller.context(), self.next_serial);
        let only = extents.get(0).filter(|only| extents.count() == 1 && only.len >= MIN_HELPED);
        let only = only.filter(|_| {
            !outlet.protocol.fetches_ahead() && help::pays(context, &outlet.shared.wire)
        });
        let helped = source.library_buffer().zip(only);
        if let Some((buffer, only)) = helped {
            let sources = &mut lock(&outlet.shared.helper).sources;
            sources.resize(self.slots.len(), None);
            sources[usize::from(slot)] = Some((buffer.view(), only.offset, only.len));
        }
        let helps = helped.is_some();
        self.copied += source.copied();
        self.slots[usize::from(slot)] = Some(Open { serial, source, helps });
        self.next_serial += 1;
        if outlet.protocol.fetches_ahead() {
            self.unasked.push_back((serial, slot, frame));
        }
        Offer { serial, slot, helps, len: 0, extents }
    }

    fn settle(&mut self, outlet: &Outlet, slot: u16, result: Result<()>) {
        // A receipt for no open offer can harm only the peer that sent it.
        let Some(open) = self.slots.get_mut(usize::from(slot)).and_then(Option::take) else {
            return;
        };
        self.free_slots.push(slot);
        self.copied -= open.source.copied();
        if open.helps {
            lock(&outlet.shared.helper).sources[usize::from(slot)] = None;
        }
        let parts = open.source.into_parts(result.is_ok());
        self.settled.push_back(Settled { serial: open.serial, parts, result });
    }

    /// Reads receipts, does a job for the receiver, and asks on the socket if that is overdue.
    pub fn tend(&mut self, outlet: &mut Outlet) {
        let (before, failure) = (self.seen, outlet.failure().cloned());
        self.read_receipts(outlet);
        if let Some(error) = failure {
            (0..self.slots.len() as u16)
                .for_each(|slot| self.settle(outlet, slot, Err(error.clone())));
            return;
        }
        let job = outlet.feedback.word(JOB_WORD).load(Relaxed);
        if (job != self.job || self.is_helping)
            && let Some(mut helper) = try_lock(&outlet.shared.helper)
        {
            // The receiver turns to the agent, which meets the same failure.
            self.is_helping = helper.step().is_ok() && helper.is_busy;
            (self.job, self.quiet_since) = (helper.job, None);
        }
        if self.seen > before {
            // The socket has not been asked for the one after.
            outlet.poller.nudge();
        }
        if self.seen > before || self.open_count() == 0 {
            self.quiet_since = None;
        } else if self.quiet_since.get_or_insert_with(Instant::now).elapsed() >= TRUST_IN_WRITES {
            self.insist(outlet);
        }
        self.ask_to_fetch(outlet);
    }

    fn read_receipts(&mut self, outlet: &Outlet) {
        let shared = &outlet.shared;
        let mut told = shared.has_receipts.load(Acquire).then(|| lock(&shared.receipts));
        // No more than can be open, whatever the peer writes.
        for _ in 0..self.open_count() {
            let word = outlet.feedback.word(receipts::place(self.seen)).load(Acquire);
            let from_socket = || told.as_mut()?.remove(&self.seen);
            let Some(slot) = receipts::read(self.seen, word).or_else(from_socket) else { break };
            self.seen += 1;
            self.settle(outlet, slot, Ok(()));
        }
        if let Some(mut told) = told {
            told.clear();
            shared.has_receipts.store(false, Relaxed);
        }
    }

    /// Has the next receipt sent on the socket, and the receiver's agent fetch what it can.
    pub fn insist(&mut self, outlet: &mut Outlet) {
        if self.open_count() > 0 && self.asked_at.replace(self.seen) != Some(self.seen) {
            outlet.shared.wire.send(&FromOutlet::NeedReceipts(self.seen).into());
        }
        if std::mem::replace(&mut self.to_ask, self.unasked.len()) < self.unasked.len() {
            outlet.seal();
        }
    }

    fn ask_to_fetch(&mut self, outlet: &mut Outlet) {
        let landed = if self.to_ask > 0 { outlet.landed().unwrap_or(0) } else { 0 };
        while let Some((serial, slot, frame)) = self.unasked.front() {
            if self.slots[usize::from(*slot)].as_ref().is_some_and(|open| open.serial == *serial) {
                if self.to_ask == 0 || frame.end > landed {
                    break;
                }
                let (serial, position) = (*serial, frame.start);
                outlet.shared.wire.send(&FromOutlet::Fetch { serial, position }.into());
            }
            self.unasked.pop_front();
            self.to_ask = self.to_ask.saturating_sub(1);
        }
    }

    /// Whether the receiver has had a job done since `mark` was taken. Updates `mark`.
    pub fn has_helped_since(&self, mark: &mut u64) -> bool {
        std::mem::replace(mark, self.job) != self.job
    }

    #[inline]
    pub fn take_settled(&mut self) -> Option<Settled> {
        self.settled.pop_front()
    }
}
