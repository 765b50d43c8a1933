//! Memory that can be registered, on any number of contexts.

use std::any::{Any, TypeId};
use std::fmt;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use zerocopy::{FromBytes, IntoBytes};

use super::error::at_most;
use super::{Error, Result};
use crate::memory::{Memory, copy};

const HUGE_PAGE: usize = 2 << 20;

/// What the processor may do to [foreign](Region::foreign) memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuAccess {
    /// Nothing: it is a device's memory.
    None,
    /// Read it. It can be registered only with [`Access::Read`](super::Access::Read).
    Read,
    /// Read and write it.
    ReadWrite,
}

/// Where memory is. It is valid while the [`Region`] that it came from is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub address: usize,
    pub size: usize,
    pub cpu: CpuAccess,
}

impl Extent {
    #[inline(always)]
    pub fn locate(&self, offset: usize, len: usize) -> Result<*mut u8> {
        at_most("the end of a range in a segment", offset.saturating_add(len), self.size)?;
        Ok(ptr::with_exposed_provenance_mut(self.address + offset))
    }

    #[inline]
    fn locate_for_store(&self, offset: usize, len: usize) -> Result<*mut u8> {
        if self.cpu != CpuAccess::ReadWrite {
            return Err(Error::Invalid("the processor cannot write this memory"));
        }
        self.locate(offset, len)
    }

    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let to = self.locate_for_store(offset, bytes.len())?;
        // SAFETY: the range is inside writable memory.
        unsafe { copy(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }

    #[inline]
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        if self.cpu == CpuAccess::None {
            return Err(Error::Invalid("the processor cannot read this memory"));
        }
        let from = self.locate(offset, bytes.len())?;
        // SAFETY: the range is inside readable memory.
        unsafe { copy(from, bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    #[inline]
    pub fn atomic(&self, offset: usize) -> Result<&AtomicU64> {
        let word = self.locate_for_store(offset, 8)?.cast::<u64>();
        if !word.is_aligned() {
            return Err(Error::Invalid("the address of an atomic must be a multiple of 8"));
        }
        // SAFETY: the word is aligned, and inside writable memory.
        Ok(unsafe { AtomicU64::from_ptr(word) })
    }
}

/// A box that is not touched, nor moved as a `Box`, while its contents are borrowed.
struct Owner(NonNull<dyn Any + Send>);

// SAFETY: the contents are `Send`, and a shared `Owner` gives no access to them.
unsafe impl Send for Owner {}
// SAFETY: as above.
unsafe impl Sync for Owner {}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: it was leaked from a box, and nothing borrows it any more.
        drop(unsafe { Box::from_non_null(self.0) });
    }
}

/// Memory to [register](super::Segment::register), on any number of contexts. Clones share it, and
/// it is freed when they and its registrations are gone.
///
/// Like a [`Segment`](super::Segment), it gives copies and never slices.
#[derive(Clone)]
pub struct Region {
    pub(super) extent: Extent,
    owner: Arc<Owner>,
    owner_type: TypeId,
}

impl Region {
    /// Allocates zeroed memory that the software device shares with peers by mapping it.
    pub fn new(size: usize) -> Result<Self> {
        Self::allocate(size, Memory::reusable, "allocate a segment")
    }

    /// The same in 2 MiB pages, with `size` rounded up to whole ones.
    pub fn huge(size: usize) -> Result<Self> {
        let size = size.checked_next_multiple_of(HUGE_PAGE).unwrap_or(usize::MAX);
        Self::allocate(size, Memory::huge, "allocate huge pages (reserve some in vm.nr_hugepages)")
    }

    /// Memory for one registration.
    pub(super) fn single_use(size: usize) -> Result<Self> {
        Self::allocate(size, Memory::new, "allocate a segment")
    }

    fn allocate(
        size: usize,
        allocator: fn(usize) -> std::io::Result<Memory>,
        action: &'static str,
    ) -> Result<Self> {
        not_empty(size)?;
        let memory = allocator(size).map_err(Error::system(action))?;
        // SAFETY: the mapping is readable and writable until `memory` is dropped.
        Ok(unsafe { Self::foreign(memory.base().as_ptr(), size, CpuAccess::ReadWrite, memory) })
    }

    /// Takes over the elements of a `Vec`, a boxed slice, a memory map or the like, where they are.
    /// [`into_owner`](Self::into_owner) gives it back.
    pub fn owning<T, E>(owner: T) -> Self
    where
        T: AsMut<[E]> + Send + 'static,
        E: FromBytes + IntoBytes,
    {
        let boxed = Box::into_non_null(Box::new(owner));
        let owner = Arc::new(Owner(boxed));
        // SAFETY: this borrow of the box is the only one until the region ends.
        let bytes = unsafe { &mut *boxed.as_ptr() }.as_mut().as_mut_bytes();
        let (address, size) = (bytes.as_mut_ptr().expose_provenance(), bytes.len());
        let extent = Extent { address, size, cpu: CpuAccess::ReadWrite };
        Self { extent, owner, owner_type: TypeId::of::<T>() }
    }

    /// Memory that something else manages, such as a C library or an accelerator's driver. `owner`
    /// is dropped once no device can reach the memory, and never if that cannot be shown.
    ///
    /// # Safety
    /// Until `owner` is dropped, the bytes must stay allocated, initialised, and open to the
    /// processor as `cpu` says. Devices may write them at any time unless `cpu` is `Read`, so no
    /// reference to them may be live then. A [`BufferPool`](super::BufferPool) made over the region
    /// must be their only user.
    pub unsafe fn foreign<T: Send + 'static>(
        start: *mut u8,
        size: usize,
        cpu: CpuAccess,
        owner: T,
    ) -> Self {
        let extent = Extent { address: start.expose_provenance(), size, cpu };
        let owner = Arc::new(Owner(Box::into_non_null(Box::new(owner))));
        Self { extent, owner, owner_type: TypeId::of::<T>() }
    }

    /// Gives back what it was made from.
    ///
    /// Fails if that is not a `T`, or while there is a clone or a registration. One that could not
    /// be ended counts for ever.
    pub fn into_owner<T: 'static>(self) -> Result<T, Self> {
        if self.owner_type != TypeId::of::<T>() {
            return Err(self);
        }
        let owner = Arc::try_unwrap(self.owner).map_err(|owner| Self { owner, ..self })?;
        let boxed = std::mem::ManuallyDrop::new(owner).0.cast::<T>();
        // SAFETY: it was leaked from a box of this type, and nothing borrows it any more.
        Ok(*unsafe { Box::from_non_null(boxed) })
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.extent.size
    }

    /// Its first byte, valid while `self` is.
    pub fn as_ptr(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.extent.address)
    }

    /// Copies `bytes` in, at `offset`.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.extent.write(offset, bytes)
    }

    /// Fills `bytes` from `offset`.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.extent.read(offset, bytes)
    }

    /// Whether it has no clone and no registration.
    pub(super) fn is_alone(&mut self) -> bool {
        Arc::get_mut(&mut self.owner).is_some()
    }
}

pub(super) fn not_empty(size: usize) -> Result<()> {
    if size == 0 { Err(Error::Invalid("a segment cannot be empty")) } else { Ok(()) }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region").field("start", &self.as_ptr()).field("size", &self.size()).finish()
    }
}
