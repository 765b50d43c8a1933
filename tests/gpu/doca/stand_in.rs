//! What takes the CUDA stand-in: a GPU of another kind, and a NIC that comes round to the frames
//! being read at each of the kernel's barriers in turn.

use std::collections::VecDeque;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use wharfage::gpu::{Receiver, ReceiverOptions, Scope};
use wharfage::packet::LinkType;

use super::sdk::{Fate, Sdk};
use super::{DEPTH, assert_receives_in_order, gpu_and_sdk, open, prebuilt, queue_for_all};
use crate::handlers::{BuiltAs, Digest};
use crate::rig::{PATIENCE, StandIn};
use crate::traffic::digest;

/// More than the kernel has from one receive to the next.
const BARRIERS: usize = 20;

type Hook = Option<extern "C" fn()>;

static STOPS: Mutex<Option<mpsc::Sender<mpsc::Sender<()>>>> = Mutex::new(None);

/// Holds the kernel at each of its barriers, until the sender that it gave there is dropped.
struct Stepper {
    stops: mpsc::Receiver<mpsc::Sender<()>>,
    held: Option<mpsc::Sender<()>>,
}

impl Stepper {
    fn new() -> Self {
        extern "C" fn stop() {
            let (hold, released) = mpsc::channel();
            // Once the stepper has gone, this drops `hold` at once.
            drop(STOPS.lock().unwrap().as_ref().unwrap().send(hold));
            let _ = released.recv();
        }
        let (sender, stops) = mpsc::channel();
        *STOPS.lock().unwrap() = Some(sender);
        Self::set_hook(Some(stop));
        Self { stops, held: None }
    }

    fn set_hook(hook: Hook) {
        StandIn::function::<extern "C" fn(Hook)>(b"stand_in_set_barrier_hook").unwrap()(hook);
    }

    fn step(&mut self) {
        self.held = None;
        self.held = Some(self.stops.recv_timeout(PATIENCE).unwrap());
    }
}

impl Drop for Stepper {
    fn drop(&mut self) {
        Self::set_hook(None);
    }
}

/// Sends frames, and works out what the handler's digests must add up to.
struct Traffic<'a> {
    sdk: &'a Sdk,
    receiver: &'a Receiver<BuiltAs<Digest>>,
    stepper: Stepper,
    sent: u64,
    /// The digests of the frames that the NIC took and the kernel has yet to count.
    waiting: VecDeque<u64>,
    handled: u64,
    overruns: u64,
    digests: u64,
}

impl Traffic<'_> {
    /// Sends `count` frames, or until the ring is full, and lets the kernel reach its next barrier.
    fn step(&mut self, count: usize) {
        for _ in 0..count {
            self.sent += 1;
            let frame = self.sent.to_le_bytes().repeat(3);
            if self.sdk.inject(&frame) == Fate::NoRoom {
                break;
            }
            self.waiting.push_back(digest(LinkType::Ethernet, &frame));
        }
        self.stepper.step();
        let now = self.receiver.counters();
        self.waiting.drain(..(now.overruns - self.overruns) as usize);
        let handled = self.waiting.drain(..(now.frames - self.handled) as usize);
        self.digests = handled.fold(self.digests, u64::wrapping_add);
        assert_eq!(now.handler[0], self.digests, "the handler got a wrong frame");
        (self.handled, self.overruns) = (now.frames, now.overruns);
    }

    #[track_caller]
    fn step_until(&mut self, count: usize, is_done: impl Fn(&Self) -> bool) {
        for _ in 0..50 * BARRIERS {
            if is_done(self) {
                return;
            }
            self.step(count);
        }
        panic!("the kernel got no further");
    }

    /// Sends a frame at every barrier, so that no receive is empty, until some are handled.
    #[track_caller]
    fn trickle(&mut self) {
        let handled = self.handled;
        self.step_until(1, |now| now.handled > handled);
    }

    fn settle(&mut self) {
        self.step_until(0, |now| now.waiting.is_empty());
        (0..2 * BARRIERS).for_each(|_| self.step(0));
    }

    /// Keeps the ring full for some barriers, and goes on until the kernel has noticed.
    fn flood(&mut self, barriers: usize) {
        let overruns = self.overruns;
        (0..barriers).for_each(|_| self.step(usize::MAX));
        self.step_until(1, |now| now.overruns > overruns);
    }
}

#[test]
#[ignore = "needs the CUDA and DOCA stand-ins: scripts/gpu-check stand-in"]
fn no_wrong_frame_is_handled_all_are_counted_and_the_kernel_recovers() {
    let (rig, sdk) = gpu_and_sdk();
    let (gpu, port) = (rig.gpu(), open(DEPTH));
    let handler = prebuilt(Digest::new(&gpu.new_stream().unwrap()).unwrap());
    let options = ReceiverOptions::default().lease(Duration::from_secs(1));
    let receiver = Receiver::start_with(&gpu, [queue_for_all(&gpu, &port)], handler, &options);
    let receiver = receiver.unwrap();
    let (sent, waiting, handled, overruns, digests) = Default::default();
    let stepper = Stepper::new();
    let mut traffic = Traffic {
        sdk: &sdk,
        receiver: &receiver,
        stepper,
        sent,
        waiting,
        handled,
        overruns,
        digests,
    };

    // As far behind as a receiver may be.
    traffic.step(0);
    traffic.step(DEPTH - 256);
    traffic.settle();
    assert_eq!((traffic.handled, traffic.overruns), (DEPTH as u64 - 256, 0));

    for (delay, barriers) in (0..BARRIERS).map(|delay| (delay, 1)).chain([(0, 4 * BARRIERS)]) {
        traffic.trickle();
        (0..delay).for_each(|_| traffic.step(1));
        traffic.flood(barriers);
    }
    traffic.trickle();

    // A silence ends the losses too.
    traffic.flood(1);
    traffic.settle();
    let overruns = traffic.overruns;
    traffic.trickle();
    traffic.settle();
    assert_eq!(traffic.overruns, overruns);

    let Traffic { sent, handled, overruns, stepper, .. } = traffic;
    drop(stepper);
    port.stop();
    receiver.finish(PATIENCE).unwrap();
    let stats = port.stats().unwrap();
    assert_eq!((stats.delivered, stats.dropped.overrun), (handled, overruns));
    assert_eq!(stats.delivered + stats.dropped.total(), sent, "{stats:?}");
}

#[test]
#[ignore = "needs the CUDA and DOCA stand-ins: scripts/gpu-check stand-in"]
fn a_gpu_before_hopper_receives_with_the_flush() {
    let (rig, sdk) = gpu_and_sdk();
    rig.stand_in().set(b"stand_in_set_compute_major", 8);
    assert_receives_in_order(&rig, &sdk, Scope::Thread);
}
