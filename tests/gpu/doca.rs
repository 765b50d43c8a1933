//! Queues in GPU memory, filled by the stand-in for DOCA's NIC.

#[path = "../../crates/doca-stand-in/control.rs"]
mod sdk;

use std::collections::HashSet;
use std::thread;
use std::time::Duration;

use sdk::{Fate, Sdk};
use wharfage::gpu::{Batches, Error, Gpu, Queue, Receiver, Scope, Sequencer, UdpChecksums};
use wharfage::packet::{Action, Backend, FlowPipe, LinkType, Match, Port, RxQueue};

use crate::batches::read_all;
use crate::handlers::Log;
use crate::rig::{PATIENCE, Rig, eventually};
use crate::sequencer::{self, FORMAT, datagram};
use crate::traffic::{digest, in_ethernet, udp};

const DEPTH: usize = 1024;

fn open(depth: usize) -> Port {
    Port::builder(sdk::NIC).backend(Backend::Doca).depth(depth).slot_size(2048).open().unwrap()
}

fn queue_for_all(gpu: &Gpu, port: &Port) -> Queue {
    let queue = Queue::new(gpu, port).unwrap();
    assert!(queue.is_direct());
    FlowPipe::root(port).add(0, Match::any(), Action::queue(&queue)).unwrap();
    queue
}

/// No two are alike, and their lengths vary up to a whole slot.
fn numbered(number: usize) -> Vec<u8> {
    let payload: Vec<_> =
        number.to_le_bytes().into_iter().cycle().take(8 + number * 37 % 1999).collect();
    in_ethernet(0, &udp(4, number as u16, &payload))
}

fn digest_of(number: usize) -> u64 {
    digest(LinkType::Ethernet, &numbered(number))
}

/// Sends without ever coming near to filling the ring, given how many frames have been taken.
fn send_gently(sdk: &Sdk, frames: impl Iterator<Item = Vec<u8>>, taken: impl Fn() -> u64) {
    for (frame, sent) in frames.zip(0..) {
        eventually("there is room", || sent < taken() + 600);
        assert!(matches!(sdk.inject(&frame), Fate::Queue(_)));
    }
}

#[test]
#[ignore = "needs the CUDA and DOCA stand-ins: scripts/gpu-check stand-in"]
fn every_scope_receives_every_frame_in_order_on_ampere_and_hopper() {
    for (scope, major) in
        [(Scope::Thread, 9), (Scope::Warp, 9), (Scope::Block, 9), (Scope::Block, 8)]
    {
        let (rig, sdk) = (Rig::take(), Sdk::take());
        rig.stand_in().set(b"stand_in_set_compute_major", major);
        let (gpu, port) = (rig.gpu(), open(DEPTH));
        let stream = gpu.new_stream().unwrap();
        let (log, mut blocks) = Log::new(&gpu, &stream, 300).unwrap();
        let receiver =
            Receiver::start(&gpu, [queue_for_all(&gpu, &port).with_scope(scope)], log).unwrap();
        assert_eq!(sdk.calls().iter().any(|call| call.contains("mcst")), major < 9);

        let reader = thread::spawn(move || Log::read(&mut blocks, &stream).unwrap());
        send_gently(&sdk, (0..3000).map(numbered), || receiver.counters().frames);
        port.stop();
        assert!(reader.join().unwrap().into_iter().eq((0..3000).map(digest_of)), "{scope:?}");
        assert_eq!(receiver.finish(PATIENCE).unwrap().0.overruns, 0);
        let stats = port.stats().unwrap();
        assert_eq!((stats.frames, stats.delivered), (3000, 3000), "{stats:?}");
    }
}

#[test]
#[ignore = "needs the CUDA and DOCA stand-ins: scripts/gpu-check stand-in"]
fn shipped_handlers_run_on_one_queue_or_several() {
    let (rig, sdk) = (Rig::take(), Sdk::take());
    let (gpu, port) = (rig.gpu(), open(4 * DEPTH));
    let queues: Vec<_> = (0..3).map(|_| Queue::new(&gpu, &port).unwrap()).collect();
    let mut root = FlowPipe::root(&port);
    let rule = root.add(0, Match::udp4(), Action::rss(&queues)).unwrap();
    let receiver = Receiver::start(&gpu, queues, UdpChecksums).unwrap();
    for number in 0..3000 {
        let mut frame = numbered(number);
        *frame.last_mut().unwrap() ^= u8::from(number % 10 == 0);
        sdk.inject(&frame);
    }
    receiver.stop();
    let verdicts = receiver.finish(PATIENCE).unwrap().0.handler;
    assert_eq!((verdicts.good, verdicts.bad), (2700, 300));
    root.remove(rule).unwrap();

    let stream = gpu.new_stream().unwrap();
    let (handler, mut blocks) = Sequencer::new(&gpu, &stream, FORMAT).unwrap();
    let _receiver = Receiver::start(&gpu, [queue_for_all(&gpu, &port)], handler).unwrap();
    for number in [5, 4, 9, 7] {
        sdk.inject(&datagram(&FORMAT, number));
    }
    port.stop();
    let outline = sequencer::read(&FORMAT, &mut blocks, &stream);
    assert_eq!(outline, [(4, vec![1, 1, 0, 1]), (8, vec![0, 1, 0, 0])]);
}

#[test]
#[ignore = "needs the CUDA and DOCA stand-ins: scripts/gpu-check stand-in"]
fn a_nic_that_laps_the_kernel_gets_no_wrong_frame_to_the_handler_and_all_are_counted() {
    let (rig, sdk) = (Rig::take(), Sdk::take());
    let (gpu, port) = (rig.gpu(), open(DEPTH));
    let stream = gpu.new_stream().unwrap();
    let (log, mut blocks) = Log::new(&gpu, &stream, DEPTH).unwrap();
    let queue = queue_for_all(&gpu, &port);
    let frames: Vec<_> = (0..20 * DEPTH).map(numbered).collect();
    // The ring is full from the start, and every slot is filled again as soon as it is given back.
    assert!(frames[..DEPTH].iter().all(|frame| sdk.inject(frame) != Fate::NoRoom));
    let mut sent = DEPTH as u64;
    let receiver = Receiver::start(&gpu, [queue], log).unwrap();
    let reader = thread::spawn(move || Log::read(&mut blocks, &stream).unwrap());
    for frame in &frames[DEPTH..] {
        sent += 1;
        while sdk.inject(frame) == Fate::NoRoom {
            sent += 1;
            thread::yield_now();
        }
    }
    let taken = || receiver.counters().frames + receiver.counters().overruns;
    eventually("it has caught up", || taken() == frames.len() as u64);
    sdk.inject(&numbered(frames.len()));
    port.stop();

    let seen = reader.join().unwrap();
    let kept: HashSet<_> = seen.iter().copied().collect();
    let in_order = (0..=frames.len()).map(digest_of).filter(|digest| kept.contains(digest));
    assert!(in_order.eq(seen.iter().copied()), "a frame was torn, repeated or out of its place");
    assert_eq!(seen.last(), Some(&digest_of(frames.len())), "it recovers");
    let (counters, _) = receiver.finish(PATIENCE).unwrap();
    assert!(counters.overruns > 0);
    let stats = port.stats().unwrap();
    assert_eq!((stats.delivered, stats.dropped.overrun), (seen.len() as u64, counters.overruns));
    assert_eq!(stats.delivered + stats.dropped.total(), sent + 1, "{stats:?}");
}

#[test]
#[ignore = "needs the CUDA and DOCA stand-ins: scripts/gpu-check stand-in"]
fn batches_hold_the_frames_with_their_times() {
    let (rig, sdk) = (Rig::take(), Sdk::take());
    let (gpu, port) = (rig.gpu(), open(DEPTH));
    let stream = gpu.new_stream().unwrap();
    let mut batches = Batches::new(&gpu, queue_for_all(&gpu, &port), &stream).unwrap();
    assert!(batches.recv_timeout(Duration::from_millis(1)).unwrap().unwrap().is_empty());
    let reader = thread::spawn(move || read_all(&mut batches, &stream).unwrap());
    send_gently(&sdk, (0..4000).map(numbered), || port.stats().unwrap().delivered);
    port.stop();
    let seen = reader.join().unwrap();
    assert!(seen.is_sorted_by(|earlier, later| 0 < earlier.1 && earlier.1 < later.1));
    assert!(seen.iter().map(|frame| digest(frame.0, &frame.2)).eq((0..4000).map(digest_of)));
}

#[test]
#[ignore = "needs the CUDA and DOCA stand-ins: scripts/gpu-check stand-in"]
fn a_bad_completion_is_reported_whichever_thread_saw_it() {
    let (rig, sdk) = (Rig::take(), Sdk::take());
    let gpu = rig.gpu();
    for scope in [Some(Scope::Thread), Some(Scope::Warp), Some(Scope::Block), None] {
        let port = open(DEPTH);
        let queue = queue_for_all(&gpu, &port);
        sdk.fail_next_completion();
        sdk.inject(&numbered(0));
        let outcome = match scope {
            Some(scope) => Receiver::start(&gpu, [queue.with_scope(scope)], UdpChecksums)
                .unwrap()
                .finish(PATIENCE)
                .map(drop),
            None => Batches::new(&gpu, queue, &gpu.new_stream().unwrap()).unwrap().recv().map(drop),
        };
        assert!(matches!(outcome, Err(Error::NicReceive(21))), "{scope:?}: {outcome:?}");
    }
}

#[test]
#[ignore = "needs the CUDA and DOCA stand-ins: scripts/gpu-check stand-in"]
fn running_consumers_can_be_dropped_last_and_bad_mixes_are_refused() {
    let (rig, _sdk) = (Rig::take(), Sdk::take());
    let gpu = rig.gpu();
    let shallow = Queue::new(&gpu, &open(DEPTH / 2)).unwrap_err().to_string();
    assert!(shallow.contains("depth of at least 1024"), "{shallow}");

    let port = open(DEPTH);
    let mixed = [Queue::new(&gpu, &port).unwrap(), RxQueue::new(&port).unwrap().into()];
    assert!(matches!(Receiver::start(&gpu, mixed, UdpChecksums), Err(Error::Invalid(_))));
    let receiver = Receiver::start(&gpu, [queue_for_all(&gpu, &port)], UdpChecksums).unwrap();
    let queue = Queue::new(&gpu, &port).unwrap();
    let mut batches = Batches::new(&gpu, queue, &gpu.new_stream().unwrap()).unwrap();
    assert!(batches.recv_timeout(Duration::ZERO).unwrap().unwrap().is_empty());
    drop((port, gpu, batches, receiver));
}
