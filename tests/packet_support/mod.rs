//! Builds frames and captures for the packet tests and benchmark, without the library's help.
#![allow(dead_code, reason = "each test binary uses its own part")]

use std::io::{Cursor, Read, Write};
use std::net::{IpAddr, SocketAddr};

use etherparse::PacketBuilder;
use proptest::test_runner::{Config, RngSeed};
use wharfage::packet::{Action, Error, FlowPipe, Frame, LinkType, Port, RxQueue};

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

/// The same `cases` on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A TCP or UDP packet, from its IP header on.
pub fn ip_packet(protocol: u8, src: SocketAddr, dst: SocketAddr, payload: &[u8]) -> Vec<u8> {
    let ip = match (src.ip(), dst.ip()) {
        (IpAddr::V4(src), IpAddr::V4(dst)) => PacketBuilder::ipv4(src.octets(), dst.octets(), 64),
        (IpAddr::V6(src), IpAddr::V6(dst)) => PacketBuilder::ipv6(src.octets(), dst.octets(), 64),
        _ => panic!("{src} and {dst} differ in version"),
    };
    let mut packet = Vec::new();
    match protocol {
        TCP => ip.tcp(src.port(), dst.port(), 1, 1000).write(&mut packet, payload).unwrap(),
        _ => ip.udp(src.port(), dst.port()).write(&mut packet, payload).unwrap(),
    }
    packet
}

pub fn ether_type_of(ip_packet: &[u8]) -> u16 {
    if ip_packet[0] >> 4 == 6 { 0x86dd } else { 0x0800 }
}

/// An Ethernet frame with VLAN tags, each a tag type and its control field, outermost first.
pub fn ethernet(tags: &[(u16, u16)], ether_type: u16, payload: &[u8]) -> Vec<u8> {
    let fields = tags.iter().flat_map(|&(kind, control)| [kind, control]).chain([ether_type]);
    [&[2; 12], &fields.flat_map(u16::to_be_bytes).collect::<Vec<_>>()[..], payload].concat()
}

/// A 64-byte Ethernet frame of UDP over IPv4.
pub fn udp4(src_port: u16, dst_port: u16) -> Vec<u8> {
    let (src, dst) = (([10, 0, 0, 1], src_port).into(), ([10, 0, 0, 2], dst_port).into());
    ethernet(&[], 0x0800, &ip_packet(UDP, src, dst, &[0; 22]))
}

pub fn frame(link_type: LinkType, data: &[u8]) -> Frame<'_> {
    Frame { data, original_len: data.len() as u32, timestamp_ns: 0, link_type, number: 1 }
}

/// The bytes of a capture file under construction.
#[derive(Clone, Default)]
pub struct File {
    pub bytes: Vec<u8>,
    pub big_endian: bool,
}

impl File {
    pub fn pcap(big_endian: bool, nanoseconds: bool, link_type: u32) -> Self {
        let mut file = Self { bytes: Vec::new(), big_endian };
        let magic = if nanoseconds { 0xa1b2_3c4d } else { 0xa1b2_c3d4 };
        file.words(&[magic, file.halves(2, 4), 0, 0, 65535, link_type]);
        file
    }

    pub fn record(&mut self, seconds: u32, fraction: u32, original_len: u32, data: &[u8]) {
        self.words(&[seconds, fraction, data.len() as u32, original_len]);
        self.bytes.extend(data);
    }

    /// Starts a pcapng section, with a comment that is not UTF-8.
    pub fn section(&mut self, big_endian: bool) {
        self.big_endian = big_endian;
        let fixed = [0x1a2b_3c4d, self.halves(1, 0), u32::MAX, u32::MAX];
        self.block(0x0a0d_0d0a, &fixed, &[], &[(1, b"caf\xe9")]);
    }

    pub fn interface(&mut self, link_type: u16, snap_len: u32, options: &[(u16, &[u8])]) {
        self.block(1, &[self.halves(link_type, 0), snap_len], &[], options);
    }

    pub fn enhanced(&mut self, interface: u32, ticks: u64, original_len: u32, data: &[u8]) {
        let fixed =
            [interface, (ticks >> 32) as u32, ticks as u32, data.len() as u32, original_len];
        self.block(6, &fixed, data, &[]);
    }

    pub fn block(&mut self, kind: u32, fixed: &[u32], data: &[u8], options: &[(u16, &[u8])]) {
        let mut body = Self { bytes: Vec::new(), big_endian: self.big_endian };
        body.words(fixed);
        body.padded(data);
        for (code, value) in options {
            body.words(&[self.halves(*code, value.len() as u16)]);
            body.padded(value);
        }
        let len = body.bytes.len() as u32 + 12;
        self.words(&[kind, len]);
        self.bytes.extend(body.bytes);
        self.words(&[len]);
    }

    pub fn words(&mut self, words: &[u32]) {
        let encode = if self.big_endian { u32::to_be_bytes } else { u32::to_le_bytes };
        self.bytes.extend(words.iter().copied().flat_map(encode));
    }

    /// The word that holds two 16-bit fields.
    pub fn halves(&self, first: u16, second: u16) -> u32 {
        let (high, low) = if self.big_endian { (first, second) } else { (second, first) };
        u32::from(high) << 16 | u32::from(low)
    }

    fn padded(&mut self, data: &[u8]) {
        self.bytes.extend(data);
        self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
    }
}

/// A plain pcap file of Ethernet frames.
pub fn pcap_of(frames: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let mut file = File::pcap(false, false, 1);
    for data in frames {
        file.record(1, 0, data.as_ref().len() as u32, data.as_ref());
    }
    file.bytes
}

/// A plain pcapng file of Ethernet frames.
pub fn pcapng_of(frames: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let mut file = File::default();
    file.section(false);
    file.interface(1, 0, &[]);
    for data in frames {
        file.enhanced(0, 1_000_000, data.as_ref().len() as u32, data.as_ref());
    }
    file.bytes
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A frame that has outlived its burst.
#[derive(Clone, Debug, PartialEq)]
pub struct Kept {
    pub data: Vec<u8>,
    pub original_len: u32,
    pub timestamp_ns: u64,
    pub link_type: LinkType,
    pub number: u64,
}

impl From<Frame<'_>> for Kept {
    fn from(Frame { data, original_len, timestamp_ns, link_type, number }: Frame<'_>) -> Self {
        Self { data: data.into(), original_len, timestamp_ns, link_type, number }
    }
}

pub fn port_of(capture: Vec<u8>) -> Port {
    Port::from_reader(Cursor::new(capture))
}

pub fn queues(port: &Port, count: usize) -> Vec<RxQueue> {
    (0..count).map(|_| RxQueue::new(port).unwrap()).collect()
}

/// A queue that gets every frame.
pub fn catch_all(port: &Port) -> RxQueue {
    let queue = RxQueue::new(port).unwrap();
    FlowPipe::root(port).set_miss(Action::queue(&queue)).unwrap();
    queue
}

/// Every frame of a capture, and how it ended.
pub fn read_all(capture: impl Read + Send + 'static) -> (Vec<Kept>, Result<(), Error>) {
    let mut queue = catch_all(&Port::from_reader(capture));
    let mut frames = Vec::new();
    loop {
        match queue.recv() {
            Ok(Some(burst)) => frames.extend(burst.iter().map(Kept::from)),
            end => return (frames, end.map(drop)),
        }
    }
}

/// The numbers of the frames that each queue gets.
pub fn numbers_by_queue(queues: &mut [RxQueue]) -> Vec<Vec<u64>> {
    let ids: Vec<_> = queues.iter().map(RxQueue::id).collect();
    let mut numbers = vec![Vec::new(); queues.len()];
    while let Some(burst) = RxQueue::recv_any(queues).unwrap() {
        let at = ids.iter().position(|&id| id == burst.queue()).unwrap();
        numbers[at].extend(burst.iter().map(|frame| frame.number));
    }
    numbers
}
