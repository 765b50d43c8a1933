//! The views of one batch.

use cudarc::driver::{CudaSlice, CudaView};

use super::chunk::Shape;

/// Frames in GPU memory, in their source's order, lent until the next receive.
///
/// Frame `i` is `lengths[i]` bytes at `bytes + offsets[i]`, which is aligned to 16.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub(super) memory: &'a CudaSlice<u8>,
    pub(super) shape: Shape,
}

impl<'a> Batch<'a> {
    /// The number of frames: at most 4,096.
    pub fn len(&self) -> usize {
        self.shape.count
    }

    /// Whether the receive returned without frames. More may come.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The frames, with gaps between them.
    pub fn bytes(&self) -> CudaView<'a, u8> {
        self.memory.slice(..self.shape.bytes)
    }

    /// Where each frame starts in [`bytes`](Self::bytes).
    pub fn offsets(&self) -> CudaView<'a, u32> {
        self.array(self.shape.offsets())
    }

    /// Each frame's captured length.
    pub fn lengths(&self) -> CudaView<'a, u32> {
        self.array(self.shape.lengths())
    }

    /// Each frame's time, in nanoseconds.
    pub fn timestamps(&self) -> CudaView<'a, u64> {
        self.array(self.shape.bytes)
    }

    /// Each frame's [`LinkType::code`](crate::packet::LinkType::code).
    pub fn link_types(&self) -> CudaView<'a, u16> {
        self.array(self.shape.link_types())
    }

    fn array<T: zerocopy::FromBytes>(&self, at: usize) -> CudaView<'a, T> {
        // SAFETY: any bytes are a `T`, and each of a chunk's arrays is aligned for its elements.
        unsafe { self.memory.slice(at..).transmute(self.len()) }.expect("a slot holds its chunk")
    }
}
