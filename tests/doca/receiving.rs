//! Receiving on the CPU, and what is counted when that fails.

use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use wharfage::packet::{Action, FlowPipe, Port, RxQueue};

use crate::packet_support::{catch_all, ethernet, queues, udp4};
use crate::stand_in::{Fate, NIC, Sdk};
use crate::sweep::eventually;
use crate::{DEPTH, builder, open, receive};

fn now_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64
}

#[test]
fn frames_arrive_whole_and_in_order_over_many_laps_of_the_pool() {
    let sdk = Sdk::take();
    let port = builder(NIC).slot_size(9018).open().unwrap();
    let mut queue = catch_all(&port);
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        let frames = [0, 46, 1500, 9000, 9004].repeat(8).into_iter().map(|len| {
            let mut payload = vec![0; len];
            rng.fill(&mut payload);
            ethernet(&[], 0x88b5, &payload)
        });
        let frames: Vec<_> = frames.collect();
        assert!(frames.iter().all(|frame| sdk.inject(frame) == Fate::Queue(0)));
        let received = receive(&mut queue, frames.len()).unwrap();
        assert!(received.iter().map(|frame| &frame.data).eq(&frames));
    }
    assert_eq!(port.stats().unwrap().delivered, 1600);
}

#[test]
fn timestamps_count_from_the_epoch_even_if_the_nics_clock_does_not() {
    for is_free_running in [false, true] {
        let sdk = Sdk::take();
        if is_free_running {
            sdk.free_running_clock();
        }
        let port = open();
        let (mut queue, before) = (catch_all(&port), now_ns());
        sdk.inject(&udp4(1, 2));
        let arrived = now_ns();
        let timestamp = receive(&mut queue, 1).unwrap()[0].timestamp_ns;
        let latest = if is_free_running { now_ns() } else { arrived };
        assert!((before..=latest).contains(&timestamp));
    }
}

#[test]
fn an_idle_port_sleeps_until_the_nic_notifies() {
    let sdk = Sdk::take();
    let port = open();
    let mut queue = catch_all(&port);
    let sleeps =
        || sdk.calls().iter().filter(|call| call.ends_with("request_notification")).count();
    eventually("the thread sleeps", || sleeps() > 0);
    let (before, start) = (sleeps(), std::time::Instant::now());
    thread::sleep(Duration::from_millis(50));
    assert!(sleeps() - before <= 3 + start.elapsed().as_millis() as usize / 100);
    sdk.inject(&udp4(1, 2));
    receive(&mut queue, 1).unwrap();
}

#[test]
fn under_overload_every_frame_is_delivered_or_counted() {
    const SENT: u64 = 30_000;
    let sdk = Sdk::take();
    let port = open();
    let mut queues = queues(&port, 3);
    FlowPipe::root(&port).set_miss(Action::rss(&queues)).unwrap();
    let (mut refused, mut received) = (0, 0);
    for number in 0..SENT {
        refused += u64::from(sdk.inject(&udp4(number as u16, 2)) == Fate::NoRoom);
        if number % 1000 == 0 {
            received += queues[0].try_recv().unwrap().unwrap().len() as u64;
            let stats = port.stats().unwrap();
            assert_eq!((stats.frames, stats.dropped.ring_full), (number + 1, refused));
        }
    }
    eventually("the queues are empty", || {
        let burst = RxQueue::recv_any_timeout(&mut queues, Duration::ZERO).unwrap().unwrap();
        received += burst.len() as u64;
        port.stats().unwrap().waiting == 0
    });
    let stats = port.stats().unwrap();
    assert_eq!((stats.delivered, stats.dropped.ring_full), (received, refused));
    assert_eq!(received + stats.dropped.total(), SENT);
    assert!(stats.dropped.total() > 0);
}

#[test]
fn counters_that_lag_never_show_a_loss_that_was_none() {
    let sdk = Sdk::take();
    let port = open();
    let mut queue = catch_all(&port);
    sdk.hold_counters(true);
    for _ in 0..3 {
        (0..DEPTH).for_each(|_| assert_eq!(sdk.inject(&udp4(1, 2)), Fate::Queue(0)));
        receive(&mut queue, DEPTH).unwrap();
        assert_eq!(port.stats().unwrap().dropped.total(), 0);
        sdk.hold_counters(true);
    }
    let stats = port.stats().unwrap();
    assert_eq!((stats.frames, stats.dropped.total()), (3 * DEPTH as u64, 0));
}

#[test]
fn counts_after_a_stop_are_read_only_once_doca_has_fetched_them() {
    const FETCH_PERIOD: Duration = Duration::from_millis(100);
    let _sdk = Sdk::take();
    let readings: [fn(&Port); 2] = [
        |port| _ = port.stats().unwrap(),
        |port| _ = FlowPipe::root(port).miss_counters().unwrap(),
    ];
    for read in readings {
        let (port, before_stop) = (open(), Instant::now());
        port.stop();
        read(&port);
        assert!(before_stop.elapsed() > FETCH_PERIOD);
    }
}

#[test]
fn a_frame_that_the_nic_fails_is_counted_and_the_next_arrives() {
    let sdk = Sdk::take();
    let port = open();
    let mut queue = catch_all(&port);
    assert_eq!(sdk.inject(&ethernet(&[], 0x88b5, &[0; 3000])), Fate::TooLong);
    sdk.fail_next_completion();
    sdk.inject(&udp4(1, 1));
    sdk.inject(&udp4(2, 2));
    assert_eq!(receive(&mut queue, 1).unwrap()[0].data, udp4(2, 2));
    let stats = port.stats().unwrap();
    assert_eq!((stats.frames, stats.dropped.failed, stats.dropped.total()), (3, 2, 2));
}

#[test]
fn a_queue_that_the_nic_stops_fails_the_port() {
    let sdk = Sdk::take();
    let port = open();
    let mut queue = catch_all(&port);
    sdk.break_queues();
    let error = receive(&mut queue, 1).unwrap_err();
    assert!(error.to_string().contains("stopped a queue"), "{error}");
    assert_eq!(sdk.inject(&udp4(1, 2)), Fate::Kernel);
}

#[test]
fn stopping_delivers_what_the_nic_had_received() {
    let sdk = Sdk::take();
    let port = open();
    let mut queue = catch_all(&port);
    (0..50).for_each(|_| assert_eq!(sdk.inject(&udp4(1, 2)), Fate::Queue(0)));
    port.stop();
    let mut received = 0;
    while let Some(burst) = queue.recv().unwrap() {
        received += burst.len() as u64;
    }
    let stats = port.stats().unwrap();
    assert_eq!((received, stats.delivered, stats.frames), (50, 50, 50));
}
