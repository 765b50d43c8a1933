//! Has both cores copy a large message, where the device is the processor.
//!
//! The receiver READs from the front, and gives the sender one job at a time: to WRITE a piece from
//! the back. A sender that is not in the library leaves the job to its agent, which is slow, so the
//! receiver then asks less often. So it does if jobs are slow, as they are when it reads its buffer
//! between messages.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::task::Poll;
use std::time::{Duration, Instant};

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::control::FromInlet;
use super::imports::Imports;
use super::lane::WORD;
use super::lend::{Lendable, View};
use super::offer::{Extent, ExtentBytes};
use super::receipts::JOB_WORD;
use super::wire::Wire;
use super::{Error, Result};
use crate::memory::copy_piece;
use crate::urma::{
    Context, Jetty, Operation, Order, RemoteJetty, RemoteSegment, Request, Segment, Status,
};

/// Below this, asking costs more than it saves.
pub(super) const MIN_HELPED: usize = 128 << 10;
/// Bounds the time that a job takes from the sender.
pub(super) const MAX_JOB: usize = 4 << 20;
/// How long the receiver waits for a job before it turns to the sender's agent.
const PATIENCE: Duration = Duration::from_micros(200);

/// The first jobs after a pause are slow anyway, as their lines are in the other core's cache.
const MAX_SLOW_JOBS: u32 = 3;

/// Follows the word that holds its number.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Job {
    pub slot: U32,
    /// Where in the message it begins.
    pub start: U64,
    pub into: ExtentBytes,
}

/// Whether a link's two ends copy with their own cores.
pub(super) fn pays(context: &Context, wire: &Wire) -> bool {
    matches!(wire, Wire::Local(_))
        && context.device().is_software()
        && context.limits().max_inline >= size_of::<Job>()
        && context.limits().max_write >= MAX_JOB
        && context.network().is_none_or(|network| !network.is_always_tcp())
}

/// The receiver's record of its jobs.
#[derive(Default)]
pub(super) struct Asker {
    pub jobs: u64,
    /// When the job was given, and when there was nothing else left to do.
    given: Option<Instant>,
    idle_since: Option<Instant>,
    /// How many jobs in a row have taken longer than doing them here would have.
    slow_jobs: u32,
    has_turned_to_agent: bool,
    /// How many messages go without help, now and after the next disappointment.
    pause: u32,
    next_pause: u32,
}

impl Asker {
    /// Whether to ask for help with a message.
    pub fn is_hopeful(&mut self) -> bool {
        self.pause = self.pause.saturating_sub(1);
        self.pause == 0
    }

    pub fn give_job(&mut self) {
        (self.jobs, self.given) = (self.jobs + 1, Some(Instant::now()));
    }

    /// Call when there is nothing to do but wait for the job; `now` if that is to be done asleep.
    pub fn wait(&mut self, now: bool, wire: &Wire) {
        let late = now || self.idle_since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE;
        if late && !std::mem::replace(&mut self.has_turned_to_agent, true) {
            wire.send(&FromInlet::NeedHelp(self.jobs).into());
        }
    }

    /// Whether the job succeeded, once `word` says that it has ended.
    pub fn outcome(&mut self, word: u64) -> Option<bool> {
        if word >> 1 != self.jobs {
            return None;
        }
        let (succeeded, was_late) = (word & 1 != 0, std::mem::take(&mut self.has_turned_to_agent));
        let was_slow = self.given.zip(self.idle_since.take());
        let was_slow = was_slow.is_some_and(|(given, idle)| idle.elapsed() > idle - given);
        self.slow_jobs = if was_slow { self.slow_jobs + 1 } else { 0 };
        if was_late || !succeeded || self.slow_jobs == MAX_SLOW_JOBS {
            self.next_pause = (2 * self.next_pause + 1).min(255);
            (self.pause, self.slow_jobs) = (self.next_pause, 0);
        } else if !was_slow {
            self.next_pause = 0;
        }
        Some(succeeded)
    }
}

/// The sender's jetty. It is the target of the receiver's requests, and does its jobs.
pub(super) struct Helper {
    pub jetty: Jetty,
    pub target: RemoteJetty,
    pub lane: RemoteSegment,
    pub helped_word: usize,
    pub feedback: Segment,
    pub wire: Arc<Wire>,
    pub imports: Imports,
    /// By slot: the segment of each open offer that jobs may name, and its range there.
    pub sources: Vec<Option<(View, usize, usize)>>,
    /// The number of the last job taken, and whether it is under way.
    pub job: u64,
    pub is_busy: bool,
}

impl Helper {
    /// Starts the next job, and reports one that has ended.
    pub fn step(&mut self) -> Result<()> {
        let number = self.feedback.atomic(JOB_WORD)?.load(Acquire);
        if number != self.job && !self.is_busy {
            self.job = number;
            match self.start() {
                Ok(Poll::Pending) => self.is_busy = true,
                ended => self.report(ended.is_ok())?,
            }
        }
        while let Some(completion) = self.jetty.poll_send()? {
            if completion.operation == Operation::Write && completion.tag == 1 {
                self.is_busy = false;
                self.report(completion.status == Status::SUCCESS)?;
            } else {
                // Without the report the receiver would wait for ever.
                completion.check().inspect_err(|_| self.wire.shut_down())?;
            }
        }
        Ok(())
    }

    fn start(&mut self) -> Result<Poll<()>> {
        const BAD: Error = Error::Protocol("a job outside its message");
        let mut job = Job::new_zeroed();
        self.feedback.read(JOB_WORD + WORD, job.as_mut_bytes())?;
        let (into, start) = (Extent::parse(&job.into).ok_or(BAD)?, job.start.get() as usize);
        let source = self.sources.get(job.slot.get() as usize).and_then(Option::as_ref);
        let (view, offset, len) = source.ok_or(BAD)?;
        if into.len > MAX_JOB || start.saturating_add(into.len) > *len {
            return Err(BAD);
        }
        let remote = self.imports.get(&into.segment)?;
        if let Poll::Ready(Some(mut target)) = Lendable::writable(&remote) {
            let from = view.bytes(offset + start, into.len);
            copy_piece(from, target.bytes_mut(into.offset, into.len), *len);
            return Ok(Poll::Ready(()));
        }
        let from = view.segment().range(offset + start..offset + start + into.len);
        self.jetty.post(Request::write(&self.target, from, &remote, into.offset).tag(1))?;
        Ok(Poll::Pending)
    }

    fn report(&mut self, succeeded: bool) -> Result<()> {
        let word = (self.job << 1 | u64::from(succeeded)).to_ne_bytes();
        let request = Request::write(&self.target, &word, &self.lane, self.helped_word);
        Ok(self.jetty.post(request.order(Order::Strong))?)
    }
}
