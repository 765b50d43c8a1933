//! The items of a queue: the producers' lanes, served in turn, and those that have come back.

use std::collections::VecDeque;
use std::sync::Arc;

use super::protocol::{MALFORMED, is_sound};
use super::{Depth, OwnedItem, Result};
use crate::link::{Arrival, Fetching, Receiver};

/// How many small items a producer delivers before the next one has its turn.
pub(super) const TURN: usize = 64;

pub(super) struct Lane {
    pub receiver: Receiver,
    pub producer: u64,
    /// Whether the owner's application has an item here that others have gone past.
    pub is_pinned: bool,
    _counted: Arc<()>,
}

impl Lane {
    /// Whether a small item is next.
    #[inline(always)]
    pub fn has_small(&mut self) -> bool {
        self.receiver.poll_eager() && is_sound(self.receiver.meta(), self.receiver.place().1)
    }

    /// That item and its context.
    #[inline]
    pub fn small(&self) -> (&[u8], &[u8]) {
        let message = self.receiver.message();
        message.split_at(message.len() - self.receiver.meta() as usize)
    }

    #[inline]
    pub fn release(&mut self) {
        if self.is_pinned { self.receiver.skip() } else { self.receiver.release() }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Found {
    /// A small item, in the lane whose turn it is.
    InLane,
    /// The first of `held`.
    Held,
    /// One of `losses`.
    Loss,
    Nothing,
    /// Nothing yet, but a large item is arriving.
    Fetching,
    /// More of it has arrived, and there is work for the next look.
    Progress,
    /// Every producer has gone.
    End,
}

#[derive(Default)]
pub(super) struct Lanes {
    pub lanes: Vec<Lane>,
    pub turn: usize,
    pub held: VecDeque<OwnedItem>,
    /// The lost producers of which no consumer has been told.
    pub losses: usize,
    pub connected: u64,
    pub lost: u64,
    /// How many more producers must go before the stream can end.
    pub awaited: usize,
    /// Each lane has a clone, so that the agent can count them without the lock.
    pub census: Arc<()>,
}

impl Lanes {
    pub fn add(&mut self, receiver: Receiver) {
        let (producer, _counted) = (self.connected, self.census.clone());
        self.lanes.push(Lane { receiver, producer, is_pinned: false, _counted });
        self.connected += 1;
    }

    /// The lane whose turn it is, if a small item is next there.
    #[inline(always)]
    pub fn continuing(&mut self) -> Option<&mut Lane> {
        let lane = self.lanes.get_mut(self.turn)?;
        lane.has_small().then_some(lane)
    }

    /// Looks at each lane once, starting with the next one.
    #[inline]
    pub fn look(&mut self) -> Found {
        if !self.held.is_empty() {
            return Found::Held;
        }
        let (mut found, mut unseen) = (Found::Nothing, self.lanes.len());
        while unseen > 0 && self.losses == 0 {
            unseen -= 1;
            self.turn = if self.turn + 1 < self.lanes.len() { self.turn + 1 } else { 0 };
            let receiver = &mut self.lanes[self.turn].receiver;
            match receiver.poll() {
                Ok(Arrival::Nothing) => {}
                Ok(Arrival::Message) if is_sound(receiver.meta(), receiver.place().1) => {
                    return Found::InLane;
                }
                other => match self.see_to(other) {
                    Found::Held => return Found::Held,
                    Found::Nothing => {}
                    _ if found == Found::Progress => {}
                    pending => found = pending,
                },
            }
        }
        match found {
            _ if self.losses > 0 => Found::Loss,
            _ if self.lanes.is_empty() && self.awaited == 0 => Found::End,
            found => found,
        }
    }

    #[inline(never)]
    fn see_to(&mut self, arrival: Result<Arrival>) -> Found {
        let was_producer = match arrival.and_then(|arrival| self.fetch(arrival)) {
            Ok(Ok(found)) => return found,
            Ok(Err(was_producer)) => was_producer,
            Err(error) => {
                tracing::info!(%error, "a queue has lost a producer");
                self.losses += 1;
                self.lost += 1;
                true
            }
        };
        // The turn is left just before the lane that followed.
        self.lanes.remove(self.turn);
        self.turn = self.turn.checked_sub(1).unwrap_or(self.lanes.len());
        self.awaited = self.awaited.saturating_sub(was_producer.into());
        Found::Nothing
    }

    /// `Ok(Err(was_producer))` if the lane has ended.
    fn fetch(&mut self, arrival: Arrival) -> Result<Result<Found, bool>> {
        let lane = &mut self.lanes[self.turn];
        let (meta, note_len) = (lane.receiver.meta(), lane.receiver.place().1);
        match arrival {
            Arrival::End => return Ok(Err(true)),
            Arrival::Abandoned => return Ok(Err(false)),
            Arrival::Offer if meta as usize == note_len && is_sound(meta, note_len) => {}
            _ => return Err(MALFORMED),
        }
        let payload = match lane.receiver.fetch()? {
            Fetching::Here(landing) => landing.into(),
            Fetching::Progress => return Ok(Ok(Found::Progress)),
            Fetching::Nothing => return Ok(Ok(Found::Fetching)),
        };
        let (context, producer) = (lane.receiver.message().into(), lane.producer);
        self.held.push_back(OwnedItem { payload, context, producer, is_redelivered: false });
        lane.release();
        if !lane.is_pinned {
            lane.receiver.inlet().report();
        }
        Ok(Ok(Found::Held))
    }

    pub fn arm(&mut self) -> Result<()> {
        self.lanes.iter_mut().try_for_each(|lane| lane.receiver.arm())
    }

    pub fn depth(&self) -> Depth {
        let held = self.held.iter().map(|it| (1, it.payload.len() + it.context.len()));
        let all = self.lanes.iter().map(|lane| lane.receiver.backlog()).chain(held);
        let (items, bytes) =
            all.fold((0, 0usize), |sum, it| (sum.0 + it.0, sum.1.saturating_add(it.1)));
        Depth { items, bytes, unacknowledged: 0 }
    }
}
