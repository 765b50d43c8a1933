//! A context's asynchronous events.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{OFlags, fcntl_getfl};

use super::object::{self, FAIL, SUCCESS};
use crate::sync::{Event, Wait, lock, sleep_on};
use crate::sys::urma::*;

#[derive(Default)]
struct State {
    /// Each with the address of its handle.
    pending: VecDeque<(urma_async_event_type, usize)>,
    unacknowledged: HashMap<usize, u32>,
}

pub(super) struct AsyncEvents {
    /// Set exactly while an event is pending. As upstream's, it blocks unless the user changes that.
    ready: Event,
    state: Mutex<State>,
}

impl AsyncEvents {
    pub fn new() -> io::Result<Self> {
        Ok(Self { ready: eventfd(0, EventfdFlags::CLOEXEC)?.into(), state: Mutex::default() })
    }

    pub fn fd(&self) -> RawFd {
        self.ready.as_fd().as_raw_fd()
    }

    pub fn reporter(self: &Arc<Self>) -> Arc<Reporter> {
        Arc::new(Reporter { events: self.clone(), handle: AtomicUsize::new(0) })
    }

    fn change<R>(&self, action: impl FnOnce(&mut State) -> R) -> R {
        let mut state = lock(&self.state);
        let was_empty = state.pending.is_empty();
        let result = action(&mut state);
        match (was_empty, state.pending.is_empty()) {
            (true, false) => self.ready.set(),
            (false, true) => self.ready.clear(),
            _ => {}
        }
        result
    }
}

/// Raises the events of one handle.
pub(super) struct Reporter {
    events: Arc<AsyncEvents>,
    /// 0 before the handle exists, and after.
    handle: AtomicUsize,
}

impl Reporter {
    pub fn serve<C>(&self, handle: *mut C) -> *mut C {
        self.handle.store(handle.expose_provenance(), Relaxed);
        handle
    }

    pub fn raise(&self, kind: urma_async_event_type) {
        self.events.change(|state| {
            let event = (kind, self.handle.load(Relaxed));
            if event.1 != 0 && !state.pending.contains(&event) {
                state.pending.push_back(event);
            }
        });
    }

    /// Withdraws the handle's events before it is freed. False if the user still holds one, where
    /// upstream would wait for ever.
    pub fn retire(&self) -> bool {
        self.events.change(|state| {
            let handle = self.handle.load(Relaxed);
            let free = !state.unacknowledged.contains_key(&handle);
            if free {
                state.pending.retain(|event| event.1 != handle);
                self.handle.store(0, Relaxed);
            }
            free
        })
    }
}

pub(super) unsafe extern "C" fn get_async_event(
    urma_ctx: *mut urma_context_t,
    out: *mut urma_async_event_t,
) -> urma_status_t {
    // SAFETY: the handle is live.
    let events = &unsafe { object::state(urma_ctx) }.events;
    loop {
        let next = events.change(|state| {
            let event = state.pending.pop_front()?;
            *state.unacknowledged.entry(event.1).or_default() += 1;
            Some(event)
        });
        if let Some((event_type, handle)) = next {
            let jfs = std::ptr::with_exposed_provenance_mut(handle);
            let element = urma_async_event__bindgen_ty_1 { jfs };
            // SAFETY: URMA requires a valid pointer.
            unsafe {
                *out = urma_async_event_t { urma_ctx, element, event_type, ..Default::default() }
            };
            return SUCCESS;
        }
        let blocks = fcntl_getfl(&events.ready).is_ok_and(|it| !it.contains(OFlags::NONBLOCK));
        if !blocks || sleep_on([events.ready.as_fd()], Wait::Forever).is_err() {
            object::set_errno(libc::EAGAIN);
            return FAIL;
        }
    }
}

pub(super) unsafe extern "C" fn ack_async_event(event: *mut urma_async_event_t) {
    // SAFETY: the event came from `get_async_event`, and its handle keeps the context alive.
    let (node, handle) = unsafe { (object::state((*event).urma_ctx), (*event).element.jfs.addr()) };
    node.events.change(|state| match state.unacknowledged.get_mut(&handle) {
        Some(count @ 2..) => *count -= 1,
        _ => _ = state.unacknowledged.remove(&handle),
    });
}
