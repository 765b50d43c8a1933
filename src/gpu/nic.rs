//! A ring in GPU memory that the NIC fills.

use std::mem;

use cudarc::driver::{CudaSlice, DevicePtr, sys};

use super::chunk::Shape;
use super::error::{During, require};
use super::layout::{NicRing, Report, Station};
use super::pinned::Pinned;
use super::waiting::has_settled;
use super::{Error, Gpu, Result, Scope};
use crate::packet::QueueId;
use crate::packet::gpu_queue::GpuQueue;
use crate::{Wait, sync};

/// The most frames that one receive takes from the NIC; `kMaxFrames` in the kernel. A ring must
/// hold as many, so that one receive and the margin against overruns fit in it together.
const NIC_BURST: u32 = 1024;
/// `kUnexpectedRing` in the kernel.
const UNEXPECTED_RING: u64 = !0;
/// `kUnexpectedLength` in the kernel.
const UNEXPECTED_LENGTH: u64 = !1;

/// The ring, and the state and report of the one block that receives from it.
pub(super) struct NicQueue {
    queue: GpuQueue,
    pub gpu: Gpu,
    pub report: Report,
    pub scope: Scope,
    /// The kernel's [`NicRing`], which lasts from one launch to the next.
    state: Option<CudaSlice<NicRing>>,
    state_address: u64,
    /// The kernel's empty receives and frames taken, when the stream was first seen to have ended.
    at_close: Option<(u64, u64)>,
}

impl NicQueue {
    /// Marks every slot as not yet written, so no rule may name the queue before this returns.
    pub fn new(gpu: &Gpu, queue: GpuQueue) -> Result<Self> {
        let ring = queue.ring();
        require(ring.slots >= NIC_BURST, || {
            format!("a queue in GPU memory needs a port with a depth of at least {NIC_BURST}")
        })?;
        let report = Report::take_from(&mut Pinned::new(gpu, Report::BYTES)?);
        let mark = sync::random().map_err(Error::system("choose a ring's mark"))?;
        let stream = gpu.new_stream()?;
        let state = stream.clone_htod(&[NicRing::new(ring, mark)]).during("cuMemcpyHtoDAsync")?;
        let state_address = state.device_ptr(&stream).0;

        let words = ring.slots as usize * ring.slot_size as usize / size_of_val(&mark);
        // SAFETY: these are the ring's slots, which are not freed until the stream has settled.
        let status = unsafe { sys::cuMemsetD32Async(ring.start, mark, words, stream.cu_stream()) };
        status.result().during("cuMemsetD32Async")?;
        if let Err(error) = stream.synchronize().during("cuStreamSynchronize") {
            if !has_settled(&stream, Wait::Forever) {
                tracing::error!("the GPU may still write to a new ring; it is leaked");
                mem::forget(queue);
            }
            return Err(error);
        }
        let (gpu, scope, state) = (gpu.clone(), Scope::default(), Some(state));
        Ok(Self { queue, gpu, report, scope, state, state_address, at_close: None })
    }

    pub fn id(&self) -> QueueId {
        self.queue.id()
    }

    /// Still without its staging memory and turn.
    pub fn station(&self) -> Station {
        Station {
            report: self.report.address(),
            source: self.state_address,
            stride: 1,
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
        let ring = self.queue.ring();
        match self.report.error() {
            0 => {}
            UNEXPECTED_RING => return Err(Error::UnexpectedRing(ring.slots)),
            UNEXPECTED_LENGTH => return Err(Error::UnexpectedLength(ring.slot_size)),
            code => return Err(Error::NicReceive(code)),
        }
        let Some(end) = self.queue.end().or(is_stopping.then_some(Ok(()))) else { return Ok(None) };
        let (idles, taken) = (self.report.idles(), self.report.frames() + self.report.overruns());
        let (idles_then, taken_then) = *self.at_close.get_or_insert((idles, taken));
        // The first empty receive may have begun earlier. If frames keep coming, none is empty.
        let most_held = u64::from(ring.slots + NIC_BURST);
        let is_drained = idles >= idles_then + 2 || taken >= taken_then + most_held;
        Ok(is_drained.then(|| Ok(end?)))
    }
}

impl Drop for NicQueue {
    fn drop(&mut self) {
        if self.gpu.is_forked() {
            return mem::forget(self.state.take());
        }
        // DOCA frees the ring in the thread's current context.
        let _ = self.gpu.bind();
    }
}
