//! Seeded scripts against a plain queue of bytes: nothing is lost unreported, repeated or reordered.

use std::collections::{BTreeMap, VecDeque};
use std::io::{ErrorKind, IoSlice, Read, Write};
use std::time::Instant;

use wharfage::Wait;
use wharfage::ring::{Error, Reader, WhenFull, Writer};
use wharfage::urma::Device;

use crate::ring;
use crate::support::*;
use crate::traffic::with_errors;

#[derive(Default)]
struct Model {
    unread: VecDeque<u8>,
    written: u64,
    /// Records and bytes, by offset.
    dropped: BTreeMap<u64, (u64, u64)>,
    reported: BTreeMap<u64, (u64, u64)>,
}

impl Model {
    fn write(&mut self, writer: &mut Writer, dice: &mut fastrand::Rng) {
        let longest = [8, 100, writer.capacity() / 2][dice.usize(..3)];
        let record = pattern(dice.u64(..), dice.usize(0..=longest));
        let (before, cut) = (writer.lost().records, dice.usize(0..=record.len()));
        let taken = match dice.u32(..3) {
            0 => writer.write(&record),
            1 => writer.write_vectored(&[&record[..cut], &[], &record[cut..]].map(IoSlice::new)),
            _ => {
                let written =
                    writer.write_with(record.len(), |place| place.copy_from_slice(&record));
                written.map(|_| record.len()).map_err(Into::into)
            }
        };
        match taken {
            Err(error) => return assert_eq!(error.kind(), ErrorKind::WouldBlock, "{error}"),
            Ok(len) => assert_eq!(len, record.len()),
        }
        if writer.lost().records > before {
            let loss = self.dropped.entry(self.written).or_default();
            *loss = (loss.0 + 1, loss.1 + record.len() as u64);
        } else {
            self.written += record.len() as u64;
            self.unread.extend(record);
            assert!(self.unread.len() <= writer.capacity());
        }
    }

    /// False at the end of the stream.
    fn read(&mut self, reader: &mut Reader, most: usize, wait: Wait) -> bool {
        let (start, found) =
            (reader.position(), reader.fill(wait).map(|it| it[..it.len().min(most)].to_vec()));
        while let Some(loss) = reader.take_loss() {
            assert_eq!(loss.offset, start);
            let told = self.reported.entry(loss.offset).or_default();
            *told = (told.0 + loss.records, told.1 + loss.bytes);
        }
        let bytes = match found {
            Err(Error::Empty) => return true,
            other => other.unwrap(),
        };
        assert!(self.unread.drain(..bytes.len()).eq(bytes.iter().copied()), "at {start}");
        if !bytes.is_empty() {
            assert_eq!(self.dropped.range(start + 1..start + bytes.len() as u64).next(), None);
            assert_eq!(
                self.reported.get(&start),
                self.dropped.get(&start),
                "a loss comes before what follows it"
            );
        }
        reader.consume(bytes.len());
        !bytes.is_empty()
    }
}

fn run(device: &Device, seed: u64, when_full: WhenFull, laps: u64) {
    let mut dice = fastrand::Rng::with_seed(seed);
    let capacity = [4096, 4097, 10_007][dice.usize(..3)];
    let ((mut reader, mut writer), mut model) =
        (ring(device, capacity, when_full), Model::default());
    let deadline = Instant::now() + 3 * PATIENCE;
    while model.written < laps * capacity as u64
        || when_full == WhenFull::Drop && model.dropped.len() < 3
    {
        assert!(Instant::now() < deadline, "it has got stuck");
        // Spells in which one side is faster fill the ring and empty it.
        let odds = [1, 5, 9][dice.usize(..3)];
        writer.set_wait(Wait::No);
        for _ in 0..20 {
            if dice.u32(..10) < odds {
                model.write(&mut writer, &mut dice);
            } else {
                assert!(model.read(&mut reader, dice.usize(1..capacity), Wait::No));
            }
        }
        writer.set_wait(PATIENCE);
        if dice.bool() {
            writer.flush().unwrap();
        }
    }
    let lost = writer.lost();
    writer.close().unwrap();
    while model.read(&mut reader, usize::MAX, PATIENCE.into()) {}
    assert_eq!((model.unread.len(), &model.reported, reader.lost()), (0, &model.dropped, lost));
    assert_eq!(model.dropped.is_empty(), when_full == WhenFull::Block);
}

fn scripts(when_full: WhenFull) {
    on_each_transport(|transport| {
        if transport != Transport::NoProcessVm {
            run(&Device::preferred().unwrap(), 9, when_full, 300);
            on_each_device(|device| run(device, 10, when_full, 8));
            with_errors(6, |device, seed| run(device, seed, when_full, 5));
        }
    });
}

#[test]
fn a_ring_that_blocks_is_a_plain_queue() {
    scripts(WhenFull::Block);
}

#[test]
fn a_ring_that_drops_accounts_for_every_record() {
    scripts(WhenFull::Drop);
}

/// Both ends wait for each other, on threads of their own.
fn stream(device: &Device, seed: u64, capacity: usize, len: usize) {
    let ((mut reader, mut writer), bytes) =
        (ring(device, capacity, WhenFull::Block), pattern(seed, len));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut dice, mut rest) = (fastrand::Rng::with_seed(seed), &bytes[..]);
            while !rest.is_empty() {
                let longest = [70, capacity, 3 * capacity][dice.usize(..3)];
                let part = rest.split_off(..dice.usize(..=longest).min(rest.len())).unwrap();
                writer.write_all(part).unwrap();
            }
            writer.close().unwrap();
        });
        let mut read = Vec::new();
        reader.read_to_end(&mut read).unwrap();
        assert!(read == bytes);
    });
}

#[test]
fn a_stream_arrives_whole() {
    on_each_transport(|_| {
        stream(&Device::preferred().unwrap(), 1, 100_003, 20 << 20);
        on_each_device(|device| stream(device, 2, 4096, 200_000));
        with_errors(10, |device, seed| stream(device, seed, 5000, 60_000));
    });
}
