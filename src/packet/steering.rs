//! The per-frame path: parse, classify, and copy into the batch of the chosen queue.

use super::burst::Batch;
use super::graph::{Graph, Verdict};
use super::{Action, Error, Frame, LinkType, MAX_FRAME_LEN, PortStats, QueueId, Result, parse};

/// A port's rules and the batches that they are filling. It is locked for a round of many frames,
/// so nothing here is atomic.
pub(super) struct Steering {
    port: u32,
    pub graph: Graph,
    /// By queue index; `None` once the queue is dropped. All are empty between rounds.
    pub staged: Vec<Option<Batch>>,
    /// The counts that are settled before a frame reaches its queue.
    pub stats: PortStats,
    /// Longer frames are not queued.
    pub longest_frame: usize,
}

impl Steering {
    pub fn new(port: u32) -> Self {
        Self {
            port,
            graph: Graph::new(port),
            staged: Vec::new(),
            stats: PortStats::default(),
            longest_frame: MAX_FRAME_LEN,
        }
    }

    /// Steers the source's next frame. Returns `false` if that filled a batch, which ends the round.
    /// The length and the time in nanoseconds are worked out only for a frame that is queued.
    #[inline(always)]
    #[must_use]
    pub fn steer(
        &mut self,
        link_type: LinkType,
        data: &[u8],
        original_len_and_time: impl FnOnce() -> (u32, u64),
    ) -> bool {
        self.stats.frames += 1;
        match self.graph.classify(&parse::flow_key(link_type, data), data.len()) {
            Verdict::Pass => self.stats.passed += 1,
            Verdict::Drop => self.stats.discarded += 1,
            Verdict::Queue(queue) => {
                return self.stage(queue, link_type, data, original_len_and_time);
            }
        }
        true
    }

    /// Takes an Ethernet frame that the NIC has already steered. Returns as [`Self::steer`] does.
    #[inline]
    #[must_use]
    #[cfg(feature = "doca")]
    pub fn deliver(&mut self, queue: QueueId, data: &[u8], timestamp_ns: u64) -> bool {
        self.stats.frames += 1;
        self.stage(queue, LinkType::Ethernet, data, || (data.len() as u32, timestamp_ns))
    }

    #[inline(always)]
    fn stage(
        &mut self,
        queue: QueueId,
        link_type: LinkType,
        data: &[u8],
        original_len_and_time: impl FnOnce() -> (u32, u64),
    ) -> bool {
        let Some(batch) = &mut self.staged[queue.index()] else {
            self.stats.dropped.queue_closed += 1;
            return true;
        };
        if data.len() > self.longest_frame {
            self.stats.dropped.too_long += 1;
            return true;
        }
        let number = self.stats.frames;
        let (original_len, timestamp_ns) = original_len_and_time();
        batch.push(Frame { data, original_len, timestamp_ns, link_type, number });
        !batch.is_full()
    }

    /// The id of the queue that [`Self::open_queue`] will open.
    pub fn next_queue(&self) -> Result<QueueId> {
        let index = self.staged.len().try_into().map_err(|_| Error::TooManyQueues)?;
        Ok(QueueId { port: self.port, index })
    }

    pub fn open_queue(&mut self) {
        self.staged.push(Some(Batch::allocate()));
    }

    /// Checks that every queue that `action` names is an open one of this port.
    pub fn check_queues(&self, action: &Action) -> Result<()> {
        let queues = match action {
            Action::Queue(queue) => std::slice::from_ref(queue),
            Action::Rss { queues, .. } if queues.is_empty() => return Err(Error::NoQueues),
            Action::Rss { queues, .. } => queues,
            Action::Pipe(_) | Action::Drop | Action::Pass => &[],
        };
        let is_open =
            |queue: &QueueId| queue.port == self.port && self.staged[queue.index()].is_some();
        if queues.iter().all(is_open) { Ok(()) } else { Err(Error::UnknownQueue) }
    }
}
