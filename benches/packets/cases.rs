//! The captures and rules that are timed.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use wharfage::packet::Match;

use crate::support::{self, TCP, UDP};
use crate::{Tally, WANTED_PORT};

/// Distinct frames, which the capture repeats.
const CYCLE: usize = 160_000;
/// The flow whose address every frame goes to.
const SERVER: usize = usize::MAX / 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Container {
    Pcap,
    Pcapng,
    Gzip,
    /// pcap in memory, through `Port::from_reader`.
    Reader,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Consumer {
    /// Reads the last byte of each frame.
    Glance,
    ReadAll,
    /// The example, with its second process and its checks.
    Ingest {
        saves: bool,
    },
}

/// A frame's headers.
#[derive(Clone, Copy)]
pub struct Kind {
    is_ipv6: bool,
    is_tagged: bool,
}

const IPV4: Kind = Kind { is_ipv6: false, is_tagged: false };
const IPV6: Kind = Kind { is_ipv6: true, is_tagged: false };
const TAGGED_IPV4: Kind = Kind { is_tagged: true, ..IPV4 };
const TAGGED_IPV6: Kind = Kind { is_tagged: true, ..IPV6 };

#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    pub container: Container,
    /// Each frame draws one of each. It is longer if its headers are.
    pub frame_lens: &'static [usize],
    pub kinds: &'static [Kind],
    /// One frame in this many matches.
    pub one_in: usize,
    pub queues: usize,
    pub consumer: Consumer,
    /// One rule for each of this many flows; if `None`, one rule on the port for all flows.
    pub exact_rules: Option<usize>,
    /// The same rules for libpcap, where it can do the same job.
    pub filter: Option<&'static str>,
    pub has_mapped_filter: bool,
}

const PLAIN: Case = Case {
    name: "",
    container: Container::Pcap,
    frame_lens: &[64],
    kinds: &[IPV4],
    one_in: 16,
    queues: 1,
    consumer: Consumer::Glance,
    exact_rules: None,
    filter: Some("ip and udp dst port 4791"),
    has_mapped_filter: false,
};
const ALL: Case = Case { one_in: 1, ..PLAIN };
const READ_ALL: Case = Case { consumer: Consumer::ReadAll, ..ALL };
const ALONE: Case = Case { filter: None, ..PLAIN };
/// Small, middling and full frames as 7 : 4 : 1.
const MIXED_LENS: &[usize] = &[64, 64, 64, 64, 64, 64, 64, 591, 591, 591, 591, 1514];
const MIXED: Case = Case {
    frame_lens: MIXED_LENS,
    kinds: &[IPV4, IPV4, IPV4, IPV4, IPV6, IPV6, TAGGED_IPV4, TAGGED_IPV6],
    filter: Some("udp dst port 4791 or (vlan and udp dst port 4791)"),
    ..PLAIN
};
const INGEST: Case = Case { consumer: Consumer::Ingest { saves: false }, ..PLAIN };
const SAVING: Case = Case { consumer: Consumer::Ingest { saves: true }, ..PLAIN };

pub const CASES: [Case; 23] = [
    Case { name: "pcap", has_mapped_filter: true, ..PLAIN },
    Case { name: "pcapng", container: Container::Pcapng, ..PLAIN },
    Case { name: "gzip", container: Container::Gzip, ..ALONE },
    Case { name: "reader", container: Container::Reader, ..ALONE },
    Case {
        name: "ipv6_vlan",
        frame_lens: &[96],
        kinds: &[TAGGED_IPV6],
        filter: Some("vlan and ip6 and udp dst port 4791"),
        ..PLAIN
    },
    Case { name: "mixed", ..MIXED },
    Case { name: "large", frame_lens: &[1514], ..PLAIN },
    Case { name: "jumbo", frame_lens: &[9014], ..PLAIN },
    Case { name: "all_match", has_mapped_filter: true, ..ALL },
    Case { name: "rss_4", queues: 4, ..ALL },
    Case { name: "read_all", ..READ_ALL },
    Case { name: "read_all_mixed", one_in: 1, consumer: Consumer::ReadAll, ..MIXED },
    Case { name: "read_all_large", frame_lens: &[1514], ..READ_ALL },
    Case { name: "read_all_jumbo", frame_lens: &[9014], ..READ_ALL },
    Case { name: "rules_1", exact_rules: Some(1), ..ALONE },
    Case { name: "rules_10", exact_rules: Some(10), ..ALONE },
    Case { name: "rules_10000", exact_rules: Some(10_000), ..ALONE },
    Case { name: "all_match_rules_10", one_in: 1, exact_rules: Some(10), ..ALONE },
    Case { name: "all_match_rules_10000", one_in: 1, exact_rules: Some(10_000), ..ALONE },
    Case { name: "ingest", ..INGEST },
    Case { name: "ingest_all", one_in: 1, frame_lens: MIXED_LENS, ..INGEST },
    Case { name: "ingest_write", ..SAVING },
    Case { name: "ingest_write_all", one_in: 1, frame_lens: MIXED_LENS, ..SAVING },
];

/// Spreads consecutive numbers over all 64 bits.
pub fn scatter(number: usize) -> u64 {
    let mixed = (number as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(32)
}

impl Case {
    pub fn rules(&self) -> Vec<Match> {
        let udp = match self.kinds {
            [Kind { is_ipv6: false, .. }] => Match::udp4(),
            [Kind { is_ipv6: true, .. }] => Match::udp6(),
            _ => Match::udp(),
        };
        let wanted = udp.dst_port(WANTED_PORT);
        let exact = |flow| {
            let (src, dst) = (IPV4.endpoint(flow), IPV4.endpoint(SERVER));
            wanted.src_prefix(src.ip(), 32).src_port(src.port()).dst_prefix(dst.ip(), 32)
        };
        self.exact_rules.map_or(vec![wanted], |flows| (0..flows).map(exact).collect())
    }

    pub fn tally(&self) -> Tally {
        Tally { reads_all: self.consumer == Consumer::ReadAll, ..Tally::default() }
    }

    /// A capture of about `bytes` before compression, its number of frames, and what matches.
    pub fn capture(&self, bytes: usize) -> (Vec<u8>, usize, Tally) {
        let mean_len = self.frame_lens.iter().sum::<usize>() / self.frame_lens.len();
        let count = (bytes / (mean_len + 16)).max(1);
        let cycle: Vec<_> = (0..CYCLE.min(count)).map(|index| self.frame(index)).collect();
        let frames = cycle.iter().cycle().take(count);
        let mut expected = self.tally();
        frames.clone().filter(|(_, matches)| *matches).for_each(|(data, _)| expected.add(data));
        let frames = frames.map(|(data, _)| data);
        let capture = match self.container {
            Container::Pcap | Container::Reader => support::pcap_of(frames),
            Container::Pcapng => support::pcapng_of(frames),
            Container::Gzip => support::gzip(&support::pcap_of(frames)),
        };
        (capture, count, expected)
    }

    /// A frame and whether it matches. Matches fall at random, so that no branch learns them.
    fn frame(&self, index: usize) -> (Vec<u8>, bool) {
        let random = scatter(index) as usize;
        let matches = random.is_multiple_of(self.one_in);
        let flows = self.exact_rules.unwrap_or(CYCLE);
        let (flow, protocol, port) = match self.exact_rules {
            _ if matches => ((random >> 8) % flows, UDP, WANTED_PORT),
            // These differ from the rules by flow alone, so that each costs a full look-up.
            Some(_) => (flows + index, UDP, WANTED_PORT),
            None => (index, if random & 1 << 40 == 0 { TCP } else { UDP }, 443),
        };
        let kind = self.kinds[(random >> 44) % self.kinds.len()];
        let len = self.frame_lens[(random >> 52) % self.frame_lens.len()];
        let dst = SocketAddr::new(kind.endpoint(SERVER).ip(), port);
        let tags: &[_] = if kind.is_tagged { &[(0x8100, 7)] } else { &[] };
        let build = |payload: &[u8]| {
            let packet = support::ip_packet(protocol, kind.endpoint(flow), dst, payload);
            support::ethernet(tags, support::ether_type_of(&packet), &packet)
        };
        (build(&vec![index as u8; len.saturating_sub(build(&[]).len())]), matches)
    }
}

impl Kind {
    fn endpoint(self, flow: usize) -> SocketAddr {
        let bits = scatter(flow);
        let ip: IpAddr = if self.is_ipv6 {
            Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(bits)).into()
        } else {
            Ipv4Addr::from_bits(bits as u32).into()
        };
        SocketAddr::new(ip, (bits >> 48) as u16)
    }
}
