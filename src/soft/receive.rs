//! The receive queue. Whoever comes first, a poll or the service thread, copies messages from the
//! channels into posted buffers. A message stays in its channel until a receive is posted.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};

use super::channel::Inbound;
use super::completion::Notifier;
use super::device::MAX_RECEIVE_SGE;
use super::object::SUCCESS;
use super::request::{entries, scatter};
use super::segment::allows_local;
use crate::sync::{Socket, lock};
use crate::sys::urma::*;

struct Posted {
    user_ctx: u64,
    sges: [urma_sge_t; MAX_RECEIVE_SGE],
    count: usize,
    /// `None` if it names memory that it may not write.
    capacity: Option<u64>,
}

// SAFETY: registered memory may be written from any thread.
unsafe impl Send for Posted {}

#[derive(Default)]
struct State {
    posted: VecDeque<Posted>,
    done: VecDeque<urma_cr_t>,
    channels: VecDeque<Inbound>,
    /// Whether a message is waiting for a receive.
    starved: bool,
    /// Whether the sender of such a message has asked to be told, and will not ask again.
    awaited: bool,
    stopped: bool,
}

pub(super) struct ReceiveQueue {
    state: Mutex<State>,
    id: u32,
    depth: usize,
    max_sges: usize,
    pub token: Option<u32>,
    pub notifier: Arc<Notifier>,
}

impl ReceiveQueue {
    pub fn new(id: u32, config: &urma_jfr_cfg_t, notifier: Arc<Notifier>) -> Self {
        // SAFETY: the flags are plain bits.
        let guarded = unsafe { config.flag.bs.token_policy() } != URMA_TOKEN_NONE;
        let depth = config.depth as usize;
        let (posted, done) = (VecDeque::with_capacity(depth), VecDeque::with_capacity(depth));
        Self {
            state: Mutex::new(State { posted, done, ..State::default() }),
            id,
            depth,
            max_sges: config.max_sge.into(),
            token: guarded.then_some(config.token_value.token),
            notifier,
        }
    }

    /// # Safety
    /// As for `urma_post_jfr_wr`.
    pub unsafe fn post(&self, mut next: *mut urma_jfr_wr_t, bad: *mut *mut urma_jfr_wr_t) -> i32 {
        let (mut state, mut status) = (lock(&self.state), SUCCESS);
        // SAFETY: the caller vouches for the list, its arrays and handles, and `bad`.
        unsafe {
            while let Some(wr) = next.as_ref() {
                let given = entries(&wr.src);
                let full = state.posted.len() + state.done.len() >= self.depth;
                if full || given.len() > self.max_sges {
                    (*bad, status) = (next, if full { libc::ENOMEM } else { libc::EINVAL });
                    break;
                }
                let mut sges = [urma_sge_t::default(); MAX_RECEIVE_SGE];
                sges[..given.len()].copy_from_slice(given);
                let capacity = given
                    .iter()
                    .map(|sge| allows_local(sge, true).then_some(u64::from(sge.len)))
                    .sum();
                let (user_ctx, count) = (wr.user_ctx, given.len());
                state.posted.push_back(Posted { user_ctx, sges, count, capacity });
                next = wr.next;
            }
        }
        // A caller with completions to poll will be back, and then delivers a batch at once.
        if state.awaited || state.starved && state.done.is_empty() {
            self.deliver(&mut state, true);
        }
        status
    }

    pub fn poll(&self, out: &mut [MaybeUninit<urma_cr_t>]) -> usize {
        let mut state = lock(&self.state);
        if state.done.len() <= out.len() {
            self.deliver(&mut state, true);
        }
        let count = out.len().min(state.done.len());
        out.iter_mut().zip(state.done.drain(..count)).for_each(|(slot, cr)| _ = slot.write(cr));
        count
    }

    /// Delivers what it can. An event sets the Jfce's descriptor if `wake`.
    pub fn serve(&self, wake: bool) {
        self.deliver(&mut lock(&self.state), wake);
    }

    fn deliver(&self, state: &mut State, wake: bool) {
        let State { posted, done, channels, starved, awaited, .. } = state;
        let (armed, before) = (self.notifier.is_armed(), done.len());
        (*starved, *awaited) = (false, false);
        channels.retain_mut(|channel| {
            if armed {
                channel.arm();
            }
            let (was_closed, first) = (channel.is_closed(), done.len());
            let mut blocked = false;
            while let Some((record, payload)) = channel.peek() {
                let Some(receive) = posted.pop_front() else {
                    blocked = true;
                    break;
                };
                let len = record.payload_len();
                let status = match receive.capacity {
                    None => urma_cr_status::URMA_CR_LOC_ACCESS_ERR,
                    Some(room) if room < len.into() => urma_cr_status::URMA_CR_LOC_LEN_ERR,
                    Some(_) => {
                        // SAFETY: `peek` checked the source; `post`, the destination.
                        unsafe { scatter(payload, len as usize, &receive.sges[..receive.count]) };
                        urma_cr_status::URMA_CR_SUCCESS
                    }
                };
                channel.take(&record, status == urma_cr_status::URMA_CR_SUCCESS);
                let mut flag = urma_cr_flag__bindgen_ty_1::default();
                flag.set_s_r(1);
                flag.set_jetty((channel.target != self.id && channel.from_jetty).into());
                done.push_back(urma_cr_t {
                    status,
                    user_ctx: receive.user_ctx,
                    opcode: record.opcode,
                    flag: urma_cr_flag_t { bs: flag },
                    completion_len: record.len,
                    local_id: channel.target,
                    remote_id: channel.source,
                    __bindgen_anon_1: urma_cr__bindgen_ty_1 { imm_data: record.immediate },
                    ..Default::default()
                });
            }
            if !blocked || done.len() > first {
                channel.answer_kick();
            } else {
                *awaited |= channel.is_kicked();
            }
            *starved |= blocked;
            !was_closed
        });
        if done.len() > before {
            // The next receives go first to another sender.
            channels.rotate_left(channels.len().min(1));
            self.notifier.notify(wake);
        }
    }

    pub fn add_channel(&self, channel: Inbound) {
        let mut state = lock(&self.state);
        if state.stopped {
            return channel.refuse(urma_cr_status::URMA_CR_ACK_TIMEOUT_ERR);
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
                channel.refuse(urma_cr_status::URMA_CR_ACK_TIMEOUT_ERR);
            }
            !close
        });
    }

    /// Enters the error state. No posted buffer is written after this.
    pub fn stop(&self) {
        lock(&self.state).stopped = true;
        self.close_channels(|_| true);
    }
}
