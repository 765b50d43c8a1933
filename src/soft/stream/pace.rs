//! When a stream holds requests back, to send many at once.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// A post this soon after its thread's last one, to any stream, continues a burst.
const BURST_GAP: Duration = Duration::from_micros(2);
/// The same for a post to another stream, whose state is not in the cache, with no poll between.
const SPREAD_BURST_GAP: Duration = Duration::from_micros(10);
const MAX_CREDIT: u32 = 32;
const COST_OF_A_PAUSE: u32 = 8;
/// This many posts of a burst to one stream still go out at once.
const UNCORKED_POSTS: u32 = 2;
/// After holding this many requests back, a stream expects more for a while.
const FLOOD: u64 = 4;
pub(super) const FLOOD_TIME: Duration = Duration::from_millis(4);

#[derive(Clone, Copy)]
struct Burst {
    began: Instant,
    /// When its last post that was timed ended.
    paused: Instant,
    /// Grows with each post that follows closely, and pays for short pauses, such as interrupts.
    credit: u32,
}

thread_local! {
    static BURST: Cell<Option<Burst>> = const { Cell::new(None) };
    /// The address of the [`Pace`] of this thread's last post, until it polls.
    static LAST_POSTED: Cell<Option<usize>> = const { Cell::new(None) };
}

/// For a poll that found nothing.
#[inline]
pub(super) fn note_poll() {
    LAST_POSTED.set(None);
}

pub(super) struct Pace {
    last_send: Instant,
    /// The last request that was given to the socket.
    pub sent: u64,
    posts_in_burst: u32,
    is_flooded: bool,
    pub is_corked: bool,
}

impl Pace {
    pub fn new() -> Self {
        let last_send = Instant::now();
        Self { last_send, sent: 0, posts_in_burst: 0, is_flooded: false, is_corked: false }
    }

    /// For a post while nothing is held back: decides whether to start.
    pub fn note_post(&mut self, now: Instant) {
        let own = std::ptr::from_ref(self).addr();
        let is_spread = LAST_POSTED.replace(Some(own)).is_some_and(|last| last != own);
        let gap = if is_spread { SPREAD_BURST_GAP } else { BURST_GAP };
        let continued =
            BURST.get().and_then(|Burst { began, paused, credit }| match now - paused {
                pause if pause < gap => Some((began, MAX_CREDIT.min(credit + 1))),
                pause if pause < FLOOD_TIME => Some((began, credit.checked_sub(COST_OF_A_PAUSE)?)),
                _ => None,
            });
        let (began, credit) = continued.unwrap_or((now, 0));
        BURST.set(Some(Burst { began, paused: now, credit }));
        self.posts_in_burst = if self.last_send > began { self.posts_in_burst + 1 } else { 0 };
        self.is_corked = self.posts_in_burst >= UNCORKED_POSTS
            || self.is_flooded && now - self.last_send < FLOOD_TIME;
    }

    /// For when the requests up to `number` were given to the socket.
    pub fn note_send(&mut self, number: u64, now: Instant) {
        if number > self.sent {
            self.is_flooded = self.is_corked && number - self.sent >= FLOOD;
        }
        (self.last_send, self.sent, self.is_corked) = (now, number, false);
    }

    /// For a post that has sent: the time in the kernel is no pause in its thread's burst.
    pub fn end_post(&self) {
        BURST.set(BURST.get().map(|burst| Burst { paused: self.last_send, ..burst }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether each post to these streams was held back. A send takes 5 us, and `pause` follows.
    fn held(streams: &[usize], pause: Duration, polls: bool) -> Vec<bool> {
        let mut paces = [(); 3].map(|()| Pace::new());
        let mut now = Instant::now() + FLOOD_TIME;
        BURST.take();
        let post = |&stream: &usize| {
            let pace = &mut paces[stream];
            if !pace.is_corked {
                pace.note_post(now);
            }
            if !pace.is_corked {
                now += Duration::from_micros(5);
                pace.note_send(pace.sent + 1, now);
                pace.end_post();
            }
            now += pause;
            polls.then(note_poll);
            pace.is_corked
        };
        streams.iter().map(post).collect()
    }

    #[test]
    fn only_a_burst_is_held_back_however_it_is_spread() {
        assert_eq!(held(&[0; 4], BURST_GAP, false), [false; 4]);
        assert_eq!(held(&[0; 4], Duration::ZERO, true), [false, false, true, true]);
        let laps = [0, 1, 2].repeat(3);
        assert_eq!(held(&laps, BURST_GAP, false), [[false; 3], [false; 3], [true; 3]].concat());
        assert_eq!(held(&laps, BURST_GAP, true), [false; 9]);
        assert_eq!(held(&laps, SPREAD_BURST_GAP, false), [false; 9]);
    }

    #[test]
    fn a_long_burst_outlasts_a_few_short_pauses() {
        let (mut pace, mut now) = (Pace::new(), Instant::now());
        BURST.take();
        let mut is_held_after = |pause| {
            now += pause;
            pace.note_post(now);
            let is_held = pace.is_corked;
            pace.note_send(pace.sent + 1, now);
            is_held
        };
        is_held_after(FLOOD_TIME);
        (0..MAX_CREDIT).for_each(|_| _ = is_held_after(BURST_GAP / 2));
        let held = [(); 6].map(|()| is_held_after(SPREAD_BURST_GAP));
        assert_eq!(held, [true, true, true, true, false, false]);
    }

    #[test]
    fn a_flood_ends_with_a_lone_post_or_a_pause() {
        for (gathered, pause, expected) in
            [(FLOOD, BURST_GAP, true), (1, BURST_GAP, false), (FLOOD, FLOOD_TIME, false)]
        {
            let (mut pace, now) = (Pace { is_corked: true, ..Pace::new() }, Instant::now());
            pace.note_send(gathered, now);
            BURST.take();
            pace.note_post(now + pause);
            assert_eq!(pace.is_corked, expected);
        }
    }
}
