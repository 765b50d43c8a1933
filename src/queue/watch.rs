//! Waiting for a queue in an event loop.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use super::{Error, QueChan};
use crate::Pollable;
use crate::pollable::AnyOf;

/// A handle has a link, and so a descriptor, for each direction that it has used.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Enqueue,
    Dequeue,
}

/// The descriptor for both.
pub(super) struct Watch {
    either: AnyOf,
    /// By side, whether it is in there.
    has: [bool; 2],
}

impl QueChan {
    /// `None` until it has the link for that.
    pub(crate) fn side(&mut self, side: Side) -> Option<&mut dyn Pollable> {
        match (side, &mut self.owner) {
            (Side::Enqueue, _) => self.producer.as_deref_mut().map(|it| it as _),
            (Side::Dequeue, Some(owner)) => Some(&mut **owner),
            (Side::Dequeue, None) => self.consumer.as_deref_mut().map(|it| it as _),
        }
    }

    pub(crate) fn check_pollable(&self) -> Result<(), Error> {
        self.backend.as_ref().map_or(Ok(()), |_| Err(Error::Unsupported("event loops")))
    }

    /// Brings the descriptor up to date with the links.
    fn watch(&mut self) -> io::Result<&Watch> {
        self.check_pollable()?;
        let mut watch = match self.watch.take() {
            Some(watch) => watch,
            None => Watch { either: AnyOf::new(&[])?, has: [false; 2] },
        };
        let added = [Side::Enqueue, Side::Dequeue].into_iter().try_for_each(|side| {
            if let Some(end) = self.side(side).filter(|_| !watch.has[side as usize]) {
                watch.either.add(end.wake_fd()?)?;
                watch.has[side as usize] = true;
            }
            Ok(())
        });
        let watch = self.watch.insert(watch);
        added.map(|()| &*watch)
    }
}

/// It wakes for an item, for room, and for what [`flush`](QueChan::flush),
/// [`finish`](QueChan::finish) and [`receipt`](QueChan::receipt) wait for.
///
/// Once it has given out its descriptor, an attached consumer no longer waits for the owner's answer
/// in [`try_dequeue`](QueChan::try_dequeue). It fails with [`Error::Empty`] and leaves its request
/// standing, so the owner's next item is this handle's unless it [withdraws](QueChan::withdraw).
///
/// The first enqueue of an owner or a consumer, and the first dequeue of a producer, still connect,
/// for which the owner has a second. A queue of an NPU has no descriptor.
impl Pollable for QueChan {
    fn wake_fd(&mut self) -> io::Result<BorrowedFd<'_>> {
        Ok(self.watch()?.either.as_fd())
    }

    fn arm(&mut self) -> io::Result<()> {
        self.watch()?;
        let mut sides = [Side::Enqueue, Side::Dequeue].into_iter();
        sides.try_for_each(|side| self.side(side).map_or(Ok(()), Pollable::arm))
    }
}
