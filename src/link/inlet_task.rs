//! The agent's work for an inlet: answering the sender, and fetching for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use super::agent::Pace;
use super::control::{FromInlet, FromOutlet, Protocol, UNEXPECTED};
use super::inlet::{Ending, Shared};
use super::lane::{Geometry, Header, Kind, WORD, frame_size};
use super::offer::{MALFORMED, MAX_OFFER_FRAME, Offer};
use super::{Error, Result};
use crate::sync::lock;
use crate::urma::Segment;

pub(super) struct InletTask {
    shared: Arc<Shared>,
    lane: Segment,
    geometry: Geometry,
    protocol: Protocol,
    /// Whether the sender waits for messages to be fetched.
    fetches: bool,
    pace: Pace,
}

impl InletTask {
    pub fn new(shared: Arc<Shared>, lane: Segment, geometry: Geometry, protocol: Protocol) -> Self {
        Self { shared, lane, geometry, protocol, fetches: false, pace: Pace::default() }
    }

    pub fn mark_ready(&self) {
        self.shared.ready.store(true, Release);
    }

    pub fn end(&self, error: &Error) {
        let error = lock(&self.shared.courier).failure.get_or_insert(error.clone()).clone();
        let was_ready = self.shared.ready.load(Acquire);
        let _ = self.shared.ending.set(if was_ready {
            Ending::Failed(error)
        } else {
            Ending::Abandoned
        });
    }

    /// True if a poll would find something new.
    pub fn handle(&mut self, message: FromOutlet) -> Result<bool> {
        let shared = &self.shared;
        match message {
            FromOutlet::NeedRoom(position) => {
                shared.credit.need(position);
                shared.tell_room_if_needed();
            }
            FromOutlet::NeedReceipts(seen) => {
                lock(&shared.courier).receipts.tell_after(seen, &shared.wire)
            }
            FromOutlet::Fetch { serial, position } => {
                if !self.protocol.fetches_ahead() || !self.geometry.is_framed() {
                    return Err(UNEXPECTED);
                }
                let mut courier = lock(&shared.courier);
                // The application does not pass an offer that the courier does not know.
                if !courier.fetches.knows(serial) {
                    courier.fetches.want(self.offer_at(position)?)?;
                }
                self.fetches = true;
            }
            FromOutlet::Restarted { has_lost_frames } => {
                // A wake-up that failed may have used a receive.
                lock(&shared.courier).restock()?;
                let end = if has_lost_frames { self.end_of_published()? } else { 0 };
                shared.wire.send(&FromInlet::Resume(end).into());
            }
            FromOutlet::Finished if self.geometry.is_framed() => return Err(UNEXPECTED),
            FromOutlet::Finished => return Ok(shared.ending.set(Ending::Finished).is_ok()),
            FromOutlet::Helped => return Ok(true),
        }
        Ok(false)
    }

    /// Returns when to run again.
    pub fn work(&mut self, news: &mut bool) -> Result<Option<Duration>> {
        let mut courier = lock(&self.shared.courier);
        if self.fetches {
            let before = courier.fetches.landed.len();
            let progress = courier.step();
            self.fetches = courier.is_busy();
            *news |= courier.fetches.landed.len() > before || !self.fetches;
            let pause = self.pace.next(progress);
            if self.fetches {
                return Ok(Some(if progress { Duration::ZERO } else { pause }));
            }
        }
        Ok(courier.spares.sweep().into_iter().chain(courier.imports.sweep()).min())
    }

    fn header_at(&self, position: u64) -> Result<Header> {
        Ok(Header::load(self.lane.atomic(self.geometry.offset(position))?))
    }

    fn offer_at(&self, position: u64) -> Result<Offer> {
        let (header, mut body) = (self.header_at(position)?, [0; MAX_OFFER_FRAME]);
        let body = body.get_mut(..header.body_len()).filter(|_| header.is(Kind::Offer));
        let body = body.ok_or(MALFORMED)?;
        self.lane.read(self.geometry.offset(position) + WORD, body)?;
        Ok(Offer::parse(body)?.0)
    }

    /// The sender has stopped, so the lane is not changing.
    fn end_of_published(&self) -> Result<u64> {
        if !self.geometry.is_framed() {
            return Ok(self.lane.atomic(self.geometry.tail_word())?.load(Acquire));
        }
        let head = self.shared.credit.head();
        let mut position = head;
        while position - head < self.geometry.capacity() as u64 {
            match self.header_at(position)? {
                Header(0) => return Ok(position),
                header => position += frame_size(header.body_len()) as u64,
            }
        }
        Err(Error::Protocol("a lane with no end"))
    }
}
