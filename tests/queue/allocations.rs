//! The hot paths allocate nothing per message.

use std::sync::atomic::Ordering::Relaxed;

use wharfage::urma::{Request, Status};
use wharfage::{QueChan, Wait};

use crate::counting::ALLOCATIONS;
use crate::support::*;
use crate::traffic::*;

/// Counts every thread. A background thread's timer may allocate, so a few are let pass.
#[track_caller]
fn assert_none_per_round(rounds: usize, mut round: impl FnMut()) {
    let start = ALLOCATIONS.load(Relaxed);
    drop(std::hint::black_box(Box::new(0)));
    assert!(ALLOCATIONS.load(Relaxed) > start, "the allocator does not count");
    (0..rounds / 10).for_each(|_| round());
    let before = ALLOCATIONS.load(Relaxed);
    (0..rounds).for_each(|_| round());
    let made = ALLOCATIONS.load(Relaxed) - before;
    assert!(made < rounds / 1000, "{made} allocations in {rounds} rounds");
}

#[test]
fn enqueue_and_dequeue() {
    alone(|| {
        let mut owner = QueChan::listen(&device().open().unwrap(), &unique_name()).unwrap();
        let mut producer = attach(&device(), owner.address());
        assert_none_per_round(200_000, || {
            producer.push(&[1; 64]).unwrap();
            producer.reserve(300, Wait::Forever).unwrap().commit().unwrap();
            let mut batch = producer.batch().unwrap();
            (0..4).for_each(|_| batch.push(&[2; 8]).unwrap());
            batch.commit().unwrap();
            assert_eq!(owner.dequeue().unwrap().unwrap().len(), 64);
            let mut left = 5;
            while left > 0 {
                left -= owner.dequeue_batch(left, PATIENCE, |_| ()).unwrap().unwrap();
            }
        });
    });
}

#[test]
fn large_items() {
    alone(|| {
        let ((mut owner, mut producer), item) = (queue(&device()), pattern(0, LARGE));
        assert_none_per_round(50_000, || {
            producer.push(&item).unwrap();
            assert_eq!(owner.dequeue().unwrap().unwrap().len(), LARGE);
        });
    });
}

#[test]
fn post_and_poll() {
    alone(|| {
        let Pair { mut near, mut far, target, remote } = Pair::new(&device());
        let local = near.segment.clone();
        assert_none_per_round(100_000, || {
            far.post_recv(0);
            let requests = [
                Request::write(&target, b"inline", &remote, 0).unsignalled(),
                Request::read(&target, local.range(0..64), &remote, 0),
                Request::send(&target, near.pool.take().unwrap()),
            ];
            requests.into_iter().for_each(|request| near.jetty.post(request).unwrap());
            let statuses = [far.received(), near.sent(), near.sent()].map(|done| done.status);
            assert_eq!(statuses, [Status::SUCCESS; 3]);
        });
    });
}
