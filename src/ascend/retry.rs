//! Waiting for a driver whose calls do not wait, or not for the time that was asked.

use std::ffi::c_int;
use std::thread;
use std::time::{Duration, Instant};

use super::{Error, Result};
use crate::sync::Wait;
use crate::sys::ascend::drvError_t;

/// Until then a waiter only yields: about what a sleep and a wake-up cost.
const SLEEP_AFTER: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(5);
/// How long a call that is not to wait still lets another producer, or consumer, finish.
const BUSY_PATIENCE: Duration = Duration::from_secs(1);

/// Repeats `attempt` while it finds [`Error::Full`], [`Error::Empty`] or a busy driver. It is told
/// the deadline, in case it can wait for part of that time itself.
pub(super) fn retry<T>(wait: Wait, mut attempt: impl FnMut(Wait) -> Result<T>) -> Result<T> {
    let wait = wait.start();
    let mut since = None;
    loop {
        let error = match attempt(wait) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let busy = error.is(&[drvError_t::DRV_ERROR_BUSY]);
        if !busy && !matches!(error, Error::Full | Error::Empty) {
            return Err(error);
        }
        let waited = since.get_or_insert_with(Instant::now).elapsed();
        let nap = LONGEST_NAP.min(waited / 4);
        let nap = match wait {
            Wait::No if busy && waited < BUSY_PATIENCE => nap,
            Wait::No => return Err(error),
            _ if wait.expired() => return Err(Error::TimedOut),
            _ => wait.at_most(nap),
        };
        if waited < SLEEP_AFTER { thread::yield_now() } else { thread::sleep(nap) }
    }
}

/// The part of `wait` to spend in one call of the driver, in milliseconds.
pub(super) fn milliseconds(wait: Wait) -> c_int {
    wait.at_most(Duration::from_secs(1)).as_micros().div_ceil(1000) as c_int
}

/// Makes [`retry`] go on after these codes.
pub(super) fn not_yet(codes: &[drvError_t]) -> impl Fn(Error) -> Error {
    move |error| if error.is(codes) { Error::Empty } else { error }
}

/// [`retry`], for waits in which "empty" would mean nothing to the caller.
pub(super) fn until<T>(wait: Wait, attempt: impl FnMut(Wait) -> Result<T>) -> Result<T> {
    retry(if wait == Wait::No { Duration::ZERO.into() } else { wait }, attempt)
}
