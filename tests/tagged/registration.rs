//! Owned buffers are registered for one transfer, and copied if that fails.

use std::assert_matches;

use wharfage::tagged::*;
use wharfage::urma::Device;

use crate::rig::*;
use crate::support::*;

/// Long enough to be registered, and for the allocator to map and unmap each one.
const MAPPED: usize = 33 << 20;

#[test]
fn memory_that_is_mapped_again_at_one_address_is_read_afresh() {
    on_each_transport(|_| {
        alone(|| {
            let Two { a, b, to_b, .. } = &mut Two::new();
            for size in [SIZES[0], LARGE, MAPPED] {
                let mut addresses = Vec::new();
                for value in 1..=4u8 {
                    let mut source = Vec::with_capacity(MAPPED);
                    source.resize(size, value);
                    let address = source.as_ptr();
                    a.post_send(to_b.tag(1), source, 0).unwrap();
                    b.post_recv(1, vec![0; size], 0).unwrap();
                    let received = b.wait(PATIENCE).unwrap().into_result().unwrap();
                    assert!(received.bytes() == vec![value; size]);
                    let sent = a.wait(PATIENCE).unwrap().into_result().unwrap();
                    assert_eq!(sent.buffers[0].as_ptr(), address);
                    addresses.push(address);
                }
                addresses.dedup();
                assert!(addresses.len() < 4, "the allocator used no address twice");
            }
        })
    });
}

#[test]
fn a_message_is_received_whichever_registration_fails() {
    const REGISTER: &str = "urma_register_seg";
    for (size, style) in
        SIZES.into_iter().chain([2 << 20]).flat_map(|it| [0, 1, 2].map(|style| (it, style)))
    {
        for index in 0.. {
            let ledger = Ledger::over(&Device::preferred().unwrap());
            let mut two = Two::with(&ledger.device, &small());
            let (Two { a, b, to_b, .. }, mut buffer) = (&mut two, vec![0; size]);
            a.send(to_b.tag(1), &pattern(1, size), PATIENCE).unwrap();
            b.peek(1, PATIENCE).unwrap();
            ledger.fail(REGISTER, index);
            if style == 0 {
                b.post_recv(1, buffer, 0).unwrap();
                buffer = stored(&b.wait(PATIENCE).unwrap().into_result().unwrap());
            } else if style == 1 {
                b.recv(1, &mut buffer, PATIENCE).unwrap();
            } else {
                let claim = b.claim(1, PATIENCE).unwrap();
                b.recv_claimed(claim, &mut buffer).unwrap();
            }
            assert!(buffer == pattern(1, size));
            a.flush(PATIENCE).unwrap();
            drop(two);
            ledger.assert_clean();
            if !ledger.has_failed() {
                assert!(index > 0 || size < LARGE);
                break;
            }
        }
    }
}

#[test]
fn a_send_that_cannot_register_is_copied_or_fails_alone() {
    let ledger = Ledger::over(&Device::preferred().unwrap());
    let mut two = Two::with(&ledger.device, &small());
    let Two { a, b, to_b, .. } = &mut two;
    ledger.fail("urma_register_seg", 0);
    a.post_send(to_b.tag(1), pattern(1, 2 << 20), 0).unwrap();
    assert!(ledger.has_failed() && receive(b, 1) == pattern(1, 2 << 20));
    assert!(a.wait(PATIENCE).unwrap().into_result().unwrap().bytes() == pattern(1, 2 << 20));

    ledger.fail("urma_register_seg", 0);
    assert_matches!(a.send(to_b.tag(1), &pattern(2, LARGE), PATIENCE), Err(Error::Device(_)));
    a.send(to_b.tag(1), &pattern(3, LARGE), PATIENCE).unwrap();
    assert_eq!(receive(b, 1), pattern(3, LARGE));
    drop(two);
    ledger.assert_clean();
}
