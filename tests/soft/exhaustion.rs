//! Running out of descriptors or memory while requests are under way.

use std::assert_matches;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wharfage::urma::*;

use crate::assert_works;
use crate::support::*;

fn limited<R>(resource: Resource, limit: u64, action: impl FnOnce() -> R) -> R {
    let original = getrlimit(resource);
    setrlimit(resource, Rlimit { current: Some(limit), ..original }).unwrap();
    let result = action();
    setrlimit(resource, original).unwrap();
    result
}

#[test]
fn a_request_that_finds_no_descriptor_fails_and_the_next_works() {
    on_each_transport(|_| {
        alone(|| {
            let mut pair = Pair::new(&Device::software());
            assert_works(&mut pair);
            let mut failures = 0;
            // Both ends are in this process, so each step of either is the first to fail in turn.
            for spare in 0..6 {
                pair.near.jetty = Jetty::new(&pair.near.context).unwrap();
                let free: Vec<_> =
                    (0..=spare).map(|_| rustix::io::dup(std::io::stdin()).unwrap()).collect();
                let limit = std::os::fd::AsRawFd::as_raw_fd(&free[spare]) as u64;
                drop(free);
                pair.far.post_recv(0);
                let send = Request::send(&pair.target, b"first");
                if limited(Resource::Nofile, limit, || pair.near.complete(send)).status
                    != Status::SUCCESS
                {
                    failures += 1;
                    pair.near.complete(Request::send(&pair.target, b"first")).check().unwrap();
                }
                assert_eq!(pair.far.received().buffers[0][..], *b"first");
                assert_works(&mut pair);
            }
            assert_matches!(failures, 1..6);
        });
    });
}

#[test]
fn a_target_without_descriptors_keeps_its_peers() {
    let mut peer = Peer::spawn(|line| {
        let mut end = End::new(&Device::software());
        end.post_recv(0);
        line.send(&end.jetty.descriptor().to_bytes());
        line.send(&end.segment.descriptor().to_bytes());
        line.recv();
        limited(Resource::Nofile, 3, || {
            line.nudge();
            line.recv();
        });
        line.nudge();
        assert_eq!(end.received().buffers[0][..], *b"second");
    });
    let mut end = End::new(&Device::software());
    let target =
        end.context.import_jetty(&JettyDescriptor::from_bytes(&peer.line.recv()).unwrap()).unwrap();
    let remote = end
        .context
        .import_segment(&SegmentDescriptor::from_bytes(&peer.line.recv()).unwrap())
        .unwrap();
    end.complete(Request::write(&target, b"x", &remote, 0)).check().unwrap();
    peer.line.nudge();
    peer.line.recv();
    assert_eq!(end.complete(Request::send(&target, b"first")).status, Status::NO_ANSWER);
    end.complete(Request::write(&target, b"x", &remote, 0)).check().unwrap();
    peer.line.nudge();
    peer.line.recv();
    end.complete(Request::send(&target, b"second")).check().unwrap();
    peer.finish();
}

#[test]
fn memory_that_cannot_be_had_is_an_error() {
    alone(|| {
        const LEN: usize = 1 << 30;
        let mut pair = Pair::new(&Device::software());
        assert_works(&mut pair);
        let large = Segment::new(&pair.far.context, LEN, Access::ReadWrite).unwrap();
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
        let used =
            statm.split(' ').next().unwrap().parse::<usize>().unwrap() * rustix::param::page_size();
        limited(Resource::As, (used + LEN / 2) as u64, || {
            let error = Segment::new(&pair.near.context, LEN, Access::Local).unwrap_err();
            assert!(error.to_string().contains("Cannot allocate memory"), "{error}");
            let remote = pair.near.context.import_segment(&large.descriptor()).unwrap();
            let write = Request::write(&pair.target, b"x", &remote, 0);
            assert_eq!(pair.near.complete(write).status, Status::LOCAL_OPERATION);
        });
        assert_works(&mut pair);
    });
}

/// The kernel lets a user have only as many descriptors in flight as `ulimit -n`, unless it is root.
#[test]
fn too_many_descriptors_in_flight_only_delay() {
    use std::mem::MaybeUninit;
    use std::os::fd::AsFd;

    use rustix::net::{self, SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

    alone(|| {
        if rustix::process::geteuid().is_root() {
            // SAFETY: it only changes this process's user.
            assert_eq!(unsafe { libc::setuid(65_533) }, 0);
        }
        let Pair { mut near, far, target, .. } = Pair::new(&Device::software());
        let (hoard, unread) = std::os::unix::net::UnixStream::pair().unwrap();
        let input = std::io::stdin();
        let (files, mut space) = ([input.as_fd(); 200], [MaybeUninit::uninit(); 1024]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(&files)));
        net::sendmsg(&hoard, &[std::io::IoSlice::new(b"x")], &mut control, SendFlags::empty())
            .unwrap();
        limited(Resource::Nofile, 150, || {
            let imports: Vec<_> = (0..100)
                .map(|_| near.context.import_segment(&far.segment.descriptor()).unwrap())
                .collect();
            near.jetty.post(Request::write(&target, b"x", &imports[99], 0)).unwrap();
            assert_matches!(near.jetty.wait_send(MOMENT), Err(Error::TimedOut));
            drop(unread);
            assert_eq!(near.sent().status, Status::SUCCESS);
        });
    });
}
