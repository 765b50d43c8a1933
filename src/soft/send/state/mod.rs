//! A send queue's requests, from post to poll. They start and complete in the order posted.

mod track;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use self::track::Track;
use super::SendQueue;
use super::carriers::{Carriers, Ticket};
use crate::soft::fifo::Fifo;
use crate::soft::neighbour::Neighbour;
use crate::soft::object::SUCCESS;
use crate::soft::request::{Plan, Request, Stored};
use crate::soft::ring::Record;
use crate::soft::shortcut::Shortcuts;
use crate::soft::status::{FLUSHED, NO_ANSWER, NO_RESOURCES, OK};
use crate::soft::stream::Outgoing;
use crate::soft::window::Window;
use crate::sys::urma::{wr_flag::*, *};

/// How long a polling sender leaves a message to a receiver that may be polling too, before it
/// wakes that receiver's service thread.
const PATIENCE: Duration = Duration::from_micros(50);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Ready,
    Suspended,
    /// In the error state; `drained` once the marker was polled.
    Stopped {
        drained: bool,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Outcome {
    /// How many requests had been posted, this one included.
    pub number: u64,
    pub user_ctx: u64,
    pub len: u32,
    pub status: urma_cr_status,
}

impl Outcome {
    #[inline(always)]
    pub fn of(request: &Request<'_>, number: u64, status: urma_cr_status) -> Self {
        Self { number, user_ctx: request.user_ctx, len: request.len as u32, status }
    }

    fn marker(status: urma_cr_status) -> Self {
        Self { number: 0, user_ctx: 0, len: 0, status }
    }
}

#[derive(Clone, Copy)]
struct Started {
    outcome: Outcome,
    /// [`SIGNALLED`] or 0. A narrower field would have each entry built on the stack, and copied.
    signalled: u64,
    awaits: Option<Ticket>,
}

/// What starting a request came to.
type Start = (urma_cr_status, Option<Ticket>);

/// Keeps the copying out of the code that posts messages.
#[inline(never)]
fn transfer(request: &Request<'_>, window: &Window) -> Option<urma_cr_status> {
    request.transfer(window)
}

/// The latest request on a stream, and the latest on any other stream than that.
#[derive(Default)]
struct Streamed {
    peer: usize,
    number: u64,
    on_another: u64,
}

impl Streamed {
    fn note(&mut self, peer: usize, number: u64) {
        if self.peer != peer {
            (self.peer, self.on_another) = (peer, self.number);
        }
        self.number = number;
    }

    fn apart_from(&self, peer: Option<usize>) -> u64 {
        if peer == Some(self.peer) { self.on_another } else { self.number }
    }
}

/// The numbers of the latest requests that land after their start, and so can be overtaken.
#[derive(Default)]
struct Latest {
    send: u64,
    message: u64,
    /// A READ or atomic, whose result a later request may take as its source.
    fetch: u64,
    streamed: Streamed,
    streamed_on_this_host: Streamed,
}

pub(super) struct State {
    pub mode: Mode,
    /// Ready, with nothing waiting or started. The shortcuts hold only while this does.
    pub direct: bool,
    shortcuts: Shortcuts,
    track: Option<Track>,
    posted: u64,
    pub retired: u64,
    /// The address of the handle that an RC jetty is bound to, or 0.
    pub bound: usize,
    latest: Latest,
    pub waiting: VecDeque<Stored>,
    started: Fifo<Started>,
    pub done: Fifo<Outcome>,
    carriers: Carriers,
    /// The request for which polls have been waiting, and since when.
    overdue: Option<(u64, Instant)>,
    /// The oldest request in flight at the watchdog's last tick.
    oldest_at_tick: Option<u64>,
    /// Within a tick, a peer whose answers are no longer awaited.
    silent: usize,
    /// How many more bytes of waiting requests may be started now.
    pub budget: u64,
}

impl State {
    pub fn new(depth: usize) -> io::Result<Self> {
        Ok(Self {
            mode: Mode::Ready,
            direct: true,
            shortcuts: Shortcuts::default(),
            track: None,
            posted: 0,
            retired: 0,
            bound: 0,
            latest: Latest::default(),
            waiting: VecDeque::new(),
            started: Fifo::with_room(depth + 1)?,
            done: Fifo::with_room(depth + 2)?,
            carriers: Carriers::default(),
            overdue: None,
            oldest_at_tick: None,
            silent: 0,
            budget: u64::MAX,
        })
    }

    /// The commonest case of [`post`](Self::post). Unless it `SIGNALS`, it compiles to a loop that
    /// makes no call. Returns the first request that it leaves.
    ///
    /// # Safety
    /// As for [`Request::new`], of each request in the list.
    #[inline(always)]
    pub unsafe fn post_short<const SIGNALS: bool>(
        &mut self,
        queue: &SendQueue,
        mut next: *mut urma_jfs_wr_t,
    ) -> *mut urma_jfs_wr_t {
        if self.shortcuts.generation != queue.generation.load(Acquire) {
            return next;
        }
        let (mut posted, full) = (self.posted, self.retired + queue.depth);
        // SAFETY: the generation is current, and the caller vouches for the requests.
        unsafe {
            while let Some(wr) = next.as_ref()
                && posted < full
                && (SIGNALS || wr.flag.value & SIGNALLED == 0)
                && let Some(len) = self.shortcuts.take(wr)
            {
                (posted, next) = (posted + 1, wr.next);
                if SIGNALS && wr.flag.value & SIGNALLED != 0 {
                    let user_ctx = wr.user_ctx;
                    self.complete(queue, Outcome { number: posted, user_ctx, len, status: OK });
                }
            }
        }
        self.posted = posted;
        next
    }

    /// # Safety
    /// As for `urma_post_jfs_wr`.
    #[inline(never)]
    pub unsafe fn post_each(
        &mut self,
        queue: &SendQueue,
        mut next: *mut urma_jfs_wr_t,
        bad: *mut *mut urma_jfs_wr_t,
    ) -> urma_status_t {
        let mut status = SUCCESS;
        // SAFETY: the caller vouches for the requests, and for `bad`.
        unsafe {
            while let Some(wr) = next.as_ref() {
                status = self.post(queue, wr);
                if status != SUCCESS {
                    *bad = next;
                    break;
                }
                next = wr.next;
            }
        }
        self.carriers.commit();
        status
    }

    /// # Safety
    /// As for [`Request::new`].
    #[inline(always)]
    unsafe fn post(&mut self, queue: &SendQueue, wr: &urma_jfs_wr_t) -> urma_status_t {
        if self.posted - self.retired >= queue.depth {
            return libc::ENOMEM;
        }
        self.track = None;
        let plain = matches!(wr.opcode, urma_opcode::URMA_OPC_WRITE | urma_opcode::URMA_OPC_READ);
        let generation = queue.generation.load(Acquire);
        if self.direct
            && plain
            // SAFETY: the caller vouches for the request.
            && let Some(request) = unsafe { queue.request(wr, self.bound) }
            && let Plan::Direct(window) = request.plan()
            && request.transfer(window) == Some(OK)
        {
            self.shortcuts.learn(wr, &request, window, generation, queue.limits.inline);
            self.posted += 1;
            if request.flags & SIGNALLED != 0 {
                self.complete(queue, Outcome::of(&request, self.posted, OK));
            }
            return SUCCESS;
        }
        // A WRITE or READ that did not succeed can be tried again.
        // SAFETY: as above.
        unsafe { self.post_in_turn(queue, wr, generation) }
    }

    /// # Safety
    /// As for [`Request::new`].
    #[inline(never)]
    unsafe fn post_in_turn(
        &mut self,
        queue: &SendQueue,
        wr: &urma_jfs_wr_t,
        generation: u64,
    ) -> urma_status_t {
        // SAFETY: the caller vouches for the request.
        let Some(request) = (unsafe { queue.request(wr, self.bound) }) else { return libc::EINVAL };
        self.posted += 1;
        self.leave_direct();
        let (number, last) = (self.posted, wr.next.is_null());
        let start =
            if self.waiting.is_empty() { self.start(queue, &request, number, last) } else { None };
        let Some((_, ticket)) = start else {
            self.waiting.push_back(Stored::new(&request));
            self.advance(queue);
            return SUCCESS;
        };
        self.track = ticket.and_then(|it| self.track_of((wr, &request), it, generation));
        match ticket {
            // Its reply resumes this queue, if that is awaited.
            Some(Ticket::Stream(..)) => queue.alarm.set(),
            // Reading the verdict this early would only take a cache line from the receiver.
            Some(Ticket::Channel(..)) if !queue.notifier.is_armed() => {}
            _ => self.advance(queue),
        }
        SUCCESS
    }

    fn leave_direct(&mut self) {
        (self.direct, self.shortcuts.generation) = (false, 0);
    }

    /// Whether an earlier request that went another way must land first.
    #[inline(always)]
    fn must_wait(&self, request: &Request<'_>, streamed: bool) -> bool {
        let Some(oldest) = self.started.front() else { return false };
        let pending = |number| oldest.outcome.number <= number;
        let peer = &request.target().peer;
        let own_stream = streamed.then_some(Arc::as_ptr(peer).addr());
        let latest = &self.latest;
        // On one host, requests keep their order whichever way each has to go.
        let is_near = peer.neighbour().is_some();
        (request.is_strong() && pending(latest.send))
            || (request.is_ordered() && pending(latest.fetch))
            || (request.is_ordered() && pending(latest.streamed.apart_from(own_stream)))
            || (is_near && pending(latest.streamed_on_this_host.apart_from(own_stream)))
            || (is_near && streamed && pending(latest.message))
    }

    /// `None` if the request must wait.
    #[inline(always)]
    fn start(
        &mut self,
        queue: &SendQueue,
        request: &Request<'_>,
        number: u64,
        last: bool,
    ) -> Option<Start> {
        if self.mode != Mode::Ready {
            return None;
        }
        let plan = request.plan();
        if !matches!(plan, Plan::Stream) {
            self.carriers.leave_stream();
        }
        if self.must_wait(request, matches!(plan, Plan::Stream)) {
            return None;
        }
        let start = match plan {
            Plan::Fail(status) => Some((status, None)),
            Plan::Unanswered => Some(self.fail_if_silent(request)?),
            Plan::Direct(window) => transfer(request, window).map(|status| (status, None)),
            Plan::Channel(neighbour, window) => {
                self.start_message(queue, request, number, neighbour, window)
            }
            Plan::Stream => Some(self.start_streamed(queue, request, number, last)),
        };
        let Some(start) = start else {
            return self.start_if_replanned(queue, request, number, last);
        };
        self.note_start(queue, request, number, start);
        Some(start)
    }

    /// The kernel may just have refused `process_vm_*`, which changes the plan.
    #[inline(never)]
    fn start_if_replanned(
        &mut self,
        queue: &SendQueue,
        request: &Request<'_>,
        number: u64,
        last: bool,
    ) -> Option<Start> {
        matches!(request.plan(), Plan::Stream).then(|| self.start(queue, request, number, last))?
    }

    #[inline(always)]
    fn note_start(&mut self, queue: &SendQueue, request: &Request<'_>, number: u64, start: Start) {
        let ((status, awaits), signalled) = (start, (request.flags & SIGNALLED).into());
        let outcome = Outcome::of(request, number, status);
        self.started.push(Started { outcome, signalled, awaits });
        self.suspend_if_failed(queue, status);
    }

    fn fail_if_silent(&self, request: &Request<'_>) -> Option<Start> {
        (self.silent == Arc::as_ptr(&request.target().peer).addr()).then_some((NO_ANSWER, None))
    }

    #[inline(always)]
    fn start_streamed(
        &mut self,
        queue: &SendQueue,
        request: &Request<'_>,
        number: u64,
        last: bool,
    ) -> Start {
        let peer = &request.target().peer;
        if request.fetches() {
            self.latest.fetch = number;
        }
        self.latest.streamed.note(Arc::as_ptr(peer).addr(), number);
        if peer.neighbour().is_some() {
            self.latest.streamed_on_this_host.note(Arc::as_ptr(peer).addr(), number);
        }
        // SAFETY: the plan has checked the local side, which lives until the request completes.
        (OK, Some(unsafe { self.carriers.push_to_stream(queue, request, last) }))
    }

    #[inline(always)]
    fn start_message(
        &mut self,
        queue: &SendQueue,
        request: &Request<'_>,
        number: u64,
        neighbour: &Arc<Neighbour>,
        window: Option<&Window>,
    ) -> Option<Start> {
        let Some((key, channel)) = self.carriers.channel(queue, request.target(), neighbour) else {
            return Some((NO_RESOURCES, None));
        };
        let record = Record::of(request)?;
        if channel.is_lost() {
            return Some((NO_ANSWER, None));
        }
        if !channel.has_room_for(&record) {
            return None;
        }
        if let Some(window) = window {
            // Nothing may land for a target that then refuses the immediate.
            let status = match channel.is_welcome() {
                None if record.len > 0 => return self.fail_if_silent(request),
                Some(Err(status)) => status,
                _ => transfer(request, window)?,
            };
            if status != OK {
                return Some((status, None));
            }
        } else {
            self.latest.send = number;
        }
        self.latest.message = number;
        let payload = if window.is_some() { &[] } else { request.local };
        // SAFETY: the plan has checked the payload's ranges and length.
        Some((OK, Some(Ticket::Channel(key, unsafe { channel.push(&record, payload) }))))
    }

    #[inline(always)]
    fn suspend_if_failed(&mut self, queue: &SendQueue, status: urma_cr_status) {
        if status != OK && queue.sender.suspends_on_error != 0 && self.mode == Mode::Ready {
            self.suspend(queue);
        }
    }

    #[cold]
    fn suspend(&mut self, queue: &SendQueue) {
        (self.mode, self.track) = (Mode::Suspended, None);
        let outcome = Outcome::marker(urma_cr_status::URMA_CR_WR_SUSPEND_DONE);
        self.started.push(Started { outcome, signalled: SIGNALLED.into(), awaits: None });
        queue.report_error();
    }

    #[inline(always)]
    fn complete(&mut self, queue: &SendQueue, outcome: Outcome) {
        self.done.push(outcome);
        queue.notifier.notify(true);
    }

    /// Completes the oldest request that has started.
    #[inline(always)]
    fn finish_oldest(&mut self, queue: &SendQueue, status: urma_cr_status) {
        if let Some(Started { outcome, signalled, .. }) = self.started.pop()
            && (signalled != 0 || status != OK)
        {
            self.complete(queue, Outcome { status, ..outcome });
        }
    }

    /// Completes and starts all that can be.
    pub fn advance(&mut self, queue: &SendQueue) {
        // From here on an answer resumes this queue; the loop sees one that came before.
        if !queue.stalled.load(Relaxed) {
            queue.stalled.store(true, Relaxed);
            fence(SeqCst);
        }
        queue.has_waiting.store(!self.waiting.is_empty(), Relaxed);
        while self.settle_oldest(queue) || self.start_oldest(queue) {}
        self.carriers.commit();
        let idle = self.started.is_empty() && (self.waiting.is_empty() || self.mode != Mode::Ready);
        self.direct = idle && self.mode == Mode::Ready;
        queue.has_carriers.store(!self.carriers.is_empty(), Relaxed);
        if idle {
            return queue.stalled.store(false, Relaxed);
        }
        queue.alarm.set();
        if queue.notifier.is_armed() || !self.waiting.is_empty() {
            self.hurry();
        }
    }

    #[inline]
    fn settle_oldest(&mut self, queue: &SendQueue) -> bool {
        let Some(oldest) = self.started.front() else { return false };
        let mut status = oldest.outcome.status;
        if let Some(ticket) = oldest.awaits {
            let Some(verdict) = self.carriers.settle(ticket) else { return false };
            status = verdict;
            self.suspend_if_failed(queue, status);
        }
        self.finish_oldest(queue, status);
        true
    }

    fn start_oldest(&mut self, queue: &SendQueue) -> bool {
        if self.waiting.is_empty() || self.budget == 0 {
            return false;
        }
        let mut waiting = std::mem::take(&mut self.waiting);
        let number = self.posted - waiting.len() as u64 + 1;
        let started = match waiting[0].failure {
            Some(status) if self.mode == Mode::Ready => {
                self.note_start(queue, &waiting[0].request(), number, (status, None));
                true
            }
            // It starts nothing unless the queue is ready.
            _ => self.start(queue, &waiting[0].request(), number, false).is_some(),
        };
        if let Some(mut first) = waiting.pop_front_if(|_| started).filter(|_| self.silent == 0) {
            self.budget = self.budget.saturating_sub(first.request().len);
        }
        self.waiting = waiting;
        started
    }

    fn hurry(&self) {
        self.started
            .front()
            .and_then(|oldest| oldest.awaits)
            .inspect(|it| self.carriers.hurry(*it));
    }

    pub fn hurry_if_overdue(&mut self) {
        let Some(oldest) = self.started.front() else { return };
        match self.overdue {
            Some((number, since)) if number == oldest.outcome.number => {
                if since.elapsed() >= PATIENCE {
                    self.hurry();
                }
            }
            _ => self.overdue = Some((oldest.outcome.number, Instant::now())),
        }
    }

    /// Fails what has waited too long for a peer.
    pub fn tick(&mut self, queue: &SendQueue, now: u64) {
        self.advance(queue);
        let oldest = self.posted.wrapping_sub((self.waiting.len() + self.started.len()) as u64);
        let is_stuck = self.oldest_at_tick.replace(oldest) == Some(oldest);
        self.carriers.tick(now, queue.timeout_ticks(), is_stuck);
        if let Some(first) =
            self.waiting.front_mut().filter(|_| is_stuck && self.mode == Mode::Ready)
            && first.failure.is_none()
        {
            let peer = &first.request().target().peer;
            if peer.neighbour().is_some_and(|it| it.is_silent(now, queue.timeout_ticks())) {
                self.silent = Arc::as_ptr(peer).addr();
            }
        }
        self.advance(queue);
        self.silent = 0;
        self.carriers.prune();
    }

    /// Starts nothing more, and returns the streams to close. `None` if it was stopped before.
    pub fn begin_stop(&mut self) -> Option<Vec<Arc<Outgoing>>> {
        if matches!(self.mode, Mode::Stopped { .. }) {
            return None;
        }
        (self.mode, self.track) = (Mode::Stopped { drained: false }, None);
        self.leave_direct();
        Some(self.carriers.streams())
    }

    /// Reports all that had started, once the streams are closed.
    pub fn finish_stop(&mut self, queue: &SendQueue) {
        while let Some(&Started { outcome, awaits, .. }) = self.started.front() {
            let verdict = awaits.map(|ticket| self.carriers.settle(ticket).unwrap_or(FLUSHED));
            self.finish_oldest(queue, verdict.unwrap_or(outcome.status));
        }
        self.carriers = Carriers::default();
        self.complete(queue, Outcome::marker(urma_cr_status::URMA_CR_WR_FLUSH_ERR_DONE));
    }
}
