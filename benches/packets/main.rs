//! Times ports on captures and on interfaces, each in turn with a peer.

mod adding;
mod af_xdp;
mod captures;
#[path = "../../tests/support/cargo.rs"]
mod cargo;
mod cases;
mod ingest;
#[path = "../../tests/packet_support/lab.rs"]
mod lab;
mod libpcap;
mod limits;
mod live;
mod report;
mod sender;
mod sockets;
#[path = "../../tests/packet_support/mod.rs"]
mod support;
mod veth;

use std::net::IpAddr;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use serde_json::{Map, json};

use cases::CASES;

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The UDP port of the frames that are wanted.
const WANTED_PORT: u16 = 4791;

#[derive(Parser)]
struct Options {
    /// The cases to run; if none is named, all that can run here.
    #[arg(value_parser = CASES.iter().map(|case| case.name).chain([adding::CASE]).chain(live::CASES).collect::<Vec<_>>())]
    cases: Vec<String>,
    /// The size of each capture, before compression.
    #[arg(long, default_value_t = 160)]
    megabytes: usize,
    /// Timed runs of each side; the median is reported.
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Receive on this interface from another host's `--send`, instead of on a new veth pair.
    #[arg(long, value_name = "NAME")]
    iface: Option<String>,
    /// Only send, to a host that runs with `--iface`.
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["iface", "cases"])]
    send: Option<IpAddr>,
    /// The length of each live frame.
    #[arg(long, value_name = "BYTES", default_value_t = 64, value_parser = clap::value_parser!(u16).range(64..=9014))]
    size: u16,
    /// Sending threads, each with a flow of its own.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    senders: u16,
    /// The length of each live run [default: 0.5], or of sending [default: 60].
    #[arg(long, value_parser = seconds)]
    seconds: Option<Duration>,
    /// Make the last line one JSON object.
    #[arg(long)]
    json: bool,
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn names(&self, case: &str) -> bool {
        self.cases.iter().any(|name| name == case)
    }

    fn wants(&self, case: &str) -> bool {
        self.cases.is_empty() || self.names(case)
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected 0.001 to 1000000")
}

/// What a consumer saw. It reads from each frame, so that the frame must reach its cache.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Tally {
    frames: u64,
    bytes: u64,
    /// Of the last byte of each frame, or of all its words.
    sum: u64,
    reads_all: bool,
}

impl Tally {
    #[inline]
    fn add(&mut self, frame: &[u8]) {
        self.frames += 1;
        self.bytes += frame.len() as u64;
        self.sum = self.sum.wrapping_add(if self.reads_all {
            let (words, rest) = frame.as_chunks();
            let rest = rest.iter().map(|&byte| u64::from(byte));
            words.iter().copied().map(u64::from_le_bytes).chain(rest).fold(0, u64::wrapping_add)
        } else {
            frame.last().copied().unwrap_or(0).into()
        });
    }
}

fn run(options: &Options) -> Outcome<()> {
    let mut results = Map::new();
    if let Some(to) = options.send {
        results.insert("send".into(), sender::run(to, options)?);
    } else {
        report::print_heading();
        if options.iface.is_none() {
            captures::run(options, &mut results)?;
            if options.wants(adding::CASE) {
                results.insert(adding::CASE.into(), adding::run(options.runs)?);
            }
        }
        live::run(options, &mut results)?;
    }
    if options.json {
        println!("{}", json!({ "cases": results }));
    }
    Ok(())
}

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this too, with the test harness's arguments.
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    run(&Options::parse()).map_or_else(
        |error| {
            eprintln!("packets: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
