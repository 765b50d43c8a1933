//! DOCA's status codes as errors.

use std::ffi::{CStr, c_char};

use crate::packet::{Backend, Error, Result};
use crate::sys::doca::{self as c, doca_error};

/// Calls an SDK function, inside the caller's `unsafe`, and checks its status.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::packet::doca::error::check(
            stringify!($function),
            $crate::sys::doca::$function($($argument),*),
        )
    };
}

pub(super) use call;

#[inline]
pub fn check(call: &'static str, code: doca_error) -> Result<()> {
    if code == doca_error::DOCA_SUCCESS { Ok(()) } else { Err(failure(call, code)) }
}

/// # Safety
/// `status` must have come from the shim.
pub unsafe fn check_shim(status: c::wharfage_doca_status) -> Result<()> {
    if status.code == doca_error::DOCA_SUCCESS {
        return Ok(());
    }
    // SAFETY: the shim names a failed call with a string literal.
    let call = unsafe { CStr::from_ptr(status.call) };
    Err(failure(call.to_str().unwrap_or_default(), status.code))
}

#[cold]
pub fn failure(call: &'static str, code: doca_error) -> Error {
    // SAFETY: both give a static string for any code.
    let (name, detail) =
        unsafe { (text(c::doca_error_get_name(code)), text(c::doca_error_get_descr(code))) };
    let error = Error::Call { call, code: code.0 as i32, name, detail };
    if code == doca_error::DOCA_ERROR_NOT_PERMITTED {
        return advise(error, "DOCA needs root to steer and receive frames");
    }
    error
}

/// A call that itself succeeded, but after which the NIC did not do as it was told.
pub fn unfulfilled(call: &'static str, detail: &str) -> Error {
    let code = doca_error::DOCA_ERROR_DRIVER.0 as i32;
    Error::Call { call, code, name: "DOCA_ERROR_DRIVER".into(), detail: detail.into() }
}

pub fn advise(mut error: Error, advice: &str) -> Error {
    if let Error::Call { detail, .. } = &mut error {
        *detail = format!("{detail}; {advice}");
    }
    error
}

pub fn inexpressible(reason: impl Into<String>) -> Error {
    Error::Inexpressible { backend: Backend::Doca, reason: reason.into() }
}

/// # Safety
/// `from` must be a C string, or null.
pub unsafe fn text(from: *const c_char) -> String {
    if from.is_null() {
        return String::new();
    }
    // SAFETY: by the caller's word.
    unsafe { CStr::from_ptr(from) }.to_string_lossy().into_owned()
}
