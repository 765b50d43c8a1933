//! Each way that frames reach a GPU, from one thread.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::{Value, json};
use wharfage::gpu::cudarc::driver::{CudaFunction, LaunchConfig, PushKernelArg};
use wharfage::gpu::{
    Batches, Count, Gpu, Receiver, ReceiverOptions, SequenceFormat, Sequencer, UdpChecksums,
};
use wharfage::packet::{Port, RxQueue};

use crate::peer::{self, Peer};
use crate::traffic::{HEADERS, Traffic};
use crate::{Options, Outcome, PATIENCE, image, quantile, rate, support};

const SEQUENCE_LEN: usize = 4;
/// The shortest frame that has a number and a payload.
pub const SHORTEST: usize = HEADERS + SEQUENCE_LEN + 1;
const BLOCK_BYTES: usize = 4 << 20;

struct Bench<'a> {
    gpu: &'a Gpu,
    options: &'a ReceiverOptions,
    batch_kernel: &'a CudaFunction,
    traffic: &'a Traffic,
    /// The same frames as a file.
    capture: &'a Path,
}

impl Bench<'_> {
    fn rate(&self, who: &str, found: u64, start: Instant) -> Outcome<f64> {
        rate(who, found, self.traffic.count(), start.elapsed().as_secs_f64())
    }

    fn count(&self) -> Outcome<f64> {
        let (receiver, mut feeders) = Receiver::fed_with(self.gpu, 1, Count, self.options)?;
        let start = Instant::now();
        feeders[0].send(self.traffic.frames())?;
        feeders[0].flush(PATIENCE)?;
        self.rate("Count", receiver.counters().handler.udp4, start)
    }

    /// The sender also numbers its frames.
    fn sequencer(&self) -> Outcome<f64> {
        let mut traffic = self.traffic.clone();
        let payload_len = traffic.len - HEADERS - SEQUENCE_LEN;
        let format = SequenceFormat {
            sequence_offset: 0,
            sequence_len: SEQUENCE_LEN,
            is_big_endian: true,
            payload_offset: SEQUENCE_LEN,
            payload_len,
            block_payloads: BLOCK_BYTES / payload_len,
            blocks: 8,
        };
        let (handler, mut blocks) = Sequencer::new(self.gpu, &self.gpu.new_stream()?, format)?;
        let (receiver, mut feeders) = Receiver::fed_with(self.gpu, 1, handler, self.options)?;
        thread::spawn(move || while let Ok(Some(_)) = blocks.recv_timeout(PATIENCE) {});
        let (start, mut numbers) = (Instant::now(), 0_u32..);
        for _ in 0..traffic.laps {
            for (frame, number) in traffic.pool.chunks_exact_mut(traffic.stride).zip(&mut numbers) {
                frame[HEADERS..][..SEQUENCE_LEN].copy_from_slice(&number.to_be_bytes());
            }
            feeders[0].send(traffic.lap())?;
        }
        feeders[0].flush(PATIENCE)?;
        self.rate("Sequencer", receiver.counters().handler.placed, start)
    }

    fn queue(&self) -> Outcome<RxQueue> {
        Ok(support::catch_all(&Port::open_capture(self.capture)?))
    }

    /// The limit of the next two: no frame goes anywhere.
    fn capture_alone(&self) -> Outcome<f64> {
        let (mut queue, mut found, start) = (self.queue()?, 0, Instant::now());
        while let Some(burst) = queue.recv()? {
            found += burst.len() as u64;
        }
        self.rate("the queue", found, start)
    }

    fn capture_to_handler(&self) -> Outcome<f64> {
        let receiver = Receiver::start_with(self.gpu, [self.queue()?], UdpChecksums, self.options)?;
        let start = Instant::now();
        receiver.wait(PATIENCE)?;
        self.rate("the handler", receiver.counters().handler.good, start)
    }

    fn capture_to_batches(&self) -> Outcome<f64> {
        const THREADS: u32 = 64;
        let stream = self.gpu.new_stream()?;
        let mut batches = Batches::new(self.gpu, self.queue()?, &stream)?;
        let (mut good, start) = (stream.alloc_zeros::<u64>(1)?, Instant::now());
        while let Some(batch) = batches.recv()? {
            let (bytes, offsets, lengths) = (batch.bytes(), batch.offsets(), batch.lengths());
            let count = batch.len() as u32;
            let (grid_dim, block_dim) = ((count.div_ceil(THREADS).max(1), 1, 1), (THREADS, 1, 1));
            let mut launch = stream.launch_builder(self.batch_kernel);
            launch.arg(&bytes).arg(&offsets).arg(&lengths).arg(&count).arg(&mut good);
            // SAFETY: these are the kernel's parameters.
            unsafe { launch.launch(LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 }) }?;
        }
        self.rate("the batches' kernel", stream.clone_dtoh(&good)?[0], start)
    }
}

/// The median and p99.9 of the seconds that `send` takes, `times` times and `pause` apart.
fn latency(
    times: usize,
    pause: Duration,
    mut send: impl FnMut() -> Outcome<()>,
) -> Outcome<[f64; 2]> {
    let once = |_| {
        thread::sleep(pause);
        let start = Instant::now();
        send().map(|()| start.elapsed().as_secs_f64())
    };
    let all = (0..=times).map(once).collect::<Outcome<Vec<_>>>()?;
    Ok([0.5, 0.999].map(|fraction| quantile(all[1..].iter().copied(), fraction)))
}

/// From sending one frame until the host knows that it was handled.
fn lone_frames(bench: &Bench<'_>, peer_kernel: &CudaFunction) -> Outcome<Vec<Value>> {
    /// Long enough for the kernel to leave the GPU.
    const SILENCE: Duration = Duration::from_millis(50);
    let Bench { gpu, options, traffic, .. } = *bench;
    let lone = Traffic { pool: traffic.pool[..traffic.stride].to_vec(), laps: 1, ..*traffic };
    let mut results = Vec::new();
    for (path, times, pause) in [
        ("lone frame", 20 * traffic.laps, Duration::ZERO),
        ("after silence", traffic.laps.min(9), SILENCE),
    ] {
        let (receiver, mut feeders) = Receiver::fed_with(gpu, 1, UdpChecksums, options)?;
        let [ours, our_tail] = latency(times, pause, || {
            feeders[0].send(lone.frames())?;
            Ok(feeders[0].flush(PATIENCE)?)
        })?;
        rate("wharfage", receiver.counters().handler.good, times + 1, 1.0)?;
        drop(receiver);
        let mut peer = Peer::new(gpu, peer_kernel, &lone)?;
        let [theirs, their_tail] = latency(times, pause, || peer.send(&lone))?;
        rate("the peer", peer.good()?, times + 1, 1.0)?;
        let [a, b, c, d] = [ours, our_tail, theirs, their_tail].map(|seconds| seconds * 1e6);
        println!("{:>5} {path:<18} {a:.1} us, worst 0.1% {b:.1}; peer {c:.1} and {d:.1}", lone.len);
        results.push(json!({
            "size": lone.len,
            "path": path,
            "seconds": ours,
            "p999_seconds": our_tail,
            "peer_seconds": theirs,
            "peer_p999_seconds": their_tail,
        }));
    }
    Ok(results)
}

pub fn measure(gpu: &Gpu, options: &Options, receiver: &ReceiverOptions) -> Outcome<Vec<Value>> {
    let module = image::program(peer::SOURCE).load(gpu)?;
    let batch_kernel = &module.load_function("batch_checksums")?;
    let file = tempfile::NamedTempFile::new()?;
    let mut results = Vec::new();
    println!("bytes path                   Mpps     GB/s");
    for &len in &options.sizes {
        let traffic = &Traffic::new(len.into(), options.megabytes.into());
        fs::write(&file, support::pcap_of(traffic.frames().map(|frame| frame.data)))?;
        let bench = Bench { gpu, options: receiver, batch_kernel, traffic, capture: file.path() };
        for (path, once) in [
            ("Count", Bench::count as fn(&_) -> _),
            ("Sequencer", Bench::sequencer),
            ("capture alone", Bench::capture_alone),
            ("capture to handler", Bench::capture_to_handler),
            ("capture to batches", Bench::capture_to_batches),
        ] {
            let runs = (0..=options.runs).map(|_| once(&bench)).collect::<Outcome<Vec<_>>>()?;
            let rate = quantile(runs[1..].iter().copied(), 0.5);
            println!(
                "{len:>5} {path:<18} {:>8.1} {:>8.2}",
                rate / 1e6,
                rate * f64::from(len) / 1e9
            );
            results.push(json!({ "size": len, "path": path, "frames_per_s": rate }));
        }
        results.extend(lone_frames(&bench, &module.load_function("peer_checksums")?)?);
    }
    Ok(results)
}
