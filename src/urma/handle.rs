//! Ownership of one C object: the only place where they are destroyed.

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use super::error::{self, Error, Result};
use crate::sys::urma::urma_status_t;

/// A C function that destroys a `T`, and its name.
pub(super) type Destructor<T> = (&'static str, unsafe extern "C" fn(*mut T) -> urma_status_t);

/// Owns a C object, and `P`: all that must outlive it.
pub(super) struct Handle<T, P> {
    pointer: NonNull<T>,
    destructor: Destructor<T>,
    process: u32,
    /// `None` once closed.
    parents: Option<P>,
}

// SAFETY: URMA objects belong to no thread. Using one takes its raw pointer, and `unsafe`.
unsafe impl<T, P: Send> Send for Handle<T, P> {}
// SAFETY: as above.
unsafe impl<T, P: Sync> Sync for Handle<T, P> {}

impl<T, P> Handle<T, P> {
    /// # Safety
    /// `destructor` must suit what `make` returns, and `parents` must hold all that it refers to.
    pub unsafe fn create(
        call: &'static str,
        make: impl FnOnce() -> *mut T,
        destructor: Destructor<T>,
        parents: P,
    ) -> Result<Self> {
        let pointer = error::pointer(call, make)?;
        Ok(Self { pointer, destructor, process: std::process::id(), parents: Some(parents) })
    }

    #[inline(always)]
    pub fn as_ptr(&self) -> *mut T {
        self.pointer.as_ptr()
    }

    pub fn is_closed(&self) -> bool {
        self.parents.is_none()
    }

    /// Whether this is a forked child, in which the object is still the parent's.
    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// Destroys the object, once. If the device refuses, it may still use the parents, so they are
    /// leaked. There is no second try: a failed call may have freed part of the object.
    pub fn close(&mut self) -> Result<()> {
        let Some(parents) = self.parents.take() else { return Ok(()) };
        if self.is_inherited() {
            std::mem::forget(parents);
            return Ok(());
        }
        let (call, destroy) = self.destructor;
        // SAFETY: the object is live, and its children, which would keep `self` alive, are gone.
        let result = error::check(call, unsafe { destroy(self.as_ptr()) });
        if let Err(error) = &result {
            self.parents = Some(parents);
            self.leak(error);
        }
        result
    }

    /// Gives up on the object and its parents, because of `error`.
    pub fn leak(&mut self, error: &Error) {
        tracing::error!(%error, "leaking an object that the device may still use, and its memory");
        std::mem::forget(self.parents.take());
    }
}

impl<T, P> Drop for Handle<T, P> {
    fn drop(&mut self) {
        // A failure is logged.
        let _ = self.close();
    }
}

impl<T, P> fmt::Debug for Handle<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pointer.fmt(f)
    }
}

/// The value, if this is its last holder.
pub(super) fn last_holder<T>(shared: Arc<T>) -> Result<T> {
    Arc::into_inner(shared).ok_or(Error::InUse)
}
