//! An open device.

use std::sync::{Arc, PoisonError, RwLock};

use super::handle::{Handle, last_holder};
use super::{Device, Eid, Limits, Result};
use crate::Network;
use crate::sys::urma::{Api, urma_context_t};

#[derive(Debug)]
struct Inner {
    handle: Handle<urma_context_t, ()>,
    device: Device,
    limits: Limits,
    network: Option<Network>,
    /// A queue cannot be deleted between the taking of its event and the acknowledgement.
    events: RwLock<()>,
}

/// An open device, from which everything else is made. Clones share it.
#[derive(Clone, Debug)]
pub struct Context(Arc<Inner>);

impl Context {
    /// Opens the [preferred](Device::preferred) device.
    pub fn open() -> Result<Self> {
        Device::preferred()?.open()
    }

    pub(super) fn create(
        device: &Device,
        eid_index: u32,
        network: Option<Network>,
    ) -> Result<Self> {
        let (api, limits) = (device.api(), device.limits()?);
        // SAFETY: the device is live, and a context needs nothing else.
        let handle = device.with_raw(|raw| unsafe {
            let make = || (api.urma_create_context)(raw, eid_index);
            let destructor = ("urma_delete_context", api.urma_delete_context);
            Handle::create("urma_create_context", make, destructor, ())
        })?;
        let (device, events) = (device.clone(), RwLock::default());
        Ok(Self(Arc::new(Inner { handle, device, limits, network, events })))
    }

    /// The device that it is on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// How it reaches other hosts, if it does.
    pub fn network(&self) -> Option<&Network> {
        self.0.network.as_ref()
    }

    /// What the device allows.
    #[inline]
    pub fn limits(&self) -> &Limits {
        &self.0.limits
    }

    /// The context's address.
    pub fn eid(&self) -> Eid {
        // SAFETY: the context is live, and this field does not change.
        unsafe { (*self.as_raw()).eid.into() }
    }

    /// The C handle, valid while `self` is.
    #[inline]
    pub fn as_raw(&self) -> *mut urma_context_t {
        self.0.handle.as_ptr()
    }

    /// Like dropping it, but reports a failure, or that something still uses it.
    pub fn close(self) -> Result<()> {
        last_holder(self.0)?.handle.close()
    }

    pub(super) fn while_no_event_is_held<R>(&self, delete: impl FnOnce() -> R) -> R {
        let _shared = self.0.events.read().unwrap_or_else(PoisonError::into_inner);
        delete()
    }

    pub(super) fn while_no_queue_is_deleted<R>(&self, take_event: impl FnOnce() -> R) -> R {
        let _alone = self.0.events.write().unwrap_or_else(PoisonError::into_inner);
        take_event()
    }

    #[inline]
    pub(super) fn api(&self) -> &'static Api {
        self.0.device.api()
    }
}

/// Clones of one context are equal.
impl PartialEq for Context {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Context {}
