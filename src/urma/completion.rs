//! The outcome of a request.

use std::fmt;

use super::{Buffers, Error, JettyId, Refused};
use crate::sys::urma::urma_cr_status;

/// What completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Our SEND.
    Send,
    /// Our WRITE.
    Write,
    /// Our READ.
    Read,
    /// Our compare-and-swap.
    CompareSwap,
    /// Our fetch-and-add.
    FetchAdd,
    /// A receive, filled by a peer's SEND.
    Receive,
    /// A receive, used up by a peer's WRITE with an immediate. Its buffers come back empty.
    RemoteWrite,
}

impl Operation {
    #[inline(always)]
    pub(super) fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FetchAdd)
    }
}

/// A completion's status. Devices may report values that have no name here.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Status(pub u32);

macro_rules! statuses {
    ($($name:ident = $raw:ident: $meaning:literal;)*) => {
        impl Status {
            $(
                #[doc = concat!("`", stringify!($raw), "`: ", $meaning, ".")]
                pub const $name: Self = Self(urma_cr_status::$raw.0);
            )*
        }

        impl fmt::Display for Status {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match *self {
                    $(Self::$name => f.write_str(concat!(stringify!($raw), " (", $meaning, ")")),)*
                    Self(other) => write!(f, "status {other}"),
                }
            }
        }
    };
}

statuses! {
    SUCCESS = URMA_CR_SUCCESS: "done";
    UNSUPPORTED = URMA_CR_UNSUPPORTED_OPCODE_ERR: "the device lacks the operation";
    LOCAL_LENGTH = URMA_CR_LOC_LEN_ERR: "the data is too long for the device or the receive";
    LOCAL_OPERATION = URMA_CR_LOC_OPERATION_ERR: "the local device failed";
    LOCAL_ACCESS = URMA_CR_LOC_ACCESS_ERR: "the local memory is out of reach";
    REMOTE_LENGTH = URMA_CR_REM_RESP_LEN_ERR: "the answer has the wrong length";
    REMOTE_UNSUPPORTED = URMA_CR_REM_UNSUPPORTED_REQ_ERR: "the peer lacks the operation";
    REMOTE_OPERATION = URMA_CR_REM_OPERATION_ERR: "the peer could not take it";
    REMOTE_ACCESS = URMA_CR_REM_ACCESS_ABORT_ERR: "wrong token, right or range, or no such segment";
    NO_ANSWER = URMA_CR_ACK_TIMEOUT_ERR: "the peer is gone or out of reach";
    RECEIVER_NOT_READY = URMA_CR_RNR_RETRY_CNT_EXC_ERR: "the peer posted no receive";
    FLUSHED = URMA_CR_WR_FLUSH_ERR: "its outcome is unknown";
    UNHANDLED = URMA_CR_WR_UNHANDLED: "it never started";
    LOCAL_POISON = URMA_CR_LOC_DATA_POISON: "the local data is corrupt";
    REMOTE_POISON = URMA_CR_REM_DATA_POISON: "the peer's data is corrupt";
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A finished request or receive, with its buffers.
#[derive(Debug)]
#[must_use = "it may report a failure"]
#[non_exhaustive]
pub struct Completion {
    /// The number that it was posted with.
    pub tag: u64,
    /// What it was.
    pub operation: Operation,
    /// How it ended.
    pub status: Status,
    /// The bytes moved; 0 after a failure.
    pub len: usize,
    /// What the word held before an atomic that succeeded.
    pub previous: Option<u64>,
    /// The immediate that a receive brought.
    pub immediate: Option<u64>,
    /// Where a receive came from.
    pub source: Option<JettyId>,
    /// The [number](JettyId::id) of the jetty or Jfr that a receive was sent to.
    pub destination: Option<u32>,
    /// Its buffers. Those of a receive have the length of what arrived.
    pub buffers: Buffers,
}

impl Completion {
    /// Fails if the request did.
    #[inline]
    pub fn check(&self) -> Result<(), Error> {
        if self.status == Status::SUCCESS { Ok(()) } else { Err(Error::Failed(self.status)) }
    }

    /// Like [`check`](Self::check), but passes the completion on, or else its buffers.
    #[inline(always)]
    pub fn into_result(self) -> Result<Self, Refused> {
        match self.check() {
            Ok(()) => Ok(self),
            Err(error) => Err(Refused { error, buffers: self.buffers }),
        }
    }
}
