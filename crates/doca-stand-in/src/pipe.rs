//! DOCA Flow's pipes and entries.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_void};

use crate::c::*;
use crate::flow::{KERNEL_TARGET, Port};
use crate::ledger::{Id, Outcome, Sdk, call, handle, infallible};
use crate::matching::{Pattern, Template};

#[derive(Clone)]
pub enum Forward {
    Rss { queues: Vec<Id>, flags: u32 },
    Pipe(Id),
    Drop,
    Kernel,
}

impl Forward {
    fn targets(&self) -> &[Id] {
        match self {
            Self::Rss { queues, .. } => queues,
            Self::Pipe(pipe) => std::slice::from_ref(pipe),
            Self::Drop | Self::Kernel => &[],
        }
    }
}

#[derive(Clone, Copy)]
pub struct PipeConfig {
    pub port: Id,
    pub is_root: bool,
    kind: doca_flow_pipe_type,
    capacity: u32,
    template: Option<Template>,
    counts: bool,
}

pub struct Pipe {
    pub config: PipeConfig,
    pub miss: Option<Forward>,
    pub entries: BTreeSet<Id>,
    forward: Option<Forward>,
}

pub struct Entry {
    pub is_active: bool,
    pub priority: u32,
    pub pattern: Pattern,
    pub forward: Forward,
    /// Packets and bytes.
    pub counted: [u64; 2],
    /// What a query gives while the counters are held back.
    pub cached: [u64; 2],
    counts: bool,
    pipe: Id,
    context: *mut c_void,
}

unsafe fn counts(monitor: *const doca_flow_monitor) -> bool {
    monitor.as_ref().is_some_and(|it| it.counter_type == DOCA_FLOW_RESOURCE_TYPE_NON_SHARED)
}

impl Sdk {
    pub fn is_forwarded_to(&self, target: Id) -> bool {
        let of_pipes = self.all::<Pipe>().filter_map(|(_, pipe)| pipe.forward.as_ref());
        let of_entries = self.all::<Entry>().map(|(_, entry)| &entry.forward);
        of_pipes.chain(of_entries).any(|forward| forward.targets().contains(&target))
    }

    unsafe fn forward(&mut self, port: Id, fwd: *const doca_flow_fwd) -> Outcome<Option<Forward>> {
        let Some(fwd) = fwd.as_ref() else { return Ok(None) };
        let detail = &fwd.__bindgen_anon_1;
        Ok(Some(match fwd.type_ {
            DOCA_FLOW_FWD_DROP => Forward::Drop,
            DOCA_FLOW_FWD_TARGET if detail.target.addr() == KERNEL_TARGET => Forward::Kernel,
            DOCA_FLOW_FWD_PIPE => {
                let next = self.get::<Pipe>(detail.next_pipe.addr())?.config;
                let is_valid = next.port == port && !next.is_root;
                self.require(is_valid, DOCA_ERROR_INVALID_VALUE, "a root or another port's pipe")?;
                Forward::Pipe(detail.next_pipe.addr())
            }
            DOCA_FLOW_FWD_RSS => {
                let (kind, rss) = (detail.__bindgen_anon_1.rss_type, detail.__bindgen_anon_1.rss);
                let has_both = |one, other| rss.outer_flags & (one | other) == one | other;
                let is_valid = kind == DOCA_FLOW_RESOURCE_TYPE_NON_SHARED
                    && rss.nr_queues > 0
                    && !has_both(DOCA_FLOW_RSS_IPV4, DOCA_FLOW_RSS_IPV6)
                    && !has_both(DOCA_FLOW_RSS_TCP, DOCA_FLOW_RSS_UDP);
                self.require(is_valid, DOCA_ERROR_INVALID_VALUE, "bad RSS type, queues or flags")?;
                let nic = self.get::<Port>(port)?.nic;
                let ids = std::slice::from_raw_parts(rss.queues_array, rss.nr_queues as usize);
                let queues: Option<_> = ids.iter().map(|&id| self.rxq_with_id(nic, id)).collect();
                let unknown = || self.violation(DOCA_ERROR_NOT_FOUND, "no queue has this id");
                Forward::Rss { queues: queues.ok_or_else(unknown)?, flags: rss.outer_flags }
            }
            _ => return Err(self.violation(DOCA_ERROR_INVALID_VALUE, "bad forward")),
        }))
    }

    fn check_queue(&mut self, queue: u16) -> Outcome {
        let exists = queue < self.flow()?.config.queues;
        self.require(exists, DOCA_ERROR_INVALID_VALUE, "no such pipe queue")
    }

    fn pipe_of_kind(&mut self, pipe: Id, kind: doca_flow_pipe_type) -> Outcome<PipeConfig> {
        let config = self.get::<Pipe>(pipe)?.config;
        self.require(config.kind == kind, DOCA_ERROR_INVALID_VALUE, "the wrong kind of pipe")?;
        Ok(config)
    }

    fn add_entry(&mut self, queue: u16, new: Entry) -> Outcome<Id> {
        self.check_queue(queue)?;
        let pipe = self.peek::<Pipe>(new.pipe).ok_or(DOCA_ERROR_INVALID_VALUE)?;
        let (owner, port) = (new.pipe, pipe.config.port);
        if pipe.entries.len() == pipe.config.capacity as usize {
            return Err(DOCA_ERROR_NO_MEMORY);
        }
        let flow = self.flow()?;
        if new.counts && flow.counters_taken == flow.config.counters {
            return Err(DOCA_ERROR_NO_MEMORY);
        }
        flow.counters_taken += u32::from(new.counts);
        let targets = new.forward.targets().to_vec();
        let entry = self.create(new, &targets);
        self.get::<Pipe>(owner)?.entries.insert(entry);
        self.get::<Port>(port)?.pending.push_back((entry, DOCA_FLOW_ENTRY_OP_ADD));
        Ok(entry)
    }

    fn free_entry(&mut self, id: Id) -> Outcome {
        let entry: Entry = self.discard(id).ok_or(DOCA_ERROR_INVALID_VALUE)?;
        self.flow()?.counters_taken -= u32::from(entry.counts);
        if let Some(pipe) = self.peek_mut::<Pipe>(entry.pipe) {
            pipe.entries.remove(&id);
        }
        Ok(())
    }

    /// Carries out a change, unless it is to be refused.
    fn complete(&mut self, id: Id, op: doca_flow_entry_op) -> Outcome<doca_flow_entry_status> {
        let is_refused = self.fault("entry_status").is_some();
        let entry = self.get::<Entry>(id)?;
        match (op, is_refused) {
            (DOCA_FLOW_ENTRY_OP_ADD, false) => entry.is_active = true,
            (DOCA_FLOW_ENTRY_OP_ADD, true) => {
                entry.forward = Forward::Drop;
                self.parents(id).clear();
            }
            (_, false) => self.free_entry(id)?,
            (_, true) => {}
        }
        self.look_at_watched();
        Ok(if is_refused { DOCA_FLOW_ENTRY_STATUS_ERROR } else { DOCA_FLOW_ENTRY_STATUS_SUCCESS })
    }
}

impl Entry {
    fn new(pipe: Id, pattern: Pattern, forward: Forward, context: *mut c_void) -> Self {
        let (is_active, priority, counts, counted, cached) = (false, 0, false, [0; 2], [0; 2]);
        Self { is_active, priority, pattern, forward, counted, cached, counts, pipe, context }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_pipe_cfg_create(
    cfg: *mut *mut doca_flow_pipe_cfg,
    port: *mut doca_flow_port,
) -> doca_error_t {
    call(|sdk| {
        sdk.get::<Port>(port.addr())?;
        let config = PipeConfig {
            port: port.addr(),
            is_root: false,
            kind: DOCA_FLOW_PIPE_BASIC,
            capacity: 8192,
            template: None,
            counts: false,
        };
        *cfg = handle(sdk.create(config, &[]));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_pipe_cfg_destroy(cfg: *mut doca_flow_pipe_cfg) -> doca_error_t {
    call(|sdk| sdk.destroy::<PipeConfig>(cfg.addr(), DOCA_ERROR_IN_USE).map(drop))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_pipe_cfg_set_name(
    cfg: *mut doca_flow_pipe_cfg,
    _name: *const c_char,
) -> doca_error_t {
    call(|sdk| sdk.get::<PipeConfig>(cfg.addr()).map(drop))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_pipe_cfg_set_type(
    cfg: *mut doca_flow_pipe_cfg,
    kind: doca_flow_pipe_type,
) -> doca_error_t {
    call(|sdk| sdk.get::<PipeConfig>(cfg.addr()).map(|cfg| cfg.kind = kind))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_pipe_cfg_set_is_root(
    cfg: *mut doca_flow_pipe_cfg,
    is_root: bool,
) -> doca_error_t {
    call(|sdk| sdk.get::<PipeConfig>(cfg.addr()).map(|cfg| cfg.is_root = is_root))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_pipe_cfg_set_nr_entries(
    cfg: *mut doca_flow_pipe_cfg,
    count: u32,
) -> doca_error_t {
    call(|sdk| sdk.get::<PipeConfig>(cfg.addr()).map(|cfg| cfg.capacity = count))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_pipe_cfg_set_match_v1(
    cfg: *mut doca_flow_pipe_cfg,
    value: *const doca_flow_match,
    mask: *const doca_flow_match,
) -> doca_error_t {
    let template = Some(Template::new(value, mask));
    call(|sdk| sdk.get::<PipeConfig>(cfg.addr()).map(|cfg| cfg.template = template))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_pipe_cfg_set_monitor_v1(
    cfg: *mut doca_flow_pipe_cfg,
    monitor: *const doca_flow_monitor,
) -> doca_error_t {
    call(|sdk| sdk.get::<PipeConfig>(cfg.addr()).map(|cfg| cfg.counts = counts(monitor)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_pipe_create_v1(
    cfg: *const doca_flow_pipe_cfg,
    fwd: *const doca_flow_fwd,
    miss: *const doca_flow_fwd,
    pipe: *mut *mut doca_flow_pipe,
) -> doca_error_t {
    call(|sdk| {
        let config = *sdk.get::<PipeConfig>(cfg.addr())?;
        sdk.get::<Port>(config.port)?;
        let (forward, miss) = (sdk.forward(config.port, fwd)?, sdk.forward(config.port, miss)?);
        let is_valid = match config.kind {
            DOCA_FLOW_PIPE_CONTROL => forward.is_none() && miss.is_none(),
            _ => {
                let can_miss = matches!(miss, None | Some(Forward::Pipe(_) | Forward::Drop));
                can_miss && forward.is_some() && config.template.is_some()
            }
        };
        sdk.require(is_valid, DOCA_ERROR_INVALID_VALUE, "the forwards do not suit the pipe")?;
        let is_second_root = config.is_root && sdk.root_of(config.port).is_some();
        sdk.require(!is_second_root, DOCA_ERROR_ALREADY_EXIST, "the port already has a root")?;
        let targets = forward.iter().chain(&miss).flat_map(Forward::targets);
        let parents: Vec<_> = targets.copied().chain([config.port]).collect();
        let new = Pipe { config, miss, entries: BTreeSet::new(), forward };
        *pipe = handle(sdk.create(new, &parents));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_pipe_destroy(pipe: *mut doca_flow_pipe) {
    infallible(|sdk| {
        let Pipe { config, entries, .. } = sdk.destroy(pipe.addr(), DOCA_ERROR_IN_USE)?;
        sdk.get::<Port>(config.port)?.pending.retain(|(entry, _)| !entries.contains(entry));
        let callback = sdk.flow()?.config.callback;
        for id in entries {
            // Whether the SDK calls back here is unknown, so contexts must be ready for it.
            if let Some(callback) = callback {
                let (status, op) = (DOCA_FLOW_ENTRY_STATUS_SUCCESS, DOCA_FLOW_ENTRY_OP_DEL);
                callback(handle(id), 0, status, op, sdk.get::<Entry>(id)?.context);
            }
            sdk.free_entry(id)?;
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_pipe_basic_add_entry_v1(
    queue: u16,
    pipe: *mut doca_flow_pipe,
    value: *const doca_flow_match,
    _action_index: u8,
    _: *const doca_flow_actions,
    _: *const doca_flow_monitor,
    _: *const doca_flow_fwd,
    _flags: u32,
    context: *mut c_void,
    entry: *mut *mut doca_flow_pipe_entry,
) -> doca_error_t {
    call(|sdk| {
        let config = sdk.pipe_of_kind(pipe.addr(), DOCA_FLOW_PIPE_BASIC)?;
        let pattern = config.template.ok_or(DOCA_ERROR_BAD_STATE)?.pattern(value.as_ref());
        let forward = sdk.get::<Pipe>(pipe.addr())?.forward.clone().ok_or(DOCA_ERROR_BAD_STATE)?;
        let new = Entry::new(pipe.addr(), pattern, forward, context);
        *entry = handle(sdk.add_entry(queue, Entry { counts: config.counts, ..new })?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_pipe_control_add_entry_v1(
    queue: u16,
    pipe: *mut doca_flow_pipe,
    value: *const doca_flow_match,
    mask: *const doca_flow_match,
    _: *const doca_flow_match_condition,
    _: *const doca_flow_actions,
    _: *const doca_flow_actions,
    _: *const doca_flow_action_descs,
    monitor: *const doca_flow_monitor,
    priority: u32,
    fwd: *const doca_flow_fwd,
    context: *mut c_void,
    entry: *mut *mut doca_flow_pipe_entry,
) -> doca_error_t {
    call(|sdk| {
        let config = sdk.pipe_of_kind(pipe.addr(), DOCA_FLOW_PIPE_CONTROL)?;
        sdk.require(priority < 8, DOCA_ERROR_INVALID_VALUE, "priorities end at 7")?;
        let forward = sdk.forward(config.port, fwd)?;
        let forward =
            forward.ok_or_else(|| sdk.violation(DOCA_ERROR_INVALID_VALUE, "no forward"))?;
        let pattern = Template::new(value, mask).pattern(None);
        let new = Entry::new(pipe.addr(), pattern, forward, context);
        *entry = handle(sdk.add_entry(queue, Entry { priority, counts: counts(monitor), ..new })?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_pipe_remove_entry(
    queue: u16,
    _flags: u32,
    entry: *mut doca_flow_pipe_entry,
) -> doca_error_t {
    call(|sdk| {
        sdk.check_queue(queue)?;
        let pipe = sdk.get::<Entry>(entry.addr())?.pipe;
        let port = sdk.get::<Pipe>(pipe)?.config.port;
        let removal = (entry.addr(), DOCA_FLOW_ENTRY_OP_DEL);
        let is_first = !sdk.get::<Port>(port)?.pending.contains(&removal);
        sdk.require(is_first, DOCA_ERROR_BAD_STATE, "the entry is already being removed")?;
        sdk.get::<Port>(port).map(|port| port.pending.push_back(removal))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_entries_process(
    port: *mut doca_flow_port,
    queue: u16,
    _timeout_us: u64,
    max: u32,
) -> doca_error_t {
    call(|sdk| {
        sdk.check_queue(queue)?;
        let callback = sdk.flow()?.config.callback;
        for _ in 0..if max == 0 { u32::MAX } else { max } {
            let Some((id, op)) = sdk.get::<Port>(port.addr())?.pending.pop_front() else { break };
            let context = sdk.get::<Entry>(id)?.context;
            let status = sdk.complete(id, op)?;
            if let Some(callback) = callback {
                callback(handle(id), queue, status, op, context);
            }
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_resource_query_entry_v1(
    entry: *mut doca_flow_pipe_entry,
    query: *mut doca_flow_resource_query,
) -> doca_error_t {
    call(|sdk| {
        let &mut Entry { counts, counted, cached, .. } = sdk.get(entry.addr())?;
        sdk.require(counts, DOCA_ERROR_INVALID_VALUE, "the entry has no counter")?;
        let counter = &mut (*query).counter;
        [counter.total_pkts, counter.total_bytes] =
            if sdk.wire.counters_lag { cached } else { counted };
        Ok(())
    })
}
