//! The control socket by TCP: keys, shared ports, and silence.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use wharfage::queue::{AttachOptions, Error, QueueOptions};
use wharfage::urma::{Context, Device};
use wharfage::{Network, QueChan, Wait};

use crate::assert_is;
use crate::support::*;
use crate::traffic::*;

pub fn context(key: &[u8]) -> Context {
    Device::software().open_on(Some(Network::new("127.0.0.1", key).unwrap())).unwrap()
}

pub fn random_key() -> Vec<u8> {
    pattern(fastrand::u64(..), 32)
}

/// Passes one connection on to a queue's port, until it is cut.
pub struct Relay {
    pub address: String,
    pub to_owner: TcpStream,
    is_cut: Arc<AtomicBool>,
}

impl Relay {
    pub fn to(queue: &QueChan) -> Self {
        let (place, name) = queue.address().split_once('/').unwrap();
        let (listener, to_owner) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), TcpStream::connect(place).unwrap());
        let (address, is_cut) = (
            format!("{}/{name}", listener.local_addr().unwrap()),
            Arc::new(AtomicBool::new(false)),
        );
        let (far, cut) = (to_owner.try_clone().unwrap(), is_cut.clone());
        std::thread::spawn(move || {
            let near = listener.accept().unwrap().0;
            let pass = |mut from: &TcpStream, mut to: &TcpStream| {
                let mut bytes = [0; 512];
                while let Ok(len @ 1..) = from.read(&mut bytes) {
                    let _ = to.write_all(&bytes[..if cut.load(SeqCst) { 0 } else { len }]);
                }
                let _ = (!cut.load(SeqCst)).then(|| to.shutdown(Shutdown::Write));
            };
            std::thread::scope(|scope| {
                scope.spawn(|| pass(&near, &far));
                pass(&far, &near);
            });
        });
        Self { address, to_owner, is_cut }
    }
}

#[test]
fn mixed_streams_cross_tcp() {
    Transport::Tcp.run(|| Stream::run(&[1, 2].map(|seed| Stream { seed, count: 5000 }), &device()));
}

#[test]
fn queues_share_a_port_and_are_told_apart_by_name() {
    let key = random_key();
    let (here, there) = (context(&key), context(&key));
    let mut first = QueChan::listen(&here, "127.0.0.1:0/first").unwrap();
    let (taken, address) = (first.address().to_owned(), first.address().replace("first", "second"));
    assert_is!(QueChan::listen(&here, &taken), Err(Error::NameTaken(_)));
    assert_is!(QueChan::listen(&there, &address), Err(Error::Unreachable(_)));
    for wait in [Wait::No, Wait::For(MOMENT * 10)] {
        assert_is!(QueChan::attach(&there, &address, wait), Err(Error::NotFound(it)) if it == address);
    }
    let mut second = None;
    let listen = || second = Some(QueChan::listen(&here, &address).unwrap());
    let mut producer = woken_by(listen, || QueChan::attach(&there, &address, PATIENCE)).unwrap();
    producer.enqueue(&pattern(1, LARGE)).unwrap();
    assert_is!(first.try_dequeue(), Err(Error::Empty));
    drop(first);
    assert_is!(QueChan::attach(&there, &taken, Wait::No), Err(Error::NotFound(_)));
    expect(second.as_mut().unwrap(), 1, LARGE);
}

#[test]
fn another_key_or_no_network_is_a_clear_error() {
    let mut owner = QueChan::listen(&context(&random_key()), "127.0.0.1:0/keyed").unwrap();
    let stranger = promptly(|| QueChan::attach(&context(&random_key()), owner.address(), PATIENCE));
    assert_is!(stranger, Err(Error::Unreachable(why)) if why.to_string().contains("another key"));
    assert_eq!(owner.stats().producers, 0);
    let offline = Device::software().open_on(None).unwrap();
    for result in [
        QueChan::listen(&offline, "127.0.0.1:0/x"),
        QueChan::attach(&offline, owner.address(), PATIENCE),
    ] {
        assert_is!(result, Err(Error::Invalid(why)) if why.contains("WHARFAGE_KEY"));
    }
}

#[test]
fn heartbeats_keep_an_idle_link_and_silence_ends_it_at_both_ends() {
    let (key, timeout) = (random_key(), Duration::from_secs(2));
    let options = QueueOptions::default().producers(2).peer_timeout(timeout);
    let mut owner = QueChan::listen_with(&context(&key), "127.0.0.1:0/beats", &options).unwrap();
    // This one is more patient than the owner, and must keep the owner's pace all the same.
    let mut bystander = QueChan::attach(&context(&key), owner.address(), PATIENCE).unwrap();
    let (relay, options) = (Relay::to(&owner), AttachOptions::default().peer_timeout(timeout));
    let mut producer =
        QueChan::attach_with(&context(&key), &relay.address, &options, PATIENCE).unwrap();
    assert_is!(owner.dequeue_timeout(timeout * 5 / 4), Err(Error::TimedOut));
    relay.is_cut.store(true, SeqCst);
    assert_is!(take(&mut owner), Err(Error::ProducerLost));
    eventually("the producer notices", || matches!(producer.try_push(b""), Err(Error::PeerLost)));
    put(&mut bystander, &pattern(1, 9));
    expect(&mut owner, 1, 9);
}
