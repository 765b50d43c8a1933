//! Ownership of one DOCA object.

use std::mem::ManuallyDrop;
use std::ptr;

use crate::packet::Result;

/// Owns a C object, and `P`: all that must outlive it.
///
/// DOCA's objects are not thread safe, and their wrappers take `&self`. What keeps two threads from
/// one object is that none leaves this back end, whose port makes one call at a time. Only the
/// progress engine and its queues are also used by the port's thread, under a lock of their own.
pub struct Handle<T, P> {
    pointer: *mut T,
    destroy: unsafe fn(*mut T, &P) -> Result<()>,
    parents: ManuallyDrop<P>,
}

// SAFETY: DOCA's objects belong to no thread. Using one takes its raw pointer, and `unsafe`.
unsafe impl<T, P: Send> Send for Handle<T, P> {}
// SAFETY: as above.
unsafe impl<T, P: Sync> Sync for Handle<T, P> {}

impl<T, P> Handle<T, P> {
    /// # Safety
    /// `destroy` must suit what `make` stores, and `parents` must hold all that it will refer to.
    pub unsafe fn create(
        parents: P,
        make: impl FnOnce(&P, &mut *mut T) -> Result<()>,
        destroy: unsafe fn(*mut T, &P) -> Result<()>,
    ) -> Result<Self> {
        let mut pointer = ptr::null_mut();
        make(&parents, &mut pointer)?;
        Ok(Self { pointer, destroy, parents: ManuallyDrop::new(parents) })
    }

    pub fn as_ptr(&self) -> *mut T {
        self.pointer
    }

    pub fn parents(&self) -> &P {
        &self.parents
    }
}

impl<T, P> Drop for Handle<T, P> {
    fn drop(&mut self) {
        // SAFETY: the object is live, and its children, which would keep `self` alive, are gone.
        match unsafe { (self.destroy)(self.pointer, &self.parents) } {
            // SAFETY: they are not used again.
            Ok(()) => unsafe { ManuallyDrop::drop(&mut self.parents) },
            // There is no second try: the failed call may have freed part of the object.
            Err(error) => tracing::error!(%error, "leaking a DOCA object and all that it uses"),
        }
    }
}
