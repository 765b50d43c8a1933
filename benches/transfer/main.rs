//! Latency and rate between two processes: `cargo bench --bench transfer -- [TEST] [--size BYTES]`.

#![deny(unsafe_code)]

mod messages;
mod overhead;
mod queue;
mod ring;
mod session;
mod tagged;
mod verbs;

use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use serde_json::{Value, json};
use session::Session;
use tagged::Buffers;
use wharfage::Network;
use wharfage::urma::{Device, Token};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Test {
    SendLat,
    SendBw,
    WriteLat,
    WriteBw,
    ReadLat,
    ReadBw,
    QueueLat,
    QueueBw,
    RingBw,
    TagLat,
    TagBw,
}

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
    /// What the tagged tests send from and receive into [default: borrowed, or shared from 16 KiB]
    #[arg(long, value_name = "KIND")]
    buffers: Option<Buffers>,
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

/// One test at one size.
#[derive(Clone, Copy)]
struct Job {
    test: Test,
    size: usize,
    batch: usize,
    buffers: Buffers,
    read_all: bool,
}

/// One side's part in moving this many messages.
type Round = Box<dyn FnMut(u64) -> Result>;

impl Job {
    fn prepare(self, session: &mut Session) -> Result<Round> {
        match self.test {
            Test::QueueLat | Test::QueueBw => queue::prepare(self, session),
            Test::RingBw => ring::prepare(self, session),
            Test::TagLat | Test::TagBw => tagged::prepare(self, session),
            _ => verbs::prepare(self, session),
        }
    }

    fn name(self) -> String {
        self.test.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    fn to_json(self) -> Value {
        json!({"test": self.name(), "size": self.size, "batch": self.batch, "read_all": self.read_all,
            "buffers": self.buffers.name()})
    }

    fn from_json(job: &Value) -> Option<Self> {
        Some(Self {
            test: Test::from_str(job["test"].as_str()?, false).ok()?,
            size: job["size"].as_u64()? as usize,
            batch: job["batch"].as_u64()? as usize,
            buffers: Buffers::from_str(job["buffers"].as_str()?, false).ok()?,
            read_all: job["read_all"].as_bool()?,
        })
    }
}

const ROUND_TIME: Duration = Duration::from_millis(100);
const ROUNDS: usize = 5;

/// The median time of one message, or of one there and back, in seconds.
fn measure(job: Job, session: &mut Session) -> Result<f64> {
    session.tell(job.to_json().to_string().as_bytes())?;
    let mut round = job.prepare(session)?;
    let mut time = |count: u64| -> Result<Duration> {
        session.tell(&count.to_le_bytes())?;
        session.hear()?;
        let start = Instant::now();
        round(count)?;
        // The peer answers once it has received and checked everything.
        session.tell(&[])?;
        session.hear()?;
        Ok(start.elapsed())
    };
    // Finding the count also warms up.
    let mut count = job.batch as u64;
    while time(count)? < ROUND_TIME || time(count)? < ROUND_TIME {
        count *= 2;
    }
    let mut times = (0..ROUNDS).map(|_| time(count)).collect::<Result<Vec<_>>>()?;
    session.tell(&[])?;
    times.sort();
    Ok(times[ROUNDS / 2].as_secs_f64() / count as f64)
}

fn serve(mut session: Session) -> Result {
    while let Some(job) = session.hear_or_end()? {
        let job = Job::from_json(&serde_json::from_slice(&job)?).ok_or("the peer sent no job")?;
        let mut round = job.prepare(&mut session)?;
        while let Ok(count) = session.hear()?.try_into() {
            session.tell(&[])?;
            // Memory that the other side writes is checked when it says that it has finished.
            let passive = matches!(job.test, Test::WriteBw | Test::ReadLat | Test::ReadBw);
            if passive {
                session.hear()?;
            }
            round(u64::from_le_bytes(count))?;
            if !passive {
                session.hear()?;
            }
            session.tell(&[])?;
        }
    }
    Ok(())
}

fn report(job: Job, seconds: f64) -> Value {
    let (latency, seconds) = match job.test {
        Test::SendLat | Test::WriteLat | Test::QueueLat | Test::TagLat => (true, seconds / 2.0),
        test => (test == Test::ReadLat, seconds),
    };
    let (rate, bytes) = (1.0 / seconds, job.size as f64 / seconds);
    print!("{:<10} {:>10} B  batch {:<4}", job.name(), job.size, job.batch);
    if latency {
        println!("{:>12.1} ns", seconds * 1e9);
    } else {
        println!("{:>12.6} M/s {:>9.3} GB/s", rate / 1e6, bytes / 1e9);
    }
    let mut result = job.to_json();
    result["latency_ns"] = json!(latency.then_some(seconds * 1e9));
    result["messages_per_s"] = json!(rate);
    result["bytes_per_s"] = json!(bytes);
    result
}

fn run_jobs(arguments: &Arguments, mut session: Session) -> Result {
    let device = session.context.device().clone();
    let kind = match (device.is_software(), arguments.tcp) {
        (true, true) => "the software device, over TCP",
        (true, false) => "the software device",
        (false, _) => "hardware",
    };
    println!("device {} ({kind})", device.name());
    let tests = arguments.test.as_ref().map_or(Test::value_variants(), std::slice::from_ref);
    let sizes = match (arguments.size, arguments.test) {
        (Some(size), _) => vec![size],
        (None, Some(_)) => vec![64],
        (None, None) => vec![8, 64, 4 << 10, 64 << 10, 1 << 20],
    };
    let mut results = Vec::new();
    for (&test, &size) in tests.iter().flat_map(|test| sizes.iter().map(move |size| (test, size))) {
        let limits = session.context.limits();
        let (limit, is_rate) = match test {
            Test::SendLat | Test::SendBw => (limits.max_send, test == Test::SendBw),
            Test::WriteLat | Test::WriteBw => (limits.max_write, test == Test::WriteBw),
            Test::ReadLat | Test::ReadBw => (limits.max_read, test == Test::ReadBw),
            Test::QueueLat | Test::QueueBw => (wharfage::queue::MAX_ITEM, test == Test::QueueBw),
            Test::RingBw => (ring::MAX_SIZE, false),
            Test::TagLat | Test::TagBw => (usize::MAX, test == Test::TagBw),
        };
        let batch = if is_rate { arguments.batch.into() } else { 1 };
        let buffers = arguments.buffers.unwrap_or(Buffers::usual_for(size));
        let job = Job { test, size, batch, buffers, read_all: arguments.read_all };
        if size <= limit {
            results.push(report(job, measure(job, &mut session)?));
        } else if arguments.test.is_some() {
            return Err(format!("{} moves at most {limit} bytes at a time here", job.name()).into());
        }
    }
    if arguments.json {
        let mut summary =
            if arguments.test.is_some() { results.remove(0) } else { json!({"results": results}) };
        summary["device"] = json!(device.name());
        println!("{summary}");
    }
    Ok(())
}

fn run(arguments: &Arguments) -> Result {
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
