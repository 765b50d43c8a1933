//! Random rules and frames meet the same fate on every back end.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use fastrand::Rng;
use wharfage::packet::{
    Action, Backend, Counters, Error, FlowPipe, Match, Port, RssFields, RxQueue,
};

use crate::lab::Lab;
use crate::packet_support::{self, TCP, UDP, ether_type_of, ethernet, ip_packet};
use crate::{near, on_both, settled};

const ARP: u16 = 0x0806;
const ICMP: u8 = 1;
const PIPES: usize = 4;
/// Rules name the first queues alone, and spread over the others.
const SINGLE_QUEUES: usize = 2;
const QUEUES: usize = 5;
const PORTS: [u16; 4] = [0, 53, 0x3500, 0xffff];
const VLANS: [u16; 3] = [0, 9, 0x900];

#[derive(Clone, Copy, Debug)]
enum Target {
    Queue(usize),
    Rss(RssFields),
    Pipe(usize),
    Drop,
    Pass,
}

#[derive(Debug)]
enum Change {
    Add {
        pipe: usize,
        priority: u8,
        matching: Match,
        target: Target,
    },
    /// Of the rules that there are, the one at this position, wrapping.
    Remove(usize),
    Miss {
        pipe: usize,
        target: Target,
    },
}

struct Case {
    changes: Vec<Change>,
    frames: Vec<Vec<u8>>,
}

struct Dice {
    rng: Rng,
}

impl Dice {
    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.rng.usize(..from.len())]
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    /// One of a few, which differ at both ends and in the middle.
    fn address(&mut self, is_v6: bool) -> IpAddr {
        let [first, middle, last] = [(); 3].map(|()| self.pick(&[0x0a, 0x8b]));
        match is_v6 {
            true => {
                Ipv6Addr::from([first, 1, 2, 3, 4, 5, 6, 7, middle, 9, 10, 11, 12, 13, 14, last])
                    .into()
            }
            false => Ipv4Addr::new(first, 1, middle, last).into(),
        }
    }

    fn matching(&mut self) -> Match {
        let is_v6 = self.rng.bool();
        let lens: &[u8] = if is_v6 { &[0, 1, 64, 65, 127, 128] } else { &[0, 1, 17, 32] };
        let mut built = Match::any();
        for _ in 0..self.rng.usize(1..4) {
            built = match self.rng.u8(..9) {
                0 => built.vlan(self.pick(&VLANS)),
                1 => built.ether_type(self.pick(&[0x0800, 0x86dd, ARP])),
                2 | 3 => built.protocol(self.pick(&[TCP, UDP, ICMP])),
                4 => built.src_prefix(self.address(is_v6), self.pick(lens)),
                5 => built.dst_prefix(self.address(is_v6), self.pick(lens)),
                6 => built.src_port(self.pick(&PORTS)),
                _ => built.dst_port(self.pick(&PORTS)),
            };
        }
        built
    }

    fn target(&mut self) -> Target {
        match self.rng.u8(..9) {
            0 | 1 => Target::Queue(self.rng.usize(..SINGLE_QUEUES)),
            2 | 3 => Target::Rss(self.pick(&[RssFields::AddressesAndPorts, RssFields::Addresses])),
            4..=6 => Target::Pipe(self.rng.usize(1..PIPES)),
            7 => Target::Drop,
            _ => Target::Pass,
        }
    }

    fn change(&mut self) -> Change {
        let pipe = self.rng.usize(..PIPES + 1) % PIPES;
        match self.rng.u8(..10) {
            0 => Change::Remove(self.rng.usize(..1000)),
            1 => Change::Miss { pipe, target: self.target() },
            _ => Change::Add {
                pipe,
                priority: self.rng.u8(..8),
                matching: self.matching(),
                target: self.target(),
            },
        }
    }

    /// It may be cut, malformed or a fragment, and have options, extension headers or many tags.
    fn frame(&mut self, serial: usize) -> Vec<u8> {
        let (is_v6, protocol) = (self.rng.bool(), self.pick(&[TCP, UDP, UDP, ICMP]));
        let [src, dst] = [(); 2].map(|()| SocketAddr::new(self.address(is_v6), self.pick(&PORTS)));
        let mut packet =
            ip_packet(protocol, src, dst, &serial.to_le_bytes().repeat(self.rng.usize(3..9)));
        packet[if is_v6 { 6 } else { 9 }] = protocol;
        if is_v6 {
            self.extend_ipv6(&mut packet)
        } else {
            self.extend_ipv4(&mut packet)
        }
        let ether_type = if self.one_in(8) { ARP } else { ether_type_of(&packet) };
        let ether_type = if self.one_in(40) { 0x05dc } else { ether_type };
        if self.one_in(8) {
            let len = self.pick(&[0, 3, 10, 21, 24, 30_u16]);
            packet[if is_v6 { 4 } else { 2 }..][..2].copy_from_slice(&len.to_be_bytes());
        }
        if self.one_in(20) {
            packet[0] = self.pick(&[0x44, 0x45, 0x4f, 0x50, 0x60]);
        }
        if self.one_in(5) {
            // The kernel drops a frame that ends within two bytes of its first tag.
            packet.truncate(self.rng.usize(2..70));
        }
        let tags = if self.one_in(6) { self.rng.usize(2..5) } else { self.one_in(3).into() };
        let kinds = &[0x8100, 0x88a8, 0x9100];
        let tags: Vec<_> = (0..tags)
            .map(|_| (self.pick(kinds), self.pick(&VLANS) | self.pick(&[0, 0xa000])))
            .collect();
        ethernet(&tags, ether_type, &packet)
    }

    fn extend_ipv4(&mut self, packet: &mut Vec<u8>) {
        if self.one_in(5) {
            let words = self.rng.u8(1..=10);
            packet.splice(20..20, vec![1; usize::from(words) * 4]);
            (packet[0], packet[3]) = (packet[0] + words, packet[3] + words * 4);
        }
        if self.one_in(5) {
            packet[6..8].copy_from_slice(&self.pick(&[0x2000, 0x2001, 0x1000_u16]).to_be_bytes());
        }
    }

    fn extend_ipv6(&mut self, packet: &mut Vec<u8>) {
        for _ in 0..if self.one_in(2) { self.rng.usize(1..5) } else { 0 } {
            let (kind, units, len) =
                self.pick(&[(0, 0, 8), (43, 2, 24), (44, 9, 8), (51, 1, 12), (60, 1, 16)]);
            let mut header = vec![0; len];
            header[..4].copy_from_slice(&[packet[6], units, 0, self.pick(&[0, 1, 1, 8])]);
            packet.splice(40..40, header);
            (packet[5], packet[6]) = (packet[5] + len as u8, kind);
        }
    }
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut dice = Dice { rng: Rng::with_seed(seed) };
        let changes = (0..dice.rng.usize(..120)).map(|_| dice.change()).collect();
        Self { changes, frames: (0..400).map(|serial| dice.frame(serial)).collect() }
    }

    /// Sets up `port`, has `feed` give it the frames, and sees what became of them.
    fn run(&self, port: &Port, feed: impl FnOnce()) -> Fate {
        let mut queues = packet_support::queues(port, QUEUES);
        let others = (1..PIPES).map(|_| FlowPipe::new(port).unwrap());
        let mut pipes: Vec<_> = [FlowPipe::root(port)].into_iter().chain(others).collect();
        let pipe_ids: Vec<_> = pipes.iter().map(FlowPipe::id).collect();
        let action = |target| match target {
            Target::Queue(at) => Action::queue(&queues[at]),
            Target::Rss(fields) => Action::Rss {
                queues: queues[SINGLE_QUEUES..].iter().map(RxQueue::id).collect(),
                fields,
            },
            Target::Pipe(at) => Action::Pipe(pipe_ids[at]),
            Target::Drop => Action::Drop,
            Target::Pass => Action::Pass,
        };

        let (mut rules, mut accepted) = (Vec::new(), Vec::new());
        for change in &self.changes {
            let outcome = match *change {
                Change::Add { pipe, priority, matching, target } => pipes[pipe]
                    .add(priority, matching, action(target))
                    .map(|id| rules.push((pipe, id))),
                Change::Remove(_) if rules.is_empty() => Ok(()),
                Change::Remove(at) => {
                    let (pipe, id) = rules.remove(at % rules.len());
                    pipes[pipe].remove(id).map(drop)
                }
                Change::Miss { pipe, target } => pipes[pipe].set_miss(action(target)),
            };
            accepted.push(match outcome {
                Ok(()) => true,
                Err(Error::InvalidMatch(_) | Error::Overlap(_) | Error::PipeCycle) => false,
                Err(error) => panic!("{change:?}: {error}"),
            });
        }

        feed();
        let mut frames = vec![Vec::new(); QUEUES];
        while let Some(burst) = RxQueue::recv_any(&mut queues).unwrap() {
            frames[burst.queue().index()].extend(burst.iter().map(|frame| frame.data.to_vec()));
        }
        let of_rules = rules.iter().map(|&(pipe, id)| pipes[pipe].counters(id).unwrap());
        let counters =
            of_rules.chain(pipes.iter().map(|pipe| pipe.miss_counters().unwrap())).collect();
        let stats = port.stats().unwrap();
        let totals = [stats.frames, stats.delivered, stats.passed, stats.discarded];
        assert_eq!(stats.dropped.total(), 0, "{stats:?}");
        Fate { accepted, counters, totals, frames }
    }

    fn on_capture(&self) -> Fate {
        self.run(&packet_support::port_of(packet_support::pcap_of(&self.frames)), || ())
    }

    fn on_live(&self, port: &Port, send: impl Fn(&[u8])) -> Fate {
        self.run(port, || {
            self.frames.iter().for_each(|frame| send(frame));
            settled(port, self.frames.len());
            port.stop();
        })
    }
}

struct Fate {
    /// Of each change.
    accepted: Vec<bool>,
    /// Of each rule, and then of each miss.
    counters: Vec<Counters>,
    totals: [u64; 4],
    /// Of each queue.
    frames: Vec<Vec<Vec<u8>>>,
}

impl Fate {
    #[track_caller]
    fn assert_is(&self, expected: &Self, seed: u64) {
        assert_eq!(self.accepted, expected.accepted, "seed {seed}");
        assert_eq!(self.counters, expected.counters, "seed {seed}");
        assert_eq!(self.totals, expected.totals, "seed {seed}");
        assert!(self.frames == expected.frames, "seed {seed}: the queues got other frames");
    }
}

/// `on_live` gives a case's fate on some back end.
fn assert_agreement(on_live: impl Fn(&Case) -> Fate) {
    let mut totals = [0; 4];
    for seed in 0..40 {
        let case = Case::new(seed);
        let fate = on_live(&case);
        fate.assert_is(&case.on_capture(), seed);
        totals = std::array::from_fn(|at| totals[at] + fate.totals[at]);
    }
    assert!(totals.iter().all(|&frames| frames > 1000), "too few of some verdict: {totals:?}");
}

fn agrees_with_a_capture(backend: Backend) {
    agrees_on(&Lab::new(), backend);
}

/// The XDP program reads headers in another way where a frame may span several buffers.
#[test]
#[ignore = "needs root, for a network namespace"]
fn xdp_agrees_with_a_capture_on_a_jumbo_link() {
    agrees_on(&Lab::with("mtu 9000"), Backend::Xdp);
}

fn agrees_on(lab: &Lab, backend: Backend) {
    crate::stay_on_one_cpu();
    let wire = lab.wire();
    assert_agreement(|case| {
        case.on_live(&near(backend).depth(2048).slot_size(1024).open().unwrap(), |frame| {
            wire.send(frame)
        })
    });
}

on_both!(agrees_with_a_capture);

#[test]
#[cfg(feature = "doca")]
fn doca_on_the_stand_in_agrees_with_a_capture() {
    let sdk = crate::stand_in::Sdk::take();
    let settings = Port::builder(crate::stand_in::NIC).backend(Backend::Doca).depth(1024);
    assert_agreement(|case| case.on_live(&settings.open().unwrap(), |frame| _ = sdk.inject(frame)));
}
