//! Nothing is lost or reordered, whoever is away and whatever the device does.

use std::assert_matches;

use crate::support::*;
use crate::traffic::*;

#[test]
fn mixed_streams_from_one_producer_and_from_two() {
    Stream::run(&[Stream { seed: 1, count: 100_000 }], &device());
    Stream::run(&[2, 3].map(|seed| Stream { seed, count: 50_000 }), &device());
}

#[test]
fn mixed_streams_on_awkward_devices() {
    on_each_device(|device| {
        Stream::run(&[Stream { seed: 4, count: 3000 }], device);
        Stream::run(&[5, 6].map(|seed| Stream { seed, count: 1500 }), device);
    });
}

#[test]
fn mixed_streams_among_rare_errors() {
    with_errors(100, |device, seed| {
        Stream::run(&[seed, seed + 9].map(|seed| Stream { seed, count: 1000 }), device);
    });
}

#[test]
fn a_mixed_stream_among_frequent_errors() {
    with_errors(5, |device, seed| Stream::run(&[Stream { seed, count: 600 }], device));
}

#[test]
fn a_mixed_stream_from_another_process() {
    let stream = Stream { seed: 7, count: 100_000 };
    let mut peer = producer_process(|mut producer, _| stream.produce(&mut producer));
    let mut owner = owner_for(&mut peer);
    Stream::consume(&[stream], &mut owner);
    assert_matches!(take(&mut owner), Ok(None));
    peer.finish();
}

#[test]
fn an_item_needs_no_further_call_from_its_producer() {
    on_every_device(|device| {
        let (mut owner, mut producer) = queue(device);
        for (seed, len) in (0..12).zip([9, 900, LARGE].into_iter().cycle()) {
            put(&mut producer, &pattern(seed, len));
            if seed % 2 == 0 {
                expect(&mut owner, seed, len);
                continue;
            }
            // An owner that only polls gives the producer's agent no reason to look.
            eventually("the item arrives", || {
                owner.try_dequeue().is_ok_and(|item| *item.unwrap() == pattern(seed, len))
            });
        }
    });
}

const MIXED: [usize; 6] = [0, LARGE, 900, 3 << 20, 9, LARGE];

#[test]
fn a_producer_comes_and_goes_while_the_owner_makes_no_call() {
    on_every_device(|device| {
        let (mut owner, mut producer) = queue(device);
        let lens = MIXED.map(|len| len.min(100_000));
        (0..).zip(lens).for_each(|(seed, len)| put(&mut producer, &pattern(seed, len)));
        promptly(|| producer.finish(PATIENCE)).unwrap();
        drop(producer);
        (0..).zip(lens).for_each(|(seed, len)| expect(&mut owner, seed, len));
        assert_matches!(take(&mut owner), Ok(None));
    });
}

#[test]
fn items_outlive_a_process_that_exits_before_the_owner_makes_a_call() {
    let mut peer = producer_process(|mut producer, _| {
        (0..).zip(MIXED).for_each(|(seed, len)| put(&mut producer, &pattern(seed, len)));
        producer.close().unwrap();
    });
    let mut owner = owner_for(&mut peer);
    peer.finish();
    (0..).zip(MIXED).for_each(|(seed, len)| expect(&mut owner, seed, len));
    assert_matches!(take(&mut owner), Ok(None));
}

#[test]
fn a_busy_producer_does_not_starve_another() {
    let mut owner = listen(&device().open().unwrap(), 2);
    let [mut busy, mut quiet] = [(); 2].map(|()| attach(&device(), owner.address()));
    fill(&mut busy, 0);
    put(&mut quiet, b"");
    quiet.flush(PATIENCE).unwrap();
    let mut producers = (0..200).map(|_| owner.dequeue().unwrap().unwrap().producer());
    assert!(producers.any(|producer| producer == 1));
}

#[test]
fn a_device_that_fails_every_request_is_an_error_at_both_ends() {
    let awkward = Awkward::new(0);
    let (mut owner, mut producer) = queue(&awkward.device);
    awkward.fail_one_in(1);
    put(&mut producer, &pattern(0, LARGE));
    let error = promptly(|| producer.finish(PATIENCE)).unwrap_err();
    assert!(!matches!(error, wharfage::queue::Error::TimedOut));
    assert!(take(&mut owner).is_err());
}
