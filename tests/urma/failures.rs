//! Requests that complete with an error.

use std::assert_matches;

use wharfage::urma::*;

use crate::support::*;

/// A failure hands the buffer back, and leaves the queue usable.
#[track_caller]
fn assert_fails(pair: &mut Pair, request: Request<'_>, status: Status) {
    let failed = pair.near.complete(request.tag(3));
    assert_eq!((failed.tag, failed.status, failed.len), (3, status, 0));
    assert_matches!(
        failed.into_result(),
        Err(Refused { error: Error::Failed(_), buffers: Buffers::One(_) })
    );
    let next = Request::write(&pair.target, b"", &pair.remote, 0);
    assert_eq!(pair.near.complete(next).status, Status::SUCCESS);
}

#[test]
fn a_wrong_token_reaches_no_receive() {
    everywhere(|device| {
        let mut pair = Pair::new(device);
        pair.far.post_recv(0);
        let descriptor = pair.far.jetty.descriptor();
        let wrong = descriptor.with_token(Token(!descriptor.token().0));
        let target = pair.near.context.import_jetty(&wrong).unwrap();
        for _ in 0..2 {
            let send = Request::send(&target, pair.near.buffer(1, 8));
            assert_fails(&mut pair, send, Status::REMOTE_ACCESS);
        }
        assert_matches!(pair.far.jetty.poll(), Ok(None));
    });
}

#[test]
fn a_receive_that_is_too_short_fails_at_both_ends() {
    everywhere(|device| {
        let mut pair = Pair::new(device);
        let short = BufferPool::new(&pair.far.context, 2, 64).unwrap();
        let (first, neighbour) = (short.take().unwrap(), short.take().unwrap());
        pair.far.jetty.post_recv(1, first).unwrap();
        let (target, buffer) = (pair.target.clone(), pair.near.buffer(1, 65));
        assert_fails(&mut pair, Request::send(&target, buffer), Status::REMOTE_OPERATION);
        let got = pair.far.received();
        assert_eq!((got.tag, got.status, got.len), (1, Status::LOCAL_LENGTH, 0));
        assert_eq!((got.buffers[0].len(), &neighbour[..]), (0, &[0; 64][..]));
    });
}

#[test]
fn an_unsignalled_request_reports_its_failure_in_turn() {
    everywhere(|device| {
        let Pair { mut near, far, target, remote } = Pair::new(device);
        let closed = Segment::new(&far.context, 64, Access::Local).unwrap();
        let closed = near.context.import_segment(&closed.descriptor()).unwrap();
        for (tag, to) in [&remote, &closed, &remote].into_iter().enumerate() {
            let write = Request::write(&target, near.buffer(1, 8), to, 0).tag(tag as u64);
            near.jetty.post(write.unsignalled()).unwrap();
        }
        near.jetty.post(Request::write(&target, b"", &remote, 0).tag(3)).unwrap();
        let reports = [near.sent(), near.sent()].map(|it| (it.tag, it.status, it.buffers.len()));
        assert_eq!(reports, [(1, Status::REMOTE_ACCESS, 1), (3, Status::SUCCESS, 0)]);
        assert_eq!(near.pool.available(), End::BUFFERS);
    });
}

#[test]
fn sends_to_a_deleted_jetty_fail_whether_posted_before_or_after() {
    everywhere(|device| {
        let Pair { mut near, far, target, .. } = Pair::new(device);
        near.jetty.post(Request::send(&target, b"before")).unwrap();
        assert_matches!(near.jetty.wait(MOMENT), Err(Error::TimedOut));
        far.jetty.close().unwrap();
        assert_eq!(near.sent().status, Status::NO_ANSWER);
        assert_eq!(near.complete(Request::send(&target, b"after")).status, Status::NO_ANSWER);
    });
}

#[test]
fn every_request_is_reported_once_and_in_order_among_random_errors() {
    for seed in 0..4 {
        let awkward = Awkward::new(seed);
        let ledger = Ledger::over(&awkward.device);
        let Pair { mut near, far, target, remote } = Pair::new(&ledger.device);
        awkward.fail_one_in(4);
        let mut failures = 0;
        for tags in (0..30).map(|round| round * 8..round * 8 + 8) {
            for tag in tags.clone() {
                let write =
                    Request::write(&target, near.buffer(tag, 64), &remote, tag as usize * 64);
                near.jetty.post(write.tag(tag)).unwrap();
            }
            for tag in tags {
                let done = near.sent();
                assert_eq!((done.tag, &done.buffers[0][..]), (tag, &*pattern(tag, 64)));
                match done.into_result() {
                    Ok(_) => assert_eq!(far.bytes(tag as usize * 64, 64), pattern(tag, 64)),
                    Err(_) => failures += 1,
                }
            }
        }
        assert!(failures > 0 && failures == awkward.failures());
        drop((near, far, target, remote));
        ledger.assert_clean();
    }
}
