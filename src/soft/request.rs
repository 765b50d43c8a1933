//! One send request: checking it, keeping it for later, and moving its bytes.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::{
    Ordering::{Release, SeqCst},
    fence,
};

use super::device::*;
use super::object;
use super::peer::Target;
use super::segment::{Window, allows_local};
use crate::memory::copy;
use crate::sys::urma::{udma::*, wr_flag::*, *};

/// What a send queue accepts.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub sges: usize,
    pub inline: usize,
}

/// A view of a work request whose pointers are all valid.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub opcode: urma_opcode,
    pub flags: u32,
    pub user_ctx: u64,
    pub immediate: u64,
    pub len: u64,
    pub local: &'a [urma_sge_t],
    /// `None` for a SEND.
    remote: Option<&'a urma_sge_t>,
    target: *const urma_target_jetty_t,
}

/// # Safety
/// `list` must name `num_sge` entries that live for `'a`.
#[inline(always)]
pub(super) unsafe fn entries<'a>(list: &urma_sg_t) -> &'a [urma_sge_t] {
    if list.sge.is_null() {
        return &[];
    }
    // SAFETY: the caller vouches for the array.
    unsafe { slice::from_raw_parts(list.sge, list.num_sge as usize) }
}

/// Puts a strongly ordered request after the earlier ones' stores.
#[inline(always)]
pub(super) fn order_write(flags: u32) {
    if flags & PLACE_ORDER == urma_place_order::URMA_STRONG_ORDER.0 {
        fence(Release);
    }
}

impl<'a> Request<'a> {
    /// `None` if the queue must refuse it.
    ///
    /// # Safety
    /// The arrays and inline data of `wr` must live for `'a`; its handles and other memory, until
    /// it completes.
    #[inline(always)]
    pub unsafe fn new(wr: &'a urma_jfs_wr_t, limits: Limits) -> Option<Self> {
        // SAFETY: both forms are plain data, and the caller vouches for the opcode's pointers.
        let (flags, rw, send) =
            unsafe { (wr.flag.value, &wr.__bindgen_anon_1.rw, &wr.__bindgen_anon_1.send) };
        let (local, remote, immediate, max_sges, max_inline) = match wr.opcode {
            urma_opcode::URMA_OPC_WRITE => (&rw.src, Some(&rw.dst), 0, MAX_SEND_SGE, MAX_INLINE),
            urma_opcode::URMA_OPC_WRITE_IMM => {
                (&rw.src, Some(&rw.dst), rw.notify_data, MAX_WRITE_IMM_SGE, MAX_WRITE_IMM_INLINE)
            }
            urma_opcode::URMA_OPC_READ if flags & INLINE == 0 => {
                (&rw.dst, Some(&rw.src), 0, MAX_READ_SGE, 0)
            }
            urma_opcode::URMA_OPC_SEND | urma_opcode::URMA_OPC_SEND_IMM => {
                (&send.src, None, send.imm_data, MAX_SEND_SGE, MAX_INLINE)
            }
            _ => return None,
        };
        // SAFETY: the caller vouches for the arrays.
        let (local, remote) = unsafe { (entries(local), remote.map(|list| entries(list))) };
        let remote = match remote {
            Some([only]) if !only.tseg.is_null() => Some(only),
            Some(_) => return None,
            None => None,
        };
        let len = match local {
            [only] => only.len.into(),
            _ if local.len() > limits.sges.min(max_sges) => return None,
            _ => local.iter().map(|sge| u64::from(sge.len)).sum(),
        };
        let too_long = flags & INLINE != 0 && len > limits.inline.min(max_inline) as u64;
        let (opcode, user_ctx, target) = (wr.opcode, wr.user_ctx, wr.tjetty);
        (!too_long && !target.is_null()).then_some(Self {
            opcode,
            flags,
            user_ctx,
            immediate,
            len,
            local,
            remote,
            target,
        })
    }

    #[inline(always)]
    pub fn target(&self) -> &'a Arc<Target> {
        // SAFETY: `new` was promised a live handle.
        unsafe { &object::state(self.target).0 }
    }

    pub fn target_address(&self) -> usize {
        self.target.addr()
    }

    /// The address of its remote segment's handle, and that segment's window.
    pub fn window(&self) -> Option<(usize, &'a Window)> {
        let handle = self.remote?.tseg;
        // SAFETY: `new` was promised a live handle.
        Some((handle.addr(), unsafe { object::state(handle) }.resolve()?.ok()?))
    }

    /// How the receiver sees it, or `None` if it uses no receive.
    #[inline(always)]
    pub fn arrives_as(&self) -> Option<urma_cr_opcode> {
        match self.opcode {
            urma_opcode::URMA_OPC_SEND => Some(urma_cr_opcode::URMA_CR_OPC_SEND),
            urma_opcode::URMA_OPC_SEND_IMM => Some(urma_cr_opcode::URMA_CR_OPC_SEND_WITH_IMM),
            urma_opcode::URMA_OPC_WRITE_IMM => Some(urma_cr_opcode::URMA_CR_OPC_WRITE_WITH_IMM),
            _ => None,
        }
    }

    /// Checks the local side, and does a WRITE or READ. `None` if its segment is not mapped yet.
    #[inline(always)]
    pub fn transfer(&self) -> Option<urma_cr_status> {
        let read = self.opcode == urma_opcode::URMA_OPC_READ;
        if self.len > if self.remote.is_some() { MAX_TRANSFER } else { MAX_MESSAGE }.into() {
            return Some(urma_cr_status::URMA_CR_LOC_LEN_ERR);
        }
        // SAFETY: `new` was promised live handles.
        let allowed = |sge| unsafe { allows_local(sge, read) };
        if self.flags & INLINE == 0 && !self.local.iter().all(allowed) {
            return Some(urma_cr_status::URMA_CR_LOC_ACCESS_ERR);
        }
        let peer = &self.target().peer;
        if peer.is_gone() {
            return Some(urma_cr_status::URMA_CR_ACK_TIMEOUT_ERR);
        }
        let Some(remote) = self.remote else { return Some(urma_cr_status::URMA_CR_SUCCESS) };
        let denied = Some(urma_cr_status::URMA_CR_REM_ACCESS_ABORT_ERR);
        // SAFETY: `new` was promised a live handle.
        let window = match unsafe { object::state(remote.tseg) }.resolve()? {
            Ok(window) if Arc::ptr_eq(&window.peer, peer) => window,
            Ok(_) => return denied,
            Err(status) => return Some(status),
        };
        let Some(mapped) = window.locate(remote.addr, self.len, !read) else { return denied };
        if !read {
            order_write(self.flags);
        } else if self.flags & PLACE_ORDER == urma_place_order::URMA_STRONG_ORDER.0 {
            fence(SeqCst);
        }
        // SAFETY: the window holds `len` bytes there, and the local ranges were checked or inline.
        unsafe {
            if read {
                scatter(mapped, self.len as usize, self.local)
            } else {
                gather(self.local, mapped)
            }
        }
        Some(urma_cr_status::URMA_CR_SUCCESS)
    }
}

/// # Safety
/// The entries must be readable, and `to` must have room for all of them.
#[inline(always)]
pub(super) unsafe fn gather(from: &[urma_sge_t], mut to: *mut u8) {
    for sge in from {
        // SAFETY: the caller vouches for both sides.
        unsafe {
            copy(sge.addr as *const u8, to, sge.len as usize);
            to = to.add(sge.len as usize);
        }
    }
}

/// # Safety
/// `from` must have `len` readable bytes, and the entries must be writable.
#[inline(always)]
pub(super) unsafe fn scatter(mut from: *const u8, mut len: usize, to: &[urma_sge_t]) {
    for sge in to {
        let part = len.min(sge.len as usize);
        // SAFETY: the caller vouches for both sides.
        unsafe {
            copy(from, sge.addr as *mut u8, part);
            from = from.add(part);
        }
        len -= part;
    }
}

/// A request that outlives its post call, with its own copy of the arrays and inline data.
pub(super) struct Stored {
    request: Request<'static>,
    local: [urma_sge_t; MAX_SEND_SGE],
    local_count: usize,
    remote: Option<urma_sge_t>,
    inline: [u8; MAX_INLINE],
}

// SAFETY: URMA's handles and registered memory may be used from any thread.
unsafe impl Send for Stored {}

impl Stored {
    pub fn new(request: &Request<'_>) -> Self {
        let mut stored = Self {
            request: Request { local: &[], remote: None, ..*request },
            local: Default::default(),
            local_count: request.local.len(),
            remote: request.remote.copied(),
            inline: [0; MAX_INLINE],
        };
        stored.local[..stored.local_count].copy_from_slice(request.local);
        if request.flags & INLINE != 0 {
            // SAFETY: the data is valid during the post, and no longer than `MAX_INLINE`.
            unsafe { gather(request.local, stored.inline.as_mut_ptr()) };
        }
        stored
    }

    pub fn request(&mut self) -> Request<'_> {
        if self.request.flags & INLINE != 0 {
            self.local[0].addr = self.inline.as_ptr() as u64;
            self.local[0].len = self.request.len as u32;
            self.local_count = 1;
        }
        let local = &self.local[..self.local_count];
        Request { local, remote: self.remote.as_ref(), ..self.request }
    }
}
