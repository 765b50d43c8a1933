//! Owned items, on their way in and when they come back.

use std::ops::Range;

use super::{Error, MAX_SLICES, Result};
use crate::link::{Part, Parts, SharedBuffer};

/// An item in owned memory, for [`QueChan::submit`](super::QueChan::submit). A `Vec<u8>`, a
/// [`SharedBuffer`] or several [`Part`]s convert into it.
#[derive(Debug, Default)]
#[must_use]
pub struct Outgoing {
    pub(super) parts: Parts,
    pub(super) ranges: Option<Vec<Range<usize>>>,
    pub(super) context: Vec<u8>,
    pub(super) tag: u64,
}

impl Outgoing {
    /// The concatenation of `parts`.
    pub fn new(parts: impl Into<Parts>) -> Self {
        Self { parts: parts.into(), ..Self::default() }
    }

    /// Makes the item only these ranges of that concatenation, in this order. They may overlap.
    pub fn ranges(self, ranges: impl IntoIterator<Item = Range<usize>>) -> Self {
        Self { ranges: Some(ranges.into_iter().collect()), ..self }
    }

    /// Sets the item's context.
    pub fn context(self, context: impl Into<Vec<u8>>) -> Self {
        Self { context: context.into(), ..self }
    }

    /// Sets the number that its [`Receipt`] carries.
    pub fn tag(self, tag: u64) -> Self {
        Self { tag, ..self }
    }

    /// Takes its memory back.
    pub fn into_parts(self) -> Parts {
        self.parts
    }

    /// The length of its memory, of which it may be only some ranges.
    pub(crate) fn total_len(&self) -> usize {
        self.parts.total_len()
    }

    /// The item's length.
    pub(super) fn check(&self) -> Result<usize> {
        let (total, ranges) = (self.total_len(), self.ranges.as_deref());
        if self.parts.len().max(ranges.map_or(0, <[_]>::len)) > MAX_SLICES {
            return Err(super::TOO_MANY_SLICES);
        }
        ranges.map_or(Ok(total), |ranges| {
            ranges.iter().try_fold(0usize, |sum, range| {
                if range.start > range.end || range.end > total {
                    return Err(Error::Invalid("a range lies outside the item's buffers"));
                }
                Ok(sum.saturating_add(range.len()))
            })
        })
    }
}

macro_rules! outgoing_from {
    ($($from:ty),*) => {$(
        impl From<$from> for Outgoing {
            #[inline]
            fn from(parts: $from) -> Self {
                Self::new(parts)
            }
        }
    )*};
}

outgoing_from!(Vec<u8>, SharedBuffer, Part, Vec<Part>, Parts);

/// An item that was not sent.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct Refused {
    /// Why.
    pub error: Error,
    /// The item, as it was.
    pub item: Box<Outgoing>,
}

impl From<Refused> for Error {
    fn from(rejected: Refused) -> Self {
        rejected.error
    }
}

/// What became of a submitted item.
#[derive(Debug)]
#[must_use = "it may report a failure"]
#[non_exhaustive]
pub struct Receipt {
    /// The item's [tag](Outgoing::tag).
    pub tag: u64,
    /// Its memory, which no peer reads any more.
    pub parts: Parts,
    /// `Ok` if it is in the owner's queue. After [`Error::Unconfirmed`] it may be; after any other
    /// error no consumer gets it.
    pub result: Result<()>,
}
