//! Counters of rules and ports.

/// How much a rule, or a pipe's miss action, has taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Frames.
    pub frames: u64,
    /// Their captured bytes, link header included.
    pub bytes: u64,
}

/// What became of a port's frames. `frames` is the sum of all the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortStats {
    /// Frames that have reached the port.
    pub frames: u64,
    /// Frames lent out in bursts.
    pub delivered: u64,
    /// Frames in queues, not yet received.
    pub waiting: u64,
    /// Frames that met [`Action::Pass`](super::Action::Pass), the default for a miss.
    pub passed: u64,
    /// Frames that met [`Action::Drop`](super::Action::Drop).
    pub discarded: u64,
    /// Frames that were lost.
    pub dropped: Drops,
}

/// Lost frames, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drops {
    /// Their [`RxQueue`](super::RxQueue) was dropped before it received them.
    pub queue_closed: u64,
    /// Their queue was full: its consumer is too slow, or the depth too small.
    pub queue_full: u64,
    /// The ring that the kernel or the NIC fills was full: the port's thread, or the GPU kernel that
    /// reads the ring, fell behind.
    pub ring_full: u64,
    /// The NIC had no buffer for them. They never met the rules, so not all were for this port.
    pub nic: u64,
    /// They were for a queue, and longer than the slot size.
    pub too_long: u64,
    /// They were taken from the kernel for a rule that was gone when they reached the port.
    pub rule_removed: u64,
    /// The NIC may have overwritten them in GPU memory before the handler was done.
    pub overrun: u64,
    /// DOCA reported an error for them and no cause. It may do so for one longer than a slot.
    pub failed: u64,
}

impl Drops {
    /// Lost frames of every cause.
    pub fn total(&self) -> u64 {
        self.by_cause().map(|(_, frames)| frames).sum()
    }

    /// Each field's name and value, for logs and metrics.
    pub fn by_cause(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let Self {
            queue_closed,
            queue_full,
            ring_full,
            nic,
            too_long,
            rule_removed,
            overrun,
            failed,
        } = *self;
        [
            ("queue_closed", queue_closed),
            ("queue_full", queue_full),
            ("ring_full", ring_full),
            ("nic", nic),
            ("too_long", too_long),
            ("rule_removed", rule_removed),
            ("overrun", overrun),
            ("failed", failed),
        ]
        .into_iter()
    }
}
