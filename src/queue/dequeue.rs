//! The calls that take items out of a queue.

use super::backend::Source;
use super::item::{Item, Lender};
use super::{Error, MAX_SLICES, QueChan, Result, Side};
use crate::memory::scatter;
use crate::sync::Wait;

impl QueChan {
    /// Finds the next item. False at the end of the stream.
    #[inline(never)]
    pub(super) fn find(&mut self, mut wait: Wait) -> Result<bool> {
        if self.owner.is_none() && self.consumer.is_none() && self.backend.is_none() {
            wait = wait.start();
            self.connect(Side::Dequeue, wait)?;
        }
        self.source()?.next(wait)
    }

    #[inline]
    fn source(&mut self) -> Result<&mut dyn Source> {
        match (&mut self.owner, &mut self.consumer, &mut self.backend) {
            (Some(owner), ..) => Ok(&mut **owner),
            (_, Some(consumer), _) => Ok(&mut **consumer),
            (.., Some(backend)) => Ok(&mut **backend),
            _ => Err(Error::Closed),
        }
    }

    /// The item that has been found.
    #[inline(always)]
    pub(crate) fn found(&mut self) -> Result<Item<'_>> {
        if self.owner.is_none() {
            return Ok(Item(Lender::Other(self.source()?)));
        }
        Ok(self.owner.as_mut().ok_or(Error::Closed)?.found())
    }

    /// Lends the next item, waiting for one. Dropping the item frees its room. On an attached handle
    /// the owner need not be calling the library.
    ///
    /// `None` is the end of the stream: every producer has finished, there have been
    /// [enough](super::QueueOptions::producers) of them, and every item has been acknowledged. A
    /// producer that dies gives one consumer one [`Error::ProducerLost`], after the items that it
    /// completed; the others go on.
    #[inline(always)]
    pub fn dequeue(&mut self) -> Result<Option<Item<'_>>> {
        self.dequeue_timeout(Wait::Forever)
    }

    /// Like [`dequeue`](Self::dequeue), but fails with [`Error::TimedOut`] if nothing comes in time.
    #[inline(always)]
    pub fn dequeue_timeout(&mut self, wait: impl Into<Wait>) -> Result<Option<Item<'_>>> {
        if let Some(owner) = &mut self.owner
            && owner.lend_plainly()
        {
            return Ok(self.owner.as_deref_mut().map(|owner| Item(Lender::Lane(owner))));
        }
        if self.find(wait.into())? { self.found().map(Some) } else { Ok(None) }
    }

    /// Like [`dequeue`](Self::dequeue), but fails with [`Error::Empty`] instead of waiting for an
    /// item. An attached handle asks the owner, which has a second to answer.
    #[inline(always)]
    pub fn try_dequeue(&mut self) -> Result<Option<Item<'_>>> {
        self.dequeue_timeout(Wait::No)
    }

    /// Tells the owner that an attached consumer in an [event loop](crate::Pollable) has stopped
    /// waiting, so that others get the next item. One that is on its way stays this handle's.
    pub fn withdraw(&mut self) {
        // The next dequeue meets the same failure.
        self.consumer.iter_mut().for_each(|consumer| _ = consumer.withdraw(Wait::No));
    }

    /// Waits as [`dequeue_timeout`](Self::dequeue_timeout) does, and gives the item's length. The item
    /// stays queued. On an attached handle it is then this handle's, until that goes.
    pub fn peek(&mut self, wait: impl Into<Wait>) -> Result<Option<usize>> {
        if let Some(backend) = &mut self.backend {
            return backend.peek(wait.into()).map(Some);
        }
        if !self.find(wait.into())? {
            return Ok(None);
        }
        let len = self.source()?.item().len();
        self.owner.iter_mut().for_each(|owner| owner.put_back());
        Ok(Some(len))
    }

    /// Like [`dequeue_timeout`](Self::dequeue_timeout), but copies the item into `slices`, one after
    /// another, and returns its length. Its context replaces what `context` held.
    ///
    /// If they are too short it fails with [`Error::ShortBuffer`], as if it had only
    /// [peeked](Self::peek).
    pub fn dequeue_into(
        &mut self,
        slices: &mut [&mut [u8]],
        context: Option<&mut Vec<u8>>,
        wait: impl Into<Wait>,
    ) -> Result<Option<usize>> {
        if slices.len() > MAX_SLICES {
            return Err(super::TOO_MANY_SLICES);
        }
        let (room, mut wait) = (slices.iter().map(|slice| slice.len()).sum::<usize>(), wait.into());
        if let Some(backend) = &mut self.backend {
            wait = wait.start();
            let len = backend.peek(wait)?;
            if room < len {
                return Err(Error::ShortBuffer(len));
            }
        }
        if !self.find(wait)? {
            return Ok(None);
        }
        let source = self.source()?;
        let len = source.item().len();
        if room < len {
            self.owner.iter_mut().for_each(|owner| owner.put_back());
            return Err(Error::ShortBuffer(len));
        }
        scatter(source.item(), slices);
        context.into_iter().for_each(|context| source.context().clone_into(context));
        source.release();
        Ok(Some(len))
    }

    /// Waits for one item as [`dequeue_timeout`](Self::dequeue_timeout) does, then shows `visit`
    /// that one and those that are ready behind it, `max` at most. Returns how many that was.
    #[inline]
    pub fn dequeue_batch(
        &mut self,
        max: usize,
        wait: impl Into<Wait>,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<Option<usize>> {
        if max == 0 {
            return Ok(Some(0));
        }
        let Some(first) = self.dequeue_timeout(wait)? else { return Ok(None) };
        visit(&first);
        drop(first);
        Ok(Some(1 + self.visit_ready(max - 1, &mut visit)))
    }

    /// Shows `visit` up to `max` items that need no wait. Returns how many that was.
    #[inline]
    pub(crate) fn visit_ready(&mut self, max: usize, visit: &mut impl FnMut(&[u8])) -> usize {
        let mut count = 0;
        while count < max {
            if let Some(owner) = &mut self.owner
                && let visited @ 1.. = owner.visit_run(max - count, visit)
            {
                count += visited;
            } else if self.find_ready()
                && let Ok(item) = self.found()
            {
                visit(&item);
                count += 1;
            } else {
                break;
            }
        }
        count
    }

    /// Finds an item that needs no wait. Ends and errors are left for the next call.
    #[inline(never)]
    fn find_ready(&mut self) -> bool {
        match (&mut self.owner, &mut self.consumer, &mut self.backend) {
            (Some(owner), ..) => owner.next_if_ready(),
            (_, Some(consumer), _) => consumer.next_if_ready(),
            (.., backend) => backend.as_mut().is_some_and(|it| it.next_if_ready()),
        }
    }
}
