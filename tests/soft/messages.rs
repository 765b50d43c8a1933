//! Floods of SENDs, which leave the paths that single ones take.

use wharfage::urma::*;

use crate::support::*;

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
                numbers.clone().for_each(|_| far.jetty.post_receive(0, Buffers::None).unwrap());
                numbers.clone().for_each(|number| send(&mut near, number));
                numbers.clone().for_each(|it| assert_eq!(far.received().immediate, Some(it)));
                numbers.for_each(|_| near.sent().check().unwrap());
            }
            far.jetty.post_receive(0, Buffers::None).unwrap();
            assert_eq!(woken_by(|| send(&mut near, 7), || far.received()).immediate, Some(7));
            near.sent().check().unwrap();
        }
    });
}
