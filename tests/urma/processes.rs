//! Peers in other processes, and forks.

use std::assert_matches;
use std::time::Instant;

use wharfage::urma::*;

use crate::support::*;

/// Swaps descriptors with the other process, as text.
fn connect(end: &End, line: &mut Line) -> (RemoteJetty, RemoteSegment) {
    line.send(format!("{} {}", end.jetty.descriptor(), end.segment.descriptor()).as_bytes());
    let theirs = line.receive_text();
    let (jetty, segment) = theirs.split_once(' ').unwrap();
    let target = end.context.import_jetty(&jetty.parse().unwrap()).unwrap();
    let remote = end.context.import_segment(&segment.parse().unwrap()).unwrap();
    line.nudge();
    line.recv();
    (target, remote)
}

fn new_end() -> End {
    End::new(&Device::preferred().unwrap())
}

/// A peer with `receives` posted, which makes no call until it is nudged.
fn idle_peer(receives: u8) -> Peer {
    let mut peer = Peer::spawn(|line| {
        let mut end = new_end();
        (0..line.recv()[0]).for_each(|_| end.post_recv(0));
        let _imports = connect(&end, line);
        line.recv();
    });
    peer.line.send(&[receives]);
    peer
}

#[test]
fn unrelated_processes_send_write_and_read() {
    on_each_transport(|_| {
        let mut peer = Peer::spawn(|line| {
            let mut end = new_end();
            let (target, _) = connect(&end, line);
            for round in 0..200 {
                end.post_recv(0);
                assert_eq!(end.received().immediate, Some(round));
                end.jetty.post(Request::send(&target, end.segment.range(0..300))).unwrap();
                assert_eq!(end.sent().status, Status::SUCCESS);
            }
            line.recv();
        });
        let mut end = new_end();
        let (target, remote) = connect(&end, &mut peer.line);
        for round in 0..200 {
            end.post_recv(0);
            let write = Request::write(&target, end.buffer(round, 300), &remote, 0);
            assert_eq!(end.complete(write.immediate(round)).status, Status::SUCCESS);
            assert_eq!(end.received().buffers[0][..], pattern(round, 300));
            let read = Request::read(&target, end.buffer(0, 300), &remote, 0);
            assert_eq!(
                end.complete(read).into_result().unwrap().buffers[0][..],
                pattern(round, 300)
            );
        }
        peer.line.nudge();
        peer.finish();
    });
}

#[test]
fn another_process_reaches_memory_that_the_user_owns() {
    const LEN: usize = (1 << 20) + 13;
    on_each_transport(|_| {
        let mut peer = Peer::spawn(|line| {
            let (mut end, region) = (new_end(), Region::owning(pattern(1, LEN)));
            end.segment = Segment::register(&end.context, &region, Access::ReadWrite).unwrap();
            let _imports = connect(&end, line);
            line.recv();
            end.segment.close().unwrap();
            assert!(region.into_owner::<Vec<u8>>().unwrap() == pattern(2, LEN));
        });
        let mut end = new_end();
        let (target, remote) = connect(&end, &mut peer.line);
        let local = Segment::new(&end.context, LEN, Access::Local).unwrap();
        end.complete(Request::read(&target, local.range(0..LEN), &remote, 0)).check().unwrap();
        assert!(bytes_of(&local, 0, LEN) == pattern(1, LEN));
        local.write(0, &pattern(2, LEN)).unwrap();
        end.complete(Request::write(&target, local.range(0..LEN), &remote, 0)).check().unwrap();
        peer.line.nudge();
        peer.finish();
    });
}

/// The time-out is longer than the test's patience, so only noticing the death can pass.
#[test]
fn a_killed_peer_fails_what_waits_for_it_and_all_that_follows_but_no_other_peer() {
    on_each_transport(|_| {
        let (mut peer, mut bystander, mut end) = (idle_peer(1), idle_peer(1), new_end());
        let (target, remote) = connect(&end, &mut peer.line);
        let (healthy, _) = connect(&end, &mut bystander.line);
        assert_eq!(end.complete(Request::send(&target, b"taken")).status, Status::SUCCESS);
        end.jetty.post(Request::send(&target, end.buffer(0, 8))).unwrap();
        end.jetty.post(Request::send(&healthy, b"behind")).unwrap();
        let failed = woken_by(|| peer.kill(), || end.sent());
        assert_eq!((failed.status, failed.buffers.len()), (Status::NO_ANSWER, 1));
        assert_eq!(end.sent().status, Status::SUCCESS);
        for request in [
            Request::send(&target, b""),
            Request::write(&target, b"", &remote, 0),
            Request::read(&target, end.buffer(0, 8), &remote, 0),
            Request::fetch_add(&target, &remote, 0, 1_u64),
        ] {
            assert_eq!(promptly(|| end.complete(request)).status, Status::NO_ANSWER);
        }
    });
}

#[test]
fn a_hung_peer_fails_its_requests_after_the_time_out_while_others_are_served() {
    on_each_transport(|_| {
        let (mut peer, mut bystander, mut end) = (idle_peer(8), idle_peer(8), new_end());
        let (target, _) = connect(&end, &mut peer.line);
        let (healthy, remote) = connect(&end, &mut bystander.line);
        let mut hasty = jetty_with(&end.context, |config| config.timeout = MOMENT * 20);
        assert_eq!(end.complete(Request::send(&target, b"")).status, Status::SUCCESS);
        peer.stop();

        let (start, mut patient) = (Instant::now(), jetty_with(&end.context, |_| {}));
        patient.post(Request::send(&target, b"waits")).unwrap();
        (0..3).for_each(|_| hasty.post(Request::send(&target, end.buffer(0, 8))).unwrap());
        for request in [Request::send(&healthy, b""), Request::write(&healthy, b"x", &remote, 0)] {
            assert_eq!(end.complete(request).status, Status::SUCCESS);
        }
        for _ in 0..3 {
            let failed = hasty.wait(PATIENCE).unwrap();
            assert_eq!((failed.status, failed.buffers.len()), (Status::NO_ANSWER, 1));
        }
        assert!((MOMENT * 10..PATIENCE / 2).contains(&start.elapsed()), "{:?}", start.elapsed());
        assert_matches!(patient.poll(), Ok(None));

        peer.resume();
        assert_eq!(patient.wait(PATIENCE).unwrap().status, Status::SUCCESS);
        assert_eq!(end.complete(Request::send(&target, b"again")).status, Status::SUCCESS);
    });
}

#[test]
fn a_stopped_peer_holds_up_neither_a_wait_nor_a_close() {
    on_each_transport(|_| {
        let (mut peer, mut end) = (idle_peer(1), new_end());
        let (target, remote) = connect(&end, &mut peer.line);
        peer.stop();
        let start = Instant::now();
        // The second has no receive, so it waits on any device.
        for _ in 0..2 {
            end.jetty.post(Request::send(&target, end.buffer(0, 8)).unsignalled()).unwrap();
        }
        end.jetty.post(Request::write(&target, b"", &remote, 0)).unwrap();
        assert_matches!(end.jetty.wait(MOMENT), Err(Error::TimedOut));
        end.jetty.close().unwrap();
        assert_eq!(end.pool.available(), End::BUFFERS);
        drop((end.pool, end.segment, target, remote));
        end.context.close().unwrap();
        assert!(start.elapsed() < PATIENCE / 2);
    });
}

#[test]
fn dropping_everything_in_a_forked_child_does_nothing() {
    alone(|| {
        let ledger = Ledger::over(&Device::software());
        let mut pair = Pair::new(&ledger.device);
        pair.far.post_recv(0);
        assert_eq!(pair.near.complete(Request::send(&pair.target, b"")).status, Status::SUCCESS);
        pair.near.post_recv(0);
        pair.near.jetty.post(Request::send(&pair.target, pair.near.buffer(1, 8))).unwrap();
        let calls = ledger.calls();
        let mut pair = drop_in_a_fork(pair, || ledger.calls() == calls);

        pair.far.post_recv(0);
        assert_eq!(pair.near.sent().status, Status::SUCCESS);
        let write = Request::write(&pair.target, b"still", &pair.remote, 0);
        assert_eq!(pair.near.complete(write).status, Status::SUCCESS);
        assert_eq!(pair.far.bytes(0, 5), b"still");
        drop(pair);
        ledger.assert_clean();
    });
}
