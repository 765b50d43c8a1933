//! The captures and rules that are timed.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use wharfage::packet::Match;

use crate::support::{self, TCP, UDP};
use crate::{Tally, WANTED_PORT};

const FILTER: &str = "ip and udp dst port 4791";
/// Distinct frames, which the capture repeats.
const CYCLE: usize = 160_000;

#[derive(Clone, Copy)]
pub enum Container {
    Pcap,
    Pcapng,
    Gzip,
    /// pcap in memory, through `Port::from_reader`.
    Reader,
}

#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    pub container: Container,
    pub frame_len: usize,
    pub ipv6_in_vlan: bool,
    /// One frame in this many matches.
    pub one_in: usize,
    pub queues: usize,
    /// One rule for each of this many flows; if `None`, one rule on the port for all flows.
    pub exact_rules: Option<usize>,
    /// The same rules for libpcap, where it can do the same job.
    pub filter: Option<&'static str>,
}

const PLAIN: Case = Case {
    name: "pcap",
    container: Container::Pcap,
    frame_len: 64,
    ipv6_in_vlan: false,
    one_in: 16,
    queues: 1,
    exact_rules: None,
    filter: Some(FILTER),
};
const ALONE: Case = Case { filter: None, ..PLAIN };
const IPV6_FILTER: Option<&str> = Some("vlan and ip6 and udp dst port 4791");

pub const CASES: [Case; 12] = [
    PLAIN,
    Case { name: "pcapng", container: Container::Pcapng, ..PLAIN },
    Case { name: "gzip", container: Container::Gzip, ..ALONE },
    Case { name: "reader", container: Container::Reader, ..ALONE },
    Case { name: "ipv6_vlan", frame_len: 96, ipv6_in_vlan: true, filter: IPV6_FILTER, ..PLAIN },
    Case { name: "large", frame_len: 1514, ..PLAIN },
    Case { name: "all_match", one_in: 1, ..PLAIN },
    Case { name: "rss_4", one_in: 1, queues: 4, ..ALONE },
    Case { name: "rules_10", exact_rules: Some(10), ..ALONE },
    Case { name: "rules_10000", exact_rules: Some(10_000), ..ALONE },
    Case { name: "all_match_rules_10", one_in: 1, exact_rules: Some(10), ..ALONE },
    Case { name: "all_match_rules_10000", one_in: 1, exact_rules: Some(10_000), ..ALONE },
];

/// Spreads consecutive numbers over all 64 bits.
fn scatter(number: usize) -> u64 {
    let mixed = (number as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(32)
}

impl Case {
    pub fn rules(&self) -> Vec<Match> {
        let udp = if self.ipv6_in_vlan { Match::udp6() } else { Match::udp4() };
        let wanted = udp.dst_port(WANTED_PORT);
        let exact = |flow| {
            let (src, dst) = (self.endpoint(flow), self.endpoint(usize::MAX / 2));
            wanted.src_prefix(src.ip(), 32).src_port(src.port()).dst_prefix(dst.ip(), 32)
        };
        self.exact_rules.map_or(vec![wanted], |flows| (0..flows).map(exact).collect())
    }

    /// A capture of about `bytes` before compression, its number of frames, and what matches.
    pub fn capture(&self, bytes: usize) -> (Vec<u8>, usize, Tally) {
        let count = (bytes / (self.frame_len + 16)).max(1);
        let cycle: Vec<_> = (0..CYCLE.min(count)).map(|index| self.frame(index)).collect();
        let frames = cycle.iter().cycle().take(count);
        let mut expected = Tally::default();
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
        let dst = SocketAddr::new(self.endpoint(usize::MAX / 2).ip(), port);
        let tags: &[_] = if self.ipv6_in_vlan { &[(0x8100, 7)] } else { &[] };
        let build = |payload: &[u8]| {
            let packet = support::ip_packet(protocol, self.endpoint(flow), dst, payload);
            support::ethernet(tags, support::ether_type_of(&packet), &packet)
        };
        (build(&vec![index as u8; self.frame_len - build(&[]).len()]), matches)
    }

    fn endpoint(&self, flow: usize) -> SocketAddr {
        let bits = scatter(flow);
        let ip: IpAddr = if self.ipv6_in_vlan {
            Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(bits)).into()
        } else {
            Ipv4Addr::from_bits(bits as u32).into()
        };
        SocketAddr::new(ip, (bits >> 48) as u16)
    }
}
