//! Counters, depth, timings and the warning about slow calls.

use std::assert_matches;
use std::sync::Arc;
use std::time::Duration;

use wharfage::queue::Error;
use wharfage::urma::Device;

use crate::support::*;
use crate::traffic::*;

#[test]
fn both_ends_count_and_the_owner_knows_the_depth() {
    let (mut owner, mut producer) = queue(&device());
    let mut other = consumer(&device(), owner.address(), 1);
    for len in [10, 20, LARGE, 40] {
        producer.enqueue_vectored(&[&pattern(0, len)], b"c", PATIENCE).unwrap();
    }
    let depth = |owner: &mut wharfage::QueChan| {
        owner.depth().map(|it| (it.items, it.bytes, it.unacknowledged)).unwrap()
    };
    assert_eq!(depth(&mut owner), (4, LARGE + 74, 0));
    expect(&mut owner, 0, 10);
    other.peek(PATIENCE).unwrap();
    assert_eq!(depth(&mut owner), (2, LARGE + 42, 1));
    expect(&mut other, 0, 20);
    eventually("the acknowledgement arrives", || depth(&mut owner).2 == 0);
    let count = fill(&mut producer, 500);
    let [owner_stats, sent, taken] = [&mut owner, &mut producer, &mut other].map(|end| end.stats());
    assert_eq!((owner_stats.dequeued, owner_stats.forwarded, owner_stats.producers), (1, 1, 1));
    assert_eq!((sent.enqueued, sent.full, taken.dequeued), (4 + count, 1, 1));
    assert_matches!(producer.depth(), Err(Error::Invalid(_)));
}

#[test]
fn timings_tell_the_peer_from_the_link() {
    let awkward = Awkward::new(0);
    let mut owner = listen(&Device::software().open().unwrap(), 1);
    let mut producer = attach(&awkward.device, owner.address());
    producer.enqueue(b"untimed").unwrap();
    assert_eq!(producer.stats().enqueue_time, Default::default());
    [&mut owner, &mut producer].into_iter().for_each(|end| end.set_timing(true));
    awkward.pause(true);
    producer.enqueue_timeout(b"held up", MOMENT * 4).unwrap_err();
    awkward.pause(false);
    let first = producer.stats().enqueue_time;
    assert!(
        first.link > MOMENT * 2 && first.own > Duration::ZERO && first.peer < first.link,
        "{first:?}"
    );
    let count = fill(&mut producer, 500);
    let second = producer.stats().enqueue_time;
    assert!(second.peer >= first.peer + MOMENT && second.link == first.link, "{second:?}");
    (0..count + 2).for_each(|_| drop(take(&mut owner)));
    owner.dequeue_timeout(MOMENT * 2).unwrap_err();
    assert!(owner.stats().dequeue_time.peer >= MOMENT);
}

#[test]
fn slow_enqueues_give_one_warning() {
    alone(|| {
        let log = tempfile::NamedTempFile::new().unwrap();
        tracing_subscriber::fmt().with_writer(Arc::new(log.reopen().unwrap())).init();
        let warnings =
            || std::fs::read_to_string(log.path()).unwrap().matches("a slow enqueue").count();
        let (_owner, mut producer) = queue(&device());
        producer.warn_if_slower_than(PATIENCE);
        fill(&mut producer, 500);
        assert_eq!(warnings(), 0);
        producer.warn_if_slower_than(MOMENT / 2);
        (0..3).for_each(|_| {
            assert_matches!(producer.push_timeout(&[0; 500], MOMENT), Err(Error::TimedOut))
        });
        assert_eq!(warnings(), 1);
    });
}
