//! The stand-in has the driver's traps, so the tests that find them hidden mean something.

use std::ptr::null_mut;
use std::thread;
use std::time::{Duration, Instant};

use wharfage::Wait;
use wharfage::ascend::*;
use wharfage::sys::ascend as sys;

use crate::raw;
use crate::stand_in::*;
use crate::support::*;

/// A `buff_iovec` of one entry.
fn vector(address: u64, len: u64) -> [u64; 5] {
    [0, 0, 1, address, len]
}

fn put(machine: Machine, id: u32, address: u64, milliseconds: i32) -> i32 {
    raw!(machine, halQueueEnQueueBuff(0, id, vector(address, 4).as_mut_ptr().cast(), milliseconds))
}

fn device_queue() -> DeviceQueue {
    DeviceQueue::create(&device(), &holding(1)).unwrap()
}

#[test]
fn expiry_and_destruction_both_read_as_full_or_empty() {
    on_stand_in(|machine| {
        let (queue, item) = (device_queue(), b"item".as_ptr() as u64);
        let (id, _open) = (queue.id(), device());
        assert_eq!(raw!(machine, halQueuePeek(0, id, &mut 0, 5)), 75);
        assert_eq!([put(machine, id, item, 5), put(machine, id, item, 5)], [0, 76]);
        let destroy = || {
            eventually("it waits", || machine.count("wait") == 4);
            drop(queue);
        };
        assert_eq!(woken_by(destroy, || put(machine, id, item, -1)), 76);
    });
}

#[test]
fn a_poll_of_no_seconds_waits_and_reports_an_arrival_once() {
    on_stand_in(|machine| {
        let _running = Profile::start(&device(), 1, &Default::default()).unwrap();
        let poll = |seconds| raw!(machine, prof_channel_poll(&mut Default::default(), 1, seconds));
        assert_eq!(woken_by(|| machine.sample(1, Stage::Now, b"a"), || poll(0)), 1);
        let start = Instant::now();
        assert_eq!(poll(1), 0);
        assert!(start.elapsed() >= Duration::from_secs(1));
    });
}

#[test]
fn a_stop_that_nobody_reads_along_with_discards_the_tail() {
    on_stand_in(|machine| {
        machine.set("stop_milliseconds", 1);
        assert_eq!(raw!(machine, prof_drv_start(0, 1, &mut Default::default())), 0);
        machine.sample(1, Stage::DuringStop, b"tail");
        assert_eq!([raw!(machine, prof_stop(0, 1)), raw!(machine, prof_stop(0, 1))], [0, 30]);
        machine.assert_misuse("discarded the last 4 bytes");
    });
}

#[test]
fn a_short_buffer_cuts_the_item_silently() {
    on_stand_in(|machine| {
        let (mut queue, mut buffer) = (device_queue(), [0u8; 2]);
        queue.enqueue(b"item", Wait::No).unwrap();
        let mut vector = vector(buffer.as_mut_ptr() as u64, 2);
        assert_eq!(
            raw!(machine, halQueueDeQueueBuff(0, queue.id(), vector.as_mut_ptr().cast(), 0)),
            0
        );
        assert_eq!((&buffer, queue.len().unwrap()), (b"it", 0));
        drop(queue);
        machine.assert_misuse("cut 2 bytes");
    });
}

#[test]
fn a_second_producer_is_busy() {
    on_stand_in(|machine| {
        let queue = device_queue();
        machine.set("dwell_microseconds", 2000);
        let produce = || put(machine, queue.id(), b"item".as_ptr() as u64, 0);
        eventually("two calls overlap", || {
            thread::scope(|scope| {
                let other = scope.spawn(produce);
                [produce(), other.join().unwrap()].contains(&13)
            })
        });
    });
}

#[test]
fn device_memory_is_enqueued_by_address() {
    on_stand_in(|machine| {
        let (mut queue, mut memory) = (device_queue(), DeviceMemory::new(&device(), 4).unwrap());
        assert_eq!(put(machine, queue.id(), memory.address(), 0), 0);
        memory.write(0, b"late").unwrap();
        assert_eq!(queue.dequeue(Wait::No).unwrap(), b"late");
        assert_eq!(put(machine, queue.id(), memory.address(), 0), 0);
        drop((memory, queue));
        machine.assert_misuse("which a queue points to");
    });
}

#[test]
fn a_failed_send_may_keep_the_mbuf_and_freeing_it_is_found_out() {
    on_stand_in(|machine| {
        let mut receiver = ExportedQueue::create(&device(), &group(), 0, &holding(1)).unwrap();
        let sender = ImportedQueue::import(&device(), &group(), 0, "test", Wait::No).unwrap();
        receiver.dequeue(Wait::No).unwrap_err();
        let mbuf = Mbuf::from_slice(&group(), b"item").unwrap();
        machine.fail("halQueueEnQueue", 0, 97);
        assert_eq!(raw!(machine, halQueueEnQueue(0, sender.id(), mbuf.as_raw().cast())), 97);
        drop((mbuf, sender, receiver));
        machine.assert_misuse("whose holder is Some(Queue)");
    });
}

#[test]
fn initialisation_is_for_the_whole_process_and_one_way() {
    on_stand_in(|machine| {
        let (_device, _group) = (device(), group());
        assert_eq!(raw!(machine, halDeviceOpen(0, null_mut(), &mut Default::default())), 10);
        assert_eq!(raw!(machine, halGrpCreate(c"second".as_ptr(), &mut Default::default())), 10);
        assert_eq!([raw!(machine, halQueueInit(0)), raw!(machine, halQueueInit(0))], [0, 10]);
        let local_queue_gets = || {
            let mut wanted = sys::QueueAttr { depth: 2, workMode: 1, ..Default::default() };
            wanted.set_deploy_type(sys::LOCAL_QUEUE_DEPLOY);
            let mut id = 0;
            assert_eq!(raw!(machine, halQueueCreate(0, &wanted, &mut id)), 0);
            assert_eq!(raw!(machine, halQueueDestroy(0, id)), 0);
            id
        };
        assert!(local_queue_gets() < 4096);
        drop(local_queue(1));
        assert!(local_queue_gets() >= 4096);
    });
}
