//! What a send queue keeps alive for the device.

use std::collections::VecDeque;
use std::sync::Arc;

use super::remote::Imported;
use super::segment::Registration;
use super::{
    Buffers, Completion, Operation, Payload, RemoteJetty, RemoteSegment, Request, Segment, Status,
};
use crate::sys::urma::{urma_target_jetty_t, urma_target_seg_t};

/// Handles, each with the number of the last request that names it. A run of requests shares one
/// entry, so posting seldom touches a reference count.
struct Held<T> {
    newest: Option<Arc<T>>,
    newest_until: u64,
    older: VecDeque<(u64, Arc<T>)>,
}

impl<T> Held<T> {
    fn new() -> Self {
        Self { newest: None, newest_until: 0, older: VecDeque::new() }
    }

    #[inline(always)]
    fn hold(&mut self, handle: &Arc<T>, until: u64) {
        if !self.newest.as_ref().is_some_and(|newest| Arc::ptr_eq(newest, handle)) {
            self.switch_to(handle);
        }
        self.newest_until = until;
    }

    #[inline(never)]
    fn switch_to(&mut self, handle: &Arc<T>) {
        if let Some(before) = self.newest.replace(handle.clone()) {
            self.older.push_back((self.newest_until, before));
        }
    }

    #[inline]
    fn release(&mut self, retired: u64) {
        while self.older.pop_front_if(|held| held.0 <= retired).is_some() {}
        if self.newest_until <= retired {
            self.newest = None;
        }
    }
}

#[derive(Clone, Copy)]
struct Posted {
    tag: u64,
    len: u32,
    operation: Operation,
}

/// Requests are numbered from 1. A completion retires its request and all earlier ones.
pub(super) struct InFlight {
    posted: u64,
    retired: u64,
    /// By number, modulo its length, a power of two. Any request may have a failure to report.
    requests: Box<[Posted]>,
    signalled: VecDeque<u64>,
    buffers: VecDeque<(u64, Buffers)>,
    targets: Held<Imported<urma_target_jetty_t>>,
    remotes: Held<Imported<urma_target_seg_t>>,
    segments: Held<Registration>,
}

impl InFlight {
    pub fn new(depth: usize) -> Self {
        let unused = Posted { tag: 0, len: 0, operation: Operation::Send };
        Self {
            posted: 0,
            retired: 0,
            requests: vec![unused; depth.next_power_of_two()].into(),
            signalled: VecDeque::with_capacity(depth),
            buffers: VecDeque::with_capacity(depth),
            targets: Held::new(),
            remotes: Held::new(),
            segments: Held::new(),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        (self.posted - self.retired) as usize
    }

    /// The number of the last request.
    #[inline]
    pub fn posted(&self) -> u64 {
        self.posted
    }

    #[inline]
    pub fn contains(&self, number: u64) -> bool {
        self.retired < number && number <= self.posted
    }

    #[inline(always)]
    fn slot(&mut self, number: u64) -> &mut Posted {
        let mask = self.requests.len() - 1;
        &mut self.requests[number as usize & mask]
    }

    #[inline(always)]
    pub fn push(&mut self, request: &mut Request<'_>, len: usize) {
        let number = self.posted + 1;
        self.targets.hold(&request.target.0, number);
        if let Some((remote, _)) = request.remote {
            self.remotes.hold(&remote.0, number);
        }
        for range in request.ranges() {
            self.segments.hold(&range.segment.0, number);
        }
        if let Payload::Buffers(buffers) = &mut request.payload {
            self.buffers.push_back((number, std::mem::take(buffers)));
        }
        if request.signalled {
            self.signalled.push_back(number);
        }
        *self.slot(number) =
            Posted { tag: request.tag, len: len as u32, operation: request.operation };
        self.posted = number;
    }

    /// Keeps these for as long as the queue runs.
    pub fn pin(&mut self, source: &Segment, target: &RemoteJetty, remote: &RemoteSegment) {
        self.segments.hold(&source.0, u64::MAX);
        self.targets.hold(&target.0, u64::MAX);
        self.remotes.hold(&remote.0, u64::MAX);
    }

    /// Retires the requests up to `number`, which ended with `status`, as far as they have nothing
    /// to report. True if that was all of them.
    #[inline]
    pub fn retire_silent(&mut self, number: u64, status: Status) -> bool {
        let failed = if status == Status::SUCCESS { u64::MAX } else { number };
        let first_to_report = self.signalled.front().map_or(failed, |&next| next.min(failed));
        self.retired = number.min(first_to_report - 1);
        while self.buffers.pop_front_if(|held| held.0 <= self.retired).is_some() {}
        if self.retired == number {
            self.release();
        }
        self.retired == number
    }

    /// Retires the oldest request, given the record of request `number`.
    #[inline]
    pub fn retire_oldest(&mut self, number: u64, status: Status) -> Completion {
        let oldest = self.retired + 1;
        let Posted { tag, len, operation } = *self.slot(oldest);
        self.signalled.pop_front_if(|next| *next == oldest);
        let buffers = self.buffers.pop_front_if(|held| held.0 == oldest);
        let buffers = buffers.map_or(Buffers::None, |held| held.1);
        self.retired = oldest;
        self.release();
        // udma loses records when a poll fails.
        let status = if oldest == number { status } else { Status::FLUSHED };
        let len = if status == Status::SUCCESS { len as usize } else { 0 };
        Completion { tag, operation, status, len, immediate: None, source: None, buffers }
    }

    #[inline]
    fn release(&mut self) {
        self.targets.release(self.retired);
        self.remotes.release(self.retired);
        self.segments.release(self.retired);
    }
}
