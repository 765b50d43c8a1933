//! Why a call on a link failed.

use std::io;
use std::sync::Arc;

use crate::urma;

/// The result of a call on a queue.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call on a queue failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no room, and the call was not to wait. The item was not enqueued.
    #[error("the queue is full")]
    Full,
    /// There is no item, and the call was not to wait.
    #[error("the queue is empty")]
    Empty,
    /// The time ran out. No item was enqueued or dequeued, and the call can be repeated.
    #[error("timed out")]
    TimedOut,
    /// The owner closed the queue.
    #[error("the queue's owner has closed it")]
    Closed,
    /// The peer died, or went away without ending its stream.
    #[error("the peer died, or went away without closing the queue")]
    PeerLost,
    /// Nobody listens on the name.
    #[error("this user has no queue named {0:?} on this host")]
    NotFound(String),
    /// Somebody listens on the name already.
    #[error("a queue named {0:?} exists already")]
    NameTaken(String),
    /// The name cannot be used.
    #[error("{0:?} is no queue name: it must have 1 to 64 bytes, and no '/'")]
    BadName(String),
    /// The owner turned the connection down.
    #[error("the queue's owner refused the connection: {0}")]
    Refused(String),
    /// The item is longer than any queue takes.
    #[error("an item of {0} bytes is beyond the limit of 1 GiB")]
    TooLarge(usize),
    /// An argument makes no sense, or this end of the queue cannot do that.
    #[error("{0}")]
    Invalid(&'static str),
    /// The peer sent something that no wharfage of this version would.
    #[error("the peer broke the protocol: {0}")]
    Protocol(&'static str),
    /// The device or the system failed.
    #[error(transparent)]
    Device(Arc<urma::Error>),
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
