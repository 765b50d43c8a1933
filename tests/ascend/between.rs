//! Queues between devices: NPU 1 sends to NPU 0.

use std::assert_matches;

use wharfage::Wait;
use wharfage::ascend::*;

use crate::stand_in::*;
use crate::support::*;

fn export(items: usize) -> Result<ExportedQueue> {
    ExportedQueue::create(&device(), &group(), 1, &holding(items))
}

fn import(wait: impl Into<Wait>) -> Result<ImportedQueue> {
    ImportedQueue::import(&Device::open(1)?, &group(), 0, "test", wait)
}

/// Both ends, attached.
fn ends(items: usize) -> (ExportedQueue, ImportedQueue) {
    let (mut receiver, sender) = (export(items).unwrap(), import(Wait::No).unwrap());
    assert_matches!(receiver.dequeue(Wait::No), Err(Error::Empty));
    (receiver, sender)
}

fn item(byte: u8) -> Mbuf {
    Mbuf::from_slice(&group(), &[byte]).unwrap()
}

#[test]
fn either_end_may_come_first() {
    on_stand_in(|_| {
        assert_matches!(import(MOMENT), Err(Error::TimedOut));
        let mut receiver = None;
        let sender = woken_by(|| receiver = export(1).ok(), || import(PATIENCE));
        let (mut receiver, mut sender) = (receiver.unwrap(), sender.unwrap());
        let early = sender.enqueue(item(1), Wait::No).unwrap_err();
        assert_matches!(early.error, Error::Full);
        let send = || sender.enqueue(early.returned.unwrap(), PATIENCE).unwrap();
        assert_eq!(*woken_by(send, || receiver.dequeue(PATIENCE)).unwrap(), [1]);
        drop((sender, receiver));

        let mut receiver = export(1).unwrap();
        let send = || import(Wait::No).unwrap().enqueue(item(2), PATIENCE).unwrap();
        assert_eq!(*woken_by(send, || receiver.dequeue(PATIENCE)).unwrap(), [2]);
    });
}

#[test]
fn an_mbuf_is_returned_only_if_the_driver_surely_did_not_keep_it() {
    on_stand_in(|machine| {
        let (mut receiver, mut sender) = ends(8);
        for (code, is_returned) in [(76, true), (89, true), (96, true), (97, false), (13, false)] {
            machine.fail("halQueueEnQueue", 0, code);
            let refused = sender.enqueue(item(code as u8), Wait::No).unwrap_err();
            assert_eq!(refused.returned.is_some(), is_returned, "code {code}");
        }
        [97, 13].iter().for_each(|&byte| assert_eq!(*receiver.dequeue(Wait::No).unwrap(), [byte]));
        let mut chain = item(1);
        chain.append(item(2)).unwrap();
        let refused = sender.enqueue(chain, Wait::No);
        assert_matches!(refused, Err(Refused { error: Error::Unsupported(_), returned: Some(_) }));
        drop(receiver);
        let refused = sender.enqueue(item(3), PATIENCE);
        assert_matches!(
            refused,
            Err(Refused { error: Error::Call { code: 96, .. }, returned: Some(_) })
        );
    });
}

#[test]
fn dropping_the_sender_waits_for_its_items_to_be_sent() {
    on_stand_in(|_| {
        let (mut receiver, mut sender) = ends(1);
        (0..3).for_each(|byte| sender.enqueue(item(byte), Wait::No).unwrap());
        assert_matches!(sender.flush(MOMENT), Err(Error::TimedOut));
        let receive =
            || (0..3).for_each(|it| assert_eq!(*receiver.dequeue(PATIENCE).unwrap(), [it]));
        woken_by(receive, || drop(sender));
    });
}

#[test]
fn importing_again_and_again_does_not_use_up_the_event_groups() {
    on_stand_in(|_| {
        let _open = Device::open(1).unwrap();
        (0..40).for_each(|_| drop(ends(1)));
    });
}

#[test]
fn other_links_and_long_names_are_refused_at_once() {
    on_stand_in(|machine| {
        let named = |len| QueueOptions::new(&"x".repeat(len));
        ExportedQueue::create(&device(), &group(), 1, &named(64)).unwrap();
        assert_matches!(
            ExportedQueue::create(&device(), &group(), 1, &named(65)),
            Err(Error::Limit { .. })
        );
        machine.set("link", 0);
        assert_matches!(export(1), Err(Error::Unsupported(_)));
        assert_matches!(import(Wait::Forever), Err(Error::Unsupported(_)));
    });
}
