//! The layout of a lane: a ring in the receiver's memory, with or without frames.
//!
//! A frame is a header word and a body, padded to whole words. The WRITE of a body also zeroes the
//! word after it, so the receiver never takes bytes of an earlier lap for the next header. A frame
//! that starts near the end runs on into slack behind the ring, so none is split. Positions count
//! bytes since the connection began. A lane without frames has one word for the sender's position.
//!
//! That zero word often lies in the next cache line, which adds a quarter to a message's latency. So
//! a sender that builds frames in place may have the receiver wipe short ones, and then do without.

use std::sync::atomic::Ordering::Acquire;

use super::credit::Word;
use super::{Error, Result};

pub(super) const WORD: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// The body is the message.
    Eager = 1,
    /// The body is a note and an `Offer`, which says where to fetch the message.
    Offer = 2,
    /// The sender has no more.
    End = 3,
}

/// A frame's first word, which is never zero: the kind, 24 bits of the protocol's, and the length.
#[derive(Clone, Copy)]
pub(crate) struct Header(pub(super) u64);

/// The longest body of a frame that its receiver is asked to wipe.
pub(super) const MAX_WIPED: usize = 256;
/// The bit that asks for that.
pub(super) const WIPE: u64 = 1 << 63;

impl Header {
    #[inline(always)]
    pub(super) fn new(kind: Kind, meta: u32, len: usize) -> Self {
        debug_assert!(meta < 1 << 24);
        Self((kind as u64) << 56 | u64::from(meta) << 32 | len as u64)
    }

    /// Reads a lane's `word`. The body of a frame that this finds is there.
    #[inline(always)]
    pub(super) fn load(word: &impl Word) -> Self {
        Self(word.load(Acquire))
    }

    #[inline(always)]
    pub(super) fn is(self, kind: Kind) -> bool {
        (self.0 & !WIPE) >> 56 == kind as u64
    }

    #[inline(always)]
    pub fn meta(self) -> u32 {
        (self.0 >> 32) as u32 & 0xff_ffff
    }

    #[inline(always)]
    pub fn body_len(self) -> usize {
        self.0 as u32 as usize
    }
}

/// The bytes that a frame with a body of `len` takes.
#[inline(always)]
pub(super) fn frame_size(len: usize) -> usize {
    (len + 2 * WORD - 1) & !(WORD - 1)
}

/// The sizes and offsets that follow from a lane's capacity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Geometry {
    capacity: usize,
    /// Where the words outside the ring begin.
    words: u32,
    framed: bool,
}

impl Geometry {
    /// A lane of frames. Rounds `capacity` up to a power of two.
    pub fn framed(capacity: usize) -> Result<Self> {
        if !(4 << 10..=1 << 30).contains(&capacity) {
            return Err(BAD_CAPACITY);
        }
        let capacity = capacity.next_power_of_two();
        Ok(Self { capacity, words: (capacity + capacity / 4 + 256) as u32, framed: true })
    }

    /// A lane without frames. A mebibyte more is allowed, for a protocol's own records.
    pub fn raw(capacity: usize) -> Result<Self> {
        if !(4 << 10..=1025 << 20).contains(&capacity) {
            return Err(BAD_CAPACITY);
        }
        Ok(Self { capacity, words: capacity.next_multiple_of(128) as u32 + 128, framed: false })
    }

    #[inline(always)]
    pub fn capacity(self) -> usize {
        self.capacity
    }

    pub fn is_framed(self) -> bool {
        self.framed
    }

    /// Where the frame at `position` is.
    #[inline(always)]
    pub(super) fn offset(self, position: u64) -> usize {
        // In 32 bits, so that sums with it are seen not to overflow.
        (position as u32 & (self.capacity as u32 - 1)) as usize
    }

    /// The longest body. The receiver also reports its position after this many bytes, so a sender
    /// always has room in a lane that has been emptied.
    #[inline(always)]
    pub(super) fn max_body(self) -> usize {
        self.capacity / 4
    }

    /// The word where a sender that found no room leaves the position that it needs.
    #[inline(always)]
    pub(super) fn wanted_word(self) -> usize {
        self.words as usize
    }

    /// A word that nobody reads, for WRITEs made for their completion or immediate.
    pub(super) fn scratch_word(self) -> usize {
        self.wanted_word() + 128
    }

    /// The sender's position, in a lane without frames.
    #[inline(always)]
    pub(super) fn tail_word(self) -> usize {
        self.wanted_word() + 256
    }

    /// Where the last long message that was [filled](super::Outlet::fill) in place ends.
    #[inline(always)]
    pub(super) fn bulk_word(self) -> usize {
        self.tail_word() + WORD
    }

    /// The word where the sender says that it has copied its share of a large message.
    pub(super) fn helped_word(self) -> usize {
        self.wanted_word() + 384
    }

    pub(super) fn segment_size(self) -> usize {
        self.helped_word() + WORD
    }
}

const BAD_CAPACITY: Error = Error::Invalid("a capacity must be from 4 KiB to 1 GiB");
