//! What can go wrong, and URMA's ways of saying so.

use std::io;
use std::ptr::NonNull;

use super::{Buffers, Eid, Status};
use crate::sys::urma::{LoadError, URMA_FAIL, urma_status_t};

/// The result of a URMA call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a URMA call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The device's library refused a call.
    #[error("{call} failed: {}", describe(*code))]
    Call {
        /// The C function.
        call: &'static str,
        /// An `errno` value, or `URMA_FAIL`.
        code: i32,
    },
    /// `liburma.so.0` is missing or unusable.
    #[error(transparent)]
    Load(#[from] LoadError),
    /// The network is configured wrongly.
    #[error(transparent)]
    Network(#[from] crate::NetworkError),
    /// No device has that name.
    #[error("no URMA device is named {name:?}; {hint}")]
    NoDevice {
        /// The name that was asked for.
        name: String,
        /// Which devices there are, and why there is no hardware.
        hint: String,
    },
    /// The device cannot register the memory.
    #[error(
        "{device} can register only host memory that is mapped with the rights asked for, which a \
         GPU's is not: copy through host memory"
    )]
    NotHostMemory {
        /// The device's name.
        device: String,
    },
    /// A peer's queue or segment could not be imported.
    #[error("cannot reach the peer at {peer}: {reason}")]
    Unreachable {
        /// Its address.
        peer: Eid,
        /// The `errno` value.
        code: i32,
        /// What that means.
        reason: &'static str,
    },
    /// A size, count or offset is beyond what the device, queue or segment allows.
    #[error("{what} is {value}, but the limit is {limit}")]
    Limit {
        /// What was too large.
        what: &'static str,
        /// Its value.
        value: u64,
        /// The largest that is allowed.
        limit: u64,
    },
    /// An argument makes no sense.
    #[error("{0}")]
    Invalid(&'static str),
    /// The queue has no room until completions are polled.
    #[error("the queue is full; poll it for completions")]
    Full,
    /// The send queue is in the error state.
    #[error("the send queue has been stopped; recreate it")]
    Stopped,
    /// A request completed with an error.
    #[error("a request failed with {0}")]
    Failed(Status),
    /// Nothing completed in time.
    #[error("timed out")]
    TimedOut,
    /// `close` found other users of the handle. It is released when the last one goes.
    #[error("the handle is still in use")]
    InUse,
    /// The operating system refused something.
    #[error("cannot {action}: {error}")]
    System {
        /// What was being done.
        action: &'static str,
        /// The system's reason.
        error: io::Error,
    },
}

fn describe(code: i32) -> String {
    match code {
        0 => "no reason was given".into(),
        _ if code == URMA_FAIL as i32 => "URMA_FAIL (0x1000)".into(),
        _ => io::Error::from_raw_os_error(code).to_string(),
    }
}

impl Error {
    /// Explains why importing from `peer` failed, where the code tells.
    pub(super) fn importing_from(self, peer: Eid) -> Self {
        let Self::Call { code, .. } = self else { return self };
        let reason = match code {
            libc::EKEYREJECTED => "it has another key: give every host the same WHARFAGE_KEY",
            libc::ENOKEY => {
                "it has ended, or is on another host: to cross hosts, set WHARFAGE_LISTEN and \
                 WHARFAGE_KEY at both ends"
            }
            libc::ECONNREFUSED => "it has ended, or nothing listens there",
            libc::ETIMEDOUT => "it does not answer",
            libc::EHOSTUNREACH | libc::ENETUNREACH => "there is no route to it",
            _ => return self,
        };
        Self::Unreachable { peer, code, reason }
    }

    pub(crate) fn system(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::System { action, error }
    }
}

/// A post that was refused, or a request that failed, with its buffers.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct Refused {
    /// Why.
    pub error: Error,
    /// The buffers, which are the caller's again.
    pub buffers: Buffers,
}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        refused.error
    }
}

#[inline(always)]
pub(super) fn at_most(what: &'static str, value: usize, limit: usize) -> Result<()> {
    if value <= limit {
        return Ok(());
    }
    std::hint::cold_path();
    Err(Error::Limit { what, value: value as u64, limit: limit as u64 })
}

/// For calls that return a status.
#[inline]
pub(super) fn check(call: &'static str, code: urma_status_t) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::Call { call, code }) }
}

/// For calls that return a count, or a negative number.
#[inline]
pub(super) fn count(call: &'static str, result: i32) -> Result<usize> {
    let code = if result == -1 { URMA_FAIL as i32 } else { result.wrapping_neg() };
    usize::try_from(result).map_err(|_| Error::Call { call, code })
}

/// For calls that return a pointer, or null and perhaps an `errno`.
pub(super) fn pointer<T>(call: &'static str, make: impl FnOnce() -> *mut T) -> Result<NonNull<T>> {
    // SAFETY: the location is this thread's `errno`.
    unsafe { *libc::__errno_location() = 0 };
    NonNull::new(make()).ok_or_else(|| Error::Call {
        call,
        code: io::Error::last_os_error().raw_os_error().unwrap_or(0),
    })
}
