//! The Rust side of a `__device__` handler.

use std::fmt;
use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, DevicePtrMut};
use zerocopy::{Immutable, IntoBytes};

use super::error::During;
use super::waiting::End;
use super::{Gpu, Outlet, Program, Result};

/// How many counters a handler has.
pub const HANDLER_COUNTERS: usize = 8;

/// What a [`Receiver`](super::Receiver)'s kernel does with frames: a struct in CUDA C++, as
/// `wharfage.cuh` describes it, and the owner of the GPU memory that it works on.
///
/// # Safety
///
/// The device code must be sound for any frames, given the members that [`bind`](Self::bind) sets.
/// Those must have the C++ struct's types and order. Memory that they point to must belong to
/// `self`, and nothing else may reach or free it until `self` is given back or dropped.
pub unsafe trait Handler: Send + 'static {
    /// The first argument of `WHARFAGE_HANDLER`.
    const NAME: &'static str;

    /// The handler's counters, as the host sees them: the array itself will do.
    type Counts: From<[u64; HANDLER_COUNTERS]>;

    /// The code that holds the handler.
    fn program(&self) -> Program;

    /// Sets the members of the C++ struct, in order. Called once for each receiver.
    fn bind(&mut self, _fields: &mut Fields<'_>) -> Result<()> {
        Ok(())
    }
}

/// The members of a handler's C++ struct, laid out as C does.
pub struct Fields<'a> {
    gpu: &'a Gpu,
    stream: &'a CudaStream,
    bytes: Vec<u8>,
    alignment: usize,
    outlet_ends: Vec<Arc<End>>,
}

impl<'a> Fields<'a> {
    pub(super) fn new(gpu: &'a Gpu, stream: &'a CudaStream) -> Self {
        Self { gpu, stream, bytes: Vec::new(), alignment: 1, outlet_ends: Vec::new() }
    }

    /// Adds a number, or an array or `repr(C)` struct of them.
    pub fn value<T: IntoBytes + Immutable>(&mut self, value: T) -> &mut Self {
        self.bytes.resize(self.bytes.len().next_multiple_of(align_of::<T>()), 0);
        self.bytes.extend_from_slice(value.as_bytes());
        self.alignment = self.alignment.max(align_of::<T>());
        self
    }

    /// Adds a `T *`. The kernel starts after all work already queued on the slice.
    pub fn pointer<T>(&mut self, slice: &mut CudaSlice<T>) -> Result<&mut Self> {
        // cudarc's own tracking may be off, or be that of another `CudaContext` of the same GPU.
        self.follow(slice.stream())?;
        // The guard's record is not needed: the host waits for the kernel before giving `self` back.
        let (address, _) = slice.device_ptr_mut(self.stream);
        self.gpu.context().check_err().during("cuStreamWaitEvent")?;
        Ok(self.value(address))
    }

    /// Adds a `wharfage::Outlet`. An outlet serves one receiver, once.
    pub fn outlet(&mut self, outlet: &mut Outlet) -> Result<&mut Self> {
        self.follow(outlet.stream())?;
        let (words, end) = outlet.attach()?;
        self.outlet_ends.push(end);
        Ok(self.value(words))
    }

    fn follow(&self, other: &CudaStream) -> Result<()> {
        self.gpu.require_owns(other.context())?;
        self.stream.join(other).during("cuStreamWaitEvent")
    }

    /// The struct, and the ends of its outlets.
    pub(super) fn finish(mut self) -> (Vec<u8>, Vec<Arc<End>>) {
        // C++ gives even an empty struct a byte.
        self.bytes.resize(self.bytes.len().next_multiple_of(self.alignment).max(1), 0);
        (self.bytes, self.outlet_ends)
    }
}

impl fmt::Debug for Fields<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fields").field("bytes", &self.bytes.len()).finish()
    }
}
