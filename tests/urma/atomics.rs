//! Compare-and-swap and fetch-and-add.

use std::assert_matches;
use std::sync::atomic::Ordering::{Acquire, Release};

use wharfage::urma::*;

use crate::memory::Kind;
use crate::support::*;

#[test]
fn atomics_change_one_word_of_either_width_and_report_what_it_held() {
    everywhere(|device| {
        let Pair { mut near, far, target, .. } = Pair::new(device);
        for kind in Kind::ALL {
            let segment = kind.register(&far.context, 64, Access::Atomic).segment;
            let remote = near.context.import_segment(&segment.descriptor()).unwrap();
            let at = 8 + segment.as_ptr().align_offset(8);
            let (word, before) = (segment.atomic(at).unwrap(), bytes_of(&segment, 0, 64));
            word.store(u64::MAX - 1, Release);
            let mut apply = |request, operation, len| {
                let done = near.complete(request).into_result().unwrap();
                assert_eq!((done.operation, done.len), (operation, len));
                (done.previous.unwrap(), word.load(Acquire))
            };
            let (add, swap) = (Operation::FetchAdd, Operation::CompareSwap);
            let (t, r, big) = (&target, &remote, 7_u64 << 32 | 0xffff_ffff);
            assert_eq!(apply(Request::fetch_add(t, r, at, 5_u64), add, 8), (u64::MAX - 1, 3));
            assert_eq!(apply(Request::compare_swap(t, r, at, 3 | 1 << 40, big), swap, 8), (3, 3));
            assert_eq!(apply(Request::compare_swap(t, r, at, 3, big), swap, 8), (3, big));
            let wrapped = apply(Request::fetch_add(t, r, at, 2_u32), add, 4);
            assert_eq!(wrapped, (0xffff_ffff, 7 << 32 | 1));
            let high_half = apply(Request::compare_swap(t, r, at + 4, 7_u32, 9), swap, 4);
            assert_eq!(high_half, (7, 9 << 32 | 1));
            let after = bytes_of(&segment, 0, 64);
            assert_eq!((&after[..at], &after[at + 8..]), (&before[..at], &before[at + 8..]));
        }
    });
}

#[test]
fn racing_adders_each_get_their_own_values() {
    const EACH: u64 = 304;
    everywhere(|device| {
        let owner = End::new(device);
        let (jetty, segment) = (owner.jetty.descriptor(), owner.segment.descriptor());
        let add = || {
            let mut end = End::new(device);
            let target = end.context.import_jetty(&jetty).unwrap();
            let remote = end.context.import_segment(&segment).unwrap();
            let mut seen = Vec::new();
            for _ in 0..EACH / 8 {
                let mut chain =
                    (0..8).map(|_| Request::fetch_add(&target, &remote, 0, 1_u64)).collect();
                end.jetty.post_all(&mut chain).unwrap();
                seen.extend((0..8).map(|_| end.sent().previous.unwrap()));
            }
            seen
        };
        let mut seen = std::thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(add)).map(|thread| thread.join().unwrap()).concat()
        });
        seen.sort_unstable();
        assert!(seen.into_iter().eq(0..3 * EACH));
    });
}

#[test]
fn atomics_that_make_no_sense_are_refused() {
    let Pair { mut near, target, remote, far: _far } = Pair::new(&Device::preferred().unwrap());
    let mut refusal = |request| near.jetty.post(request).unwrap_err().error;
    assert_matches!(refusal(Request::fetch_add(&target, &remote, 4, 1_u64)), Error::Invalid(_));
    assert_matches!(
        refusal(Request::compare_swap(&target, &remote, 2, 0_u32, 1)),
        Error::Invalid(_)
    );
    assert_matches!(
        refusal(Request::fetch_add(&target, &remote, End::SEGMENT, 1_u32)),
        Error::Limit { .. }
    );
    let with_immediate = Request::fetch_add(&target, &remote, 0, 1_u64).immediate(1);
    assert_matches!(refusal(with_immediate), Error::Invalid(_));
}
