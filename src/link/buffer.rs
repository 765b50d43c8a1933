//! The owned memory that large messages leave from and arrive in.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut, Range};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{fmt, slice};

use super::copier::Copier;
use super::lend::{Lendable, View};
use super::{Error, Result};
use crate::sync::{TaskHandle, lock};
use crate::urma::{Access, Context, Segment};

/// Bytes that a peer can fetch or fill with one copy. It is registered once, so keep it for reuse.
pub struct SharedBuffer {
    /// Boxed, as every post and completion moves the buffer. `None` only while it is dropped.
    memory: Option<Box<Memory>>,
    len: usize,
}

struct Memory {
    bytes: Lendable,
    access: Access,
    context: Context,
    /// Where it goes when its buffer is dropped.
    home: Weak<Spares>,
    copier: Copier,
}

impl Memory {
    fn new(context: &Context, size: usize, access: Access) -> Result<Box<Self>> {
        let bytes = Lendable::new(context, size, access)?;
        let (context, home, copier) = (context.clone(), Weak::new(), Copier::default());
        Ok(Box::new(Self { bytes, access, context, home, copier }))
    }
}

const PRESENT: &str = "its memory is there until the drop";

impl SharedBuffer {
    /// Allocates `len` zeroed bytes, for queues and endpoints on `context`. Others copy it.
    pub fn new(context: &Context, len: usize) -> Result<Self> {
        Ok(Self { memory: Some(Memory::new(context, len.max(1), Access::ReadWrite)?), len })
    }

    #[inline(always)]
    fn memory(&self) -> &Memory {
        self.memory.as_ref().expect(PRESENT)
    }

    #[inline(always)]
    fn memory_mut(&mut self) -> &mut Memory {
        self.memory.as_mut().expect(PRESENT)
    }

    /// The most that it can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.memory().bytes.size()
    }

    /// Sets its length, up to its capacity. No byte changes.
    #[inline]
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        if len > self.capacity() {
            return Err(Error::Invalid("a buffer's length cannot exceed its capacity"));
        }
        self.len = len;
        Ok(())
    }

    /// Its segment, if requests on `context` can read it and, if need be, `store` into it.
    pub(super) fn segment_on(&self, context: &Context, store: bool) -> Option<&Segment> {
        let memory = self.memory();
        let usable = memory.context == *context && !(store && memory.access == Access::Read);
        usable.then(|| memory.bytes.segment())
    }

    /// Fills it, for a peer to read, with `slices` that are as long together.
    pub(crate) fn fill_from<'a>(&mut self, slices: impl Iterator<Item = &'a [u8]>) {
        let (len, memory) = (self.len, self.memory_mut());
        memory.copier.copy(slices, memory.bytes.bytes_mut(0, len));
    }

    /// The same for a piece of it.
    #[cfg(feature = "tokio")]
    pub(crate) fn fill_at(&mut self, offset: usize, bytes: &[u8]) {
        let memory = self.memory_mut();
        memory.copier.copy([bytes].into_iter(), memory.bytes.bytes_mut(offset, bytes.len()));
    }

    pub(super) fn view(&self) -> View {
        self.memory().bytes.view()
    }

    /// Moves the bytes to memory that no peer has been told of, and unregisters the old.
    fn move_out_of_reach(&mut self) -> Result<()> {
        let old = self.memory();
        let mut fresh = Memory::new(&old.context, old.bytes.size(), old.access)?;
        // Not through a slice, as the peer may still be writing.
        old.bytes.segment().read(0, fresh.bytes.bytes_mut(0, self.len))?;
        fresh.home = old.home.clone();
        self.memory = Some(fresh);
        Ok(())
    }

    /// Keeps its memory from being used again, as a peer may still reach it.
    pub(super) fn retire(&mut self) {
        self.memory_mut().home = Weak::new();
    }
}

impl Deref for SharedBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.memory().bytes.bytes(0, self.len)
    }
}

impl DerefMut for SharedBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let len = self.len;
        self.memory_mut().bytes.bytes_mut(0, len)
    }
}

impl Drop for SharedBuffer {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.take()
            && let Some(home) = memory.home.upgrade()
        {
            home.give_back(memory);
        }
    }
}

impl fmt::Debug for SharedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("SharedBuffer");
        fields.field("len", &self.len).field("capacity", &self.capacity()).finish()
    }
}

/// One owned piece of a message.
#[derive(Debug)]
pub enum Part {
    /// It is registered for the transfer, or copied if that is faster.
    Vec(Vec<u8>),
    /// It is registered already.
    Shared(SharedBuffer),
}

impl Part {
    /// Its length, without borrowing bytes that a device may be writing.
    #[inline]
    pub(super) fn used(&self) -> usize {
        match self {
            Self::Vec(vec) => vec.len(),
            Self::Shared(buffer) => buffer.len,
        }
    }

    /// Some of its bytes, without borrowing others that a device may be writing.
    pub(super) fn range_mut(&mut self, offset: usize, len: usize) -> &mut [u8] {
        match self {
            Self::Vec(vec) => &mut vec[offset..][..len],
            Self::Shared(buffer) => buffer.memory_mut().bytes.bytes_mut(offset, len),
        }
    }

    /// Makes it safe to hand back although a peer that was told of it may not have stopped.
    pub(super) fn move_out_of_reach(&mut self) {
        if let Self::Shared(buffer) = self
            && buffer.move_out_of_reach().is_err()
        {
            buffer.retire();
            let mut copy = vec![0; buffer.len];
            buffer.memory().bytes.segment().read(0, &mut copy).expect("its length is within it");
            *self = Self::Vec(copy);
        }
    }
}

impl Deref for Part {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Vec(vec) => vec,
            Self::Shared(buffer) => buffer,
        }
    }
}

impl DerefMut for Part {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Vec(vec) => vec,
            Self::Shared(buffer) => buffer,
        }
    }
}

/// The owned pieces of one message, in order, as a slice. Holding none or one takes no allocation.
#[derive(Debug, Default)]
pub enum Parts {
    /// No piece.
    #[default]
    None,
    /// One piece.
    One(Part),
    /// Pieces to gather from or scatter into.
    Many(Vec<Part>),
}

impl Parts {
    /// The sum of their lengths.
    #[inline]
    pub fn total_len(&self) -> usize {
        match self {
            Self::One(part) => part.used(),
            _ => self.iter().map(Part::used).sum(),
        }
    }

    /// All of them.
    pub fn into_vec(self) -> Vec<Part> {
        match self {
            Self::None => Vec::new(),
            Self::One(part) => vec![part],
            Self::Many(parts) => parts,
        }
    }

    /// The first. Any others are dropped.
    #[inline]
    pub fn into_first(self) -> Option<Part> {
        match self {
            Self::One(part) => Some(part),
            other => other.into_vec().into_iter().next(),
        }
    }

    pub(super) fn retire(&mut self) {
        for part in self.iter_mut() {
            if let Part::Shared(buffer) = part {
                buffer.retire();
            }
        }
    }

    /// Shows `visit` the index and the bytes of each part that `ranges` of their concatenation
    /// cover, in order. The ranges must be within [`total_len`](Self::total_len).
    pub(crate) fn select(
        &self,
        ranges: &[Range<usize>],
        mut visit: impl FnMut(usize, Range<usize>),
    ) {
        let ends: Vec<usize> = match self {
            Self::Many(parts) => {
                let add = |sum: &mut usize, part: &Part| {
                    *sum += part.used();
                    Some(*sum)
                };
                parts.iter().scan(0, add).collect()
            }
            _ => {
                return ranges
                    .iter()
                    .filter(|it| it.start < it.end)
                    .for_each(|it| visit(0, it.clone()));
            }
        };
        for range in ranges {
            let (mut at, mut index) =
                (range.start, ends.partition_point(|&end| end <= range.start));
            while at < range.end {
                let (start, end) = (ends[index] - self[index].used(), ends[index].min(range.end));
                if at < end {
                    visit(index, at - start..end - start);
                }
                (at, index) = (end, index + 1);
            }
        }
    }

    /// Fills `into` with `ranges` of their concatenation.
    pub(crate) fn gather(&self, ranges: &[Range<usize>], into: &mut [u8]) {
        let mut done = 0;
        self.select(ranges, |index, range| {
            into[done..][..range.len()].copy_from_slice(&self[index][range.clone()]);
            done += range.len();
        });
    }
}

impl Deref for Parts {
    type Target = [Part];

    #[inline]
    fn deref(&self) -> &[Part] {
        match self {
            Self::None => &[],
            Self::One(part) => slice::from_ref(part),
            Self::Many(parts) => parts,
        }
    }
}

impl DerefMut for Parts {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Part] {
        match self {
            Self::None => &mut [],
            Self::One(part) => slice::from_mut(part),
            Self::Many(parts) => parts,
        }
    }
}

macro_rules! conversions {
    ($($from:ty => $to:ty: $convert:expr;)*) => {$(
        impl From<$from> for $to {
            #[inline]
            fn from(value: $from) -> Self {
                $convert(value.into())
            }
        }
    )*};
}

conversions! {
    Vec<u8> => Part: Part::Vec;
    SharedBuffer => Part: Part::Shared;
    Vec<u8> => Parts: Parts::One;
    SharedBuffer => Parts: Parts::One;
    Part => Parts: Parts::One;
    Vec<Part> => Parts: Parts::Many;
}

/// How long memory and imports that go unused are kept.
pub(super) const SHELF_LIFE: Duration = Duration::from_secs(2);

/// Segments kept for reuse while they are in demand: a fresh one costs a fault for every page.
pub(super) struct Spares {
    context: Context,
    access: Access,
    /// Oldest first, each with the time when it came back.
    free: Mutex<VecDeque<(Box<Memory>, Instant)>>,
    /// The task that calls [`sweep`](Self::sweep).
    sweeper: TaskHandle,
    /// Whether its timer is set.
    swept: AtomicBool,
}

impl Spares {
    const MOST: usize = 64;
    /// Unless there is only one.
    const MOST_BYTES: usize = 128 << 20;

    pub fn new(context: &Context, access: Access, sweeper: &TaskHandle) -> Arc<Self> {
        let (context, sweeper) = (context.clone(), sweeper.clone());
        Arc::new(Self { context, access, free: Mutex::default(), sweeper, swept: false.into() })
    }

    /// A buffer of `len` bytes, which hold what they last held.
    pub fn take(self: &Arc<Self>, len: usize) -> Result<SharedBuffer> {
        // Pages that are never touched cost nothing, but a device may pin them.
        let step = if len <= 64 << 20 { len.next_power_of_two() } else { 32 << 20 };
        let (size, mut free) = (len.max(1).next_multiple_of(step), lock(&self.free));
        // The one used last is the likeliest to be in the cache.
        let fitting = free.iter().rposition(|spare| spare.0.bytes.size() == size);
        let spare = fitting.and_then(|index| free.remove(index));
        drop(free);
        let memory = match spare {
            Some((memory, _)) => memory,
            None => {
                let mut memory = Memory::new(&self.context, size, self.access)?;
                memory.home = Arc::downgrade(self);
                memory
            }
        };
        Ok(SharedBuffer { memory: Some(memory), len })
    }

    fn give_back(&self, memory: Box<Memory>) {
        let mut free = lock(&self.free);
        free.push_back((memory, Instant::now()));
        while free.len() > Self::MOST
            || (free.len() > 1
                && free.iter().map(|it| it.0.bytes.size()).sum::<usize>() > Self::MOST_BYTES)
        {
            free.pop_front();
        }
        if !self.swept.swap(true, Relaxed) {
            self.sweeper.wake_after(SHELF_LIFE);
        }
    }

    /// Frees what has gone unused. Returns when to call again.
    pub fn sweep(&self) -> Option<Duration> {
        let mut free = lock(&self.free);
        while free.pop_front_if(|spare| spare.1.elapsed() >= SHELF_LIFE).is_some() {}
        self.swept.store(!free.is_empty(), Relaxed);
        (!free.is_empty()).then_some(SHELF_LIFE)
    }
}
