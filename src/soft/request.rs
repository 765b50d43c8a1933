//! One send request: checking it, keeping it for later, and moving its bytes.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use super::device::*;
use super::neighbour::Neighbour;
use super::object;
use super::segment::{Import, allows_local};
use super::status::{DENIED, NO_ANSWER};
use super::target::Target;
use super::window::Window;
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
    /// For an atomic, the value to add or swap in.
    pub immediate: u64,
    pub compare: u64,
    pub len: u64,
    pub local: &'a [urma_sge_t],
    /// `None` for a SEND.
    remote: Option<&'a urma_sge_t>,
    target: *const urma_target_jetty_t,
}

/// The way that a request goes.
#[derive(Clone, Copy)]
pub(super) enum Plan<'a> {
    Fail(urma_cr_status),
    /// The owner of its segment has not answered the import yet.
    Unanswered,
    Direct(&'a Window),
    /// With the window for a WRITE's bytes.
    Channel(&'a Arc<Neighbour>, Option<&'a Window>),
    Stream,
}

/// How the receiver sees a request, or `None` if it uses no receive.
#[inline(always)]
pub(super) fn arrives_as(opcode: urma_opcode) -> Option<urma_cr_opcode> {
    match opcode {
        urma_opcode::URMA_OPC_SEND => Some(urma_cr_opcode::URMA_CR_OPC_SEND),
        urma_opcode::URMA_OPC_SEND_IMM => Some(urma_cr_opcode::URMA_CR_OPC_SEND_WITH_IMM),
        urma_opcode::URMA_OPC_WRITE_IMM => Some(urma_cr_opcode::URMA_CR_OPC_WRITE_WITH_IMM),
        _ => None,
    }
}

/// What a request needs of its remote segment, or `None` if it has none.
#[inline(always)]
pub(super) fn right_for(opcode: urma_opcode) -> Option<u32> {
    match opcode {
        urma_opcode::URMA_OPC_READ => Some(URMA_ACCESS_READ),
        urma_opcode::URMA_OPC_WRITE | urma_opcode::URMA_OPC_WRITE_IMM => Some(URMA_ACCESS_WRITE),
        urma_opcode::URMA_OPC_CAS | urma_opcode::URMA_OPC_FADD => {
            Some(URMA_ACCESS_WRITE | URMA_ACCESS_ATOMIC)
        }
        _ => None,
    }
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
    pub unsafe fn new(
        wr: &'a urma_jfs_wr_t,
        target: *const urma_target_jetty_t,
        limits: Limits,
    ) -> Option<Self> {
        let form = &wr.__bindgen_anon_1;
        // SAFETY: the forms are plain data, and the caller vouches for the opcode's pointers.
        let (flags, rw, send) = unsafe { (wr.flag.value, &form.rw, &form.send) };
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
            urma_opcode::URMA_OPC_CAS | urma_opcode::URMA_OPC_FADD => {
                // SAFETY: the caller vouches for the request.
                return unsafe { Self::atomic(wr, target) };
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
        let (opcode, user_ctx) = (wr.opcode, wr.user_ctx);
        (!too_long && !target.is_null()).then_some(Self {
            opcode,
            flags,
            user_ctx,
            immediate,
            compare: 0,
            len,
            local,
            remote,
            target,
        })
    }

    /// # Safety
    /// As for [`new`](Self::new).
    unsafe fn atomic(wr: &'a urma_jfs_wr_t, target: *const urma_target_jetty_t) -> Option<Self> {
        let (opcode, user_ctx, form) = (wr.opcode, wr.user_ctx, &wr.__bindgen_anon_1);
        // SAFETY: the opcode says which form it has, and the caller vouches for the pointers. The
        // two forms start alike.
        unsafe {
            let (local, remote) = (form.cas.src.as_ref()?, form.cas.dst.as_ref()?);
            let (immediate, compare) = match opcode {
                urma_opcode::URMA_OPC_CAS => {
                    (form.cas.__bindgen_anon_2.swap_data, form.cas.__bindgen_anon_1.cmp_data)
                }
                _ => (form.faa.__bindgen_anon_1.operand, 0),
            };
            (matches!(local.len, 4 | 8) && !remote.tseg.is_null() && !target.is_null()).then_some(
                Self {
                    opcode,
                    flags: wr.flag.value & !INLINE,
                    user_ctx,
                    immediate,
                    compare,
                    len: local.len.into(),
                    local: slice::from_ref(local),
                    remote: Some(remote),
                    target,
                },
            )
        }
    }

    #[inline(always)]
    pub fn target(&self) -> &'a Arc<Target> {
        // SAFETY: `new` was promised a live handle.
        let named = unsafe { &object::state(self.target).0 };
        if named.is_unlocated && self.arrives_as().is_none() {
            return self.import().and_then(|import| import.owner.as_ref()).unwrap_or(named);
        }
        named
    }

    #[inline(always)]
    fn import(&self) -> Option<&'a Import> {
        // SAFETY: `new` was promised a live handle.
        unsafe { object::state(self.remote?.tseg) }.import.as_ref()
    }

    /// The address of its remote segment's handle.
    pub fn remote_handle(&self) -> usize {
        self.remote.map_or(0, |remote| remote.tseg.addr())
    }

    /// Its remote address, token id and token.
    #[inline(always)]
    pub fn remote_key(&self) -> (u64, u32, u32) {
        self.remote
            .zip(self.import())
            .map_or((0, 0, 0), |(sge, it)| (sge.addr, it.token_id, it.token))
    }

    #[inline(always)]
    pub fn arrives_as(&self) -> Option<urma_cr_opcode> {
        arrives_as(self.opcode)
    }

    #[inline(always)]
    pub fn right(&self) -> u32 {
        right_for(self.opcode).unwrap_or_default()
    }

    #[inline(always)]
    pub fn is_atomic(&self) -> bool {
        matches!(self.opcode, urma_opcode::URMA_OPC_CAS | urma_opcode::URMA_OPC_FADD)
    }

    /// Whether it stores into its local pieces.
    #[inline(always)]
    pub fn fetches(&self) -> bool {
        self.opcode == urma_opcode::URMA_OPC_READ || self.is_atomic()
    }

    #[inline(always)]
    pub fn is_strong(&self) -> bool {
        self.flags & PLACE_ORDER == urma_place_order::URMA_STRONG_ORDER.0
    }

    pub fn is_ordered(&self) -> bool {
        self.is_strong() || self.flags & FENCE != 0
    }

    pub fn operands(&self) -> Operands {
        let compare = (self.opcode == urma_opcode::URMA_OPC_CAS).then_some(self.compare);
        Operands { value: self.immediate, compare }
    }

    #[inline(always)]
    pub fn is_allowed_locally(&self) -> bool {
        // SAFETY: `new` was promised live handles.
        let allowed = |sge| unsafe { allows_local(sge, self.fetches()) };
        self.flags & INLINE != 0 || self.local.iter().all(allowed)
    }

    /// Checks the local side, and finds the way.
    #[inline(always)]
    pub fn plan(&self) -> Plan<'a> {
        if self.len > if self.remote.is_some() { MAX_TRANSFER } else { MAX_MESSAGE }.into() {
            return Plan::Fail(urma_cr_status::URMA_CR_LOC_LEN_ERR);
        }
        if !self.is_allowed_locally() {
            return Plan::Fail(urma_cr_status::URMA_CR_LOC_ACCESS_ERR);
        }
        let peer = &self.target().peer;
        let neighbour = peer.neighbour();
        if neighbour.is_some_and(|neighbour| neighbour.is_gone()) {
            return Plan::Fail(NO_ANSWER);
        }
        if self.remote.is_none() {
            return neighbour.map_or(Plan::Stream, |neighbour| Plan::Channel(neighbour, None));
        }
        let Some(import) = self.import() else { return Plan::Fail(DENIED) };
        match &import.owner {
            Some(owner) if Arc::ptr_eq(&owner.peer, peer) => {}
            Some(_) => return Plan::Fail(DENIED),
            None => return Plan::Fail(NO_ANSWER),
        }
        let Some(neighbour) = neighbour else { return Plan::Stream };
        match import.answer.get() {
            None => Plan::Unanswered,
            Some(Err(status)) => Plan::Fail(*status),
            Some(Ok(window)) if window.needs_owner(self) => Plan::Stream,
            Some(Ok(window)) if self.arrives_as().is_some() => {
                Plan::Channel(neighbour, Some(window))
            }
            Some(Ok(window)) => Plan::Direct(window),
        }
    }

    /// [`Window::transfer`], through the window of its plan.
    #[inline(always)]
    pub fn transfer(&self, window: &Window) -> Option<urma_cr_status> {
        window.transfer(self, self.remote?.addr)
    }
}

/// A compare-and-swap, or without `compare` a fetch-and-add.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    pub value: u64,
    pub compare: Option<u64>,
}

/// Returns the old value in the first `width` bytes, or `None` if the word is not aligned.
///
/// # Safety
/// `width` must be 4 or 8, and `word` must have that many writable bytes.
pub(super) unsafe fn apply_atomic(
    word: *mut u8,
    width: usize,
    operands: Operands,
) -> Option<[u8; 8]> {
    macro_rules! apply {
        ($atomic:ty) => {{
            // SAFETY: the word is aligned, and the caller vouches for the rest.
            let word = unsafe { <$atomic>::from_ptr(word.cast()) };
            match operands.compare {
                Some(old) => word
                    .compare_exchange(old as _, operands.value as _, SeqCst, SeqCst)
                    .unwrap_or_else(|it| it),
                None => word.fetch_add(operands.value as _, SeqCst),
            }
        }};
    }
    let old = || if width == 4 { apply!(AtomicU32).into() } else { apply!(AtomicU64) };
    word.addr().is_multiple_of(width).then(|| u64::to_le_bytes(old()))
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
    /// Set once a handle that it names has gone. Its handles must not be followed then.
    pub failure: Option<urma_cr_status>,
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
            failure: None,
        };
        stored.local[..stored.local_count].copy_from_slice(request.local);
        if request.flags & INLINE != 0 {
            // SAFETY: the data is valid during the post, and no longer than `MAX_INLINE`.
            unsafe { gather(request.local, stored.inline.as_mut_ptr()) };
        }
        stored
    }

    /// Fails it if it names the handle at `address`, which is about to be freed.
    pub fn disown(&mut self, address: usize) {
        let names = |sge: &urma_sge_t| sge.tseg.addr() == address;
        if self.request.flags & INLINE == 0 && self.local[..self.local_count].iter().any(names) {
            self.failure = Some(urma_cr_status::URMA_CR_LOC_ACCESS_ERR);
        } else if self.request.target.addr() == address || self.remote.iter().any(names) {
            self.failure = Some(urma_cr_status::URMA_CR_LOC_OPERATION_ERR);
        }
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
