//! The segment of another context on this host, as seen from here.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use super::device::MAX_SEND_SGE;
use super::neighbour::Neighbour;
use super::pins;
use super::request::{Request, apply_atomic, gather, order_write, scatter};
use super::shortcut::Span;
use super::status::{DENIED, MISALIGNED, NO_ANSWER, OK};
use super::wire::{self, Message};
use crate::memory::Mapping;
use crate::sys::urma::*;

pub(super) struct Window {
    neighbour: Arc<Neighbour>,
    /// The owner's addresses.
    pub span: Span,
    access: u32,
    /// `None` for memory that wharfage did not allocate.
    mapping: Option<Mapping>,
    /// The address of the word in the table that holds `serial` while the segment is registered.
    pub registered: usize,
    pub serial: u64,
    slot: u32,
    table: Arc<Mapping>,
    pins: Option<Arc<Mapping>>,
    landmark: u64,
}

impl Window {
    pub fn new(grant: &Message, files: &[OwnedFd], neighbour: Arc<Neighbour>) -> io::Result<Self> {
        if grant.slot >= pins::SLOTS || grant.registration == 0 {
            return Err(wire::garbage());
        }
        // The kernel drops descriptors for which this process has no room.
        let mut files = files.iter().map(AsFd::as_fd);
        let mut file = || files.next().ok_or_else(|| io::Error::from_raw_os_error(libc::EMFILE));
        let table = neighbour.table(file()?)?;
        let writable = grant.access & URMA_ACCESS_WRITE != 0;
        let mapping = (grant.is_mapped != 0)
            .then(|| Mapping::new(file()?, grant.len as usize, writable))
            .transpose()?;
        let pins = (grant.is_pinned != 0).then(|| neighbour.pins(file()?)).transpose()?;
        Ok(Self {
            neighbour,
            span: Span { start: grant.address, len: grant.len },
            access: grant.access,
            mapping,
            registered: table.word(pins::word_of(grant.slot)).as_ptr().expose_provenance(),
            serial: grant.registration,
            slot: grant.slot,
            table,
            pins,
            landmark: grant.landmark,
        })
    }

    /// Where it is mapped, if `request` needs no more than a copy.
    #[inline]
    pub fn plain_base(&self, request: &Request<'_>) -> Option<usize> {
        let plain = self.pins.is_none() || request.opcode == urma_opcode::URMA_OPC_READ;
        self.mapping.as_ref().filter(|_| plain).map(|it| it.base().expose_provenance())
    }

    /// Where it is mapped while it is registered, and whether plain stores may write it.
    pub fn mapping(&self) -> Option<(usize, bool)> {
        let mapping = self.mapping.as_ref().filter(|_| self.is_registered())?;
        let is_writable = self.access & URMA_ACCESS_WRITE != 0 && self.pins.is_none();
        Some((mapping.base().expose_provenance(), is_writable))
    }

    /// Whether only the owner's service thread can do `request`.
    #[inline(always)]
    pub fn needs_owner(&self, request: &Request<'_>) -> bool {
        self.mapping.is_none() && (request.is_atomic() || self.neighbour.reachable_pid().is_none())
    }

    #[inline(always)]
    fn is_registered(&self) -> bool {
        let word = std::ptr::with_exposed_provenance::<AtomicU64>(self.registered);
        // SAFETY: the word is in the table, which `self` keeps mapped.
        unsafe { &*word }.load(Relaxed) == self.serial
    }

    /// Does a request whose local side was checked. `None`, with nothing done, if it turns out to
    /// [need the owner](Self::needs_owner).
    #[inline(always)]
    pub fn transfer(&self, request: &Request<'_>, address: u64) -> Option<urma_cr_status> {
        let right = request.right();
        let Some(offset) = self.span.offset_of(address, request.len) else { return Some(DENIED) };
        if self.access & right != right || !self.is_registered() {
            return Some(DENIED);
        }
        if right == URMA_ACCESS_READ {
            if request.is_strong() {
                fence(SeqCst);
            }
            let status = self.reach(request, offset);
            // Readers hold nobody up. They find out afterwards that the bytes may be another's.
            fence(Acquire);
            return if self.is_registered() { status } else { Some(DENIED) };
        }
        order_write(request.flags);
        match &self.pins {
            None => self.reach(request, offset),
            Some(pins) => self.reach_pinned(pins, request, offset),
        }
    }

    #[inline(never)]
    fn reach_pinned(
        &self,
        pins: &Mapping,
        request: &Request<'_>,
        offset: u64,
    ) -> Option<urma_cr_status> {
        pins::pinned((&*self.table, pins), self.slot, self.serial, || self.reach(request, offset))
            .unwrap_or(Some(DENIED))
    }

    #[inline(always)]
    fn reach(&self, request: &Request<'_>, offset: u64) -> Option<urma_cr_status> {
        let Some(mapping) = &self.mapping else {
            return self.through_kernel(request, self.span.start.wrapping_add(offset));
        };
        let len = request.len as usize;
        // SAFETY: `transfer` has checked that the mapping holds `len` bytes at `offset`, with the
        // right that is needed: atomics need WRITE too. The local side was checked.
        unsafe {
            let mapped = mapping.base().add(offset as usize);
            if request.opcode == urma_opcode::URMA_OPC_READ {
                scatter(mapped, len, request.local);
            } else if request.is_atomic() {
                let Some(old) = apply_atomic(mapped, len, request.operands()) else {
                    return Some(MISALIGNED);
                };
                scatter(old.as_ptr(), len, request.local);
            } else {
                gather(request.local, mapped);
            }
        }
        Some(OK)
    }

    #[inline(never)]
    fn through_kernel(&self, request: &Request<'_>, address: u64) -> Option<urma_cr_status> {
        let pid = self.neighbour.reachable_pid().filter(|_| !request.is_atomic())?;
        let read = request.opcode == urma_opcode::URMA_OPC_READ;
        let piece = |address: u64, len: u64| libc::iovec {
            iov_base: std::ptr::with_exposed_provenance_mut(address as usize),
            iov_len: len as usize,
        };
        let mut scratch = 0_u8;
        let mut local = [piece((&raw mut scratch).expose_provenance() as u64, 1); MAX_SEND_SGE + 1];
        for (to, sge) in local[1..].iter_mut().zip(request.local) {
            *to = piece(sge.addr, sge.len.into());
        }
        // Programs wait for the last byte of a WRITE, so its last word goes on its own.
        let body = if read || request.len <= 8 { request.len } else { request.len - 8 };
        let tail = piece(address.wrapping_add(body), request.len - body);
        let remote = [piece(self.landmark, 1), piece(address, body), tail];
        let call = if read { libc::process_vm_readv } else { libc::process_vm_writev };
        let pieces = request.local.len() as u64 + 1;
        // SAFETY: the local pieces were checked, and the kernel checks the remote ones.
        let moved = unsafe { call(pid, local.as_ptr(), pieces, remote.as_ptr(), 3, 0) };
        if moved >= 0 {
            return Some(if moved as u64 == request.len + 1 { OK } else { DENIED });
        }
        let error = io::Error::last_os_error();
        if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::EFAULT)) {
            return Some(NO_ANSWER);
        }
        tracing::debug!(%error, "process_vm_* is refused; the peer's service thread will copy");
        self.neighbour.forbid_process_vm();
        None
    }
}
