//! `kill -9` of either process is a clear error for the other within a second.

use std::assert_matches;
use std::time::{Duration, Instant};

use wharfage::QueChan;
use wharfage::queue::Error;

use crate::support::*;
use crate::traffic::*;

/// Repeats `call` until it fails, and kills `peer` meanwhile.
#[track_caller]
fn assert_loss_is_noticed(peer: Peer, mut call: impl FnMut() -> Result<(), Error>) {
    let mut died = None;
    let kill = || {
        peer.kill();
        died = Some(Instant::now());
    };
    let (error, noticed) = woken_by(kill, || ((0..).find_map(|_| call().err()), Instant::now()));
    assert_matches!(error, Some(Error::PeerLost | Error::ProducerLost));
    let delay = noticed.saturating_duration_since(died.unwrap());
    assert!(delay < Duration::from_secs(1), "it took {delay:?}");
}

/// Busy peers die in the middle of an item; idle ones leave the other side asleep.
const CASES: [(usize, bool); 4] = [(56, true), (56, false), (1 << 20, true), (1 << 20, false)];

#[test]
fn a_killed_producer_is_lost_after_whole_items_only() {
    let spawn = || {
        producer_process(|mut producer, line| {
            let (len, is_busy) = CASES[usize::from(line.recv()[0])];
            for seed in 0..if is_busy { u64::MAX } else { 1 } {
                put(&mut producer, &pattern(seed, len));
            }
            line.recv();
        })
    };
    for (case, (len, _)) in (0..).zip(CASES) {
        let mut peer = spawn();
        let (mut owner, mut seed) = (owner_for(&mut peer), 0);
        peer.line.send(&[case]);
        expect(&mut owner, 0, len);
        assert_loss_is_noticed(peer, || {
            seed += 1;
            take(&mut owner).map(|item| assert!(item.unwrap() == pattern(seed, len)))
        });
        assert_matches!(take(&mut owner), Ok(None));
    }
}

#[test]
fn a_killed_owner_fails_every_call_of_its_producer() {
    let spawn = || {
        owner_process(|mut owner, line| {
            let (_, is_busy) = CASES[usize::from(line.recv()[0])];
            while is_busy && take(&mut owner).is_ok() {}
            line.recv();
        })
    };
    for (case, (len, _)) in (0..).zip(CASES) {
        let mut peer = spawn();
        let (mut producer, item) = (attach(&device(), &peer.line.receive_text()), pattern(0, len));
        peer.line.send(&[case]);
        assert_loss_is_noticed(peer, || producer.push_timeout(&item, PATIENCE));
        assert_matches!(producer.try_push(b""), Err(Error::PeerLost));
        assert_matches!(promptly(|| producer.close()), Err(Error::PeerLost));
    }
}

#[test]
fn a_producer_with_room_to_spare_notices_too() {
    let mut peer = owner_process(|_owner, line| drop(line.recv()));
    let mut producer = attach(&device(), &peer.line.receive_text());
    assert_loss_is_noticed(peer, || {
        std::thread::sleep(Duration::from_millis(10));
        producer.try_push(b"")
    });
}

#[test]
fn flushed_items_outlive_a_killed_producer_and_an_unfetched_one_never_comes_in_part() {
    let mut peer = producer_process(|mut producer, line| {
        put(&mut producer, &pattern(0, LARGE));
        put(&mut producer, &pattern(1, 9));
        producer.flush(PATIENCE).unwrap();
        put(&mut producer, &pattern(2, 1 << 20));
        line.nudge();
        line.recv();
    });
    let mut owner = owner_for(&mut peer);
    peer.line.recv();
    peer.kill();
    expect(&mut owner, 0, LARGE);
    expect(&mut owner, 1, 9);
    assert_matches!(take(&mut owner), Err(Error::ProducerLost));
}

#[test]
fn nothing_has_a_file_to_leave_and_a_killed_owners_name_is_free() {
    let mut peer = Peer::spawn(|line| {
        let before = Resources::now();
        let (mut owner, mut producer) = queue(&device());
        put(&mut producer, &pattern(0, LARGE));
        expect(&mut owner, 0, LARGE);
        for descriptor in Resources::now().since(&before).descriptors {
            let kinds = ["socket:", "anon_inode:", "/memfd:", "/dev/uburma"];
            assert!(kinds.iter().any(|kind| descriptor.contains(kind)), "{descriptor}");
        }
        let sockets = std::fs::read_to_string("/proc/net/unix").unwrap();
        let listener = sockets.lines().find(|line| line.ends_with(owner.address())).unwrap();
        assert!(listener.contains(" @"), "not an abstract name: {listener}");
        line.send(owner.address().as_bytes());
        line.recv();
    });
    let (name, context) = (peer.line.receive_text(), device().open().unwrap());
    assert_matches!(QueChan::listen(&context, &name), Err(Error::NameTaken(_)));
    peer.kill();
    QueChan::listen(&context, &name).unwrap();
}

/// Forks a child that keeps this process's descriptors open until the test closes `line`.
fn fork_a_lingerer(line: &mut Line) {
    // SAFETY: the child only reads from a socket, and exits.
    unsafe {
        if libc::fork() == 0 {
            libc::read(libc::STDIN_FILENO, [0u8].as_mut_ptr().cast(), 1);
            libc::_exit(0);
        }
    }
    line.nudge();
    std::thread::sleep(PATIENCE);
}

#[test]
fn a_forked_child_does_not_hide_its_parents_death() {
    let mut peer = producer_process(|_producer, line| fork_a_lingerer(line));
    let mut owner = owner_for(&mut peer);
    peer.line.recv();
    rustix::process::kill_process(peer.pid(), rustix::process::Signal::KILL).unwrap();
    assert_matches!(take(&mut owner), Err(Error::ProducerLost));
}
