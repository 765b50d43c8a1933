//! Deadlines hold while the other process is stopped by SIGSTOP, and the queue goes on after it.

use std::assert_matches;

use wharfage::queue::Error;
use wharfage::{QueChan, Wait};

use crate::support::*;
use crate::traffic::*;

/// An owner that, once nudged, checks as many items of `len` bytes as it is told, and the end.
fn owner_of_items(len: usize) -> (Peer, String) {
    let mut peer = owner_process(|mut owner, line| {
        let count = line.receive_text().parse().unwrap();
        (0..count).for_each(|seed| expect(&mut owner, seed, len));
        assert_matches!(take(&mut owner), Ok(None));
    });
    let name = peer.line.receive_text();
    (peer, name)
}

fn enqueue_to_a_stopped_owner(len: usize) {
    let (mut peer, name) = owner_of_items(len);
    let mut producer = attach(&device(), &name);
    peer.stop();
    let count = promptly(|| fill(&mut producer, len));
    assert_matches!(promptly(|| producer.try_push(&pattern(0, len))), Err(Error::Full));
    // Only the owner can fetch a large item.
    for result in promptly(|| [producer.flush(MOMENT), producer.finish(MOMENT)]) {
        assert_matches!(result, Err(Error::TimedOut) | Ok(()) if result.is_err() || len != LARGE);
    }
    peer.resume();
    promptly(|| producer.finish(PATIENCE)).unwrap();
    peer.line.send(count.to_string().as_bytes());
    peer.finish();
}

#[test]
fn small_items_for_a_stopped_owner() {
    enqueue_to_a_stopped_owner(56);
}

#[test]
fn large_items_for_a_stopped_owner() {
    enqueue_to_a_stopped_owner(LARGE);
}

#[test]
fn attaching_to_a_stopped_owner_times_out_and_counts_as_no_producer() {
    let (mut peer, name) = owner_of_items(9);
    let context = device().open().unwrap();
    peer.stop();
    for wait in [Wait::For(MOMENT), Wait::No] {
        assert_matches!(promptly(|| QueChan::attach(&context, &name, wait)), Err(Error::TimedOut));
    }
    peer.resume();
    peer.line.send(b"1");
    std::thread::sleep(MOMENT);
    put(&mut attach(&device(), &name), &pattern(0, 9));
    peer.finish();
}

#[test]
fn closing_and_dropping_give_up_on_a_stopped_owner() {
    let (peer, name) = owner_of_items(LARGE);
    let mut producers = [(); 3].map(|()| attach(&device(), &name));
    peer.stop();
    producers.iter_mut().for_each(|producer| put(producer, &pattern(0, LARGE)));
    let [closed, dropped, mut finished] = producers;
    std::thread::scope(|scope| {
        scope.spawn(|| promptly(|| drop(dropped)));
        scope.spawn(|| assert_matches!(promptly(|| closed.close()), Err(Error::TimedOut)));
        assert_matches!(finished.finish(Wait::No), Err(Error::TimedOut));
        // Less than the five seconds that an unfinished producer is given.
        let start = std::time::Instant::now();
        drop(finished);
        assert!(start.elapsed().as_secs() < 5);
    });
}

#[test]
fn dequeueing_from_a_stopped_producer() {
    let mut peer = producer_process(|mut producer, line| {
        for (seed, len) in [(0, 9), (1, LARGE)] {
            put(&mut producer, &pattern(seed, len));
            line.nudge();
            line.recv();
        }
        line.nudge();
        line.recv();
    });
    let mut owner = owner_for(&mut peer);
    for (seed, len) in [(0, 9), (1, LARGE)] {
        peer.line.recv();
        peer.stop();
        // Whether a device can read a stopped process's memory is its own affair.
        let early = promptly(|| owner.dequeue_timeout(MOMENT).map(|item| item.unwrap().to_vec()));
        assert_matches!(promptly(|| owner.dequeue_timeout(MOMENT)), Err(Error::TimedOut));
        assert_matches!(promptly(|| owner.try_dequeue()), Err(Error::Empty));
        peer.resume();
        match early {
            Err(Error::TimedOut) => expect(&mut owner, seed, len),
            other => assert!(other.unwrap() == pattern(seed, len)),
        }
        peer.line.nudge();
    }
    peer.line.recv();
    peer.line.nudge();
    assert_matches!(take(&mut owner), Ok(None));
    peer.finish();
}

#[test]
fn an_owner_closes_in_the_middle_of_fetching_from_a_stopped_producer() {
    let mut peer = producer_process(|mut producer, line| {
        put(&mut producer, &pattern(0, LARGE));
        put(&mut producer, &pattern(1, LARGE * 9));
        line.nudge();
        line.recv();
        assert_matches!(promptly(|| producer.close()), Err(Error::Closed));
    });
    let mut owner = owner_for(&mut peer);
    peer.line.recv();
    expect(&mut owner, 0, LARGE);
    peer.stop();
    promptly(|| {
        std::mem::forget(owner.dequeue_timeout(MOMENT));
        owner.close().unwrap();
    });
    peer.resume();
    peer.line.nudge();
    peer.finish();
}
