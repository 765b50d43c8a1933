//! `Stream`, `Sink`, `AsyncRead` and `AsyncWrite`, and the other calls that have no test elsewhere.

use std::assert_matches;
use std::io::IoSlice;
use std::process::Command;

use futures_util::{SinkExt, StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::{join, spawn};
use wharfage::Wait;
use wharfage::queue::{Error, MAX_CONTEXT, Outgoing};
use wharfage::ring::RingOptions;
use wharfage::tagged::Filter;
use wharfage::tokio::{Collector, Reader, Writer};

use crate::*;

#[test]
fn one_handle_is_a_sink_in_one_task_and_a_stream_in_another() {
    on_memory_and_tcp(|| {
        run_on(&two_threads(), async {
            let (owner, handle) = queue().await;
            let (mut sink, items) = handle.split();
            let outgoing = |it: u64| Ok(Outgoing::new(message(it, HUGE)).context(it.to_string()));
            let sending = spawn(async move {
                sink.send_all(&mut stream::iter((0..200).map(outgoing))).await.unwrap();
                sink.close().await.unwrap();
            });
            let items: Vec<_> = items.try_collect().await.unwrap();
            assert!(items.iter().map(|item| number_of(item, HUGE)).eq(0..200));
            assert!(items.iter().zip(0..).all(|(it, at)| it.context == at.to_string().as_bytes()));
            sending.await.unwrap();
            owner.close().await.unwrap();
        });
    });
}

#[test]
fn every_way_of_enqueueing_keeps_the_order() {
    on_memory_and_tcp(|| {
        run(async {
            let (mut owner, mut producer) = queue().await;
            let items: Vec<_> = (0..400).map(|number| message(number, HUGE)).collect();
            let producing = async {
                let mut rest = &items[..];
                while let [first, second, third, fourth, ..] = rest {
                    producer.feed(first.clone()).await.unwrap();
                    let mut slot = producer.reserve(second.len()).await.unwrap();
                    slot.copy_from_slice(second);
                    slot.commit().unwrap();
                    let (head, tail) = third.split_at(5);
                    producer.enqueue_vectored(&[head, tail], b"context").await.unwrap();
                    producer.push(fourth).await.unwrap();
                    let batch = &rest[4..rest.len().min(20)];
                    rest = &rest[4 + producer.push_batch(batch).await.unwrap()..];
                }
                producer.send_all(&mut stream::iter(rest).map(|it| Ok(it.clone()))).await.unwrap();
                assert!(producer.receipt().await.unwrap().is_none());
                producer.finish().await.unwrap();
            };
            let numbers = (&mut owner).map(|item| number_of(&item.unwrap(), HUGE));
            assert!(join!(producing, numbers.collect::<Vec<_>>()).1.into_iter().eq(0..400));
        });
    });
}

/// From 8 KiB they are copied in another way, and they begin and wrap at any offset.
#[test]
fn long_frames_and_records_arrive_whole_among_short_ones() {
    run(async {
        let lens = [8191, 8192, 3, 8193, 65_000, 100, 20_001, 8185].into_iter().cycle().take(200);
        let items: Vec<_> = lens.zip(0..).map(|(len, seed)| pattern(seed, len)).collect();
        let mut owner = QueChan::listen(&context(), &unique_name()).await.unwrap();
        let mut producer = QueChan::attach(&context(), owner.address()).await.unwrap();
        let mut reader = Reader::listen(&context(), &unique_name()).await.unwrap();
        let mut writer = Writer::attach(&context(), reader.address()).await.unwrap();
        for five in items.chunks(5) {
            let (head, tail) = five[0].split_at(1);
            producer.push_vectored(&[head, tail], b"context").await.unwrap();
            producer.feed(five[1].clone()).await.unwrap();
            let mut rest = &five[2..];
            while !rest.is_empty() {
                rest = &rest[producer.push_batch(rest).await.unwrap()..];
            }
            for item in five {
                assert!(*owner.dequeue().await.unwrap().unwrap() == **item);
                writer.write_all(item).await.unwrap();
            }
            for item in five {
                let mut record = vec![0; item.len()];
                reader.read_exact(&mut record).await.unwrap();
                assert!(record == *item);
            }
        }
    });
}

#[test]
fn failures_are_the_blocking_calls() {
    run(async {
        let (owner, mut producer) = queue().await;
        let taken = QueChan::listen(&context(), owner.address()).await;
        assert_matches!(taken, Err(Error::NameTaken(_)));
        let long = producer.push_vectored(&[&vec![0; HUGE]], &[0; MAX_CONTEXT + 1]).await;
        assert_matches!(long, Err(Error::Invalid(_)));
        let mut outside = Outgoing::new(vec![1, 2]).ranges([1..3, 0..1]);
        assert_matches!(producer.submit(&mut outside).await, Err(Error::Invalid(_)));
        assert_eq!(*outside.into_parts()[0], [1, 2]);
        let fill = async {
            loop {
                if let Err(error) = producer.push(&[0; 1000]).await {
                    break error;
                }
            }
        };
        assert_matches!(join!(fill, owner.close()), (Error::Closed, Ok(())));
    });
}

#[test]
fn a_ring_carries_a_copy_and_lines() {
    on_memory_and_tcp(|| {
        run(async {
            let options = RingOptions::default().capacity(CAPACITY);
            let reader = Reader::listen_with(&context(), &unique_name(), &options).await.unwrap();
            let mut writer = Writer::attach(&context(), reader.address()).await.unwrap();
            let text: String = (0..10_000).map(|number| format!("{number}\n")).collect();
            let writing = async {
                tokio::io::copy(&mut text.as_bytes(), &mut writer).await.unwrap();
                let slices = [IoSlice::new(b"100"), IoSlice::new(b"00\n")];
                assert_eq!(writer.write_vectored(&slices).await.unwrap(), 6);
                assert!(writer.write_with(6, |it| it.copy_from_slice(b"10001\n")).await.unwrap());
                writer.shutdown().await.unwrap();
            };
            let reading = async {
                let (mut lines, mut count) = (reader.lines(), 0);
                while let Some(line) = lines.next_line().await.unwrap() {
                    assert_eq!(line, count.to_string());
                    count += 1;
                }
                count
            };
            assert_eq!(join!(writing, reading).1, 10_002);
        });
    });
}

#[test]
fn a_collector_serves_writers_on_its_own_thread() {
    on_memory_and_tcp(|| {
        run(async {
            let (context, options) = (context(), RingOptions::default().capacity(CAPACITY));
            let mut collector =
                Collector::listen_with(&context, &unique_name(), &options).await.unwrap();
            for _ in 0..4 {
                let (context, address) = (context.clone(), collector.address().to_owned());
                spawn(async move {
                    let mut writer = Writer::attach(&context, &address).await.unwrap();
                    writer.write_all(&pattern(1, 50_000)).await.unwrap();
                });
            }
            let (mut got, mut ended) = ([const { Vec::new() }; 4], 0);
            while ended < 4 {
                for ring in collector.ready().await.unwrap() {
                    let (id, bytes) = (ring.id().0 as usize, ring.fill(Wait::No).unwrap());
                    got[id].extend_from_slice(bytes);
                    let len = bytes.len();
                    ended += usize::from(len == 0);
                    ring.consume(len);
                }
            }
            assert!(got.iter().all(|it| *it == pattern(1, 50_000)));
        });
    });
}

#[test]
fn an_endpoint_is_a_stream_of_its_completions() {
    on_memory_and_tcp(|| {
        run(async {
            let (mut sender, peer, mut receiver) = endpoints().await;
            (0..3).for_each(|it| _ = receiver.post_recv(it, vec![0; LARGE], it).unwrap());
            let sending = spawn(async move {
                for tag in (0..8).rev() {
                    sender.send_vectored(peer.tag(tag), &[&message(tag, LARGE)]).await.unwrap();
                }
                sender.close().await.unwrap();
            });
            assert_eq!(receiver.discard(7).await.unwrap().tag, Some(7));
            let claim = receiver.claim(6).await.unwrap();
            receiver.post_claimed(claim, vec![0; LARGE], 6);
            let mut tags = Vec::new();
            while tags.len() < 3 {
                let batch = receiver.recv_batch(Filter::any_tag(), 9, |it, _| tags.push(it.tag));
                batch.await.unwrap();
            }
            assert_eq!(tags, [5, 4, 3].map(Some));
            let check = |it: wharfage::tagged::Completion| (it.id, number_of(it.bytes(), LARGE));
            let mut ended: Vec<_> =
                (&mut receiver).take(4).map_ok(check).try_collect().await.unwrap();
            ended.sort();
            assert_eq!(ended, [0, 1, 2, 6].map(|it| (it, it)));
            sending.await.unwrap();
        });
    });
}

#[test]
fn the_example_runs() {
    let output = Command::new(crate::cargo::example("service")).output().unwrap();
    let [report, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success() && report.contains("served 4000"), "{report}{errors}");
}
