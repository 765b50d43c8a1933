//! How the ends of a queue are set up.

use std::time::Duration;

use crate::link::Poller;

const CAPACITY: usize = 256 << 10;

/// How an owner sets up its queue.
#[derive(Clone, Debug)]
#[must_use]
pub struct QueueOptions {
    pub(super) capacity: usize,
    pub(super) producers: usize,
    pub(super) peer_timeout: Duration,
}

impl Default for QueueOptions {
    fn default() -> Self {
        Self { capacity: CAPACITY, producers: 1, peer_timeout: Poller::PATIENCE }
    }
}

impl QueueOptions {
    /// The bytes that each producer can have in the queue: 4 KiB to 1 GiB, rounded up to a power of
    /// two. The default is 256 KiB.
    ///
    /// An item takes 8 bytes more than its length and its context's, rounded up to a multiple of 8.
    /// Items longer than a quarter of the capacity are kept apart: 16 at most, of 64 MiB together
    /// unless there is only one.
    pub fn capacity(self, bytes: usize) -> Self {
        Self { capacity: bytes, ..self }
    }

    /// How many producers must have come and gone before the stream can end. The default is 1; with
    /// `usize::MAX` it never ends. It does not limit how many can attach.
    pub fn producers(self, count: usize) -> Self {
        Self { producers: count, ..self }
    }

    /// How long a peer that came by TCP may be silent before it is lost. The default is 10 s.
    pub fn peer_timeout(self, peer_timeout: Duration) -> Self {
        Self { peer_timeout, ..self }
    }
}

/// How a handle attaches to a queue.
#[derive(Clone, Debug)]
#[must_use]
pub struct AttachOptions {
    pub(super) is_consumer: bool,
    pub(super) prefetch: u32,
    pub(super) peer_timeout: Duration,
}

impl Default for AttachOptions {
    fn default() -> Self {
        Self { is_consumer: false, prefetch: 1, peer_timeout: Poller::PATIENCE }
    }
}

impl AttachOptions {
    /// Attaches to dequeue: the handle is no producer, and does not keep the stream from ending,
    /// until it first enqueues.
    pub fn consumer(self) -> Self {
        Self { is_consumer: true, ..self }
    }

    /// How many waiting items a dequeue brings over from the owner at once. The default is 1. More
    /// is much faster for small items, but no other consumer gets those until this one goes.
    pub fn prefetch(self, items: usize) -> Self {
        Self { prefetch: items.clamp(1, u32::MAX as usize) as u32, ..self }
    }

    /// How long an owner that is reached by TCP may be silent before it is lost. The default is 10 s.
    pub fn peer_timeout(self, peer_timeout: Duration) -> Self {
        Self { peer_timeout, ..self }
    }
}
