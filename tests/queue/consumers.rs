//! Consumers that attach: sharing, acknowledging, and going away.

use std::assert_matches;

use wharfage::queue::Error;
use wharfage::{QueChan, Wait};

use crate::support::*;
use crate::traffic::*;

#[test]
fn a_stream_passes_from_a_producer_to_a_consumer_while_the_owner_makes_no_call() {
    on_each_transport(|_| {
        let ((owner, mut producer), stream) = (queue(&device()), Stream { seed: 1, count: 3000 });
        let mut consumer = consumer(&device(), owner.address(), 32);
        std::thread::scope(|scope| {
            scope.spawn(move || stream.produce(&mut producer));
            Stream::consume(&[stream], &mut consumer);
        });
        assert_matches!(take(&mut consumer), Ok(None));
    });
}

#[test]
fn consumers_that_wait_are_served_in_turn_and_all_see_the_end() {
    let (owner, mut producer) = queue(&device());
    let mut ends =
        vec![consumer(&device(), owner.address(), 1), consumer(&device(), owner.address(), 9)];
    ends.push(owner);
    let (taken, on_taken) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        for (index, end) in ends.iter_mut().enumerate() {
            let taken = taken.clone();
            scope.spawn(move || {
                while let Some(item) = take(end).unwrap() {
                    taken.send((index, item)).unwrap();
                }
            });
        }
        let mut counts = [0; 3];
        for seed in 0..60 {
            std::thread::sleep(MOMENT / 10);
            put(&mut producer, &pattern(seed, 9));
            let (index, item) = on_taken.recv_timeout(PATIENCE).unwrap();
            assert_eq!(item, pattern(seed, 9));
            counts[index] += 1;
        }
        producer.close().unwrap();
        assert!(counts.iter().all(|&count| count >= 5), "{counts:?}");
    });
}

#[test]
fn what_a_killed_consumer_had_not_acknowledged_comes_again_marked() {
    let spawn = || {
        Peer::spawn(|line| {
            let mut consumer = consumer(&device(), &line.receive_text(), 2);
            expect(&mut consumer, 0, 9);
            let _unacknowledged = consumer.dequeue().unwrap();
            line.nudge();
            line.recv();
        })
    };
    for len in [9, 200_000] {
        let mut peer = spawn();
        let (mut owner, mut producer) = queue(&device());
        put(&mut producer, &pattern(0, 9));
        producer.push_vectored(&[&pattern(1, len)], b"context", PATIENCE).unwrap();
        producer.close().unwrap();
        peer.line.send(owner.address().as_bytes());
        peer.line.recv();
        // The stream cannot end while the item may come back.
        assert_matches!(owner.dequeue_timeout(MOMENT), Err(Error::TimedOut));
        let item = woken_by(|| peer.kill(), || owner.dequeue_timeout(PATIENCE)).unwrap().unwrap();
        assert!(item.is_redelivered() && *item == pattern(1, len) && item.context() == b"context");
        drop(item);
        assert_matches!(take(&mut owner), Ok(None));
        assert_eq!((owner.stats().redelivered, owner.stats().peers_lost), (1, 1));
    }
}

#[test]
fn a_consumer_that_panics_does_not_acknowledge_its_item() {
    let (mut owner, mut producer) = queue(&device());
    put(&mut producer, b"item");
    let mut doomed = consumer(&device(), owner.address(), 1);
    let unwind = move || {
        let _item = doomed.dequeue().unwrap();
        std::panic::resume_unwind(Box::new(()))
    };
    assert!(std::thread::spawn(unwind).join().is_err());
    assert!(owner.dequeue_timeout(PATIENCE).unwrap().unwrap().is_redelivered());
}

#[test]
fn the_last_acknowledgement_ends_the_stream_for_those_who_wait() {
    let (mut owner, mut producer) = queue(&device());
    let mut other = consumer(&device(), owner.address(), 1);
    put(&mut producer, b"item");
    producer.close().unwrap();
    assert_eq!(other.peek(PATIENCE).unwrap(), Some(4));
    assert_matches!(woken_by(|| drop(take(&mut other)), || take(&mut owner)), Ok(None));
}

#[test]
fn an_item_that_the_owner_holds_keeps_its_bytes_and_holds_up_no_consumer() {
    let (mut owner, mut producer) = queue(&device());
    let address = owner.address().to_owned();
    put(&mut producer, &pattern(99, 500));
    let item = owner.dequeue_timeout(PATIENCE).unwrap().unwrap();
    let (mut other, count) = (consumer(&device(), &address, 1), fill(&mut producer, 500));
    (0..count).for_each(|seed| expect(&mut other, seed, 500));
    assert_matches!(producer.push_timeout(&[0; 500], MOMENT), Err(Error::TimedOut));
    assert_eq!(*item, pattern(99, 500));
    drop(item);
    put(&mut producer, &pattern(7, 500));
    other.close().unwrap();
    expect(&mut owner, 7, 500);
}

#[test]
fn a_consumer_whose_wait_has_run_out_is_left_no_item() {
    let (mut owner, mut producer) = queue(&device());
    let mut idle = consumer(&device(), owner.address(), 8);
    assert_matches!(idle.dequeue_timeout(MOMENT), Err(Error::TimedOut));
    eventually("the owner answers", || matches!(idle.try_dequeue(), Err(Error::Empty)));
    producer.enqueue(&pattern(0, 9)).unwrap();
    std::thread::sleep(MOMENT);
    expect(&mut owner, 0, 9);
}

#[test]
fn a_consumer_hears_of_a_lost_producer_and_of_a_closed_or_dead_owner() {
    let mut peer = owner_process(|_owner, line| drop(line.recv()));
    let mut orphan = consumer(&device(), &peer.line.receive_text(), 1);
    peer.stop();
    assert_matches!(promptly(|| orphan.dequeue_timeout(MOMENT)), Err(Error::TimedOut));
    assert_matches!(woken_by(|| peer.kill(), || take(&mut orphan)), Err(Error::PeerLost));

    let owner = listen(&device().open().unwrap(), 2);
    let (doomed, mut other) =
        (attach(&device(), owner.address()), consumer(&device(), owner.address(), 1));
    let unwind = move || {
        let _doomed = doomed;
        std::panic::resume_unwind(Box::new(()))
    };
    assert!(std::thread::spawn(unwind).join().is_err());
    assert_matches!(take(&mut other), Err(Error::ProducerLost));
    assert_matches!(woken_by(|| owner.close().unwrap(), || take(&mut other)), Err(Error::Closed));
}

#[test]
fn a_handle_to_a_queue_that_was_created_again_is_refused() {
    alone(|| {
        let (old, mut producer) = queue(&device());
        let (address, context) = (old.address().to_owned(), device().open().unwrap());
        let mut other = consumer(&device(), &address, 1);
        drop(old);
        assert_matches!(producer.try_dequeue(), Err(Error::Closed));
        let mut new = QueChan::listen(&context, &address).unwrap();
        assert_matches!(producer.try_dequeue(), Err(Error::Refused(why)) if why.contains("created again"));
        assert_matches!(other.enqueue(b"stale"), Err(Error::Refused(_)));
        assert_matches!(producer.enqueue(b"stale"), Err(Error::Closed));
        assert_matches!(new.peek(Wait::No), Err(Error::Empty));
    });
}
