//! The host's end of a ring of chunks that a receiver's kernel reads; see `ring.cuh`.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::chunk::{self, Packer};
use super::layout::{Report, Station};
use super::pinned::{LINE, Pinned};
use super::supervisor::Shared;
use super::waiting::poll_until;
use super::{Error, Result};
use crate::Wait;
use crate::packet::{Frame, MAX_FRAME_LEN, RxQueue};

const HEADER_BYTES: usize = LINE;
const SLOT_BYTES: usize = HEADER_BYTES + chunk::CAPACITY;
const SLOTS_PER_BLOCK: usize = 4;
/// How soon a thread that waits on a silent queue sees that the receiver has ended.
const PATIENCE: Duration = Duration::from_millis(100);

/// The slots of one queue, and the reports of the blocks that take them in rotation.
pub(super) struct Ring {
    slots: Pinned,
    pub reports: Vec<Report>,
}

impl Ring {
    pub fn bytes(blocks: usize) -> usize {
        blocks * (Report::BYTES + SLOTS_PER_BLOCK * SLOT_BYTES)
    }

    pub fn take_from(memory: &mut Pinned, blocks: usize) -> Self {
        let reports = (0..blocks).map(|_| Report::take_from(memory)).collect();
        Self { slots: memory.split_off(blocks * SLOTS_PER_BLOCK * SLOT_BYTES), reports }
    }

    /// A multiple of the blocks, so that each slot always goes to the same block.
    fn slot_count(&self) -> usize {
        self.reports.len() * SLOTS_PER_BLOCK
    }

    pub fn stations(&self) -> Vec<Station> {
        let station = |(report, chunk): (&Report, _)| Station {
            report: report.address(),
            source: self.slots.address(),
            chunk,
            stride: self.reports.len() as u32,
            slots: self.slot_count() as u32,
            slot_size: SLOT_BYTES as u32,
            ..Station::default()
        };
        self.reports.iter().zip(0..).map(station).collect()
    }
}

/// Sends frames from the host's memory to the handler of [`Receiver::fed`](super::Receiver::fed).
/// The receiver's frames end when all its feeders are dropped.
pub struct Feeder {
    shared: Arc<Shared>,
    ring: Ring,
    packer: Packer,
    next_slot: usize,
    sent: u64,
}

impl Feeder {
    pub(super) fn new(shared: &Arc<Shared>, ring: Ring) -> Self {
        Self { shared: shared.clone(), ring, packer: Packer::new(), next_slot: 0, sent: 0 }
    }

    /// Copies frames to where the GPU reads them, waiting only if that is behind. It calls neither
    /// the driver nor, while the kernel runs, the system. Each call takes a slot of the ring, so
    /// pass many frames at once.
    ///
    /// # Errors
    ///
    /// If the receiver failed or was dropped. A frame over [`MAX_FRAME_LEN`] is refused, after
    /// those before it were sent.
    pub fn send<'a>(&mut self, frames: impl IntoIterator<Item = Frame<'a>>) -> Result<()> {
        self.send_timeout(frames, Wait::Forever).map(drop)
    }

    /// [`send`](Self::send), for at most `wait`. Returns how many frames it sent.
    pub fn send_timeout<'a>(
        &mut self,
        frames: impl IntoIterator<Item = Frame<'a>>,
        wait: impl Into<Wait>,
    ) -> Result<usize> {
        let (wait, sent_before) = (wait.into().start(), self.sent);
        let mut frames = frames.into_iter().peekable();
        while frames.peek().is_some() {
            let at = self.next_slot * SLOT_BYTES;
            let header = self.ring.slots.word(at);
            if !self.wait_for(wait, || header.load(Ordering::Acquire) == 0)? {
                break;
            }
            self.fill_slot(at, &mut frames)?;
        }
        Ok((self.sent - sent_before) as usize)
    }

    /// Waits until the handler has taken every frame that this feeder sent.
    pub fn flush(&mut self, wait: impl Into<Wait>) -> Result<()> {
        let is_handled = || Report::total_frames(&self.ring.reports) == self.sent;
        if self.wait_for(wait.into(), is_handled)? { Ok(()) } else { Err(Error::TimedOut) }
    }

    fn wait_for(&self, wait: Wait, is_ready: impl Fn() -> bool) -> Result<bool> {
        poll_until(wait, || self.shared.end.get().transpose().map(|_| is_ready()))
    }

    /// The slot at byte `at` must be the host's.
    fn fill_slot<'a>(&mut self, at: usize, frames: impl Iterator<Item = Frame<'a>>) -> Result<()> {
        // SAFETY: the kernel leaves a slot alone while its header is 0, and only we change that.
        let chunk = unsafe { self.ring.slots.bytes_mut(at + HEADER_BYTES, chunk::CAPACITY) };
        let mut outcome = Ok(());
        // An iterator that panicked may have left frames behind.
        self.packer.clear();
        for frame in frames {
            if frame.data.len() > MAX_FRAME_LEN {
                outcome = Err(Error::FrameTooLong(frame.data.len()));
                break;
            }
            self.packer.push(chunk, &frame);
            if self.packer.is_full() {
                break;
            }
        }
        let shape = self.packer.seal(chunk);
        if shape.count > 0 {
            let count = shape.count as u64;
            self.ring.slots.word(at).store(count << 32 | shape.bytes as u64, Ordering::Release);
            self.next_slot = (self.next_slot + 1) % self.ring.slot_count();
            self.sent += count;
            self.shared.sent.fetch_add(count, Ordering::Release);
            self.shared.wake();
        }
        outcome
    }

    /// Sends all that `queue` receives, until either it or the receiver ends.
    pub(super) fn pump(mut self, mut queue: RxQueue) {
        while !self.shared.is_stopping.load(Ordering::Relaxed) && self.shared.end.get().is_none() {
            let sent = match queue.recv_timeout(PATIENCE) {
                Ok(Some(burst)) => self.send(burst),
                Ok(None) => return,
                Err(failure) => Err(failure.into()),
            };
            if let Err(failure) = sent {
                let _ = self.shared.source_failure.set(failure);
                return;
            }
        }
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        self.shared.open_feeders.fetch_sub(1, Ordering::Release);
        self.shared.wake();
    }
}

impl fmt::Debug for Feeder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feeder").field("sent", &self.sent).finish()
    }
}
