//! Keeps a consumer that has caught up with a fast stream from slowing it.
//!
//! Polling takes the cache line that the producer is writing, and in lockstep every item costs a
//! transfer of that line. So the consumer stays away for a few microseconds, for as long as that is
//! seen to pay. Lone items, bursts and streams below 4 million items or 1 GB a second get no respite to
//! speak of, and so keep their latency.

use std::time::{Duration, Instant};

const SHORTEST_NS: u64 = 2_000;
const LONGEST_NS: u64 = 16_000;
/// Items further apart than this hardly disturb each other.
const FAST_ITEM_NS: u64 = 250;
/// How many times the queue runs empty before a respite that did not pay is tried again.
const COOL_DOWN: u32 = 16;

#[derive(Default)]
pub(crate) struct Respite {
    /// The items taken since the queue was last empty.
    run: u64,
    last_run: u64,
    last_ns: u64,
    cool_down: u32,
}

impl Respite {
    /// A long item counts as one more for every 256 bytes.
    #[inline(always)]
    pub fn count(&mut self, len: usize) {
        self.count_many(1, len);
    }

    #[inline(always)]
    pub fn count_many(&mut self, items: usize, bytes: usize) {
        self.run += (items + bytes / 256) as u64;
    }

    /// Takes over what `other` has counted.
    pub fn absorb(&mut self, other: &mut Self) {
        self.run += std::mem::take(&mut other.run);
    }

    /// Call when the queue is found empty. True if it stayed away, so that it is time to look again.
    #[inline]
    pub fn take(&mut self) -> bool {
        if self.run < 2 && self.last_ns == 0 {
            self.run = 0;
            return false;
        }
        let (length, start) = (Duration::from_nanos(self.next_ns()), Instant::now());
        while start.elapsed() < length {
            std::hint::spin_loop();
        }
        !length.is_zero()
    }

    fn next_ns(&mut self) -> u64 {
        let run = std::mem::take(&mut self.run);
        // A producer that is waiting for an answer sends no more when it is given more time.
        let grew = run > self.last_run + self.last_run / 4 || self.last_ns == LONGEST_NS;
        self.last_run = run;
        self.last_ns = match self.last_ns {
            0 if self.cool_down > 0 => {
                self.cool_down -= 1;
                0
            }
            0 => SHORTEST_NS,
            last if grew && run * FAST_ITEM_NS >= last => LONGEST_NS.min(2 * last),
            last => {
                self.cool_down = if last == LONGEST_NS { 0 } else { COOL_DOWN };
                0
            }
        };
        self.last_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean respite for a producer that sends `run_after(ns)` items after a respite of `ns`.
    fn mean_ns(run_after: impl Fn(u64) -> u64) -> u64 {
        let mut respite = Respite::default();
        let next = |_| {
            respite.run = run_after(respite.last_ns);
            respite.next_ns()
        };
        (0..1000).map(next).sum::<u64>() / 1000
    }

    #[test]
    fn only_a_fast_stream_keeps_the_consumer_away() {
        assert!(mean_ns(|ns| 5 + ns / 40) > LONGEST_NS * 9 / 10);
        assert!(mean_ns(|ns| 2 + ns / 1000) < 200, "a slow stream");
        assert!(mean_ns(|_| 500) < 200, "bursts that wait for an answer");
    }
}
