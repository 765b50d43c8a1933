//! Payloads reach their places, whatever happens to the stream on its way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;

use wharfage::gpu::cudarc::driver::CudaStream;
use wharfage::gpu::{Error, Gpu, Placements, Receiver, SequenceFormat, SequencedBlocks, Sequencer};

use crate::rig::{PATIENCE, Rig};
use crate::traffic::{ethernet_frames, in_ethernet, lend, udp};

pub const FORMAT: SequenceFormat = SequenceFormat {
    sequence_offset: 1,
    sequence_len: 2,
    is_big_endian: true,
    payload_offset: 9,
    payload_len: 32,
    block_payloads: 4,
    blocks: 3,
};

/// Each block's first number, and which of its payloads came.
pub type Outline = Vec<(u64, Vec<u8>)>;

fn payload(format: &SequenceFormat, number: u64) -> impl Iterator<Item = u8> {
    let mut random = fastrand::Rng::with_seed(number << (64 - 8 * format.sequence_len));
    (0..format.payload_len).map(move |_| random.u8(1..))
}

/// The framing varies, and with it the payload's alignment.
pub fn datagram(format: &SequenceFormat, number: u64) -> Vec<u8> {
    let mut body = vec![0xee; format.payload_offset];
    let field = &mut body[format.sequence_offset..][..format.sequence_len];
    field.copy_from_slice(&number.to_le_bytes()[..format.sequence_len]);
    if format.is_big_endian {
        field.reverse();
    }
    body.extend(payload(format, number));
    in_ethernet(number as usize % 3, &udp([4, 6][number as usize % 2], 1, &body))
}

/// Reads blocks to their end, and checks every byte against the marks.
pub fn read(
    format: &SequenceFormat,
    blocks: &mut SequencedBlocks,
    stream: &Arc<CudaStream>,
) -> Outline {
    let mut outline = Vec::new();
    while let Some(block) = blocks.recv_timeout(PATIENCE).unwrap() {
        let present = stream.clone_dtoh(&block.present).unwrap();
        let numbers = (0..).map(|at| block.first_sequence.wrapping_add(at));
        let expected = numbers
            .zip(&present)
            .flat_map(|(number, &mark)| payload(format, number).map(move |byte| byte * mark));
        assert!(stream.clone_dtoh(&block.payloads).unwrap().into_iter().eq(expected));
        assert_eq!(block.missing, present.iter().filter(|&&mark| mark == 0).count());
        outline.push((block.first_sequence, present));
    }
    outline
}

fn run(
    gpu: &Gpu,
    format: SequenceFormat,
    frames: Vec<Vec<u8>>,
    piece: usize,
) -> (Outline, Placements) {
    let stream = gpu.new_stream().unwrap();
    let (sequencer, mut blocks) = Sequencer::new(gpu, &stream, format).unwrap();
    let (receiver, mut feeders) = Receiver::fed(gpu, 1, sequencer).unwrap();
    let (mut feeder, frames) = (feeders.remove(0), ethernet_frames(frames));
    let sender =
        thread::spawn(move || frames.chunks(piece).try_for_each(|it| feeder.send(lend(it))));
    let outline = read(&format, &mut blocks, &stream);
    sender.join().unwrap().unwrap();
    (outline, receiver.finish(PATIENCE).unwrap().0.handler)
}

fn datagrams(format: &SequenceFormat, numbers: impl IntoIterator<Item = u64>) -> Vec<Vec<u8>> {
    numbers.into_iter().map(|number| datagram(format, number)).collect()
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn gaps_repeats_late_comers_and_jumps_are_each_accounted_for() {
    let rig = Rig::take();
    let gpu = rig.gpu();
    let mut frames = datagrams(&FORMAT, [9, 8, 12, 11, 11, 10, 8, 14, 20, 13, 1003, 999]);
    let cut = frames[0][..frames[0].len() - 1].to_vec();
    frames.splice(0..0, [vec![], cut]);
    let expected = [
        (8, [1, 1, 1, 1]),
        (12, [1, 0, 1, 0]),
        (16, [0, 0, 0, 0]),
        (20, [1, 0, 0, 0]),
        (996, [0, 0, 0, 1]),
        (1000, [0, 0, 0, 1]),
    ];
    for piece in [1, 100] {
        let (outline, counts) = run(&gpu, FORMAT, frames.clone(), piece);
        assert_eq!(outline, expected.map(|(first, marks)| (first, marks.to_vec())));
        assert_eq!(
            counts,
            Placements { placed: 9, missing: 996 - 9, late: 3, foreign: 2, restarts: 0 }
        );
    }
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn a_block_is_handed_over_as_soon_as_it_is_full() {
    let rig = Rig::take();
    let gpu = rig.gpu();
    let (sequencer, mut blocks) = Sequencer::new(&gpu, &gpu.new_stream().unwrap(), FORMAT).unwrap();
    let (_receiver, mut feeders) = Receiver::fed(&gpu, 1, sequencer).unwrap();
    feeders[0].send(lend(&ethernet_frames(datagrams(&FORMAT, 40..44)))).unwrap();
    assert_eq!(blocks.recv_timeout(PATIENCE).unwrap().unwrap().first_sequence, 40);
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn a_stream_that_goes_back_is_taken_up_again() {
    let rig = Rig::take();
    let (gpu, format) = (rig.gpu(), SequenceFormat { block_payloads: 64, ..FORMAT });
    for piece in [100, 5000] {
        let (outline, counts) =
            run(&gpu, format, datagrams(&format, (9600..9610).chain(0..640)), piece);
        assert_eq!(outline.iter().map(|block| block.0).collect::<Vec<_>>(), [9600, 512, 576]);
        assert_eq!(
            counts,
            Placements { placed: 138, missing: 54, late: 512, foreign: 0, restarts: 1 }
        );
    }
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn all_that_is_overtaken_by_less_than_a_block_is_placed() {
    let rig = Rig::take();
    let (gpu, mut random) = (rig.gpu(), fastrand::Rng::with_seed(3));
    // Payloads at every alignment, for one thread or a warp, and numbers that wrap.
    for (sequence_len, payload_len, block_payloads, start) in [
        (1, 7, 31, 217),
        (2, 1024, 700, 63_000),
        (3, 37, 100, 0),
        (4, 2501, 90, 0),
        (8, 16, 512, u64::MAX - 1023),
    ] {
        let format = SequenceFormat {
            sequence_len,
            payload_len,
            block_payloads,
            is_big_endian: random.bool(),
            payload_offset: random.usize(9..13),
            blocks: random.usize(3..6),
            ..FORMAT
        };
        let span = block_payloads as u64;
        let mut arrivals = vec![(0, 0)];
        for at in 1..(8 * span).max(1200) {
            let copies = random.choice([0, 1, 1, 1, 1, 1, 2]).unwrap();
            arrivals.extend((0..copies).map(|_| (at + random.u64(..span), at)));
        }
        arrivals.sort();
        let mut expected = BTreeMap::new();
        for &(_, at) in &arrivals {
            expected.entry(at - at % span).or_insert(vec![0; block_payloads])
                [(at % span) as usize] = 1;
        }
        let expected: Outline =
            expected.into_iter().map(|(at, marks)| (start.wrapping_add(at), marks)).collect();

        let frames = datagrams(&format, arrivals.iter().map(|&(_, at)| start.wrapping_add(at)));
        let (outline, counts) = run(&gpu, format, frames, random.usize(100..2000));
        assert!(outline == expected, "{format:?}");
        let placed =
            expected.iter().flat_map(|block| &block.1).filter(|&&mark| mark == 1).count() as u64;
        let (missing, late) =
            (expected.len() as u64 * span - placed, arrivals.len() as u64 - placed);
        assert_eq!(counts, Placements { placed, missing, late, foreign: 0, restarts: 0 });
    }
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn a_format_that_cannot_be_is_refused() {
    let rig = Rig::take();
    let gpu = rig.gpu();
    for format in [
        SequenceFormat { sequence_len: 0, ..FORMAT },
        SequenceFormat { sequence_len: 9, ..FORMAT },
        SequenceFormat { sequence_offset: usize::MAX, ..FORMAT },
        SequenceFormat { payload_len: 0, ..FORMAT },
        SequenceFormat { payload_offset: 65500, ..FORMAT },
        SequenceFormat { block_payloads: 0, ..FORMAT },
        SequenceFormat { block_payloads: 8193, ..FORMAT },
        SequenceFormat { block_payloads: 1 << 30, sequence_len: 8, ..FORMAT },
        SequenceFormat { blocks: 2, ..FORMAT },
    ] {
        let outcome = Sequencer::new(&gpu, &gpu.context().default_stream(), format);
        assert!(matches!(outcome, Err(Error::Invalid(_))), "{format:?}");
    }
}
