//! No call keeps the runtime's thread: not by waiting, and not by being busy.

use std::assert_matches;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::{FutureExt, SinkExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use tokio::{join, select, spawn};
use wharfage::queue::Error;
use wharfage::tokio::{Reader, Writer};

use crate::support::{MOMENT, Peer};
use crate::traffic::{attach, device, listen, owner_process, take};
use crate::*;

/// How many turns another task on this thread has while `future` runs.
async fn turns_during(future: impl Future) -> usize {
    let turns = Arc::<AtomicUsize>::default();
    let counted = turns.clone();
    let other = spawn(async move {
        loop {
            counted.fetch_add(1, Relaxed);
            yield_now().await;
        }
    });
    future.await;
    other.abort();
    turns.load(Relaxed)
}

#[test]
fn connecting_waits_for_a_listener_on_the_same_thread() {
    run(async {
        let (context, names) = (context(), [(); 3].map(|()| unique_name()));
        let listen = async {
            sleep(MOMENT).await;
            let owner = QueChan::listen(&context, &names[0]).await.unwrap();
            let reader = Reader::listen(&context, &names[1]).await.unwrap();
            (owner, reader, Endpoint::listen(&context, &names[2]).await.unwrap())
        };
        let (producer, writer, client, (mut owner, mut reader, mut server)) = join!(
            QueChan::attach(&context, &names[0]),
            Writer::attach(&context, &names[1]),
            Endpoint::attach(&context, &names[2]),
            listen
        );
        producer.unwrap().enqueue(b"item").await.unwrap();
        assert_eq!(&*owner.dequeue().await.unwrap().unwrap(), b"item");
        writer.unwrap().write_u8(7).await.unwrap();
        assert_eq!(reader.read_u8().await.unwrap(), 7);
        let (mut client, peer) = client.unwrap();
        client.send(peer.tag(1), b"message").await.unwrap();
        assert_eq!(&*server.recv_owned(1).await.unwrap().1, b"message");
    });
}

#[test]
fn a_runtime_can_end_while_it_waits_for_a_listener() {
    run(async {
        assert!(timeout(MOMENT, QueChan::attach(&context(), &unique_name())).await.is_err());
        assert!(timeout(MOMENT, Writer::attach(&context(), &unique_name())).await.is_err());
        assert!(timeout(MOMENT, Endpoint::attach(&context(), &unique_name())).await.is_err());
    });
}

#[test]
fn a_peer_that_cannot_be_reached_is_an_error() {
    run(async {
        let options = EndpointOptions::default().connect_timeout(MOMENT);
        let mut endpoint =
            Endpoint::listen_with(&context(), &unique_name(), &options).await.unwrap();
        let peer = endpoint.peer(&unique_name()).await.unwrap();
        assert_matches!(endpoint.connect(peer).await, Err(Error::NotFound(_)));
        assert_matches!(endpoint.send(peer.tag(1), b"").await, Err(Error::NotFound(_)));
    });
}

/// A call that blocked would end with an error, or never, since only this thread resumes the owner.
#[test]
fn calls_to_a_stopped_owner_are_pending() {
    async fn while_stopped<T>(owner: &Peer, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        owner.stop();
        assert!(timeout(MOMENT, &mut call).await.is_err());
        owner.resume();
        call.await
    }
    on_memory_and_tcp(|| {
        let mut owner = owner_process(|_owner, line| drop(line.recv()));
        let (address, context) = (owner.line.receive_text(), context());
        run(async {
            let mut queue =
                while_stopped(&owner, QueChan::attach(&context, &address)).await.unwrap();
            while_stopped(&owner, queue.enqueue(&[1; LARGE])).await.unwrap();
            queue.push(b"second").await.unwrap();
            // The first makes the consumer's link.
            for len in [LARGE, 6] {
                assert_eq!(
                    while_stopped(&owner, queue.dequeue()).await.unwrap().unwrap().len(),
                    len
                );
            }
            queue.push(&[1; LARGE]).await.unwrap();
            queue.close().await.unwrap();
        });
    });
}

#[test]
fn dropping_and_closing_leave_the_thread_to_the_peer_that_they_wait_for() {
    on_memory_and_tcp(|| {
        run(async {
            let (mut owner, mut producer) = queue().await;
            // The fifth finds no room, and stays in the sink.
            for number in 0..5 {
                producer.feed(vec![number; 1000]).await.unwrap();
            }
            drop(producer);
            for number in 0..5 {
                assert_eq!(*owner.dequeue().await.unwrap().unwrap(), [number; 1000]);
            }
            assert!(owner.dequeue().await.unwrap().is_none());

            let (mut sender, peer, mut receiver) = endpoints().await;
            sender.send(peer.tag(1), &pattern(1, HUGE)).await.unwrap();
            let (closed, received) = join!(sender.close_timeout(PATIENCE), receiver.recv_owned(1));
            closed.unwrap();
            assert!(*received.unwrap().1 == pattern(1, HUGE));
        });
    });
}

#[test]
fn a_runtime_that_ends_closes_its_producers_first() {
    on_memory_and_tcp(|| {
        let mut owner = listen(&context(), 1);
        let (runtime, producer) = (one_thread(), attach(&device(), owner.address()));
        let (sent, has_sent) = tokio::sync::oneshot::channel();
        runtime.spawn(async move {
            let mut producer = QueChan::new(producer).unwrap();
            producer.push(&[1; LARGE]).await.unwrap();
            sent.send(()).unwrap();
            std::future::pending::<()>().await;
        });
        run_on(&runtime, has_sent).unwrap();
        drop(runtime);
        assert_eq!(take(&mut owner).unwrap().unwrap(), [1; LARGE]);
        assert_eq!(take(&mut owner).unwrap(), None);
    });
}

#[test]
fn a_producer_whose_task_panics_is_lost() {
    run(async {
        let (mut owner, mut producer) = queue().await;
        let task = spawn(async move {
            producer.enqueue(b"last").await.unwrap();
            std::panic::resume_unwind(Box::new(()))
        });
        assert!(task.await.is_err_and(|error| error.is_panic()));
        assert_eq!(&*owner.dequeue().await.unwrap().unwrap(), b"last");
        assert_matches!(owner.dequeue().await, Err(Error::ProducerLost));
    });
}

#[test]
fn large_messages_are_copied_in_turns() {
    run(async {
        let (bytes, (mut owner, mut producer)) = (vec![1; 32 << 20], queue().await);
        let (mut sender, peer, mut receiver) = endpoints().await;
        let turns = [
            turns_during(producer.push(&bytes).map(Result::unwrap)).await,
            turns_during(owner.dequeue().map(|it| assert!(*it.unwrap().unwrap() == bytes))).await,
            turns_during(sender.send(peer.tag(1), &bytes).map(Result::unwrap)).await,
            turns_during(receiver.recv_owned(1).map(|it| assert!(*it.unwrap().1 == bytes))).await,
        ];
        assert!(
            turns.into_iter().zip([30, 2, 30, 2]).all(|(turns, least)| turns >= least),
            "{turns:?}"
        );
    });
}

#[test]
fn streams_that_are_always_ready_let_other_tasks_run() {
    run(async {
        let options = QueueOptions::default().capacity(16 << 20);
        let mut ends = Vec::new();
        for _ in 0..2 {
            let owner = QueChan::listen_with(&context(), &unique_name(), &options).await.unwrap();
            ends.push((QueChan::attach(&context(), owner.address()).await.unwrap(), owner));
        }
        let [(first_in, first), (second_in, second)] = &mut ends[..] else { unreachable!() };
        // A turn ends after 128 calls, or a megabyte.
        for (count, len, least) in [(5000, 8, 70), (32, 256 << 10, 14)] {
            let item = vec![0; len];
            let pushing = turns_during(async {
                for _ in 0..count {
                    first_in.push(&item).await.unwrap();
                    second_in.push(&item).await.unwrap();
                }
            });
            assert!(pushing.await >= least);
            let taking = turns_during(async {
                for _ in 0..2 * count {
                    select! {
                        item = first.dequeue() => drop(item.unwrap()),
                        item = second.dequeue() => drop(item.unwrap()),
                    }
                }
            });
            assert!(taking.await >= least);
        }
    });
}

#[test]
fn an_idle_wait_is_not_polled() {
    on_memory_and_tcp(|| {
        run(async {
            let ((mut owner, _producer), (_sender, _, mut receiver)) =
                (queue().await, endpoints().await);
            let mut consumer = consumer(owner.address(), 1).await;
            let mut reader = Reader::listen(&context(), &unique_name()).await.unwrap();
            let _writer = Writer::attach(&context(), reader.address()).await.unwrap();
            let polls = Arc::<AtomicUsize>::default();
            let counted = polls.clone();
            let waiting = spawn(async move {
                let mut all = pin!(async {
                    let (own, other) = (owner.dequeue(), consumer.dequeue());
                    drop(join!(own, other, reader.read_u8(), receiver.wait()));
                });
                poll_fn(|cx| {
                    counted.fetch_add(1, Relaxed);
                    all.poll_unpin(cx)
                })
                .await;
            });
            loop {
                yield_now().await;
                let before = polls.load(Relaxed);
                sleep(MOMENT).await;
                if before > 0 && polls.load(Relaxed) == before {
                    break assert!(!waiting.is_finished());
                }
            }
        });
    });
}
