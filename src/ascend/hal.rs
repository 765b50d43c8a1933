//! The loaded driver, and the manner of calling it.

use std::ffi::{c_char, c_int};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::error::{Error, Result, within};
use crate::sys::ascend::{self as sys, Api, LoadError, drvError_t};

static FORKED: AtomicBool = AtomicBool::new(false);

static API: LazyLock<Result<Api, LoadError>> = LazyLock::new(|| {
    extern "C" fn note_fork() {
        FORKED.store(true, Relaxed);
    }
    // SAFETY: the system's library of this name is the HAL, and the handler only stores a flag.
    unsafe { sys::find().inspect(|_| _ = libc::pthread_atfork(None, None, Some(note_fork))) }
});

/// Fails in a forked child, where every object is still the parent's and any lock may be held.
#[inline]
pub(super) fn api() -> Result<&'static Api> {
    if FORKED.load(Relaxed) {
        return Err(Error::Forked);
    }
    API.as_ref().map_err(|error| error.clone().into())
}

/// Calls a function that returns 0 or a code. After `count`, one that returns a count or a
/// negative code.
macro_rules! call {
    (count $name:ident($($argument:expr),*)) => {
        $crate::ascend::hal::call!(@ $name($($argument),*)).and_then(|code| {
            usize::try_from(code).map_err(|_| $crate::ascend::hal::failure(stringify!($name), code))
        })
    };
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::ascend::hal::call!(@ $name($($argument),*)).and_then(|code| match code {
            0 => Ok(()),
            _ => Err($crate::ascend::hal::failure(stringify!($name), code)),
        })
    };
    (@ $name:ident($($argument:expr),*)) => {
        $crate::ascend::hal::api().and_then(|api| match api.$name {
            Some(function) => Ok($crate::ascend::hal::Code::code(function($($argument),*))),
            None => Err($crate::ascend::Error::MissingFunction(stringify!($name))),
        })
    };
}
pub(super) use call;

/// The two types in which the HAL returns one set of codes.
pub(super) trait Code {
    fn code(self) -> i32;
}

impl Code for c_int {
    fn code(self) -> i32 {
        self
    }
}

impl Code for drvError_t {
    fn code(self) -> i32 {
        self.0 as i32
    }
}

#[cold]
pub(super) fn failure(call: &'static str, code: i32) -> Error {
    Error::Call { call, code, hint: None }
}

/// Takes these codes for success.
pub(super) fn tolerate(result: Result<()>, codes: &[drvError_t]) -> Result<()> {
    result.or_else(|error| if error.is(codes) { Ok(()) } else { Err(error) })
}

/// Ends a `Drop`. There is no second try: a failed call may have freed part of the object.
#[inline]
pub(super) fn log_leak(what: &str, released: Result<()>) {
    match released {
        Ok(()) | Err(Error::Forked) => {}
        Err(error) => tracing::error!(%error, "leaking {what}"),
    }
}

/// A name as a C array, of at most `most` bytes. Shorter ones end in NUL.
pub(super) fn c_name<const N: usize>(
    what: &'static str,
    name: &str,
    most: usize,
) -> Result<[c_char; N]> {
    within(what, name.len(), 1, most)?;
    if name.contains('\0') {
        return Err(Error::Invalid("a name cannot hold a NUL"));
    }
    Ok(std::array::from_fn(|at| name.as_bytes().get(at).map_or(0, |&byte| byte as c_char)))
}

/// The text in a C array, which need not end in NUL.
pub(super) fn text<T: zerocopy::IntoBytes + zerocopy::Immutable>(array: &[T]) -> String {
    let mut parts = zerocopy::IntoBytes::as_bytes(array).split(|&byte| byte == 0);
    String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned()
}

/// A process id as the HAL takes it.
pub(super) fn c_pid(pid: u32) -> Result<c_int> {
    within("the process id", pid as usize, 1, c_int::MAX as usize).map(|()| pid as c_int)
}
