//! The send queue. On one host a WRITE, READ or atomic is done within its post call. A SEND waits in
//! a channel for the receiver's verdict, and whatever goes over a stream waits for its reply.

mod carriers;
mod state;

use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use self::state::{Mode, Outcome, State};
use super::completion::Notifier;
use super::device::answer_time;
use super::events::Reporter;
use super::node::Node;
use super::object::{self, FAIL, SUCCESS};
use super::request::{Limits, Request};
use super::stream::Hub;
use super::watchdog::{Alarm, TICK, Watched};
use super::wire::Sender;
use crate::sync::{BiasedLock, Next, Spawner, TaskHandle, Wait, lock};
use crate::sys::urma::*;

/// How long stopping waits for peers to finish the requests that they have got.
const CLOSE_TIME: Duration = Duration::from_millis(250);
/// The service thread copies this much for one queue before it sees to others.
const BYTES_PER_TURN: u64 = 8 << 20;

/// A context's send queues, which its service thread moves on when a peer answers or dies.
pub(super) struct SendQueues {
    pub all: Mutex<Vec<Arc<SendQueue>>>,
    /// Resumes them.
    task: TaskHandle,
}

impl SendQueues {
    pub fn start(spawner: &Spawner) -> io::Result<Arc<Self>> {
        let queues = Arc::new(Self { all: Mutex::default(), task: spawner.task() });
        let resumed = queues.clone();
        queues.task.start(move || {
            resumed.resume_stalled();
            Next::Idle
        })?;
        Ok(queues)
    }

    /// Call before a handle is freed, and after a peer has gone.
    pub fn forget_shortcuts(&self) {
        lock(&self.all).iter().for_each(|queue| _ = queue.generation.fetch_add(1, SeqCst));
    }

    /// Call before the handle at `address` is freed. On hardware a posted request needs no handle,
    /// so C programs free them in any order.
    pub fn disown(&self, address: usize) {
        for queue in lock(&self.all).iter().filter(|queue| queue.has_waiting.load(Relaxed)) {
            queue.help(|state| {
                state.waiting.iter_mut().for_each(|stored| stored.disown(address));
                state.advance(queue);
            });
        }
    }

    /// Has the queues let go, soon, of what led to a handle that was freed.
    pub fn tidy(&self) {
        lock(&self.all)
            .iter()
            .filter(|it| it.has_carriers.load(Relaxed))
            .for_each(|it| it.alarm.set());
    }

    pub fn resume_stalled(&self) {
        // Pairs with the fence in `State::advance`.
        fence(SeqCst);
        for queue in lock(&self.all).iter().filter(|queue| queue.stalled.load(Relaxed)) {
            queue.help(|state| state.advance(queue));
        }
    }
}

pub(super) struct SendQueue {
    state: BiasedLock<State>,
    /// Whether it waits for a peer.
    stalled: AtomicBool,
    /// Whether requests wait to start.
    has_waiting: AtomicBool,
    has_carriers: AtomicBool,
    /// See [`Shortcuts::generation`](super::shortcut::Shortcuts::generation).
    generation: AtomicU64,
    sender: Sender,
    /// Whether it is in RC mode.
    is_connected: bool,
    depth: u64,
    limits: Limits,
    timeout: Duration,
    notifier: Arc<Notifier>,
    pub reporter: Arc<Reporter>,
    alarm: Alarm,
    another_turn: TaskHandle,
    hub: Arc<Hub>,
    own: Weak<Self>,
}

impl SendQueue {
    pub fn new(
        node: &Node,
        id: u32,
        is_jetty: bool,
        config: &urma_jfs_cfg_t,
        lock_free: bool,
        notifier: Arc<Notifier>,
    ) -> io::Result<Arc<Self>> {
        let sender = Sender {
            context: node.address,
            id,
            is_jetty: is_jetty.into(),
            rnr_retry: config.rnr_retry,
            // SAFETY: the flags are plain bits.
            suspends_on_error: unsafe { config.flag.bs.error_suspend() } as u8,
            reserved: 0,
        };
        let state = State::new(config.depth as usize)?;
        Ok(Arc::new_cyclic(|own: &Weak<Self>| Self {
            state: BiasedLock::new(state, lock_free),
            stalled: AtomicBool::new(false),
            has_waiting: AtomicBool::new(false),
            has_carriers: AtomicBool::new(false),
            generation: AtomicU64::new(1),
            sender,
            is_connected: config.trans_mode == urma_transport_mode::URMA_TM_RC,
            depth: config.depth.into(),
            limits: Limits { sges: config.max_sge.into(), inline: config.max_inline_data as usize },
            timeout: answer_time(config.err_timeout),
            notifier,
            reporter: node.events.reporter(),
            alarm: node.watchdog.alarm(own.clone()),
            another_turn: node.send_queues.task.clone(),
            hub: node.hub.clone(),
            own: own.clone(),
        }))
    }

    fn timeout_ticks(&self) -> u64 {
        (self.timeout.div_duration_f64(TICK) as u64).max(4)
    }

    /// Moves the queue on from a thread that has other peers to serve.
    fn help(&self, action: impl FnOnce(&mut State)) {
        self.state.as_helper(|state| {
            state.budget = BYTES_PER_TURN;
            action(state);
            if std::mem::replace(&mut state.budget, u64::MAX) == 0 {
                self.another_turn.wake();
            }
        });
    }

    fn report_error(&self) {
        self.reporter.raise(match self.sender.is_jetty {
            0 => urma_async_event_type::URMA_EVENT_JFS_ERR,
            _ => urma_async_event_type::URMA_EVENT_JETTY_ERR,
        });
    }

    /// # Safety
    /// As for `urma_post_jfs_wr`.
    #[inline(always)]
    pub unsafe fn post(&self, first: *mut urma_jfs_wr_t, bad: *mut *mut urma_jfs_wr_t) -> i32 {
        // SAFETY: the caller has a `lock_free` queue to itself, and vouches for the requests.
        unsafe {
            let rest = self.state.try_as_owner(
                #[inline(always)]
                |state| state.post_short::<false>(self, first),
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
        object::guard(
            FAIL,
            #[inline(always)]
            || unsafe {
                self.state.as_owner(
                    #[inline(always)]
                    |state| {
                        let next = state.post_short::<true>(self, first);
                        let next =
                            if next == first { state.post_on_track(self, first) } else { next };
                        if next.is_null() { SUCCESS } else { state.post_each(self, next, bad) }
                    },
                )
            },
        )
    }

    /// `bound` is the address of the handle that it is bound to, if it is.
    ///
    /// # Safety
    /// As for [`Request::new`].
    #[inline(always)]
    unsafe fn request<'a>(&self, wr: &'a urma_jfs_wr_t, bound: usize) -> Option<Request<'a>> {
        let bound = std::ptr::with_exposed_provenance(bound);
        // SAFETY: the caller vouches for the request, and a bound handle is live.
        unsafe { Request::new(wr, if self.is_connected { bound } else { wr.tjetty }, self.limits) }
    }

    /// # Safety
    /// The caller must have a `lock_free` queue to itself.
    #[inline]
    pub unsafe fn poll(&self, out: &mut [MaybeUninit<urma_cr_t>]) -> usize {
        let poll = |state: &mut State| {
            if !state.direct {
                state.advance(self);
                state.hurry_if_overdue();
            }
            let mut count = 0;
            while let Some(slot) = out.get_mut(count)
                && let Some(outcome) = state.done.pop()
            {
                count += 1;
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
    /// If `is_owner`, the caller must have a `lock_free` queue to itself.
    pub unsafe fn prepare_for_sleep(&self, is_owner: bool) {
        let prepare = |state: &mut State| {
            state.advance(self);
            if !state.done.is_empty() {
                self.notifier.notify(true);
            }
        };
        if !is_owner {
            return self.state.as_helper(prepare);
        }
        // SAFETY: the caller vouches for it.
        unsafe { self.state.as_owner(prepare) }
    }

    /// For when a stream has news. Unless something waits for it, the next poll will see.
    pub fn resume_if_awaited(&self) {
        if self.notifier.is_armed() || self.has_waiting.load(Relaxed) {
            self.help(|state| state.advance(self));
        }
    }

    /// Sends every request to the handle at `address`, or refuses them all if that is 0.
    pub fn bind(&self, address: usize) {
        self.generation.fetch_add(1, SeqCst);
        self.state.as_helper(|state| state.bound = address);
    }

    pub fn public_state(&self) -> urma_jetty_state {
        self.state.as_helper(|state| match state.mode {
            Mode::Ready => urma_jetty_state::URMA_JETTY_STATE_READY,
            Mode::Suspended => urma_jetty_state::URMA_JETTY_STATE_SUSPENDED,
            Mode::Stopped { .. } => urma_jetty_state::URMA_JETTY_STATE_ERROR,
        })
    }

    /// Enters the error state.
    pub fn stop(&self) {
        let Some(streams) = self.state.as_helper(State::begin_stop) else { return };
        // Unlocked, or the service thread would wait here too.
        let wait = Wait::For(CLOSE_TIME).start();
        streams.iter().for_each(|stream| stream.stop_sending());
        streams.iter().for_each(|stream| stream.close(wait));
        self.state.as_helper(|state| state.finish_stop(self));
    }

    /// Starts requests again after a failure has suspended it. False in the error state.
    pub fn resume(&self) -> bool {
        self.state.as_helper(|state| {
            if state.mode == Mode::Suspended {
                state.mode = Mode::Ready;
                state.advance(self);
            }
            !matches!(state.mode, Mode::Stopped { .. })
        })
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

    #[inline(always)]
    fn record(&self, outcome: &Outcome) -> urma_cr_t {
        let mut flag = urma_cr_flag__bindgen_ty_1::default();
        flag.set_jetty(self.sender.is_jetty);
        urma_cr_t {
            status: outcome.status,
            user_ctx: outcome.user_ctx,
            flag: urma_cr_flag_t { bs: flag },
            completion_len: outcome.len,
            local_id: self.sender.id,
            ..Default::default()
        }
    }
}

impl Watched for SendQueue {
    fn alarm(&self) -> &Alarm {
        &self.alarm
    }

    fn tick(&self, now: u64) {
        self.help(|state| state.tick(self, now));
    }
}
