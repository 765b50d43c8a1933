//! The send queue. A WRITE or READ is done within its post call; a SEND waits in a channel for the
//! receiver's verdict. Requests start and complete in the order posted.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::channel::{Outbound, Record};
use super::completion::Notifier;
use super::object::SUCCESS;
use super::request::{Limits, Request, Stored};
use super::shortcut::Shortcut;
use crate::sync::{BiasedLock, lock};
use crate::sys::urma::{
    wr_flag::{PLACE_ORDER, SIGNALLED},
    *,
};

/// How long a polling sender leaves a message to a receiver that may be polling too, before it
/// wakes that receiver's service thread.
const PATIENCE: Duration = Duration::from_micros(50);
const OK: urma_cr_status = urma_cr_status::URMA_CR_SUCCESS;

/// A context's send queues, which its service thread moves on when a peer answers or dies.
#[derive(Default)]
pub(super) struct SendQueues(pub Mutex<Vec<Arc<SendQueue>>>);

impl SendQueues {
    /// Call before a handle is freed, and after a peer has gone.
    pub fn forget_shortcuts(&self) {
        lock(&self.0).iter().for_each(|queue| _ = queue.generation.fetch_add(1, SeqCst));
    }

    pub fn resume_stalled(&self) {
        // Pairs with the fence in `State::advance`.
        fence(SeqCst);
        for queue in lock(&self.0).iter().filter(|queue| queue.stalled.load(Relaxed)) {
            queue.state.as_helper(|state| state.advance(queue));
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Ready,
    Suspended,
    /// In the error state; `drained` once the marker was polled.
    Stopped {
        drained: bool,
    },
}

#[derive(Clone, Copy)]
struct Outcome {
    /// How many requests had been posted, this one included.
    number: u64,
    user_ctx: u64,
    len: u32,
    signalled: bool,
    status: urma_cr_status,
}

impl Outcome {
    #[inline(always)]
    fn of(request: &Request<'_>, number: u64, status: urma_cr_status) -> Self {
        let signalled = request.flags & SIGNALLED != 0;
        Self { number, user_ctx: request.user_ctx, len: request.len as u32, signalled, status }
    }

    fn marker(status: urma_cr_status) -> Self {
        Self { number: 0, user_ctx: 0, len: 0, signalled: true, status }
    }
}

struct Started {
    outcome: Outcome,
    /// The channel and position at which it awaits its verdict.
    awaits: Option<(usize, u64)>,
}

struct State {
    mode: Mode,
    /// Ready, with nothing waiting or started. The shortcut holds only while this does.
    direct: bool,
    shortcut: Shortcut,
    posted: u64,
    retired: u64,
    /// The number of the last SEND started. Its bytes land only when it is delivered.
    last_send: u64,
    waiting: VecDeque<Stored>,
    started: VecDeque<Started>,
    done: VecDeque<Outcome>,
    /// By the address of their target, which each channel's `Weak` keeps from being reused.
    channels: BTreeMap<usize, Outbound>,
    /// The request for which polls have been waiting, and since when.
    overdue: Option<(u64, Instant)>,
}

pub(super) struct SendQueue {
    state: BiasedLock<State>,
    /// Whether it waits for a peer.
    stalled: AtomicBool,
    /// See [`Shortcut::generation`].
    generation: AtomicU64,
    id: urma_jetty_id_t,
    is_jetty: bool,
    depth: u64,
    limits: Limits,
    suspend_on_error: bool,
    notifier: Arc<Notifier>,
}

impl SendQueue {
    pub fn new(
        id: urma_jetty_id_t,
        is_jetty: bool,
        config: &urma_jfs_cfg_t,
        lock_free: bool,
        notifier: Arc<Notifier>,
    ) -> Self {
        let state = State {
            mode: Mode::Ready,
            direct: true,
            shortcut: Shortcut::default(),
            posted: 0,
            retired: 0,
            last_send: 0,
            waiting: VecDeque::new(),
            started: VecDeque::with_capacity(config.depth as usize),
            done: VecDeque::with_capacity(config.depth as usize + 2),
            channels: BTreeMap::new(),
            overdue: None,
        };
        Self {
            state: BiasedLock::new(state, lock_free),
            stalled: AtomicBool::new(false),
            generation: AtomicU64::new(1),
            id,
            is_jetty,
            depth: config.depth.into(),
            limits: Limits { sges: config.max_sge.into(), inline: config.max_inline_data as usize },
            // SAFETY: the flags are plain bits.
            suspend_on_error: unsafe { config.flag.bs.error_suspend() } != 0,
            notifier,
        }
    }

    /// # Safety
    /// As for `urma_post_jfs_wr`.
    #[inline(always)]
    pub unsafe fn post(&self, first: *mut urma_jfs_wr_t, bad: *mut *mut urma_jfs_wr_t) -> i32 {
        // SAFETY: the caller has a `lock_free` queue to itself, and vouches for the requests.
        unsafe {
            let rest = self.state.try_as_owner(
                #[inline(always)]
                |state| state.post_short_writes(self, first),
            );
            let rest = rest.unwrap_or(first);
            if rest.is_null() { SUCCESS } else { self.post_any(rest, bad) }
        }
    }

    /// # Safety
    /// As for `urma_post_jfs_wr`.
    #[inline(never)]
    unsafe fn post_any(&self, first: *mut urma_jfs_wr_t, bad: *mut *mut urma_jfs_wr_t) -> i32 {
        if bad.is_null() {
            return libc::EINVAL;
        }
        // SAFETY: the caller has a `lock_free` queue to itself, and vouches for the requests.
        unsafe {
            self.state.as_owner(
                #[inline(always)]
                |state| {
                    let mut next = first;
                    while let Some(wr) = next.as_ref() {
                        let status = state.post(self, wr);
                        if status != SUCCESS {
                            *bad = next;
                            return status;
                        }
                        next = wr.next;
                    }
                    SUCCESS
                },
            )
        }
    }

    /// # Safety
    /// The caller must have a `lock_free` queue to itself.
    pub unsafe fn poll(&self, out: &mut [MaybeUninit<urma_cr_t>]) -> usize {
        let poll = |state: &mut State| {
            if !state.direct {
                state.advance(self);
                state.kick_if_overdue();
            }
            let count = out.len().min(state.done.len());
            for (slot, outcome) in out.iter_mut().zip(state.done.drain(..count)) {
                state.retired = state.retired.max(outcome.number);
                if outcome.status == urma_cr_status::URMA_CR_WR_FLUSH_ERR_DONE {
                    state.mode = Mode::Stopped { drained: true };
                }
                slot.write(self.record(&outcome));
            }
            count
        };
        // SAFETY: the caller vouches for it.
        unsafe { self.state.as_owner(poll) }
    }

    /// Makes sure that what is in flight completes while the caller sleeps.
    ///
    /// # Safety
    /// The caller must have a `lock_free` queue to itself.
    pub unsafe fn prepare_for_sleep(&self) {
        // SAFETY: the caller vouches for it.
        unsafe { self.state.as_owner(|state| state.advance(self)) }
    }

    /// Enters the error state.
    pub fn stop(&self) {
        self.state.as_helper(|state| {
            if matches!(state.mode, Mode::Stopped { .. }) {
                return;
            }
            state.mode = Mode::Stopped { drained: false };
            state.leave_direct();
            state.advance(self);
            state.channels.clear();
            while let Some(Started { mut outcome, awaits }) = state.started.pop_front() {
                if awaits.is_some() {
                    outcome.status = urma_cr_status::URMA_CR_WR_FLUSH_ERR;
                }
                state.complete(self, outcome);
            }
            state.complete(self, Outcome::marker(urma_cr_status::URMA_CR_WR_FLUSH_ERR_DONE));
        });
    }

    /// Reports requests that never started. As on udma, it has none until the marker was polled.
    pub fn flush(&self, out: &mut [MaybeUninit<urma_cr_t>]) -> usize {
        self.state.as_helper(|state| {
            if state.mode != (Mode::Stopped { drained: true }) {
                return 0;
            }
            let count = out.len().min(state.waiting.len());
            for (slot, mut stored) in out.iter_mut().zip(state.waiting.drain(..count)) {
                let status = urma_cr_status::URMA_CR_WR_UNHANDLED;
                slot.write(self.record(&Outcome::of(&stored.request(), 0, status)));
            }
            count
        })
    }

    fn record(&self, outcome: &Outcome) -> urma_cr_t {
        let mut flag = urma_cr_flag__bindgen_ty_1::default();
        flag.set_jetty(self.is_jetty.into());
        urma_cr_t {
            status: outcome.status,
            user_ctx: outcome.user_ctx,
            flag: urma_cr_flag_t { bs: flag },
            completion_len: outcome.len,
            local_id: self.id.id,
            ..Default::default()
        }
    }
}

impl State {
    /// The commonest case of [`post`](Self::post), which compiles to a loop that makes no call and
    /// so spills nothing. Returns the first request that it leaves.
    ///
    /// # Safety
    /// As for [`Request::new`], of each request in the list.
    #[inline(always)]
    unsafe fn post_short_writes(
        &mut self,
        queue: &SendQueue,
        mut next: *mut urma_jfs_wr_t,
    ) -> *mut urma_jfs_wr_t {
        if self.shortcut.generation != queue.generation.load(Acquire) {
            return next;
        }
        let (mut posted, full) = (self.posted, self.retired + queue.depth);
        // SAFETY: the generation is current, and the caller vouches for the requests.
        unsafe {
            while let Some(wr) = next.as_ref()
                && posted < full
                && self.shortcut.write(wr)
            {
                (posted, next) = (posted + 1, wr.next);
            }
        }
        self.posted = posted;
        next
    }

    /// # Safety
    /// As for [`Request::new`].
    #[inline(always)]
    unsafe fn post(&mut self, queue: &SendQueue, wr: &urma_jfs_wr_t) -> urma_status_t {
        if self.posted - self.retired >= queue.depth {
            return libc::ENOMEM;
        }
        let plain = matches!(wr.opcode, urma_opcode::URMA_OPC_WRITE | urma_opcode::URMA_OPC_READ);
        let generation = queue.generation.load(Acquire);
        if self.direct
            && plain
            // SAFETY: the caller vouches for the request.
            && let Some(request) = unsafe { Request::new(wr, queue.limits) }
            && request.transfer() == Some(OK)
        {
            if request.opcode == urma_opcode::URMA_OPC_WRITE {
                self.shortcut.learn(&request, generation, queue.limits.inline);
            }
            self.posted += 1;
            if request.flags & SIGNALLED != 0 {
                self.complete(queue, Outcome::of(&request, self.posted, OK));
            }
            return SUCCESS;
        }
        // A transfer that did not succeed has touched nothing, so it can be tried again.
        // SAFETY: as above.
        unsafe { self.post_in_turn(queue, wr) }
    }

    /// # Safety
    /// As for [`Request::new`].
    #[inline(never)]
    unsafe fn post_in_turn(&mut self, queue: &SendQueue, wr: &urma_jfs_wr_t) -> urma_status_t {
        // SAFETY: the caller vouches for the request.
        let Some(request) = (unsafe { Request::new(wr, queue.limits) }) else {
            return libc::EINVAL;
        };
        self.posted += 1;
        self.leave_direct();
        if !(self.waiting.is_empty() && self.start(queue, &request, self.posted)) {
            self.waiting.push_back(Stored::new(&request));
        }
        // Reading the verdict on a SEND this early would only take a cache line from the receiver.
        let can_wait = request.arrives_as().is_some() && self.waiting.is_empty();
        if !can_wait || queue.notifier.is_armed() {
            self.advance(queue);
        }
        SUCCESS
    }

    fn leave_direct(&mut self) {
        (self.direct, self.shortcut.generation) = (false, 0);
    }

    /// False if the request must wait.
    fn start(&mut self, queue: &SendQueue, request: &Request<'_>, number: u64) -> bool {
        let strong = request.flags & PLACE_ORDER == urma_place_order::URMA_STRONG_ORDER.0;
        let send_pending =
            self.started.front().is_some_and(|it| it.outcome.number <= self.last_send);
        if self.mode != Mode::Ready || (strong && send_pending) {
            return false;
        }
        let started = match request.arrives_as() {
            Some(opcode) => self.start_message(queue, request, opcode),
            None => request.transfer().map(|status| (status, None)),
        };
        let Some((status, awaits)) = started else { return false };
        if awaits.is_some() && request.opcode != urma_opcode::URMA_OPC_WRITE_IMM {
            self.last_send = number;
        }
        self.started.push_back(Started { outcome: Outcome::of(request, number, status), awaits });
        self.suspend_if_failed(queue, status);
        true
    }

    fn start_message(
        &mut self,
        queue: &SendQueue,
        request: &Request<'_>,
        opcode: urma_cr_opcode,
    ) -> Option<(urma_cr_status, Option<(usize, u64)>)> {
        let key = Arc::as_ptr(request.target()).addr();
        if !self.channels.contains_key(&key) {
            self.channels.retain(|_, channel| !channel.is_unused());
        }
        let channel = match self.channels.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                match Outbound::open(queue.id, queue.is_jetty, request.target()) {
                    Ok(channel) => new.insert(channel),
                    Err(error) => {
                        tracing::warn!(%error, "cannot open a channel");
                        return Some((urma_cr_status::URMA_CR_LOC_OPERATION_ERR, None));
                    }
                }
            }
        };
        // An oversized SEND must reach `transfer`, which fails it.
        let len = request.len.min(super::device::MAX_TRANSFER.into()) as u32;
        let record = Record { opcode, len, immediate: request.immediate };
        if record.payload_len() <= super::device::MAX_MESSAGE && !channel.has_room_for(&record) {
            return None;
        }
        let status = request.transfer()?;
        let payload = if record.payload_len() == 0 { &[] } else { request.local };
        // SAFETY: `transfer` has checked the payload's ranges and length.
        Some((status, (status == OK).then(|| (key, unsafe { channel.push(&record, payload) }))))
    }

    fn suspend_if_failed(&mut self, queue: &SendQueue, status: urma_cr_status) {
        if status != OK && queue.suspend_on_error && self.mode == Mode::Ready {
            self.mode = Mode::Suspended;
            let outcome = Outcome::marker(urma_cr_status::URMA_CR_WR_SUSPEND_DONE);
            self.started.push_back(Started { outcome, awaits: None });
        }
    }

    #[inline]
    fn complete(&mut self, queue: &SendQueue, outcome: Outcome) {
        if outcome.signalled || outcome.status != OK {
            self.done.push_back(outcome);
            queue.notifier.notify(true);
        }
    }

    /// Completes and starts all that can be.
    fn advance(&mut self, queue: &SendQueue) {
        // From here on an answer resumes this queue; the loop sees one that came before.
        if !queue.stalled.load(Relaxed) {
            queue.stalled.store(true, Relaxed);
            fence(SeqCst);
        }
        while self.settle_oldest(queue) || self.start_oldest(queue) {}
        let idle = self.started.is_empty() && self.waiting.is_empty();
        self.direct = idle && self.mode == Mode::Ready;
        if idle {
            queue.stalled.store(false, Relaxed);
        } else if queue.notifier.is_armed() || !self.waiting.is_empty() {
            self.kick();
        }
    }

    fn settle_oldest(&mut self, queue: &SendQueue) -> bool {
        let Some(&Started { mut outcome, awaits }) = self.started.front() else { return false };
        if let Some((key, end)) = awaits {
            let channel = self.channels.get_mut(&key);
            let Some(status) = channel.and_then(|channel| channel.settle(end)) else {
                return false;
            };
            outcome.status = status;
            self.suspend_if_failed(queue, status);
        }
        self.started.pop_front();
        self.complete(queue, outcome);
        true
    }

    fn start_oldest(&mut self, queue: &SendQueue) -> bool {
        if self.waiting.is_empty() {
            return false;
        }
        let mut waiting = std::mem::take(&mut self.waiting);
        let number = self.posted - waiting.len() as u64 + 1;
        let started = self.start(queue, &waiting[0].request(), number);
        if started {
            waiting.pop_front();
        }
        self.waiting = waiting;
        started
    }

    fn kick(&self) {
        let awaits = self.started.front().and_then(|oldest| oldest.awaits);
        if let Some(channel) = awaits.and_then(|(key, _)| self.channels.get(&key)) {
            channel.kick();
        }
    }

    fn kick_if_overdue(&mut self) {
        let Some(oldest) = self.started.front() else { return };
        match self.overdue {
            Some((number, since)) if number == oldest.outcome.number => {
                if since.elapsed() >= PATIENCE {
                    self.kick();
                }
            }
            _ => self.overdue = Some((oldest.outcome.number, Instant::now())),
        }
    }
}
