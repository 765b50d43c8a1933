//! Our allocations: one memfd each, listed so that the software device can share them.

mod copy;
mod stream;
mod words;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};

pub(crate) use copy::{SHORT_COPY, copy, copy_short, prefetch_for_write};
pub(crate) use stream::{MIN_STREAMED, copy_piece, gather, is_beyond_cache, scatter, stream};
#[cfg(test)]
pub(crate) use words::ModelWords;
pub(crate) use words::Words;

use crate::sync::lock;

/// Each live [`Memory`], by address.
static ALLOCATIONS: Mutex<BTreeMap<usize, Backing>> = Mutex::new(BTreeMap::new());

/// What is behind a [`Memory`].
#[derive(Clone)]
pub(crate) struct Backing {
    pub file: Arc<OwnedFd>,
    len: usize,
    /// Whether it may still be in use after a registration of it has ended.
    pub outlives_registration: bool,
}

/// A shared mapping. Other threads, processes and devices may write it at any time.
#[derive(Debug)]
pub(crate) struct Mapping {
    base: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to no thread, and hands out only raw pointers and atomics.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps the first `len` bytes of a memfd, which may come from a peer.
    pub fn new(file: BorrowedFd<'_>, len: usize, writable: bool) -> io::Result<Self> {
        // Touching a page beyond the end of the file would raise SIGBUS.
        let sealed = fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK);
        if !sealed || (fs::fstat(file)?.st_size as u64) < len as u64 {
            return Err(io::Error::other("shared memory is too short, or could shrink"));
        }
        let rights = if writable { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        // SAFETY: the kernel chooses an unused address.
        let base = unsafe { mm::mmap(ptr::null_mut(), len, rights, MapFlags::SHARED, file, 0)? };
        let base = NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { base, len })
    }

    /// A private page at a random address, which no other process is likely to have, nor a child.
    pub fn landmark() -> io::Result<Self> {
        let (len, rights) = (rustix::param::page_size(), ProtFlags::READ | ProtFlags::WRITE);
        let hint = ptr::without_provenance_mut((crate::sync::random()? as usize | 1 << 31) << 14);
        // SAFETY: a hint replaces no mapping.
        let base = unsafe { mm::mmap_anonymous(hint, len, rights, MapFlags::PRIVATE)? };
        let page = Self { base: NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?, len };
        // SAFETY: the page is ours, and a child never touches it.
        unsafe { mm::madvise(base, len, mm::Advice::LinuxDontFork)? };
        Ok(page)
    }

    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.base.as_ptr()
    }

    /// The aligned word at `offset`. Panics if there is none.
    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < self.len & !7, "no word at {offset}");
        // SAFETY: aligned, and mapped for as long as `self` lives.
        unsafe { AtomicU64::from_ptr(self.base().add(offset).cast()) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and nothing borrows it any more.
        if let Err(error) = unsafe { mm::munmap(self.base().cast(), self.len) } {
            tracing::warn!(%error, "munmap failed; the memory is leaked");
        }
    }
}

/// Makes and maps a zeroed memfd that can neither shrink nor grow.
pub(crate) fn create(len: usize) -> io::Result<(OwnedFd, Mapping)> {
    create_with(len, MemfdFlags::empty())
}

fn create_with(len: usize, flags: MemfdFlags) -> io::Result<(OwnedFd, Mapping)> {
    let file =
        fs::memfd_create("wharfage", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING | flags)?;
    fs::ftruncate(&file, len as u64)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
    let mapping = Mapping::new(file.as_fd(), len, true)?;
    Ok((file, mapping))
}

/// Leaves the existing mappings as the only way to write `file`. A read-only descriptor would not
/// do, as it can be reopened.
pub(crate) fn forbid_new_writers(file: BorrowedFd<'_>) -> io::Result<()> {
    Ok(fs::fcntl_add_seals(file, SealFlags::FUTURE_WRITE)?)
}

/// A zeroed, page-aligned allocation. Its pages are never reused, so a peer's late write lands
/// nowhere.
#[derive(Debug)]
pub(crate) struct Memory(Mapping);

impl Memory {
    /// Memory for one registration, which is dropped when that ends. Peers write it fastest, since
    /// unregistering need not wait for them.
    pub fn new(len: usize) -> io::Result<Self> {
        Self::list(create(len)?, false)
    }

    /// Memory that may be registered any number of times, and used in between.
    pub fn reusable(len: usize) -> io::Result<Self> {
        Self::list(create(len)?, true)
    }

    /// [`reusable`](Self::reusable) memory in 2 MiB pages, of which `len` must be a multiple.
    pub fn huge(len: usize) -> io::Result<Self> {
        Self::list(create_with(len, MemfdFlags::HUGETLB | MemfdFlags::HUGE_2MB)?, true)
    }

    fn list((file, mapping): (OwnedFd, Mapping), outlives_registration: bool) -> io::Result<Self> {
        let backing = Backing { file: Arc::new(file), len: mapping.len, outlives_registration };
        lock(&ALLOCATIONS).insert(mapping.base().addr(), backing);
        Ok(Self(mapping))
    }

    /// What is behind a range, if the range is exactly one allocation.
    pub fn backing_of(address: usize, len: usize) -> Option<Backing> {
        lock(&ALLOCATIONS).get(&address).filter(|backing| backing.len == len).cloned()
    }

    pub fn base(&self) -> NonNull<u8> {
        self.0.base
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        lock(&ALLOCATIONS).remove(&self.0.base().addr());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_files_that_could_fault() {
        let unsealed = fs::memfd_create("test", MemfdFlags::ALLOW_SEALING).unwrap();
        fs::ftruncate(&unsealed, 4096).unwrap();
        assert!(Mapping::new(unsealed.as_fd(), 4096, true).is_err());
        let (short, _mapping) = create(4096).unwrap();
        assert!(Mapping::new(short.as_fd(), 8192, true).is_err());
        assert!(Mapping::new(short.as_fd(), 4096, true).is_ok());
    }

    #[test]
    fn a_sealed_file_maps_only_for_reading() {
        let (file, _mapping) = create(4096).unwrap();
        forbid_new_writers(file.as_fd()).unwrap();
        assert!(Mapping::new(file.as_fd(), 4096, true).is_err());
        assert!(Mapping::new(file.as_fd(), 4096, false).is_ok());
    }
}
