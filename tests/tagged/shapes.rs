//! Sizes, segments and truncation.

use std::assert_matches;
use std::time::Duration;

use wharfage::Wait;
use wharfage::tagged::*;
use wharfage::urma::Device;

use crate::rig::*;
use crate::support::*;

#[test]
fn one_senders_messages_match_in_order_at_every_size() {
    on_each_transport(|_| {
        let Two { a, b, to_b, .. } = &mut Two::new();
        let edge = 4070..4100;
        let sizes: Vec<usize> =
            (0..20).chain(edge).chain([5 << 20, 1, 1 << 20, 0, 300_000, 7]).collect();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for (seed, &size) in (0..).zip(&sizes) {
                    let to = if seed % 2 == 0 { to_b.tag(1) } else { to_b.tag(1).data(seed) };
                    a.send(to, &pattern(seed, size), PATIENCE).unwrap();
                    a.post_send(to, pattern(!seed, size), Report::on_failure(0)).unwrap();
                }
                a.flush(PATIENCE).unwrap();
            });
            for (seed, &size) in (0..).zip(&sizes) {
                let ticket = b.post_recv(1, vec![0; size], 0).unwrap();
                assert!(receive(b, 1) == pattern(!seed, size), "{size} bytes");
                assert!(b.wait_for(ticket, PATIENCE).unwrap().bytes() == pattern(seed, size));
            }
        });
    });
}

#[test]
fn truncation_fills_the_buffer_and_counts_the_rest() {
    at_each_size(|Two { a, b, to_b, .. }, size| {
        let message = pattern(1, size);
        for room in [0, 1, size / 2, size - 1] {
            let check = |result: Result<()>, bytes: &[u8]| {
                assert_matches!(result, Err(Error::Truncated { stored, lost }) if (stored, lost) == (room, size - room));
                assert_eq!(bytes, &message[..room]);
            };
            let early = b.post_recv(1, vec![0; room], 0).unwrap();
            (0..4).for_each(|_| a.send(to_b.tag(1), &message, PATIENCE).unwrap());
            let mut buffer = vec![0; room];
            check(b.recv(1, &mut buffer, PATIENCE).map(drop), &buffer);

            let (claim, mut buffer) = (b.claim(1, PATIENCE).unwrap(), vec![0; room]);
            check(b.recv_claimed(claim, &mut buffer).map(drop), &buffer);

            assert_eq!(b.peek(1, PATIENCE).unwrap().len, size);
            let late = b.post_recv(1, shared(b, &vec![0; room]), 0).unwrap();
            for ticket in [early, late] {
                let completion = b.wait_for(ticket, PATIENCE).unwrap();
                assert_eq!((completion.len, completion.envelope.unwrap().len), (room, size));
                check(completion.result.clone(), completion.bytes());
            }
        }
        a.flush(PATIENCE).unwrap();
        assert_eq!(a.count(Direction::Send), Count { succeeded: 16, failed: 0 });
        assert_eq!(b.count(Direction::Receive), Count { succeeded: 0, failed: 16 });
    });
}

#[test]
fn uneven_and_empty_segments_are_gathered_and_scattered() {
    at_each_size(|Two { a, b, to_b, .. }, size| {
        let message = pattern(1, size);
        // More than an offer can list.
        let many: Vec<&[u8]> = message.chunks(size / 50).flat_map(|it| [it, &[]]).collect();
        let few = vec![&[][..], &message[..1], &message[1..size - 3], &[], &message[size - 3..]];
        for segments in [few, many] {
            a.send_vectored(to_b.tag(1), &segments, PATIENCE).unwrap();
            let owned: Vec<Part> = segments.iter().map(|it| shared(a, it).into()).collect();
            a.post_send(to_b.tag(1), owned, 0).unwrap();

            let room = |len| vec![0xee; len];
            let lens = [0, 7, 0, size - 10, 0, 9, 5];
            let parts = lens
                .map(|len| if len > 7 { shared(b, &room(len)).into() } else { room(len).into() });
            let ticket = b.post_recv(1, Vec::<Part>::from(parts), 0).unwrap();
            let mut buffers = lens.map(room);
            let mut slices = buffers.each_mut().map(|it| &mut it[..]);
            assert_eq!(b.recv_vectored(1, &mut slices, PATIENCE).unwrap().len, size);

            let expected = [&message[..], &room(11)].concat();
            assert_eq!(buffers.concat(), expected);
            let completion = b.wait_for(ticket, PATIENCE).unwrap().into_result().unwrap();
            assert_eq!(
                completion.buffers.iter().map(|it| &it[..]).collect::<Vec<_>>().concat(),
                expected
            );
            let sent = a.wait(PATIENCE).unwrap().into_result().unwrap();
            assert!(sent.buffers.iter().map(|it| &it[..]).eq(segments));
        }
    });
}

#[test]
fn empty_messages_need_no_buffers() {
    everywhere(|device| {
        let Two { a, b, to_b, .. } = &mut Two::with(device, &small());
        a.send_vectored(*to_b, &[], PATIENCE).unwrap();
        a.post_send(*to_b, Parts::None, Report::always(0).when_matched()).unwrap();
        b.post_recv(Filter::untagged(), Parts::None, 0).unwrap();
        assert_eq!(b.recv(Filter::untagged(), &mut [], PATIENCE).unwrap().len, 0);
        assert_eq!(b.wait(PATIENCE).unwrap().into_result().unwrap().len, 0);
        a.wait(PATIENCE).unwrap().into_result().unwrap();
    });
}

#[test]
fn a_receive_that_gives_up_in_mid_transfer_leaves_the_message_in_its_place() {
    let awkward = Awkward::new(0);
    for next in 0..4 {
        let Two { a, b, to_b, .. } = &mut Two::with(&awkward.device, &small());
        a.send(to_b.tag(1), &pattern(1, LARGE), PATIENCE).unwrap();
        a.send(to_b.tag(1), b"later", PATIENCE).unwrap();
        a.send(to_b.tag(2), b"", PATIENCE).unwrap();
        receive(b, 2);
        awkward.pause(true);
        let mut buffer = vec![0; LARGE];
        assert_matches!(b.recv(1, &mut buffer, MOMENT), Err(Error::TimedOut));
        assert_eq!(b.peek(1, Wait::No).unwrap().len, LARGE);
        let ticket = (next == 0).then(|| b.post_recv(1, vec![0; LARGE], 0).unwrap());
        (next == 1).then(|| b.discard(1, Wait::No).unwrap());
        awkward.pause(false);
        let bytes = match ticket {
            Some(ticket) => stored(&b.wait_for(ticket, PATIENCE).unwrap()),
            None if next == 1 => pattern(1, LARGE),
            None if next == 2 => receive(b, 1),
            None => {
                let claim = b.claim(1, PATIENCE).unwrap();
                b.recv_claimed(claim, &mut buffer).map(|_| buffer).unwrap()
            }
        };
        assert_eq!(bytes, pattern(1, LARGE));
        assert_eq!(receive(b, 1), b"later");
        eventually("the sender is done", || {
            serve(b);
            a.flush(Wait::No).is_ok()
        });
    }
}

#[test]
#[ignore = "needs 9 GiB of memory"]
fn a_message_beyond_4_gib_arrives_whole() {
    const LEN: usize = (4 << 30) + 12345;
    let marks = [0, (1 << 31) + 1, (1 << 32) - 1, 1 << 32, LEN - 1];
    let Two { a, b, to_b, .. } = &mut Two::with(&Device::preferred().unwrap(), &small());
    let mut source = vec![0; LEN];
    (1..).zip(marks).for_each(|(value, at)| source[at] = value);
    let mut buffers = Parts::from(source);
    for room in [100, LEN] {
        a.post_send(to_b.tag(1), buffers, 0).unwrap();
        b.post_recv(1, vec![0xee; room], 0).unwrap();
        let completion = b.wait(Duration::from_secs(600)).unwrap();
        buffers = a.wait(PATIENCE).unwrap().into_result().unwrap().buffers;
        assert_eq!((completion.len, completion.envelope.unwrap().len), (room, LEN));
        assert!(completion.bytes() == &buffers[0][..room]);
        match completion.result {
            Err(Error::Truncated { stored: 100, lost }) => assert_eq!(lost, LEN - 100),
            result => result.map(|()| assert_eq!(room, LEN)).unwrap(),
        }
    }
}
