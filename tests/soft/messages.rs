//! Floods of SENDs, which leave the paths that single ones take.

use wharfage::urma::*;

use crate::support::*;

/// The queue remembers the way of its last request, and must check the next no less for that.
#[test]
fn a_request_like_the_last_is_checked_and_ordered_like_any() {
    on_each_transport(|_| {
        let Pair { mut near, mut far, target, remote } = Pair::new(&Device::software());
        let descriptor = far.jetty.descriptor();
        let wrong = descriptor.with_token(Token(!descriptor.token().0));
        let wrong = near.context.import_jetty(&wrong).unwrap();
        (0..4).for_each(|tag| far.post_recv(tag));
        let targets = [&target, &target, &wrong, &wrong, &target, &target];
        targets.iter().for_each(|to| near.jetty.post(Request::send(to, b"")).unwrap());
        let succeeded = targets.map(|_| near.sent().status == Status::SUCCESS);
        assert_eq!(succeeded, [true, true, false, false, true, true]);

        // A message waits at one peer. Plain WRITEs to another pass it, and a strong one does not.
        let mut other = End::new(&Device::software());
        let slow = near.context.import_jetty(&other.jetty.descriptor()).unwrap();
        near.jetty.post(Request::send(&slow, b"")).unwrap();
        let write = |at| Request::write(&target, b"x", &remote, at);
        for request in [write(0), write(1), write(2).order(Order::Strong)] {
            near.jetty.post(request).unwrap();
        }
        eventually("the plain ones land", || far.bytes(0, 2) == b"xx");
        std::thread::sleep(MOMENT);
        assert_eq!(far.bytes(2, 1), [0]);
        other.post_recv(0);
        (0..4).for_each(|_| near.sent().check().unwrap());
        assert_eq!(far.bytes(2, 1), b"x");
    });
}

/// A receiver that keeps up with a long run no longer has its sender check whether it sleeps.
#[test]
fn a_receiver_that_sleeps_after_a_flood_misses_nothing() {
    const FLOOD: u64 = 1500;
    on_each_transport(|_| {
        let Pair { mut near, mut far, target, .. } = Pair::new(&Device::software());
        let send = |near: &mut End, number| {
            near.jetty.post(Request::send(&target, b"").immediate(number)).unwrap();
        };
        for _ in 0..3 {
            for numbers in (0..FLOOD).step_by(100).map(|first| first..first + 100) {
                numbers.clone().for_each(|_| far.jetty.post_recv(0, Buffers::None).unwrap());
                numbers.clone().for_each(|number| send(&mut near, number));
                numbers.clone().for_each(|it| assert_eq!(far.received().immediate, Some(it)));
                numbers.for_each(|_| near.sent().check().unwrap());
            }
            far.jetty.post_recv(0, Buffers::None).unwrap();
            assert_eq!(woken_by(|| send(&mut near, 7), || far.received()).immediate, Some(7));
            near.sent().check().unwrap();
        }
    });
}
