//! Puts the frames of several queues back into their source's order.
//!
//! A port's queues are filled together: once a frame can be received, so can all before it. So
//! a queue that is found empty holds nothing older than the newest frame seen so far.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

use wharfage::RxQueue;
use wharfage::packet::{Burst, Frame};

/// A copy of one queue's last burst, since a merge takes the next burst of one queue while it is
/// still in the middle of the others'.
#[derive(Default)]
struct Held {
    /// Each without its data, which lies at the range in `bytes`.
    frames: VecDeque<(Frame<'static>, Range<usize>)>,
    bytes: Vec<u8>,
}

pub struct Merge {
    /// By queue index.
    held: Vec<Held>,
    newest: u64,
}

impl Merge {
    pub fn new(queues: usize) -> Self {
        Self { held: (0..queues).map(|_| Held::default()).collect(), newest: 0 }
    }

    /// Takes a burst from a queue of which nothing is held.
    pub fn hold(&mut self, burst: Burst<'_>) {
        let held = &mut self.held[burst.queue().index()];
        held.bytes.clear();
        for frame in burst {
            let start = held.bytes.len();
            held.bytes.extend_from_slice(frame.data);
            held.frames.push_back((Frame { data: &[], ..frame }, start..held.bytes.len()));
            self.newest = self.newest.max(frame.number);
        }
    }

    /// Shows `emit` the held frames and those waiting in `queues`, in order, until none is held.
    /// `note` sees each burst that this receives.
    pub fn drain<E>(
        &mut self,
        queues: &mut [RxQueue],
        mut note: impl FnMut(Burst<'_>),
        mut emit: impl FnMut(&Frame<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        // Each queue, by the lowest number that its next frame can have. In a tie, a frame at hand
        // goes before a look at an empty queue.
        let rank = |held: &Held, otherwise: u64, index: usize| {
            Reverse(match held.frames.front() {
                Some((frame, _)) => (2 * frame.number, index),
                None => (2 * otherwise + 1, index),
            })
        };
        let mut ranks: BinaryHeap<_> =
            self.held.iter().enumerate().map(|(index, held)| rank(held, 0, index)).collect();
        while let Some(mut first) = ranks.peek_mut() {
            let Reverse((lowest, index)) = *first;
            let held = &mut self.held[index];
            let next = if let Some((frame, range)) = held.frames.pop_front() {
                emit(&Frame { data: &held.bytes[range], ..frame })?;
                frame.number
            } else if lowest / 2 > self.newest {
                break;
            } else {
                // The caller's next receive reports an end or an error again.
                if let Ok(Some(burst)) = queues[index].try_recv() {
                    note(burst);
                    self.hold(burst);
                }
                self.newest + 1
            };
            *first = rank(&self.held[index], next, index);
        }
        Ok(())
    }
}
