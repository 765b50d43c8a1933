//! DOCA Flow's library and ports.

use std::collections::VecDeque;
use std::ffi::{CStr, c_char};

use crate::c::*;
use crate::common::Device;
use crate::ledger::{Id, Outcome, Sdk, call, handle, infallible};

pub const KERNEL_TARGET: Id = 1;

#[derive(Clone, Default)]
pub struct FlowConfig {
    pub queues: u16,
    pub counters: u32,
    pub rss_key: Vec<u8>,
    pub callback: doca_flow_entry_process_cb,
    is_vnf: bool,
}

pub struct Flow {
    pub config: FlowConfig,
    pub counters_taken: u32,
}

#[derive(Default)]
struct PortConfig {
    id: Option<u16>,
    device: Id,
}

pub struct Port {
    pub nic: usize,
    pub default_miss: doca_flow_port_default_miss,
    /// Changes reach the NIC when they are processed.
    pub pending: VecDeque<(Id, doca_flow_entry_op)>,
    id: u16,
}

impl Sdk {
    fn flow_id(&self) -> Id {
        self.all::<Flow>().next().map_or(0, |(id, _)| id)
    }

    pub fn flow(&mut self) -> Outcome<&mut Flow> {
        self.get(self.flow_id())
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_cfg_create(cfg: *mut *mut doca_flow_cfg) -> doca_error_t {
    call(|sdk| {
        *cfg = handle(sdk.create(FlowConfig::default(), &[]));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_cfg_destroy(cfg: *mut doca_flow_cfg) -> doca_error_t {
    call(|sdk| sdk.destroy::<FlowConfig>(cfg.addr(), DOCA_ERROR_IN_USE).map(drop))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_cfg_set_pipe_queues(
    cfg: *mut doca_flow_cfg,
    count: u16,
) -> doca_error_t {
    call(|sdk| sdk.get::<FlowConfig>(cfg.addr()).map(|cfg| cfg.queues = count))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_cfg_set_mode_args(
    cfg: *mut doca_flow_cfg,
    mode: *const c_char,
) -> doca_error_t {
    let is_vnf = CStr::from_ptr(mode) == c"vnf";
    call(|sdk| sdk.get::<FlowConfig>(cfg.addr()).map(|cfg| cfg.is_vnf = is_vnf))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_cfg_set_nr_counters(
    cfg: *mut doca_flow_cfg,
    count: u32,
) -> doca_error_t {
    call(|sdk| sdk.get::<FlowConfig>(cfg.addr()).map(|cfg| cfg.counters = count))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_cfg_set_rss_key(
    cfg: *mut doca_flow_cfg,
    key: *const u8,
    len: u32,
) -> doca_error_t {
    let key = std::slice::from_raw_parts(key, len as usize).to_vec();
    call(|sdk| {
        sdk.require(len == 40, DOCA_ERROR_INVALID_VALUE, "an RSS key has 40 bytes")?;
        sdk.get::<FlowConfig>(cfg.addr()).map(|cfg| cfg.rss_key = key)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_cfg_set_cb_entry_process(
    cfg: *mut doca_flow_cfg,
    callback: doca_flow_entry_process_cb,
) -> doca_error_t {
    call(|sdk| sdk.get::<FlowConfig>(cfg.addr()).map(|cfg| cfg.callback = callback))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_init_v1(cfg: *mut doca_flow_cfg) -> doca_error_t {
    call(|sdk| {
        let config = sdk.get::<FlowConfig>(cfg.addr())?.clone();
        sdk.require(sdk.flow_id() == 0, DOCA_ERROR_BAD_STATE, "Flow is already initialised")?;
        let is_valid = config.is_vnf && config.queues > 0;
        sdk.require(is_valid, DOCA_ERROR_INVALID_VALUE, "bad mode or number of queues")?;
        sdk.create(Flow { config, counters_taken: 0 }, &[]);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_destroy() {
    infallible(|sdk| sdk.destroy::<Flow>(sdk.flow_id(), DOCA_ERROR_IN_USE));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_port_cfg_create(
    cfg: *mut *mut doca_flow_port_cfg,
) -> doca_error_t {
    call(|sdk| {
        sdk.flow()?;
        *cfg = handle(sdk.create(PortConfig::default(), &[]));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_port_cfg_destroy(cfg: *mut doca_flow_port_cfg) -> doca_error_t {
    call(|sdk| sdk.destroy::<PortConfig>(cfg.addr(), DOCA_ERROR_IN_USE).map(drop))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_port_cfg_set_port_id(
    cfg: *mut doca_flow_port_cfg,
    id: u16,
) -> doca_error_t {
    call(|sdk| sdk.get::<PortConfig>(cfg.addr()).map(|cfg| cfg.id = Some(id)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_port_cfg_set_dev(
    cfg: *mut doca_flow_port_cfg,
    dev: *mut doca_dev,
) -> doca_error_t {
    call(|sdk| sdk.get::<PortConfig>(cfg.addr()).map(|cfg| cfg.device = dev.addr()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_port_cfg_set_service_threads_cycle(
    cfg: *mut doca_flow_port_cfg,
    _milliseconds: u32,
) -> doca_error_t {
    call(|sdk| sdk.get::<PortConfig>(cfg.addr()).map(drop))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_port_start(
    cfg: *const doca_flow_port_cfg,
    port: *mut *mut doca_flow_port,
) -> doca_error_t {
    call(|sdk| {
        sdk.flow()?;
        let &mut PortConfig { id, device } = sdk.get(cfg.addr())?;
        let id = id.ok_or_else(|| sdk.violation(DOCA_ERROR_INVALID_VALUE, "no port id"))?;
        let nic = sdk.get::<Device>(device)?.nic;
        let is_free = sdk.all::<Port>().all(|(_, other)| other.id != id && other.nic != nic);
        sdk.require(is_free, DOCA_ERROR_IN_USE, "the id or the NIC already has a port")?;
        // The SDK's initial default is not documented, so this is the one that does most harm.
        let default_miss = DOCA_FLOW_PORT_DEFAULT_MISS_DROP;
        let new = Port { nic, default_miss, pending: VecDeque::new(), id };
        *port = handle(sdk.create(new, &[device, sdk.flow_id()]));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_port_update_default_miss(
    port: *mut doca_flow_port,
    miss: doca_flow_port_default_miss,
    _count: bool,
) -> doca_error_t {
    call(|sdk| sdk.get::<Port>(port.addr()).map(|port| port.default_miss = miss))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_port_stop(port: *mut doca_flow_port) -> doca_error_t {
    call(|sdk| sdk.destroy::<Port>(port.addr(), DOCA_ERROR_IN_USE).map(drop))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_flow_get_target(
    _: doca_flow_target_type,
    target: *mut *mut doca_flow_target,
) -> doca_error_t {
    call(|sdk| sdk.flow().map(|_| *target = handle(KERNEL_TARGET)))
}
