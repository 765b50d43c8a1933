//! Each kind of memory: what peers can do to it, and what they cannot.

use std::assert_matches;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use wharfage::urma::*;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// `Segment::new`.
    Library,
    /// `Region::new`.
    Reusable,
    /// The middle of a `Vec`, at an odd address.
    Users,
    Unpinned,
}

/// A segment, and if it can outlive that, all of the allocation that it is in.
pub struct Exposed {
    pub segment: Segment,
    whole: Option<Region>,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Library, Self::Reusable, Self::Users, Self::Unpinned];
    const MARGIN: usize = 131;

    /// A segment of `size` bytes, none of which is as it was allocated.
    pub fn register(
        self,
        context: &Context,
        size: usize,
        config: impl Into<SegmentOptions>,
    ) -> Exposed {
        let config = config.into();
        let (segment, whole) = match self {
            Self::Library => (Segment::new(context, size, config), None),
            Self::Reusable => {
                let region = Region::new(size).unwrap();
                (Segment::register(context, &region, config), Some(region))
            }
            Self::Users | Self::Unpinned => {
                let whole = Region::owning(vec![0xaa_u8; size + 2 * Self::MARGIN]);
                let start = whole.as_ptr().wrapping_add(Self::MARGIN);
                // SAFETY: the range is inside `whole`, which gives no references.
                let middle =
                    unsafe { Region::foreign(start, size, CpuAccess::ReadWrite, whole.clone()) };
                let config = if self == Self::Users { config } else { config.unpinned() };
                (Segment::register(context, &middle, config), Some(whole))
            }
        };
        let segment = segment.unwrap();
        segment.write(0, &pattern(99, size)).unwrap();
        Exposed { segment, whole }
    }
}

fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.size()];
    region.read(0, &mut bytes).unwrap();
    bytes
}

impl Exposed {
    fn snapshot(&self) -> Vec<u8> {
        self.whole
            .as_ref()
            .map_or_else(|| bytes_of(&self.segment, 0, self.segment.size()), contents)
    }
}

#[derive(Clone, Copy, Debug)]
enum Attempt {
    Write,
    WriteWithImmediate,
    Read,
    Add,
    Swap,
}

use Attempt::*;
const EVERY_ATTEMPT: &[Attempt] = &[Write, WriteWithImmediate, Read, Add, Swap];

/// Each attempt on the word at `offset` fails, changes no local byte and uses no receive.
#[track_caller]
fn assert_denied(pair: &mut Pair, remote: &RemoteSegment, offset: usize, attempts: &[Attempt]) {
    let Pair { near, far, target, .. } = pair;
    if far.pool.available() == End::BUFFERS {
        far.post_recv(0);
    }
    for attempt in attempts {
        let buffer = near.buffer(1, 8);
        let failed = near.complete(match attempt {
            Write => Request::write(target, buffer, remote, offset),
            WriteWithImmediate => Request::write(target, buffer, remote, offset).immediate(1),
            Read => Request::read(target, buffer, remote, offset),
            Add => Request::fetch_add(target, remote, offset, 1_u64),
            Swap => Request::compare_swap(target, remote, offset, 0, 1_u64),
        });
        let outcome = (failed.status, failed.len, failed.previous);
        assert_eq!(outcome, (Status::REMOTE_ACCESS, 0, None), "{attempt:?}");
        assert!(failed.buffers.iter().all(|buffer| buffer[..] == pattern(1, 8)), "{attempt:?}");
    }
    assert_matches!(far.jetty.poll(), Ok(None));
    near.complete(Request::write(target, b"", &pair.remote, 0)).check().unwrap();
}

fn on_each_kind(test: impl Fn(&mut Pair, Kind)) {
    everywhere(|device| {
        let mut pair = Pair::new(device);
        for kind in Kind::ALL {
            eprintln!("{kind:?} memory");
            test(&mut pair, kind);
        }
    });
}

fn first_word(segment: &Segment) -> usize {
    segment.as_ptr().align_offset(8)
}

#[test]
fn a_wrong_token_touches_nothing() {
    on_each_kind(|pair, kind| {
        let exposed = kind.register(&pair.far.context, 64, Access::Atomic);
        let (descriptor, before) = (exposed.segment.descriptor(), exposed.snapshot());
        let wrong = descriptor.with_token(Token(!descriptor.token().0));
        // One that has been let in must not open the way for the other.
        let right = pair.near.context.import_segment(&descriptor).unwrap();
        pair.near.complete(Request::write(&pair.target, b"", &right, 0)).check().unwrap();
        let remote = pair.near.context.import_segment(&wrong).unwrap();
        assert_denied(pair, &remote, first_word(&exposed.segment), EVERY_ATTEMPT);
        assert!(exposed.snapshot() == before);
    });
}

#[test]
fn a_missing_right_touches_nothing() {
    on_each_kind(|pair, kind| {
        let cases = [
            (Access::Local, EVERY_ATTEMPT),
            (Access::Read, &[Write, WriteWithImmediate, Add, Swap]),
            (Access::ReadWrite, &[Add, Swap]),
        ];
        for (access, attempts) in cases {
            let exposed = kind.register(&pair.far.context, 64, access);
            let before = exposed.snapshot();
            let remote = pair.near.context.import_segment(&exposed.segment.descriptor()).unwrap();
            if access != Access::Local {
                let read = Request::read(&pair.target, pair.near.buffer(1, 64), &remote, 0);
                assert_eq!(
                    pair.near.complete(read).into_result().unwrap().buffers[0][..],
                    pattern(99, 64)
                );
            }
            assert_denied(pair, &remote, first_word(&exposed.segment), attempts);
            assert!(exposed.snapshot() == before);
        }
    });
}

#[test]
fn a_range_beyond_the_segment_touches_nothing_whatever_the_descriptor_says() {
    on_each_kind(|pair, kind| {
        let exposed = kind.register(&pair.far.context, 68, Access::Atomic);
        let (mut bytes, before) = (exposed.segment.descriptor().to_bytes(), exposed.snapshot());
        bytes[40..48].copy_from_slice(&(1u64 << 30).to_le_bytes());
        let longer = SegmentDescriptor::from_bytes(&bytes).unwrap();
        let remote = pair.near.context.import_segment(&longer).unwrap();
        pair.near.complete(Request::write(&pair.target, b"", &remote, 68)).check().unwrap();
        let first = first_word(&exposed.segment);
        let across_the_end = first + (68 - first) / 8 * 8;
        for offset in [across_the_end, across_the_end + 8, first + (1 << 29)] {
            assert_denied(pair, &remote, offset, EVERY_ATTEMPT);
        }
        assert!(exposed.snapshot() == before);
    });
}

#[test]
fn an_unregistered_segment_is_out_of_reach_even_once_another_has_its_place() {
    on_each_kind(|pair, kind| {
        let Exposed { segment, whole } = kind.register(&pair.far.context, 64, Access::Atomic);
        let (descriptor, word) = (segment.descriptor(), first_word(&segment));
        let early = pair.near.context.import_segment(&descriptor).unwrap();
        pair.near.complete(Request::write(&pair.target, b"x", &early, 0)).check().unwrap();
        segment.close().unwrap();

        let config =
            SegmentOptions::from(Access::Atomic).token(TokenPolicy::Chosen(descriptor.token()));
        let successor = match whole {
            Some(whole) => {
                let segment = Segment::register(&pair.far.context, &whole, config).unwrap();
                Exposed { segment, whole: Some(whole) }
            }
            None => kind.register(&pair.far.context, 64, config),
        };
        let (before, late) = (successor.snapshot(), pair.near.context.import_segment(&descriptor));
        for remote in [early, late.unwrap()] {
            assert_denied(pair, &remote, word, EVERY_ATTEMPT);
        }
        assert!(successor.snapshot() == before);
    });
}

#[test]
fn large_and_odd_sizes_arrive_whole_between_any_kinds_and_touch_nothing_beside() {
    const SIZE: usize = (5 << 20) + 77;
    on_each_transport(|_| {
        let Pair { mut near, far, target, .. } = Pair::new(&Device::preferred().unwrap());
        for (index, kind) in Kind::ALL.into_iter().enumerate() {
            let local = Kind::ALL[3 - index].register(&near.context, SIZE, Access::Local).segment;
            let exposed = kind.register(&far.context, SIZE, Access::ReadWrite);
            let remote = near.context.import_segment(&exposed.segment.descriptor()).unwrap();
            let mut expected = exposed.snapshot();
            let margin = (expected.len() - SIZE) / 2;
            for len in [1, 7, 9, 4095, 9217, 65_535, 65_537, (1 << 20) + 1, SIZE] {
                let (bytes, at) = (pattern(len as u64, len), (SIZE - len) / 3);
                local.write(SIZE - len, &bytes).unwrap();
                let write = Request::write(&target, local.range(SIZE - len..SIZE), &remote, at);
                assert_eq!(near.complete(write).into_result().unwrap().len, len);
                expected[margin + at..][..len].copy_from_slice(&bytes);

                local.write(0, &vec![0; len]).unwrap();
                let read = Request::read(&target, local.range(0..len), &remote, at);
                assert_eq!(near.complete(read).into_result().unwrap().len, len);
                assert!(bytes_of(&local, 0, len) == bytes, "{len} bytes of {kind:?} memory");
                assert!(len < 65_537 || exposed.snapshot() == expected, "{len}, {kind:?}");
            }
        }
    });
}

#[test]
fn once_closing_has_returned_no_write_lands_and_the_owner_comes_back() {
    const LEN: usize = 256 << 10;
    on_each_transport(|_| {
        let Pair { mut near, far, target, .. } = Pair::new(&Device::preferred().unwrap());
        let local = Kind::Library.register(&near.context, LEN, Access::Local).segment;
        for _ in 0..10 {
            let region = Region::owning(vec![0_u8; LEN]);
            let segment = Segment::register(&far.context, &region, Access::ReadWrite).unwrap();
            let remote = near.context.import_segment(&segment.descriptor()).unwrap();
            let region = region.into_owner::<Vec<u8>>().expect_err("it is registered");
            let has_landed = AtomicBool::new(false);
            let bytes = std::thread::scope(|scope| {
                scope.spawn(|| {
                    let write = || Request::write(&target, local.range(0..LEN), &remote, 0);
                    while near.complete(write()).check().is_ok() {
                        has_landed.store(true, Relaxed);
                    }
                });
                eventually("a write lands", || has_landed.load(Relaxed));
                // A writer that the scheduler holds up for a second makes it fail, as it must.
                segment.close().ok()?;
                let mut bytes = region.into_owner::<Vec<u8>>().unwrap();
                bytes.fill(0);
                Some(bytes)
            });
            assert!(bytes.is_none_or(|bytes| bytes == [0; LEN]));
        }
    });
}

#[test]
fn one_allocation_is_registered_on_several_contexts() {
    everywhere(|device| {
        let mut pairs = [Pair::new(device), Pair::new(device)];
        for region in [Region::new(64).unwrap(), Region::owning(vec![0_f32; 16])] {
            let imports = pairs.each_ref().map(|pair| {
                let segment =
                    Segment::register(&pair.far.context, &region, Access::ReadWrite).unwrap();
                (pair.near.context.import_segment(&segment.descriptor()).unwrap(), segment)
            });
            let ([writer, reader], [(to, written), (from, _read)]) = (&mut pairs, imports);
            writer.near.complete(Request::write(&writer.target, b"both", &to, 4)).check().unwrap();
            written.close().unwrap();
            let read = Request::read(&reader.target, reader.near.buffer(0, 4), &from, 4);
            assert_eq!(&reader.near.complete(read).into_result().unwrap().buffers[0][..], b"both");
            assert_eq!(&contents(&region)[4..8], b"both");
        }
    });
}

#[test]
fn memory_that_cannot_be_unregistered_is_never_freed_or_handed_back() {
    alone(|| {
        let (ledger, owner) = (Ledger::over(&Device::software()), Arc::new(()));
        let bytes = Vec::leak(vec![0_u8; 64]).as_mut_ptr();
        // SAFETY: the bytes are never freed, and not otherwise used.
        let region = unsafe { Region::foreign(bytes, 64, CpuAccess::ReadWrite, owner.clone()) };
        let segment = Segment::register(&ledger.open(), &region, Access::ReadWrite).unwrap();
        ledger.fail("urma_unregister_seg", 0);
        assert_matches!(segment.close(), Err(Error::Call { .. }));
        drop(region.into_owner::<Arc<()>>().unwrap_err());
        assert_eq!(Arc::strong_count(&owner), 2);
    });
}

#[test]
fn a_dropped_segment_lasts_exactly_as_long_as_the_requests_that_name_it() {
    let awkward = Awkward::new(0);
    let Pair { near, far: _far, target, remote } = Pair::new(&awkward.device);
    let second = jetty_with(&near.context, |_| {});
    let mut jetties = [near.jetty, second];
    let register = || {
        let region = Region::owning(vec![0_u8; 8]);
        (Segment::register(&near.context, &region, Access::Local).unwrap(), region)
    };
    for order in [[0, 1], [1, 0]] {
        let ((first, done), (last, busy)) = (register(), register());
        jetties[0].post(Request::write(&target, first.range(0..8), &remote, 0)).unwrap();
        jetties[0].wait(PATIENCE).unwrap().check().unwrap();
        awkward.pause(true);
        jetties[0].post(Request::write(&target, last.range(0..8), &remote, 0)).unwrap();
        jetties[1].post(Request::write(&target, &[last.range(0..8)][..], &remote, 0)).unwrap();
        drop((first, last));
        done.into_owner::<Vec<u8>>().unwrap();
        awkward.pause(false);
        jetties[order[0]].wait(PATIENCE).unwrap().check().unwrap();
        let busy = busy.into_owner::<Vec<u8>>().expect_err("the other queue still names it");
        jetties[order[1]].wait(PATIENCE).unwrap().check().unwrap();
        let busy = busy.into_owner::<Box<[u8]>>().expect_err("that is not its type");
        busy.into_owner::<Vec<u8>>().unwrap();
    }
}

#[test]
fn buffers_can_be_cut_from_memory_that_nothing_else_uses() {
    everywhere(|device| {
        let Pair { mut near, mut far, target, .. } = Pair::new(device);
        let region = Region::owning(vec![0_u8; 128 + 100]);
        assert_matches!(BufferPool::over(&far.context, region.clone(), 100), Err(Error::InUse));
        far.pool = BufferPool::over(&far.context, region, 100).unwrap();
        assert_eq!(far.pool.available(), 2);
        for seed in 0..2 {
            far.post_recv(0);
            near.complete(Request::send(&target, near.buffer(seed, 100))).check().unwrap();
        }
        let received = [far.received(), far.received()].map(|it| it.buffers[0].to_vec());
        assert_eq!(received, [pattern(0, 100), pattern(1, 100)]);
    });
}

/// To the processor, a GPU's memory is an address range that it may not touch.
#[test]
fn memory_that_the_processor_cannot_reach_is_refused_and_never_touched() {
    let context = Device::software().open().unwrap();
    for (rights, cpu) in [(ProtFlags::empty(), CpuAccess::None), (ProtFlags::READ, CpuAccess::Read)]
    {
        // SAFETY: the kernel chooses the address, and the page is unmapped after the region ends.
        unsafe {
            let page =
                mmap_anonymous(std::ptr::null_mut(), 4096, rights, MapFlags::PRIVATE).unwrap();
            let region = Region::foreign(page.cast(), 4096, cpu, ());
            assert_matches!(region.write(0, &[1]), Err(Error::Invalid(_)));
            assert_eq!(region.read(0, &mut [1]).is_ok(), cpu == CpuAccess::Read);
            for config in [Access::Read.into(), SegmentOptions::from(Access::Read).unpinned()] {
                match Segment::register(&context, &region, config) {
                    Ok(segment) => assert!(cpu == CpuAccess::Read && segment.atomic(0).is_err()),
                    Err(error) => {
                        assert!(cpu == CpuAccess::None && error.to_string().contains("GPU"))
                    }
                }
            }
            assert!(Segment::register(&context, &region, Access::ReadWrite).is_err());
            assert_matches!(BufferPool::over(&context, region, 64), Err(Error::Invalid(_)));
            munmap(page, 4096).unwrap();
        }
    }
}

#[test]
fn more_huge_pages_than_there_are_is_an_error_that_names_the_setting() {
    let message = Region::huge(1 << 46).unwrap_err().to_string();
    assert!(message.contains("vm.nr_hugepages"), "{message}");
}

#[test]
#[ignore = "needs a free huge page: vm.nr_hugepages"]
fn huge_pages_are_reached_like_any_memory() {
    on_each_transport(|_| {
        let Pair { mut near, far, target, .. } = Pair::new(&Device::preferred().unwrap());
        let segment =
            Segment::register(&far.context, &Region::huge(1).unwrap(), Access::ReadWrite).unwrap();
        let remote = near.context.import_segment(&segment.descriptor()).unwrap();
        near.complete(Request::write(&target, b"huge", &remote, (2 << 20) - 4)).check().unwrap();
        assert_eq!(bytes_of(&segment, segment.size() - 4, 4), b"huge");
    });
}

#[test]
fn a_segment_takes_a_chosen_token_id_and_needs_no_token_if_told_so() {
    everywhere(|device| {
        let mut pair = Pair::new(device);
        let id = TokenId::new(&pair.far.context).unwrap();
        let config = SegmentOptions::from(Access::ReadWrite).token_id(&id);
        assert_matches!(
            Segment::new(&pair.near.context, 8, config.clone()),
            Err(Error::Invalid(_))
        );
        let segment =
            Segment::new(&pair.far.context, 4096, config.token(TokenPolicy::Unchecked)).unwrap();
        assert_eq!(segment.descriptor().token_id(), id.number());
        assert_matches!(id.close(), Err(Error::InUse));

        pair.far.jetty = jetty_with(&pair.far.context, |it| it.token = TokenPolicy::Unchecked);
        pair.far.post_recv(0);
        let (context, any) = (&pair.near.context, Token(12_345));
        let target = context.import_jetty(&pair.far.jetty.descriptor().with_token(any)).unwrap();
        let remote = context.import_segment(&segment.descriptor().with_token(any)).unwrap();
        pair.near
            .complete(Request::write(&target, b"open", &remote, 0).immediate(0))
            .check()
            .unwrap();
        assert_eq!(bytes_of(&segment, 0, 4), b"open");
    });
}
