//! The persistent kernel gets every frame, whole, once.

use std::thread;
use std::time::Duration;

use wharfage::Wait;
use wharfage::gpu::{
    self, Count, Error, Fields, Handler, Program, Queue, Receiver, ReceiverOptions,
};
use wharfage::packet::{Action, FlowPipe, MAX_FRAME_LEN, Match};

use crate::handlers::{self, BuiltAs, Digest, Log};
use crate::rig::{PATIENCE, Rig, eventually};
use crate::support::{port_of, udp4};
use crate::traffic::{capture_of, ethernet_frames, lend, noise, queue_of};

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn a_handler_sees_every_frame_and_its_state_comes_back() {
    let rig = Rig::take();
    let gpu = rig.gpu();
    let frames = noise(1, 30_000);
    // The shortest lease ends every launch after one step.
    for (blocks, lease) in [(1, 10_000), (3, 1), (4, 1_000_000)] {
        let options = ReceiverOptions::default().blocks_per_queue(blocks);
        let options = options.lease(Duration::from_micros(lease));
        let digest = Digest::new(&gpu.context().default_stream()).unwrap();
        let receiver = Receiver::start_with(&gpu, [queue_of(&frames)], digest, &options).unwrap();
        let (counters, digest) = receiver.finish(PATIENCE).unwrap();
        digest.assert_saw(counters, &frames);
    }
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn several_queues_share_one_handler() {
    let rig = Rig::take();
    let gpu = rig.gpu();
    let frames = ethernet_frames((0..40_000).map(|flow| udp4(flow, 53)));
    let port = port_of(capture_of(&frames));
    let queues: Vec<_> = (0..3).map(|_| Queue::new(&gpu, &port).unwrap()).collect();
    assert!(!queues[0].is_direct());
    FlowPipe::root(&port).add(0, Match::udp4(), Action::rss(&queues)).unwrap();
    let digest = Digest::new(&gpu.new_stream().unwrap()).unwrap();
    let (counters, digest) =
        Receiver::start(&gpu, queues, digest).unwrap().finish(PATIENCE).unwrap();
    digest.assert_saw(counters, &frames);
    assert_eq!(port.stats().unwrap().delivered, 40_000);
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn feeders_send_from_their_own_threads_in_pieces_of_any_size() {
    let rig = Rig::take();
    let gpu = rig.gpu();
    let frames = noise(2, 18_000);
    let digest = Digest::new(&gpu.new_stream().unwrap()).unwrap();
    let (receiver, feeders) = Receiver::fed(&gpu, 2, digest).unwrap();
    thread::scope(|scope| {
        for ((mut feeder, half), piece) in
            feeders.into_iter().zip(frames.chunks(9000)).zip([97, 9000])
        {
            scope.spawn(move || half.chunks(piece).for_each(|it| feeder.send(lend(it)).unwrap()));
        }
    });
    let (counters, digest) = receiver.finish(PATIENCE).unwrap();
    digest.assert_saw(counters, &frames);
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn counters_are_live_and_frames_wake_an_idle_receiver() {
    let rig = Rig::take();
    let frames = ethernet_frames([udp4(1, 2), vec![]]);
    let (receiver, mut feeders) = Receiver::fed(&rig.gpu(), 1, Count).unwrap();
    for round in 1..=8 {
        thread::sleep(Duration::from_millis(7 * round));
        feeders[0].send(lend(&frames)).unwrap();
        feeders[0].flush(PATIENCE).unwrap();
        let counters = receiver.counters();
        assert_eq!((counters.frames, counters.bytes), (2 * round, 64 * round));
        assert_eq!((counters.handler.udp4, counters.handler.other), (round, round));
    }
    assert!(matches!(receiver.wait(Wait::No), Err(Error::TimedOut)));
    drop(feeders);
    receiver.wait(Wait::Forever).unwrap();
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn work_that_waits_for_the_whole_gpu_goes_on_beside_a_busy_receiver() {
    let rig = Rig::take();
    let gpu = rig.gpu();
    // Nobody takes its blocks, so its kernel always has frames waiting and is never let go.
    let (log, _blocks) = Log::new(&gpu, &gpu.new_stream().unwrap(), 1).unwrap();
    let busy = Receiver::start(&gpu, [queue_of(&noise(3, 10))], log).unwrap();
    eventually("it is stuck", || busy.counters().frames == 2);

    gpu.context().synchronize().unwrap();
    drop(handlers::program().load(&gpu).unwrap());
    let second = Receiver::start(&gpu, [queue_of(&noise(4, 500))], Count).unwrap();
    assert_eq!(second.finish(PATIENCE).unwrap().0.frames, 500);
    assert!(matches!(busy.wait(Wait::No), Err(Error::TimedOut)));
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn a_frame_over_the_limit_is_refused_after_those_before_it() {
    let rig = Rig::take();
    let frames = ethernet_frames([MAX_FRAME_LEN, 1, MAX_FRAME_LEN + 1, 2].map(|len| vec![0; len]));
    let (receiver, mut feeders) = Receiver::fed(&rig.gpu(), 1, Count).unwrap();
    let refusal = feeders[0].send(lend(&frames));
    assert!(matches!(refusal, Err(Error::FrameTooLong(len)) if len == MAX_FRAME_LEN + 1));
    drop(feeders);
    assert_eq!(receiver.finish(PATIENCE).unwrap().0.bytes, MAX_FRAME_LEN as u64 + 1);
}

#[test]
#[ignore = "needs a GPU, and NVRTC or nvcc: scripts/gpu-check"]
fn a_handler_runs_from_source() {
    let rig = Rig::take();
    let (gpu, frames) = (rig.gpu(), noise(5, 500));
    let digest = Digest::new(&gpu.new_stream().unwrap()).unwrap();
    let handler = BuiltAs(digest, Program::from_source(handlers::SOURCE));
    let receiver = Receiver::start(&gpu, [queue_of(&frames)], handler).unwrap();
    let (counters, BuiltAs(digest, _)) = receiver.finish(PATIENCE).unwrap();
    digest.assert_saw(counters, &frames);
}

/// Names a struct of 24 bytes, or none, and sets 8.
struct Misfit<const EXISTS: bool>;

// SAFETY: it is refused before it runs.
unsafe impl<const EXISTS: bool> Handler for Misfit<EXISTS> {
    const NAME: &'static str = if EXISTS { "test_digest" } else { "test_absent" };
    type Counts = [u64; 8];

    fn program(&self) -> Program {
        handlers::program()
    }

    fn bind(&mut self, fields: &mut Fields<'_>) -> gpu::Result<()> {
        fields.value(0_u64);
        Ok(())
    }
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn what_cannot_run_is_refused_with_the_reason() {
    let rig = Rig::take();
    let gpu = rig.gpu();
    let with = |options| Receiver::fed_with(&gpu, 1, Count, &options).map(drop);
    let (log, _blocks) = Log::new(&gpu, &gpu.new_stream().unwrap(), 1).unwrap();
    for (outcome, reason) in [
        (Receiver::fed(&gpu, 1, Misfit::<true>).map(drop), "has 24 bytes, but `bind` set 8"),
        (Receiver::fed(&gpu, 1, Misfit::<false>).map(drop), "no WHARFAGE_HANDLER(test_absent"),
        (Receiver::fed(&gpu, 2, log).map(drop), "from one queue only"),
        (Receiver::fed(&gpu, 0, Count).map(drop), "1 to 256 queues"),
        (Receiver::fed(&gpu, 257, Count).map(drop), "1 to 256 queues"),
        (Receiver::fed(&gpu, usize::MAX, Count).map(drop), "1 to 256 queues"),
        (with(ReceiverOptions::default().blocks_per_queue(0)), "1 to 64"),
        (with(ReceiverOptions::default().blocks_per_queue(65)), "1 to 64"),
        (with(ReceiverOptions::default().lease(Duration::new(1, 1))), "at most 1s"),
        (with(ReceiverOptions::default().lease(Duration::MAX)), "at most 1s"),
    ] {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
}
