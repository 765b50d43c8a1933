//! What receive queues on the CPU and on a GPU share: their size, their memory and their states.

use std::any::Any;
use std::ffi::c_void;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::error::{advise, call, check, unfulfilled};
use super::flow::Adapter;
use super::handle::Handle;
use crate::packet::{Error, Result};
use crate::sys::doca::{
    self as c, doca_ctx, doca_ctx_states, doca_error, doca_eth_rxq, doca_eth_rxq_data_path_type,
    doca_eth_rxq_type, doca_mmap,
};

const STOP_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Geometry {
    pub depth: u32,
    pub slot_size: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum DataPath {
    Cpu,
    Gpu,
}

impl DataPath {
    fn queue_type(self) -> doca_eth_rxq_type {
        match self {
            Self::Cpu => doca_eth_rxq_type::DOCA_ETH_RXQ_TYPE_MANAGED_MEMPOOL,
            Self::Gpu => doca_eth_rxq_type::DOCA_ETH_RXQ_TYPE_CYCLIC,
        }
    }
}

impl Geometry {
    pub fn check(self, adapter: &Adapter) -> Result<()> {
        let (mut depth, mut slot_size) = (0, 0);
        // SAFETY: the device is open.
        unsafe {
            let info = c::doca_dev_as_devinfo(adapter.device.as_ptr());
            call!(doca_eth_rxq_cap_get_max_burst_size(info, &mut depth))?;
            call!(doca_eth_rxq_cap_get_max_packet_size(info, &mut slot_size))?;
        }
        for (what, asked, limit) in
            [("depth", self.depth, depth), ("slot size", self.slot_size, slot_size)]
        {
            if asked > limit {
                let problem = format!("the {what} is {asked}: this NIC allows up to {limit}");
                return Err(Error::Invalid(problem));
            }
        }
        Ok(())
    }

    /// How much memory DOCA wants for such a queue.
    pub fn buffer_len(self, adapter: &Adapter, path: DataPath) -> Result<u32> {
        // A pool also covers the time that frames are held: 100 us at 100 Gb/s. NVIDIA's samples
        // size it for 32 KiB aggregates.
        let (data_path, [rate, hold_us, log_lro], advice) = match path {
            DataPath::Cpu => (
                doca_eth_rxq_data_path_type::DOCA_ETH_RXQ_DATA_PATH_TYPE_CPU,
                [12_500, 100, 15],
                "this NIC cannot receive into a memory pool",
            ),
            DataPath::Gpu => (
                doca_eth_rxq_data_path_type::DOCA_ETH_RXQ_DATA_PATH_TYPE_GPU,
                [0; 3],
                "this NIC cannot receive into GPU memory",
            ),
        };
        let (kind, mut len) = (path.queue_type(), 0);
        // SAFETY: the device is open.
        unsafe {
            let info = c::doca_dev_as_devinfo(adapter.device.as_ptr());
            call!(doca_eth_rxq_cap_is_type_supported(info, kind, data_path))
                .map_err(|error| advise(error, advice))?;
            call!(doca_eth_rxq_estimate_packet_buf_size(
                kind,
                rate,
                hold_us as _,
                self.slot_size,
                self.depth,
                log_lro as _,
                0,
                0,
                &mut len,
            ))?;
        }
        let page = rustix::param::page_size() as u32;
        len.checked_next_multiple_of(page)
            .filter(|&len| u64::from(len) >= u64::from(self.depth) * u64::from(self.slot_size))
            .ok_or_else(|| {
                Error::Invalid("a ring needs 4 GiB: lower the depth or the slot size".into())
            })
    }
}

/// Whatever keeps memory allocated.
pub type Owner = Arc<dyn Any + Send + Sync>;

/// Memory that the NIC can write.
pub struct Mapping {
    handle: Handle<doca_mmap, (Option<OwnedFd>, Owner, Arc<Adapter>)>,
    len: u32,
}

impl Mapping {
    /// # Safety
    /// `owner` must keep `len` bytes at `start` allocated, for the NIC's use alone.
    pub unsafe fn new(
        adapter: &Arc<Adapter>,
        owner: Owner,
        start: *mut c_void,
        len: u32,
        dmabuf: Option<OwnedFd>,
    ) -> Result<Self> {
        let fd = dmabuf.as_ref().map(AsRawFd::as_raw_fd);
        let access = c::doca_access_flag::DOCA_ACCESS_FLAG_LOCAL_READ_WRITE;
        // SAFETY: the handle holds the descriptor, the memory and the device.
        unsafe {
            let handle = Handle::create(
                (dmabuf, owner, Arc::clone(adapter)),
                |_, mmap| call!(doca_mmap_create(mmap)),
                |mmap, _| call!(doca_mmap_destroy(mmap)),
            )?;
            let mmap = handle.as_ptr();
            call!(doca_mmap_add_dev(mmap, adapter.device.as_ptr()))?;
            match fd {
                Some(fd) => call!(doca_mmap_set_dmabuf_memrange(mmap, fd, start, 0, len as usize))?,
                None => call!(doca_mmap_set_memrange(mmap, start, len as usize))?,
            }
            call!(doca_mmap_set_permissions(mmap, access.0))?;
            call!(doca_mmap_start(mmap))?;
            Ok(Self { handle, len })
        }
    }
}

/// What empties a queue.
pub trait Consumer: Send + Sync {
    fn path(&self) -> DataPath;

    /// Attaches itself to a queue that is about to start.
    ///
    /// # Safety
    /// The queue must be idle, and must hold `self` for as long as it lives.
    unsafe fn attach(&self, rxq: *mut doca_eth_rxq, context: *mut doca_ctx) -> Result<()>;

    /// Called before the queue is stopped, and then until it has.
    fn wind_down(&self);
}

/// A running queue.
pub struct Rxq {
    handle: Handle<doca_eth_rxq, (Mapping, Arc<dyn Consumer>)>,
    /// What pipes call it.
    pub id: u16,
}

impl Rxq {
    pub fn start(
        id: u16,
        geometry: Geometry,
        mapping: Mapping,
        consumer: Arc<dyn Consumer>,
    ) -> Result<Arc<Self>> {
        let Geometry { depth, slot_size } = geometry;
        let kind = consumer.path().queue_type();
        let (mmap, len) = (mapping.handle.as_ptr(), mapping.len);
        let dev = mapping.handle.parents().2.device.as_ptr();
        // SAFETY: the handle holds the consumer and the mapping, which holds the device.
        unsafe {
            let handle = Handle::create(
                (mapping, consumer),
                |_, rxq| call!(doca_eth_rxq_create(dev, depth, slot_size, rxq)),
                |rxq, (_, consumer)| {
                    stop(c::doca_eth_rxq_as_doca_ctx(rxq), consumer.as_ref())?;
                    call!(doca_eth_rxq_destroy(rxq))
                },
            )?;
            let (rxq, context) = (handle.as_ptr(), c::doca_eth_rxq_as_doca_ctx(handle.as_ptr()));
            call!(doca_eth_rxq_set_type(rxq, kind))?;
            call!(doca_eth_rxq_set_pkt_buf(rxq, mmap, 0, len))?;
            handle.parents().1.attach(rxq, context)?;
            call!(doca_ctx_start(context))?;
            call!(doca_eth_rxq_apply_queue_id(rxq, id))?;
            Ok(Arc::new(Self { handle, id }))
        }
    }

    pub fn as_ptr(&self) -> *mut doca_eth_rxq {
        self.handle.as_ptr()
    }

    /// DOCA stops a queue that the NIC has given up on.
    pub fn is_running(&self) -> Result<bool> {
        // SAFETY: the queue is live.
        let state = unsafe { state(c::doca_eth_rxq_as_doca_ctx(self.as_ptr()))? };
        Ok(state == doca_ctx_states::DOCA_CTX_STATE_RUNNING)
    }
}

/// # Safety
/// The context must be live.
unsafe fn state(context: *mut doca_ctx) -> Result<doca_ctx_states> {
    let mut state = doca_ctx_states::DOCA_CTX_STATE_IDLE;
    // SAFETY: by the caller's word.
    unsafe { call!(doca_ctx_get_state(context, &mut state))? };
    Ok(state)
}

/// Returns once the NIC can no longer write to the queue's memory.
///
/// # Safety
/// The context must be live.
unsafe fn stop(context: *mut doca_ctx, consumer: &dyn Consumer) -> Result<()> {
    let deadline = Instant::now() + STOP_DEADLINE;
    let mut is_last = false;
    for round in 0_u32.. {
        consumer.wind_down();
        // SAFETY: by the caller's word.
        match unsafe { state(context)? } {
            doca_ctx_states::DOCA_CTX_STATE_IDLE => break,
            _ if is_last => return Err(unfulfilled("doca_ctx_stop", "the queue did not stop")),
            doca_ctx_states::DOCA_CTX_STATE_RUNNING => {
                // SAFETY: as above.
                let code = unsafe { c::doca_ctx_stop(context) };
                if code != doca_error::DOCA_ERROR_IN_PROGRESS {
                    check("doca_ctx_stop", code)?;
                }
            }
            _ => thread::sleep(Duration::from_micros(100)),
        }
        is_last = round > 0 && Instant::now() >= deadline;
    }
    Ok(())
}
