//! The owned memory that large messages leave from and arrive in.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Weak;
use std::{fmt, slice};

use super::copier::Copier;
use super::lend::{Lendable, Registered, View};
use super::slabs::Slot;
use super::spares::Spares;
use super::{Error, Result};
use crate::urma::{Access, Context};

/// Bytes that a peer can fetch or fill with one copy. It is registered once, so keep it for reuse.
pub struct SharedBuffer {
    /// Boxed, as every post and completion moves the buffer. `None` only while it is dropped.
    memory: Option<Box<Memory>>,
    len: usize,
}

pub(super) struct Memory {
    bytes: Lendable,
    access: Access,
    context: Context,
    /// Where it goes when its buffer is dropped.
    home: Weak<Spares>,
    /// Where the bytes are, if they are a link's.
    slot: Option<Slot>,
    copier: Copier,
}

impl Memory {
    fn new(context: &Context, size: usize, access: Access) -> Result<Box<Self>> {
        let bytes = Lendable::new(context, size, access)?;
        let (context, home, copier) = (context.clone(), Weak::new(), Copier::default());
        Ok(Box::new(Self { bytes, access, context, home, slot: None, copier }))
    }

    pub fn in_slot(slot: Slot, home: Weak<Spares>) -> Box<Self> {
        let (bytes, access, context) =
            (slot.bytes(), slot.origin.access, slot.origin.context.clone());
        Box::new(Self { bytes, access, context, home, slot: Some(slot), copier: Copier::default() })
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.size()
    }

    /// Unlike a drop, this lets its slot be used again.
    pub fn free(self) {
        self.slot.into_iter().for_each(Slot::free);
    }

    pub fn into_buffer(self: Box<Self>, len: usize) -> SharedBuffer {
        SharedBuffer { memory: Some(self), len }
    }
}

const PRESENT: &str = "its memory is there until the drop";

impl SharedBuffer {
    /// Allocates `len` zeroed bytes, for queues and endpoints on `context`. Others copy it.
    pub fn new(context: &Context, len: usize) -> Result<Self> {
        Ok(Memory::new(context, len.max(1), Access::ReadWrite)?.into_buffer(len))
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
        self.memory().size()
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

    /// Its place, if requests on `context` can read it and, if need be, `store` into it.
    pub(super) fn registered_on(&self, context: &Context, store: bool) -> Option<Registered<'_>> {
        let memory = self.memory();
        let usable = memory.context == *context && !(store && memory.access == Access::Read);
        usable.then(|| memory.bytes.registered())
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

    /// Of its whole segment, as its extents count from the start of that.
    pub(super) fn view(&self) -> View {
        self.memory().bytes.view()
    }

    /// Moves the bytes to memory that no transfer names. The old is never used again.
    fn move_out_of_reach(&mut self) -> Result<()> {
        let old = self.memory();
        let mut fresh = match &old.slot {
            Some(slot) => Memory::in_slot(slot.origin.take(old.size())?, old.home.clone()),
            None => Memory::new(&old.context, old.size(), old.access)?,
        };
        // Not through a slice, as the peer may still be writing.
        old.bytes.registered().read(fresh.bytes.bytes_mut(0, self.len))?;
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
            buffer.memory().bytes.registered().read(&mut copy).expect("its length is within it");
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
