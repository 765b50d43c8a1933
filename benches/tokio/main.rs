//! The async forms beside the blocking ones and tokio's Unix sockets, alternating in one run.
//!
//! Each side has a context, a core and a single-threaded runtime of its own, and makes one call for
//! each message.

mod ends;

use std::process::ExitCode;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use clap::Parser;
use ends::{End, Names, Streams};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde_json::{Map, Value, json};
use tokio::io::BufReader;
use tokio::net::UnixStream;
use wharfage::tagged::{self, Peer};
use wharfage::urma::Context;
use wharfage::{QueChan, ring, tokio as asynchronous};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Marks the last message of a test, in the number that each begins and ends with.
const LAST: u64 = 1 << 63;
/// Long enough for every kind to have gone to sleep.
const IDLE: Duration = Duration::from_millis(1);

/// Rate and latency of the async forms, the blocking forms and tokio's Unix sockets.
#[derive(Parser)]
struct Options {
    /// The kinds to time. The default is all.
    #[arg(value_parser = KINDS.map(|kind| kind.0))]
    kinds: Vec<String>,
    /// The bytes in a message.
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u32).range(8..=1 << 30))]
    size: u32,
    /// How often to time each kind. The median is reported.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// How long each test of a run takes.
    #[arg(long, default_value_t = 100)]
    round_ms: u64,
    /// End with a line of JSON.
    #[arg(long)]
    json: bool,
    #[arg(long, hide = true)]
    bench: bool,
}

/// Messages a second; one-way latency in ns; and a round trip to a side that sleeps, in ns.
type Figures = [f64; 3];
const KEYS: [&str; 3] = ["messages_per_s", "latency_ns", "idle_round_trip_ns"];

type Kind = (&'static str, fn(&Options) -> Result<Figures>);
const KINDS: [Kind; 7] = [
    ("queue", run::<(QueChan, QueChan)>),
    ("async_queue", run::<(asynchronous::QueChan, asynchronous::QueChan)>),
    ("ring", run::<(ring::Writer, ring::Reader)>),
    ("async_ring", run::<Streams<asynchronous::Writer, asynchronous::Reader>>),
    ("tagged", run::<(tagged::Endpoint, Peer)>),
    ("async_tagged", run::<(asynchronous::Endpoint, Peer)>),
    ("tokio_unix", run::<Streams<UnixStream, BufReader<UnixStream>>>),
];

struct Side<E> {
    end: E,
    /// Several, so that a small one is not copied while its number is still being stored.
    outgoing: Vec<Vec<u8>>,
    incoming: Vec<u8>,
    sent: u64,
    received: u64,
}

impl<E: End> Side<E> {
    fn new(end: E, size: usize) -> Self {
        let outgoing = vec![vec![7; size]; if size <= 1024 { 16 } else { 1 }];
        let mut side = Self { end, outgoing, incoming: vec![0; size], sent: 0, received: 0 };
        (0..side.outgoing.len()).for_each(|at| side.stamp(at, at as u64));
        side
    }

    #[inline(always)]
    fn stamp(&mut self, at: usize, number: u64) {
        let (message, number) = (&mut self.outgoing[at], number.to_le_bytes());
        let tail = if message.len() < 16 { 0 } else { message.len() - 8 };
        message[..8].copy_from_slice(&number);
        message[tail..][..8].copy_from_slice(&number);
    }

    #[inline(always)]
    async fn send(&mut self, is_last: bool) -> Result {
        let count = self.outgoing.len();
        let at = self.sent as usize & (count - 1);
        if is_last {
            self.stamp(at, self.sent | LAST);
        }
        self.end.send(&self.outgoing[at]).await?;
        self.stamp(at, self.sent + count as u64);
        self.sent += 1;
        Ok(())
    }

    /// True if it was the last.
    #[inline(always)]
    async fn recv(&mut self) -> Result<bool> {
        self.end.recv(&mut self.incoming).await?;
        let (first, last) = (&self.incoming[..8], &self.incoming[self.incoming.len() - 8..]);
        let number = u64::from_le_bytes(first.try_into()?);
        if number & !LAST != self.received || (self.incoming.len() >= 16 && first != last) {
            return Err(format!("message {} is not what was sent", self.received).into());
        }
        self.received += 1;
        Ok(number & LAST != 0)
    }

    async fn round_trip(&mut self, is_last: bool) -> Result {
        self.send(is_last).await?;
        self.recv().await.map(drop)
    }

    /// Sends for about `time`, and returns the nanoseconds that each message took.
    async fn time(&mut self, time: Duration, is_echoed: bool) -> Result<f64> {
        let (began, before) = (Instant::now(), self.sent);
        while began.elapsed() < time {
            for _ in 0..((1 << 20) / self.incoming.len()).clamp(1, 256) {
                self.send(false).await?;
                if is_echoed {
                    self.recv().await?;
                }
            }
        }
        self.round_trip(true).await?;
        Ok(began.elapsed().as_nanos() as f64 / (self.sent - before) as f64)
    }

    async fn lead(&mut self, time: Duration) -> Result<Figures> {
        self.time(time / 4, false).await?;
        let rate = 1e9 / self.time(time, false).await?;
        let latency = self.time(time, true).await? / 2.0;
        let mut after_idling = Vec::new();
        for left in (0..=time.as_millis() / IDLE.as_millis() / 2).rev() {
            std::thread::sleep(IDLE);
            let began = Instant::now();
            self.round_trip(left == 0).await?;
            after_idling.push(began.elapsed().as_nanos() as f64);
        }
        Ok([rate, latency, median(after_idling)])
    }

    async fn follow(&mut self) -> Result {
        for is_echoed in [false, false, true, true] {
            let mut is_last = false;
            while !is_last {
                is_last = self.recv().await?;
                if is_echoed || is_last {
                    self.send(false).await?;
                }
            }
        }
        Ok(())
    }
}

/// Only this thread: the library's own have started, and stay free to move.
fn pin(side: usize) -> Result {
    let (allowed, mut own) = (sched_getaffinity(None)?, CpuSet::new());
    let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    own.set(cores[side % cores.len()]);
    Ok(sched_setaffinity(None, &own)?)
}

fn run<E: End>(options: &Options) -> Result<Figures> {
    let names = [0, 1].map(|side| format!("tokio-bench-{}-{side}", std::process::id()));
    let listening = &Barrier::new(2);
    let run_side = |side: usize| -> Result<Figures> {
        let (context, own, other) = (Context::open()?, &names[side], &names[1 - side]);
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let end = E::open(&context, Names { own, other, listening }).await?;
            let mut own = Side::new(end, options.size as usize);
            pin(side)?;
            let figures = match side {
                0 => own.lead(Duration::from_millis(options.round_ms)).await?,
                _ => own.follow().await.map(|()| Figures::default())?,
            };
            listening.wait();
            Ok(figures)
        })
    };
    std::thread::scope(|scope| {
        // The other side would wait for ever for one that has failed.
        let run_side = |side| run_side(side).unwrap_or_else(|error| exit_with(&*error));
        let [leader, _] = [0, 1].map(|side| scope.spawn(move || run_side(side)));
        leader.join().map_err(|_| "a side has panicked".into())
    })
}

fn exit_with(error: &dyn std::error::Error) -> ! {
    eprintln!("error: {error}");
    std::process::exit(1)
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn report(options: &Options) -> Result {
    let is_chosen =
        |kind: &&Kind| options.kinds.is_empty() || options.kinds.contains(&kind.0.into());
    let mut kinds: Vec<_> = KINDS.iter().filter(is_chosen).map(|it| (it, Vec::new())).collect();
    for _ in 0..options.runs {
        for (kind, samples) in &mut kinds {
            samples.push(kind.1(options)?);
        }
    }
    println!(
        "{:14}{:>12}{:>8}{:>14}{:>22}",
        "", "M messages/s", "GB/s", "latency, ns", "idle round trip, us"
    );
    let mut cases = Map::new();
    for ((name, _), samples) in kinds {
        let medians = [0, 1, 2].map(|at| median(samples.iter().map(|it| it[at]).collect()));
        let ([rate, latency, idle], size) = (medians, f64::from(options.size));
        let (millions, gigabytes, idle) = (rate / 1e6, rate * size / 1e9, idle / 1e3);
        println!("{name:14}{millions:12.3}{gigabytes:8.2}{latency:14.0}{idle:22.1}");
        let mut case: Map<_, _> =
            KEYS.iter().map(|&it| it.into()).zip(medians.map(Value::from)).collect();
        case.insert("samples".into(), json!(samples));
        cases.insert((*name).into(), case.into());
    }
    if options.json {
        println!("{}", json!({ "size": options.size, "cases": cases }));
    }
    Ok(())
}

fn main() -> ExitCode {
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    report(&Options::parse()).map_or_else(|error| exit_with(&*error), |()| ExitCode::SUCCESS)
}
