//! Frames to send, and what they add up to.

use std::net::SocketAddr;

use wharfage::packet::{Frame, LinkType, MAX_FRAME_LEN, RxQueue};

use crate::support::{self, File, Kept, UDP};

/// As `digest` in kernels.cu.
pub fn digest(link_type: LinkType, data: &[u8]) -> u64 {
    let step =
        |hash: u64, &byte| hash.wrapping_mul(1099511628211).wrapping_add(u64::from(byte) + 1);
    data.iter().fold(link_type.code().into(), step)
}

pub fn digests(frames: &[Kept]) -> Vec<u64> {
    frames.iter().map(|frame| digest(frame.link_type, &frame.data)).collect()
}

pub fn lend(frames: &[Kept]) -> impl Iterator<Item = Frame<'_>> {
    frames.iter().map(|kept| Frame {
        timestamp_ns: kept.timestamp_ns,
        ..support::frame(kept.link_type, &kept.data)
    })
}

pub fn ethernet_frames(frames: impl IntoIterator<Item = Vec<u8>>) -> Vec<Kept> {
    let keep = |(data, at): (Vec<u8>, u64)| Kept {
        timestamp_ns: at * 1_000_003,
        ..support::frame(LinkType::Ethernet, &data).into()
    };
    frames.into_iter().zip(1..).map(keep).collect()
}

/// Random bytes: mostly short, with every small length, and a few of the longest.
pub fn noise(seed: u64, count: usize) -> Vec<Kept> {
    let mut random = fastrand::Rng::with_seed(seed);
    ethernet_frames((0..count).map(|at| {
        let len = match at % 3001 {
            3000 => MAX_FRAME_LEN - random.usize(..2),
            at if at % 40 == 39 => random.usize(..9100),
            _ => random.usize(..80),
        };
        let mut data = vec![0; len];
        random.fill(&mut data);
        data
    }))
}

pub fn udp(version: u8, src_port: u16, payload: &[u8]) -> Vec<u8> {
    let address = |text: &str, port| SocketAddr::new(text.parse().unwrap(), port);
    let (src, dst) = if version == 4 { ("10.0.0.1", "10.9.8.7") } else { ("fd00::1", "fd12::9") };
    support::ip_packet(UDP, address(src, src_port), address(dst, 5000), payload)
}

pub fn in_ethernet(tags: usize, packet: &[u8]) -> Vec<u8> {
    support::ethernet(&[(0x88a8, 5), (0x8100, 7)][..tags], support::ether_type_of(packet), packet)
}

pub fn capture_of(frames: &[Kept]) -> Vec<u8> {
    let mut file = File::pcap(false, true, 1);
    for Kept { timestamp_ns, data, .. } in frames {
        let (seconds, fraction) = (timestamp_ns / 1_000_000_000, timestamp_ns % 1_000_000_000);
        file.record(seconds as u32, fraction as u32, data.len() as u32, data);
    }
    file.bytes
}

pub fn queue_of(frames: &[Kept]) -> RxQueue {
    support::catch_all(&support::port_of(capture_of(frames)))
}
