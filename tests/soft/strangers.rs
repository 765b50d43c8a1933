//! Callers that have no business here, and garbage from those that have.

use std::assert_matches;
use std::io::{Read, Write};
use std::net::{Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketType, sockopt};
use wharfage::urma::*;

use crate::support::*;
use crate::{KEY, assert_works, open_on};

fn tcp_address(jetty: &Jetty) -> SocketAddr {
    let id = jetty.descriptor().id();
    SocketAddr::new(Ipv6Addr::from(id.eid.0).to_canonical(), id.uasid as u16)
}

fn call_tcp(jetty: &Jetty) -> TcpStream {
    let stream = TcpStream::connect(tcp_address(jetty)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn unix_name(jetty: &Jetty) -> String {
    let (id, user) = (jetty.descriptor().id(), rustix::process::geteuid().as_raw());
    format!("wharfage/{user}/soft3/{}/{:08x}", Ipv6Addr::from(id.eid.0), id.uasid)
}

fn call_unix(name: &str) -> OwnedFd {
    let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap()).unwrap();
    sockopt::set_socket_timeout(&socket, sockopt::Timeout::Recv, Some(PATIENCE)).unwrap();
    socket
}

fn is_hung_up(socket: &OwnedFd) -> bool {
    matches!(
        net::recv(socket, &mut [0; 256], RecvFlags::empty()),
        Ok((0, _)) | Err(rustix::io::Errno::CONNRESET)
    )
}

fn internet_sockets() -> usize {
    let is_internet = |raw: i32| {
        // SAFETY: nothing closes a descriptor meanwhile, and a closed one only gives an error.
        let fd = unsafe { std::os::fd::BorrowedFd::borrow_raw(raw) };
        sockopt::socket_domain(fd).is_ok_and(|family| family != AddressFamily::UNIX)
    };
    (0..200).filter(|&raw| is_internet(raw)).count()
}

#[test]
fn nothing_listens_on_the_network_unless_asked() {
    alone(|| {
        let mut pair = Pair::new(&Device::software());
        assert_works(&mut pair);
        assert_eq!(internet_sockets(), 0);
        let _listening = open_on("127.0.0.1", KEY, false);
        assert_eq!(internet_sockets(), 1);
    });
}

#[test]
fn contexts_that_listen_still_share_memory_on_one_host() {
    alone(|| {
        let [near, far] = [(); 2].map(|()| open_on("127.0.0.1", KEY, false));
        let (mut jetty, other) = (Jetty::new(&near).unwrap(), Jetty::new(&far).unwrap());
        let segment = Segment::new(&far, 8, Access::ReadWrite).unwrap();
        let target = near.import_jetty(&other.descriptor()).unwrap();
        let remote = near.import_segment(&segment.descriptor()).unwrap();
        jetty.post(Request::write(&target, b"x", &remote, 0)).unwrap();
        assert_eq!(jetty.wait_send(PATIENCE).unwrap().status, Status::SUCCESS);
        assert_eq!(internet_sockets(), 2, "only the listeners");
    });
}

#[test]
fn a_wrong_key_gets_nowhere() {
    let far = open_on("127.0.0.1", KEY, true);
    let (other, segment) =
        (Jetty::new(&far).unwrap(), Segment::new(&far, 8, Access::ReadWrite).unwrap());
    let near = open_on("127.0.0.1", "another key altogether", true);
    // An import waits only briefly for the verdict, which on a busy machine may come later.
    eventually("an import names the key", || match near.import_jetty(&other.descriptor()) {
        Err(error) => {
            assert!(error.to_string().contains("key"), "{error}");
            true
        }
        Ok(target) => {
            let mut jetty = Jetty::new(&near).unwrap();
            let remote = near.import_segment(&segment.descriptor()).unwrap();
            jetty.post(Request::write(&target, b"x", &remote, 0)).unwrap();
            assert_eq!(jetty.wait_send(PATIENCE).unwrap().status, Status::NO_ANSWER);
            false
        }
    });
    assert_eq!(segment.atomic(0).unwrap().load(std::sync::atomic::Ordering::Relaxed), 0);
}

#[test]
fn a_port_that_is_taken_is_named_and_a_range_moves_on() {
    let first = Jetty::new(&open_on("127.0.0.1", KEY, false)).unwrap();
    let port = tcp_address(&first).port();
    let network = wharfage::Network::new(&format!("127.0.0.1:{port}"), KEY).unwrap();
    let error = Device::software().open_on(Some(network)).unwrap_err().to_string();
    assert!(error.contains("cannot listen") && error.contains("in use"), "{error}");
    let second =
        Jetty::new(&open_on(&format!("127.0.0.1:{port}-{}", port.saturating_add(50)), KEY, false));
    assert_matches!(tcp_address(&second.unwrap()).port() - port, 1..=50);
}

#[test]
fn garbage_on_the_port_costs_only_its_connection() {
    Transport::Tcp.run(|| {
        let mut pair = Pair::new(&Device::software());
        for garbage in
            [&b"GET / HTTP/1.1\r\n\r\n".repeat(4)[..], &[0xff; 5000], &pattern(1, 1 << 20)]
        {
            let mut stranger = call_tcp(&pair.far.jetty);
            // It may be cut off before it has said it all.
            let _ = stranger.write_all(garbage);
            let mut heard = Vec::new();
            let end = stranger.read_to_end(&mut heard).map_err(|error| error.kind());
            assert_matches!(end, Ok(_) | Err(std::io::ErrorKind::ConnectionReset));
            assert!(heard.len() <= 56 || heard[56..] == [0; 32], "a stranger got a proof");
            assert_works(&mut pair);
        }
    });
}

#[test]
fn idle_strangers_are_bounded_and_keep_no_peer_out() {
    Transport::Tcp.run(|| {
        let far = End::new(&Device::software());
        let before = Resources::now();
        let greeted = |_| {
            let mut stranger = call_tcp(&far.jetty);
            stranger.read_exact(&mut [0; 56]).unwrap();
            stranger
        };
        let mut strangers: Vec<_> = (0..400).map(greeted).collect();
        assert_eq!(strangers[0].read(&mut [0]).unwrap(), 0, "the oldest makes way");
        eventually("it holds at most 256", || {
            Resources::now().since(&before).descriptors.len() <= 400 + 256
        });
        let near = End::new(&Device::software());
        let target = near.context.import_jetty(&far.jetty.descriptor()).unwrap();
        let remote = near.context.import_segment(&far.segment.descriptor()).unwrap();
        assert_works(&mut Pair { near, far, target, remote });
    });
}

#[test]
fn garbage_on_the_unix_socket_costs_only_its_connection() {
    alone(|| {
        let mut pair = Pair::new(&Device::software());
        assert_works(&mut pair);
        let (before, name) = (Resources::now(), unix_name(&pair.far.jetty));
        let idle: Vec<_> = (0..50).map(|_| call_unix(&name)).collect();
        for len in [1, 95, 96, 97, 100_000] {
            let stranger = call_unix(&name);
            net::send(&stranger, &pattern(2, len), SendFlags::empty()).unwrap();
            assert!(is_hung_up(&stranger), "{len} bytes");
            assert_works(&mut pair);
        }
        drop(idle);
        before.assert_restored();
    });
}

#[test]
fn garbage_in_a_ring_costs_only_its_channel() {
    alone(|| {
        let mut pair = Pair::new(&Device::software());
        assert_works(&mut pair);
        for seed in 0..20 {
            let mut victim = End::new(&Device::software());
            let target = victim.context.import_jetty(&pair.far.jetty.descriptor()).unwrap();
            let before = Resources::now();
            pair.far.post_recv(0);
            assert_eq!(victim.complete(Request::send(&target, b"first")).status, Status::SUCCESS);
            assert_eq!(pair.far.received().buffers[0][..], *b"first");
            let ring = Resources::now().since(&before).mappings[0].address;
            victim.jetty.post(Request::send(&target, b"second")).unwrap();
            // SAFETY: the only new mappings are of the ring, which is far longer, and is shared.
            unsafe { std::ptr::copy(pattern(seed, 4096).as_ptr(), ring as *mut u8, 4096) };
            assert_ne!(victim.sent().status, Status::SUCCESS);
            // What failed may still arrive.
            pair.far.post_recv(0);
            let _ = pair.far.jetty.wait_recv(wharfage::Wait::No);
            assert_works(&mut pair);
        }
    });
}

#[test]
#[ignore = "needs root, to become another user"]
fn another_user_is_refused() {
    let mut peer = Peer::spawn(|line| {
        // SAFETY: it only changes this process's user.
        assert_eq!(unsafe { libc::setuid(65_534) }, 0);
        let descriptor = JettyDescriptor::from_bytes(&line.recv()).unwrap();
        let context = Device::software().open().unwrap();
        assert_matches!(context.import_jetty(&descriptor), Err(Error::Unreachable { .. }));
        assert!(is_hung_up(&call_unix(&line.receive_text())));
    });
    let end = End::new(&Device::software());
    peer.line.send(&end.jetty.descriptor().to_bytes());
    peer.line.send(unix_name(&end.jetty).as_bytes());
    peer.finish();
}
