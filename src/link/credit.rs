//! The receiver's position, and a sleeping sender's request to hear of it.
//!
//! The application stores the position and then looks for a request; the agent stores a request and
//! then looks at the position. One of them must see the other, and only the agent pays for that.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};

use crate::sync::{heavy_barrier, light_barrier};

/// An atomic word, behind a trait so that loom can run the code that uses it.
pub(super) trait Word: From<u64> {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    fn replace(&self, old: u64, new: u64) -> bool;
    /// Together, these two act as full fences.
    fn light_barrier();
    fn heavy_barrier();
}

macro_rules! word {
    ($type:ty, $light:expr, $heavy:expr) => {
        impl Word for $type {
            #[inline(always)]
            fn load(&self, order: Ordering) -> u64 {
                self.load(order)
            }

            #[inline(always)]
            fn store(&self, value: u64, order: Ordering) {
                self.store(value, order);
            }

            fn replace(&self, old: u64, new: u64) -> bool {
                self.compare_exchange(old, new, SeqCst, Relaxed).is_ok()
            }

            #[inline(always)]
            fn light_barrier() {
                $light
            }

            fn heavy_barrier() {
                $heavy
            }
        }
    };
}

word!(AtomicU64, light_barrier(), heavy_barrier());
#[cfg(test)]
word!(loom::sync::atomic::AtomicU64, loom::sync::atomic::fence(SeqCst), Self::light_barrier());

/// The value of `needed` while the sender waits for nothing.
const NOBODY: u64 = u64::MAX;

pub(super) struct Credit<W = AtomicU64> {
    /// Up to where the sender may reuse the lane.
    head: W,
    needed: W,
}

impl<W: Word> Credit<W> {
    pub fn new() -> Self {
        Self { head: 0.into(), needed: NOBODY.into() }
    }

    pub fn head(&self) -> u64 {
        self.head.load(Acquire)
    }

    /// True if the caller must [`take_due`](Self::take_due).
    #[inline(always)]
    pub fn advance(&self, head: u64) -> bool {
        // Also keeps the reads of the lane ahead of the WRITE that gives its room back, on Arm.
        self.head.store(head, Release);
        W::light_barrier();
        head >= self.needed.load(Relaxed)
    }

    /// Notes the sender's request. The caller must then [`take_due`](Self::take_due).
    pub fn need(&self, position: u64) {
        self.needed.store(position, Relaxed);
        W::heavy_barrier();
    }

    /// The position, if it is for this caller to tell the sender.
    pub fn take_due(&self) -> Option<u64> {
        let (head, needed) = (self.head(), self.needed.load(Relaxed));
        (head >= needed && self.needed.replace(needed, NOBODY)).then_some(head)
    }
}
