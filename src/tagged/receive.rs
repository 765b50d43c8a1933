//! Receiving: into buffers that are posted, and in calls that wait for their message.

use super::held::{Body, Message};
use super::matcher::Pattern;
use super::operations::{Role, fill};
use super::progress::or_empty;
use super::{
    Direction, Endpoint, Envelope, Error, Filter, Part, Parts, Refused, Report, Result, Ticket,
};
use crate::memory::scatter;
use crate::sync::Wait;

/// How often a receive looks at the likeliest lane alone, before it turns to all.
const GLANCES: usize = 64;

/// Where the oldest message for a filter is.
pub(super) enum Found {
    Held(u32),
    /// Next in the lane whose turn it is.
    InLane,
}

impl Endpoint {
    #[inline]
    pub(super) fn check_receives(&mut self, filter: &Filter) -> Result<()> {
        if !self.options.receives {
            return Err(Error::Invalid("this endpoint only sends"));
        }
        filter.source.map_or(Ok(()), |peer| self.peers.get(peer).map(drop))
    }

    #[inline(always)]
    pub(super) fn has_room(&self) -> bool {
        self.operations.len() < self.options.operations
    }

    pub(super) fn check_room(&self) -> Result<()> {
        if self.has_room() { Ok(()) } else { Err(Error::Full) }
    }

    /// The oldest unexpected message for a filter that has been checked. It fails if the filter
    /// names a peer that is gone, and that has left none or lost an older one.
    #[inline(always)]
    fn search(&mut self, filter: &Filter, pattern: &Pattern) -> Result<Option<u32>> {
        let found = self.held.queue.find(pattern);
        let Some(peer) = filter.source else { return Ok(found) };
        let entry = self.peers.get(peer)?;
        if entry.lane.is_some() && entry.silence.is_none() {
            return Ok(found);
        }
        // Without a lane, only a link to the peer can show that it is gone.
        self.call(peer);
        let entry = &self.peers.entries[peer.index];
        let Some(error) = &entry.silence else { return Ok(found) };
        let is_oldest = |&id: &u32| {
            let number = self.held.queue.entry(id).1;
            !entry.gaps.iter().any(|gap| gap.1 < number && pattern.matches(gap.0))
        };
        found.filter(is_oldest).map(Some).ok_or_else(|| error.clone())
    }

    /// Waits for a message that no posted receive takes.
    pub(super) fn find(&mut self, filter: &Filter, wait: Wait) -> Result<Found> {
        self.check_receives(filter)?;
        let pattern = filter.pattern();
        // A peer that has been lost may have been restarted.
        self.accept();
        if let Some(id) = self.search(filter, &pattern)?
            && self.spend_quantum()
        {
            return Ok(Found::Held(id));
        }
        let look = |it: &mut Self, is_in_lane: bool| match it.search(filter, &pattern)? {
            Some(id) => Ok(Some(Found::Held(id))),
            None => Ok(is_in_lane.then_some(Found::InLane)),
        };
        self.wait_for_wanted(Some(&pattern), wait, look).map_err(or_empty(wait))
    }

    /// Waits until a held message is no longer on its way. False if it has been lost.
    pub(super) fn await_landing(&mut self, id: u32, wait: Wait) -> Result<bool> {
        let number = self.held.queue.entry(id).1;
        let look = |it: &mut Self| {
            Ok(match it.held.messages.get(id).filter(|_| it.held.queue.entry(id).1 == number) {
                Some(Message { body: Body::Landing { heir: None }, .. }) => None,
                Some(Message { body: Body::Landing { .. }, .. }) | None => Some(false),
                Some(_) => Some(true),
            })
        };
        match look(self)? {
            Some(is_there) => Ok(is_there),
            None => self.wait_until(wait, look).map_err(or_empty(wait)),
        }
    }

    /// Lends the message to `visit` if it is eager, and next in the lane whose turn it is.
    #[inline(always)]
    fn visit_lane<R, V>(&mut self, filter: &Filter, visit: V) -> Result<R, V>
    where
        V: FnOnce(&Envelope, &[u8]) -> R,
    {
        let Some(lane) = self.lanes.get_mut(self.turn) else { return Err(visit) };
        match lane.peek() {
            Some((header, envelope, payload)) if filter.matches(&envelope) => {
                let result = visit(&envelope, payload);
                lane.receiver.pass_frame(header);
                lane.receiver.release_skipped();
                self.respite.count(0);
                Ok(result)
            }
            _ => Err(visit),
        }
    }

    /// Lends `visit` the oldest message for `filter`: all of it, or at least `room` bytes.
    #[inline(always)]
    fn visit<R>(
        &mut self,
        filter: Filter,
        room: usize,
        wait: Wait,
        mut visit: impl FnOnce(&Envelope, &[u8]) -> R,
    ) -> Result<R> {
        let mut may_be_next =
            self.posted.is_empty() && self.held.queue.is_empty() && self.spend_quantum();
        loop {
            if may_be_next {
                match self.visit_lane(&filter, visit) {
                    Ok(result) => return Ok(result),
                    Err(unused) => visit = unused,
                }
            }
            if let Found::Held(id) = self.fetch(filter, Some(room), wait)? {
                let Message { envelope, body, .. } = self.take_held(id);
                let result = visit(&envelope, body.bytes().unwrap_or_default());
                self.held.recycle(body);
                return Ok(result);
            }
            may_be_next = true;
        }
    }

    /// Like [`find`](Self::find), but also waits until `room` bytes of the payload can be read. With
    /// `None`, all of it must be in memory that the caller can keep.
    #[cold]
    #[inline(never)]
    fn fetch(&mut self, filter: Filter, room: Option<usize>, wait: Wait) -> Result<Found> {
        if self.glance(&filter, wait) {
            return Ok(Found::InLane);
        }
        let wait = wait.start();
        loop {
            let id = match self.find(&filter, wait)? {
                Found::Held(id) => id,
                Found::InLane => match self.open_wanted()? {
                    (_, None) => return Ok(Found::InLane),
                    (envelope, offer) => self.hold(self.turn, envelope, offer),
                },
            };
            if room.is_some() && self.borrow_held(id, wait) {
                return Ok(Found::Held(id));
            }
            self.start_landing(id, room.unwrap_or(usize::MAX))?;
            if self.await_landing(id, wait)? {
                return Ok(Found::Held(id));
            }
        }
    }

    /// Turns to the lane in which the message is likeliest, and watches only that for a moment. True
    /// if the message has come, and is eager.
    #[inline(always)]
    fn glance(&mut self, filter: &Filter, wait: Wait) -> bool {
        if self.quantum == 0 || !self.posted.is_empty() || !self.held.queue.is_empty() {
            return false;
        }
        match filter.source.map(|peer| self.peers.get(peer).ok().and_then(|it| it.lane)) {
            Some(Some(lane)) => self.turn = lane,
            None if self.lanes.len() == 1 => self.turn = 0,
            _ => return false,
        }
        let lane = &self.lanes[self.turn];
        if wait != Wait::No && lane.receiver.peek().is_none() {
            self.respite.take();
        }
        // Over TCP, nothing arrives until a round drives the sockets.
        for _ in 0..if wait != Wait::No && self.address().is_local() { GLANCES } else { 1 } {
            if !lane.receiver.is_quiet() {
                return lane.peek().is_some_and(|(_, envelope, _)| filter.matches(&envelope));
            }
            std::hint::spin_loop();
        }
        false
    }

    /// Counts a receive that was not posted.
    #[inline(always)]
    pub(super) fn conclude(&mut self, envelope: Envelope, stored: usize) -> Result<Envelope> {
        self.operations.tally(Direction::Receive, stored == envelope.len);
        envelope.outcome(stored).map(|()| envelope)
    }

    /// Waits for a message, and copies it to the start of `buffer`. Receives that have been posted
    /// come first.
    ///
    /// A longer message fills the buffer, and the result is [`Error::Truncated`]. After
    /// [`Error::TimedOut`], or [`Error::Empty`] with [`Wait::No`], no message has been taken. A
    /// large one may have begun to move, and keeps no more bytes than this call had room for.
    #[inline(always)]
    pub fn recv(
        &mut self,
        filter: impl Into<Filter>,
        buffer: &mut [u8],
        wait: impl Into<Wait>,
    ) -> Result<Envelope> {
        let room = buffer.len();
        let copy = |envelope: &Envelope, bytes: &[u8]| (*envelope, fill(buffer, bytes));
        let (envelope, stored) = self.visit(filter.into(), room, wait.into(), copy)?;
        self.conclude(envelope, stored)
    }

    /// Like [`recv`](Self::recv), but fills any number of segments in turn.
    pub fn recv_vectored(
        &mut self,
        filter: impl Into<Filter>,
        segments: &mut [&mut [u8]],
        wait: impl Into<Wait>,
    ) -> Result<Envelope> {
        let room = segments.iter().map(|it| it.len()).sum();
        let copy = |envelope: &Envelope, bytes: &[u8]| (*envelope, scatter(bytes, segments));
        let (envelope, stored) = self.visit(filter.into(), room, wait.into(), copy)?;
        self.conclude(envelope, stored)
    }

    /// Like [`recv`](Self::recv), but lends the payload to `read` where it lies, whatever its
    /// length.
    #[inline(always)]
    pub fn recv_with<R>(
        &mut self,
        filter: impl Into<Filter>,
        wait: impl Into<Wait>,
        read: impl FnOnce(&Envelope, &[u8]) -> R,
    ) -> Result<R> {
        let lend =
            |envelope: &Envelope, bytes: &[u8]| (*envelope, bytes.len(), read(envelope, bytes));
        let (envelope, stored, result) =
            self.visit(filter.into(), usize::MAX, wait.into(), lend)?;
        self.conclude(envelope, stored).map(|_| result)
    }

    /// Like [`recv`](Self::recv), but returns the payload in memory of its own, whatever its
    /// length. A large message is moved there in steps, and not copied again.
    pub fn recv_owned(
        &mut self,
        filter: impl Into<Filter>,
        wait: impl Into<Wait>,
    ) -> Result<(Envelope, Part)> {
        let filter = filter.into();
        let (envelope, part) = match self.fetch(filter, None, wait.into())? {
            Found::InLane => {
                let copy = |envelope: &Envelope, bytes: &[u8]| (*envelope, bytes.to_vec().into());
                self.visit_lane(&filter, copy)
                    .map_err(|_| Error::Protocol("a frame that changed"))?
            }
            Found::Held(id) => match self.take_held(id) {
                Message { envelope, body: Body::Landed(part), .. } => (envelope, part),
                Message { envelope, body: Body::Copied(bytes), .. } => (envelope, bytes.into()),
                _ => unreachable!("a message that has been fetched is here"),
            },
        };
        self.conclude(envelope, part.len()).map(|envelope| (envelope, part))
    }

    /// Lends `read` one message as [`recv_with`](Self::recv_with) does, and then matching ones
    /// that are ready behind it, up to `max` in all. Returns how many that was.
    #[inline]
    pub fn recv_batch(
        &mut self,
        filter: impl Into<Filter>,
        max: usize,
        wait: impl Into<Wait>,
        mut read: impl FnMut(&Envelope, &[u8]),
    ) -> Result<usize> {
        if max == 0 {
            return Err(Error::Invalid("a batch must have room for a message"));
        }
        let (filter, mut count) = (filter.into(), 1);
        self.recv_with(filter, wait, &mut read)?;
        let is_next = self.posted.is_empty() && self.held.queue.is_empty();
        let Some(lane) = self.lanes.get_mut(self.turn).filter(|_| is_next) else { return Ok(1) };
        while count < max
            && let Some((header, envelope, payload)) = lane.peek()
            && filter.matches(&envelope)
        {
            read(&envelope, payload);
            lane.receiver.pass_frame(header);
            self.operations.tally(Direction::Receive, true);
            count += 1;
        }
        self.respite.count_many(count - 1, 0);
        lane.receiver.release_skipped();
        Ok(count)
    }

    /// Starts a receive into `buffers`, which are filled in turn, each up to its length. The
    /// completion hands them back. A large message moves straight into them, in later calls.
    #[inline(always)]
    pub fn post_recv(
        &mut self,
        filter: impl Into<Filter>,
        buffers: impl Into<Parts>,
        report: impl Into<Report>,
    ) -> Result<Ticket, Refused> {
        let (filter, buffers, report) = (filter.into(), buffers.into(), report.into());
        let is_present =
            |peer| self.peers.get(peer).is_ok_and(|it| it.lane.is_some() && it.silence.is_none());
        if filter.source.is_none_or(is_present)
            && self.options.receives
            && self.held.queue.is_empty()
            && self.has_room()
            && !(filter.source.is_some() && self.has_callers())
        {
            let ticket = self.operations.open(Role::receiving(&filter), report, buffers);
            self.posted.push(ticket.slot, filter.pattern(), ticket.serial);
            return Ok(ticket);
        }
        self.post_recv_slowly(filter, buffers, report)
    }

    #[inline(never)]
    fn post_recv_slowly(
        &mut self,
        filter: Filter,
        buffers: Parts,
        report: Report,
    ) -> Result<Ticket, Refused> {
        if let Err(error) = self.check_receives(&filter).and_then(|()| self.check_room()) {
            return Err(Refused { error, buffers });
        }
        if filter.source.is_some() {
            // As in `find`.
            self.accept();
        }
        let pattern = filter.pattern();
        let found = self.search(&filter, &pattern);
        let ticket = self.operations.open(Role::receiving(&filter), report, buffers);
        match found {
            Ok(None) => self.posted.push(ticket.slot, pattern, ticket.serial),
            Ok(Some(id)) => {
                self.posted.note(ticket.slot, pattern, ticket.serial);
                self.give_held(ticket.slot, id);
            }
            Err(error) => self.operations.fail(ticket.slot, error),
        }
        Ok(ticket)
    }

    /// Gives an unexpected message to the receive in `slot`.
    pub(super) fn give_held(&mut self, slot: u32, id: u32) {
        let message = &mut self.held.messages[id];
        if let Body::Landing { heir } = &mut message.body {
            *heir = Some(slot);
            self.operations[slot].start_moving(&message.envelope);
            return self.unqueue(id);
        }
        let Message { envelope, body, .. } = self.take_held(id);
        let lane = self.peers.entries[envelope.peer.index].lane;
        self.give(slot, envelope, body, lane);
    }

    /// `lane` is the one that brought the message, if it is still there.
    pub(super) fn give(&mut self, slot: u32, envelope: Envelope, body: Body, lane: Option<usize>) {
        if let Some(payload) = body.bytes() {
            self.operations.deliver(slot, &envelope, payload);
            return self.held.recycle(body);
        }
        if let (Body::Offered(offer), Some(lane)) = (body, lane) {
            return self.start_pull(lane, slot, envelope, offer);
        }
        self.operations[slot].set_envelope(&envelope);
        self.operations.fail(slot, Error::PeerLost);
    }
}
