//! What every kind of queue does. It gets its ends only from `crate::on_each_queue`.

use std::assert_matches;
use std::time::Instant;

use wharfage::queue::Error;
use wharfage::{QueChan, Wait};

use crate::on_each_queue;
use crate::support::*;

#[track_caller]
fn next(queue: &mut QueChan) -> Vec<u8> {
    promptly(|| queue.dequeue_timeout(PATIENCE).unwrap().unwrap().to_vec())
}

/// Enqueues until there is no room for a while. Returns how many items that was.
fn fill(producer: &mut QueChan) -> u64 {
    let is_full = |&seed: &u64| match producer.push_timeout(&pattern(seed, 500), MOMENT) {
        Err(Error::TimedOut) => true,
        other => other.map(|()| false).unwrap(),
    };
    (0..100_000).find(is_full).expect("the queue has no bound")
}

#[test]
fn items_of_all_sizes_arrive_whole_and_in_order() {
    on_each_queue(|open| {
        let (mut owner, mut producer) = open();
        for lens in [[1, 7, 8], [255, 10_000, 9], [100_000, 64, 1000]] {
            for len in lens {
                producer.enqueue_timeout(&pattern(len as u64, len), PATIENCE).unwrap();
            }
            lens.iter().for_each(|&len| assert!(next(&mut owner) == pattern(len as u64, len)));
        }
    });
}

#[test]
fn an_empty_queue_says_so_in_the_manner_of_the_call() {
    on_each_queue(|open| {
        let (mut owner, mut producer) = open();
        assert_matches!(owner.try_dequeue(), Err(Error::Empty));
        assert_matches!(owner.peek(Wait::No), Err(Error::Empty));
        let start = Instant::now();
        assert_matches!(owner.dequeue_timeout(MOMENT), Err(Error::TimedOut));
        assert_matches!(owner.dequeue_batch(9, start + MOMENT * 2, |_| ()), Err(Error::TimedOut));
        assert!((MOMENT * 2..PATIENCE).contains(&start.elapsed()));
        producer.enqueue(b"item").unwrap();
        assert_eq!(&*owner.try_dequeue().unwrap().unwrap(), b"item");
    });
}

#[test]
fn a_full_queue_takes_nothing_and_its_producer_resumes_by_itself() {
    on_each_queue(|open| {
        let (mut owner, mut producer) = open();
        let count = fill(&mut producer);
        producer.flush(PATIENCE).unwrap();
        let count = count
            + (count..).take_while(|&it| producer.try_push(&pattern(it, 500)).is_ok()).count()
                as u64;
        assert_matches!(producer.try_push(&pattern(0, 500)), Err(Error::Full));
        assert_matches!(producer.enqueue_timeout(&pattern(0, 500), MOMENT), Err(Error::TimedOut));
        let make_room = || assert!(next(&mut owner) == pattern(0, 500));
        woken_by(make_room, || producer.enqueue_timeout(&pattern(count, 500), PATIENCE)).unwrap();
        (1..=count).for_each(|seed| assert!(next(&mut owner) == pattern(seed, 500)));
        assert_matches!(owner.try_dequeue(), Err(Error::Empty));
    });
}

#[test]
fn a_waiting_consumer_is_woken() {
    on_each_queue(|open| {
        let (mut owner, mut producer) = open();
        assert_eq!(woken_by(|| producer.enqueue(b"item").unwrap(), || next(&mut owner)), b"item");
    });
}

#[test]
fn a_peek_and_a_short_buffer_leave_the_item_queued() {
    on_each_queue(|open| {
        let (mut owner, mut producer) = open();
        for len in [10, 10_000] {
            let item = pattern(1, len);
            producer.enqueue_vectored(&[&[], &item[..3], &[], &item[3..]], &[], PATIENCE).unwrap();
            producer.enqueue(b"next").unwrap();
            assert_eq!([(); 2].map(|()| owner.peek(PATIENCE).unwrap()), [Some(len); 2]);
            let (mut front, mut back) = ([0; 4], vec![0xff; len]);
            let short = owner.dequeue_into(&mut [&mut front, &mut back[..len - 5]], None, PATIENCE);
            assert_matches!(short, Err(Error::ShortBuffer(needed)) if needed == len);
            let taken = owner.dequeue_into(&mut [&mut [], &mut front, &mut back], None, PATIENCE);
            assert_eq!(taken.unwrap(), Some(len));
            assert!([&front[..], &back].concat() == [item, vec![0xff; 4]].concat());
            assert_eq!(next(&mut owner), b"next");
        }
    });
}

#[test]
fn slots_and_batches_deliver_what_is_committed() {
    on_each_queue(|open| {
        let (mut owner, mut producer) = open();
        producer.reserve(100, PATIENCE).unwrap().fill(9);
        let mut slot = producer.reserve(100, PATIENCE).unwrap();
        slot.fill(0);
        slot.truncate(1);
        slot.commit().unwrap();
        let mut batch = producer.batch().unwrap();
        (1..3).for_each(|byte| batch.push(&[byte]).unwrap());
        batch.commit().unwrap();
        producer.flush(PATIENCE).unwrap();
        let mut seen = Vec::new();
        for (max, count) in [(0, 0), (2, 2), (99, 1)] {
            let taken = owner.dequeue_batch(max, PATIENCE, |item| seen.extend_from_slice(item));
            assert_eq!(taken.unwrap(), Some(count));
        }
        assert_eq!(seen, [0, 1, 2]);
    });
}

#[test]
fn the_owner_can_enqueue_and_the_attached_end_dequeue() {
    on_each_queue(|open| {
        let (mut owner, mut attached) = open();
        for len in [9, 10_000] {
            owner.enqueue_timeout(&pattern(2, len), PATIENCE).unwrap();
            assert_eq!(attached.peek(PATIENCE).unwrap(), Some(len));
            assert!(next(&mut attached) == pattern(2, len));
        }
    });
}

#[test]
fn closing_the_owner_wakes_a_producer_that_waits_for_room() {
    on_each_queue(|open| {
        let (owner, mut producer) = open();
        let refusal = || (0..).find_map(|_| producer.push_timeout(&[0; 500], PATIENCE).err());
        assert_matches!(woken_by(|| owner.close().unwrap(), refusal), Some(Error::Closed));
    });
}
