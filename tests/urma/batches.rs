//! Many ranges of two segments, with one completion.

use std::assert_matches;

use wharfage::urma::*;

use crate::support::*;

const SIZE: usize = 96 << 10;

/// Disjoint pieces in a shuffled order: empty, adjoining, and beyond an awkward device's limits.
fn scattered(seed: u64) -> Vec<Piece> {
    let (mut dice, mut pieces) = (fastrand::Rng::with_seed(seed), Vec::new());
    let (mut local, mut remote) = (0, 0);
    loop {
        let len = if dice.u8(0..200) == 0 { dice.usize(4000..9000) } else { dice.usize(0..100) };
        if local.max(remote) + len > SIZE {
            let half = pieces.len() / 2;
            dice.shuffle(&mut pieces[..half]);
            return pieces;
        }
        pieces.push(Piece { local, remote, len });
        (local, remote) = (local + len + dice.usize(0..2), remote + len + dice.usize(0..2));
    }
}

fn exposed(pair: &Pair, access: Access) -> (Segment, RemoteSegment) {
    let segment = Segment::new(&pair.far.context, SIZE, access).unwrap();
    let remote = pair.near.context.import_segment(&segment.descriptor()).unwrap();
    (segment, remote)
}

#[test]
fn a_batch_far_longer_than_the_queue_moves_its_pieces_only_and_completes_once() {
    everywhere(|device| {
        let mut pair = Pair::new(device);
        let (far, remote) = exposed(&pair, Access::ReadWrite);
        let new = || Segment::new(&pair.near.context, SIZE, Access::Local).unwrap();
        let (from, into, bytes, pieces) = (new(), new(), pattern(1, SIZE), scattered(1));
        assert!(pieces.len() > 2 * QueueOptions::new(&pair.near.context).send_depth);
        from.write(0, &bytes).unwrap();
        let (mut there, mut back) = (vec![0; SIZE], vec![0; SIZE]);
        for &Piece { local, remote, len } in &pieces {
            there[remote..][..len].copy_from_slice(&bytes[local..][..len]);
            back[local..][..len].copy_from_slice(&bytes[local..][..len]);
        }
        let total = pieces.iter().map(|piece| piece.len).sum();
        let write = Batch::write(&pair.target, &from, &remote, &pieces).tag(1);
        let read = Batch::read(&pair.target, &into, &remote, &pieces).tag(2);
        for (batch, tag, operation) in [(write, 1, Operation::Write), (read, 2, Operation::Read)] {
            pair.near.jetty.post_batch(batch).unwrap();
            // An awkward device yields its core among these hundreds of requests.
            let done = pair.near.jetty.wait_send(PATIENCE * 6).unwrap().into_result().unwrap();
            assert_eq!((done.tag, done.operation, done.len), (tag, operation, total));
            assert_eq!(pair.near.jetty.in_flight(), 0);
        }
        assert!(bytes_of(&far, 0, SIZE) == there && bytes_of(&into, 0, SIZE) == back);
        assert_matches!(pair.near.jetty.poll(), Ok(None));
    });
}

#[test]
fn batches_and_requests_complete_in_the_order_posted_and_a_strong_word_lands_last() {
    everywhere(|device| {
        let Pair { mut near, mut far, target, remote } = Pair::new(device);
        let local = near.segment.clone();
        local.write(0, &pattern(3, 2000)).unwrap();
        let pieces =
            [(0, 1000), (1000, 0)].map(|(local, remote)| Piece { local, remote, len: 1000 });
        near.jetty.post(Request::write(&target, b"", &remote, 0).tag(0)).unwrap();
        near.jetty.post_batch(Batch::write(&target, &local, &remote, &pieces).tag(1)).unwrap();
        near.jetty.post_batch(Batch::read(&target, &local, &remote, &[]).tag(2)).unwrap();
        near.jetty.post(Request::send(&target, b"").order(Order::Strong).tag(3)).unwrap();
        far.post_recv(0);
        far.received().check().unwrap();
        assert!([far.bytes(1000, 1000), far.bytes(0, 1000)].concat() == pattern(3, 2000));
        let reports =
            [(); 4].map(|()| near.sent().into_result().map(|it| (it.tag, it.len)).unwrap());
        assert_eq!(reports, [(0, 0), (1, 2000), (2, 0), (3, 0)]);
    });
}

#[test]
fn a_batch_with_a_bad_piece_is_refused_whole() {
    let Pair { mut near, far, target, remote } = Pair::new(&Device::preferred().unwrap());
    let (local, good) = (near.segment.clone(), Piece { local: 0, remote: 0, len: 8 });
    local.write(0, &[1; 8]).unwrap();
    let last = End::SEGMENT - 7;
    for bad in [
        Piece { local: last, ..good },
        Piece { remote: last, ..good },
        Piece { len: usize::MAX, ..good },
    ] {
        let refused = near.jetty.post_batch(Batch::write(&target, &local, &remote, &[good, bad]));
        assert_matches!(refused, Err(Error::Limit { .. }));
    }
    let foreign = near.jetty.post_batch(Batch::write(&target, &far.segment, &remote, &[good]));
    assert_matches!(foreign, Err(Error::Invalid(_)));
    let mut config = QueueOptions::new(&near.context);
    config.suspend_on_error = true;
    let mut suspending = Jetty::with_options(&Jfce::new(&near.context).unwrap(), &config).unwrap();
    let refused = suspending.post_batch(Batch::write(&target, &local, &remote, &[good]));
    assert_matches!(refused, Err(Error::Invalid(_)));
    assert_eq!(near.complete(Request::write(&target, b"", &remote, 0).tag(5)).tag, 5);
    assert_eq!(far.bytes(0, 8), [0; 8]);
}

#[test]
fn a_batch_that_fails_reports_that_once_and_leaves_the_queue_usable() {
    everywhere(|device| {
        let mut pair = Pair::new(device);
        let (_segment, read_only) = exposed(&pair, Access::Read);
        let (local, pieces) =
            (Segment::new(&pair.near.context, SIZE, Access::Local).unwrap(), scattered(2));
        for count in [1, 3, pieces.len()] {
            let batch = Batch::write(&pair.target, &local, &read_only, &pieces[..count]);
            pair.near.jetty.post_batch(batch.tag(7)).unwrap();
            let failed = pair.near.sent();
            assert_eq!((failed.tag, failed.status, failed.len), (7, Status::REMOTE_ACCESS, 0));
            let next = pair.near.complete(Request::write(&pair.target, b"", &pair.remote, 0));
            assert_eq!((next.tag, next.status), (0, Status::SUCCESS));
        }
    });
}

#[test]
fn a_batch_fails_exactly_if_one_of_its_pieces_does() {
    let awkward = Awkward::new(1);
    let ledger = Ledger::over(&awkward.device);
    let Pair { mut near, far, target, remote } = Pair::new(&ledger.device);
    let (local, mut outcomes) = (near.segment.clone(), [0; 2]);
    awkward.fail_one_in(30);
    for count in 1..60 {
        let pieces: Vec<_> =
            (0..count).map(|at| Piece { local: 0, remote: at * 8, len: 8 }).collect();
        let before = awkward.failures();
        near.jetty.post_batch(Batch::write(&target, &local, &remote, &pieces)).unwrap();
        let has_failed = near.sent().check().is_err();
        assert_eq!((has_failed, near.jetty.in_flight()), (awkward.failures() > before, 0));
        outcomes[usize::from(has_failed)] += 1;
    }
    assert!(!outcomes.contains(&0));
    drop((near, far, target, remote, local));
    ledger.assert_clean();
}

#[test]
fn a_batch_that_waits_for_room_keeps_its_handles_fills_the_queue_and_can_be_stopped() {
    for stops in [false, true] {
        let awkward = Awkward::new(0);
        let ledger = Ledger::over(&awkward.device);
        let Pair { mut near, far, target, remote } = Pair::new(&ledger.device);
        let local = Segment::new(&near.context, 8, Access::Local).unwrap();
        local.write(0, &[1; 8]).unwrap();
        let pieces: Vec<_> =
            (0..100).map(|at| Piece { local: 0, remote: at * 8, len: 8 }).collect();
        awkward.pause(true);
        near.jetty.post_batch(Batch::write(&target, &local, &remote, &pieces).tag(9)).unwrap();
        let refused = near.jetty.post(Request::send(&target, b""));
        assert_matches!(refused, Err(Refused { error: Error::Full, .. }));
        drop((local, target, remote));
        if stops {
            near.jetty.stop().unwrap();
        } else {
            // The device refuses a chain on the way, which a poll reports and then gets past.
            ledger.fail("urma_post_jetty_send_wr", 1);
            awkward.pause(false);
            assert_matches!(near.jetty.wait_send(PATIENCE), Err(Error::Call { .. }));
        }
        let done = near.sent();
        assert_eq!((done.tag, done.check().is_err(), near.jetty.in_flight()), (9, stops, 0));
        assert_eq!(far.bytes(0, 800) == [1; 800], !stops);
        drop((near, far));
        ledger.assert_clean();
    }
}
