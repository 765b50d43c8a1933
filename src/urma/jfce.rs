//! The event channel on which threads sleep.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::error::{self, Error, Result};
use super::handle::{Handle, last_holder};
use super::watch::Signal;
use super::{Context, JfcId};
use crate::sync::{Wait, lock, sleep_on};
use crate::sys::urma::{urma_jfc_t, urma_jfce_t};

/// One Jfc's events. Only its owner acknowledges them, as that must not race with arming.
#[derive(Debug, Default)]
pub(super) struct Events {
    pub unacknowledged: u32,
    /// Whether [`Jfce::wait`] has yet to report them.
    pub unreported: bool,
    /// Raised while any are unacknowledged, once its queue has given out a descriptor.
    pub signal: Option<Arc<Signal>>,
}

#[derive(Debug, Default)]
pub(super) struct Registry {
    pub jfcs: HashMap<JfcId, Events>,
    /// One thread sleeps on the descriptor and sorts the events; the others wait for it.
    has_sleeper: bool,
}

#[derive(Debug)]
struct Inner {
    handle: Handle<urma_jfce_t, Context>,
    context: Context,
    registry: Mutex<Registry>,
    sorted: Condvar,
}

/// Wakes threads when an armed queue has a completion. Many [`Jfc`](super::Jfc)s can share one,
/// and so can threads. Each queue is [`Pollable`](crate::Pollable). To watch them all at once, give
/// `epoll` this descriptor: when it is readable, call [`poll`](Self::poll) until that gives `None`.
#[derive(Clone, Debug)]
pub struct Jfce(Arc<Inner>);

impl Jfce {
    /// A new channel.
    pub fn new(context: &Context) -> Result<Self> {
        let api = context.api();
        // SAFETY: the context is live, and the handle keeps it.
        let handle = unsafe {
            let make = || (api.urma_create_jfce)(context.as_raw());
            let destructor = ("urma_delete_jfce", api.urma_delete_jfce);
            Handle::create("urma_create_jfce", make, destructor, context.clone())?
        };
        let (context, registry, sorted) = (context.clone(), Mutex::default(), Condvar::new());
        Ok(Self(Arc::new(Inner { handle, context, registry, sorted })))
    }

    /// Sleeps until an armed Jfc has a completion, and names it.
    ///
    /// Arm each queue and poll it until it is empty before waiting. An event disarms its Jfc.
    pub fn wait(&self, wait: impl Into<Wait>) -> Result<JfcId> {
        self.next_event(wait.into())?.ok_or(Error::TimedOut)
    }

    /// Names an armed Jfc that has had a completion, if there is one.
    pub fn poll(&self) -> Result<Option<JfcId>> {
        self.next_event(Wait::No)
    }

    fn next_event(&self, wait: Wait) -> Result<Option<JfcId>> {
        self.sleep_until(wait, |registry| {
            let (id, events) = registry.jfcs.iter_mut().find(|jfc| jfc.1.unreported)?;
            events.unreported = false;
            Some(*id)
        })
    }

    /// The context that it is on.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The C handle, valid while `self` is.
    pub fn as_raw(&self) -> *mut urma_jfce_t {
        self.0.handle.as_ptr()
    }

    /// Like dropping it, but reports a failure, or that something still uses it.
    pub fn close(self) -> Result<()> {
        last_holder(self.0)?.handle.close()
    }

    /// While this is held, no event is taken from the device.
    pub(super) fn registry(&self) -> MutexGuard<'_, Registry> {
        lock(&self.0.registry)
    }

    /// Sleeps until one of `jfcs` has had an event since it was armed.
    pub(super) fn sleep_for(&self, jfcs: &[JfcId], wait: Wait) -> Result<()> {
        let fired = |registry: &mut Registry| {
            let mut events = jfcs.iter().filter_map(|id| registry.jfcs.get(id));
            events.any(|events| events.unacknowledged > 0).then_some(())
        };
        self.sleep_until(wait, fired).map(drop)
    }

    fn sleep_until<R>(
        &self,
        wait: Wait,
        mut found: impl FnMut(&mut Registry) -> Option<R>,
    ) -> Result<Option<R>> {
        let (wait, mut registry, mut last_try) = (wait.start(), self.registry(), false);
        loop {
            let result = found(&mut registry);
            if result.is_some() || last_try {
                return Ok(result);
            }
            last_try = wait.expired();
            if registry.has_sleeper {
                let woken = self.0.sorted.wait_timeout(registry, wait.at_most(Duration::MAX));
                registry = woken.unwrap_or_else(PoisonError::into_inner).0;
                continue;
            }
            let mut slept = Ok(());
            if !last_try {
                registry.has_sleeper = true;
                drop(registry);
                slept = sleep_on([self.as_fd()], wait);
                registry = self.registry();
                registry.has_sleeper = false;
                self.0.sorted.notify_all();
            }
            slept.map_err(Error::system("sleep"))?;
            self.sort_events(&mut registry)?;
        }
    }

    /// Takes all events out of the descriptor, unless a sleeper is about to.
    pub(super) fn drain(&self, registry: &mut Registry) -> Result<()> {
        while !registry.has_sleeper && self.sort_events(registry)? {}
        Ok(())
    }

    /// True if there may be more.
    fn sort_events(&self, registry: &mut Registry) -> Result<bool> {
        let mut jfcs = [std::ptr::null_mut::<urma_jfc_t>(); 16];
        let wait_jfc = self.context().api().urma_wait_jfc;
        // SAFETY: the handle is live, and there is room for that many.
        let count = unsafe { wait_jfc(self.as_raw(), jfcs.len() as u32, 0, jfcs.as_mut_ptr()) };
        let count = error::count("urma_wait_jfc", count)?;
        for &jfc in jfcs.iter().take(count) {
            if let Some(events) = registry.jfcs.get_mut(&JfcId::of(jfc)) {
                events
                    .signal
                    .iter()
                    .filter(|_| events.unacknowledged == 0)
                    .for_each(|it| it.raise());
                events.unacknowledged += 1;
                events.unreported = true;
            }
        }
        Ok(count >= jfcs.len())
    }
}

impl AsFd for Jfce {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open while the handle is live.
        unsafe { BorrowedFd::borrow_raw((*self.as_raw()).fd) }
    }
}
