//! Queues and tagged endpoints.

use std::assert_matches;

use wharfage::queue::{Error, QueueOptions};
use wharfage::tagged::{Endpoint, EndpointOptions, Filter, Peer, Report};
use wharfage::{Context, QueChan, Wait};

use crate::support::{
    PATIENCE, Resources, allow_descriptors, allow_many_descriptors, alone, on_each_transport,
    pattern,
};
use crate::{assert_says, fresh_name};

fn queue(capacity: usize) -> (QueChan, QueChan) {
    let (context, options) = (Context::open().unwrap(), QueueOptions::default().capacity(capacity));
    let owner = QueChan::listen_with(&context, &fresh_name(), &options).unwrap();
    let producer = QueChan::attach(&context, owner.address(), PATIENCE).unwrap();
    (owner, producer)
}

/// A sender, its peer, and that peer's endpoint, which comes last so as to be dropped first.
fn endpoints() -> (Endpoint, Peer, Endpoint) {
    let (context, options) = (Context::open().unwrap(), EndpointOptions::default().capacity(16384));
    let receiver = Endpoint::listen_with(&context, &fresh_name(), &options).unwrap();
    let mut sender = Endpoint::listen(&context, &fresh_name()).unwrap();
    let peer = sender.peer(receiver.address()).unwrap();
    sender.connect(peer, PATIENCE).unwrap();
    (sender, peer, receiver)
}

/// Runs `work` under a login shell's usual limit. The caller must be [`alone`].
#[track_caller]
fn with_few_descriptors<T>(work: impl FnOnce() -> T) -> T {
    let before = Resources::now();
    allow_descriptors(1024);
    let result = work();
    allow_many_descriptors();
    let taken = Resources::now().since(&before).descriptors.len();
    assert!(taken <= 64, "it took {taken} descriptors");
    result
}

#[test]
fn a_producer_has_65536_receipts_to_take() {
    let (_owner, mut producer) = queue(1 << 20);
    (0..65_536).for_each(|_| producer.submit(Vec::<u8>::new(), PATIENCE).unwrap());
    assert_says(producer.submit(vec![1], PATIENCE), "65,536 receipts");
    producer.receipt(PATIENCE).unwrap().unwrap().result.unwrap();
    producer.submit(vec![1], PATIENCE).unwrap();
}

#[test]
fn a_producer_has_64_mib_of_large_items_queued() {
    let (_owner, mut producer) = queue(4096);
    let item = vec![0; 32 << 20];
    (0..2).for_each(|_| producer.enqueue_timeout(&item, PATIENCE).unwrap());
    assert_matches!(producer.try_push(&item[..2048]), Err(Error::Full));
}

#[test]
#[ignore = "needs `ulimit -Hn` to be 16384 or more"]
fn a_queue_takes_1024_producers_between_looks_and_4096_in_all() {
    alone(|| {
        allow_many_descriptors();
        let (context, options) = (Context::open().unwrap(), QueueOptions::default().capacity(4096));
        let mut owner = QueChan::listen_with(&context, &fresh_name(), &options).unwrap();
        let address = owner.address().to_owned();
        let leave_an_item = || {
            let mut producer = QueChan::attach(&context, &address, PATIENCE)?;
            producer.push(b"item").and_then(|()| producer.close())
        };
        for looks in 1..=4 {
            (0..1024).for_each(|_| leave_an_item().unwrap());
            assert_says(leave_an_item(), "1024 peers are waiting");
            assert_eq!(owner.depth().unwrap().items, looks * 1024);
        }
        assert_says(leave_an_item(), "4096 producers");
    });
}

#[test]
fn an_endpoints_lanes_have_4_kib_to_1_gib() {
    let context = Context::open().unwrap();
    let listen = |bytes| {
        Endpoint::listen_with(&context, &fresh_name(), &EndpointOptions::default().capacity(bytes))
    };
    for (within, beyond) in [(4096, 4095), (1 << 30, (1 << 30) + 1)] {
        listen(within).unwrap();
        assert_says(listen(beyond), "from 4 KiB to 1 GiB");
    }
}

#[test]
fn a_sender_has_32_copies_of_large_messages_unmatched() {
    let ((mut sender, peer, mut receiver), large) = (endpoints(), [0; 8192]);
    (0..32).for_each(|_| sender.send(peer, &large, PATIENCE).unwrap());
    assert_matches!(sender.send(peer, &large, Wait::No), Err(Error::Full));
    receiver.discard(Filter::untagged(), PATIENCE).unwrap();
    sender.send(peer, &large, PATIENCE).unwrap();
}

#[test]
fn a_sender_has_1024_messages_unmatched_in_few_descriptors() {
    on_each_transport(|_| {
        alone(|| {
            let (mut sender, peer, mut receiver) = endpoints();
            let message = |tag| pattern(tag, (1 << (tag % 18)) + 1);
            with_few_descriptors(|| {
                for tag in 0..1024 {
                    let report = Report::on_failure(tag).when_matched();
                    sender.post_send(peer.tag(tag), message(tag), report).unwrap();
                    assert_matches!(sender.poll(), None);
                    receiver.peek(tag, PATIENCE).unwrap();
                }
            });
            assert_matches!(sender.send(peer, &[0; 8192], Wait::No), Err(Error::Full));
            for tag in (0..1024).rev() {
                assert!(receiver.recv_with(tag, PATIENCE, |_, it| it == message(tag)).unwrap());
            }
            sender.flush(PATIENCE).unwrap();
        })
    });
}

#[test]
fn large_messages_and_items_that_are_kept_take_few_descriptors() {
    on_each_transport(|_| {
        alone(|| {
            let (mut sender, peer, mut receiver) = endpoints();
            let (mut owner, mut producer) = queue(4096);
            let pass = |seed| {
                sender.send(peer, &pattern(seed, 8192), PATIENCE).unwrap();
                producer.push(&pattern(seed, 8192)).unwrap();
                let item = owner.dequeue_timeout(PATIENCE).unwrap().unwrap().into_owned();
                [item.payload, receiver.recv_owned(Filter::untagged(), PATIENCE).unwrap().1]
            };
            let kept = with_few_descriptors(|| Vec::from_iter((0..600).map(pass)));
            for (seed, parts) in (0..).zip(kept) {
                assert!(parts.iter().all(|part| **part == pattern(seed, 8192)));
            }
        })
    });
}
