//! Blocks of GPU memory that a running handler finishes, and another stream reads; see
//! `outlet.cuh`.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::{array, mem};

use cudarc::driver::{CudaSlice, CudaStream, CudaView, DevicePtr, sys};

use super::error::{During, require};
use super::pinned::Pinned;
use super::readers::Readers;
use super::waiting::{End, poll_until};
use super::{Error, Gpu, Result};
use crate::Wait;

const ALIGNMENT: usize = 256;
const MAX_DEPTH: usize = 65536;
/// The cursor precedes the blocks. These are its words that the host sets.
const RELEASED: u64 = 0;
const IS_ABANDONED: u64 = 4;

#[derive(Debug)]
struct Shared {
    board: Pinned,
    end: Arc<End>,
    /// Keeps the memory for the handler once the consumer has gone.
    retired: OnceLock<CudaSlice<u8>>,
    /// The consumer's, on which the memory is zeroed, released and freed.
    stream: Arc<CudaStream>,
}

/// The handler's end of a ring of blocks: a member of it, set by
/// [`Fields::outlet`](super::Fields::outlet).
#[derive(Debug)]
pub struct Outlet {
    shared: Arc<Shared>,
    /// The C++ object, until a receiver takes it.
    words: Option<[u64; 5]>,
}

impl Outlet {
    /// Allocates `depth` blocks, 2 to 65,536, for work on `stream` to read. The handler must wait
    /// while all of them are finished and not yet read.
    pub fn new(
        gpu: &Gpu,
        stream: &Arc<CudaStream>,
        block_bytes: usize,
        depth: usize,
    ) -> Result<(Self, Blocks)> {
        require((2..=MAX_DEPTH).contains(&depth), || {
            format!("an outlet has 2 to {MAX_DEPTH} blocks, not {depth}")
        })?;
        require((1..=gpu.info().memory_bytes / depth).contains(&block_bytes), || {
            format!("{depth} blocks of {block_bytes} bytes are empty, or do not fit the GPU")
        })?;
        let readers = Readers::new(gpu, stream)?;
        let stride = block_bytes.next_multiple_of(ALIGNMENT);
        let board = Pinned::new(gpu, 8 + 16 * depth)?;
        let memory = stream.alloc_zeros::<u8>(ALIGNMENT + depth * stride).during("cuMemAlloc")?;
        let cursor = memory.device_ptr(stream).0;
        let words =
            [cursor + ALIGNMENT as u64, cursor, board.address(), stride as u64, depth as u64];
        let (end, retired, stream) = (Arc::default(), OnceLock::new(), stream.clone());
        let shared = Arc::new(Shared { board, end, retired, stream });
        let blocks = Blocks {
            gpu: gpu.clone(),
            shared: shared.clone(),
            memory: Some(memory),
            readers,
            block_bytes,
            depth,
            lent: 0,
            released: 0,
        };
        Ok((Self { shared, words: Some(words) }, blocks))
    }

    pub(super) fn stream(&self) -> &CudaStream {
        &self.shared.stream
    }

    pub(super) fn attach(&mut self) -> Result<([u64; 5], Arc<End>)> {
        let spent = || Error::Invalid("the outlet has already served a receiver".into());
        Ok((self.words.take().ok_or_else(spent)?, self.shared.end.clone()))
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.shared.end.set(Err(Error::Stopped));
    }
}

/// The consumer's end of an [`Outlet`].
///
/// Work that is queued on the consumer's stream before the next receive may read the block: the
/// handler gets it back when that has ended. Once this is dropped the handler never waits.
#[derive(Debug)]
pub struct Blocks {
    gpu: Gpu,
    shared: Arc<Shared>,
    /// Taken only by `drop`.
    memory: Option<CudaSlice<u8>>,
    readers: Readers,
    block_bytes: usize,
    depth: usize,
    lent: u64,
    released: u64,
}

impl Blocks {
    /// Lets work on one more stream read the blocks.
    pub fn also_read_by(&mut self, stream: &Arc<CudaStream>) -> Result<()> {
        self.readers.add(stream)
    }

    /// Sleeps until the handler has finished another block. `None` when the receiver has ended.
    ///
    /// # Errors
    ///
    /// After the last block, the receiver's failure.
    pub fn recv(&mut self) -> Result<Option<Block<'_>>> {
        self.recv_timeout(Wait::Forever)
    }

    /// [`recv`](Self::recv), for at most `wait`. After [`Error::TimedOut`] it may be called again.
    pub fn recv_timeout(&mut self, wait: impl Into<Wait>) -> Result<Option<Block<'_>>> {
        if self.released < self.lent {
            self.set_after_reads(RELEASED, self.lent as u32)?;
            self.released = self.lent;
        }
        let Shared { board, end, .. } = &*self.shared;
        let has_block = || board.word(0).load(Ordering::Acquire) > self.lent;
        if !poll_until(wait.into(), || Ok(has_block() || end.get().is_some()))? {
            return Err(Error::TimedOut);
        }
        if !has_block() {
            return end.get().transpose().map(|_| None);
        }
        let index = (self.lent % self.depth as u64) as usize;
        let note = |which| board.word(8 + 16 * index + 8 * which).load(Ordering::Relaxed);
        let start = ALIGNMENT + index * self.block_bytes.next_multiple_of(ALIGNMENT);
        self.lent += 1;
        Ok(self.memory.as_ref().map(|memory| Block {
            bytes: memory.slice(start..start + self.block_bytes),
            notes: array::from_fn(note),
        }))
    }

    /// Has the consumer's stream set a word of the cursor when all reads so far have ended.
    fn set_after_reads(&mut self, word: u64, value: u32) -> Result<()> {
        let (Some(memory), stream) = (&mut self.memory, &self.shared.stream) else { return Ok(()) };
        let cursor = self.readers.mark()?.precede(stream, memory)?;
        // SAFETY: the word is in our memory, which is freed in this same stream's order.
        let status = unsafe { sys::cuMemsetD32Async(cursor + word, value, 1, stream.cu_stream()) };
        status.result().during("cuMemsetD32Async")
    }
}

impl Drop for Blocks {
    fn drop(&mut self) {
        if self.gpu.is_forked() {
            return mem::forget((self.memory.take(), self.shared.clone()));
        }
        // A second try, since the first may only have met an error that was left in the context.
        let mut abandon = || self.set_after_reads(IS_ABANDONED, 1);
        match (abandon().or_else(|_| abandon()), self.memory.take()) {
            (Ok(()) | Err(Error::KernelFailed { .. }), Some(memory)) => {
                let _ = self.shared.retired.set(memory);
            }
            (outcome, memory) => {
                tracing::error!(
                    "the GPU may still read an outlet's blocks; they are leaked: {outcome:?}"
                );
                mem::forget(memory);
            }
        }
    }
}

/// A finished block, lent until the next receive.
#[derive(Debug)]
#[non_exhaustive]
pub struct Block<'a> {
    /// Its memory, aligned to 256 bytes.
    pub bytes: CudaView<'a, u8>,
    /// The numbers that the handler gave to `finish`.
    pub notes: [u64; 2],
}
