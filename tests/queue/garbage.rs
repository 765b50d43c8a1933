//! Garbage on a control socket or in a lane costs that connection only.

use std::assert_matches;
use std::io::Write;
use std::os::fd::OwnedFd;

use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use wharfage::QueChan;
use wharfage::queue::Error;

use crate::hosts::context;
use crate::support::*;
use crate::traffic::*;

fn connect(owner: &QueChan) -> OwnedFd {
    let name = format!("wharfage/{}/link/{}", rustix::process::geteuid().as_raw(), owner.address());
    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
            .unwrap();
    net::sockopt::set_socket_timeout(&socket, net::sockopt::Timeout::Recv, Some(PATIENCE)).unwrap();
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap()).unwrap();
    socket
}

#[track_caller]
fn assert_is_cut_off(socket: &OwnedFd) {
    promptly(
        || while matches!(net::recv(socket, &mut [0; 256], RecvFlags::empty()), Ok((1.., _))) {},
    );
}

#[test]
fn garbage_and_idle_connections_on_the_local_socket() {
    alone(|| {
        allow_many_descriptors();
        let (mut owner, mut producer) = queue(&device());
        let before = Resources::now();
        for seed in 0..200 {
            let (socket, mut bytes) =
                (connect(&owner), pattern(seed, [1, 9, 93, 255, 60_000][seed as usize % 5]));
            bytes[0] = seed as u8 % 23;
            net::send(&socket, &bytes, SendFlags::NOSIGNAL).unwrap();
            assert_is_cut_off(&socket);
        }
        before.assert_restored();
        let idle: Vec<_> = (0..600).map(|_| connect(&owner)).collect();
        idle[..600 - 256].iter().for_each(assert_is_cut_off);
        // Each of those that are left has its socket and its process watched.
        eventually("the oldest are closed", || {
            Resources::now().since(&before).descriptors.len() <= 600 + 2 * 256
        });
        put(&mut attach(&device(), owner.address()), &pattern(1, 9));
        expect(&mut owner, 1, 9);
        put(&mut producer, &pattern(2, 9));
        expect(&mut owner, 2, 9);
        assert_matches!(owner.try_dequeue(), Err(Error::Empty));
        drop(idle);
        before.assert_restored();
    });
}

#[test]
fn garbage_by_tcp_from_a_peer_that_has_proved_the_key() {
    let key = random_key();
    let (mut owner, there) =
        (QueChan::listen(&context(&key), "127.0.0.1:0/garbage").unwrap(), context(&key));
    let mut bystander = QueChan::attach(&there, owner.address(), PATIENCE).unwrap();
    for seed in 0..8 {
        let mut relay = Relay::to(owner.address());
        let mut producer = QueChan::attach(&there, &relay.address, PATIENCE).unwrap();
        // A large item is fetched after a message that follows the end of the handshake.
        producer.enqueue(&pattern(seed, 100_000)).unwrap();
        expect(&mut owner, seed, 100_000);
        let _ = relay.to_listener.write_all(
            &[[vec![0; 9], vec![0xff; 300]][seed as usize % 2].clone(), pattern(seed, 60_000)]
                .concat()[seed as usize / 2 * 9..],
        );
        assert_matches!(take(&mut owner), Err(Error::ProducerLost));
        put(&mut bystander, &pattern(seed, 9));
        expect(&mut owner, seed, 9);
    }
}

#[test]
fn garbage_in_a_lane() {
    let mut owner = listen(&device().open().unwrap(), 1);
    let mut bystander = attach(&device(), owner.address());
    let header = |kind: u64, meta: u64, len: u64| kind << 56 | meta << 32 | len;
    let eager =
        [header(1, 0, 1025), header(1, 0, u32::MAX.into()), header(1, 9, 8), header(1, 257, 300)];
    let offers = [0, 15, 84, 400, 1024, 1 << 31].map(|len| header(2, 0, len));
    for (seed, word) in (0..).zip(eager.into_iter().chain(offers).chain([1, u64::MAX])) {
        let mut producer = attach(&device(), owner.address());
        producer.enqueue(&[0; 8]).unwrap();
        let item = owner.dequeue_timeout(PATIENCE).unwrap().unwrap();
        let next_frame = std::ptr::with_exposed_provenance_mut::<u8>(item.as_ptr().addr() + 8);
        drop(item);
        let garbage = [&word.to_ne_bytes()[..], &pattern(seed, 2000)].concat();
        // SAFETY: the item was the first of its lane, which is longer than this, and still mapped.
        unsafe { next_frame.copy_from(garbage.as_ptr(), garbage.len()) };
        assert_matches!(take(&mut owner), Err(Error::ProducerLost));
        put(&mut bystander, &pattern(seed, 9));
        expect(&mut owner, seed, 9);
    }
}
