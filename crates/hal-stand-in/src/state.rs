//! The simulated machine. It holds no address of any one process's code or constants.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Code, Outcome, group, mbuf, memory, pid, profile, queue, require};

/// What fresh memory holds, since the driver does not zero it.
pub const JUNK: u8 = 0xa5;
/// The largest allocation.
pub const MOST_BYTES: u64 = 1 << 30;

#[derive(Default)]
pub struct World {
    pub settings: BTreeMap<String, i64>,
    pub injection: Option<Injection>,
    /// How often each function was called, and each trap was sprung.
    pub counts: BTreeMap<String, u64>,
    pub misuses: Vec<String>,
    pub processes: BTreeMap<i32, Process>,
    pub memory: BTreeMap<u64, memory::Allocation>,
    pub groups: BTreeMap<String, group::Group>,
    pub blocks: BTreeMap<usize, mbuf::Block>,
    pub mbufs: BTreeMap<usize, mbuf::Buffer>,
    pub queues: BTreeMap<queue::Key, queue::Queue>,
    pub channels: BTreeMap<(u32, u32), profile::Channel>,
    serial: u64,
}

pub struct Injection {
    pub call: String,
    pub skip: u64,
    pub code: i32,
}

#[derive(Default)]
pub struct Process {
    pub open: BTreeSet<u32>,
    pub queues_ready: BTreeSet<u32>,
    pub local_queues: bool,
    pub attached: bool,
    pub buffers_ready: bool,
    pub schedulers: BTreeSet<u32>,
    pub event_groups: u32,
}

impl World {
    pub fn setting(&self, name: &str) -> i64 {
        self.settings.get(name).copied().unwrap_or(match name {
            "npus" | "link" => 2,
            "device_process" => 1,
            // The driver allows one second, which a loaded machine could miss.
            "stop_milliseconds" => 10_000,
            _ => 0,
        })
    }

    pub fn count(&mut self, what: &str) {
        *self.counts.entry(what.into()).or_default() += 1;
    }

    /// Counts a call, and fails it if it is the chosen one.
    pub fn enter(&mut self, call: &str) -> Outcome {
        self.count(call);
        match self.injection.as_mut().filter(|it| it.call == call) {
            Some(Injection { skip: 0, code, .. }) => {
                let code = Code(*code as u32);
                self.injection = None;
                self.count("injected");
                return Err(code);
            }
            Some(later) => later.skip -= 1,
            None => {}
        }
        Ok(())
    }

    /// Notes what would corrupt memory or lose data on the real driver.
    pub fn misuse(&mut self, what: String) -> Code {
        self.misuses.push(what);
        Code::DRV_ERROR_INVALID_VALUE
    }

    /// A number that is never reused, so that a stale handle is always found out.
    pub fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn process(&mut self) -> &mut Process {
        self.processes.entry(pid()).or_default()
    }

    pub fn has_device(&self, device: u32) -> Outcome {
        require(i64::from(device) < self.setting("npus"), Code::DRV_ERROR_INVALID_DEVICE)
    }

    pub fn is_open(&mut self, device: u32) -> Outcome {
        self.has_device(device)?;
        require(self.process().open.contains(&device), Code::DRV_ERROR_UNINIT)
    }
}
