//! `QueChan` on NPU queues: where the shared behaviour tests get their ends, and what differs.

use std::assert_matches;

use wharfage::ascend::{
    Device, DeviceQueue, ExportedQueue, Group, ImportedQueue, LocalQueue, Mbuf,
};
use wharfage::queue::{Error, MAX_ITEM};
use wharfage::{QueChan, Wait};

use crate::stand_in::*;
use crate::support::*;

/// `N` for local queues of a real NPU, or `N:device` for queues on it.
const REAL_NPU: &str = "WHARFAGE_TEST_NPU";

/// An owner and another end.
fn ends(device: &Device, is_on_device: bool) -> (QueChan, QueChan) {
    let name = format!("test-{}-{:x}", std::process::id(), fastrand::u64(..));
    let options = wharfage::ascend::QueueOptions::new(&name).capacity(7);
    if is_on_device {
        let queue = DeviceQueue::create(device, &options).unwrap();
        let other = queue.share();
        (queue.into(), other.into())
    } else {
        let queue = LocalQueue::create(device, &Group::open().unwrap(), &options).unwrap();
        let other = queue.share();
        (queue.into(), other.into())
    }
}

#[track_caller]
pub fn on_each_queue(test: impl Fn(&dyn Fn() -> (QueChan, QueChan))) {
    let Ok(choice) = std::env::var(REAL_NPU) else {
        return on_stand_in(|_| [false, true].iter().for_each(|&it| test(&|| ends(&device(), it))));
    };
    let (id, is_on_device) =
        choice.strip_suffix(":device").map_or((&*choice, false), |it| (it, true));
    let id = id.parse().unwrap_or_else(|_| panic!("{REAL_NPU} must be N or N:device"));
    let device = Device::open(id).unwrap_or_else(|error| panic!("{REAL_NPU}={choice}: {error}"));
    test(&|| ends(&device, is_on_device));
}

fn next(queue: &mut QueChan) -> Vec<u8> {
    queue.try_dequeue().unwrap().unwrap().to_vec()
}

#[test]
fn a_peek_and_a_short_buffer_leave_the_item_to_other_handles() {
    on_each_queue(|open| {
        let (mut owner, mut other) = open();
        owner.enqueue(b"item").unwrap();
        assert_eq!(other.peek(Wait::No).unwrap(), Some(4));
        assert_matches!(
            other.dequeue_into(&mut [&mut [0]], None, Wait::No),
            Err(Error::ShortBuffer(4))
        );
        drop(other);
        assert_eq!(next(&mut owner), b"item");
    });
}

#[test]
fn a_context_is_padded_and_what_the_hal_lacks_is_unsupported() {
    on_each_queue(|open| {
        let (mut owner, mut other) = open();
        for context in [&b"context"[..], b""] {
            other.enqueue_vectored(&[b"item"], context, Wait::No).unwrap();
            let item = owner.try_dequeue().unwrap().unwrap();
            assert_eq!(item.context(), [context, &vec![0; 256 - context.len()]].concat());
        }
        assert_matches!(
            other.enqueue_vectored(&[b"a"], &[0; 257], Wait::No),
            Err(Error::Invalid(_))
        );
        assert_matches!(other.reserve(MAX_ITEM + 1, Wait::No), Err(Error::TooLarge(_)));
        assert_matches!(other.finish(Wait::No), Err(Error::Unsupported(_)));
        assert_matches!(other.submit(vec![1], Wait::No).unwrap_err().error, Error::Unsupported(_));
        assert_matches!(owner.depth(), Err(Error::Unsupported(_)));
        (0..7).for_each(|_| other.try_push(b"item").unwrap());
        assert_matches!(other.reserve(1, MOMENT), Err(Error::TimedOut));
    });
}

#[test]
fn empty_items_need_a_queue_of_mbufs() {
    on_stand_in(|_| {
        let (mut on_device, _) = ends(&device(), true);
        assert_matches!(on_device.enqueue(b""), Err(Error::Unsupported(_)));
        let (mut local, _) = ends(&device(), false);
        local.enqueue(b"").unwrap();
        let mut slot = local.reserve(9, Wait::No).unwrap();
        slot.truncate(0);
        slot.commit().unwrap();
        assert_eq!([next(&mut local), next(&mut local)], [b""; 2]);
    });
}

#[test]
fn a_chain_is_one_item_and_survives_a_failure_to_read_it() {
    on_stand_in(|machine| {
        let mut queue = local_queue(2);
        let mut chain = Mbuf::from_slice(&group(), b"ab").unwrap();
        chain.append(Mbuf::from_slice(&group(), b"cde").unwrap()).unwrap();
        queue.enqueue(Mbuf::from_slice(&group(), b"first").unwrap(), Wait::No).unwrap();
        queue.enqueue(chain, Wait::No).unwrap();
        let mut queue = QueChan::from(queue);
        machine.fail("halMbufChainGetMbuf", 0, 7);
        assert_eq!(queue.dequeue_batch(9, Wait::No, |_| ()).unwrap(), Some(1));
        assert_matches!(queue.try_dequeue(), Err(Error::Npu(_)));
        assert_eq!(queue.peek(Wait::No).unwrap(), Some(5));
        assert_eq!(next(&mut queue), b"abcde");
    });
}

#[test]
fn between_devices_it_goes_one_way_and_a_doubtful_send_is_unconfirmed() {
    on_stand_in(|machine| {
        let exported = ExportedQueue::create(&device(), &group(), 0, &holding(4)).unwrap();
        let imported = ImportedQueue::import(&device(), &group(), 0, "test", Wait::No).unwrap();
        let (mut receiver, mut sender) = (QueChan::from(exported), QueChan::from(imported));
        assert_matches!(receiver.enqueue(b"back"), Err(Error::Unsupported(_)));
        assert_matches!(sender.peek(Wait::No), Err(Error::Unsupported(_)));
        let send = || sender.enqueue(b"item").and(sender.flush(PATIENCE)).unwrap();
        assert_eq!(woken_by(send, || receiver.peek(PATIENCE)).unwrap(), Some(4));
        assert_eq!(next(&mut receiver), b"item");
        machine.fail("halQueueEnQueue", 0, 97);
        assert_matches!(sender.enqueue(b"doubt"), Err(Error::Unconfirmed(_)));
        machine.fail("halQueueEnQueueBuff", 0, 97);
        assert_matches!(ends(&device(), true).0.enqueue(b"doubt"), Err(Error::Unconfirmed(_)));
    });
}
