//! What rules and RSS see of a frame.

use std::net::SocketAddr;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use wharfage::packet::{FlowKey, LinkType, Match, RssFields};

use crate::packet_support::*;

const PORTS: Option<(u16, u16)> = Some((1000, 2000));

fn packet(protocol: u8, src: &str, dst: &str) -> Vec<u8> {
    ip_packet(protocol, src.parse().unwrap(), dst.parse().unwrap(), b"payload!")
}

fn v4(protocol: u8) -> Vec<u8> {
    packet(protocol, "10.0.0.1:1000", "10.0.0.2:2000")
}

fn v6(protocol: u8) -> Vec<u8> {
    packet(protocol, "[fd00::1]:1000", "[fd00::2]:2000")
}

fn key(packet: &[u8]) -> FlowKey {
    frame(LinkType::RawIp, packet).key()
}

fn transport(packet: &[u8]) -> (Option<u8>, Option<(u16, u16)>) {
    (key(packet).protocol(), key(packet).ports())
}

fn patched(mut packet: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    packet[at..at + bytes.len()].copy_from_slice(bytes);
    packet
}

fn v4_with_options() -> Vec<u8> {
    let mut packet = v4(TCP);
    packet.splice(20..20, [1; 8]);
    (packet[0], packet[3]) = (0x47, packet[3] + 8);
    packet
}

/// Puts an extension header, given from its second byte on, at the front of an IPv6 chain.
fn extended(mut packet: Vec<u8>, kind: u8, header: &[u8]) -> Vec<u8> {
    packet.splice(40..40, [&[packet[6]], header].concat());
    (packet[5], packet[6]) = (packet[5] + header.len() as u8 + 1, kind);
    packet
}

fn v6_with_chain() -> Vec<u8> {
    let authenticated = extended(v6(UDP), 51, &patched(vec![0; 23], 0, &[4]));
    let routed = extended(authenticated, 43, &patched(vec![0; 15], 0, &[1]));
    extended(extended(routed, 60, &[0; 7]), 0, &[0; 7])
}

#[test]
fn every_link_type_leads_to_the_same_key() {
    for (packet, family, raw) in [(v4(UDP), 2, LinkType::RawIpv4), (v6(TCP), 30, LinkType::RawIpv6)]
    {
        assert_eq!(key(&packet).ports(), PORTS);
        let ether_type = ether_type_of(&packet);
        for (link_type, header) in [
            (LinkType::Ethernet, ethernet(&[], ether_type, &[])),
            (LinkType::LinuxSll, patched(vec![0; 16], 14, &ether_type.to_be_bytes())),
            (LinkType::LinuxSll2, patched(vec![0; 20], 0, &ether_type.to_be_bytes())),
            (LinkType::Null, vec![family, 0, 0, 0]),
            (LinkType::Null, vec![0, 0, 0, family]),
            (LinkType::Loop, vec![0, 0, 0, family]),
            (raw, vec![]),
        ] {
            let data = [&header[..], &packet].concat();
            assert_eq!(frame(link_type, &data).key(), key(&packet), "{link_type:?}");
        }
    }
}

#[test]
fn stacked_vlans_give_the_outer_id_and_the_inner_ether_type() {
    let data = ethernet(&[(0x88a8, 0xe005), (0x9100, 6), (0x8100, 7)], 0x86dd, &v6(UDP));
    let key = frame(LinkType::Ethernet, &data).key();
    assert_eq!((key.vlan(), key.ether_type(), key.ports()), (Some(5), Some(0x86dd), PORTS));
    assert!(!Match::any().vlan(0).matches(&frame(LinkType::Ethernet, &udp4(1, 2))));
}

#[test]
fn a_cut_frame_keeps_the_fields_before_the_cut() {
    for (packet, protocol, addresses_end, protocol_end, ports_end) in
        [(v4_with_options(), TCP, 20, 20, 32), (v6_with_chain(), UDP, 40, 74, 100)]
    {
        for len in 0..=packet.len() {
            let cut = &packet[..len];
            assert_eq!(key(cut).addresses().is_some(), len >= addresses_end, "{len}");
            let expected =
                ((len >= protocol_end).then_some(protocol), PORTS.filter(|_| len >= ports_end));
            assert_eq!(transport(cut), expected, "{len}");
        }
    }
}

#[test]
fn only_a_first_fragment_has_ports_and_all_fragments_share_a_flow() {
    let v6_fragment = |offset| extended(v6(UDP), 44, &[0, 0, offset, 0, 0, 0, 1]);
    for (whole, first, last) in [
        (v4(UDP), patched(v4(UDP), 6, &[0x20, 0]), patched(v4(UDP), 6, &[0, 1])),
        (v6(UDP), v6_fragment(1), v6_fragment(8)),
    ] {
        assert_eq!((transport(&first), transport(&last)), ((Some(UDP), PORTS), (Some(UDP), None)));
        let [whole, first, last] = [whole, first, last].map(|packet| key(&packet));
        assert_eq!([whole, first, last].map(|key| key.is_fragment()), [false, true, true]);
        assert_eq!(first.flow(), last.flow());
        assert_ne!(first.flow(), whole.flow());
        for fragment in [first, last] {
            let hash = fragment.rss_hash(RssFields::AddressesAndPorts);
            assert_eq!(hash, whole.rss_hash(RssFields::Addresses));
        }
    }
}

#[test]
fn a_malformed_ip_header_matches_no_ip_rule() {
    for (ether_type, packet) in [
        (0x0800, patched(v4(UDP), 0, &[0x44])),
        (0x0800, patched(v4(UDP), 2, &[0, 19])),
        (0x0800, v6(UDP)),
        (0x86dd, v4(TCP)),
    ] {
        let data = ethernet(&[], ether_type, &packet);
        let frame = frame(LinkType::Ethernet, &data);
        assert!(!Match::ipv4().matches(&frame) && !Match::ipv6().matches(&frame));
        assert!(Match::any().matches(&frame));
    }
}

#[test]
fn ip_lengths_keep_padding_from_reading_as_ports_unless_they_are_zero() {
    assert_eq!(transport(&patched(v4(UDP), 2, &[0, 20])), (Some(UDP), None));
    assert_eq!(transport(&patched(v6(UDP), 4, &[0, 2])), (Some(UDP), None));
    assert_eq!(transport(&patched(v4(TCP), 2, &[0, 0])), (Some(TCP), PORTS));
    assert_eq!(transport(&patched(v6(TCP), 4, &[0, 0])), (Some(TCP), PORTS));
}

#[test]
fn tunnels_show_only_their_outer_header() {
    let outer = patched(patched(v4(UDP), 2, &[0, 0]), 9, &[4]);
    assert_eq!(transport(&[&outer[..20], &v4(UDP)].concat()), (Some(4), None));
}

#[test]
fn rss_gives_microsofts_verification_values() {
    for (src, dst, addresses, with_ports) in [
        ("66.9.149.187:2794", "161.142.100.80:1766", 0x323e8fc2, 0x51ccc178),
        ("199.92.111.2:14230", "65.69.140.83:4739", 0xd718262a, 0xc626b0ea),
        ("24.19.198.95:12898", "12.22.207.184:38024", 0xd2d0a5de, 0x5c2b394a),
        ("38.27.205.30:48228", "209.142.163.6:2217", 0x82989176, 0xafc7327f),
        ("153.39.163.191:44251", "202.188.127.2:1303", 0x5d1809c5, 0x10e828a2),
        ("[3ffe:2501:200:1fff::7]:2794", "[3ffe:2501:200:3::1]:1766", 0x2cc18cd5, 0x40207d3d),
        ("[3ffe:501:8::260:97ff:fe40:efab]:14230", "[ff02::1]:4739", 0x0f0c461c, 0xdde51bbf),
        (
            "[3ffe:1900:4545:3:200:f8ff:fe21:67cf]:44251",
            "[fe80::200:f8ff:fe21:67cf]:38024",
            0x4b61e985,
            0x02d1feef,
        ),
    ] {
        let key = key(&packet(TCP, src, dst));
        assert_eq!(key.rss_hash(RssFields::Addresses), addresses, "{src}");
        assert_eq!(key.rss_hash(RssFields::AddressesAndPorts), with_ports, "{src}");
        assert_eq!(key.flow().unwrap().src, src.parse::<SocketAddr>().unwrap().ip());
    }
}

proptest! {
    #![proptest_config(seeded(20_000))]

    #[test]
    fn damaged_frames_never_panic_and_give_consistent_keys(
        packet in select(vec![v4(UDP), v4_with_options(), v6_with_chain()]),
        code in select(&[1, 1, 1, 1, 0, 101, 113, 276]),
        damage in vec(any::<(Index, u8)>(), 0..8),
        cut in any::<Index>(),
    ) {
        let mut data = ethernet(&[(0x8100, 1)], ether_type_of(&packet), &packet);
        for (at, byte) in damage {
            *at.get_mut(&mut data) = byte;
        }
        let key = frame(LinkType::from_code(code).unwrap(), &data[..=cut.index(data.len())]).key();
        prop_assert!(key.ports().is_none() || matches!(key.protocol(), Some(TCP | UDP)));
        if key.flow().is_none() {
            prop_assert_eq!((key.protocol(), key.rss_hash(RssFields::default())), (None, 0));
        }
    }
}

#[test]
fn a_transport_matches_in_both_ip_versions_and_its_flow_prints() {
    let mut icmp = v4(UDP);
    icmp[9] = 1;
    for (packet, text, [is_udp, is_tcp]) in [
        (v4(UDP), "10.0.0.1:1000 -> 10.0.0.2:2000 udp", [true, false]),
        (v4(TCP), "10.0.0.1:1000 -> 10.0.0.2:2000 tcp", [false, true]),
        (
            packet(UDP, "[fd00::1]:1", "[fd00::2]:2"),
            "[fd00::1]:1 -> [fd00::2]:2 udp",
            [true, false],
        ),
        (
            packet(TCP, "[fd00::1]:1", "[fd00::2]:2"),
            "[fd00::1]:1 -> [fd00::2]:2 tcp",
            [false, true],
        ),
        (icmp, "10.0.0.1 -> 10.0.0.2 protocol 1", [false, false]),
    ] {
        let frame = frame(LinkType::RawIp, &packet);
        assert_eq!(frame.key().flow().unwrap().to_string(), text);
        assert_eq!([Match::udp(), Match::tcp()].map(|it| it.matches(&frame)), [is_udp, is_tcp]);
    }
}
