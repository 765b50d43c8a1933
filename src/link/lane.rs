//! The layout of a lane: a ring of frames in the receiver's memory.
//!
//! A frame is a header word and a body, padded to whole words. The WRITE of a body also zeroes the
//! word after it, so the receiver never takes bytes of an earlier lap for the next header. A frame
//! that starts near the end runs on into slack behind the ring, so none is split. Positions count
//! bytes since the connection began.

use super::{Error, Result};

/// The longest message.
pub(crate) const MAX_MESSAGE: usize = 1 << 30;
pub(super) const WORD: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// The body is the message.
    Eager = 1,
    /// The body is an `Offer`, which says where to fetch the message.
    Offer = 2,
    /// The sender has no more.
    End = 3,
}

/// A frame's first word, which is never zero.
#[derive(Clone, Copy)]
pub(super) struct Header(pub u64);

impl Header {
    #[inline(always)]
    pub fn new(kind: Kind, len: usize) -> Self {
        Self((kind as u64) << 32 | len as u64)
    }

    #[inline(always)]
    pub fn is(self, kind: Kind) -> bool {
        self.0 >> 32 == kind as u64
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
#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    capacity: usize,
}

impl Geometry {
    /// Rounds `capacity` up to a power of two.
    pub fn new(capacity: usize) -> Result<Self> {
        if !(4 << 10..=1 << 30).contains(&capacity) {
            return Err(Error::Invalid("a queue's capacity must be from 4 KiB to 1 GiB"));
        }
        Ok(Self { capacity: capacity.next_power_of_two() })
    }

    #[inline(always)]
    pub fn capacity(self) -> usize {
        self.capacity
    }

    #[inline(always)]
    pub(super) fn offset(self, position: u64) -> usize {
        position as usize & (self.capacity - 1)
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
        self.capacity + self.max_body() + 256
    }

    /// A word that nobody reads, for WRITEs made for their completion or immediate.
    pub(super) fn scratch_word(self) -> usize {
        self.wanted_word() + 128
    }

    pub(super) fn segment_size(self) -> usize {
        self.scratch_word() + WORD
    }
}
