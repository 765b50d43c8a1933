//! Registered buffers that have one owner at a time: the user or a queue.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};
use std::{fmt, slice};

use super::error::at_most;
use super::{Access, Context, CpuAccess, Error, Region, Result, Segment};
use crate::sync::lock;
use crate::sys::urma::urma_sge_t;

const BUFFER_COUNT: &str = "the number of buffers in a pool";
const MAX_BUFFERS: usize = 1 << 24;

fn stride_for(capacity: usize) -> Result<usize> {
    at_most("a buffer's capacity", capacity, u32::MAX as usize)?;
    Ok(capacity.max(1).next_multiple_of(64))
}

#[derive(Debug)]
struct Pool {
    /// Never cloned or described to anyone, so only the owner of a buffer reaches its bytes.
    segment: Segment,
    capacity: usize,
    free_offsets: Mutex<Vec<usize>>,
}

/// Equal buffers in one segment that peers cannot reach. Clones share the pool.
#[derive(Clone, Debug)]
pub struct BufferPool(Arc<Pool>);

impl BufferPool {
    /// Allocates `count` zeroed buffers of `capacity` bytes, each on its own cache lines.
    pub fn new(context: &Context, count: usize, capacity: usize) -> Result<Self> {
        let stride = stride_for(capacity)?;
        at_most(BUFFER_COUNT, count, MAX_BUFFERS)?;
        Self::over(context, Region::single_use(count * stride)?, capacity)
    }

    /// Cuts `region`, which must have no other user, into as many buffers as fit. They start at
    /// multiples of 64 bytes into it.
    pub fn over(context: &Context, mut region: Region, capacity: usize) -> Result<Self> {
        let stride = stride_for(capacity)?;
        let count = region.size().checked_sub(capacity.max(1)).map_or(0, |rest| rest / stride + 1);
        at_most(BUFFER_COUNT, count, MAX_BUFFERS)?;
        at_most("a buffer's capacity", capacity, region.size())?;
        if region.extent.cpu != CpuAccess::ReadWrite {
            return Err(Error::Invalid("buffers need memory that the processor can write"));
        }
        if !region.is_alone() {
            return Err(Error::InUse);
        }
        let segment = Segment::register(context, &region, Access::Local)?;
        let free_offsets = Mutex::new((0..count).rev().map(|index| index * stride).collect());
        Ok(Self(Arc::new(Pool { segment, capacity, free_offsets })))
    }

    /// A free buffer at its full length, holding what it last held.
    pub fn take(&self) -> Option<Buffer> {
        let offset = lock(&self.0.free_offsets).pop()?;
        Some(Buffer { pool: self.0.clone(), offset, len: self.0.capacity })
    }

    /// How many buffers are free.
    pub fn available(&self) -> usize {
        lock(&self.0.free_offsets).len()
    }
}

/// A registered byte slice. Dropping it returns it to its pool.
pub struct Buffer {
    pool: Arc<Pool>,
    offset: usize,
    len: usize,
}

impl Buffer {
    /// The most that it can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.pool.capacity
    }

    /// Sets how many bytes a request sends or reads. No byte changes.
    #[inline]
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        at_most("a buffer's length", len, self.capacity())?;
        self.len = len;
        Ok(())
    }

    /// Makes it a copy of `bytes`.
    #[inline]
    pub fn assign(&mut self, bytes: &[u8]) -> Result<()> {
        self.set_len(bytes.len())?;
        self.copy_from_slice(bytes);
        Ok(())
    }

    #[inline]
    fn start(&self) -> *mut u8 {
        self.pool.segment.as_ptr().wrapping_add(self.offset)
    }

    #[inline]
    pub(super) fn context(&self) -> &Context {
        &self.pool.segment.0.context
    }

    #[inline]
    pub(super) fn sge(&self, len: usize) -> urma_sge_t {
        self.pool.segment.sge(self.start(), len)
    }

    /// Its length, without borrowing bytes that a device may be writing.
    #[inline]
    pub(super) fn used(&self) -> usize {
        self.len
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised and this buffer's alone; a queue that owns it does not
        // give it back while the device can reach it.
        unsafe { slice::from_raw_parts(self.start(), self.len) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        lock(&self.pool.free_offsets).push(self.offset);
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer")
            .field("len", &self.len)
            .field("capacity", &self.capacity())
            .finish()
    }
}

/// The buffers of one request, as a slice. Holding none or one takes no allocation.
#[derive(Debug, Default)]
pub enum Buffers {
    /// No buffer.
    #[default]
    None,
    /// One buffer.
    One(Buffer),
    /// Buffers to gather from or scatter into, in order.
    Many(Vec<Buffer>),
}

impl Buffers {
    /// The first buffer. Any others return to their pools.
    #[inline]
    pub fn into_first(self) -> Option<Buffer> {
        match self {
            Self::None => None,
            Self::One(buffer) => Some(buffer),
            Self::Many(buffers) => buffers.into_iter().next(),
        }
    }

    /// All of them.
    pub fn into_vec(self) -> Vec<Buffer> {
        match self {
            Self::Many(buffers) => buffers,
            other => other.into_first().into_iter().collect(),
        }
    }

    /// Sets the lengths to those of `len` scattered bytes.
    #[inline]
    pub(super) fn mark_received(&mut self, mut len: usize) {
        for buffer in self.iter_mut() {
            buffer.len = len.min(buffer.capacity());
            len -= buffer.len;
        }
    }
}

impl Deref for Buffers {
    type Target = [Buffer];

    #[inline]
    fn deref(&self) -> &[Buffer] {
        match self {
            Self::None => &[],
            Self::One(buffer) => slice::from_ref(buffer),
            Self::Many(buffers) => buffers,
        }
    }
}

impl DerefMut for Buffers {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Buffer] {
        match self {
            Self::None => &mut [],
            Self::One(buffer) => slice::from_mut(buffer),
            Self::Many(buffers) => buffers,
        }
    }
}

impl From<Buffer> for Buffers {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self::One(buffer)
    }
}

impl From<Vec<Buffer>> for Buffers {
    #[inline]
    fn from(buffers: Vec<Buffer>) -> Self {
        Self::Many(buffers)
    }
}
