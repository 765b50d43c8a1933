//! Moving messages, and waiting. All of it happens within the application's calls.

use std::io;
use std::os::fd::BorrowedFd;

use super::matcher::Pattern;
use super::operations::Stage;
use super::{Completion, Count, Direction, Endpoint, Error, Result, Ticket};
use crate::Pollable;
use crate::link::Waiter;
use crate::sync::Wait;

/// How many calls may be served from what is at hand before the other links are seen to.
const QUANTUM: u32 = 256;
/// How many times as long as usual a wait polls while large messages cross the network. A piece takes
/// longer than one spell, and after a sleep other threads would have to move it.
const SPELLS_IN_TRANSFER: u32 = 10;

/// What a round has done.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    None,
    /// Something has been sent, or some of a large message has moved.
    Transfers,
    /// Frames have been taken, or links have come or gone.
    Arrivals,
    /// The message that is wanted is next in the lane whose turn it is.
    Wanted,
}

impl Endpoint {
    /// Sees to every link once.
    #[inline]
    fn round(&mut self, wanted: Option<&Pattern>) -> Progress {
        self.quantum = QUANTUM;
        self.peers.forget_departed();
        let arrivals = self.held.queue.arrivals();
        let (has_accepted, has_sent) = (self.accept(), self.tend_outbound());
        let has_pulled = self.pulls > 0 && self.tend_pulls();
        // Links that have ended may have left an older message that is wanted.
        if self.held.queue.arrivals() != arrivals {
            return Progress::Arrivals;
        }
        match self.tend_lanes(wanted) {
            Progress::None if has_accepted => Progress::Arrivals,
            Progress::None if has_sent || has_pulled => Progress::Transfers,
            progress => progress,
        }
    }

    /// Whether a call may do without a round.
    #[inline(always)]
    pub(super) fn spend_quantum(&mut self) -> bool {
        self.quantum = self.quantum.saturating_sub(1);
        self.quantum > 0
    }

    /// Takes all that has arrived.
    pub(super) fn settle(&mut self) {
        loop {
            let progress = self.round(None);
            if progress != Progress::None {
                self.poller.nudge();
            }
            if progress != Progress::Arrivals {
                return;
            }
        }
    }

    /// Makes rounds until `look` has a result. It is told if the message that is `wanted` is next in
    /// a lane. With [`Wait::No`], it fails only when nothing that has arrived is left to take.
    #[inline]
    pub(super) fn wait_for_wanted<T>(
        &mut self,
        wanted: Option<&Pattern>,
        wait: Wait,
        mut look: impl FnMut(&mut Self, bool) -> Result<Option<T>>,
    ) -> Result<T> {
        let (mut waiter, mut spells) = (Waiter::new(wait), 0);
        loop {
            let progress = self.round(wanted);
            if let Some(found) = look(self, progress == Progress::Wanted)? {
                return Ok(found);
            }
            if wait == Wait::No && progress != Progress::None {
                self.poller.nudge();
            }
            match progress {
                Progress::None if wait != Wait::No && self.respite.take() => {}
                Progress::None if waiter.pause(&self.poller)? => {
                    spells += 1;
                    if spells < SPELLS_IN_TRANSFER && self.has_far_transfers() {
                        waiter.progressed()?;
                    } else {
                        self.arm_links();
                    }
                }
                Progress::None => {}
                Progress::Arrivals if wait == Wait::No => {}
                _ => {
                    spells = 0;
                    waiter.progressed()?;
                }
            }
        }
    }

    #[inline]
    pub(super) fn wait_until<T>(
        &mut self,
        wait: Wait,
        mut look: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        self.wait_for_wanted(None, wait, |it, _| look(it))
    }

    fn has_far_transfers(&self) -> bool {
        let mut links = self.peers.entries.iter().filter_map(|(_, it)| it.outbound.as_ref());
        !self.address().is_local() && (self.pulls > 0 || links.any(|it| it.has_offers()))
    }

    fn arm_links(&mut self) {
        for index in (0..self.lanes.len()).rev() {
            if let Err(error) = self.lanes[index].receiver.arm() {
                self.retire(index, error);
            }
        }
        // If that fails, so do their pulls.
        self.retired.iter_mut().for_each(|lane| _ = lane.receiver.arm());
        for at in 0..self.peers.called.len() {
            if let Ok(entry) = self.peers.get(self.peers.called[at])
                && let Some(outbound) = &mut entry.outbound
                && (std::mem::take(&mut outbound.is_awaited)
                    || outbound.has_offers()
                    || !entry.backlog.is_empty())
            {
                outbound.sender.arm();
            }
        }
    }

    /// Moves messages without waiting, and takes the oldest completion in the queue.
    #[inline]
    pub fn poll(&mut self) -> Option<Completion> {
        self.wait(Wait::No).ok()
    }

    /// Like [`poll`](Self::poll), but waits for one. It fails with [`Error::TimedOut`], or with
    /// [`Error::Empty`] if it was not to wait. An operation's own failure is in its completion.
    #[inline(always)]
    pub fn wait(&mut self, wait: impl Into<Wait>) -> Result<Completion> {
        let slot = match self.operations.first_ended() {
            Some(slot) if self.spend_quantum() => slot,
            _ => self.wait_for_any(wait.into())?,
        };
        Ok(self.operations.take(slot))
    }

    #[inline(never)]
    fn wait_for_any(&mut self, wait: Wait) -> Result<u32> {
        self.wait_until(wait, |it| Ok(it.operations.first_ended())).map_err(or_empty(wait))
    }

    /// Like [`wait`](Self::wait), for one operation. The others' completions stay in the queue.
    #[inline]
    pub fn wait_for(&mut self, ticket: Ticket, wait: impl Into<Wait>) -> Result<Completion> {
        let has_ended = |it: &mut Self| match it.operations.get(ticket) {
            Some(it) => Ok(matches!(it.stage, Stage::Queued | Stage::Kept).then_some(())),
            None => Err(Error::Invalid("that operation's completion was taken, or not asked for")),
        };
        if has_ended(self)?.is_none() || !self.spend_quantum() {
            let wait = wait.into();
            self.wait_until(wait, has_ended).map_err(or_empty(wait))?;
        }
        Ok(self.operations.take(ticket.slot))
    }

    /// Ends a receive that has not been matched, or a send that has not left, with
    /// [`Error::Cancelled`]. False if it is too late: the operation then keeps its own result.
    pub fn cancel(&mut self, ticket: Ticket) -> bool {
        let operation = self.operations.get(ticket).filter(|it| it.stage == Stage::Waiting);
        match operation.map(|it| it.envelope()) {
            None => return false,
            Some(None) => self.posted.remove(ticket.slot),
            Some(Some(envelope)) => {
                let backlog = &mut self.peers.entries[envelope.peer.index].backlog;
                let age = |&slot: &u32| self.operations[slot].serial;
                backlog.remove(backlog.partition_point(|slot| age(slot) < ticket.serial));
            }
        }
        self.operations.fail(ticket.slot, Error::Cancelled);
        true
    }

    /// How many sends or receives have ended, posted or not. Peeks and discards are not counted.
    pub fn count(&self, direction: Direction) -> Count {
        self.operations.count(direction)
    }

    /// Waits until `succeeded` have, or one more has failed.
    pub fn wait_for_count(
        &mut self,
        direction: Direction,
        succeeded: u64,
        wait: impl Into<Wait>,
    ) -> Result<Count> {
        let failed = self.count(direction).failed;
        self.wait_until(wait.into(), |it| {
            let count = it.count(direction);
            Ok((count.succeeded >= succeeded || count.failed > failed).then_some(count))
        })
    }
}

/// It wakes for messages, completions, room and connections alike.
impl Pollable for Endpoint {
    fn wake_fd(&mut self) -> io::Result<BorrowedFd<'_>> {
        Ok(self.poller.descriptor()?)
    }

    fn arm(&mut self) -> io::Result<()> {
        self.poller.clear()?;
        self.arm_links();
        Ok(())
    }
}

/// A call that was not to wait has not timed out.
pub(super) fn or_empty(wait: Wait) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::TimedOut if wait == Wait::No => Error::Empty,
        error => error,
    }
}
