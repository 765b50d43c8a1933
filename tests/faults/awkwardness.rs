//! The awkward device does expose code that assumes more than URMA promises.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use wharfage::urma::*;

use crate::support::*;

#[test]
fn reusing_a_source_before_its_completion_sends_the_wrong_bytes() {
    let awkward = Awkward::new(0);
    let Pair { mut near, far, target, remote } = Pair::new(&awkward.device);
    let local = near.segment.clone();
    awkward.pause(true);
    local.write(0, b"meant").unwrap();
    near.jetty.post(Request::write(&target, local.range(0..5), &remote, 0)).unwrap();
    local.write(0, b"later").unwrap();
    awkward.pause(false);
    eventually("it lands with no further call", || far.bytes(0, 5) == b"later");
}

#[test]
fn a_flag_that_is_not_strongly_ordered_overtakes_its_body() {
    let awkward = Awkward::new(0);
    let Pair { mut near, far, target, remote } = Pair::new(&awkward.device);
    let mut is_overtaken = |order| {
        awkward.pause(true);
        near.jetty.post(Request::write(&target, b"first", &remote, 0)).unwrap();
        near.jetty.post(Request::write(&target, b"later", &remote, 0).order(order)).unwrap();
        awkward.pause(false);
        assert_eq!([near.sent().status, near.sent().status], [Status::SUCCESS; 2]);
        far.bytes(0, 5) == b"first"
    };
    assert!((0..100).any(|_| is_overtaken(Order::Relaxed)));
    assert!(!(0..100).any(|_| is_overtaken(Order::Strong)));
}

#[test]
fn a_write_that_is_not_fenced_overtakes_a_read() {
    let awkward = Awkward::new(0);
    let Pair { mut near, far, target, remote } = Pair::new(&awkward.device);
    let mut is_overtaken = |fenced: bool| {
        far.segment.write(0, &[0]).unwrap();
        awkward.pause(true);
        near.jetty.post(Request::read(&target, near.buffer(0, 1), &remote, 0)).unwrap();
        let write = Request::write(&target, &[1], &remote, 0);
        near.jetty.post(if fenced { write.fenced() } else { write }).unwrap();
        awkward.pause(false);
        [near.sent(), near.sent()][0].buffers[0][..] == [1]
    };
    assert!((0..100).any(|_| is_overtaken(false)));
    assert!(!(0..100).any(|_| is_overtaken(true)));
}

#[test]
fn a_failed_write_may_have_landed_in_any_part_but_a_word_never_tears() {
    let awkward = Awkward::new(0);
    let Pair { mut near, far, target, remote } = Pair::new(&awkward.device);
    let (mut ends, word) = (std::collections::BTreeSet::new(), far.segment.atomic(0).unwrap());
    awkward.fail_one_in(1);
    near.segment.write(0, &[0xff; 64]).unwrap();
    let local = near.segment.clone();
    for _ in 0..200 {
        far.segment.write(64, &[0; 64]).unwrap();
        word.store(0, Relaxed);
        for (len, offset) in [(64, 64), (8, 0)] {
            let write = Request::write(&target, local.range(0..len), &remote, offset);
            assert_ne!(near.complete(write).status, Status::SUCCESS);
        }
        ends.insert((far.bytes(64, 1), far.bytes(127, 1)));
        assert!([0, u64::MAX].contains(&word.load(Acquire)));
    }
    assert_eq!(ends.len(), 4, "neither end, either end alone, and both");
}
