//! A descriptor for each queue, whoever else takes events from its [`Jfce`].

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::jfc::Waitable;
use super::{Jetty, Jfce, Jfr, Jfs, Shared, SharedJfr};
use crate::Pollable;
use crate::pollable::AnyOf;
use crate::sync::Event;

/// What a queue's Jfcs share. It changes only under the lock of the Jfce's registry.
#[derive(Debug)]
pub(super) struct Signal {
    /// The Jfce, for events that are still in it, and `bell`, for those that have been taken.
    either: AnyOf,
    bell: Event,
    /// How many of the Jfcs have had an event since they were armed.
    fired: AtomicU32,
}

impl Signal {
    fn new(jfce: &Jfce) -> io::Result<Arc<Self>> {
        let bell = Event::new()?;
        let either = AnyOf::new(&[jfce.as_fd(), bell.as_fd()])?;
        Ok(Arc::new(Self { either, bell, fired: AtomicU32::new(0) }))
    }

    pub fn raise(&self) {
        self.fired.fetch_add(1, Relaxed);
        self.bell.set();
    }

    pub fn lower(&self) {
        if self.fired.fetch_sub(1, Relaxed) == 1 {
            self.bell.clear();
        }
    }
}

fn wake_fd(queue: &impl Waitable) -> io::Result<BorrowedFd<'_>> {
    let (jfce, jfcs) = queue.event_sources();
    let mut registry = jfce.registry();
    let known = jfcs.iter().find_map(|id| registry.jfcs.get(id)?.signal.clone());
    let signal = known.map_or_else(|| Signal::new(jfce), Ok)?;
    for id in jfcs {
        let events = registry.jfcs.get_mut(&id).expect("the queue keeps its Jfcs");
        if events.signal.replace(signal.clone()).is_none() && events.unacknowledged > 0 {
            signal.raise();
        }
    }
    // SAFETY: the registry keeps the signal until the queue, which is borrowed, deletes its Jfcs.
    Ok(unsafe { BorrowedFd::borrow_raw(signal.either.as_fd().as_raw_fd()) })
}

macro_rules! pollable {
    ($($queue:ty),*) => {$(
        /// It wakes for the next completion. Queues that share a [`Jfce`] can be watched from
        /// different threads, but wake for each other's completions too.
        impl Pollable for $queue {
            fn wake_fd(&mut self) -> io::Result<BorrowedFd<'_>> {
                wake_fd(self)
            }

            fn arm(&mut self) -> io::Result<()> {
                Ok(self.arm_all()?)
            }
        }
    )*};
}

pollable!(Jetty, Jfs, Jfr, SharedJfr);

/// It wakes for the next completion of a request.
impl Pollable for Jetty<Shared> {
    fn wake_fd(&mut self) -> io::Result<BorrowedFd<'_>> {
        self.jfs.wake_fd()
    }

    fn arm(&mut self) -> io::Result<()> {
        Pollable::arm(&mut self.jfs)
    }
}
