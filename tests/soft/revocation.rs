//! Once unregistering has succeeded no write lands, even from a peer that was stopped in mid-copy.

use std::time::{Duration, Instant};

use wharfage::urma::*;

use crate::support::*;

const LEN: usize = 16 << 20;

/// A peer that writes ones and twos in turn over a segment until that is refused, and a jetty for it to aim at.
fn writer() -> Peer {
    Peer::spawn(|line| {
        let mut end = End::new(&Device::software());
        let target =
            end.context.import_jetty(&JettyDescriptor::from_bytes(&line.recv()).unwrap()).unwrap();
        let remote = end
            .context
            .import_segment(&SegmentDescriptor::from_bytes(&line.recv()).unwrap())
            .unwrap();
        let fills = Segment::new(&end.context, 2 * LEN, Access::Local).unwrap();
        fills.write(0, &[vec![1; LEN], vec![2; LEN]].concat()).unwrap();
        let mut from = 0;
        let mut write = || {
            from ^= LEN;
            end.complete(Request::write(&target, fills.range(from..from + LEN), &remote, 0)).status
        };
        assert_eq!(write(), Status::SUCCESS);
        line.nudge();
        assert_eq!(
            std::iter::repeat_with(write).find(|&it| it != Status::SUCCESS),
            Some(Status::REMOTE_ACCESS)
        );
    })
}

/// Has `peer` write over `segment`, and stops it. If it copies through a mapping, which it can be
/// stopped in, that is in the middle of a write.
fn stop_while_writing(peer: &mut Peer, jetty: &Jetty, segment: &Segment, is_mapped: bool) {
    peer.line.send(&jetty.descriptor().to_bytes());
    peer.line.send(&segment.descriptor().to_bytes());
    peer.line.recv();
    eventually("it is stopped in mid-copy", || {
        peer.stop();
        let samples = [LEN / 4, LEN - LEN / 4].map(|at| bytes_of(segment, at, 1));
        let is_there = !is_mapped || samples[0] != samples[1];
        if !is_there {
            peer.resume();
        }
        is_there
    });
}

/// Whether unregistering succeeded. If so, nothing may land later; if not, the memory must be kept.
fn unregister_under(mut peer: Peer, region: &Region, is_mapped: bool) -> bool {
    let context = Device::software().open().unwrap();
    let jetty = Jetty::new(&context).unwrap();
    let segment = Segment::register(&context, region, Access::ReadWrite).unwrap();
    stop_while_writing(&mut peer, &jetty, &segment, is_mapped);
    let closed = promptly(|| segment.close()).is_ok();
    let probe = Segment::register(&context, region, Access::Local).unwrap();
    probe.write(0, &vec![0; LEN]).unwrap();
    peer.resume();
    peer.finish();
    let mut bytes = vec![0; LEN];
    probe.read(0, &mut bytes).unwrap();
    assert!(!closed || bytes == vec![0; LEN], "a write landed after unregistering");
    closed
}

#[test]
fn users_memory_is_either_safe_or_kept() {
    on_each_transport(|transport| {
        let (peer, region) = (writer(), Region::owning(vec![0_u8; LEN]));
        let closed = unregister_under(peer, &region, false);
        // Where this process does the copying, it never has to wait.
        assert!(closed || transport == Transport::SharedMemory);
        assert_eq!(region.into_owner::<Vec<u8>>().is_ok(), closed);
    });
}

#[test]
fn a_peer_that_is_stopped_in_a_mapped_region_makes_unregistering_fail() {
    assert!(!unregister_under(writer(), &Region::new(LEN).unwrap(), true));
}

#[test]
fn a_peer_that_died_in_mid_copy_holds_nothing_up() {
    let (mut peer, region) = (writer(), Region::new(LEN).unwrap());
    let context = Device::software().open().unwrap();
    let jetty = Jetty::new(&context).unwrap();
    let segment = Segment::register(&context, &region, Access::ReadWrite).unwrap();
    stop_while_writing(&mut peer, &jetty, &segment, true);
    peer.kill();
    segment.close().unwrap();
}

#[test]
fn a_segment_with_memory_of_its_own_never_waits_and_its_successor_is_untouched() {
    let mut peer = writer();
    let context = Device::software().open().unwrap();
    let jetty = Jetty::new(&context).unwrap();
    let segment = Segment::new(&context, LEN, Access::ReadWrite).unwrap();
    stop_while_writing(&mut peer, &jetty, &segment, true);
    segment.close().unwrap();
    let successor = Segment::new(&context, LEN, Access::ReadWrite).unwrap();
    peer.resume();
    peer.finish();
    let mut bytes = vec![0; LEN];
    successor.read(0, &mut bytes).unwrap();
    assert!(bytes == vec![0; LEN]);
}

#[test]
fn a_read_that_succeeds_holds_nothing_from_after_unregistering() {
    on_each_transport(|_| {
        const LEN: usize = 1 << 20;
        let Pair { mut near, far, target, .. } = Pair::new(&Device::software());
        let into = Segment::new(&near.context, LEN, Access::Local).unwrap();
        let (deadline, mut bytes) = (Instant::now() + Duration::from_millis(300), vec![0; LEN]);
        for region in [Region::new(LEN).unwrap(), Region::owning(vec![0_u8; LEN])].iter().cycle() {
            let probe = Segment::register(&far.context, region, Access::Local).unwrap();
            probe.write(0, &vec![1; LEN]).unwrap();
            let segment = Segment::register(&far.context, region, Access::Read).unwrap();
            let remote = near.context.import_segment(&segment.descriptor()).unwrap();
            let mut read =
                || near.complete(Request::read(&target, into.range(0..LEN), &remote, 0)).status;
            assert_eq!(read(), Status::SUCCESS);
            std::thread::scope(|scope| {
                scope.spawn(move || {
                    segment.close().unwrap();
                    probe.write(LEN - 8, &[2; 8]).unwrap();
                });
                while read() == Status::SUCCESS {
                    into.read(LEN - 8, &mut bytes[..8]).unwrap();
                    assert_eq!(bytes[..8], [1; 8]);
                }
            });
            if Instant::now() > deadline {
                break;
            }
        }
    });
}
