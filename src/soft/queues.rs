//! The C calls on a Jfs, Jfr or Jetty.

use std::ffi::c_int;
use std::io;
use std::sync::Arc;

use super::completion::{Jfc, Source};
use super::device::*;
use super::node::Node;
use super::object::{self, FAIL, Handle, SUCCESS, require};
use super::receive::ReceiveQueue;
use super::send::SendQueue;
use crate::sync::lock;
use crate::sys::urma::*;

/// A Jfs, or a Jetty.
pub(super) struct Sender {
    queue: Arc<SendQueue>,
    id: u32,
    jfr: Option<Arc<Receiver>>,
    jfc: Arc<Jfc>,
    node: Arc<Node>,
}

/// A Jfr.
pub(super) struct Receiver {
    queue: Arc<ReceiveQueue>,
    id: u32,
    jfc: Arc<Jfc>,
    node: Arc<Node>,
}

impl Handle for urma_jfs_t {
    type State = Sender;
}

impl Handle for urma_jetty_t {
    type State = Sender;
}

impl Handle for urma_jfr_t {
    type State = Arc<Receiver>;
}

impl Sender {
    /// # Safety
    /// `context` must be live, and the Jfc of `config` null or live.
    unsafe fn new(
        context: *mut urma_context_t,
        config: &urma_jfs_cfg_t,
        jfr: Option<Arc<Receiver>>,
    ) -> io::Result<(urma_jetty_id_t, Self)> {
        require(!config.jfc.is_null() && config.trans_mode == urma_transport_mode::URMA_TM_RM)?;
        require((1..=MAX_SEND_DEPTH).contains(&config.depth) && config.max_rsge <= 1)?;
        require(usize::from(config.max_sge) <= MAX_SEND_SGE)?;
        require(config.max_inline_data as usize <= MAX_INLINE)?;
        // SAFETY: the caller vouches for the handles, and the flags are plain bits.
        let (node, jfc, flags) = unsafe {
            (object::state(context).clone(), object::state(config.jfc).clone(), config.flag.bs)
        };
        let (id, lock_free) = (node.new_id(), flags.lock_free() != 0 && jfc.lock_free);
        let queue =
            Arc::new(SendQueue::new(id, jfr.is_some(), config, lock_free, jfc.notifier.clone()));
        jfc.attach(id.id, Source::Send(queue.clone()));
        lock(&node.send_queues.0).push(queue.clone());
        if let Some(jfr) = &jfr {
            lock(&node.targets).insert(id.id, jfr.queue.clone());
        }
        Ok((id, Self { queue, id: id.id, jfr, jfc, node }))
    }

    fn stop(&self) {
        self.queue.stop();
        if let Some(jfr) = &self.jfr {
            lock(&self.node.targets).remove(&self.id);
            jfr.queue.close_channels(|channel| channel.target == self.id);
        }
    }

    /// The error state is the only one that can be entered.
    fn modify(&self, sets_state: bool, state: urma_jetty_state_t) -> urma_status_t {
        if !sets_state || state != urma_jetty_state::URMA_JETTY_STATE_ERROR {
            return libc::EOPNOTSUPP;
        }
        self.stop();
        SUCCESS
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.stop();
        self.jfc.detach(self.id);
        lock(&self.node.send_queues.0).retain(|other| !Arc::ptr_eq(other, &self.queue));
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        lock(&self.node.targets).remove(&self.id);
        self.queue.stop();
        self.jfc.detach(self.id);
    }
}

pub(super) unsafe extern "C" fn create_jfs(
    urma_ctx: *mut urma_context_t,
    config: *mut urma_jfs_cfg_t,
) -> *mut urma_jfs_t {
    object::create(|| {
        // SAFETY: URMA requires valid pointers.
        let (jfs_cfg, (jfs_id, sender)) =
            unsafe { (*config, Sender::new(urma_ctx, &*config, None)?) };
        Ok((urma_jfs_t { urma_ctx, jfs_id, jfs_cfg, ..Default::default() }, sender))
    })
}

pub(super) unsafe extern "C" fn create_jetty(
    urma_ctx: *mut urma_context_t,
    config: *mut urma_jetty_cfg_t,
) -> *mut urma_jetty_t {
    // SAFETY: URMA requires valid pointers, and the flag says which form the union has.
    object::create(|| unsafe {
        let jetty_cfg = *config;
        require(jetty_cfg.flag.bs.share_jfr() != 0)?;
        let jfr = jetty_cfg.__bindgen_anon_1.shared.jfr;
        require(!jfr.is_null())?;
        let jfr = Some(object::state(jfr).clone());
        let (jetty_id, sender) = Sender::new(urma_ctx, &jetty_cfg.jfs_cfg, jfr)?;
        Ok((urma_jetty_t { urma_ctx, jetty_id, jetty_cfg, ..Default::default() }, sender))
    })
}

pub(super) unsafe extern "C" fn modify_jfs(
    jfs: *mut urma_jfs_t,
    attr: *mut urma_jfs_attr_t,
) -> urma_status_t {
    let mask = urma_jfs_attr_mask::JFS_STATE.0;
    // SAFETY: URMA requires valid pointers.
    unsafe { object::state(jfs).modify((*attr).mask == mask, (*attr).state) }
}

pub(super) unsafe extern "C" fn modify_jetty(
    jetty: *mut urma_jetty_t,
    attr: *mut urma_jetty_attr_t,
) -> urma_status_t {
    let mask = urma_jetty_attr_mask::JETTY_STATE.0;
    // SAFETY: URMA requires valid pointers.
    unsafe { object::state(jetty).modify((*attr).mask == mask, (*attr).state) }
}

pub(super) unsafe extern "C" fn flush<C: Handle<State = Sender>>(
    sender: *mut C,
    max: c_int,
    out: *mut urma_cr_t,
) -> c_int {
    let Ok(max @ 1..) = usize::try_from(max) else { return -libc::EINVAL };
    // SAFETY: the handle is live, and `out` has room for `max` records.
    unsafe {
        object::state(sender).queue.flush(std::slice::from_raw_parts_mut(out.cast(), max)) as c_int
    }
}

pub(super) unsafe extern "C" fn delete_sender<C: Handle<State = Sender>>(
    sender: *mut C,
) -> urma_status_t {
    // SAFETY: the handle is live, and the caller gives it up.
    unsafe { object::destroy(sender) }
}

pub(super) unsafe extern "C" fn post_send<C: Handle<State = Sender>>(
    sender: *mut C,
    first: *mut urma_jfs_wr_t,
    bad: *mut *mut urma_jfs_wr_t,
) -> urma_status_t {
    if first.is_null() {
        return libc::EINVAL;
    }
    // SAFETY: the caller keeps URMA's rules for posting.
    unsafe { object::state(sender).queue.post(first, bad) }
}

pub(super) unsafe extern "C" fn create_jfr(
    urma_ctx: *mut urma_context_t,
    config: *mut urma_jfr_cfg_t,
) -> *mut urma_jfr_t {
    // SAFETY: URMA requires valid pointers.
    let (node, jfr_cfg) = unsafe { (object::state(urma_ctx).clone(), *config) };
    object::create(|| {
        require(!jfr_cfg.jfc.is_null() && jfr_cfg.trans_mode == urma_transport_mode::URMA_TM_RM)?;
        require((1..=MAX_RECEIVE_DEPTH).contains(&jfr_cfg.depth))?;
        require((1..=MAX_RECEIVE_SGE).contains(&jfr_cfg.max_sge.into()))?;
        // SAFETY: the handle is live.
        let jfc = unsafe { object::state(jfr_cfg.jfc) }.clone();
        let jfr_id = node.new_id();
        let queue = Arc::new(ReceiveQueue::new(jfr_id.id, &jfr_cfg, jfc.notifier.clone()));
        jfc.attach(jfr_id.id, Source::Receive(queue.clone()));
        lock(&node.targets).insert(jfr_id.id, queue.clone());
        let receiver = Arc::new(Receiver { queue, id: jfr_id.id, jfc, node });
        Ok((urma_jfr_t { urma_ctx, jfr_id, jfr_cfg, ..Default::default() }, receiver))
    })
}

pub(super) unsafe extern "C" fn modify_jfr(
    jfr: *mut urma_jfr_t,
    attr: *mut urma_jfr_attr_t,
) -> urma_status_t {
    // SAFETY: URMA requires valid pointers.
    let (receiver, attr) = unsafe { (object::state(jfr), *attr) };
    if attr.mask != urma_jfr_attr_mask::JFR_STATE.0
        || attr.state != urma_jfr_state::URMA_JFR_STATE_ERROR
    {
        return libc::EOPNOTSUPP;
    }
    receiver.queue.stop();
    SUCCESS
}

pub(super) unsafe extern "C" fn delete_jfr(jfr: *mut urma_jfr_t) -> urma_status_t {
    // SAFETY: the handle is live, and the caller gives it up. Each Jetty holds its Jfr.
    unsafe { if Arc::strong_count(object::state(jfr)) > 1 { FAIL } else { object::destroy(jfr) } }
}

pub(super) unsafe extern "C" fn post_receive(
    jfr: *mut urma_jfr_t,
    first: *mut urma_jfr_wr_t,
    bad: *mut *mut urma_jfr_wr_t,
) -> urma_status_t {
    if first.is_null() || bad.is_null() {
        return libc::EINVAL;
    }
    // SAFETY: the caller keeps URMA's rules for posting.
    unsafe { object::state(jfr).queue.post(first, bad) }
}
