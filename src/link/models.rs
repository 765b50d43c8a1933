//! Loom's check of lanes, and of the two ways to be woken. The outbox, the header and the credit are
//! the real ones; the device is modelled by what URMA promises, and the biased lock by a mutex.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, LazyLock};

use loom::sync::atomic::AtomicU64;
use loom::sync::{Condvar, Mutex};
use loom::thread;

use super::credit::Credit;
use super::lane::{Geometry, Header, Kind, WORD};
use super::outbox::{MappedLane, Outbox, Post, Poster};
use crate::sync::Reactor;
use crate::urma;

/// Each frame has a body of one word.
const FRAME: u64 = 16;
const FRAMES: u64 = 2;
/// What an earlier lap has left in the lane.
const STALE: u64 = 1 << 56 | 8;

static REACTOR: LazyLock<Reactor> = LazyLock::new(|| Reactor::start("model").unwrap());

struct Lane {
    words: HashMap<usize, AtomicU64>,
    wake_ups: Mutex<u32>,
    woken: Condvar,
}

struct Device {
    lane: Arc<Lane>,
    receipts: VecDeque<u64>,
}

impl Poster for Device {
    fn publish(
        &mut self,
        body: Range<usize>,
        at: usize,
        word: u64,
        receipt: Option<u64>,
    ) -> urma::Result<()> {
        self.lane.fill(body);
        self.lane.words.get(&at).inspect(|it| it.store(word, Release));
        self.receipts.extend(receipt);
        Ok(())
    }

    fn notify(&mut self, _: usize, receipt: Option<u64>) -> urma::Result<()> {
        *self.lane.wake_ups.lock().unwrap() += 1;
        self.lane.woken.notify_one();
        self.receipts.extend(receipt);
        Ok(())
    }

    fn poll(&mut self) -> urma::Result<Option<u64>> {
        Ok(self.receipts.pop_front())
    }

    fn arm(&mut self) -> urma::Result<()> {
        Ok(())
    }
}

impl MappedLane for Arc<Lane> {
    fn publish(&self, at: usize, word: u64) {
        self.words[&at].store(word, Release);
    }
}

impl Lane {
    /// The mirror has each body's offset in it, and a zero after it.
    fn fill(&self, body: Range<usize>) {
        for offset in body.step_by(WORD) {
            let value = if (offset as u64).is_multiple_of(FRAME) { 0 } else { offset as u64 };
            self.words[&offset].store(value, Relaxed);
        }
    }
}

/// A lost wake-up is a deadlock, which loom reports.
#[test]
fn a_receiver_that_falls_asleep_gets_every_frame_whole_and_nothing_stale() {
    [false, true].into_iter().for_each(fall_asleep);
}

fn fall_asleep(is_mapped: bool) {
    loom::model(move || {
        let word = |offset| (offset, AtomicU64::new(if offset == 0 { 0 } else { STALE }));
        let words = (0..=(FRAMES * FRAME) as usize).step_by(WORD).map(word).collect();
        let lane = Arc::new(Lane { words, wake_ups: Mutex::new(0), woken: Condvar::new() });
        let (device, task) =
            (Device { lane: lane.clone(), receipts: VecDeque::new() }, REACTOR.spawner().task());
        let mut outbox = Outbox::new(device, 16, Geometry::framed(4096).unwrap(), task);
        if is_mapped {
            outbox.store_into(lane.clone());
        }
        let outbox = Arc::new(Mutex::new(outbox));
        let (sending, built_in) = (outbox.clone(), lane.clone());
        let sender = thread::spawn(move || {
            for position in (0..FRAMES).map(|index| index * FRAME) {
                if is_mapped {
                    built_in.fill(position as usize + WORD..(position + FRAME) as usize + WORD);
                }
                let header = Header::new(Kind::Eager, 0, WORD).0;
                let (post, mut outbox) =
                    (Post::Frames { position, header, len: FRAME as u32 }, sending.lock().unwrap());
                assert!(outbox.send_plainly(post) || outbox.send(post).unwrap());
            }
        });
        for at in (0..FRAMES).map(|index| (index * FRAME) as usize) {
            let mut has_asked = false;
            loop {
                // Clearing the poller comes before the last look.
                *lane.wake_ups.lock().unwrap() = 0;
                if Header::load(&lane.words[&at]).0 != 0 {
                    break;
                }
                if !std::mem::replace(&mut has_asked, true) {
                    let mut outbox = outbox.lock().unwrap();
                    outbox.receiver_sleeps(at as u64);
                    outbox.watch(0).unwrap();
                }
                let mut wake_ups = lane.wake_ups.lock().unwrap();
                while *wake_ups == 0 {
                    wake_ups = lane.woken.wait(wake_ups).unwrap();
                }
            }
            assert_eq!(lane.words[&(at + WORD)].load(Relaxed), (at + WORD) as u64);
        }
        assert_eq!(Header::load(&lane.words[&((FRAMES * FRAME) as usize)]).0, 0);
        sender.join().unwrap();
    });
}

#[test]
fn a_sender_that_asks_for_room_is_told_once_and_not_too_soon() {
    loom::model(|| {
        let credit = Arc::new(Credit::<AtomicU64>::new());
        let asked = credit.clone();
        let agent = thread::spawn(move || {
            asked.need(16);
            asked.take_due()
        });
        let release = |head| credit.advance(head).then(|| credit.take_due()).flatten();
        let told: Vec<u64> =
            [release(8), release(16), agent.join().unwrap()].into_iter().flatten().collect();
        assert_eq!(told, [16]);
    });
}
