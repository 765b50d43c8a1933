//! DOCA Flow: the library, which all ports of the process share, and a NIC's port.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::device::Device;
use super::error::{call, check_shim, unfulfilled};
use super::handle::Handle;
use crate::packet::rss::KEY;
use crate::packet::{Error, Result};
use crate::sync::lock;
use crate::sys::doca::{self as c, doca_flow_entry_op, doca_flow_entry_status, doca_flow_port};

/// Every entry takes one.
const COUNTERS: u32 = 1 << 19;
/// How often DOCA fetches the counters from the NIC.
pub const COUNTER_PERIOD: Duration = Duration::from_millis(100);

const PROCESS_TIMEOUT_US: u64 = 10_000;
const PROCESS_DEADLINE: Duration = Duration::from_secs(2);
const PROCESS_FAILURES: u32 = 3;

/// By port id, the PCI address of the NIC that has it. Flow is initialised unless this is empty.
static PORTS: Mutex<Vec<Option<String>>> = Mutex::new(Vec::new());

/// An open NIC, and its hold on the Flow library. Everything else on the NIC holds this.
pub struct Adapter {
    pub device: Device,
    port_id: usize,
}

impl Adapter {
    pub fn new(device: Device) -> Result<Arc<Self>> {
        let address = Some(device.names.pci_address.clone());
        let mut ports = lock(&PORTS);
        if ports.contains(&address) {
            return Err(Error::Unsupported(format!(
                "{} already has a DOCA port in this process: share that `Port`",
                device.names.pci_address
            )));
        }
        if ports.is_empty() {
            let (key, len) = (KEY.as_ptr(), KEY.len() as u32);
            // SAFETY: Flow is not initialised, and the lock keeps other threads from doing so.
            unsafe { check_shim(c::wharfage_doca_flow_init(COUNTERS, key, len, Some(report)))? };
        }
        let port_id = ports.iter().position(Option::is_none).unwrap_or_else(|| {
            ports.push(None);
            ports.len() - 1
        });
        ports[port_id] = address;
        Ok(Arc::new(Self { device, port_id }))
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        let mut ports = lock(&PORTS);
        ports[self.port_id] = None;
        if ports.iter().all(Option::is_none) {
            ports.clear();
            // SAFETY: every Flow port holds its adapter, so none is left.
            unsafe { c::doca_flow_destroy() };
        }
    }
}

/// What DOCA has reported of an entry. It is the entry's context, so it must outlive the entry.
#[derive(Default)]
pub struct Reports {
    pub added: Report,
    pub removed: Report,
}

/// A `doca_flow_entry_status`, which starts as "in process".
#[derive(Default)]
pub struct Report(AtomicU32);

impl Report {
    pub fn clear(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    /// Whether the change was made; `None` until DOCA has said.
    pub fn outcome(&self) -> Option<bool> {
        match doca_flow_entry_status(self.0.load(Ordering::Acquire)) {
            doca_flow_entry_status::DOCA_FLOW_ENTRY_STATUS_IN_PROCESS => None,
            status => Some(status == doca_flow_entry_status::DOCA_FLOW_ENTRY_STATUS_SUCCESS),
        }
    }
}

const _: () = assert!(doca_flow_entry_status::DOCA_FLOW_ENTRY_STATUS_IN_PROCESS.0 == 0);

unsafe extern "C" fn report(
    _: *mut c::doca_flow_pipe_entry,
    _queue: u16,
    status: doca_flow_entry_status,
    op: doca_flow_entry_op,
    context: *mut c_void,
) {
    // SAFETY: every entry of ours has its `Reports` as context. DOCA's own entries have none.
    let Some(reports) = (unsafe { context.cast::<Reports>().as_ref() }) else { return };
    let report = match op {
        doca_flow_entry_op::DOCA_FLOW_ENTRY_OP_ADD => &reports.added,
        doca_flow_entry_op::DOCA_FLOW_ENTRY_OP_DEL => &reports.removed,
        _ => return,
    };
    report.0.store(status.0, Ordering::Release);
}

pub struct FlowPort(Handle<doca_flow_port, Arc<Adapter>>);

impl FlowPort {
    pub fn start(adapter: &Arc<Adapter>) -> Result<Arc<Self>> {
        let (dev, id) = (adapter.device.as_ptr(), adapter.port_id as u16);
        let period = COUNTER_PERIOD.as_millis() as u32;
        // DOCA does not say that ports may start and stop on several threads at once.
        // SAFETY: the adapter holds the device and the library.
        unsafe {
            let handle = Handle::create(
                Arc::clone(adapter),
                |_, port| {
                    let _alone = lock(&PORTS);
                    check_shim(c::wharfage_doca_port_start(dev, id, period, port))
                },
                |port, _| {
                    let _alone = lock(&PORTS);
                    call!(doca_flow_port_stop(port))
                },
            )?;
            check_shim(c::wharfage_doca_miss_to_kernel(handle.as_ptr()))?;
            Ok(Arc::new(Self(handle)))
        }
    }

    pub fn as_ptr(&self) -> *mut doca_flow_port {
        self.0.as_ptr()
    }

    /// Processes changes until the one behind `report` has ended, and says whether it was made.
    /// After an error it may still be made later.
    pub fn complete(&self, report: &Report) -> Result<bool> {
        let deadline = Instant::now() + PROCESS_DEADLINE;
        let mut failures = 0;
        loop {
            if let Some(made) = report.outcome() {
                return Ok(made);
            }
            // Taken before the call, so that a thread that was held up still gets its try.
            let is_last = Instant::now() >= deadline;
            // SAFETY: the port is live.
            let processed = unsafe {
                call!(doca_flow_entries_process(self.as_ptr(), 0, PROCESS_TIMEOUT_US, 1))
            };
            failures += u32::from(processed.is_err());
            if report.outcome().is_none() && (is_last || failures == PROCESS_FAILURES) {
                processed?;
                return Err(unfulfilled("doca_flow_entries_process", "the NIC did not answer"));
            }
        }
    }
}
