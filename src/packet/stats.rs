//! Counters of rules and ports.

/// How much a rule, or a pipe's miss action, has taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Frames.
    pub packets: u64,
    /// Their captured bytes, link header included.
    pub bytes: u64,
}

/// What became of a port's frames. `frames` is the sum of all the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortStats {
    /// Frames that have entered the root pipe.
    pub frames: u64,
    /// Frames lent out in bursts.
    pub delivered: u64,
    /// Frames in queues, not yet received.
    pub waiting: u64,
    /// Frames that met [`Action::Pass`](super::Action::Pass), the default for a miss.
    pub passed: u64,
    /// Frames that met [`Action::Drop`](super::Action::Drop).
    pub discarded: u64,
    /// Frames that were meant for a queue and lost.
    pub dropped: Drops,
}

/// Lost frames, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drops {
    /// Their [`RxQueue`](super::RxQueue) was dropped before it received them.
    pub queue_closed: u64,
}

impl Drops {
    /// Lost frames of every cause.
    pub fn total(&self) -> u64 {
        self.queue_closed
    }
}
