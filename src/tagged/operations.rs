//! Posted operations, from their post until their completion is taken. Each keeps its slot that
//! long, so the completion queue cannot overflow.

use super::matcher::List;
use super::{
    Completion, Count, Direction, Envelope, Error, Filter, Parts, Peer, Report, Ticket, stamp,
};
use crate::memory::{copy_piece, scatter};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// The slot is not in use.
    Free,
    /// A receive that is not matched, or a send that has not left.
    Waiting,
    Moving,
    /// Its completion is in the queue.
    Queued,
    /// Its completion waits for its ticket.
    Kept,
}

/// What an operation is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Send,
    /// A send of the library's copy of a borrowed message.
    SendCopy,
    /// A receive whose pattern names no peer.
    ReceiveAny,
    /// A receive that names a peer, or whose message was claimed.
    ReceiveNamed,
}

impl Role {
    #[inline(always)]
    pub fn receiving(filter: &Filter) -> Self {
        if filter.source.is_some() { Self::ReceiveNamed } else { Self::ReceiveAny }
    }

    #[inline(always)]
    fn direction(self) -> Direction {
        match self {
            Self::Send | Self::SendCopy => Direction::Send,
            Self::ReceiveAny | Self::ReceiveNamed => Direction::Receive,
        }
    }
}

/// It is small and stays in its slot, where only the fields that change are written.
pub(super) struct Operation {
    pub stage: Stage,
    pub role: Role,
    is_quiet: bool,
    pub awaits_match: bool,
    has_envelope: bool,
    has_tag: bool,
    has_data: bool,
    pub serial: u64,
    id: u64,
    pub buffers: Parts,
    /// The envelope's peer, tag, data and length.
    message: (Peer, u64, u64, usize),
    /// Why it failed, and the bytes that it had moved.
    failure: Option<Box<(Error, usize)>>,
}

impl Operation {
    const FREE: Self = Self {
        stage: Stage::Free,
        role: Role::Send,
        is_quiet: false,
        awaits_match: false,
        has_envelope: false,
        has_tag: false,
        has_data: false,
        serial: 0,
        id: 0,
        buffers: Parts::None,
        message: (Peer { index: 0, stamp: 0 }, 0, 0, 0),
        failure: None,
    };

    #[inline(always)]
    pub fn envelope(&self) -> Option<Envelope> {
        let (peer, tag, data, len) = self.message;
        let (tag, data) = (self.has_tag.then_some(tag), self.has_data.then_some(data));
        self.has_envelope.then_some(Envelope { peer, tag, data, len })
    }

    #[inline(always)]
    pub fn set_envelope(&mut self, envelope: &Envelope) {
        let Envelope { peer, tag, data, len } = *envelope;
        (self.has_envelope, self.has_tag, self.has_data) = (true, tag.is_some(), data.is_some());
        self.message = (peer, tag.unwrap_or(0), data.unwrap_or(0), len);
    }

    /// A receive has matched a message that is not here yet.
    pub fn start_moving(&mut self, envelope: &Envelope) {
        self.stage = Stage::Moving;
        self.set_envelope(envelope);
    }

    /// A receive has lost its message, and waits for another.
    pub fn wait_again(&mut self) {
        (self.stage, self.has_envelope) = (Stage::Waiting, false);
    }
}

#[derive(Default)]
pub(super) struct Operations {
    slots: Vec<Operation>,
    free: Vec<u32>,
    queue: List,
    last_serial: u64,
    counts: [Count; 2],
}

impl Operations {
    pub fn new() -> Self {
        Self { last_serial: u64::from(stamp()) << 44, ..Self::default() }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    #[inline(always)]
    pub fn open(&mut self, role: Role, report: Report, buffers: Parts) -> Ticket {
        let slot = self.free.pop().unwrap_or_else(|| self.grow());
        self.last_serial = self.last_serial.wrapping_add(1);
        let it = &mut self.slots[slot as usize];
        (it.stage, it.role, it.has_envelope) = (Stage::Waiting, role, false);
        (it.id, it.is_quiet, it.awaits_match) = (report.id, report.is_quiet, report.awaits_match);
        it.serial = self.last_serial;
        // A free slot has none to drop.
        std::mem::forget(std::mem::replace(&mut it.buffers, buffers));
        Ticket { slot, serial: self.last_serial }
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.slots.push(Operation::FREE);
        self.slots.len() as u32 - 1
    }

    #[inline(always)]
    pub fn get(&self, ticket: Ticket) -> Option<&Operation> {
        let operation = self.slots.get(ticket.slot as usize)?;
        (operation.serial == ticket.serial && operation.stage != Stage::Free).then_some(operation)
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

    /// Ends an operation that has moved all of its message.
    #[inline(always)]
    pub fn succeed(&mut self, slot: u32) {
        let operation = &mut self.slots[slot as usize];
        let direction = operation.role.direction();
        if !operation.is_quiet {
            operation.stage = Stage::Queued;
            self.queue.push(slot);
        } else if direction == Direction::Receive {
            operation.stage = Stage::Kept;
        } else {
            (operation.stage, operation.buffers) = (Stage::Free, Parts::None);
            self.free.push(slot);
        }
        self.tally(direction, true);
    }

    #[cold]
    pub fn fail(&mut self, slot: u32, error: Error) {
        if !matches!(error, Error::Cancelled) {
            self.tally(self[slot].role.direction(), false);
        }
        let moved = if let Error::Truncated { stored, .. } = error { stored } else { 0 };
        (self[slot].stage, self[slot].failure) = (Stage::Queued, Some(Box::new((error, moved))));
        self.queue.push(slot);
    }

    /// Ends a receive that has `stored` this many bytes of its message.
    #[inline(always)]
    pub fn received(&mut self, slot: u32, stored: usize) {
        match self[slot].message.3 - stored {
            0 => self.succeed(slot),
            lost => self.fail(slot, Error::Truncated { stored, lost }),
        }
    }

    /// Ends a receive with a message that is at hand.
    #[inline(always)]
    pub fn deliver(&mut self, slot: u32, envelope: &Envelope, payload: &[u8]) {
        let operation = &mut self[slot];
        operation.set_envelope(envelope);
        let stored = match &mut operation.buffers {
            Parts::One(only) => fill(only, payload),
            parts => scatter(payload, parts),
        };
        self.received(slot, stored);
    }

    /// The oldest in the queue.
    #[inline(always)]
    pub fn first_ended(&self) -> Option<u32> {
        self.queue.first()
    }

    /// Takes the completion of an operation that has ended.
    #[inline(always)]
    pub fn take(&mut self, slot: u32) -> Completion {
        self.free.push(slot);
        let it = &mut self.slots[slot as usize];
        if std::mem::replace(&mut it.stage, Stage::Free) == Stage::Queued {
            self.queue.remove(slot);
        }
        let (len, result) = match it.failure.take() {
            None => (it.message.3, Ok(())),
            Some(failure) => (failure.1, Err(failure.0)),
        };
        Completion {
            id: it.id,
            ticket: Ticket { slot, serial: it.serial },
            direction: it.role.direction(),
            envelope: it.envelope(),
            len,
            buffers: std::mem::take(&mut it.buffers),
            result,
        }
    }
}

impl std::ops::Index<u32> for Operations {
    type Output = Operation;

    #[inline(always)]
    fn index(&self, slot: u32) -> &Operation {
        &self.slots[slot as usize]
    }
}

impl std::ops::IndexMut<u32> for Operations {
    #[inline(always)]
    fn index_mut(&mut self, slot: u32) -> &mut Operation {
        &mut self.slots[slot as usize]
    }
}

/// Copies as much of `bytes` as fits. Returns how much that was.
#[inline(always)]
pub(super) fn fill(into: &mut [u8], bytes: &[u8]) -> usize {
    let len = bytes.len().min(into.len());
    let (into, bytes) = (&mut into[..len], &bytes[..len]);
    // A call would cost more than these few bytes.
    if (8..=16).contains(&len) {
        into[..8].copy_from_slice(&bytes[..8]);
        if len > 8 {
            into[len - 8..].copy_from_slice(&bytes[len - 8..]);
        }
    } else {
        copy_piece(bytes, into, len);
    }
    len
}
