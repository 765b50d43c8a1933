//! Counters, timings, and the warning about slow calls.

use std::time::{Duration, Instant};

/// What one handle has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The items that it has sent.
    pub enqueued: u64,
    /// How often it found no room.
    pub full: u64,
    /// The items that it has dequeued.
    pub dequeued: u64,
    /// How many of those were [redelivered](super::Item::is_redelivered).
    pub redelivered: u64,
    /// On the owner: the items that it has handed to attached consumers.
    pub forwarded: u64,
    /// On the owner: the producers that have attached.
    pub producers: u64,
    /// On the owner: the producers and consumers that have been lost.
    pub peers_lost: u64,
    /// Where the time of its enqueues went, while [timing](super::QueChan::set_timing) was on.
    pub enqueue_time: Stages,
    /// The same for its dequeues.
    pub dequeue_time: Stages,
}

/// The time in calls, by whom it was spent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stages {
    /// Copying and posting.
    pub own: Duration,
    /// Waiting for the peer: for room, for it to fetch a large item, or for an item.
    pub peer: Duration,
    /// Waiting for the device: for a write to land, or for a large item's bytes.
    pub link: Duration,
}

/// What waits in a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Depth {
    /// The items that no consumer has been given.
    pub items: usize,
    /// Their bytes, contexts included.
    pub bytes: usize,
    /// The items that attached consumers have been given, and have not acknowledged.
    pub unacknowledged: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Stage {
    Own,
    Peer,
    Link,
}

/// Divides the time of calls among stages, if it is on.
#[derive(Default)]
pub(super) struct Meter {
    pub is_on: bool,
    pub stages: Stages,
    lap_began: Option<Instant>,
}

impl Meter {
    #[inline]
    pub fn start(&mut self) {
        if self.is_on {
            self.lap_began = Some(Instant::now());
        }
    }

    /// Gives `stage` the time since the start or the last lap.
    #[inline]
    pub fn lap(&mut self, stage: Stage) {
        if self.is_on {
            let now = Instant::now();
            *match stage {
                Stage::Own => &mut self.stages.own,
                Stage::Peer => &mut self.stages.peer,
                Stage::Link => &mut self.stages.link,
            } += now - self.lap_began.replace(now).unwrap_or(now);
        }
    }
}

/// Warns of slow waits, but not too often.
pub(super) struct Alarm {
    pub threshold: Duration,
    last: Option<Instant>,
    unreported: u64,
}

impl Default for Alarm {
    fn default() -> Self {
        Self { threshold: Duration::from_secs(1), last: None, unreported: 0 }
    }
}

impl Alarm {
    const EVERY: Duration = Duration::from_secs(10);

    pub fn check(&mut self, queue: &str, waited_for: &str, began: Instant) {
        let took = began.elapsed();
        if took < self.threshold {
            return;
        }
        if self.last.is_some_and(|last| last.elapsed() < Self::EVERY) {
            self.unreported += 1;
            return;
        }
        let unreported = std::mem::take(&mut self.unreported);
        tracing::warn!(queue, waited_for, ?took, unreported, "a slow enqueue");
        self.last = Some(Instant::now());
    }
}
