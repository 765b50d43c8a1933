//! Once warm, no message allocates.

use std::sync::atomic::Ordering::Relaxed;

use wharfage::tagged::*;

use crate::counting::ALLOCATIONS;
use crate::rig::*;
use crate::support::*;

#[test]
fn messages_do_not_allocate() {
    alone(|| {
        const ROUNDS: usize = 500;
        for size in SIZES {
            let Two { a, b, to_b, .. } = &mut Two::new();
            let (message, mut buffer) = (pattern(1, size), vec![0; size]);
            let mut posted = [a, b].map(|it| (Parts::from(shared(it, &message)), it));
            let mut round = || {
                let [(source, a), (target, b)] = &mut posted;
                b.post_recv(3, std::mem::take(target), 0).unwrap();
                [1, 2, 4]
                    .into_iter()
                    .for_each(|tag| a.send(to_b.tag(tag), &message, PATIENCE).unwrap());
                a.post_send(to_b.tag(3), std::mem::take(source), 0).unwrap();
                *target = b.wait(PATIENCE).unwrap().buffers;
                let claim = b.claim(4, PATIENCE).unwrap();
                b.recv_claimed(claim, &mut buffer).unwrap();
                [2, 1].into_iter().for_each(|tag| _ = b.recv(tag, &mut buffer, PATIENCE).unwrap());
                *source = a.wait(PATIENCE).unwrap().buffers;
            };
            (0..ROUNDS).for_each(|_| round());
            let before = ALLOCATIONS.load(Relaxed);
            (0..ROUNDS).for_each(|_| round());
            // The agents' timers and sockets may.
            let count = ALLOCATIONS.load(Relaxed) - before;
            assert!(count < ROUNDS / 2, "{count} allocations at {size} bytes");
        }
    });
}
