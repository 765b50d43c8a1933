//! The varied messages. Each is the pattern with its number in the first byte or, if it is
//! rewritten, in every byte. Connections deliver in any order, so a round is checked by a sum.

use std::ops::Range;
use std::sync::LazyLock;

use wharfage::urma::Context;
use wharfage::{Part, Parts, SharedBuffer};

use crate::messages::pattern;
use crate::tagged::Buffers;
use crate::{Job, Result};

const MIXED_SIZES: usize = 64;
/// A whole number of the pattern's periods.
const STRIPE: usize = 251 * 64;
/// What the owned buffers of one end hold together, unless there are only two.
const WINDOW_BYTES: usize = 384 << 10;

static TWO_STRIPES: LazyLock<Vec<u8>> = LazyLock::new(|| pattern(2 * STRIPE));

/// The pattern from byte `at` on.
fn stripe(at: usize, len: usize) -> &'static [u8] {
    &TWO_STRIPES[at % STRIPE..][..len]
}

pub fn fill(bytes: &mut [u8], at: usize) {
    bytes.chunks_mut(STRIPE).for_each(|chunk| chunk.copy_from_slice(stripe(at, chunk.len())));
}

pub fn is_pattern(bytes: &[u8], at: usize) -> bool {
    bytes.chunks(STRIPE).all(|chunk| chunk == stripe(at, chunk.len()))
}

pub struct Plan {
    job: Job,
    /// Their number is a power of two.
    sizes: Vec<usize>,
    peers: u64,
    /// The number of the round's first message.
    first: u64,
    sum: u64,
}

impl Plan {
    pub fn new(job: Job) -> Self {
        let mut sizes = vec![job.size];
        if job.shape.mixed {
            let size = |index| (job.size as f64).powf(index as f64 / (MIXED_SIZES - 1) as f64);
            sizes.extend((0..MIXED_SIZES - 1).map(|index| size(index) as usize));
            fastrand::Rng::with_seed(1).shuffle(&mut sizes);
        }
        Self { job, sizes, peers: Self::peers(job) as u64, first: 0, sum: 0 }
    }

    pub fn peers(job: Job) -> usize {
        job.shape.peers.map_or(if job.shape.setup { 64 } else { 1 }, usize::from)
    }

    /// The messages in which each connection has each size once.
    pub fn step(job: Job) -> u64 {
        (Self::new(job).sizes.len() * Self::peers(job)) as u64
    }

    pub fn mean_size(job: Job) -> f64 {
        let sizes = Self::new(job).sizes;
        sizes.iter().sum::<usize>() as f64 / sizes.len() as f64
    }

    pub fn len(&self, number: u64) -> usize {
        self.sizes[number as usize & (self.sizes.len() - 1)]
    }

    /// Those that each connection carries in a round of `count` messages.
    pub fn numbers(&self, count: u64) -> Range<u64> {
        self.first..self.first + count / self.peers
    }

    pub fn advance(&mut self, count: u64) {
        self.first = self.numbers(count).end;
    }

    /// Whether every byte is compared. It is in the first round, which only warms up.
    pub fn is_thorough(&self) -> bool {
        self.first == 0 || self.job.read_all
    }

    /// Turns the pieces of a buffer that `fill` has filled into message `number`.
    pub fn mark<'a>(&self, mut pieces: impl Iterator<Item = &'a mut [u8]>, number: u64) {
        if self.job.shape.rewrite {
            pieces.for_each(|piece| piece.fill(number as u8));
        } else if let Some(first) = pieces.next() {
            first[0] = number as u8;
        }
    }

    /// Checks the bytes from `at` on of the message that begins with `mark`.
    pub fn check_piece(&self, bytes: &[u8], at: usize, mark: u8) -> Result {
        let is_right = match bytes {
            [] => true,
            [first, rest @ ..] if self.job.shape.rewrite => {
                *first == mark && *rest == bytes[..rest.len()]
            }
            _ if !self.is_thorough() => true,
            [_, rest @ ..] if at == 0 => is_pattern(rest, 1),
            _ => is_pattern(bytes, at),
        };
        if is_right { Ok(()) } else { Err("a message is not what was sent".into()) }
    }

    pub fn tally(&mut self, mark: u8, len: usize) {
        self.sum += weight(mark, len);
    }

    /// Checks and tallies a message that is the first `len` bytes of `pieces`.
    pub fn check<'a>(&mut self, pieces: impl Iterator<Item = &'a [u8]>, len: usize) -> Result {
        let (mut at, mut mark) = (0, None);
        for piece in pieces {
            let piece = &piece[..piece.len().min(len - at)];
            let Some(&first) = piece.first() else { break };
            self.check_piece(piece, at, *mark.get_or_insert(first))?;
            at += piece.len();
        }
        self.tally(mark.ok_or("a message is empty")?, len);
        Ok(())
    }

    /// Ends a round that was received.
    pub fn conclude(&mut self, count: u64) -> Result {
        let each: u64 = self.numbers(count).map(|it| weight(it as u8, self.len(it))).sum();
        if !self.job.is_passive() && std::mem::take(&mut self.sum) != each * self.peers {
            return Err("the messages that arrived are not those that were sent".into());
        }
        self.advance(count);
        Ok(())
    }
}

fn weight(mark: u8, len: usize) -> u64 {
    (u64::from(mark) + 1) * len as u64
}

/// The length of each of a message's slices but the last.
pub fn slice_len(job: Job) -> usize {
    job.size.div_ceil(job.shape.slices.map_or(1, usize::from))
}

pub fn misalignment(job: Job) -> usize {
    if job.shape.unaligned { 3 } else { 0 }
}

/// How many owned buffers each of `ends` has.
pub fn window(job: Job, ends: usize) -> usize {
    (WINDOW_BYTES / job.size / ends).clamp(2, 64)
}

/// Memory of the application's that the library borrows.
pub struct Borrowed {
    bytes: Vec<u8>,
    start: usize,
    pub slice_len: usize,
}

impl Borrowed {
    pub fn new(job: Job) -> Self {
        let start = misalignment(job);
        let mut bytes = vec![0; start + job.size];
        fill(&mut bytes[start..], 0);
        Self { bytes, start, slice_len: slice_len(job) }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..]
    }

    /// Has `send` send message `number`, in its slices.
    pub fn lend<R>(&mut self, plan: &Plan, number: u64, send: impl FnOnce(&[&[u8]]) -> R) -> R {
        let message = &mut self.bytes[self.start..][..plan.len(number)];
        plan.mark([&mut *message].into_iter(), number);
        if message.len() <= self.slice_len {
            return send(&[message]);
        }
        send(&Vec::from_iter(message.chunks(self.slice_len)))
    }
}

/// The buffers that one of `ends` hands to the library, each in a part for every slice.
pub fn owned(job: Job, context: &Context, ends: usize) -> Result<Vec<Parts>> {
    let part = |at: usize| -> Result<Part> {
        let len = slice_len(job).min(job.size - at);
        let mut part: Part = match job.buffers {
            Buffers::Vec => vec![0; len].into(),
            _ => SharedBuffer::new(context, len)?.into(),
        };
        fill(&mut part, at);
        Ok(part)
    };
    let parts = |_| -> Result<Parts> {
        if slice_len(job) == job.size {
            return Ok(part(0)?.into());
        }
        Ok((0..job.size).step_by(slice_len(job)).map(part).collect::<Result<Vec<_>>>()?.into())
    };
    // Beyond the caches, a second buffer would only double the memory.
    (0..if job.size > 256 << 20 { 1 } else { window(job, ends) }).map(parts).collect()
}
