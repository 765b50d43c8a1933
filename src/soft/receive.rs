//! The receive queue. Whoever comes first, a poll or the service thread, copies messages into
//! posted buffers. A message stays in its channel or socket until a receive is posted.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::channel::Inbound;
use super::completion::Notifier;
use super::device::rnr_time;
use super::events::Reporter;
use super::fifo::Fifo;
use super::object::SUCCESS;
use super::request::entries;
use super::ring::Record;
use super::segment::allows_receive;
use super::status::{BAD_RECEIVE, DENIED, NO_ANSWER, NOT_READY, OK};
use super::stream::Line;
use super::watchdog::{Alarm, Watchdog, Watched};
use super::wire::Sender;
use crate::memory::copy;
use crate::sync::{Socket, lock};
use crate::sys::urma::*;

/// How long polls leave a flood of messages to its sender, once they have caught up with it. Each
/// look takes the cache line of the next message from the sender's core.
const RESPITE: Duration = Duration::from_micros(1);

/// The receive queue behind each Jetty and Jfr id.
#[derive(Default)]
pub(super) struct Targets(Mutex<HashMap<u32, Arc<ReceiveQueue>, foldhash::fast::RandomState>>);

impl Targets {
    pub fn insert(&self, id: u32, queue: Arc<ReceiveQueue>) {
        lock(&self.0).insert(id, queue);
    }

    pub fn remove(&self, id: u32) {
        lock(&self.0).remove(&id);
    }

    /// Has the receives that were posted into `segment` fail, and leave its memory alone.
    pub fn disown(&self, segment: *mut urma_target_seg_t) {
        // A Jetty's entry is its Jfr's queue again.
        for (id, queue) in lock(&self.0).iter() {
            let receives = &mut lock(&queue.state).receives;
            if receives.id == *id {
                let mut later = receives.later_pieces.iter_mut();
                for receive in receives.posted.iter_mut() {
                    let pieces = later.by_ref().take(receive.later).chain([&mut receive.first]);
                    if pieces.filter(|piece| piece.segment == segment.addr()).count() > 0 {
                        receive.capacity = None;
                    }
                }
            }
        }
    }

    /// The target is not removed during `action`.
    pub fn with<R>(
        &self,
        id: u32,
        token: u32,
        action: impl FnOnce(Result<&Arc<ReceiveQueue>, urma_cr_status>) -> R,
    ) -> R {
        action(match lock(&self.0).get(&id) {
            Some(queue) if queue.token.is_none_or(|own| own == token) => Ok(queue),
            Some(_) => Err(DENIED),
            None => Err(NO_ANSWER),
        })
    }
}

/// A sender, and how long it has been waiting for a receive.
pub(super) struct Origin {
    sender: Sender,
    starved_since: Option<Instant>,
}

impl Origin {
    pub fn new(sender: Sender) -> Self {
        Self { sender, starved_since: None }
    }

    /// Call when there is no receive for its message. `None` if it never gives up.
    fn gives_up(&mut self, retry_time: Duration) -> Option<bool> {
        let retries = u32::from(self.sender.rnr_retry);
        (retries < URMA_TYPICAL_RNR_RETRY).then(|| {
            self.starved_since.get_or_insert_with(Instant::now).elapsed() >= retry_time * retries
        })
    }

    /// Call when it has no message waiting: the next one gets all its retries.
    pub fn is_content(&mut self) {
        self.starved_since = None;
    }
}

#[derive(Clone, Copy, Default)]
struct Piece {
    address: usize,
    len: usize,
    /// The address of its segment's handle.
    segment: usize,
}

impl Piece {
    #[inline(always)]
    fn of(sge: &urma_sge_t) -> Self {
        Self { address: sge.addr as usize, len: sge.len as usize, segment: sge.tseg.addr() }
    }
}

#[derive(Clone, Copy)]
struct Posted {
    user_ctx: u64,
    first: Piece,
    /// How many of [`Receives::later_pieces`] are its own.
    later: usize,
    /// `None` if it names memory that it may not write.
    capacity: Option<u64>,
}

/// Raises an event, once, when fewer than `count` receives are left.
pub(super) struct Threshold {
    pub count: usize,
    pub event: urma_async_event_type,
    pub reporter: Arc<Reporter>,
}

/// Receives, from their post to their poll.
struct Receives {
    id: u32,
    posted: Fifo<Posted>,
    /// The pieces of `posted` other than the first of each.
    later_pieces: Fifo<Piece>,
    done: Fifo<urma_cr_t>,
    threshold: Option<Threshold>,
}

impl Receives {
    /// Gives a message to the oldest receive, if there is one, and returns the sender's status.
    ///
    /// # Safety
    /// `payload` must have `record.payload_len()` readable bytes.
    #[inline(always)]
    unsafe fn accept(
        &mut self,
        (record, payload): (&Record, *const u8),
        target: u32,
        origin: &mut Origin,
    ) -> Option<urma_cr_status> {
        let receive = self.posted.pop()?;
        origin.is_content();
        let len = record.payload_len();
        let status = match receive.capacity {
            None => urma_cr_status::URMA_CR_LOC_ACCESS_ERR,
            Some(room) if room < len.into() => urma_cr_status::URMA_CR_LOC_LEN_ERR,
            Some(_) => OK,
        };
        let (mut from, mut left) = (payload, if status == OK { len as usize } else { 0 });
        let (mut piece, mut later) = (receive.first, 0..receive.later);
        loop {
            let part = left.min(piece.len);
            // SAFETY: the caller vouches for the source; `post` checked the destination.
            unsafe { copy(from, std::ptr::with_exposed_provenance_mut(piece.address), part) };
            (from, left) = (from.wrapping_add(part), left - part);
            let Some(next) = later.next().and_then(|_| self.later_pieces.pop()) else {
                break;
            };
            piece = next;
        }
        let mut flag = urma_cr_flag__bindgen_ty_1::default();
        flag.set_s_r(1);
        flag.set_jetty((target != self.id && origin.sender.is_jetty != 0).into());
        self.done.push(urma_cr_t {
            status,
            user_ctx: receive.user_ctx,
            opcode: record.opcode,
            flag: urma_cr_flag_t { bs: flag },
            completion_len: record.len,
            local_id: target,
            remote_id: origin.sender.context.id(origin.sender.id),
            __bindgen_anon_1: urma_cr__bindgen_ty_1 { imm_data: record.immediate },
            ..Default::default()
        });
        if let Some(threshold) = self.threshold.take_if(|it| self.posted.len() < it.count) {
            threshold.reporter.raise(threshold.event);
        }
        Some(if status == OK { OK } else { BAD_RECEIVE })
    }
}

struct State {
    receives: Receives,
    channels: VecDeque<Inbound>,
    /// Sockets whose next message is waiting for a receive.
    starved_lines: Vec<Weak<Line>>,
    /// Whether a channel's is.
    starved: bool,
    /// Whether the sender of such a message has asked to be told, and will not ask again.
    awaited: bool,
    stopped: bool,
    caught_up_at: Option<Instant>,
}

pub(super) struct ReceiveQueue {
    state: Mutex<State>,
    depth: usize,
    max_sges: usize,
    token: Option<u32>,
    retry_time: Duration,
    alarm: Alarm,
    pub notifier: Arc<Notifier>,
}

impl ReceiveQueue {
    pub fn new(
        id: u32,
        config: &urma_jfr_cfg_t,
        notifier: Arc<Notifier>,
        watchdog: &Watchdog,
    ) -> io::Result<Arc<Self>> {
        // SAFETY: the flags are plain bits.
        let guarded = unsafe { config.flag.bs.token_policy() } != URMA_TOKEN_NONE;
        let depth = config.depth as usize;
        let state = State {
            receives: Receives {
                id,
                posted: Fifo::with_room(depth)?,
                later_pieces: Fifo::with_room(
                    depth * usize::from(config.max_sge).saturating_sub(1),
                )?,
                done: Fifo::with_room(depth)?,
                threshold: None,
            },
            channels: VecDeque::new(),
            starved_lines: Vec::new(),
            starved: false,
            awaited: false,
            stopped: false,
            caught_up_at: None,
        };
        Ok(Arc::new_cyclic(|queue: &Weak<Self>| Self {
            state: Mutex::new(state),
            depth,
            max_sges: config.max_sge.into(),
            token: guarded.then_some(config.token_value.token),
            retry_time: rnr_time(config.min_rnr_timer),
            alarm: watchdog.alarm(queue.clone()),
            notifier,
        }))
    }

    /// # Safety
    /// As for `urma_post_jfr_wr`.
    pub unsafe fn post(&self, mut next: *mut urma_jfr_wr_t, bad: *mut *mut urma_jfr_wr_t) -> i32 {
        let (mut state, mut status) = (lock(&self.state), SUCCESS);
        let Receives { posted, later_pieces, done, .. } = &mut state.receives;
        // SAFETY: the caller vouches for the list, its arrays and handles, and `bad`.
        unsafe {
            while let Some(wr) = next.as_ref() {
                let given = entries(&wr.src);
                let full = posted.len() + done.len() >= self.depth;
                if full || given.len() > self.max_sges {
                    (*bad, status) = (next, if full { libc::ENOMEM } else { libc::EINVAL });
                    break;
                }
                let mut capacity = Some(0);
                for sge in given {
                    capacity =
                        capacity.filter(|_| allows_receive(sge)).map(|it| it + u64::from(sge.len));
                }
                let first = given.first().map_or(Piece::default(), Piece::of);
                let later = given.len().saturating_sub(1);
                given.iter().skip(1).for_each(|sge| later_pieces.push(Piece::of(sge)));
                posted.push(Posted { user_ctx: wr.user_ctx, first, later, capacity });
                next = wr.next;
            }
        }
        // A caller with completions to poll will be back, and then delivers a batch at once.
        if state.awaited || state.starved && state.receives.done.is_empty() {
            self.deliver(&mut state, true);
        }
        if !state.starved_lines.is_empty() {
            wake_lines(&mut state);
        }
        status
    }

    pub fn poll(&self, out: &mut [MaybeUninit<urma_cr_t>]) -> usize {
        let mut state = lock(&self.state);
        let before = state.receives.done.len();
        if before <= out.len() && state.caught_up_at.is_none_or(|time| time.elapsed() >= RESPITE) {
            self.deliver(&mut state, true);
            let is_flood = state.receives.done.len() > before + 1
                && state.channels.iter().any(|channel| channel.ring.is_busy());
            state.caught_up_at = (is_flood && !state.starved).then(Instant::now);
        }
        let done = &mut state.receives.done;
        let mut count = 0;
        while let Some(slot) = out.get_mut(count)
            && let Some(record) = done.pop()
        {
            slot.write(record);
            count += 1;
        }
        count
    }

    /// Delivers what it can. An event sets the Jfce's descriptor if `wake`.
    pub fn serve(&self, wake: bool) {
        self.deliver(&mut lock(&self.state), wake);
    }

    /// Delivers what it can, and raises the event if anything is left to poll.
    pub fn prepare_for_sleep(&self) {
        let mut state = lock(&self.state);
        self.deliver(&mut state, true);
        if !state.receives.done.is_empty() {
            self.notifier.notify(true);
        }
    }

    fn deliver(&self, state: &mut State, wake: bool) {
        let State { receives, channels, starved, awaited, .. } = state;
        let (armed, before) = (self.notifier.is_armed(), receives.done.len());
        (*starved, *awaited) = (false, false);
        channels.retain_mut(|channel| {
            if armed {
                channel.arm();
            }
            let (had_ended, mut took_any, mut blocked) =
                (channel.ring.check_ending(), false, false);
            while let Some((record, at)) = channel.ring.peek() {
                let payload = channel.ring.words.base().wrapping_add(at).cast_const();
                // SAFETY: `peek` has checked that the ring holds the payload.
                let accepted = unsafe {
                    receives.accept((&record, payload), channel.target, &mut channel.origin)
                };
                let Some(status) = accepted.or_else(|| self.refusal(&mut channel.origin)) else {
                    blocked = true;
                    break;
                };
                channel.ring.take(&record, status);
                took_any = true;
            }
            channel.ring.end_round(armed);
            if !blocked {
                channel.origin.is_content();
            }
            if !blocked || took_any {
                channel.answer_kick();
            } else {
                *awaited |= channel.ring.is_kicked();
            }
            *starved |= blocked;
            if had_ended {
                channel.ring.refuse(NO_ANSWER);
            }
            !had_ended
        });
        if receives.done.len() > before {
            // The next receives go first to another sender.
            if channels.len() > 1 {
                channels.rotate_left(1);
            }
            self.notifier.notify(wake);
        }
    }

    /// What a sender is told when there is no receive, if it is not to wait.
    #[cold]
    fn refusal(&self, origin: &mut Origin) -> Option<urma_cr_status> {
        let gives_up = origin.gives_up(self.retry_time)?;
        if !gives_up {
            self.alarm.set();
        }
        gives_up.then_some(NOT_READY)
    }

    /// Delivers a message from a socket, and returns the sender's status. If it must wait, `line`
    /// is woken when there is a receive.
    pub fn offer(
        &self,
        (record, payload): (&Record, &[u8]),
        target: u32,
        origin: &mut Origin,
        line: &Arc<Line>,
    ) -> Option<urma_cr_status> {
        assert_eq!(payload.len(), record.payload_len() as usize);
        let mut state = lock(&self.state);
        if state.stopped {
            return Some(NO_ANSWER);
        }
        // SAFETY: the payload has that length.
        let accepted = unsafe { state.receives.accept((record, payload.as_ptr()), target, origin) };
        if accepted.is_some() {
            self.notifier.notify(true);
        }
        let status = accepted.or_else(|| self.refusal(origin));
        if status.is_none() {
            let line = Arc::downgrade(line);
            state.starved_lines.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&line));
            state.starved_lines.push(line);
        }
        status
    }

    pub fn set_threshold(&self, threshold: Threshold) {
        lock(&self.state).receives.threshold = Some(threshold).filter(|it| it.count > 0);
    }

    pub fn attr(&self) -> urma_jfr_attr_t {
        let state = lock(&self.state);
        urma_jfr_attr_t {
            mask: 0,
            rx_threshold: state.receives.threshold.as_ref().map_or(0, |it| it.count as u32),
            state: if state.stopped {
                urma_jfr_state::URMA_JFR_STATE_ERROR
            } else {
                urma_jfr_state::URMA_JFR_STATE_READY
            },
        }
    }

    pub fn add_channel(&self, channel: Inbound) {
        let mut state = lock(&self.state);
        if state.stopped {
            return channel.refuse(NO_ANSWER);
        }
        state.channels.push_back(channel);
        self.deliver(&mut state, true);
    }

    pub fn has_channel(&self, socket: &Arc<Socket>, serial: u64) -> bool {
        let state = lock(&self.state);
        state.channels.iter().any(|channel| channel.serial == serial && channel.is_from(socket))
    }

    /// Fails the chosen channels' remaining messages, as a target that no longer answers would.
    pub fn close_channels(&self, chosen: impl Fn(&Inbound) -> bool) {
        let mut state = lock(&self.state);
        self.deliver(&mut state, true);
        state.channels.retain(|channel| {
            let close = chosen(channel);
            if close {
                channel.refuse(NO_ANSWER);
            }
            !close
        });
        wake_lines(&mut state);
    }

    /// Enters the error state. No posted buffer is written after this.
    pub fn stop(&self) {
        lock(&self.state).stopped = true;
        self.close_channels(|_| true);
    }
}

fn wake_lines(state: &mut State) {
    state.starved_lines.drain(..).filter_map(|line| line.upgrade()).for_each(|line| line.wake());
}

impl Watched for ReceiveQueue {
    fn alarm(&self) -> &Alarm {
        &self.alarm
    }

    fn tick(&self, _: u64) {
        self.serve(true);
    }
}
