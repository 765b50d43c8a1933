//! What a send queue keeps alive for the device, and what it owes the caller.

use std::collections::VecDeque;
use std::sync::Arc;

use super::loan::{Loans, Progress};
use super::request::{Local, Work};
use super::{
    Access, Buffers, Completion, Context, Operation, RemoteJetty, RemoteSegment, Result, Segment,
    Status,
};
use crate::sys::urma::urma_sge_t;

#[derive(Clone, Copy)]
struct Posted {
    tag: u64,
    len: u32,
    operation: Operation,
}

/// A run of requests that is reported as one.
struct PostedBatch {
    first: u64,
    /// `u64::MAX` while pieces wait to be posted.
    last: u64,
    tag: u64,
    len: usize,
    operation: Operation,
    status: Status,
}

/// Requests are numbered from 1. A completion retires its request and all earlier ones.
pub(super) struct InFlight {
    posted: u64,
    retired: u64,
    /// By number, modulo its length, a power of two. Any request may have a failure to report.
    requests: Box<[Posted]>,
    signalled: VecDeque<u64>,
    buffers: VecDeque<(u64, Buffers)>,
    batches: VecDeque<PostedBatch>,
    /// A word for each of `requests`, into which an atomic fetches.
    fetched: Option<Segment>,
    pub targets: Loans,
    pub remotes: Loans,
    pub segments: Loans,
    progress: Arc<Progress>,
}

impl InFlight {
    pub fn new(depth: usize) -> Self {
        let unused = Posted { tag: 0, len: 0, operation: Operation::Send };
        let progress = Progress::new();
        Self {
            posted: 0,
            retired: 0,
            requests: vec![unused; depth.next_power_of_two()].into(),
            signalled: VecDeque::with_capacity(depth),
            buffers: VecDeque::with_capacity(depth),
            batches: VecDeque::new(),
            fetched: None,
            targets: Loans::new(&progress),
            remotes: Loans::new(&progress),
            segments: Loans::new(&progress),
            progress,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        (self.posted - self.retired) as usize
    }

    /// The number of the last request.
    #[inline(always)]
    pub fn posted(&self) -> u64 {
        self.posted
    }

    #[inline]
    pub fn contains(&self, number: u64) -> bool {
        self.retired < number && number <= self.posted
    }

    /// Whether request `number` has to be reported even if it succeeds.
    pub fn is_signalled(&self, number: u64) -> bool {
        self.signalled.binary_search(&number).is_ok()
    }

    /// Whether the last request has to be reported even if it succeeds.
    pub fn ends_signalled(&self) -> bool {
        self.signalled.back() == Some(&self.posted)
    }

    #[inline(always)]
    fn index(&self, number: u64) -> usize {
        number as usize & (self.requests.len() - 1)
    }

    /// Where the atomic that will be request `number` puts the old value.
    pub fn landing(&mut self, context: &Context, number: u64, len: usize) -> Result<urma_sge_t> {
        let offset = self.index(number) * 8;
        let words = match &mut self.fetched {
            Some(words) => words,
            none => none.insert(Segment::new(context, self.requests.len() * 8, Access::Local)?),
        };
        Ok(words.sge(words.as_ptr().wrapping_add(offset), len))
    }

    /// Notes a request that has started. Its target, remote segment and any single range must be
    /// the selected ones.
    #[inline(always)]
    pub fn push(&mut self, request: &Work<'_>, len: usize) {
        let number = self.posted + 1;
        self.prepare(request, len);
        if let Local::Ranges(ranges) = request.local {
            for range in ranges {
                self.segments.select(&range.segment.0.handle);
                self.segments.selected().stamp(number);
            }
        }
        self.confirm(number, request.signalled);
    }

    /// The part of [`push`](Self::push) that may come before the request starts.
    #[inline(always)]
    pub fn prepare(&mut self, request: &Work<'_>, len: usize) {
        let number = self.posted + 1;
        let slot = self.requests.as_mut_ptr().wrapping_add(self.index(number));
        self.stamp(request.local, request.remote.is_some(), number);
        // SAFETY: the length is a power of two, so the index is below it.
        unsafe {
            *slot = Posted { tag: request.tag, len: len as u32, operation: request.operation }
        };
    }

    /// Keeps the selected handles that a request names until request `number` is retired.
    #[inline(always)]
    pub fn stamp(&self, local: Local<'_>, has_remote: bool, number: u64) {
        // Where loads may not pass stores, as on many virtual machines, these are best made first.
        let [target, remote, segment] =
            [self.targets.selected(), self.remotes.selected(), self.segments.selected()];
        target.stamp(number);
        if has_remote {
            remote.stamp(number);
        }
        if let Local::Range(_) = local {
            segment.stamp(number);
        }
    }

    /// The rest of [`push`](Self::push), for a request with no more than one range.
    #[inline(always)]
    pub fn confirm(&mut self, number: u64, is_signalled: bool) {
        self.posted = number;
        if is_signalled {
            self.signalled.push_back(number);
        }
    }

    /// Keeps the buffers of the last request.
    #[inline]
    pub fn keep(&mut self, buffers: Buffers) {
        self.buffers.push_back((self.posted, buffers));
    }

    /// Has the next requests, up to [`close_batch`](Self::close_batch), reported as one.
    pub fn open_batch(&mut self, tag: u64, operation: Operation, len: usize) {
        let (first, last, status) = (self.posted + 1, u64::MAX, Status::SUCCESS);
        self.batches.push_back(PostedBatch { first, last, tag, len, operation, status });
    }

    /// Notes that pieces between the selected handles have started.
    pub fn push_pieces(&mut self, count: usize) {
        if count > 0 {
            self.posted += count as u64;
            for loans in [&mut self.targets, &mut self.remotes, &mut self.segments] {
                loans.selected().stamp(self.posted);
            }
        }
    }

    /// Ends the open batch with the last request, or forgets it if it has none.
    pub fn close_batch(&mut self) {
        if self.batches.pop_back_if(|batch| batch.first > self.posted).is_none() {
            self.batches.back_mut().expect("a batch is open").last = self.posted;
            self.signalled.push_back(self.posted);
        }
    }

    /// Ends the open batch with a request that stands for the pieces never posted.
    pub fn cut_batch_short(&mut self) {
        self.posted += 1;
        self.close_batch();
    }

    pub fn has_open_batch_failed(&self) -> bool {
        self.batches.back().is_some_and(|batch| batch.status != Status::SUCCESS)
    }

    /// Keeps these for as long as the queue runs.
    pub fn pin(&mut self, source: &Segment, target: &RemoteJetty, remote: &RemoteSegment) {
        self.segments.select(&source.0.handle);
        self.targets.select(&target.0.handle);
        self.remotes.select(&remote.0.handle);
        for loans in [&mut self.targets, &mut self.remotes, &mut self.segments] {
            loans.selected().stamp(Progress::ENDED);
            loans.deselect();
        }
    }

    /// Retires the requests up to `number`, which ended with `status`, as far as they have nothing
    /// to report. True if that was all of them.
    #[inline(always)]
    pub fn retire_silent(&mut self, number: u64, status: Status) -> bool {
        let failed = if status == Status::SUCCESS { u64::MAX } else { number };
        let first_to_report = self.signalled.front().map_or(failed, |&next| next.min(failed));
        self.retired = number.min(first_to_report - 1);
        while self.buffers.front().is_some_and(|held| held.0 <= self.retired) {
            self.take_oldest_buffers();
        }
        if self.retired == number {
            self.progress.advance(number);
        }
        self.retired == number
    }

    /// Retires the oldest request, given the record of request `number`. `None` for a piece that is
    /// not the last of its batch.
    #[inline(always)]
    pub fn retire_oldest(&mut self, number: u64, status: Status) -> Option<Completion> {
        let oldest = self.retired + 1;
        self.signalled.pop_front_if(|next| *next == oldest);
        self.retired = oldest;
        self.progress.advance(oldest);
        // udma loses records when a poll fails.
        let mut status = if oldest == number { status } else { Status::FLUSHED };
        let (tag, operation, len) = match self.batches.front_mut() {
            Some(batch) if batch.first <= oldest => {
                if batch.status == Status::SUCCESS {
                    batch.status = status;
                }
                let batch = self.batches.pop_front_if(|batch| batch.last == oldest)?;
                status = batch.status;
                (batch.tag, batch.operation, batch.len)
            }
            _ => {
                let Posted { tag, len, operation } = self.requests[self.index(oldest)];
                (tag, operation, len as usize)
            }
        };
        let buffers = match self.buffers.front() {
            Some(held) if held.0 == oldest => self.take_oldest_buffers(),
            _ => Buffers::None,
        };
        let succeeded = status == Status::SUCCESS;
        Some(Completion {
            tag,
            operation,
            status,
            len: if succeeded { len } else { 0 },
            previous: (succeeded && operation.is_atomic()).then(|| self.fetched_by(oldest, len)),
            immediate: None,
            source: None,
            destination: None,
            buffers,
        })
    }

    #[inline(always)]
    fn take_oldest_buffers(&mut self) -> Buffers {
        self.buffers.pop_front().map_or(Buffers::None, |held| held.1)
    }

    fn fetched_by(&self, number: u64, len: usize) -> u64 {
        let (words, mut bytes) = (self.fetched.as_ref().expect("an atomic was posted"), [0; 8]);
        words.read(self.index(number) * 8, &mut bytes[..len]).expect("each request has a word");
        u64::from_le_bytes(bytes)
    }
}

/// A queue that cannot be shown stopped forgets this instead.
impl Drop for InFlight {
    fn drop(&mut self) {
        self.progress.advance(Progress::ENDED);
    }
}
