//! Batches hold their frames for as long as a stream reads them.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use wharfage::gpu::cudarc::driver::{CudaSlice, CudaStream};
use wharfage::gpu::{Batch, Batches, Error, Result};
use wharfage::packet::{self, LinkType, Port};

use crate::handlers::Delay;
use crate::rig::Rig;
use crate::support::{Kept, catch_all, port_of};
use crate::traffic::{capture_of, noise, queue_of};

/// A frame's link type, time and bytes.
pub type Seen = (LinkType, u64, Vec<u8>);

pub fn as_seen(frames: &[Kept]) -> Vec<Seen> {
    frames.iter().map(|it| (it.link_type, it.timestamp_ns, it.data.clone())).collect()
}

/// What a stream finds in a batch when it gets round to it.
struct Snapshot(CudaSlice<u8>, CudaSlice<u32>, CudaSlice<u32>, CudaSlice<u64>, CudaSlice<u16>);

impl Snapshot {
    fn take(stream: &Arc<CudaStream>, batch: Batch<'_>) -> Result<Self> {
        Ok(Self(
            stream.clone_dtod(&batch.bytes())?,
            stream.clone_dtod(&batch.offsets())?,
            stream.clone_dtod(&batch.lengths())?,
            stream.clone_dtod(&batch.timestamps())?,
            stream.clone_dtod(&batch.link_types())?,
        ))
    }

    fn frames(&self) -> Result<Vec<Seen>> {
        let stream = self.0.stream();
        let (bytes, offsets) = (stream.clone_dtoh(&self.0)?, stream.clone_dtoh(&self.1)?);
        let (lengths, times) = (stream.clone_dtoh(&self.2)?, stream.clone_dtoh(&self.3)?);
        assert!(offsets.iter().all(|offset| offset % 16 == 0));
        let frame = |(at, code)| {
            let data = &bytes[offsets[at] as usize..][..lengths[at] as usize];
            (LinkType::from_code(code).unwrap(), times[at], data.to_vec())
        };
        Ok(stream.clone_dtoh(&self.4)?.into_iter().enumerate().map(frame).collect())
    }
}

pub fn read_all(batches: &mut Batches, stream: &Arc<CudaStream>) -> Result<Vec<Seen>> {
    let mut frames = Vec::new();
    while let Some(batch) = batches.recv()? {
        if !batch.is_empty() {
            frames.extend(Snapshot::take(stream, batch)?.frames()?);
        }
    }
    Ok(frames)
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn a_slot_is_neither_reused_nor_freed_while_any_reader_is_behind() {
    for is_tracking in [true, false] {
        let rig = Rig::take();
        let (gpu, frames) = (rig.gpu(), noise(8, 22_000));
        if !is_tracking {
            // SAFETY: each snapshot stays on one stream, and the rest is what is being tested.
            unsafe { gpu.context().disable_event_tracking() };
        }
        let delay = Delay::new(&gpu);
        let streams = [gpu.new_stream().unwrap(), gpu.new_stream().unwrap()];
        let mut batches = Batches::new(&gpu, queue_of(&frames), &streams[0]).unwrap();
        batches.also_read_by(&streams[1]).unwrap();

        let mut snapshots = [Vec::new(), Vec::new()];
        while let Some(batch) = batches.recv().unwrap() {
            delay.hold(&streams[snapshots[0].len() / 6 % 2], 20);
            for (stream, snapshots) in streams.iter().zip(&mut snapshots) {
                snapshots.push(Snapshot::take(stream, batch).unwrap());
            }
        }
        drop(batches);
        for snapshots in snapshots {
            assert!(snapshots.len() > 12, "the slots must go round");
            let seen: Vec<_> = snapshots.iter().flat_map(|it| it.frames().unwrap()).collect();
            assert!(seen == as_seen(&frames));
        }
    }
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn a_stream_that_was_not_named_still_finds_the_frames() {
    let rig = Rig::take();
    let (gpu, frames) = (rig.gpu(), noise(9, 12_000));
    let mut batches = Batches::new(&gpu, queue_of(&frames), &gpu.new_stream().unwrap()).unwrap();
    assert!(read_all(&mut batches, &gpu.new_stream().unwrap()).unwrap() == as_seen(&frames));
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn time_outs_ends_and_faults_are_those_of_the_queue() {
    let rig = Rig::take();
    let gpu = rig.gpu();
    let stream = gpu.context().default_stream();
    let (reader, mut writer) = io::pipe().unwrap();
    let mut batches = Batches::new(&gpu, catch_all(&Port::from_reader(reader)), &stream).unwrap();
    let batch = batches.recv_timeout(Duration::from_millis(5)).unwrap().unwrap();
    assert!(batch.is_empty() && batch.bytes().is_empty() && batch.timestamps().is_empty());
    writer.write_all(&capture_of(&noise(1, 20))).unwrap();
    drop(writer);
    assert_eq!(read_all(&mut batches, &stream).unwrap().len(), 20);
    assert!(batches.recv().unwrap().is_none());

    let mut batches = Batches::new(&gpu, catch_all(&port_of(vec![7; 99])), &stream).unwrap();
    for _ in 0..2 {
        assert!(matches!(batches.recv(), Err(Error::Packet(packet::Error::NotACapture(_)))));
    }
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn a_drop_far_ahead_of_the_reader_closes_the_queue_and_frees_later() {
    let rig = Rig::take();
    let (gpu, port) = (rig.gpu(), port_of(capture_of(&noise(10, 30_000))));
    let (delay, stream) = (Delay::new(&gpu), gpu.new_stream().unwrap());
    let mut batches = Batches::new(&gpu, catch_all(&port), &stream).unwrap();
    delay.hold(&stream, 3000);
    // The fifth copy waits for the first batch's slot.
    for _ in 0..5 {
        assert!(!batches.recv().unwrap().unwrap().is_empty());
    }
    drop(batches);
    assert_eq!(port.stats().unwrap().waiting, 0);
}
