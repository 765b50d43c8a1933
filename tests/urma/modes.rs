//! Connections, shared receive queues and chosen paths.

use std::assert_matches;

use wharfage::urma::*;

use crate::support::*;

#[track_caller]
fn assert_invalid(jetty: &mut Jetty, request: Request<'_>, reason: &str) {
    assert_matches!(jetty.post(request).unwrap_err().error, Error::Invalid(text) if text.contains(reason));
}

#[test]
fn a_connection_carries_every_operation_to_the_one_target_that_it_is_bound_to() {
    everywhere(|device| {
        let connection = |config: &mut QueueOptions| config.mode = Mode::Connection;
        let Pair { mut near, mut far, target, remote } = Pair::with(device, connection);
        let back = far.context.import_jetty(&near.jetty.descriptor()).unwrap();
        assert_invalid(&mut near.jetty, Request::send(&target, b""), "bound");
        near.jetty.bind(&target).unwrap();
        far.jetty.bind(&back).unwrap();
        assert_matches!(near.jetty.bind(&target), Err(Error::Invalid(_)));

        near.post_recv(0);
        far.complete(Request::send(&back, b"hello")).check().unwrap();
        assert_eq!(&near.received().buffers[0][..], b"hello");
        near.complete(Request::write(&target, &[5], &remote, 0)).check().unwrap();
        assert_eq!(near.complete(Request::fetch_add(&target, &remote, 0, 1_u64)).previous, Some(5));
        let read = near.complete(Request::read(&target, near.buffer(0, 1), &remote, 0));
        assert_eq!(read.buffers[0][..], [6]);

        let mut third = jetty_with(&far.context, connection);
        let other = near.context.import_jetty(&third.descriptor()).unwrap();
        assert_invalid(&mut near.jetty, Request::send(&other, b""), "bound");
        near.jetty.post(Request::send(&target, b"")).unwrap();
        assert_matches!(near.jetty.unbind(), Err(Error::InUse));
        far.post_recv(0);
        near.sent().check().unwrap();
        near.jetty.unbind().unwrap();
        assert_invalid(&mut near.jetty, Request::send(&target, b""), "bound");
        target.close().unwrap();

        near.jetty.bind(&other).unwrap();
        third.bind(&back).unwrap();
        third.post_recv(3, Buffers::None).unwrap();
        near.complete(Request::send(&other, b"")).check().unwrap();
        assert_eq!(third.wait(PATIENCE).unwrap().tag, 3);
    });
}

#[test]
fn modes_do_not_mix() {
    let Pair { mut near, far, target, .. } = Pair::new(&Device::preferred().unwrap());
    let mut connected = jetty_with(&near.context, |config| config.mode = Mode::Connection);
    assert_matches!(near.jetty.bind(&target), Err(Error::Invalid(_)));
    assert_matches!(connected.bind(&target), Err(Error::Invalid(_)));
    let of_connected = near.context.import_jetty(&connected.descriptor()).unwrap();
    assert_invalid(&mut near.jetty, Request::send(&of_connected, b""), "same mode");
    assert_matches!(
        far.context.import_jetty(&connected.jfr().descriptor()),
        Err(Error::Invalid(_))
    );
    let (jfce, mut config) = (Jfce::new(&near.context).unwrap(), QueueOptions::new(&near.context));
    config.mode = Mode::Connection;
    let jfs = Jfs::new(Jfc::new(&jfce, config.send_depth + 1).unwrap(), &config);
    assert_matches!(jfs, Err(Error::Invalid(_)));
}

#[test]
fn jetties_share_receives_and_lose_none_when_one_goes() {
    everywhere(|device| {
        let Pair { mut near, far, .. } = Pair::new(device);
        let (jfce, config) = (Jfce::new(&far.context).unwrap(), QueueOptions::new(&far.context));
        let jfr = Jfr::new(Jfc::new(&jfce, config.receive_depth).unwrap(), &config).unwrap();
        let mut shared = SharedJfr::new(jfr);
        let mut jetties = [(); 3].map(|()| shared.jetty(&jfce, &config).unwrap());
        let targets =
            jetties.each_ref().map(|it| near.context.import_jetty(&it.descriptor()).unwrap());
        let ids = jetties.each_ref().map(|jetty| jetty.id().id);
        (0..4).for_each(|tag| shared.post(tag, far.pool.take().unwrap()).unwrap());

        let back = far.context.import_jetty(&near.jetty.descriptor()).unwrap();
        near.post_recv(0);
        jetties[1].post(Request::send(&back, b"")).unwrap();
        assert_eq!(near.received().source.unwrap().id, ids[1]);
        for index in [2, 0, 1] {
            near.complete(Request::send(&targets[index], &[index as u8])).check().unwrap();
        }
        let [gone, mut renewed, _kept] = jetties;
        std::thread::spawn(|| gone.close()).join().unwrap().unwrap();
        renewed.recreate().unwrap();
        for index in [2, 0, 1] {
            let got = shared.wait(PATIENCE).unwrap().into_result().unwrap();
            assert_eq!((got.destination, got.buffers[0][0]), (Some(ids[index]), index as u8));
        }
        let send = || near.jetty.post(Request::send(&targets[2], b"late")).unwrap();
        assert_eq!(&woken_by(send, || shared.wait(PATIENCE)).unwrap().buffers[0][..], b"late");
        assert_eq!(far.pool.available(), End::BUFFERS);
        assert_matches!(shared.close(), Err(Error::InUse));
    });
}

#[test]
fn a_chosen_path_serves_the_queues_whose_priority_carries_it() {
    everywhere(|device| {
        let limits = device.limits().unwrap();
        for kind in [PathKind::Rtp, PathKind::Ctp] {
            let Some(priority) = limits.priorities(kind).last() else { continue };
            for mode in [Mode::Message, Mode::Connection] {
                let choose = |it: &mut QueueOptions| {
                    (it.path, it.priority, it.mode) = (kind, Some(priority), mode)
                };
                let mut ends = [(); 2].map(|()| End::with(device, choose));
                let theirs = [1, 0].map(|other| ends[other].jetty.descriptor());
                let paths =
                    [0, 1].map(|own| ends[own].context.paths(&theirs[own], kind, 1).unwrap()[0]);
                let targets = [0, 1].map(|own| {
                    let other_end = paths[1 - own].descriptor().to_string().parse().unwrap();
                    let path = paths[own].joined(&other_end);
                    let target = ends[own].context.import_jetty_via(&theirs[own], &path).unwrap();
                    if mode == Mode::Connection {
                        ends[own].jetty.bind(&target).unwrap();
                    }
                    target
                });
                let [near, far] = &mut ends;
                // SAFETY: the handles are live.
                let (used, is_ctp) = unsafe {
                    let is_ctp = (*targets[0].as_raw()).path_type()
                        == wharfage::sys::urma::urma_tp_type::URMA_CTP;
                    ((*near.jetty.as_raw()).jetty_cfg.jfs_cfg.priority, is_ctp)
                };
                assert_eq!((used, is_ctp), (priority, kind == PathKind::Ctp));
                far.post_recv(0);
                near.complete(Request::send(&targets[0], b"via")).check().unwrap();
                assert_eq!(&far.received().buffers[0][..], b"via");
            }
        }
    });
}

#[test]
fn a_path_that_does_not_match_the_queue_is_refused() {
    let Pair { near, far, target, .. } = Pair::new(&Device::software());
    let (context, mut config) = (&near.context, QueueOptions::new(&near.context));
    (config.path, config.priority) =
        (PathKind::Ctp, context.limits().priorities(PathKind::Rtp).next());
    let refused = Jetty::with_options(&Jfce::new(context).unwrap(), &config);
    assert_matches!(refused, Err(Error::Invalid(text)) if text.contains("priority"));

    let mut compact = jetty_with(context, |config| config.path = PathKind::Ctp);
    assert_invalid(&mut compact, Request::send(&target, b""), "kind of path");
    let path = context.paths(&far.jetty.descriptor(), PathKind::Ctp, 4).unwrap()[0];
    let target = context.import_jetty_via(&far.jetty.descriptor(), &path).unwrap();
    let too_long = compact.post(Request::send(&target, near.segment.range(0..4097)));
    assert_matches!(too_long.unwrap_err().error, Error::Limit { limit: 4096, .. });
}
