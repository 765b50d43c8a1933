//! How a reader learns of dropped records.
//!
//! A gap takes one byte of the ring, and an entry in a table behind the ring. The entry's first word
//! is the position after that byte. It has a WRITE of its own, so it lands whole, and the entry is
//! valid once the published position has reached it.

/// The most gaps that can be in a ring. With no entry free, the latest gap grows instead.
pub(super) const ENTRIES: usize = 256;
pub(super) const END: usize = 0;
pub(super) const RECORDS: usize = 8;
pub(super) const BYTES: usize = 16;
pub(super) const ENTRY_LEN: usize = 24;

/// Where the entry of the gap with this number is.
pub(super) fn entry(capacity: usize, number: u64) -> usize {
    capacity.next_multiple_of(64) + (number % ENTRIES as u64) as usize * ENTRY_LEN
}

pub(super) fn lane_size(capacity: usize) -> usize {
    entry(capacity, 0) + ENTRIES * ENTRY_LEN
}

/// Records that a writer dropped because the ring was full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loss {
    /// How many bytes of the stream came before the first of them.
    pub offset: u64,
    /// How many records.
    pub records: u64,
    /// Their bytes together.
    pub bytes: u64,
}

impl Loss {
    pub(super) fn add(&mut self, later: Self) {
        if self.records == 0 {
            self.offset = later.offset;
        }
        self.records = self.records.saturating_add(later.records);
        self.bytes = self.bytes.saturating_add(later.bytes);
    }
}
