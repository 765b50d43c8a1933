//! What every call off the data path does: check, catch a panic, log, and fail in C's manner.

use std::borrow::Cow;
use std::ffi::c_int;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use wharfage::sys::urma::{URMA_FAIL, urma_status_t};

use crate::logging;

pub const FAIL: urma_status_t = URMA_FAIL as urma_status_t;

/// Exports C functions. Each [argument](crate::argument) is checked as its type says, and the body
/// gives a [`Result`] of the return type's [`Return::Value`].
macro_rules! export {
    ($(
        $(#[$attribute:meta])*
        fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block
    )*) => {$(
        $(#[$attribute])*
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            $crate::call::run(stringify!($name), || {
                $(let $argument =
                    $crate::argument::Argument::check($argument, stringify!($argument))?;)*
                // SAFETY: handles are live, required pointers are not null, and URMA's caller
                // vouches for what they point to. The flags' unions are plain bits.
                #[allow(unused_unsafe)]
                unsafe { $body }
            })
        }
    )*};
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

pub struct Failure {
    code: c_int,
    reason: Cow<'static, str>,
}

impl Failure {
    pub fn new(code: c_int, reason: impl Into<Cow<'static, str>>) -> Self {
        Self { code, reason: reason.into() }
    }

    pub fn unsupported() -> Self {
        Self::new(libc::EOPNOTSUPP, "not supported by the software device")
    }

    /// What the device means by `code`.
    fn of_device(code: c_int) -> Self {
        let reason = match code {
            libc::EOPNOTSUPP => return Self::unsupported(),
            libc::EKEYREJECTED => "the peer has another WHARFAGE_KEY",
            libc::ENOKEY => {
                "the peer is gone, or is on another host: that needs WHARFAGE_LISTEN on both"
            }
            libc::ECONNREFUSED => {
                "no context has that EID and uasid; one on another host needs WHARFAGE_LISTEN"
            }
            libc::EFAULT => "the range is not host memory with the rights that are asked for",
            libc::EAGAIN | FAIL => "it is in use, or has an event that was not acknowledged",
            _ => return Self::new(code, io::Error::from_raw_os_error(code).to_string()),
        };
        Self::new(code, reason)
    }
}

/// Fails with `EINVAL` unless `valid`.
pub fn require(valid: bool, otherwise: &'static str) -> Result {
    if valid { Ok(()) } else { Err(Failure::new(libc::EINVAL, otherwise)) }
}

/// A status that the device returned.
pub fn status(code: urma_status_t) -> Result {
    if code == 0 { Ok(()) } else { Err(Failure::of_device(code)) }
}

/// A pointer that the device has just returned.
pub fn pointer<T>(made: *mut T) -> Result<*mut T> {
    if made.is_null() { Err(Failure::of_device(errno())) } else { Ok(made) }
}

/// A copy that the caller owns. Programs mix these with their own, so they come from `malloc`.
pub fn allocate<T>(value: T) -> Result<*mut T> {
    // SAFETY: `malloc` aligns for any C type, and the pointer is checked.
    unsafe { pointer(libc::malloc(size_of::<T>()).cast::<T>()).inspect(|copy| copy.write(value)) }
}

pub fn errno() -> c_int {
    io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO)
}

pub fn set_errno(code: c_int) {
    // SAFETY: the location is this thread's `errno`.
    unsafe { *libc::__errno_location() = code };
}

/// A return type, and how it says that the call failed.
pub trait Return {
    type Value;
    fn of(result: std::result::Result<Self::Value, c_int>) -> Self;
}

/// 0, or an error's code.
#[repr(transparent)]
pub struct Status(urma_status_t);

/// A number, or an error's code negated.
#[repr(transparent)]
pub struct Count(c_int);

impl Return for Status {
    type Value = ();
    fn of(result: std::result::Result<(), c_int>) -> Self {
        Self(result.err().unwrap_or(0))
    }
}

impl Return for Count {
    type Value = c_int;
    fn of(result: std::result::Result<c_int, c_int>) -> Self {
        Self(result.unwrap_or_else(|code| -code))
    }
}

impl<T> Return for *mut T {
    type Value = Self;
    fn of(result: std::result::Result<Self, c_int>) -> Self {
        result.unwrap_or_default()
    }
}

impl Return for () {
    type Value = ();
    fn of(_: std::result::Result<(), c_int>) {}
}

/// Runs the body of the function `name`.
pub fn run<R: Return>(name: &'static str, body: impl FnOnce() -> Result<R::Value>) -> R {
    let logged = || {
        logging::start();
        body().map_err(|failure| {
            // A second `urma_init` is how programs find out that there was a first.
            let level = if name == "urma_init" { libc::LOG_DEBUG } else { libc::LOG_ERR };
            logging::failed(level, name, &failure.reason);
            failure.code
        })
    };
    let result = catch_unwind(AssertUnwindSafe(logged)).unwrap_or(Err(FAIL));
    R::of(result.inspect_err(|&code| set_errno(if code == FAIL { libc::EIO } else { code })))
}
