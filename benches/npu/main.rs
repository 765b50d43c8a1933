//! Copies and queues on an Ascend NPU: `cargo bench --features ascend --bench npu -- [TEST]`.

#![forbid(unsafe_code)]

mod copies;
mod queues;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use serde_json::json;
use wharfage::ascend::Device;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Test {
    /// From plain host memory to the NPU
    Write,
    /// From pinned host memory to the NPU
    WritePinned,
    /// From the NPU to plain host memory
    Read,
    /// From the NPU to pinned host memory
    ReadPinned,
    /// Within the NPU
    Copy,
    /// Filled mbufs from one thread to another, through a local queue
    LocalQueue,
    /// Items from one thread to another, through a queue on the NPU; needs a device-side process
    DeviceQueue,
}

/// Measures copies and queues on an Ascend NPU, and checks what arrives.
#[derive(Parser)]
#[command(name = "npu", args_override_self = true)]
struct Arguments {
    /// What to measure [default: all but device_queue]
    test: Option<Test>,
    /// The NPU's id
    #[arg(long, value_name = "N", default_value_t = 0)]
    npu: u32,
    /// Bytes in a copy or an item [default: a range]
    #[arg(long, value_name = "BYTES")]
    size: Option<std::num::NonZeroUsize>,
    /// The least that each of the five rounds takes
    #[arg(long, value_name = "MS", default_value_t = 100)]
    round_ms: u64,
    /// End with one line of JSON
    #[arg(long)]
    json: bool,
    /// Cargo passes this; without it, nothing runs
    #[arg(long, hide = true)]
    bench: bool,
}

/// One test at one size.
#[derive(Clone, Copy)]
struct Job {
    test: Test,
    size: usize,
    round_time: Duration,
}

impl Job {
    /// The median time of one operation, in seconds. `round` does as many as it is told.
    fn measure(self, mut round: impl FnMut(u64) -> Result) -> Result<f64> {
        let mut time = |count| -> Result<Duration> {
            let start = Instant::now();
            round(count).map(|()| start.elapsed())
        };
        // Finding the count also warms up.
        let mut count = 1;
        while time(count)? < self.round_time {
            count *= 2;
        }
        let mut times = [time(count)?, time(count)?, time(count)?, time(count)?, time(count)?];
        times.sort();
        Ok(times[2].as_secs_f64() / count as f64)
    }

    fn payload(self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(self.size)?;
        bytes.resize(self.size, 0);
        fastrand::Rng::with_seed(self.size as u64).fill(&mut bytes);
        Ok(bytes)
    }
}

fn check(arrived: &[u8], sent: &[u8]) -> Result {
    if arrived == sent { Ok(()) } else { Err("what arrived is not what was sent".into()) }
}

fn run(arguments: &Arguments) -> Result {
    let device = Device::open(arguments.npu)?;
    let npu = device.info()?.to_string();
    println!("{npu}");
    let chosen =
        |test: &&Test| arguments.test.map_or(**test != Test::DeviceQueue, |it| it == **test);
    let mut results = Vec::new();
    for &test in Test::value_variants().iter().filter(chosen) {
        let name = test.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default();
        let is_queue = matches!(test, Test::LocalQueue | Test::DeviceQueue);
        let range = vec![64, 4 << 10, 256 << 10, if is_queue { 1 << 20 } else { 64 << 20 }];
        for size in arguments.size.map_or(range, |size| vec![size.get()]) {
            let job = Job { test, size, round_time: Duration::from_millis(arguments.round_ms) };
            let seconds = match test {
                Test::LocalQueue => queues::local(job, &device),
                Test::DeviceQueue => queues::on_device(job, &device),
                _ => copies::measure(job, &device),
            }?;
            let (nanoseconds, rate) = (seconds * 1e9, size as f64 / seconds);
            println!("{name:<13} {size:>9} B {nanoseconds:>12.0} ns {:>9.3} GB/s", rate / 1e9);
            results.push(json!({
                "test": name, "size": size, "ns_each": nanoseconds, "bytes_per_s": rate,
            }));
        }
    }
    if arguments.json {
        println!("{}", json!({"npu": npu, "results": results}));
    }
    Ok(())
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    match if arguments.bench { run(&arguments) } else { Ok(()) } {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("npu: {error}");
            ExitCode::FAILURE
        }
    }
}
