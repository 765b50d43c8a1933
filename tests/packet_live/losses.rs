//! Every frame that is sent is delivered, or counted under its cause.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use wharfage::packet::{Action, Backend, Error, FlowPipe, Match, RxQueue};

use crate::frames::udp_frame;
use crate::lab::{Lab, NEAR, eventually, shell};
use crate::packet_support::{catch_all, udp4};
use crate::{near, on_both, queue_for, receive, settled};

on_both!(
    a_full_queue_drops_and_spares_the_others,
    under_overload_sent_is_delivered_plus_dropped,
    frames_longer_than_a_slot_are_counted,
    a_dropped_queues_frames_are_counted,
    stopping_delivers_what_has_arrived,
    changing_rules_under_traffic_loses_count_of_nothing,
    a_link_can_go_down_and_come_back,
    a_vanished_interface_is_an_error_after_its_frames,
);

fn count_to_end(queue: &mut RxQueue) -> u64 {
    std::iter::from_fn(|| Some(queue.recv().unwrap()?.len() as u64)).sum()
}

fn a_full_queue_drops_and_spares_the_others(backend: Backend) {
    let lab = Lab::new();
    let (port, wire) = (near(backend).depth(64).open().unwrap(), lab.wire());
    let [mut idle, mut served] = [1, 2].map(|to| queue_for(&port, Match::udp4().dst_port(to)));
    for serial in 0..100 {
        wire.send_all([udp4(serial, 1), udp4(serial, 2)]);
        assert_eq!(receive(&mut served, 1), [udp4(serial, 2)]);
    }
    let stats = settled(&port, 200);
    assert_eq!((stats.waiting, stats.dropped.queue_full, stats.dropped.total()), (64, 36, 36));
    assert!(receive(&mut idle, 64).into_iter().eq((0..64).map(|serial| udp4(serial, 1))));
}

fn under_overload_sent_is_delivered_plus_dropped(backend: Backend) {
    let lab = Lab::new();
    // The port's thread inherits this thread's CPU, and cannot run while this one sends at a
    // real-time priority. So the ring must overflow.
    crate::stay_on_one_cpu();
    let (port, wire) = (near(backend).depth(64).open().unwrap(), lab.wire());
    let (mut queue, frame, mut sent) = (catch_all(&port), udp_frame(&[], 1500), 0);
    let mut delivered = 0;
    for _ in 0..5 {
        crate::ahead_of_others(|| wire.send_all(std::iter::repeat_n(&frame, 4000)));
        sent += 4000;
        settled(&port, sent);
        delivered += queue.recv().unwrap().unwrap().len() as u64;
    }
    port.stop();
    delivered += count_to_end(&mut queue);
    let stats = port.stats().unwrap();
    assert_eq!((stats.delivered, delivered + stats.dropped.total()), (delivered, sent as u64));
    assert_eq!(stats.dropped.ring_full + stats.dropped.queue_full, stats.dropped.total());
    assert!(stats.dropped.ring_full > 0 && delivered > 0, "{stats:?}");
}

fn frames_longer_than_a_slot_are_counted(backend: Backend) {
    for (mtu, slot_size) in [(1500, 1000), (9000, 1000), (9000, 5000)] {
        let lab = Lab::with(&format!("mtu {mtu}"));
        let port = near(backend).slot_size(slot_size).depth(64).open().unwrap();
        let mut queue = queue_for(&port, Match::udp4());
        let unclaimed = crate::packet_support::ethernet(&[], 0x0806, &vec![0; mtu]);
        lab.wire().send_all([udp_frame(&[], slot_size + 1), unclaimed, udp_frame(&[], slot_size)]);
        assert!(receive(&mut queue, 1) == [udp_frame(&[], slot_size)]);
        let stats = settled(&port, 3);
        assert_eq!((stats.dropped.too_long, stats.passed), (1, 1));
    }
}

fn a_dropped_queues_frames_are_counted(backend: Backend) {
    let lab = Lab::new();
    let port = near(backend).open().unwrap();
    drop(catch_all(&port));
    lab.wire().send(&udp4(1, 2));
    assert_eq!(settled(&port, 1).dropped.queue_closed, 1);
}

/// Runs `work` while frames pour in, and returns how many were sent.
fn during_traffic(lab: &Lab, work: impl FnOnce()) -> usize {
    let (wire, frame, is_done) = (lab.wire(), udp4(1, 2), AtomicBool::new(false));
    let sends = || std::iter::repeat_with(|| wire.send(&frame));
    thread::scope(|scope| {
        let sender = scope.spawn(|| sends().take_while(|()| !is_done.load(Relaxed)).count() + 1);
        let done = std::mem::DropGuard::new(&is_done, |it| it.store(true, Relaxed));
        work();
        drop(done);
        sender.join().unwrap()
    })
}

fn stopping_delivers_what_has_arrived(backend: Backend) {
    let lab = Lab::new();
    let port = near(backend).open().unwrap();
    let mut queue = catch_all(&port);
    // Closing a wire takes long enough for the frames to be steered before the stop.
    let wire = lab.wire();
    wire.send_all(std::iter::repeat_n(udp4(1, 2), 100));
    port.stop();
    assert_eq!(count_to_end(&mut queue), 100);

    // The first port still exists, but has let go of the interface.
    let busy = near(backend).open().unwrap();
    let mut queue = catch_all(&busy);
    during_traffic(&lab, || {
        receive(&mut queue, 1000);
        busy.stop();
        let at_stop = busy.stats().unwrap();
        assert_eq!(count_to_end(&mut queue), at_stop.waiting);
        assert_eq!(busy.stats().unwrap().frames, at_stop.frames);
        let unmatched = if backend == Backend::Socket { at_stop.dropped.ring_full } else { 0 };
        let matched = FlowPipe::root(&busy).miss_counters().unwrap().frames;
        assert_eq!(matched + unmatched, at_stop.frames);
    });
    settled(&port, 100);
}

fn changing_rules_under_traffic_loses_count_of_nothing(backend: Backend) {
    let lab = Lab::new();
    let port = near(backend).open().unwrap();
    let (mut queue, mut root) = (RxQueue::new(&port).unwrap(), FlowPipe::root(&port));
    let sent = during_traffic(&lab, || {
        // More often than XDP has steps.
        for round in 0..600 {
            let mut leaf = FlowPipe::new(&port).unwrap();
            leaf.add(0, Match::udp4().dst_port(2), Action::queue(&queue)).unwrap();
            let rule = root.add(0, Match::udp4(), Action::pipe(&leaf)).unwrap();
            if round % 100 == 0 {
                eventually("a match", || (root.counters(rule).unwrap().frames > 0).then_some(()));
            }
            queue.try_recv().unwrap();
            root.remove(rule).unwrap();
            if round % 100 == 0 {
                let passed = || port.stats().unwrap().passed;
                let before = passed();
                eventually("a miss", || (passed() > before).then_some(()));
            }
        }
    });
    settled(&port, sent);
}

fn a_link_can_go_down_and_come_back(backend: Backend) {
    let lab = Lab::new();
    let (mut queue, wire) = (catch_all(&near(backend).open().unwrap()), lab.wire());
    for serial in 0..2 {
        shell(&format!("ip link set {NEAR} down"));
        assert!(queue.try_recv().unwrap().unwrap().is_empty());
        shell(&format!("ip link set {NEAR} up"));
        lab.wait_for_link();
        wire.send(&udp4(serial, 2));
        assert_eq!(receive(&mut queue, 1), [udp4(serial, 2)]);
    }
}

fn a_vanished_interface_is_an_error_after_its_frames(backend: Backend) {
    for removal in ["ip link del near", "ip link set near down; sleep 0.1; ip link del near"] {
        let lab = Lab::new();
        let port = near(backend).open().unwrap();
        let mut queue = catch_all(&port);
        lab.wire().send(&udp4(1, 2));
        shell(removal);
        assert_eq!(receive(&mut queue, 1), [udp4(1, 2)]);
        let end = queue.recv_timeout(crate::PATIENCE).map(drop);
        assert!(matches!(&end, Err(Error::InterfaceGone(name)) if name == NEAR), "{end:?}");
        settled(&port, 1);
    }
}
