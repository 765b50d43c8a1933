//! A queue whose frames are meant for a GPU.

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use super::layout::Report;
use super::nic::NicQueue;
use super::{Error, Gpu, Result};
use crate::packet::gpu_queue::{GpuQueue, GpuTally, GpuTarget};
use crate::packet::{Port, QueueId, RxQueue};

/// How many threads of a kernel take part in DOCA's receive call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// One. It is the default because it assumes the least of the SDK.
    #[default]
    Thread = 0,
    /// A warp. Check its results on your NIC before you rely on them.
    Warp = 1,
    /// The whole block. Check its results too.
    Block = 2,
}

impl FromStr for Scope {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "thread" => Ok(Self::Thread),
            "warp" => Ok(Self::Warp),
            "block" => Ok(Self::Block),
            _ => Err(Error::Invalid(format!(
                "no scope is called `{name}`: use thread, warp or block"
            ))),
        }
    }
}

/// A queue that rules send frames to, for a [`Receiver`](super::Receiver) or
/// [`Batches`](super::Batches).
///
/// On a DOCA port the NIC writes straight to GPU memory. On any other it is an [`RxQueue`], whose
/// frames are copied across.
pub struct Queue(pub(super) Kind);

pub(super) enum Kind {
    Host(RxQueue),
    Nic(Box<NicQueue>),
}

impl Queue {
    /// Creates a queue. It gets nothing until an action names it.
    pub fn new(gpu: &Gpu, port: &Port) -> Result<Self> {
        let target = GpuTarget {
            pci_address: gpu.info().pci_address.clone(),
            needs_flush: gpu.info().compute_capability.0 < 9,
            context: gpu.context().clone(),
        };
        let shared_report = Arc::new(OnceLock::<Report>::new());
        let watched = shared_report.clone();
        let tally = Box::new(move || {
            // The drains first: frames that were taken before one would otherwise look lost.
            let read = |it: &Report| GpuTally {
                drains: it.idles(),
                delivered: it.frames(),
                overrun: it.overruns(),
            };
            watched.get().map(read).unwrap_or_default()
        });
        gpu.bind()?;
        let Some(queue) = GpuQueue::new(port, &target, tally)? else {
            return Ok(RxQueue::new(port)?.into());
        };
        let nic = NicQueue::new(gpu, queue)?;
        let _ = shared_report.set(nic.report.clone());
        Ok(Self(Kind::Nic(Box::new(nic))))
    }

    /// Sets how the GPU receives from DOCA. Other back ends ignore it.
    #[must_use]
    pub fn with_scope(mut self, scope: Scope) -> Self {
        if let Kind::Nic(nic) = &mut self.0 {
            nic.scope = scope;
        }
        self
    }

    /// The name of this queue in actions.
    pub fn id(&self) -> QueueId {
        match &self.0 {
            Kind::Host(queue) => queue.id(),
            Kind::Nic(nic) => nic.id(),
        }
    }

    /// Whether frames reach the GPU without passing through the host's memory.
    pub fn is_direct(&self) -> bool {
        matches!(self.0, Kind::Nic(_))
    }
}

impl From<RxQueue> for Queue {
    fn from(queue: RxQueue) -> Self {
        Self(Kind::Host(queue))
    }
}

impl From<&Queue> for QueueId {
    fn from(queue: &Queue) -> Self {
        queue.id()
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("id", &self.id()).field("direct", &self.is_direct()).finish()
    }
}
