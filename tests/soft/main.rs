//! What is particular to the software device: its sockets, and peers that misbehave. What it shares
//! with hardware is in `tests/urma`.

mod exhaustion;
mod hosts;
mod messages;
mod revocation;
mod strangers;
mod streams;
#[path = "../support/mod.rs"]
mod support;

use wharfage::Network;
use wharfage::urma::{Context, Device, Request, Status};

use crate::support::{Pair, pattern};

const KEY: &str = "the key of these tests";

fn open_on(listen: &str, key: &str, always_tcp: bool) -> Context {
    let network = Network::new(listen, key).unwrap().always_tcp(always_tcp);
    Device::software().open_on(Some(network)).unwrap()
}

/// A WRITE and a SEND arrive.
#[track_caller]
fn assert_works(pair: &mut Pair) {
    let Pair { near, far, target, remote } = pair;
    let seed = fastrand::u64(..);
    let write = Request::write(target, near.buffer(seed, 100), remote, 0);
    assert_eq!(near.complete(write).status, Status::SUCCESS);
    assert_eq!(far.bytes(0, 100), pattern(seed, 100));
    far.post_recv(0);
    assert_eq!(near.complete(Request::send(target, b"hello")).status, Status::SUCCESS);
    assert_eq!(far.received().buffers[0][..], *b"hello");
}
