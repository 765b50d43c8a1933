//! A handler that takes frames in order, and hands blocks to other streams.

use std::time::Duration;

use wharfage::Wait;
use wharfage::gpu::{Error, Outlet, Receiver};

use crate::handlers::{Delay, Log};
use crate::rig::{PATIENCE, Rig, eventually};
use crate::traffic::{digests, lend, noise, queue_of};

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn bursts_come_in_order_and_what_is_not_taken_comes_again() {
    let rig = Rig::take();
    let (gpu, frames) = (rig.gpu(), noise(5, 40_000));
    let stream = gpu.new_stream().unwrap();
    let (log, mut blocks) = Log::new(&gpu, &stream, 700).unwrap();
    let receiver = Receiver::start(&gpu, [queue_of(&frames)], log).unwrap();
    assert!(Log::read(&mut blocks, &stream).unwrap() == digests(&frames));
    let (counters, log) = receiver.finish(PATIENCE).unwrap();
    assert_eq!(counters.bytes, frames.iter().map(|frame| frame.data.len() as u64).sum());
    let again = Receiver::fed(&gpu, 1, log).unwrap_err().to_string();
    assert!(again.contains("already served"), "{again}");
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn a_block_is_not_reused_while_any_reader_is_behind() {
    let rig = Rig::take();
    let (gpu, frames) = (rig.gpu(), noise(6, 120));
    let (delay, streams) = (Delay::new(&gpu), [(); 3].map(|()| gpu.new_stream().unwrap()));
    let (log, mut blocks) = Log::new(&gpu, &streams[0], 10).unwrap();
    streams[1..].iter().for_each(|stream| blocks.also_read_by(stream).unwrap());
    let _receiver = Receiver::start(&gpu, [queue_of(&frames)], log).unwrap();

    let mut copies = [(); 3].map(|()| Vec::new());
    while let Some(block) = blocks.recv_timeout(PATIENCE).unwrap() {
        delay.hold(&streams[copies[0].len() / 4 % 3], 15);
        for (stream, copies) in streams.iter().zip(&mut copies) {
            copies.push((stream.clone_dtod(&block.bytes).unwrap(), block.notes[0]));
        }
    }
    for (stream, copies) in streams.iter().zip(copies) {
        let mut seen = Vec::new();
        for (copy, count) in copies {
            seen.extend(Log::decode(&stream.clone_dtoh(&copy).unwrap(), count));
        }
        assert!(seen == digests(&frames));
    }
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn a_full_outlet_holds_the_feeder_back_until_its_consumer_goes() {
    let rig = Rig::take();
    let (gpu, frames) = (rig.gpu(), noise(7, 1));
    let (log, mut blocks) = Log::new(&gpu, &gpu.new_stream().unwrap(), 1).unwrap();
    let (receiver, mut feeders) = Receiver::fed(&gpu, 1, log).unwrap();
    assert!(matches!(blocks.recv_timeout(Wait::No), Err(Error::TimedOut)));
    let wait = Duration::from_millis(50);
    let mut send = |_: &u64| feeders[0].send_timeout(lend(&frames), wait).unwrap() == 1;
    let sent = (0..1000).take_while(&mut send).count() as u64;
    assert!((16..1000).contains(&sent), "{sent}");
    eventually("both blocks are full", || receiver.counters().frames == 2);
    assert!(matches!(feeders[0].flush(wait), Err(Error::TimedOut)));
    drop((blocks, feeders));
    assert_eq!(receiver.finish(PATIENCE).unwrap().0.frames, sent);
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn an_outlet_that_cannot_be_is_refused() {
    let rig = Rig::take();
    let gpu = rig.gpu();
    for (bytes, depth) in [(0, 2), (1, 1), (1, 65537), (usize::MAX, 2), (1 << 40, 4)] {
        let outlet = Outlet::new(&gpu, &gpu.context().default_stream(), bytes, depth);
        assert!(matches!(outlet, Err(Error::Invalid(_))));
    }
}
