//! The lanes in which peers' messages arrive, and the pulls of the large ones.

use super::dial::Greeting;
use super::held::{Body, Message};
use super::matcher::Pattern;
use super::operations::Role;
use super::progress::Progress;
use super::{Endpoint, Envelope, Error, Part, Parts, Peer, Result, stamp};
use crate::link::{Arrival, Header, Link, Listener, Offer, Pulled, Pulling, Receiver};
use crate::sync::Wait;

/// The most frames that one lane gives before the next has its turn.
const TURN: usize = 64;
/// Set in the tag of a pull that is for a held message, not for an operation.
const FOR_HELD: u64 = 1 << 32;
const MALFORMED: Error = Error::Protocol("a message that is shorter than its tag");

pub(super) struct Lane {
    pub receiver: Receiver,
    pub peer: Peer,
    /// Tells it from all other lanes.
    pub stamp: u32,
    pulls: usize,
}

impl Lane {
    pub fn pull(&mut self, offer: Offer, parts: Parts, tag: u64) {
        self.pulls += 1;
        self.receiver.pull(offer, parts, tag);
    }

    /// Memory to pull into. If none can be registered, the link fills a vector piece by piece.
    pub fn landing(&self, len: usize) -> Result<Part> {
        self.receiver.landing(len).map(Part::from).or_else(|error| {
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(len).map_err(|_| error)?;
            bytes.resize(len, 0);
            Ok(bytes.into())
        })
    }

    /// The next message, if it is eager and well formed.
    #[inline(always)]
    pub fn peek(&self) -> Option<(Header, Envelope, &[u8])> {
        let (header, body) = self.receiver.peek()?;
        let (envelope, payload) = Envelope::parse(self.peer, header.meta(), body)?;
        Some((header, envelope, payload))
    }

    /// The envelope of the frame that a poll has found, and its offer if it is one.
    #[inline(always)]
    fn open(&mut self, is_offer: bool) -> Result<(Envelope, Option<Offer>)> {
        let (meta, body) = (self.receiver.meta(), self.receiver.message());
        let Some((envelope, _)) = Envelope::parse(self.peer, meta, body) else {
            return Err(MALFORMED);
        };
        if !is_offer {
            return Ok((envelope, None));
        }
        let offer = self.receiver.offer()?;
        Ok((Envelope { len: offer.len(), ..envelope }, Some(offer)))
    }

    #[inline(always)]
    fn payload(&self, envelope: &Envelope) -> &[u8] {
        let body = self.receiver.message();
        &body[body.len() - envelope.len..]
    }
}

impl Endpoint {
    #[inline(always)]
    pub(super) fn has_callers(&self) -> bool {
        self.listener.as_ref().is_some_and(Listener::has_waiting)
    }

    /// Takes the links that peers have made. True if there were any.
    #[inline(always)]
    pub(super) fn accept(&mut self) -> bool {
        self.has_callers() && self.admit_callers()
    }

    #[cold]
    fn admit_callers(&mut self) -> bool {
        // Their lanes have not been armed.
        self.poller.nudge();
        for link in self.listener.as_ref().map(Listener::accept).unwrap_or_default() {
            if let Err(error) = self.admit(link) {
                tracing::info!(%error, "dropped a link to a tagged endpoint");
            }
        }
        true
    }

    fn admit(&mut self, link: Link) -> Result<()> {
        let theirs = Greeting::parse(&link.greeting)?;
        let receiver = Receiver::new(link.inlet.ok_or(Error::Protocol("a link without a lane"))?)?;
        let peer = self.peers.at(theirs.address);
        self.meet(peer, theirs.birth);
        if let Some(lane) = self.peers.entries[peer.index].lane {
            // It has given that link up; if that was before any message, nothing is lost.
            let receiver = &mut self.lanes[lane].receiver;
            if receiver.head() == 0
                && !matches!(receiver.poll(), Ok(Arrival::Message | Arrival::Offer))
            {
                self.remove_lane(lane);
            } else {
                self.drain_to_end(peer, Error::PeerLost);
            }
            self.meet(peer, theirs.birth);
        }
        self.peers.entries[peer.index].lane = Some(self.lanes.len());
        self.lanes.push(Lane { receiver, peer, stamp: stamp(), pulls: 0 });
        Ok(())
    }

    /// Takes what is left in the lane of a peer that is gone, and retires that.
    pub(super) fn drain_to_end(&mut self, peer: Peer, error: Error) {
        let Some(lane) = self.peers.entries[peer.index].lane else { return };
        // A lane holds no more frames than this, whatever its sender goes on writing.
        for _ in 0..=self.lanes[lane].receiver.inlet().capacity() / 8 {
            match self.drain(lane, None, usize::MAX) {
                Ok(Progress::None) => break,
                Ok(_) => {}
                Err(error) => return self.end_lane(lane, error),
            }
        }
        self.retire(lane, error);
    }

    /// Gives each lane a turn, until one has a message that is `wanted` next.
    #[inline]
    pub(super) fn tend_lanes(&mut self, wanted: Option<&Pattern>) -> Progress {
        let mut progress = Progress::None;
        for _ in 0..self.lanes.len() {
            self.turn = if self.turn + 1 < self.lanes.len() { self.turn + 1 } else { 0 };
            if self.lanes[self.turn].receiver.is_quiet() {
                continue;
            }
            if !self.posted.is_empty() && self.deliver_run(self.turn) {
                progress = Progress::Arrivals;
                continue;
            }
            match self.drain(self.turn, wanted, self.options.unexpected) {
                Ok(Progress::Wanted) => return Progress::Wanted,
                Ok(drained) => progress = progress.max(drained),
                Err(error) => {
                    self.end_lane(self.turn, error);
                    return Progress::Arrivals;
                }
            }
        }
        progress
    }

    /// The usual part of [`drain`](Self::drain): eager messages that posted receives take. True if
    /// there were any.
    #[inline(never)]
    fn deliver_run(&mut self, index: usize) -> bool {
        let (lane, mut count) = (&mut self.lanes[index], 0);
        while count < TURN
            && let Some((header, envelope, payload)) = lane.peek()
            && let Some(slot) = self.posted.take(envelope.label())
        {
            self.operations.deliver(slot, &envelope, payload);
            lane.receiver.pass_frame(header);
            count += 1;
        }
        lane.receiver.release_skipped();
        self.respite.count_many(count, 0);
        count > 0
    }

    /// Matches or holds a lane's next messages. One that would be held beyond `bound` stays where it
    /// is, and so stops its sender. An error is the lane's end; `Empty` if it was never in use.
    #[inline]
    fn drain(&mut self, index: usize, wanted: Option<&Pattern>, bound: usize) -> Result<Progress> {
        let (mut progress, mut has_matched) = (Progress::None, false);
        for _ in 0..TURN {
            let lane = &mut self.lanes[index];
            let (envelope, offer) = match lane.receiver.poll()? {
                Arrival::Message => lane.open(false)?,
                Arrival::Offer => lane.open(true)?,
                Arrival::Nothing => break,
                Arrival::End => return Ok(progress.max(self.see_end(index)?)),
                Arrival::Abandoned => return Err(Error::Empty),
            };
            if let Some(slot) = self.posted.take(envelope.label()) {
                if offer.is_none() {
                    self.respite.count(0);
                }
                match offer {
                    None => self.operations.deliver(slot, &envelope, lane.payload(&envelope)),
                    Some(offer) => self.start_pull(index, slot, envelope, offer),
                }
                self.lanes[index].receiver.release();
                has_matched = true;
            } else if wanted.is_some_and(|wanted| wanted.matches(envelope.label())) {
                return Ok(Progress::Wanted);
            } else if has_matched {
                // The application is likely to post again, which would spare a copy.
                break;
            } else if self.peers.entries[lane.peer.index].held_bytes < bound
                || lane.receiver.inlet().ending().is_some()
            {
                self.hold(index, envelope, offer);
            } else {
                break;
            }
            progress = Progress::Arrivals;
        }
        Ok(progress)
    }

    /// The sender has closed. Its offers can be pulled until it lets go of the link.
    #[cold]
    fn see_end(&mut self, index: usize) -> Result<Progress> {
        let lane = &mut self.lanes[index];
        let (peer, has_gone) = (lane.peer, lane.receiver.inlet().ending().is_some());
        if has_gone {
            return Err(Error::Closed);
        }
        if self.peers.entries[peer.index].silence.is_some() {
            return Ok(Progress::None);
        }
        self.fall_silent(peer, Error::Closed);
        Ok(Progress::Arrivals)
    }

    /// The envelope of the message at which a round has stopped, and its offer if it is one.
    pub(super) fn open_wanted(&mut self) -> Result<(Envelope, Option<Offer>)> {
        let lane = &mut self.lanes[self.turn];
        let is_offer = matches!(lane.receiver.poll()?, Arrival::Offer);
        lane.open(is_offer)
    }

    /// Moves a lane's next message to the unexpected ones.
    #[inline]
    pub(super) fn hold(&mut self, lane: usize, envelope: Envelope, offer: Option<Offer>) -> u32 {
        let lane = &mut self.lanes[lane];
        let body = offer.map_or_else(|| self.held.copy(lane.payload(&envelope)), Body::Offered);
        lane.receiver.release();
        let id = self.held.add(envelope, body);
        self.peers.entries[envelope.peer.index].held_bytes += self.held.messages[id].charge;
        id
    }

    /// Takes a message out of the unexpected queue, but leaves it in its slot.
    #[inline]
    pub(super) fn unqueue(&mut self, id: u32) {
        let message = &self.held.messages[id];
        let entry = &mut self.peers.entries[message.envelope.peer.index];
        entry.held_bytes -= message.charge;
        if entry.held_bytes == 0 && entry.lane.is_none() {
            self.peers.note_departure(message.envelope.peer);
        }
        self.held.queue.remove(id);
    }

    #[inline(never)]
    pub(super) fn take_held(&mut self, id: u32) -> Message {
        self.unqueue(id);
        self.held.messages.remove(id)
    }

    pub(super) fn discard_held(&mut self, id: u32) {
        if let Body::Landing { .. } = self.held.messages[id].body {
            // Its slot is the pull's until that ends.
            self.unqueue(id);
            self.held.messages[id].body = Body::Landing { heir: Some(NOBODY) };
            return;
        }
        let Message { envelope, body, .. } = self.take_held(id);
        match (body, self.peers.entries[envelope.peer.index].lane) {
            (Body::Offered(offer), Some(lane)) => self.lanes[lane].receiver.discard(offer),
            (body, _) => self.held.recycle(body),
        }
    }

    #[inline]
    pub(super) fn start_pull(&mut self, lane: usize, slot: u32, envelope: Envelope, offer: Offer) {
        let operation = &mut self.operations[slot];
        operation.start_moving(&envelope);
        self.lanes[lane].pull(offer, std::mem::take(&mut operation.buffers), slot.into());
        self.pulls += 1;
    }

    /// Has a held offer read where it lies, if it can be. The caller must then take the message.
    pub(super) fn borrow_held(&mut self, id: u32, wait: Wait) -> bool {
        let message = &mut self.held.messages[id];
        let lane = self.peers.entries[message.envelope.peer.index].lane;
        let (Body::Offered(offer), Some(lane)) = (&message.body, lane) else { return false };
        self.lanes[lane]
            .receiver
            .borrow(offer, wait)
            .map(|it| message.body = Body::Lent(it))
            .is_some()
    }

    /// Starts to pull `room` bytes at most of a held offer into the library's memory.
    pub(super) fn start_landing(&mut self, id: u32, room: usize) -> Result<()> {
        let message = &mut self.held.messages[id];
        let (Body::Offered(_), Some(lane)) =
            (&message.body, self.peers.entries[message.envelope.peer.index].lane)
        else {
            return Ok(());
        };
        let landing = self.lanes[lane].landing(message.envelope.len.min(room))?;
        if let Body::Offered(offer) =
            std::mem::replace(&mut message.body, Body::Landing { heir: None })
        {
            self.lanes[lane].pull(offer, landing.into(), FOR_HELD | u64::from(id));
            self.pulls += 1;
        }
        Ok(())
    }

    /// Does a step of each lane's pulls. True if anything has changed.
    pub(super) fn tend_pulls(&mut self) -> bool {
        let (mut has_moved, mut broken) = (false, Vec::new());
        for index in 0..self.lanes.len() + self.retired.len() {
            // A step can end several, and only the first poll after them takes another.
            for _ in 0..TURN {
                let lane = match index.checked_sub(self.lanes.len()) {
                    None => &mut self.lanes[index],
                    Some(index) => &mut self.retired[index],
                };
                let pulling = lane.receiver.poll_pulled();
                has_moved |= !matches!(pulling, Pulling::Nothing);
                let Pulling::Done(pulled) = pulling else { break };
                lane.pulls -= 1;
                let (has_more, peer) = (lane.receiver.has_pulled(), lane.peer);
                if let (Err(error), true) = (&pulled.result, index < self.lanes.len()) {
                    broken.push((peer, error.clone()));
                }
                self.pulls -= 1;
                self.pulled(pulled);
                if !has_more {
                    break;
                }
            }
        }
        self.retired.retain(|lane| lane.pulls > 0);
        // At once, or a receive could pass over the message that was lost.
        broken.into_iter().for_each(|(peer, error)| self.drain_to_end(peer, error));
        has_moved
    }

    fn pulled(&mut self, Pulled { tag, parts, len, result }: Pulled) {
        let slot = tag as u32;
        if tag & FOR_HELD != 0 {
            return self.landed(slot, result.map(|()| parts.into_first()));
        }
        let is_withheld = parts.is_empty() && len > 0;
        self.operations[slot].buffers = parts;
        match result {
            Ok(()) => self.operations.received(slot, len),
            Err(error) if is_withheld => self.operations.fail(slot, error),
            Err(error) => self.lose_match(slot, error),
        }
    }

    fn landed(&mut self, id: u32, outcome: Result<Option<Part>>) {
        let message = &mut self.held.messages[id];
        let Body::Landing { heir } = message.body else { return };
        let (envelope, outcome) =
            (message.envelope, outcome.and_then(|it| it.ok_or(Error::PeerLost)));
        match (heir, outcome) {
            (None, Ok(part)) => message.body = Body::Landed(part),
            (None, Err(_)) => self.lose_held(id),
            (Some(heir), outcome) => {
                self.held.messages.remove(id);
                match outcome {
                    _ if heir == NOBODY => {}
                    Ok(part) => self.operations.deliver(heir, &envelope, &part),
                    Err(error) => self.lose_match(heir, error),
                }
            }
        }
    }

    /// The message that a receive had matched has been lost with its sender. One that names no peer
    /// has its place back.
    fn lose_match(&mut self, slot: u32, error: Error) {
        let operation = &mut self.operations[slot];
        if operation.role != Role::ReceiveAny {
            return self.operations.fail(slot, error);
        }
        operation.wait_again();
        let pattern = self.posted.pattern(slot);
        match self.held.queue.find(&pattern) {
            Some(id) => self.give_held(slot, id),
            None => self.posted.put_back(slot, pattern, operation.serial),
        }
    }

    /// Forgets a held message that can no longer be pulled, but not that it was there.
    fn lose_held(&mut self, id: u32) {
        let gap = self.held.queue.entry(id);
        let peer = self.take_held(id).envelope.peer;
        self.peers.entries[peer.index].gaps.push(gap);
    }

    #[cold]
    pub(super) fn end_lane(&mut self, index: usize, error: Error) {
        if !matches!(error, Error::Empty) {
            return self.retire(index, error);
        }
        // It gave up while connecting. Receives that name it need another way to learn of its end.
        let peer = self.remove_lane(index);
        match self.peers.entries[peer.index].send_failure.clone() {
            Some(error) => self.fall_silent(peer, error),
            None => self.call(peer),
        }
    }

    fn remove_lane(&mut self, index: usize) -> Peer {
        let lane = self.lanes.swap_remove(index);
        if let Some(moved) = self.lanes.get(index) {
            self.peers.entries[moved.peer.index].lane = Some(index);
        }
        let peer = lane.peer;
        self.peers.entries[peer.index].lane = None;
        self.retired.extend(Some(lane).filter(|lane| lane.pulls > 0));
        peer
    }

    /// Ends a lane. Its eager messages can still be received.
    pub(super) fn retire(&mut self, index: usize, error: Error) {
        let peer = self.remove_lane(index);
        if self.peers.entries[peer.index].held_bytes > 0 {
            for id in self.held.all_from(peer) {
                if let Body::Offered(_) = self.held.messages[id].body {
                    self.lose_held(id);
                }
            }
        }
        self.fall_silent(peer, error.clone());
        let entry = &self.peers.entries[peer.index];
        // A link to it fails by itself, after the last receipts.
        if entry.outbound.is_none() && !(entry.awaits_successor && entry.dial.is_some()) {
            self.lose_outbound(peer, error);
        }
    }
}

/// The heir of a message that was discarded while it was landing.
const NOBODY: u32 = u32::MAX;
