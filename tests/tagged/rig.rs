//! Endpoints to test with.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use wharfage::Wait;
use wharfage::tagged::*;
use wharfage::urma::{Context, Device};

use crate::support::{PATIENCE, Transport, eventually, everywhere};

/// With the lanes of [`small`], one size that is eager on every device, and one that is on none.
pub const SIZES: [usize; 2] = [200, 20_000];
pub const LARGE: usize = SIZES[1];

pub fn small() -> EndpointOptions {
    EndpointOptions::default().capacity(16 << 10)
}

pub fn fresh_name() -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!("tagged-test-{}-{}", std::process::id(), NEXT.fetch_add(1, Relaxed))
}

/// An endpoint in a context of its own. Over TCP it has a host in its address.
pub fn endpoint_with(device: &Device, options: &EndpointOptions) -> Endpoint {
    let host = if Transport::current() == Transport::Tcp { "127.0.0.1:0/" } else { "" };
    let address = format!("{host}{}", fresh_name());
    Endpoint::listen_with(&device.open().unwrap(), &address, options).unwrap()
}

pub fn endpoint() -> Endpoint {
    endpoint_with(&Device::preferred().unwrap(), &small())
}

pub fn endpoint_at(address: &str) -> Endpoint {
    Endpoint::listen_with(&Context::open().unwrap(), address, &small()).unwrap()
}

/// `other` in the table of `endpoint`.
pub fn introduce(endpoint: &mut Endpoint, other: &Endpoint) -> Peer {
    endpoint.peer(other.address().as_ref()).unwrap()
}

/// `a` is connected to `b`.
pub struct Two {
    // First, so that the other's drop does not wait for it.
    pub b: Endpoint,
    pub a: Endpoint,
    pub to_b: Peer,
    pub from_a: Peer,
}

impl Two {
    pub fn new() -> Self {
        Self::with(&Device::preferred().unwrap(), &small())
    }

    pub fn with(device: &Device, options: &EndpointOptions) -> Self {
        let [mut a, mut b] = [(); 2].map(|()| endpoint_with(device, options));
        let (to_b, from_a) = (introduce(&mut a, &b), introduce(&mut b, &a));
        a.connect(to_b, PATIENCE).unwrap();
        Self { a, b, to_b, from_a }
    }

    /// The next completion of `b`, while `a` is served too.
    #[track_caller]
    pub fn next_of_b(&mut self) -> Completion {
        let mut completion = None;
        eventually("a receive completes", || {
            serve(&mut self.a);
            completion = self.b.poll();
            completion.is_some()
        });
        completion.unwrap()
    }
}

/// Lets an endpoint work, without taking a completion.
pub fn serve(endpoint: &mut Endpoint) {
    let _ = endpoint.wait_for_count(Direction::Send, u64::MAX, Wait::No);
}

/// Runs `test` at an eager and at a rendezvous size, on every device and transport.
pub fn at_each_size(test: impl Fn(&mut Two, usize)) {
    everywhere(|device| {
        SIZES.into_iter().for_each(|size| test(&mut Two::with(device, &small()), size))
    });
}

#[track_caller]
pub fn receive(endpoint: &mut Endpoint, filter: impl Into<Filter>) -> Vec<u8> {
    endpoint.recv_with(filter, PATIENCE, |_, bytes| bytes.to_vec()).unwrap()
}

pub fn shared(endpoint: &Endpoint, bytes: &[u8]) -> SharedBuffer {
    let mut buffer = SharedBuffer::new(endpoint.context(), bytes.len()).unwrap();
    buffer.copy_from_slice(bytes);
    buffer
}

/// The bytes that a receive has stored, in all its buffers.
pub fn stored(completion: &Completion) -> Vec<u8> {
    completion.buffers.iter().flat_map(|part| part.iter().copied()).take(completion.len).collect()
}
