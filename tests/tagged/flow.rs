//! Floods, bounds, fairness and sleeping.

use std::assert_matches;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::scope;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use wharfage::tagged::{Peer, *};
use wharfage::urma::Device;
use wharfage::{Pollable, Wait};

use crate::counting::LIVE_BYTES;
use crate::rig::*;
use crate::support::*;

#[test]
fn a_flood_is_slowed_and_loses_nothing_while_others_go_on() {
    alone(|| {
        const BOUND: usize = 64 << 10;
        for size in [0, 1000, LARGE] {
            let device = Device::preferred().unwrap();
            let Two { a, b, to_b, from_a } = &mut Two::with(&device, &small().unexpected(BOUND));
            // The link's own memory comes with the first message.
            a.send(*to_b, &pattern(0, size), PATIENCE).unwrap();
            receive(b, Filter::untagged());
            let (before, mut sent) = (LIVE_BYTES.load(Relaxed), 0);
            // There is room for these, however long the news of that takes.
            while sent < 32 {
                serve(b);
                a.send(to_b.tag(sent), &pattern(sent, size), PATIENCE).unwrap();
                sent += 1;
            }
            // Until the receiver has had time to take what it will.
            while (0..3).any(|_| {
                serve(b);
                a.send(to_b.tag(sent), &pattern(sent, size), MOMENT).is_ok()
            }) {
                sent += 1;
                assert!(sent < 3000, "the sender is not stopped");
            }
            // Tables grow by doubling, and the sender's are counted too.
            let grown = LIVE_BYTES.load(Relaxed).saturating_sub(before);
            assert!(grown < 4 * BOUND, "{sent} messages of {size} took {grown}");

            let mut other = endpoint();
            let peer = introduce(&mut other, b);
            other.send(peer.tag(!1), &pattern(1, size), PATIENCE).unwrap();
            other.send(peer.tag(!0), &pattern(0, size), PATIENCE).unwrap();
            assert_eq!([!0, !1].map(|tag| receive(b, tag)), [0, 1].map(|it| pattern(it, size)));

            let total = 3 * sent;
            scope(|scope| {
                scope.spawn(|| {
                    (sent..total).for_each(|tag| {
                        a.send(to_b.tag(tag), &pattern(tag, size), PATIENCE).unwrap()
                    })
                });
                for tag in 0..total {
                    assert_eq!(receive(b, Filter::any_tag().from(*from_a)), pattern(tag, size));
                }
            });
        }
    });
}

#[test]
fn a_late_message_is_behind_the_bound_until_earlier_ones_are_taken() {
    let device = Device::preferred().unwrap();
    let Two { a, b, to_b, .. } = &mut Two::with(&device, &small().unexpected(4 * 512));
    (0..7).for_each(|tag| a.send(to_b.tag(tag), &[1; 256], PATIENCE).unwrap());
    a.flush(PATIENCE).unwrap();
    // Four are held. The next can be looked at and received in its lane.
    assert_matches!(b.peek(4, Wait::No), Ok(_));
    assert_matches!(b.peek(5, Wait::No), Err(Error::Empty));
    let late = b.post_recv(6, vec![0; 256], 0).unwrap();
    receive(b, 4);
    assert_matches!(b.wait_for(late, MOMENT), Err(Error::TimedOut));
    receive(b, 0);
    b.wait_for(late, Wait::No).unwrap().into_result().unwrap();
}

#[test]
fn more_posted_sends_than_a_link_takes_wait_in_order() {
    on_each_transport(|_| {
        for size in SIZES {
            let mut two = Two::new();
            let count = 1100;
            for seed in 0..count {
                let report = Report::on_failure(seed);
                two.a.post_send(two.to_b.tag(seed % 3), pattern(seed, size), report).unwrap();
            }
            let cancelled = two.a.post_send(two.to_b.tag(0), vec![0], 0).unwrap();
            assert!(two.a.cancel(cancelled));
            (0..count)
                .for_each(|id| _ = two.b.post_recv(Filter::any_tag(), vec![0; size], id).unwrap());
            for _ in 0..count {
                let completion = two.next_of_b();
                assert!(completion.bytes() == pattern(completion.id, size));
            }
            two.a.flush(PATIENCE).unwrap();
            assert_eq!(two.a.count(Direction::Send), Count { succeeded: count, failed: 0 });
            assert_matches!(two.b.peek(0, Wait::No), Err(Error::Empty));
        }
    });
}

#[test]
fn pulls_that_fill_the_send_queue_land_in_their_own_buffers() {
    let Two { a, b, to_b, .. } = &mut Two::with(&Awkward::new(0).device, &small());
    let message = |id| pattern(id, 1 + id as usize % 97);
    for id in 0..1000 {
        a.post_send(*to_b, message(id), Report::on_failure(id).when_matched()).unwrap();
    }
    a.post_send(to_b.tag(1), Parts::None, 0).unwrap();
    eventually("all are offered", || {
        serve(a);
        b.peek(1, Wait::No).is_ok()
    });
    (0..1000).for_each(|id| _ = b.post_recv(Filter::untagged(), vec![0; 99], id).unwrap());
    for id in 0..1000 {
        assert_eq!(b.wait(PATIENCE).unwrap().into_result().unwrap().bytes(), message(id));
    }
}

#[test]
fn kept_messages_that_share_a_segment_can_be_sent_and_filled_again() {
    everywhere(|device| {
        // Long enough for both cores to copy.
        let (message, count) = (|seed| pattern(seed, 140_000), 12);
        let Two { a, b, to_b, from_a } = &mut Two::with(device, &small());
        b.connect(*from_a, PATIENCE).unwrap();
        let keep = |from: &mut Endpoint, to: Peer, into: &mut Endpoint, seed| {
            from.send(to, &message(seed), PATIENCE).unwrap();
            into.recv_owned(Filter::untagged(), PATIENCE).unwrap().1
        };
        let sources = Vec::from_iter((0..count).map(|seed| keep(b, *from_a, a, seed)));
        let targets = Vec::from_iter((0..count).map(|seed| keep(a, *to_b, b, !seed)));
        let pass = |(source, target)| {
            a.post_send(*to_b, source, Report::on_failure(0)).unwrap();
            b.post_recv(Filter::untagged(), target, 0).unwrap();
            b.wait(PATIENCE).unwrap().into_result().unwrap()
        };
        let filled = Vec::from_iter(sources.into_iter().zip(targets).map(pass));
        assert!((0..).zip(filled).all(|(seed, it)| it.bytes() == message(seed)));
    });
}

#[test]
fn two_peers_that_call_and_send_at_once_do_not_deadlock() {
    on_each_transport(|_| {
        const COUNT: u64 = 40;
        const SIZE: usize = 300_000;
        let (mut a, mut b) = (endpoint(), endpoint());
        let (to_b, to_a) = (introduce(&mut a, &b), introduce(&mut b, &a));
        let exchange = |mut endpoint: Endpoint, peer: Peer| {
            for tag in 0..COUNT {
                endpoint.post_recv(Filter::tag(tag).from(peer), vec![0; SIZE], tag).unwrap();
            }
            // More than are buffered, so each waits for the other within a send.
            (0..COUNT).for_each(|tag| {
                endpoint.send(peer.tag(tag), &pattern(tag, SIZE), PATIENCE).unwrap()
            });
            for _ in 0..COUNT {
                let completion = endpoint.wait(PATIENCE).unwrap().into_result().unwrap();
                assert!(completion.bytes() == pattern(completion.id, SIZE));
            }
            endpoint.close_timeout(PATIENCE).unwrap();
        };
        scope(|scope| {
            scope.spawn(|| exchange(a, to_b));
            promptly(|| exchange(b, to_a));
        });
    });
}

#[test]
fn bytes_of_an_earlier_lap_are_never_taken_for_a_message() {
    let device = Device::preferred().unwrap();
    let Two { a, b, to_b, .. } = &mut Two::with(&device, &small().capacity(4 << 10));
    // The second lap begins behind the start of the long one, and the third within it.
    for len in [1000].into_iter().chain([240; 28]).chain([0; 20]) {
        a.send(to_b.tag(1), &vec![1; len], PATIENCE).unwrap();
        assert_eq!(receive(b, 1).len(), len);
        assert_matches!(b.peek(Filter::any_tag(), Wait::No), Err(Error::Empty));
    }
    let mut dice = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        // Most laps have only short messages, which the receiver wipes.
        let len = if dice.u8(..100) == 0 { dice.usize(..1000) } else { dice.usize(..240) };
        let (message, count) = (vec![1; len], dice.usize(1..=2));
        if count == 1 {
            a.send(to_b.tag(1), &message, PATIENCE).unwrap();
        } else {
            let mut batch = a.batch();
            (0..count).for_each(|_| batch.send(to_b.tag(1), &message, PATIENCE).unwrap());
        }
        (0..count).for_each(|_| assert_eq!(receive(b, 1), message));
        assert_matches!(b.peek(Filter::any_tag(), Wait::No), Err(Error::Empty));
    }
}

#[test]
fn a_large_message_is_done_with_even_if_its_reader_panics() {
    let Two { a, b, to_b, .. } = &mut Two::new();
    a.post_send(to_b.tag(1), shared(a, &pattern(1, LARGE)), 0).unwrap();
    let read = || b.recv_with(1, PATIENCE, |_, _| std::panic::resume_unwind(Box::new(())));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(read)).is_err());
    a.wait(PATIENCE).unwrap().into_result().unwrap();
}

#[test]
fn a_busy_peer_starves_no_other() {
    let options = EndpointOptions::default();
    let Two { a, b, to_b, from_a } = &mut Two::with(&Device::preferred().unwrap(), &options);
    (0..5000).for_each(|_| a.send(to_b.tag(1), &[], PATIENCE).unwrap());
    receive(b, 1);
    let mut other = endpoint();
    let peer = introduce(&mut other, b);
    other.send(peer.tag(1), &[], PATIENCE).unwrap();
    other.flush(PATIENCE).unwrap();
    assert!((0..1000).any(|_| b.recv(1, &mut [], PATIENCE).unwrap().peer != *from_a));
}

#[test]
fn sleepers_are_woken() {
    at_each_size(|Two { a, b, to_b, .. }, size| {
        let (message, to) = (pattern(1, size), to_b.tag(1));
        assert_eq!(woken_by(|| a.send(to, &message, PATIENCE).unwrap(), || receive(b, 1)), message);

        b.post_recv(1, vec![0; size], 0).unwrap();
        woken_by(|| a.send(to, &message, PATIENCE).unwrap(), || b.wait(PATIENCE)).unwrap();

        let mut sent = 0;
        while a.send(to, &message, MOMENT).is_ok() {
            sent += 1;
        }
        let drain = || (0..=sent).for_each(|_| assert_eq!(receive(b, 1), message));
        woken_by(drain, || a.send(to, &message, PATIENCE).and_then(|()| a.flush(PATIENCE)))
            .unwrap();
    });
}

#[test]
fn a_caller_that_is_admitted_after_arming_can_wake_the_loop() {
    let (mut server, mut client) = (endpoint(), endpoint());
    let peer = introduce(&mut client, &server);
    client.connect(peer, PATIENCE).unwrap();
    // The agent rings after it has answered, and that must not be what wakes the loop.
    std::thread::sleep(MOMENT);
    server.arm().unwrap();
    assert_matches!(server.peek(1, Wait::No), Err(Error::Empty));
    client.send(peer.tag(1), b"", PATIENCE).unwrap();
    let mut fds = [PollFd::from_borrowed_fd(server.wake_fd().unwrap(), PollFlags::IN)];
    assert_eq!(poll(&mut fds, Some(&Timespec::try_from(PATIENCE).unwrap())), Ok(1));
}

#[test]
fn posted_vectors_are_not_copied_without_bound() {
    alone(|| {
        let mut two = Two::new();
        let shared_kib = || {
            let status = std::fs::read_to_string("/proc/self/status").unwrap();
            let line = status.lines().find_map(|line| line.strip_prefix("RssShmem:")).unwrap();
            line.split_whitespace().next().unwrap().parse::<usize>().unwrap()
        };
        (0..10).for_each(|_| _ = two.a.post_send(two.to_b, vec![1; 8 << 20], 0).unwrap());
        assert!(shared_kib() < 40 << 10, "{} KiB", shared_kib());
        (0..10).for_each(|_| assert!(receive(&mut two.b, Filter::untagged()) == vec![1; 8 << 20]));
    });
}

#[test]
fn an_event_loop_sleeps_on_the_descriptor() {
    at_each_size(|Two { a, b, to_b, .. }, size| {
        b.post_recv(1, vec![0; size], 0).unwrap();
        let event_loop = || loop {
            b.arm().unwrap();
            if let Some(completion) = b.poll() {
                return completion;
            }
            let mut fds = [PollFd::from_borrowed_fd(b.wake_fd().unwrap(), PollFlags::IN)];
            assert_eq!(poll(&mut fds, Some(&Timespec::try_from(PATIENCE).unwrap())), Ok(1));
        };
        let send = || a.send(to_b.tag(1), &pattern(1, size), PATIENCE).unwrap();
        assert_eq!(woken_by(send, event_loop).bytes(), pattern(1, size));
        eventually("it is quiet", || {
            b.arm().unwrap();
            let mut fds = [PollFd::from_borrowed_fd(b.wake_fd().unwrap(), PollFlags::IN)];
            poll(&mut fds, Some(&Timespec::try_from(MOMENT).unwrap())) == Ok(0)
        });
    });
}
