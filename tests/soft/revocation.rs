//! Once unregistering has succeeded no write lands, even from a peer that was stopped in mid-copy.

use std::time::{Duration, Instant};

use wharfage::urma::*;

use crate::support::*;

const LEN: usize = 16 << 20;

/// A peer that writes ones over a segment until that is refused, and a jetty for it to aim at.
fn writer() -> Peer {
    Peer::spawn(|line| {
        let mut end = End::new(&Device::software());
        let target = end
            .context
            .import_jetty(&JettyDescriptor::from_bytes(&line.receive()).unwrap())
            .unwrap();
        let remote = end
            .context
            .import_segment(&SegmentDescriptor::from_bytes(&line.receive()).unwrap())
            .unwrap();
        let ones = Segment::new(&end.context, LEN, Access::Local).unwrap();
        ones.write(0, &vec![1; LEN]).unwrap();
        let mut write =
            || end.complete(Request::write(&target, ones.range(0..LEN), &remote, 0)).status;
        assert_eq!(write(), Status::SUCCESS);
        line.nudge();
        assert_eq!(
            std::iter::repeat_with(write).find(|&it| it != Status::SUCCESS),
            Some(Status::REMOTE_ACCESS)
        );
    })
}

/// Has `peer` write over `segment`, and stops it while it does.
fn stop_in_mid_copy(peer: &mut Peer, jetty: &Jetty, segment: &Segment) {
    peer.line.send(&jetty.descriptor().to_bytes());
    peer.line.send(&segment.descriptor().to_bytes());
    peer.line.receive();
    std::thread::sleep(MOMENT);
    peer.stop();
}

/// Whether unregistering succeeded. If so, nothing may land later; if not, the memory must be kept.
fn unregister_under(mut peer: Peer, region: &Region) -> bool {
    let context = Device::software().open().unwrap();
    let jetty = Jetty::new(&context).unwrap();
    let segment = Segment::register(&context, region, Access::ReadWrite).unwrap();
    stop_in_mid_copy(&mut peer, &jetty, &segment);
    let closed = promptly(|| segment.close()).is_ok();
    let probe = Segment::register(&context, region, Access::Local).unwrap();
    probe.write(0, &vec![0; LEN]).unwrap();
    peer.resume();
    peer.finish();
    let mut bytes = vec![0; LEN];
    probe.read(0, &mut bytes).unwrap();
    assert!(!closed || !bytes.contains(&1), "a write landed after unregistering");
    closed
}

#[test]
fn users_memory_is_either_safe_or_kept() {
    on_each_transport(|transport| {
        let (peer, region) = (writer(), Region::owning(vec![0_u8; LEN]));
        let closed = unregister_under(peer, &region);
        // Where this process does the copying, it never has to wait.
        assert!(closed || transport == Transport::SharedMemory);
        assert_eq!(region.into_owner::<Vec<u8>>().is_ok(), closed);
    });
}

#[test]
fn a_peer_that_is_stopped_in_a_mapped_region_makes_unregistering_fail() {
    // The peer is all but always copying, but may be stopped between two copies.
    assert!((0..10).any(|_| !unregister_under(writer(), &Region::new(LEN).unwrap())));
}

#[test]
fn a_peer_that_died_in_mid_copy_holds_nothing_up() {
    let (mut peer, region) = (writer(), Region::new(LEN).unwrap());
    let context = Device::software().open().unwrap();
    let jetty = Jetty::new(&context).unwrap();
    let segment = Segment::register(&context, &region, Access::ReadWrite).unwrap();
    stop_in_mid_copy(&mut peer, &jetty, &segment);
    peer.kill();
    segment.close().unwrap();
}

#[test]
fn a_segment_with_memory_of_its_own_never_waits_and_its_successor_is_untouched() {
    let mut peer = writer();
    let context = Device::software().open().unwrap();
    let jetty = Jetty::new(&context).unwrap();
    let segment = Segment::new(&context, LEN, Access::ReadWrite).unwrap();
    stop_in_mid_copy(&mut peer, &jetty, &segment);
    segment.close().unwrap();
    let successor = Segment::new(&context, LEN, Access::ReadWrite).unwrap();
    peer.resume();
    peer.finish();
    let mut bytes = vec![0; LEN];
    successor.read(0, &mut bytes).unwrap();
    assert!(!bytes.contains(&1));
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
