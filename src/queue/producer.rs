//! A producer's link: sending items, and learning that they are in the owner's queue.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};
use std::{io, slice};

use super::outgoing::{Outgoing, Receipt, Refused};
use super::stats::{Alarm, Meter, Stage};
use super::{Error, MAX_SLICES, Result};
use crate::Pollable;
use crate::link::{MAX_FETCHED, MAX_FETCHED_BYTES, MIN_BULK, Parts, Sender, SharedBuffer, Waiter};
use crate::sync::Wait;

/// The most submitted items whose receipts have not been taken.
const MAX_SUBMITTED: usize = 65_536;

/// A large item that no consumer has taken.
struct Large {
    serial: u64,
    /// Where its frame begins and ends.
    start: u64,
    end: u64,
    len: usize,
    is_fetched: bool,
}

struct Submitted {
    tag: u64,
    end: u64,
    /// Its serial, while the link has its parts.
    offered: Option<u64>,
    parts: Parts,
}

pub(super) struct Producer {
    pub sender: Sender,
    pub enqueued: u64,
    pub meter: Meter,
    pub full: u64,
    pub alarm: Alarm,
    /// The memory of a large item that is being written in place.
    pub draft: Option<SharedBuffer>,
    larges: VecDeque<Large>,
    submitted: VecDeque<Submitted>,
    /// Up to where the frames are known to be in the owner's queue.
    confirmed: u64,
    /// Up to where the link has been told to find that out.
    sealed: u64,
    queue: String,
}

impl Producer {
    pub fn new(sender: Sender, queue: String) -> Self {
        Self {
            sender,
            enqueued: 0,
            meter: Meter::default(),
            full: 0,
            alarm: Alarm::default(),
            draft: None,
            larges: VecDeque::new(),
            submitted: VecDeque::new(),
            confirmed: 0,
            sealed: 0,
            queue,
        }
    }

    /// False if it has done nothing, as the item needs [`push`](Self::push).
    #[inline(always)]
    pub fn push_plainly(&mut self, item: &[u8]) -> bool {
        let is_sent =
            item.len() < MIN_BULK && !self.meter.is_on && self.sender.send_plainly(0, item);
        self.enqueued += u64::from(is_sent);
        is_sent
    }

    /// Only the device can fail a frame after it has been posted.
    #[inline(always)]
    pub fn count(&mut self, sent: Result<()>) -> Result<()> {
        sent.map(|()| self.enqueued += 1).map_err(|error| match error {
            Error::Device(_) => Error::Unconfirmed(Box::new(error)),
            other => other,
        })
    }

    /// Sends a copy of the concatenation of `slices`.
    pub fn push(&mut self, slices: &[&[u8]], context: &[u8], wait: Wait) -> Result<()> {
        if slices.len() > MAX_SLICES {
            return Err(super::TOO_MANY_SLICES);
        }
        let len = slices.iter().fold(0usize, |sum, slice| sum.saturating_add(slice.len()));
        self.meter.start();
        let sent = if self.make_room(len, context.len(), 1, wait)? {
            self.sender.fill(len, slices.iter().copied());
            self.send_filled(len, context)
        } else {
            let mut draft = self.sender.draft(len)?;
            draft.fill_from(slices.iter().copied());
            self.offer_draft(draft, context)
        };
        self.meter.lap(Stage::Own);
        sent
    }

    /// Waits for room. True if the item is to travel in its frame.
    pub fn make_room(
        &mut self,
        len: usize,
        context_len: usize,
        extents: usize,
        wait: Wait,
    ) -> Result<bool> {
        super::check_lengths(len, context_len)?;
        let is_eager = len + context_len <= self.sender.max_eager();
        if is_eager && self.sender.has_room(len + context_len) {
            return Ok(true);
        }
        self.take_settled();
        let (frame, behind) = match is_eager {
            true => (len + context_len, 0),
            false => (self.sender.offer_len(context_len, extents), self.position_for_large(len)),
        };
        self.meter.lap(Stage::Own);
        let began = Instant::now();
        let reserved = self.sender.reserve_behind(frame, behind, wait);
        self.meter.lap(Stage::Peer);
        self.alarm.check(&self.queue, "room", began);
        self.full += u64::from(matches!(reserved, Err(Error::Full | Error::TimedOut)));
        // The memory that has just come back is the warmest.
        self.take_settled();
        reserved.map(|()| is_eager)
    }

    /// The position that the owner must reach before a large item of `len` bytes may be added.
    fn position_for_large(&self, len: usize) -> u64 {
        let mut total = len;
        let in_the_way = self.larges.iter().rev().zip(2..).find(|(it, count)| {
            total += it.len;
            total > MAX_FETCHED_BYTES || *count > MAX_FETCHED
        });
        in_the_way.map_or(0, |(it, _)| it.end)
    }

    /// Sends the `len` bytes that have been copied into the reserved room.
    fn send_filled(&mut self, len: usize, context: &[u8]) -> Result<()> {
        self.sender.body_mut(len + context.len())[len..].copy_from_slice(context);
        let sent = self.sender.commit(context.len() as u32, len + context.len());
        self.count(sent)
    }

    pub fn offer_draft(&mut self, draft: SharedBuffer, context: &[u8]) -> Result<()> {
        let (start, len) = (self.sender.position(), draft.len());
        let serial = self.sender.offer(context.len() as u32, context, draft.into(), Wait::No);
        self.note_large(serial.map_err(|(error, _)| error)?, start, len);
        Ok(())
    }

    fn note_large(&mut self, serial: u64, start: u64, len: usize) {
        let end = self.sender.position();
        self.larges.push_back(Large { serial, start, end, len, is_fetched: false });
        self.enqueued += 1;
    }

    pub fn submit(&mut self, item: Outgoing, wait: Wait) -> Result<(), Refused> {
        if self.submitted.len() == MAX_SUBMITTED {
            let error = Error::Invalid("65,536 receipts are waiting to be taken");
            return Err(Refused { error, item: Box::new(item) });
        }
        let tag = item.tag;
        let (offered, parts) = self.send_owned(item, wait)?;
        self.submitted.push_back(Submitted { tag, end: self.sender.position(), offered, parts });
        Ok(())
    }

    /// Returns the serial of its offer, or else its parts, which have been copied.
    pub fn send_owned(
        &mut self,
        item: Outgoing,
        wait: Wait,
    ) -> Result<(Option<u64>, Parts), Refused> {
        let refuse = |error, item| Refused { error, item: Box::new(item) };
        self.meter.start();
        let extents = item.parts.len() * item.ranges.as_ref().map_or(1, Vec::len);
        let room = item
            .check()
            .and_then(|len| Ok((len, self.make_room(len, item.context.len(), extents, wait)?)));
        let (len, is_eager) = match room {
            Ok(room) => room,
            Err(error) => return Err(refuse(error, item)),
        };
        let (whole, start, context) = (0..len, self.sender.position(), &item.context);
        let ranges = item.ranges.as_deref().unwrap_or(slice::from_ref(&whole));
        let sent = if is_eager {
            match item.ranges {
                Some(_) => item.parts.gather(ranges, self.sender.body_mut(len)),
                None => self.sender.fill(len, item.parts.iter().map(|part| &**part)),
            }
            match self.send_filled(len, context) {
                Ok(()) => (None, item.parts),
                Err(error) => return Err(refuse(error, item)),
            }
        } else {
            match self.sender.offer_ranges(
                context.len() as u32,
                context,
                item.parts,
                ranges,
                Wait::No,
            ) {
                Ok(serial) => {
                    self.note_large(serial, start, len);
                    (Some(serial), Parts::None)
                }
                Err((error, parts)) => return Err(refuse(error, Outgoing { parts, ..item })),
            }
        };
        self.meter.lap(Stage::Own);
        Ok(sent)
    }

    /// Takes back the memory of large items, and forgets those that have been consumed.
    fn take_settled(&mut self) {
        if self.larges.is_empty() {
            return;
        }
        while let Some(settled) = self.sender.poll_settled() {
            let Some(large) = self.larges.iter_mut().find(|it| it.serial == settled.serial) else {
                continue;
            };
            large.is_fetched = settled.result.is_ok();
            if let Ok(index) = self.submitted.binary_search_by_key(&large.end, |it| it.end) {
                (self.submitted[index].offered, self.submitted[index].parts) =
                    (None, settled.parts);
            }
        }
        let head = self.sender.head();
        while self.larges.pop_front_if(|it| it.is_fetched && it.end <= head).is_some() {}
    }

    /// `Ok(Err(stage))` while it waits for that stage. An error is final.
    fn poll_confirmed(&mut self, end: u64) -> Result<Result<(), Stage>> {
        if self.confirmed >= end {
            return Ok(Ok(()));
        }
        if self.sealed < end {
            // A failure shows below.
            let _ = self.sender.publish();
            self.sender.outlet().seal();
            self.sealed = self.sender.position();
        }
        // Only once the agent has seen the end is all that the owner said known.
        let failure = self.sender.outlet().failure().cloned();
        let landed = self.sender.landed().unwrap_or_else(|_| self.sender.outlet().landed_before());
        self.take_settled();
        // The items behind one that the owner lacks would be lost with it.
        let unfetched = self.larges.iter().find(|it| !it.is_fetched);
        self.confirmed = unfetched.map_or(landed, |it| it.start.min(landed));
        match failure {
            _ if self.confirmed >= end => Ok(Ok(())),
            // The owner has told exactly what it consumed, and discards the rest.
            Some(Error::Closed) => Err(Error::Closed),
            Some(error) => Err(Error::Unconfirmed(Box::new(error))),
            None => Ok(Err(if landed < end { Stage::Link } else { Stage::Peer })),
        }
    }

    /// Waits until the frames before `end` are in the owner's queue.
    pub fn confirm(&mut self, end: u64, wait: Wait) -> Result<()> {
        let (mut waiter, mut began) = (Waiter::new(wait), None);
        self.meter.start();
        let result = loop {
            let stage = match self.poll_confirmed(end) {
                Ok(Err(stage)) => stage,
                other => break other.map(drop),
            };
            began.get_or_insert_with(Instant::now);
            let paused = self.sender.pause(&mut waiter);
            self.meter.lap(stage);
            match paused {
                Ok(()) => {}
                Err(Error::TimedOut) => break Err(Error::TimedOut),
                Err(error) => break Err(Error::Unconfirmed(Box::new(error))),
            }
        };
        self.meter.lap(Stage::Own);
        began.inspect(|&began| self.alarm.check(&self.queue, "delivery", began));
        result
    }

    /// Sends a copy, and waits until it is in the owner's queue.
    pub fn enqueue(&mut self, slices: &[&[u8]], context: &[u8], wait: Wait) -> Result<()> {
        let wait = wait.start();
        self.push(slices, context, wait)?;
        self.confirm(self.sender.position(), wait).map_err(|error| match error {
            Error::TimedOut => Error::Unconfirmed(Box::new(error)),
            other => other,
        })
    }

    /// Waits for the oldest submitted item. `None` if there is none.
    pub fn receipt(&mut self, wait: Wait) -> Result<Option<Receipt>> {
        let Some(end) = self.submitted.front().map(|it| it.end) else { return Ok(None) };
        let result = match self.confirm(end, wait) {
            Err(Error::TimedOut) if wait == Wait::No => return Err(Error::Empty),
            Err(Error::TimedOut) => return Err(Error::TimedOut),
            // Waiting itself has failed, and the link still has the memory.
            Err(error) if self.submitted[0].offered.is_some() => return Err(error),
            result => result,
        };
        Ok(self.submitted.pop_front().map(|it| Receipt { tag: it.tag, parts: it.parts, result }))
    }

    pub fn flush(&mut self, wait: Wait) -> Result<()> {
        if self.sender.is_finished() {
            return self.finish(wait);
        }
        self.confirm(self.sender.position(), wait).map_err(|error| match error {
            Error::Unconfirmed(cause) => *cause,
            other => other,
        })
    }

    pub fn finish(&mut self, wait: Wait) -> Result<()> {
        self.draft = None;
        self.sender.finish(wait)
    }

    /// Finishes, unless that has been tried, within a time that suits what is left to move.
    pub fn close(&mut self) -> Result<()> {
        self.take_settled();
        let unfetched = self.larges.iter().filter(|it| !it.is_fetched).map(|it| it.len as u64);
        let patience = Duration::from_secs(5 + unfetched.sum::<u64>() / 50_000_000);
        self.finish(if self.sender.is_finished() { Wait::No } else { Wait::For(patience) })
    }
}

impl Pollable for Producer {
    fn wake_fd(&mut self) -> io::Result<BorrowedFd<'_>> {
        Ok(self.sender.poller().descriptor()?)
    }

    fn arm(&mut self) -> io::Result<()> {
        self.sender.poller().clear()?;
        self.sender.arm();
        Ok(())
    }
}
