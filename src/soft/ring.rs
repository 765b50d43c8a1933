//! The lock-free ring under a channel: records one way, verdicts the other, and who wakes whom.
//!
//! A record that starts near the end of the ring runs on into slack behind it, so none is split.
//! Its first word publishes it, so a short one crosses between cores as one cache line. The receiver
//! zeroes the first word of each line that it has consumed, a page at a time.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::device::MAX_MESSAGE;
use super::request::Request;
use super::status::{self, BAD_RECEIVE, OK};
use crate::memory::Words;
use crate::sync::light_barrier;
use crate::sys::urma::{urma_cr_opcode, urma_cr_status};

// The sender's cache line.
/// Set while a `Kick` awaits its answer.
const KICKED: usize = 8;
/// 0, or an [`Ending`].
const ENDED: usize = 16;
// The receiver's.
const HEAD: usize = 128;
/// The status of everything that has not been taken, or 0 while the channel is open.
const REFUSED: usize = 136;
/// Where the last record ends that has a status other than success.
const FAILED: usize = 144;
/// 0, [`ARMED`] or [`BUSY`].
const MOOD: usize = 256;
const RECORDS: usize = 384;

/// The receiver wants its doorbell rung.
const ARMED: u64 = 1;
/// The receiver keeps polling, so the sender can do without a fence.
const BUSY: u64 = 2;
/// Records taken without arming, after which it is busy. Arming then costs a round trip.
const BUSY_AFTER: u32 = 1024;

// Offsets within a record.
/// Its length, its opcode and [`PRESENT`].
const HEADER: usize = 0;
const IMMEDIATE: usize = 8;
const STATUS: usize = 16;
const PAYLOAD: usize = 24;

const PRESENT: u64 = 1 << 63;

const LINE: u64 = 64;
const PAGE: u64 = 4 << 10;
const CAPACITY: u64 = 256 << 10;
pub(super) const LEN: usize = RECORDS + CAPACITY as usize + PAYLOAD + MAX_MESSAGE as usize;

fn record_at(position: u64) -> usize {
    RECORDS + (position % CAPACITY) as usize
}

/// What is sure to be zeroed, once the receiver has told of `head`.
fn zeroed_by(head: u64) -> u64 {
    head - head % PAGE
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
    /// `None` if the request is no message.
    #[inline(always)]
    pub fn of(request: &Request<'_>) -> Option<Self> {
        let (len, immediate) = (request.len as u32, request.immediate);
        Some(Self { opcode: request.arrives_as()?, len, immediate })
    }

    /// A WRITE's bytes have gone to the segment instead.
    pub fn payload_len(&self) -> u32 {
        if self.opcode == urma_cr_opcode::URMA_CR_OPC_WRITE_WITH_IMM { 0 } else { self.len }
    }

    #[inline(always)]
    pub fn size(&self) -> u64 {
        (PAYLOAD as u64 + u64::from(self.payload_len())).next_multiple_of(LINE)
    }
}

pub(super) struct Producer<W> {
    words: W,
    tail: u64,
    /// Space before this is free: its records' statuses have been read.
    reclaimed: u64,
    head_seen: u64,
    failed_seen: u64,
}

impl<W: Words> Producer<W> {
    pub fn new(words: W) -> Self {
        Self { words, tail: 0, reclaimed: 0, head_seen: 0, failed_seen: 0 }
    }

    pub fn is_idle(&self) -> bool {
        self.reclaimed == self.tail
    }

    pub fn has_room_for(&self, record: &Record) -> bool {
        self.tail + record.size() - zeroed_by(self.reclaimed) <= CAPACITY
    }

    /// Appends a record for which there is room; `fill` puts its payload at the offset given.
    /// Returns where it ends, and whether the receiver must be woken.
    #[inline(always)]
    pub fn push(&mut self, record: &Record, fill: impl FnOnce(&W, usize)) -> (u64, bool) {
        let (words, at) = (&self.words, record_at(self.tail));
        words.store(at + IMMEDIATE, record.immediate, Relaxed);
        words.store(at + STATUS, 0, Relaxed);
        fill(words, at + PAYLOAD);
        let header = u64::from(record.len) | u64::from(record.opcode.0) << 32 | PRESENT;
        words.store(at + HEADER, header, Release);
        self.tail += record.size();
        light_barrier();
        if words.load(MOOD, Relaxed) == BUSY {
            return (self.tail, false);
        }
        // Pairs with the fence in `Consumer::arm`.
        W::fence(SeqCst);
        (self.tail, words.load(MOOD, Relaxed) == ARMED && words.swap(MOOD, 0, Relaxed) == ARMED)
    }

    pub fn refusal(&self) -> Option<urma_cr_status> {
        let code = self.words.load(REFUSED, Acquire);
        (code != 0).then(|| status::failure(code).unwrap_or(BAD_RECEIVE))
    }

    /// The result of the oldest record, which ends at `end`, if it is known. This frees its space.
    /// `lost` says whether the receiver will take no more.
    #[inline]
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
            self.failed_seen = self.words.load(FAILED, Relaxed);
        }
        let status = if self.head_seen < end {
            failure?
        } else if self.failed_seen < end {
            OK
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
    /// The head that the sender can see.
    told: u64,
    /// Records taken since it was last armed.
    streak: u32,
    is_busy: bool,
    is_garbage: bool,
}

impl<W: Words> Consumer<W> {
    pub fn new(words: W) -> Self {
        Self { words, head: 0, told: 0, streak: 0, is_busy: false, is_garbage: false }
    }

    /// Call before a round of [`peek`](Self::peek)s. True if no record will come after that round.
    pub fn check_ending(&self) -> bool {
        self.is_garbage || self.words.load(ENDED, Acquire) != 0
    }

    /// The oldest record, and the offset of its `payload_len()` bytes.
    #[inline]
    pub fn peek(&mut self) -> Option<(Record, usize)> {
        let at = record_at(self.head);
        let header = self.words.load(at + HEADER, Acquire);
        if header == 0
            || self.is_garbage
            || self.words.load(ENDED, Relaxed) == Ending::Abandoned as u64
        {
            return None;
        }
        let immediate = self.words.load(at + IMMEDIATE, Relaxed);
        let opcode = urma_cr_opcode(((header ^ PRESENT) >> 32) as u32);
        let record = Record { opcode, len: header as u32, immediate };
        let known = matches!(
            opcode,
            urma_cr_opcode::URMA_CR_OPC_SEND
                | urma_cr_opcode::URMA_CR_OPC_SEND_WITH_IMM
                | urma_cr_opcode::URMA_CR_OPC_WRITE_WITH_IMM
        );
        if !known || record.payload_len() > MAX_MESSAGE {
            self.is_garbage = true;
            self.tell();
            self.refuse(BAD_RECEIVE);
            return None;
        }
        Some((record, at + PAYLOAD))
    }

    /// The sender learns of it by the end of the round.
    #[inline]
    pub fn take(&mut self, record: &Record, status: urma_cr_status) {
        let start = self.head;
        (self.head, self.streak) = (start + record.size(), self.streak.saturating_add(1));
        if status != OK {
            self.words.store(record_at(start) + STATUS, status.0.into(), Relaxed);
            self.words.store(FAILED, self.head, Relaxed);
        }
        if zeroed_by(start) < zeroed_by(self.head) {
            let lines = (zeroed_by(start)..zeroed_by(self.head)).step_by(LINE as usize);
            lines.for_each(|line| self.words.store(record_at(line), 0, Relaxed));
            self.tell();
        }
    }

    /// Whether many records have come since it was last armed.
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    fn tell(&mut self) {
        if std::mem::replace(&mut self.told, self.head) != self.head {
            self.words.store(HEAD, self.head, Release);
        }
    }

    /// Call after a round of [`take`](Self::take)s, which began with [`arm`](Self::arm) if `armed`.
    #[inline]
    pub fn end_round(&mut self, armed: bool) {
        self.tell();
        if self.streak >= BUSY_AFTER && !armed && !self.is_busy {
            self.is_busy = true;
            self.words.store(MOOD, BUSY, Relaxed);
        }
    }

    pub fn is_kicked(&self) -> bool {
        self.words.load(KICKED, Relaxed) != 0
    }

    /// Whether a `Kick` was waiting, which must now be answered.
    pub fn take_kick(&self) -> bool {
        self.is_kicked() && self.words.swap(KICKED, 0, SeqCst) != 0
    }

    /// Asks for the doorbell. Records pushed before this are visible after it, unless it returns
    /// false: then only once the sender's process has run a `heavy_barrier`.
    #[must_use]
    pub fn arm(&mut self) -> bool {
        self.words.store(MOOD, ARMED, Relaxed);
        W::fence(SeqCst);
        self.streak = 0;
        !std::mem::take(&mut self.is_busy)
    }

    /// Fails all that has not been taken.
    pub fn refuse(&self, status: urma_cr_status) {
        self.words.store(REFUSED, status.0.into(), Release);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use loom::thread::spawn;

    use super::super::status::{DENIED, NOT_READY};
    use super::*;
    use crate::memory::ModelWords;

    /// With room for two short records.
    fn ring() -> (Producer<ModelWords>, Consumer<ModelWords>) {
        let records =
            [0, 64].into_iter().flat_map(|at| (0..4).map(move |it| RECORDS + at + 8 * it));
        let words = ModelWords::at(records.chain([KICKED, ENDED, HEAD, REFUSED, FAILED, MOOD]));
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
                consumer.end_round(false);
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
            assert!(consumer.arm());
            let seen = consumer.peek().is_some();
            assert!(sender.join().unwrap() || seen);
        });
    }

    #[test]
    fn a_receiver_that_was_busy_knows_that_it_needs_a_barrier() {
        loom::model(|| {
            let (mut producer, mut consumer) = ring();
            consumer.streak = BUSY_AFTER;
            consumer.end_round(false);
            assert!(!push(&mut producer, 1).1);
            assert!(!consumer.arm());
            assert!(push(&mut producer, 2).1);
            consumer.end_round(false);
            assert!(consumer.arm());
        });
    }

    #[test]
    fn no_byte_of_an_earlier_lap_is_taken_for_a_record() {
        let (file, words) = crate::memory::create(LEN).unwrap();
        let mapped = crate::memory::Mapping::new(std::os::fd::AsFd::as_fd(&file), LEN, true);
        let (mut producer, mut consumer) = (Producer::new(words), Consumer::new(mapped.unwrap()));
        let (mut random, mut sent) = (fastrand::Rng::with_seed(1), VecDeque::new());
        let (mut taken, opcode) = (0, urma_cr_opcode::URMA_CR_OPC_SEND);
        for immediate in 0..20_000 {
            let record = Record { opcode, len: MAX_MESSAGE >> random.u32(0..18), immediate };
            let drains = random.u8(0..50) == 0;
            while !producer.has_room_for(&record) || drains && !sent.is_empty() {
                let (oldest, at) = consumer.peek().unwrap();
                let (end, len, immediate) = sent.pop_front().unwrap();
                assert_eq!((oldest.len, oldest.immediate), (len, immediate));
                let mut words = (0..len as usize).step_by(8);
                assert!(words.all(|word| consumer.words.load(at + word, Relaxed) == PRESENT));
                let status = if taken % 7 == 0 { DENIED } else { OK };
                consumer.take(&oldest, status);
                consumer.end_round(false);
                assert_eq!(producer.settle(end, || None), Some(status));
                assert_eq!(consumer.peek().is_none(), sent.is_empty());
                taken += 1;
            }
            let (end, _) = producer.push(&record, |words, at| {
                let payload = (0..record.len as usize).step_by(8);
                payload.for_each(|word| words.store(at + word, PRESENT, Relaxed));
            });
            sent.push_back((end, record.len, immediate));
        }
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
                consumer.end_round(false);
                assert!(consumer.take_kick());
            });
            if producer.kick() {
                assert_eq!(producer.settle(end, || None), Some(OK));
            }
            receiver.join().unwrap();
        });
    }
}
