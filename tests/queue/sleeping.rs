//! Waiting ends do sleep, and no wake-up is lost.

use std::assert_matches;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use wharfage::queue::Error;

use crate::support::*;
use crate::traffic::*;

#[test]
fn an_owner_that_keeps_falling_asleep_misses_no_item() {
    on_every_device(|device| {
        let (mut owner, mut producer) = queue(device);
        let (taken, on_taken) = std::sync::mpsc::channel();
        let len = |seed| if seed % 8 == 0 { LARGE } else { 9 };
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let mut dice = fastrand::Rng::with_seed(0);
                for seed in 0..100 {
                    // Around the time at which the owner goes from polling to sleep.
                    std::thread::sleep(Duration::from_micros(dice.u64(0..300)));
                    put(&mut producer, &pattern(seed, len(seed)));
                    // A later item must not make up for a lost wake-up.
                    on_taken.recv().unwrap();
                }
            });
            let taken = taken;
            for seed in 0..100 {
                expect(&mut owner, seed, len(seed));
                taken.send(()).unwrap();
            }
        });
    });
}

#[test]
fn a_sleeping_producer_is_woken_by_a_single_dequeue() {
    on_every_device(|device| {
        for len in [500, LARGE] {
            let (mut owner, mut producer) = queue(device);
            let count = fill(&mut producer, len);
            woken_by(|| drop(take(&mut owner)), || put(&mut producer, &pattern(count, len)));
            (1..=count).for_each(|seed| expect(&mut owner, seed, len));
        }
    });
}

#[test]
fn an_item_that_arrives_at_any_step_of_falling_asleep_is_not_slept_through() {
    for call in ["urma_wait_jfc", "urma_poll_jfc", "urma_rearm_jfc"] {
        for (len, has_slept) in [(9, false), (9, true), (LARGE, false), (LARGE, true)] {
            let awkward = Awkward::new(0);
            let ledger = Ledger::over(&awkward.device);
            let mut owner = listen(&ledger.open(), 1);
            let mut producer = attach(&wharfage::urma::Device::software(), owner.address());
            if has_slept {
                assert_matches!(owner.dequeue_timeout(MOMENT), Err(Error::TimedOut));
            }
            // Closing the producer would wake the owner, so it is handed back instead.
            let (hand_back, _kept) = std::sync::mpsc::channel();
            ledger.before(call, move || {
                put(&mut producer, &pattern(0, len));
                std::thread::sleep(MOMENT);
                hand_back.send(producer).unwrap();
            });
            expect(&mut owner, 0, len);
        }
    }
}

#[test]
fn wake_ups_that_a_slow_device_delays_do_not_hold_up_a_producer_once_the_owner_is_away() {
    let is_deep = |it: &Awkward| it.device.limits().unwrap().max_send_depth == 16;
    let awkward = (0..).map(Awkward::new).find(is_deep).unwrap();
    let mut owner = listen(&wharfage::urma::Device::software().open().unwrap(), 1);
    let mut producer = attach(&awkward.device, owner.address());
    awkward.pause(true);
    (0..7).for_each(|seed| put(&mut producer, &pattern(seed, 9)));
    for _ in 0..7 {
        // The owner falls asleep before each item, and so asks for a wake-up each time.
        eventually("an item arrives", || {
            owner.dequeue_timeout(MOMENT / 5).inspect_err(|_| awkward.step()).is_ok()
        });
    }
    awkward.pause(false);
    put(&mut producer, &pattern(7, 9));
    promptly(|| producer.finish(PATIENCE)).unwrap();
    expect(&mut owner, 7, 9);
}

#[test]
fn an_empty_queue_and_a_full_one_keep_no_core_busy() {
    alone(|| {
        let ((mut empty, _idle), (_away, mut full)) = (queue(&device()), queue(&device()));
        fill(&mut full, 56);
        let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
        let (before, wait) = (used(), MOMENT * 10);
        assert_matches!(empty.dequeue_timeout(wait), Err(Error::TimedOut));
        assert_matches!(full.push_timeout(&[0; 56], wait), Err(Error::TimedOut));
        assert!(used() - before < wait / 5, "{:?}", used() - before);
    });
}

#[test]
fn a_producer_that_attaches_while_another_is_torn_down_is_not_slept_on() {
    let ledger = Ledger::over(&device());
    let mut owner = listen(&ledger.open(), 3);
    let name = owner.address().to_owned();
    // An idle lane keeps the owner from looking again for the end of the stream.
    let (first, _idle) = (attach(&device(), &name), attach(&device(), &name));
    let (tearing_down, on_teardown) = std::sync::mpsc::channel();
    let (attached, on_attached) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        let late = scope.spawn(move || {
            // By now the owner has stopped polling, and goes back to sleep after one look.
            std::thread::sleep(MOMENT);
            ledger.before("urma_modify_jetty", move || {
                tearing_down.send(()).unwrap();
                on_attached.recv().unwrap();
            });
            drop(first);
            on_teardown.recv().unwrap();
            let mut late = attach(&device(), &name);
            attached.send(()).unwrap();
            std::thread::sleep(MOMENT);
            put(&mut late, &pattern(0, 9));
            late
        });
        expect(&mut owner, 0, 9);
        late.join().unwrap();
    });
}
