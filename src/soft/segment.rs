//! The C calls on segments and token ids.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use rustix::mm::{Advice, madvise};

use super::address::Address;
use super::exports::Export;
use super::node::Node;
use super::object::{self, FAIL, Handle, require};
use super::shortcut::Span;
use super::target::Target;
use super::window::Window;
use super::wire::{Kind, Message};
use crate::memory::Memory;
use crate::sys::urma::*;

/// The owner's answer to an import. As on hardware, a bad descriptor shows only in completions.
pub(super) type Answer = OnceLock<Result<Window, urma_cr_status>>;

pub(super) struct Import {
    /// `None` if there is no such context.
    pub owner: Option<Arc<Target>>,
    /// Only an owner on this host is asked.
    pub answer: Arc<Answer>,
    pub token_id: u32,
    pub token: u32,
}

pub(super) struct Segment {
    /// `None` for a local segment.
    pub import: Option<Import>,
    export: Option<Arc<Export>>,
    /// Whether requests may store into it locally. udma maps a READ-only segment read-only.
    locally_writable: bool,
    has_had_receives: AtomicBool,
    _token_id: Option<Arc<TokenId>>,
    node: Arc<Node>,
}

impl Handle for urma_target_seg_t {
    type State = Segment;
}

pub(super) struct TokenId {
    _node: Arc<Node>,
}

impl Handle for urma_token_id_t {
    type State = Arc<TokenId>;
}

pub(super) unsafe extern "C" fn alloc_token_id(
    urma_ctx: *mut urma_context_t,
) -> *mut urma_token_id_t {
    // SAFETY: the handle is live.
    let node = unsafe { object::state(urma_ctx) };
    object::create(|| {
        let public = urma_token_id_t { urma_ctx, token_id: node.new_id().id, ..Default::default() };
        Ok((public, Arc::new(TokenId { _node: node.clone() })))
    })
}

pub(super) unsafe extern "C" fn free_token_id(handle: *mut urma_token_id_t) -> urma_status_t {
    // SAFETY: the handle is live, and the caller gives it up. Each segment holds its token id.
    unsafe {
        if Arc::strong_count(object::state(handle)) > 1 {
            libc::EINVAL
        } else {
            object::destroy(handle)
        }
    }
}

/// Faults the pages in, as pinning does, or only the first and last. `EFAULT` unless they are
/// ordinary memory with the right that is needed: a GPU's are not.
fn check_pages(span: Span, writable: bool, pin: bool) -> io::Result<()> {
    let page = rustix::param::page_size() as u64;
    let end = span.start.checked_add(span.len).ok_or(io::Error::from_raw_os_error(libc::EINVAL))?;
    let advice = if writable { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
    let populate = |from: u64, to: u64| {
        let first = from - from % page;
        let start = std::ptr::with_exposed_provenance_mut(first as usize);
        // SAFETY: this advice changes no contents.
        unsafe { madvise(start, (to - first) as usize, advice) }
            .map_err(|_| io::Error::from_raw_os_error(libc::EFAULT))
    };
    if pin {
        return populate(span.start, end);
    }
    populate(span.start, span.start + 1).and(populate(end - 1, end))
}

pub(super) unsafe extern "C" fn register_seg(
    urma_ctx: *mut urma_context_t,
    config: *mut urma_seg_cfg_t,
) -> *mut urma_target_seg_t {
    const READ_WRITE: u32 = ACCESS_READ_WRITE;
    // SAFETY: URMA requires valid pointers, of which the token id's may be null. The flags are
    // plain bits.
    let (node, config, flags, token_id) = unsafe {
        let id = (*config).token_id;
        let token_id = id.as_ref().map(|public| (public.token_id, object::state(id).clone()));
        (object::state(urma_ctx), *config, (*config).flag.bs, token_id)
    };
    object::create(|| {
        let (access, span) = (flags.access(), Span { start: config.va, len: config.len });
        let valid =
            [URMA_ACCESS_LOCAL_ONLY, URMA_ACCESS_READ, READ_WRITE, READ_WRITE | URMA_ACCESS_ATOMIC];
        require(valid.contains(&access) && flags.token_policy() <= URMA_TOKEN_PLAIN_TEXT)?;
        require(span.start != 0 && span.len != 0)?;
        require((flags.token_id_valid() != 0) == token_id.is_some())?;
        let locally_writable = access != URMA_ACCESS_READ;
        if Memory::backing_of(span.start as usize, span.len as usize).is_none() {
            check_pages(span, locally_writable, flags.non_pin() == 0)?;
        }
        let (id, _token_id) = token_id.unzip();
        let id = id.unwrap_or_else(|| node.new_id().id);
        let token = (flags.token_policy() != 0).then_some(config.token_value.token);
        let export = (access != URMA_ACCESS_LOCAL_ONLY)
            .then(|| node.exports.add(id, token, span, access))
            .transpose()?;
        let mut attr = urma_seg_attr__bindgen_ty_1::default();
        attr.set_access(access);
        attr.set_token_policy(flags.token_policy());
        attr.set_non_pin(flags.non_pin());
        attr.set_user_token_id(flags.token_id_valid());
        let urma_jetty_id_t { eid, uasid, .. } = node.address.id(0);
        let (ubva, attr) =
            (urma_ubva_t { eid, uasid, va: span.start }, urma_seg_attr_t { bs: attr });
        let seg = urma_seg_t { ubva, len: span.len, attr, token_id: id };
        let urma_seg_cfg_t { user_ctx, token_id, .. } = config;
        Ok((
            urma_target_seg_t { seg, user_ctx, urma_ctx, token_id, ..Default::default() },
            Segment {
                has_had_receives: false.into(),
                import: None,
                export,
                locally_writable,
                _token_id,
                node: node.clone(),
            },
        ))
    })
}

pub(super) unsafe extern "C" fn import_seg(
    urma_ctx: *mut urma_context_t,
    seg: *mut urma_seg_t,
    token: *mut urma_token_t,
    _address: u64,
    _flag: urma_import_seg_flag_t,
) -> *mut urma_target_seg_t {
    // SAFETY: URMA requires valid pointers, of which the token's may be null.
    let (node, seg, token) = unsafe { (object::state(urma_ctx), *seg, token.as_ref()) };
    object::create(|| {
        let owner = match node.peer(Address::new(seg.ubva.eid, seg.ubva.uasid)) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => None,
            connected => Some(Arc::new(Target::whole(connected?))),
        };
        let (token_id, token) = (seg.token_id, token.map_or(0, |token| token.token));
        let answer = Arc::new(Answer::new());
        if let Some(neighbour) = owner.as_ref().and_then(|owner| owner.peer.neighbour()) {
            let (object, address) = (token_id, seg.ubva.va);
            let request = Message { object, address, token, ..Message::new(Kind::Import, 0) };
            neighbour.import(request, Arc::downgrade(&answer));
        }
        let (import, node) = (Some(Import { owner, answer, token_id, token }), node.clone());
        Ok((
            urma_target_seg_t { seg, urma_ctx, ..Default::default() },
            Segment {
                has_had_receives: false.into(),
                import,
                export: None,
                locally_writable: false,
                _token_id: None,
                node,
            },
        ))
    })
}

/// The [mapping](Window::mapping) of all of an imported segment, once its owner has answered.
///
/// # Safety
/// The handle must be live, and this device's.
pub(crate) unsafe fn mapping_of(handle: *mut urma_target_seg_t) -> Poll<Option<(usize, bool)>> {
    // SAFETY: the caller vouches for the handle.
    let (seg, segment) = unsafe { (&(*handle).seg, object::state(handle)) };
    let Some(import) = &segment.import else { return Poll::Ready(None) };
    let neighbour = || import.owner.as_ref()?.peer.neighbour();
    match import.answer.get() {
        Some(Ok(window)) if (window.span.start, window.span.len) == (seg.ubva.va, seg.len) => {
            Poll::Ready(window.mapping())
        }
        None if neighbour().is_some_and(|it| !it.is_gone()) => Poll::Pending,
        _ => Poll::Ready(None),
    }
}

/// Unregisters or unimports. After a failure the handle is still live, and no peer starts an access.
pub(super) unsafe extern "C" fn release_seg(handle: *mut urma_target_seg_t) -> urma_status_t {
    // SAFETY: the handle is live, and the caller gives it up.
    object::guard(FAIL, || unsafe {
        let segment = object::state(handle);
        segment.node.send_queues.forget_shortcuts();
        segment.node.send_queues.disown(handle.addr());
        segment.node.hub.disown(handle.addr());
        if segment.has_had_receives.load(Relaxed) {
            segment.node.targets.disown(handle);
        }
        if segment.export.as_ref().is_some_and(|export| !segment.node.exports.revoke(export)) {
            return libc::ETIMEDOUT;
        }
        if segment.import.is_some() {
            segment.node.send_queues.tidy();
        }
        object::destroy(handle)
    })
}

/// Whether a receive may store into `sge`. Unregistering its segment will take that back.
///
/// # Safety
/// `sge.tseg` must be null or live.
#[inline(always)]
pub(super) unsafe fn allows_receive(sge: &urma_sge_t) -> bool {
    // SAFETY: the caller vouches for the handle.
    unsafe {
        if !sge.tseg.is_null() && !object::state(sge.tseg).has_had_receives.load(Relaxed) {
            object::state(sge.tseg).has_had_receives.store(true, Relaxed);
        }
        allows_local(sge, true)
    }
}

/// Whether a request may read, or store into, the local bytes that `sge` names.
///
/// # Safety
/// `sge.tseg` must be null or live.
#[inline(always)]
pub(super) unsafe fn allows_local(sge: &urma_sge_t, store: bool) -> bool {
    if sge.tseg.is_null() {
        return sge.len == 0;
    }
    // SAFETY: the caller vouches for the handle.
    let (seg, state) = unsafe { (&(*sge.tseg).seg, object::state(sge.tseg)) };
    let rights = if store { state.locally_writable } else { state.import.is_none() };
    rights
        && Span { start: seg.ubva.va, len: seg.len }.offset_of(sge.addr, sge.len.into()).is_some()
}
