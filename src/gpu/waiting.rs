//! Waiting for a GPU, which cannot wake a thread while its kernel runs.

use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{CUresult, cuStreamQuery};

use super::error::During;
use super::{Error, Result};
use crate::Wait;
use crate::sync::{Spinner, lock};

/// How long a destructor waits for the GPU before it leaks instead.
pub(super) const DROP_WAIT: Duration = Duration::from_millis(900);

/// Asks until the answer is yes or `wait` runs out: briefly spinning, then between naps that grow
/// with the time already spent.
pub(super) fn poll_until(wait: Wait, mut is_ready: impl FnMut() -> Result<bool>) -> Result<bool> {
    const SHORTEST_NAP: Duration = Duration::from_micros(20);
    const LONGEST_NAP: Duration = Duration::from_millis(2);
    let (wait, mut spinner, mut asleep_since) = (wait.start(), Spinner::default(), None);
    while !is_ready()? {
        if wait.expired() {
            return Ok(false);
        }
        if !spinner.spin(wait) {
            let slept = asleep_since.get_or_insert_with(Instant::now).elapsed();
            thread::sleep(wait.at_most((slept / 4).clamp(SHORTEST_NAP, LONGEST_NAP)));
        }
    }
    Ok(true)
}

/// Whether the stream's work could be shown to have ended, so that its memory may be freed.
pub(super) fn has_settled(stream: &CudaStream, wait: Wait) -> bool {
    let mut retries = 0..3;
    // SAFETY: the stream is borrowed.
    let is_idle = || match unsafe { cuStreamQuery(stream.cu_stream()) } {
        CUresult::CUDA_ERROR_NOT_READY => Ok(false),
        status => match status.result().during("cuStreamQuery") {
            // A fault ends everything that the context was running.
            Ok(()) | Err(Error::KernelFailed { .. }) => Ok(true),
            Err(error) => retries.next().map(|_| false).ok_or(error),
        },
    };
    poll_until(wait, is_idle).unwrap_or(false)
}

/// How something ended. The first outcome stands.
#[derive(Debug, Default)]
pub(super) struct End {
    outcome: Mutex<Option<Result<()>>>,
    news: Condvar,
}

impl End {
    pub fn set(&self, outcome: Result<()>) {
        lock(&self.outcome).get_or_insert(outcome);
        self.news.notify_all();
    }

    pub fn get(&self) -> Option<Result<()>> {
        lock(&self.outcome).clone()
    }

    pub fn wait(&self, wait: Wait) -> Option<Result<()>> {
        let (outcome, time) = (lock(&self.outcome), wait.at_most(Duration::MAX));
        let woken = self.news.wait_timeout_while(outcome, time, |outcome| outcome.is_none());
        woken.unwrap_or_else(PoisonError::into_inner).0.clone()
    }
}
