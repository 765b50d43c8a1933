//! Refusals name their fix.

use std::fmt::Debug;
use std::net::Ipv4Addr;
use std::thread;

use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use wharfage::packet::{Action, Backend, FlowPipe, Match, Port, Result};

use crate::lab::{FAR, Lab, NEAR, bring_up, shell, wait_until_up};
use crate::packet_support::{port_of, udp4};
use crate::{near, on_both, queue_for, receive};

on_both!(a_wrong_name_and_a_dead_link_are_told_apart, the_capabilities_named_are_enough);

#[track_caller]
fn assert_says(outcome: Result<impl Debug>, words: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

#[test]
fn bad_settings_are_refused_before_anything_is_opened() {
    let builder = || Port::builder("no-such-thing");
    for depth in [0, 32, 1000, 1 << 21, usize::MAX] {
        assert_says(builder().depth(depth).open(), "a power of two from 64");
    }
    for size in [0, 63, 1 << 20, usize::MAX] {
        assert_says(builder().slot_size(size).open(), "use 64 to");
    }
    assert_says("dpdk".parse::<Backend>(), "use socket, xdp or doca");
    assert_says(port_of(Vec::new()).join([239, 1, 1, 1]), "a capture has no multicast groups");
    #[cfg(not(feature = "doca"))]
    assert_says(builder().backend(Backend::Doca).open(), "feature `doca`");
}

fn a_wrong_name_and_a_dead_link_are_told_apart(backend: Backend) {
    let lab = Lab::new();
    for name in ["eth9", "", "a\0b", &"long".repeat(100)] {
        assert_says(Port::builder(name).backend(backend).open(), "use lo, near");
    }
    assert_says(near(backend).depth(1 << 20).slot_size(9000).open(), "exceed 2 GiB");
    shell(&format!("ip link property add dev {NEAR} altname a-second-and-longer-name"));
    Port::builder("a-second-and-longer-name").backend(backend).open().unwrap();
    lab.far.shell(&format!("ip link set {FAR} down"));
    assert_says(near(backend).open(), "near has no carrier: check its cable");
    shell(&format!("ip link set {NEAR} down"));
    assert_says(near(backend).open(), "near is down: run `ip link set near up`");
}

fn the_capabilities_named_are_enough(backend: Backend) {
    let _lab = Lab::new();
    let open_with = |effective| {
        let open = move || {
            let sets = rustix::thread::CapabilitySets { effective, ..capabilities(None).unwrap() };
            set_capabilities(None, sets).unwrap();
            near(backend).open().map(drop)
        };
        thread::spawn(open).join().unwrap()
    };
    let message = open_with(CapabilitySet::empty()).unwrap_err().to_string();
    let list = message.split_once("`setcap ").unwrap().1.split_once("+ep").unwrap().0;
    let named =
        list.split(',').map(|name| CapabilitySet::from_name(&name[4..].to_uppercase()).unwrap());
    let all: CapabilitySet = named.clone().collect();
    open_with(all).unwrap();
    for missing in named {
        match open_with(all - missing) {
            // A high `ulimit -l` does as well.
            Ok(()) => assert_eq!(missing, CapabilitySet::IPC_LOCK),
            refusal => assert_says(refusal, list),
        }
    }
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn a_second_xdp_port_is_refused_and_harms_nothing() {
    let lab = Lab::new();
    let mut queue = queue_for(&near(Backend::Xdp).open().unwrap(), Match::any());
    assert_says(near(Backend::Xdp).open(), "near already has an XDP program");
    lab.wire().send(&udp4(1, 2));
    assert_eq!(receive(&mut queue, 1), [udp4(1, 2)]);
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn xdp_refuses_vlan_rules_where_it_cannot_see_tags() {
    let _lab = Lab::new();
    shell(&format!("ip link add stacked link {NEAR} type macvlan; {}", bring_up("stacked")));
    wait_until_up("stacked");
    let port = Port::builder("stacked").backend(Backend::Xdp).open().unwrap();
    let mut root = FlowPipe::root(&port);
    assert_says(root.add(0, Match::any().vlan(7), Action::Drop), "use the socket back end");
    root.add(0, Match::any(), Action::Drop).unwrap();
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn xdp_works_at_its_limits_and_refuses_to_pass_them() {
    let lab = Lab::new();
    let port = near(Backend::Xdp).open().unwrap();
    let (mut queue, mut root) = (wharfage::RxQueue::new(&port).unwrap(), FlowPipe::root(&port));
    let last = Match::udp4().dst_port(2);

    // Each combination of lengths is a step that the frame must get past.
    let shape = |n: usize| {
        let src = Ipv4Addr::new(128 + (n / 8) as u8, 0, 0, 0);
        Match::ipv4().src_prefix(src, 8 + (n / 8 % 24) as u8).dst_prefix([0; 4], (n / 192) as u8)
    };
    root.add(7, last, Action::queue(&queue)).unwrap();
    let add = |root: &mut FlowPipe, n: usize| root.add((n % 8 % 7) as u8, shape(n), Action::Drop);
    let places = (0..1000).filter(|n| n % 8 != 7);
    let added: Vec<_> = places.map_while(|n| add(&mut root, n).ok()).collect();
    assert_eq!(added.len(), 512 - 3);
    assert_says(FlowPipe::new(&port), "at most 512 steps");
    assert_says(root.add(0, Match::udp6(), Action::Drop), "at most 512 steps");
    lab.wire().send(&udp4(1, 2));
    assert_eq!(receive(&mut queue, 1), [udp4(1, 2)]);

    added.into_iter().for_each(|rule| _ = root.remove(rule).unwrap());
    // The refused rule has left nothing that this would overlap.
    root.add(0, Match::udp6(), Action::Drop).unwrap();
    let exact = |from| Match::udp4().src_port(from).dst_port(3);
    let room = (0..=u16::MAX)
        .map_while(|from| root.add(1, exact(from), Action::queue(&queue)).ok())
        .count();
    assert_eq!(room, 65_532 - 3);
    assert_says(root.add(1, exact(u16::MAX), Action::Drop), "at most 65532 rules and pipes");
    lab.wire().send_all([udp4(u16::MAX, 3), udp4(65_000, 3)]);
    assert_eq!(receive(&mut queue, 1), [udp4(65_000, 3)]);
}
