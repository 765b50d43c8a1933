//! Frames that go through the rules together. Each rule is then looked at once for many frames, and
//! which of them match is a set of bits, where a branch for each would be a coin toss.

use std::ops::Range;
use std::{array, mem};

use super::key::{Bits, Pattern, WORDS};
use super::{Action, FlowKey, LinkType, QueueId, RssFields, parse};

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
        self.0.trailing_zeros() as usize..self.0.bit_width() as usize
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

    /// Puts a frame in place `at`.
    #[inline(always)]
    pub fn parse(&mut self, at: usize, link_type: LinkType, frame: &[u8]) {
        self.lens[at] = frame.len() as u32;
        match parse::plain_key(link_type, frame) {
            Some(key) => self.set_key(at, key),
            None => self.parse_any(at, link_type, frame),
        }
    }

    /// Out of line, so that the loop over plain frames keeps its values in registers.
    #[inline(never)]
    fn parse_any(&mut self, at: usize, link_type: LinkType, frame: &[u8]) {
        self.set_key(at, parse::flow_key(link_type, frame));
    }

    #[inline(always)]
    fn set_key(&mut self, at: usize, FlowKey(Bits(key)): FlowKey) {
        self.keys.iter_mut().zip(key).for_each(|(column, word)| column[at] = word);
    }

    #[inline(always)]
    pub fn key(&self, at: usize) -> Bits {
        Bits(array::from_fn(|word| self.keys[word][at]))
    }

    /// `among` is not empty. Only the words that the pattern looks at cost anything.
    #[inline(always)]
    pub fn matching(&self, among: Places, pattern: &Pattern) -> Places {
        const RUN: usize = 8;
        let (span, mut equal) = (among.span(), 0);
        let looked_at =
            Places(pattern.mask.0.iter().rfold(0, |words, &it| 2 * words + u64::from(it != 0)));
        for run in span.start / RUN..span.end.div_ceil(RUN) {
            let mut differences = [0; RUN];
            for word in looked_at {
                let (mask, value) = (pattern.mask.0[word], pattern.value.0[word]);
                let keys: &[_; RUN] = &self.keys[word].as_chunks().0[run];
                differences = array::from_fn(|at| differences[at] | (keys[at] ^ value) & mask);
            }
            equal |= differences.iter().rfold(0, |bits, &it| 2 * bits + u64::from(it == 0))
                << (run * RUN);
        }
        Places(equal & among.0)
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

    #[inline(never)]
    fn spread(&mut self, places: Places, queues: &[QueueId], fields: RssFields) {
        // Two short loops, since the processor can then work on several frames at once.
        let mut hashes = [0; WAVE_FRAMES];
        places.for_each(|at| hashes[at] = FlowKey(self.key(at)).rss_hash(fields));
        let count = queues.len();
        for at in places {
            let hash = hashes[at] as usize;
            let turn = if count.is_power_of_two() { hash & (count - 1) } else { hash % count };
            self.enqueue(queues[turn], Places(1 << at));
        }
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
            Action::Rss { queues, fields } => self.spread(part.places, queues, *fields),
            Action::Pipe(pipe) => match self.onward.last_mut() {
                Some((last, bound)) if *last == pipe.index => bound.add(part),
                _ => self.onward.push((pipe.index, part)),
            },
            Action::Drop => self.discarded += part.frames,
            Action::Pass => {}
        }
    }
}
