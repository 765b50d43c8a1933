//! Futures that are dropped, at every point and under load.

use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::{sleep, timeout};
use tokio::{select, spawn};
use wharfage::queue::{Outgoing, QueueOptions};
use wharfage::ring::RingOptions;
use wharfage::tagged::Filter;
use wharfage::tokio::{Completions, QueChan, Reader, Writer};
use wharfage::urma::Request;
use wharfage::{Part, SharedBuffer};

use crate::support::{End, MOMENT, Pair, pattern};
use crate::traffic::{CAPACITY, LARGE, device, unique_name};
use crate::*;

const COUNT: u64 = 1000;

/// Drops futures, and at times holds its task up so that the other end has to wait.
struct Fickle {
    rng: Rng,
    dropped: u32,
}

impl Fickle {
    fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), dropped: 0 }
    }

    async fn run<T>(&mut self, future: impl Future<Output = T>) -> Option<T> {
        if self.rng.u8(..100) == 0 {
            sleep(Duration::from_millis(1)).await;
        }
        let result = match self.rng.u32(..8) {
            0 => timeout(Duration::from_micros(self.rng.u64(..1500)), future).await.ok(),
            1 => future.now_or_never(),
            polls => select! {
                result = future => Some(result),
                () = async { for _ in 2..polls { yield_now().await } } => None,
            },
        };
        if result.is_none() {
            self.dropped += 1;
            yield_now().await;
        }
        result
    }
}

impl Drop for Fickle {
    fn drop(&mut self) {
        assert!(self.dropped > 0 || std::thread::panicking(), "no future was dropped");
    }
}

/// Makes a future again and again, until one is left to end.
macro_rules! persist {
    ($fickle:expr, $future:expr) => {
        loop {
            if let Some(result) = $fickle.run($future).await {
                break result.unwrap();
            }
        }
    };
}

/// With both ends on one thread and on two, on shared memory and TCP.
fn under_load<F: Future<Output = ()>>(test: impl Fn() -> F) {
    on_memory_and_tcp(|| [one_thread(), two_threads()].iter().for_each(|it| run_on(it, test())));
}

async fn push_all(mut producer: QueChan, longest: usize) {
    let mut fickle = Fickle::new(1);
    for item in (0..COUNT).map(|number| message(number, longest)) {
        persist!(fickle, producer.push(&item));
    }
    persist!(fickle, producer.finish());
}

async fn take_all(queue: &mut QueChan, seed: u64, longest: usize) -> Vec<u64> {
    let (mut fickle, mut numbers) = (Fickle::new(seed), Vec::new());
    loop {
        let mut note = |item: &[u8]| numbers.push(number_of(item, longest));
        let has_more = match fickle.rng.bool() {
            true => persist!(fickle, queue.dequeue_batch(3, &mut note)).is_some(),
            false => persist!(fickle, queue.dequeue()).map(|item| note(&item)).is_some(),
        };
        if !has_more {
            return numbers;
        }
    }
}

#[test]
fn a_queue_delivers_each_item_once_and_in_order() {
    under_load(|| async {
        let (mut owner, producer) = queue().await;
        let producing = spawn(push_all(producer, HUGE));
        assert!(take_all(&mut owner, 2, HUGE).await.into_iter().eq(0..COUNT));
        producing.await.unwrap();
    });
}

#[test]
fn an_owner_and_attached_consumers_get_each_item_once() {
    under_load(|| async {
        let (owner, producer) = queue().await;
        let takers =
            [consumer(owner.address(), 1).await, consumer(owner.address(), 5).await, owner];
        let take = |(mut queue, seed)| {
            spawn(async move { (take_all(&mut queue, seed, LARGE).await, queue) })
        };
        let taking: Vec<_> = takers.into_iter().zip(2..).map(take).collect();
        push_all(producer, LARGE).await;
        let mut all = Vec::new();
        for task in taking {
            let (numbers, _queue) = task.await.unwrap();
            assert!(numbers.is_sorted());
            all.extend(numbers);
        }
        all.sort();
        assert!(all.into_iter().eq(0..COUNT));
    });
}

/// On shared memory, where the owner is sure to read the withdrawal before it gives the item away.
#[test]
fn a_consumer_whose_dequeue_was_dropped_is_given_no_more() {
    run(async {
        let (mut owner, mut producer) = queue().await;
        let mut consumer = consumer(owner.address(), 1).await;
        assert!(timeout(MOMENT, consumer.dequeue()).await.is_err());
        assert!(timeout(MOMENT, owner.dequeue()).await.is_err());
        producer.push(b"item").await.unwrap();
        assert_eq!(&*owner.dequeue().await.unwrap().unwrap(), b"item");
    });
}

#[test]
fn submitted_memory_stays_with_the_caller_or_comes_back_in_a_receipt() {
    under_load(|| async {
        let (context, options) = (context(), QueueOptions::default().capacity(CAPACITY));
        let mut owner = QueChan::listen_with(&context, &unique_name(), &options).await.unwrap();
        let mut producer = QueChan::attach(&context, owner.address()).await.unwrap();
        let taking = spawn(async move { (take_all(&mut owner, 2, HUGE).await, owner) });
        let (mut fickle, mut returned) = (Fickle::new(1), 0);
        for number in 0..COUNT / 4 {
            let mut part = Part::Vec(message(number, HUGE));
            if number % 3 == 0 {
                let mut buffer = SharedBuffer::new(&context, part.len()).unwrap();
                buffer.copy_from_slice(&part);
                part = buffer.into();
            }
            let mut item = Outgoing::new(part).tag(number);
            persist!(fickle, producer.submit(&mut item));
            assert!(item.into_parts().is_empty());
            while number % 50 == 49
                && let Some(mut receipt) = persist!(fickle, producer.receipt())
            {
                assert_eq!((receipt.tag, number_of(&receipt.parts[0], HUGE)), (returned, returned));
                receipt.result.unwrap();
                // The owner would see this, if it were still reading.
                receipt.parts[0].fill(0);
                returned += 1;
            }
        }
        assert_eq!(returned, COUNT / 4);
        producer.close().await.unwrap();
        assert!(taking.await.unwrap().0.into_iter().eq(0..COUNT / 4));
    });
}

#[test]
fn a_ring_delivers_every_byte() {
    under_load(|| async {
        let options = RingOptions::default().capacity(CAPACITY + 3);
        let mut reader = Reader::listen_with(&context(), &unique_name(), &options).await.unwrap();
        let mut writer = Writer::attach(&context(), reader.address()).await.unwrap();
        let sent = pattern(1, 1 << 20);
        let bytes = sent.clone();
        let writing = spawn(async move {
            let (mut fickle, mut rest) = (Fickle::new(1), &bytes[..]);
            while !rest.is_empty() {
                let record = &rest[..fickle.rng.usize(1..CAPACITY + 500).min(rest.len())];
                rest = &rest[persist!(fickle, writer.write(record))..];
            }
            persist!(fickle, writer.shutdown());
            writer
        });
        let (mut fickle, mut got, mut buffer) = (Fickle::new(2), Vec::new(), [0; 1500]);
        while let len @ 1.. = persist!(fickle, reader.read(&mut buffer)) {
            got.extend_from_slice(&buffer[..len]);
        }
        assert!(got == sent);
        writing.await.unwrap().close().await.unwrap();
    });
}

#[test]
fn an_endpoint_delivers_each_message_once_and_in_order() {
    under_load(|| async {
        let (mut sender, peer, mut receiver) = endpoints().await;
        let sending = spawn(async move {
            let mut fickle = Fickle::new(1);
            for (number, bytes) in (0..COUNT).map(|it| (it, message(it, HUGE))) {
                if number % 3 == 0 {
                    let ticket = sender.post_send(peer.tag(number), bytes, number).unwrap();
                    let mut sent = persist!(fickle, sender.wait_for(ticket)).into_result().unwrap();
                    assert_eq!(number_of(&sent.buffers[0], HUGE), number);
                    sent.buffers[0].fill(0);
                } else {
                    persist!(fickle, sender.send(peer.tag(number), &bytes));
                }
            }
            persist!(fickle, sender.flush());
            sender
        });
        let (mut fickle, any) = (Fickle::new(2), Filter::any_tag());
        for expected in 0..COUNT {
            let number = match fickle.rng.u8(..3) {
                0 => persist!(fickle, receiver.recv_with(any, |_, it| number_of(it, HUGE))),
                1 => number_of(&persist!(fickle, receiver.recv_owned(any)).1, HUGE),
                _ => {
                    let len = persist!(fickle, receiver.peek(any)).len;
                    receiver.post_recv(any, vec![0; len], 0).unwrap();
                    number_of(
                        persist!(fickle, receiver.wait()).into_result().unwrap().bytes(),
                        HUGE,
                    )
                }
            };
            assert_eq!(number, expected);
        }
        sending.await.unwrap().close().await.unwrap();
    });
}

#[test]
fn a_jetty_reports_each_completion_with_its_buffer() {
    under_load(|| async {
        let Pair { near, far, target, .. } = Pair::new(&device());
        let [mut sender, mut receiver] =
            [near.jetty, far.jetty].map(|it| Completions::new(it).unwrap());
        receiver.post_recv(0, far.pool.take().unwrap()).unwrap();
        let sending = spawn(async move {
            let mut fickle = Fickle::new(1);
            for number in 0..COUNT / 2 {
                let mut buffer = near.pool.take().unwrap();
                buffer.assign(&message(number, End::CAPACITY)).unwrap();
                sender.post(Request::send(&target, buffer).tag(number)).unwrap();
                assert_eq!(persist!(fickle, sender.wait_send()).into_result().unwrap().tag, number);
            }
            sender
        });
        let mut fickle = Fickle::new(2);
        for number in 0..COUNT / 2 {
            let received = match fickle.rng.bool() {
                true => persist!(fickle, receiver.wait()),
                false => persist!(fickle, receiver.wait_recv()),
            };
            assert_eq!(
                number_of(&received.into_result().unwrap().buffers[0], End::CAPACITY),
                number
            );
            receiver.post_recv(0, far.pool.take().unwrap()).unwrap();
        }
        sending.await.unwrap().close().await.unwrap();
    });
}

/// Polls `future` once, lets the blocking call that this starts end, and then drops it.
fn give_up(future: impl Future) {
    let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(1).build();
    run_on(&runtime.unwrap(), async {
        let (release, held) = std::sync::mpsc::channel::<()>();
        spawn_blocking(move || held.recv());
        let mut future = std::pin::pin!(future);
        assert!((&mut future).now_or_never().is_none());
        drop(release);
        spawn_blocking(|| ()).await.unwrap();
    });
}

#[test]
fn a_connection_that_is_given_up_ends_no_stream() {
    on_memory_and_tcp(|| {
        let runtime = one_thread();
        let (mut owner, mut reader) = run_on(&runtime, async {
            let owner = QueChan::listen(&context(), &unique_name()).await.unwrap();
            (owner, Reader::listen(&context(), &unique_name()).await.unwrap())
        });
        give_up(QueChan::attach(&context(), owner.address()));
        give_up(Writer::attach(&context(), reader.address()));
        assert_eq!(owner.get_mut().stats().producers, 1, "the link was made");
        run_on(&runtime, async {
            assert!(timeout(MOMENT, owner.dequeue()).await.is_err());
            assert!(timeout(MOMENT, reader.read_u8()).await.is_err());
        });
    });
}
