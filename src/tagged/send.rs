//! Sending.

use std::fmt;

use super::envelope::MAX_PREFIX;
use super::operations::{Role, fill};
use super::outbound::{DOES_NOT_RECEIVE, MIN_OFFERED, Outbound};
use super::{
    Destination, Direction, Endpoint, Error, Parts, Peer, Refused, Report, Result, SharedBuffer,
    Ticket,
};
use crate::memory::gather;
use crate::sync::Wait;

impl Endpoint {
    /// The link to a peer, if a message can go straight into it.
    #[inline(always)]
    pub(super) fn open_link(&mut self, peer: Peer) -> Option<&mut Outbound> {
        let entry = self.peers.entries.get_mut(peer.index)?;
        let is_open = entry.peer == peer && entry.backlog.is_empty();
        entry.outbound.as_mut().filter(|it| is_open && it.carries_messages)
    }

    /// Sends a small message if nothing else needs seeing to, and otherwise does nothing.
    #[inline(always)]
    fn send_plainly(&mut self, to: &Destination, message: &[u8]) -> bool {
        let Some(link) = self.open_link(to.peer) else { return false };
        link.sender.send_plainly_with(
            to.meta(),
            to.prefix_len() + message.len(),
            #[inline(always)]
            |body| _ = fill(to.write_prefix(body), message),
        )
    }

    /// Sends a copy of `message`, which is libfabric's inject. It waits for the connection and for
    /// room, not for the receiver, and has no completion unless it fails later.
    ///
    /// On return the message is on its way and needs no further call. After an error nothing was
    /// sent; with [`Wait::No`] that is [`Error::Full`], also while connecting.
    #[inline(always)]
    pub fn send(
        &mut self,
        to: impl Into<Destination>,
        message: &[u8],
        wait: impl Into<Wait>,
    ) -> Result<()> {
        let to = to.into();
        if self.send_plainly(&to, message) {
            self.operations.tally(Direction::Send, true);
            return Ok(());
        }
        self.send_copy(to, &[message], wait.into())
    }

    /// Like [`send`](Self::send), of the concatenation of any number of segments.
    pub fn send_vectored(
        &mut self,
        to: impl Into<Destination>,
        segments: &[&[u8]],
        wait: impl Into<Wait>,
    ) -> Result<()> {
        self.send_copy(to.into(), segments, wait.into())
    }

    #[inline(never)]
    fn send_copy(&mut self, to: Destination, segments: &[&[u8]], wait: Wait) -> Result<()> {
        let len = segments.iter().try_fold(0usize, |sum, it| sum.checked_add(it.len()));
        let len = len.filter(|&len| len <= isize::MAX as usize >> 1);
        let len = len.ok_or(Error::Invalid("the segments are longer than memory"))?;
        let (wait, mut copy) = (self.keep_pace(&to, len, wait), None);
        self.attempt_send(to.peer, wait, |it| it.try_send(&to, segments, len, &mut copy))
    }

    /// Connects, and repeats `step` while it finds no room.
    fn attempt_send<T>(
        &mut self,
        peer: Peer,
        wait: Wait,
        mut step: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.check_sends(peer)?;
        self.call(peer);
        let mut attempt = |it: &mut Self| match step(it) {
            Err(Error::Full) => Ok(None),
            result => result.map(Some),
        };
        if let Some(done) = attempt(self)? {
            return Ok(done);
        }
        self.wait_until(wait, attempt).map_err(|error| match error {
            Error::TimedOut if wait == Wait::No => Error::Full,
            error => error,
        })
    }

    /// `copy` keeps that of a large message from one try to the next.
    fn try_send(
        &mut self,
        to: &Destination,
        segments: &[&[u8]],
        len: usize,
        copy: &mut Option<Parts>,
    ) -> Result<()> {
        let outbound = self.awaited_link(to.peer)?;
        if outbound.fits_frame(to, len) {
            outbound.send_frame(to, len, |payload| gather(segments.iter().copied(), payload))?;
            self.operations.tally(Direction::Send, true);
        } else {
            if copy.is_none() {
                let mut draft = self.draft(to.peer, len)?;
                draft.fill_from(segments.iter().copied());
                *copy = Some(draft.into());
            }
            self.offer_copy(to, copy)?;
        }
        Ok(())
    }

    /// The link to a peer, for a send that will wait for it. `Full` until earlier ones have left.
    fn awaited_link(&mut self, peer: Peer) -> Result<&mut Outbound> {
        let entry = self.peers.get(peer)?;
        entry.send_failure.clone().map_or(Ok(()), Err)?;
        let outbound = entry.outbound.as_mut().filter(|_| entry.backlog.is_empty());
        let outbound = outbound.ok_or(Error::Full)?;
        if !outbound.carries_messages {
            return Err(DOES_NOT_RECEIVE);
        }
        outbound.is_awaited = true;
        Ok(outbound)
    }

    /// Memory for the copy of a large message, once there is room to offer it.
    fn draft(&mut self, peer: Peer, len: usize) -> Result<SharedBuffer> {
        // The memory of a message that has been received is the warmest.
        self.reap(peer);
        let outbound = self.open_link(peer).filter(|it| it.may_copy(len)).ok_or(Error::Full)?;
        outbound.sender.make_room_for_offer(MAX_PREFIX, 1, Wait::No)?;
        outbound.sender.draft(len)
    }

    /// The first half of a [`send`](Self::send) that does not wait, for a caller that makes the
    /// copy itself. `None` if the message fits a frame.
    #[cfg(feature = "tokio")]
    pub(crate) fn try_draft(
        &mut self,
        to: Destination,
        len: usize,
    ) -> Result<Option<SharedBuffer>> {
        self.attempt_send(to.peer, Wait::No, |it| match it.awaited_link(to.peer)? {
            link if link.fits_frame(&to, len) => Ok(None),
            _ => it.draft(to.peer, len).map(Some),
        })
    }

    /// The second half. After an error, `draft` is still there.
    #[cfg(feature = "tokio")]
    pub(crate) fn try_send_draft(
        &mut self,
        to: Destination,
        draft: &mut Option<Parts>,
    ) -> Result<()> {
        self.attempt_send(to.peer, Wait::No, |it| {
            it.awaited_link(to.peer)?;
            it.offer_copy(&to, draft)
        })
    }

    #[inline]
    fn check_sends(&mut self, peer: Peer) -> Result<()> {
        if !self.options.sends {
            return Err(Error::Invalid("this endpoint only receives"));
        }
        self.peers.get(peer).map(drop)
    }

    /// Starts to send the concatenation of `buffers`, without waiting. The completion hands them
    /// back: a small message's once it is on its way, a large one's once it has been received or
    /// discarded.
    ///
    /// If the peer is not connected yet or has no room, the message leaves in a later call.
    #[inline(always)]
    pub fn post_send(
        &mut self,
        to: impl Into<Destination>,
        buffers: impl Into<Parts>,
        report: impl Into<Report>,
    ) -> Result<Ticket, Refused> {
        let (to, buffers, report) = (to.into(), buffers.into(), report.into());
        if let Parts::One(only) = &buffers
            && let message = &**only
            && message.len() < MIN_OFFERED
            && !report.awaits_match
            && self.has_room()
            && self.send_plainly(&to, message)
        {
            let envelope = to.envelope(message.len());
            let ticket = self.operations.open(Role::Send, report, buffers);
            self.operations[ticket.slot].set_envelope(&envelope);
            self.operations.succeed(ticket.slot);
            return Ok(ticket);
        }
        self.post_send_slowly(to, buffers, report)
    }

    #[inline(never)]
    fn post_send_slowly(
        &mut self,
        to: Destination,
        buffers: Parts,
        report: Report,
    ) -> Result<Ticket, Refused> {
        if let Err(error) = self.check_sends(to.peer).and_then(|()| self.check_room()) {
            return Err(Refused { error, buffers });
        }
        let envelope = to.envelope(buffers.total_len());
        let ticket = self.operations.open(Role::Send, report, buffers);
        self.operations[ticket.slot].set_envelope(&envelope);
        if self.open_link(to.peer).is_none() || !self.launch(to.peer, ticket.slot) {
            self.defer(to.peer, ticket.slot);
        }
        Ok(ticket)
    }

    fn defer(&mut self, peer: Peer, slot: u32) {
        let entry = &mut self.peers.entries[peer.index];
        if let Some(error) = entry.send_failure.clone() {
            return self.fail_send(slot, error);
        }
        entry.backlog.push_back(slot);
        self.call(peer);
        self.pump(peer);
    }

    /// Starts a batch: small messages that travel together, which is several times faster.
    #[inline]
    pub fn batch(&mut self) -> Batch<'_> {
        Batch { endpoint: self, staged: None }
    }

    /// Waits until every small message is in its receiver's memory, and every large one has been
    /// received or discarded.
    ///
    /// It also fails, once, if messages that [`send`](Self::send) or a completion had reported as
    /// on their way have since been lost with their peer, or may have been.
    pub fn flush(&mut self, wait: impl Into<Wait>) -> Result<()> {
        self.wait_until(wait.into(), |it| Ok(it.is_flushed().then_some(())))?;
        self.loss.take().map_or(Ok(()), Err)
    }

    /// While closing, it ends each stream and lets go of its link.
    pub(super) fn is_flushed(&mut self) -> bool {
        let mut is_flushed = true;
        for at in 0..self.peers.called.len() {
            let Ok(entry) = self.peers.get(self.peers.called[at]) else { continue };
            is_flushed &= entry.backlog.is_empty();
            let Some(outbound) = entry.outbound.as_mut().filter(|_| entry.backlog.is_empty())
            else {
                continue;
            };
            outbound.is_awaited = true;
            let (sender, peer) = (&mut outbound.sender, entry.peer);
            let result = if self.is_closing {
                outbound.end.get_or_insert(sender.position());
                sender.finish(Wait::No)
            } else {
                sender.flush(Wait::No)
            };
            self.reap(peer);
            // A round takes the link away if it has failed.
            let outbound = &mut self.peers.entries[peer.index].outbound;
            if result.is_err() || outbound.as_ref().is_some_and(Outbound::has_offers) {
                is_flushed = false;
            } else if self.is_closing {
                *outbound = None;
            }
        }
        is_flushed
    }
}

/// Small messages that share their WRITEs, as long as they are for one peer. Dropping it sends
/// those that are left.
#[must_use]
pub struct Batch<'a> {
    endpoint: &'a mut Endpoint,
    /// Whose link has messages that have not left.
    staged: Option<Peer>,
}

impl Batch<'_> {
    /// Like [`Endpoint::send`], but the message may wait for the next ones.
    #[inline(always)]
    pub fn send(
        &mut self,
        to: impl Into<Destination>,
        message: &[u8],
        wait: impl Into<Wait>,
    ) -> Result<()> {
        let to = to.into();
        // Only the link that this batch used last has frames staged.
        if let Some(link) = self.endpoint.open_link(to.peer)
            && link.sender.stage_plainly_with(
                to.meta(),
                to.prefix_len() + message.len(),
                #[inline(always)]
                |body| _ = fill(to.write_prefix(body), message),
            )
        {
            self.endpoint.operations.tally(Direction::Send, true);
            return Ok(());
        }
        self.send_slowly(to, message, wait.into())
    }

    #[inline(never)]
    fn send_slowly(&mut self, to: Destination, message: &[u8], wait: Wait) -> Result<()> {
        if self.staged != Some(to.peer) {
            self.turn_to(to.peer);
        }
        match self.endpoint.open_link(to.peer) {
            Some(link) if link.sender.has_room(to.prefix_len() + message.len()) => {
                let len = link.write(&to, message.len(), |it| it.copy_from_slice(message));
                link.sender.stage(to.meta(), len)?;
                self.endpoint.operations.tally(Direction::Send, true);
                Ok(())
            }
            _ => {
                self.publish()?;
                self.endpoint.send_copy(to, &[message], wait)
            }
        }
    }

    #[inline]
    fn turn_to(&mut self, peer: Peer) {
        // The next call that names the last peer fails, and so does a flush.
        let _ = self.publish();
        self.staged = Some(peer);
    }

    #[inline]
    fn publish(&mut self) -> Result<()> {
        let link = self.staged.take().and_then(|peer| self.endpoint.open_link(peer));
        link.map_or(Ok(()), |link| link.sender.publish())
    }

    /// Like dropping it, but reports a failure.
    #[inline]
    pub fn commit(mut self) -> Result<()> {
        self.publish()
    }
}

impl Drop for Batch<'_> {
    #[inline]
    fn drop(&mut self) {
        // As in `turn_to`.
        let _ = self.publish();
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("endpoint", &self.endpoint).finish()
    }
}
