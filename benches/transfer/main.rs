//! Latency and rate between two processes: `cargo bench --bench transfer -- [TEST] [--size BYTES]`.

#![deny(unsafe_code)]

mod job;
mod messages;
mod overhead;
mod queue;
mod ring;
mod session;
mod sweep;
mod tagged;
mod timing;
mod varied;
mod verbs;

use std::process::{Command, ExitCode, Stdio};

use clap::{Parser, ValueEnum};
use job::{Interface, Job, Shape, Test};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use session::Session;
use tagged::Buffers;
use timing::{Timing, measure, serve};
use wharfage::Network;
use wharfage::urma::{Device, Token};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Measures transfers between two processes, and checks what arrives.
#[derive(Parser)]
#[command(name = "transfer", args_override_self = true)]
struct Arguments {
    /// What to measure; all of them if none is given
    test: Option<Test>,
    /// Bytes in a message [default: 64 for one test, a range for all]
    #[arg(long, value_name = "BYTES")]
    size: Option<usize>,
    /// Messages per library call, in the rate tests
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    batch: u16,
    /// Have the receiver of a SEND or an item compare every byte, not only its two ends
    #[arg(long)]
    read_all: bool,
    /// What is sent from and received into [default: what suits the test and the size]
    #[arg(long, value_name = "KIND")]
    buffers: Option<Buffers>,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    timing: Timing,
    /// Try odd sizes up to --size [16 MiB], and flag those over 25% slower per byte than smaller ones
    #[arg(long, requires = "test", conflicts_with_all = ["mixed", "setup"])]
    sweep: bool,
    /// The URMA device [default: WHARFAGE_DEVICE, else hardware, else soft0]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Have the software device use TCP, even on one host [default address: 127.0.0.1]
    #[arg(long)]
    tcp: bool,
    /// Instead, compare the safe calls with the C calls that they make, in one process
    #[arg(long, conflicts_with_all = ["test", "tcp", "listen", "connect"])]
    overhead: bool,
    /// Be the peer, at NAME or, with WHARFAGE_LISTEN and WHARFAGE_KEY, at HOST:PORT/NAME
    #[arg(long, value_name = "ADDR", conflicts_with = "connect")]
    listen: Option<String>,
    /// Use the peer that listens at this address, instead of starting one
    #[arg(long, value_name = "ADDR")]
    connect: Option<String>,
    /// End with one line of JSON
    #[arg(long)]
    json: bool,
    /// Cargo passes this; without it, nothing runs
    #[arg(long, hide = true)]
    bench: bool,
}

/// One side's part in moving this many messages.
type Round = Box<dyn FnMut(u64) -> Result>;

impl Arguments {
    fn job(&self, test: Test, size: usize) -> Result<Job> {
        let has_batches = !test.is_latency() && test != Test::RingBw;
        let job = Job {
            test,
            size,
            batch: if has_batches { self.batch.into() } else { 1 },
            buffers: self.buffers.unwrap_or(Job::usual_buffers(test, size, self.shape)),
            read_all: self.read_all,
            shape: self.shape,
        };
        let is_one_sided = matches!(test.interface(), Interface::Write | Interface::Read);
        if self.timing.sleep && (is_one_sided || !test.is_latency()) {
            return Err(format!("{} has no side that sleeps between messages", job.name()).into());
        }
        if job.is_varied() { varied::check(job).map(|()| job) } else { Ok(job) }
    }

    fn job_within_limits(&self, test: Test, size: usize, session: &Session) -> Result<Job> {
        let job = self.job(test, size)?;
        let limit = job.max_size(&session.context);
        if size > limit {
            return Err(format!("{} moves at most {limit} bytes at a time here", job.name()).into());
        }
        Ok(job)
    }
}

fn report(job: Job, result: &Value) {
    print!("{:<10} {:>10} B  batch {:<4}", job.name(), job.size, job.batch);
    let columns = [
        ("latency_ns", 1.0, 1, "ns"),
        ("round_trip_ns", 1.0, 0, "ns a round trip"),
        ("round_trip_p999_ns", 1.0, 0, "ns at p99.9"),
        ("messages_per_s", 1e6, 6, "M/s"),
        ("bytes_per_s", 1e9, 3, "GB/s"),
        ("connect_ns", 1e3, 0, "µs to connect"),
        ("idle_bytes", 1024.0, 0, "KiB for a new peer"),
        ("used_bytes", 1024.0, 0, "KiB after traffic"),
    ];
    for (key, unit, decimals, name) in columns {
        let is_shown = !(job.test.is_latency() && key.ends_with("_per_s"));
        if let Some(value) = result[key].as_f64().filter(|_| is_shown) {
            print!(" {:>11.decimals$} {name}", value / unit);
        }
    }
    println!();
}

fn run_jobs(arguments: &Arguments, mut session: Session) -> Result {
    let device = session.context.device().clone();
    let kind = match (device.is_software(), arguments.tcp) {
        (true, true) => "the software device, over TCP",
        (true, false) => "the software device",
        (false, _) => "hardware",
    };
    println!("device {} ({kind})", device.name());
    let run_job = |job, session: &mut Session| {
        measure(job, arguments.timing, session).inspect(|result| report(job, result))
    };
    let mut summary = match arguments.test {
        Some(test) if arguments.sweep => {
            let limit = arguments.job(test, 1)?.max_size(&session.context);
            sweep::sweep(arguments.size.unwrap_or(sweep::DEFAULT_END).min(limit), |size| {
                let result = measure(arguments.job(test, size)?, arguments.timing, &mut session)?;
                Ok(result["bytes_per_s"].as_f64().ok_or("the test gives no rate")?)
            })?
        }
        Some(test) => {
            let job = arguments.job_within_limits(test, arguments.size.unwrap_or(64), &session)?;
            run_job(job, &mut session)?
        }
        None => {
            let sizes =
                arguments.size.map_or(vec![8, 64, 4 << 10, 64 << 10, 1 << 20], |it| vec![it]);
            let mut results = Vec::new();
            for &test in Test::value_variants() {
                for &size in &sizes {
                    if let Ok(job) = arguments.job_within_limits(test, size, &session) {
                        results.push(run_job(job, &mut session)?);
                    }
                }
            }
            if results.is_empty() {
                return Err("no test takes those options together".into());
            }
            json!({"results": results})
        }
    };
    if arguments.json {
        summary["device"] = json!(device.name());
        println!("{summary}");
    }
    Ok(())
}

fn run(arguments: &Arguments) -> Result {
    // Many peers in one process need more descriptors than the usual 1,024.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let device = arguments.device.as_deref().map_or_else(Device::preferred, Device::named)?;
    let (mut network, mut peer) = (Network::from_env()?, Command::new(std::env::current_exe()?));
    if arguments.tcp && network.is_none() {
        if arguments.listen.is_some() || arguments.connect.is_some() {
            return Err("with an address, --tcp needs WHARFAGE_LISTEN and WHARFAGE_KEY".into());
        }
        let key = (0..4).map(|_| Ok(format!("{:08x}", Token::random()?.0)));
        let key = key.collect::<Result<String>>()?;
        peer.env("WHARFAGE_LISTEN", "127.0.0.1").env("WHARFAGE_KEY", &key);
        network = Some(Network::new("127.0.0.1", key)?);
    }
    if arguments.tcp {
        network = network.map(|network| network.always_tcp(true));
        peer.arg("--tcp");
    }
    let context = device.open_on(network)?;
    if arguments.overhead {
        let summary = overhead::compare(&context)?;
        if arguments.json {
            println!("{summary}");
        }
        return Ok(());
    }
    if let Some(name) = &arguments.listen {
        return serve(Session::open(context, name, false)?);
    }
    if let Some(name) = &arguments.connect {
        return run_jobs(arguments, Session::open(context, name, true)?);
    }
    let name = format!("transfer-{}", std::process::id());
    peer.args(["--bench", "--listen", &name, "--device", device.name()]);
    let mut peer = peer.stdin(Stdio::null()).spawn()?;
    let result =
        Session::open(context, &name, true).and_then(|session| run_jobs(arguments, session));
    if result.is_err() {
        peer.kill()?;
    }
    let status = peer.wait()?;
    result?;
    if status.success() { Ok(()) } else { Err(format!("the peer ended with {status}").into()) }
}

fn main() -> ExitCode {
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    match run(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("transfer: {error}");
            ExitCode::FAILURE
        }
    }
}
