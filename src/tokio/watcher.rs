//! The one way of waiting: try, poll between other tasks for a moment, arm, try again, and sleep.

use std::io;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::coop;

use super::budget::{come_back, spend};
use crate::{Pollable, link, packet, urma};

/// How long a wait may keep the thread before it first yields.
const GLANCE: Duration = Duration::from_micros(2);
/// How many waits go without that after it has been in vain, as when the peer needs this thread.
const GLANCE_PAUSE: u8 = 16;
/// How long it then polls between other tasks: about what a sleep and a wake-up cost.
const POLLING: Duration = Duration::from_micros(100);
/// After a longer wait the next sleeps at once, so that slow traffic costs no polling.
const BRIEF: Duration = Duration::from_micros(200);

/// A module's error type.
pub(super) trait Failure: std::error::Error + Send + Sync + Sized + 'static {
    fn from_system(error: io::Error) -> Self;

    fn of(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::from_system)
    }
}

macro_rules! failure {
    ($($error:ty),*) => {$(
        impl Failure for $error {
            fn from_system(error: io::Error) -> Self {
                Self::system("wait in a runtime")(error)
            }
        }
    )*};
}

failure!(link::Error, packet::Error, urma::Error);

/// `None` if a call on a link that was not to wait has come up short.
#[inline(always)]
pub(super) fn unless_short<R>(result: link::Result<R>) -> link::Result<Option<R>> {
    match result {
        Ok(done) => Ok(Some(done)),
        Err(link::Error::Empty | link::Error::Full | link::Error::TimedOut) => Ok(None),
        Err(error) => Err(error),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Need {
    /// Any arrival. One arming serves all such calls, so an idle branch of a busy `select!` costs no
    /// system call.
    Arrival,
    /// Something that depends on the call, such as room for its message.
    Particular,
}

/// A wait that no call has ended yet. It outlives its futures.
#[derive(Debug)]
struct Waiting {
    since: Instant,
    armed_for: Option<Need>,
}

#[derive(Debug)]
pub(super) struct Watcher {
    waiting: Option<Waiting>,
    last_was_brief: bool,
    glance_pause: u8,
    fd: AsyncFd<OwnedFd>,
}

impl Watcher {
    #[allow(unsafe_code)]
    pub fn new<E: Failure>(handle: &mut (impl Pollable + ?Sized)) -> Result<Self, E> {
        let fd = handle.wake_fd().and_then(|fd| fd.try_clone_to_owned()).map_err(E::of)?;
        // SAFETY: it is given the descriptor to keep, and that is never replaced.
        let fd = unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) };
        let fd = fd.map_err(|error| E::of(error.into()))?;
        Ok(Self { waiting: None, last_was_brief: true, glance_pause: 0, fd })
    }

    /// Call when the handle is lent out, since a blocking call undoes the arming.
    pub fn forget(&mut self) {
        self.waiting = None;
    }

    /// Whether a call may try its quickest way before it [polls](Self::poll). Passing a result through
    /// that would cost a small message more than all the rest.
    #[inline(always)]
    pub fn lets_pass(&self) -> bool {
        self.waiting.is_none() && spend()
    }

    /// Repeats `attempt` until it has a result. Nothing happens between that and the return, so a
    /// future that is dropped has done nothing.
    #[inline(always)]
    pub fn poll<T: Pollable + ?Sized, R, E: Failure>(
        &mut self,
        cx: &mut Context<'_>,
        handle: &mut T,
        need: Need,
        attempt: impl FnMut(&mut T) -> Result<Option<R>, E>,
    ) -> Poll<Result<R, E>> {
        self.poll_with(cx, handle, need, |it| it.arm().map_err(E::of), attempt)
    }

    /// Like [`poll`](Self::poll), where only a part of the handle is to be armed.
    #[inline(always)]
    pub fn poll_with<T: ?Sized, R, E: Failure>(
        &mut self,
        cx: &mut Context<'_>,
        handle: &mut T,
        need: Need,
        arm: impl FnOnce(&mut T) -> Result<(), E>,
        mut attempt: impl FnMut(&mut T) -> Result<Option<R>, E>,
    ) -> Poll<Result<R, E>> {
        let unit = ready!(coop::poll_proceed(cx));
        let result = match attempt(handle).transpose() {
            Some(result) => result,
            None => ready!(self.wait(cx, handle, need, arm, attempt)),
        };
        unit.made_progress();
        if let Some(waiting) = &self.waiting {
            (self.last_was_brief, self.waiting) = (waiting.since.elapsed() < BRIEF, None);
        }
        Poll::Ready(result)
    }

    #[inline(never)]
    fn wait<T: ?Sized, R, E: Failure>(
        &mut self,
        cx: &mut Context<'_>,
        handle: &mut T,
        need: Need,
        arm: impl FnOnce(&mut T) -> Result<(), E>,
        mut attempt: impl FnMut(&mut T) -> Result<Option<R>, E>,
    ) -> Poll<Result<R, E>> {
        let now = Instant::now();
        if self.waiting.is_none() && self.last_was_brief {
            if self.glance_pause == 0 {
                while now.elapsed() < GLANCE {
                    if let Some(result) = attempt(handle).transpose() {
                        return Poll::Ready(result);
                    }
                }
                self.glance_pause = GLANCE_PAUSE;
            }
            self.glance_pause -= 1;
        }
        let waiting = self.waiting.get_or_insert(Waiting { since: now, armed_for: None });
        if self.last_was_brief && now - waiting.since < POLLING {
            return come_back(cx);
        }
        // Before arming, so that every later wake-up is an edge.
        while let Poll::Ready(readiness) = self.fd.poll_read_ready(cx) {
            readiness.map_err(E::of)?.clear_ready();
            waiting.armed_for = None;
        }
        if waiting.armed_for.replace(need) == Some(Need::Arrival) && need == Need::Arrival {
            return Poll::Pending;
        }
        arm(handle)?;
        attempt(handle).transpose().map_or(Poll::Pending, Poll::Ready)
    }
}
