//! Host memory that the GPU reads and writes in place.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cudarc::driver::{result, sys};

use super::error::During;
use super::{Gpu, Result};

/// Parts are multiples of this, so that no two share a cache line of either processor.
pub(super) const LINE: usize = 128;

#[derive(Debug)]
struct Allocation {
    gpu: Gpu,
    host: *mut u8,
}

// SAFETY: it is plain memory, reached only through atomics or by a caller who vouches for it.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.gpu.is_forked() {
            return;
        }
        let _ = self.gpu.bind();
        // SAFETY: it came from `malloc_host`, and whoever gave the GPU its address holds a part
        // until that work has ended.
        if let Err(error) = unsafe { result::free_host(self.host.cast()) } {
            tracing::debug!("cuMemFreeHost failed: {:?}", error.0);
        }
    }
}

/// A part of an allocation. Freeing one waits for every running kernel, so parts share them.
#[derive(Clone, Debug)]
pub(super) struct Pinned {
    allocation: Arc<Allocation>,
    offset: usize,
    address: u64,
    len: usize,
}

impl Pinned {
    /// `len` bytes of zeros.
    pub fn new(gpu: &Gpu, len: usize) -> Result<Self> {
        gpu.bind()?;
        // SAFETY: it is zeroed below, before anything reads it.
        let host = unsafe { result::malloc_host(len, sys::CU_MEMHOSTALLOC_DEVICEMAP) };
        let host = host.during("cuMemHostAlloc")?;
        let allocation = Arc::new(Allocation { gpu: gpu.clone(), host: host.cast() });
        let mut address = 0;
        // SAFETY: the allocation has `len` bytes, and the driver writes one address.
        let status = unsafe {
            ptr::write_bytes(allocation.host, 0, len);
            sys::cuMemHostGetDevicePointer_v2(&mut address, host, 0)
        };
        status.result().during("cuMemHostGetDevicePointer")?;
        Ok(Self { allocation, offset: 0, address, len })
    }

    /// Takes the first `len` bytes as a part of their own.
    pub fn split_off(&mut self, len: usize) -> Self {
        assert!(len <= self.len && len.is_multiple_of(LINE));
        let first = Self { len, ..self.clone() };
        self.offset += len;
        self.address += len as u64;
        self.len -= len;
        first
    }

    /// Where the GPU sees it.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The word at byte `at`.
    pub fn word(&self, at: usize) -> &AtomicU64 {
        assert!(at.is_multiple_of(8) && at + 8 <= self.len);
        // SAFETY: it is in bounds and aligned, and kernels use such words only whole.
        unsafe { AtomicU64::from_ptr(self.allocation.host.add(self.offset + at).cast()) }
    }

    /// # Safety
    ///
    /// Neither the GPU nor a clone may use these bytes while they are borrowed.
    pub unsafe fn bytes_mut(&mut self, at: usize, len: usize) -> &mut [u8] {
        assert!(at + len <= self.len);
        // SAFETY: they are in bounds and initialised, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts_mut(self.allocation.host.add(self.offset + at), len) }
    }
}
