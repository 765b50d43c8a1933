//! Writing items in place, and in batches.

use std::fmt;
use std::ops::{Deref, DerefMut};

use super::Result;
use super::backend::Backend;
use super::producer::Producer;
use crate::link::MIN_BULK;
use crate::sync::Wait;

/// What items are enqueued into.
pub(super) enum Sink<'a> {
    Link(&'a mut Producer),
    Other(&'a mut dyn Backend),
}

impl Sink<'_> {
    #[inline(always)]
    fn reborrow(&mut self) -> Sink<'_> {
        match self {
            Self::Link(producer) => Sink::Link(producer),
            Self::Other(backend) => Sink::Other(*backend),
        }
    }
}

/// Room for one item, holding bytes of earlier ones. Dropping it enqueues nothing.
#[must_use = "nothing is enqueued until `commit`"]
pub struct Slot<'a> {
    pub(super) sink: Sink<'a>,
    pub(super) len: usize,
    pub(super) is_in_frame: bool,
    pub(super) batched: bool,
}

impl<'a> Slot<'a> {
    #[inline(always)]
    pub(super) fn reserve(
        mut sink: Sink<'a>,
        len: usize,
        wait: Wait,
        batched: bool,
    ) -> Result<Self> {
        let is_in_frame = matches!(&sink, Sink::Link(producer) if producer.sender.has_room(len))
            || Self::make_room(sink.reborrow(), len, wait)?;
        Ok(Self { sink, len, is_in_frame, batched })
    }

    /// True if the room is in a frame.
    #[inline(never)]
    pub(super) fn make_room(sink: Sink<'_>, len: usize, wait: Wait) -> Result<bool> {
        let producer = match sink {
            Sink::Link(producer) => producer,
            Sink::Other(backend) => return backend.reserve(len, wait).map(|()| false),
        };
        producer.draft = None;
        producer.meter.start();
        let is_in_frame = producer.make_room(len, 0, 1, wait)?;
        if !is_in_frame {
            producer.draft = Some(producer.sender.draft(len)?);
        }
        Ok(is_in_frame)
    }

    /// Shortens the item to at most `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Sends the item, as [`push`](super::QueChan::push) does. It does not wait.
    #[inline(always)]
    pub fn commit(self) -> Result<()> {
        match self.sink {
            Sink::Link(producer) if self.is_in_frame => {
                let sender = &mut producer.sender;
                let sent = if self.batched {
                    sender.stage(0, self.len)
                } else {
                    sender.commit(0, self.len)
                };
                producer.count(sent)
            }
            sink => Self::commit_slowly(sink, self.len),
        }
    }

    #[inline(never)]
    fn commit_slowly(sink: Sink<'_>, len: usize) -> Result<()> {
        match sink {
            Sink::Link(producer) => {
                let mut draft = producer.draft.take().expect("a slot outside a frame has a draft");
                draft.set_len(len)?;
                producer.offer_draft(draft, &[])
            }
            Sink::Other(backend) => backend.commit(len),
        }
    }
}

impl Deref for Slot<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match &self.sink {
            Sink::Link(producer) if self.is_in_frame => producer.sender.body(self.len),
            Sink::Link(producer) => &producer.draft.as_deref().unwrap_or_default()[..self.len],
            Sink::Other(backend) => &backend.body()[..self.len],
        }
    }
}

impl DerefMut for Slot<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.sink {
            Sink::Link(producer) => match self.is_in_frame {
                true => producer.sender.body_mut(self.len),
                false => &mut producer.draft.as_deref_mut().unwrap_or_default()[..self.len],
            },
            Sink::Other(backend) => &mut backend.body_mut()[..self.len],
        }
    }
}

impl fmt::Debug for Slot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slot").field("len", &self.len).finish()
    }
}

/// Items that travel together. They leave when the batch is committed or dropped, and earlier if it
/// grows large or has to wait for room.
#[must_use]
pub struct Batch<'a>(pub(super) Sink<'a>);

impl Batch<'_> {
    /// Copies `item` into the batch, waiting for room.
    #[inline(always)]
    pub fn push(&mut self, item: &[u8]) -> Result<()> {
        self.push_timeout(item, Wait::Forever)
    }

    /// Like [`push`](Self::push), but fails if there is no room in time.
    #[inline(always)]
    pub fn push_timeout(&mut self, item: &[u8], wait: impl Into<Wait>) -> Result<()> {
        if let Sink::Link(producer) = &mut self.0
            && item.len() < MIN_BULK
            && producer.sender.stage_plainly(0, item)
        {
            producer.enqueued += 1;
            return Ok(());
        }
        self.push_slowly(item, wait.into())
    }

    #[inline(never)]
    fn push_slowly(&mut self, item: &[u8], wait: Wait) -> Result<()> {
        if let (Sink::Link(producer), MIN_BULK..) = (&mut self.0, item.len()) {
            return producer.push(&[item], &[], wait);
        }
        let mut slot = self.reserve(item.len(), wait)?;
        slot.copy_from_slice(item);
        slot.commit()
    }

    /// Lends room for an item of `len` bytes, to be written in place.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize, wait: impl Into<Wait>) -> Result<Slot<'_>> {
        Slot::reserve(self.0.reborrow(), len, wait.into(), true)
    }

    /// Like dropping it, but reports a failure now instead of at the next call.
    #[inline]
    pub fn commit(mut self) -> Result<()> {
        self.publish()
    }

    #[inline]
    fn publish(&mut self) -> Result<()> {
        match &mut self.0 {
            Sink::Link(producer) => producer.sender.publish(),
            Sink::Other(_) => Ok(()),
        }
    }
}

impl Drop for Batch<'_> {
    #[inline]
    fn drop(&mut self) {
        // A failure is final, so the next call reports it.
        let _ = self.publish();
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").finish_non_exhaustive()
    }
}
