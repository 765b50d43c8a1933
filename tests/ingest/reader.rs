//! Reads captures by the pcap-file crate, which shares no code with the library.

use std::io::Read;

use pcap_file::pcap::{PcapParser, PcapTsResolution};
use pcap_file::pcapng::{Block, PcapNgParser};

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub link_type: u32,
    pub timestamp_ns: u64,
    pub original_len: u32,
    pub data: Vec<u8>,
}

/// `None` unless the capture is whole and valid.
pub fn records(capture: &[u8]) -> Option<Vec<Record>> {
    match capture {
        [0x1f, 0x8b, ..] => {
            let mut plain = Vec::new();
            flate2::read::MultiGzDecoder::new(capture).read_to_end(&mut plain).ok()?;
            records(&plain)
        }
        [0x0a, 0x0d, ..] => pcapng(capture),
        _ => pcap(capture),
    }
}

fn pcap(capture: &[u8]) -> Option<Vec<Record>> {
    let (mut rest, parser) = PcapParser::new(capture).ok()?;
    let (header, mut records) = (parser.header(), Vec::new());
    let tick = if header.ts_resolution == PcapTsResolution::NanoSecond { 1 } else { 1000 };
    while !rest.is_empty() {
        let packet;
        (rest, packet) = parser.next_raw_packet(rest).ok()?;
        records.push(Record {
            link_type: header.datalink.into(),
            timestamp_ns: u64::from(packet.ts_sec) * 1_000_000_000
                + u64::from(packet.ts_frac) * tick,
            original_len: packet.orig_len,
            data: packet.data.into(),
        });
    }
    Some(records)
}

fn pcapng(capture: &[u8]) -> Option<Vec<Record>> {
    let (mut rest, mut parser) = PcapNgParser::new(capture).ok()?;
    let mut records = Vec::new();
    while !rest.is_empty() {
        let block;
        (rest, block) = parser.next_block(rest).ok()?;
        let Block::EnhancedPacket(packet) = block else { continue };
        records.push(Record {
            link_type: parser.packet_interface(&packet)?.linktype.into(),
            timestamp_ns: packet.timestamp.as_nanos() as u64,
            original_len: packet.original_len,
            data: packet.data.into(),
        });
    }
    Some(records)
}

/// Names the first difference only, as captures are large.
#[track_caller]
pub fn assert_holds(capture: &[u8], expected: &[Record]) {
    let found = pcapng(capture).expect("the output is valid pcapng");
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!(found, expected, "frame {}", at + 1);
    }
    assert_eq!(found.len(), expected.len());
}
