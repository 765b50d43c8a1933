//! Devices and memory.

use std::assert_matches;
use std::ptr::null_mut;

use wharfage::ascend::*;

use crate::raw;
use crate::stand_in::*;
use crate::support::*;

#[test]
fn listing_describes_each_npu_or_says_why_there_is_none() {
    on_stand_in(|machine| {
        for (value, link) in [(0, Link::Pcie), (1, Link::Hccs), (9, Link::Unknown), (2, Link::Ub)] {
            machine.set("link", value);
            assert_eq!(list().unwrap()[0].link, link);
        }
        let lines: Vec<_> = list().unwrap().iter().map(DeviceInfo::to_string).collect();
        assert_eq!(lines, ["npu0: Stand-in HAL V0, over UB", "npu1: Stand-in HAL V0, over UB"]);
        assert_eq!((host_id().unwrap(), machine.count("halDeviceOpen")), (65, 0));
        let absent = Device::open(2).unwrap_err().to_string();
        assert_eq!(absent, "there is no NPU 2; the ids are [0, 1]");
        machine.set("npus", 0);
        assert_matches!(list(), Err(Error::NoDevices));
    });
}

#[test]
fn errors_carry_the_call_and_the_name_of_the_code() {
    on_stand_in(|machine| {
        for (code, name) in [(6, "DRV_ERROR_OUT_OF_MEMORY"), (1234, "an unlisted code")] {
            machine.fail("halDeviceOpen", 0, code);
            let message = Device::open(0).unwrap_err().to_string();
            assert_eq!(message, format!("halDeviceOpen failed with {name} ({code})"));
        }
    });
}

#[test]
fn a_device_is_opened_once_and_closes_after_all_that_was_made_on_it() {
    on_stand_in(|machine| {
        let (first, second) = (device(), device());
        let queue = DeviceQueue::create(&first, &holding(1)).unwrap();
        let memory = DeviceMemory::new(&second, 8).unwrap();
        assert!(!second.is_adopted());
        assert_matches!(first.close(), Err(Error::InUse));
        drop((second, queue));
        assert_eq!((machine.count("halDeviceOpen"), machine.live("device")), (1, 1));
        drop(memory);
        assert_eq!(machine.live("device"), 0);
        // Closing has undone the set-up of queues.
        DeviceQueue::create(&device(), &holding(1)).unwrap();
    });
}

#[test]
fn threads_that_open_and_close_never_close_it_under_each_other() {
    on_stand_in(|_| {
        let cycle =
            || (0..200).for_each(|_| DeviceMemory::new(&device(), 8).unwrap().close().unwrap());
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(cycle)));
    });
}

#[test]
fn what_another_library_opened_is_adopted_and_stays_open() {
    on_stand_in(|machine| {
        assert_eq!(raw!(machine, halDeviceOpen(0, null_mut(), &mut Default::default())), 0);
        for device in [Device::open, Device::adopt].map(|open| open(0).unwrap()) {
            assert!(device.is_adopted());
            DeviceMemory::new(&device, 8).unwrap();
            device.close().unwrap();
        }
        assert_eq!(raw!(machine, halDeviceClose(0, null_mut())), 0);
    });
}

#[test]
fn memory_starts_zeroed_and_copies_every_way() {
    on_stand_in(|_| {
        let device = Device::open(1).unwrap();
        let [mut first, mut second] = [(); 2].map(|()| DeviceMemory::new(&device, 1000).unwrap());
        let mut host = HostMemory::new(&device, 1000).unwrap();
        assert_eq!(*host, [0; 1000]);
        host.copy_from_slice(&pattern(1, 1000));
        first.write(100, &host[..900]).unwrap();
        second.copy_from(10, &first, 90..600).unwrap();
        second.fill(998..1000, 7).unwrap();
        second.read(0, &mut host).unwrap();
        assert_eq!(*host, [&[0; 20], &pattern(1, 1000)[..500], &[0; 478], &[7; 2]].concat());
    });
}

#[test]
#[allow(clippy::reversed_empty_ranges)]
fn ranges_outside_the_memory_never_reach_the_driver() {
    on_stand_in(|machine| {
        let [mut memory, other] = [16, 8].map(|len| DeviceMemory::new(&device(), len).unwrap());
        for (offset, len) in [(0, 17), (16, 1), (17, 0), (usize::MAX, 2)] {
            assert_matches!(
                memory.write(offset, &vec![0; len]),
                Err(Error::Limit { most: 16, .. })
            );
            assert_matches!(memory.read(offset, &mut vec![0; len]), Err(Error::Limit { .. }));
        }
        assert_matches!(memory.copy_from(0, &other, 1..9), Err(Error::Limit { most: 8, .. }));
        assert_matches!(memory.copy_from(9, &other, 0..8), Err(Error::Limit { most: 16, .. }));
        assert_matches!(memory.fill(1..17, 0), Err(Error::Limit { .. }));
        assert_matches!(memory.fill(2..1, 0), Err(Error::Invalid(_)));
        memory.write(16, &[]).and(memory.fill(3..3, 0)).unwrap();
        assert_eq!(machine.count("drvMemcpy"), 0);
        assert_matches!(DeviceMemory::new(&device(), 0), Err(Error::Limit { least: 1, .. }));
        assert_matches!(HostMemory::new(&device(), usize::MAX), Err(Error::Limit { .. }));
        assert_matches!(DeviceMemory::new(&device(), 1 << 40), Err(Error::Call { code: 6, .. }));
    });
}

#[test]
fn attributes_tell_the_kinds_apart() {
    on_stand_in(|_| {
        let device = Device::open(1).unwrap();
        let summary =
            |it: Result<Attributes>| it.map(|it| (it.kind, it.device, it.page_size)).unwrap();
        let memory = DeviceMemory::new(&device, 64).unwrap();
        let inside = device.attributes(memory.address() + 63);
        assert_eq!(summary(inside), (MemoryKind::Device, Some(1), 4096));
        let options = MemoryOptions::default().media().huge_pages();
        let media = DeviceMemory::with_options(&device, 64, &options).unwrap();
        assert_eq!(summary(media.attributes()), (MemoryKind::Media, Some(1), 2 << 20));
        let pinned = HostMemory::new(&device, 64).unwrap();
        assert_eq!(summary(pinned.attributes()), (MemoryKind::Pinned, None, 4096));
        assert_eq!(device.attributes(b"plain".as_ptr() as u64).unwrap().kind, MemoryKind::Plain);
    });
}

#[test]
fn a_forked_child_releases_nothing_and_is_told_why_it_cannot_go_on() {
    on_stand_in(|machine| {
        let handles = (
            DeviceMemory::new(&device(), 8).unwrap(),
            Mbuf::new(&group(), 8).unwrap(),
            local_queue(1),
            Profile::start(&device(), 1, &ProfileOptions::default()).unwrap(),
        );
        let before = machine.report().counts;
        let _handles = drop_in_a_fork(handles, || matches!(Device::open(0), Err(Error::Forked)));
        assert_eq!(machine.report().counts, before);
    });
}
