//! Frames in GPU memory, a batch at a time, for the caller's own kernels.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{fmt, thread};

use cudarc::driver::{CudaEvent, CudaFunction, CudaSlice, CudaStream, DevicePtrMut, result};

use super::chunk::{self, Packer, Shape};
use super::error::During;
use super::layout::{Launch, Station};
use super::nic::NicQueue;
use super::pinned::{LINE, Pinned};
use super::queue::Kind;
use super::readers::{Readers, Reads};
use super::receiver::DEFAULT_LEASE;
use super::waiting::{DROP_WAIT, has_settled, poll_until};
use super::{Batch, Error, Gpu, Program, Queue, Result, kernel};
use crate::Wait;
use crate::packet::RxQueue;

/// Batches that can be on their way, or being read, at once.
const SLOTS: usize = 4;

struct Slot {
    memory: CudaSlice<u8>,
    filled: CudaEvent,
    /// The work on the batch that it last held.
    reads: Reads,
}

impl Slot {
    /// Has `fill` queue work on `stream` that writes to the slot's address, after its last reads.
    fn fill(&mut self, stream: &CudaStream, fill: impl FnOnce(u64) -> Result<()>) -> Result<()> {
        let address = self.reads.precede(stream, &mut self.memory)?;
        // This tells cudarc of the write, for streams that are not among the readers.
        let write = self.memory.device_ptr_mut(stream).1;
        fill(address)?;
        drop(write);
        self.filled.record(stream).during("cuEventRecord")
    }

    fn await_filled(&self, wait: Wait) -> Result<bool> {
        poll_until(wait, || self.filled.try_is_complete().during("cuEventQuery"))
    }
}

/// Bursts are packed in pinned memory, which the GPU's copy engine reads.
struct FromHost {
    /// Closed by the drop, even if the rest must wait.
    queue: Option<RxQueue>,
    packer: Packer,
    staging: Pinned,
}

impl FromHost {
    fn fill(&mut self, stream: &CudaStream, slot: &mut Slot, index: usize, wait: Wait) -> Filled {
        if !slot.await_filled(wait)? {
            return Ok(Some(Shape::default()));
        }
        let Some(queue) = &mut self.queue else { return Ok(None) };
        let Some(burst) = queue.recv_timeout(wait)? else { return Ok(None) };
        // SAFETY: the last copy from here has ended. After a failure that hides one, none follows.
        let chunk = unsafe { self.staging.bytes_mut(index * chunk::CAPACITY, chunk::CAPACITY) };
        burst.iter().for_each(|frame| self.packer.push(chunk, &frame));
        let shape = self.packer.seal(chunk);
        if shape.count > 0 {
            slot.fill(stream, |address| {
                // SAFETY: both have room for a chunk, and live until the stream has settled.
                unsafe {
                    result::memcpy_htod_async(address, &chunk[..shape.len()], stream.cu_stream())
                }
                .during("cuMemcpyHtoDAsync")
            })?;
        }
        Ok(Some(shape))
    }
}

/// A kernel copies frames out of the NIC's ring, where they could be overwritten while lent.
struct FromNic {
    queue: Box<NicQueue>,
    function: CudaFunction,
    exit: Pinned,
    lease_cycles: u64,
    is_running: bool,
    frames_lent: u64,
}

impl FromNic {
    fn fill(&mut self, stream: &CudaStream, slot: &mut Slot, wait: Wait) -> Filled {
        loop {
            if !self.is_running {
                if let Some(end) = self.queue.drained(false)? {
                    return end.map(|()| None);
                }
                slot.fill(stream, |staging| self.launch(stream, staging))?;
            }
            self.is_running = !slot.await_filled(wait)?;
            let count =
                if self.is_running { 0 } else { self.queue.report.frames() - self.frames_lent };
            if count > 0 || wait.expired() {
                self.frames_lent += count;
                return Ok(Some(self.queue.shape(count as usize)));
            }
        }
    }

    fn launch(&self, stream: &CudaStream, staging: u64) -> Result<()> {
        let station = Station { staging, ..self.queue.station() };
        let (stop, lease_cycles) = (self.exit.address(), self.lease_cycles);
        let launch = Launch { stop, lease_cycles, ..Launch::default() };
        // SAFETY: the context is bound, the kernel takes a station, the slot has room for a chunk,
        // and all of it lives until the stream has settled.
        unsafe { kernel::launch(&self.function, stream, 1, &launch, &station) }
    }
}

/// What is in the slot, which may be nothing; `None` at the end of the stream.
type Filled = Result<Option<Shape>>;

enum Source {
    Host(FromHost),
    Nic(FromNic),
}

/// Receives a queue's frames into GPU memory, and lends them as cudarc views.
///
/// Work that is queued on the consumer's stream before the next receive may read the batch. It
/// starts when the frames have arrived, and their memory is not used again until it has ended.
/// Meanwhile later batches are copied, on a stream of their own.
pub struct Batches {
    gpu: Gpu,
    /// Leaked if the GPU cannot be shown to be done with it.
    held: ManuallyDrop<Held>,
    current: usize,
    is_lent: bool,
    failure: Option<Error>,
}

struct Held {
    source: Source,
    slots: Vec<Slot>,
    stream: Arc<CudaStream>,
    readers: Readers,
}

impl Batches {
    /// Prepares to receive for kernels on `stream`. On DOCA this compiles a kernel, with nvcc.
    pub fn new(gpu: &Gpu, queue: impl Into<Queue>, stream: &Arc<CudaStream>) -> Result<Self> {
        let readers = Readers::new(gpu, stream)?;
        let (capacity, source) = match queue.into().0 {
            Kind::Host(queue) => {
                let staging = Pinned::new(gpu, SLOTS * chunk::CAPACITY)?;
                (
                    chunk::CAPACITY,
                    Source::Host(FromHost { queue: Some(queue), packer: Packer::new(), staging }),
                )
            }
            Kind::Nic(queue) => {
                gpu.require_owns(queue.gpu.context())?;
                let module =
                    Program::from_source(include_str!("doca_batch.cu")).load_for(gpu, true)?;
                let source = FromNic {
                    queue,
                    function: module
                        .load_function("wharfage_doca_batch")
                        .during("cuModuleGetFunction")?,
                    exit: Pinned::new(gpu, LINE)?,
                    lease_cycles: gpu.cycles(DEFAULT_LEASE)?,
                    is_running: false,
                    frames_lent: 0,
                };
                (source.queue.chunk_capacity(), Source::Nic(source))
            }
        };
        let stream = gpu.new_stream()?;
        let slot = |_| {
            let memory = stream.alloc_zeros(capacity).during("cuMemAlloc")?;
            let filled = gpu.context().new_event(None).during("cuEventCreate")?;
            Ok(Slot { memory, filled, reads: Reads::default() })
        };
        let slots = (0..SLOTS).map(slot).collect::<Result<_>>()?;
        let held = ManuallyDrop::new(Held { source, slots, stream, readers });
        Ok(Self { gpu: gpu.clone(), held, current: 0, is_lent: false, failure: None })
    }

    /// Lets work on one more stream read the batches that are received from now on.
    pub fn also_read_by(&mut self, stream: &Arc<CudaStream>) -> Result<()> {
        self.held.readers.add(stream)
    }

    /// Sleeps until there are frames. The results are those of [`RxQueue::recv`].
    pub fn recv(&mut self) -> Result<Option<Batch<'_>>> {
        self.recv_timeout(Wait::Forever)
    }

    /// [`recv`](Self::recv), for at most `wait`; then the batch is empty.
    pub fn recv_timeout(&mut self, wait: impl Into<Wait>) -> Result<Option<Batch<'_>>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let filled = self.fill(wait.into().start());
        let shape = filled.inspect_err(|failure| self.failure = Some(failure.clone()))?;
        Ok(shape.map(|shape| Batch { memory: &self.held.slots[self.current].memory, shape }))
    }

    fn fill(&mut self, wait: Wait) -> Filled {
        self.gpu.bind()?;
        let Held { source, slots, stream, readers } = &mut *self.held;
        if self.is_lent {
            slots[self.current].reads = readers.mark()?;
            (self.current, self.is_lent) = ((self.current + 1) % SLOTS, false);
        }
        let slot = &mut slots[self.current];
        let shape = match source {
            Source::Host(source) => source.fill(stream, slot, self.current, wait)?,
            Source::Nic(source) => source.fill(stream, slot, wait)?,
        };
        if shape.is_some_and(|shape| shape.count > 0) {
            readers.wait(&slot.filled)?;
            self.is_lent = true;
        }
        Ok(shape)
    }
}

impl Held {
    /// Waits for our own work, and puts the freeing of the slots behind that of the readers.
    fn retire(&mut self, gpu: &Gpu, wait: Wait) -> Result<()> {
        gpu.bind()?;
        if !has_settled(&self.stream, wait) {
            return Err(Error::TimedOut);
        }
        let reads = self.readers.mark()?;
        let follow = |slot: &mut Slot| reads.precede(&self.stream, &mut slot.memory).map(drop);
        self.slots.iter_mut().try_for_each(follow)
    }

    /// Gives it back if the GPU may still use it.
    fn free(mut held: ManuallyDrop<Self>, gpu: &Gpu, wait: Wait) -> Option<ManuallyDrop<Self>> {
        let mut outcome = held.retire(gpu, wait);
        // The first try may only have met an error that was left in the context.
        if let Err(Error::Call { .. }) = outcome {
            outcome = held.retire(gpu, wait);
        }
        let is_unused = matches!(outcome, Ok(()) | Err(Error::KernelFailed { .. }));
        if is_unused {
            drop(ManuallyDrop::into_inner(held));
            return None;
        }
        Some(held)
    }
}

impl Drop for Batches {
    fn drop(&mut self) {
        if self.gpu.is_forked() {
            return;
        }
        // SAFETY: the field is not used again.
        let mut held = ManuallyDrop::new(unsafe { ManuallyDrop::take(&mut self.held) });
        match &mut held.source {
            Source::Host(source) => source.queue = None,
            Source::Nic(source) => source.exit.word(0).store(1, Ordering::Release),
        }
        let Some(held) = Held::free(held, &self.gpu, DROP_WAIT.into()) else { return };
        // A copy is waiting for a reader that is far behind, or DOCA's receive has not returned.
        tracing::warn!("the GPU is not done with some batches; they are kept until it is");
        let gpu = self.gpu.clone();
        let report_leak = || tracing::error!("the GPU may still use some batches; they are leaked");
        let later = move || Held::free(held, &gpu, Wait::Forever).map(|_| report_leak());
        if thread::Builder::new().name("wharfage-gpu".into()).spawn(later).is_err() {
            report_leak();
        }
    }
}

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches").finish_non_exhaustive()
    }
}
