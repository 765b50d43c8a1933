//! Many sensors stream lines to one collector. A sensor never waits: it drops lines when its ring is
//! full, and the collector accounts for each.
//!
//! With no arguments it starts its own sensors. Across hosts, set `WHARFAGE_LISTEN` and
//! `WHARFAGE_KEY`, and run `telemetry --listen HOST:PORT/NAME` on one and `--connect` on another.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::io::Write;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use clap::Parser;
use wharfage::Wait;
use wharfage::ring::{self, Collector, Reader, RingOptions, WhenFull, Writer, WriterOptions};
use wharfage::urma::Context;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const PATIENCE: Duration = Duration::from_secs(60);

/// Streams lines from many sensors to one collector, which checks them.
#[derive(Parser)]
struct Arguments {
    /// Be only the collector, at NAME or HOST:PORT/NAME
    #[arg(long, value_name = "ADDR", conflicts_with = "connect")]
    listen: Option<String>,
    /// Be only the sensors, for the collector at this address
    #[arg(long, value_name = "ADDR")]
    connect: Option<String>,
    /// How many sensors run, or are awaited
    #[arg(long, default_value_t = 100)]
    sensors: usize,
    /// Lines from each sensor
    #[arg(long, default_value_t = 20_000)]
    lines: u64,
}

fn sense(context: &Context, address: &str, arguments: &Arguments) -> Result {
    let connect = |number| {
        let options =
            WriterOptions::default().when_full(WhenFull::Drop).label(format!("sensor {number}"));
        Writer::attach_with(context, address, &options, PATIENCE)
    };
    let mut sensors = (0..arguments.sensors).map(connect).collect::<ring::Result<Vec<_>>>()?;
    for line in 0..arguments.lines {
        for sensor in &mut sensors {
            writeln!(sensor, "{line} temperature={}", 20 + line % 7)?;
        }
    }
    Ok(sensors.into_iter().try_for_each(Writer::close)?)
}

/// What is known of one sensor's stream.
#[derive(Default)]
struct Tally {
    received: u64,
    /// A line that the end of the ring has cut in two.
    line: Vec<u8>,
}

impl Tally {
    /// Reads what has come. True at the end of the stream.
    fn read(&mut self, ring: &mut Reader) -> Result<bool> {
        let bytes = match ring.fill(Wait::No) {
            Err(ring::Error::Empty) => return Ok(false),
            bytes => bytes?.len(),
        };
        // No read runs across a loss, so this holds for all of these bytes.
        let lost = ring.lost().records;
        for piece in ring.fill(Wait::No)?.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(piece);
            if self.line.ends_with(b"\n") {
                let number = str::from_utf8(&self.line)?.split(' ').next().unwrap_or_default();
                if number.parse() != Ok(self.received + lost) {
                    return Err(format!("line {number} is out of turn").into());
                }
                self.received += 1;
                self.line.clear();
            }
        }
        ring.consume(bytes);
        Ok(bytes == 0)
    }
}

fn collect(mut collector: Collector, sensors: usize) -> Result {
    let (mut tallies, mut start) = (HashMap::<_, Tally>::new(), None);
    let (mut ended, mut received, mut lost) = (0, 0, 0);
    while ended < sensors {
        for ring in collector.ready(PATIENCE)? {
            start.get_or_insert_with(Instant::now);
            let tally = tallies.entry(ring.id()).or_default();
            if tally.read(ring).map_err(|error| format!("{}: {error}", ring.label()))? {
                (ended, received, lost) =
                    (ended + 1, received + tally.received, lost + ring.lost().records);
            }
        }
    }
    let seconds = start.map_or(0.0, |start| start.elapsed().as_secs_f64());
    println!(
        "{ended} sensors: {received} lines in order and {lost} reported lost, in {seconds:.2} s"
    );
    Ok(())
}

fn run(arguments: &Arguments) -> Result {
    let context = Context::open()?;
    if let Some(address) = &arguments.connect {
        return sense(&context, address, arguments);
    }
    let name =
        arguments.listen.clone().unwrap_or_else(|| format!("telemetry-{}", std::process::id()));
    let collector =
        Collector::listen_with(&context, &name, &RingOptions::default().capacity(64 << 10))?;
    if arguments.listen.is_some() {
        println!("listening at {}", collector.address());
        return collect(collector, arguments.sensors);
    }
    let mut own = Command::new(std::env::current_exe()?);
    let mut sensors = own.args(std::env::args_os().skip(1)).args(["--connect", &name]).spawn()?;
    let result = collect(collector, arguments.sensors);
    sensors.wait()?;
    result
}

fn main() -> ExitCode {
    run(&Arguments::parse()).map_or_else(
        |error| {
            eprintln!("telemetry: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
