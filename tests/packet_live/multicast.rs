//! Joining groups.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use wharfage::packet::{Backend, Match, Port};

use crate::lab::{FAR, Lab, NEAR, Namespace, bring_up, eventually, shell, wait_until_up};
use crate::{near, on_both, queue_for, receive};

on_both!(multicast_arrives_through_a_snooping_bridge);

/// Makes the far side a bridge that forwards only groups that were joined, and returns a host
/// behind it with the addresses 10.0.0.3 and fd00::3.
fn behind_a_snooping_bridge(lab: &Lab) -> Namespace {
    let host = Namespace::new();
    lab.far.shell(&format!(
        "ip link add bridge0 type bridge mcast_igmp_version 3 mcast_mld_version 2 mcast_query_response_interval 1
         ip link add out type veth peer name in netns {}
         ip link set out master bridge0; ip link set {FAR} master bridge0
         bridge link set dev {FAR} mcast_flood off fastleave on
         ip addr add fe80::1/64 dev bridge0 nodad
         {}; {}",
        host.path(),
        bring_up("out"),
        bring_up("bridge0"),
    ));
    host.shell(&format!(
        "{}; ip addr add 10.0.0.3/24 dev in; ip addr add fd00::3/64 dev in nodad; ip route add 224.0.0.0/4 dev in",
        bring_up("in")
    ));
    host.run(|| wait_until_up("in"));
    lab.far.run(|| ["out", "bridge0"].map(wait_until_up));
    lab.far.shell("ip link set bridge0 type bridge mcast_querier 1");
    shell(&format!("ip addr add 10.0.0.2/24 dev {NEAR}; ip addr add fe80::2/64 dev {NEAR} nodad"));
    host
}

/// Waits until the bridge's list of groups has, or lacks, a line with all of `words`.
fn wait_for_bridge(lab: &Lab, words: &[&str], is_listed: bool) {
    eventually(&format!("the bridge to learn of {words:?}"), || {
        let groups = lab.far.shell("bridge mdb show");
        let has_words = |line: &str| words.iter().all(|word| line.contains(word));
        (groups.lines().any(has_words) == is_listed).then_some(())
    });
}

fn multicast_arrives_through_a_snooping_bridge(backend: Backend) {
    let lab = Lab::new();
    let host = behind_a_snooping_bridge(&lab);
    let port = near(backend).open().unwrap();
    let mut queue = queue_for(&port, Match::any().dst_port(9));
    let address = |text: &str| text.parse::<IpAddr>().unwrap();
    for (group, other, sender, is_specific) in [
        ("239.1.1.1", "239.1.1.2", "10.0.0.3", false),
        ("232.1.1.1", "232.1.1.2", "10.0.0.3", true),
        ("ff15::1:1", "ff15::1:2", "fd00::3", false),
        ("ff35::1:3", "ff35::1:4", "fd00::3", true),
    ] {
        let socket = host.run(|| UdpSocket::bind((sender, 0)).unwrap());
        let send = |to: &str, text: &str| _ = socket.send_to(text.as_bytes(), (to, 9)).unwrap();
        send(group, "too early");
        let words = if is_specific { &[group, sender][..] } else { &[group] };
        match is_specific {
            true => port.join_source(address(group), address(sender)).unwrap(),
            false => port.join(address(group)).unwrap(),
        }
        wait_for_bridge(&lab, words, true);
        send(other, "not joined");
        // The bridge forwards by its list only once its querier has waited for answers.
        eventually("the group's frames", || {
            send(group, "joined");
            (port.stats().unwrap().waiting > 0).then_some(())
        });
        assert!(
            receive(&mut queue, 1)
                .iter()
                .all(|frame| frame.ends_with(b"joined") && !frame.ends_with(b"not joined"))
        );
    }
    port.leave(address("239.1.1.1")).unwrap();
    wait_for_bridge(&lab, &["239.1.1.1"], false);
    drop((port, queue));
    wait_for_bridge(&lab, &["ff15::1:1"], false);
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn a_port_joins_more_groups_than_a_socket_can() {
    let _lab = Lab::new();
    let port = Port::open(NEAR).unwrap();
    for n in (0..100).chain(0..100) {
        port.join(Ipv4Addr::new(239, 7, 7, n)).unwrap();
        port.join(Ipv6Addr::new(0xff15, 7, 0, 0, 0, 0, 0, n.into())).unwrap();
    }
    // Last, since /proc shows an interface's sources only if its newest group has some.
    (100..130).for_each(|host| port.join_source([232, 7, 7, 7], [10, 0, 0, host]).unwrap());
    let count = |start: &str| shell(&format!("ip maddr show dev {NEAR}")).matches(start).count();
    let sources = || shell("cat /proc/net/mcfilter").matches("0xe8070707").count();
    assert_eq!((count("239.7.7."), count("ff15:7::"), sources()), (100, 100, 30));
    port.leave([239, 7, 7, 3]).unwrap();
    port.leave_source([232, 7, 7, 7], [10, 0, 0, 100]).unwrap();
    assert_eq!((count("239.7.7."), sources()), (99, 29));

    for (refusal, cause) in [
        (port.leave([239, 7, 7, 3]), "has not joined"),
        (port.join([10, 0, 0, 1]), "not a multicast address"),
        (port.join_source([232, 1, 1, 1], Ipv6Addr::LOCALHOST), "versions differ"),
        (port.join_source([232, 1, 1, 1], [232, 1, 1, 1]), "not a host's address"),
    ] {
        assert!(refusal.as_ref().is_err_and(|it| it.to_string().contains(cause)), "{refusal:?}");
    }
}
