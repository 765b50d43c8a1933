//! Peers in other processes, and forks.

use std::time::Instant;

use wharfage::urma::*;

use crate::assert_is;
use crate::support::*;

/// Swaps descriptors with the other process.
fn connect(line: &mut Line) -> (End, RemoteJetty, RemoteSegment) {
    let end = End::new(&Device::preferred().unwrap());
    line.send(&end.jetty.descriptor().to_bytes());
    line.send(&end.segment.descriptor().to_bytes());
    let target = end.context.import_jetty(&JettyDescriptor::from_bytes(&line.receive()).unwrap());
    let remote =
        end.context.import_segment(&SegmentDescriptor::from_bytes(&line.receive()).unwrap());
    (end, target.unwrap(), remote.unwrap())
}

/// A peer with one receive posted, which makes no call until it is nudged.
fn idle_peer() -> Peer {
    Peer::spawn(|line| {
        let (mut end, ..) = connect(line);
        end.post_receive(0);
        line.nudge();
        line.receive();
    })
}

#[test]
fn unrelated_processes_send_write_and_read() {
    let mut peer = Peer::spawn(|line| {
        let (mut end, target, _) = connect(line);
        for round in 0..200 {
            end.post_receive(0);
            assert_eq!(end.received().immediate, Some(round));
            let echo = Request::send(&target, end.segment.range(0..300));
            end.jetty.post(echo).unwrap();
            assert_eq!(end.sent().status, Status::SUCCESS);
        }
        line.receive();
    });
    let (mut end, target, remote) = connect(&mut peer.line);
    for round in 0..200 {
        end.post_receive(0);
        let write = Request::write(&target, end.buffer(round, 300), &remote, 0).immediate(round);
        assert_eq!(end.complete(write).status, Status::SUCCESS);
        assert_eq!(end.received().buffers[0][..], pattern(round, 300));
        let read = Request::read(&target, end.buffer(0, 300), &remote, 0);
        assert_eq!(end.complete(read).ok().unwrap().buffers[0][..], pattern(round, 300));
    }
    peer.line.nudge();
    peer.finish();
}

#[test]
fn a_killed_peer_fails_what_waits_for_it_and_all_that_follows() {
    let mut peer = idle_peer();
    let (mut end, target, remote) = connect(&mut peer.line);
    peer.line.receive();
    assert_eq!(end.complete(Request::send(&target, b"taken")).status, Status::SUCCESS);
    end.jetty.post(Request::send(&target, end.buffer(0, 8))).unwrap();
    let failed = woken_by(|| peer.kill(), || end.sent());
    assert_eq!((failed.status, failed.buffers.len()), (Status::NO_ANSWER, 1));
    let read = Request::read(&target, end.buffer(0, 8), &remote, 0);
    for request in [Request::send(&target, b""), Request::write(&target, b"", &remote, 0), read] {
        assert_eq!(end.complete(request).status, Status::NO_ANSWER);
    }
}

#[test]
fn a_stopped_peer_holds_up_neither_a_wait_nor_a_close() {
    let mut peer = idle_peer();
    let (mut end, target, remote) = connect(&mut peer.line);
    peer.line.receive();
    peer.stop();
    let start = Instant::now();
    // The second has no receive, so it waits on any device.
    for _ in 0..2 {
        end.jetty.post(Request::send(&target, end.buffer(0, 8)).unsignalled()).unwrap();
    }
    end.jetty.post(Request::write(&target, b"", &remote, 0)).unwrap();
    assert_is!(end.jetty.wait(MOMENT), Err(Error::TimedOut));
    end.jetty.close().unwrap();
    assert_eq!(end.pool.available(), End::BUFFERS);
    drop((end.pool, end.segment, target, remote));
    end.context.close().unwrap();
    assert!(start.elapsed() < PATIENCE / 2);
}

#[test]
fn dropping_everything_in_a_forked_child_does_nothing() {
    alone(|| {
        let ledger = Ledger::over(&Device::software());
        let mut pair = Pair::new(&ledger.device);
        pair.far.post_receive(0);
        assert_eq!(pair.near.complete(Request::send(&pair.target, b"")).status, Status::SUCCESS);
        pair.near.post_receive(0);
        pair.near.jetty.post(Request::send(&pair.target, pair.near.buffer(1, 8))).unwrap();
        let calls = ledger.calls();
        let mut pair = drop_in_a_fork(pair, || ledger.calls() == calls);

        pair.far.post_receive(0);
        assert_eq!(pair.near.sent().status, Status::SUCCESS);
        let write = Request::write(&pair.target, b"still", &pair.remote, 0);
        assert_eq!(pair.near.complete(write).status, Status::SUCCESS);
        assert_eq!(pair.far.bytes(0, 5), b"still");
        drop(pair);
        ledger.assert_clean();
    });
}
