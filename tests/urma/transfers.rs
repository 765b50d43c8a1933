//! SEND, WRITE and READ in all their forms.

use std::sync::atomic::Ordering::Acquire;

use wharfage::urma::*;

use crate::support::*;

#[test]
fn a_send_fills_a_receive_and_both_hand_their_buffers_back() {
    everywhere(|device| {
        let Pair { mut near, mut far, target, .. } = Pair::new(device);
        for (len, immediate) in [(0, None), (1, Some(u64::MAX)), (End::CAPACITY, Some(0))] {
            far.post_recv(7);
            let mut request = Request::send(&target, near.buffer(1, len)).tag(9);
            if let Some(value) = immediate {
                request = request.immediate(value);
            }
            let sent = near.complete(request).into_result().unwrap();
            assert_eq!((sent.tag, sent.operation, sent.len), (9, Operation::Send, len));
            assert_eq!(sent.buffers[0][..], pattern(1, len));

            let got = far.received().into_result().unwrap();
            assert_eq!((got.tag, got.operation, got.len), (7, Operation::Receive, len));
            assert_eq!((got.immediate, &got.buffers[0][..]), (immediate, &pattern(1, len)[..]));
            let (source, id) = (got.source.unwrap(), near.jetty.id());
            assert_eq!((source.eid, source.id), (id.eid, id.id));
        }
        assert_eq!([near.pool.available(), far.pool.available()], [End::BUFFERS; 2]);
    });
}

#[test]
fn the_longest_sends_keep_their_order_and_bytes_over_many_laps() {
    everywhere(|device| {
        let Pair { mut near, mut far, target, .. } = Pair::new(device);
        let (longest, count) = (near.context.limits().max_send, 8);
        near.pool = BufferPool::new(&near.context, count, longest).unwrap();
        far.pool = BufferPool::new(&far.context, count, longest).unwrap();
        let len = |seed: u64| {
            if seed.is_multiple_of(3) { longest } else { longest * seed as usize % 997 }
        };
        for seeds in (0..20).map(|round| round * count as u64..(round + 1) * count as u64) {
            for seed in seeds.clone() {
                let request = Request::send(&target, near.buffer(seed, len(seed)));
                near.jetty.post(request.order(Order::Strong).tag(seed)).unwrap();
            }
            seeds.clone().for_each(|seed| far.post_recv(seed));
            for seed in seeds {
                assert!(
                    far.received().into_result().unwrap().buffers[0][..]
                        == pattern(seed, len(seed))
                );
                assert_eq!(near.sent().into_result().unwrap().tag, seed);
            }
        }
    });
}

#[test]
fn writes_and_reads_touch_their_range_only_while_the_target_makes_no_call() {
    everywhere(|device| {
        let Pair { mut near, far, target, remote } = Pair::new(device);
        let mut expected = vec![0; End::SEGMENT];
        for (offset, len) in [(0, 0), (3, 1), (8, 8), (4090, 999), (End::SEGMENT - 77, 77)] {
            let write = Request::write(&target, near.buffer(2, len), &remote, offset);
            let written = near.complete(write).into_result().unwrap();
            assert_eq!((written.operation, written.len), (Operation::Write, len));
            expected[offset..][..len].copy_from_slice(&pattern(2, len));
            assert!(far.bytes(0, End::SEGMENT) == expected);

            let read = Request::read(&target, near.buffer(3, len), &remote, offset);
            let read = near.complete(read).into_result().unwrap();
            assert_eq!(
                (read.operation, &read.buffers[0][..]),
                (Operation::Read, &*pattern(2, len))
            );
        }
    });
}

#[test]
fn a_write_with_an_immediate_uses_up_a_receive_once_its_bytes_are_there() {
    everywhere(|device| {
        let Pair { mut near, mut far, target, remote } = Pair::new(device);
        far.post_recv(1);
        far.jetty.post_recv(2, Buffers::None).unwrap();
        for tag in [1, 2] {
            let write = Request::write(&target, near.buffer(tag, 500), &remote, 64);
            near.jetty.post(write.immediate(tag << 40)).unwrap();
            let got = far.received().into_result().unwrap();
            assert_eq!((got.tag, got.operation), (tag, Operation::RemoteWrite));
            assert_eq!((got.immediate, got.len), (Some(tag << 40), 500));
            assert!(got.buffers.iter().all(|buffer| buffer.is_empty()));
            assert_eq!(far.bytes(64, 500), pattern(tag, 500));
            assert_eq!(near.sent().status, Status::SUCCESS);
        }
    });
}

#[test]
fn pieces_are_gathered_and_scattered_in_order() {
    everywhere(|device| {
        let Pair { mut near, mut far, target, remote } = Pair::new(device);
        let config = QueueOptions::new(&near.context);
        let pieces = config.send_pieces.min(config.receive_pieces);
        let whole: Vec<u8> = (0..pieces).flat_map(|seed| pattern(seed as u64, 99)).collect();
        let gather = |end: &End| (0..pieces).map(|seed| end.buffer(seed as u64, 99)).collect();
        let joined =
            |buffers: &Buffers| buffers.iter().flat_map(|it| it.to_vec()).collect::<Vec<_>>();

        let small = BufferPool::new(&far.context, pieces, 110).unwrap();
        let scatter: Vec<_> = std::iter::from_fn(|| small.take()).collect();
        far.jetty.post_recv(0, scatter).unwrap();
        let sent = near.complete(Request::send(&target, Buffers::Many(gather(&near))));
        assert_eq!(sent.into_result().unwrap().buffers.len(), pieces);
        assert_eq!(joined(&far.received().into_result().unwrap().buffers), whole);

        let write = Request::write(&target, Buffers::Many(gather(&near)), &remote, 5);
        assert_eq!(near.complete(write).len, whole.len());
        assert_eq!(far.bytes(5, whole.len()), whole);

        let local = near.segment.clone();
        let backwards = |index| (pieces - index) * 200;
        let ranges: Vec<_> =
            (0..pieces).map(backwards).map(|at| local.range(at..at + 99)).collect();
        assert_eq!(near.complete(Request::read(&target, &ranges[..], &remote, 5)).len, whole.len());
        for index in 0..pieces {
            assert_eq!(near.bytes(backwards(index), 99), pattern(index as u64, 99));
        }
    });
}

#[test]
fn inline_data_is_copied_during_the_post() {
    everywhere(|device| {
        let Pair { mut near, mut far, target, remote } = Pair::new(device);
        let len = QueueOptions::new(&near.context).inline;
        let mut bytes = pattern(4, len);
        near.jetty.post(Request::write(&target, &bytes[..], &remote, 1)).unwrap();
        near.jetty.post(Request::send(&target, &bytes[..]).order(Order::Strong)).unwrap();
        bytes.fill(0);
        far.post_recv(0);
        assert_eq!(far.received().into_result().unwrap().buffers[0][..], pattern(4, len));
        assert_eq!(far.bytes(1, len), pattern(4, len));
    });
}

#[test]
fn a_strong_word_lands_after_the_writes_before_it() {
    everywhere(|device| {
        let Pair { mut near, far, target, remote } = Pair::new(device);
        for round in 1..200u64 {
            let word = round.to_ne_bytes();
            let mut chain = vec![
                Request::write(&target, near.buffer(round, 900), &remote, 8).unsignalled(),
                Request::write(&target, &word, &remote, 0).order(Order::Strong),
            ];
            near.jetty.post_all(&mut chain).unwrap();
            eventually("the word lands", || far.segment.atomic(0).unwrap().load(Acquire) == round);
            assert!(far.bytes(8, 900) == pattern(round, 900));
            assert_eq!(near.sent().status, Status::SUCCESS);
        }
    });
}

#[test]
fn a_chain_longer_than_the_queue_starts_as_room_comes_and_completes_in_order() {
    everywhere(|device| {
        let Pair { mut near, far, target, remote } = Pair::new(device);
        let (local, count) = (near.segment.clone(), 600);
        local.write(0, &pattern(5, count * 8)).unwrap();
        let write = |index: usize| {
            let from = local.range(index * 8..index * 8 + 8);
            Request::write(&target, from, &remote, index * 8).tag(index as u64)
        };
        let mut chain: Vec<_> = (0..count).map(write).collect();
        for tag in 0..count as u64 {
            let result = near.jetty.post_all(&mut chain);
            assert_eq!(matches!(result, Err(Error::Full)), !chain.is_empty(), "{result:?}");
            assert_eq!(near.sent().into_result().unwrap().tag, tag);
        }
        assert!(far.bytes(0, count * 8) == pattern(5, count * 8));
    });
}

#[test]
fn unsignalled_requests_report_nothing_and_need_no_polling() {
    everywhere(|device| {
        let Pair { mut near, far, target, remote } = Pair::new(device);
        let mut config = QueueOptions::new(&near.context);
        config.send_depth = 8;
        near.jetty = Jetty::with_options(&Jfce::new(&near.context).unwrap(), &config).unwrap();
        for index in 0..=200 {
            eventually("the queue has room", || {
                let write =
                    Request::write(&target, near.buffer(index, 8), &remote, index as usize * 8);
                near.jetty
                    .post(if index < 200 { write.unsignalled() } else { write.tag(1) })
                    .is_ok()
            });
        }
        assert_eq!(near.sent().into_result().unwrap().tag, 1);
        assert_eq!((near.jetty.in_flight(), near.pool.available()), (0, End::BUFFERS));
        assert!((0..200).all(|index| far.bytes(index as usize * 8, 8) == pattern(index, 8)));
    });
}

#[test]
fn a_jfs_alone_reaches_a_jfr_alone() {
    everywhere(|device| {
        let Pair { near, far, remote, .. } = Pair::new(device);
        let config = QueueOptions::new(&near.context);
        let jfc = |end: &End, depth| Jfc::new(&Jfce::new(&end.context).unwrap(), depth).unwrap();
        let mut jfs = Jfs::new(jfc(&near, config.send_depth + 1), &config).unwrap();
        let mut jfr = Jfr::new(jfc(&far, config.receive_depth), &config).unwrap();
        let descriptor = JettyDescriptor::from_bytes(&jfr.descriptor().to_bytes()).unwrap();
        let target = near.context.import_jetty(&descriptor).unwrap();

        jfr.post(3, far.pool.take().unwrap()).unwrap();
        jfs.post(Request::write(&target, b"written", &remote, 0)).unwrap();
        jfs.post(Request::send(&target, b"sent").order(Order::Strong)).unwrap();
        let got = jfr.wait(PATIENCE).unwrap().into_result().unwrap();
        assert_eq!((&got.buffers[0][..], got.source.unwrap().id), (&b"sent"[..], jfs.id().id));
        assert_eq!(far.bytes(0, 7), b"written");
        for operation in [Operation::Write, Operation::Send] {
            assert_eq!(jfs.wait(PATIENCE).unwrap().into_result().unwrap().operation, operation);
        }
        jfs.close().unwrap();
        jfr.close().unwrap();
    });
}

#[test]
fn many_senders_share_one_receive_queue() {
    everywhere(|device| {
        let mut server = End::new(device);
        let descriptor = server.jetty.descriptor();
        std::thread::scope(|scope| {
            for sender in 0..3 {
                scope.spawn(move || {
                    let mut client = End::new(device);
                    let target = client.context.import_jetty(&descriptor).unwrap();
                    for count in 0..100 {
                        let sent = client.complete(Request::send(&target, &[sender, count]));
                        assert_eq!(sent.status, Status::SUCCESS);
                    }
                });
            }
            let mut counts = [0; 3];
            for _ in 0..300 {
                server.post_recv(0);
                let got = server.received().into_result().unwrap();
                let count = &mut counts[usize::from(got.buffers[0][0])];
                assert_eq!(got.buffers[0][1], *count);
                *count += 1;
            }
        });
    });
}

#[test]
fn a_strong_write_waits_for_an_earlier_send_to_land() {
    everywhere(|device| {
        let Pair { mut near, mut far, target, remote } = Pair::new(device);
        near.complete(Request::write(&target, &[1], &remote, 0)).check().unwrap();
        near.jetty.post(Request::send(&target, b"first")).unwrap();
        near.jetty.post(Request::write(&target, &[2], &remote, 0).order(Order::Strong)).unwrap();
        assert!(near.jetty.wait_send(MOMENT).is_err());
        assert_eq!(far.bytes(0, 1), [1]);
        far.post_recv(0);
        [near.sent(), near.sent(), far.received()].iter().for_each(|it| it.check().unwrap());
        assert_eq!(far.bytes(0, 1), [2]);
    });
}

#[test]
fn a_fenced_request_sends_what_an_earlier_read_fetched() {
    everywhere(|device| {
        let Pair { mut near, far, target, remote } = Pair::new(device);
        let local = near.segment.clone();
        for round in 0..50 {
            far.segment.write(0, &pattern(round, 900)).unwrap();
            near.jetty.post(Request::read(&target, local.range(0..900), &remote, 0)).unwrap();
            let copy = Request::write(&target, local.range(0..900), &remote, 1000);
            near.jetty.post(copy.fenced()).unwrap();
            assert_eq!([near.sent().status, near.sent().status], [Status::SUCCESS; 2]);
            assert!(far.bytes(1000, 900) == pattern(round, 900));
        }
    });
}

#[test]
fn messages_that_ask_for_it_are_reported_in_order() {
    everywhere(|device| {
        let Pair { mut near, mut far, target, remote } = Pair::new(device);
        for numbers in (0..20).map(|round| round * 8..round * 8 + 8) {
            for number in numbers.clone() {
                far.post_recv(0);
                let request = match number % 3 {
                    0 => Request::write(&target, near.buffer(0, 900), &remote, 0),
                    _ => Request::send(&target, b""),
                };
                near.jetty.post(request.immediate(number).reported_in_order()).unwrap();
            }
            for number in numbers {
                assert_eq!(far.received().immediate, Some(number));
                near.sent().check().unwrap();
            }
        }
    });
}
