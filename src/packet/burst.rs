//! Frames in bulk: the batches that a port fills, and the bursts that lend them.

use std::iter::FusedIterator;
use std::sync::Arc;
use std::{fmt, mem};

use super::{Frame, LinkType, MAX_FRAME_LEN, QueueId};

/// A batch has at most this many frames, and fewer than this many bytes before its last.
pub(crate) const BATCH_FRAMES: usize = 4096;
pub(crate) const BATCH_BYTES: usize = 256 * 1024;

/// Part of a capture, as it was read.
pub(super) type Window = Arc<Vec<u8>>;

/// A batch holds on to a window if its frames fill at least one part in this many.
const WINDOW_SHARE: usize = 8;
/// Frames this long on average are written a run of cache lines at a time, as a whole batch is.
const LONG_FRAME: usize = 512;

/// A frame without its bytes.
#[derive(Clone, Copy)]
struct Descriptor {
    number: u64,
    timestamp_ns: u64,
    start: u32,
    len: u32,
    original_len: u32,
    link_type: LinkType,
}

/// Appends `data`, and returns where it starts.
#[inline(always)]
pub(super) fn copy(copies: &mut Vec<u8>, data: &[u8]) -> usize {
    let start = copies.len();
    copies.extend_from_slice(data);
    start
}

/// Frames, in buffers that are allocated once and then go round. The default has none.
#[derive(Default)]
pub(super) struct Batch {
    descriptors: Vec<Descriptor>,
    /// The frames lie here, or else one after another in `copies`.
    window: Option<Window>,
    copies: Vec<u8>,
    bytes: usize,
}

impl Batch {
    pub fn allocate() -> Self {
        Self {
            descriptors: Vec::with_capacity(BATCH_FRAMES),
            copies: Vec::with_capacity(BATCH_BYTES + MAX_FRAME_LEN),
            ..Self::default()
        }
    }

    /// Adds frames, and returns their bytes. `place` gives where a frame starts: it is [`copy`], or
    /// finds the frame in a window, and then [`Self::settle`] must follow the last.
    #[inline(always)]
    pub fn extend<'a>(
        &mut self,
        frames: impl Iterator<Item = Frame<'a>>,
        place: impl Fn(&mut Vec<u8>, &[u8]) -> usize,
    ) -> usize {
        let (before, copies) = (self.len(), &mut self.copies);
        self.descriptors.extend(frames.map(move |frame| {
            let Frame { data, original_len, timestamp_ns, link_type, number } = frame;
            let (start, len) = (place(copies, data) as u32, data.len() as u32);
            Descriptor { number, timestamp_ns, start, len, original_len, link_type }
        }));
        let bytes = self.descriptors[before..].iter().map(|it| it.len as usize).sum();
        self.bytes += bytes;
        bytes
    }

    /// Holds on to the window that the frames lie in, or copies them if they are few.
    pub fn settle(&mut self, window: &Window, may_hold: bool) {
        if may_hold && self.bytes >= window.len() / WINDOW_SHARE {
            return self.window = Some(Arc::clone(window));
        }
        for Descriptor { start, len, .. } in &mut self.descriptors {
            let from = mem::replace(start, self.copies.len() as u32);
            self.copies.extend_from_slice(&window[from as usize..][..*len as usize]);
        }
    }

    /// Moves the frames of `later` to the end of this batch, which is empty or has room for them.
    ///
    /// Short frames and descriptors are copied, so that they are always staged in memory that stays
    /// in this core's cache. Writing them one by one where a consumer has read stalls on every line.
    pub fn append(&mut self, later: &mut Self) {
        if self.len() > 0 {
            later.descriptors.iter_mut().for_each(|it| it.start += self.bytes as u32);
        } else if later.bytes >= later.len() * LONG_FRAME {
            mem::swap(&mut self.copies, &mut later.copies);
        }
        self.descriptors.append(&mut later.descriptors);
        self.copies.append(&mut later.copies);
        self.window = later.window.take();
        self.bytes += mem::take(&mut later.bytes);
    }

    pub fn has_room_for(&self, later: &Self) -> bool {
        self.window.is_none()
            && later.window.is_none()
            && self.len() + later.len() <= BATCH_FRAMES
            && self.bytes + later.bytes <= BATCH_BYTES
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.descriptors.len()
    }

    pub fn first_number(&self) -> Option<u64> {
        self.descriptors.first().map(|descriptor| descriptor.number)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Keeps the first frames, as many as fit in `frames` and `bytes`. Returns how many it dropped.
    pub fn trim_to(&mut self, frames: usize, bytes: usize) -> u64 {
        let before = self.len();
        while (self.len() > frames || self.bytes > bytes)
            && let Some(last) = self.descriptors.pop()
        {
            self.bytes -= last.len as usize;
        }
        self.copies.truncate(self.bytes);
        (before - self.len()) as u64
    }

    pub fn clear(&mut self) {
        self.descriptors.clear();
        self.copies.clear();
        (self.window, self.bytes) = (None, 0);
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
        self.batch.bytes
    }

    /// The queue that the frames were sent to.
    pub fn queue(&self) -> QueueId {
        self.queue
    }

    /// The frames.
    #[inline]
    pub fn iter(&self) -> Frames<'a> {
        let Batch { descriptors, window, copies, .. } = self.batch;
        Frames { descriptors: descriptors.iter(), bytes: window.as_deref().unwrap_or(copies) }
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
        let Descriptor { number, timestamp_ns, start, len, original_len, link_type } =
            *self.descriptors.next()?;
        let data = &self.bytes[start as usize..start as usize + len as usize];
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
