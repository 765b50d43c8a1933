//! What only the stand-in can arrange or see.

use std::thread;
use std::time::Duration;

use wharfage::gpu::{Batches, Count, Gpu, Receiver, Result, Sequencer};

use crate::batches::{as_seen, read_all};
use crate::handlers::Log;
use crate::rig::{PATIENCE, Rig, eventually};
use crate::sequencer::{FORMAT, datagram};
use crate::traffic::{digests, ethernet_frames, lend, noise, queue_of};

#[test]
#[ignore = "needs the CUDA stand-in: scripts/gpu-check stand-in"]
fn blocks_that_are_never_resident_together_still_keep_order() {
    let rig = Rig::take();
    rig.stand_in().set(b"stand_in_set_resident_blocks", 1);
    let (gpu, frames) = (rig.gpu(), noise(1, 12_000));
    let stream = gpu.new_stream().unwrap();
    let (log, mut blocks) = Log::new(&gpu, &stream, 4096).unwrap();
    let _receiver = Receiver::start(&gpu, [queue_of(&frames)], log).unwrap();
    assert!(Log::read(&mut blocks, &stream).unwrap() == digests(&frames));
}

#[test]
#[ignore = "needs the CUDA stand-in: scripts/gpu-check stand-in"]
fn an_idle_receiver_leaves_the_gpu_alone() {
    let rig = Rig::take();
    let (_receiver, mut feeders) = Receiver::fed(&rig.gpu(), 1, Count).unwrap();
    feeders[0].send(lend(&noise(1, 1))).unwrap();
    feeders[0].flush(PATIENCE).unwrap();
    let launches = rig.stand_in().launches();
    thread::sleep(Duration::from_millis(400));
    assert!(rig.stand_in().launches() <= launches + 3);
}

#[test]
#[ignore = "needs the CUDA stand-in: scripts/gpu-check stand-in"]
fn a_gpu_that_is_too_old_is_refused() {
    let rig = Rig::take();
    rig.stand_in().set(b"stand_in_set_compute_major", 6);
    assert!(Gpu::open(0).unwrap_err().to_string().contains("older than compute capability 7.0"));
}

/// Fails each of the job's calls in turn. It may fail or go on, but must not be wrong or leak.
fn fail_each_call(job: impl Fn(&Gpu) -> Result<()>) {
    let mut failures = 0;
    for n in 1.. {
        let rig = Rig::take();
        let (gpu, stand_in) = (rig.gpu(), rig.stand_in());
        stand_in.set(b"stand_in_fail_call", n);
        let outcome = job(&gpu);
        eventually("all is freed", || std::sync::Arc::strong_count(gpu.context()) == 1);
        let call = stand_in.text(b"stand_in_failed_call");
        stand_in.set(b"stand_in_fail_call", 0);
        drop(gpu);
        let left = stand_in.audit();
        // cudarc's `alloc` loses its memory if it then cannot create that memory's events.
        let is_cudarcs =
            left == "device memory" && ["cuEventCreate", "cuCtxGetCurrent"].contains(&&*call);
        assert!(left.is_empty() || is_cudarcs, "call {n}, {call}, left: {left}");
        match outcome {
            Ok(()) if call.is_empty() => break,
            Ok(()) => {}
            Err(error) => {
                assert!(
                    error.to_string().contains("CUDA_ERROR_UNKNOWN"),
                    "call {n}, {call}: {error}"
                );
                failures += 1;
            }
        }
    }
    assert!(failures > 40, "{failures}");
}

#[test]
#[ignore = "needs the CUDA stand-in: scripts/gpu-check stand-in"]
fn any_call_may_fail_under_a_receiver() {
    let frames = ethernet_frames((0..14).map(|number| datagram(&FORMAT, number)));
    let options = wharfage::gpu::ReceiverOptions::default().blocks_per_queue(1);
    fail_each_call(|gpu| {
        let (sequencer, mut blocks) = Sequencer::new(gpu, &gpu.new_stream()?, FORMAT)?;
        let options = options.clone().lease(Duration::from_millis(1));
        let (receiver, mut feeders) = Receiver::fed_with(gpu, 1, sequencer, &options)?;
        feeders.remove(0).send(lend(&frames))?;
        let mut missing = Vec::new();
        while let Some(block) = blocks.recv_timeout(PATIENCE)? {
            missing.push(block.missing);
        }
        assert_eq!((missing, receiver.finish(PATIENCE)?.0.frames), (vec![0, 0, 0, 2], 14));
        Ok(())
    });
}

#[test]
#[ignore = "needs the CUDA stand-in: scripts/gpu-check stand-in"]
fn any_call_may_fail_under_batches() {
    let frames = noise(1, 10);
    fail_each_call(|gpu| {
        let stream = gpu.new_stream()?;
        let mut batches = Batches::new(gpu, queue_of(&frames), &stream)?;
        assert!(read_all(&mut batches, &stream)? == as_seen(&frames));
        Ok(())
    });
}
