//! A handler's kernel, loaded and ready to launch.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::{CudaFunction, CudaModule, CudaSlice, CudaStream, DevicePtr, result};
use zerocopy::FromBytes;

use super::error::During;
use super::layout::{Launch, Station, THREADS, VERSION};
use super::pinned::{LINE, Pinned};
use super::waiting::End;
use super::{Error, Fields, Gpu, Handler, Result};

/// Launches one of our kernels, which all take a [`Launch`] and one more argument. It goes past
/// cudarc's launcher, which would fail on errors that other threads have left in the context.
///
/// # Safety
///
/// The context must be current, `argument` must be what the kernel takes, and all that the two
/// point to must live until the kernel has ended.
pub(super) unsafe fn launch<T: ?Sized>(
    function: &CudaFunction,
    stream: &CudaStream,
    blocks: u32,
    launch: &Launch,
    argument: &T,
) -> Result<()> {
    let (function, stream) = (function.cu_function(), stream.cu_stream());
    let arguments =
        &mut [ptr::from_ref(launch).cast_mut().cast(), ptr::from_ref(argument).cast_mut().cast()];
    // SAFETY: the caller's promise. The driver only copies the arguments.
    unsafe {
        result::launch_kernel(function, (blocks, 1, 1), (THREADS, 1, 1), 0, stream, arguments)
    }
    .during("cuLaunchKernel")
}

/// What a kernel is to receive from.
pub(super) struct Plan {
    /// For each queue, its blocks' stations, still without staging memory and turns.
    pub queues: Vec<Vec<Station>>,
    pub chunk_capacity: usize,
    pub is_doca: bool,
    pub stop: Pinned,
    pub lease: Duration,
}

/// Dropping it frees what the kernel reads, so that must have ended.
pub(super) struct Kernel {
    pub stream: Arc<CudaStream>,
    pub outlet_ends: Vec<Arc<End>>,
    function: CudaFunction,
    handler: Vec<u8>,
    launch: Launch,
    stations: CudaSlice<Station>,
    _memory: (CudaSlice<u8>, Pinned),
}

impl Kernel {
    pub fn new<H: Handler>(gpu: &Gpu, handler: &mut H, plan: Plan) -> Result<Self> {
        let module = handler.program().load_for(gpu, plan.is_doca)?;
        let stream = gpu.new_stream()?;
        let mut fields = Fields::new(gpu, &stream);
        handler.bind(&mut fields)?;
        let (handler, outlet_ends) = fields.finish();
        let function = find::<H>(&module, &stream, handler.len(), &plan)?;

        let blocks: usize = plan.queues.iter().map(Vec::len).sum();
        let len = plan.queues.len() * LINE + blocks * plan.chunk_capacity;
        let memory = stream.alloc_zeros::<u8>(len).during("cuMemAlloc")?;
        let mut next = memory.device_ptr(&stream).0;
        let mut take = |len: usize| {
            next += len as u64;
            next - len as u64
        };
        let mut stations = Vec::new();
        for queue in &plan.queues {
            let turn = take(LINE);
            let place = |&station| Station { staging: take(plan.chunk_capacity), turn, ..station };
            stations.extend(queue.iter().map(place));
        }
        let stations = stream.clone_htod(&stations).during("cuMemcpyHtoDAsync")?;
        let launch = Launch {
            stations: stations.device_ptr(&stream).0,
            stop: plan.stop.address(),
            lease_cycles: gpu.cycles(plan.lease)?,
            is_last: 0,
        };
        let _memory = (memory, plan.stop);
        Ok(Self { stream, outlet_ends, function, handler, launch, stations, _memory })
    }

    /// Queues one lease, or with `is_last` the call of the handler's `end`.
    ///
    /// # Safety
    ///
    /// The context must be current. `self`, the handler and all that the plan's stations point to
    /// must live until the stream has settled.
    pub unsafe fn launch(&self, is_last: bool) -> Result<()> {
        let blocks = if is_last { 1 } else { self.stations.len() as u32 };
        let arguments = Launch { is_last: is_last.into(), ..self.launch };
        // SAFETY: the caller's promise, and `find` checked the handler's size.
        unsafe { launch(&self.function, &self.stream, blocks, &arguments, &self.handler[..]) }
    }
}

/// The handler's kernel for this plan, once what `WHARFAGE_HANDLER` recorded is seen to fit.
fn find<H: Handler>(
    module: &Arc<CudaModule>,
    stream: &Arc<CudaStream>,
    bound_bytes: usize,
    plan: &Plan,
) -> Result<CudaFunction> {
    const NOT_FOUND: u32 = 500;
    let name = H::NAME;
    let misfit = |reason: String| Error::Handler { name, reason };
    let if_absent = |reason: String| {
        move |error| match error {
            Error::Call { code: NOT_FOUND, .. } => misfit(reason),
            other => other,
        }
    };
    let shape = module.get_global(&format!("{name}_shape"), stream).during("cuModuleGetGlobal");
    let shape =
        shape.map_err(if_absent(format!("the program has no WHARFAGE_HANDLER({name}, ..)")))?;
    let shape = stream.clone_dtoh(&shape).during("cuMemcpyDtoHAsync")?;
    let Ok([VERSION, size, takes_bursts]) = <[u32; 3]>::read_from_bytes(&shape) else {
        return Err(misfit("it was built with another version of wharfage.cuh".into()));
    };
    if size as usize != bound_bytes {
        return Err(misfit(format!("its struct has {size} bytes, but `bind` set {bound_bytes}")));
    }
    if takes_bursts != 0 && plan.queues.len() > 1 {
        return Err(misfit("it takes frames in order, and so from one queue only".into()));
    }
    let kind = if plan.is_doca { "doca" } else { "ring" };
    let function = module.load_function(&format!("{name}_{kind}")).during("cuModuleGetFunction");
    function.map_err(if_absent("the image was built without `Compiler::doca`".into()))
}
