//! The C calls on a Jfs, Jfr or Jetty.

use std::ffi::c_int;
use std::io;
use std::sync::Arc;

use super::completion::{Jfc, Source};
use super::device::*;
use super::events::Reporter;
use super::ids::QueueId;
use super::node::Node;
use super::object::{self, FAIL, Handle, SUCCESS, require};
use super::receive::{ReceiveQueue, Threshold};
use super::send::SendQueue;
use super::target::check_path;
use crate::sync::lock;
use crate::sys::urma::*;

/// A Jfs, or a Jetty.
pub(super) struct Sender {
    queue: Arc<SendQueue>,
    id: QueueId,
    jfr: Option<Arc<Receiver>>,
    jfc: Arc<Jfc>,
    node: Arc<Node>,
}

/// A Jfr.
pub(super) struct Receiver {
    queue: Arc<ReceiveQueue>,
    id: QueueId,
    reporter: Arc<Reporter>,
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
        config: &mut urma_jfs_cfg_t,
        (wanted_id, jfr): (u32, Option<Arc<Receiver>>),
    ) -> io::Result<(urma_jetty_id_t, Self)> {
        require(!config.jfc.is_null() && config.priority <= 15)?;
        require(config.rnr_retry <= 7 && config.err_timeout <= 31)?;
        require(config.trans_mode != urma_transport_mode::URMA_TM_RC || jfr.is_some())?;
        require((1..=MAX_SEND_DEPTH).contains(&config.depth) && config.max_rsge <= 1)?;
        require(usize::from(config.max_sge) <= MAX_SEND_SGE)?;
        require(config.max_inline_data as usize <= MAX_INLINE)?;
        // SAFETY: the caller vouches for the handles, and the flags are plain bits.
        let (node, jfc, flags) = unsafe {
            let flags = &mut config.flag.bs;
            flags.set_order_type(resolve_order(config.trans_mode, flags.order_type())?);
            (object::state(context).clone(), object::state(config.jfc).clone(), *flags)
        };
        let (id, lock_free) =
            (node.queue_ids.take(wanted_id)?, flags.lock_free() != 0 && jfc.lock_free);
        let queue = SendQueue::new(
            &node,
            id.value,
            jfr.is_some(),
            config,
            lock_free,
            jfc.notifier.clone(),
        )?;
        jfc.attach(id.value, Source::Send(queue.clone()));
        lock(&node.send_queues.all).push(queue.clone());
        if let Some(jfr) = &jfr {
            node.targets.insert(id.value, jfr.queue.clone());
        }
        Ok((node.address.id(id.value), Self { queue, id, jfr, jfc, node }))
    }

    fn stop(&self) {
        self.queue.stop();
        if let Some(jfr) = &self.jfr {
            self.node.targets.remove(self.id.value);
            jfr.queue.close_channels(|channel| channel.target == self.id.value);
        }
    }

    fn enter(&self, state: urma_jetty_state_t) -> urma_status_t {
        object::guard(FAIL, || match state {
            urma_jetty_state::URMA_JETTY_STATE_ERROR => {
                self.stop();
                SUCCESS
            }
            urma_jetty_state::URMA_JETTY_STATE_READY if self.queue.resume() => SUCCESS,
            urma_jetty_state::URMA_JETTY_STATE_READY => libc::EINVAL,
            _ => libc::EOPNOTSUPP,
        })
    }
}

/// Lets a new Jfs or Jetty raise events.
fn announce<C: Handle<State = Sender>>(handle: *mut C) -> *mut C {
    if handle.is_null() {
        return handle;
    }
    // SAFETY: it was just created.
    unsafe { object::state(handle) }.queue.reporter.serve(handle)
}

impl Drop for Sender {
    fn drop(&mut self) {
        // First, or another thread's poll could see the marker of a queue that was only deleted.
        self.jfc.detach(self.id.value);
        self.stop();
        lock(&self.node.send_queues.all).retain(|other| !Arc::ptr_eq(other, &self.queue));
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.node.targets.remove(self.id.value);
        self.queue.stop();
        self.jfc.detach(self.id.value);
    }
}

pub(super) unsafe extern "C" fn create_jfs(
    urma_ctx: *mut urma_context_t,
    config: *mut urma_jfs_cfg_t,
) -> *mut urma_jfs_t {
    announce(object::create(|| {
        // SAFETY: URMA requires valid pointers.
        let ((jfs_id, sender), jfs_cfg) =
            unsafe { (Sender::new(urma_ctx, &mut *config, (0, None))?, *config) };
        Ok((urma_jfs_t { urma_ctx, jfs_id, jfs_cfg, ..Default::default() }, sender))
    }))
}

pub(super) unsafe extern "C" fn create_jetty(
    urma_ctx: *mut urma_context_t,
    config: *mut urma_jetty_cfg_t,
) -> *mut urma_jetty_t {
    // SAFETY: URMA requires valid pointers, and the flag says which form the union has.
    announce(object::create(|| unsafe {
        let config = &mut *config;
        require(config.flag.bs.share_jfr() != 0)?;
        let jfr = config.__bindgen_anon_1.shared.jfr;
        require(!jfr.is_null() && (*jfr).jfr_cfg.trans_mode == config.jfs_cfg.trans_mode)?;
        let order = resolve_order(config.jfs_cfg.trans_mode, config.jfs_cfg.flag.bs.order_type())?;
        require(order == (*jfr).jfr_cfg.flag.bs.order_type())?;
        let jfr = Some(object::state(jfr).clone());
        let (jetty_id, sender) = Sender::new(urma_ctx, &mut config.jfs_cfg, (config.id, jfr))?;
        Ok((urma_jetty_t { urma_ctx, jetty_id, jetty_cfg: *config, ..Default::default() }, sender))
    }))
}

pub(super) unsafe extern "C" fn modify_jfs(
    jfs: *mut urma_jfs_t,
    attr: *mut urma_jfs_attr_t,
) -> urma_status_t {
    // SAFETY: URMA requires valid pointers.
    let (sender, attr) = unsafe { (object::state(jfs), *attr) };
    if attr.mask == urma_jfs_attr_mask::JFS_STATE.0 {
        sender.enter(attr.state)
    } else {
        libc::EINVAL
    }
}

pub(super) unsafe extern "C" fn modify_jetty(
    jetty: *mut urma_jetty_t,
    attr: *mut urma_jetty_attr_t,
) -> urma_status_t {
    // SAFETY: URMA requires valid pointers.
    let (sender, attr) = unsafe { (object::state(jetty), *attr) };
    if let Some(jfr) =
        sender.jfr.as_ref().filter(|_| attr.mask & urma_jetty_attr_mask::JETTY_RX_THRESHOLD.0 != 0)
    {
        jfr.queue.set_threshold(Threshold {
            count: attr.rx_threshold as usize,
            event: urma_async_event_type::URMA_EVENT_JETTY_LIMIT,
            reporter: sender.queue.reporter.clone(),
        });
    }
    if attr.mask & urma_jetty_attr_mask::JETTY_STATE.0 != 0 {
        sender.enter(attr.state)
    } else {
        SUCCESS
    }
}

pub(super) unsafe extern "C" fn bind_jetty(
    jetty: *mut urma_jetty_t,
    target: *mut urma_target_jetty_t,
) -> urma_status_t {
    // SAFETY: URMA requires valid pointers.
    unsafe { bind_jetty_ex(jetty, target, std::ptr::null_mut()) }
}

pub(super) unsafe extern "C" fn bind_jetty_ex(
    jetty: *mut urma_jetty_t,
    target: *mut urma_target_jetty_t,
    path: *mut urma_active_tp_cfg_t,
) -> urma_status_t {
    // SAFETY: URMA requires valid pointers, and the flags are plain bits.
    unsafe {
        let (own, theirs) = ((*jetty).jetty_cfg.jfs_cfg, *target);
        if [own.trans_mode, theirs.trans_mode] != [urma_transport_mode::URMA_TM_RC; 2]
            || own.flag.bs.order_type() != theirs.flag.bs.order_type()
        {
            return libc::EPERM;
        }
        if !check_path(path, theirs.path_type()) {
            return libc::EINVAL;
        }
        if !(*jetty).remote_jetty.is_null() {
            return if (*jetty).remote_jetty == target { SUCCESS } else { libc::EEXIST };
        }
        (*jetty).remote_jetty = target;
        object::state(jetty).queue.bind(target.expose_provenance());
    }
    SUCCESS
}

pub(super) unsafe extern "C" fn unbind_jetty(jetty: *mut urma_jetty_t) -> urma_status_t {
    // SAFETY: the handle is live.
    unsafe {
        if (&raw mut (*jetty).remote_jetty).replace(std::ptr::null_mut()).is_null() {
            return libc::EINVAL;
        }
        object::state(jetty).queue.bind(0);
    }
    SUCCESS
}

pub(super) unsafe extern "C" fn flush<C: Handle<State = Sender>>(
    sender: *mut C,
    max: c_int,
    out: *mut urma_cr_t,
) -> c_int {
    let Ok(max @ 1..) = usize::try_from(max) else { return -libc::EINVAL };
    // SAFETY: the handle is live, and `out` has room for `max` records.
    object::guard(-1, || unsafe {
        object::state(sender).queue.flush(std::slice::from_raw_parts_mut(out.cast(), max)) as c_int
    })
}

pub(super) unsafe extern "C" fn delete_sender<C: Handle<State = Sender>>(
    sender: *mut C,
) -> urma_status_t {
    // SAFETY: the handle is live, and the caller gives it up.
    unsafe {
        if object::state(sender).queue.reporter.retire() { object::destroy(sender) } else { FAIL }
    }
}

pub(super) unsafe extern "C" fn delete_jetty(jetty: *mut urma_jetty_t) -> urma_status_t {
    // SAFETY: the handle is live, and the caller gives it up.
    unsafe { if (*jetty).remote_jetty.is_null() { delete_sender(jetty) } else { libc::EPERM } }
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
    let (node, config) = unsafe { (object::state(urma_ctx).clone(), &mut *config) };
    let reporter = node.events.reporter();
    reporter.serve(object::create(|| {
        require(!config.jfc.is_null() && config.min_rnr_timer <= 31)?;
        require((1..=MAX_RECEIVE_DEPTH).contains(&config.depth))?;
        require((1..=MAX_RECEIVE_SGE).contains(&config.max_sge.into()))?;
        // SAFETY: the handle is live, and the flags are plain bits.
        let (jfc, flags) = unsafe { (object::state(config.jfc).clone(), &mut config.flag.bs) };
        require(flags.token_policy() <= URMA_TOKEN_PLAIN_TEXT)?;
        flags.set_order_type(resolve_order(config.trans_mode, flags.order_type())?);
        let (id, reporter) = (node.queue_ids.take(config.id)?, reporter.clone());
        let jfr_id = node.address.id(id.value);
        let queue = ReceiveQueue::new(jfr_id.id, config, jfc.notifier.clone(), &node.watchdog)?;
        jfc.attach(jfr_id.id, Source::Receive(queue.clone()));
        node.targets.insert(jfr_id.id, queue.clone());
        let receiver = Arc::new(Receiver { queue, id, reporter, jfc, node });
        Ok((urma_jfr_t { urma_ctx, jfr_id, jfr_cfg: *config, ..Default::default() }, receiver))
    }))
}

pub(super) unsafe extern "C" fn modify_jfr(
    jfr: *mut urma_jfr_t,
    attr: *mut urma_jfr_attr_t,
) -> urma_status_t {
    // SAFETY: URMA requires valid pointers.
    let (receiver, attr) = unsafe { (object::state(jfr), *attr) };
    let stops = attr.mask & urma_jfr_attr_mask::JFR_STATE.0 != 0;
    if stops && attr.state != urma_jfr_state::URMA_JFR_STATE_ERROR {
        return libc::EOPNOTSUPP;
    }
    object::guard(FAIL, || {
        if stops {
            receiver.queue.stop();
        }
        if attr.mask & urma_jfr_attr_mask::JFR_RX_THRESHOLD.0 != 0 {
            receiver.queue.set_threshold(Threshold {
                count: attr.rx_threshold as usize,
                event: urma_async_event_type::URMA_EVENT_JFR_LIMIT,
                reporter: receiver.reporter.clone(),
            });
        }
        SUCCESS
    })
}

pub(super) unsafe extern "C" fn delete_jfr(jfr: *mut urma_jfr_t) -> urma_status_t {
    // SAFETY: the handle is live, and the caller gives it up. Each Jetty holds its Jfr.
    unsafe {
        let receiver = object::state(jfr);
        if Arc::strong_count(receiver) > 1 || !receiver.reporter.retire() {
            FAIL
        } else {
            object::destroy(jfr)
        }
    }
}

pub(super) unsafe extern "C" fn post_recv(
    jfr: *mut urma_jfr_t,
    first: *mut urma_jfr_wr_t,
    bad: *mut *mut urma_jfr_wr_t,
) -> urma_status_t {
    if first.is_null() || bad.is_null() {
        return libc::EINVAL;
    }
    // SAFETY: the caller keeps URMA's rules for posting.
    object::guard(FAIL, || unsafe { object::state(jfr).queue.post(first, bad) })
}

/// What `urma_query_jfs` reports, for the drop-in liburma.
///
/// # Safety
/// `jfs` must be a live handle of this device.
pub unsafe fn jfs_attr(jfs: *mut urma_jfs_t) -> urma_jfs_attr_t {
    // SAFETY: the caller vouches for it.
    urma_jfs_attr_t { mask: 0, state: unsafe { object::state(jfs) }.queue.public_state() }
}

/// What `urma_query_jetty` reports, for the drop-in liburma.
///
/// # Safety
/// `jetty` must be a live handle of this device.
pub unsafe fn jetty_attr(jetty: *mut urma_jetty_t) -> urma_jetty_attr_t {
    // SAFETY: the caller vouches for it.
    let sender = unsafe { object::state(jetty) };
    let rx_threshold = sender.jfr.as_ref().map_or(0, |jfr| jfr.queue.attr().rx_threshold);
    urma_jetty_attr_t { mask: 0, rx_threshold, state: sender.queue.public_state() }
}

/// What `urma_query_jfr` reports, for the drop-in liburma.
///
/// # Safety
/// `jfr` must be a live handle of this device.
pub unsafe fn jfr_attr(jfr: *mut urma_jfr_t) -> urma_jfr_attr_t {
    // SAFETY: the caller vouches for it.
    unsafe { object::state(jfr) }.queue.attr()
}
