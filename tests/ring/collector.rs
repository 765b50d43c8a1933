//! One thread and hundreds of rings.

use std::assert_matches;
use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};

use wharfage::Wait;
use wharfage::ring::*;

use crate::connect;
use crate::support::*;
use crate::traffic::{device, unique_name};

fn collector() -> Collector {
    let options = RingOptions::default().capacity(4096);
    Collector::listen_with(&device().open().unwrap(), &unique_name(), &options).unwrap()
}

/// Reads the ready rings dry, and returns what each had.
fn gather(collector: &mut Collector) -> BTreeMap<u64, Vec<u8>> {
    let drain = |ring: &mut Reader| {
        let mut bytes = Vec::new();
        assert_matches!(
            ring.read_to_end(&mut bytes).map_err(|it| it.kind()),
            Ok(_) | Err(ErrorKind::WouldBlock)
        );
        (ring.id().0, bytes)
    };
    collector.ready(PATIENCE).unwrap().map(drain).collect()
}

#[test]
fn it_learns_which_of_hundreds_are_ready() {
    on_each_transport(|transport| {
        if transport == Transport::NoProcessVm {
            return;
        }
        alone(|| {
            allow_many_descriptors();
            let (mut collector, context) = (collector(), device().open().unwrap());
            let mut writers: Vec<_> =
                (0..200).map(|_| connect(&context, collector.address(), WhenFull::Block)).collect();
            assert_matches!(collector.ready(Wait::No).map(Iterator::count), Err(Error::Empty));
            assert_matches!(collector.ready(MOMENT).map(Iterator::count), Err(Error::TimedOut));
            let mut dice = fastrand::Rng::with_seed(1);
            for round in 0..10 {
                let id = dice.usize(..200);
                let write = || writers[id].write_all(&[round]).unwrap();
                assert_eq!(
                    woken_by(write, || gather(&mut collector)),
                    [(id as u64, vec![round])].into()
                );
                let chosen: BTreeMap<_, _> =
                    (0..20).map(|it| (dice.u64(..200), pattern(it, 50))).collect();
                for (&id, bytes) in &chosen {
                    writers[id as usize].write_all(bytes).unwrap();
                    writers[id as usize].flush().unwrap();
                }
                assert_eq!(
                    collector.ready(Wait::No).unwrap().count(),
                    chosen.len(),
                    "unread, they stay ready"
                );
                assert_eq!(gather(&mut collector), chosen);
            }
            drop(writers);
            while collector.rings().any(|ring| ring.fill(Wait::No).is_err()) {
                assert!(gather(&mut collector).values().all(Vec::is_empty));
            }
            assert_matches!(collector.ready(Wait::No).map(Iterator::count), Err(Error::Empty));
            assert_eq!(collector.rings().len(), 0);
        });
    });
}

#[test]
fn a_dead_writer_or_a_removed_ring_disturbs_no_other() {
    let mut peer = Peer::spawn(|line| {
        let options = WriterOptions::default().label("doomed");
        let _writer = Writer::attach_with(
            &device().open().unwrap(),
            &line.receive_text(),
            &options,
            PATIENCE,
        )
        .unwrap();
        line.nudge();
        line.recv();
    });
    let (mut collector, context) = (collector(), device().open().unwrap());
    let [mut kept, mut removed] =
        [(); 2].map(|()| connect(&context, collector.address(), WhenFull::Block));
    peer.line.send(collector.address().as_bytes());
    peer.line.recv();
    let report =
        |ring: &mut Reader| (ring.label().to_owned(), ring.fill(Wait::No).map(<[u8]>::len));
    let reports: Vec<_> =
        woken_by(|| peer.kill(), || collector.ready(PATIENCE).unwrap().map(report).collect());
    assert_matches!(&reports[..], [(label, Err(Error::PeerLost))] if label == "doomed");
    assert!(collector.remove(RingId(1)) && !collector.remove(RingId(1)));
    eventually("its writer is told", || {
        removed.write(b"x").is_err_and(|it| it.kind() == ErrorKind::BrokenPipe)
    });
    kept.write_all(b"fine").unwrap();
    assert_eq!(gather(&mut collector), [(0, b"fine".to_vec())].into());
    assert_eq!(collector.rings().len(), 1);
}

#[test]
fn busy_writers_all_get_through() {
    const LEN: usize = 300_000;
    on_each_transport(|_| {
        let (mut collector, context) = (collector(), device().open().unwrap());
        let mut streams = vec![Vec::new(); 4];
        std::thread::scope(|scope| {
            for seed in 0..4 {
                let mut writer = connect(&context, collector.address(), WhenFull::Block);
                scope.spawn(move || {
                    pattern(seed, LEN).chunks(700).for_each(|it| writer.write_all(it).unwrap())
                });
            }
            while streams.iter().any(|stream| stream.len() < LEN) {
                promptly(|| gather(&mut collector))
                    .into_iter()
                    .for_each(|(id, it)| streams[id as usize].extend(it));
            }
        });
        assert!(streams.into_iter().eq((0..4).map(|seed| pattern(seed, LEN))));
    });
}
