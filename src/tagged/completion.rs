//! How the end of a posted operation is asked for, and told.

use super::{Envelope, Error, Parts, Result};

/// Sends or receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Sends.
    Send,
    /// Receives.
    Receive,
}

/// Names a posted operation, until its completion has been taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    pub(super) slot: u32,
    /// Tells it from other endpoints' tickets, and from those that had the slot before.
    pub(super) serial: u64,
}

/// When an operation completes, and under which id. A `u64` converts into [`always`](Self::always).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Report {
    pub(super) id: u64,
    pub(super) is_quiet: bool,
    pub(super) awaits_match: bool,
}

impl Report {
    /// The completion joins the queue, with this id.
    #[inline(always)]
    pub fn always(id: u64) -> Self {
        Self { id, is_quiet: false, awaits_match: false }
    }

    /// Only a failure joins the queue; a success is just [counted](super::Endpoint::count). A send
    /// then drops its buffers. A receive keeps them for [`wait_for`](super::Endpoint::wait_for).
    #[inline(always)]
    pub fn on_failure(id: u64) -> Self {
        Self { is_quiet: true, ..Self::always(id) }
    }

    /// A send of any size completes only once it has been received or discarded.
    #[inline(always)]
    pub fn when_matched(self) -> Self {
        Self { awaits_match: true, ..self }
    }
}

impl From<u64> for Report {
    #[inline(always)]
    fn from(id: u64) -> Self {
        Self::always(id)
    }
}

/// An operation that has ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The id in its [`Report`]; 0 for a send that was not posted.
    pub id: u64,
    /// What posting it returned.
    pub ticket: Ticket,
    /// Whether it was a send or a receive.
    pub direction: Direction,
    /// The message. `None` for a receive that matched none.
    pub envelope: Option<Envelope>,
    /// The bytes sent or stored.
    pub len: usize,
    /// The buffers that were posted, with the lengths that they had.
    pub buffers: Parts,
    /// After [`Error::Truncated`], the buffers are full and the envelope is there.
    pub result: Result<()>,
}

impl Completion {
    /// What was stored in the first buffer.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.buffers.first().map_or(&[], |part| &part[..self.len.min(part.len())])
    }

    /// Itself if it succeeded, for `?`. A failure hands the buffers back.
    #[inline]
    pub fn into_result(self) -> Result<Self, Refused> {
        match self.result {
            Ok(()) => Ok(self),
            Err(error) => Err(Refused { error, buffers: self.buffers }),
        }
    }
}

/// How many operations have ended, whether or not they were reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// Those that succeeded.
    pub succeeded: u64,
    /// Those that failed or were truncated, but not those that were cancelled.
    pub failed: u64,
}

/// An operation that was not posted, or that [failed](Completion::into_result).
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct Refused {
    /// Why.
    pub error: Error,
    /// Its buffers.
    pub buffers: Parts,
}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        refused.error
    }
}
