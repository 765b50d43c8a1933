//! The device itself: its name, EID and limits, and contexts on it.

use std::ffi::{c_char, c_int};
use std::sync::{Arc, LazyLock};

use super::node::Node;
use super::object::{self, Handle, SUCCESS, require};
use crate::sys::urma::*;

// The sizes of one request are udma's, so that what fits here fits there.
pub(super) const MAX_MESSAGE: u32 = 64 << 10;
pub(super) const MAX_TRANSFER: u32 = 256 << 20;
pub(super) const MAX_INLINE: usize = 208;
pub(super) const MAX_SEND_SGE: usize = 13;
pub(super) const MAX_RECEIVE_SGE: usize = 4;
pub(super) const MAX_SEND_DEPTH: u32 = 8192;
pub(super) const MAX_RECEIVE_DEPTH: u32 = 32_768;
pub(super) const MAX_JFC_DEPTH: u32 = 65_536;

/// The IPv4 loopback address, as an EID.
pub(super) const EID: urma_eid_t =
    urma_eid_t { raw: std::net::Ipv4Addr::LOCALHOST.to_ipv6_mapped().octets() };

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
    // SAFETY: URMA requires a valid pointer.
    unsafe { *count = 1 };
    Box::into_raw(Box::new(urma_eid_info_t { eid: EID, eid_index: 0 }))
}

pub(super) unsafe extern "C" fn free_eid_list(list: *mut urma_eid_info_t) {
    // SAFETY: `get_eid_list` made this box.
    drop(unsafe { Box::from_raw(list) });
}

pub(super) unsafe extern "C" fn query_device(
    _: *mut urma_device_t,
    out: *mut urma_device_attr_t,
) -> urma_status_t {
    const QUEUES: u32 = 65_536;
    let mut dev_cap = urma_device_cap_t {
        max_jfc: QUEUES,
        max_jfs: QUEUES,
        max_jfr: QUEUES,
        max_jetty: QUEUES,
        max_jfc_depth: MAX_JFC_DEPTH,
        max_jfs_depth: MAX_SEND_DEPTH,
        max_jfr_depth: MAX_RECEIVE_DEPTH,
        max_jfs_inline_len: MAX_INLINE as u32,
        max_jfs_sge: MAX_SEND_SGE as u32,
        max_jfs_rsge: 1,
        max_jfr_sge: MAX_RECEIVE_SGE as u32,
        max_msg_size: MAX_MESSAGE.into(),
        max_read_size: MAX_TRANSFER,
        max_write_size: MAX_TRANSFER,
        trans_mode: urma_transport_mode::URMA_TM_RM.0 as u16,
        max_eid_cnt: 1,
        ..Default::default()
    };
    // SAFETY: the unions are plain bits, and URMA requires a valid pointer.
    unsafe {
        dev_cap.feature.bs.set_error_suspend(1);
        dev_cap.rm_tp_cap.bs.set_rtp(1);
        dev_cap.priority_info.iter_mut().for_each(|level| level.tp_type.bs.set_rtp(1));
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
        let node = Node::start()?;
        let context = urma_context_t {
            dev,
            dev_fd: -1,
            async_fd: -1,
            eid: EID,
            uasid: node.uasid,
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
