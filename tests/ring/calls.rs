//! What each call promises, and its limits.

use std::assert_matches;
use std::io::{BufRead, ErrorKind, Read, Write};
use std::sync::atomic::Ordering::Relaxed;

use wharfage::Wait;
use wharfage::ring::*;

use crate::counting::ALLOCATIONS;
use crate::support::*;
use crate::traffic::{device, unique_name};
use crate::{connect, listen, ring};

#[test]
fn a_ring_holds_exactly_its_capacity() {
    for capacity in [MIN_CAPACITY, 5001] {
        let (mut reader, mut writer) = ring(&device(), capacity, WhenFull::Block);
        let mut bytes = vec![0; capacity];
        for seed in 0..3 {
            writer.set_wait(PATIENCE);
            assert_eq!(writer.write(&pattern(seed, capacity)).unwrap(), capacity);
            for (wait, kind) in
                [(Wait::No, ErrorKind::WouldBlock), (MOMENT.into(), ErrorKind::TimedOut)]
            {
                writer.set_wait(wait);
                assert_eq!(writer.write(b"x").unwrap_err().kind(), kind);
            }
            reader.read_exact(&mut bytes).unwrap();
            assert_eq!(bytes, pattern(seed, capacity));
            assert_matches!(reader.fill(Wait::No), Err(Error::Empty));
            // The next lap starts one byte on, and so wraps.
            writer.set_wait(PATIENCE);
            writer.write_all(b"y").unwrap();
            reader.read_exact(&mut bytes[..1]).unwrap();
        }
    }
}

#[test]
fn the_largest_ring_costs_only_what_is_used() {
    let (mut reader, mut writer) = ring(&device(), MAX_CAPACITY, WhenFull::Drop);
    writer.write_all(b"hello").unwrap();
    assert_eq!(reader.fill(PATIENCE).unwrap(), b"hello");
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let context = device().open().unwrap();
    for capacity in [0, MIN_CAPACITY - 1, MAX_CAPACITY + 1] {
        let options = RingOptions::default().capacity(capacity);
        assert_matches!(
            Reader::listen_with(&context, &unique_name(), &options),
            Err(Error::Invalid(_))
        );
        assert_matches!(
            Collector::listen_with(&context, &unique_name(), &options),
            Err(Error::Invalid(_))
        );
    }
    let mut reader = listen(&device(), 4096);
    let labelled = |len| {
        WriterOptions::default().when_full(WhenFull::Drop).label("é".repeat(64) + &"x".repeat(len))
    };
    assert_matches!(
        Writer::attach_with(&context, reader.address(), &labelled(1), PATIENCE),
        Err(Error::Invalid(_))
    );
    let mut writer =
        Writer::attach_with(&context, reader.address(), &labelled(0), PATIENCE).unwrap();
    assert_eq!(writer.write(&[1; 2049]).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(writer.write(&[2; 2048]).unwrap(), 2048);
    assert_eq!(reader.fill(PATIENCE).unwrap(), [2; 2048]);
    assert_eq!((reader.label(), reader.lost()), (&*"é".repeat(64), Loss::default()));
    let (_reader, mut writer) = ring(&device(), 4096, WhenFull::Block);
    assert_matches!(writer.write_with(4097, |_| unreachable!()), Err(Error::Invalid(_)));
}

#[test]
fn a_reader_takes_one_writer() {
    let (mut reader, mut writer) = ring(&device(), 4096, WhenFull::Block);
    let context = device().open().unwrap();
    for _ in 0..2 {
        assert_matches!(
            Writer::attach(&context, reader.address(), PATIENCE),
            Err(Error::Refused(_))
        );
        writer.write_all(b"mine").unwrap();
        assert_eq!(reader.read(&mut [0; 8]).unwrap(), 4);
    }
    assert_matches!(Writer::attach(&context, "no such ring", Wait::No), Err(Error::NotFound(_)));
}

#[test]
fn formatted_lines_are_dropped_whole() {
    let (mut reader, mut writer) = ring(&device(), 4096, WhenFull::Drop);
    for number in 0..1000 {
        writeln!(writer, "{number} of {}", std::hint::black_box(1000)).unwrap();
    }
    writer.close().unwrap();
    let lines: Vec<_> = reader.by_ref().lines().map(Result::unwrap).collect();
    assert!(lines.iter().enumerate().all(|(number, line)| *line == format!("{number} of 1000")));
    let Loss { offset, records, .. } = reader.take_loss().unwrap();
    assert_eq!(
        (offset, records, reader.take_loss()),
        (reader.position(), 1000 - lines.len() as u64, None)
    );
}

#[test]
fn more_gaps_than_the_table_or_the_reader_keeps_are_all_counted() {
    let (mut reader, mut writer) = ring(&device(), 4096, WhenFull::Drop);
    for _ in 0..8 {
        // Over half is in use, so each long record is dropped while short ones fit.
        eventually("there is room", || writer.write_with(2048, |place| place.fill(1)).unwrap());
        for _ in 0..400 {
            assert!(!writer.write_with(2048, |_| unreachable!()).unwrap());
            writer.write_all(b"x").unwrap();
        }
        writer.flush().unwrap();
        while let Ok(bytes) = reader.fill(Wait::No) {
            let len = bytes.len();
            reader.consume(len);
        }
    }
    let lost = writer.lost();
    writer.close().unwrap();
    assert_eq!((reader.fill(PATIENCE).unwrap().len(), reader.lost()), (0, lost));
    let kept: Vec<_> = std::iter::from_fn(|| reader.take_loss()).collect();
    assert_eq!((kept.len(), kept.iter().map(|loss| loss.records).sum()), (1024, lost.records));
}

#[test]
fn sleeping_ends_wake_each_other() {
    on_each_transport(|_| {
        let (mut reader, context) = (listen(&device(), 4096), device().open().unwrap());
        let (address, mut writer) = (reader.address().to_owned(), None);
        let come = || {
            writer
                .insert(connect(&context, &address, WhenFull::Block))
                .write_all(&[1; 4096])
                .unwrap()
        };
        assert_eq!(woken_by(come, || reader.fill(PATIENCE).unwrap().len()), 4096);
        let mut writer = writer.unwrap();
        // Far less than is reported unasked.
        woken_by(|| reader.consume(1), || writer.write_all(&[2]).unwrap());
        reader.read_exact(&mut [0; 4096]).unwrap();
        assert_eq!(
            woken_by(|| writer.write_all(&[3]).unwrap(), || reader.fill(PATIENCE).unwrap()[0]),
            3
        );
        reader.consume(1);
        assert!(woken_by(|| drop(writer), || reader.fill(PATIENCE).unwrap().is_empty()));
    });
}

#[test]
fn writing_and_reading_allocate_nothing() {
    alone(|| {
        let (mut reader, mut writer) = ring(&device(), 10_000, WhenFull::Block);
        let mut rounds = |count| {
            for _ in 0..count {
                writer.write_all(&[1; 64]).unwrap();
                reader.read_exact(&mut [0; 64]).unwrap();
            }
            ALLOCATIONS.load(Relaxed)
        };
        let (before, after) = (rounds(10_000), rounds(200_000));
        // A background thread's timer may allocate.
        assert!(before > 0 && after - before < 200, "{} allocations", after - before);
    });
}
