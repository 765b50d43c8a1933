//! The C calls that import a Jetty or Jfr, and that list the paths to one.

use std::sync::Arc;

use super::address::Address;
use super::device::resolve_order;
use super::node::Node;
use super::object::{self, FAIL, Handle, SUCCESS, require};
use super::peer::Peer;
use crate::sys::urma::*;

/// An imported Jetty or Jfr.
pub(super) struct Target {
    pub peer: Arc<Peer>,
    pub id: u32,
    pub token: u32,
    /// It was imported with uasid 0, as Mooncake does, and so stands for the owner of whichever
    /// segment a request names. Messages to it find no queue.
    pub is_unlocated: bool,
}

impl Target {
    /// A context, with none of its queues: no id is 0.
    pub fn whole(peer: Arc<Peer>) -> Self {
        Self { peer, id: 0, token: 0, is_unlocated: false }
    }
}

impl Handle for urma_target_jetty_t {
    type State = (Arc<Target>, Arc<Node>);
}

/// There is one path of each type to every peer.
fn path_handle(tp_type: urma_tp_type) -> u64 {
    u64::from(tp_type.0) + 1
}

/// # Safety
/// `path` must be null or valid.
pub(super) unsafe fn check_path(path: *const urma_active_tp_cfg_t, tp_type: urma_tp_type) -> bool {
    // SAFETY: the caller vouches for it.
    let handle = unsafe { path.as_ref() }.map(|path| path.tp_handle);
    matches!(tp_type, urma_tp_type::URMA_RTP | urma_tp_type::URMA_CTP)
        && handle.is_none_or(|handle| handle == path_handle(tp_type))
}

pub(super) unsafe extern "C" fn get_tp_list(
    _: *mut urma_context_t,
    config: *mut urma_get_tp_cfg_t,
    count: *mut u32,
    out: *mut urma_tp_info_t,
) -> urma_status_t {
    // SAFETY: URMA requires valid pointers and room for `count` entries. The flags are plain bits.
    unsafe {
        let flags = (*config).flag.bs;
        if *count == 0 || flags.utp() != 0 || resolve_order((*config).trans_mode, 0).is_err() {
            return libc::EINVAL;
        }
        let tp_type =
            if flags.ctp() != 0 { urma_tp_type::URMA_CTP } else { urma_tp_type::URMA_RTP };
        (*count, *out) = (1, urma_tp_info_t { tp_handle: path_handle(tp_type) });
    }
    SUCCESS
}

/// # Safety
/// `public.urma_ctx` must be live, and the other pointers null or valid.
unsafe fn import(
    mut public: urma_target_jetty_t,
    flag: &mut urma_import_jetty_flag_t,
    token: *mut urma_token_t,
    path: *const urma_active_tp_cfg_t,
) -> *mut urma_target_jetty_t {
    // SAFETY: the caller vouches for the pointers, and the flags are plain bits.
    object::create(|| unsafe {
        let node = object::state(public.urma_ctx);
        require(check_path(path, public.path_type()))?;
        flag.bs.set_order_type(resolve_order(public.trans_mode, flag.bs.order_type())?);
        public.flag = *flag;
        if public.id.uasid == 0 {
            let target = Target { is_unlocated: true, ..Target::whole(node.peer(node.address)?) };
            return Ok((public, (Arc::new(target), node.clone())));
        }
        let peer = node.peer(Address::new(public.id.eid, public.id.uasid))?;
        let token = token.as_ref().map_or(0, |token| token.token);
        let target = Target { peer, id: public.id.id, token, is_unlocated: false };
        Ok((public, (Arc::new(target), node.clone())))
    })
}

pub(super) unsafe extern "C" fn import_jetty(
    urma_ctx: *mut urma_context_t,
    remote: *mut urma_rjetty_t,
    token: *mut urma_token_t,
) -> *mut urma_target_jetty_t {
    // SAFETY: URMA requires valid pointers.
    unsafe { import_jetty_ex(urma_ctx, remote, token, std::ptr::null_mut()) }
}

pub(super) unsafe extern "C" fn import_jetty_ex(
    urma_ctx: *mut urma_context_t,
    remote: *mut urma_rjetty_t,
    token: *mut urma_token_t,
    path: *mut urma_active_tp_cfg_t,
) -> *mut urma_target_jetty_t {
    // SAFETY: URMA requires valid pointers.
    unsafe {
        let urma_rjetty_t { jetty_id: id, trans_mode, type_, .. } = *remote;
        let public = urma_target_jetty_t { urma_ctx, id, trans_mode, type_, ..Default::default() };
        import(public.with_path_type((*remote).path_type()), &mut (*remote).flag, token, path)
    }
}

pub(super) unsafe extern "C" fn import_jfr(
    urma_ctx: *mut urma_context_t,
    remote: *mut urma_rjfr_t,
    token: *mut urma_token_t,
) -> *mut urma_target_jetty_t {
    // SAFETY: URMA requires valid pointers.
    unsafe { import_jfr_ex(urma_ctx, remote, token, std::ptr::null_mut()) }
}

pub(super) unsafe extern "C" fn import_jfr_ex(
    urma_ctx: *mut urma_context_t,
    remote: *mut urma_rjfr_t,
    token: *mut urma_token_t,
    path: *mut urma_active_tp_cfg_t,
) -> *mut urma_target_jetty_t {
    // SAFETY: URMA requires valid pointers.
    unsafe {
        let urma_rjfr_t { jfr_id: id, trans_mode, .. } = *remote;
        let public = urma_target_jetty_t { urma_ctx, id, trans_mode, ..Default::default() };
        import(public.with_path_type((*remote).path_type()), &mut (*remote).flag, token, path)
    }
}

pub(super) unsafe extern "C" fn unimport_target(target: *mut urma_target_jetty_t) -> urma_status_t {
    // SAFETY: the handle is live, and the caller gives it up.
    object::guard(FAIL, || unsafe {
        let queues = object::state(target).1.send_queues.clone();
        queues.forget_shortcuts();
        queues.disown(target.addr());
        let status = object::destroy(target);
        queues.tidy();
        status
    })
}
