//! Slices of registered memory, which `urma` does not give.
//!
//! They are sound because these segments and their descriptors never leave `link`, and the link
//! borrows only bytes that no request stores into: in a lane, frames that are published and not yet
//! given back; elsewhere, bytes whose READ has completed or that are not yet offered. A connected
//! peer is trusted not to rewrite what it has published. One that has been offered a `SharedBuffer`,
//! or given a job in one, keeps the token to read and write it, and is trusted not to use that after
//! the transfer.

use std::slice;
use std::sync::atomic::AtomicU64;

use crate::urma::{self, Access, Context, Segment};

pub(super) struct Lendable {
    segment: Segment,
    // Copies, which spare the per-message path a pointer chase.
    address: usize,
    size: usize,
}

impl Lendable {
    pub fn new(context: &Context, size: usize, access: Access) -> urma::Result<Self> {
        let segment = Segment::new(context, size, access)?;
        Ok(Self { address: segment.as_ptr().expose_provenance(), size, segment })
    }

    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    pub fn view(&self) -> View {
        View(Self { segment: self.segment.clone(), ..*self })
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size
    }

    #[inline(always)]
    fn start(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.size && len <= self.size - offset, "a range must be in its segment");
        std::ptr::with_exposed_provenance_mut(self.address + offset)
    }

    #[inline(always)]
    pub fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        // SAFETY: the range is mapped and initialised; see above for why it does not change.
        unsafe { slice::from_raw_parts(self.start(offset, len), len) }
    }

    #[inline(always)]
    pub fn bytes_mut(&mut self, offset: usize, len: usize) -> &mut [u8] {
        // SAFETY: the range is mapped and initialised; see above for why nothing else uses it.
        unsafe { slice::from_raw_parts_mut(self.start(offset, len), len) }
    }

    /// The word that holds the byte at `offset`.
    #[inline(always)]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the word is mapped, and aligned as the segment is.
        unsafe { AtomicU64::from_ptr(self.start(offset & !7, 8).cast()) }
    }
}

/// Keeps a lane mapped, so that a frame can stay lent whatever becomes of its link.
pub(crate) struct View(Lendable);

impl View {
    /// Bytes of a frame that has not been given back.
    #[inline(always)]
    pub fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        self.0.bytes(offset, len)
    }
}
