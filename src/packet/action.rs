//! What a rule does with a frame, and the names of the things that it can point at.

use std::fmt;

use super::{FlowPipe, RssFields, RxQueue};

/// Names an [`RxQueue`], so that rules can point at a queue that another thread owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QueueId {
    pub(super) port: u32,
    pub(super) index: u16,
}

impl QueueId {
    /// The queue's place among those that its port has created, from 0.
    #[inline]
    pub fn index(self) -> usize {
        self.index.into()
    }
}

impl From<&RxQueue> for QueueId {
    fn from(queue: &RxQueue) -> Self {
        queue.id()
    }
}

/// Names a [`FlowPipe`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PipeId {
    pub(super) port: u32,
    pub(super) index: usize,
}

/// Names a rule. Dropping the id leaves the rule in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RuleId {
    pub(super) port: u32,
    pub(super) serial: u64,
}

impl fmt::Display for RuleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rule {}", self.serial)
    }
}

/// Where a rule, or a pipe's miss, sends a frame.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
// A plain tag, which the per-frame path tests faster than a niche.
#[repr(u8)]
pub enum Action {
    /// To one queue.
    Queue(QueueId),
    /// To `queues[hash % queues.len()]`, with the hash of
    /// [`FlowKey::rss_hash`](super::FlowKey::rss_hash).
    Rss {
        /// The queues. One that is listed twice gets twice the share.
        queues: Vec<QueueId>,
        /// What is hashed.
        fields: RssFields,
    },
    /// On to another pipe's rules.
    Pipe(PipeId),
    /// Nowhere. With [`Backend::Socket`](super::Backend::Socket) the kernel still gets its copy.
    Drop,
    /// Leaves the frame unclaimed, as if the port were not there. A capture skips it.
    #[default]
    Pass,
}

impl Action {
    /// Sends to this queue.
    pub fn queue(queue: impl Into<QueueId>) -> Self {
        Self::Queue(queue.into())
    }

    /// Spreads flows over these queues by addresses and ports.
    pub fn rss(queues: impl IntoIterator<Item: Into<QueueId>>) -> Self {
        let queues = queues.into_iter().map(Into::into).collect();
        Self::Rss { queues, fields: RssFields::default() }
    }

    /// Sends on to this pipe.
    pub fn pipe(pipe: &FlowPipe) -> Self {
        Self::Pipe(pipe.id())
    }

    pub(super) fn next_pipe(&self) -> Option<PipeId> {
        if let Self::Pipe(pipe) = self { Some(*pipe) } else { None }
    }
}
