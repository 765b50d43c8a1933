//! How long to wait, and how: spinning first, then sleeping on descriptors.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

/// How long a call may wait. A [`Duration`] or an [`Instant`] converts into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Not at all.
    No,
    /// For this long.
    For(Duration),
    /// Until this moment.
    Until(Instant),
    /// For as long as it takes.
    Forever,
}

impl From<Duration> for Wait {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self::For(duration)
    }
}

impl From<Instant> for Wait {
    #[inline]
    fn from(deadline: Instant) -> Self {
        Self::Until(deadline)
    }
}

impl Wait {
    /// Starts the clock, so that several steps share one deadline.
    pub(crate) fn start(self) -> Self {
        match self {
            Self::For(time) => Instant::now().checked_add(time).map_or(Self::Forever, Self::Until),
            other => other,
        }
    }

    /// `None` is for ever.
    pub(crate) fn remaining(self) -> Option<Duration> {
        match self {
            Self::No => Some(Duration::ZERO),
            Self::For(time) => Some(time),
            Self::Until(deadline) => Some(deadline.saturating_duration_since(Instant::now())),
            Self::Forever => None,
        }
    }

    pub(crate) fn expired(self) -> bool {
        self.remaining() == Some(Duration::ZERO)
    }

    pub(crate) fn at_most(self, limit: Duration) -> Duration {
        self.remaining().map_or(limit, |remaining| remaining.min(limit))
    }
}

/// Paces the polling that precedes a sleep.
#[derive(Default)]
pub(crate) struct Spinner {
    rounds: u32,
    since: Option<Instant>,
}

impl Spinner {
    const ROUNDS_PER_CLOCK_READ: u32 = 64;
    /// From here on the core is offered to others, since the peer may be waiting for it.
    const YIELD_AFTER: Duration = Duration::from_micros(10);
    /// About what a sleep and a wake-up cost.
    const SLEEP_AFTER: Duration = Duration::from_micros(100);

    /// Pauses briefly. False when it is time to sleep instead, or `wait` has run out.
    #[inline]
    pub fn spin(&mut self, wait: Wait) -> bool {
        self.rounds += 1;
        if self.rounds < Self::ROUNDS_PER_CLOCK_READ {
            std::hint::spin_loop();
            return wait != Wait::No;
        }
        let spent = self.since.get_or_insert_with(Instant::now).elapsed();
        if spent >= Self::SLEEP_AFTER || wait.expired() {
            self.rounds -= 1;
            return false;
        }
        if spent >= Self::YIELD_AFTER {
            std::thread::yield_now();
        }
        self.rounds = 0;
        true
    }
}

/// Sleeps until a descriptor is readable, a signal arrives or `wait` runs out.
pub(crate) fn sleep_on<const N: usize>(fds: [BorrowedFd<'_>; N], wait: Wait) -> io::Result<()> {
    let timeout = wait.remaining().and_then(|time| Timespec::try_from(time).ok());
    match poll(&mut fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)), timeout.as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// A descriptor that is readable from `set` until `clear`.
#[derive(Debug)]
pub(crate) struct Event(OwnedFd);

impl Event {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    pub fn set(&self) {
        // It fails only when it is set already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        // It fails only when it is clear already.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl From<OwnedFd> for Event {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
