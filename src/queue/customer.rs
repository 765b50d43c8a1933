//! The owner's side of a consumer that has attached: its demands, and what it has not acknowledged.

use std::collections::VecDeque;

use zerocopy::FromBytes;

use super::lanes::{Found, Lanes, TURN};
use super::protocol::{Demand, Label, NUMBER_LEN, Verdict};
use super::{Error, OwnedItem, Result};
use crate::link::{Arrival, Link, Parts, Receiver, Sender};
use crate::sync::Wait;

/// An item that it has been given. A small one is still in the lane's mirror.
struct Given {
    start: u64,
    end: u64,
    len: usize,
    context_len: usize,
    producer: u64,
    large: Option<Box<Large>>,
}

struct Large {
    serial: u64,
    context: Vec<u8>,
    /// Empty while the link has them.
    parts: Parts,
}

/// The answer that it is owed.
struct Answer {
    /// How many more items it may have, and up to which position.
    left: u32,
    limit: u64,
    is_patient: bool,
    is_begun: bool,
    verdict: Option<Verdict>,
}

pub(super) struct Customer {
    pub id: u64,
    sender: Sender,
    demands: Receiver,
    answer: Option<Answer>,
    given: VecDeque<Given>,
    /// Whether its send queue has no room.
    pub is_blocked: bool,
    /// Why it is to go.
    pub failure: Option<Error>,
}

impl Customer {
    pub fn new(id: u64, link: Link) -> Result<Self> {
        let halves =
            link.outlet.zip(link.inlet).ok_or(Error::Protocol("a consumer without lanes"))?;
        let (sender, demands) = (Sender::new(halves.0)?, Receiver::new(halves.1)?);
        Ok(Self {
            id,
            sender,
            demands,
            answer: None,
            given: VecDeque::new(),
            is_blocked: false,
            failure: None,
        })
    }

    /// Reads its demands and acknowledgements. True if it has begun to wait for items.
    pub fn listen(&mut self) -> bool {
        let was_waiting = self.answer.is_some();
        if let Err(error) = self.read_demands() {
            self.fail(error);
        }
        self.take_acknowledgements();
        !was_waiting && self.answer.is_some()
    }

    /// It goes only once its link has ended, when its last position is known.
    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.sender.outlet().hang_up();
    }

    pub fn has_gone(&mut self) -> bool {
        self.sender.outlet().failure().is_some()
    }

    fn read_demands(&mut self) -> Result<()> {
        const MALFORMED: Error = Error::Protocol("a malformed demand");
        // More than a consumer has under way.
        for _ in 0..TURN {
            match self.demands.poll()? {
                Arrival::Message => {}
                Arrival::Nothing => break,
                _ => return Err(Error::PeerLost),
            }
            let demand = Demand::read_from_bytes(self.demands.message()).map_err(|_| MALFORMED)?;
            self.demands.release();
            self.sender.outlet().learn_head(demand.head.get());
            match (&mut self.answer, demand.count.get()) {
                (Some(answer), 0) => answer.is_patient = false,
                (None, 0) => {}
                (None, left) => {
                    // With the longest frame and the verdict, that fits the lane, which is empty.
                    let half = self.sender.outlet().geometry().capacity() as u64 / 2;
                    let (limit, is_patient) =
                        (self.sender.position() + half, demand.is_patient.get() != 0);
                    self.answer =
                        Some(Answer { left, limit, is_patient, is_begun: false, verdict: None });
                }
                (Some(_), _) => return Err(MALFORMED),
            }
        }
        Ok(())
    }

    pub fn take_acknowledgements(&mut self) {
        while let Some(settled) = self.sender.poll_settled() {
            let mut larges = self.given.iter_mut().filter_map(|it| it.large.as_mut());
            if let Some(large) = larges.find(|it| it.serial == settled.serial) {
                large.parts = settled.parts;
            }
        }
        let head = self.sender.head();
        self.given.drain(..self.given.partition_point(|it| it.end <= head));
    }

    /// Changes when it has been read from, or its send queue fills or empties.
    pub fn activity(&self) -> u64 {
        self.demands.head() + u64::from(self.is_blocked)
    }

    pub fn unacknowledged(&self) -> usize {
        self.given.len()
    }

    /// Whether it would take an item now.
    pub fn wants_item(&self) -> bool {
        self.failure.is_none() && self.answer.as_ref().is_some_and(|it| it.verdict.is_none())
    }

    /// Gives it what `found` names, or sets [`is_blocked`](Self::is_blocked). True if that was an item.
    pub fn take(&mut self, found: Found, lanes: &mut Lanes) -> bool {
        let given = match found {
            Found::InLane => {
                let lane = &mut lanes.lanes[lanes.turn];
                let (payload, context) = lane.small();
                self.give_copy(payload, context, lane.producer, false).map(|()| lane.release())
            }
            Found::Held => self.give_held(&mut lanes.held),
            Found::Loss => {
                lanes.losses -= 1;
                self.conclude(Verdict::ProducerLost);
                return false;
            }
            _ => return false,
        };
        match (&given, &mut self.answer) {
            (Ok(()), Some(answer)) => {
                (answer.left, answer.is_begun) = (answer.left - 1, true);
                let is_large = self.given.back().is_some_and(|it| it.large.is_some());
                if answer.left == 0 || is_large || self.sender.position() >= answer.limit {
                    answer.verdict = Some(Verdict::More);
                }
            }
            (Err(Error::Full), _) => self.is_blocked = true,
            (Err(error), _) => self.fail(error.clone()),
            _ => {}
        }
        given.is_ok()
    }

    fn give_copy(
        &mut self,
        payload: &[u8],
        context: &[u8],
        producer: u64,
        is_redelivered: bool,
    ) -> Result<()> {
        let (len, context_len) = (payload.len(), context.len());
        let size = len + context_len + NUMBER_LEN;
        if size > self.sender.max_eager() {
            let mut copy = self.sender.draft(len)?;
            copy.fill_from([payload].into_iter());
            let held = OwnedItem {
                payload: copy.into(),
                context: context.into(),
                producer,
                is_redelivered,
            };
            return self.offer(held).map_err(|(error, _)| error);
        }
        self.sender.reserve(size, Wait::No)?;
        self.sender.fill(size, [payload, context, &producer.to_le_bytes()].into_iter());
        let start = self.sender.position();
        // If the link has failed, the item comes back with the others.
        let _ = self.sender.stage(Label::Item { context_len, is_redelivered }.meta(), size);
        let end = self.sender.position();
        self.given.push_back(Given { start, end, len, context_len, producer, large: None });
        Ok(())
    }

    fn give_held(&mut self, held: &mut VecDeque<OwnedItem>) -> Result<()> {
        let Some(item) = held.pop_front() else { return Ok(()) };
        let given = if item.payload.len() + item.context.len() + NUMBER_LEN
            > self.sender.max_eager()
        {
            self.offer(item)
        } else {
            let copied =
                self.give_copy(&item.payload, &item.context, item.producer, item.is_redelivered);
            copied.map_err(|error| (error, Some(Box::new(item))))
        };
        given.map_err(|(error, item)| {
            item.into_iter().for_each(|item| held.push_front(*item));
            error
        })
    }

    fn offer(&mut self, item: OwnedItem) -> Result<(), (Error, Option<Box<OwnedItem>>)> {
        let OwnedItem { payload, context, producer, is_redelivered } = item;
        let (start, len, context_len) = (self.sender.position(), payload.len(), context.len());
        let note = [&context[..], &producer.to_le_bytes()].concat();
        let meta = Label::Item { context_len, is_redelivered }.meta();
        match self.sender.offer(meta, &note, payload.into(), Wait::No) {
            Ok(serial) => {
                let large = Some(Box::new(Large { serial, context, parts: Parts::None }));
                let end = self.sender.position();
                self.given.push_back(Given { start, end, len, context_len, producer, large });
                Ok(())
            }
            Err((error, parts)) => {
                let held =
                    |payload| Box::new(OwnedItem { payload, context, producer, is_redelivered });
                Err((error, parts.into_first().map(held)))
            }
        }
    }

    pub fn conclude(&mut self, verdict: Verdict) {
        if let Some(answer) = &mut self.answer {
            answer.verdict.get_or_insert(verdict);
        }
    }

    /// Call when there is no item for it. It goes on waiting if it has had none, and is patient.
    pub fn run_dry(&mut self) {
        if self.answer.as_ref().is_some_and(|it| it.is_begun || !it.is_patient) {
            self.conclude(Verdict::More);
        }
    }

    /// Sends what it has been given, and its verdict if there is one.
    pub fn send(&mut self) {
        let sent = match self.answer.as_ref().and_then(|it| it.verdict) {
            Some(verdict) => self.sender.reserve(0, Wait::No).and_then(|()| {
                self.answer = None;
                self.sender.commit(Label::Verdict(verdict).meta(), 0)
            }),
            None => self.sender.publish(),
        };
        match sent {
            Ok(()) => {}
            Err(Error::Full) => self.is_blocked = true,
            Err(error) => self.fail(error),
        }
    }

    /// Has the poller woken by its next demand and, if the stream `is_ending`, its last acknowledgement.
    pub fn arm(&mut self, is_ending: bool) -> Result<()> {
        if self.is_blocked {
            self.sender.arm();
        }
        if let Some(last) = self.given.back().filter(|_| is_ending) {
            self.sender.outlet().arm(last.end);
        }
        self.demands.arm()
    }

    /// Puts what it has not acknowledged ahead of all else. True if it had not closed.
    pub fn give_back(mut self, held: &mut VecDeque<OwnedItem>) -> bool {
        self.take_acknowledgements();
        for given in std::mem::take(&mut self.given).into_iter().rev() {
            let (payload, context) = match given.large {
                Some(large) => (large.parts.into_first(), large.context),
                None => {
                    let body = self.sender.body_at(given.start, given.len + given.context_len);
                    (Some(body[..given.len].to_vec().into()), body[given.len..].into())
                }
            };
            let payload = payload.expect("every offer of a link that has ended has settled");
            held.push_front(OwnedItem {
                payload,
                context,
                producer: given.producer,
                is_redelivered: true,
            });
        }
        !matches!(self.sender.outlet().failure(), Some(Error::Closed))
    }
}
