//! The end of a stream, told apart from the loss of a peer.

use std::assert_matches;

use wharfage::Wait;
use wharfage::queue::Error;

use crate::support::*;
use crate::traffic::*;

#[test]
fn finishing_closing_and_dropping_all_end_the_stream_after_its_items() {
    on_each_device(|device| {
        for way in ["finish", "close", "drop"] {
            let (mut owner, mut producer) = queue(device);
            put(&mut producer, &pattern(1, LARGE));
            put(&mut producer, &pattern(2, 9));
            match way {
                "finish" => {
                    producer.finish(PATIENCE).unwrap();
                    assert_matches!(producer.push(b"late"), Err(Error::Invalid(_)));
                }
                "close" => producer.close().unwrap(),
                _ => drop(producer),
            }
            expect(&mut owner, 1, LARGE);
            expect(&mut owner, 2, 9);
            assert_matches!(take(&mut owner), Ok(None));
            assert_matches!(owner.try_dequeue(), Ok(None));
            assert_matches!(owner.dequeue_batch(9, Wait::No, |_| ()), Ok(None));
        }
    });
}

#[test]
fn the_end_wakes_an_owner_only_once_enough_producers_have_come_and_gone() {
    on_each_device(|device| {
        let mut owner = listen(&device.open().unwrap(), 2);
        let name = owner.address().to_owned();
        attach(device, &name).close().unwrap();
        assert_matches!(owner.dequeue_timeout(MOMENT), Err(Error::TimedOut));
        let end = woken_by(|| attach(device, &name).close().unwrap(), || take(&mut owner));
        assert_matches!(end, Ok(None));
    });
}

#[test]
fn a_producer_that_panics_is_lost_once_and_the_others_go_on() {
    on_each_device(|device| {
        let mut owner = listen(&device.open().unwrap(), 2);
        let (mut doomed, mut other) =
            (attach(device, owner.address()), attach(device, owner.address()));
        put(&mut doomed, &pattern(1, 9));
        doomed.flush(PATIENCE).unwrap();
        let unwind = move || {
            let _doomed = doomed;
            std::panic::resume_unwind(Box::new(()))
        };
        assert!(std::thread::spawn(unwind).join().is_err());
        expect(&mut owner, 1, 9);
        assert_matches!(take(&mut owner), Err(Error::ProducerLost));
        put(&mut other, &pattern(2, 9));
        other.close().unwrap();
        expect(&mut owner, 2, 9);
        assert_matches!(take(&mut owner), Ok(None));
    });
}

#[test]
fn an_owner_that_closes_wakes_its_producer_with_that_news() {
    on_each_device(|device| {
        for len in [56, LARGE] {
            let (owner, mut producer) = queue(device);
            let item = pattern(0, len);
            let refusal = || (0..).find_map(|_| producer.push_timeout(&item, PATIENCE).err());
            assert_matches!(woken_by(|| owner.close().unwrap(), refusal), Some(Error::Closed));
            assert_matches!(producer.try_push(b""), Err(Error::Closed));
            assert_matches!(producer.close(), Err(Error::Closed));
        }
    });
}

#[test]
fn a_producer_whose_items_were_all_taken_closes_cleanly_after_its_owner() {
    on_each_device(|device| {
        for _ in 0..10 {
            let (mut owner, mut producer) = queue(device);
            put(&mut producer, &pattern(1, 9));
            expect(&mut owner, 1, 9);
            owner.close().unwrap();
            promptly(|| producer.close()).unwrap();
        }
    });
}

#[test]
fn dropping_both_ends_in_a_forked_child_ends_nothing() {
    alone(|| {
        let (mut owner, mut producer) = drop_in_a_fork(queue(&device()), || true);
        assert_matches!(owner.dequeue_timeout(MOMENT), Err(Error::TimedOut));
        put(&mut producer, &pattern(1, LARGE));
        expect(&mut owner, 1, LARGE);
    });
}
