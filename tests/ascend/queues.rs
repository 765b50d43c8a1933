//! Queues on the device, and local ones.

use std::assert_matches;
use std::thread;
use std::time::{Duration, Instant};

use wharfage::Wait;
use wharfage::ascend::*;
use wharfage::sys::ascend::{QUEUE_EVENT_TYPE, QueueAttr, QueueSubPara};

use crate::raw;
use crate::stand_in::*;
use crate::support::*;

fn device_queue(items: usize) -> DeviceQueue {
    DeviceQueue::create(&device(), &holding(items)).unwrap()
}

/// The two kinds, behind the calls that they share.
pub trait Bytes: Send {
    fn put(&mut self, item: &[u8], wait: Wait) -> Result<()>;
    fn take(&mut self, wait: Wait) -> Result<Vec<u8>>;
    fn another(&self) -> Box<dyn Bytes>;
}

impl Bytes for DeviceQueue {
    fn put(&mut self, item: &[u8], wait: Wait) -> Result<()> {
        self.enqueue(item, wait)
    }

    fn take(&mut self, wait: Wait) -> Result<Vec<u8>> {
        self.dequeue(wait)
    }

    fn another(&self) -> Box<dyn Bytes> {
        Box::new(self.share())
    }
}

impl Bytes for LocalQueue {
    fn put(&mut self, item: &[u8], wait: Wait) -> Result<()> {
        Ok(self.enqueue(Mbuf::from_slice(&group(), item)?, wait)?)
    }

    fn take(&mut self, wait: Wait) -> Result<Vec<u8>> {
        self.dequeue(wait).map(|mbuf| mbuf.to_vec())
    }

    fn another(&self) -> Box<dyn Bytes> {
        Box::new(self.share())
    }
}

fn both_kinds(items: usize) -> [Box<dyn Bytes>; 2] {
    [Box::new(device_queue(items)), Box::new(local_queue(items))]
}

const PATIENTLY: Wait = Wait::For(PATIENCE);

#[track_caller]
fn assert_times_out<T: std::fmt::Debug>(call: impl FnOnce(Wait) -> Result<T>) {
    let start = Instant::now();
    assert_matches!(call(MOMENT.into()), Err(Error::TimedOut));
    assert!((MOMENT..PATIENCE).contains(&start.elapsed()));
}

#[test]
fn a_queue_holds_its_capacity_and_an_expired_wait_is_a_time_out() {
    on_stand_in(|_| {
        for mut queue in both_kinds(3) {
            assert_matches!(queue.take(Wait::No), Err(Error::Empty));
            assert_times_out(|wait| queue.take(wait));
            (1..4).for_each(|len| queue.put(&pattern(0, len), Wait::No).unwrap());
            assert_matches!(queue.put(b"more", Wait::No), Err(Error::Full));
            assert_times_out(|wait| queue.put(b"more", wait));
            (1..4).for_each(|len| assert_eq!(queue.take(Wait::No).unwrap(), pattern(0, len)));
        }
    });
}

#[test]
fn waits_hold_though_a_subscription_stops_the_driver_from_waiting() {
    on_stand_in(|machine| {
        let mut queue = device_queue(1);
        let event = QUEUE_EVENT_TYPE::QUEUE_ENQUE_EVENT;
        let mut request = QueueSubPara { qid: queue.id(), eventType: event, ..Default::default() };
        assert_eq!(raw!(machine, halQueueSubEvent(&mut request)), 0);
        assert_times_out(|wait| queue.peek_len(wait));
    });
}

#[test]
fn a_waiter_is_woken_by_an_item_by_room_and_by_destruction() {
    on_stand_in(|_| {
        for mut queue in both_kinds(1) {
            let mut other = queue.another();
            let item =
                woken_by(|| queue.put(b"a", Wait::No).unwrap(), || other.take(Wait::Forever));
            assert_eq!(item.unwrap(), b"a");
            other.put(b"b", Wait::No).unwrap();
            woken_by(|| _ = queue.take(Wait::No), || other.put(b"c", PATIENTLY)).unwrap();
            assert_matches!(
                woken_by(|| drop(queue), || other.put(b"d", PATIENTLY)),
                Err(Error::Closed)
            );
            let _with_the_same_ids = both_kinds(1);
            assert_matches!(other.put(b"e", Wait::No), Err(Error::Closed));
        }
    });
}

#[test]
fn concurrent_producers_and_consumers_are_never_busy_and_lose_no_byte() {
    on_stand_in(|machine| {
        machine.set("dwell_microseconds", 50);
        let item = |number: usize| pattern(number as u64, 1 + number * 37 % 150);
        for queue in both_kinds(4) {
            let busy = machine.count("busy");
            let mut taken: Vec<_> = thread::scope(|scope| {
                let consumers = [0, 50, 100].map(|first| {
                    let (mut producer, mut consumer) = (queue.another(), queue.another());
                    let items = (first..first + 50).map(item);
                    scope.spawn(move || items.for_each(|it| producer.put(&it, PATIENTLY).unwrap()));
                    scope.spawn(move || [(); 50].map(|()| consumer.take(PATIENTLY).unwrap()))
                });
                consumers.into_iter().flat_map(|consumer| consumer.join().unwrap()).collect()
            });
            let mut sent: Vec<_> = (0..150).map(item).collect();
            taken.sort();
            sent.sort();
            assert!(taken == sent && machine.count("busy") > busy);
        }
    });
}

#[test]
fn a_call_that_is_not_to_wait_does_not_take_busy_for_full() {
    on_stand_in(|machine| {
        machine.fail("halQueueEnQueue", 0, 13);
        local_queue(1).put(b"item", Wait::No).unwrap();
    });
}

#[test]
fn an_item_that_does_not_fit_stays_in_the_queue() {
    on_stand_in(|_| {
        let mut queue = device_queue(2);
        (0..2).for_each(|seed| queue.enqueue(&pattern(seed, 10), Wait::No).unwrap());
        assert_eq!(queue.peek_len(Wait::No).unwrap(), 10);
        let mut buffer = [0; 12];
        let short = queue.dequeue_into(&mut buffer[..9], Wait::No);
        assert_matches!(short, Err(Error::ShortBuffer(10)));
        let [mut small, mut large] = [9, 12].map(|len| DeviceMemory::new(&device(), len).unwrap());
        assert_matches!(queue.dequeue_to_device(&mut small, Wait::No), Err(Error::ShortBuffer(10)));
        assert_eq!(queue.dequeue_into(&mut buffer, Wait::No).unwrap(), 10);
        assert_eq!(buffer[..10], pattern(0, 10));
        assert_eq!(queue.dequeue_to_device(&mut large, Wait::No).unwrap(), 10);
        large.read(0, &mut buffer).unwrap();
        assert_eq!(buffer[..10], pattern(1, 10));
    });
}

#[test]
fn parts_are_gathered_and_the_context_travels_beside_them() {
    on_stand_in(|_| {
        let mut queue = device_queue(1);
        assert_matches!(
            queue.enqueue_vectored(&[b"", b""], b"c", Wait::No),
            Err(Error::Unsupported(_))
        );
        assert_matches!(
            queue.enqueue_vectored(&[b"a"], &[0; 257], Wait::No),
            Err(Error::Limit { .. })
        );
        queue.enqueue_vectored(&[b"ab", b"", b"cd"], &pattern(1, 256), Wait::No).unwrap();
        let (mut item, mut context) = (vec![9; 99], [0; 257]);
        assert!(queue.dequeue_with_context(&mut item, &mut context, Wait::No).is_err());
        queue.dequeue_with_context(&mut item, &mut context[..256], Wait::No).unwrap();
        assert_eq!((&*item, &context[..256]), (&b"abcd"[..], &*pattern(1, 256)));
    });
}

fn memory_of(byte: u8) -> DeviceMemory {
    let mut memory = DeviceMemory::new(&device(), 4).unwrap();
    memory.fill(0..4, byte).map(|()| memory).unwrap()
}

#[test]
fn memory_enqueued_by_address_comes_back_only_after_its_item_has_left() {
    on_stand_in(|machine| {
        let mut queue = device_queue(3);
        let (first, second) = (memory_of(1), memory_of(2));
        let addresses = [first.address(), second.address()];
        queue.enqueue_by_address(first, Wait::No).unwrap();
        queue.enqueue(b"copied", Wait::No).unwrap();
        queue.enqueue_by_address(second, Wait::No).unwrap();
        let full = queue.enqueue_by_address(memory_of(3), Wait::No);
        assert_matches!(full, Err(Refused { error: Error::Full, returned: Some(_) }));
        assert!(queue.reclaim().unwrap().is_empty());
        let steps: [(&[u8], &[u64]); 3] =
            [(&[1; 4], &addresses[..1]), (b"copied", &[]), (&[2; 4], &addresses[1..])];
        for (item, back) in steps {
            assert_eq!(queue.dequeue(Wait::No).unwrap(), item);
            assert_eq!(
                Vec::from_iter(queue.reclaim().unwrap().iter().map(|it| it.address())),
                back
            );
        }
        let foreign = DeviceMemory::new(&Device::open(1).unwrap(), 4).unwrap();
        assert!(queue.enqueue_by_address(foreign, Wait::No).unwrap_err().returned.is_some());

        // After a fault of the link, the item may be in the queue.
        machine.fail("halQueueEnQueueBuff", 0, 97);
        assert!(queue.enqueue_by_address(memory_of(4), Wait::No).unwrap_err().returned.is_none());
        drop(full);
        assert_eq!((queue.reclaim().unwrap().len(), machine.live("memory")), (0, 1));
    });
}

#[test]
fn lent_memory_outlives_the_handle_that_lent_it() {
    on_stand_in(|machine| {
        let mut queue = device_queue(2);
        queue.share().enqueue_by_address(memory_of(1), Wait::No).unwrap();
        queue.enqueue_by_address(memory_of(2), Wait::No).unwrap();
        assert_eq!(queue.dequeue(Wait::No).unwrap(), [1; 4]);
        // The consumer of an item that has left may still be reading it.
        let mut lender = queue.share();
        lender.enqueue_by_address(memory_of(3), Wait::No).unwrap();
        (0..2).for_each(|_| _ = queue.dequeue(Wait::No).unwrap());
        drop(lender);
        assert_eq!(machine.live("memory"), 3);
        drop(queue);
        machine.assert_clean();

        // Nothing tells when another library's queue is done with it.
        let (device, mut id) = (device(), 0);
        let wanted = QueueAttr { depth: 2, workMode: 1, ..Default::default() };
        assert_eq!(raw!(machine, halQueueInit(0)), 0);
        assert_eq!(raw!(machine, halQueueCreate(0, &wanted, &mut id)), 0);
        let adopt = || DeviceQueue::adopt(&device, id).unwrap();
        adopt().enqueue_by_address(memory_of(3), Wait::No).unwrap();
        assert_eq!(adopt().dequeue(Wait::No).unwrap(), [3; 4]);
        assert_eq!(raw!(machine, halQueueDestroy(0, id)), 0);
        let Report { live, misuses, .. } = machine.report();
        assert_eq!((live, misuses), (vec!["device".into(), "memory".into()], vec![]));
        machine.reset();
    });
}

#[test]
fn adopting_leaves_the_queue_and_checks_its_id() {
    on_stand_in(|_| {
        let (mut on_device, mut local) = (device_queue(1), local_queue(1));
        DeviceQueue::adopt(&device(), on_device.id()).unwrap().put(b"a", Wait::No).unwrap();
        LocalQueue::adopt(&device(), &group(), local.id()).unwrap().put(b"b", Wait::No).unwrap();
        assert_eq!(
            [on_device.take(Wait::No).unwrap(), local.take(Wait::No).unwrap()],
            [b"a", b"b"]
        );
        assert_matches!(DeviceQueue::adopt(&device(), local.id()), Err(Error::Invalid(_)));
        assert_matches!(
            LocalQueue::adopt(&device(), &group(), on_device.id()),
            Err(Error::Invalid(_))
        );
        assert_matches!(DeviceQueue::adopt(&device(), on_device.id() ^ 1), Err(Error::Closed));
    });
}

#[test]
fn only_a_queue_on_the_device_needs_a_process_there() {
    on_stand_in(|machine| {
        machine.set("device_process", 0);
        let message = DeviceQueue::create(&device(), &holding(1)).unwrap_err().to_string();
        assert!(message.contains("needs a device-side process"), "{message}");
        local_queue(1).put(b"item", Wait::No).unwrap();
    });
}

#[test]
fn a_driver_that_ignores_the_request_for_a_local_queue_is_found_out() {
    on_stand_in(|machine| {
        machine.set("no_local_queues", 1);
        assert_matches!(
            LocalQueue::create(&device(), &group(), &holding(1)),
            Err(Error::Unsupported(_))
        );
    });
}

#[test]
fn options_are_checked_and_obeyed() {
    on_stand_in(|_| {
        let create = |options| DeviceQueue::create(&device(), &options);
        let ageless = holding(1).max_age(Duration::from_micros(999));
        for options in [holding(0), holding(8192), QueueOptions::new(&"x".repeat(128)), ageless] {
            assert_matches!(create(options), Err(Error::Limit { .. }));
        }
        create(QueueOptions::new(&"x".repeat(127)).capacity(8191).pull()).unwrap();

        let mut queue = create(holding(2).overwrite()).unwrap();
        (1..6).for_each(|byte| queue.enqueue(&[byte], Wait::No).unwrap());
        queue.wait_for_room(Wait::No).unwrap();
        assert_eq!((queue.len().unwrap(), queue.dropped().unwrap()), (2, 3));
        assert_eq!(queue.dequeue(Wait::No).unwrap(), [4]);
        queue.clear().unwrap();
        assert!(queue.is_empty().unwrap());

        let mut queue = create(holding(1).max_age(Duration::from_millis(1))).unwrap();
        queue.enqueue(b"old", Wait::No).unwrap();
        assert_matches!(queue.wait_for_room(Wait::No), Err(Error::Full));
        thread::sleep(MOMENT);
        assert_matches!(queue.dequeue(Wait::No), Err(Error::Empty));
        assert_eq!(queue.dropped().unwrap(), 1);
    });
}

#[test]
fn an_item_that_is_overwritten_after_the_peek_never_yields_a_wrong_length() {
    on_stand_in(|machine| {
        let mut queue = DeviceQueue::create(&device(), &holding(1).overwrite()).unwrap();
        let mut producer = queue.share();
        machine.set("dwell_microseconds", 500);
        // The items get shorter, so that a stale length would pad one.
        thread::scope(|scope| {
            let producing = scope.spawn(move || {
                (1..200).rev().for_each(|len| producer.enqueue(&pattern(0, len), PATIENCE).unwrap())
            });
            while !producing.is_finished() {
                let mut item = Vec::new();
                match queue.dequeue_with_context(&mut item, &mut [], Wait::No) {
                    Ok(()) => assert_eq!(item, pattern(0, item.len())),
                    other => assert_matches!(other, Err(Error::Overtaken | Error::Empty)),
                }
            }
        });
    });
}

#[test]
fn an_adopted_handle_does_not_reach_the_next_queue_with_its_id() {
    on_stand_in(|_| {
        let first = device_queue(1);
        let mut adopted = DeviceQueue::adopt(&device(), first.id()).unwrap();
        drop(first);
        let second = device_queue(1);
        assert_eq!(second.id(), adopted.id());
        assert_matches!(adopted.enqueue(b"stray", Wait::No), Err(Error::Closed));
    });
}

#[test]
fn destruction_waits_for_a_call_that_is_under_way() {
    on_stand_in(|machine| {
        let queue = local_queue(1);
        let mut other = queue.share();
        machine.set("dwell_microseconds", 100_000);
        let destroy = || {
            eventually("the call has begun", || machine.count("halQueueEnQueue") == 1);
            drop(queue);
        };
        woken_by(destroy, || other.put(b"item", Wait::No)).unwrap();
    });
}

#[test]
fn a_local_queue_that_others_can_take_from_is_neither_peeked_nor_reset() {
    on_stand_in(|machine| {
        let mut queue = local_queue(3);
        (1..4).for_each(|len| queue.put(&pattern(0, len), Wait::No).unwrap());
        queue.grant(1, Access::Dequeue).unwrap();
        assert_matches!(queue.peek(Wait::No), Err(Error::Unsupported(_)));
        let mut channel = wharfage::QueChan::from(queue.share());
        assert_eq!(channel.peek(Wait::No).unwrap(), Some(1));
        assert_eq!(*channel.try_dequeue().unwrap().unwrap(), pattern(0, 1));
        assert_eq!(channel.peek(Wait::No).unwrap(), Some(2));
        assert!(channel.close().unwrap_err().to_string().contains("discarded"));
        queue.clear().unwrap();
        assert!(queue.is_empty().unwrap());
        assert_eq!(machine.count("halQueuePeekData") + machine.count("halQueueReset"), 0);
    });
}
