//! Posted operations, from their post until their completion is taken. Each keeps its slot that
//! long, so the completion queue cannot overflow.

use super::matcher::List;
use super::slab::Slab;
use super::{
    Completion, Count, Direction, Envelope, Error, Filter, Parts, Report, Result, Ticket, stamp,
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// A receive that is not matched, or a send that has not left.
    Waiting,
    Moving,
    /// Its completion is in the queue.
    Queued,
    /// Its completion waits for its ticket.
    Kept,
}

pub(super) struct Operation {
    pub stage: Stage,
    pub report: Report,
    /// That of a receive, unless its message was claimed.
    pub filter: Option<Filter>,
    /// Whether it is the library's copy of a borrowed message.
    pub is_copy: bool,
    pub completion: Completion,
}

#[derive(Default)]
pub(super) struct Operations {
    pub slots: Slab<Operation>,
    queue: List,
    last_serial: u64,
    counts: [Count; 2],
}

impl Operations {
    pub fn new() -> Self {
        Self { last_serial: u64::from(stamp()) << 44, ..Self::default() }
    }

    #[inline(always)]
    pub fn open(
        &mut self,
        direction: Direction,
        report: Report,
        buffers: Parts,
        envelope: Option<Envelope>,
        filter: Option<Filter>,
    ) -> Ticket {
        self.last_serial = self.last_serial.wrapping_add(1);
        let (serial, id) = (self.last_serial, report.id);
        let slot = self.slots.insert_with(|slot| {
            let (ticket, result) = (Ticket { slot, serial }, Ok(()));
            let completion =
                Completion { id, ticket, direction, envelope, len: 0, buffers, result };
            Operation { stage: Stage::Waiting, report, filter, is_copy: false, completion }
        });
        Ticket { slot, serial }
    }

    #[inline(always)]
    pub fn get(&self, ticket: Ticket) -> Option<&Operation> {
        self.slots.get(ticket.slot).filter(|it| it.completion.ticket == ticket)
    }

    #[inline(always)]
    pub fn count(&self, direction: Direction) -> Count {
        self.counts[direction as usize]
    }

    #[inline(always)]
    pub fn tally(&mut self, direction: Direction, succeeded: bool) {
        let count = &mut self.counts[direction as usize];
        *(if succeeded { &mut count.succeeded } else { &mut count.failed }) += 1;
    }

    /// Ends an operation that has moved `len` bytes.
    #[inline(always)]
    pub fn finish(&mut self, slot: u32, len: usize, result: Result<()>) {
        let operation = &mut self.slots[slot];
        let (direction, succeeded) = (operation.completion.direction, result.is_ok());
        let is_counted = !matches!(result, Err(Error::Cancelled));
        operation.completion.len = len;
        if !succeeded {
            operation.completion.result = result;
        }
        if !(succeeded && operation.report.is_quiet) {
            operation.stage = Stage::Queued;
            self.queue.push(slot);
        } else if direction == Direction::Receive {
            operation.stage = Stage::Kept;
        } else {
            self.slots.remove(slot);
        }
        if is_counted {
            self.tally(direction, succeeded);
        }
    }

    /// Ends a receive with a message that is at hand.
    #[inline(always)]
    pub fn deliver(&mut self, slot: u32, envelope: &Envelope, payload: &[u8]) {
        let completion = &mut self.slots[slot].completion;
        completion.envelope = Some(*envelope);
        let stored = scatter(payload, &mut completion.buffers);
        self.finish(slot, stored, envelope.outcome(stored));
    }

    /// The oldest in the queue.
    #[inline(always)]
    pub fn first_ended(&self) -> Option<u32> {
        self.queue.first()
    }

    /// Takes the completion of an operation that has ended.
    #[inline(always)]
    pub fn take(&mut self, slot: u32) -> Completion {
        if self.slots[slot].stage == Stage::Queued {
            self.queue.remove(slot);
        }
        self.slots.remove(slot).completion
    }
}

/// Fills `segments` in turn. Returns how many bytes they took.
#[inline(always)]
pub(super) fn scatter(
    bytes: &[u8],
    segments: &mut [impl std::ops::DerefMut<Target = [u8]>],
) -> usize {
    let mut rest = bytes;
    for segment in segments {
        let (first, others) = rest.split_at(rest.len().min(segment.len()));
        segment[..first.len()].copy_from_slice(first);
        rest = others;
    }
    bytes.len() - rest.len()
}

/// Fills `into` with `segments`, which are that long together.
#[inline(always)]
pub(super) fn gather(segments: &[impl std::ops::Deref<Target = [u8]>], mut into: &mut [u8]) {
    for segment in segments {
        let (first, rest) = into.split_at_mut(segment.len());
        first.copy_from_slice(segment);
        into = rest;
    }
}
