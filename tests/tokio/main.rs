//! Waiting in event loops: with plain `epoll`, and with tokio.

mod cancelling;
#[path = "../support/cargo.rs"]
mod cargo;
mod epoll;
#[path = "../packet_support/lab.rs"]
mod lab;
#[path = "../packet_support/mod.rs"]
mod packet_support;
mod packets;
mod sharing;
#[path = "../support/mod.rs"]
mod support;
#[allow(dead_code, reason = "only the devices and names are needed")]
#[path = "../queue/traffic.rs"]
mod traffic;
mod traits;

use fastrand::Rng;
use tokio::runtime::{Builder, Runtime};
use wharfage::queue::{AttachOptions, QueueOptions};
use wharfage::tagged::{EndpointOptions, Peer};
use wharfage::tokio::{Endpoint, QueChan};
use wharfage::urma::Context;

use crate::support::{PATIENCE, Transport, pattern};
use crate::traffic::{CAPACITY, LARGE, unique_name};

/// A length that is copied in several turns.
const HUGE: usize = (2 << 20) + 1;

fn on_memory_and_tcp(test: impl Fn()) {
    [Transport::SharedMemory, Transport::Tcp].into_iter().for_each(|it| it.run(&test));
}

fn one_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn two_threads() -> Runtime {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

/// The time-out comes first, since a last poll would hide a lost wake-up.
fn run_on<T>(runtime: &Runtime, test: impl Future<Output = T>) -> T {
    runtime.block_on(async {
        tokio::select! {
            biased;
            () = tokio::time::sleep(3 * PATIENCE) => panic!("it hangs"),
            result = test => result,
        }
    })
}

/// On one thread, where a call that blocks would stop the task that it waits for.
fn run<T>(test: impl Future<Output = T>) -> T {
    run_on(&one_thread(), test)
}

fn context() -> Context {
    Context::open().unwrap()
}

/// A message that begins with its number. Most are small, and some are no longer than `longest`.
fn message(number: u64, longest: usize) -> Vec<u8> {
    let mut rng = Rng::with_seed(number);
    let len = match number % 100 {
        50 => longest,
        _ if rng.u8(..8) == 0 => rng.usize(8..=LARGE.min(longest)),
        _ => rng.usize(8..300),
    };
    let mut bytes = pattern(number, len);
    bytes[..8].copy_from_slice(&number.to_le_bytes());
    bytes
}

/// The number of a whole [`message`].
#[track_caller]
fn number_of(bytes: &[u8], longest: usize) -> u64 {
    let number = u64::from_le_bytes(*bytes.first_chunk().unwrap());
    assert!(bytes == message(number, longest), "message {number} is damaged");
    number
}

/// An owner and its producer, with the least capacity.
async fn queue() -> (QueChan, QueChan) {
    let options = QueueOptions::default().capacity(CAPACITY);
    let owner = QueChan::listen_with(&context(), &unique_name(), &options).await.unwrap();
    let producer = QueChan::attach(&context(), owner.address()).await.unwrap();
    (owner, producer)
}

async fn consumer(address: &str, prefetch: usize) -> QueChan {
    let options = AttachOptions::default().consumer().prefetch(prefetch);
    QueChan::attach_with(&context(), address, &options).await.unwrap()
}

/// A sender, its entry for the receiver, and the receiver.
async fn endpoints() -> (Endpoint, Peer, Endpoint) {
    let options = EndpointOptions::default().capacity(16 << 10);
    let receiver = Endpoint::listen_with(&context(), &unique_name(), &options).await.unwrap();
    let (sender, peer) = Endpoint::attach(&context(), receiver.address()).await.unwrap();
    (sender, peer, receiver)
}
