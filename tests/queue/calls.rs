//! The forms of enqueueing and dequeueing, sizes, and back-pressure.

use std::assert_matches;

use wharfage::queue::{Error, MAX_ITEM};
use wharfage::urma::Device;
use wharfage::{QueChan, Wait};

use crate::support::*;
use crate::traffic::*;

#[test]
fn a_full_queue_takes_nothing_until_one_dequeue_makes_room_for_one() {
    on_each_device(|device| {
        for len in [0, 56, 900, LARGE] {
            let (mut owner, mut producer) = queue(device);
            let count = fill(&mut producer, len);
            assert!(count > 0);
            // A slow device may have passed for a full queue.
            producer.flush(PATIENCE).unwrap();
            for seed in 0..3 {
                expect(&mut owner, seed, len);
                put(&mut producer, &pattern(count + seed, len));
            }
            expect(&mut owner, 3, len);
            eventually("a call that never waits finds the room", || {
                producer.try_push(&pattern(count + 3, len)).is_ok()
            });
            (4..count + 4).for_each(|seed| expect(&mut owner, seed, len));
            assert_matches!(owner.try_dequeue(), Err(Error::Empty));
        }
    });
}

#[test]
fn a_queue_holds_what_its_options_say() {
    // Sixteen bytes are kept for the end of the stream.
    for (len, count) in [(0, (CAPACITY - 16) / 8), (49, (CAPACITY - 16) / 64), (LARGE, 16)] {
        let (_owner, mut producer) = queue(&Device::software());
        assert_eq!(fill(&mut producer, len), count as u64);
        assert_matches!(producer.try_push(&pattern(0, len)), Err(Error::Full));
        promptly(|| producer.finish(PATIENCE)).unwrap();
    }
    let (_owner, mut producer) = queue(&Device::software());
    producer.reserve(40 << 20, Wait::No).unwrap().commit().unwrap();
    assert_matches!(producer.reserve(40 << 20, MOMENT), Err(Error::TimedOut));
}

#[test]
fn an_item_keeps_its_room_and_its_bytes_while_it_is_lent() {
    on_each_device(|device| {
        let (mut owner, mut producer) = queue(device);
        put(&mut producer, &pattern(99, 900));
        let item = owner.dequeue_timeout(PATIENCE).unwrap().unwrap();
        assert!(fill(&mut producer, 8) < (CAPACITY as u64 - 900) / 16);
        assert_eq!(*item, pattern(99, 900));
    });
}

#[test]
fn a_slot_enqueues_only_what_is_committed() {
    on_each_device(|device| {
        let (mut owner, mut producer) = queue(device);
        for (reserved, len) in [(100, 100), (100, 0), (LARGE, LARGE), (LARGE, 5), (LARGE, 0)] {
            producer.reserve(reserved, PATIENCE).unwrap().fill(1);
            let mut slot = producer.reserve(reserved, PATIENCE).unwrap();
            slot.copy_from_slice(&pattern(7, reserved));
            slot.truncate(reserved + 1);
            slot.truncate(len);
            slot.commit().unwrap();
            assert_eq!(take(&mut owner).unwrap().unwrap(), pattern(7, reserved)[..len]);
        }
        producer.reserve(LARGE, PATIENCE).unwrap().fill(1);
        producer.close().unwrap();
        assert_matches!(take(&mut owner), Ok(None));
    });
}

#[test]
fn a_batch_leaves_when_committed_or_dropped_and_is_taken_in_bounded_parts() {
    on_each_device(|device| {
        let (mut owner, mut producer) = queue(device);
        for commits in [true, false] {
            let mut batch = producer.batch().unwrap();
            (0..10).for_each(|byte| batch.push(&[byte]).unwrap());
            assert_matches!(owner.try_dequeue(), Err(Error::Empty));
            if commits {
                batch.commit().unwrap()
            } else {
                drop(batch)
            }
            let mut seen = Vec::new();
            for (max, count) in [(0, 0), (4, 4), (99, 6)] {
                let taken = owner.dequeue_batch(max, PATIENCE, |item| seen.extend_from_slice(item));
                assert_eq!(taken.unwrap(), Some(count));
            }
            assert_eq!(seen, Vec::from_iter(0..10));
        }
    });
}

#[test]
fn every_length_up_to_and_past_the_longest_that_a_lane_takes() {
    on_each_device(|device| {
        let (mut owner, mut producer) = queue(device);
        for len in 0..CAPACITY / 4 + 80 {
            put(&mut producer, &pattern(len as u64, len));
            expect(&mut owner, len as u64, len);
        }
    });
}

#[test]
fn the_longest_frame_from_every_offset_near_the_end_of_the_ring() {
    let (mut owner, mut producer) = queue(&device());
    let mut position = 0;
    let mut pass = |position: &mut usize, len: usize| {
        put(&mut producer, &pattern(*position as u64, len));
        expect(&mut owner, *position as u64, len);
        // What an earlier lap left there is no frame.
        assert_matches!(owner.try_dequeue(), Err(Error::Empty));
        *position += 8 + len;
    };
    for start in (CAPACITY * 3 / 4 - 32..CAPACITY).step_by(8) {
        while position % CAPACITY != start {
            let gap = (start + CAPACITY - position % CAPACITY) % CAPACITY;
            pass(&mut position, gap.min(512) - 8);
        }
        pass(&mut position, CAPACITY / 4);
    }
}

#[test]
fn an_item_of_one_gibibyte_passes_and_one_byte_more_is_refused() {
    let context = device().open().unwrap();
    let mut owner = QueChan::listen(&context, &unique_name()).unwrap();
    let mut producer = attach(&device(), owner.address());
    assert_eq!(MAX_ITEM, 1 << 30);
    for len in [MAX_ITEM + 1, usize::MAX] {
        assert_matches!(producer.reserve(len, Wait::No), Err(Error::TooLarge(it)) if it == len);
    }
    let marks = || (0..MAX_ITEM - 8).step_by(65_521).chain([MAX_ITEM - 8]);
    let mut slot = producer.reserve(MAX_ITEM, Wait::No).unwrap();
    marks().for_each(|at| slot[at..at + 8].copy_from_slice(&(!at).to_ne_bytes()));
    slot.commit().unwrap();
    let item = owner.dequeue_timeout(PATIENCE * 6).unwrap().unwrap();
    assert_eq!(item.len(), MAX_ITEM);
    assert!(marks().all(|at| item[at..at + 8] == (!at).to_ne_bytes()));
}

#[test]
fn batches_from_a_busy_producer_do_not_starve_one_that_attaches_later() {
    for max in [63, 64, 100] {
        let mut owner = listen(&Device::software().open().unwrap(), 2);
        let mut busy = attach(&Device::software(), owner.address());
        put(&mut busy, b"");
        owner.dequeue_batch(max, PATIENCE, |_| ()).unwrap();
        let mut late = attach(&Device::software(), owner.address());
        put(&mut late, b"late");
        let mut served = false;
        for backlog in [2 * max, max, max] {
            (0..backlog).for_each(|_| put(&mut busy, b""));
            owner.dequeue_batch(max, PATIENCE, |item| served |= item == b"late").unwrap();
        }
        assert!(served, "in batches of {max}");
    }
}

#[test]
fn room_is_found_without_waiting_though_no_position_is_written_back() {
    let awkward = Awkward::new(0);
    let mut owner = listen(&awkward.open(), 1);
    let mut producer = attach(&Device::software(), owner.address());
    let count = (0..).take_while(|&seed| producer.try_push(&pattern(seed, 56)).is_ok()).count();
    awkward.pause(true);
    (0..count as u64).for_each(|seed| expect(&mut owner, seed, 56));
    let mut lens = [100, 200].into_iter().cycle();
    eventually("there is room", || producer.try_push(&vec![0; lens.next().unwrap()]).is_ok());
    awkward.pause(false);
}

#[test]
fn a_panic_in_a_batch_leaves_the_rest_of_it_queued() {
    let (mut owner, mut producer) = queue(&device());
    (0..10).for_each(|seed| producer.enqueue(&pattern(seed, 9)).unwrap());
    let visit = |item: &[u8]| {
        if *item == pattern(4, 9) {
            std::panic::resume_unwind(Box::new(()))
        }
    };
    let batch = std::panic::AssertUnwindSafe(|| owner.dequeue_batch(8, PATIENCE, visit));
    assert!(std::panic::catch_unwind(batch).is_err());
    (5..10).for_each(|seed| expect(&mut owner, seed, 9));
    assert_eq!(owner.stats().dequeued, 10);
}
