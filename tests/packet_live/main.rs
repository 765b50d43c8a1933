//! Ports on interfaces. Most of these need root: `cargo test --test packet_live -- --include-ignored`.

mod agreement;
mod errors;
mod frames;
mod host;
#[path = "../packet_support/lab.rs"]
mod lab;
mod losses;
mod multicast;
#[path = "../packet_support/mod.rs"]
mod packet_support;
#[cfg(feature = "doca")]
#[path = "../../crates/doca-stand-in/control.rs"]
mod stand_in;

use std::time::Instant;

use wharfage::packet::{Action, Backend, FlowPipe, Match, Port, PortBuilder, PortStats, RxQueue};

use crate::lab::{NEAR, PATIENCE, eventually};

/// Makes a test for each Linux back end of each function, which takes the back end.
macro_rules! on_both {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            #[ignore = "needs root, for a network namespace"]
            fn socket() {
                super::$name(wharfage::packet::Backend::Socket);
            }

            #[test]
            #[ignore = "needs root, for a network namespace"]
            fn xdp() {
                super::$name(wharfage::packet::Backend::Xdp);
            }
        }
    )*};
}
use on_both;

fn near(backend: Backend) -> PortBuilder {
    Port::builder(NEAR).backend(backend)
}

fn queue_for(port: &Port, matching: Match) -> RxQueue {
    let queue = RxQueue::new(port).unwrap();
    FlowPipe::root(port).add(0, matching, Action::queue(&queue)).unwrap();
    queue
}

/// Receives until `enough` is content with the frames.
#[track_caller]
fn receive_until(queue: &mut RxQueue, enough: impl Fn(&[Vec<u8>]) -> bool) -> Vec<Vec<u8>> {
    let (mut frames, deadline) = (Vec::new(), Instant::now() + PATIENCE);
    while !enough(&frames) {
        let burst = queue.recv_timeout(deadline).unwrap().unwrap();
        assert!(!burst.is_empty(), "only {} frames came", frames.len());
        frames.extend(burst.iter().map(|frame| frame.data.to_vec()));
    }
    frames
}

#[track_caller]
fn receive(queue: &mut RxQueue, count: usize) -> Vec<Vec<u8>> {
    receive_until(queue, |frames| frames.len() >= count)
}

/// The statistics, once they account for `frames`.
#[track_caller]
fn settled(port: &Port, frames: usize) -> PortStats {
    let has_all = |stats: &PortStats| stats.frames >= frames as u64;
    let stats =
        eventually("the frames to be counted", || Some(port.stats().unwrap()).filter(has_all));
    assert_eq!(stats.frames, frames as u64, "{stats:?}");
    stats
}

/// Keeps this thread and those that it starts on one CPU. Frames that two CPUs take from a link
/// can overtake each other.
fn stay_on_one_cpu() {
    let mut one = rustix::thread::CpuSet::new();
    one.set(rustix::thread::sched_getcpu());
    rustix::thread::sched_setaffinity(None, &one).unwrap();
}

/// Runs `work` at a real-time priority, so that no ordinary thread on its CPU runs meanwhile.
fn ahead_of_others(work: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let first = libc::sched_param { sched_priority: 1 };
            // SAFETY: the pointer outlives the call.
            unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &first) };
            work();
        });
    });
}
