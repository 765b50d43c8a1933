//! What the URMA and queue tests share.
#![allow(dead_code, unused_imports, reason = "each test binary uses a part")]

mod awkward;
mod ends;
mod ledger;
mod process;
mod raw;
mod relay;
mod resources;
mod shelf;
mod sweep;
mod transport;

use std::time::{Duration, Instant};

pub use awkward::Awkward;
pub use ends::{End, Pair, bytes_of, everywhere, jetty_with, on_each_device};
pub use ledger::Ledger;
pub use process::{Line, Peer, alone, drop_in_a_fork};
pub use relay::{Relay, on_loopback, random_key};
pub use resources::{Resources, allow_descriptors, allow_many_descriptors};
pub use sweep::fail_each_call;
pub use transport::{Transport, on_each_transport};

/// How long to wait for something that must happen, on however busy a machine.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// Long enough for a waiting thread to have gone to sleep, as a rule.
pub const MOMENT: Duration = Duration::from_millis(30);

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Runs a call that may wait for `PATIENCE`, and must not. A wait looks once more when it runs
/// out, which would hide a lost wake-up.
#[track_caller]
pub fn promptly<T>(call: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = call();
    assert!(start.elapsed() < PATIENCE / 2, "it took {:?}", start.elapsed());
    result
}

/// Runs `wait` here and, once that has had time to fall asleep, `wake` on another thread.
#[track_caller]
pub fn woken_by<T>(wake: impl FnOnce() + Send, wait: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(MOMENT);
            wake();
        });
        promptly(wait)
    })
}

/// Bytes that differ by seed and by position.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
