//! Waiting in an event loop of the caller's own.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

/// A handle that `epoll`, `poll` or any reactor can wait for.
///
/// 1. Make calls with [`Wait::No`](crate::Wait::No) until they find no data, or no room.
/// 2. [`arm`](Self::arm) the handle.
/// 3. Make those calls once more. If one gets further, start again.
/// 4. Sleep until the [descriptor](Self::wake_fd) is readable, and start again.
///
/// Data costs a system call only when it wakes a handle that is armed. A wake-up may find nothing.
///
/// ```
/// use rustix::event::{PollFd, PollFlags, poll};
/// use wharfage::queue::Error;
/// use wharfage::{Pollable, QueChan};
///
/// fn next_length(queue: &mut QueChan) -> std::io::Result<Option<usize>> {
///     let mut is_armed = false;
///     loop {
///         match queue.try_dequeue().map(|item| item.map(|it| it.len())) {
///             Err(Error::Empty) => {}
///             other => return Ok(other?),
///         }
///         if is_armed {
///             poll(&mut [PollFd::new(&queue.wake_fd()?, PollFlags::IN)], None)?;
///         } else {
///             queue.arm()?;
///         }
///         is_armed = !is_armed;
///     }
/// }
/// ```
pub trait Pollable {
    /// The descriptor to watch for reading, whether the wait is for data or for room. It may be
    /// edge-triggered. The first call makes it, and it stays the same while the handle lives. Never
    /// read it.
    fn wake_fd(&mut self) -> io::Result<BorrowedFd<'_>>;

    /// Forgets past wake-ups, and asks for one when a call that has just come up short can get
    /// further, or would fail. A call that waits undoes it.
    fn arm(&mut self) -> io::Result<()>;
}

/// A descriptor that is readable while any of some others is.
#[derive(Debug)]
pub(crate) struct AnyOf(OwnedFd);

impl AnyOf {
    pub fn new(fds: &[BorrowedFd<'_>]) -> io::Result<Self> {
        let set = Self(epoll::create(CreateFlags::CLOEXEC)?);
        fds.iter().try_for_each(|&fd| set.add(fd))?;
        Ok(set)
    }

    pub fn add(&self, fd: BorrowedFd<'_>) -> io::Result<()> {
        Ok(epoll::add(&self.0, fd, EventData::new_u64(0), EventFlags::IN)?)
    }

    pub fn remove(&self, fd: BorrowedFd<'_>) -> io::Result<()> {
        Ok(epoll::delete(&self.0, fd)?)
    }
}

impl AsFd for AnyOf {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
