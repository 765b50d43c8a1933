//! Queues to test, and streams of items that both ends can work out.

use std::assert_matches;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use fastrand::Rng;
use wharfage::QueChan;
use wharfage::queue::{AttachOptions, Error, QueueOptions};
use wharfage::urma::{Context, Device};

use crate::support::*;

/// The least, so that lanes wrap and fill often.
pub const CAPACITY: usize = 4096;
/// A length that is kept apart from a lane of `CAPACITY`.
pub const LARGE: usize = 10_000;

/// An address that no other test or process has. Over TCP, so is its control socket.
pub fn unique_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let host = if Transport::current() == Transport::Tcp { "127.0.0.1:0/" } else { "" };
    format!("{host}test-{}-{}", std::process::id(), COUNT.fetch_add(1, Relaxed))
}

pub fn listen(context: &Context, producers: usize) -> QueChan {
    let options = QueueOptions::default().capacity(CAPACITY).producers(producers);
    QueChan::listen_with(context, &unique_name(), &options).unwrap()
}

pub fn attach(device: &Device, name: &str) -> QueChan {
    QueChan::attach(&device.open().unwrap(), name, PATIENCE).unwrap()
}

pub fn consumer(device: &Device, name: &str, prefetch: usize) -> QueChan {
    let options = AttachOptions::default().consumer().prefetch(prefetch);
    QueChan::attach_with(&device.open().unwrap(), name, &options, PATIENCE).unwrap()
}

/// An owner and its producer, in contexts of their own.
pub fn queue(device: &Device) -> (QueChan, QueChan) {
    let owner = listen(&device.open().unwrap(), 1);
    let producer = attach(device, owner.address());
    (owner, producer)
}

pub fn device() -> Device {
    Device::preferred().unwrap()
}

/// Runs `test` under a ledger on awkward devices that fail one request in `odds`.
pub fn with_errors(odds: u32, test: impl Fn(&Device, u64)) {
    let mut failures = 0;
    for seed in 0..4 {
        let awkward = Awkward::new(seed);
        let ledger = Ledger::over(&awkward.device);
        awkward.fail_one_in(odds);
        test(&ledger.device, seed);
        ledger.assert_clean();
        failures += awkward.failures();
    }
    assert!(failures > 0);
}

/// [`on_each_device`], and then among errors.
pub fn on_every_device(test: impl Fn(&Device)) {
    on_each_device(&test);
    with_errors(5, |device, _| test(device));
}

/// A process that attaches to the queue whose name it is sent, and runs `body`.
#[track_caller]
pub fn producer_process(body: impl FnOnce(QueChan, &mut Line)) -> Peer {
    Peer::spawn(|line| body(attach(&device(), &line.receive_text()), line))
}

/// A process that listens, sends its queue's name, and runs `body`.
#[track_caller]
pub fn owner_process(body: impl FnOnce(QueChan, &mut Line)) -> Peer {
    Peer::spawn(|line| {
        let owner = listen(&device().open().unwrap(), 1);
        line.send(owner.address().as_bytes());
        body(owner, line);
    })
}

/// An owner for the producer that `peer` is to be.
pub fn owner_for(peer: &mut Peer) -> QueChan {
    let owner = listen(&device().open().unwrap(), 1);
    peer.line.send(owner.address().as_bytes());
    owner
}

#[track_caller]
pub fn put(producer: &mut QueChan, item: &[u8]) {
    promptly(|| producer.push_timeout(item, PATIENCE)).unwrap();
}

/// The next item, or `None` at the end.
#[track_caller]
pub fn take(owner: &mut QueChan) -> Result<Option<Vec<u8>>, Error> {
    promptly(|| Ok(owner.dequeue_timeout(PATIENCE)?.map(|item| item.to_vec())))
}

/// The next item is `pattern(seed, len)`.
#[track_caller]
pub fn expect(owner: &mut QueChan, seed: u64, len: usize) {
    let item = take(owner).unwrap().expect("the stream ended early");
    assert!(item == pattern(seed, len), "item {seed} of {len} bytes came as {} others", item.len());
}

/// Enqueues `pattern(0, len)`, `pattern(1, len)` and so on until there is no room for a while.
/// Returns how many that was.
pub fn fill(producer: &mut QueChan, len: usize) -> u64 {
    let is_full = |&seed: &u64| match producer.push_timeout(&pattern(seed, len), MOMENT) {
        Err(Error::TimedOut) => true,
        other => other.map(|()| false).unwrap(),
    };
    (0..100_000).find(is_full).expect("the queue has no bound")
}

#[derive(Clone, Copy)]
pub struct Stream {
    pub seed: u64,
    pub count: u64,
}

impl Stream {
    /// Mostly small, often near the longest that a lane takes, sometimes large.
    fn item(self, index: u64) -> Vec<u8> {
        let seed = self.seed << 32 | index;
        let mut dice = Rng::with_seed(seed);
        let len = match dice.u32(0..20) {
            0 => dice.usize(0..LARGE),
            1..4 => dice.usize(CAPACITY / 4 - 48..CAPACITY / 4 + 16),
            4..8 => dice.usize(0..CAPACITY / 4),
            _ => dice.usize(0..40),
        };
        // Bytes that an earlier lap leaves behind must not be taken for a frame.
        let header_like = (1u64 << 32 | 8).to_ne_bytes().into_iter().cycle();
        if dice.bool() { pattern(seed, len) } else { header_like.take(len).collect() }
    }

    /// Enqueues it through every kind of call.
    pub fn produce(self, producer: &mut QueChan) {
        let mut dice = Rng::with_seed(self.seed);
        let mut items = (0..self.count).map(|index| self.item(index));
        while let Some(item) = items.next() {
            promptly(|| match dice.u32(0..8) {
                0 => {
                    let mut batch = producer.batch().unwrap();
                    for item in [item].into_iter().chain(items.by_ref().take(dice.usize(0..30))) {
                        batch.push_timeout(&item, PATIENCE).unwrap();
                    }
                }
                1 => {
                    let spare = dice.usize(0..600);
                    producer.reserve(spare, PATIENCE).unwrap().fill(0xff);
                    let mut slot = producer.reserve(item.len() + spare, PATIENCE).unwrap();
                    slot.fill(0xff);
                    slot.truncate(item.len());
                    slot.copy_from_slice(&item);
                    slot.commit().unwrap();
                }
                2 => eventually("there is room", || match producer.try_push(&item) {
                    Err(Error::Full) => false,
                    other => other.map(|()| true).unwrap(),
                }),
                _ => put(producer, &item),
            });
        }
    }

    /// Dequeues all of `streams`, which are in the order that their producers attached.
    pub fn consume(streams: &[Self], owner: &mut QueChan) {
        let (mut next, mut dice) = (vec![0; streams.len()], Rng::with_seed(streams[0].seed));
        let mut left: u64 = streams.iter().map(|stream| stream.count).sum();
        let mut check = |producer: u64, item: &[u8]| {
            let (stream, index) = (streams[producer as usize], &mut next[producer as usize]);
            assert!(item == stream.item(*index), "item {index} of producer {producer} is wrong");
            *index += 1;
        };
        while left > 0 {
            left -= promptly(|| match dice.u32(0..4) {
                // A batch does not say whose its items are.
                0 if streams.len() == 1 => {
                    let max = dice.usize(1..20);
                    let count = owner.dequeue_batch(max, PATIENCE, |item| check(0, item));
                    count.unwrap().unwrap() as u64
                }
                1 => match owner.try_dequeue() {
                    Err(Error::Empty) => 0,
                    other => {
                        other.unwrap().map(|item| check(item.producer(), &item)).map_or(0, |()| 1)
                    }
                },
                _ => {
                    let item = owner.dequeue_timeout(PATIENCE).unwrap().unwrap();
                    check(item.producer(), &item);
                    1
                }
            });
        }
    }

    /// Sends each stream from a thread of its own, and checks all up to the end.
    pub fn run(streams: &[Self], device: &Device) {
        let mut owner = listen(&device.open().unwrap(), streams.len());
        let producers: Vec<_> = streams.iter().map(|_| attach(device, owner.address())).collect();
        std::thread::scope(move |scope| {
            for (stream, mut producer) in streams.iter().zip(producers) {
                scope.spawn(move || {
                    stream.produce(&mut producer);
                    promptly(|| producer.finish(PATIENCE)).unwrap();
                });
            }
            Self::consume(streams, &mut owner);
            assert_matches!(take(&mut owner), Ok(None));
        });
    }
}
