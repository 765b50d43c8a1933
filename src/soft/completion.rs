//! Jfcs and Jfces. Completions stay with their queue until a Jfc is polled.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::slice;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::device::MAX_JFC_DEPTH;
use super::node::Node;
use super::object::{self, FAIL, Handle, SUCCESS, require};
use super::receive::ReceiveQueue;
use super::send::SendQueue;
use crate::sync::{BiasedLock, Event, Wait, lock, sleep_on};
use crate::sys::urma::*;

/// A Jfce's state.
pub(super) struct Events {
    /// Senders in other processes set it too, and leave the delivery to whoever waits.
    doorbell: Event,
    /// The addresses of the Jfcs that have an event.
    fired: Mutex<VecDeque<usize>>,
    receivers: Mutex<Vec<Arc<ReceiveQueue>>>,
    jfc_count: AtomicUsize,
}

impl Handle for urma_jfce_t {
    type State = (Arc<Events>, Arc<Node>);
}

/// How a queue tells its Jfc of a completion.
pub(super) struct Notifier {
    armed: AtomicBool,
    jfc: AtomicUsize,
    events: Option<Arc<Events>>,
}

impl Notifier {
    #[inline(always)]
    pub fn is_armed(&self) -> bool {
        self.armed.load(Relaxed)
    }

    /// Raises the event if the Jfc is armed. The Jfce's own waiter need not `wake` itself.
    #[inline(always)]
    pub fn notify(&self, wake: bool) {
        if self.is_armed() {
            self.fire(wake);
        }
    }

    #[inline(never)]
    fn fire(&self, wake: bool) {
        if self.armed.swap(false, SeqCst)
            && let Some(events) = &self.events
        {
            lock(&events.fired).push_back(self.jfc.load(Relaxed));
            if wake {
                events.doorbell.set();
            }
        }
    }

    pub fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        self.events.as_ref().map(|events| events.doorbell.as_fd())
    }
}

#[derive(Clone)]
pub(super) enum Source {
    Send(Arc<SendQueue>),
    Receive(Arc<ReceiveQueue>),
}

pub(super) struct Jfc {
    sources: BiasedLock<VecDeque<(u32, Source)>>,
    pub lock_free: bool,
    pub notifier: Arc<Notifier>,
    unacknowledged: AtomicU32,
    node: Arc<Node>,
}

impl Handle for urma_jfc_t {
    type State = Arc<Jfc>;
}

impl Jfc {
    /// # Safety
    /// The caller must have a `lock_free` Jfc and its queues to itself.
    #[inline(always)]
    unsafe fn poll(&self, out: &mut [MaybeUninit<urma_cr_t>]) -> usize {
        // SAFETY: the caller vouches for it.
        unsafe {
            self.sources.as_owner(|sources| {
                let mut count = 0;
                for (_, source) in sources.iter() {
                    count += match source {
                        Source::Send(queue) => queue.poll(&mut out[count..]),
                        Source::Receive(queue) => queue.poll(&mut out[count..]),
                    };
                }
                if count == out.len() && sources.len() > 1 {
                    sources.rotate_left(1);
                }
                count
            })
        }
    }

    pub fn attach(&self, id: u32, source: Source) {
        if let (Source::Receive(queue), Some(events)) = (&source, &self.notifier.events) {
            lock(&events.receivers).push(queue.clone());
        }
        self.sources.as_helper(|sources| sources.push_back((id, source)));
    }

    pub fn detach(&self, id: u32) {
        let source = self.sources.as_helper(|sources| {
            sources.iter().position(|source| source.0 == id).and_then(|at| sources.remove(at))
        });
        if let (Some((_, Source::Receive(queue))), Some(events)) = (source, &self.notifier.events) {
            lock(&events.receivers).retain(|other| !Arc::ptr_eq(other, &queue));
        }
    }
}

pub(super) unsafe extern "C" fn create_jfce(urma_ctx: *mut urma_context_t) -> *mut urma_jfce_t {
    // SAFETY: the handle is live.
    let node = unsafe { object::state(urma_ctx) };
    object::create(|| {
        let events = Events {
            doorbell: Event::new()?,
            fired: Mutex::default(),
            receivers: Mutex::default(),
            jfc_count: AtomicUsize::new(0),
        };
        let fd = events.doorbell.as_fd().as_raw_fd();
        Ok((urma_jfce_t { urma_ctx, fd, ..Default::default() }, (Arc::new(events), node.clone())))
    })
}

pub(super) unsafe extern "C" fn delete_jfce(jfce: *mut urma_jfce_t) -> urma_status_t {
    // SAFETY: the handle is live, and the caller gives it up.
    unsafe {
        if object::state(jfce).0.jfc_count.load(SeqCst) > 0 { FAIL } else { object::destroy(jfce) }
    }
}

pub(super) unsafe extern "C" fn create_jfc(
    urma_ctx: *mut urma_context_t,
    config: *mut urma_jfc_cfg_t,
) -> *mut urma_jfc_t {
    // SAFETY: URMA requires valid pointers, of which the Jfce's may be null.
    let (node, jfc_cfg, lock_free, events) = unsafe {
        let events = (!(*config).jfce.is_null()).then(|| object::state((*config).jfce).0.clone());
        (object::state(urma_ctx), *config, (*config).flag.bs.lock_free() != 0, events)
    };
    let notifier = Arc::new(Notifier { armed: false.into(), jfc: 0.into(), events });
    let handle = object::create(|| {
        require((1..=MAX_JFC_DEPTH).contains(&jfc_cfg.depth))?;
        if let Some(events) = &notifier.events {
            events.jfc_count.fetch_add(1, SeqCst);
        }
        let jfc = Jfc {
            sources: BiasedLock::new(VecDeque::new(), lock_free),
            lock_free,
            notifier: notifier.clone(),
            unacknowledged: AtomicU32::new(0),
            node: node.clone(),
        };
        let jfc_id = node.new_id();
        Ok((urma_jfc_t { urma_ctx, jfc_id, jfc_cfg, ..Default::default() }, Arc::new(jfc)))
    });
    notifier.jfc.store(handle.expose_provenance(), Relaxed);
    handle
}

pub(super) unsafe extern "C" fn delete_jfc(handle: *mut urma_jfc_t) -> urma_status_t {
    // SAFETY: the handle is live.
    let jfc = unsafe { object::state(handle) };
    // Each queue holds its Jfc.
    if Arc::strong_count(jfc) > 1 {
        return FAIL;
    }
    if let Some(events) = &jfc.notifier.events {
        let mut fired = lock(&events.fired);
        // Upstream would wait for ever here.
        if jfc.unacknowledged.load(SeqCst) > 0 {
            return FAIL;
        }
        fired.retain(|&other| other != handle.addr());
        events.jfc_count.fetch_sub(1, SeqCst);
    }
    // SAFETY: the caller gives the handle up.
    unsafe { object::destroy(handle) }
}

pub(super) unsafe extern "C" fn poll_jfc(
    jfc: *mut urma_jfc_t,
    max: c_int,
    out: *mut urma_cr_t,
) -> c_int {
    let Ok(max) = usize::try_from(max) else { return -1 };
    // SAFETY: the handle is live and `out` has room for `max` records. A queue is `lock_free` only
    // if its Jfc is, and then the caller has both to itself.
    object::guard(-1, || unsafe {
        let out = slice::from_raw_parts_mut(out.cast::<MaybeUninit<urma_cr_t>>(), max);
        let (jfc, mut driven) = (object::state(jfc), false);
        loop {
            let count = jfc.poll(out);
            if count > 0 || driven || !jfc.node.hub.drive(jfc.notifier.is_armed()) {
                return count as c_int;
            }
            driven = true;
        }
    })
}

/// Every completion raises the event, solicited or not, and so does one that is not yet polled.
pub(super) unsafe extern "C" fn rearm_jfc(jfc: *mut urma_jfc_t, _solicited: bool) -> urma_status_t {
    // SAFETY: as in `poll_jfc`.
    unsafe { rearm(jfc, true) }
}

/// `urma_rearm_jfc` for the drop-in liburma, whose callers may post and poll on other threads
/// meanwhile, even on `lock_free` queues.
///
/// # Safety
/// `jfc` must be a live handle of this device.
pub unsafe fn rearm_from_any_thread(jfc: *mut urma_jfc_t) -> urma_status_t {
    // SAFETY: the caller vouches for it.
    unsafe { rearm(jfc, false) }
}

/// # Safety
/// The handle must be live. If `is_owner`, the caller must have a `lock_free` Jfc and its queues to
/// itself.
unsafe fn rearm(jfc: *mut urma_jfc_t, is_owner: bool) -> urma_status_t {
    // SAFETY: the caller vouches for it.
    object::guard(FAIL, || unsafe {
        let jfc = object::state(jfc);
        if jfc.notifier.events.is_none() {
            return libc::EINVAL;
        }
        jfc.notifier.armed.store(true, SeqCst);
        let prepare = |sources: &mut VecDeque<(u32, Source)>| {
            for (_, source) in sources.iter() {
                match source {
                    Source::Send(queue) => queue.prepare_for_sleep(is_owner),
                    Source::Receive(queue) => queue.prepare_for_sleep(),
                }
            }
        };
        if is_owner {
            jfc.sources.as_owner(prepare)
        } else {
            jfc.sources.as_helper(prepare)
        }
        jfc.node.hub.hand_over();
        SUCCESS
    })
}

pub(super) unsafe extern "C" fn wait_jfc(
    jfce: *mut urma_jfce_t,
    max: u32,
    milliseconds: c_int,
    out: *mut *mut urma_jfc_t,
) -> c_int {
    // SAFETY: the handle is live.
    let (events, node) = unsafe { object::state(jfce) };
    let wait = u64::try_from(milliseconds).map(Duration::from_millis);
    let wait = wait.map_or(Wait::Forever, Wait::For).start();
    object::guard(-1, || {
        loop {
            events.doorbell.clear();
            for queue in lock(&events.receivers).iter().filter(|queue| queue.notifier.is_armed()) {
                queue.serve(false);
            }
            let mut fired = lock(&events.fired);
            let count = fired.len().min(max as usize);
            for (index, address) in fired.drain(..count).enumerate() {
                let jfc = std::ptr::with_exposed_provenance_mut::<urma_jfc_t>(address);
                // SAFETY: deleting a Jfc takes it off the list, and `out` has room for `max`.
                unsafe {
                    object::state(jfc).unacknowledged.fetch_add(1, SeqCst);
                    *out.add(index) = jfc;
                }
            }
            if !fired.is_empty() {
                events.doorbell.set();
            }
            drop(fired);
            if count > 0 || wait.expired() {
                return count as c_int;
            }
            node.hub.hand_over();
            if sleep_on([events.doorbell.as_fd()], wait).is_err() {
                return -1;
            }
        }
    })
}

pub(super) unsafe extern "C" fn ack_jfc(jfcs: *mut *mut urma_jfc_t, counts: *mut u32, len: u32) {
    for index in 0..len as usize {
        // SAFETY: both arrays have `len` entries, and the handles are live.
        unsafe {
            object::state(*jfcs.add(index)).unacknowledged.fetch_sub(*counts.add(index), SeqCst)
        };
    }
}
