//! Contexts, slices and owned buffers, and what a failure says of an item.

use std::assert_matches;

use wharfage::queue::{Error, MAX_CONTEXT, MAX_SLICES, Outgoing};
use wharfage::urma::Device;
use wharfage::{Part, QueChan, SharedBuffer, Wait};

use crate::support::*;
use crate::traffic::*;

#[test]
fn the_most_slices_and_the_longest_context_pass_and_one_more_is_refused() {
    let (mut owner, mut producer) = queue(&device());
    let (item, context) = (pattern(1, MAX_SLICES / 2), pattern(2, MAX_CONTEXT + 1));
    let mut slices: Vec<&[u8]> = item.chunks(1).flat_map(|byte| [byte, &[]]).collect();
    assert_matches!(producer.enqueue_vectored(&slices, &context, PATIENCE), Err(Error::Invalid(_)));
    producer.enqueue_vectored(&slices, &context[1..], PATIENCE).unwrap();
    slices.push(&[]);
    assert_matches!(producer.enqueue_vectored(&slices, &[], PATIENCE), Err(Error::Invalid(_)));
    let (mut room, mut seen) = (vec![0; MAX_SLICES + 1], vec![9]);
    let mut into: Vec<&mut [u8]> = room.chunks_mut(1).collect();
    assert_matches!(owner.dequeue_into(&mut into, None, PATIENCE), Err(Error::Invalid(_)));
    let len =
        owner.dequeue_into(&mut into[..MAX_SLICES], Some(&mut seen), PATIENCE).unwrap().unwrap();
    assert!(room[..len] == item && seen == context[1..]);
    assert_matches!(owner.try_dequeue(), Err(Error::Empty));
}

#[test]
fn an_enqueue_returns_only_once_the_item_has_landed() {
    let awkward = Awkward::new(0);
    let mut owner = listen(&Device::software().open().unwrap(), 1);
    let mut producer = attach(&awkward.device, owner.address());
    awkward.pause(true);
    let late = producer.enqueue_timeout(b"late", MOMENT);
    assert_matches!(late, Err(Error::Unconfirmed(cause)) if matches!(*cause, Error::TimedOut));
    assert_matches!(owner.try_dequeue(), Err(Error::Empty));
    woken_by(|| awkward.pause(false), || producer.enqueue(&pattern(0, LARGE))).unwrap();
    awkward.pause(true);
    assert_eq!(&*owner.try_dequeue().unwrap().unwrap(), b"late");
    assert!(*owner.try_dequeue().unwrap().unwrap() == pattern(0, LARGE));
    awkward.pause(false);
}

#[test]
fn owned_buffers_come_back_in_order_as_they_were() {
    on_each_transport(|_| {
        let context = device().open().unwrap();
        let mut owner = listen(&device().open().unwrap(), 1);
        let mut producer = QueChan::attach(&context, owner.address(), PATIENCE).unwrap();
        let (mut addresses, lens) = (Vec::new(), [0, 9, LARGE, 3 << 20, 100, 3 << 20, LARGE]);
        for (seed, len) in (0..).zip(lens) {
            let mut part = match seed % 2 {
                0 => Part::Shared(SharedBuffer::new(&context, len).unwrap()),
                _ => Part::Vec(vec![0; len]),
            };
            part.copy_from_slice(&pattern(seed, len));
            addresses.push(part.as_ptr());
            producer.submit(Outgoing::new(part).tag(seed), Wait::No).unwrap();
        }
        for ((seed, len), address) in (0..).zip(lens).zip(addresses) {
            let mut receipt = promptly(|| producer.receipt(PATIENCE)).unwrap().unwrap();
            receipt.result.unwrap();
            assert_eq!((receipt.tag, receipt.parts[0].as_ptr()), (seed, address));
            assert!(*receipt.parts[0] == pattern(seed, len));
            receipt.parts[0].fill(0);
        }
        assert_matches!(producer.receipt(PATIENCE), Ok(None));
        (0..).zip(lens).for_each(|(seed, len)| expect(&mut owner, seed, len));
    });
}

#[test]
fn ranges_may_overlap_touch_and_span_parts() {
    let (mut owner, mut producer) = queue(&device());
    let (bytes, mut dice) = (pattern(0, 5 << 20), fastrand::Rng::with_seed(0));
    for (count, longest) in [(0, 0), (3, 50), (2, 3 << 20), (6, 2 << 20), (300, 40_000)] {
        let mut ranges = Vec::new();
        for _ in 0..count {
            let (start, len) =
                (dice.usize(0..bytes.len() - longest), dice.usize(longest / 2..longest));
            ranges.extend([start..start + len / 2, start + len / 2..start + len]);
        }
        let parts = [0..2 << 20, 0..0, 2 << 20..(2 << 20) + 9, (2 << 20) + 9..5 << 20];
        let parts = Vec::from(parts.map(|it| Part::Vec(bytes[it].into())));
        producer.submit(Outgoing::new(parts).ranges(ranges.clone()), PATIENCE).unwrap();
        let expected: Vec<&[u8]> = ranges.into_iter().map(|it| &bytes[it]).collect();
        assert!(take(&mut owner).unwrap().unwrap() == expected.concat());
        assert_eq!(producer.receipt(PATIENCE).unwrap().unwrap().parts.total_len(), bytes.len());
    }
    let outside =
        producer.submit(Outgoing::new(vec![1; 4]).ranges([0..1, 2..5]), PATIENCE).unwrap_err();
    assert_matches!(outside.error, Error::Invalid(_));
    assert_eq!(*outside.item.into_parts()[0], [1; 4]);
}

#[test]
fn a_full_queue_hands_the_buffer_back_at_once() {
    let (_owner, mut producer) = queue(&device());
    fill(&mut producer, LARGE);
    let rejected = producer.submit(pattern(1, LARGE), Wait::No).unwrap_err();
    assert_matches!(rejected.error, Error::Full);
    assert!(*rejected.item.into_parts()[0] == pattern(1, LARGE));
}

#[test]
fn a_buffer_stays_out_while_a_stopped_owner_may_read_it_and_comes_back_when_that_dies() {
    let mut peer = owner_process(|_owner, line| drop(line.recv()));
    let context = device().open().unwrap();
    let mut producer = QueChan::attach(&context, &peer.line.receive_text(), PATIENCE).unwrap();
    producer.submit(vec![1], Wait::No).unwrap();
    producer.flush(PATIENCE).unwrap();
    peer.stop();
    let mut shared = SharedBuffer::new(&context, LARGE).unwrap();
    shared.fill(2);
    for part in [Part::Shared(shared), Part::Vec(vec![3; 2 << 20]), Part::Vec(vec![4])] {
        producer.submit(part, Wait::No).unwrap();
    }
    producer.receipt(Wait::No).unwrap().unwrap().result.unwrap();
    assert_matches!(producer.receipt(Wait::No), Err(Error::Empty));
    assert_matches!(producer.receipt(MOMENT), Err(Error::TimedOut));
    peer.kill();
    for (byte, len) in [(2, LARGE), (3, 2 << 20), (4, 1)] {
        let receipt = promptly(|| producer.receipt(PATIENCE)).unwrap().unwrap();
        assert_matches!(receipt.result, Err(Error::Unconfirmed(cause)) if matches!(*cause, Error::PeerLost));
        assert!(*receipt.parts[0] == vec![byte; len]);
    }
    assert_matches!(producer.enqueue(b"never sent"), Err(Error::PeerLost));
}

#[test]
fn a_vector_that_cannot_be_registered_is_copied() {
    let ledger = Ledger::over(&device());
    let mut owner = listen(&device().open().unwrap(), 1);
    let mut producer = attach(&ledger.device, owner.address());
    ledger.fail("urma_register_seg", 0);
    producer.submit(pattern(0, 2 << 20), PATIENCE).unwrap();
    assert!(ledger.has_failed());
    expect(&mut owner, 0, 2 << 20);
    assert!(*producer.receipt(PATIENCE).unwrap().unwrap().parts[0] == pattern(0, 2 << 20));
}
