//! Closing, dying, and garbage.

use std::assert_matches;
use std::io::{ErrorKind, Read, Write};

use wharfage::Wait;
use wharfage::ring::*;

use crate::support::*;
use crate::traffic::device;
use crate::{connect, listen, ring};

#[test]
fn all_that_was_written_outlives_the_writer_s_process() {
    on_each_transport(|_| {
        let mut peer = Peer::spawn(|line| {
            let mut writer =
                connect(&device().open().unwrap(), &line.receive_text(), WhenFull::Block);
            writer.write_all(&pattern(1, 3 << 20)).unwrap();
        });
        let (mut reader, mut bytes) = (listen(&device(), 4 << 20), Vec::new());
        peer.line.send(reader.address().as_bytes());
        peer.finish();
        reader.read_to_end(&mut bytes).unwrap();
        assert!(bytes == pattern(1, 3 << 20));
        assert_eq!(reader.read(&mut [0]).unwrap(), 0);
    });
}

#[test]
fn a_killed_writer_is_an_error_after_its_last_whole_write() {
    const RECORD: usize = 30_011;
    on_each_transport(|_| {
        for round in 1..5 {
            let mut peer = Peer::spawn(|line| {
                let mut writer =
                    connect(&device().open().unwrap(), &line.receive_text(), WhenFull::Block);
                (0..u64::MAX).for_each(|number| writer.write_all(&[number as u8; RECORD]).unwrap());
            });
            let (mut reader, mut bytes) = (listen(&device(), 100_000), vec![0; round * 200_000]);
            peer.line.send(reader.address().as_bytes());
            reader.read_exact(&mut bytes).unwrap();
            peer.kill();
            let error = promptly(|| reader.read_to_end(&mut bytes)).unwrap_err();
            assert_matches!(error.downcast::<Error>(), Ok(Error::PeerLost));
            let is_whole = |(number, record): (usize, &[u8])| record == [number as u8; RECORD];
            assert!(bytes.chunks(RECORD).enumerate().all(is_whole));
            assert_matches!(reader.fill(Wait::No), Err(Error::PeerLost));
        }
    });
}

#[test]
fn a_write_that_lands_after_its_writer_was_lost_is_not_read() {
    let (key, awkward) = (random_key(), Awkward::new(0));
    let mut reader = Reader::listen(&on_loopback(&device(), &key), "127.0.0.1:0/late").unwrap();
    let (relay, there) = (Relay::to(reader.address()), on_loopback(&awkward.device, &key));
    let mut writer = connect(&there, &relay.address, WhenFull::Block);
    writer.write_all(b"early").unwrap();
    writer.flush().unwrap();
    awkward.pause(true);
    writer.write_all(b"late").unwrap();
    relay.hang_up_on_listener();
    assert_eq!(reader.fill(PATIENCE).unwrap(), b"early");
    reader.consume(5);
    assert_matches!(reader.fill(PATIENCE), Err(Error::PeerLost));
    awkward.land_all();
    assert_matches!(reader.fill(Wait::No), Err(Error::PeerLost));
}

#[test]
fn a_writer_that_panics_is_lost_not_finished() {
    let (mut reader, mut writer) = ring(&device(), 4096, WhenFull::Block);
    writer.write_all(b"whole").unwrap();
    writer.flush().unwrap();
    let panicked = std::thread::spawn(move || {
        writer.write_with(9, |_| std::panic::resume_unwind(Box::new(())))
    });
    assert!(panicked.join().is_err());
    let mut bytes = Vec::new();
    assert_eq!(reader.read_to_end(&mut bytes).unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!(bytes, b"whole");
}

#[test]
fn a_writer_learns_that_its_reader_has_gone() {
    on_each_transport(|_| {
        let (reader, mut writer) = ring(&device(), 4096, WhenFull::Block);
        writer.write_all(&[0; 4096]).unwrap();
        let error = woken_by(|| drop(reader), || writer.write(b"x")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BrokenPipe);
        let (reader, mut writer) = ring(&device(), 4096, WhenFull::Drop);
        drop(reader);
        eventually("it stops dropping in silence", || writer.write(&[0; 100]).is_err());
    });
}

#[test]
fn a_position_outside_the_ring_ends_only_that_ring() {
    for position in [4096 + 7, 4, u64::MAX] {
        let (mut reader, mut writer) = ring(&device(), 4096, WhenFull::Block);
        writer.write_all(b"hello!").unwrap();
        // The writer's position is this far from the start of a 4 KiB ring.
        let tail =
            (reader.fill(PATIENCE).unwrap().as_ptr().expose_provenance() + 4096 + 384) as *mut u64;
        reader.consume(6);
        // SAFETY: the word is in the ring's segment, which peers write at any time.
        assert_eq!(unsafe { tail.replace(position) }, 6);
        assert_matches!(reader.fill(Wait::No), Err(Error::Protocol(_)));
        writer.write_all(b"more").unwrap();
        assert_matches!(reader.fill(Wait::No), Err(Error::Protocol(_)));
    }
}

#[test]
fn rings_leave_nothing_behind_and_a_forked_child_leaves_them_alone() {
    alone(|| {
        let before = Resources::now();
        let (mut reader, mut writer) =
            drop_in_a_fork(ring(&device(), 4096, WhenFull::Drop), || true);
        writer.write_all(b"still here").unwrap();
        assert_eq!(reader.fill(PATIENCE).unwrap(), b"still here");
        drop((reader, writer));
        before.assert_restored();
    });
}
