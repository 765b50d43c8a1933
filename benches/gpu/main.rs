//! Times frames from the host's memory to a GPU handler that verifies their UDP checksums, in turn
//! with a copy and a launch for every 256 frames, and with a plain copy from pinned memory. With
//! `--paths`, times the other ways to a GPU instead.

#[path = "../../tests/gpu/image.rs"]
mod image;
mod paths;
mod peer;
#[path = "../../tests/packet_support/mod.rs"]
mod support;
mod traffic;

use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use clap::{Parser, value_parser};
use serde_json::{Value, json};
use wharfage::gpu::cudarc::driver::CudaFunction;
use wharfage::gpu::{Gpu, Receiver, ReceiverOptions, UdpChecksums};

use peer::Peer;
use traffic::{POOL_BYTES, Traffic};

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Parser)]
struct Options {
    /// The frames' lengths.
    #[arg(long, value_delimiter = ',', default_value = "64,1024,9000")]
    #[arg(value_parser = value_parser!(u16).range(paths::SHORTEST as i64..))]
    sizes: Vec<u16>,
    /// The numbers of threads that send, on either side.
    #[arg(long, value_delimiter = ',', default_value = "1,8")]
    #[arg(value_parser = value_parser!(u8).range(1..))]
    threads: Vec<u8>,
    /// Thread blocks for each of them, if not the library's default.
    #[arg(long)]
    blocks: Option<usize>,
    /// Time the other handlers, captures, batches and a lone frame, from one thread.
    #[arg(long, conflicts_with = "threads")]
    paths: bool,
    /// What each thread sends in one run.
    #[arg(long, default_value_t = 1024, value_parser = value_parser!(u16).range(1..))]
    megabytes: u16,
    /// Timed runs of each side, after one that is not; the median is reported.
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// The GPU's number.
    #[arg(long, default_value_t = 0)]
    gpu: usize,
    /// Make the last line one JSON object.
    #[arg(long)]
    json: bool,
    #[arg(long, hide = true)]
    bench: bool,
}

/// How long `send` takes on all the senders at once.
fn seconds<S: Send>(
    senders: &mut [S],
    send: impl Fn(&mut S) -> Outcome<()> + Sync,
) -> Outcome<f64> {
    let start = Instant::now();
    thread::scope(|scope| {
        let threads: Vec<_> = senders.iter_mut().map(|it| scope.spawn(|| send(it))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| "a sender panicked")?)
    })?;
    Ok(start.elapsed().as_secs_f64())
}

/// Frames per second, if all were `found` as they should be.
fn rate(who: &str, found: u64, total: usize, seconds: f64) -> Outcome<f64> {
    match found == total as u64 {
        true => Ok(total as f64 / seconds),
        false => Err(format!("{who} found {found} good frames of {total}").into()),
    }
}

fn quantile(values: impl Iterator<Item = f64>, fraction: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * fraction) as usize]
}

/// Frames per second of ours and the peer's, and bytes per second of the copy. Each side has the
/// GPU to itself.
fn run_once(
    gpu: &Gpu,
    kernel: &CudaFunction,
    traffic: &Traffic,
    threads: usize,
    options: &ReceiverOptions,
) -> Outcome<[f64; 3]> {
    let total = threads * traffic.count();
    let (receiver, mut feeders) = Receiver::fed_with(gpu, threads, UdpChecksums, options)?;
    let ours = seconds(&mut feeders, |feeder| {
        feeder.send(traffic.frames())?;
        Ok(feeder.flush(PATIENCE)?)
    })?;
    drop(feeders);
    let ours = rate("wharfage", receiver.finish(PATIENCE)?.0.handler.good, total, ours)?;

    let mut peers =
        (0..threads).map(|_| Peer::new(gpu, kernel, traffic)).collect::<Outcome<Vec<_>>>()?;
    let theirs = seconds(&mut peers, |peer| peer.send(traffic))?;
    let theirs =
        rate("the peer", peers.iter().map(Peer::good).sum::<Outcome<_>>()?, total, theirs)?;
    Ok([ours, theirs, peer::copy_rate(gpu, traffic.laps * POOL_BYTES)?])
}

fn summarize(len: usize, threads: usize, runs: &[[f64; 3]]) -> Value {
    let median = |figure: &dyn Fn(&[f64; 3]) -> f64| quantile(runs.iter().map(figure), 0.5);
    let [ours, theirs, copy] = [0, 1, 2].map(|side| median(&|run| run[side]));
    let over_peer = median(&|[ours, theirs, _]| ours / theirs);
    let over_copy = median(&|[ours, _, copy]| ours * len as f64 / copy);
    println!(
        "{len:>5} {threads:>7} {:>8.1} {:>8.2} {:>9.1} {over_peer:>9.2} {:>9.2} {over_copy:>9.2}",
        ours / 1e6,
        ours * len as f64 / 1e9,
        theirs / 1e6,
        copy / 1e9,
    );
    json!({
        "size": len,
        "threads": threads,
        "frames_per_s": ours,
        "peer_frames_per_s": theirs,
        "copy_bytes_per_s": copy,
        "ratio_to_peer": over_peer,
        "ratio_to_copy": over_copy,
    })
}

fn compare(gpu: &Gpu, options: &Options, receiver: &ReceiverOptions) -> Outcome<Vec<Value>> {
    let kernel = image::program(peer::SOURCE).load(gpu)?.load_function("peer_checksums")?;
    println!("bytes threads     Mpps     GB/s peer Mpps over peer copy GB/s over copy");
    let mut results = Vec::new();
    for &len in &options.sizes {
        let traffic = Traffic::new(len.into(), options.megabytes.into());
        for &threads in &options.threads {
            let once = |_| run_once(gpu, &kernel, &traffic, threads.into(), receiver);
            let runs = (0..=options.runs).map(once).collect::<Outcome<Vec<_>>>()?;
            results.push(summarize(len.into(), threads.into(), &runs[1..]));
        }
    }
    Ok(results)
}

fn run(options: &Options) -> Outcome<()> {
    let gpu = Gpu::open(options.gpu)?;
    println!("{}", gpu.info().name);
    let receiver = options
        .blocks
        .into_iter()
        .fold(ReceiverOptions::default(), ReceiverOptions::blocks_per_queue);
    let measure = if options.paths { paths::measure } else { compare };
    let results = measure(&gpu, options, &receiver)?;
    if options.json {
        println!("{}", json!({ "gpu": gpu.info().name, "cases": results }));
    }
    Ok(())
}

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this too, with the test harness's arguments.
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let outcome = run(&Options::parse()).inspect_err(|error| eprintln!("gpu: {error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
