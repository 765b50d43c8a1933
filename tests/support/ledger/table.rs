//! The ledger's C functions. Each asks of its caller what URMA's does, but survives a dead handle.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::slice;
use std::sync::LazyLock;

use wharfage::sys::urma::*;
use wharfage::urma::Device;

use super::book::{Book, FAIL, Object, Posted};
use crate::support::raw::{ends, entries, null_with};
use crate::support::resources::mappings;
use crate::support::shelf::{Shelf, free_list};

const SENDER_ERROR: urma_jetty_state = urma_jetty_state::URMA_JETTY_STATE_ERROR;
const RECEIVER_ERROR: urma_jfr_state = urma_jfr_state::URMA_JFR_STATE_ERROR;

static SHELF: Shelf<Book> = Shelf::new();

thread_local! {
    /// Listing names no device, so it is charged to the thread's newest ledger.
    static NEWEST: Cell<Option<&'static Book>> = const { Cell::new(None) };
}

pub fn add_device(inner: &Device) -> (Device, &'static Book) {
    NEWEST.set(None);
    let (api, mut count) = (inner.api(), 0);
    // SAFETY: the list has `count` devices, which outlive it. Our table passes every call on.
    unsafe {
        let list = (api.urma_get_device_list)(&mut count);
        let is_it = |raw: &&*mut urma_device_t| {
            CStr::from_ptr((***raw).name.as_ptr()).to_bytes() == inner.name().as_bytes()
        };
        let raw = *slice::from_raw_parts(list, count as usize).iter().find(is_it).unwrap();
        (api.urma_free_device_list)(list);
        let added = SHELF.add(&API, "ledger", Book::new(api, raw));
        NEWEST.set(Some(added.1));
        added
    }
}

/// A function that makes a child of its context; `$object` gives what else is known of it.
macro_rules! creates {
    ($call:ident($($argument:ident: $type:ty),* $(,)?) -> $made:ty, $object:expr) => {{
        unsafe extern "C" fn call(context: *mut urma_context_t, $($argument: $type),*) -> *mut $made {
            // SAFETY: the arguments are valid, and the book checks the handles among them.
            unsafe {
                let mut object = Object { made_by: stringify!($call), ..$object };
                object.parents.push(context.addr());
                Book::of(context).create(object, |api| (api.$call)(context, $($argument),*))
            }
        }
        call
    }};
}

macro_rules! destroys {
    ($call:ident($type:ty)) => {{
        unsafe extern "C" fn call(handle: *mut $type) -> urma_status_t {
            let book = Book::of(handle);
            // SAFETY: the book has checked that the handle is live and unused.
            book.destroy(stringify!($call), handle.addr(), || unsafe { (book.inner.$call)(handle) })
        }
        call
    }};
}

/// A function on a live handle; `$body` gets its book, and the wrapped function as `$inner`.
macro_rules! uses {
    ($call:ident($handle:ident: $type:ty $(, $argument:ident: $other:ty)*) else $failure:expr,
     |$book:ident, $inner:ident| $body:expr) => {{
        unsafe extern "C" fn call($handle: *mut $type $(, $argument: $other)*) -> c_int {
            let $book = Book::of($handle);
            // SAFETY: the book has checked the handle, and the caller vouches for the rest.
            $book.call(stringify!($call), $handle.addr(), $failure, || unsafe {
                let $inner = || ($book.inner.$call)($handle $(, $argument)*);
                $body
            })
        }
        call
    }};
}

macro_rules! modifies {
    ($call:ident($type:ty, $attr:ty), $error_state:expr) => {
        uses!($call(queue: $type, attr: *mut $attr) else FAIL, |book, inner| {
            let mut state = book.state();
            let (jfc, _) = state.object(queue.addr()).claim.unwrap();
            state.object(jfc).is_draining = (*attr).state == $error_state;
            drop(state);
            inner()
        })
    };
}

macro_rules! flushes {
    ($call:ident($type:ty)) => {
        uses!($call(queue: $type, max: c_int, out: *mut urma_cr_t) else -1, |book, inner| {
            retire(book, out, inner())
        })
    };
}

macro_rules! posts {
    ($call:ident($type:ty, $wr:ty)) => {
        uses!($call(queue: $type, first: *mut $wr, bad: *mut *mut $wr) else libc::ENOMEM,
            |book, inner| post(book, stringify!($call), queue.addr(), first, bad, inner))
    };
}

macro_rules! binds {
    ($call:ident($($argument:ident: $type:ty)?)) => {
        uses!($call(jetty: urma_jetty_t, target: *mut urma_target_jetty_t $(, $argument: $type)?)
            else FAIL, |book, inner| book.bind(jetty.addr(), target.addr(), inner))
    };
}

static API: LazyLock<Api> = LazyLock::new(|| Api {
    urma_init: wharfage::soft::API.urma_init,
    urma_register_log_func: wharfage::soft::API.urma_register_log_func,
    urma_get_device_list: get_device_list,
    urma_free_device_list: free_list,
    urma_get_eid_list: get_eid_list,
    urma_free_eid_list: free_eid_list,
    urma_query_device: query_device,
    urma_create_context: create_context,
    urma_delete_context: destroys!(urma_delete_context(urma_context_t)),
    urma_get_async_event: uses!(
        urma_get_async_event(context: urma_context_t, event: *mut urma_async_event_t) else FAIL,
        |book, inner| {
            let status = inner();
            if status == 0 {
                book.count_event((*event).element.jfs.addr(), 1);
            }
            status
        }
    ),
    urma_ack_async_event: ack_async_event,

    urma_create_jfce: creates!(urma_create_jfce() -> urma_jfce_t, Object::default()),
    urma_delete_jfce: destroys!(urma_delete_jfce(urma_jfce_t)),
    urma_create_jfc: creates!(
        urma_create_jfc(config: *mut urma_jfc_cfg_t) -> urma_jfc_t,
        Object {
            parents: vec![(*config).jfce.addr()],
            room: (*config).depth.into(),
            turn: ((*config).flag.bs.lock_free() != 0).then(Default::default),
            ..Object::default()
        }
    ),
    urma_delete_jfc: destroys!(urma_delete_jfc(urma_jfc_t)),
    urma_poll_jfc: poll_jfc,
    urma_rearm_jfc: uses!(urma_rearm_jfc(jfc: urma_jfc_t, solicited: bool) else FAIL,
        |book, inner| inner()),
    urma_wait_jfc: uses!(
        urma_wait_jfc(jfce: urma_jfce_t, max: u32, time: c_int, out: *mut *mut urma_jfc_t) else -1,
        |book, inner| {
            let count = inner();
            for jfc in slice::from_raw_parts(out, count.max(0) as usize) {
                book.state().object(jfc.addr()).unacknowledged += 1;
            }
            count
        }
    ),
    urma_ack_jfc: ack_jfc,

    urma_create_jfs: creates!(
        urma_create_jfs(config: *mut urma_jfs_cfg_t) -> urma_jfs_t,
        sender(&*config, &[])
    ),
    urma_modify_jfs: modifies!(urma_modify_jfs(urma_jfs_t, urma_jfs_attr_t), SENDER_ERROR),
    urma_flush_jfs: flushes!(urma_flush_jfs(urma_jfs_t)),
    urma_delete_jfs: destroys!(urma_delete_jfs(urma_jfs_t)),
    urma_post_jfs_wr: posts!(urma_post_jfs_wr(urma_jfs_t, urma_jfs_wr_t)),

    urma_create_jfr: creates!(
        urma_create_jfr(config: *mut urma_jfr_cfg_t) -> urma_jfr_t,
        Object {
            parents: vec![(*config).jfc.addr()],
            claim: Some(((*config).jfc.addr(), (*config).depth.into())),
            ..Object::default()
        }
    ),
    urma_modify_jfr: modifies!(urma_modify_jfr(urma_jfr_t, urma_jfr_attr_t), RECEIVER_ERROR),
    urma_delete_jfr: destroys!(urma_delete_jfr(urma_jfr_t)),
    urma_post_jfr_wr: posts!(urma_post_jfr_wr(urma_jfr_t, urma_jfr_wr_t)),

    urma_create_jetty: creates!(
        urma_create_jetty(config: *mut urma_jetty_cfg_t) -> urma_jetty_t,
        sender(&(*config).jfs_cfg, &[(*config).__bindgen_anon_1.shared.jfr.addr()])
    ),
    urma_modify_jetty: modifies!(urma_modify_jetty(urma_jetty_t, urma_jetty_attr_t), SENDER_ERROR),
    urma_flush_jetty: flushes!(urma_flush_jetty(urma_jetty_t)),
    urma_delete_jetty: destroys!(urma_delete_jetty(urma_jetty_t)),
    urma_post_jetty_send_wr: posts!(urma_post_jetty_send_wr(urma_jetty_t, urma_jfs_wr_t)),

    urma_import_jetty: creates!(
        urma_import_jetty(
            remote: *mut urma_rjetty_t,
            token: *mut urma_token_t,
        ) -> urma_target_jetty_t,
        Object::default()
    ),
    urma_unimport_jetty: destroys!(urma_unimport_jetty(urma_target_jetty_t)),
    urma_import_jfr: creates!(
        urma_import_jfr(remote: *mut urma_rjfr_t, token: *mut urma_token_t) -> urma_target_jetty_t,
        Object::default()
    ),
    urma_unimport_jfr: destroys!(urma_unimport_jfr(urma_target_jetty_t)),
    urma_bind_jetty: binds!(urma_bind_jetty()),
    urma_unbind_jetty: unbind_jetty,

    urma_get_tp_list: uses!(
        urma_get_tp_list(
            context: urma_context_t, config: *mut urma_get_tp_cfg_t, count: *mut u32,
            out: *mut urma_tp_info_t
        ) else FAIL,
        |book, inner| inner()
    ),
    urma_import_jetty_ex: creates!(
        urma_import_jetty_ex(
            remote: *mut urma_rjetty_t,
            token: *mut urma_token_t,
            path: *mut urma_active_tp_cfg_t,
        ) -> urma_target_jetty_t,
        Object::default()
    ),
    urma_import_jfr_ex: creates!(
        urma_import_jfr_ex(
            remote: *mut urma_rjfr_t,
            token: *mut urma_token_t,
            path: *mut urma_active_tp_cfg_t,
        ) -> urma_target_jetty_t,
        Object::default()
    ),
    urma_bind_jetty_ex: binds!(urma_bind_jetty_ex(path: *mut urma_active_tp_cfg_t)),

    urma_alloc_token_id: creates!(urma_alloc_token_id() -> urma_token_id_t, Object::default()),
    urma_free_token_id: destroys!(urma_free_token_id(urma_token_id_t)),
    urma_register_seg: creates!(
        urma_register_seg(config: *mut urma_seg_cfg_t) -> urma_target_seg_t,
        {
            let memory = mappings().into_iter().find(|mapping| mapping.address == (*config).va);
            let parents = [(*config).token_id.addr()].into_iter().filter(|&id| id != 0).collect();
            Object { memory, parents, ..Object::default() }
        }
    ),
    urma_unregister_seg: destroys!(urma_unregister_seg(urma_target_seg_t)),
    urma_import_seg: creates!(
        urma_import_seg(
            seg: *mut urma_seg_t,
            token: *mut urma_token_t,
            at: u64,
            flag: urma_import_seg_flag_t,
        ) -> urma_target_seg_t,
        Object::default()
    ),
    urma_unimport_seg: destroys!(urma_unimport_seg(urma_target_seg_t)),
});

fn sender(config: &urma_jfs_cfg_t, jfr: &[usize]) -> Object {
    let jfc = config.jfc.addr();
    // The marker that ends a flush takes a record too.
    let claim = Some((jfc, i64::from(config.depth) + 1));
    Object { parents: [&[jfc], jfr].concat(), claim, is_sender: true, ..Object::default() }
}

unsafe extern "C" fn get_device_list(count: *mut c_int) -> *mut *mut urma_device_t {
    if NEWEST.get().is_some_and(|book| book.state().fails("urma_get_device_list")) {
        return null_with(libc::ENODEV);
    }
    // SAFETY: the caller vouches for `count`.
    unsafe { SHELF.list(count) }
}

unsafe extern "C" fn get_eid_list(
    device: *mut urma_device_t,
    count: *mut u32,
) -> *mut urma_eid_info_t {
    let object = Object { made_by: "urma_get_eid_list", ..Object::default() };
    // SAFETY: the device is one of ours, and the caller vouches for `count`.
    unsafe {
        let book = SHELF.state(device);
        book.create(object, |api| (api.urma_get_eid_list)(book.inner_device(), count))
    }
}

unsafe extern "C" fn free_eid_list(list: *mut urma_eid_info_t) {
    let book = Book::of(list);
    book.using("urma_free_eid_list", list.addr(), || {
        book.state().objects.remove(&list.addr());
        // SAFETY: the list was live.
        unsafe { (book.inner.urma_free_eid_list)(list) }
    });
}

unsafe extern "C" fn query_device(device: *mut urma_device_t, out: *mut urma_device_attr_t) -> i32 {
    // SAFETY: the device is one of ours, and the caller vouches for `out`.
    unsafe {
        let book = SHELF.state(device);
        if book.state().fails("urma_query_device") {
            return FAIL;
        }
        (book.inner.urma_query_device)(book.inner_device(), out)
    }
}

unsafe extern "C" fn create_context(device: *mut urma_device_t, eid: u32) -> *mut urma_context_t {
    let object = Object { made_by: "urma_create_context", ..Object::default() };
    // SAFETY: the device is one of ours.
    unsafe {
        let book = SHELF.state(device);
        book.create(object, |api| (api.urma_create_context)(book.inner_device(), eid))
    }
}

unsafe extern "C" fn poll_jfc(jfc: *mut urma_jfc_t, max: c_int, out: *mut urma_cr_t) -> c_int {
    let book = Book::of(jfc);
    // Counted apart, so that a test can find the polls of a teardown among all the others.
    let is_draining = book.state().objects.get(&jfc.addr()).is_some_and(|jfc| jfc.is_draining);
    let call = if is_draining { "urma_poll_jfc, draining" } else { "urma_poll_jfc" };
    // SAFETY: the book has checked the handle, and the caller vouches for `out`.
    book.call(call, jfc.addr(), -1, || unsafe {
        retire(book, out, (book.inner.urma_poll_jfc)(jfc, max, out))
    })
}

unsafe extern "C" fn ack_jfc(jfcs: *mut *mut urma_jfc_t, counts: *mut u32, len: u32) {
    for index in 0..len as usize {
        // SAFETY: both arrays have `len` entries, and the book checks the handle.
        unsafe {
            let (jfc, count) = (jfcs.add(index), counts.add(index));
            let book = Book::of(*jfc);
            book.using("urma_ack_jfc", (*jfc).addr(), || {
                book.state().object((*jfc).addr()).unacknowledged -= i64::from(*count);
                (book.inner.urma_ack_jfc)(jfc, count, 1);
            });
        }
    }
}

unsafe extern "C" fn ack_async_event(event: *mut urma_async_event_t) {
    // SAFETY: the event came from the device.
    unsafe {
        let book = Book::of((*event).urma_ctx.cast_mut());
        book.count_event((*event).element.jfs.addr(), -1);
        (book.inner.urma_ack_async_event)(event);
    }
}

unsafe extern "C" fn unbind_jetty(jetty: *mut urma_jetty_t) -> urma_status_t {
    let book = Book::of(jetty);
    // SAFETY: the book has checked the handle.
    book.unbind(jetty.addr(), || unsafe { (book.inner.urma_unbind_jetty)(jetty) })
}

/// # Safety
/// `out` must hold `count` records, if that is positive.
unsafe fn retire(book: &Book, out: *mut urma_cr_t, count: c_int) -> c_int {
    // SAFETY: the caller vouches for the records.
    for record in unsafe { slice::from_raw_parts_mut(out, count.max(0) as usize) } {
        book.state().retire(record);
    }
    count
}

trait WorkRequest: Sized {
    /// Its `user_ctx`, its successor, and the handles that it names, of which some may be null.
    ///
    /// # Safety
    /// Its arrays must be valid.
    unsafe fn parts(&mut self) -> (&mut u64, *mut Self, Vec<usize>);
}

impl WorkRequest for urma_jfs_wr_t {
    unsafe fn parts(&mut self) -> (&mut u64, *mut Self, Vec<usize>) {
        // SAFETY: the caller vouches for the arrays.
        let (local, remote) = unsafe { ends(self) };
        let segments = local.iter().chain(&remote).map(|sge| sge.tseg.addr());
        let names = segments.chain([self.tjetty.addr()]).collect();
        (&mut self.user_ctx, self.next, names)
    }
}

impl WorkRequest for urma_jfr_wr_t {
    unsafe fn parts(&mut self) -> (&mut u64, *mut Self, Vec<usize>) {
        // SAFETY: the caller vouches for the array.
        let names = unsafe { entries(&self.src) }.iter().map(|sge| sge.tseg.addr()).collect();
        (&mut self.user_ctx, self.next, names)
    }
}

/// The device sees serials in place of the callers' `user_ctx`s, which need not be unique.
///
/// # Safety
/// As for posting, except that the handles may be dead.
unsafe fn post<W: WorkRequest>(
    book: &Book,
    call: &str,
    queue: usize,
    mut next: *mut W,
    bad: *mut *mut W,
    inner: impl FnOnce() -> urma_status_t,
) -> urma_status_t {
    let (mut chain, mut all_live, mut state) = (Vec::new(), true, book.state());
    // SAFETY: the caller vouches for the chain and `bad`.
    unsafe {
        while !next.is_null() {
            let (user_ctx, after, mut names) = (*next).parts();
            names.retain(|&name| name != 0);
            all_live &= state.are_live(call, &names);
            let serial = state.post(queue, Posted { user_ctx: *user_ctx, names });
            chain.push((next, serial, std::mem::replace(user_ctx, serial)));
            next = after;
        }
        drop(state);
        let status = if all_live { inner() } else { libc::EINVAL };
        let mut refused = status != 0 && (*bad).is_null();
        for (wr, serial, user_ctx) in chain {
            *(*wr).parts().0 = user_ctx;
            refused |= status != 0 && wr == *bad;
            if refused {
                book.state().object(queue).in_flight.remove(&serial);
            }
        }
        status
    }
}
