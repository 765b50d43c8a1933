//! Handles: the C struct that callers see, followed by the device's own state.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::sys::urma::urma_status_t;

pub(super) const SUCCESS: urma_status_t = crate::sys::urma::URMA_SUCCESS as urma_status_t;
pub(super) const FAIL: urma_status_t = crate::sys::urma::URMA_FAIL as urma_status_t;

/// A C struct that this device allocates.
pub(super) trait Handle: Sized {
    type State;
}

#[repr(C)]
struct Object<C: Handle> {
    public: C,
    state: C::State,
}

/// Turns a panic into `failure`, since the caller may be C.
#[inline(always)]
pub(super) fn guard<R>(failure: R, call: impl FnOnce() -> R) -> R {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or(failure)
}

pub(super) fn set_errno(code: i32) {
    // SAFETY: the location is this thread's `errno`.
    unsafe { *libc::__errno_location() = code };
}

/// Runs a constructor in URMA's manner: a handle, or null with `errno` set.
pub(super) fn create<C: Handle>(make: impl FnOnce() -> io::Result<(C, C::State)>) -> *mut C {
    match guard(Err(io::ErrorKind::Other.into()), make) {
        Ok((public, state)) => Box::into_raw(Box::new(Object { public, state })).cast(),
        Err(error) => {
            tracing::debug!(%error, "the software device refused a call");
            let code = error.raw_os_error().unwrap_or(match error.kind() {
                io::ErrorKind::PermissionDenied => libc::EPERM,
                _ => libc::EIO,
            });
            set_errno(code);
            std::ptr::null_mut()
        }
    }
}

/// # Safety
/// `handle` must come from [`create`], and stay live for `'a`.
#[inline(always)]
pub(super) unsafe fn state<'a, C: Handle>(handle: *const C) -> &'a C::State {
    // SAFETY: the C struct is the first field of an `Object`.
    unsafe { &(*handle.cast::<Object<C>>()).state }
}

/// # Safety
/// `handle` must come from [`create`], and is not used again.
pub(super) unsafe fn destroy<C: Handle>(handle: *mut C) -> urma_status_t {
    // SAFETY: `create` made this box.
    let object = unsafe { Box::from_raw(handle.cast::<Object<C>>()) };
    guard(FAIL, || {
        drop(object);
        SUCCESS
    })
}

/// Fails with `EINVAL` unless `valid`.
pub(super) fn require(valid: bool) -> io::Result<()> {
    if valid { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EINVAL)) }
}
