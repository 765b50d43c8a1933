//! Changes to a running port: a frame gets the old verdict or the new, and a refusal changes nothing.

use wharfage::packet::{Action, Error, FlowPipe, Match, RxQueue};

use crate::open;
use crate::packet_support::{queues, udp4};
use crate::stand_in::{DRIVER, ENTRY_STATUS, Fate, Sdk};
use crate::sweep::eventually;

fn count(sdk: &Sdk, kind: &str) -> usize {
    sdk.live().iter().filter(|live| *live == kind).count()
}

#[test]
fn no_change_shows_a_third_verdict() {
    let sdk = Sdk::take();
    let port = open();
    let (queues, mut root, frame) = (queues(&port, 3), FlowPipe::root(&port), udp4(1, 53));
    let mut old = Fate::Kernel;
    for (queue, new) in queues.iter().zip((0..).map(Fate::Queue)) {
        let fates = sdk.fates_during(&frame, || root.set_miss(Action::queue(queue)).unwrap());
        assert_eq!(fates, [old, new]);
        assert_eq!(sdk.inject(&frame), new);
        old = new;
    }
    assert_eq!(root.miss_counters().unwrap().frames, 3);

    let mut inner = FlowPipe::new(&port).unwrap();
    inner.set_miss(Action::Drop).unwrap();
    let fates = sdk.fates_during(&frame, || {
        let last = root.add(7, Match::any().dst_port(53), Action::pipe(&inner)).unwrap();
        drop(inner);
        let first = root.add(0, Match::udp4(), Action::queue(&queues[0])).unwrap();
        root.remove(last).unwrap();
        root.remove(first).unwrap();
    });
    assert_eq!(fates, [old, Fate::Dropped, Fate::Queue(0), old]);
}

#[test]
fn a_rule_that_the_nic_refuses_in_part_is_an_error_and_leaves_no_trace() {
    for accepted in 0..4 {
        let sdk = Sdk::take();
        let port = open();
        let (mut root, rule) = (FlowPipe::root(&port), Match::any().dst_port(53));
        sdk.fail(ENTRY_STATUS, accepted, 1, DRIVER);
        let error = root.add(0, rule, Action::Drop).unwrap_err();
        assert!(error.to_string().contains("refused an entry"), "{error}");
        assert_eq!(sdk.inject(&udp4(1, 53)), Fate::Kernel);
        root.add(0, rule, Action::Drop).unwrap();
        assert_eq!(sdk.inject(&udp4(1, 53)), Fate::Dropped);
    }
}

#[test]
fn a_rule_that_will_not_go_stays_whole_and_keeps_its_count() {
    for (fault, removed) in [ENTRY_STATUS, "doca_flow_pipe_remove_entry"].into_iter().zip([2, 3]) {
        let sdk = Sdk::take();
        let port = open();
        let mut root = FlowPipe::root(&port);
        let rule = root.add(0, Match::any().dst_port(53), Action::Drop).unwrap();
        sdk.inject(&udp4(1, 53));
        sdk.fail(fault, removed, 1, DRIVER);
        assert!(matches!(root.remove(rule), Err(Error::Call { .. })));
        assert_eq!(sdk.inject(&udp4(1, 53)), Fate::Dropped);
        assert_eq!(root.remove(rule).unwrap().frames, 2);
        assert_eq!(sdk.inject(&udp4(1, 53)), Fate::Kernel);
    }
}

#[test]
fn a_miss_action_that_fails_leaves_the_old_one() {
    for step in 0..2 {
        let sdk = Sdk::take();
        let port = open();
        let mut root = FlowPipe::root(&port);
        sdk.fail(ENTRY_STATUS, step, 1, DRIVER);
        let fates = sdk.fates_during(&udp4(1, 2), || assert!(root.set_miss(Action::Drop).is_err()));
        assert_eq!(fates, [Fate::Kernel]);
        root.set_miss(Action::Drop).unwrap();
        assert_eq!(sdk.inject(&udp4(1, 2)), Fate::Dropped);
    }
}

#[test]
fn a_rule_that_could_not_be_processed_does_not_turn_up_later() {
    for failures in [3, 6] {
        let sdk = Sdk::take();
        let port = open();
        let mut root = FlowPipe::root(&port);
        sdk.fail("doca_flow_entries_process", 0, failures, DRIVER);
        assert!(root.add(0, Match::udp4(), Action::Drop).is_err());
        root.add(1, Match::tcp4(), Action::Drop).unwrap();
        assert_eq!(sdk.inject(&udp4(1, 2)), Fate::Kernel);
    }
}

#[test]
fn what_nothing_leads_to_is_freed_and_its_frames_stay_counted() {
    let sdk = Sdk::take();
    let port = open();
    let mut root = FlowPipe::root(&port);
    let at_rest = [count(&sdk, "Pipe"), count(&sdk, "Entry")];
    let (queues, mut inner) = (queues(&port, 2), FlowPipe::new(&port).unwrap());
    inner.set_miss(Action::rss(&queues)).unwrap();
    let pipes = count(&sdk, "Pipe");
    inner.add(0, Match::tcp4(), Action::rss(&queues)).unwrap();
    assert_eq!(count(&sdk, "Pipe"), pipes, "equal actions share their pipes");
    let rule = root.add(0, Match::udp4(), Action::pipe(&inner)).unwrap();
    drop((queues, inner));
    assert!((0..10).all(|port| matches!(sdk.inject(&udp4(port, 2)), Fate::Queue(_))));

    root.remove(rule).unwrap();
    eventually("the queues are freed", || port.stats().is_ok() && count(&sdk, "Rxq") == 0);
    assert_eq!([count(&sdk, "Pipe"), count(&sdk, "Entry")], at_rest);
    let stats = port.stats().unwrap();
    assert_eq!((stats.frames, stats.dropped.queue_closed), (10, 10));

    drop(RxQueue::new(&port).unwrap());
    assert_eq!(count(&sdk, "Rxq"), 0);
}
