//! The steps that the async calls are made of. None waits, and none lends before it is sure to.

use super::slot::{Sink, Slot};
use super::{Error, MAX_SLICES, Outgoing, QueChan, Refused, Result};
use crate::link::SharedBuffer;
use crate::sync::Wait;

impl QueChan {
    /// Finds a small item of the owner's, if nothing else needs seeing to.
    #[inline(always)]
    pub(crate) fn find_plainly(&mut self) -> bool {
        let Some(owner) = &mut self.owner else { return false };
        owner.lend_plainly()
    }

    /// Finds the item that [`found`](Self::found) lends. False at the end of the stream.
    #[inline(always)]
    pub(crate) fn try_find(&mut self) -> Result<bool> {
        if self.find_plainly() {
            return Ok(true);
        }
        self.find(Wait::No)
    }

    /// Finds the room that [`slot`](Self::slot) lends. True if it is in a frame.
    pub(crate) fn try_make_slot(&mut self, len: usize) -> Result<bool> {
        Slot::make_room(Sink::Link(self.link(Wait::No)?.0), len, Wait::No)
    }

    pub(crate) fn slot(&mut self, len: usize, is_in_frame: bool) -> Result<Slot<'_>> {
        Ok(Slot { sink: Sink::Link(self.link(Wait::No)?.0), len, is_in_frame, batched: false })
    }

    /// Finds room for `slices`, of `len` bytes together, and the memory to copy them to. `None` if they
    /// fit a frame.
    pub(crate) fn try_draft(
        &mut self,
        slices: &[&[u8]],
        len: usize,
        context: &[u8],
    ) -> Result<Option<SharedBuffer>> {
        if slices.len() > MAX_SLICES {
            return Err(super::TOO_MANY_SLICES);
        }
        let producer = self.link(Wait::No)?.0;
        let is_eager = producer.make_room(len, context.len(), 1, Wait::No)?;
        (!is_eager).then(|| producer.sender.draft(len)).transpose()
    }

    pub(crate) fn push_draft(&mut self, draft: SharedBuffer, context: &[u8]) -> Result<()> {
        self.link(Wait::No)?.0.offer_draft(draft, context)
    }

    /// Like [`submit`](Self::submit), but with no receipt.
    pub(crate) fn push_owned(&mut self, item: Outgoing, wait: Wait) -> Result<(), Refused> {
        match &mut self.producer {
            Some(producer) => producer.send_owned(item, wait).map(drop),
            None => Err(Refused { error: Error::Closed, item: Box::new(item) }),
        }
    }

    /// Like [`flush`](Self::flush), but with the errors of an enqueue.
    pub(crate) fn try_confirm(&mut self) -> Result<()> {
        let producer = self.link(Wait::No)?.0;
        producer.confirm(producer.sender.position(), Wait::No)
    }
}
