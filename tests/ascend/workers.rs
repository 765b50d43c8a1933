//! Granting groups and queues to other processes.

use std::assert_matches;

use wharfage::Wait;
use wharfage::ascend::*;

use crate::queues::Bytes;
use crate::stand_in::*;
use crate::support::*;

fn pid_of(peer: &Peer) -> u32 {
    peer.pid().as_raw_pid() as u32
}

#[test]
fn a_worker_joins_the_group_and_has_only_the_access_that_it_was_granted() {
    on_stand_in(|_| {
        let mut worker = Peer::spawn(|line| {
            let group = Group::attach(&line.receive_text(), PATIENCE).unwrap();
            let id = line.receive_text().parse().unwrap();
            assert_matches!(
                LocalQueue::attach(&device(), &group, id, MOMENT),
                Err(Error::TimedOut)
            );
            line.nudge();
            let mut queue = LocalQueue::attach(&device(), &group, id, PATIENCE).unwrap();
            (0..100).for_each(|seed| queue.put(&pattern(seed, 999), PATIENCE.into()).unwrap());
            assert_matches!(queue.dequeue(Wait::No), Err(Error::Call { code: 46, .. }));
            assert_matches!(queue.clear(), Err(Error::Call { code: 46, .. }));
            line.nudge();
            line.recv();
            assert_matches!(queue.put(b"late", Wait::No), Err(Error::Closed));
        });
        let mut queue = local_queue(4);
        worker.line.send(group().name().as_bytes());
        group().grant(pid_of(&worker)).unwrap();
        worker.line.send(queue.id().to_string().as_bytes());
        worker.line.recv();
        queue.grant(pid_of(&worker), Access::Enqueue).unwrap();
        (0..100).for_each(|seed| assert_eq!(*queue.dequeue(PATIENCE).unwrap(), pattern(seed, 999)));
        worker.line.recv();
        drop(queue);
        worker.line.nudge();
        worker.finish();
    });
}

#[test]
fn consumers_in_two_processes_never_cut_each_others_items() {
    const ITEMS: usize = 120;
    let item = |len: usize| pattern(len as u64, len);
    let consume = move |queue: &mut DeviceQueue| {
        for _ in 0..ITEMS / 2 {
            let taken = queue.dequeue(PATIENCE).unwrap();
            assert_eq!(taken, item(taken.len()));
        }
    };
    on_stand_in(|machine| {
        let mut worker = Peer::spawn(|line| {
            let id = line.receive_text().parse().unwrap();
            let mut queue = DeviceQueue::attach(&device(), id, PATIENCE).unwrap();
            line.nudge();
            consume(&mut queue);
        });
        let mut queue = DeviceQueue::create(&device(), &holding(ITEMS)).unwrap();
        (1..=ITEMS).for_each(|len| queue.enqueue(&item(len), Wait::No).unwrap());
        machine.set("dwell_microseconds", 300);
        queue.grant(pid_of(&worker), Access::Dequeue).unwrap();
        worker.line.send(queue.id().to_string().as_bytes());
        worker.line.recv();
        consume(&mut queue);
        worker.finish();
    });
}
