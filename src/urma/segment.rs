//! Registered memory that peers and many requests may use at once.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::handle::{Handle, last_holder};
use super::loan::Lent;
use super::region::{Extent, not_empty};
use super::translate::same_context;
use super::{
    Context, CpuAccess, Error, Region, Result, SegmentDescriptor, Token, TokenId, TokenPolicy,
};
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
    /// READ, WRITE, compare-and-swap and fetch-and-add.
    Atomic,
}

/// How memory is registered. An [`Access`] converts into it, with the defaults for the rest.
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct SegmentOptions {
    /// What peers may do.
    pub access: Access,
    /// What they must show.
    pub token: TokenPolicy,
    /// Where in the protection table it goes; by default, in an entry of its own.
    pub token_id: Option<TokenId>,
    /// Whether the device pins the pages, as by default. Memory that a driver keeps resident, or
    /// that is to be paged on demand, is not pinned.
    pub pinned: bool,
}

impl From<Access> for SegmentOptions {
    fn from(access: Access) -> Self {
        Self { access, token: TokenPolicy::Random, token_id: None, pinned: true }
    }
}

impl SegmentOptions {
    /// Sets what peers must show.
    pub fn token(self, token: TokenPolicy) -> Self {
        Self { token, ..self }
    }

    /// Sets the entry in the protection table.
    pub fn token_id(self, id: &TokenId) -> Self {
        Self { token_id: Some(id.clone()), ..self }
    }

    /// Leaves the pages unpinned.
    pub fn unpinned(self) -> Self {
        Self { pinned: false, ..self }
    }
}

#[derive(Debug)]
pub(super) struct Registration {
    pub handle: Lent<urma_target_seg_t, (Region, Option<TokenId>, Context)>,
    pub extent: Extent,
    pub access: Access,
    token: Token,
    pub context: Context,
}

/// Registered memory. Clones share it, and it is unregistered when they and the requests that name
/// it are gone.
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
    /// Allocates and registers `size` zeroed bytes. On the software device this is the fastest
    /// memory, and unregistering it never waits for a peer.
    pub fn new(context: &Context, size: usize, options: impl Into<SegmentOptions>) -> Result<Self> {
        Self::register(context, &Region::single_use(size)?, options)
    }

    /// Registers all of `region`, which it keeps alive.
    pub fn register(
        context: &Context,
        region: &Region,
        options: impl Into<SegmentOptions>,
    ) -> Result<Self> {
        let (SegmentOptions { access, token, token_id, pinned }, extent) =
            (options.into(), region.extent);
        not_empty(extent.size)?;
        if extent.cpu == CpuAccess::Read && access != Access::Read {
            return Err(Error::Invalid(
                "read-only memory can be registered only with Access::Read",
            ));
        }
        token_id.iter().try_for_each(|id| same_context(context, &id.context))?;
        let (policy, token) = token.resolve()?;
        let mut bits = urma_reg_seg_flag__bindgen_ty_1::default();
        bits.set_token_policy(policy);
        bits.set_non_pin((!pinned).into());
        bits.set_token_id_valid(token_id.is_some().into());
        bits.set_access(match access {
            Access::Local => URMA_ACCESS_LOCAL_ONLY,
            Access::Read => URMA_ACCESS_READ,
            Access::ReadWrite => ACCESS_READ_WRITE,
            Access::Atomic => ACCESS_READ_WRITE | URMA_ACCESS_ATOMIC,
        });
        let mut options = urma_seg_cfg_t {
            va: extent.address as u64,
            len: extent.size as u64,
            token_id: token_id.as_ref().map_or(std::ptr::null_mut(), TokenId::as_raw),
            token_value: token.raw(),
            flag: urma_reg_seg_flag_t { bs: bits },
            ..Default::default()
        };
        let (api, parents) = (context.api(), (region.clone(), token_id, context.clone()));
        // SAFETY: the arguments are valid, and the handle keeps all that they name.
        let handle = unsafe {
            let make = || (api.urma_register_seg)(context.as_raw(), &mut options);
            let destructor = ("urma_unregister_seg", api.urma_unregister_seg);
            Handle::create("urma_register_seg", make, destructor, parents)
        };
        let handle = handle.map_err(|error| match error {
            Error::Call { code: libc::EFAULT, .. } => {
                Error::NotHostMemory { device: context.device().name().into() }
            }
            other => other,
        })?;
        let (handle, context) = (Lent::new(handle), context.clone());
        Ok(Self(Arc::new(Registration { handle, extent, access, token, context })))
    }

    /// Its size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.extent.size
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
        self.0.extent.write(offset, bytes)
    }

    /// Fills `bytes` from `offset`.
    #[inline]
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.0.extent.read(offset, bytes)
    }

    /// The aligned word at `offset`. A peer's 8-byte WRITE lands in it whole.
    #[inline]
    pub fn atomic(&self, offset: usize) -> Result<&AtomicU64> {
        self.0.extent.atomic(offset)
    }

    /// Its first byte, valid while `self` is.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.0.extent.address)
    }

    /// The C handle, valid while `self` is.
    #[inline]
    pub fn as_raw(&self) -> *mut urma_target_seg_t {
        self.0.handle.as_ptr()
    }

    /// Like dropping it, but reports a failure, or that something still uses it. After `Ok`, no
    /// peer's write lands. If the device cannot promise that, the memory is never freed.
    pub fn close(self) -> Result<()> {
        last_holder(self.0)?.handle.close()
    }

    #[inline]
    pub(super) fn sge(&self, start: *mut u8, len: usize) -> urma_sge_t {
        super::translate::sge(start.expose_provenance() as u64, len, self.as_raw())
    }
}
