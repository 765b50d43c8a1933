//! Where a link's spare memory comes from.
//!
//! Each segment takes a descriptor, and a link may have a thousand buffers out. So only the first few
//! get a segment each, and the rest are cut from segments that hold many of one size.

use std::sync::{Arc, Mutex, Weak};

use super::Result;
use super::lend::Lendable;
use crate::sync::lock;
use crate::urma::{Access, Context};

/// While there are fewer segments than this, a new one holds one buffer.
const FEW: usize = 8;
/// After that it holds this many, or as many as the others of its size together.
const LEAST_SLOTS: usize = 16;
/// Bounds the memory that one buffer can keep alive besides its own.
const MOST_BYTES: usize = 64 << 20;
/// Shorter buffers would only add sizes, each with segments of its own.
const LEAST_SIZE: usize = 4 << 10;

/// A segment in slots of one size. It lives as long as any of them is out.
struct Slab {
    whole: Lendable,
    size: usize,
    /// The offsets of the free slots.
    free: Mutex<Vec<usize>>,
}

/// The right to some bytes of a slab. Dropping it leaves them as they are for good.
pub(super) struct Slot {
    slab: Arc<Slab>,
    offset: usize,
    pub origin: Arc<Slabs>,
}

impl Slot {
    pub fn bytes(&self) -> Lendable {
        self.slab.whole.part(self.offset, self.slab.size)
    }

    /// Lets its bytes be used again. No peer may still be reading or writing them.
    pub fn free(self) {
        lock(&self.slab.free).push(self.offset);
    }
}

pub(super) struct Slabs {
    pub context: Context,
    pub access: Access,
    slabs: Mutex<Vec<Weak<Slab>>>,
}

impl Slabs {
    pub fn new(context: &Context, access: Access) -> Arc<Self> {
        Arc::new(Self { context: context.clone(), access, slabs: Mutex::default() })
    }

    /// The size of the slot for `len` bytes.
    pub fn size_for(len: usize) -> usize {
        // Pages that are never touched cost nothing, but a device may pin them.
        let step = if len <= 64 << 20 { len.next_power_of_two() } else { 32 << 20 };
        len.next_multiple_of(step).max(LEAST_SIZE)
    }

    /// A slot of `size` bytes, which hold what they last held.
    pub fn take(self: &Arc<Self>, size: usize) -> Result<Slot> {
        let (mut slabs, mut slots) = (lock(&self.slabs), 0);
        slabs.retain(|slab| slab.strong_count() > 0);
        // Oldest first, so that the longer ones of a burst can empty.
        for slab in slabs.iter().filter_map(Weak::upgrade).filter(|slab| slab.size == size) {
            let Some(offset) = lock(&slab.free).pop() else {
                slots += slab.whole.size() / size;
                continue;
            };
            return Ok(Slot { slab, offset, origin: self.clone() });
        }
        let wanted = if slabs.len() < FEW { 1 } else { slots.max(LEAST_SLOTS) };
        let slab = match wanted.min(MOST_BYTES / size) {
            0 | 1 => self.slab(size, 1)?,
            // The device may still take one buffer's worth.
            count => self.slab(size, count).or_else(|_| self.slab(size, 1))?,
        };
        slabs.push(Arc::downgrade(&slab));
        Ok(Slot { slab, offset: 0, origin: self.clone() })
    }

    /// Its first slot is taken.
    fn slab(&self, size: usize, count: usize) -> Result<Arc<Slab>> {
        let whole = Lendable::new(&self.context, size * count, self.access)?;
        let free = Mutex::new((1..count).rev().map(|index| index * size).collect());
        Ok(Arc::new(Slab { whole, size, free }))
    }
}
