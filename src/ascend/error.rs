//! What can go wrong.

use std::sync::Arc;
use std::{fmt, io};

use crate::sys::ascend::{LoadError, code_name, drvError_t};

/// The result of a call on an NPU.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call on an NPU failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The driver refused a call.
    #[error(
        "{call} failed with {} ({code}){}",
        code_name(*code).unwrap_or("an unlisted code"),
        hint.map(|hint| format!("; {hint}")).unwrap_or_default()
    )]
    Call {
        /// The C function.
        call: &'static str,
        /// What it returned. [`code_name`] has its name.
        code: i32,
        /// A likely cause.
        hint: Option<&'static str>,
    },
    /// `libascend_hal.so` is missing or unusable.
    #[error(transparent)]
    Load(#[from] LoadError),
    /// The driver is there, but this process sees no NPU.
    #[error("the Ascend driver reports no NPU")]
    NoDevices,
    /// No NPU has that id.
    #[error("there is no NPU {id}; the ids are {ids:?}")]
    NoDevice {
        /// The id that was asked for.
        id: u32,
        /// Those that there are.
        ids: Vec<u32>,
    },
    /// This driver's library lacks the function.
    #[error("unsupported: this driver has no {0}")]
    MissingFunction(&'static str),
    /// The HAL, or this NPU, cannot do that.
    #[error("unsupported: {0}")]
    Unsupported(&'static str),
    /// A size, count or offset is out of range.
    #[error("{what} is {value}, but must be from {least} to {most}")]
    Limit {
        /// What was out of range.
        what: &'static str,
        /// Its value.
        value: usize,
        /// The least that is allowed.
        least: usize,
        /// The most that is allowed.
        most: usize,
    },
    /// An argument makes no sense.
    #[error("{0}")]
    Invalid(&'static str),
    /// There is no room, and the call was not to wait.
    #[error("the queue is full")]
    Full,
    /// There is nothing to take, and the call was not to wait.
    #[error("there is nothing to take")]
    Empty,
    /// The time ran out. The call did nothing, and can be repeated.
    #[error("timed out")]
    TimedOut,
    /// The queue has been destroyed, or never existed.
    #[error("the queue has been destroyed, or never existed")]
    Closed,
    /// The next item has this many bytes, which the buffer has no room for. It stays queued.
    #[error("the buffer is too short for an item of {0} bytes")]
    ShortBuffer(usize),
    /// A queue on an NPU dropped an item, for room or for age, during a dequeue. The item that was
    /// taken may have been cut, and is discarded too. The call can be repeated.
    #[error("the queue dropped items during the dequeue, so the one taken was discarded too")]
    Overtaken,
    /// `close` found other users of the handle. It is released when the last one goes.
    #[error("the handle is still in use")]
    InUse,
    /// This process was forked from one that had loaded the driver.
    #[error("a forked child cannot use its parent's Ascend driver; start workers with exec")]
    Forked,
    /// The operating system refused something.
    #[error("cannot {action}: {error}")]
    System {
        /// What was being done.
        action: &'static str,
        /// The system's reason.
        error: Arc<io::Error>,
    },
}

impl Error {
    /// Whether the driver returned one of these codes.
    pub(super) fn is(&self, codes: &[drvError_t]) -> bool {
        matches!(self, Self::Call { code, .. } if codes.contains(&drvError_t(*code as u32)))
    }

    /// Whether a failed copy into a queue surely did nothing. After a fault of the link, nobody knows.
    pub(crate) fn is_refusal(&self) -> bool {
        use drvError_t as Code;
        let checked_first = [
            Code::DRV_ERROR_BUSY,
            Code::DRV_ERROR_INVALID_VALUE,
            Code::DRV_ERROR_NOT_SUPPORT,
            Code::DRV_ERROR_OPER_NOT_PERMITTED,
        ];
        !matches!(self, Self::Call { .. }) || self.is(&checked_first)
    }

    pub(super) fn hint(self, hint: &'static str) -> Self {
        match self {
            Self::Call { call, code, .. } => Self::Call { call, code, hint: Some(hint) },
            other => other,
        }
    }

    pub(super) fn system(action: &'static str, error: impl Into<io::Error>) -> Self {
        Self::System { action, error: Arc::new(error.into()) }
    }
}

/// The failure of a call that was to take `T`.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct Refused<T: fmt::Debug> {
    /// Why.
    pub error: Error,
    /// The caller's again, unless the driver may have kept it.
    pub returned: Option<T>,
}

impl<T: fmt::Debug> Refused<T> {
    pub(super) fn returning(error: Error, value: T) -> Self {
        Self { error, returned: Some(value) }
    }

    pub(super) fn keeping(error: Error) -> Self {
        Self { error, returned: None }
    }

    pub(super) fn map<U: fmt::Debug>(self, convert: impl FnOnce(T) -> U) -> Refused<U> {
        Refused { error: self.error, returned: self.returned.map(convert) }
    }
}

impl<T: fmt::Debug> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error
    }
}

#[inline]
pub(super) fn within(what: &'static str, value: usize, least: usize, most: usize) -> Result<()> {
    match (least..=most).contains(&value) {
        true => Ok(()),
        false => Err(Error::Limit { what, value, least, most }),
    }
}
