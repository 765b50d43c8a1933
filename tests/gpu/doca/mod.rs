//! Queues in GPU memory, filled by the stand-in for DOCA's NIC. That writes with the CPU, so on a
//! real GPU its rings are in pinned host memory.

#[path = "../../../crates/doca-stand-in/control.rs"]
mod sdk;

mod stand_in;

use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use sdk::{Fate, Sdk};
use wharfage::gpu::cudarc::driver::{result, sys};
use wharfage::gpu::{
    Batches, Compiler, Error, Gpu, Program, Queue, Receiver, Scope, Sequencer, UdpChecksums,
};
use wharfage::packet::{Action, Backend, FlowPipe, LinkType, Match, Port, RxQueue};

use crate::batches::read_all;
use crate::handlers::{self, BuiltAs, Log};
use crate::rig::{PATIENCE, Rig, StandIn, eventually};
use crate::sequencer::{self, FORMAT, datagram};
use crate::traffic::{digest, in_ethernet, udp};

const DEPTH: usize = 1024;

/// A handler of kernels.cu, built ahead of time for Ampere and all that is later.
fn prebuilt<H>(handler: H) -> BuiltAs<H> {
    static IMAGE: LazyLock<Vec<u8>> =
        LazyLock::new(|| Compiler::ptx(80).doca().compile(handlers::SOURCE).unwrap());
    // SAFETY: nvcc wrote it.
    BuiltAs(handler, unsafe { Program::from_image(&IMAGE[..]) })
}

extern "C" fn allocate_pinned(len: usize) -> *mut u8 {
    // SAFETY: the stand-in writes it before anything reads it. Whole pages get a page's alignment.
    unsafe { result::malloc_host(len.next_multiple_of(1 << 16), sys::CU_MEMHOSTALLOC_DEVICEMAP) }
        .unwrap()
        .cast()
}

unsafe extern "C" fn free_pinned(start: *mut u8) {
    // SAFETY: it came from `allocate_pinned`.
    unsafe { result::free_host(start.cast()) }.unwrap();
}

/// The GPU, and a DOCA whose rings it can reach. The second drops first.
fn gpu_and_sdk() -> (Rig, Sdk) {
    let (rig, sdk) = (Rig::take(), Sdk::take());
    sdk.set_gpu_allocator(
        StandIn::function(b"stand_in_allocate").unwrap_or(allocate_pinned),
        StandIn::function(b"stand_in_free").unwrap_or(free_pinned),
    );
    (rig, sdk)
}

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

fn assert_receives_in_order(rig: &Rig, sdk: &Sdk, scope: Scope) {
    let (gpu, port) = (rig.gpu(), open(DEPTH));
    let stream = gpu.new_stream().unwrap();
    let (log, mut blocks) = Log::new(&gpu, &stream, 300).unwrap();
    let queue = queue_for_all(&gpu, &port).with_scope(scope);
    let receiver = Receiver::start(&gpu, [queue], prebuilt(log)).unwrap();
    let needs_flush = gpu.info().compute_capability.0 < 9;
    assert_eq!(sdk.calls().iter().any(|call| call.contains("mcst")), needs_flush);

    let reader = thread::spawn(move || Log::read(&mut blocks, &stream).unwrap());
    send_gently(sdk, (0..1500).map(numbered), || receiver.counters().frames);
    port.stop();
    assert!(reader.join().unwrap().into_iter().eq((0..1500).map(digest_of)), "{scope:?}");
    assert_eq!(receiver.finish(PATIENCE).unwrap().0.overruns, 0);
    let stats = port.stats().unwrap();
    assert_eq!((stats.frames, stats.delivered), (1500, 1500), "{stats:?}");
}

#[test]
#[ignore = "needs a GPU, nvcc and the DOCA stand-in: scripts/gpu-check"]
fn every_scope_receives_every_frame_in_order() {
    for scope in [Scope::Thread, Scope::Warp, Scope::Block] {
        let (rig, sdk) = gpu_and_sdk();
        assert_receives_in_order(&rig, &sdk, scope);
    }
}

#[test]
#[ignore = "needs a GPU, nvcc and the DOCA stand-in: scripts/gpu-check"]
fn a_flood_loses_only_frames_that_are_counted_and_spoils_none() {
    let (rig, sdk) = gpu_and_sdk();
    let (gpu, port) = (rig.gpu(), open(DEPTH));
    let stream = gpu.new_stream().unwrap();
    // So few at a time that any sender outruns it.
    let (log, mut blocks) = Log::new(&gpu, &stream, 16).unwrap();
    let receiver = Receiver::start(&gpu, [queue_for_all(&gpu, &port)], prebuilt(log)).unwrap();
    let reader = thread::spawn(move || Log::read(&mut blocks, &stream).unwrap());

    // Repeats are far more than a ring apart, so a frame from the wrong lap is out of order.
    let frames: Vec<_> = (0..20 * DEPTH + 1).map(numbered).collect();
    let (mut numbers, mut sent, mut taken) = ((0..frames.len()).cycle(), 0, Vec::new());
    let mut send_until = |count, what, is_done: &dyn Fn() -> bool| {
        eventually(what, || {
            for number in numbers.by_ref().take(count) {
                sent += 1;
                taken.extend((sdk.inject(&frames[number]) != Fate::NoRoom).then_some(number));
            }
            is_done()
        })
    };
    for _ in 0..5 {
        let overruns = receiver.counters().overruns;
        send_until(2 * DEPTH, "it is overrun", &|| receiver.counters().overruns > overruns);
        let handled = receiver.counters().frames;
        send_until(10, "it recovers", &|| receiver.counters().frames > handled + 100);
    }
    port.stop();

    let seen = reader.join().unwrap();
    let digests: Vec<_> = frames.iter().map(|frame| digest(LinkType::Ethernet, frame)).collect();
    let mut expected = taken.iter().map(|&number| digests[number]);
    assert!(seen.iter().all(|&seen| expected.any(|digest| digest == seen)), "a wrong frame");
    let counters = receiver.finish(PATIENCE).unwrap().0;
    assert_eq!(counters.frames, seen.len() as u64);
    assert_eq!(counters.frames + counters.overruns, taken.len() as u64);
    let stats = port.stats().unwrap();
    assert_eq!(stats.delivered + stats.dropped.total(), sent, "{stats:?}");
}

#[test]
#[ignore = "needs a GPU, nvcc and the DOCA stand-in: scripts/gpu-check"]
fn shipped_handlers_run_on_one_queue_or_several() {
    let (rig, sdk) = gpu_and_sdk();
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
#[ignore = "needs a GPU, nvcc and the DOCA stand-in: scripts/gpu-check"]
fn batches_hold_the_frames_with_their_times() {
    let (rig, sdk) = gpu_and_sdk();
    let (gpu, port) = (rig.gpu(), open(DEPTH));
    let stream = gpu.new_stream().unwrap();
    let mut batches = Batches::new(&gpu, queue_for_all(&gpu, &port), &stream).unwrap();
    assert!(batches.recv_timeout(Duration::from_millis(1)).unwrap().unwrap().is_empty());
    let reader = thread::spawn(move || read_all(&mut batches, &stream).unwrap());
    send_gently(&sdk, (0..1500).map(numbered), || port.stats().unwrap().delivered);
    port.stop();
    let seen = reader.join().unwrap();
    assert!(seen.is_sorted_by(|earlier, later| 0 < earlier.1 && earlier.1 < later.1));
    assert!(seen.iter().map(|frame| digest(frame.0, &frame.2)).eq((0..1500).map(digest_of)));
}

#[test]
#[ignore = "needs a GPU, nvcc and the DOCA stand-in: scripts/gpu-check"]
fn a_bad_completion_is_reported_whichever_thread_saw_it() {
    let (rig, sdk) = gpu_and_sdk();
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
#[ignore = "needs a GPU, nvcc and the DOCA stand-in: scripts/gpu-check"]
fn a_ring_or_a_length_that_is_not_as_expected_is_an_error() {
    let (rig, sdk) = gpu_and_sdk();
    let gpu = rig.gpu();
    let (stream, port) = (gpu.new_stream().unwrap(), open(DEPTH));
    let start = || {
        let queue = Queue::new(&gpu, &port).unwrap();
        FlowPipe::root(&port).set_miss(Action::queue(&queue)).unwrap();
        Batches::new(&gpu, queue, &stream).unwrap()
    };
    let pass = |batches: &mut Batches, len| {
        sdk.inject(&vec![1; len]);
        batches.recv_timeout(PATIENCE).map(|batch| batch.unwrap().len())
    };
    for (good, bad) in [(14, 13), (2048, 2049)] {
        let batches = &mut start();
        assert_eq!(pass(batches, good).unwrap(), 1);
        assert!(matches!(pass(batches, bad), Err(Error::UnexpectedLength(2048))), "{bad}");
    }
    let batches = &mut start();
    assert_eq!(pass(batches, 64).unwrap(), 1);
    sdk.skip_slot();
    assert!(matches!(pass(batches, 64), Err(Error::UnexpectedRing(1024))));
    sdk.halve_rings();
    assert!(matches!(pass(&mut start(), 64), Err(Error::UnexpectedRing(1024))));
}

#[test]
#[ignore = "needs a GPU, nvcc and the DOCA stand-in: scripts/gpu-check"]
fn running_consumers_can_be_dropped_last_and_bad_mixes_are_refused() {
    let (rig, _sdk) = gpu_and_sdk();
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
