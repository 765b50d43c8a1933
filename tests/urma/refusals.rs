//! Calls that are refused at once. A refused post hands its buffers back.

use std::assert_matches;

use wharfage::urma::*;

use crate::support::*;

#[track_caller]
fn assert_refused(result: Result<(), Refused>, buffers: usize, reason: &str) {
    let refused = result.unwrap_err();
    assert!(refused.to_string().contains(reason), "{refused}");
    assert_eq!(refused.buffers.len(), buffers);
}

#[test]
fn requests_that_make_no_sense_are_refused() {
    everywhere(|device| {
        let Pair { mut near, far, target, remote } = Pair::new(device);
        let (context, config) = (near.context.clone(), QueueOptions::new(&near.context));
        let (limits, local) = (context.limits(), near.segment.clone());
        let oversized =
            |limit: usize| BufferPool::new(&context, 1, limit + 1).unwrap().take().unwrap();
        let read_only = Segment::new(&context, 8, Access::Read).unwrap();
        let foreign_target = far.context.import_jetty(&near.jetty.descriptor()).unwrap();
        let foreign_remote = far.context.import_segment(&local.descriptor()).unwrap();
        let (inline, pieces) = (vec![0; config.inline + 1], config.send_pieces + 1);
        let one = || near.buffer(0, 8);
        let many: Vec<_> = (0..pieces).map(|_| one()).collect();
        let (start, end) = (9, 8);
        let cases = [
            (Request::send(&target, oversized(limits.max_send)), 1, "length of a SEND"),
            (Request::write(&target, oversized(limits.max_write), &remote, 0), 1, "of a WRITE"),
            (Request::read(&target, oversized(limits.max_read), &remote, 0), 1, "of a READ"),
            (Request::send(&target, &inline[..]), 0, "inline data"),
            (Request::send(&target, many), pieces, "number of pieces"),
            (Request::write(&target, one(), &remote, End::SEGMENT - 7), 1, "remote segment"),
            (Request::read(&target, one(), &remote, usize::MAX), 1, "remote segment"),
            (Request::send(&target, local.range(End::SEGMENT..End::SEGMENT + 1)), 0, "a segment"),
            (Request::send(&target, local.range(start..end)), 0, "a segment"),
            (Request::read(&target, b"inline", &remote, 0), 0, "cannot be inline"),
            (Request::read(&target, one(), &remote, 0).immediate(1), 1, "an immediate"),
            (Request::read(&target, read_only.range(0..8), &remote, 0), 0, "read-only"),
            (Request::send(&target, far.buffer(0, 8)), 1, "another context"),
            (Request::send(&target, far.segment.range(0..8)), 0, "another context"),
            (Request::send(&foreign_target, one()), 1, "another context"),
            (Request::write(&target, one(), &foreign_remote, 0), 1, "another context"),
        ];
        for (request, buffers, reason) in cases {
            assert_refused(near.jetty.post(request), buffers, reason);
        }
        assert_refused(near.jetty.post_recv(0, far.buffer(0, 8)), 1, "another context");
        let many: Vec<_> = (0..=config.receive_pieces).map(|_| near.buffer(0, 8)).collect();
        assert_refused(near.jetty.post_recv(0, many), config.receive_pieces + 1, "pieces");
        assert_eq!((near.jetty.in_flight(), near.pool.available()), (0, End::BUFFERS));
    });
}

#[test]
fn a_request_like_the_last_is_checked_and_aimed_like_any_other() {
    everywhere(|device| {
        let Pair { mut near, far, target, remote } = Pair::new(device);
        let (local, context, end) = (near.segment.clone(), near.context.clone(), End::SEGMENT);
        let small = Segment::new(&far.context, 16, Access::ReadWrite).unwrap();
        let elsewhere = context.import_segment(&small.descriptor()).unwrap();
        let read_only = Segment::new(&context, 8, Access::Read).unwrap();
        let foreign_target = far.context.import_jetty(&near.jetty.descriptor()).unwrap();
        let long = vec![0; QueueOptions::new(&context).inline + 1];
        local.write(0, &pattern(1, 16)).unwrap();
        let write = |range, to, at| Request::write(&target, local.range(range), to, at);
        let read = |into| Request::read(&target, into, &remote, 0);
        let inline = |bytes| Request::write(&target, bytes, &remote, 64);
        let cases = [
            (write(0..8, &remote, 0), write(end - 7..end + 1, &remote, 0), "in a segment"),
            (write(0..8, &remote, 0), write(0..8, &remote, end - 7), "remote segment"),
            (write(0..8, &remote, 0), write(0..8, &remote, usize::MAX), "remote segment"),
            (write(0..8, &remote, 0), write(0..8, &elsewhere, 9), "remote segment"),
            (
                write(0..8, &remote, 0),
                Request::write(&foreign_target, local.range(0..8), &remote, 0),
                "context",
            ),
            (read(local.range(0..8)), read(read_only.range(0..8)), "read-only"),
            (inline(&long[..1]), inline(&long[..]), "inline data"),
        ];
        for (accepted, refused, reason) in cases {
            near.complete(accepted).check().unwrap();
            assert_refused(near.jetty.post(refused), 0, reason);
        }
        // The refusal leaves the queue with other handles selected than its last request had.
        near.complete(write(0..8, &remote, 0)).check().unwrap();
        assert_refused(near.jetty.post(write(0..8, &elsewhere, 9)), 0, "remote segment");
        for at in [0, 8] {
            near.complete(write(at..at + 8, &elsewhere, 8 - at)).check().unwrap();
        }
        assert_eq!([bytes_of(&small, 8, 8), bytes_of(&small, 0, 8)].concat(), pattern(1, 16));
        near.jetty.stop().unwrap();
        assert_refused(near.jetty.post(write(0..8, &elsewhere, 0)), 0, "stopped");
    });
}

#[test]
fn full_queues_refuse_until_a_completion_is_taken() {
    everywhere(|device| {
        let Pair { mut near, mut far, target, remote } = Pair::new(device);
        let config = QueueOptions::new(&near.context);
        for _ in 0..config.send_depth {
            near.jetty.post(Request::write(&target, b"", &remote, 0)).unwrap();
        }
        for _ in 0..config.receive_depth {
            far.jetty.post_recv(0, Buffers::None).unwrap();
        }
        assert_refused(near.jetty.post(Request::send(&target, near.buffer(0, 0))), 1, "full");
        assert_refused(far.jetty.post_recv(0, far.buffer(0, 0)), 1, "full");
        assert_eq!(near.sent().status, Status::SUCCESS);
        near.jetty.post(Request::send(&target, b"")).unwrap();
        assert_eq!(far.received().status, Status::SUCCESS);
        far.post_recv(0);
    });
}

#[test]
fn a_chain_stops_at_the_request_that_is_refused() {
    everywhere(|device| {
        let Pair { mut near, far, target, remote } = Pair::new(device);
        let write =
            |(seed, at)| Request::write(&target, near.buffer(seed, 8), &remote, at).tag(seed);
        let mut chain = Vec::from([(0, 0), (1, 8), (2, End::SEGMENT), (3, 16)].map(write));
        assert_matches!(near.jetty.post_all(&mut chain), Err(Error::Limit { .. }));
        assert_eq!([near.sent().tag, near.sent().tag], [0, 1]);
        assert_eq!(far.bytes(0, 24), [pattern(0, 8), pattern(1, 8), vec![0; 8]].concat());
        let back: Vec<_> = chain.into_iter().map(|it| it.into_buffers()[0].to_vec()).collect();
        assert_eq!(back, [pattern(2, 8), pattern(3, 8)]);
    });
}

#[test]
fn a_chain_stops_at_the_request_that_the_device_refuses() {
    use wharfage::soft::API;
    use wharfage::sys::urma::{Api, urma_context_t, urma_jetty_cfg_t, urma_jetty_t};

    /// Makes a queue that takes fewer pieces than it was asked for.
    unsafe extern "C" fn narrow(
        context: *mut urma_context_t,
        config: *mut urma_jetty_cfg_t,
    ) -> *mut urma_jetty_t {
        // SAFETY: the arguments are URMA's.
        unsafe {
            (*config).jfs_cfg.max_sge = 4;
            (API.urma_create_jetty)(context, config)
        }
    }
    static NARROW: Api = Api { urma_create_jetty: narrow, ..API };
    // SAFETY: it is the software device, but for a refusal that URMA allows.
    let ledger = Ledger::over(&unsafe { Device::list_from(&NARROW) }.unwrap()[0]);
    let Pair { mut near, far, target, remote } = Pair::new(&ledger.device);
    let mut config = QueueOptions::new(&near.context);
    config.send_pieces = 7;
    near.jetty = Jetty::with_options(&Jfce::new(&near.context).unwrap(), &config).unwrap();
    let read = |pieces| {
        let into: Vec<_> = (0..pieces).map(|_| near.buffer(0, 8)).collect();
        Request::read(&target, into, &remote, 0).tag(pieces)
    };
    let (mut chain, too_many) = (Vec::from([4, 5, 1].map(read)), read(7));
    assert_matches!(near.jetty.post_all(&mut chain), Err(Error::Call { code: libc::EINVAL, .. }));
    assert_eq!(chain.remove(0).into_buffers().len(), 5);
    near.jetty.post_all(&mut chain).unwrap();
    assert_eq!([near.sent(), near.sent()].map(|it| (it.tag, it.len)), [(4, 32), (1, 8)]);
    assert_refused(near.jetty.post(too_many), 7, "pieces of a READ is 7, but the limit is 6");

    ledger.fail("urma_post_jetty_send_wr", 0);
    assert_refused(near.jetty.post(Request::send(&target, near.buffer(0, 8))), 1, "urma_post");
    ledger.fail("urma_post_jfr_wr", 0);
    assert_refused(near.jetty.post_recv(0, near.buffer(0, 8)), 1, "urma_post");
    assert_eq!((near.jetty.in_flight(), near.pool.available()), (0, End::BUFFERS));
    drop(chain);
    drop((near, far, target, remote));
    ledger.assert_clean();
}

#[test]
fn sizes_beyond_the_device_are_refused_by_name() {
    everywhere(|device| {
        let context = device.open().unwrap();
        let jfce = Jfce::new(&context).unwrap();
        type Field = fn(&mut QueueOptions) -> &mut usize;
        let fields: [(&str, Field); 5] = [
            ("send_depth", |config| &mut config.send_depth),
            ("send_pieces", |config| &mut config.send_pieces),
            ("receive_depth", |config| &mut config.receive_depth),
            ("receive_pieces", |config| &mut config.receive_pieces),
            ("inline", |config| &mut config.inline),
        ];
        for (name, field) in fields {
            let mut config = QueueOptions::new(&context);
            *field(&mut config) = usize::MAX;
            assert_matches!(Jetty::with_options(&jfce, &config), Err(Error::Limit { what, .. }) if what == name);
            *field(&mut config) = 0;
            assert_eq!(Jetty::with_options(&jfce, &config).is_ok(), name == "inline");
        }
        let config = QueueOptions::new(&context);
        let no_room_for_the_marker = Jfc::new(&jfce, config.send_depth).unwrap();
        assert_matches!(Jfs::new(no_room_for_the_marker, &config), Err(Error::Limit { .. }));
        assert_matches!(Segment::new(&context, 0, Access::Local), Err(Error::Invalid(_)));
        assert_matches!(
            Segment::new(&context, usize::MAX, Access::Local),
            Err(Error::System { .. })
        );
        assert_matches!(BufferPool::new(&context, usize::MAX, 64), Err(Error::Limit { .. }));
    });
}

#[test]
fn segments_and_buffers_check_their_bounds() {
    let End { segment, pool, .. } = End::new(&Device::preferred().unwrap());
    assert_matches!(segment.write(End::SEGMENT - 1, &[0; 2]), Err(Error::Limit { .. }));
    assert_matches!(segment.read(usize::MAX, &mut [0; 2]), Err(Error::Limit { .. }));
    assert_matches!(segment.atomic(End::SEGMENT), Err(Error::Limit { .. }));
    assert_matches!(segment.atomic(4), Err(Error::Invalid(_)));
    assert_matches!(pool.take().unwrap().set_len(End::CAPACITY + 1), Err(Error::Limit { .. }));
    assert_eq!(std::iter::from_fn(|| pool.take()).collect::<Vec<_>>().len(), End::BUFFERS);
}

#[test]
fn closing_a_handle_that_is_in_use_says_so_and_harms_nothing() {
    everywhere(|device| {
        let Pair { mut near, mut far, target, .. } = Pair::new(device);
        near.jetty.post(Request::send(&target, near.segment.range(0..8))).unwrap();
        assert_matches!(target.close(), Err(Error::InUse));
        assert_matches!(near.segment.close(), Err(Error::InUse));
        assert_matches!(near.context.close(), Err(Error::InUse));
        far.post_recv(0);
        assert_eq!(near.jetty.wait(PATIENCE).unwrap().status, Status::SUCCESS);
    });
}
