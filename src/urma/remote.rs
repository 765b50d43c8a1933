//! Imported jetties and segments.

use std::sync::Arc;
use std::task::Poll;

use super::error::at_most;
use super::handle::{Handle, last_holder};
use super::loan::Lent;
use super::{Context, Error, JettyDescriptor, Mode, Path, PathKind, Result, SegmentDescriptor};
use crate::sys::urma::*;

#[derive(Debug)]
pub(super) struct ImportedJetty {
    pub handle: Lent<urma_target_jetty_t, Context>,
    pub mode: Mode,
    pub kind: PathKind,
    /// `None` if the device chose it.
    pub path: Option<Path>,
    pub context: Context,
}

#[derive(Debug)]
pub(super) struct ImportedSegment {
    pub handle: Lent<urma_target_seg_t, Context>,
    address: u64,
    size: usize,
    pub context: Context,
}

/// A peer's [`Jetty`](super::Jetty) or [`Jfr`](super::Jfr), as the target of requests.
#[derive(Clone, Debug)]
pub struct RemoteJetty(pub(super) Arc<ImportedJetty>);

/// A peer's [`Segment`](super::Segment), as the far end of a WRITE or READ.
#[derive(Clone, Debug)]
pub struct RemoteSegment(pub(super) Arc<ImportedSegment>);

impl Context {
    /// Makes a peer's queue a target, over a path of the [default](super::Limits::default_path)
    /// kind that the device chooses. A wrong token may show only in completions.
    pub fn import_jetty(&self, descriptor: &JettyDescriptor) -> Result<RemoteJetty> {
        self.import_target(descriptor, self.limits().default_path(), None)
    }

    /// The same over one of the device's [paths](Self::paths), for queues of that kind of
    /// [`path`](super::QueueOptions::path).
    pub fn import_jetty_via(
        &self,
        descriptor: &JettyDescriptor,
        path: &Path,
    ) -> Result<RemoteJetty> {
        self.import_target(descriptor, path.kind(), Some(*path))
    }

    fn import_target(
        &self,
        descriptor: &JettyDescriptor,
        kind: PathKind,
        path: Option<Path>,
    ) -> Result<RemoteJetty> {
        let (api, context, mode) = (self.api(), self.as_raw(), descriptor.mode());
        let (id, token) = (descriptor.raw_id(), &mut descriptor.token().raw());
        let (mut flag, trans_mode) = (urma_import_jetty_flag_t::default(), mode.raw());
        // SAFETY: the flags are plain bits.
        unsafe { flag.bs.set_token_policy(descriptor.token_policy()) };
        let type_ = urma_target_type::URMA_JETTY;
        let jetty = urma_rjetty_t { jetty_id: id, trans_mode, type_, flag, ..Default::default() };
        let jfr = urma_rjfr_t { jfr_id: id, trans_mode, flag, ..Default::default() };
        let (mut jetty, mut jfr) =
            (jetty.with_path_type(kind.raw()), jfr.with_path_type(kind.raw()));
        let unimport_jetty = ("urma_unimport_jetty", api.urma_unimport_jetty);
        let unimport_jfr = ("urma_unimport_jfr", api.urma_unimport_jfr);
        let parent = self.clone();
        // SAFETY: the arguments are valid, and an import needs only its context.
        let handle = unsafe {
            match (descriptor.is_jetty(), path.map(|path| path.raw())) {
                (true, None) => {
                    let make = || (api.urma_import_jetty)(context, &mut jetty, token);
                    Handle::create("urma_import_jetty", make, unimport_jetty, parent)
                }
                (true, Some(mut path)) => {
                    let make = || (api.urma_import_jetty_ex)(context, &mut jetty, token, &mut path);
                    Handle::create("urma_import_jetty_ex", make, unimport_jetty, parent)
                }
                (false, _) if mode == Mode::Connection => {
                    Err(Error::Invalid("a Jfr in Mode::Connection is reached through its jetties"))
                }
                (false, None) => {
                    let make = || (api.urma_import_jfr)(context, &mut jfr, token);
                    Handle::create("urma_import_jfr", make, unimport_jfr, parent)
                }
                (false, Some(mut path)) => {
                    let make = || (api.urma_import_jfr_ex)(context, &mut jfr, token, &mut path);
                    Handle::create("urma_import_jfr_ex", make, unimport_jfr, parent)
                }
            }
        };
        let handle = Lent::new(handle.map_err(|error| error.importing_from(id.eid.into()))?);
        Ok(RemoteJetty(Arc::new(ImportedJetty { handle, mode, kind, path, context: self.clone() })))
    }

    /// Makes a peer's segment reachable. A wrong token or a stale descriptor shows in completions.
    pub fn import_segment(&self, descriptor: &SegmentDescriptor) -> Result<RemoteSegment> {
        let (api, mut raw, mut token) = (self.api(), descriptor.raw(), descriptor.token().raw());
        let (address, size) = (raw.ubva.va, descriptor.size());
        // SAFETY: the flags are plain bits, the arguments are valid, and an import needs only its
        // context.
        let handle = unsafe {
            let mut flag = urma_import_seg_flag_t::default();
            flag.bs.set_access(raw.attr.bs.access());
            let make = || (api.urma_import_seg)(self.as_raw(), &mut raw, &mut token, 0, flag);
            let destructor = ("urma_unimport_seg", api.urma_unimport_seg);
            Handle::create("urma_import_seg", make, destructor, self.clone())
        };
        let handle = Lent::new(handle.map_err(|error| error.importing_from(raw.ubva.eid.into()))?);
        Ok(RemoteSegment(Arc::new(ImportedSegment {
            handle,
            address,
            size,
            context: self.clone(),
        })))
    }
}

impl RemoteJetty {
    /// The C handle, valid while `self` is.
    #[inline]
    pub fn as_raw(&self) -> *mut urma_target_jetty_t {
        self.0.handle.as_ptr()
    }

    /// Like dropping it, but reports a failure, or that something still uses it.
    pub fn close(self) -> Result<()> {
        last_holder(self.0)?.handle.close()
    }
}

impl RemoteSegment {
    /// Its size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size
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

    /// Where the processor reaches all of it while `self` lives, and whether it may store there.
    /// Only the software device maps segments, and only those that wharfage allocated on this host.
    pub(crate) fn mapping(&self) -> Poll<Option<(usize, bool)>> {
        if !std::ptr::eq(self.0.context.api(), &crate::soft::API) {
            return Poll::Ready(None);
        }
        // SAFETY: the handle is live, and that device's.
        unsafe { crate::soft::mapping_of(self.as_raw()) }
    }

    #[inline(always)]
    pub(super) fn check_range(&self, offset: usize, len: usize) -> Result<()> {
        at_most("the end of a range in a remote segment", offset.saturating_add(len), self.size())
    }

    #[inline]
    pub(super) fn sge(&self, offset: usize, len: usize) -> urma_sge_t {
        super::translate::sge(self.0.address.wrapping_add(offset as u64), len, self.as_raw())
    }
}
