//! GPUs, their memory, and the maps that let a NIC write to memory.

use std::alloc::{self, Layout};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;

use crate::c::*;
use crate::common::Device;
use crate::ledger::{Id, Outcome, Sdk, call, handle};

pub type Allocator = (unsafe extern "C" fn(usize) -> *mut u8, unsafe extern "C" fn(*mut u8));

#[derive(Default)]
pub struct Gpus {
    /// Without one, GPU memory is ordinary memory.
    pub allocator: Option<Allocator>,
    /// Each dma-buf descriptor that was handed out, and its inode.
    descriptors: Vec<(c_int, u64)>,
}

fn inode(fd: c_int) -> Option<u64> {
    // SAFETY: `fstat` accepts any number, and fills the plain struct.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::fstat(fd, &mut status) == 0).then_some(status.st_ino)
    }
}

fn page_size() -> usize {
    // SAFETY: no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

impl Gpus {
    pub fn open_descriptors(&self) -> impl Iterator<Item = c_int> {
        self.descriptors.iter().filter(|&&(fd, was)| inode(fd) == Some(was)).map(|&(fd, _)| fd)
    }

    pub fn allocate(&self, size: usize) -> Outcome<Block> {
        let layout = Layout::from_size_align(size.max(1), page_size());
        let layout = layout.map_err(|_| DOCA_ERROR_NO_MEMORY)?;
        // SAFETY: the size is not 0.
        let start = unsafe {
            self.allocator.map_or_else(|| alloc::alloc(layout), |(allocate, _)| allocate(size))
        };
        if start.is_null() {
            return Err(DOCA_ERROR_NO_MEMORY);
        }
        Ok(Block { start, layout, allocator: self.allocator })
    }
}

pub struct Block {
    pub start: *mut u8,
    layout: Layout,
    allocator: Option<Allocator>,
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it came from this allocator.
        unsafe {
            match self.allocator {
                Some((_, free)) => free(self.start),
                None => alloc::dealloc(self.start, self.layout),
            }
        }
    }
}

pub struct Gpu;

struct GpuMemory(Block);

#[derive(Default)]
pub struct Mmap {
    pub nic: Option<usize>,
    pub range: Option<Range<usize>>,
    pub is_on_gpu: bool,
    pub is_started: bool,
    dmabuf: Option<c_int>,
}

impl Sdk {
    /// The allocation that holds all of the range.
    fn gpu_memory(&self, start: *mut c_void, len: usize) -> Option<Id> {
        let holds = |block: &Block| {
            let offset = start.addr().checked_sub(block.start.addr());
            offset.is_some_and(|offset| offset + len <= block.layout.size())
        };
        self.all::<GpuMemory>().find(|(_, memory)| holds(&memory.0)).map(|(id, _)| id)
    }

    fn unstarted(&mut self, mmap: *mut doca_mmap, code: doca_error_t) -> Outcome<&mut Mmap> {
        let is_started = self.get::<Mmap>(mmap.addr())?.is_started;
        self.require(!is_started, code, "the mmap has started")?;
        self.get(mmap.addr())
    }

    fn set_range(&mut self, mmap: *mut doca_mmap, start: *mut c_void, len: usize) -> Outcome {
        let memory = self.gpu_memory(start, len);
        let is_first = self.unstarted(mmap, DOCA_ERROR_BAD_STATE)?.range.is_none();
        self.require(is_first, DOCA_ERROR_NOT_PERMITTED, "the mmap already has a range")?;
        self.parents(mmap.addr()).extend(memory);
        let mmap = self.get::<Mmap>(mmap.addr())?;
        mmap.range = Some(start as usize..start as usize + len);
        mmap.is_on_gpu = memory.is_some();
        Ok(())
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_gpu_create(
    pci_address: *const c_char,
    gpu: *mut *mut doca_gpu,
) -> doca_error_t {
    call(|sdk| {
        if !CStr::from_ptr(pci_address).to_bytes().contains(&b':') {
            return Err(DOCA_ERROR_INVALID_VALUE);
        }
        *gpu = handle(sdk.create(Gpu, &[]));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_gpu_destroy(gpu: *mut doca_gpu) -> doca_error_t {
    call(|sdk| sdk.destroy::<Gpu>(gpu.addr(), DOCA_ERROR_IN_USE).map(drop))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_gpu_mem_alloc(
    gpu: *mut doca_gpu,
    size: usize,
    alignment: usize,
    kind: doca_gpu_mem_type,
    on_gpu: *mut *mut c_void,
    on_cpu: *mut *mut c_void,
) -> doca_error_t {
    call(|sdk| {
        sdk.get::<Gpu>(gpu.addr())?;
        let is_valid = size > 0 && (alignment == 0 || alignment.is_power_of_two());
        sdk.require(is_valid, DOCA_ERROR_INVALID_VALUE, "bad size or alignment")?;
        let block = sdk.gpus.allocate(size)?;
        *on_gpu = block.start.cast();
        if kind != DOCA_GPU_MEM_TYPE_GPU {
            *on_cpu = block.start.cast();
        }
        sdk.create(GpuMemory(block), &[gpu.addr()]);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_gpu_mem_free(gpu: *mut doca_gpu, start: *mut c_void) -> doca_error_t {
    call(|sdk| {
        sdk.get::<Gpu>(gpu.addr())?;
        let memory = sdk.gpu_memory(start, 1).unwrap_or(0);
        sdk.destroy::<GpuMemory>(memory, DOCA_ERROR_IN_USE).map(drop)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_gpu_dmabuf_fd(
    gpu: *mut doca_gpu,
    start: *mut c_void,
    size: usize,
    fd: *mut c_int,
) -> doca_error_t {
    call(|sdk| {
        sdk.get::<Gpu>(gpu.addr())?;
        let is_valid = sdk.gpu_memory(start, size).is_some() && size.is_multiple_of(page_size());
        sdk.require(is_valid, DOCA_ERROR_INVALID_VALUE, "not whole pages of GPU memory")?;
        *fd = libc::memfd_create(c"dma-buf".as_ptr(), libc::MFD_CLOEXEC);
        sdk.gpus.descriptors.push((*fd, inode(*fd).ok_or(DOCA_ERROR_DRIVER)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_mmap_create(mmap: *mut *mut doca_mmap) -> doca_error_t {
    call(|sdk| {
        *mmap = handle(sdk.create(Mmap::default(), &[]));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_mmap_add_dev(
    mmap: *mut doca_mmap,
    dev: *mut doca_dev,
) -> doca_error_t {
    call(|sdk| {
        let nic = sdk.get::<Device>(dev.addr())?.nic;
        sdk.unstarted(mmap, DOCA_ERROR_NOT_PERMITTED)?.nic = Some(nic);
        sdk.parents(mmap.addr()).push(dev.addr());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_mmap_set_memrange(
    mmap: *mut doca_mmap,
    start: *mut c_void,
    len: usize,
) -> doca_error_t {
    call(|sdk| sdk.set_range(mmap, start, len))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_mmap_set_dmabuf_memrange(
    mmap: *mut doca_mmap,
    fd: c_int,
    start: *mut c_void,
    offset: usize,
    len: usize,
) -> doca_error_t {
    call(|sdk| {
        let is_valid = offset == 0 && sdk.gpus.open_descriptors().any(|open| open == fd);
        sdk.require(is_valid, DOCA_ERROR_INVALID_VALUE, "not the start of an open dma-buf")?;
        sdk.set_range(mmap, start, len)?;
        sdk.get::<Mmap>(mmap.addr())?.dmabuf = Some(fd);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_mmap_set_permissions(
    mmap: *mut doca_mmap,
    access: u32,
) -> doca_error_t {
    call(|sdk| {
        sdk.unstarted(mmap, DOCA_ERROR_BAD_STATE)?;
        let is_writable = access & DOCA_ACCESS_FLAG_LOCAL_READ_WRITE != 0;
        sdk.require(is_writable, DOCA_ERROR_INVALID_VALUE, "the NIC could not write")
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_mmap_start(mmap: *mut doca_mmap) -> doca_error_t {
    call(|sdk| {
        let mmap = sdk.unstarted(mmap, DOCA_ERROR_BAD_STATE)?;
        mmap.is_started = mmap.nic.is_some() && mmap.range.is_some();
        let is_complete = mmap.is_started;
        sdk.require(is_complete, DOCA_ERROR_BAD_STATE, "the mmap lacks a device or a range")
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_mmap_destroy(mmap: *mut doca_mmap) -> doca_error_t {
    call(|sdk| {
        let Mmap { dmabuf, range, is_on_gpu, .. } =
            sdk.destroy(mmap.addr(), DOCA_ERROR_NOT_PERMITTED)?;
        let is_open = dmabuf.is_none_or(|fd| sdk.gpus.open_descriptors().any(|open| open == fd));
        sdk.require(is_open, DOCA_ERROR_BAD_STATE, "the dma-buf was closed first")?;
        // `msync` fails on pages that are gone. Rings are large enough to be unmapped when freed.
        let is_mapped = range.filter(|_| !is_on_gpu).is_none_or(|range| {
            let page = range.start / page_size() * page_size();
            libc::msync(page as *mut c_void, range.end - page, libc::MS_ASYNC) == 0
        });
        sdk.require(is_mapped, DOCA_ERROR_BAD_STATE, "the memory was freed first")
    })
}
