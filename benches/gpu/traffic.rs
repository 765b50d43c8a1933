//! The frames that are sent.

use wharfage::packet::{Frame, LinkType};

use crate::support;

pub const HEADERS: usize = 42;
/// Like frames that have just arrived, these stay in the processor's cache.
pub const POOL_BYTES: usize = 1 << 20;

/// What one thread sends in one run: the pool, `laps` times.
#[derive(Clone)]
pub struct Traffic {
    pub pool: Vec<u8>,
    pub len: usize,
    pub stride: usize,
    pub laps: usize,
}

impl Traffic {
    pub fn new(len: usize, megabytes: usize) -> Self {
        let (stride, mut random) = (len.next_multiple_of(16), fastrand::Rng::with_seed(1));
        let (mut pool, mut payload) =
            (vec![0; POOL_BYTES / stride * stride], vec![0; len - HEADERS]);
        for place in pool.chunks_exact_mut(stride) {
            random.fill(&mut payload);
            let (src, dst) = (([10, 0, 0, 1], 1).into(), ([10, 0, 0, 2], 2).into());
            let packet = support::ip_packet(support::UDP, src, dst, &payload);
            place[..len].copy_from_slice(&support::ethernet(&[], 0x0800, &packet));
        }
        Self { pool, len, stride, laps: megabytes }
    }

    pub fn count(&self) -> usize {
        self.laps * self.pool.len() / self.stride
    }

    pub fn frames(&self) -> impl Iterator<Item = Frame<'_>> {
        (0..self.laps).flat_map(|_| self.lap())
    }

    pub fn lap(&self) -> impl Iterator<Item = Frame<'_>> {
        let places = self.pool.chunks_exact(self.stride);
        places.map(|place| support::frame(LinkType::Ethernet, &place[..self.len]))
    }
}
