//! Rules and pipes: what is refused, what is counted, and agreement with a plain reference.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use wharfage::packet::{Action, Counters, Error, FlowPipe, LinkType, Match, RssFields};

use crate::packet_support::*;

const ARP: u16 = 0x0806;
const ICMP: u8 = 1;

#[test]
fn impossible_rules_are_refused_with_the_reason() {
    let mut root = FlowPipe::root(&port_of(vec![]));
    for (matching, reason) in [
        (Match::udp4().src_prefix(Ipv6Addr::LOCALHOST, 64), "two EtherTypes or IP versions"),
        (Match::any().dst_prefix(Ipv4Addr::LOCALHOST, 33), "longer than its address"),
        (Match::any().src_prefix([10, 0, 0, 0], 8).src_prefix([11, 0, 0, 0], 8), "disjoint"),
        (Match::any().ether_type(ARP).protocol(UDP), "not IP"),
        (Match::any().ether_type(0x8100), "VLAN tag"),
        (Match::any().protocol(ICMP).dst_port(1), "only TCP and UDP"),
        (Match::any().dst_port(1).dst_port(2), "two destination ports"),
        (Match::any().vlan(4096), "above 4095"),
    ] {
        let message = root.add(0, matching, Action::Drop).unwrap_err().to_string();
        assert!(message.contains(reason), "{message:?} lacks {reason:?}");
    }
    assert!(matches!(root.add(8, Match::any(), Action::Drop), Err(Error::InvalidPriority(8))));
}

#[test]
fn actions_must_name_live_handles_of_the_same_port() {
    let (port, other) = (port_of(vec![]), port_of(vec![]));
    let mut root = FlowPipe::root(&port);
    let (foreign_queue, foreign_pipe) = (catch_all(&other), FlowPipe::new(&other).unwrap());
    let gone = Action::rss(&queues(&port, 2));
    for action in [Action::queue(&foreign_queue), gone] {
        assert!(matches!(root.add(0, Match::any(), action), Err(Error::UnknownQueue)));
    }
    let gone = Action::pipe(&FlowPipe::new(&port).unwrap());
    for action in [Action::pipe(&foreign_pipe), gone] {
        assert!(matches!(root.set_miss(action), Err(Error::UnknownPipe)));
    }
    assert!(matches!(root.set_miss(Action::rss(&queues(&port, 0))), Err(Error::NoQueues)));
}

#[test]
fn cycles_are_refused_until_the_link_is_gone() {
    let port = port_of(vec![]);
    let [mut a, mut b, mut c] = [(); 3].map(|()| FlowPipe::new(&port).unwrap());
    let links = [Match::udp4(), Match::udp6()].map(|udp| a.add(0, udp, Action::pipe(&b)).unwrap());
    b.set_miss(Action::pipe(&c)).unwrap();
    for target in [c.id(), FlowPipe::root(&port).id()] {
        assert!(matches!(c.set_miss(Action::Pipe(target)), Err(Error::PipeCycle)));
    }
    for link in links {
        assert!(matches!(c.set_miss(Action::pipe(&a)), Err(Error::PipeCycle)));
        assert!(matches!(b.remove(link), Err(Error::UnknownRule(_))));
        a.remove(link).unwrap();
    }
    c.set_miss(Action::pipe(&a)).unwrap();
}

#[test]
fn a_pipe_lasts_while_an_action_leads_to_it() {
    let port = port_of(pcap_of([udp4(1, 1), udp4(1, 2), udp4(1, 3), vec![0; 9]]));
    let mut queue = queues(&port, 1);
    let (mut root, mut leaf) = (FlowPipe::root(&port), FlowPipe::new(&port).unwrap());
    let to_leaf = Action::pipe(&leaf);
    leaf.add(0, Match::any().dst_port(2), Action::queue(&queue[0])).unwrap();
    leaf.set_miss(Action::Drop).unwrap();
    let link = root.add(0, Match::udp4(), to_leaf.clone()).unwrap();
    drop(leaf);

    assert_eq!(numbers_by_queue(&mut queue), [[2]]);
    let stats = port.stats().unwrap();
    assert_eq!((stats.frames, stats.delivered, stats.discarded, stats.passed), (4, 1, 2, 1));
    assert_eq!(root.miss_counters().unwrap(), Counters { frames: 1, bytes: 9 });
    assert_eq!(root.remove(link).unwrap(), Counters { frames: 3, bytes: 192 });
    assert!(matches!(root.set_miss(to_leaf), Err(Error::UnknownPipe)));
}

#[test]
fn ten_thousand_exact_rules_each_count_their_own_frames() {
    let port = port_of(pcap_of((0..12_000).map(|port| udp4(port, !port))));
    let mut missed = [catch_all(&port)];
    let mut root = FlowPipe::root(&port);
    let exact = |port| Match::udp4().src_port(port).dst_port(!port);
    let rules: Vec<_> = (0..10_000).map(|n| root.add(3, exact(n), Action::Drop).unwrap()).collect();
    assert!(numbers_by_queue(&mut missed)[0].iter().copied().eq(10_001..=12_000));
    assert!(rules.iter().all(|&rule| root.counters(rule).unwrap().frames == 1));
}

#[test]
fn a_wide_rule_is_checked_against_many_narrow_ones_as_they_come_and_go() {
    let mut root = FlowPipe::root(&port_of(vec![]));
    let net = |third, last, len| Match::ipv4().src_prefix([10, 0, third, last], len);
    let add = |root: &mut FlowPipe, matching| root.add(0, matching, Action::Drop);
    for third in (0..=254).step_by(2) {
        add(&mut root, net(third, 1, 32)).unwrap();
    }
    add(&mut root, net(1, 0, 24)).unwrap();
    assert!(matches!(add(&mut root, net(2, 0, 24)), Err(Error::Overlap(_))));

    let late = [1, 2].map(|last| add(&mut root, net(3, last, 32)).unwrap());
    for rule in late {
        assert!(
            matches!(add(&mut root, net(3, 0, 24)), Err(Error::Overlap(it)) if late.contains(&it))
        );
        root.remove(rule).unwrap();
    }
    add(&mut root, net(3, 0, 24)).unwrap();
}

#[test]
fn rss_spreads_flows_by_their_hash() {
    let sent: Vec<_> = (0..600).map(|n| udp4(n % 200, 9)).collect();
    for (fields, queues_used) in [(RssFields::AddressesAndPorts, 3), (RssFields::Addresses, 1)] {
        let port = port_of(pcap_of(&sent));
        let mut queues = queues(&port, 3);
        let rss = Action::Rss { queues: queues.iter().map(|queue| queue.id()).collect(), fields };
        FlowPipe::root(&port).add(0, Match::udp4(), rss).unwrap();
        let mut expected = vec![Vec::new(); 3];
        for (number, data) in (1..).zip(&sent) {
            let hash = frame(LinkType::Ethernet, data).key().rss_hash(fields);
            expected[hash as usize % 3].push(number);
        }
        assert_eq!(numbers_by_queue(&mut queues), expected);
        assert_eq!(expected.iter().filter(|numbers| !numbers.is_empty()).count(), queues_used);
    }
}

/// A frame as plain fields.
#[derive(Clone, Copy, Debug)]
struct Sample {
    vlan: Option<u16>,
    ether_type: u16,
    protocol: u8,
    /// The top two bits of the source and destination addresses.
    hosts: [u8; 2],
    ports: [u16; 2],
}

fn address(ether_type: u16, host: u8) -> IpAddr {
    match ether_type {
        0x86dd => Ipv6Addr::from_bits(u128::from(host) << 126).into(),
        _ => Ipv4Addr::new(host << 6, 0, 0, 0).into(),
    }
}

impl Sample {
    /// Frames that tell apart any two rules that `rule` can give.
    fn all() -> Vec<Self> {
        let mut all = Vec::new();
        for vlan in [None, Some(0), Some(9)] {
            for ether_type in [0x0800, 0x86dd, ARP] {
                for protocol in [TCP, UDP, ICMP] {
                    all.extend((0..64).map(|bits| {
                        let (hosts, ports) =
                            ([bits & 3, bits >> 2 & 3], [bits >> 4 & 1, bits >> 5]);
                        Self { vlan, ether_type, protocol, hosts, ports: ports.map(u16::from) }
                    }));
                }
            }
        }
        all
    }

    fn bytes(&self) -> Vec<u8> {
        let end =
            |at: usize| SocketAddr::new(address(self.ether_type, self.hosts[at]), self.ports[at]);
        let mut packet = ip_packet(self.protocol, end(0), end(1), &[]);
        packet[if self.ether_type == 0x86dd { 6 } else { 9 }] = self.protocol;
        ethernet(self.vlan.map(|id| (0x8100, id)).as_slice(), self.ether_type, &packet)
    }
}

/// A rule as plain fields.
#[derive(Clone, Debug)]
struct Rule {
    priority: u8,
    vlan: Option<u16>,
    ether_type: Option<u16>,
    protocol: Option<u8>,
    /// Each an EtherType, a host and a prefix length.
    prefixes: [Option<(u16, u8, u8)>; 2],
    ports: [Option<u16>; 2],
    queue: usize,
    removed: bool,
}

impl Rule {
    fn takes(&self, frame: &Sample) -> bool {
        let has_ports = frame.ether_type != ARP && frame.protocol != ICMP;
        let in_prefix = |at: usize, (ether_type, host, len): (u16, u8, u8)| {
            frame.ether_type == ether_type && (frame.hosts[at] ^ host) >> (2 - len) == 0
        };
        self.vlan.is_none_or(|id| frame.vlan == Some(id))
            && self.ether_type.is_none_or(|wanted| frame.ether_type == wanted)
            && self
                .protocol
                .is_none_or(|wanted| frame.ether_type != ARP && frame.protocol == wanted)
            && (0..2).all(|at| self.prefixes[at].is_none_or(|prefix| in_prefix(at, prefix)))
            && (0..2)
                .all(|at| self.ports[at].is_none_or(|port| has_ports && frame.ports[at] == port))
    }

    fn to_match(&self) -> Match {
        fn and<T>(base: Match, value: Option<T>, narrow: impl Fn(Match, T) -> Match) -> Match {
            value.map_or(base, |value| narrow(base, value))
        }
        let [src, dst] =
            self.prefixes.map(|p| p.map(|(kind, host, len)| (address(kind, host), len)));
        let built = and(Match::any(), self.vlan, Match::vlan);
        let built = and(built, self.ether_type, Match::ether_type);
        let built = and(built, self.protocol, Match::protocol);
        let built = and(built, src, |base, (address, len)| base.src_prefix(address, len));
        let built = and(built, dst, |base, (address, len)| base.dst_prefix(address, len));
        and(and(built, self.ports[0], Match::src_port), self.ports[1], Match::dst_port)
    }
}

prop_compose! {
    fn rule()(
        priority in select(&[0, 1, 7]),
        vlan in weighted(0.3, select(&[0, 9])),
        ether_type in weighted(0.3, select(&[0x0800, 0x86dd, ARP])),
        protocol in weighted(0.6, select(&[TCP, UDP, ICMP])),
        prefixes in prop::array::uniform2(weighted(0.3, (select(&[0x0800, 0x86dd]), 0..4_u8, 0..3_u8))),
        ports in prop::array::uniform2(weighted(0.3, 0..2_u16)),
        queue in 0..3_usize,
        removed in prop::bool::weighted(0.2),
    ) -> Rule {
        Rule { priority, vlan, ether_type, protocol, prefixes, ports, queue, removed }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_classifier_agrees_with_a_linear_search(rules in vec(rule(), 0..60)) {
        let samples = Sample::all();
        let sent: Vec<_> = samples.iter().map(Sample::bytes).collect();
        let port = port_of(pcap_of(&sent));
        let (mut queues, mut root) = (queues(&port, 3), FlowPipe::root(&port));

        let mut kept: Vec<(_, &Rule, Counters)> = Vec::new();
        for rule in &rules {
            let taken: Vec<_> = samples.iter().filter(|sample| rule.takes(sample)).collect();
            let overlaps = |other: &Rule| {
                other.priority == rule.priority && taken.iter().any(|sample| other.takes(sample))
            };
            match root.add(rule.priority, rule.to_match(), Action::queue(&queues[rule.queue])) {
                Ok(id) => {
                    prop_assert!(!taken.is_empty() && !kept.iter().any(|other| overlaps(other.1)));
                    kept.push((id, rule, Counters::default()));
                    if rule.removed {
                        root.remove(kept.swap_remove(kept.len() / 2).0).unwrap();
                    }
                }
                Err(Error::Overlap(id)) => {
                    prop_assert!(kept.iter().any(|other| other.0 == id && overlaps(other.1)));
                }
                Err(error) => prop_assert!(taken.is_empty(), "{error}"),
            }
        }

        let (mut expected, mut missed) = (vec![Vec::new(); 3], Counters::default());
        for (number, (sample, data)) in (1..).zip(samples.iter().zip(&sent)) {
            let takers = kept.iter_mut().filter(|(_, rule, _)| rule.takes(sample));
            let counters = match takers.min_by_key(|(_, rule, _)| rule.priority) {
                Some((_, rule, counters)) => {
                    prop_assert!(rule.to_match().matches(&frame(LinkType::Ethernet, data)));
                    expected[rule.queue].push(number);
                    counters
                }
                None => &mut missed,
            };
            counters.frames += 1;
            counters.bytes += data.len() as u64;
        }
        prop_assert_eq!(numbers_by_queue(&mut queues), expected);
        prop_assert_eq!(root.miss_counters().unwrap(), missed);
        for (id, _, counters) in kept {
            prop_assert_eq!(root.counters(id).unwrap(), counters);
        }
    }
}
