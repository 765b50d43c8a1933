//! Frames arrive as a wire would carry them.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::thread;
use std::time::{SystemTime, UNIX_EPOCH};

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use wharfage::packet::{Backend, LinkType, Match, Port};

use crate::lab::{FAR, Lab, NEAR, PATIENCE, Wire, bring_up, shell, wait_until_up};
use crate::packet_support::{UDP, catch_all, ethernet, ip_packet, udp4};
use crate::{near, on_both, queue_for, receive, receive_until, settled, stay_on_one_cpu};

on_both!(
    frames_have_their_number_time_and_length,
    stripped_vlan_tags_are_put_back,
    jumbo_frames_arrive_whole,
    rules_see_headers_beyond_the_first_buffer,
    every_hardware_queue_is_served,
    a_local_senders_datagrams_are_whole_and_checksummed,
    the_hosts_own_frames_are_not_received,
    loopback_frames_arrive_once,
);

/// A frame of UDP to port 9, with `len` bytes before its tags are added.
pub fn udp_frame(tags: &[(u16, u16)], len: usize) -> Vec<u8> {
    let payload: Vec<_> = (0..len - 42).map(|at| (at % 251) as u8).collect();
    let packet = ip_packet(UDP, ([10, 0, 0, 1], 7).into(), ([10, 0, 0, 2], 9).into(), &payload);
    ethernet(tags, 0x0800, &packet)
}

/// The payload of a TCP or UDP frame, after checking its lengths and checksums.
#[track_caller]
fn checked_payload(frame: &[u8]) -> &[u8] {
    let packet = SlicedPacket::from_ethernet(frame).unwrap();
    let (transport, net) = (packet.transport.unwrap(), packet.net.unwrap());
    if let NetSlice::Ipv4(ip) = &net {
        assert_eq!(ip.header().header_checksum(), ip.header().to_header().calc_header_checksum());
    }
    let (payload, stated, expected) = match (transport, net) {
        (TransportSlice::Udp(udp), NetSlice::Ipv4(ip)) => {
            let sum = udp.to_header().calc_checksum_ipv4(&ip.header().to_header(), udp.payload());
            (udp.payload(), udp.checksum(), sum.unwrap())
        }
        (TransportSlice::Udp(udp), NetSlice::Ipv6(ip)) => {
            let sum = udp.to_header().calc_checksum_ipv6(&ip.header().to_header(), udp.payload());
            (udp.payload(), udp.checksum(), sum.unwrap())
        }
        (TransportSlice::Tcp(tcp), NetSlice::Ipv4(ip)) => {
            let sum = tcp.calc_checksum_ipv4(ip.header().source(), ip.header().destination());
            (tcp.payload(), tcp.checksum(), sum.unwrap())
        }
        other => panic!("{other:?}"),
    };
    assert_eq!(stated, expected);
    assert_eq!(payload.as_ptr_range().end, frame.as_ptr_range().end);
    payload
}

/// Sends `bytes` with one call, as datagrams of `size`.
fn send_segmented(socket: &UdpSocket, to: &str, bytes: &[u8], size: i32) {
    // SAFETY: the option is an `int`.
    let set = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_UDP,
            libc::UDP_SEGMENT,
            (&raw const size).cast(),
            4,
        )
    };
    assert_eq!(set, 0);
    socket.send_to(bytes, to).unwrap();
}

fn varied(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 253) as u8).collect()
}

fn frames_have_their_number_time_and_length(backend: Backend) {
    let lab = Lab::new();
    let mut queue = catch_all(&near(backend).open().unwrap());
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64;
    for number in 1..=3 {
        let before = now();
        lab.wire().send(&udp4(1, 2));
        let frame = queue.recv_timeout(PATIENCE).unwrap().unwrap().iter().next().unwrap();
        assert_eq!(
            (frame.number, frame.original_len, frame.link_type),
            (number, 64, LinkType::Ethernet)
        );
        assert!((before..=now()).contains(&frame.timestamp_ns));
    }
}

fn stripped_vlan_tags_are_put_back(backend: Backend) {
    for mtu in ["mtu 1500", "mtu 9000"] {
        check_stripped_tags(&Lab::with(mtu), backend);
    }
}

fn check_stripped_tags(lab: &Lab, backend: Backend) {
    // A bridge takes the outer tag out of a frame, and veth carries it beside the frame.
    let wire = lab.far.run(|| {
        shell("ip link add bridge0 type bridge mcast_snooping 0; ip link add in type veth peer name out");
        shell(&format!("ip link set out master bridge0; ip link set {FAR} master bridge0"));
        shell(&["in", "out", "bridge0"].map(bring_up).join(";"));
        ["in", "out", "bridge0"].into_iter().for_each(wait_until_up);
        Wire::open("in").unwrap()
    });
    let port = near(backend).open().unwrap();
    let mut queue = queue_for(&port, Match::udp4().vlan(7));
    let tags: [&[_]; 4] = [&[(0x8100, 8)], &[(0x8100, 0xa007)], &[(0x88a8, 7), (0x8100, 8)], &[]];
    let mut sent = tags.map(|tags| udp_frame(tags, 100));
    // The bridge would keep a frame that goes where it came from.
    sent.iter_mut().for_each(|frame| frame[11] = 4);
    wire.send_all(&sent);
    let mut received = receive(&mut queue, 2);
    received.sort();
    assert_eq!(received, sent[1..3]);
    assert_eq!(settled(&port, 4).passed, 2);
    let missed = wharfage::FlowPipe::root(&port).miss_counters().unwrap();
    assert_eq!(missed.bytes, 104 + 100);
}

fn jumbo_frames_arrive_whole(backend: Backend) {
    let lab = Lab::with("mtu 9000");
    let mut queue = catch_all(&near(backend).depth(64).open().unwrap());
    let wire = lab.wire();
    // Several times round the ring.
    for len in [9014, 64, 3840, 3841, 9000, 7681].repeat(60) {
        let frame = udp_frame(&[(0x8100, 5)][..len % 2], len);
        wire.send(&frame);
        assert!(receive(&mut queue, 1) == [frame], "{len} bytes");
    }
}

/// On a jumbo link, some NICs put nothing at all in the first buffer.
fn rules_see_headers_beyond_the_first_buffer(backend: Backend) {
    const DESTINATION_OPTIONS: u8 = 60;
    let lab = Lab::with("mtu 9000");
    let port = near(backend).depth(64).open().unwrap();
    let mut queue = queue_for(&port, Match::udp6().dst_port(9));
    let [src, dst] = ["[fd00::1]:7", "[fd00::2]:9"].map(|it| it.parse().unwrap());
    let mut packet = ip_packet(UDP, src, dst, b"far in");
    for _ in 0..3 {
        let longest_header = [packet[6], u8::MAX].into_iter().chain([0; 2046]);
        packet.splice(40..40, longest_header);
        (packet[4], packet[6]) = (packet[4] + 8, DESTINATION_OPTIONS);
    }
    let frame = ethernet(&[], 0x86dd, &packet);
    lab.wire().send(&frame);
    assert_eq!(settled(&port, 1).passed, 0);
    assert!(receive(&mut queue, 1) == [frame]);
}

fn every_hardware_queue_is_served(backend: Backend) {
    let lab = Lab::with("numrxqueues 4 numtxqueues 4");
    let mut queue = catch_all(&near(backend).open().unwrap());
    let mut sent: Vec<_> = (0..200).map(|flow| udp4(flow, 9)).collect();
    lab.wire().send_all(&sent);
    let mut received = receive(&mut queue, sent.len());
    received.sort();
    sent.sort();
    assert!(received == sent);
    if backend == Backend::Xdp {
        let by_queue = shell(&format!("ethtool -S {NEAR} | grep 'rx_queue_._xdp_redirect'"));
        assert_eq!(by_queue.lines().filter(|line| !line.ends_with(": 0")).count(), 4, "{by_queue}");
    }
}

fn a_local_senders_datagrams_are_whole_and_checksummed(backend: Backend) {
    let lab = Lab::new();
    lab.add_addresses();
    let mut queue = queue_for(&near(backend).open().unwrap(), Match::any().dst_port(9));
    let socket = lab.far.run(|| UdpSocket::bind("[::]:7").unwrap());
    for to in ["10.0.0.2:9", "[fd00::2]:9"] {
        for (len, size) in [(0, 0), (333, 0), (30_001, 1000), (2800, 1400)] {
            let bytes = varied(len);
            send_segmented(&socket, to, &bytes, size);
            let expected: Vec<_> =
                if size == 0 { vec![&bytes[..]] } else { bytes.chunks(size as usize).collect() };
            let frames = receive(&mut queue, expected.len());
            assert!(
                frames.iter().map(|frame| checked_payload(frame)).eq(expected),
                "{len} to {to}"
            );
        }
    }
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn more_merged_datagrams_than_a_burst_holds_all_arrive() {
    let lab = Lab::new();
    lab.add_addresses();
    let mut queue = queue_for(&Port::open(NEAR).unwrap(), Match::udp4());
    let socket = lab.far.run(|| UdpSocket::bind("0.0.0.0:7").unwrap());
    send_segmented(&socket, "10.0.0.2:9", &[0], 0);
    receive(&mut queue, 1);
    let bytes = varied(60 * 250);
    bytes.chunks(60).for_each(|part| send_segmented(&socket, "10.0.0.2:9", part, 1));
    let mut payloads = Vec::new();
    while payloads.len() < bytes.len() {
        let burst = queue.recv_timeout(PATIENCE).unwrap().unwrap();
        assert!((1..=4096).contains(&burst.len()));
        payloads.extend(burst.iter().map(|frame| checked_payload(frame.data)[0]));
    }
    payloads.sort();
    let mut expected = bytes;
    expected.sort();
    assert!(payloads == expected);
}

/// Sends a stream to `address`, and checks the frames that carried it. `unwrap` takes off a tunnel.
fn check_stream(lab: &Lab, address: &str, rule: Match, unwrap: fn(&[u8]) -> &[u8]) {
    let port = Port::open(NEAR).unwrap();
    let mut queue = queue_for(&port, rule);
    let (listener, bytes) = (TcpListener::bind(address).unwrap(), varied(300_000));
    let mut stream = lab.far.run(|| TcpStream::connect(address).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| listener.accept().unwrap().0.read_to_end(&mut Vec::new()).unwrap());
        stream.write_all(&bytes).unwrap();
        drop(stream);
    });
    let tcp = |frame: &[u8]| match SlicedPacket::from_ethernet(unwrap(frame)).unwrap().transport {
        Some(TransportSlice::Tcp(tcp)) => Some(tcp.to_header()),
        _ => None,
    };
    let frames =
        receive_until(&mut queue, |frames| frames.iter().filter_map(|it| tcp(it)).any(|it| it.fin));
    let segments: Vec<_> = frames.iter().filter_map(|frame| Some((tcp(frame)?, frame))).collect();
    let mut rebuilt = vec![0xff; bytes.len()];
    for (header, frame) in &segments[1..] {
        let at = header.sequence_number.wrapping_sub(segments[0].0.sequence_number + 1) as usize;
        let payload = checked_payload(unwrap(frame));
        assert!(frame.len() <= 1514 && (!header.fin || at + payload.len() == bytes.len()));
        rebuilt[at.min(bytes.len())..][..payload.len()].copy_from_slice(payload);
    }
    assert!(rebuilt == bytes);
    let on_link: usize =
        shell(&format!("awk '/{NEAR}:/ {{ print $3 }}' /proc/net/dev")).trim().parse().unwrap();
    assert!(on_link < segments.len(), "the kernel merged nothing");
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn merged_tcp_segments_are_cut_up() {
    let lab = Lab::new();
    lab.add_addresses();
    check_stream(&lab, "10.0.0.2:80", Match::tcp4(), |frame| frame);
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn merged_segments_in_a_tunnel_are_cut_up() {
    let lab = Lab::new();
    lab.add_addresses();
    let tunnel = |link, host, peer| {
        format!(
            "ip link add tunnel type vxlan id 1 dev {link} remote 10.0.0.{peer} dstport 4789 udpcsum
             ip addr add 10.1.0.{host}/24 dev tunnel; {}",
            bring_up("tunnel")
        )
    };
    shell(&tunnel(NEAR, 2, 1));
    lab.far.shell(&tunnel(FAR, 1, 2));
    check_stream(&lab, "10.1.0.2:80", Match::udp4(), |frame| &checked_payload(frame)[8..]);
}

fn the_hosts_own_frames_are_not_received(backend: Backend) {
    let lab = Lab::new();
    let port = near(backend).open().unwrap();
    let mut queue = catch_all(&port);
    Wire::open(NEAR).unwrap().send(&udp4(1, 1));
    lab.wire().send(&udp4(2, 2));
    assert_eq!(receive(&mut queue, 1), [udp4(2, 2)]);
    port.stop();
    settled(&port, 1);
}

/// Loopback has no XDP in its driver.
fn loopback_frames_arrive_once(backend: Backend) {
    let _lab = Lab::new();
    shell("ip link set lo up");
    let port = Port::builder("lo").backend(backend).depth(64).open().unwrap();
    let mut queue = queue_for(&port, Match::udp4());
    let socket = UdpSocket::bind("127.0.0.1:9").unwrap();
    for len in [5, 20_000] {
        socket.send_to(&varied(len), "127.0.0.1:9").unwrap();
        assert!(checked_payload(&receive(&mut queue, 1)[0]) == varied(len));
    }
    port.stop();
    settled(&port, 2);
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn a_tun_interface_gives_raw_ip() {
    let _lab = Lab::new();
    let mut tun = std::fs::File::options().read(true).write(true).open("/dev/net/tun").unwrap();
    let mut request = [0_u8; size_of::<libc::ifreq>()];
    request[..4].copy_from_slice(b"tun0");
    request[16..18].copy_from_slice(&((libc::IFF_TUN | libc::IFF_NO_PI) as u16).to_ne_bytes());
    // SAFETY: the request is an `ifreq`.
    assert_eq!(unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) }, 0);
    shell(&bring_up("tun0"));
    let refusal = Port::builder("tun0").backend(Backend::Xdp).open().unwrap_err();
    assert!(refusal.to_string().contains("use the socket back end"), "{refusal}");

    let mut queue = queue_for(&Port::open("tun0").unwrap(), Match::udp4().dst_port(9));
    let packet = &udp4(1, 9)[14..];
    tun.write_all(packet).unwrap();
    let frame = queue.recv_timeout(PATIENCE).unwrap().unwrap().iter().next().unwrap();
    assert_eq!((frame.link_type, frame.data), (LinkType::RawIp, packet));
}

/// A few chunks serve while the port keeps up, and the rest when a burst outruns it.
#[test]
#[ignore = "needs root, for a network namespace"]
fn xdp_frames_keep_their_bytes_over_laps_of_the_ring_at_any_pace() {
    let lab = Lab::new();
    stay_on_one_cpu();
    let (port, wire) = (near(Backend::Xdp).depth(2048).open().unwrap(), lab.wire());
    let (mut queue, mut serials) = (catch_all(&port), 0..);
    for count in [100, 500, 1, 511, 2000, 513, 300, 300, 300, 300, 2048, 1024, 10] {
        let sent: Vec<_> = serials.by_ref().take(count).map(|serial| udp4(serial, 9)).collect();
        crate::ahead_of_others(|| wire.send_all(&sent));
        assert!(receive(&mut queue, count) == sent, "a burst of {count}");
    }
}
