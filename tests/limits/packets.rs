//! Captures and ports.

use std::io::Cursor;

use wharfage::packet::{Port, RxQueue};

use crate::assert_says;
use crate::packet_support::{File, port_of, read_all};

/// How many frames are read from a section that `fill` fills, and that ends in one.
fn frames_after(fill: impl FnOnce(&mut File)) -> wharfage::packet::Result<usize> {
    let mut file = File::default();
    file.section(false);
    file.interface(1, 0, &[]);
    fill(&mut file);
    file.enhanced(0, 0, 1, &[0]);
    let (frames, end) = read_all(Cursor::new(file.bytes));
    end.map(|()| frames.len())
}

#[test]
fn a_section_has_65536_interfaces() {
    let with = |count| frames_after(|file| (1..count).for_each(|_| file.interface(1, 0, &[])));
    assert_eq!(with(65_536).unwrap(), 1);
    assert_says(with(65_537), "more than 65536 interfaces");
}

#[test]
fn a_block_has_16_mib() {
    let with = |len: usize| frames_after(|file| file.block(0x4242, &[], &vec![0; len - 12], &[]));
    assert_eq!(with(16 << 20).unwrap(), 1);
    assert_says(with((16 << 20) + 4), "absurd length of 16777220");
}

#[test]
fn a_port_makes_65536_queues() {
    let port = port_of(Vec::new());
    (0..65_536).for_each(|_| drop(RxQueue::new(&port).unwrap()));
    assert_says(RxQueue::new(&port), "65536 queues");
}

#[test]
fn slots_and_depths_end_where_the_manual_says() {
    let absent = || Port::builder("no-such-thing");
    for settings in [absent().slot_size(64).depth(1 << 20), absent().slot_size(67_584).depth(64)] {
        assert_says(settings.open(), "there is no interface");
    }
    assert_says(absent().slot_size(67_585).open(), "use 64 to 67584 bytes");
}

#[test]
fn a_ring_has_2_gib() {
    assert_says(Port::builder("lo").slot_size(2049).depth(1 << 20).open(), "exceed 2 GiB");
}
