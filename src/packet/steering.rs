//! The per-frame path: parse, classify, and add to the batch of the chosen queue.

use std::mem;

use super::burst::{self, BATCH_BYTES, BATCH_FRAMES, Batch, Window};
use super::graph::Graph;
use super::wave::{Part, WAVE_FRAMES, Wave};
use super::{Action, Error, Frame, LinkType, MAX_FRAME_LEN, PortStats, QueueId, Result};

/// A frame as its source has it.
#[derive(Clone, Copy)]
pub(super) struct Arrival<'a, F> {
    pub link_type: LinkType,
    pub data: &'a [u8],
    /// Called only for a frame that is queued. The time is in nanoseconds.
    pub original_len_and_time: F,
}

impl<'a, F: Describe> Arrival<'a, F> {
    #[inline(always)]
    fn numbered(self, number: u64) -> Frame<'a> {
        let (original_len, timestamp_ns) = (self.original_len_and_time)();
        Frame { data: self.data, original_len, timestamp_ns, link_type: self.link_type, number }
    }
}

/// A frame from an interface, which is never cut.
#[inline(always)]
pub(super) fn whole(
    link_type: LinkType,
    data: &[u8],
    timestamp_ns: u64,
) -> Arrival<'_, impl Describe + use<>> {
    let len = data.len() as u32;
    Arrival { link_type, data, original_len_and_time: move || (len, timestamp_ns) }
}

pub(super) trait Describe: Copy + FnOnce() -> (u32, u64) {}
impl<F: Copy + FnOnce() -> (u32, u64)> Describe for F {}

/// What a round has staged for all queues together, and so at most for one.
#[derive(Clone, Copy, Default)]
struct Load {
    frames: usize,
    bytes: usize,
}

impl Load {
    #[inline]
    fn has_room(self) -> bool {
        self.frames + WAVE_FRAMES <= BATCH_FRAMES && self.bytes < BATCH_BYTES
    }
}

/// A port's rules and the batches that they are filling. It is locked for a round of many frames,
/// so nothing here is atomic.
pub(super) struct Steering {
    port: u32,
    pub graph: Graph,
    wave: Wave,
    /// By queue index; `None` once the queue is dropped. All are empty between rounds.
    pub staged: Vec<Option<Batch>>,
    load: Load,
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
            wave: Wave::new(),
            staged: Vec::new(),
            load: Load::default(),
            stats: PortStats::default(),
            longest_frame: MAX_FRAME_LEN,
        }
    }

    /// Steers the source's next frames, and copies those for a queue. Returns `false` if they have
    /// filled the round, which must then end; some may be left in `arrivals`.
    #[inline(always)]
    #[must_use]
    pub fn steer<'a>(
        &mut self,
        arrivals: impl Iterator<Item = Arrival<'a, impl Describe>>,
    ) -> bool {
        self.steer_by(arrivals, burst::copy)
    }

    /// As [`Self::steer`], for frames that lie in `window` and stay there until [`Self::settle`].
    #[inline(always)]
    #[must_use]
    pub fn steer_in<'a>(
        &mut self,
        window: &[u8],
        arrivals: impl Iterator<Item = Arrival<'a, impl Describe>>,
    ) -> bool {
        self.steer_by(arrivals, |_, data| data.as_ptr().addr() - window.as_ptr().addr())
    }

    /// Follows the last [`Self::steer_in`] of a round.
    pub fn settle(&mut self, window: &Window, may_hold: bool) {
        self.staged.iter_mut().flatten().for_each(|batch| batch.settle(window, may_hold));
    }

    #[inline(always)]
    fn steer_by<'a>(
        &mut self,
        mut arrivals: impl Iterator<Item = Arrival<'a, impl Describe>>,
        place: impl Copy + Fn(&mut Vec<u8>, &[u8]) -> usize,
    ) -> bool {
        let mut held = [None; WAVE_FRAMES];
        let mut may_have_more = true;
        while may_have_more && self.load.has_room() {
            let (mut frames, mut bytes, room) = (0, 0, BATCH_BYTES - self.load.bytes);
            while frames < WAVE_FRAMES && bytes < room {
                let Some(arrival @ Arrival { link_type, data, .. }) = arrivals.next() else {
                    may_have_more = false;
                    break;
                };
                held[frames] = Some(arrival);
                self.wave.parse(frames, link_type, data);
                (frames, bytes) = (frames + 1, bytes + data.len());
            }
            if frames > 0 {
                self.graph.classify(&mut self.wave, Part::first(frames, bytes));
                self.stage(&held, frames as u64, place);
            }
        }
        self.load.has_room()
    }

    /// Adds a classified wave to the batches and the counts.
    #[inline(never)]
    fn stage(
        &mut self,
        held: &[Option<Arrival<'_, impl Describe>>; WAVE_FRAMES],
        frames: u64,
        place: impl Copy + Fn(&mut Vec<u8>, &[u8]) -> usize,
    ) {
        let (first, discarded) = (self.stats.frames + 1, mem::take(&mut self.wave.discarded));
        self.stats.frames += frames;
        self.stats.discarded += discarded;
        self.stats.passed += frames - discarded;
        while let Some((queue, sent)) = self.wave.take_queued() {
            self.stats.passed -= sent.count_frames();
            let Some(batch) = &mut self.staged[queue] else {
                self.stats.dropped.queue_closed += sent.count_frames();
                continue;
            };
            let mut places = self.wave.fitting(sent, self.longest_frame);
            let count = places.count_frames();
            self.stats.dropped.too_long += sent.count_frames() - count;
            // A range, since `Vec` can trust its length.
            let frames = (0..count).map(move |_| {
                let at = places.next().expect("they were counted");
                held[at].expect("the wave has this frame").numbered(first + at as u64)
            });
            self.load.frames += count as usize;
            self.load.bytes += batch.extend(frames, place);
        }
    }

    /// Takes an Ethernet frame that the NIC has already steered. Returns as [`Self::steer`] does.
    #[inline]
    #[must_use]
    #[cfg(feature = "doca")]
    pub fn deliver(&mut self, queue: QueueId, data: &[u8], timestamp_ns: u64) -> bool {
        self.stats.frames += 1;
        match &mut self.staged[queue.index()] {
            None => self.stats.dropped.queue_closed += 1,
            Some(_) if data.len() > self.longest_frame => self.stats.dropped.too_long += 1,
            Some(batch) => {
                let frame =
                    whole(LinkType::Ethernet, data, timestamp_ns).numbered(self.stats.frames);
                self.load.frames += 1;
                self.load.bytes += batch.extend([frame].into_iter(), burst::copy);
            }
        }
        self.load.has_room()
    }

    /// Gives the batches, which the caller must empty.
    pub fn end_round(&mut self) -> &mut [Option<Batch>] {
        self.load = Load::default();
        &mut self.staged
    }

    /// The id of the queue that [`Self::open_queue`] will open.
    pub fn next_queue(&self) -> Result<QueueId> {
        let index = self.staged.len().try_into().map_err(|_| Error::TooManyQueues)?;
        Ok(QueueId { port: self.port, index })
    }

    pub fn open_queue(&mut self) {
        self.staged.push(Some(Batch::allocate()));
        self.wave.open_queue();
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
