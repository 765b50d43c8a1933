//! The NIC steers by the structs that it was given, so these see every field's order and mask.

use std::net::{IpAddr, SocketAddr};

use fastrand::Rng;
use wharfage::packet::{
    Action, Counters, Error, FlowPipe, LinkType, Match, PRIORITIES, RssFields, RxQueue,
};

use crate::open;
use crate::packet_support::{TCP, UDP, ether_type_of, ethernet, frame, ip_packet, queues, udp4};
use crate::stand_in::{Fate, Sdk};

// Few enough to meet often: zero, all ones, and pairs that differ only in byte order.
const PORTS: [u16; 4] = [0, 0x0102, 0x0201, 0xffff];
const VLANS: [u16; 4] = [0, 0x0102, 0x0201, 0x0fff];
const V4: [&str; 5] = ["0.0.0.0", "10.1.2.3", "10.1.3.2", "3.2.1.10", "255.255.255.255"];
const V6: [&str; 5] = ["::", "::10.1.2.3", "a01:203::1", "a01:203::1:0:0", "302:10a::1"];

fn pick<T: Copy>(rng: &mut Rng, from: &[T]) -> T {
    from[rng.usize(..from.len())]
}

fn address(rng: &mut Rng, is_v6: bool) -> IpAddr {
    pick(rng, if is_v6 { &V6 } else { &V4 }).parse().unwrap()
}

fn random_match(rng: &mut Rng) -> Match {
    let is_v6 = rng.bool();
    let starts = [Match::any(), if is_v6 { Match::ipv6() } else { Match::ipv4() }];
    (0..rng.usize(..4)).fold(pick(rng, &starts), |rule, _| {
        let len = if is_v6 { pick(rng, &[0, 9, 32, 100, 128]) } else { pick(rng, &[0, 8, 23, 32]) };
        match rng.u8(..7) {
            0 => rule.vlan(pick(rng, &VLANS)),
            1 => rule.ether_type(pick(rng, &[0x0800, 0x86dd, 0x0806, 0x0608])),
            2 => rule.protocol(pick(rng, &[TCP, UDP, 1, 255])),
            3 => rule.src_prefix(address(rng, is_v6), len),
            4 => rule.dst_prefix(address(rng, is_v6), len),
            5 => rule.src_port(pick(rng, &PORTS)),
            _ => rule.dst_port(pick(rng, &PORTS)),
        }
    })
}

fn random_frame(rng: &mut Rng) -> Vec<u8> {
    let is_v6 = rng.bool();
    let [src, dst] = [(); 2].map(|()| SocketAddr::new(address(rng, is_v6), pick(rng, &PORTS)));
    let mut packet = ip_packet(pick(rng, &[TCP, UDP]), src, dst, &[0; 8]);
    let mut ether_type = ether_type_of(&packet);
    let offset = pick(rng, &[0, 8]);
    match (rng.u8(..10), is_v6) {
        (0, _) => ether_type = pick(rng, &[0x0806, 0x0608, 0x0800, 0x86dd]),
        (1, _) => packet[if is_v6 { 6 } else { 9 }] = pick(rng, &[1, 255]),
        (2, _) => packet.truncate(rng.usize(..packet.len())),
        (3, false) => (packet[6], packet[7]) = (0x20, offset),
        (3 | 4, true) => {
            let (next, extension) = (packet[6], pick(rng, &[0, 44, 60]));
            packet.splice(40..40, [next, 0, 0, offset | 1, 0, 0, 0, 0]);
            (packet[5], packet[6]) = (packet[5] + 8, extension);
        }
        _ => {}
    }
    // The priority bits must not count as part of the id.
    let tag = |_| (pick(rng, &[0x8100, 0x88a8]), pick(rng, &VLANS) | pick(rng, &[0, 0xe000]));
    let tags: Vec<_> = (0..2).map(tag).collect();
    ethernet(&tags[..pick(rng, &[0, 0, 1, 2])], ether_type, &packet)
}

fn random_action(rng: &mut Rng, queues: &[RxQueue], next: Option<&FlowPipe>) -> Action {
    let ids = queues.iter().map(RxQueue::id).collect();
    match (rng.u8(..7), next) {
        (0, _) => Action::Drop,
        (1, _) => Action::Pass,
        (2, _) => Action::rss(queues),
        (3, _) => Action::Rss { queues: ids, fields: RssFields::Addresses },
        (4 | 5, Some(next)) => Action::pipe(next),
        _ => Action::queue(&queues[rng.usize(..queues.len())]),
    }
}

/// Best first, and last the miss.
type Model = Vec<(u8, Match, Action, Counters)>;

fn expected_fate(models: &mut [Model], data: &[u8]) -> Fate {
    let frame = frame(LinkType::Ethernet, data);
    let (.., action, counters) = models[0].iter_mut().find(|rule| rule.1.matches(&frame)).unwrap();
    counters.frames += 1;
    counters.bytes += data.len() as u64;
    match action {
        Action::Queue(queue) => Fate::Queue(queue.index() as u16),
        Action::Rss { queues, fields } => {
            Fate::Queue((frame.key().rss_hash(*fields) as usize % queues.len()) as u16)
        }
        Action::Pipe(_) => expected_fate(&mut models[1..], data),
        Action::Drop => Fate::Dropped,
        _ => Fate::Kernel,
    }
}

#[test]
fn random_rules_give_the_verdicts_and_counters_of_the_software() {
    for seed in 0..200 {
        let (sdk, rng) = (Sdk::take(), &mut Rng::with_seed(seed));
        let port = crate::builder(crate::stand_in::NIC).depth(256).open().unwrap();
        let queues = queues(&port, 4);
        let mut pipes = [FlowPipe::root(&port), FlowPipe::new(&port).unwrap()];
        let (mut models, mut ids) = ([Model::new(), Model::new()], [Vec::new(), Vec::new()]);
        for at in 0..2 {
            for priority in (0..PRIORITIES).flat_map(|priority| [priority; 2]) {
                let (rule, action) =
                    (random_match(rng), random_action(rng, &queues, pipes.get(at + 1)));
                // Rules that take nearly everything would hide the rest.
                if rule == Match::any() && priority < 7 {
                    continue;
                }
                match pipes[at].add(priority, rule, action.clone()) {
                    Ok(id) => ids[at].push(id),
                    Err(Error::Overlap(_) | Error::InvalidMatch(_)) => continue,
                    Err(other) => panic!("{other}"),
                }
                models[at].push((priority, rule, action, Counters::default()));
            }
            let miss = random_action(rng, &queues, pipes.get(at + 1));
            pipes[at].set_miss(miss.clone()).unwrap();
            models[at].push((PRIORITIES, Match::any(), miss, Counters::default()));
        }
        for data in (0..200).map(|_| random_frame(rng)) {
            assert_eq!(sdk.inject(&data), expected_fate(&mut models, &data), "{seed}: {data:02x?}");
        }
        for ((pipe, model), ids) in pipes.iter().zip(models).zip(ids) {
            let rules = ids.iter().map(|&id| pipe.counters(id).unwrap());
            let counted: Vec<_> = rules.chain([pipe.miss_counters().unwrap()]).collect();
            assert_eq!(counted, model.iter().map(|rule| rule.3).collect::<Vec<_>>(), "{seed}");
        }
        let stats = port.stats().unwrap();
        assert_eq!((stats.frames, stats.dropped.total()), (200, 0), "{seed}");
    }
}

#[test]
fn what_no_rule_claims_goes_to_the_kernel() {
    let sdk = Sdk::take();
    let port = open();
    let (arp, dns_reply) = (ethernet(&[], 0x0806, &[0; 28]), udp4(53, 4000));
    assert_eq!(sdk.inject(&arp), Fate::Kernel);
    let queue = RxQueue::new(&port).unwrap();
    FlowPipe::root(&port).add(0, Match::udp4().dst_port(5000), Action::queue(&queue)).unwrap();
    assert_eq!([sdk.inject(&arp), sdk.inject(&dns_reply)], [Fate::Kernel; 2]);
    assert_eq!(port.stats().unwrap().passed, 3);

    assert_eq!(sdk.fates_during(&udp4(1, 5000), || port.stop()), [Fate::Queue(0), Fate::Kernel]);
    assert_eq!(port.stats().unwrap().passed, 3);
}

#[test]
fn opening_and_closing_take_nothing_from_the_kernel() {
    let sdk = Sdk::take();
    assert_eq!(sdk.fates_during(&udp4(1, 22), || drop(open())), [Fate::Kernel]);
}

#[test]
fn what_the_nic_cannot_express_is_refused() {
    let sdk = Sdk::take();
    let port = open();
    let (queue, mut root) = (RxQueue::new(&port).unwrap(), FlowPipe::root(&port));
    let refusal = |error: Error, word| {
        assert!(matches!(error, Error::Inexpressible { .. }), "{error}");
        assert!(error.to_string().contains(word), "{error}");
    };
    refusal(root.add(0, Match::any().protocol(51), Action::Drop).unwrap_err(), "extension header");
    root.add(0, Match::ipv4().protocol(51), Action::Drop).unwrap();
    refusal(root.set_miss(Action::rss([&queue; 513])).unwrap_err(), "512");

    let pipes: Vec<_> = (1..256).map(|_| FlowPipe::new(&port).unwrap()).collect();
    refusal(FlowPipe::new(&port).unwrap_err(), "256");
    drop(pipes);

    // Eight entries each, and one is taken by the miss.
    let mut add = |port| root.add(7, Match::any().vlan(1).dst_port(port), Action::Drop);
    assert!((0..2047).all(|port| add(port).is_ok()));
    refusal(add(2047).unwrap_err(), "16384");
    assert_eq!(sdk.inject(&udp4(1, 2)), Fate::Kernel);
}

#[test]
fn the_longest_chain_of_pipes_is_followed_and_freed() {
    let sdk = Sdk::take();
    let port = open();
    let mut action = Action::Drop;
    let mut held = None;
    for _ in 1..256 {
        let pipe = held.insert({
            let mut pipe = FlowPipe::new(&port).unwrap();
            pipe.add(0, Match::any(), action).unwrap();
            pipe
        });
        action = Action::pipe(pipe);
    }
    FlowPipe::root(&port).set_miss(action).unwrap();
    assert_eq!(sdk.inject(&udp4(1, 2)), Fate::Dropped);
}
