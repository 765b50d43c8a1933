//! The lock-free ring under a channel: records one way, verdicts the other, and who wakes whom.
//!
//! A record that starts near the end of the ring runs on into slack behind it, so none is split.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::device::MAX_MESSAGE;
use super::status::{self, BAD_RECEIVE, OK};
use crate::memory::Words;
use crate::sys::urma::{urma_cr_opcode, urma_cr_status};

// The sender's cache line.
const TAIL: usize = 0;
/// Set while a `Kick` awaits its answer.
const KICKED: usize = 8;
/// 0, or an [`Ending`].
const ENDED: usize = 16;
// The receiver's.
const HEAD: usize = 128;
/// The status of everything that has not been taken, or 0 while the channel is open.
const REFUSED: usize = 136;
/// Set while the receiver wants its doorbell rung.
const ARMED: usize = 256;
const RECORDS: usize = 384;

// Offsets within a record.
const LEN_AND_OPCODE: usize = 0;
const IMMEDIATE: usize = 8;
const STATUS: usize = 16;
const PAYLOAD: usize = 24;

const CAPACITY: u64 = 256 << 10;
pub(super) const LEN: usize = RECORDS + CAPACITY as usize + PAYLOAD + MAX_MESSAGE as usize;

fn record_at(position: u64) -> usize {
    RECORDS + (position % CAPACITY) as usize
}

#[derive(Clone, Copy)]
pub(super) enum Ending {
    /// What is in the ring may still be delivered.
    Closed = 1,
    /// It may not: the sender has reported it as failed.
    Abandoned = 2,
}

/// A message's header.
#[derive(Clone, Copy)]
pub(super) struct Record {
    pub opcode: urma_cr_opcode,
    pub len: u32,
    pub immediate: u64,
}

impl Record {
    /// A WRITE's bytes have gone to the segment instead.
    pub fn payload_len(&self) -> u32 {
        if self.opcode == urma_cr_opcode::URMA_CR_OPC_WRITE_WITH_IMM { 0 } else { self.len }
    }

    fn size(&self) -> u64 {
        (PAYLOAD as u64 + u64::from(self.payload_len())).next_multiple_of(64)
    }
}

pub(super) struct Producer<W> {
    words: W,
    tail: u64,
    /// Space before this is free: its records' statuses have been read.
    reclaimed: u64,
    head_seen: u64,
}

impl<W: Words> Producer<W> {
    pub fn new(words: W) -> Self {
        Self { words, tail: 0, reclaimed: 0, head_seen: 0 }
    }

    pub fn is_idle(&self) -> bool {
        self.reclaimed == self.tail
    }

    pub fn has_room_for(&self, record: &Record) -> bool {
        self.tail + record.size() - self.reclaimed <= CAPACITY
    }

    /// Appends a record for which there is room; `fill` puts its payload at the offset given.
    /// Returns where it ends, and whether the receiver must be woken.
    #[inline]
    pub fn push(&mut self, record: &Record, fill: impl FnOnce(&W, usize)) -> (u64, bool) {
        let (words, at) = (&self.words, record_at(self.tail));
        let first = u64::from(record.len) | u64::from(record.opcode.0) << 32;
        words.store(at + LEN_AND_OPCODE, first, Relaxed);
        words.store(at + IMMEDIATE, record.immediate, Relaxed);
        words.store(at + STATUS, 0, Relaxed);
        fill(words, at + PAYLOAD);
        self.tail += record.size();
        words.store(TAIL, self.tail, Release);
        // Pairs with the fence in `Consumer::arm`.
        W::fence(SeqCst);
        (self.tail, words.load(ARMED, Relaxed) != 0 && words.swap(ARMED, 0, Relaxed) != 0)
    }

    pub fn refusal(&self) -> Option<urma_cr_status> {
        let code = self.words.load(REFUSED, Acquire);
        (code != 0).then(|| status::failure(code).unwrap_or(BAD_RECEIVE))
    }

    /// The result of the oldest record, which ends at `end`, if it is known. This frees its space.
    /// `lost` says whether the receiver will take no more.
    pub fn settle(
        &mut self,
        end: u64,
        lost: impl FnOnce() -> Option<urma_cr_status>,
    ) -> Option<urma_cr_status> {
        let mut failure = None;
        if self.head_seen < end {
            // Read before the head, as records may have been taken just before the failure.
            failure = self.refusal().or_else(lost);
            match self.words.load(HEAD, Acquire) {
                head if head <= self.tail => self.head_seen = head,
                _ => failure = Some(BAD_RECEIVE),
            }
        }
        let status = if self.head_seen < end {
            failure?
        } else {
            match self.words.load(record_at(self.reclaimed) + STATUS, Relaxed) {
                0 => OK,
                code => status::failure(code).unwrap_or(BAD_RECEIVE),
            }
        };
        self.reclaimed = end;
        Some(status)
    }

    /// Whether a `Kick` must be sent. If not, the answer to an earlier one covers all pushed so far.
    pub fn kick(&self) -> bool {
        self.words.swap(KICKED, 1, SeqCst) == 0
    }

    /// The first ending stands.
    pub fn end(&self, ending: Ending) {
        if self.words.load(ENDED, Relaxed) == 0 {
            self.words.store(ENDED, ending as u64, Release);
        }
    }
}

/// Nothing that it reads from the ring is trusted.
pub(super) struct Consumer<W> {
    pub words: W,
    head: u64,
    tail_seen: u64,
    is_garbage: bool,
}

impl<W: Words> Consumer<W> {
    pub fn new(words: W) -> Self {
        Self { words, head: 0, tail_seen: 0, is_garbage: false }
    }

    /// Call before a round of [`peek`](Self::peek)s. True if no record will come after that round.
    pub fn check_ending(&mut self) -> bool {
        let ending = self.words.load(ENDED, Acquire);
        if ending == Ending::Abandoned as u64 {
            self.tail_seen = self.head;
        }
        self.is_garbage || ending != 0
    }

    /// The oldest record, and the offset of its `payload_len()` bytes.
    #[inline]
    pub fn peek(&mut self) -> Option<(Record, usize)> {
        if self.head >= self.tail_seen {
            self.tail_seen = self.words.load(TAIL, Acquire);
            let abandoned = self.words.load(ENDED, Relaxed) == Ending::Abandoned as u64;
            if self.head >= self.tail_seen || abandoned || self.is_garbage {
                self.tail_seen = self.head;
                return None;
            }
        }
        let at = record_at(self.head);
        let first = self.words.load(at + LEN_AND_OPCODE, Relaxed);
        let immediate = self.words.load(at + IMMEDIATE, Relaxed);
        let opcode = urma_cr_opcode((first >> 32) as u32);
        let record = Record { opcode, len: first as u32, immediate };
        let known = matches!(
            opcode,
            urma_cr_opcode::URMA_CR_OPC_SEND
                | urma_cr_opcode::URMA_CR_OPC_SEND_WITH_IMM
                | urma_cr_opcode::URMA_CR_OPC_WRITE_WITH_IMM
        );
        if !known || record.payload_len() > MAX_MESSAGE || self.tail_seen - self.head > CAPACITY {
            (self.is_garbage, self.tail_seen) = (true, self.head);
            self.refuse(BAD_RECEIVE);
            return None;
        }
        Some((record, at + PAYLOAD))
    }

    #[inline]
    pub fn take(&mut self, record: &Record, status: urma_cr_status) {
        if status != OK {
            self.words.store(record_at(self.head) + STATUS, status.0.into(), Relaxed);
        }
        self.head += record.size();
        self.words.store(HEAD, self.head, Release);
    }

    pub fn is_kicked(&self) -> bool {
        self.words.load(KICKED, Relaxed) != 0
    }

    /// Whether a `Kick` was waiting, which must now be answered.
    pub fn take_kick(&self) -> bool {
        self.is_kicked() && self.words.swap(KICKED, 0, SeqCst) != 0
    }

    /// Asks for the doorbell. Records pushed before this are visible after it.
    pub fn arm(&self) {
        self.words.store(ARMED, 1, Relaxed);
        W::fence(SeqCst);
    }

    /// Fails all that has not been taken.
    pub fn refuse(&self, status: urma_cr_status) {
        self.words.store(REFUSED, status.0.into(), Release);
    }
}

#[cfg(test)]
mod tests {
    use loom::thread::spawn;

    use super::super::status::{DENIED, NOT_READY};
    use super::*;
    use crate::memory::ModelWords;

    /// With room for two short records.
    fn ring() -> (Producer<ModelWords>, Consumer<ModelWords>) {
        let records =
            [0, 64].into_iter().flat_map(|at| (0..4).map(move |it| RECORDS + at + 8 * it));
        let words = ModelWords::at(records.chain([TAIL, KICKED, ENDED, HEAD, REFUSED, ARMED]));
        (Producer::new(words.clone()), Consumer::new(words))
    }

    fn push(producer: &mut Producer<ModelWords>, value: u64) -> (u64, bool) {
        let record = Record { opcode: urma_cr_opcode::URMA_CR_OPC_SEND, len: 8, immediate: value };
        producer.push(&record, |words, at| words.store(at, value, Relaxed))
    }

    #[test]
    fn records_arrive_whole_and_in_order() {
        loom::model(|| {
            let (mut producer, mut consumer) = ring();
            let sender = spawn(move || [1, 2].map(|value| push(&mut producer, value)));
            for value in [1, 2] {
                let Some((record, at)) = consumer.peek() else { break };
                let payload = consumer.words.load(at, Relaxed);
                assert_eq!((record.len, record.immediate, payload), (8, value, value));
                consumer.take(&record, OK);
            }
            sender.join().unwrap();
        });
    }

    #[test]
    fn a_record_that_was_taken_keeps_its_verdict_when_the_rest_is_refused() {
        loom::model(|| {
            let (mut producer, mut consumer) = ring();
            let ends = [1, 2].map(|value| push(&mut producer, value).0);
            let receiver = spawn(move || {
                let record = consumer.peek().unwrap().0;
                consumer.take(&record, NOT_READY);
                consumer.refuse(DENIED);
            });
            for (end, expected) in ends.into_iter().zip([NOT_READY, DENIED]) {
                let Some(status) = producer.settle(end, || None) else { break };
                assert_eq!(status, expected);
            }
            receiver.join().unwrap();
        });
    }

    #[test]
    fn a_receiver_never_sleeps_through_a_record() {
        loom::model(|| {
            let (mut producer, mut consumer) = ring();
            let sender = spawn(move || push(&mut producer, 1).1);
            consumer.arm();
            let seen = consumer.peek().is_some();
            assert!(sender.join().unwrap() || seen);
        });
    }

    #[test]
    fn an_answered_kick_shows_the_verdict_or_lets_the_sender_kick_again() {
        loom::model(|| {
            let (mut producer, mut consumer) = ring();
            let end = push(&mut producer, 1).0;
            assert!(producer.kick());
            let receiver = spawn(move || {
                let record = consumer.peek().unwrap().0;
                consumer.take(&record, OK);
                assert!(consumer.take_kick());
            });
            if producer.kick() {
                assert_eq!(producer.settle(end, || None), Some(OK));
            }
            receiver.join().unwrap();
        });
    }
}
