//! The control socket by TCP: keys, shared ports, and silence.

use std::assert_matches;
use std::time::Duration;

use wharfage::queue::{AttachOptions, Error, QueueOptions};
use wharfage::urma::{Context, Device};
use wharfage::{Pollable, QueChan, Wait};

use crate::support::*;
use crate::traffic::*;

pub fn context(key: &[u8]) -> Context {
    on_loopback(&Device::software(), key)
}

#[test]
fn mixed_streams_cross_tcp() {
    Transport::Tcp.run(|| Stream::run(&[1, 2].map(|seed| Stream { seed, count: 5000 }), &device()));
}

#[test]
fn queues_share_a_port_and_are_told_apart_by_name() {
    let key = random_key();
    let (here, there) = (context(&key), context(&key));
    let mut first = QueChan::listen(&here, "127.0.0.1:0/first").unwrap();
    let (taken, address) = (first.address().to_owned(), first.address().replace("first", "second"));
    assert_matches!(QueChan::listen(&here, &taken), Err(Error::NameTaken(_)));
    assert_matches!(QueChan::listen(&there, &address), Err(Error::Unreachable(_)));
    for wait in [Wait::No, Wait::For(MOMENT * 10)] {
        assert_matches!(QueChan::attach(&there, &address, wait), Err(Error::NotFound(it)) if it == address);
    }
    let mut second = None;
    let listen = || second = Some(QueChan::listen(&here, &address).unwrap());
    let mut producer = woken_by(listen, || QueChan::attach(&there, &address, PATIENCE)).unwrap();
    producer.enqueue(&pattern(1, LARGE)).unwrap();
    assert_matches!(first.try_dequeue(), Err(Error::Empty));
    drop(first);
    assert_matches!(QueChan::attach(&there, &taken, Wait::No), Err(Error::NotFound(_)));
    expect(second.as_mut().unwrap(), 1, LARGE);
}

#[test]
fn another_key_or_no_network_is_a_clear_error() {
    let mut owner = QueChan::listen(&context(&random_key()), "127.0.0.1:0/keyed").unwrap();
    let stranger = promptly(|| QueChan::attach(&context(&random_key()), owner.address(), PATIENCE));
    assert_matches!(stranger, Err(Error::Unreachable(why)) if why.to_string().contains("another key"));
    assert_eq!(owner.stats().producers, 0);
    let offline = Device::software().open_on(None).unwrap();
    for result in [
        QueChan::listen(&offline, "127.0.0.1:0/x"),
        QueChan::attach(&offline, owner.address(), PATIENCE),
    ] {
        assert_matches!(result, Err(Error::Invalid(why)) if why.contains("WHARFAGE_KEY"));
    }
}

#[test]
fn heartbeats_keep_an_idle_link_and_silence_ends_it_at_both_ends() {
    let (key, timeout) = (random_key(), Duration::from_secs(2));
    let options = QueueOptions::default().producers(2).peer_timeout(timeout);
    let mut owner = QueChan::listen_with(&context(&key), "127.0.0.1:0/beats", &options).unwrap();
    // This one is more patient than the owner, and must keep the owner's pace all the same.
    let mut bystander = QueChan::attach(&context(&key), owner.address(), PATIENCE).unwrap();
    let (relay, options) =
        (Relay::to(owner.address()), AttachOptions::default().peer_timeout(timeout));
    let mut producer =
        QueChan::attach_with(&context(&key), &relay.address, &options, PATIENCE).unwrap();
    assert_matches!(owner.dequeue_timeout(timeout * 5 / 4), Err(Error::TimedOut));
    relay.cut();
    assert_matches!(take(&mut owner), Err(Error::ProducerLost));
    eventually("the producer notices", || matches!(producer.try_push(b""), Err(Error::PeerLost)));
    put(&mut bystander, &pattern(1, 9));
    expect(&mut owner, 1, 9);
}

#[test]
fn a_consumer_gets_what_landed_before_its_owner_was_lost_and_nothing_after() {
    for is_late in [false, true] {
        let (key, awkward) = (random_key(), Awkward::new(0));
        let here = on_loopback(&awkward.device, &key);
        let mut owner = QueChan::listen(&here, "127.0.0.1:0/late").unwrap();
        let mut producer = QueChan::attach(&context(&key), owner.address(), PATIENCE).unwrap();
        let (relay, options) = (Relay::to(owner.address()), AttachOptions::default().consumer());
        let mut consumer =
            QueChan::attach_with(&context(&key), &relay.address, &options, PATIENCE).unwrap();
        // Its request then stands between calls.
        consumer.wake_fd().unwrap();
        assert_matches!(consumer.try_dequeue(), Err(Error::Empty));

        awkward.pause(true);
        producer.push(&pattern(1, 9)).unwrap();
        eventually("the item is on its way", || owner.stats().forwarded == 1);
        if !is_late {
            awkward.land_all();
        }
        relay.hang_up_on_caller();
        if !is_late {
            expect(&mut consumer, 1, 9);
        }
        assert_matches!(take(&mut consumer), Err(Error::PeerLost));
        awkward.land_all();
        assert_matches!(consumer.try_dequeue(), Err(Error::PeerLost));
        assert_matches!(take(&mut consumer), Err(Error::PeerLost));
    }
}

#[test]
fn an_owner_gets_what_landed_before_its_producer_was_lost_and_nothing_after() {
    let (key, awkward) = (random_key(), Awkward::new(0));
    let mut owner = QueChan::listen(&context(&key), "127.0.0.1:0/late").unwrap();
    let (relay, there) = (Relay::to(owner.address()), on_loopback(&awkward.device, &key));
    let mut producer = QueChan::attach(&there, &relay.address, PATIENCE).unwrap();
    producer.enqueue_timeout(&pattern(1, 9), PATIENCE).unwrap();
    awkward.pause(true);
    producer.push(b"late").unwrap();
    relay.hang_up_on_listener();
    expect(&mut owner, 1, 9);
    assert_matches!(take(&mut owner), Err(Error::ProducerLost));
    awkward.land_all();
    assert_matches!(owner.try_dequeue(), Ok(None));
}
