//! The error state, retries, asynchronous events, and starting again.

use std::assert_matches;

use wharfage::urma::*;

use crate::support::*;

/// A segment to which every request fails.
fn forbidden(pair: &Pair) -> RemoteSegment {
    let descriptor = pair.far.segment.descriptor();
    pair.near.context.import_segment(&descriptor.with_token(Token(!descriptor.token().0))).unwrap()
}

#[test]
fn stopping_completes_every_request_with_its_buffers_and_recreating_starts_afresh() {
    everywhere(|device| {
        let Pair { mut near, mut far, target, remote } = Pair::new(device);
        let back = far.context.import_jetty(&near.jetty.descriptor()).unwrap();
        (0..2).for_each(|tag| near.post_recv(tag));
        far.complete(Request::send(&back, b"old")).check().unwrap();
        // The SEND finds no receive, and holds up the rest.
        near.jetty.post(Request::send(&target, near.buffer(0, 8)).order(Order::Strong)).unwrap();
        for tag in 1..6 {
            let write = Request::write(&target, near.buffer(tag, 8), &remote, 0).tag(tag);
            let write = write.order(Order::Strong);
            near.jetty.post(if tag % 2 == 1 { write.unsignalled() } else { write }).unwrap();
        }
        near.jetty.stop().unwrap();
        let refused = near.jetty.post(Request::send(&target, near.buffer(0, 8)));
        assert_matches!(refused, Err(Refused { error: Error::Stopped, buffers: Buffers::One(_) }));
        assert_matches!(near.jetty.resume(), Err(Error::Stopped));

        let old_id = near.jetty.id();
        near.jetty.recreate().unwrap();
        assert_ne!(near.jetty.id(), old_id);
        near.jetty.post(Request::write(&target, b"new", &remote, 8).tag(6)).unwrap();
        for tag in 0..6 {
            let ended = near.sent();
            assert_eq!((ended.tag, &ended.buffers[0][..]), (tag, &*pattern(tag, 8)));
            assert_matches!(ended.status, Status::FLUSHED | Status::UNHANDLED);
            // On udma, an unsignalled request that is flushed first may have succeeded.
            assert!(tag != 1 || ended.status == Status::FLUSHED);
        }
        assert_eq!(near.sent().into_result().unwrap().tag, 6);
        assert_eq!(far.bytes(0, 11), b"\0\0\0\0\0\0\0\0new");

        assert_eq!(far.complete(Request::send(&back, b"stale")).status, Status::NO_ANSWER);
        let back = far.context.import_jetty(&near.jetty.descriptor()).unwrap();
        far.complete(Request::send(&back, b"fresh")).check().unwrap();
        let received = [near.received(), near.received()].map(|it| it.buffers[0].to_vec());
        assert_eq!(received, [&b"old"[..], b"fresh"]);
    });
}

#[test]
fn stopping_retires_unsignalled_requests_that_have_succeeded() {
    let Pair { mut near, far: _far, target, remote } = Pair::new(&Device::software());
    near.complete(Request::write(&target, b"", &remote, 0)).check().unwrap();
    near.jetty.post(Request::write(&target, near.buffer(1, 8), &remote, 0).unsignalled()).unwrap();
    near.jetty.stop().unwrap();
    assert_matches!(near.jetty.poll(), Ok(None));
    assert_eq!((near.jetty.in_flight(), near.pool.available()), (0, End::BUFFERS));
    remote.close().unwrap();
}

#[test]
fn a_failure_suspends_a_queue_that_asks_for_it_until_it_is_resumed_or_made_anew() {
    everywhere(|device| {
        let mut pair = Pair::with(device, |config| config.suspend_on_error = true);
        let forbidden = forbidden(&pair);
        let Pair { near, far, target, remote } = &mut pair;
        for (value, resumes) in [(1, true), (2, false), (3, true)] {
            let before = far.bytes(0, 1);
            near.jetty.post(Request::write(target, b"", &forbidden, 0)).unwrap();
            assert_eq!(near.sent().status, Status::REMOTE_ACCESS);
            let body = [value];
            near.jetty.post(Request::write(target, &body, remote, 0).order(Order::Strong)).unwrap();
            if resumes {
                assert_matches!(near.jetty.wait_send(MOMENT), Err(Error::TimedOut));
                assert_eq!(far.bytes(0, 1), before);
                near.jetty.resume().unwrap();
                assert_eq!((near.sent().status, far.bytes(0, 1)), (Status::SUCCESS, vec![value]));
            } else {
                near.jetty.recreate().unwrap();
                assert_matches!(near.sent().status, Status::UNHANDLED | Status::FLUSHED);
                assert_eq!(far.bytes(0, 1), before);
            }
        }
    });
}

#[test]
fn recreating_can_be_tried_again_after_the_device_has_refused() {
    let ledger = Ledger::over(&Device::software());
    let Pair { mut near, far, target, remote } = Pair::new(&ledger.device);
    for call in ["urma_modify_jetty", "urma_flush_jetty", "urma_create_jetty"] {
        ledger.fail(call, 0);
        assert_matches!(near.jetty.recreate(), Err(Error::Call { call: named, .. }) if named == call);
        let is_stopped =
            near.jetty.post(Request::write(&target, b"", &remote, 0).unsignalled()).is_err();
        assert_eq!(is_stopped, call != "urma_modify_jetty");
        near.jetty.recreate().unwrap();
        while near.jetty.poll().unwrap().is_some() {}
        near.complete(Request::write(&target, b"", &remote, 0)).check().unwrap();
    }
    drop((near, far, target, remote));
    ledger.assert_clean();
}

#[test]
fn a_message_that_finds_no_receive_fails_after_its_retries_and_is_not_delivered_later() {
    everywhere(|device| {
        for retries in [0, 6] {
            let Pair { mut near, mut far, target, remote } =
                Pair::with(device, |it| it.retries = Some(retries));
            for request in
                [Request::send(&target, b"lost"), Request::write(&target, b"", &remote, 0)]
            {
                assert_eq!(near.complete(request.immediate(1)).status, Status::RECEIVER_NOT_READY);
            }
            far.post_recv(0);
            near.complete(Request::send(&target, b"kept")).check().unwrap();
            assert_eq!(&far.received().buffers[0][..], b"kept");
        }
    });
}

#[test]
fn a_receive_that_comes_between_retries_gets_the_message() {
    on_each_transport(|_| {
        let slow = |it: &mut QueueOptions| (it.retries, it.retry_pause) = (Some(6), 31);
        let Pair { mut near, mut far, target, .. } =
            Pair::with(&Device::preferred().unwrap(), slow);
        near.jetty.post(Request::send(&target, b"")).unwrap();
        assert_matches!(near.jetty.wait_send(MOMENT * 6), Err(Error::TimedOut));
        far.post_recv(0);
        near.sent().check().unwrap();
    });
}

#[test]
fn events_name_their_queue_and_hold_up_no_teardown() {
    on_each_transport(|_| {
        let ledger = Ledger::over(&Device::preferred().unwrap());
        let mut pair = Pair::with(&ledger.device, |config| config.suspend_on_error = true);
        let forbidden = forbidden(&pair);
        let Pair { near, far, target, .. } = &mut pair;
        assert_eq!(far.context.poll_event().unwrap(), None);
        (0..3).for_each(|tag| far.post_recv(tag));
        far.jetty.warn_below(2).unwrap();
        near.complete(Request::send(target, b"")).check().unwrap();
        assert_matches!(far.context.wait_event(MOMENT), Err(Error::TimedOut));
        let send = || near.complete(Request::send(target, b"")).check().unwrap();
        let event = woken_by(send, || far.context.wait_event(PATIENCE)).unwrap();
        assert_eq!(event, Event::ReceivesLow(far.jetty.jfr().descriptor().id()));

        assert!(near.complete(Request::write(target, b"", &forbidden, 0)).check().is_err());
        let event = near.context.wait_event(PATIENCE).unwrap();
        assert_eq!(event, Event::SendQueueFailed(near.jetty.id()));
        // This one is never taken.
        near.jetty.resume().unwrap();
        assert!(near.complete(Request::write(target, b"", &forbidden, 0)).check().is_err());
        drop((pair, forbidden));
        ledger.assert_clean();
    });
}
