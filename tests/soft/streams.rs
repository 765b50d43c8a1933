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
            near.complete(Request::write(&target, b"x", &remote, 8)).ok().unwrap();
        }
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
                        promptly(|| near.complete(read)).ok().unwrap();
                    }
                });
                for _ in 0..2000 {
                    assert!(far.jetty.wait_receive(wharfage::Wait::No).is_err());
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
        far.post_receive(0);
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
            jetty.wait_send(PATIENCE).unwrap().ok().unwrap();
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
                .import_jetty(&JettyDescriptor::from_bytes(&line.receive()).unwrap())
                .unwrap();
            let remote = end
                .context
                .import_segment(&SegmentDescriptor::from_bytes(&line.receive()).unwrap())
                .unwrap();
            let into = Segment::new(&end.context, LEN, Access::Local).unwrap();
            for _ in 0..200 {
                end.jetty.post(Request::read(&target, into.range(0..LEN), &remote, 0)).unwrap();
            }
            end.sent().ok().unwrap();
            line.nudge();
            line.receive();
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
        peer.line.receive();
        peer.stop();
        eventually("it uses no processor", || {
            let start = ticks();
            std::thread::sleep(MOMENT * 5);
            ticks() == start
        });
        assert!(pages().saturating_sub(before) * rustix::param::page_size() as u64 <= 8 << 20);
    });
}
