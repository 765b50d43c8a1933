//! A capture of known content.

use std::net::{IpAddr, Ipv6Addr};

use crate::packet_support::{File, TCP, UDP, ether_type_of, ethernet, ip_packet};
use crate::reader::Record;
use crate::run::Totals;

/// Frame `n` is of kind `n % 5`, where the fifth is not IP, and goes to port `50 + n % 3`.
pub const KINDS: [&str; 4] = ["udp4", "udp6", "tcp4", "tcp6"];

/// Many flows, two link types, cut frames, and lengths from 0 to 256 KiB.
pub fn mixed(count: usize) -> Vec<Record> {
    let record = |n: usize| {
        let host: IpAddr = match n % 5 {
            0 | 2 => [10, 0, 0, 1].into(),
            _ => Ipv6Addr::LOCALHOST.into(),
        };
        let (src, dst) = ((host, (n % 97) as u16).into(), (host, 50 + (n % 3) as u16).into());
        let payload = n.to_le_bytes().repeat(n % 23);
        let packet = ip_packet(if n % 5 < 2 { UDP } else { TCP }, src, dst, &payload);
        let (link_type, data) = match n {
            9 => (1, Vec::new()),
            _ if n % 5000 == 1004 => (1, vec![n as u8; 256 << 10]),
            _ if n % 5 == 4 => (1, ethernet(&[], 0x0806, &payload)),
            _ if n.is_multiple_of(7) => (101, packet),
            _ => (1, ethernet(&[(0x8100, 7)][..n % 2], ether_type_of(&packet), &packet)),
        };
        let (timestamp_ns, original_len) = ((1 << 60) + n as u64, (data.len() + n % 2) as u32);
        Record { link_type, timestamp_ns, original_len, data }
    };
    (0..count).map(record).collect()
}

pub fn capture_of(records: &[Record]) -> Vec<u8> {
    let mut file = File::default();
    file.section(false);
    for link_type in [1, 101] {
        file.interface(link_type, 0, &[(9, &[9])]);
    }
    for Record { link_type, timestamp_ns, original_len, data } in records {
        file.enhanced((*link_type == 101).into(), *timestamp_ns, *original_len, data);
    }
    file.bytes
}

/// What a run over `records` reports if the frames with `wanted` numbers match.
pub fn totals_of(records: &[Record], wanted: impl Fn(usize) -> bool) -> Totals {
    let lens = || (0..records.len()).filter(|&n| wanted(n)).map(|n| records[n].data.len() as u64);
    Totals { frames: records.len() as u64, delivered: lens().count() as u64, bytes: lens().sum() }
}
