//! The links on which an endpoint sends, and the sends that wait for them.

use std::collections::HashMap;
use std::time::Duration;

use super::envelope::MAX_PREFIX;
use super::operations::{Role, Stage};
use super::{Destination, Endpoint, Error, Part, Parts, Peer, Report, Result};
use crate::link::{Sender, Settled};
use crate::memory::gather;
use crate::sync::Wait;

/// From this length on, a [`SharedBuffer`](super::SharedBuffer) is not copied into the lane.
pub(super) const MIN_OFFERED: usize = 16 << 10;
/// The most copies of large borrowed messages that wait for one peer.
const MAX_COPIES: usize = 32;
/// The most bytes that they may have together, unless there are only two: one to fill, and
/// one to receive from.
const MAX_COPIED_BYTES: usize = 32 << 20;
/// More copies than hold this much would no longer be in the cache when they are received.
const WARM_BYTES: usize = 1 << 20;

pub(super) struct Outbound {
    pub sender: Sender,
    /// False if the link only shows whether the peer is there.
    pub carries_messages: bool,
    /// The operation behind each open offer, by the offer's serial.
    offers: HashMap<u64, u32, foldhash::fast::RandomState>,
    copies: usize,
    copied_bytes: usize,
    /// False once a copy was waited for in vain, until one is received.
    is_being_received: bool,
    /// Whether a call may be waiting for room in it, or for its frames to land.
    pub is_awaited: bool,
    /// Where the last message ends, once the stream has been ended.
    pub end: Option<u64>,
}

impl Outbound {
    pub fn new(sender: Sender, carries_messages: bool) -> Self {
        let offers = HashMap::default();
        Self {
            sender,
            carries_messages,
            offers,
            copies: 0,
            copied_bytes: 0,
            is_being_received: true,
            is_awaited: false,
            end: None,
        }
    }

    pub fn has_offers(&self) -> bool {
        !self.offers.is_empty()
    }

    pub fn may_copy(&self, len: usize) -> bool {
        self.copies < 2
            || (self.copies < MAX_COPIES
                && self.copied_bytes.saturating_add(len) <= MAX_COPIED_BYTES)
    }

    fn is_far_ahead(&self) -> bool {
        self.is_being_received && self.copies >= 2 && self.copied_bytes >= WARM_BYTES
    }

    /// Writes a message of `len` bytes into room that has been reserved. Returns the frame's length.
    #[inline(always)]
    pub fn write(&mut self, to: &Destination, len: usize, fill: impl FnOnce(&mut [u8])) -> usize {
        let len = to.prefix_len() + len;
        fill(to.write_prefix(self.sender.body_mut(len)));
        len
    }

    /// Fails with [`Error::Full`] if there is no room.
    #[inline]
    pub fn send_frame(
        &mut self,
        to: &Destination,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        self.sender.reserve(to.prefix_len() + len, Wait::No)?;
        let len = self.write(to, len, fill);
        self.sender.commit(to.meta(), len)
    }

    #[inline]
    pub fn fits_frame(&self, to: &Destination, len: usize) -> bool {
        len <= self.sender.max_eager() - to.prefix_len()
    }

    fn offer(&mut self, to: &Destination, parts: Parts) -> Result<u64, (Error, Parts)> {
        let mut note = [0; MAX_PREFIX];
        to.write_prefix(&mut note);
        self.sender.offer(to.meta(), &note[..to.prefix_len()], parts, Wait::No)
    }

    /// What to tell if some message is known, or feared, not to have got through a failed link.
    fn loss(&mut self, error: &Error) -> Option<Error> {
        let end = self.end.unwrap_or(self.sender.position());
        let outlet = self.sender.outlet();
        match error {
            Error::Closed => (outlet.head() < end).then_some(Error::Closed),
            _ => (outlet.landed_before() < end).then(|| Error::Unconfirmed(error.clone().into())),
        }
    }
}

pub(super) const DOES_NOT_RECEIVE: Error = Error::Invalid("that peer only sends");

impl Endpoint {
    /// Sends what it can of a peer's backlog. True if that has changed.
    #[inline]
    pub(super) fn pump(&mut self, peer: Peer) -> bool {
        let mut has_moved = false;
        while let Some(&slot) = self.peers.entries[peer.index].backlog.front()
            && self.launch(peer, slot)
        {
            self.peers.entries[peer.index].backlog.pop_front();
            has_moved = true;
        }
        has_moved
    }

    /// Starts or fails a posted send. False if it has to wait.
    #[inline]
    pub(super) fn launch(&mut self, peer: Peer, slot: u32) -> bool {
        let Some(outbound) = &mut self.peers.entries[peer.index].outbound else { return false };
        let operation = &mut self.operations[slot];
        let Some(envelope) = operation.envelope() else { return false };
        let (to, len) = (envelope.destination(), envelope.len);
        let buffers = &mut operation.buffers;
        let is_shared = || buffers.iter().all(|part| matches!(part, Part::Shared(_)));
        let is_eager = outbound.fits_frame(&to, len)
            && !operation.awaits_match
            && (len < MIN_OFFERED || !is_shared());
        let result = if !outbound.carries_messages {
            Err(DOES_NOT_RECEIVE)
        } else if is_eager {
            outbound.send_frame(&to, len, |payload| gather(buffers.iter().map(|it| &**it), payload))
        } else {
            match outbound.offer(&to, std::mem::take(buffers)) {
                Ok(serial) => {
                    outbound.offers.insert(serial, slot);
                    operation.stage = Stage::Moving;
                    return true;
                }
                Err((error, parts)) => {
                    *buffers = parts;
                    Err(error)
                }
            }
        };
        match result {
            Ok(()) => self.operations.succeed(slot),
            Err(Error::Full) => return false,
            Err(error) => self.fail_send(slot, error),
        }
        true
    }

    /// Gives a receiver that is at work about the time of a copy to catch up. Its memory is then
    /// used again, where fresh memory would cost page faults and cache misses. Returns what is left
    /// of `wait`.
    pub(super) fn keep_pace(&mut self, to: &Destination, len: usize, wait: Wait) -> Wait {
        let link =
            self.open_link(to.peer).filter(|it| it.is_far_ahead() && !it.fits_frame(to, len));
        let Some(copies) = link.map(|it| it.copies).filter(|_| wait != Wait::No) else {
            return wait;
        };
        let (wait, time) = (wait.start(), Duration::from_nanos(20_000 + len as u64 / 4));
        // Whatever fails here, fails again in the send.
        let _ = self.wait_until(wait.at_most(time).into(), |it| {
            Ok(it.open_link(to.peer).is_none_or(|it| !it.is_far_ahead()).then_some(()))
        });
        if let Some(link) = self.open_link(to.peer) {
            link.is_being_received = link.copies < copies;
        }
        wait
    }

    /// Offers the library's copy of a borrowed message, or leaves it in `copy`.
    pub(super) fn offer_copy(&mut self, to: &Destination, copy: &mut Option<Parts>) -> Result<()> {
        let outbound = self.peers.entries[to.peer.index].outbound.as_mut().ok_or(Error::Full)?;
        let parts = copy.take().unwrap_or_default();
        let len = parts.total_len();
        let serial = outbound.offer(to, parts).map_err(|(error, parts)| {
            *copy = Some(parts);
            error
        })?;
        let slot = self.operations.open(Role::SendCopy, Report::on_failure(0), Parts::None).slot;
        self.operations[slot].start_moving(&to.envelope(len));
        outbound.offers.insert(serial, slot);
        outbound.copies += 1;
        outbound.copied_bytes += len;
        Ok(())
    }

    /// Ends the sends whose offers have settled. True if there were any, or the peer was helped.
    #[inline]
    pub(super) fn reap(&mut self, peer: Peer) -> bool {
        let mut has_moved = false;
        while let Some(outbound) = &mut self.peers.entries[peer.index].outbound
            && outbound.has_offers()
        {
            let Some(Settled { serial, parts, result }) = outbound.sender.poll_settled() else {
                return has_moved | outbound.sender.has_helped();
            };
            has_moved = true;
            let Some(slot) = outbound.offers.remove(&serial) else { continue };
            let (operation, len) = (&mut self.operations[slot], parts.total_len());
            if operation.role == Role::SendCopy {
                outbound.is_being_received = true;
                outbound.copies -= 1;
                outbound.copied_bytes -= len;
            } else {
                operation.buffers = parts;
            }
            match result {
                Ok(()) => self.operations.succeed(slot),
                Err(error) => self.fail_send(slot, error),
            }
        }
        has_moved
    }

    pub(super) fn fail_send(&mut self, slot: u32, error: Error) {
        if self.is_closing || self.operations[slot].role == Role::SendCopy {
            self.loss.get_or_insert(error.clone());
        }
        self.operations.fail(slot, error);
    }

    /// Sees to dials, backlogs and offers. True if anything has changed.
    #[inline]
    pub(super) fn tend_outbound(&mut self) -> bool {
        let (mut has_moved, mut at) = (false, 0);
        while let Some(&peer) = self.peers.called.get(at) {
            let entry = self.peers.get(peer).ok();
            let Some(entry) = entry.filter(|it| it.outbound.is_some() || it.dial.is_some()) else {
                self.peers.called.swap_remove(at);
                self.peers.get(peer).into_iter().for_each(|entry| entry.is_called = false);
                continue;
            };
            at += 1;
            if let Some(outbound) = &mut entry.outbound {
                if let Some(error) = outbound.sender.outlet().failure().cloned() {
                    self.outbound_ended(peer, error);
                    has_moved = true;
                } else if outbound.has_offers() || !entry.backlog.is_empty() {
                    has_moved |= self.reap(peer) | self.pump(peer);
                }
            } else if let Some(outcome) = entry.dial.as_ref().and_then(|dial| dial.outcome()) {
                self.answered(peer, outcome);
                self.pump(peer);
                has_moved = true;
            }
        }
        has_moved
    }

    #[cold]
    fn outbound_ended(&mut self, peer: Peer, error: Error) {
        // What the peer sent before it went is in a link that has been admitted. If a successor has
        // called too, accepting it ends this link.
        self.accept();
        if self.peers.entries[peer.index].outbound.is_some() {
            self.lose_outbound(peer, error);
        }
    }

    /// Fails all sends to a peer, and the receives that name it unless it has a lane here.
    pub(super) fn lose_outbound(&mut self, peer: Peer, mut error: Error) {
        if let Some(outbound) = &mut self.peers.entries[peer.index].outbound {
            let outlet = outbound.sender.outlet();
            outlet.fail(error.clone());
            error = outlet.failure().cloned().unwrap_or(error);
            if let Some(loss) = outbound.loss(&error) {
                self.loss.get_or_insert(loss);
            }
            self.reap(peer);
        }
        self.peers.abandon_dial(peer);
        let entry = &mut self.peers.entries[peer.index];
        (entry.outbound, entry.send_failure) = (None, Some(error.clone()));
        let (backlog, has_lane) = (std::mem::take(&mut entry.backlog), entry.lane.is_some());
        backlog.into_iter().for_each(|slot| self.fail_send(slot, error.clone()));
        if !has_lane {
            self.fall_silent(peer, error);
            self.peers.note_departure(peer);
        }
    }
}
