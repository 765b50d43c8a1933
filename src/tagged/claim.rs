//! Looking at a message before receiving it.

use std::fmt;

use super::held::{Body, Message};
use super::operations::{Role, fill};
use super::receive::Found;
use super::{Endpoint, Envelope, Error, Filter, Parts, Report, Result, Ticket};
use crate::link::Discarder;
use crate::sync::Wait;

/// A message that no other receive can take. Receiving it uses the claim up, and dropping the claim
/// discards it.
///
/// ```compile_fail,E0382
/// # use wharfage::tagged::{Claim, Endpoint};
/// fn twice(endpoint: &mut Endpoint, claim: Claim) {
///     endpoint.recv_claimed(claim, &mut [0; 8]).unwrap();
///     claim.discard();
/// }
/// ```
#[must_use = "dropping a claim discards its message"]
pub struct Claim {
    envelope: Envelope,
    /// `None` once it has been received.
    body: Option<Body>,
    /// If the message lies with its sender: the stamp of its lane, and the way to decline it.
    lane: Option<(u32, Discarder)>,
    process: u32,
}

impl Claim {
    /// The message's sender, tag, data and length.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// Drops the message. Its send succeeds.
    pub fn discard(self) {}
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let (Some(Body::Offered(offer)), Some((_, discarder))) = (self.body.take(), &self.lane)
            // In a forked child, the message is still the parent's.
            && self.process == std::process::id()
        {
            discarder.discard(offer);
        }
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Claim").field(&self.envelope).finish()
    }
}

impl Endpoint {
    /// The message that a receive with this filter would take. It stays where it is. A miss is
    /// [`Error::Empty`] with [`Wait::No`], and otherwise [`Error::TimedOut`].
    pub fn peek(&mut self, filter: impl Into<Filter>, wait: impl Into<Wait>) -> Result<Envelope> {
        if let Found::Held(id) = self.find(&filter.into(), wait.into())? {
            return Ok(self.held.messages[id].envelope);
        }
        let (envelope, offer) = self.open_wanted()?;
        // That makes it older than what other peers have sent meanwhile.
        if self.peers.entries[envelope.peer.index].held_bytes < self.options.unexpected {
            self.hold(self.turn, envelope, offer);
        }
        Ok(envelope)
    }

    /// Like [`peek`](Self::peek), but keeps the message for the holder of the claim.
    pub fn claim(&mut self, filter: impl Into<Filter>, wait: impl Into<Wait>) -> Result<Claim> {
        let (filter, wait) = (filter.into(), wait.into().start());
        let id = loop {
            match self.find(&filter, wait)? {
                Found::Held(id) if self.await_landing(id, wait)? => break id,
                Found::Held(_) => {}
                Found::InLane => {
                    let (envelope, offer) = self.open_wanted()?;
                    break self.hold(self.turn, envelope, offer);
                }
            }
        };
        let Message { envelope, body, .. } = self.take_held(id);
        let lane = self.peers.entries[envelope.peer.index].lane.map(|lane| &self.lanes[lane]);
        let lane = lane.filter(|_| matches!(body, Body::Offered(_)));
        let lane = lane.map(|lane| (lane.stamp, lane.receiver.discarder()));
        Ok(Claim { envelope, body: Some(body), lane, process: self.process })
    }

    /// Like [`peek`](Self::peek), but drops the message. Its send succeeds.
    pub fn discard(
        &mut self,
        filter: impl Into<Filter>,
        wait: impl Into<Wait>,
    ) -> Result<Envelope> {
        let id = match self.find(&filter.into(), wait.into())? {
            Found::Held(id) => id,
            Found::InLane => {
                let (envelope, offer) = self.open_wanted()?;
                self.hold(self.turn, envelope, offer)
            }
        };
        let envelope = self.held.messages[id].envelope;
        self.discard_held(id);
        Ok(envelope)
    }

    /// The lane from which a claimed message can be pulled.
    fn lane_of(&mut self, claim: &Claim) -> Result<Option<usize>> {
        let lane = match self.peers.get(claim.envelope.peer) {
            Ok(entry) => entry.lane,
            Err(Error::Closed) => None,
            Err(_) => return Err(Error::Invalid("that claim is another endpoint's")),
        };
        let stamp = claim.lane.as_ref().map(|lane| lane.0);
        Ok(lane.filter(|&lane| Some(self.lanes[lane].stamp) == stamp))
    }

    /// Like [`post_recv`](Self::post_recv), for a claimed message. It is never refused, as the
    /// claim is used up: every failure is in the completion.
    pub fn post_claimed(
        &mut self,
        mut claim: Claim,
        buffers: impl Into<Parts>,
        report: impl Into<Report>,
    ) -> Ticket {
        let (envelope, buffers) = (claim.envelope, buffers.into());
        let ticket = self.operations.open(Role::ReceiveNamed, report.into(), buffers);
        self.operations[ticket.slot].set_envelope(&envelope);
        match self.lane_of(&claim) {
            Ok(lane) => {
                claim.body.take().map_or((), |it| self.give(ticket.slot, envelope, it, lane))
            }
            Err(error) => self.operations.fail(ticket.slot, error),
        }
        ticket
    }

    /// Like [`recv`](Self::recv), for a claimed message. It waits until a large one has moved
    /// or its sender is lost; for a deadline, [post](Self::post_claimed) the receive.
    pub fn recv_claimed(&mut self, mut claim: Claim, buffer: &mut [u8]) -> Result<Envelope> {
        let (envelope, lane) = (claim.envelope, self.lane_of(&claim)?);
        if let (Some(Body::Offered(offer)), Some(lane)) = (&claim.body, lane)
            && let Some(loan) = self.lanes[lane].receiver.borrow(offer, Wait::Forever)
        {
            claim.body = Some(Body::Lent(loan));
        }
        if let Some(payload) = claim.body.as_ref().and_then(Body::bytes) {
            let stored = fill(buffer, payload);
            claim.body.take().into_iter().for_each(|body| self.held.recycle(body));
            return self.conclude(envelope, stored);
        }
        let landing = lane.map(|lane| self.lanes[lane].landing(envelope.len.min(buffer.len())));
        let landing = landing.transpose()?.map_or(Parts::None, Parts::from);
        let ticket = self.post_claimed(claim, landing, Report::on_failure(0));
        let completion = self.wait_for(ticket, Wait::Forever)?;
        fill(buffer, completion.bytes());
        completion.result.map(|()| envelope)
    }
}
