//! How a receiver says that it is done with an offer, in any order.
//!
//! It WRITEs numbered receipts into a ring at the sender. A WRITE may be lost and wakes nobody, so a
//! sender that has waited a while asks on the socket, and is answered there.

use std::collections::VecDeque;

use super::control::{FromInlet, MAX_REST};
use super::lane::WORD;
use super::offer::MAX_OFFERS;
use super::wire::Wire;

/// The layout of the sender's segment to which the receiver reports.
pub(super) const HEAD_WORD: usize = 0;
pub(super) const JOB_WORD: usize = 128;
const RING: usize = 256;
pub(super) const FEEDBACK_SIZE: usize = RING + MAX_OFFERS * WORD;

/// Where the receipt with this number goes.
pub(super) fn place(number: u64) -> usize {
    RING + number as usize % MAX_OFFERS * WORD
}

/// The slot, if `word` is the receipt with this number.
pub(super) fn read(number: u64, word: u64) -> Option<u16> {
    (word >> 16 == (number + 1) & u64::MAX >> 16).then_some(word as u16)
}

/// The receiver's record of all receipts that the sender may not have seen.
#[derive(Default)]
pub(super) struct Receipts {
    recent: VecDeque<u16>,
    count: u64,
    /// Whether the sender waits on the socket for the next.
    awaited: bool,
}

impl Receipts {
    /// Returns the word to WRITE, and where.
    pub fn issue(&mut self, slot: u16, wire: &Wire) -> (u64, usize) {
        if self.recent.len() == MAX_OFFERS {
            self.recent.pop_front();
        }
        self.recent.push_back(slot);
        self.count += 1;
        if self.awaited {
            self.tell_after(self.count - 1, wire);
        }
        (self.count << 16 | u64::from(slot), place(self.count - 1))
    }

    /// Sends those after the first `seen` on the socket, or else the next one.
    pub fn tell_after(&mut self, seen: u64, wire: &Wire) {
        self.awaited = seen >= self.count;
        let unseen = self.count.saturating_sub(seen).min(self.recent.len() as u64);
        let slots = &self.recent.make_contiguous()[..];
        let mut first = self.count - unseen;
        for slots in slots[slots.len() - unseen as usize..].chunks(MAX_REST / 2) {
            wire.send(&FromInlet::Receipts(first, slots.into()).into());
            first += slots.len() as u64;
        }
    }
}
