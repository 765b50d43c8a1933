//! Long, crowded and idle use.

use std::assert_matches;
use std::collections::HashMap;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use wharfage::QueChan;
use wharfage::queue::{Error, QueueOptions};

use crate::support::*;
use crate::traffic::*;

const PRODUCERS: usize = 8;

/// What one consumer has had of one producer's numbered items.
#[derive(Clone, Copy, Default)]
struct Tally {
    count: u64,
    next: u64,
    digest: u64,
}

fn mix(number: u64) -> u64 {
    fastrand::Rng::with_seed(number).u64(..)
}

fn len_of(number: u64) -> usize {
    if number % 50_000 == 7 { 70_000 } else { 16 + number as usize % 64 }
}

/// Pushes numbered items for ever, and notes in a file how many the owner has acknowledged.
fn produce(line: &mut Line) {
    let (address, path, id) = (line.receive_text(), line.receive_text(), line.receive_text());
    let (file, id) =
        (std::fs::File::options().write(true).open(path).unwrap(), id.parse::<u64>().unwrap());
    let (mut queue, mut item) = (attach(&device(), &address), vec![0; 70_000]);
    item[..8].copy_from_slice(&id.to_le_bytes());
    for number in 0..u64::MAX {
        item[8..16].copy_from_slice(&number.to_le_bytes());
        queue.push(&item[..len_of(number)]).unwrap();
        if number % 4096 == 0 {
            queue.flush(PATIENCE).unwrap();
            file.write_all_at(&(number + 1).to_le_bytes(), id * 8).unwrap();
        }
        if number == 0 {
            line.nudge();
        }
    }
}

fn consume(queue: &mut QueChan, total: &AtomicU64) -> HashMap<u64, Tally> {
    let mut tallies = HashMap::<u64, Tally>::new();
    loop {
        let taken = queue.dequeue_batch(1024, PATIENCE, |item| {
            let [id, number] =
                [0, 8].map(|at| u64::from_le_bytes(item[at..at + 8].try_into().unwrap()));
            let tally = tallies.entry(id).or_default();
            assert!(number >= tally.next && item.len() == len_of(number), "{number} of {id}");
            *tally = Tally {
                count: tally.count + 1,
                next: number + 1,
                digest: tally.digest ^ mix(number),
            };
        });
        match taken {
            Ok(Some(count)) => _ = total.fetch_add(count as u64, Relaxed),
            Ok(None) => return tallies,
            other => assert_matches!(other, Err(Error::ProducerLost)),
        }
    }
}

fn resident_bytes() -> usize {
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
    pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * rustix::param::page_size()
}

/// Eight producers, of which one is killed and replaced `kills` times, and two consumers.
fn soak(items: u64, kills: u64) {
    let spawn = || Peer::spawn(produce);
    let mut fresh = Some(spawn());
    let options = QueueOptions::default().producers(PRODUCERS + kills as usize);
    let mut owner =
        QueChan::listen_with(&device().open().unwrap(), &unique_name(), &options).unwrap();
    let (address, acknowledged) =
        (owner.address().to_owned(), tempfile::NamedTempFile::new().unwrap());
    let mut ids = 0..;
    let mut start = || {
        let mut peer = fresh.take().unwrap_or_else(spawn);
        let texts =
            [&address, acknowledged.path().to_str().unwrap(), &ids.next().unwrap().to_string()];
        texts.iter().for_each(|text| peer.line.send(text.as_bytes()));
        peer.line.recv();
        peer
    };
    let (mut other, total, mut sizes) =
        (consumer(&device(), &address, 1024), AtomicU64::new(0), Vec::new());
    let tallies = std::thread::scope(|scope| {
        let mut producers: Vec<_> = (0..PRODUCERS).map(|_| start()).collect();
        let consumers = [&mut owner, &mut other].map(|end| scope.spawn(|| consume(end, &total)));
        for kill in 1..=kills {
            eventually("more items arrive", || total.load(Relaxed) >= items / kills * kill);
            sizes.push(resident_bytes());
            producers[mix(kill) as usize % PRODUCERS] = start();
        }
        drop(producers);
        consumers.map(|consumer| consumer.join().unwrap())
    });
    let counts = std::fs::read(acknowledged.path()).unwrap();
    for (id, count) in (0..).zip(counts.as_chunks().0) {
        let [a, b] = tallies.each_ref().map(|it| it.get(&id).copied().unwrap_or_default());
        let next = a.next.max(b.next);
        assert!(next >= u64::from_le_bytes(*count), "producer {id} lost acknowledged items");
        assert_eq!(
            (a.count + b.count, a.digest ^ b.digest),
            (next, (0..next).fold(0, |all, it| all ^ mix(it)))
        );
    }
    let (early, most) = (sizes[sizes.len() / 4], *sizes.iter().max().unwrap());
    eprintln!("{total:?} items; owner {:?}; resident {early} early, {most} at most", owner.stats());
    assert!(tallies.iter().all(|it| !it.is_empty()) && most < early + (16 << 20));
}

#[test]
fn a_short_soak() {
    alone(|| soak(1_000_000, 10));
}

#[test]
#[ignore = "100 million items take a minute"]
fn the_whole_soak() {
    soak(100_000_000, 200);
}

#[test]
fn four_busy_processes_on_two_cores_make_steady_progress() {
    /// Keeps every process spinning or sleeping on its neighbour.
    fn pass_on(incoming: &mut QueChan, outgoing: &mut QueChan) -> bool {
        take(incoming).unwrap().inspect(|item| put(outgoing, item)).is_some()
    }
    alone(|| {
        let spawn = || {
            owner_process(|mut incoming, line| {
                let mut outgoing = attach(&device(), &line.receive_text());
                while pass_on(&mut incoming, &mut outgoing) {}
            })
        };
        let (allowed, mut two) = (sched_getaffinity(None).unwrap(), CpuSet::new());
        (0..CpuSet::MAX_CPU)
            .filter(|&core| allowed.is_set(core))
            .take(2)
            .for_each(|core| two.set(core));
        sched_setaffinity(None, &two).unwrap();
        let mut peers = [(); 3].map(|()| spawn());
        let mut incoming = listen(&device().open().unwrap(), 1);
        let mut next = incoming.address().to_owned();
        for peer in &mut peers {
            peer.line.send(next.as_bytes());
            next = peer.line.receive_text();
        }
        let mut outgoing = attach(&device(), &next);
        (0..64).for_each(|seed| put(&mut outgoing, &pattern(seed, 40)));
        for _ in 0..10 {
            promptly(|| (0..64 * 10).for_each(|_| assert!(pass_on(&mut incoming, &mut outgoing))));
        }
        outgoing.close().unwrap();
        (0..64).for_each(|seed| expect(&mut incoming, seed, 40));
        peers.into_iter().for_each(Peer::finish);
    });
}

fn idle_channels() {
    allow_many_descriptors();
    let (here, there) = (device().open().unwrap(), device().open().unwrap());
    let open = |_| {
        let mut owner = listen(&here, 1);
        let mut producer = QueChan::attach(&there, owner.address(), PATIENCE).unwrap();
        put(&mut producer, b"item");
        take(&mut owner).unwrap();
        (owner, producer)
    };
    let (mut channels, period): (Vec<_>, _) =
        ((0..100).map(open).collect(), Duration::from_secs(3));
    let until = Instant::now() + period + MOMENT * 30;
    let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    std::thread::scope(|scope| {
        for (owner, _) in &mut channels {
            scope
                .spawn(move || assert_matches!(owner.dequeue_timeout(until), Err(Error::TimedOut)));
        }
        std::thread::sleep(MOMENT * 20);
        let before = used();
        std::thread::sleep(period);
        let spent = used() - before;
        eprintln!("100 idle channels used {spent:?} in {period:?}");
        assert!(spent < period / 100, "{spent:?}");
    });
}

#[test]
fn a_hundred_idle_channels_use_under_one_percent_of_a_core() {
    alone(idle_channels);
}

#[test]
fn so_do_a_hundred_with_heartbeats() {
    Transport::Tcp.run(idle_channels);
}
