//! Frames that go through the rules together. Each rule is then looked at once for many frames, and
//! which of them match is a set of bits, where a branch for each would be a coin toss.

use std::ops::Range;
use std::{array, mem};

use super::key::{Bits, Pattern, WORDS};
use super::{Action, FlowKey, QueueId};

/// A bit of a word for each.
pub(super) const WAVE_FRAMES: usize = u64::BITS as usize;

/// Some of a wave's frames. As an iterator, their places in it.
#[derive(Clone, Copy, Default)]
pub(super) struct Places(u64);

impl Places {
    #[inline]
    pub fn count_frames(self) -> u64 {
        self.0.count_ones().into()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// From the first to the last.
    #[inline]
    fn span(self) -> Range<usize> {
        self.0.trailing_zeros() as usize..(u64::BITS - self.0.leading_zeros()) as usize
    }
}

impl Iterator for Places {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let at = std::num::NonZero::new(self.0)?.trailing_zeros();
        self.0 &= self.0 - 1;
        Some(at as usize)
    }
}

/// Some of a wave's frames, with their totals.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub places: Places,
    pub frames: u64,
    pub bytes: u64,
}

impl Part {
    /// The first `frames`, of which there is at least one.
    pub fn first(frames: usize, bytes: usize) -> Self {
        let places = Places(u64::MAX >> (WAVE_FRAMES - frames));
        Self { places, frames: frames as u64, bytes: bytes as u64 }
    }

    #[inline]
    pub fn remove(&mut self, inner: Self) {
        self.places.0 ^= inner.places.0;
        self.frames -= inner.frames;
        self.bytes -= inner.bytes;
    }

    #[inline]
    fn add(&mut self, other: Self) {
        self.places.0 |= other.places.0;
        self.frames += other.frames;
        self.bytes += other.bytes;
    }
}

pub(super) struct Wave {
    /// Each word of the keys, for all frames.
    keys: [[u64; WAVE_FRAMES]; WORDS],
    lens: [u32; WAVE_FRAMES],
    /// What the rules have sent to each queue, by index, and the indices that have something.
    queued: Vec<Places>,
    queues: Vec<u16>,
    /// How many frames they have dropped. The rest pass.
    pub discarded: u64,
    /// What has yet to go through the pipe with that index.
    pub onward: Vec<(usize, Part)>,
}

impl Wave {
    pub fn new() -> Self {
        Self {
            keys: [[0; WAVE_FRAMES]; WORDS],
            lens: [0; WAVE_FRAMES],
            queued: Vec::new(),
            queues: Vec::with_capacity(WAVE_FRAMES),
            discarded: 0,
            onward: Vec::with_capacity(WAVE_FRAMES),
        }
    }

    pub fn open_queue(&mut self) {
        self.queued.push(Places::default());
    }

    #[inline(always)]
    pub fn set(&mut self, at: usize, FlowKey(Bits(key)): FlowKey, len: usize) {
        self.keys.iter_mut().zip(key).for_each(|(column, word)| column[at] = word);
        self.lens[at] = len as u32;
    }

    #[inline(always)]
    pub fn key(&self, at: usize) -> Bits {
        Bits(array::from_fn(|word| self.keys[word][at]))
    }

    /// `among` is not empty. Only the words that the pattern looks at cost anything.
    #[inline(always)]
    pub fn matching(&self, among: Places, pattern: &Pattern) -> Places {
        let (span, mut differences) = (among.span(), [0; WAVE_FRAMES]);
        let differences = &mut differences[span.clone()];
        for ((column, mask), value) in self.keys.iter().zip(pattern.mask.0).zip(pattern.value.0) {
            if mask != 0 {
                for (difference, word) in differences.iter_mut().zip(&column[span.clone()]) {
                    *difference |= (word ^ value) & mask;
                }
            }
        }
        let equal = differences.iter().rfold(0, |equal, &it| 2 * equal + u64::from(it == 0));
        Places(equal << span.start & among.0)
    }

    /// Those of `among`, which is not empty, that have at most `len` bytes.
    #[inline]
    pub fn fitting(&self, among: Places, len: usize) -> Places {
        if self.lens[among.span()].iter().fold(0, |bits, len| bits | len) as usize <= len {
            return among;
        }
        Places(among.filter(|&at| self.lens[at] as usize <= len).map(|at| 1 << at).sum())
    }

    #[inline(always)]
    pub fn one(&self, at: usize) -> Part {
        Part { places: Places(1 << at), frames: 1, bytes: self.lens[at].into() }
    }

    /// The `places` among `whole`.
    #[inline(always)]
    pub fn part(&self, whole: Part, places: Places) -> Part {
        if places.0 == whole.places.0 {
            return whole;
        }
        let bytes = places.map(|at| u64::from(self.lens[at])).sum();
        Part { places, frames: places.count_frames(), bytes }
    }

    #[inline(always)]
    fn enqueue(&mut self, queue: QueueId, places: Places) {
        let queued = &mut self.queued[queue.index()];
        if queued.is_empty() {
            self.queues.push(queue.index);
        }
        queued.0 |= places.0;
    }

    /// Takes a queue's index and all the frames that were sent to it.
    #[inline]
    pub fn take_queued(&mut self) -> Option<(usize, Places)> {
        let queue = self.queues.pop()?.into();
        Some((queue, mem::take(&mut self.queued[queue])))
    }

    #[inline(always)]
    pub fn send(&mut self, part: Part, action: &Action) {
        match action {
            Action::Queue(queue) => self.enqueue(*queue, part.places),
            Action::Rss { queues, fields } => {
                for at in part.places {
                    let hash = FlowKey(self.key(at)).rss_hash(*fields);
                    self.enqueue(queues[hash as usize % queues.len()], Places(1 << at));
                }
            }
            Action::Pipe(pipe) => match self.onward.last_mut() {
                Some((last, bound)) if *last == pipe.index => bound.add(part),
                _ => self.onward.push((pipe.index, part)),
            },
            Action::Drop => self.discarded += part.frames,
            Action::Pass => {}
        }
    }
}
