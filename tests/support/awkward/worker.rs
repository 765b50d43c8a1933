//! The thread that carries out one queue's requests, through a queue of the software device.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use wharfage::soft::API as SOFT;
use wharfage::sys::urma::{urma_cr_status as Status, *};

use super::Settings;
use super::queue::{OK, Queue};
use super::request::Held;

#[derive(Clone, Copy)]
pub enum Inner {
    Jfs(*mut urma_jfs_t),
    Jetty(*mut urma_jetty_t),
}

pub struct Sender {
    pub settings: &'static Settings,
    pub context: *mut urma_context_t,
    /// As the caller gave it, with the caller's Jfc.
    pub config: urma_jfs_cfg_t,
    pub id: u32,
    /// The caller's handle, which only the thread posts to.
    pub inner: Inner,
    /// Where the completions of `inner` go.
    pub inner_jfc: *mut urma_jfc_t,
    /// A jetty that would not stop is unbound all the same, and the requests that it holds fail.
    pub was_unbound: AtomicBool,
    pub queue: Mutex<Queue>,
    pub changed: Condvar,
}

// SAFETY: URMA's handles may be used from any thread, and none of these is `lock_free`.
unsafe impl Send for Sender {}
// SAFETY: as above.
unsafe impl Sync for Sender {}

impl Sender {
    pub fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap()
    }

    pub fn stop(&self) {
        self.queue().is_stopping = true;
        self.changed.notify_one();
    }

    pub fn resume(&self) {
        self.report(Queue::resume);
        self.changed.notify_one();
    }

    pub fn run(&self, mut dice: Rng) {
        // Until the marker says otherwise, requests can still land.
        let mut stragglers = dice.u32(0..4);
        loop {
            match dice.u32(0..64) {
                0 => thread::sleep(Duration::from_micros(dice.u64(0..300))),
                1..8 => thread::yield_now(),
                _ => {}
            }
            let queue = self.queue();
            let mut next = queue.choose(&mut dice);
            let spend = || self.settings.allowance.try_update(SeqCst, SeqCst, |n| n.checked_sub(1));
            let paused = next.take_if(|_| !queue.is_stopping && spend().is_err()).is_some();
            if queue.is_stopping {
                if next.is_none() || stragglers == 0 {
                    break;
                }
                stragglers -= 1;
            }
            let Some((number, request)) = next else {
                let nap = if paused { Duration::from_millis(1) } else { Duration::MAX };
                drop(self.changed.wait_timeout(queue, nap));
                continue;
            };
            drop(queue);
            let (status, overrun) = self.carry_out(&request, &mut dice);
            self.report(|queue| queue.finish(number, status, overrun));
            if status == Status::URMA_CR_WR_FLUSH_ERR {
                break;
            }
        }
        // SAFETY: the queue is deleted only once this thread has ended.
        unsafe { enter_error_state(self.inner) };
        self.report(Queue::finish_stopping);
    }

    /// Returns the status, and how many later requests may start although it is a failure.
    fn carry_out(&self, request: &Held, dice: &mut Rng) -> (Status, u64) {
        let settings = self.settings;
        if request.len > if request.is_send() { settings.message } else { settings.transfer } {
            return (Status::URMA_CR_LOC_LEN_ERR, 0);
        }
        let (mut pieces, mut outcome) = (request.pieces(dice), (OK, 0));
        if let odds @ 1.. = settings.fail_one_in.load(SeqCst)
            && dice.u32(0..odds) == 0
        {
            settings.failures.fetch_add(1, SeqCst);
            let landing = dice.usize(0..=pieces.len());
            // If only the acknowledgement was lost, the peer has gone on to later requests.
            let overrun = if landing == pieces.len() { dice.u64(0..6) } else { 0 };
            let statuses = [Status::URMA_CR_ACK_TIMEOUT_ERR, Status::URMA_CR_REM_OPERATION_ERR];
            outcome = (dice.choice(statuses).unwrap(), overrun);
            pieces.truncate(landing);
        }
        for piece in pieces {
            match self.land(request, piece) {
                OK if dice.u32(0..8) == 0 => thread::yield_now(),
                OK => {}
                failure => return (failure, 0),
            }
        }
        outcome
    }

    fn land(&self, request: &Held, piece: Range<u32>) -> Status {
        let (mut bad, mut record) = (ptr::null_mut(), urma_cr_t::default());
        // SAFETY: the poster keeps what the request names until it is reported. If not, this is
        // the late access that a test should die of.
        let status = request.with_piece(piece, |wr| unsafe {
            match self.inner {
                Inner::Jfs(jfs) => (SOFT.urma_post_jfs_wr)(jfs, wr, &mut bad),
                Inner::Jetty(jetty) => (SOFT.urma_post_jetty_send_wr)(jetty, wr, &mut bad),
            }
        });
        if status == libc::EINVAL && self.was_unbound.load(SeqCst) {
            return Status::URMA_CR_WR_FLUSH_ERR;
        }
        assert_eq!(status, 0, "the software device refused a piece");
        // SAFETY: the Jfc is live, and there is room for one record.
        while unsafe { (SOFT.urma_poll_jfc)(self.inner_jfc, 1, &mut record) } == 0 {
            if self.queue().is_stopping {
                return Status::URMA_CR_WR_FLUSH_ERR;
            }
            thread::sleep(Duration::from_micros(20));
        }
        record.status
    }

    fn report(&self, change: impl FnOnce(&mut Queue)) {
        let mut queue = self.queue();
        change(&mut queue);
        if std::mem::take(&mut queue.owes_event) {
            // A marker on the caller's Jfc, from a queue made for it, raises a real event there.
            let trans_mode = urma_transport_mode::URMA_TM_RM;
            let mut config = urma_jfs_cfg_t { trans_mode, flag: Default::default(), ..self.config };
            // SAFETY: the Jfc is live, and not `lock_free` underneath.
            unsafe {
                let bell = (SOFT.urma_create_jfs)(self.context, &mut config);
                enter_error_state(Inner::Jfs(bell));
                (SOFT.urma_delete_jfs)(bell);
            }
        }
    }
}

/// # Safety
/// The queue must be live.
unsafe fn enter_error_state(queue: Inner) {
    let state = urma_jetty_state::URMA_JETTY_STATE_ERROR;
    // SAFETY: the caller vouches for the handle.
    let status = unsafe {
        match queue {
            Inner::Jfs(jfs) => {
                let mask = urma_jfs_attr_mask::JFS_STATE.0;
                (SOFT.urma_modify_jfs)(jfs, &mut urma_jfs_attr_t { mask, state })
            }
            Inner::Jetty(jetty) => {
                let mask = urma_jetty_attr_mask::JETTY_STATE.0;
                (SOFT.urma_modify_jetty)(
                    jetty,
                    &mut urma_jetty_attr_t { mask, rx_threshold: 0, state },
                )
            }
        }
    };
    assert_eq!(status, 0);
}
