//! A dequeued item, while it is lent.

use std::fmt;
use std::ops::Deref;

use super::backend::Source;
use super::owner::Owner;

pub(super) enum Lender<'a> {
    /// The owner, for a small item in its lane.
    Lane(&'a mut Owner),
    Other(&'a mut dyn Source),
}

/// An item, lent where it arrived. Dropping it frees its room, and acknowledges it.
pub struct Item<'a>(pub(super) Lender<'a>);

impl Item<'_> {
    #[inline]
    fn source(&self) -> &dyn Source {
        match &self.0 {
            Lender::Lane(owner) => *owner,
            Lender::Other(source) => *source,
        }
    }

    /// The bytes that were enqueued beside it.
    #[inline]
    pub fn context(&self) -> &[u8] {
        self.source().context()
    }

    /// Which producer enqueued it. They are numbered from 0 as they connect.
    #[inline]
    pub fn producer(&self) -> u64 {
        self.source().producer()
    }

    /// Whether another consumer was given it and went without acknowledging it. That one may have
    /// acted on it, and later items of its producer may have been delivered meanwhile.
    #[inline]
    pub fn is_redelivered(&self) -> bool {
        self.source().is_redelivered()
    }
}

impl Deref for Item<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Lender::Lane(owner) => owner.in_lane(),
            Lender::Other(source) => source.item(),
        }
    }
}

impl AsRef<[u8]> for Item<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Item<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        match &mut self.0 {
            Lender::Lane(owner) => owner.release_in_lane(),
            Lender::Other(source) => source.release(),
        }
    }
}

impl fmt::Debug for Item<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Item");
        fields.field("producer", &self.producer()).field("len", &self.len()).finish()
    }
}
