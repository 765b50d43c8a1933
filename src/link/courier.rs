//! The receiver's jetty: it reports to the sender, takes wake-ups, and pulls large messages.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::task::Poll;
use std::time::Instant;

use zerocopy::IntoBytes;

use super::agent::MAX_RETRIES;
use super::buffer::{Part, Parts};
use super::control::Port;
use super::fetch::Fetches;
use super::help::{self, Asker, Job};
use super::imports::Imports;
use super::lane::{Geometry, WORD};
use super::offer::{Extent, Offer};
use super::pull::{Piece, Pull, Pulled, was_distant};
use super::receipts::{JOB_WORD, Receipts};
use super::spares::Spares;
use super::wire::Wire;
use super::{Error, Result};
use crate::memory::copy_piece;
use crate::urma::{
    self, Access, Buffers, Context, Jetty, Jfce, Operation, Order, QueueOptions, RemoteJetty,
    RemoteSegment, Request, Segment, Status,
};

/// How much one step pulls, so that deadlines hold and other links get their turn. The software
/// device does a READ within its post, so the bytes in flight bound a step.
const STEP: usize = 2 << 20;
/// A piece that is copied on from the cache, or that shares a message with the sender's jobs.
const SHORT_PIECE: usize = 256 << 10;
/// A piece that comes through the reserve, when no memory can be registered.
const RESERVE_PIECE: usize = 16 << 10;
const SEND_DEPTH: usize = 32;
/// The sender has two wake-ups in flight at most; the rest is to spare.
const WAKE_UPS: usize = 4;

pub(super) struct Courier {
    // First, so that the device has stopped before any part is freed.
    jetty: Jetty,
    depth: usize,
    context: Context,
    target: RemoteJetty,
    feedback: RemoteSegment,
    wire: Arc<Wire>,
    /// Oldest first. Those before `first_uncut` are wholly in pieces.
    pulls: VecDeque<Pull>,
    first_number: u64,
    first_uncut: usize,
    in_flight: VecDeque<Piece>,
    to_post: VecDeque<Piece>,
    pub done: VecDeque<Pulled>,
    pub fetches: Fetches,
    pub receipts: Receipts,
    /// Where the sender reports on its jobs, if it is to have any.
    helped: Option<(Segment, usize)>,
    job: Option<Piece>,
    asker: Asker,
    failures: u32,
    pub failure: Option<Error>,
    /// Whether completions have been lost, and what the device may therefore still write.
    is_blind: bool,
    withheld: Vec<Parts>,
    pub imports: Imports,
    pub spares: Arc<Spares>,
    /// It is never swept.
    reserve: Arc<Spares>,
}

impl Courier {
    pub fn jetty(jfce: &Jfce) -> Result<Jetty> {
        let mut config = QueueOptions::new(jfce.context());
        config.send_depth = config.send_depth.min(SEND_DEPTH);
        config.receive_depth = config.receive_depth.min(WAKE_UPS);
        config.inline = config.inline.min(size_of::<Job>());
        (config.send_pieces, config.receive_pieces) = (1, 1);
        let mut jetty = Jetty::with_options(jfce, &config)?;
        restock(&mut jetty)?;
        Ok(jetty)
    }

    pub fn new(
        jetty: Jetty,
        sender: &Port,
        wire: &Arc<Wire>,
        lane: &Segment,
        geometry: Geometry,
    ) -> Result<Self> {
        let context = jetty.send_jfc().jfce().context().clone();
        Ok(Self {
            jetty,
            depth: QueueOptions::new(&context).send_depth.min(SEND_DEPTH),
            target: context.import_jetty(&sender.jetty)?,
            feedback: context.import_segment(&sender.segment)?,
            wire: wire.clone(),
            pulls: VecDeque::new(),
            first_number: 0,
            first_uncut: 0,
            in_flight: VecDeque::new(),
            to_post: VecDeque::new(),
            done: VecDeque::new(),
            fetches: Fetches::default(),
            receipts: Receipts::default(),
            helped: help::pays(&context, wire).then(|| (lane.clone(), geometry.helped_word())),
            job: None,
            asker: Asker::default(),
            failures: 0,
            failure: None,
            is_blind: false,
            withheld: Vec::new(),
            imports: Imports::new(&context, wire.task()),
            spares: Spares::new(&context, Access::ReadWrite, wire.task()),
            reserve: Spares::new(&context, Access::Local, wire.task()),
            context,
        })
    }

    /// Registers the memory that lets a pull go on when no more can be registered.
    pub fn lay_in_reserve(&mut self) -> Result<()> {
        self.reserve.take(RESERVE_PIECE).map(drop)
    }

    /// Gives a piece somewhere to land, and shortens it if need be.
    fn find_bounce(&mut self, piece: &mut Piece) -> Result<()> {
        let bounce = self.spares.take(SHORT_PIECE).or_else(|_| self.reserve.take(RESERVE_PIECE))?;
        if let Some(rest) = piece.split_off(bounce.len()) {
            self.to_post.push_front(rest);
        }
        piece.bounce = Some(bounce);
        Ok(())
    }

    /// Replaces the receives that wake-ups have used.
    pub fn restock(&mut self) -> Result<()> {
        restock(&mut self.jetty)
    }

    /// Has the next wake-up, and the next piece of a pull, raise an event.
    pub fn arm(&mut self) -> Result<()> {
        self.restock()?;
        // The completion of a report would raise an event at every arming. A step takes the others.
        if self.in_flight.is_empty() {
            self.reap();
        }
        if self.job.is_some() {
            self.asker.wait(true, &self.wire);
        }
        // Also while there is no pull, since the last look before the sleep may begin one.
        Ok(self.jetty.arm()?)
    }

    /// Writes a word to the sender. It may be lost: a sender that needs it asks on the socket.
    pub fn report(&mut self, offset: usize, word: u64) {
        if self.jetty.in_flight() == self.depth {
            self.reap();
        }
        let _ = self.write(offset, &word.to_ne_bytes());
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let request = Request::write(&self.target, bytes, &self.feedback, offset);
        Ok(self.jetty.post(request.order(Order::Strong).unsignalled())?)
    }

    /// Tells the sender that its offer has been dealt with.
    pub fn acknowledge(&mut self, slot: u16) {
        let (word, offset) = self.receipts.issue(slot, &self.wire);
        self.report(offset, word);
    }

    pub fn pull(&mut self, mut offer: Offer, parts: Parts, tag: Option<u64>) {
        offer.helps &= self.helped.is_some() && tag.is_some();
        let is_mapped =
            |it: &Extent| matches!(self.imports.readable(&it.segment), Poll::Ready(Some(_)));
        let has_vector = parts.iter().any(|part| matches!(part, Part::Vec(_)));
        let registers = has_vector && !offer.extents.iter().all(is_mapped);
        let mut pull = Pull::new(offer, parts, tag, registers.then_some(&self.context));
        pull.offer.helps = pull.suits_help(&self.context) && self.asker.is_hopeful();
        self.pulls.push_back(pull);
    }

    pub fn is_busy(&self) -> bool {
        !self.pulls.is_empty() || (self.failure.is_none() && self.fetches.is_pending())
    }

    /// Does a bounded piece of pulling. True if anything has changed.
    pub fn step(&mut self) -> bool {
        let has_copied = self.failure.is_none()
            && self.request_pieces().unwrap_or_else(|error| {
                self.fail(error);
                false
            });
        let was_full = self.jetty.in_flight() == self.depth;
        let mut progress = has_copied | self.reap() | self.see_to_job() | self.retire();
        // No event follows room that reports have left, and pieces may be waiting for it.
        progress |= was_full && self.jetty.in_flight() < self.depth;
        if !progress && self.job.is_some() && self.in_flight.is_empty() {
            self.asker.wait(false, &self.wire);
        }
        progress
    }

    /// Ends the link, as the sender would otherwise wait for ever.
    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.wire.shut_down();
    }

    fn pull_of(&mut self, piece: &Piece) -> &mut Pull {
        &mut self.pulls[(piece.pull - self.first_number) as usize]
    }

    /// Does without a READ if the device has mapped the piece's source. True if so.
    fn copy_mapped(&mut self, piece: &Piece) -> bool {
        let pull = &mut self.pulls[(piece.pull - self.first_number) as usize];
        if pull.leases.leased(piece.part).is_some() {
            return false;
        }
        let Extent { segment, offset, len } = &piece.from;
        let Poll::Ready(Some(mut source)) = self.imports.readable(segment) else { return false };
        let into = pull.parts[piece.part].range_mut(piece.offset, *len);
        let start = Instant::now();
        copy_piece(source.bytes(*offset, *len), into, pull.len);
        if was_distant(*len, pull.len, start.elapsed()) {
            source.claim_lines(*offset, *len);
        }
        pull.missing -= len;
        true
    }

    /// True if it has copied any itself.
    fn request_pieces(&mut self) -> Result<bool> {
        let mut has_copied = false;
        let mut bytes: usize = self.in_flight.iter().map(|piece| piece.from.len).sum();
        while bytes < STEP
            && self.failure.is_none()
            && let Some(mut piece) = self.next_piece()?
        {
            if self.copy_mapped(&piece) {
                (bytes, has_copied) = (bytes + piece.from.len, true);
                // The sender can use its buffer again while the next is copied.
                self.retire();
                continue;
            }
            let pull = &self.pulls[(piece.pull - self.first_number) as usize];
            if piece.bounce.is_none()
                && pull.registered(piece.part, &self.context).is_none()
                && let Err(error) = self.find_bounce(&mut piece)
            {
                // The reserve is with a piece in flight, or with one that is to be posted again.
                let is_lent = |other: &Piece| other.bounce.is_some();
                if !self.in_flight.iter().chain(&self.to_post).any(is_lent) {
                    return Err(error);
                }
                self.to_post.push_back(piece);
                if self.in_flight.is_empty() {
                    continue;
                }
                break;
            }
            let (source, len) = (self.imports.get(&piece.from.segment)?, piece.from.len);
            let pull = &self.pulls[(piece.pull - self.first_number) as usize];
            let (buffer, offset) = match &piece.bounce {
                Some(bounce) => (bounce.registered_on(&self.context, true), 0),
                None => (pull.registered(piece.part, &self.context), piece.offset),
            };
            let into = buffer.expect("it has been looked for").range(offset, len);
            match self.jetty.post(Request::read(&self.target, into, &source, piece.from.offset)) {
                Err(urma::Refused { error: urma::Error::Full, .. }) => {
                    self.to_post.push_front(piece);
                    break;
                }
                posted => posted?,
            }
            bytes += len;
            self.in_flight.push_back(piece);
        }
        Ok(has_copied)
    }

    fn next_piece(&mut self) -> Result<Option<Piece>> {
        self.see_to_job();
        if let Some(piece) = self.to_post.pop_front() {
            return Ok(Some(piece));
        }
        loop {
            if self.first_uncut == self.pulls.len() {
                let Some(offer) = self.fetches.wanted.pop_front() else { return Ok(None) };
                let landing = self.spares.take(offer.len)?;
                self.pull(offer, landing.into(), None);
            }
            let (number, has_room) = (
                self.first_number + self.first_uncut as u64,
                self.jetty.in_flight() + 3 <= self.depth,
            );
            let pull = &mut self.pulls[self.first_uncut];
            if pull.offer.helps
                && has_room
                && self.job.is_none()
                && let Some((piece, job)) = pull.cut_job(number, &self.context)
            {
                self.job = Some(piece);
                self.asker.give_job();
                self.write(JOB_WORD + WORD, job.as_bytes())?;
                self.write(JOB_WORD, &self.asker.jobs.to_ne_bytes())?;
                continue;
            }
            let (limit, helps) = (self.context.limits().max_read, pull.offer.helps);
            let longest = |direct| limit.min(if direct && !helps { STEP / 2 } else { SHORT_PIECE });
            match pull.cut(number, &self.context, longest) {
                None => self.first_uncut += 1,
                piece => return Ok(piece),
            }
        }
    }

    /// True if the sender has ended its job.
    fn see_to_job(&mut self) -> bool {
        let (Some(_), Some((lane, offset))) = (&self.job, &self.helped) else { return false };
        let word = lane.atomic(*offset).map_or(0, |word| word.load(Acquire));
        let Some(succeeded) = self.asker.outcome(word) else { return false };
        match self.job.take() {
            Some(piece) if succeeded => self.pull_of(&piece).missing -= piece.from.len,
            failed => self.to_post.extend(failed),
        }
        true
    }

    /// Takes completions. True if any was a piece's.
    fn reap(&mut self) -> bool {
        let mut any = false;
        while !self.is_blind {
            let status = match self.jetty.poll_send() {
                Ok(Some(completion)) if completion.operation == Operation::Read => {
                    completion.status
                }
                // That may have been the job, which the sender would then never do.
                Ok(Some(write)) if write.status != Status::SUCCESS && self.job.is_some() => {
                    self.fail(urma::Error::Failed(write.status).into());
                    continue;
                }
                Ok(Some(_)) => continue,
                Ok(None) => break,
                Err(error) => {
                    self.is_blind = true;
                    self.fail(error.into());
                    break;
                }
            };
            let Some(piece) = self.in_flight.pop_front() else { continue };
            any = true;
            if status == Status::SUCCESS {
                self.failures = 0;
                let (pull, len) = (self.pull_of(&piece), piece.from.len);
                if let Some(bounce) = &piece.bounce {
                    let into = &mut pull.parts[piece.part][piece.offset..][..len];
                    copy_piece(&bounce[..len], into, pull.len);
                }
                pull.missing -= len;
                continue;
            }
            self.to_post.push_back(piece);
            self.failures += 1;
            if self.failures > MAX_RETRIES {
                self.fail(match status {
                    // The sender has taken its memory away, or is gone.
                    Status::NO_ANSWER | Status::REMOTE_ACCESS => Error::PeerLost,
                    status => urma::Error::Failed(status).into(),
                });
            }
        }
        any
    }

    /// Ends the pulls that are whole, in order, and after a failure all that the device is done with.
    fn retire(&mut self) -> bool {
        let has_stopped = self.failure.is_some() && (self.in_flight.is_empty() || self.is_blind);
        let (first, mut is_broken) = (self.first_number, false);
        while let Some(mut pull) = self.pulls.pop_front_if(|pull| pull.missing == 0 || has_stopped)
        {
            // Before the receipt, which may take completions and look their pulls up.
            let number = self.first_number;
            self.first_number += 1;
            self.first_uncut = self.first_uncut.saturating_sub(1);
            is_broken |= pull.missing > 0;
            pull.leases.end(&mut pull.parts);
            if !is_broken {
                self.acknowledge(pull.offer.slot);
            } else if self.is_blind {
                self.withheld.push(std::mem::take(&mut pull.parts));
            } else if self.job.take_if(|job| job.pull == number).is_some() {
                pull.parts.iter_mut().for_each(Part::move_out_of_reach);
            }
            let result = self.failure.clone().filter(|_| is_broken).map_or(Ok(()), Err);
            match (pull.tag, pull.parts) {
                (Some(tag), parts) => {
                    self.done.push_back(Pulled { tag, parts, len: pull.len, result })
                }
                (None, Parts::One(Part::Shared(landing))) if !is_broken => {
                    self.fetches.landed.push_back(landing)
                }
                (None, _) => {}
            }
        }
        if has_stopped {
            self.job = None;
        }
        self.first_number > first
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.pulls
            .iter_mut()
            .map(|pull| &mut pull.parts)
            .chain(&mut self.withheld)
            .for_each(Parts::retire);
    }
}

fn restock(jetty: &mut Jetty) -> Result<()> {
    while jetty.poll_recv()?.is_some() {}
    while jetty.jfr().room() > 0 {
        jetty.post_recv(0, Buffers::None)?;
    }
    Ok(())
}
