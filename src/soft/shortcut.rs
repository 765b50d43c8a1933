//! What a send queue's last WRITE and last READ proved about their handles, so that the next short
//! ones need only their bounds checked. That halves the instructions of a request.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

use super::request::{Request, order_write};
use super::window::Window;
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

/// The handles are only compared, never followed. A default one fits no request.
#[derive(Default)]
struct Shortcut {
    target: usize,
    remote_handle: usize,
    remote: Span,
    mapped_at: usize,
    /// The address of a word that holds `serial` while the segment is registered.
    registered: usize,
    serial: u64,
    local_handle: usize,
    local: Span,
}

impl Shortcut {
    /// Where `len` bytes of `remote` are mapped.
    #[inline(always)]
    fn locate(&self, wr: &urma_jfs_wr_t, remote: &urma_sge_t, len: u32) -> Option<*mut u8> {
        if wr.tjetty.addr() != self.target || remote.tseg.addr() != self.remote_handle {
            return None;
        }
        let offset = self.remote.offset_of(remote.addr, len.into())?;
        Some(std::ptr::with_exposed_provenance_mut(self.mapped_at + offset as usize))
    }

    #[inline(always)]
    fn covers(&self, local: &urma_sge_t) -> bool {
        local.len as usize <= SHORT_COPY
            && local.tseg.addr() == self.local_handle
            && self.local.offset_of(local.addr, local.len.into()).is_some()
    }

    /// # Safety
    /// It must have been learnt in this generation.
    #[inline(always)]
    unsafe fn is_registered(&self) -> bool {
        // SAFETY: in this generation the window, and so its table, is still mapped.
        unsafe { &*std::ptr::with_exposed_provenance::<AtomicU64>(self.registered) }.load(Relaxed)
            == self.serial
    }
}

#[derive(Default)]
pub(super) struct Shortcuts {
    /// They hold while the queue's generation is this, which 0 never is. Releasing any handle
    /// starts a new one.
    pub generation: u64,
    max_inline: u32,
    write: Shortcut,
    read: Shortcut,
}

impl Shortcuts {
    /// Learns from a WRITE or READ that succeeded in `generation`.
    #[inline]
    pub fn learn(
        &mut self,
        wr: &urma_jfs_wr_t,
        request: &Request<'_>,
        window: &Window,
        generation: u64,
        max_inline: usize,
    ) {
        let Some(mapped_at) = window.plain_base(request) else { return };
        if self.generation != generation {
            // No handle has an odd address.
            let none = || Shortcut { remote_handle: 1, local_handle: 1, ..Shortcut::default() };
            let max_inline = max_inline.min(SHORT_COPY) as u32;
            *self = Self { generation, max_inline, write: none(), read: none() };
        }
        let is_read = request.opcode == urma_opcode::URMA_OPC_READ;
        let shortcut = if is_read { &mut self.read } else { &mut self.write };
        if let ([only], 0) = (request.local, request.flags & INLINE)
            // SAFETY: the request's handles are live.
            && let Some(local) = unsafe { only.tseg.as_ref() }
        {
            shortcut.local_handle = only.tseg.addr();
            shortcut.local = Span { start: local.seg.ubva.va, len: local.seg.len };
        }
        (shortcut.target, shortcut.remote_handle) = (wr.tjetty.addr(), request.remote_handle());
        (shortcut.remote, shortcut.mapped_at) = (window.span, mapped_at);
        (shortcut.registered, shortcut.serial) = (window.registered, window.serial);
    }

    /// Does `wr` if it is a short WRITE or READ between the same handles, and returns its length.
    ///
    /// # Safety
    /// The generation must be current, and `wr` as `Request::new` requires.
    #[inline(always)]
    pub unsafe fn take(&self, wr: &urma_jfs_wr_t) -> Option<u32> {
        // SAFETY: the flags are plain bits, and the opcode says which form the request has. In this
        // generation the same handles mean the same mappings, and the ranges are checked.
        unsafe {
            let (flags, rw) = (wr.flag.value, &wr.__bindgen_anon_1.rw);
            let is_write = wr.opcode == urma_opcode::URMA_OPC_WRITE;
            if !(is_write || wr.opcode == urma_opcode::URMA_OPC_READ) {
                return None;
            }
            if rw.src.num_sge != 1 || rw.dst.num_sge != 1 {
                return None;
            }
            let (from, to) = (&*rw.src.sge, &*rw.dst.sge);
            if is_write {
                let readable = if flags & INLINE != 0 {
                    from.len <= self.max_inline
                } else {
                    self.write.covers(from)
                };
                if !readable {
                    return None;
                }
                let (len, mapped) = (from.len, self.write.locate(wr, to, from.len)?);
                if !self.write.is_registered() {
                    return None;
                }
                order_write(flags);
                copy_short(from.addr as *const u8, mapped, len as usize);
                return Some(len);
            }
            let is_plain = flags & (INLINE | urma_place_order::URMA_STRONG_ORDER.0) == 0;
            let (len, mapped) = (to.len, self.read.locate(wr, from, to.len)?);
            if !is_plain || !self.read.covers(to) || !self.read.is_registered() {
                return None;
            }
            copy_short(mapped, to.addr as *mut u8, len as usize);
            // As in `Window::transfer`.
            fence(Acquire);
            self.read.is_registered().then_some(len)
        }
    }
}
