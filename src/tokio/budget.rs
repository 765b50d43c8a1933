//! Sharing the thread. Every call spends a unit of the task's budget, and bytes spend more.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use tokio::task::{coop, yield_now};

use crate::link::SharedBuffer;

/// About what a task copies before the others have their turn.
pub(super) const TURN: usize = 1 << 20;
/// Tokio gives a task 128 units.
const BYTES_PER_UNIT: usize = TURN / 128;

/// Has the task yield sooner, for having moved `bytes`.
#[inline]
pub(super) fn charge(bytes: usize) {
    (0..bytes.min(TURN) / BYTES_PER_UNIT).all(|_| spend());
}

/// Spends a unit. False if none is left.
#[inline(always)]
pub(super) fn spend() -> bool {
    // Dropping the unit would give it back.
    coop::poll_proceed(&mut Context::from_waker(Waker::noop())).map(std::mem::forget).is_ready()
}

/// Has the task polled again after the other tasks and the I/O driver, which waking it would not.
pub(super) fn come_back<T>(cx: &mut Context<'_>) -> Poll<T> {
    let _ = pin!(yield_now()).poll(cx);
    Poll::Pending
}

pub(super) fn total_len(slices: &[&[u8]]) -> usize {
    slices.iter().fold(0, |sum: usize, slice| sum.saturating_add(slice.len()))
}

/// Fills `into` with `slices`, which are that long together, a turn at a time.
pub(super) async fn gather(slices: &[&[u8]], into: &mut SharedBuffer) {
    let mut copied = 0;
    for mut slice in slices.iter().copied() {
        while !slice.is_empty() {
            if copied > 0 && copied % TURN == 0 {
                yield_now().await;
            }
            let piece;
            (piece, slice) = slice.split_at(slice.len().min(TURN - copied % TURN));
            into.fill_at(copied, piece);
            copied += piece.len();
        }
    }
    charge(copied);
}
