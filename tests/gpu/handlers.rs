//! The Rust side of kernels.cu.

use std::sync::Arc;

use wharfage::gpu::cudarc::driver::{
    CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg,
};
use wharfage::gpu::{Block, Blocks, Counters, Fields, Gpu, Handler, Outlet, Program, Result};

use crate::rig::PATIENCE;
use crate::support::Kept;
use crate::traffic::digests;

pub const SOURCE: &str = include_str!("kernels.cu");
const WEIGHT: u8 = 3;
const BINS: usize = 100;

pub fn program() -> Program {
    crate::image::program(SOURCE)
}

/// A handler of kernels.cu, in a build of that file other than [`program`].
pub struct BuiltAs<H>(pub H, pub Program);

// SAFETY: it is `H`, from the same source.
unsafe impl<H: Handler> Handler for BuiltAs<H> {
    const NAME: &'static str = H::NAME;
    type Counts = H::Counts;

    fn program(&self) -> Program {
        self.1.clone()
    }

    fn bind(&mut self, fields: &mut Fields<'_>) -> Result<()> {
        self.0.bind(fields)
    }
}

pub struct Digest {
    pub by_len: CudaSlice<u64>,
}

impl Digest {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        Ok(Self { by_len: stream.alloc_zeros(BINS)? })
    }

    /// Checks that exactly these frames were handled, and that `end` ran once.
    #[track_caller]
    pub fn assert_saw(&self, counters: Counters<[u64; 8]>, frames: &[Kept]) {
        let mut by_len = vec![0; BINS];
        frames.iter().for_each(|it| by_len[it.data.len().min(BINS - 1)] += u64::from(WEIGHT));
        let bytes: usize = frames.iter().map(|frame| frame.data.len()).sum();
        assert_eq!((counters.frames, counters.bytes), (frames.len() as u64, bytes as u64));
        let digest = digests(frames).into_iter().fold(0, u64::wrapping_add);
        let times = frames.iter().map(|frame| frame.timestamp_ns).fold(0, u64::wrapping_add);
        assert_eq!(counters.handler, [digest, times, 0, 0, 0, 0, 0, 512]);
        assert_eq!(self.by_len.stream().clone_dtoh(&self.by_len).unwrap(), by_len);
    }
}

// SAFETY: the members match, and the kernel stays within `bins`.
unsafe impl Handler for Digest {
    const NAME: &'static str = "test_digest";
    type Counts = [u64; 8];

    fn program(&self) -> Program {
        program()
    }

    fn bind(&mut self, fields: &mut Fields<'_>) -> Result<()> {
        fields.value(WEIGHT).pointer(&mut self.by_len)?.value(BINS as u32);
        Ok(())
    }
}

pub struct Log {
    outlet: Outlet,
    most: usize,
}

impl Log {
    pub fn new(gpu: &Gpu, stream: &Arc<CudaStream>, most: usize) -> Result<(Self, Blocks)> {
        let (outlet, blocks) = Outlet::new(gpu, stream, 8 * most, 2)?;
        Ok((Self { outlet, most }, blocks))
    }

    pub fn decode(bytes: &[u8], count: u64) -> impl Iterator<Item = u64> {
        bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).take(count as usize)
    }

    /// The digests in all blocks that are still to come.
    pub fn read(blocks: &mut Blocks, stream: &Arc<CudaStream>) -> Result<Vec<u64>> {
        let mut digests = Vec::new();
        while let Some(Block { bytes, notes, .. }) = blocks.recv_timeout(PATIENCE)? {
            digests.extend(Self::decode(&stream.clone_dtoh(&bytes)?, notes[0]));
        }
        Ok(digests)
    }
}

// SAFETY: the members match, and a block has room for `most` digests.
unsafe impl Handler for Log {
    const NAME: &'static str = "test_log";
    type Counts = [u64; 8];

    fn program(&self) -> Program {
        program()
    }

    fn bind(&mut self, fields: &mut Fields<'_>) -> Result<()> {
        fields.outlet(&mut self.outlet)?.value(self.most as u32);
        Ok(())
    }
}

pub struct Trap;

// SAFETY: it has no members and touches no memory.
unsafe impl Handler for Trap {
    const NAME: &'static str = "test_trap";
    type Counts = [u64; 8];

    fn program(&self) -> Program {
        program()
    }
}

/// Keeps a stream busy for some milliseconds.
pub struct Delay(CudaFunction);

impl Delay {
    pub fn new(gpu: &Gpu) -> Self {
        Self(program().load(gpu).unwrap().load_function("test_delay").unwrap())
    }

    pub fn hold(&self, stream: &CudaStream, milliseconds: u64) {
        let one = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the kernel takes one number.
        unsafe { stream.launch_builder(&self.0).arg(&(milliseconds * 1_000_000)).launch(one) }
            .unwrap();
    }
}
