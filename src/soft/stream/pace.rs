//! When a stream holds requests back, to send many at once.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// A post this soon after its thread's last one, to any stream, continues a burst.
const BURST_GAP: Duration = Duration::from_micros(2);
/// This many posts of a burst to one stream still go out at once.
const UNCORKED_POSTS: u32 = 2;
/// After holding this many requests back, a stream expects more for a while.
const FLOOD: u64 = 4;
const FLOOD_TIME: Duration = Duration::from_millis(1);

thread_local! {
    /// When this thread's burst began, and when its last post that was timed ended.
    static BURST: Cell<Option<(Instant, Instant)>> = const { Cell::new(None) };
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
        let burst = BURST.get().filter(|&(_, last)| now - last < BURST_GAP);
        let began = burst.map_or(now, |(began, _)| began);
        BURST.set(Some((began, now)));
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
        BURST.set(BURST.get().map(|(began, _)| (began, self.last_send)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether each post to these streams was held back. A send takes 5 us, and `pause` follows.
    fn held(streams: &[usize], pause: Duration) -> Vec<bool> {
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
            pace.is_corked
        };
        streams.iter().map(post).collect()
    }

    #[test]
    fn only_a_burst_is_held_back_however_it_is_spread() {
        assert_eq!(held(&[0; 4], BURST_GAP), [false; 4]);
        assert_eq!(held(&[0; 4], Duration::ZERO), [false, false, true, true]);
        let laps = held(&[0, 1, 2].repeat(3), Duration::ZERO);
        assert_eq!(laps, [[false; 3], [false; 3], [true; 3]].concat());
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
