//! The usual way to get frames to a kernel, and the limit of any way. Both call the driver
//! directly, so that cudarc's tracking of slices costs them nothing.

use std::ptr;
use std::sync::Arc;
use std::time::Instant;

use wharfage::gpu::Gpu;
use wharfage::gpu::cudarc::driver::{
    CudaFunction, CudaSlice, CudaStream, DevicePtr, PinnedHostSlice, result,
};

use crate::Outcome;
use crate::traffic::Traffic;

pub const SOURCE: &str =
    concat!(include_str!("../../src/gpu/handlers/checksums.cu"), include_str!("peer.cu"));
const BATCH: usize = 256;
const THREADS: u32 = 64;
/// Batches in flight from one thread, each on its own stream.
const LANES: usize = 4;

/// Pinned memory and its copy on the GPU.
struct Lane {
    stream: Arc<CudaStream>,
    host: PinnedHostSlice<u8>,
    address: u64,
    _device: CudaSlice<u8>,
}

impl Lane {
    fn new(gpu: &Gpu, len: usize) -> Outcome<Self> {
        let stream = gpu.new_stream()?;
        // SAFETY: it is filled before it is read.
        let mut host = unsafe { gpu.context().alloc_pinned_with_flags(len, 0) }?;
        host.as_mut_slice()?.fill(0);
        let _device = stream.alloc_zeros(len)?;
        let address = _device.device_ptr(&stream).0;
        Ok(Self { stream, host, address, _device })
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let _ = self.stream.synchronize();
    }
}

/// One thread's copy and launch for every 256 frames.
pub struct Peer {
    lanes: Vec<Lane>,
    kernel: CudaFunction,
    good: CudaSlice<u64>,
}

impl Peer {
    pub fn new(gpu: &Gpu, kernel: &CudaFunction, traffic: &Traffic) -> Outcome<Self> {
        let lanes = (0..LANES).map(|_| Lane::new(gpu, BATCH * traffic.stride));
        let lanes: Vec<_> = lanes.collect::<Outcome<_>>()?;
        let good = lanes[0].stream.alloc_zeros(1)?;
        lanes[0].stream.synchronize()?;
        Ok(Self { lanes, kernel: kernel.clone(), good })
    }

    /// Returns when the kernels have seen every frame.
    pub fn send(&mut self, traffic: &Traffic) -> Outcome<()> {
        self.good.context().bind_to_thread()?;
        let good = self.good.device_ptr(self.good.stream()).0;
        let buffers = self
            .lanes
            .iter_mut()
            .map(|lane| Ok((lane.host.as_mut_slice()?, lane.address, lane.stream.cu_stream())));
        let mut buffers: Vec<_> = buffers.collect::<Outcome<_>>()?;
        let mut frames = traffic.frames();
        for turn in 0.. {
            let (host, address, stream) = &mut buffers[turn % LANES];
            // SAFETY: the stream is live.
            unsafe { result::stream::synchronize(*stream) }?;
            // One by one, as frames that arrive do not lie end to end.
            let places = host.chunks_exact_mut(traffic.stride).zip(&mut frames);
            let count = places
                .map(|(place, frame)| place[..traffic.len].copy_from_slice(frame.data))
                .count();
            if count == 0 {
                break;
            }
            let numbers = [traffic.stride, traffic.len, count].map(|number| number as u32);
            let [stride, len, count32] =
                numbers.each_ref().map(|it| ptr::from_ref(it).cast_mut().cast());
            let [frames, good] = [&*address, &good].map(|it| ptr::from_ref(it).cast_mut().cast());
            let (grid, block) = ((BATCH as u32 / THREADS, 1, 1), (THREADS, 1, 1));
            // SAFETY: these are the kernel's arguments, and the lane's memory is left alone until
            // its stream has been waited for.
            unsafe {
                result::memcpy_htod_async(*address, &host[..count * traffic.stride], *stream)?;
                let arguments = &mut [frames, stride, len, count32, good];
                result::launch_kernel(
                    self.kernel.cu_function(),
                    grid,
                    block,
                    0,
                    *stream,
                    arguments,
                )?;
            }
        }
        Ok(self.lanes.iter().try_for_each(|lane| lane.stream.synchronize())?)
    }

    /// The frames so far whose checksums were right.
    pub fn good(&self) -> Outcome<u64> {
        Ok(self.good.stream().clone_dtoh(&self.good)?[0])
    }
}

/// Bytes per second of large copies from pinned memory.
pub fn copy_rate(gpu: &Gpu, bytes: usize) -> Outcome<f64> {
    let len = bytes.min(64 << 20);
    let (lane, copies) = (Lane::new(gpu, len)?, bytes / len);
    lane.stream.synchronize()?;
    let (host, start) = (lane.host.as_slice()?, Instant::now());
    for _ in 0..copies {
        // SAFETY: both have `len` bytes, and the lane waits for its stream before it frees them.
        unsafe { result::memcpy_htod_async(lane.address, host, lane.stream.cu_stream()) }?;
    }
    lane.stream.synchronize()?;
    Ok((copies * len) as f64 / start.elapsed().as_secs_f64())
}
