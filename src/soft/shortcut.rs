//! What a send queue's last WRITE proved about its handles, so that the next short ones need only
//! their bounds checked. That halves the instructions of a WRITE.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::request::{Request, order_write};
use crate::memory::{SHORT_COPY, copy_short};
use crate::sys::urma::{wr_flag::*, *};

/// Addresses that one segment covers.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub start: u64,
    pub len: u64,
}

impl Span {
    /// The offset of `len` bytes at `address`, if they are inside.
    #[inline(always)]
    pub fn offset_of(self, address: u64, len: u64) -> Option<u64> {
        let offset = address.wrapping_sub(self.start);
        (offset <= self.len && len <= self.len - offset).then_some(offset)
    }
}

/// The handles are only compared, never followed. Generations count from 1, so a default one never holds.
#[derive(Default)]
pub(super) struct Shortcut {
    /// It holds while the queue's generation is this. Releasing any handle starts a new one.
    pub generation: u64,
    target: usize,
    remote_handle: usize,
    remote: Span,
    mapped_at: usize,
    /// The address of a word that holds `key` while the segment is registered.
    registered: usize,
    key: u64,
    local_handle: usize,
    local: Span,
    max_inline: u32,
}

impl Shortcut {
    /// Learns from a WRITE that succeeded in `generation`.
    #[inline]
    pub fn learn(&mut self, request: &Request<'_>, generation: u64, max_inline: usize) {
        let Some((remote_handle, window)) = request.window() else { return };
        if self.generation != generation {
            self.local = Span::default();
        }
        if let ([only], 0) = (request.local, request.flags & INLINE)
            // SAFETY: the request's handles are live.
            && let Some(local) = unsafe { only.tseg.as_ref() }
        {
            self.local_handle = only.tseg.addr();
            self.local = Span { start: local.seg.ubva.va, len: local.seg.len };
        }
        (self.generation, self.target) = (generation, request.target_address());
        (self.remote_handle, self.remote, self.mapped_at) =
            (remote_handle, window.span, window.base);
        (self.registered, self.key) = (window.registered, window.key);
        self.max_inline = max_inline.min(SHORT_COPY) as u32;
    }

    /// Does `wr` if it is an unsignalled, short WRITE between the same handles.
    ///
    /// # Safety
    /// The generation must be current, and `wr` as `Request::new` requires.
    #[inline(always)]
    pub unsafe fn write(&self, wr: &urma_jfs_wr_t) -> bool {
        // SAFETY: the flags are plain bits, and the opcode says which form the request has. In this
        // generation the same handles mean the same mappings, and the ranges are checked.
        unsafe {
            let (flags, rw) = (wr.flag.value, &wr.__bindgen_anon_1.rw);
            if wr.opcode != urma_opcode::URMA_OPC_WRITE
                || flags & SIGNALLED != 0
                || wr.tjetty.addr() != self.target
            {
                return false;
            }
            if rw.src.num_sge != 1 || rw.dst.num_sge != 1 {
                return false;
            }
            let (from, to) = (&*rw.src.sge, &*rw.dst.sge);
            let len = from.len;
            let readable = if flags & INLINE != 0 {
                len <= self.max_inline
            } else {
                len as usize <= SHORT_COPY
                    && from.tseg.addr() == self.local_handle
                    && self.local.offset_of(from.addr, len.into()).is_some()
            };
            if !readable || to.tseg.addr() != self.remote_handle {
                return false;
            }
            let Some(offset) = self.remote.offset_of(to.addr, len.into()) else { return false };
            if (*std::ptr::with_exposed_provenance::<AtomicU64>(self.registered)).load(Relaxed)
                != self.key
            {
                return false;
            }
            let mapped = self.mapped_at + offset as usize;
            order_write(flags);
            copy_short(
                from.addr as *const u8,
                std::ptr::with_exposed_provenance_mut(mapped),
                len as usize,
            );
        }
        true
    }
}
