//! Stopping, dropping and failing.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use wharfage::gpu::{Count, Error, Receiver, ReceiverOptions};
use wharfage::packet::{self, Port};

use crate::handlers::{Log, Trap};
use crate::rig::{PATIENCE, Rig, eventually, in_own_process};
use crate::support::{catch_all, port_of};
use crate::traffic::{capture_of, ethernet_frames, lend, noise, queue_of};

/// A port that has had `count` frames, and whose source stays open.
fn silent_port(count: usize) -> (Port, io::PipeWriter) {
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(&capture_of(&noise(1, count))).unwrap();
    (Port::from_reader(reader), writer)
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn dropping_a_running_receiver_returns_within_a_second() {
    let rig = Rig::take();
    let gpu = rig.gpu();
    // The best of three, for a loaded machine. Two leases take twice as long as is allowed.
    let options = ReceiverOptions::default().lease(Duration::from_secs(1));
    let is_quick = (0..3).any(|_| {
        let (log, blocks) = Log::new(&gpu, &gpu.new_stream().unwrap(), 1).unwrap();
        let receiver =
            Receiver::start_with(&gpu, [queue_of(&noise(1, 90_000))], log, &options).unwrap();
        eventually("it runs", || receiver.counters().frames == 2);
        let start = Instant::now();
        drop(receiver);
        let took = start.elapsed();
        drop(blocks);
        took < Duration::from_millis(800)
    });
    assert!(is_quick);
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn feeders_and_blocks_outlive_their_receiver_and_say_so() {
    let rig = Rig::take();
    let (gpu, frames) = (rig.gpu(), noise(1, 5));
    let (log, mut blocks) = Log::new(&gpu, &gpu.new_stream().unwrap(), 5).unwrap();
    let (receiver, mut feeders) = Receiver::fed(&gpu, 1, log).unwrap();
    feeders[0].send(lend(&frames)).unwrap();
    feeders[0].flush(PATIENCE).unwrap();
    drop(receiver);
    assert!(matches!(feeders[0].send(lend(&frames)), Err(Error::Stopped)));
    assert_eq!(blocks.recv_timeout(PATIENCE).unwrap().unwrap().notes, [5, frames[0].timestamp_ns]);
    assert!(matches!(blocks.recv_timeout(PATIENCE), Err(Error::Stopped)));
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn stopping_the_port_or_the_receiver_ends_a_silent_stream() {
    let rig = Rig::take();
    let gpu = rig.gpu();
    for stops_port in [true, false] {
        let (port, _writer) = silent_port(30);
        let receiver = Receiver::start(&gpu, [catch_all(&port)], Count).unwrap();
        eventually("all have come", || receiver.counters().frames == 30);
        assert!(matches!(receiver.wait(Duration::from_millis(30)), Err(Error::TimedOut)));
        if stops_port {
            port.stop()
        } else {
            receiver.stop()
        }
        assert_eq!(receiver.finish(PATIENCE).unwrap().0.frames, 30);
    }
    let (port, _writer) = silent_port(0);
    let receiver = Receiver::start(&gpu, [catch_all(&port)], Count).unwrap();
    assert!(matches!(receiver.finish(Duration::from_millis(10)), Err(Error::TimedOut)));
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn a_fault_of_the_source_comes_after_the_frames_before_it() {
    let rig = Rig::take();
    let mut capture = capture_of(&noise(1, 9000));
    capture.extend([0; 5]);
    let receiver = Receiver::start(&rig.gpu(), [catch_all(&port_of(capture))], Count).unwrap();
    assert!(matches!(receiver.wait(PATIENCE), Err(Error::Packet(packet::Error::Truncated { .. }))));
    assert_eq!(receiver.counters().frames, 9000);
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn a_failed_kernel_is_reported_to_all_who_wait() {
    // CUDA is of no more use to the process afterwards.
    in_own_process(&[], || {
        let rig = Rig::take();
        let (gpu, fatal) = (rig.gpu(), ethernet_frames([vec![0; 13]]));
        let (log, mut blocks) = Log::new(&gpu, &gpu.new_stream().unwrap(), 1).unwrap();
        let bystander = Receiver::start(&gpu, [queue_of(&noise(1, 9))], log).unwrap();
        let (receiver, mut feeders) = Receiver::fed(&gpu, 1, Trap).unwrap();
        feeders[0].send(lend(&fatal)).unwrap();
        let outcomes = [
            feeders[0].flush(PATIENCE),
            receiver.wait(PATIENCE),
            feeders[0].send(lend(&fatal)),
            bystander.wait(PATIENCE),
            (0..3).try_for_each(|_| blocks.recv_timeout(PATIENCE).map(drop)),
        ];
        assert!(
            outcomes.iter().all(|it| matches!(it, Err(Error::KernelFailed { .. }))),
            "{outcomes:?}"
        );
    });
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn a_handler_that_does_not_return_keeps_its_memory_but_not_the_thread_that_drops_it() {
    let rig = Rig::take();
    let (gpu, options) = (rig.gpu(), ReceiverOptions::default().blocks_per_queue(1));
    let (receiver, mut feeders) = Receiver::fed_with(&gpu, 1, Trap, &options).unwrap();
    // The ring has four slots, so the last send returns only once the first was fetched.
    for len in [14, 1, 1, 1, 1] {
        feeders[0].send(lend(&ethernet_frames([vec![0; len]]))).unwrap();
    }
    let context = std::sync::Arc::downgrade(gpu.context());
    drop((receiver, feeders, gpu));
    assert!(context.strong_count() > 0, "the drop waited, or freed what the kernel reads");
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn a_forked_child_that_drops_a_receiver_leaves_it_running() {
    let rig = Rig::take();
    let (receiver, mut feeders) = Receiver::fed(&rig.gpu(), 1, Count).unwrap();
    // SAFETY: the child only drops and exits; the parent waits for it.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            // Waiting for a thread that the child does not have would take for ever.
            libc::alarm(PATIENCE.as_secs() as u32);
            drop((receiver, feeders));
            libc::_exit(0);
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    feeders[0].send(lend(&noise(1, 10))).unwrap();
    drop(feeders);
    assert_eq!(receiver.finish(PATIENCE).unwrap().0.frames, 10);
}
