//! Requests over TCP.

use std::sync::atomic::Ordering::Acquire;

use wharfage::urma::*;

use crate::support::*;

#[test]
fn the_end_of_a_burst_arrives_without_another_call() {
    Transport::Tcp.run(|| {
        let Pair { mut near, far, target, remote } = Pair::new(&Device::software());
        let word = far.segment.atomic(0).unwrap();
        let mut value = 0_u64;
        for burst in (1..40).chain([200]) {
            for _ in 0..burst {
                value += 1;
                near.jetty
                    .post(Request::write(&target, &value.to_ne_bytes(), &remote, 0).unsignalled())
                    .unwrap();
            }
            eventually("the last write lands", || word.load(Acquire) == value);
            near.complete(Request::write(&target, b"x", &remote, 8)).check().unwrap();
        }
    });
}

#[test]
fn a_burst_over_many_queues_arrives_without_another_call() {
    Transport::Tcp.run(|| {
        let Pair { near, far, target, remote } = Pair::new(&Device::software());
        let mut jetties: Vec<_> = (0..8).map(|_| jetty_with(&near.context, |_| {})).collect();
        let mut value = 0_u64;
        for laps in [1, 2, 3, 50, 1, 50] {
            for _ in 0..laps {
                value += 1;
                for (index, jetty) in jetties.iter_mut().enumerate() {
                    let bytes = value.to_ne_bytes();
                    let write = Request::write(&target, &bytes, &remote, index * 8);
                    jetty.post(write.unsignalled()).unwrap();
                }
            }
            eventually("the last writes land", || {
                (0..8).all(|index| far.segment.atomic(index * 8).unwrap().load(Acquire) == value)
            });
        }
    });
}

/// The target only peeks at these, and takes them out of the socket later.
#[test]
fn a_trickle_of_any_lengths_lands_once_and_in_order() {
    Transport::Tcp.run(|| {
        let Pair { mut near, mut far, target, remote } = Pair::new(&Device::software());
        let (mut random, long) = (fastrand::Rng::with_seed(1), End::SEGMENT);
        for seed in 0..200 {
            let len = random.choice([0, 1, 8, 500, 990, 1010, 4060, 4100, long]).unwrap();
            near.segment.write(0, &pattern(seed, len)).unwrap();
            let write = Request::write(&target, near.segment.range(0..len), &remote, 0);
            near.jetty.post(write.unsignalled()).unwrap();
            far.jetty.post_recv(0, Buffers::None).unwrap();
            let send = Request::send(&target, b"").immediate(seed);
            let is_signalled = seed % 20 == 19;
            near.jetty.post(if is_signalled { send } else { send.unsignalled() }).unwrap();
            assert_eq!(far.received().immediate, Some(seed));
            assert!(far.bytes(0, len) == pattern(seed, len));
            if is_signalled {
                near.sent().check().unwrap();
            }
        }
    });
}

#[test]
fn a_refused_write_amid_a_run_touches_nothing_and_fails_alone() {
    Transport::Tcp.run(|| {
        let Pair { mut near, far, target, remote } = Pair::new(&Device::software());
        let descriptor = far.segment.descriptor();
        let wrong = descriptor.with_token(Token(!descriptor.token().0));
        let wrong = near.context.import_segment(&wrong).unwrap();
        let segments = [&remote, &remote, &wrong, &remote, &remote];
        let write = |(at, segment)| Request::write(&target, b"x", segment, at);
        near.jetty.post_all(&mut segments.into_iter().enumerate().map(write).collect()).unwrap();
        let succeeded = segments.map(|_| near.sent().status == Status::SUCCESS);
        assert_eq!(succeeded, [true, true, false, true, true]);
        assert_eq!(far.bytes(0, 5), b"xx\0xx");
    });
}

#[test]
fn a_target_that_has_stopped_polling_still_serves() {
    Transport::Tcp.run(|| {
        let Pair { mut near, mut far, target, remote } = Pair::new(&Device::software());
        for _ in 0..20 {
            std::thread::scope(|scope| {
                let reads = scope.spawn(|| {
                    for _ in 0..100 {
                        let read = Request::read(&target, near.buffer(0, 8), &remote, 0);
                        promptly(|| near.complete(read)).check().unwrap();
                    }
                });
                for _ in 0..2000 {
                    assert!(far.jetty.wait_recv(wharfage::Wait::No).is_err());
                }
                reads.join().unwrap();
            });
        }
    });
}

#[test]
fn a_message_that_waits_for_a_receive_holds_up_no_other_queue() {
    Transport::Tcp.run(|| {
        let Pair { mut near, mut far, target, remote } = Pair::new(&Device::software());
        near.jetty.post(Request::send(&target, b"waits")).unwrap();
        let mut other = Jetty::new(&near.context).unwrap();
        other.post(Request::write(&target, b"passes", &remote, 0)).unwrap();
        assert_eq!(other.wait_send(PATIENCE).unwrap().status, Status::SUCCESS);
        far.post_recv(0);
        assert_eq!(far.received().buffers[0][..], *b"waits");
        assert_eq!(near.sent().status, Status::SUCCESS);
    });
}

#[test]
fn nothing_lands_after_its_queue_is_closed() {
    Transport::Tcp.run(|| {
        const LEN: usize = 4 << 20;
        let Pair { near, far, target, .. } = Pair::new(&Device::software());
        let ones = Segment::new(&near.context, LEN, Access::Local).unwrap();
        ones.write(0, &vec![1; LEN]).unwrap();
        let segment = Segment::new(&far.context, LEN, Access::ReadWrite).unwrap();
        let remote = near.context.import_segment(&segment.descriptor()).unwrap();
        for _ in 0..5 {
            let mut jetty = Jetty::new(&near.context).unwrap();
            for _ in 0..8 {
                jetty.post(Request::write(&target, ones.range(0..LEN), &remote, 0)).unwrap();
            }
            jetty.wait_send(PATIENCE).unwrap().check().unwrap();
            jetty.close().unwrap();
            let mut bytes = vec![0; LEN];
            segment.write(0, &bytes).unwrap();
            std::thread::sleep(MOMENT);
            segment.read(0, &mut bytes).unwrap();
            assert!(!bytes.contains(&1));
        }
    });
}

#[test]
fn a_reader_that_is_stopped_costs_the_target_little_memory_and_no_processor() {
    Transport::Tcp.run(|| {
        const LEN: usize = 64 << 20;
        let mut peer = Peer::spawn(|line| {
            let mut end = End::new(&Device::software());
            let target = end
                .context
                .import_jetty(&JettyDescriptor::from_bytes(&line.recv()).unwrap())
                .unwrap();
            let remote = end
                .context
                .import_segment(&SegmentDescriptor::from_bytes(&line.recv()).unwrap())
                .unwrap();
            let into = Segment::new(&end.context, LEN, Access::Local).unwrap();
            for _ in 0..200 {
                end.jetty.post(Request::read(&target, into.range(0..LEN), &remote, 0)).unwrap();
            }
            end.sent().check().unwrap();
            line.nudge();
            line.recv();
        });
        let end = End::new(&Device::software());
        let segment = Segment::new(&end.context, LEN, Access::Read).unwrap();
        segment.write(0, &vec![1; LEN]).unwrap();
        let status = |field: usize| -> u64 {
            let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
            stat.rsplit(") ").next().unwrap().split(' ').nth(field - 3).unwrap().parse().unwrap()
        };
        let (ticks, pages) = (|| status(14) + status(15), || status(24));
        let before = pages();
        peer.line.send(&end.jetty.descriptor().to_bytes());
        peer.line.send(&segment.descriptor().to_bytes());
        peer.line.recv();
        peer.stop();
        eventually("it uses no processor", || {
            let start = ticks();
            std::thread::sleep(MOMENT * 5);
            ticks() == start
        });
        assert!(pages().saturating_sub(before) * rustix::param::page_size() as u64 <= 8 << 20);
    });
}

/// C programs do this; the safe layer never does.
#[test]
fn a_read_in_flight_leaves_memory_alone_once_that_is_unregistered() {
    use wharfage::sys::urma::*;

    Transport::Tcp.run(|| {
        let mut peer = Peer::spawn(|line| {
            let end = End::new(&Device::software());
            end.segment.write(0, &[1; 64]).unwrap();
            line.send(&end.jetty.descriptor().to_bytes());
            line.send(&end.segment.descriptor().to_bytes());
            line.recv();
        });
        let mut end = End::new(&Device::software());
        let target = end
            .context
            .import_jetty(&JettyDescriptor::from_bytes(&peer.line.recv()).unwrap())
            .unwrap();
        let remote = end
            .context
            .import_segment(&SegmentDescriptor::from_bytes(&peer.line.recv()).unwrap())
            .unwrap();
        let (api, mut bytes) = (&wharfage::soft::API, vec![0_u8; 64]);
        peer.stop();
        // SAFETY: the arguments are valid, `bytes` outlives the queue, and nothing else uses the jetty.
        let status = unsafe {
            let addr = bytes.as_mut_ptr() as u64;
            let mut config = urma_seg_cfg_t { va: addr, len: 64, ..Default::default() };
            config.flag.bs.set_access(URMA_ACCESS_LOCAL_ONLY);
            let tseg = (api.urma_register_seg)(end.context.as_raw(), &mut config);
            let mut local = urma_sge_t { addr, len: 64, tseg, ..Default::default() };
            let mut far =
                urma_sge_t { addr: (*remote.as_raw()).seg.ubva.va, tseg: remote.as_raw(), ..local };
            let mut wr = urma_jfs_wr_t {
                opcode: urma_opcode::URMA_OPC_READ,
                tjetty: target.as_raw(),
                ..Default::default()
            };
            wr.__bindgen_anon_1.rw.src = urma_sg_t { sge: &mut far, num_sge: 1 };
            wr.__bindgen_anon_1.rw.dst = urma_sg_t { sge: &mut local, num_sge: 1 };
            let (jetty, mut record) = (end.jetty.as_raw(), urma_cr_t::default());
            assert_eq!((api.urma_post_jetty_send_wr)(jetty, &mut wr, &mut std::ptr::null_mut()), 0);
            assert_eq!((api.urma_unregister_seg)(tseg), 0);
            peer.resume();
            let jfc = (*jetty).jetty_cfg.jfs_cfg.jfc;
            eventually("it completes", || (api.urma_poll_jfc)(jfc, 1, &mut record) == 1);
            record.status
        };
        assert_eq!((status, bytes), (urma_cr_status::URMA_CR_LOC_ACCESS_ERR, vec![0; 64]));
        end.jetty = Jetty::new(&end.context).unwrap();
        let read = end.complete(Request::read(&target, end.buffer(0, 64), &remote, 0));
        assert_eq!(read.buffers[0][..], [1; 64]);
    });
}

#[test]
fn what_has_failed_for_a_stopped_peer_does_not_land_when_that_resumes() {
    on_each_transport(|_| {
        let mut peer = Peer::spawn(|line| {
            let (mut end, region) = (End::new(&Device::software()), Region::owning(vec![0_u64]));
            let counter = Segment::register(&end.context, &region, Access::Atomic).unwrap();
            line.send(&end.jetty.descriptor().to_bytes());
            line.send(&counter.descriptor().to_bytes());
            line.recv();
            // The messages are known to wait, until the sender gives up on them.
            assert!(end.jetty.wait_recv(MOMENT).is_err());
            line.nudge();
            line.recv();
            std::thread::sleep(MOMENT);
            end.post_recv(0);
            assert!(end.jetty.wait_recv(MOMENT).is_err());
            assert_eq!(counter.atomic(0).unwrap().load(Acquire), 1);
        });
        let (end, line) = (End::new(&Device::software()), &mut peer.line);
        let target =
            end.context.import_jetty(&JettyDescriptor::from_bytes(&line.recv()).unwrap()).unwrap();
        let remote = end
            .context
            .import_segment(&SegmentDescriptor::from_bytes(&line.recv()).unwrap())
            .unwrap();
        let (mut adder, mut sender) =
            (Jetty::new(&end.context).unwrap(), Jetty::new(&end.context).unwrap());
        let add = || Request::fetch_add(&target, &remote, 0, 1_u64);
        adder.post(add()).unwrap();
        adder.wait_send(PATIENCE).unwrap().check().unwrap();
        sender.post(Request::send(&target, b"late")).unwrap();
        line.nudge();
        line.recv();
        peer.stop();
        adder.post(add()).unwrap();
        std::thread::scope(|scope| {
            for jetty in [&mut adder, &mut sender] {
                scope.spawn(|| {
                    assert_eq!(jetty.wait_send(PATIENCE).unwrap().status, Status::NO_ANSWER)
                });
            }
        });
        peer.resume();
        peer.line.nudge();
        peer.finish();
    });
}
