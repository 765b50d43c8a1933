//! Chooses who reads a capture file: the consumer, inside its receives, or the port's thread.
//!
//! The thread reads while the consumer works, but then every frame must cross to the consumer's
//! core, which can cost as much as reading it. That pays only for a consumer with much to do.

use std::time::{Duration, Instant};

/// The consumer reads for this many rounds before it is judged.
const TRIAL_ROUNDS: u32 = 8;
/// If it was busy, the thread reads for this many receives before the next trial.
const RELIEF: u32 = 256;

#[derive(Default)]
pub(super) struct Pace {
    /// The receives for which the thread still reads.
    relief: u32,
    left_at: Option<Instant>,
    /// Of this trial: the rounds, their time, and the time between receives.
    rounds: u32,
    reading: Duration,
    away: Duration,
}

impl Pace {
    /// A receive begins. Returns whether it is to read.
    pub fn enter(&mut self, now: Instant) -> bool {
        self.away += self.left_at.take().map_or(Duration::ZERO, |then| now - then);
        if self.rounds >= TRIAL_ROUNDS {
            let is_busy = self.away > self.reading / 2;
            *self = Self { relief: if is_busy { RELIEF } else { 0 }, ..Self::default() };
        }
        let reads = self.relief == 0;
        self.relief -= u32::from(!reads);
        reads
    }

    /// A receive that was to read ends.
    pub fn leave(&mut self, entered_at: Instant, now: Instant, rounds: u32) {
        self.rounds += rounds;
        self.reading += now - entered_at;
        self.left_at = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In how many of `receives` a consumer reads, if a round takes 100 us and it works for `away`.
    fn reads(pace: &mut Pace, now: &mut Instant, receives: u32, away: u64) -> u32 {
        let mut receive = || {
            let (entered_at, reads) = (*now, pace.enter(*now));
            if reads {
                *now += Duration::from_micros(100);
                pace.leave(entered_at, *now, 1);
            }
            *now += Duration::from_micros(away);
            u32::from(reads)
        };
        (0..receives).map(|_| receive()).sum()
    }

    #[test]
    fn a_consumer_reads_for_as_long_as_it_has_little_else_to_do() {
        let (mut pace, mut now, cycle) = (Pace::default(), Instant::now(), TRIAL_ROUNDS + RELIEF);
        assert_eq!(reads(&mut pace, &mut now, 100 * TRIAL_ROUNDS, 40), 100 * TRIAL_ROUNDS);
        assert_eq!(reads(&mut pace, &mut now, 3 * cycle, 60), 3 * TRIAL_ROUNDS);
        assert_eq!(reads(&mut pace, &mut now, cycle, 40), cycle);
    }
}
