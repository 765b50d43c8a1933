//! Long messages that are copied into a lane in place.
//!
//! A receiver that claims every line of them makes each cross between the cores twice, whether or not
//! it reads them. So their sender chooses its stores with a [`Copier`](super::copier::Copier), and
//! tells the receiver to leave their lines alone.

use std::sync::atomic::Ordering::Relaxed;

use super::lane::WORD;
use super::{Inlet, Outlet, Sender};
use crate::memory::gather;

/// The shortest such message.
pub(crate) const MIN_BULK: usize = 8 << 10;

impl Outlet {
    /// Copies `slices`, which have `len` bytes together, to `offset` in the mirror. They belong to the
    /// message at `position`.
    #[inline]
    pub fn fill<'a>(
        &mut self,
        position: u64,
        offset: usize,
        len: usize,
        slices: impl Iterator<Item = &'a [u8]>,
    ) {
        if len < MIN_BULK || !self.is_in_place() {
            return gather(slices, self.mirror_mut(offset, len));
        }
        self.copier.copy(slices, self.mirror.bytes_mut(offset, len));
        // Far enough for a frame's header and a protocol's own bytes.
        let end = position + (len + MIN_BULK / 2) as u64;
        self.mirror.word(self.geometry.bulk_word()).store(end, Relaxed);
    }
}

impl Sender {
    /// Copies `slices`, which have `len` bytes together, to the start of the reserved room.
    #[inline]
    pub fn fill<'a>(&mut self, len: usize, slices: impl Iterator<Item = &'a [u8]>) {
        let (position, outlet) = (self.position(), self.outlet());
        outlet.fill(position, outlet.geometry.offset(position) + WORD, len, slices);
    }
}

impl Inlet {
    /// Whether `len` bytes at the head are likely to be such a message. Only speed depends on it.
    #[inline(always)]
    pub(super) fn is_bulk(&self, len: usize) -> bool {
        len >= MIN_BULK && self.head <= self.word(self.geometry.bulk_word())
    }
}
