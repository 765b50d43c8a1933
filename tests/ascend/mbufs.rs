//! Groups, blocks and mbufs.

use std::assert_matches;

use wharfage::Wait;
use wharfage::ascend::*;
use wharfage::sys::ascend::GroupShareAttr;

use crate::raw;
use crate::stand_in::*;
use crate::support::*;

#[test]
fn a_process_has_one_group_however_it_asks() {
    on_stand_in(|machine| {
        assert_matches!(Group::adopt(), Err(Error::Invalid(_)));
        for name in ["", "a/b", "a\0b", &"x".repeat(32)] {
            assert_matches!(
                Group::create(name, 1 << 30),
                Err(Error::Limit { .. } | Error::Invalid(_))
            );
        }
        assert_matches!(Group::create("small", (256 << 20) - 1), Err(Error::Limit { .. }));
        assert_matches!(Group::create("large", (256 << 30) + 1), Err(Error::Limit { .. }));
        assert_matches!(Group::attach("absent", Wait::No), Err(Error::TimedOut));
        let name = "x".repeat(31);
        let group = Group::create(&name, 256 << 20).unwrap();
        let again = [Group::open(), Group::adopt(), Group::attach(&name, Wait::No)];
        again.into_iter().for_each(|it| assert_eq!(it.unwrap(), group));
        assert_matches!(Group::create("other", 1 << 30), Err(Error::Invalid(_)));
        assert_matches!(group.grant(0), Err(Error::Limit { .. }));
        assert_eq!(machine.count("halGrpCreate"), 1);
    });
}

#[test]
fn joining_goes_on_from_the_step_that_failed() {
    on_stand_in(|machine| {
        for step in ["halGrpCreate", "halGrpAddProc", "halGrpAttach", "halBuffInit"] {
            machine.fail(step, 0, 7);
            assert_matches!(Group::open(), Err(Error::Call { call, .. }) if call == step);
        }
        Mbuf::new(&group(), 1).unwrap();
    });
}

#[test]
fn the_group_of_another_library_is_adopted() {
    on_stand_in(|machine| {
        let (name, mut rights) = (c"cann".as_ptr(), GroupShareAttr::default());
        rights._bitfield_1 = GroupShareAttr::new_bitfield_1(1, 1, 1, 1, 0);
        assert_eq!(raw!(machine, halGrpCreate(name, &mut Default::default())), 0);
        assert_eq!(raw!(machine, halGrpAddProc(name, std::process::id() as i32, rights)), 0);
        assert_eq!(raw!(machine, halGrpAttach(name, 100)), 0);
        assert_matches!(Group::create("ours", 1 << 30), Err(Error::Invalid(_)));
        assert_eq!(Group::adopt().unwrap().name(), "cann");
        Mbuf::new(&group(), 1).unwrap();
    });
}

#[test]
fn an_mbuf_grows_to_its_capacity_and_shows_only_what_was_written() {
    on_stand_in(|_| {
        let mut mbuf = Mbuf::new(&group(), 8).unwrap();
        assert_eq!((mbuf.len(), mbuf.capacity()), (0, 8));
        assert_eq!(mbuf.private().unwrap(), [0; 256]);
        mbuf.extend_from_slice(b"abc").and(mbuf.resize(2)).and(mbuf.resize(5)).unwrap();
        mbuf[4] = b'!';
        assert_matches!(
            mbuf.extend_from_slice(b"four"),
            Err(Error::Limit { value: 9, most: 8, .. })
        );
        assert_matches!(mbuf.resize(usize::MAX), Err(Error::Limit { .. }));
        assert_matches!(mbuf.resize(0), Err(Error::Unsupported(_)));
        assert_eq!(*mbuf, *b"ab\0\0!");
        assert_matches!(Mbuf::new(&group(), 0), Err(Error::Limit { .. }));
        assert_eq!(Mbuf::aligned(&group(), 1, 4096).unwrap().as_ptr() as usize % 4096, 0);
        for alignment in [16, 48, 8192] {
            assert!(Mbuf::aligned(&group(), 1, alignment).is_err());
        }
    });
}

#[test]
fn building_and_unbuilding_move_the_same_memory() {
    on_stand_in(|machine| {
        let mut block = Block::new(&group(), 6).unwrap();
        assert_eq!(*block, [0; 6]);
        block.copy_from_slice(b"abcdef");
        let address = block.as_ptr();
        let mut mbuf = Mbuf::build(block).unwrap();
        assert_eq!((&*mbuf, mbuf.as_ptr()), (&b"abcdef"[..], address));
        mbuf.resize(4).unwrap();
        let block = mbuf.unbuild().unwrap();
        assert_eq!((&*block, block.as_ptr()), (&b"abcd\0\0"[..], address));
        assert_eq!(machine.report().live, ["block"]);
    });
}

#[test]
fn shared_data_becomes_writable_only_through_its_last_reference() {
    on_stand_in(|_| {
        let mut mbuf = Mbuf::new(&group(), 64).unwrap();
        mbuf.extend_from_slice(b"data").unwrap();
        mbuf.private_mut().unwrap()[255] = 9;
        let first = mbuf.share();
        let second = first.try_clone().unwrap();
        assert_eq!((second.as_ptr(), second.private().unwrap()[255]), (first.as_ptr(), 9));
        let first = first.into_unique().unwrap_err().returned.unwrap();
        let second = second.unbuild().unwrap_err().returned.unwrap();
        drop(first);
        // SAFETY: it is ours to free.
        let second = unsafe { SharedMbuf::from_raw(second.into_raw()) }.unwrap();
        let mut mbuf = second.into_unique().unwrap();
        mbuf[0] = b'D';
        assert_eq!((&*mbuf, mbuf.capacity(), mbuf.private().unwrap()[255]), (&b"Data"[..], 64, 9));
    });
}

#[test]
fn a_chain_owns_up_to_128_members() {
    on_stand_in(|machine| {
        let part = |byte| Mbuf::from_slice(&group(), &[byte]).unwrap();
        let mut head = part(0);
        (1..127).for_each(|byte| head.append(part(byte)).unwrap());
        let mut other = part(200);
        other.append(part(201)).unwrap();
        assert_matches!(
            head.append(other),
            Err(Refused { error: Error::Invalid(_), returned: Some(_) })
        );
        head.append(part(127).share()).unwrap();
        assert_eq!(*head.append(part(128)).unwrap_err().returned.unwrap(), [128]);
        let head = head.unbuild().unwrap_err().returned.unwrap();
        assert_eq!(machine.live("mbuf"), 128);
        let clone = head.share().try_clone().unwrap();
        assert_eq!(clone.chain().unwrap().concat(), Vec::from_iter(0..128));
    });
}

#[test]
fn a_local_queue_passes_chains_and_private_areas_without_copying() {
    on_stand_in(|_| {
        let mut queue = local_queue(2);
        let mut mbuf = Mbuf::from_slice(&group(), &pattern(1, 5000)).unwrap();
        mbuf.private_mut().unwrap()[0] = 7;
        mbuf.append(Mbuf::from_slice(&group(), b"tail").unwrap()).unwrap();
        let address = mbuf.as_ptr();
        queue.enqueue(mbuf, Wait::No).unwrap();
        let mbuf = queue.dequeue(Wait::No).unwrap();
        assert_eq!((mbuf.as_ptr(), mbuf.private().unwrap()[0]), (address, 7));
        assert_eq!(mbuf.chain().unwrap(), [&pattern(1, 5000)[..], b"tail"]);
    });
}

#[test]
fn a_peeked_item_cannot_be_written_by_whoever_dequeues_it() {
    on_stand_in(|_| {
        let mut queue = local_queue(2);
        queue.enqueue(Mbuf::from_slice(&group(), b"item").unwrap(), Wait::No).unwrap();
        let peeked = queue.peek(Wait::No).unwrap();
        let taken = queue.dequeue(Wait::No).unwrap().into_unique().unwrap_err().returned.unwrap();
        assert_eq!((&*peeked, &*taken), (&b"item"[..], &b"item"[..]));
        drop(peeked);
        taken.into_unique().unwrap();
    });
}
