//! DOCA's progress engine, which runs the callbacks of queues on the CPU.

use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};

use super::error::call;
use super::handle::Handle;
use crate::packet::{Error, Result};
use crate::sync::{Event, Wait, sleep_on};
use crate::sys::doca::{self as c, doca_pe};

/// Only [`Self::sleep`] and `wake` may be used without the lock on the engine's queues.
pub struct ProgressEngine {
    handle: Handle<doca_pe, ()>,
    notification: RawFd,
    /// An engine that was asked to notify makes no progress until that is cleared.
    is_armed: AtomicBool,
    /// Ends a sleep.
    pub wake: Event,
}

impl ProgressEngine {
    pub fn new() -> Result<Self> {
        let wake = Event::new().map_err(Error::system("create an eventfd"))?;
        let mut notification = -1;
        // SAFETY: an engine has no parents.
        unsafe {
            let handle = Handle::create(
                (),
                |(), pe| call!(doca_pe_create(pe)),
                |pe, ()| call!(doca_pe_destroy(pe)),
            )?;
            call!(doca_pe_get_notification_handle(handle.as_ptr(), &mut notification))?;
            Ok(Self { handle, notification, is_armed: AtomicBool::new(false), wake })
        }
    }

    pub fn as_ptr(&self) -> *mut doca_pe {
        self.handle.as_ptr()
    }

    /// Takes up to `limit` steps. Returns whether it ran out of things to do.
    pub fn progress(&self, limit: usize) -> Result<bool> {
        if self.is_armed.load(Ordering::Relaxed) {
            // Whoever sleeps on the notification will no longer get it.
            self.wake.set();
            // SAFETY: the engine is live.
            unsafe { call!(doca_pe_clear_notification(self.as_ptr(), self.notification))? };
            self.is_armed.store(false, Ordering::Relaxed);
        }
        // SAFETY: as above, and each queue holds what its callbacks use.
        Ok((0..limit).any(|_| unsafe { c::doca_pe_progress(self.as_ptr()) } == 0))
    }

    /// Has the next frame end a sleep.
    pub fn arm(&self) -> Result<()> {
        // SAFETY: the engine is live.
        unsafe { call!(doca_pe_request_notification(self.as_ptr()))? };
        self.is_armed.store(true, Ordering::Relaxed);
        Ok(())
    }

    pub fn sleep(&self, wait: Wait) -> Result<()> {
        // SAFETY: the descriptor is open for as long as the engine lives.
        let notification = unsafe { BorrowedFd::borrow_raw(self.notification) };
        sleep_on([notification, self.wake.as_fd()], wait).map_err(Error::system("wait for the NIC"))
    }
}
