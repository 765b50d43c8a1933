//! The calls that put items into a queue.

use super::outgoing::{Outgoing, Receipt, Refused};
use super::producer::Producer;
use super::slot::{Batch, Sink, Slot};
use super::{Error, QueChan, Result, Side};
use crate::sync::Wait;

impl QueChan {
    /// Its producer's link, which is made now if need be, and what is then left of `wait`.
    #[inline(always)]
    pub(super) fn link(&mut self, mut wait: Wait) -> Result<(&mut Producer, Wait)> {
        if self.producer.is_none() {
            wait = wait.start();
            self.connect(Side::Enqueue, wait)?;
        }
        Ok((self.producer.as_mut().ok_or(Error::Closed)?, wait))
    }

    #[inline(always)]
    fn sink(&mut self, wait: Wait) -> Result<(Sink<'_>, Wait)> {
        if self.producer.is_some() || self.backend.is_none() {
            return self.link(wait).map(|(producer, wait)| (Sink::Link(producer), wait));
        }
        Ok((Sink::Other(self.backend.as_deref_mut().ok_or(Error::Closed)?), wait))
    }

    /// Copies `item` into the queue, waiting for room, and returns when it is in the owner's memory.
    /// The owner need not be calling the library.
    ///
    /// After [`Error::Unconfirmed`] the item may arrive; after any other error it does not.
    pub fn enqueue(&mut self, item: &[u8]) -> Result<()> {
        self.enqueue_vectored(&[item], &[], Wait::Forever)
    }

    /// Like [`enqueue`](Self::enqueue), but fails with [`Error::TimedOut`] if there is no room in
    /// time, and with [`Error::Unconfirmed`] if the time runs out later.
    pub fn enqueue_timeout(&mut self, item: &[u8], wait: impl Into<Wait>) -> Result<()> {
        self.enqueue_vectored(&[item], &[], wait)
    }

    /// Like [`enqueue_timeout`](Self::enqueue_timeout), for the concatenation of up to 65,536
    /// slices, with up to 256 bytes of [context](super::Item::context).
    pub fn enqueue_vectored(
        &mut self,
        slices: &[&[u8]],
        context: &[u8],
        wait: impl Into<Wait>,
    ) -> Result<()> {
        match self.sink(wait.into())? {
            (Sink::Link(producer), wait) => producer.enqueue(slices, context, wait),
            (Sink::Other(backend), wait) => backend.enqueue(slices, context, wait),
        }
    }

    /// Sends a copy of `item`, waiting only for room: the fastest way for small items.
    ///
    /// On return the item is on its way, and needs no further call. Only the loss of either end can
    /// still stop it; [`flush`](Self::flush) waits until it is in the owner's memory.
    #[inline(always)]
    pub fn push(&mut self, item: &[u8]) -> Result<()> {
        self.push_timeout(item, Wait::Forever)
    }

    /// Like [`push`](Self::push), but fails with [`Error::TimedOut`] if there is no room in time.
    #[inline(always)]
    pub fn push_timeout(&mut self, item: &[u8], wait: impl Into<Wait>) -> Result<()> {
        if self.push_plainly(item) { Ok(()) } else { self.push_one_slowly(item, wait.into()) }
    }

    /// Sends a small item if nothing else needs seeing to, and otherwise does nothing.
    #[inline(always)]
    pub(crate) fn push_plainly(&mut self, item: &[u8]) -> bool {
        let Some(producer) = &mut self.producer else { return false };
        producer.push_plainly(item)
    }

    #[inline(never)]
    fn push_one_slowly(&mut self, item: &[u8], wait: Wait) -> Result<()> {
        self.push_vectored(&[item], &[], wait)
    }

    /// Like [`push`](Self::push), but fails with [`Error::Full`] instead of waiting.
    #[inline(always)]
    pub fn try_push(&mut self, item: &[u8]) -> Result<()> {
        self.push_timeout(item, Wait::No)
    }

    /// Like [`push_timeout`](Self::push_timeout), for the concatenation of up to 65,536 slices, with
    /// up to 256 bytes of [context](super::Item::context).
    pub fn push_vectored(
        &mut self,
        slices: &[&[u8]],
        context: &[u8],
        wait: impl Into<Wait>,
    ) -> Result<()> {
        match self.sink(wait.into())? {
            (Sink::Link(producer), wait) => producer.push(slices, context, wait),
            (Sink::Other(backend), wait) => backend.enqueue(slices, context, wait),
        }
    }

    /// Lends room for an item of `len` bytes, to be written in place and then pushed.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize, wait: impl Into<Wait>) -> Result<Slot<'_>> {
        let (sink, wait) = self.sink(wait.into())?;
        Slot::reserve(sink, len, wait, false)
    }

    /// Starts a batch: items that are pushed together, which is several times faster for small ones.
    #[inline]
    pub fn batch(&mut self) -> Result<Batch<'_>> {
        Ok(Batch(self.sink(Wait::No)?.0))
    }

    /// Sends an item in owned memory, waiting only for room. [`receipt`](Self::receipt) hands the
    /// memory back with the result. A large [`SharedBuffer`](crate::SharedBuffer) is copied once, by
    /// the owner.
    pub fn submit(
        &mut self,
        item: impl Into<Outgoing>,
        wait: impl Into<Wait>,
    ) -> Result<(), Refused> {
        match self.link(wait.into()) {
            Ok((producer, wait)) => producer.submit(item.into(), wait),
            Err(error) => Err(Refused { error, item: Box::new(item.into()) }),
        }
    }

    /// Waits until the oldest [submitted](Self::submit) item is in the owner's memory, or has failed.
    /// `None` if there is none. With [`Wait::No`] it fails with [`Error::Empty`] until then.
    pub fn receipt(&mut self, wait: impl Into<Wait>) -> Result<Option<Receipt>> {
        self.producer.as_mut().map_or(Ok(None), |producer| producer.receipt(wait.into()))
    }

    /// Waits until all that was sent is in the owner's memory, where it outlives this process. The
    /// owner need not be calling the library.
    pub fn flush(&mut self, wait: impl Into<Wait>) -> Result<()> {
        match (&mut self.producer, &mut self.backend) {
            (Some(producer), _) => producer.flush(wait.into()),
            (_, Some(backend)) => backend.flush(wait.into()),
            _ => Ok(()),
        }
    }

    /// Ends this producer's stream, and [flushes](Self::flush). After a time-out it can be called
    /// again; dropping the handle will not wait.
    pub fn finish(&mut self, wait: impl Into<Wait>) -> Result<()> {
        match self.sink(wait.into())? {
            (Sink::Link(producer), wait) => producer.finish(wait),
            (Sink::Other(backend), wait) => backend.finish(wait),
        }
    }
}
