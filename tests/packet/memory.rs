//! Once running, a port allocates nothing and holds no more memory, however long its source.

use std::io::{self, Cursor, Read};
use std::sync::atomic::Ordering::Relaxed;

use wharfage::packet::{Action, FlowPipe, MAX_FRAME_LEN, Match, PcapngWriter, Port, RxQueue};

use crate::counting::{ALLOCATIONS, LIVE_BYTES};
use crate::packet_support::*;

/// Reads as a capture whose bytes from `repeat_from` on go round for ever.
struct Endless {
    capture: Cursor<Vec<u8>>,
    repeat_from: u64,
}

impl Read for Endless {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.capture.position() == self.capture.get_ref().len() as u64 {
            self.capture.set_position(self.repeat_from);
        }
        self.capture.read(buffer)
    }
}

/// The allocations and the growth in bytes over 100 MB of frames, after a warm-up.
fn steady_state(capture: Vec<u8>, repeat_from: u64) -> (usize, usize) {
    let port = Port::from_reader(Endless { capture: Cursor::new(capture), repeat_from });
    let (mut queues, mut leaf) = (queues(&port, 4), FlowPipe::new(&port).unwrap());
    for src_port in 0..100 {
        leaf.add(0, Match::any().src_port(src_port), Action::queue(&queues[0])).unwrap();
    }
    leaf.set_miss(Action::rss(&queues)).unwrap();
    FlowPipe::root(&port).set_miss(Action::pipe(&leaf)).unwrap();

    let mut writer = PcapngWriter::new(io::sink()).unwrap();
    let mut receive = |mut bytes: usize| {
        while bytes > 0 {
            let burst = RxQueue::recv_any(&mut queues).unwrap().unwrap();
            burst.iter().for_each(|frame| writer.write(&frame).unwrap());
            bytes = bytes.saturating_sub(burst.bytes());
        }
        (ALLOCATIONS.load(Relaxed), LIVE_BYTES.load(Relaxed))
    };
    let (before, after) = (receive(10_000_000), receive(100_000_000));
    (after.0 - before.0, after.1.saturating_sub(before.1))
}

#[test]
fn a_running_port_allocates_nothing_and_its_memory_is_flat() {
    // The counters are the whole process's.
    if let Some(mut child) = crate::this_test_alone() {
        let output = child.output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        return assert!(output.status.success() && text.contains("1 passed"), "{text}");
    }
    let mut frames: Vec<_> = (0..10_000).map(|port| udp4(port, 9)).collect();
    frames.push(vec![0; MAX_FRAME_LEN]);
    let (pcap, pcapng) = (pcap_of(&frames), pcapng_of(&frames));

    // Each gzip member has a decompressor of its own, which may be live at only one of the counts.
    assert!(steady_state(gzip(&pcapng), 0).1 < 100_000, "gzip, in ever more members");
    let one_member = gzip(&pcapng_of(std::iter::repeat_n([0; 10_000], 12_000)));
    assert_eq!(steady_state(one_member, 0), (0, 0), "gzip");
    assert_eq!(steady_state(pcap, 24), (0, 0), "pcap");
    assert_eq!(steady_state(pcapng, 0), (0, 0), "pcapng, in ever more sections");
}
