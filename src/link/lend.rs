//! Slices of registered memory, which `urma` does not give.
//!
//! They are sound because these segments and their descriptors never leave `link`, and the link
//! borrows only bytes that no request stores into: in a lane, frames that are published and not yet
//! given back; elsewhere, bytes whose READ has completed or that are not yet offered. A connected
//! peer is trusted not to rewrite what it has published. One that has been offered a `SharedBuffer`,
//! or given a job in one, keeps the token to read and write it, and is trusted not to use that after
//! the transfer. Buffers that share a segment never overlap, and share its token.
//!
//! Where the device maps a peer's memory, the same holds from the other side: the link borrows the
//! free part of a lane that it sends into, bytes that it has been offered, and those of a job. It
//! may also store into offered bytes what they hold already.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;

use super::offer::Extent;
use crate::urma::{self, Access, Context, RemoteSegment, Segment, SegmentRange};

/// `K` keeps the memory mapped.
#[derive(Clone)]
pub(super) struct Lendable<K = Segment> {
    keeper: K,
    // Copies, which spare the per-message path a pointer chase.
    address: usize,
    size: usize,
}

/// Memory that is this end's or its peer's.
pub(super) type Anywhere = Lendable<Arc<dyn Send + Sync>>;

impl Lendable {
    pub fn new(context: &Context, size: usize, access: Access) -> urma::Result<Self> {
        let segment = Segment::new(context, size, access)?;
        Ok(Self { address: segment.as_ptr().expose_provenance(), size, keeper: segment })
    }

    pub fn segment(&self) -> &Segment {
        &self.keeper
    }

    /// Only `size` bytes at `offset`. Its segment is still the whole.
    pub fn part(&self, offset: usize, size: usize) -> Self {
        Self { keeper: self.keeper.clone(), address: self.start(offset, size).addr(), size }
    }

    pub fn registered(&self) -> Registered<'_> {
        Registered { segment: &self.keeper, start: self.address - self.keeper.as_ptr().addr() }
    }

    /// Of the whole segment.
    pub fn view(&self) -> View {
        let (address, size) = (self.keeper.as_ptr().addr(), self.keeper.size());
        View(Self { keeper: self.keeper.clone(), address, size })
    }
}

/// Names a buffer's bytes to a device or a peer, wherever in its segment it begins.
#[derive(Clone, Copy)]
pub(super) struct Registered<'a> {
    segment: &'a Segment,
    start: usize,
}

impl<'a> Registered<'a> {
    pub fn whole(segment: &'a Segment) -> Self {
        Self { segment, start: 0 }
    }

    pub fn extent(self, offset: usize, len: usize) -> Extent {
        Extent { segment: self.segment.descriptor(), offset: self.start + offset, len }
    }

    pub fn range(self, offset: usize, len: usize) -> SegmentRange<'a> {
        self.segment.range(self.start + offset..self.start + offset + len)
    }

    /// Copies its first bytes out, which a peer may be writing.
    pub fn read(self, into: &mut [u8]) -> urma::Result<()> {
        self.segment.read(self.start, into)
    }
}

impl Lendable<RemoteSegment> {
    /// A peer's segment, if the processor can store into it.
    pub fn writable(import: &RemoteSegment) -> Poll<Option<Self>> {
        Self::mapped(import, true)
    }

    fn mapped(import: &RemoteSegment, stores: bool) -> Poll<Option<Self>> {
        import.mapping().map(|mapping| {
            let (address, _) = mapping.filter(|&(_, is_writable)| is_writable || !stores)?;
            Some(Self { keeper: import.clone(), address, size: import.size() })
        })
    }
}

impl<K: Send + Sync + 'static> Lendable<K> {
    pub fn anywhere(self) -> Anywhere {
        Lendable { keeper: Arc::new(self.keeper), address: self.address, size: self.size }
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size
    }

    #[inline(always)]
    fn start(&self, offset: usize, len: usize) -> *mut u8 {
        let is_inside = offset.checked_add(len).is_some_and(|end| end <= self.size);
        assert!(is_inside, "a range must be in its segment");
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

/// A peer's segment that the processor can read.
pub(super) struct Readable(Lendable<RemoteSegment>);

impl Readable {
    pub fn of(import: &RemoteSegment) -> Poll<Option<Self>> {
        Lendable::mapped(import, false).map(|mapped| mapped.map(Self))
    }

    /// Takes the cache lines of such bytes from their owner, if it lets them be written, by storing
    /// into each what it holds. As in a lane, the owner then fills them again twice as fast.
    pub fn claim_lines(&mut self, offset: usize, len: usize) {
        if let Poll::Ready(Some((_, true))) = self.0.keeper.mapping() {
            for line in (offset.next_multiple_of(64)..(offset + len) / 64 * 64).step_by(64) {
                let word = self.0.word(line);
                word.store(word.load(Relaxed), Relaxed);
            }
        }
    }

    /// Bytes of an offer that has no receipt yet.
    pub fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        self.0.bytes(offset, len)
    }
}

/// Keeps a lane mapped, so that a frame can stay lent whatever becomes of its link.
#[derive(Clone)]
pub(crate) struct View(Lendable);

impl View {
    pub(super) fn segment(&self) -> &Segment {
        self.0.segment()
    }

    /// Bytes of a frame that has not been given back, or of an offer that is open.
    #[inline(always)]
    pub fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        self.0.bytes(offset, len)
    }
}
