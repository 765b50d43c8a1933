//! Finding and opening GPUs.

use std::ffi::CStr;
use std::process;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cudarc::driver::sys::{self, CUdevice, CUdevice_attribute as Attribute};
use cudarc::driver::{CudaContext, CudaStream, result};

use super::error::{During, require};
use super::{Error, Result};

/// CUDA 12.2. Older drivers lack functions that cudarc would panic over, and refuse our PTX.
const OLDEST_DRIVER: i32 = 12020;
/// Volta.
const OLDEST_GPU: (u32, u32) = (7, 0);

/// What the driver says of a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuInfo {
    /// Its number for [`Gpu::open`].
    pub ordinal: usize,
    /// As in `NVIDIA H100 PCIe`.
    pub name: String,
    /// As in `0000:ca:00.0`.
    pub pci_address: String,
    /// Major and minor.
    pub compute_capability: (u32, u32),
    /// All its memory.
    pub memory_bytes: usize,
}

/// The GPUs that CUDA shows this process. It creates no context.
///
/// # Errors
///
/// [`Error::NoGpu`] says why there are none: the list is never empty.
pub fn list() -> Result<Vec<GpuInfo>> {
    start_driver()?;
    match result::device::get_count().during("cuDeviceGetCount")? {
        0 => Err(Error::NoGpu("the driver shows none; check CUDA_VISIBLE_DEVICES".into())),
        count => (0..count as usize).map(describe).collect(),
    }
}

fn start_driver() -> Result<()> {
    static IS_PRESENT: OnceLock<bool> = OnceLock::new();
    // SAFETY: this loads the driver's library, whose initialisers have no preconditions.
    if !IS_PRESENT.get_or_init(|| unsafe { sys::is_culib_present() }) {
        let reason = "libcuda.so.1 cannot be loaded; install NVIDIA's driver, or in a container \
                      pass the GPU in";
        return Err(Error::NoGpu(reason.into()));
    }
    result::init().map_err(|error| {
        Error::NoGpu(format!("cuInit failed with {:?}; see what nvidia-smi says", error.0))
    })?;
    let mut version = 0;
    // SAFETY: the driver writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result().during("cuDriverGetVersion")?;
    if version < OLDEST_DRIVER {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        return Err(Error::NoGpu(format!(
            "the driver is for CUDA {major}.{minor}; install one for 12.2 or later (R535)"
        )));
    }
    Ok(())
}

fn attribute(device: CUdevice, attribute: Attribute) -> Result<u32> {
    // SAFETY: the driver gave us this device.
    let value = unsafe { result::device::get_attribute(device, attribute) };
    Ok(value.during("cuDeviceGetAttribute")? as u32)
}

fn describe(ordinal: usize) -> Result<GpuInfo> {
    let device = result::device::get(ordinal as i32).during("cuDeviceGet")?;
    let mut address = [0_u8; 32];
    // SAFETY: the driver writes at most 31 bytes.
    let status = unsafe { sys::cuDeviceGetPCIBusId(address.as_mut_ptr().cast(), 31, device) };
    status.result().during("cuDeviceGetPCIBusId")?;
    let address = CStr::from_bytes_until_nul(&address).unwrap_or_default();
    Ok(GpuInfo {
        ordinal,
        name: result::device::get_name(device).during("cuDeviceGetName")?,
        pci_address: address.to_string_lossy().to_lowercase(),
        compute_capability: (
            attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ),
        // SAFETY: the driver gave us this device.
        memory_bytes: unsafe { result::device::total_mem(device) }.during("cuDeviceTotalMem")?,
    })
}

/// The domain, bus, device and function of an address whose domain may be left out.
fn pci_numbers(address: &str) -> Option<Vec<u32>> {
    let parts = address.split([':', '.']).map(|part| u32::from_str_radix(part, 16).ok());
    let mut numbers: Vec<u32> = parts.collect::<Option<_>>()?;
    if numbers.len() == 3 {
        numbers.insert(0, 0);
    }
    Some(numbers)
}

/// A GPU and a CUDA context on it.
#[derive(Clone, Debug)]
pub struct Gpu {
    context: Arc<CudaContext>,
    info: GpuInfo,
    owner_pid: u32,
}

impl Gpu {
    /// Opens the primary context of a GPU of [`list`].
    pub fn open(ordinal: usize) -> Result<Self> {
        Self::open_where(&format!("number {ordinal}"), |gpu| gpu.ordinal == ordinal)
    }

    /// [`open`](Self::open), by an address such as `ca:00.0` or `0000:CA:00.0`.
    pub fn open_pci(address: &str) -> Result<Self> {
        let wanted = pci_numbers(address);
        Self::open_where(&format!("address {address}"), |gpu| {
            pci_numbers(&gpu.pci_address) == wanted
        })
    }

    fn open_where(wanted: &str, is_wanted: impl Fn(&GpuInfo) -> bool) -> Result<Self> {
        let gpus = list()?;
        let Some(info) = gpus.iter().find(|gpu| is_wanted(gpu)) else {
            let name = |gpu: &GpuInfo| format!("{} at {}", gpu.ordinal, gpu.pci_address);
            let known = gpus.iter().map(name).collect::<Vec<_>>().join(", ");
            return Err(Error::NoGpu(format!("none has {wanted}; there are {known}")));
        };
        Self::from_context(CudaContext::new(info.ordinal).during("cuDevicePrimaryCtxRetain")?)
    }

    /// Uses a context that the program already has.
    pub fn from_context(context: Arc<CudaContext>) -> Result<Self> {
        start_driver()?;
        let info = describe(context.ordinal())?;
        if info.compute_capability < OLDEST_GPU {
            let reason = format!("{} is older than compute capability 7.0", info.name);
            return Err(Error::NoGpu(reason));
        }
        Ok(Self { context, info, owner_pid: process::id() })
    }

    /// Its name, address and kind.
    pub fn info(&self) -> &GpuInfo {
        &self.info
    }

    /// The context, for everything else that cudarc does.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context
    }

    /// A stream that does not wait for the default one.
    pub fn new_stream(&self) -> Result<Arc<CudaStream>> {
        self.context.new_stream().during("cuStreamCreate")
    }

    /// Makes the context this thread's. Unlike cudarc's call, this neither fails on nor consumes
    /// an error that some other thread's destructor has left for its owner.
    pub(super) fn bind(&self) -> Result<()> {
        // SAFETY: we hold the context.
        unsafe { result::ctx::set_current(self.context.cu_ctx()) }.during("cuCtxSetCurrent")
    }

    /// Refuses something that belongs to another context.
    pub(super) fn require_owns(&self, context: &CudaContext) -> Result<()> {
        require(context.cu_ctx() == self.context.cu_ctx(), || {
            "the stream, memory or queue belongs to another GPU or context".into()
        })
    }

    pub(super) fn multiprocessors(&self) -> Result<u32> {
        attribute(self.context.cu_device(), Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
    }

    /// What a kernel's `clock64` counts in `time`, at the GPU's rated speed.
    pub(super) fn cycles(&self, time: Duration) -> Result<u64> {
        let khz = attribute(self.context.cu_device(), Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?;
        Ok((time.as_secs_f64() * 1e3 * f64::from(khz)) as u64)
    }

    /// A forked child has neither the context nor the pinned memory, and must touch neither.
    pub(super) fn is_forked(&self) -> bool {
        process::id() != self.owner_pid
    }
}
