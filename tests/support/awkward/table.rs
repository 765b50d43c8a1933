//! The awkward device's C functions. The handles are the software device's own.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, LazyLock, Mutex};
use std::thread::JoinHandle;

use wharfage::soft::API as SOFT;
use wharfage::sys::urma::*;
use wharfage::urma::Device;

use super::Settings;
use super::queue::{Queue, Record};
use super::request::Held;
use super::worker::{Inner, Sender};
use crate::support::raw::null_with;
use crate::support::shelf::{Shelf, free_list};

static SHELF: Shelf<Settings> = Shelf::new();

struct Running {
    handle: usize,
    sender: Arc<Sender>,
    thread: JoinHandle<()>,
}

static SENDERS: Mutex<Vec<Running>> = Mutex::new(Vec::new());

/// The uasid and id of each deleted queue. As on udma, its unpolled receives are lost.
static PURGED: Mutex<BTreeSet<(u32, u32)>> = Mutex::new(BTreeSet::new());

static API: LazyLock<Api> = LazyLock::new(|| Api {
    urma_get_device_list: get_device_list,
    urma_free_device_list: free_list,
    urma_query_device: query_device,
    urma_create_jfc: create_jfc,
    urma_poll_jfc: poll_jfc,
    urma_rearm_jfc: rearm_jfc,
    urma_create_jfr: create_jfr,
    urma_create_jfs: create_jfs,
    urma_modify_jfs: modify_jfs,
    urma_flush_jfs: flush,
    urma_delete_jfs: delete,
    urma_post_jfs_wr: post,
    urma_create_jetty: create_jetty,
    urma_modify_jetty: modify_jetty,
    urma_unbind_jetty: unbind_jetty,
    urma_flush_jetty: flush,
    urma_delete_jetty: delete,
    urma_post_jetty_send_wr: post,
    ..SOFT
});

pub fn add_device(settings: Settings) -> (Device, &'static Settings) {
    // SAFETY: the table lists this shelf, and does only what URMA permits.
    unsafe { SHELF.add(&API, "awkward", settings) }
}

/// The send queue that has this handle, or this Jfc.
fn sender_of<T>(handle: *mut T) -> Option<Arc<Sender>> {
    let is_it = |it: &&Running| [it.handle, it.sender.config.jfc.addr()].contains(&handle.addr());
    SENDERS.lock().unwrap().iter().find(is_it).map(|running| running.sender.clone())
}

/// Whether no queue of the device with these settings has a request to carry out.
pub fn is_idle(settings: &Settings) -> bool {
    let senders = Vec::from_iter(SENDERS.lock().unwrap().iter().map(|it| it.sender.clone()));
    senders.iter().all(|it| !std::ptr::eq(it.settings, settings) || it.queue().is_idle())
}

unsafe extern "C" fn get_device_list(count: *mut c_int) -> *mut *mut urma_device_t {
    // SAFETY: the caller vouches for `count`.
    unsafe { SHELF.list(count) }
}

unsafe extern "C" fn query_device(device: *mut urma_device_t, out: *mut urma_device_attr_t) -> i32 {
    // SAFETY: the device is one of ours, and the caller vouches for `out`.
    let (status, settings, cap) = unsafe {
        ((SOFT.urma_query_device)(device, out), SHELF.state(device), &mut (*out).dev_cap)
    };
    cap.max_msg_size = settings.message.into();
    [cap.max_read_size, cap.max_write_size] = [settings.transfer; 2];
    [cap.max_jfs_depth, cap.max_jfr_depth] = [settings.depth; 2];
    [cap.max_jfs_sge, cap.max_jfr_sge] = [settings.pieces; 2];
    (cap.max_jfc_depth, cap.max_jfs_inline_len) = (settings.depth + 1, settings.inline);
    status
}

unsafe extern "C" fn create_jfc(
    context: *mut urma_context_t,
    config: *mut urma_jfc_cfg_t,
) -> *mut urma_jfc_t {
    // SAFETY: the arguments are valid.
    unsafe {
        if (*config).depth > SHELF.state((*context).dev).depth + 1 {
            return null_with(libc::EINVAL);
        }
        // Not `lock_free`, since a worker raises its events.
        (SOFT.urma_create_jfc)(context, &mut urma_jfc_cfg_t { flag: Default::default(), ..*config })
    }
}

unsafe extern "C" fn create_jfr(
    context: *mut urma_context_t,
    config: *mut urma_jfr_cfg_t,
) -> *mut urma_jfr_t {
    // SAFETY: the arguments are valid.
    unsafe {
        let settings = SHELF.state((*context).dev);
        if (*config).depth > settings.depth || u32::from((*config).max_sge) > settings.pieces {
            return null_with(libc::EINVAL);
        }
        (SOFT.urma_create_jfr)(context, config)
    }
}

unsafe extern "C" fn create_jfs(
    context: *mut urma_context_t,
    config: *mut urma_jfs_cfg_t,
) -> *mut urma_jfs_t {
    // SAFETY: the arguments are valid.
    unsafe {
        create_sender(context, *config, |mut config| {
            let jfs = (SOFT.urma_create_jfs)(context, &mut config);
            (jfs, Inner::Jfs(jfs), (*jfs).jfs_id.id)
        })
    }
}

unsafe extern "C" fn create_jetty(
    context: *mut urma_context_t,
    config: *mut urma_jetty_cfg_t,
) -> *mut urma_jetty_t {
    // SAFETY: the arguments are valid.
    unsafe {
        create_sender(context, (*config).jfs_cfg, |jfs_cfg| {
            let jetty =
                (SOFT.urma_create_jetty)(context, &mut urma_jetty_cfg_t { jfs_cfg, ..*config });
            (jetty, Inner::Jetty(jetty), (*jetty).jetty_id.id)
        })
    }
}

/// # Safety
/// As for `urma_create_jfs`.
unsafe fn create_sender<T>(
    context: *mut urma_context_t,
    config: urma_jfs_cfg_t,
    make: impl FnOnce(urma_jfs_cfg_t) -> (*mut T, Inner, u32),
) -> *mut T {
    // SAFETY: the context is live, and the flags are plain bits.
    let (settings, flags) = unsafe { (SHELF.state((*context).dev), config.flag.bs) };
    if !(1..=settings.depth).contains(&config.depth)
        || u32::from(config.max_sge) > settings.pieces
        || config.max_inline_data > settings.inline
    {
        return null_with(libc::EINVAL);
    }
    let mut jfc_config = urma_jfc_cfg_t { depth: config.depth + 1, ..Default::default() };
    // SAFETY: the arguments are valid.
    let inner_jfc = unsafe { (SOFT.urma_create_jfc)(context, &mut jfc_config) };
    let (handle, inner, id) =
        make(urma_jfs_cfg_t { jfc: inner_jfc, flag: Default::default(), ..config });
    let mut queue = Queue::default();
    queue.suspends_on_error = flags.error_suspend() != 0;
    let (queue, changed) = (Mutex::new(queue), Condvar::new());
    let was_unbound = false.into();
    let sender = Arc::new(Sender {
        settings,
        context,
        config,
        id,
        inner,
        inner_jfc,
        was_unbound,
        queue,
        changed,
    });
    let (worker, seed) = (sender.clone(), settings.seed.fetch_add(1 << 32, SeqCst));
    let thread = std::thread::spawn(move || worker.run(fastrand::Rng::with_seed(seed)));
    SENDERS.lock().unwrap().push(Running { handle: handle.addr(), sender, thread });
    handle
}

unsafe extern "C" fn modify_jfs(jfs: *mut urma_jfs_t, attr: *mut urma_jfs_attr_t) -> i32 {
    // SAFETY: the caller vouches for `attr`.
    enter(jfs, unsafe { (*attr).state })
}

unsafe extern "C" fn modify_jetty(jetty: *mut urma_jetty_t, attr: *mut urma_jetty_attr_t) -> i32 {
    // SAFETY: the caller vouches for `attr`.
    enter(jetty, unsafe { (*attr).state })
}

unsafe extern "C" fn unbind_jetty(jetty: *mut urma_jetty_t) -> i32 {
    sender_of(jetty).unwrap().was_unbound.store(true, SeqCst);
    // SAFETY: the caller vouches for the handle.
    unsafe { (SOFT.urma_unbind_jetty)(jetty) }
}

fn enter<T>(queue: *mut T, state: urma_jetty_state) -> urma_status_t {
    match state {
        urma_jetty_state::URMA_JETTY_STATE_ERROR => sender_of(queue).unwrap().stop(),
        urma_jetty_state::URMA_JETTY_STATE_READY => sender_of(queue).unwrap().resume(),
        _ => return libc::EINVAL,
    }
    0
}

unsafe extern "C" fn delete<T>(queue: *mut T) -> urma_status_t {
    let running = SENDERS.lock().unwrap().extract_if(.., |it| it.handle == queue.addr()).next();
    let Running { sender, thread, .. } = running.unwrap();
    sender.stop();
    thread.join().unwrap();
    // SAFETY: both handles are live, and their only user has ended.
    unsafe {
        PURGED.lock().unwrap().insert(((*sender.context).uasid, sender.id));
        let status = match sender.inner {
            Inner::Jfs(jfs) => (SOFT.urma_delete_jfs)(jfs),
            Inner::Jetty(jetty) => (SOFT.urma_delete_jetty)(jetty),
        };
        status | (SOFT.urma_delete_jfc)(sender.inner_jfc)
    }
}

unsafe extern "C" fn post<T>(
    queue: *mut T,
    mut next: *mut urma_jfs_wr_t,
    bad: *mut *mut urma_jfs_wr_t,
) -> urma_status_t {
    let sender = sender_of(queue).unwrap();
    let mut queue = sender.queue();
    sender.changed.notify_one();
    // SAFETY: the caller vouches for the chain and `bad`.
    unsafe {
        while let Some(wr) = next.as_ref() {
            let is_full = queue.occupied() >= sender.config.depth.into();
            let Some(request) = Held::new(wr, &sender.config).filter(|_| !is_full) else {
                *bad = next;
                return if is_full { libc::ENOMEM } else { libc::EINVAL };
            };
            queue.push(request);
            next = wr.next;
        }
    }
    0
}

/// Leaves `opcode` and `remote_id.uasid` as it finds them, as udma does.
///
/// # Safety
/// `out` must have room for `max` records.
unsafe fn take_records(
    sender: &Sender,
    take: fn(&mut Queue) -> Option<Record>,
    max: c_int,
    out: *mut urma_cr_t,
) -> c_int {
    let (mut queue, mut count) = (sender.queue(), 0);
    while count < max
        && let Some(Record { user_ctx, len, status, .. }) = take(&mut queue)
    {
        // SAFETY: the caller vouches for the room.
        let out = unsafe { &mut *out.add(count as usize) };
        let mut bits = urma_cr_flag__bindgen_ty_1::default();
        bits.set_jetty(matches!(sender.inner, Inner::Jetty(_)).into());
        (out.status, out.user_ctx, out.completion_len) = (status, user_ctx, len);
        (out.flag.bs, out.local_id) = (bits, sender.id);
        count += 1;
    }
    count
}

unsafe extern "C" fn flush<T>(queue: *mut T, max: c_int, out: *mut urma_cr_t) -> c_int {
    let sender = sender_of(queue).unwrap();
    if !(1..=sender.config.depth as c_int).contains(&max) {
        return -libc::EINVAL;
    }
    // SAFETY: the caller vouches for `out`.
    unsafe { take_records(&sender, Queue::flush, max, out) }
}

unsafe extern "C" fn poll_jfc(jfc: *mut urma_jfc_t, max: c_int, out: *mut urma_cr_t) -> c_int {
    // SAFETY: the handle is live, and `out` has room for `max` records.
    unsafe {
        if let Some(sender) = sender_of(jfc) {
            return take_records(&sender, Queue::poll, max, out);
        }
        let (mut count, mut record) = (0, urma_cr_t::default());
        while count < max && (SOFT.urma_poll_jfc)(jfc, 1, &mut record) == 1 {
            if !PURGED.lock().unwrap().contains(&((*jfc).jfc_id.uasid, record.local_id)) {
                let out = out.add(count as usize);
                record.remote_id.uasid = (*out).remote_id.uasid;
                (*out, count) = (record, count + 1);
            }
        }
        count
    }
}

unsafe extern "C" fn rearm_jfc(jfc: *mut urma_jfc_t, solicited: bool) -> urma_status_t {
    let sender = sender_of(jfc);
    let mut queue = sender.as_ref().map(|sender| sender.queue());
    queue.iter_mut().for_each(|queue| queue.is_armed = true);
    // SAFETY: the handle is live.
    unsafe { (SOFT.urma_rearm_jfc)(jfc, solicited) }
}
