//! A device that does everything URMA permits, on top of the software device.
//!
//! Its limits are small. A thread for each send queue carries the requests out late, reading their
//! memory only then, in any order that their flags allow and in scattered pieces. On demand it
//! fails requests, which may have landed not at all, partly or wholly. The seed fixes the limits
//! and the dice, though not the threads' timing. A send queue must have its Jfc to itself.

mod queue;
mod request;
mod table;
mod worker;

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use wharfage::urma::{Context, Device};

struct Settings {
    seed: AtomicU64,
    /// Bytes in a SEND.
    message: u32,
    /// Bytes in a WRITE or READ.
    transfer: u32,
    depth: u32,
    inline: u32,
    pieces: u32,
    /// How many more requests may start.
    allowance: AtomicU64,
    fail_one_in: AtomicU32,
    failures: AtomicU32,
}

pub struct Awkward {
    pub device: Device,
    settings: &'static Settings,
}

impl Awkward {
    pub fn new(seed: u64) -> Self {
        eprintln!("awkward device, seed {seed}");
        let mut dice = fastrand::Rng::with_seed(seed);
        let (device, settings) = table::add_device(Settings {
            seed: seed.into(),
            message: 1024 << dice.u32(0..3),
            transfer: [1000, 2048, 4096][dice.usize(0..3)],
            depth: dice.u32(8..=16),
            inline: dice.u32(8..=16),
            pieces: 2 - (seed % 2) as u32,
            allowance: u64::MAX.into(),
            fail_one_in: 0.into(),
            failures: 0.into(),
        });
        Self { device, settings }
    }

    pub fn open(&self) -> Context {
        self.device.open().unwrap()
    }

    /// While paused, requests start only when their queue is being stopped.
    pub fn pause(&self, paused: bool) {
        self.settings.allowance.store(if paused { 0 } else { u64::MAX }, SeqCst);
    }

    /// Ends a pause, and waits until every request has been carried out.
    pub fn land_all(&self) {
        self.pause(false);
        super::eventually("all requests have landed", || table::is_idle(self.settings));
    }

    /// Pauses after one more request.
    pub fn step(&self) {
        self.settings.allowance.store(1, SeqCst);
    }

    /// Fails about one request in `count` from now on; none if that is 0.
    pub fn fail_one_in(&self, count: u32) {
        self.settings.fail_one_in.store(count, SeqCst);
    }

    /// How many requests it has failed.
    pub fn failures(&self) -> u32 {
        self.settings.failures.load(SeqCst)
    }
}
