//! A queue whose frames are meant for a GPU.

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use super::chunk::Shape;
use super::error::require;
use super::layout::{Report, Station};
use super::pinned::Pinned;
use super::{Error, Gpu, Result};
use crate::packet::gpu_queue::{GpuQueue, GpuTally, GpuTarget};
use crate::packet::{Port, QueueId, RxQueue};

/// The most frames that one receive takes from the NIC; `kMaxFrames` in the kernel. A ring must
/// hold as many, so that one receive and the margin against overruns fit in it together.
const NIC_BURST: u32 = 1024;
/// `kUnexpectedRing` in the kernel.
const UNEXPECTED_RING: u64 = u64::MAX;

/// How many threads of a kernel take part in DOCA's receive call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// One.
    Thread = 0,
    /// A warp.
    Warp = 1,
    /// The whole block.
    #[default]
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
        require(queue.ring().slots >= NIC_BURST, || {
            format!("a queue in GPU memory needs a port with a depth of at least {NIC_BURST}")
        })?;
        let report = Report::take_from(&mut Pinned::new(gpu, Report::BYTES)?);
        let _ = shared_report.set(report.clone());
        let (gpu, scope) = (gpu.clone(), Scope::default());
        Ok(Self(Kind::Nic(Box::new(NicQueue { queue, gpu, report, scope, at_close: None }))))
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
            Kind::Nic(nic) => nic.queue.id(),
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

/// A ring that the NIC fills, and the report of the one block that receives from it.
pub(super) struct NicQueue {
    queue: GpuQueue,
    pub gpu: Gpu,
    pub report: Report,
    scope: Scope,
    /// The kernel's empty receives and frames taken, when the stream was first seen to have ended.
    at_close: Option<(u64, u64)>,
}

impl NicQueue {
    /// Still without its staging memory and turn.
    pub fn station(&self) -> Station {
        let ring = self.queue.ring();
        Station {
            report: self.report.address(),
            source: ring.handle,
            stride: 1,
            slots: ring.slots,
            slot_size: ring.slot_size,
            scope: self.scope as u32,
            ..Station::default()
        }
    }

    /// The chunk that the kernel makes of `count` frames.
    pub fn shape(&self, count: usize) -> Shape {
        Shape { count, bytes: count * self.queue.ring().slot_size as usize }
    }

    pub fn chunk_capacity(&self) -> usize {
        self.shape(NIC_BURST as usize).capacity()
    }

    /// How the port ended, once the kernel has taken all that the ring held then.
    ///
    /// # Errors
    ///
    /// If a receive has failed on the GPU.
    pub fn drained(&mut self, is_stopping: bool) -> Result<Option<Result<()>>> {
        match self.report.error() {
            0 => {}
            UNEXPECTED_RING => return Err(Error::UnexpectedRing(self.queue.ring().slots)),
            code => return Err(Error::NicReceive(code)),
        }
        let Some(end) = self.queue.end().or(is_stopping.then_some(Ok(()))) else { return Ok(None) };
        let (idles, taken) = (self.report.idles(), self.report.frames() + self.report.overruns());
        let (idles_then, taken_then) = *self.at_close.get_or_insert((idles, taken));
        // The first empty receive may have begun earlier. If frames keep coming, none is empty.
        let most_held = u64::from(self.queue.ring().slots + NIC_BURST);
        let is_drained = idles >= idles_then + 2 || taken >= taken_then + most_held;
        Ok(is_drained.then(|| Ok(end?)))
    }
}

impl Drop for NicQueue {
    fn drop(&mut self) {
        // DOCA frees the ring in the thread's current context.
        if !self.gpu.is_forked() {
            let _ = self.gpu.bind();
        }
    }
}
