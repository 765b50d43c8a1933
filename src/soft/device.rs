//! The device itself: its name, EID and limits, and contexts on it.

use std::cell::RefCell;
use std::ffi::{c_char, c_int};
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::address::eid_on;
use super::node::Node;
use super::object::{self, Handle, SUCCESS, require};
use crate::sys::urma::*;
use crate::{Network, net};

// The sizes of one request are udma's, so that what fits here fits there.
pub(super) const MAX_MESSAGE: u32 = 64 << 10;
pub(super) const MAX_TRANSFER: u32 = 256 << 20;
pub(super) const MAX_INLINE: usize = 208;
pub(super) const MAX_SEND_SGE: usize = 13;
pub(super) const MAX_RECEIVE_SGE: usize = 4;
pub(super) const MAX_SEND_DEPTH: u32 = 8192;
pub(super) const MAX_RECEIVE_DEPTH: u32 = 32_768;
pub(super) const MAX_QUEUES: u32 = 65_536;
pub(super) const MAX_JFC_DEPTH: u32 = 65_536;

/// How long a request waits for a silent peer. 0, which C programs leave, means the typical time.
pub(super) fn answer_time(err_timeout: u8) -> Duration {
    let exponent = if err_timeout == 0 { URMA_TYPICAL_ERR_TIMEOUT } else { err_timeout.into() };
    Duration::from_nanos(4096 << exponent)
}

/// The pause between retries when no receive is posted. Codes go in steps of about 1.4 from 10 us,
/// through 0.64 ms at 12; 0 is the longest.
pub(super) fn rnr_time(min_rnr_timer: u8) -> Duration {
    let code = if min_rnr_timer == 0 { 32 } else { u32::from(min_rnr_timer) };
    Duration::from_micros(if code % 2 == 1 && code > 1 { 15 } else { 10 } << (code / 2))
}

/// Checks a mode, and gives the order type that `order_type` means in it.
pub(super) fn resolve_order(mode: urma_transport_mode, order_type: u32) -> io::Result<u32> {
    let default = match mode {
        urma_transport_mode::URMA_TM_RM => urma_order_type::URMA_OI,
        urma_transport_mode::URMA_TM_RC => urma_order_type::URMA_OL,
        _ => return Err(io::Error::from_raw_os_error(libc::EOPNOTSUPP)),
    };
    require(order_type <= urma_order_type::URMA_OL.0)?;
    Ok(if order_type == urma_order_type::URMA_DEF_ORDER.0 { default.0 } else { order_type })
}

/// A network, with its port bound.
type Bound = Option<(Network, net::Listener)>;

thread_local! {
    /// Stands in for the environment, as URMA's calls have no argument for a network.
    static CHOSEN: RefCell<Option<Bound>> = const { RefCell::new(None) };
}

fn bind(network: Option<Network>) -> io::Result<Bound> {
    network.map(|network| network.bind().map(|listener| (network, listener))).transpose()
}

/// Puts the context that `open` creates on `network`, whatever the environment says.
pub(crate) fn on_network<R>(network: Option<Network>, open: impl FnOnce() -> R) -> io::Result<R> {
    CHOSEN.set(Some(bind(network)?));
    let opened = open();
    CHOSEN.take();
    Ok(opened)
}

fn network_from_env() -> io::Result<Option<Network>> {
    Network::from_env().map_err(|error| {
        tracing::error!("{error}");
        io::Error::from_raw_os_error(libc::EINVAL)
    })
}

struct OnlyDevice(urma_device_t);

// SAFETY: it is never written, and its pointers are null.
unsafe impl Sync for OnlyDevice {}
// SAFETY: as above.
unsafe impl Send for OnlyDevice {}

static DEVICE: LazyLock<OnlyDevice> = LazyLock::new(|| {
    let type_ = urma_transport_type::URMA_TRANSPORT_UB;
    let mut device = urma_device_t { type_, ..Default::default() };
    for (to, from) in device.name.iter_mut().zip(super::NAME.bytes()) {
        *to = from as c_char;
    }
    OnlyDevice(device)
});

impl Handle for urma_context_t {
    type State = Arc<Node>;
}

pub(super) extern "C" fn init(_: *mut urma_init_attr_t) -> urma_status_t {
    SUCCESS
}

/// This device logs through `tracing`, so it never calls the function.
pub(super) extern "C" fn register_log_func(_: urma_log_cb_t) -> urma_status_t {
    SUCCESS
}

pub(super) unsafe extern "C" fn get_device_list(count: *mut c_int) -> *mut *mut urma_device_t {
    // SAFETY: URMA requires a valid pointer.
    unsafe { *count = 1 };
    Box::into_raw(Box::new((&raw const DEVICE.0).cast_mut()))
}

pub(super) unsafe extern "C" fn free_device_list(list: *mut *mut urma_device_t) {
    // SAFETY: `get_device_list` made this box.
    drop(unsafe { Box::from_raw(list) });
}

pub(super) unsafe extern "C" fn get_eid_list(
    _: *mut urma_device_t,
    count: *mut u32,
) -> *mut urma_eid_info_t {
    let chosen = CHOSEN.with_borrow(|it| it.as_ref().map(|it| it.as_ref().map(|it| it.0.clone())));
    let Ok(network) = chosen.map_or_else(network_from_env, Ok) else {
        object::set_errno(libc::EINVAL);
        return std::ptr::null_mut();
    };
    // SAFETY: URMA requires a valid pointer.
    unsafe { *count = 1 };
    let eid = urma_eid_t { raw: eid_on(network.as_ref()) };
    Box::into_raw(Box::new(urma_eid_info_t { eid, eid_index: 0 }))
}

pub(super) unsafe extern "C" fn free_eid_list(list: *mut urma_eid_info_t) {
    // SAFETY: `get_eid_list` made this box.
    drop(unsafe { Box::from_raw(list) });
}

pub(super) unsafe extern "C" fn query_device(
    _: *mut urma_device_t,
    out: *mut urma_device_attr_t,
) -> urma_status_t {
    let mut dev_cap = urma_device_cap_t {
        max_jfc: MAX_QUEUES,
        max_jfs: MAX_QUEUES,
        max_jfr: MAX_QUEUES,
        max_jetty: MAX_QUEUES,
        max_jfc_depth: MAX_JFC_DEPTH,
        max_jfs_depth: MAX_SEND_DEPTH,
        max_jfr_depth: MAX_RECEIVE_DEPTH,
        max_jfs_inline_len: MAX_INLINE as u32,
        max_jfs_sge: MAX_SEND_SGE as u32,
        max_jfs_rsge: 1,
        max_jfr_sge: MAX_RECEIVE_SGE as u32,
        max_msg_size: MAX_MESSAGE.into(),
        #[cfg(not(urma_24_12))]
        max_read_size: MAX_TRANSFER,
        #[cfg(not(urma_24_12))]
        max_write_size: MAX_TRANSFER,
        #[cfg(not(urma_24_12))]
        max_cas_size: 8,
        #[cfg(not(urma_24_12))]
        max_fetch_and_add_size: 8,
        trans_mode: (urma_transport_mode::URMA_TM_RM.0 | urma_transport_mode::URMA_TM_RC.0) as u16,
        #[cfg(urma_24_12)]
        max_atomic_size: 8,
        max_eid_cnt: 1,
        ..Default::default()
    };
    // SAFETY: the unions are plain bits, and URMA requires a valid pointer.
    unsafe {
        dev_cap.feature.bs.set_error_suspend(1);
        dev_cap.feature.bs.set_non_pin(1);
        dev_cap.atomic_feat.bs.set_cas(1);
        dev_cap.atomic_feat.bs.set_fetch_and_add(1);
        #[cfg(not(urma_24_12))]
        for order in [&mut dev_cap.rm_order_cap.bs, &mut dev_cap.rc_order_cap.bs] {
            order.set_ot(1);
            order.set_oi(1);
            order.set_ol(1);
        }
        #[cfg(not(urma_24_12))]
        for paths in [&mut dev_cap.rm_tp_cap.bs, &mut dev_cap.rc_tp_cap.bs] {
            paths.set_rtp(1);
            paths.set_ctp(1);
        }
        // As on hardware, each priority carries one type of path.
        #[cfg(not(any(urma_24_12, urma_25_12)))]
        for (priority, level) in dev_cap.priority_info.iter_mut().enumerate() {
            level.tp_type.bs.set_rtp((priority < 8).into());
            level.tp_type.bs.set_ctp((priority >= 8).into());
        }
        *out = urma_device_attr_t { dev_cap, port_cnt: 1, ..Default::default() };
        (*out).port_attr[0].state = urma_port_state::URMA_PORT_ACTIVE;
    }
    SUCCESS
}

pub(super) extern "C" fn create_context(
    dev: *mut urma_device_t,
    eid_index: u32,
) -> *mut urma_context_t {
    object::create(|| {
        require(eid_index == 0)?;
        let node = Node::start(match CHOSEN.take() {
            Some(chosen) => chosen,
            None => bind(network_from_env()?).inspect_err(
                |error| tracing::error!(%error, "cannot listen where WHARFAGE_LISTEN says"),
            )?,
        })?;
        let context = urma_context_t {
            dev,
            dev_fd: -1,
            async_fd: node.events.fd(),
            eid: urma_eid_t { raw: node.address.eid },
            uasid: node.address.uasid,
            ..Default::default()
        };
        Ok((context, Arc::new(node)))
    })
}

pub(super) unsafe extern "C" fn delete_context(context: *mut urma_context_t) -> urma_status_t {
    // SAFETY: the handle is live, and the caller gives it up.
    unsafe {
        // Each child holds the node.
        if Arc::strong_count(object::state(context)) > 1 {
            return libc::EAGAIN;
        }
        object::destroy(context)
    }
}
