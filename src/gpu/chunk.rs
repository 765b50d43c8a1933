//! Frames as they cross to the GPU: one range of memory, so one copy.
//!
//! The frames come first, each aligned to 16 bytes. Then come their timestamps, offsets, lengths
//! and link types, an array each.

use zerocopy::IntoBytes;

use super::pinned::LINE;
use crate::packet::{BATCH_BYTES, BATCH_FRAMES, Frame, MAX_FRAME_LEN};

const ALIGNMENT: usize = 16;
const BYTES_PER_DESCRIPTOR: usize = 18;

/// Holds any burst of a queue, and anything packed until [`Packer::is_full`].
pub(super) const CAPACITY: usize =
    Shape { count: BATCH_FRAMES, bytes: BATCH_BYTES + MAX_FRAME_LEN + BATCH_FRAMES * ALIGNMENT }
        .capacity();

/// Where the parts of a chunk are.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Shape {
    pub count: usize,
    /// The frames with their padding, and so the start of the timestamps.
    pub bytes: usize,
}

impl Shape {
    pub fn offsets(self) -> usize {
        self.bytes + 8 * self.count
    }

    pub fn lengths(self) -> usize {
        self.bytes + 12 * self.count
    }

    pub fn link_types(self) -> usize {
        self.bytes + 16 * self.count
    }

    pub const fn len(self) -> usize {
        self.bytes + BYTES_PER_DESCRIPTOR * self.count
    }

    /// The memory for it, which kernels read in whole words.
    pub const fn capacity(self) -> usize {
        self.len().next_multiple_of(LINE)
    }
}

struct Descriptors {
    timestamps: [u64; BATCH_FRAMES],
    offsets: [u32; BATCH_FRAMES],
    lengths: [u32; BATCH_FRAMES],
    link_types: [u16; BATCH_FRAMES],
}

/// Fills a chunk. It holds the arrays back until it knows where the frames end.
pub(super) struct Packer {
    shape: Shape,
    descriptors: Box<Descriptors>,
}

impl Packer {
    pub fn new() -> Self {
        let descriptors = Box::new(Descriptors {
            timestamps: [0; _],
            offsets: [0; _],
            lengths: [0; _],
            link_types: [0; _],
        });
        Self { shape: Shape::default(), descriptors }
    }

    pub fn clear(&mut self) {
        self.shape = Shape::default();
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.shape.count == BATCH_FRAMES || self.shape.bytes >= BATCH_BYTES
    }

    #[inline]
    pub fn push(&mut self, chunk: &mut [u8], frame: &Frame<'_>) {
        let (Shape { count, bytes }, len) = (self.shape, frame.data.len());
        chunk[bytes..bytes + len].copy_from_slice(frame.data);
        self.descriptors.timestamps[count] = frame.timestamp_ns;
        self.descriptors.offsets[count] = bytes as u32;
        self.descriptors.lengths[count] = len as u32;
        self.descriptors.link_types[count] = frame.link_type.code();
        self.shape = Shape { count: count + 1, bytes: bytes + len.next_multiple_of(ALIGNMENT) };
    }

    /// Completes the chunk, and is ready for another.
    pub fn seal(&mut self, chunk: &mut [u8]) -> Shape {
        let shape = std::mem::take(&mut self.shape);
        let Descriptors { timestamps, offsets, lengths, link_types } = &*self.descriptors;
        for (at, array) in [
            (shape.bytes, timestamps[..shape.count].as_bytes()),
            (shape.offsets(), offsets[..shape.count].as_bytes()),
            (shape.lengths(), lengths[..shape.count].as_bytes()),
            (shape.link_types(), link_types[..shape.count].as_bytes()),
        ] {
            chunk[at..at + array.len()].copy_from_slice(array);
        }
        shape
    }
}
