//! A dequeued item, while it is lent.

use std::fmt;
use std::ops::Deref;

use super::backend::Source;
use super::owner::Owner;
use crate::link::Part;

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

    /// Acknowledges it, and keeps it. A small item is copied; a large one stays where it arrived.
    pub fn into_owned(mut self) -> OwnedItem {
        let (context, producer) = (self.context().to_vec(), self.producer());
        let memory = match &mut self.0 {
            Lender::Lane(_) => None,
            Lender::Other(source) => source.take_memory(),
        };
        let payload = memory.unwrap_or_else(|| self.to_vec().into());
        OwnedItem { payload, context, producer, is_redelivered: self.is_redelivered() }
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

/// An item that is in no lane, from [`Item::into_owned`].
#[derive(Debug)]
#[non_exhaustive]
pub struct OwnedItem {
    /// Its bytes.
    pub payload: Part,
    /// See [`Item::context`].
    pub context: Vec<u8>,
    /// See [`Item::producer`].
    pub producer: u64,
    /// See [`Item::is_redelivered`].
    pub is_redelivered: bool,
}

impl Deref for OwnedItem {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.payload
    }
}

impl AsRef<[u8]> for OwnedItem {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}
