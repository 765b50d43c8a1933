//! What libfabric's functional tests ask, at eager and rendezvous sizes.

use std::assert_matches;

use wharfage::Wait;
use wharfage::tagged::*;

use crate::rig::*;
use crate::support::*;

#[test]
fn messages_are_peeked_at_claimed_and_discarded() {
    at_each_size(|Two { a, b, to_b, from_a }, size| {
        (0..10).for_each(|tag| a.send(to_b.tag(tag), &pattern(tag, size), PATIENCE).unwrap());
        let envelope = |tag| Envelope { peer: *from_a, tag: Some(tag), data: None, len: size };
        assert_eq!(b.peek(9, PATIENCE).unwrap(), envelope(9));

        assert_matches!(b.peek(0xbad, Wait::No), Err(Error::Empty));
        assert_matches!(b.claim(0xbad, MOMENT), Err(Error::TimedOut));

        assert_eq!(b.peek(0, Wait::No).unwrap(), envelope(0));
        assert_eq!(receive(b, 0), pattern(0, size));

        let (claim, mut buffer) = (b.claim(1, Wait::No).unwrap(), vec![0; size]);
        assert_eq!(*claim.envelope(), envelope(1));
        assert_eq!(b.recv_claimed(claim, &mut buffer).unwrap(), envelope(1));
        assert_eq!(buffer, pattern(1, size));

        assert_eq!(b.discard(2, Wait::No).unwrap(), envelope(2));
        assert_matches!(b.peek(2, Wait::No), Err(Error::Empty));

        b.claim(3, Wait::No).unwrap().discard();
        assert_matches!(b.peek(3, Wait::No), Err(Error::Empty));

        for tag in [4, 5, 9, 8, 7, 6] {
            assert_eq!(receive(b, tag), pattern(tag, size));
        }
        a.flush(PATIENCE).unwrap();
        assert_eq!(a.count(Direction::Send), Count { succeeded: 10, failed: 0 });
        assert_eq!(b.count(Direction::Receive), Count { succeeded: 8, failed: 0 });
    });
}

#[test]
fn a_cancelled_receive_fails_once_and_can_be_posted_again() {
    at_each_size(|Two { a, b, to_b, .. }, size| {
        let [first, second] = [1, 2].map(|id| b.post_recv(7, vec![0; size], id).unwrap());
        assert!(b.cancel(first) && !b.cancel(first));
        let cancelled = b.poll().unwrap();
        assert_matches!(
            &cancelled,
            Completion { id: 1, result: Err(Error::Cancelled), envelope: None, .. }
        );
        assert!(b.poll().is_none());

        b.post_recv(7, cancelled.buffers, 3).unwrap();
        assert!(!b.cancel(first));
        (2..4).for_each(|seed| a.send(to_b.tag(7), &pattern(seed, size), PATIENCE).unwrap());
        b.wait_for_count(Direction::Receive, 2, PATIENCE).unwrap();
        assert!(!b.cancel(second));
        for id in [2, 3] {
            let completion = b.poll().unwrap().into_result().unwrap();
            assert_eq!((completion.id, completion.bytes()), (id, &pattern(id, size)[..]));
        }
        assert_eq!(b.count(Direction::Receive), Count { succeeded: 2, failed: 0 });
    });
}

#[test]
fn unexpected_batches_are_received_in_reverse() {
    at_each_size(|Two { a, b, to_b, .. }, size| {
        for round in 0..2 {
            let mut batch = a.batch();
            for tag in 0..12 {
                batch.send(to_b.tag(tag), &pattern(round + tag, size), PATIENCE).unwrap();
            }
            batch.commit().unwrap();
            (0..12).rev().for_each(|tag| assert_eq!(receive(b, tag), pattern(round + tag, size)));
        }
    });
}

#[test]
fn a_batch_is_received_up_to_its_limit_and_leaves_what_is_not_its_own() {
    let Two { a, b, to_b, .. } = &mut Two::new();
    let mut batch = a.batch();
    for (number, tag) in (0..).zip([1, 1, 1, 1, 1, 2, 1, 1, 1]) {
        batch.send(to_b.tag(tag), &[number], PATIENCE).unwrap();
    }
    drop(batch);
    a.flush(PATIENCE).unwrap();
    let take = |b: &mut Endpoint, max| {
        let mut numbers = Vec::new();
        let count = b.recv_batch(1, max, PATIENCE, |_, bytes| numbers.extend_from_slice(bytes));
        assert_eq!(count.unwrap(), numbers.len());
        numbers
    };
    assert_eq!([3, 9].map(|max| take(b, max)), [&[0, 1, 2][..], &[3, 4]]);
    assert_eq!(receive(b, 2), [5]);
    b.post_recv(1, vec![0], 0).unwrap();
    assert_eq!(take(b, 9), [7, 8]);
    assert_eq!(b.poll().unwrap().bytes(), [6]);
    assert_eq!(b.count(Direction::Receive).succeeded, 9);
}

#[test]
fn data_arrives_beside_the_payload() {
    at_each_size(|Two { a, b, to_b, .. }, size| {
        for data in [0, 0x0123_4567_89ab_cdef, u64::MAX] {
            a.send(to_b.tag(!data).data(data), &pattern(data, size), PATIENCE).unwrap();
            a.post_send(to_b.data(data), pattern(data, size), 0).unwrap();
            for (filter, tag) in [(Filter::untagged(), None), (Filter::any_tag(), Some(!data))] {
                b.post_recv(filter, vec![0; size], 0).unwrap();
                let completion = b.wait(PATIENCE).unwrap();
                let envelope = completion.envelope.unwrap();
                assert_eq!((envelope.tag, envelope.data), (tag, Some(data)));
                assert_eq!(completion.bytes(), pattern(data, size));
            }
        }
    });
}

#[test]
fn a_source_can_be_overwritten_as_soon_as_it_is_released() {
    at_each_size(|Two { a, b, to_b, .. }, size| {
        let mut source = vec![0; size];
        for seed in 0..8 {
            source.copy_from_slice(&pattern(seed, size));
            a.send(*to_b, &source, PATIENCE).unwrap();
            source.fill(0xff);
        }
        (0..8).for_each(|seed| assert_eq!(receive(b, Filter::untagged()), pattern(seed, size)));

        a.post_send(*to_b, shared(a, &pattern(9, size)), 0).unwrap();
        let overwrite = |mut it: Completion| it.buffers[0].fill(0xff);
        let released_early = a.wait(MOMENT).map(overwrite).is_ok();
        assert_eq!(released_early, size < LARGE);
        assert_eq!(receive(b, Filter::untagged()), pattern(9, size));
    });
}

#[test]
fn a_full_table_of_operations_refuses_and_loses_nothing() {
    everywhere(|device| {
        for size in SIZES {
            let mut two = Two::with(device, &small().operations(4));
            let Two { a, b, to_b, .. } = &mut two;
            for id in 0..4 {
                a.post_send(to_b.tag(id), pattern(id, size), id).unwrap();
                b.post_recv(id, vec![0; size], id).unwrap();
            }
            b.wait_for_count(Direction::Receive, 4, PATIENCE).unwrap();
            a.wait_for_count(Direction::Send, 4, PATIENCE).unwrap();
            // Completions that have not been taken keep their places.
            let send = a.post_send(to_b.tag(4), pattern(4, size), 4).unwrap_err();
            let receive = b.post_recv(4, vec![0; size], 4).unwrap_err();
            assert_matches!((send.error, receive.error), (Error::Full, Error::Full));
            for id in 0..4 {
                assert_eq!(b.poll().unwrap().bytes(), pattern(id, size));
                assert_eq!(a.poll().unwrap().into_result().unwrap().id, id);
            }
            a.post_send(to_b.tag(4), send.buffers, 4).unwrap();
            b.post_recv(4, receive.buffers, 4).unwrap();
            assert_eq!(two.next_of_b().bytes(), pattern(4, size));
        }
    });
}

#[test]
fn masks_ignore_their_bits_and_the_queues_are_apart() {
    at_each_size(|Two { a, b, to_b, .. }, size| {
        let high = 1 << 63;
        let filters = [Filter::untagged(), Filter::tag(0x10).ignore(0xf), Filter::any_tag()];
        let tickets = filters.map(|filter| b.post_recv(filter, vec![0; size], 0).unwrap());
        for (seed, to) in
            (0..).zip([to_b.tag(high | 0x10), to_b.tag(0), to_b.tag(0x1a), (*to_b).into()])
        {
            a.send(to, &pattern(seed, size), PATIENCE).unwrap();
        }
        for (ticket, (seed, tag)) in
            tickets.into_iter().zip([(3, None), (2, Some(0x1a)), (0, Some(high | 0x10))])
        {
            let completion = b.wait_for(ticket, PATIENCE).unwrap();
            assert_eq!(completion.envelope.unwrap().tag, tag);
            assert_eq!(completion.bytes(), pattern(seed, size));
        }
        assert_matches!(b.peek(Filter::untagged(), Wait::No), Err(Error::Empty));
        assert_eq!(receive(b, 0), pattern(1, size));
    });
}

#[test]
fn the_older_of_a_directed_and_a_wildcard_receive_wins() {
    at_each_size(|Two { a, b, to_b, from_a }, size| {
        let address = b.address().to_string();
        let itself = b.peer(&address).unwrap();
        let any = Filter::tag(1);
        let filters = [any.from(itself), any, any.from(*from_a), any];
        let tickets = filters.map(|filter| b.post_recv(filter, vec![0; size], 0).unwrap());
        (1..4).for_each(|seed| a.send(to_b.tag(1), &pattern(seed, size), PATIENCE).unwrap());
        for (seed, &ticket) in (1..).zip(&tickets[1..]) {
            let completion = b.wait_for(ticket, PATIENCE).unwrap();
            assert_eq!(completion.bytes(), pattern(seed, size));
        }
        b.send(itself.tag(1), &pattern(0, size), PATIENCE).unwrap();
        assert_eq!(b.wait_for(tickets[0], PATIENCE).unwrap().bytes(), pattern(0, size));
    });
}

#[test]
fn a_claimed_message_is_its_holders_alone() {
    at_each_size(|Two { a, b, to_b, .. }, size| {
        (0..3).for_each(|seed| a.send(to_b.tag(5), &pattern(seed, size), PATIENCE).unwrap());
        let [first, second, third] = [(); 3].map(|()| b.claim(5, PATIENCE).unwrap());
        assert_matches!(b.claim(5, Wait::No), Err(Error::Empty));
        assert_matches!(b.recv(5, &mut [], Wait::No), Err(Error::Empty));
        assert_matches!(a.recv_claimed(third, &mut []), Err(Error::Invalid(_)));
        for (claim, seed) in [(second, 1), (first, 0)] {
            let ticket = b.post_claimed(claim, vec![0; size], 0);
            assert_eq!(b.wait_for(ticket, PATIENCE).unwrap().bytes(), pattern(seed, size));
        }
        a.flush(PATIENCE).unwrap();
    });
}

#[test]
fn a_dropped_claim_frees_its_sender_while_the_receiver_is_away() {
    at_each_size(|Two { a, b, to_b, .. }, size| {
        a.post_send(to_b.tag(1), pattern(1, size), Report::always(9).when_matched()).unwrap();
        let claim = b.claim(1, PATIENCE).unwrap();
        assert_matches!(a.wait(MOMENT), Err(Error::TimedOut));
        let completion = woken_by(move || drop(claim), || a.wait(PATIENCE)).unwrap();
        assert_eq!(completion.into_result().unwrap().bytes(), pattern(1, size));
    });
}

#[test]
fn quiet_operations_are_counted_and_only_their_failures_complete() {
    at_each_size(|Two { a, b, to_b, .. }, size| {
        let whole = b.post_recv(1, vec![0; size], Report::on_failure(1)).unwrap();
        b.post_recv(2, vec![0; size - 1], Report::on_failure(2)).unwrap();
        assert_matches!(b.wait_for_count(Direction::Receive, 1, MOMENT), Err(Error::TimedOut));
        a.post_send(to_b.tag(1), pattern(1, size), Report::on_failure(1)).unwrap();
        assert_eq!(b.wait_for_count(Direction::Receive, 1, PATIENCE).unwrap().succeeded, 1);
        assert!(b.poll().is_none());

        // A failure ends the wait short of its threshold.
        a.post_send(to_b.tag(2), pattern(2, size), Report::on_failure(2)).unwrap();
        let count = b.wait_for_count(Direction::Receive, 2, PATIENCE).unwrap();
        assert_eq!(count, Count { succeeded: 1, failed: 1 });
        assert_matches!(
            b.poll(),
            Some(Completion { id: 2, result: Err(Error::Truncated { .. }), .. })
        );
        assert_eq!(b.wait_for(whole, Wait::No).unwrap().bytes(), pattern(1, size));
        assert_matches!(b.wait_for(whole, Wait::No), Err(Error::Invalid(_)));

        assert_eq!(a.wait_for_count(Direction::Send, 2, PATIENCE).unwrap().failed, 0);
        assert!(a.poll().is_none());
    });
}
