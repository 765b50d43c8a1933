//! Imported jetties and segments.

use std::sync::Arc;

use super::handle::{Handle, last_holder};
use super::{Context, JettyDescriptor, Result, SegmentDescriptor};
use crate::sys::urma::*;

pub(super) struct Imported<T> {
    pub handle: Handle<T, Context>,
    pub address: u64,
    pub size: usize,
    pub context: Context,
}

impl<T> std::fmt::Debug for Imported<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.handle.fmt(f)
    }
}

/// A peer's [`Jetty`](super::Jetty) or [`Jfr`](super::Jfr), as the target of requests.
#[derive(Clone, Debug)]
pub struct RemoteJetty(pub(super) Arc<Imported<urma_target_jetty_t>>);

/// A peer's [`Segment`](super::Segment), as the far end of a WRITE or READ.
#[derive(Clone, Debug)]
pub struct RemoteSegment(pub(super) Arc<Imported<urma_target_seg_t>>);

impl Context {
    /// Makes a peer's queue a target. A wrong token may show only in completions.
    pub fn import_jetty(&self, descriptor: &JettyDescriptor) -> Result<RemoteJetty> {
        let (api, context) = (self.api(), self.as_raw());
        let (id, token) = (descriptor.raw_id(), &mut descriptor.token().raw());
        let mut bits = urma_import_jetty_flag__bindgen_ty_1::default();
        bits.set_token_policy(URMA_TOKEN_PLAIN_TEXT);
        let flag = urma_import_jetty_flag_t { bs: bits };
        let (trans_mode, tp_type) = (urma_transport_mode::URMA_TM_RM, urma_tp_type::URMA_RTP);
        // SAFETY: the arguments are valid, and an import needs only its context.
        let handle = unsafe {
            if descriptor.is_jetty() {
                let (type_, policy) = (urma_target_type::URMA_JETTY, urma_jetty_grp_policy(0));
                let mut raw =
                    urma_rjetty_t { jetty_id: id, trans_mode, policy, type_, flag, tp_type };
                let make = || (api.urma_import_jetty)(context, &mut raw, token);
                let destructor = ("urma_unimport_jetty", api.urma_unimport_jetty);
                Handle::create("urma_import_jetty", make, destructor, self.clone())
            } else {
                let mut raw = urma_rjfr_t { jfr_id: id, trans_mode, flag, tp_type };
                let make = || (api.urma_import_jfr)(context, &mut raw, token);
                let destructor = ("urma_unimport_jfr", api.urma_unimport_jfr);
                Handle::create("urma_import_jfr", make, destructor, self.clone())
            }
        };
        let handle = handle.map_err(|error| error.importing_from(descriptor.id().eid))?;
        Ok(RemoteJetty(Arc::new(Imported { handle, address: 0, size: 0, context: self.clone() })))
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
        let handle = handle.map_err(|error| error.importing_from(raw.ubva.eid.into()))?;
        Ok(RemoteSegment(Arc::new(Imported { handle, address, size, context: self.clone() })))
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

    #[inline]
    pub(super) fn sge(&self, offset: usize, len: usize) -> urma_sge_t {
        let addr = self.0.address.wrapping_add(offset as u64);
        urma_sge_t { addr, len: len as u32, tseg: self.as_raw(), user_tseg: std::ptr::null_mut() }
    }
}
