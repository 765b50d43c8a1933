//! Cyclic queues in GPU memory.

use std::ffi::{CString, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;
use std::sync::Arc;

use super::error::{advise, call};
use super::flow::Adapter;
use super::handle::Handle;
use super::rxq::{Consumer, DataPath, Geometry, Mapping, Owner, Rxq};
use crate::packet::gpu_queue::{GpuRing, GpuTarget};
use crate::packet::{Error, Result};
use crate::sys::doca::{doca_ctx, doca_eth_rxq, doca_gpu, doca_gpu_mem_type};

struct Gpu {
    /// Its parent is the CUDA context.
    handle: Handle<doca_gpu, Owner>,
    needs_flush: bool,
}

/// A ring can be freed on any thread, since it lasts until no rule names it.
fn make_current(context: &Owner) {
    #[cfg(feature = "cuda")]
    if let Some(context) = context.downcast_ref::<cudarc::driver::CudaContext>()
        && let Err(error) = context.bind_to_thread()
    {
        tracing::warn!(%error, "freeing a ring without its CUDA context");
    }
    #[cfg(not(feature = "cuda"))]
    let _ = context;
}

impl Gpu {
    fn open(target: &GpuTarget) -> Result<Arc<Self>> {
        let address = CString::new(&*target.pci_address)
            .map_err(|_| Error::Invalid("the GPU's PCI address holds a NUL".into()))?;
        // SAFETY: the handle holds the context.
        let handle = unsafe {
            Handle::create(
                Arc::clone(&target.context),
                |_, gpu| call!(doca_gpu_create(address.as_ptr(), gpu)),
                |gpu, context| {
                    make_current(context);
                    call!(doca_gpu_destroy(gpu))
                },
            )?
        };
        Ok(Arc::new(Self { handle, needs_flush: target.needs_flush }))
    }

    /// Memory on the GPU that the NIC reaches by dma-buf, or else through nvidia-peermem; and its
    /// address.
    fn memory(self: &Arc<Self>, adapter: &Arc<Adapter>, len: u32) -> Result<(Mapping, u64)> {
        let (gpu, size, page) = (self.handle.as_ptr(), len as usize, rustix::param::page_size());
        let kind = doca_gpu_mem_type::DOCA_GPU_MEM_TYPE_GPU;
        // SAFETY: the memory holds the GPU.
        let memory: Arc<Handle<c_void, _>> = Arc::new(unsafe {
            Handle::create(
                Arc::clone(self),
                |_, start| call!(doca_gpu_mem_alloc(gpu, size, page, kind, start, ptr::null_mut())),
                |start, gpu| {
                    make_current(gpu.handle.parents());
                    call!(doca_gpu_mem_free(gpu.handle.as_ptr(), start))
                },
            )?
        });
        let start = memory.as_ptr();
        // SAFETY: the memory is new, and only the mapping knows it.
        let map = |fd| unsafe { Mapping::new(adapter, Arc::clone(&memory) as _, start, len, fd) };
        let mut fd = -1;
        // SAFETY: the range is the allocation's, and the descriptor that comes back is ours.
        let dmabuf = unsafe {
            call!(doca_gpu_dmabuf_fd(gpu, start, size, &mut fd)).map(|()| OwnedFd::from_raw_fd(fd))
        };
        let mapping = dmabuf.and_then(|fd| map(Some(fd))).or_else(|refusal| {
            tracing::info!(%refusal, "no dma-buf: mapping GPU memory through nvidia-peermem");
            map(None).map_err(|error| {
                let fix = "use NVIDIA's open kernel driver, or run `modprobe nvidia-peermem`";
                advise(error, &format!("dma-buf failed too ({refusal}): {fix}"))
            })
        })?;
        Ok((mapping, start as u64))
    }
}

impl Consumer for Gpu {
    fn path(&self) -> DataPath {
        DataPath::Gpu
    }

    unsafe fn attach(&self, rxq: *mut doca_eth_rxq, context: *mut doca_ctx) -> Result<()> {
        // SAFETY: by the caller's word.
        unsafe {
            if self.needs_flush {
                call!(doca_eth_rxq_gpu_enable_mcst_qp(rxq))?;
            }
            call!(doca_ctx_set_datapath_on_gpu(context, self.handle.as_ptr()))
        }
    }

    fn wind_down(&self) {
        make_current(self.handle.parents());
    }
}

/// The target's CUDA context must be current.
pub fn open(
    adapter: &Arc<Adapter>,
    id: u16,
    geometry: Geometry,
    target: &GpuTarget,
) -> Result<(Arc<Rxq>, GpuRing)> {
    // NVIDIA's programs use only powers of two, and the NIC may round any other size.
    let geometry = Geometry { slot_size: geometry.slot_size.next_power_of_two(), ..geometry };
    geometry.check(adapter)?;
    let len = geometry.buffer_len(adapter, DataPath::Gpu)?;
    let gpu = Gpu::open(target)?;
    let (mapping, start) = gpu.memory(adapter, len)?;
    let rxq = Rxq::start(id, geometry, mapping, gpu)?;
    let mut handle = ptr::null_mut();
    // SAFETY: the queue is running.
    unsafe { call!(doca_eth_rxq_get_gpu_handle(rxq.as_ptr(), &mut handle))? };
    let (Geometry { depth: slots, slot_size }, has_flush_queue) = (geometry, target.needs_flush);
    Ok((rxq, GpuRing { handle: handle as u64, start, slots, slot_size, has_flush_queue }))
}
