//! The segments that a context offers to others, and taking them back.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use super::pins::{self, SLOTS};
use super::shortcut::Span;
use super::wire::{Kind, Message};
use crate::memory::{self, Mapping, Memory};
use crate::sync::{Socket, lock};
use crate::sys::urma::*;

/// How long unregistering waits for a peer that is in the middle of a write.
const REVOKE_TIME: Duration = Duration::from_secs(1);

pub(super) struct Export {
    pub token_id: u32,
    token: Option<u32>,
    span: Span,
    access: u32,
    slot: u32,
    serial: u64,
    /// What peers map. Without it they reach the memory through the kernel, or through us.
    file: Option<Arc<OwnedFd>>,
    /// Whether a late write would matter, so that writers must pin it.
    pinned: bool,
    is_revoked: AtomicBool,
    /// Held for reading while this process touches the memory for a peer.
    in_use: RwLock<()>,
}

impl Export {
    #[inline]
    pub fn allows(&self, token: u32, address: u64, len: u64, right: u32) -> bool {
        self.token.is_none_or(|own| own == token)
            && self.access & right == right
            && self.span.offset_of(address, len).is_some()
    }

    pub fn is_registered(&self) -> bool {
        !self.is_revoked.load(Relaxed)
    }

    /// Runs `action`, which must not block, unless the segment was unregistered.
    #[inline]
    pub fn while_registered<R>(&self, action: impl FnOnce() -> R) -> Option<R> {
        let _in_use = self.in_use.read().unwrap_or_else(PoisonError::into_inner);
        self.is_registered().then(action)
    }
}

/// A process that was granted a segment that it must pin.
pub(super) struct Writer {
    file: OwnedFd,
    pins: Mapping,
    socket: Arc<Socket>,
}

impl Writer {
    fn is_writing(&self, slot: u32) -> bool {
        pins::is_writing(&self.pins, slot) && !self.socket.task().is_alarmed()
    }
}

#[derive(Default)]
struct Registry {
    /// By token id and first address: one token id may cover several segments.
    by_place: BTreeMap<(u32, u64), Arc<Export>>,
    free_slots: Vec<u32>,
    slots_used: u32,
    serials: u64,
    /// Each with whether its connection has ended.
    writers: Vec<(Arc<Writer>, bool)>,
}

impl Registry {
    fn forget_idle_writers(&mut self) {
        let slots = self.slots_used;
        self.writers.retain(|(writer, ended)| !ended || (0..slots).any(|it| writer.is_writing(it)));
    }
}

/// A table that peers can only read says which segments are registered, so that they see a
/// revocation without a message.
pub(super) struct Exports {
    table_file: OwnedFd,
    table: Mapping,
    /// Peers touch it first in each `process_vm_*` call, which so fails if our pid was reused.
    landmark: Mapping,
    registry: Mutex<Registry>,
}

impl Exports {
    pub fn new() -> io::Result<Self> {
        let (table_file, table) = memory::create(pins::LEN)?;
        memory::forbid_new_writers(table_file.as_fd())?;
        Ok(Self { table_file, table, landmark: Mapping::landmark()?, registry: Mutex::default() })
    }

    pub fn add(
        &self,
        token_id: u32,
        token: Option<u32>,
        span: Span,
        access: u32,
    ) -> io::Result<Arc<Export>> {
        let backing = Memory::backing_of(span.start as usize, span.len as usize);
        let is_discarded_after = backing.as_ref().is_some_and(|it| !it.outlives_registration);
        let file = backing.map(|backing| backing.file);
        if let (Some(file), true, URMA_ACCESS_READ) = (&file, is_discarded_after, access) {
            memory::forbid_new_writers(file.as_fd())?;
        }
        let mut registry = lock(&self.registry);
        if registry.by_place.contains_key(&(token_id, span.start)) {
            return Err(io::Error::from_raw_os_error(libc::EEXIST));
        }
        let slot = registry.free_slots.pop().unwrap_or(registry.slots_used);
        if slot >= SLOTS {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        registry.slots_used = registry.slots_used.max(slot + 1);
        registry.serials += 1;
        let (serial, pinned) =
            (registry.serials, !is_discarded_after && access != URMA_ACCESS_READ);
        let (is_revoked, in_use) = Default::default();
        let export = Arc::new(Export {
            token_id,
            token,
            span,
            access,
            slot,
            serial,
            file,
            pinned,
            is_revoked,
            in_use,
        });
        self.table.word(pins::word_of(slot)).store(serial, Release);
        registry.by_place.insert((token_id, span.start), export.clone());
        Ok(export)
    }

    pub fn find(&self, token_id: u32, address: u64) -> Option<Arc<Export>> {
        let registry = lock(&self.registry);
        registry
            .by_place
            .range((token_id, 0)..=(token_id, address))
            .next_back()
            .map(|it| it.1.clone())
    }

    /// Ends all access. False if a peer is stuck in a write, which may yet land; call again later.
    pub fn revoke(&self, export: &Export) -> bool {
        if !export.is_revoked.swap(true, Relaxed) {
            lock(&self.registry).by_place.remove(&(export.token_id, export.span.start));
        }
        drop(export.in_use.write());
        pins::revoke(&self.table, export.slot);
        let (since, mut pause) = (Instant::now(), Duration::from_micros(10));
        loop {
            let mut registry = lock(&self.registry);
            if !export.pinned || !registry.writers.iter().any(|it| it.0.is_writing(export.slot)) {
                registry.free_slots.push(export.slot);
                registry.forget_idle_writers();
                return true;
            }
            drop(registry);
            if since.elapsed() >= REVOKE_TIME {
                tracing::warn!("cannot unregister a segment: a peer has stopped in mid-write");
                return false;
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(10));
        }
    }

    /// Answers an import. `writer` is the connection's, made when first needed.
    pub fn answer(
        &self,
        request: &Message,
        socket: &Arc<Socket>,
        writer: &mut Option<Arc<Writer>>,
    ) {
        let refuse = |kind| Message::new(kind, request.serial).send(socket, &[]);
        let export = self.find(request.object, request.address);
        let Some(export) = export.filter(|it| it.allows(request.token, request.address, 0, 0))
        else {
            return refuse(Kind::Denied);
        };
        if export.pinned && writer.is_none() {
            let Ok((file, pins)) = memory::create(pins::LEN).inspect_err(|error| {
                tracing::warn!(%error, "cannot grant a segment");
            }) else {
                return refuse(Kind::Exhausted);
            };
            let new = writer.insert(Arc::new(Writer { file, pins, socket: socket.clone() }));
            lock(&self.registry).writers.push((new.clone(), false));
        }
        let pins = writer.as_ref().filter(|_| export.pinned).map(|writer| &writer.file);
        let files = [Some(&self.table_file), export.file.as_deref(), pins];
        let grant = Message {
            address: export.span.start,
            len: export.span.len,
            slot: export.slot,
            registration: export.serial,
            access: export.access,
            is_mapped: export.file.is_some().into(),
            is_pinned: export.pinned.into(),
            landmark: self.landmark.base().expose_provenance() as u64,
            ..Message::new(Kind::Granted, request.serial)
        };
        grant.send(socket, &files.into_iter().flatten().map(AsFd::as_fd).collect::<Vec<_>>());
    }

    /// For when a writer's connection has ended.
    pub fn dismiss(&self, writer: &Arc<Writer>) {
        pins::dismiss(&writer.pins);
        let mut registry = lock(&self.registry);
        registry.writers.retain_mut(|(other, ended)| {
            *ended |= Arc::ptr_eq(other, writer);
            // In another PID namespace, the end of the socket is the only sign of death.
            !*ended || other.socket.pid.is_some()
        });
        registry.forget_idle_writers();
    }
}
