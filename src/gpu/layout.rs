//! The host's half of `station.cuh` and `doca_ring.cuh` in `include/wharfage`, which explain the fields.

use std::array;
use std::sync::atomic::Ordering;

use cudarc::driver::DeviceRepr;

use super::pinned::{LINE, Pinned};
use super::{Counters, HANDLER_COUNTERS};
use crate::packet::gpu_queue::GpuRing;

pub(super) const VERSION: u32 = 2;
pub(super) const THREADS: u32 = 512;

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Station {
    pub staging: u64,
    pub report: u64,
    pub turn: u64,
    pub source: u64,
    pub chunk: u64,
    pub stride: u32,
    pub slots: u32,
    pub slot_size: u32,
    pub scope: u32,
    pub progress: [u32; 4],
}

// SAFETY: it is integers without padding, laid out as the kernel declares them.
unsafe impl DeviceRepr for Station {}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Launch {
    pub stations: u64,
    pub stop: u64,
    pub lease_cycles: u64,
    pub is_last: u64,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct NicRing {
    queue: u64,
    start: u64,
    mark: [u32; 2],
    slots: u32,
    slot_size: u32,
    next: u32,
    is_lapped: u16,
    has_flush_queue: u16,
}

// SAFETY: it is integers without padding, laid out as the kernel declares them.
unsafe impl DeviceRepr for NicRing {}

impl NicRing {
    /// For a ring that has had no frame, and holds `mark` throughout.
    pub fn new(ring: GpuRing, mark: u32) -> Self {
        const ANY_SLOT: u32 = !0;
        Self {
            queue: ring.handle,
            start: ring.start,
            mark: [mark; 2],
            slots: ring.slots,
            slot_size: ring.slot_size,
            next: ANY_SLOT,
            is_lapped: 0,
            has_flush_queue: ring.has_flush_queue.into(),
        }
    }
}

/// The running totals of one block of a kernel.
#[derive(Clone, Debug)]
pub(super) struct Report(Pinned);

impl Report {
    pub const BYTES: usize = LINE;

    pub fn take_from(memory: &mut Pinned) -> Self {
        Self(memory.split_off(Self::BYTES))
    }

    pub fn address(&self) -> u64 {
        self.0.address()
    }

    fn get(&self, index: usize) -> u64 {
        self.0.word(index * 8).load(Ordering::Acquire)
    }

    pub fn frames(&self) -> u64 {
        self.get(0)
    }

    pub fn overruns(&self) -> u64 {
        self.get(2)
    }

    pub fn idles(&self) -> u64 {
        self.get(3)
    }

    pub fn error(&self) -> u64 {
        self.get(4)
    }

    pub fn total_frames(reports: &[Self]) -> u64 {
        reports.iter().map(Self::frames).sum()
    }

    /// The frames are read first, since a block writes them last.
    pub fn total<C: From<[u64; HANDLER_COUNTERS]>>(reports: &[Self]) -> Counters<C> {
        let sum = |index| reports.iter().map(|one| one.get(index)).fold(0, u64::wrapping_add);
        let (frames, bytes, overruns) = (sum(0), sum(1), sum(2));
        Counters { frames, bytes, overruns, handler: array::from_fn(|at| sum(5 + at)).into() }
    }
}
