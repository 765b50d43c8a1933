//! What can go wrong with a port, its rules or its source.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Backend, PRIORITIES, RuleId};

/// The result of a call in this module.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. It is `Clone` because every queue of a port reports the source's failure.
///
/// Offsets count bytes from the start of the capture; in a gzipped one, after decompression.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The capture could not be opened.
    #[error("cannot open {}: {error}", path.display())]
    Open {
        /// The path as given.
        path: PathBuf,
        /// What the system said.
        error: Arc<io::Error>,
    },
    /// Reading or decompressing the capture failed.
    #[error("cannot read the capture at byte {offset}: {error}")]
    Read {
        /// How much had been read.
        offset: u64,
        /// What the reader said.
        error: Arc<io::Error>,
    },
    /// The input is neither pcap nor pcapng, plain or gzipped.
    #[error("not a pcap or pcapng capture: {0}")]
    NotACapture(String),
    /// Frames have a link layer that [`LinkType`](super::LinkType) does not list.
    #[error(
        "unsupported link type {0}: Ethernet, Linux cooked, raw IP and BSD loopback are supported"
    )]
    UnsupportedLinkType(u16),
    /// The capture ends inside a header, a record or a gzip member.
    #[error("the capture is truncated at byte {offset}, after {frames} whole frames")]
    Truncated {
        /// Where the last whole record ends.
        offset: u64,
        /// How many frames came before it.
        frames: u64,
    },
    /// A record claims to be longer than any real one.
    #[error("the record at byte {offset} has an absurd length of {length} bytes (limit {limit})")]
    AbsurdLength {
        /// Where the record starts.
        offset: u64,
        /// The length that it claims.
        length: usize,
        /// The longest that is accepted.
        limit: usize,
    },
    /// A record breaks the rules of its format.
    #[error("the record at byte {offset} is corrupt: {reason}")]
    Corrupt {
        /// Where the record starts.
        offset: u64,
        /// Which rule it breaks.
        reason: String,
    },
    /// The port's thread panicked, as it does if the reader given to it panics.
    #[error("the port's thread panicked while reading the source")]
    SourcePanicked,
    /// No frame could satisfy the match.
    #[error("invalid match: {0}")]
    InvalidMatch(&'static str),
    /// The priority is not below [`PRIORITIES`].
    #[error("priority {0} is out of range: use 0 (first) to {last}", last = PRIORITIES - 1)]
    InvalidPriority(u8),
    /// Some frame would match both the new rule and this one, at the same priority.
    #[error("the rule overlaps {0} at the same priority: give one of them another priority")]
    Overlap(RuleId),
    /// The action leads to the root pipe, or back to the pipe that holds it.
    #[error("the action would make a cycle of pipes or lead to the root pipe")]
    PipeCycle,
    /// The rule was removed, or belongs to another pipe.
    #[error("{0} is not in this pipe")]
    UnknownRule(RuleId),
    /// The action names a pipe that is gone, or another port's.
    #[error("the pipe was dropped or belongs to another port")]
    UnknownPipe,
    /// The call names a queue that is gone, or another port's.
    #[error("the queue was dropped or belongs to another port")]
    UnknownQueue,
    /// An RSS action or a receive was given an empty list.
    #[error("the list of queues is empty")]
    NoQueues,
    /// Queue numbers have 16 bits and are not reused.
    #[error("the port has already created 65536 queues")]
    TooManyQueues,
    /// A setting of a port, or a multicast address, is out of range.
    #[error("{0}")]
    Invalid(String),
    /// This build, back end or device cannot do what was asked.
    #[error("{0}")]
    Unsupported(String),
    /// The back end cannot express the rule or action. Nothing was changed.
    #[error("the {backend} back end cannot express this: {reason}")]
    Inexpressible {
        /// Which back end.
        backend: Backend,
        /// What it lacks.
        reason: String,
    },
    /// No interface or NIC has this name or address.
    #[error("there is no interface `{name}`: {}", choose_from(known))]
    UnknownInterface {
        /// The name as given.
        name: String,
        /// Those that there are.
        known: Vec<String>,
    },
    /// The interface is down, or has no carrier.
    #[error("{name} {}", if *is_enabled {
        "has no carrier: check its cable and the other end of the link".into()
    } else {
        format!("is down: run `ip link set {name} up`")
    })]
    LinkDown {
        /// The interface.
        name: String,
        /// Whether it is set up, and so lacks only a carrier.
        is_enabled: bool,
    },
    /// The interface was removed, or left the network namespace, while the port was open.
    #[error("the interface {0} is gone")]
    InterfaceGone(String),
    /// The process lacks a privilege.
    #[error("not permitted to {what}: run as root, or after `setcap {capabilities}+ep PROGRAM`")]
    NotPermitted {
        /// What was tried.
        what: &'static str,
        /// The capabilities that the back end needs, as `setcap` spells them.
        capabilities: &'static str,
    },
    /// A system call failed.
    #[error("cannot {action}: {error}")]
    System {
        /// What was tried.
        action: String,
        /// What the system said.
        error: Arc<io::Error>,
    },
    /// A call into a vendor's library failed.
    #[error("{call} failed with {name} ({code}): {detail}")]
    Call {
        /// The C function.
        call: &'static str,
        /// What it returned.
        code: i32,
        /// The vendor's name for the code.
        name: String,
        /// The vendor's description, and the fix if one is known.
        detail: String,
    },
}

impl Error {
    /// Says what was being tried when a system call failed.
    pub(crate) fn system(action: &str) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::System { action: action.into(), error: error.into() }
    }
}

fn choose_from(known: &[String]) -> String {
    if known.is_empty() { "none was found".into() } else { format!("use {}", known.join(", ")) }
}
