//! DOCA Flow's pipes and their entries. A pipe holds whatever it can send a frame to.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use super::error::{check_shim, inexpressible, unfulfilled};
use super::flow::{FlowPort, Reports};
use super::handle::Handle;
use super::rxq::Rxq;
use super::translate::NicMatch;
use crate::packet::{Counters, Result};
use crate::sync::lock;
use crate::sys::doca::{self as c, doca_flow_pipe, doca_flow_pipe_entry, wharfage_doca_fate};

/// Where a basic pipe sends what it matches.
#[derive(Clone)]
pub enum Fate {
    Drop,
    Kernel,
    /// Spread by a hash of the headers that the pipe's match names.
    Queues(Vec<Arc<Rxq>>),
}

/// Names an entry within its pipe.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct EntryId(u64);

struct Entry {
    pointer: *mut doca_flow_pipe_entry,
    reports: Arc<Reports>,
    _next: Option<Arc<Pipe>>,
}

// SAFETY: as for a `Handle`.
unsafe impl Send for Entry {}

#[derive(Default)]
struct Entries {
    by_id: HashMap<EntryId, Entry>,
    added: u64,
    /// Contexts of refused entries, which DOCA may keep until the pipe goes.
    refused: Vec<Arc<Reports>>,
}

pub struct Pipe {
    // First, since DOCA uses the other fields' contents until the pipe is destroyed.
    handle: Handle<doca_flow_pipe, Arc<FlowPort>>,
    entries: Mutex<Entries>,
    capacity: u32,
    _fixed_targets: Option<(Fate, Option<Arc<Pipe>>)>,
}

impl Pipe {
    /// A pipe whose entries each have their own match and priority. Its misses go to the kernel.
    pub fn control(port: &Arc<FlowPort>, name: &CStr, capacity: u32) -> Result<Arc<Self>> {
        Self::control_or_root(port, name, false, capacity)
    }

    /// The control pipe that every frame enters.
    pub fn root(port: &Arc<FlowPort>, capacity: u32) -> Result<Arc<Self>> {
        Self::control_or_root(port, c"root", true, capacity)
    }

    fn control_or_root(
        port: &Arc<FlowPort>,
        name: &CStr,
        is_root: bool,
        capacity: u32,
    ) -> Result<Arc<Self>> {
        // SAFETY: the port is live, and a control pipe refers to nothing else.
        unsafe {
            Self::create(port, capacity, None, |pipe| {
                c::wharfage_doca_control_pipe(port.as_ptr(), name.as_ptr(), is_root, capacity, pipe)
            })
        }
    }

    /// A pipe with one entry, which sends what it matches to its `fate`.
    pub fn basic(
        port: &Arc<FlowPort>,
        matching: &NicMatch,
        fate: &Fate,
        miss: Option<&Arc<Self>>,
    ) -> Result<(Arc<Self>, EntryId)> {
        let (name, kind, queues) = match fate {
            Fate::Drop => (c"drop", wharfage_doca_fate::WHARFAGE_DOCA_DROP, &[][..]),
            Fate::Kernel => (c"kernel", wharfage_doca_fate::WHARFAGE_DOCA_KERNEL, &[][..]),
            Fate::Queues(queues) => (c"rss", wharfage_doca_fate::WHARFAGE_DOCA_QUEUES, &queues[..]),
        };
        let mut ids: Vec<_> = queues.iter().map(|queue| queue.id).collect();
        let queue_count = ids.len().try_into().map_err(|_| inexpressible("too many queues"))?;
        let forward =
            c::wharfage_doca_forward { fate: kind, queues: ids.as_mut_ptr(), queue_count };
        let next = miss.map_or(ptr::null_mut(), |miss| miss.handle.as_ptr());
        // SAFETY: the pipe holds the port, the queues and the miss pipe.
        unsafe {
            let pipe = Self::create(port, 1, Some((fate.clone(), miss.cloned())), |pipe| {
                let (port, name) = (port.as_ptr(), name.as_ptr());
                c::wharfage_doca_basic_pipe(port, name, matching, &forward, next, pipe)
            })?;
            let entry = pipe.insert(None, |context, entry| {
                c::wharfage_doca_basic_entry(pipe.handle.as_ptr(), matching, context, entry)
            })?;
            Ok((pipe, entry))
        }
    }

    /// # Safety
    /// `make` must call the shim for a pipe that refers to nothing but `port` and `fixed_targets`.
    unsafe fn create(
        port: &Arc<FlowPort>,
        capacity: u32,
        fixed_targets: Option<(Fate, Option<Arc<Self>>)>,
        make: impl FnOnce(&mut *mut doca_flow_pipe) -> c::wharfage_doca_status,
    ) -> Result<Arc<Self>> {
        // SAFETY: by the caller's word.
        let handle = unsafe {
            Handle::create(
                Arc::clone(port),
                |_, pipe| check_shim(make(pipe)),
                |pipe, _| {
                    c::doca_flow_pipe_destroy(pipe);
                    Ok(())
                },
            )?
        };
        let entries = Mutex::default();
        Ok(Arc::new(Self { handle, entries, capacity, _fixed_targets: fixed_targets }))
    }

    /// Adds an entry to a control pipe, and waits until the NIC has it.
    pub fn add(&self, matching: &NicMatch, priority: u8, next: &Arc<Self>) -> Result<EntryId> {
        let (pipe, to) = (self.handle.as_ptr(), next.handle.as_ptr());
        // SAFETY: the entry holds the pipe that it leads to.
        unsafe {
            self.insert(Some(next), |context, entry| {
                c::wharfage_doca_control_entry(pipe, matching, priority.into(), to, context, entry)
            })
        }
    }

    /// How many more entries fit.
    pub fn room(&self) -> usize {
        (self.capacity as usize).saturating_sub(lock(&self.entries).by_id.len())
    }

    /// # Safety
    /// `make` must call the shim for an entry of this pipe that refers to nothing else but `next`.
    unsafe fn insert(
        &self,
        next: Option<&Arc<Self>>,
        make: impl FnOnce(*mut c_void, &mut *mut doca_flow_pipe_entry) -> c::wharfage_doca_status,
    ) -> Result<EntryId> {
        let (reports, mut pointer) = (Arc::<Reports>::default(), ptr::null_mut());
        // SAFETY: by the caller's word. The pipe keeps the context for as long as the entry.
        unsafe { check_shim(make(Arc::as_ptr(&reports).cast_mut().cast(), &mut pointer))? };
        let outcome = self.handle.parents().complete(&reports.added);
        let mut entries = lock(&self.entries);
        if let Ok(false) = outcome {
            entries.refused.push(reports);
            return Err(unfulfilled("doca_flow_entries_process", "the NIC refused an entry"));
        }
        entries.added += 1;
        let id = EntryId(entries.added);
        entries.by_id.insert(id, Entry { pointer, reports, _next: next.cloned() });
        drop(entries);
        // An entry that is still on its way must not take effect behind the caller's back.
        outcome.map(|_| id).inspect_err(|_| self.undo(id))
    }

    /// Removes an entry, and waits until it has left the NIC.
    pub fn remove(&self, id: EntryId) -> Result<()> {
        let mut entries = lock(&self.entries);
        let Some(entry) = entries.by_id.get_mut(&id) else { return Ok(()) };
        if !entry.pointer.is_null() {
            entry.reports.removed.clear();
            // SAFETY: the entry is live.
            unsafe { check_shim(c::wharfage_doca_remove_entry(entry.pointer))? };
        }
        // From here DOCA may free it at any time, unless it refuses to.
        let pointer = std::mem::take(&mut entry.pointer);
        if !self.handle.parents().complete(&entry.reports.removed)? {
            entry.pointer = pointer;
            return Err(unfulfilled("doca_flow_entries_process", "the NIC kept an entry"));
        }
        entries.by_id.remove(&id);
        Ok(())
    }

    /// Takes back part of a change that has failed.
    pub fn undo(&self, id: EntryId) {
        if let Err(error) = self.remove(id) {
            tracing::error!(%error, "part of a failed change may stay in the NIC until its pipe goes");
        }
    }

    /// Zero for an entry that is on its way out.
    pub fn counters(&self, id: EntryId) -> Result<Counters> {
        let mut counters = Counters::default();
        let entries = lock(&self.entries);
        if let Some(entry) = entries.by_id.get(&id).filter(|entry| !entry.pointer.is_null()) {
            let Counters { frames, bytes } = &mut counters;
            // SAFETY: the entry is live.
            unsafe { check_shim(c::wharfage_doca_query_entry(entry.pointer, frames, bytes))? };
        }
        Ok(counters)
    }
}
