//! Real captures give the same on the GPU as on the CPU.

use std::path::{Path, PathBuf};
use std::{env, fs};

use etherparse::{EtherType, Ipv6ExtensionSlice, NetSlice, SlicedPacket, TransportSlice};
use wharfage::gpu::{Batches, Checksums, Count, Receiver, UdpChecksums};
use wharfage::packet::{LinkType, Port};

use crate::batches::{as_seen, read_all};
use crate::checksums::protocols_on_cpu;
use crate::handlers::Digest;
use crate::rig::{PATIENCE, Rig};
use crate::support::{self, Kept};

/// By etherparse, which shares nothing with our parsers: the checksum given, and the right one.
fn udp_checksums(Kept { link_type, data, .. }: &Kept) -> Option<(u16, u16)> {
    let typed = |at: usize, from: usize| {
        SlicedPacket::from_ether_type(
            EtherType(u16::from_be_bytes([data[at], data[at + 1]])),
            &data[from..],
        )
    };
    let packet = match link_type {
        LinkType::Ethernet => SlicedPacket::from_ethernet(data),
        LinkType::LinuxSll => typed(14, 16),
        LinkType::LinuxSll2 => typed(0, 20),
        LinkType::Null | LinkType::Loop => SlicedPacket::from_ip(&data[4..]),
        _ => SlicedPacket::from_ip(data),
    };
    let SlicedPacket { net, transport: Some(TransportSlice::Udp(udp)), .. } = packet.ok()? else {
        return None;
    };
    let (header, payload) = (udp.to_header(), udp.payload());
    let right = match net? {
        NetSlice::Ipv4(ip) => header.calc_checksum_ipv4(&ip.header().to_header(), payload),
        NetSlice::Ipv6(ip) => {
            // The checksum covers the last address of a route that has hops to go.
            let last_hop = ip.extensions().clone().into_iter().find_map(|header| match header {
                Ipv6ExtensionSlice::Routing(route) if route.payload()[1] > 0 => {
                    route.payload().last_chunk().copied()
                }
                _ => None,
            });
            let destination = last_hop.unwrap_or(ip.header().destination());
            header.calc_checksum_ipv6_raw(ip.header().source(), destination, payload)
        }
        NetSlice::Arp(_) => return None,
    };
    Some((header.checksum, right.ok()?))
}

fn checksums_on_cpu(frames: &[Kept]) -> Checksums {
    let mut verdicts = Checksums::default();
    for frame in frames {
        *match udp_checksums(frame) {
            None => &mut verdicts.unchecked,
            Some((0, _)) => &mut verdicts.absent,
            Some((given, right)) if given == right => &mut verdicts.good,
            Some(_) => &mut verdicts.bad,
        } += 1;
    }
    verdicts
}

#[test]
#[ignore = "needs a GPU, and captures that are not part of the repository: scripts/gpu-check"]
fn real_captures_give_the_same_as_on_the_cpu() {
    let rig = Rig::take();
    let gpu = rig.gpu();
    let stream = gpu.new_stream().unwrap();
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/captures");
    let folder = env::var_os("WHARFAGE_TEST_CAPTURES").map_or_else(beside, PathBuf::from);
    let table = fs::read_to_string(folder.join("expected.tsv")).unwrap();
    let mut verified = 0;
    for row in table.lines().skip(1) {
        let row: Vec<_> = row.split('\t').collect();
        let path = folder.join(row[0]);
        let queue = || support::catch_all(&Port::open_capture(&path).unwrap());
        let frames = support::read_all(fs::File::open(&path).unwrap()).0;

        let (counted, _) =
            Receiver::start(&gpu, [queue()], Count).unwrap().finish(PATIENCE).unwrap();
        let kinds = counted.handler;
        let found = [counted.frames, counted.bytes, kinds.udp4, kinds.udp6, kinds.tcp4, kinds.tcp6];
        assert_eq!(found.map(|count| count.to_string()), row[1..7], "{path:?}");
        assert_eq!(kinds, protocols_on_cpu(&frames), "{path:?}");

        let checker = Receiver::start(&gpu, [queue()], UdpChecksums).unwrap();
        let verdicts = checker.finish(PATIENCE).unwrap().0.handler;
        println!("{}: {verdicts:?}", row[0]);
        assert_eq!(verdicts, checksums_on_cpu(&frames), "{path:?}");
        verified += verdicts.good;

        let digest = Receiver::start(&gpu, [queue()], Digest::new(&stream).unwrap()).unwrap();
        let (counters, digest) = digest.finish(PATIENCE).unwrap();
        digest.assert_saw(counters, &frames);

        let mut batches = Batches::new(&gpu, queue(), &stream).unwrap();
        assert!(read_all(&mut batches, &stream).unwrap() == as_seen(&frames), "{path:?}");
    }
    assert!(verified > 0);
}
