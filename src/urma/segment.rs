//! Registered memory that peers and many requests may use at once.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::error::at_most;
use super::handle::{Handle, last_holder};
use super::{Context, Error, Result, SegmentDescriptor, Token};
use crate::memory::{Memory, copy};
use crate::sys::urma::*;

/// What peers may do to a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Nothing.
    Local,
    /// READ. The local device cannot store into it either.
    Read,
    /// READ and WRITE.
    ReadWrite,
}

#[derive(Debug)]
pub(super) struct Registration {
    handle: Handle<urma_target_seg_t, (Memory, Context)>,
    address: usize,
    size: usize,
    pub access: Access,
    token: Token,
    pub context: Context,
}

/// Zeroed, registered memory. Clones share it, and it is unregistered and freed when they and the
/// requests that name it are gone.
///
/// A device may write it at any time, so it gives copies and atomics, never slices. A copy that
/// races with a write sees a mix of old and new bytes.
#[derive(Clone, Debug)]
pub struct Segment(pub(super) Arc<Registration>);

/// Part of a [`Segment`], as the local end of a request.
#[derive(Clone, Copy, Debug)]
pub struct SegmentRange<'a> {
    pub(super) segment: &'a Segment,
    pub(super) offset: usize,
    pub(super) len: usize,
}

impl Segment {
    /// Allocates and registers `size` bytes, under a random token.
    pub fn new(context: &Context, size: usize, access: Access) -> Result<Self> {
        Self::with_token(context, size, access, Token::random()?)
    }

    /// The same under a chosen token.
    pub fn with_token(
        context: &Context,
        size: usize,
        access: Access,
        token: Token,
    ) -> Result<Self> {
        if size == 0 {
            return Err(Error::Invalid("a segment cannot be empty"));
        }
        let memory = Memory::new(size).map_err(Error::system("allocate a segment"))?;
        let address = memory.base().as_ptr().expose_provenance();
        let mut bits = urma_reg_seg_flag__bindgen_ty_1::default();
        bits.set_token_policy(URMA_TOKEN_PLAIN_TEXT);
        bits.set_access(match access {
            Access::Local => URMA_ACCESS_LOCAL_ONLY,
            Access::Read => URMA_ACCESS_READ,
            Access::ReadWrite => URMA_ACCESS_READ | URMA_ACCESS_WRITE,
        });
        let mut config = urma_seg_cfg_t {
            va: address as u64,
            len: size as u64,
            token_value: token.raw(),
            flag: urma_reg_seg_flag_t { bs: bits },
            ..Default::default()
        };
        let api = context.api();
        // SAFETY: the arguments are valid, and the handle keeps the memory and the context.
        let handle = unsafe {
            let make = || (api.urma_register_seg)(context.as_raw(), &mut config);
            let destructor = ("urma_unregister_seg", api.urma_unregister_seg);
            Handle::create("urma_register_seg", make, destructor, (memory, context.clone()))?
        };
        let context = context.clone();
        Ok(Self(Arc::new(Registration { handle, address, size, access, token, context })))
    }

    /// Its size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// What a peer needs to [import](Context::import_segment) it.
    pub fn descriptor(&self) -> SegmentDescriptor {
        // SAFETY: the handle is live, and this field does not change.
        SegmentDescriptor::new(unsafe { &(*self.as_raw()).seg }, self.0.token)
    }

    /// Names bytes for a request. Posting checks the bounds.
    #[inline]
    pub fn range(&self, range: Range<usize>) -> SegmentRange<'_> {
        // A backward range becomes one that is too long.
        SegmentRange {
            segment: self,
            offset: range.start,
            len: range.end.wrapping_sub(range.start),
        }
    }

    /// Copies `bytes` in, at `offset`.
    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let to = self.locate(offset, bytes.len())?;
        // SAFETY: the range is inside the segment.
        unsafe { copy(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }

    /// Fills `bytes` from `offset`.
    #[inline]
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let from = self.locate(offset, bytes.len())?;
        // SAFETY: the range is inside the segment.
        unsafe { copy(from, bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    /// The word at `offset`, a multiple of 8. A peer's aligned 8-byte WRITE lands in it whole.
    #[inline]
    pub fn atomic(&self, offset: usize) -> Result<&AtomicU64> {
        if !offset.is_multiple_of(8) {
            return Err(Error::Invalid("the offset of an atomic must be a multiple of 8"));
        }
        // SAFETY: the word is aligned, and inside the segment.
        Ok(unsafe { AtomicU64::from_ptr(self.locate(offset, 8)?.cast()) })
    }

    /// Its first byte, valid while `self` is.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.0.address)
    }

    /// The C handle, valid while `self` is.
    #[inline]
    pub fn as_raw(&self) -> *mut urma_target_seg_t {
        self.0.handle.as_ptr()
    }

    /// Like dropping it, but reports a failure, or that something still uses it.
    pub fn close(self) -> Result<()> {
        last_holder(self.0)?.handle.close()
    }

    #[inline]
    pub(super) fn locate(&self, offset: usize, len: usize) -> Result<*mut u8> {
        at_most("the end of a range in a segment", offset.saturating_add(len), self.size())?;
        Ok(self.as_ptr().wrapping_add(offset))
    }

    #[inline]
    pub(super) fn sge(&self, start: *mut u8, len: usize) -> urma_sge_t {
        let (addr, user_tseg) = (start.expose_provenance() as u64, std::ptr::null_mut());
        urma_sge_t { addr, len: len as u32, tseg: self.as_raw(), user_tseg }
    }
}
