//! Our allocations: one memfd each, listed so that the software device can share them.

mod copy;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};

pub(crate) use copy::{SHORT_COPY, copy, copy_short};

use crate::sync::lock;

/// The file and length of each live [`Memory`], by address.
static ALLOCATIONS: Mutex<BTreeMap<usize, (Arc<OwnedFd>, usize)>> = Mutex::new(BTreeMap::new());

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
    let file = fs::memfd_create("wharfage", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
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
    pub fn new(len: usize) -> io::Result<Self> {
        let (file, mapping) = create(len)?;
        lock(&ALLOCATIONS).insert(mapping.base().addr(), (Arc::new(file), len));
        Ok(Self(mapping))
    }

    /// The file behind a range, if the range is exactly one allocation.
    pub fn file_of(address: usize, len: usize) -> Option<Arc<OwnedFd>> {
        let allocations = lock(&ALLOCATIONS);
        allocations.get(&address).filter(|entry| entry.1 == len).map(|entry| entry.0.clone())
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
