//! Chooses how to fill memory that a peer has just read.
//!
//! Where the two cores share a cache, ordinary stores are the fastest. Where they do not, each must
//! first take its line from the peer, and stores that pass the cache by are over twice as fast. The
//! scheduler or a hypervisor changes that at any time, so both ways are timed.

use std::time::Instant;

use crate::memory::{gather, is_beyond_cache, stream};

/// A shorter copy is not worth timing.
const MIN_TIMED: usize = 8 << 10;
/// One copy in so many goes the way that was slower.
const TRIAL_INTERVAL: u32 = 64;

#[derive(Default)]
pub(super) struct Copier {
    copies: u32,
    /// Seconds per byte, with ordinary stores and with streaming ones.
    costs: [Option<f64>; 2],
}

impl Copier {
    /// Fills `into` with `slices`, which are that long together.
    pub fn copy<'a>(&mut self, slices: impl Iterator<Item = &'a [u8]>, into: &mut [u8]) {
        let len = into.len();
        if len < MIN_TIMED {
            return gather(slices, into);
        }
        // The peer will read it from memory either way.
        if is_beyond_cache(len) {
            return stream(slices, into);
        }
        let (streams, start) = (self.streams_next(), Instant::now());
        if streams {
            stream(slices, into)
        } else {
            gather(slices, into)
        }
        self.note(streams, start.elapsed().as_secs_f64() / len as f64);
    }

    fn streams_next(&mut self) -> bool {
        self.copies = self.copies.wrapping_add(1);
        let [Some(plain), Some(streamed)] = self.costs else { return self.costs[0].is_some() };
        // Streaming also has the peer read from memory, which this side cannot time.
        (streamed * 1.3 < plain) != self.copies.is_multiple_of(TRIAL_INTERVAL)
    }

    fn note(&mut self, streamed: bool, cost: f64) {
        // The first copy is mostly page faults, and any other may have been interrupted.
        if self.copies > 1 {
            let known = &mut self.costs[usize::from(streamed)];
            *known = Some(known.map_or(cost, |known| cost.min(known * 1.25)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_the_faster_way_and_disregards_an_interruption() {
        let mut copier = Copier::default();
        let mut streamed_of_200 = |costs: [f64; 2]| {
            let step = |&index: &u32| {
                let streams = copier.streams_next();
                copier.note(streams, if index == 100 { 1e3 } else { costs[usize::from(streams)] });
                streams
            };
            (0..200).filter(step).count()
        };
        assert!(streamed_of_200([1.0, 2.0]) <= 4);
        assert!(streamed_of_200([5.0, 2.0]) >= 190);
        assert!(streamed_of_200([1.0, 2.0]) <= TRIAL_INTERVAL as usize + 4);
    }
}
