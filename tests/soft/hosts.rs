//! Two network namespaces, joined by a veth pair, stand for two hosts.

use std::assert_matches;
use std::process::Command;
use std::time::{Duration, Instant};

use wharfage::urma::*;

use crate::support::*;
use crate::{KEY, open_on};

fn ip(arguments: &str) {
    assert!(
        Command::new("ip").args(arguments.split(' ')).status().unwrap().success(),
        "ip {arguments}"
    );
}

/// For this thread, and the threads and processes that it starts.
fn enter_a_new_network() {
    // SAFETY: the descriptor table stays shared.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNET) }.unwrap();
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn hosts_talk_until_they_are_cut_off_and_again_afterwards() {
    const LEN: usize = 8 << 20;
    let mut peer = Peer::spawn(|line| {
        enter_a_new_network();
        line.send(rustix::thread::gettid().as_raw_nonzero().to_string().as_bytes());
        line.recv();
        ["address add fd00::2/64 dev far nodad", "link set far up"].into_iter().for_each(ip);
        let context = open_on("far", KEY, false);
        let (jetty, segment) = (
            Jetty::new(&context).unwrap(),
            Segment::new(&context, LEN, Access::ReadWrite).unwrap(),
        );
        line.send(&jetty.descriptor().to_bytes());
        line.send(&segment.descriptor().to_bytes());
        // Without its address it drops what comes, and says nothing.
        for change in ["del fd00::2/64 dev far", "add fd00::2/64 dev far nodad"] {
            line.recv();
            ip(&format!("address {change}"));
            line.nudge();
        }
        line.recv();
    });
    enter_a_new_network();
    ip(&format!("link add near type veth peer name far netns {}", peer.line.receive_text()));
    ["address add fd00::1/64 dev near nodad", "link set near up"].into_iter().for_each(ip);
    peer.line.nudge();
    let theirs = JettyDescriptor::from_bytes(&peer.line.recv()).unwrap();
    let segment = SegmentDescriptor::from_bytes(&peer.line.recv()).unwrap();

    let error = Device::software().open_on(None).unwrap().import_jetty(&theirs).unwrap_err();
    assert!(error.to_string().contains("WHARFAGE_LISTEN"), "{error}");

    let context = open_on("fd00::1", KEY, false);
    let (target, remote) =
        (context.import_jetty(&theirs).unwrap(), context.import_segment(&segment).unwrap());
    let (mut jetty, local) =
        (Jetty::new(&context).unwrap(), Segment::new(&context, 2 * LEN, Access::Local).unwrap());
    let there_and_back = |jetty: &mut Jetty, seed| {
        let mut bytes = pattern(seed, LEN);
        local.write(0, &bytes).unwrap();
        jetty.post(Request::write(&target, local.range(0..LEN), &remote, 0)).unwrap();
        jetty.post(Request::read(&target, local.range(LEN..2 * LEN), &remote, 0)).unwrap();
        let statuses = [(); 2].map(|()| jetty.wait_send(PATIENCE).unwrap().status);
        local.read(LEN, &mut bytes).unwrap();
        assert_eq!(statuses == [Status::SUCCESS; 2], bytes == pattern(seed, LEN));
        statuses
    };
    // A new link may drop its first packets.
    eventually("the hosts talk", || there_and_back(&mut jetty, 1) == [Status::SUCCESS; 2]);

    peer.line.nudge();
    peer.line.recv();
    let start = Instant::now();
    assert_eq!(there_and_back(&mut jetty, 2), [Status::NO_ANSWER; 2]);
    assert_matches!(start.elapsed(), time if time > Duration::from_secs(3));

    peer.line.nudge();
    peer.line.recv();
    eventually("the hosts talk again", || there_and_back(&mut jetty, 3) == [Status::SUCCESS; 2]);
    peer.line.nudge();
    peer.finish();
}
