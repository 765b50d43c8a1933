//! A queue that the NIC fills in GPU memory, and that a kernel consumes.
#![cfg_attr(not(all(feature = "cuda", feature = "doca")), allow(dead_code))]

use std::any::Any;
use std::sync::Arc;

use super::engine::Engine;
use super::{Port, QueueId, Result};

/// The GPU that a queue is to live on.
pub(crate) struct GpuTarget {
    /// As in `0000:17:00.0`.
    pub pci_address: String,
    /// Whether the GPU predates Hopper, and so must flush its memory to see what the NIC wrote.
    pub needs_flush: bool,
    /// The CUDA context. The back end holds it for as long as it has anything on that GPU.
    pub context: Arc<dyn Any + Send + Sync>,
}

/// What a kernel needs to receive from the NIC.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GpuRing {
    /// The device address of DOCA's `doca_gpu_eth_rxq`.
    pub handle: u64,
    /// The device address of the first slot.
    pub start: u64,
    pub slots: u32,
    pub slot_size: u32,
    pub has_flush_queue: bool,
}

/// What became of the frames that a kernel has taken from its ring.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct GpuTally {
    pub delivered: u64,
    /// Frames that the NIC may have overwritten before the handler was done with them.
    pub overrun: u64,
    /// How many receives have left the ring empty. It tells lost frames from waiting ones.
    pub drains: u64,
}

/// Reads a kernel's running totals. It must not block or call into the port.
pub(crate) type ReadTally = Box<dyn Fn() -> GpuTally + Send + Sync>;
pub(super) type SharedTally = Arc<dyn Fn() -> GpuTally + Send + Sync>;

/// Dropping this frees the ring, so the kernel must have ended. If that cannot be shown, forget it.
pub(crate) struct GpuQueue {
    engine: Arc<Engine>,
    id: QueueId,
    ring: GpuRing,
}

impl GpuQueue {
    /// `None` if the port's back end cannot write to GPU memory. The CUDA context must be current.
    /// `tally` is read for the port's statistics, and a last time on drop.
    pub fn new(port: &Port, gpu: &GpuTarget, tally: ReadTally) -> Result<Option<Self>> {
        let opened = port.engine.rules().open_gpu_queue(gpu, tally.into())?;
        Ok(opened.map(|(id, ring)| Self { engine: Arc::clone(&port.engine), id, ring }))
    }

    pub fn id(&self) -> QueueId {
        self.id
    }

    pub fn ring(&self) -> GpuRing {
        self.ring
    }

    /// `Some` once the port has stopped or failed.
    pub fn end(&self) -> Option<Result<()>> {
        self.engine.fanout().end()
    }
}

impl Drop for GpuQueue {
    fn drop(&mut self) {
        if !self.engine.is_forked() {
            self.engine.rules().close_queue(self.id);
        }
    }
}
