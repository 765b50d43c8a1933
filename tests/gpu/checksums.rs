//! The counting and checksum handlers, on frames whose verdicts are known.

use wharfage::gpu::{Checksums, Count, Gpu, Protocols, Receiver, UdpChecksums};
use wharfage::packet::{LinkType, Match};

use crate::rig::{PATIENCE, Rig};
use crate::support::{self, Kept};
use crate::traffic::{in_ethernet, lend, udp};

pub fn protocols_on_cpu(frames: &[Kept]) -> Protocols {
    let count = |rule: Match| lend(frames).filter(|frame| rule.matches(frame)).count() as u64;
    let [udp4, udp6, tcp4, tcp6] =
        [Match::udp4(), Match::udp6(), Match::tcp4(), Match::tcp6()].map(count);
    Protocols { udp4, udp6, tcp4, tcp6, other: frames.len() as u64 - udp4 - udp6 - tcp4 - tcp6 }
}

fn kept(link_type: LinkType, data: &[u8]) -> Kept {
    support::frame(link_type, data).into()
}

/// The packet behind every link header.
fn framings(packet: &[u8]) -> Vec<Kept> {
    let ether_type = support::ether_type_of(packet).to_be_bytes();
    let family = if packet[0] >> 4 == 4 { 2 } else { 30 };
    let behind =
        |link_type, header: &[&[u8]]| kept(link_type, &[&header.concat(), packet].concat());
    let mut frames = vec![
        behind(LinkType::RawIp, &[]),
        behind(LinkType::Null, &[&[family, 0, 0, 0]]),
        behind(LinkType::Loop, &[&[0, 0, 0, family]]),
        behind(LinkType::LinuxSll, &[&[0; 14], &ether_type]),
        behind(LinkType::LinuxSll2, &[&ether_type, &[0; 18]]),
    ];
    frames.extend((0..3).map(|tags| kept(LinkType::Ethernet, &in_ethernet(tags, packet))));
    frames
}

/// Inserts IPv4 options, or an IPv6 extension header of this kind.
fn extended(packet: &[u8], kind: u8, extra: &[u8]) -> Vec<u8> {
    let (is_v4, mut packet) = (packet[0] >> 4 == 4, packet.to_vec());
    let (at, len_at) = if is_v4 { (20, 2) } else { (40, 4) };
    let len = u16::from_be_bytes([packet[len_at], packet[len_at + 1]]) + extra.len() as u16;
    packet[len_at..len_at + 2].copy_from_slice(&len.to_be_bytes());
    packet.splice(at..at, extra.iter().copied());
    if is_v4 {
        packet[0] += extra.len() as u8 / 4;
    } else {
        (packet[at], packet[6]) = (packet[6], kind);
    }
    packet
}

fn with(packet: &[u8], at: usize, bytes: &[u8]) -> Vec<u8> {
    let mut packet = packet.to_vec();
    packet[at..at + bytes.len()].copy_from_slice(bytes);
    packet
}

/// Packets whose checksums cover an address that is not the IP header's.
fn rerouted() -> [Vec<u8>; 4] {
    let (four, six) = (udp(4, 1, b"routed"), udp(6, 1, b"routed"));
    let source_route = [&[1, 131, 7, 4], &four[16..20]].concat();
    let hops = [&[0, 4, 0, 2, 0, 0, 0, 0], &[9; 16][..], &six[24..40]].concat();
    let segments = [&[0, 4, 4, 1, 1, 0, 0, 0], &six[24..40], &[9; 16]].concat();
    let home = [&[0, 2, 0, 1, 1, 0, 201, 16], &six[8..24]].concat();
    [
        extended(&with(&four, 16, &[9; 4]), 0, &source_route),
        extended(&with(&six, 24, &[9; 16]), 43, &hops),
        extended(&with(&six, 24, &[9; 16]), 43, &segments),
        extended(&with(&six, 8, &[9; 16]), 60, &home),
    ]
}

/// Checks that all the packets, in all framings, fall in one class.
#[track_caller]
fn assert_all(gpu: &Gpu, class: fn(Checksums) -> u64, packets: impl IntoIterator<Item = Vec<u8>>) {
    let frames: Vec<_> = packets.into_iter().flat_map(|packet| framings(&packet)).collect();
    let (receiver, mut feeders) = Receiver::fed(gpu, 1, UdpChecksums).unwrap();
    feeders.remove(0).send(lend(&frames)).unwrap();
    let verdicts = receiver.finish(PATIENCE).unwrap().0.handler;
    assert_eq!(class(verdicts), frames.len() as u64, "{verdicts:?}");
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn checksums_are_judged_at_every_length_and_alignment() {
    let rig = Rig::take();
    let (gpu, mut random) = (rig.gpu(), fastrand::Rng::with_seed(1));
    let mut sound = vec![udp(4, 1, &[0xff; 65507]), udp(6, 1, &[0xff; 65527])];
    for len in (0..100).chain([1471, 1472, 8972]) {
        let payload: Vec<_> = (0..len).map(|_| random.u8(..)).collect();
        sound.extend([4, 6].map(|version| udp(version, random.u16(..), &payload)));
    }
    let (four, six) = (udp(4, 1, b"payload"), udp(6, 1, b"payload"));
    // The one sum in 65,535 that is sent as all ones.
    let all_ones = udp(4, 1, &udp(4, 1, &[0; 2])[26..28]);
    assert_eq!(all_ones[26..28], [0xff; 2]);
    let others = [all_ones, extended(&four, 0, &[1; 12]), extended(&six, 0, &[0; 8])];
    let padded = sound.iter().map(|packet| [&packet[..], &[0xaa; 5]].concat());
    assert_all(&gpu, |it| it.good, padded.chain(sound.clone()).chain(others).chain(rerouted()));

    let flipped = sound.iter().flat_map(|packet| {
        let (address, ports) = if packet[0] >> 4 == 4 { (12, 20) } else { (8, 40) };
        let payload =
            (ports + 8..packet.len()).step_by(packet.len() / 40 + 1).chain([packet.len() - 1]);
        let places: Vec<_> = [address, ports - 1, ports].into_iter().chain(payload).collect();
        places.into_iter().map(|at| with(packet, at, &[packet[at] ^ 0x10]))
    });
    let impossible = [with(&six, 46, &[0, 0]), with(&four, 24, &[0, 7]), with(&four, 24, &[0, 16])];
    assert_all(&gpu, |it| it.bad, flipped.chain(impossible));
    assert_all(&gpu, |it| it.absent, [with(&four, 26, &[0, 0])]);

    let cut = [&four, &six].into_iter().flat_map(|it| (1..it.len()).map(|len| it[..len].to_vec()));
    let unknown_route = with(&rerouted()[1], 42, &[3]);
    let fragments = [with(&four, 6, &[0x20, 0]), extended(&six, 44, &[0, 0, 0, 1, 0, 0, 0, 0])];
    assert_all(
        &gpu,
        |it| it.unchecked,
        cut.chain(fragments).chain([with(&four, 9, &[6]), unknown_route]),
    );
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn damaged_headers_are_classed_as_the_rules_class_them() {
    let rig = Rig::take();
    let (gpu, mut random) = (rig.gpu(), fastrand::Rng::with_seed(2));
    let (four, six) = (udp(4, 1, &[0; 9]), udp(6, 1, &[0; 9]));
    let chain = extended(&extended(&extended(&six, 44, &[0; 8]), 51, &[0; 8]), 0, &[0; 8]);
    let packets = [with(&four, 9, &[6]), with(&six, 6, &[6]), four, six, chain];
    let seeds: Vec<_> = packets.iter().chain(&rerouted()).flat_map(|it| framings(it)).collect();
    let damage = |_| {
        let mut frame = random.choice(&seeds).unwrap().clone();
        for _ in 0..random.usize(..4) {
            let telling = random.choice([0, 1, 6, 17, 43, 44, 51, 60, 0x45, 0x4f, 0x81, 0xff]);
            let at = random.usize(..frame.data.len());
            frame.data[at] = telling.unwrap();
        }
        frame.data.truncate(random.usize(..2 * frame.data.len()));
        frame
    };
    let frames: Vec<_> = (0..40_000).map(damage).collect();

    let (counter, mut feeders) = Receiver::fed(&gpu, 1, Count).unwrap();
    feeders.remove(0).send(lend(&frames)).unwrap();
    let expected = protocols_on_cpu(&frames);
    assert_eq!(counter.finish(PATIENCE).unwrap().0.handler, expected);

    let (checker, mut feeders) = Receiver::fed(&gpu, 1, UdpChecksums).unwrap();
    feeders.remove(0).send(lend(&frames)).unwrap();
    let Checksums { good, bad, absent, unchecked } = checker.finish(PATIENCE).unwrap().0.handler;
    assert_eq!(good + bad + absent + unchecked, 40_000);
    assert!(good > 0 && bad > 0 && good + bad + absent < expected.udp4 + expected.udp6);
}
