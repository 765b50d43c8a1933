//! Writing items in place, and in batches.

use std::fmt;
use std::ops::{Deref, DerefMut};

use super::Result;
use crate::link::Sender;
use crate::sync::Wait;

/// Room for one item, holding bytes of earlier ones. Dropping it enqueues nothing.
#[must_use = "nothing is enqueued until `commit`"]
pub struct Slot<'a> {
    sender: &'a mut Sender,
    reserved: usize,
    len: usize,
    batched: bool,
}

impl<'a> Slot<'a> {
    #[inline(always)]
    pub(super) fn reserve(
        sender: &'a mut Sender,
        len: usize,
        wait: Wait,
        batched: bool,
    ) -> Result<Self> {
        sender.reserve(len, wait)?;
        Ok(Self { sender, reserved: len, len, batched })
    }

    /// Shortens the item to at most `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Enqueues the item. It does not wait.
    #[inline(always)]
    pub fn commit(self) -> Result<()> {
        if self.batched {
            self.sender.stage(self.reserved, self.len)
        } else {
            self.sender.commit(self.reserved, self.len)
        }
    }
}

impl Deref for Slot<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.sender.body(self.reserved)[..self.len]
    }
}

impl DerefMut for Slot<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.sender.body_mut(self.reserved)[..self.len]
    }
}

impl fmt::Debug for Slot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slot").field("len", &self.len).finish()
    }
}

/// Items that travel together. They leave when the batch is committed or dropped, and earlier if it
/// grows large or has to wait for room.
pub struct Batch<'a>(pub(super) &'a mut Sender);

impl Batch<'_> {
    /// Copies `item` into the batch, waiting for room.
    #[inline]
    pub fn enqueue(&mut self, item: &[u8]) -> Result<()> {
        self.enqueue_timeout(item, Wait::Forever)
    }

    /// Like [`enqueue`](Self::enqueue), but fails if there is no room in time.
    #[inline(always)]
    pub fn enqueue_timeout(&mut self, item: &[u8], wait: impl Into<Wait>) -> Result<()> {
        let mut slot = self.reserve(item.len(), wait)?;
        slot.copy_from_slice(item);
        slot.commit()
    }

    /// Lends room for an item of `len` bytes, to be written in place.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize, wait: impl Into<Wait>) -> Result<Slot<'_>> {
        Slot::reserve(self.0, len, wait.into(), true)
    }

    /// Like dropping it, but reports a failure now instead of at the next call.
    #[inline]
    pub fn commit(self) -> Result<()> {
        self.0.publish()
    }
}

impl Drop for Batch<'_> {
    #[inline]
    fn drop(&mut self) {
        // A failure is final, so the next call reports it.
        let _ = self.0.publish();
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").finish_non_exhaustive()
    }
}
