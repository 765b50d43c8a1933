//! How an endpoint is set up.

use std::time::Duration;

use crate::link::Poller;

/// How an [`Endpoint`](super::Endpoint) is set up.
#[derive(Clone, Debug)]
#[must_use]
pub struct EndpointOptions {
    pub(super) sends: bool,
    pub(super) receives: bool,
    pub(super) capacity: Option<usize>,
    pub(super) unexpected: usize,
    pub(super) operations: usize,
    pub(super) connect_timeout: Duration,
    pub(super) peer_timeout: Duration,
}

impl Default for EndpointOptions {
    fn default() -> Self {
        Self {
            sends: true,
            receives: true,
            capacity: None,
            unexpected: 16 << 20,
            operations: 1 << 16,
            connect_timeout: Duration::from_secs(30),
            peer_timeout: Poller::PATIENCE,
        }
    }
}

impl EndpointOptions {
    /// Its receives fail, and so do its peers' sends to it.
    pub fn send_only(self) -> Self {
        Self { sends: true, receives: false, ..self }
    }

    /// Its sends fail.
    pub fn receive_only(self) -> Self {
        Self { sends: false, receives: true, ..self }
    }

    /// The bytes of the lane that each peer writes into: 4 KiB to 1 GiB, rounded up to a power of
    /// two. The default is 128 KiB, or 512 KiB at an address with a host. Messages longer than a
    /// quarter of it go by rendezvous.
    pub fn capacity(self, bytes: usize) -> Self {
        Self { capacity: Some(bytes), ..self }
    }

    /// The memory that one peer's unexpected messages may take before that peer has to wait. The
    /// default is 16 MiB. A message counts as its length, rounded up to a power of two, and 256.
    pub fn unexpected(self, bytes: usize) -> Self {
        Self { unexpected: bytes, ..self }
    }

    /// How many operations can be posted, counting those whose completions have not been taken.
    /// The default is 65,536.
    pub fn operations(self, count: usize) -> Self {
        Self { operations: count.min(1 << 30), ..self }
    }

    /// How long a peer has to appear, from its first use. The default is 30 seconds.
    pub fn connect_timeout(self, time: Duration) -> Self {
        Self { connect_timeout: time, ..self }
    }

    /// How long a peer on another host may be silent before it is lost. The default is 10 seconds.
    pub fn peer_timeout(self, time: Duration) -> Self {
        Self { peer_timeout: time, ..self }
    }
}
