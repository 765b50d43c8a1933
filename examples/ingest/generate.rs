//! A pcap stream of mixed frames, made by repeating one block of them with new timestamps.

use std::io::{self, Read};
use std::time::{SystemTime, UNIX_EPOCH};

use etherparse::{
    ArpHardwareId, ArpOperation, ArpPacket, EtherType, IpHeaders, Ipv4Header, Ipv6Header,
    PacketBuilder, VlanId,
};
use wharfage::packet::LinkType;
use zerocopy::IntoBytes;

const BLOCK_FRAMES: u64 = 5000;
const BLOCKS: u64 = 1000;
const NANOS_PER_FRAME: u64 = 100;
const NANOS_PER_SECOND: u64 = 1_000_000_000;
const NANOSECOND_PCAP: u32 = 0xa1b2_3c4d;

// Each frame draws one entry of each.
const PAYLOAD_LENS: [usize; 12] = [18, 18, 18, 18, 22, 22, 22, 86, 86, 214, 470, 1400];
const DST_PORTS: [u16; 4] = [53, 443, 5001, 9000];

pub struct Generator {
    /// The file header, then the block.
    bytes: Vec<u8>,
    /// Where each record starts.
    records: Vec<usize>,
    position: usize,
    blocks_left: u64,
    time_ns: u64,
}

impl Generator {
    pub fn new(endless: bool) -> Self {
        let version = zerocopy::transmute!([2_u16, 4]);
        let header = [NANOSECOND_PCAP, version, 0, 0, 65535, LinkType::Ethernet.code().into()];
        let (mut bytes, mut records) = (header.as_bytes().to_vec(), Vec::new());
        let mut state = 1_u64;
        for _ in 0..BLOCK_FRAMES {
            let frame = frame(|below| {
                // Knuth's MMIX generator: the same frames on every run.
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                (state >> 33) as usize % below
            });
            records.push(bytes.len());
            bytes.extend([0, 0, frame.len() as u32, frame.len() as u32].as_bytes());
            bytes.extend(frame);
        }
        let time_ns = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let blocks_left = if endless { u64::MAX } else { BLOCKS };
        let mut generator =
            Self { bytes, records, position: 0, blocks_left, time_ns: time_ns as u64 };
        generator.start_block();
        generator
    }

    fn start_block(&mut self) {
        self.blocks_left -= 1;
        for &record in &self.records {
            self.time_ns += NANOS_PER_FRAME;
            let time = [self.time_ns / NANOS_PER_SECOND, self.time_ns % NANOS_PER_SECOND];
            self.bytes[record..][..8].copy_from_slice(time.map(|part| part as u32).as_bytes());
        }
    }
}

impl Read for Generator {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position == self.bytes.len() && self.blocks_left > 0 {
            self.start_block();
            self.position = self.records[0];
        }
        let len = (&self.bytes[self.position..]).read(buffer)?;
        self.position += len;
        Ok(len)
    }
}

/// One frame. `draw(n)` is a random number below `n`.
fn frame(mut draw: impl FnMut(usize) -> usize) -> Vec<u8> {
    const VALID: &str = "the fields are in range";
    let host = 1 + draw(250) as u8;
    let (mac, src, dst) = ([2, 0, 0, 0, 0, host], [192, 0, 2, host], [198, 51, 100, 1]);
    let mut frame = Vec::new();
    if draw(32) == 0 {
        let (hardware, request) = (ArpHardwareId::ETHERNET, ArpOperation::REQUEST);
        let arp = ArpPacket::new(hardware, EtherType::IPV4, request, &mac, &src, &[0; 6], &dst);
        let packet = PacketBuilder::ethernet2(mac, [0xff; 6]).arp(arp.expect(VALID));
        packet.write(&mut frame).expect(VALID);
        return frame;
    }
    let ip = if draw(4) == 0 {
        let address = |last: u8| (0x2001_0db8_u128 << 96 | u128::from(last)).to_be_bytes();
        let (source, destination) = (address(host), address(255));
        let header = Ipv6Header { source, destination, hop_limit: 64, ..Default::default() };
        IpHeaders::Ipv6(header, Default::default())
    } else {
        let header =
            Ipv4Header { source: src, destination: dst, time_to_live: 64, ..Default::default() };
        IpHeaders::Ipv4(header, Default::default())
    };
    let link = PacketBuilder::ethernet2(mac, [2, 0, 0, 0, 1, 0]);
    let packet = match draw(8) {
        0 => link.single_vlan(VlanId::try_new(100).expect(VALID)).ip(ip),
        _ => link.ip(ip),
    };
    let (src_port, dst_port) = (50_000 + draw(2) as u16, DST_PORTS[draw(DST_PORTS.len())]);
    let len = PAYLOAD_LENS[draw(PAYLOAD_LENS.len())];
    let payload: Vec<_> = (0..len).map(|_| draw(256) as u8).collect();
    match draw(3) {
        0 => packet.tcp(src_port, dst_port, 1, 65535).ack(1).write(&mut frame, &payload),
        _ => packet.udp(src_port, dst_port).write(&mut frame, &payload),
    }
    .expect(VALID);
    frame
}
