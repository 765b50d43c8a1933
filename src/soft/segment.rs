//! Segments: the ones that a context offers, and its mappings of other contexts'.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use super::node::Node;
use super::object::{self, Handle, require};
use super::peer::{Expected, Peer};
use super::shortcut::Span;
use super::wire::{self, Kind, Message};
use crate::memory::{self, Mapping, Memory};
use crate::sync::{Socket, lock};
use crate::sys::urma::*;

const TABLE_SLOTS: u32 = 65_536;
pub(super) const TABLE_LEN: usize = TABLE_SLOTS as usize * 8;

struct Export {
    file: Arc<OwnedFd>,
    token: Option<u32>,
    grant: Message,
}

#[derive(Default)]
struct Registry {
    by_key: HashMap<u32, Export>,
    free_slots: Vec<u32>,
}

/// The segments that peers may import. A table that peers can only read holds the key of each, so
/// that they see a revocation without a message.
pub(super) struct Exports {
    table_file: OwnedFd,
    table: Mapping,
    registry: Mutex<Registry>,
}

impl Exports {
    pub fn new() -> io::Result<Self> {
        let (table_file, table) = memory::create(TABLE_LEN)?;
        memory::forbid_new_writers(table_file.as_fd())?;
        Ok(Self { table_file, table, registry: Mutex::default() })
    }

    fn add(&self, mut export: Export) -> io::Result<()> {
        let mut registry = lock(&self.registry);
        let slot = registry.free_slots.pop().unwrap_or(registry.by_key.len() as u32);
        if slot >= TABLE_SLOTS {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        export.grant.slot = slot;
        self.table.word(slot as usize * 8).store(export.grant.object.into(), SeqCst);
        registry.by_key.insert(export.grant.object, export);
        Ok(())
    }

    fn revoke(&self, key: u32) {
        let mut registry = lock(&self.registry);
        if let Some(Export { grant, .. }) = registry.by_key.remove(&key) {
            self.table.word(grant.slot as usize * 8).store(0, SeqCst);
            registry.free_slots.push(grant.slot);
        }
    }

    pub fn answer(&self, request: &Message, socket: &Socket) {
        let serial = request.serial;
        match lock(&self.registry).by_key.get(&request.object) {
            Some(export) if export.token.is_none_or(|token| token == request.token) => {
                let files = [export.file.as_fd(), self.table_file.as_fd()];
                Message { serial, ..export.grant }.send(socket, &files);
            }
            _ => Message::new(Kind::Denied, serial).send(socket, &[]),
        }
    }
}

/// A peer's segment, mapped here.
pub(super) struct Window {
    pub peer: Arc<Peer>,
    /// The owner's addresses, and where the first is here.
    pub span: Span,
    pub base: usize,
    writable: bool,
    /// The address of the word in the table that holds `key` while the segment is registered.
    pub registered: usize,
    pub key: u64,
    _mapping: Mapping,
    _table: Arc<Mapping>,
}

impl Window {
    pub fn new(
        grant: &Message,
        file: BorrowedFd<'_>,
        peer: Arc<Peer>,
        table: Arc<Mapping>,
    ) -> io::Result<Self> {
        if grant.slot >= TABLE_SLOTS {
            return Err(wire::garbage());
        }
        let writable = grant.writable != 0;
        let mapping = Mapping::new(file, grant.len as usize, writable)?;
        Ok(Self {
            peer,
            base: mapping.base().expose_provenance(),
            span: Span { start: grant.address, len: grant.len },
            writable,
            key: grant.object.into(),
            registered: table.word(grant.slot as usize * 8).as_ptr().expose_provenance(),
            _mapping: mapping,
            _table: table,
        })
    }

    /// Where the peer's `len` bytes at `address` are, if this access is allowed.
    #[inline(always)]
    pub fn locate(&self, address: u64, len: u64, write: bool) -> Option<*mut u8> {
        let offset = self.span.offset_of(address, len)?;
        let word = std::ptr::with_exposed_provenance::<AtomicU64>(self.registered);
        // SAFETY: the word is in the table, which `self` keeps mapped.
        let registered = unsafe { &*word }.load(Relaxed) == self.key;
        (registered && (self.writable || !write))
            .then(|| std::ptr::with_exposed_provenance_mut(self.base + offset as usize))
    }
}

/// The owner's answer to an import. As on hardware, a bad descriptor shows only in completions.
pub(super) type Import = OnceLock<Result<Window, urma_cr_status>>;

pub(super) struct Segment {
    /// `None` for a local segment. The connection, if there is one, is kept for the answer.
    import: Option<(Arc<Import>, Option<Arc<Peer>>)>,
    /// Whether requests may store into it locally. udma maps a READ-only segment read-only.
    locally_writable: bool,
    node: Arc<Node>,
}

impl Segment {
    /// Its window, or why it has none. `None` until the owner has answered.
    #[inline]
    pub fn resolve(&self) -> Option<Result<&Window, urma_cr_status>> {
        let Some((import, peer)) = &self.import else {
            return Some(Err(urma_cr_status::URMA_CR_REM_ACCESS_ABORT_ERR));
        };
        match import.get() {
            Some(Ok(window)) => Some(Ok(window)),
            Some(Err(status)) => Some(Err(*status)),
            None if peer.as_ref().is_some_and(|peer| !peer.is_gone()) => None,
            None => Some(Err(urma_cr_status::URMA_CR_ACK_TIMEOUT_ERR)),
        }
    }
}

impl Handle for urma_target_seg_t {
    type State = Segment;
}

pub(super) unsafe extern "C" fn register_seg(
    urma_ctx: *mut urma_context_t,
    config: *mut urma_seg_cfg_t,
) -> *mut urma_target_seg_t {
    const READ_WRITE: u32 = URMA_ACCESS_READ | URMA_ACCESS_WRITE;
    // SAFETY: URMA requires valid pointers, and the flags are plain bits.
    let (node, config, flags) = unsafe { (object::state(urma_ctx), *config, (*config).flag.bs) };
    object::create(|| {
        let access = flags.access();
        let valid =
            [URMA_ACCESS_LOCAL_ONLY, URMA_ACCESS_READ, READ_WRITE, READ_WRITE | URMA_ACCESS_ATOMIC];
        require(valid.contains(&access) && flags.token_policy() <= URMA_TOKEN_PLAIN_TEXT)?;
        require(config.va != 0 && config.len != 0)?;
        let key = node.new_id().id;
        if access != URMA_ACCESS_LOCAL_ONLY {
            let file = Memory::file_of(config.va as usize, config.len as usize)
                .ok_or_else(|| io::Error::from_raw_os_error(libc::EOPNOTSUPP))?;
            if access == URMA_ACCESS_READ {
                memory::forbid_new_writers(file.as_fd())?;
            }
            let grant = Message {
                object: key,
                address: config.va,
                len: config.len,
                writable: access & URMA_ACCESS_WRITE,
                ..Message::new(Kind::Granted, 0)
            };
            let token = (flags.token_policy() != 0).then_some(config.token_value.token);
            node.exports.add(Export { file, token, grant })?;
        }
        let mut attr = urma_seg_attr__bindgen_ty_1::default();
        attr.set_access(access);
        attr.set_token_policy(flags.token_policy());
        let ubva = urma_ubva_t { eid: super::device::EID, uasid: node.uasid, va: config.va };
        let attr = urma_seg_attr_t { bs: attr };
        let seg = urma_seg_t { ubva, len: config.len, attr, token_id: key };
        let user_ctx = config.user_ctx;
        let locally_writable = access != URMA_ACCESS_READ;
        Ok((
            urma_target_seg_t { seg, user_ctx, urma_ctx, ..Default::default() },
            Segment { import: None, locally_writable, node: node.clone() },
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
        let peer = match node.peer(seg.ubva.uasid) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => None,
            connected => Some(connected?),
        };
        let import = Arc::new(Import::new());
        if let Some(peer) = &peer {
            let token = token.map_or(0, |token| token.token);
            let request = Message { object: seg.token_id, token, ..Message::new(Kind::Import, 0) };
            peer.ask(request, &[], Expected::Segment(Arc::downgrade(&import)));
        }
        Ok((
            urma_target_seg_t { seg, urma_ctx, ..Default::default() },
            Segment { import: Some((import, peer)), locally_writable: false, node: node.clone() },
        ))
    })
}

/// Unregisters or unimports.
pub(super) unsafe extern "C" fn release_seg(handle: *mut urma_target_seg_t) -> urma_status_t {
    // SAFETY: the handle is live, and the caller gives it up.
    unsafe {
        let segment = object::state(handle);
        segment.node.send_queues.forget_shortcuts();
        if segment.import.is_none() {
            segment.node.exports.revoke((*handle).seg.token_id);
        }
        object::destroy(handle)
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
