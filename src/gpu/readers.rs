//! The streams that read what is lent to a consumer.

use std::sync::Arc;

use cudarc::driver::{CudaEvent, CudaSlice, CudaStream, DevicePtrMut};

use super::error::During;
use super::{Gpu, Result};

/// cudarc remembers only the last stream that read a slice, and nothing if its tracking is off.
#[derive(Debug)]
pub(super) struct Readers {
    gpu: Gpu,
    streams: Vec<Arc<CudaStream>>,
}

impl Readers {
    pub fn new(gpu: &Gpu, first: &Arc<CudaStream>) -> Result<Self> {
        let mut readers = Self { gpu: gpu.clone(), streams: Vec::new() };
        readers.add(first)?;
        Ok(readers)
    }

    pub fn add(&mut self, stream: &Arc<CudaStream>) -> Result<()> {
        self.gpu.require_owns(stream.context())?;
        if !self.streams.contains(stream) {
            self.streams.push(stream.clone());
        }
        Ok(())
    }

    /// Holds back their later work until `event`.
    pub fn wait(&self, event: &CudaEvent) -> Result<()> {
        self.streams.iter().try_for_each(|stream| stream.wait(event).during("cuStreamWaitEvent"))
    }

    /// Marks the work that they have been given so far.
    pub fn mark(&self) -> Result<Reads> {
        let events = self.streams.iter().map(|stream| stream.record_event(None));
        Ok(Reads(events.map(|event| event.during("cuEventRecord")).collect::<Result<_>>()?))
    }
}

/// Work that may read some memory.
#[derive(Debug, Default)]
pub(super) struct Reads(Vec<CudaEvent>);

impl Reads {
    /// Holds back later work on `writer` until these reads, and the last that cudarc saw of
    /// `memory`, have ended. Returns the memory's address.
    pub fn precede(&self, writer: &CudaStream, memory: &mut CudaSlice<u8>) -> Result<u64> {
        self.0.iter().try_for_each(|event| writer.wait(event)).during("cuStreamWaitEvent")?;
        let address = memory.device_ptr_mut(writer).0;
        writer.context().check_err().during("cuStreamWaitEvent")?;
        Ok(address)
    }
}
