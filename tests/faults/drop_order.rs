//! Handles go in any order, with work in flight.

use std::any::Any;

use wharfage::urma::*;

use crate::support::*;

/// A shared receive queue, and two jetties on it that are bound to each other and busy.
fn shared_and_bound_handles(
    context: &Context,
    local: &Segment,
    remote: &RemoteSegment,
) -> Vec<Box<dyn Any + Send>> {
    let (jfce, mut config) = (Jfce::new(context).unwrap(), QueueOptions::new(context));
    (config.mode, config.send_depth, config.receive_depth) = (Mode::Connection, 4, 4);
    let mut shared = SharedJfr::new(Jfr::new(Jfc::new(&jfce, 4).unwrap(), &config).unwrap());
    shared.post(0, BufferPool::new(context, 1, 64).unwrap().take().unwrap()).unwrap();
    let mut jetties = [(); 2].map(|()| shared.jetty(&jfce, &config).unwrap());
    let targets = [1, 0].map(|other| context.import_jetty(&jetties[other].descriptor()).unwrap());
    let pieces: Vec<_> =
        (0..20).map(|at| Piece { local: at * 16, remote: at * 8, len: 8 }).collect();
    for (jetty, target) in jetties.iter_mut().zip(&targets) {
        jetty.bind(target).unwrap();
        // Only one of the two finds a receive.
        jetty.post(Request::send(target, b"")).unwrap();
        jetty.post(Request::fetch_add(target, remote, 0, 1_u64)).unwrap();
        jetty.post_batch(Batch::read(target, local, remote, &pieces)).unwrap();
    }
    let ([one, other], [to_other, to_one]) = (jetties, targets);
    vec![Box::new(shared), Box::new(one), Box::new(other), Box::new(to_other), Box::new(to_one)]
}

/// Every handle of two ends that are in the middle of sending, writing and reading.
fn busy_handles(device: &Device, seed: u64) -> Vec<Box<dyn Any + Send>> {
    let Pair { mut near, mut far, target, remote } = Pair::new(device);
    let (local, lone) = (near.segment.clone(), BufferPool::new(&near.context, 1, 64).unwrap());
    far.post_recv(0);
    far.jetty.arm().unwrap();
    near.jetty.arm().unwrap();
    if seed.is_multiple_of(2) {
        // From here on the software device has its mappings, and transfers at once.
        let first = near.complete(Request::write(&target, b"", &remote, 0).immediate(0));
        assert_eq!(first.status, Status::SUCCESS);
    }
    near.post_recv(0);
    far.post_recv(0);
    let mut chain = vec![
        Request::write(&target, near.buffer(0, 900), &remote, 0).unsignalled(),
        Request::read(&target, lone.take().unwrap(), &remote, 0),
        Request::read(&target, local.range(0..900), &remote, 0).order(Order::Any),
        Request::send(&target, near.buffer(0, 900)),
        Request::write(&target, local.range(0..900), &remote, 0).immediate(0),
        // No receive is left for this one.
        Request::send(&target, local.range(0..900)),
        Request::write(&target, near.buffer(0, 900), &remote, 0).order(Order::Strong),
    ];
    near.jetty.post_all(&mut chain).unwrap();
    drop(chain);
    let mut handles = shared_and_bound_handles(&near.context, &local, &remote);
    handles.extend([Box::new(target) as _, Box::new(remote) as _]);
    for End { context, jetty, pool, segment } in [near, far] {
        handles.push(Box::new(jetty.send_jfc().jfce().clone()));
        handles.push(Box::new(pool.take()));
        handles.extend([Box::new(context) as _, Box::new(jetty) as _]);
        handles.extend([Box::new(pool) as _, Box::new(segment) as _]);
    }
    fastrand::Rng::with_seed(seed).shuffle(&mut handles);
    handles
}

#[test]
fn on_the_software_device() {
    let ledger = Ledger::over(&Device::software());
    for seed in 0..100 {
        drop(busy_handles(&ledger.device, seed));
        ledger.assert_clean();
    }
}

#[test]
fn on_an_awkward_device_that_lands_requests_during_the_teardown() {
    for seed in 0..100 {
        let awkward = Awkward::new(seed);
        let ledger = Ledger::over(&awkward.device);
        awkward.pause(seed % 4 == 1);
        let handles = busy_handles(&ledger.device, seed);
        awkward.fail_one_in(seed as u32 % 3 * 2);
        drop(handles);
        ledger.assert_clean();
    }
}

#[test]
fn a_bound_jetty_that_cannot_be_stopped_is_unbound_and_deleted_with_its_requests() {
    for seed in 0..20 {
        let awkward = Awkward::new(seed);
        let ledger = Ledger::over(&awkward.device);
        let pair = Pair::new(&ledger.device);
        awkward.pause(true);
        let handles =
            shared_and_bound_handles(&pair.near.context, &pair.near.segment, &pair.remote);
        ledger.fail("urma_modify_jetty", 0);
        drop(handles);
        assert!(ledger.has_failed());
        drop(pair);
        ledger.assert_clean();
    }
}

#[test]
fn from_several_threads_at_once() {
    on_each_device(|device| {
        for seed in 0..30 {
            let mut handles = busy_handles(device, seed);
            std::thread::scope(|scope| {
                for _ in 0..3 {
                    let share = handles.split_off(handles.len() / 2);
                    scope.spawn(move || drop(share));
                }
                drop(handles);
            });
        }
    });
}

#[test]
fn nothing_of_the_kernel_is_left() {
    alone(|| {
        let before = Resources::now();
        on_each_device(|device| (0..20).for_each(|seed| drop(busy_handles(device, seed))));
        before.assert_restored();
    });
}

#[test]
fn a_forgotten_queue_keeps_all_that_its_requests_name() {
    alone(|| {
        let awkward = Awkward::new(0);
        let Pair { mut near, far, target, remote } = Pair::new(&awkward.device);
        awkward.pause(true);
        near.jetty.post(Request::write(&target, near.buffer(1, 64), &remote, 0)).unwrap();
        std::mem::forget(near.jetty);
        drop((near.context, near.pool, near.segment, target, remote));
        awkward.pause(false);
        eventually("the write lands", || far.bytes(0, 64) == pattern(1, 64));
    });
}
