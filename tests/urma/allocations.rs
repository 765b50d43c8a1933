//! Posting and polling allocate nothing.

use std::sync::atomic::Ordering::Relaxed;

use wharfage::urma::*;

use crate::counting::ALLOCATIONS;
use crate::support::*;

#[test]
fn requests_allocate_nothing_once_their_handles_have_been_used() {
    alone(|| {
        let Pair { mut near, far, target, remote } = Pair::new(&Device::software());
        let local = near.segment.clone();
        let other = Segment::new(&far.context, 64, Access::ReadWrite).unwrap();
        let other = near.context.import_segment(&other.descriptor()).map(|it| (it, other)).unwrap();
        let pieces = [0, 16, 32].map(|at| Piece { local: at, remote: at, len: 8 });
        let mut round = || {
            let buffer = near.pool.take().unwrap();
            near.jetty.post(Request::write(&target, b"x", &other.0, 0).unsignalled()).unwrap();
            near.jetty.post(Request::read(&target, local.range(0..64), &remote, 0)).unwrap();
            near.jetty.post(Request::write(&target, buffer, &remote, 0)).unwrap();
            near.jetty.post(Request::fetch_add(&target, &remote, 0, 1_u64)).unwrap();
            near.jetty.post_batch(Batch::write(&target, &local, &remote, &pieces)).unwrap();
            (0..4).for_each(|_| near.sent().check().unwrap());
        };
        (0..10).for_each(|_| round());
        // The device's service thread may still be tidying up after the imports.
        let is_free = |_| {
            let before = ALLOCATIONS.load(Relaxed);
            (0..2000).for_each(|_| round());
            ALLOCATIONS.load(Relaxed) == before
        };
        assert!((0..5).any(is_free));
    });
}
