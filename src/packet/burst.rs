//! Frames in bulk: the batches that a port fills, and the bursts that lend them.

use std::fmt;
use std::iter::FusedIterator;

use super::{Frame, LinkType, MAX_FRAME_LEN, QueueId};

/// A batch is full at this many frames, or once it has this many bytes.
pub(crate) const BATCH_FRAMES: usize = 4096;
pub(crate) const BATCH_BYTES: usize = 256 * 1024;

/// A frame without its bytes, which follow those of the frame before.
#[derive(Clone, Copy)]
struct Descriptor {
    number: u64,
    timestamp_ns: u64,
    len: u32,
    original_len: u32,
    link_type: LinkType,
}

/// Copies of frames, in buffers that are allocated once and then go round. The default has none.
#[derive(Default)]
pub(super) struct Batch {
    descriptors: Vec<Descriptor>,
    bytes: Vec<u8>,
}

impl Batch {
    pub fn allocate() -> Self {
        Self {
            descriptors: Vec::with_capacity(BATCH_FRAMES),
            bytes: Vec::with_capacity(BATCH_BYTES + MAX_FRAME_LEN),
        }
    }

    #[inline]
    pub fn push(&mut self, frame: Frame<'_>) {
        let Frame { data, original_len, timestamp_ns, link_type, number } = frame;
        let len = data.len() as u32;
        self.descriptors.push(Descriptor { number, timestamp_ns, len, original_len, link_type });
        self.bytes.extend_from_slice(data);
    }

    /// Moves the frames of `later` to the end of this batch.
    pub fn append(&mut self, later: &mut Self) {
        self.descriptors.append(&mut later.descriptors);
        self.bytes.append(&mut later.bytes);
    }

    pub fn has_room_for(&self, later: &Self) -> bool {
        self.len() + later.len() <= BATCH_FRAMES
            && self.bytes.len() + later.bytes.len() <= BATCH_BYTES
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len() >= BATCH_FRAMES || self.bytes.len() >= BATCH_BYTES
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.descriptors.len()
    }

    pub fn first_number(&self) -> Option<u64> {
        self.descriptors.first().map(|descriptor| descriptor.number)
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Keeps the first frames, as many as fit in `frames` and `bytes`. Returns how many it dropped.
    pub fn trim_to(&mut self, frames: usize, bytes: usize) -> u64 {
        let before = self.len();
        while (self.len() > frames || self.bytes() > bytes)
            && let Some(last) = self.descriptors.pop()
        {
            self.bytes.truncate(self.bytes() - last.len as usize);
        }
        (before - self.len()) as u64
    }

    pub fn clear(&mut self) {
        self.descriptors.clear();
        self.bytes.clear();
    }
}

/// Frames of one queue in their source's order, lent until that queue's next receive.
#[derive(Clone, Copy)]
pub struct Burst<'a> {
    pub(super) batch: &'a Batch,
    pub(super) queue: QueueId,
}

impl<'a> Burst<'a> {
    /// The number of frames.
    pub fn len(&self) -> usize {
        self.batch.len()
    }

    /// Whether the receive returned without frames. More may come.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The captured bytes of all the frames together.
    pub fn bytes(&self) -> usize {
        self.batch.bytes.len()
    }

    /// The queue that the frames were sent to.
    pub fn queue(&self) -> QueueId {
        self.queue
    }

    /// The frames.
    #[inline]
    pub fn iter(&self) -> Frames<'a> {
        Frames { descriptors: self.batch.descriptors.iter(), bytes: &self.batch.bytes }
    }
}

impl<'a> IntoIterator for Burst<'a> {
    type Item = Frame<'a>;
    type IntoIter = Frames<'a>;

    fn into_iter(self) -> Frames<'a> {
        self.iter()
    }
}

impl<'a> IntoIterator for &Burst<'a> {
    type Item = Frame<'a>;
    type IntoIter = Frames<'a>;

    fn into_iter(self) -> Frames<'a> {
        self.iter()
    }
}

impl fmt::Debug for Burst<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Burst").field("queue", &self.queue).field("len", &self.len()).finish()
    }
}

/// The frames of a [`Burst`].
#[derive(Clone)]
pub struct Frames<'a> {
    descriptors: std::slice::Iter<'a, Descriptor>,
    bytes: &'a [u8],
}

impl<'a> Iterator for Frames<'a> {
    type Item = Frame<'a>;

    #[inline]
    fn next(&mut self) -> Option<Frame<'a>> {
        let Descriptor { number, timestamp_ns, len, original_len, link_type } =
            *self.descriptors.next()?;
        let data = self.bytes.split_off(..len as usize)?;
        Some(Frame { data, original_len, timestamp_ns, link_type, number })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.descriptors.size_hint()
    }
}

impl ExactSizeIterator for Frames<'_> {}
impl FusedIterator for Frames<'_> {}

impl fmt::Debug for Frames<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frames").field("left", &self.len()).finish()
    }
}
