//! Why a call on a link failed.

use std::io;
use std::sync::Arc;

use crate::urma;

/// The result of a call on a queue, ring or endpoint.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call on a queue, ring or endpoint failed.
///
/// A call that was to send something has delivered nothing, unless the error is
/// [`Unconfirmed`](Self::Unconfirmed).
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no room, and the call was not to wait.
    #[error("there is no room")]
    Full,
    /// Nothing has arrived, and the call was not to wait.
    #[error("nothing has arrived")]
    Empty,
    /// The time ran out, and the call can be repeated.
    #[error("timed out")]
    TimedOut,
    /// The other end has been closed.
    #[error("the other end has been closed")]
    Closed,
    /// The peer died, fell silent, or went away without ending its stream.
    #[error("the peer died, fell silent, or went away without closing")]
    PeerLost,
    /// One of a queue's producers is lost, after the items that it completed. The queue goes on.
    #[error("a producer died, fell silent, or went away without closing")]
    ProducerLost,
    /// It was sent, but for this reason nobody knows whether it arrived. After a time-out it is
    /// still on its way.
    #[error("it was sent, but is not known to have arrived: {0}")]
    Unconfirmed(Box<Error>),
    /// Nobody listens at the address.
    #[error("nothing listens at {0:?}")]
    NotFound(String),
    /// The host cannot be found, reached or listened on, or has another key.
    #[error("cannot use {0}")]
    Unreachable(Arc<io::Error>),
    /// Somebody listens on the name already.
    #[error("{0:?} exists already")]
    NameTaken(String),
    /// The text is no [`Address`](super::Address).
    #[error("{0:?} is neither NAME nor HOST:PORT/NAME, where NAME has 1 to 64 bytes and no '/'")]
    BadName(String),
    /// The listener turned the connection down.
    #[error("the connection was refused: {0}")]
    Refused(String),
    /// The item is longer than any queue takes.
    #[error("an item of {0} bytes is beyond the limit of 1 GiB")]
    TooLarge(usize),
    /// The next item has this many bytes, which the buffer has no room for. It stays queued.
    #[error("the buffer is too short for an item of {0} bytes")]
    ShortBuffer(usize),
    /// The message was longer than the buffers, which hold its beginning.
    #[error("a message was truncated: {stored} bytes were stored and {lost} lost")]
    Truncated {
        /// The bytes in the buffers.
        stored: usize,
        /// The bytes that did not fit.
        lost: usize,
    },
    /// The operation was cancelled before it had begun.
    #[error("the operation was cancelled")]
    Cancelled,
    /// An argument makes no sense, or this end cannot do that.
    #[error("{0}")]
    Invalid(&'static str),
    /// This kind of queue lacks the call.
    #[error("this kind of queue does not support {0}")]
    Unsupported(&'static str),
    /// The peer sent something that no wharfage of this version would.
    #[error("the peer broke the protocol: {0}")]
    Protocol(&'static str),
    /// The device or the system failed.
    #[error(transparent)]
    Device(Arc<urma::Error>),
    /// An Ascend NPU, or its driver, failed.
    #[cfg(feature = "ascend")]
    #[error(transparent)]
    Npu(Arc<crate::ascend::Error>),
}

impl Error {
    pub(crate) fn system(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |error| urma::Error::System { action, error }.into()
    }
}

impl From<urma::Error> for Error {
    #[cold]
    fn from(error: urma::Error) -> Self {
        Self::Device(Arc::new(error))
    }
}

impl From<urma::Refused> for Error {
    fn from(refused: urma::Refused) -> Self {
        refused.error.into()
    }
}
