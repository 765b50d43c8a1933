//! What a send queue keeps alive for the device.

use std::collections::VecDeque;
use std::sync::Arc;

use super::remote::Imported;
use super::segment::Registration;
use super::{Buffers, Completion, Operation, RemoteJetty, RemoteSegment, Request, Segment, Status};
use crate::sys::urma::{urma_target_jetty_t, urma_target_seg_t};

/// Handles, each with the number of the last request that names it. A run of requests shares one
/// entry, so posting seldom touches a reference count.
struct Held<T>(VecDeque<(u64, Arc<T>)>);

impl<T> Held<T> {
    #[inline]
    fn hold(&mut self, handle: &Arc<T>, until: u64) {
        match self.0.back_mut() {
            Some(last) if Arc::ptr_eq(&last.1, handle) => last.0 = until,
            _ => self.0.push_back((until, handle.clone())),
        }
    }

    #[inline]
    fn release(&mut self, retired: u64) {
        while self.0.pop_front_if(|held| held.0 <= retired).is_some() {}
    }
}

struct Posted {
    tag: u64,
    len: u32,
    operation: Operation,
    signalled: bool,
    buffers: Buffers,
}

/// Requests are numbered from 1. A completion retires its request and all earlier ones.
pub(super) struct InFlight {
    retired: u64,
    requests: VecDeque<Posted>,
    targets: Held<Imported<urma_target_jetty_t>>,
    remotes: Held<Imported<urma_target_seg_t>>,
    segments: Held<Registration>,
}

impl InFlight {
    pub fn new(depth: usize) -> Self {
        Self {
            retired: 0,
            requests: VecDeque::with_capacity(depth),
            targets: Held(VecDeque::new()),
            remotes: Held(VecDeque::new()),
            segments: Held(VecDeque::new()),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.requests.len()
    }

    /// The number of the last request.
    #[inline]
    pub fn posted(&self) -> u64 {
        self.retired + self.len() as u64
    }

    #[inline]
    pub fn contains(&self, number: u64) -> bool {
        self.retired < number && number <= self.posted()
    }

    #[inline(always)]
    pub fn push(&mut self, request: &mut Request<'_>, len: usize) {
        let number = self.posted() + 1;
        self.targets.hold(&request.target.0, number);
        if let Some((remote, _)) = request.remote {
            self.remotes.hold(&remote.0, number);
        }
        for range in request.ranges() {
            self.segments.hold(&range.segment.0, number);
        }
        let Request { tag, operation, signalled, .. } = *request;
        let buffers = request.take_buffers();
        self.requests.push_back(Posted { tag, len: len as u32, operation, signalled, buffers });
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
        while self.retired < number
            && (self.retired + 1 < number || status == Status::SUCCESS)
            && self.requests.pop_front_if(|request| !request.signalled).is_some()
        {
            self.retired += 1;
        }
        self.release();
        self.retired == number
    }

    /// Retires the oldest request, given the record of request `number`.
    #[inline]
    pub fn retire_oldest(&mut self, number: u64, status: Status) -> Option<Completion> {
        let Posted { tag, len, operation, buffers, .. } = self.requests.pop_front()?;
        self.retired += 1;
        self.release();
        // udma loses records when a poll fails.
        let status = if self.retired == number { status } else { Status::FLUSHED };
        let len = if status == Status::SUCCESS { len as usize } else { 0 };
        Some(Completion { tag, operation, status, len, immediate: None, source: None, buffers })
    }

    #[inline]
    fn release(&mut self) {
        self.targets.release(self.retired);
        self.remotes.release(self.retired);
        self.segments.release(self.retired);
    }
}
