//! Plain memory of a buffer group.

use std::ops::{Deref, DerefMut};
use std::{ptr, slice};

use super::Group;
use super::error::{Result, within};
use super::hal::{call, log_leak};

/// Zeroed memory of the buffer group, which [`Mbuf::build`](super::Mbuf::build) takes over without
/// a copy. It is a slice of bytes.
#[derive(Debug)]
pub struct Block {
    bytes: *mut u8,
    len: usize,
}

// SAFETY: a block belongs to no thread, and this is the only reference to it.
unsafe impl Send for Block {}
// SAFETY: as above; a shared borrow only reads.
unsafe impl Sync for Block {}

impl Block {
    /// Allocates `len` bytes, at least one.
    pub fn new(_: &Group, len: usize) -> Result<Self> {
        within("the block's length", len, 1, isize::MAX as usize)?;
        let mut bytes = ptr::null_mut();
        // SAFETY: the pointer is to a live value, and the block is then ours.
        unsafe {
            call!(halBuffAlloc(len as u64, &mut bytes))?;
            Ok(Self::own(bytes.cast(), len, 0))
        }
    }

    /// Zeroes all but the first `kept` bytes.
    ///
    /// # Safety
    /// This must be the only reference to a block of `len` bytes, the first `kept` initialised.
    pub(super) unsafe fn own(bytes: *mut u8, len: usize, kept: usize) -> Self {
        let kept = kept.min(len);
        // SAFETY: the range lies in the block.
        unsafe { bytes.add(kept).write_bytes(0, len - kept) };
        Self { bytes, len }
    }

    /// The address that the HAL's functions take.
    pub fn as_raw(&self) -> *mut u8 {
        self.bytes
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, and ours alone.
        unsafe { slice::from_raw_parts(self.bytes, self.len) }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.bytes, self.len) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it is ours, and no mbuf was built on it.
        log_leak("a block", unsafe { call!(halBuffFree(self.bytes.cast())) });
    }
}
