//! The DOCA back end, on the stand-in SDK:
//!
//!     DOCA_DIR=$(crates/doca-stand-in/install) cargo test --features doca --test doca
//!
//! Queues in GPU memory have no public handle without CUDA, so `gpu_ring.rs` is a unit test.
#![cfg(feature = "doca")]

mod changes;
mod faults;
mod opening;
#[path = "../packet_support/mod.rs"]
mod packet_support;
mod receiving;
mod sdk_search;
#[path = "../../crates/doca-stand-in/control.rs"]
mod stand_in;
mod steering;
mod sweep;

use std::time::{Duration, Instant};

use wharfage::packet::{Backend, Port, PortBuilder, Result, RxQueue};

use crate::packet_support::Kept;

const DEPTH: usize = 64;

fn builder(nic: &str) -> PortBuilder {
    Port::builder(nic).backend(Backend::Doca).depth(DEPTH)
}

fn open() -> Port {
    builder(stand_in::NIC).open().unwrap()
}

/// The next `count` frames.
fn receive(queue: &mut RxQueue, count: usize) -> Result<Vec<Kept>> {
    let (mut frames, deadline) = (Vec::new(), Instant::now() + Duration::from_secs(30));
    while frames.len() < count {
        assert!(Instant::now() < deadline, "{} of {count} frames came", frames.len());
        frames.extend(queue.recv_timeout(deadline)?.unwrap().iter().map(Kept::from));
    }
    Ok(frames)
}
