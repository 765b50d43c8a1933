//! The cost of a message as the queues grow: `cargo bench --bench matching`.
//!
//! One thread sends 8-byte messages from one endpoint to another, where that many receives have been
//! posted, or that many messages wait. Sending, matching and completing are all timed.

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use clap::Parser;
use wharfage::Wait;
use wharfage::tagged::{Endpoint, Filter, Parts, Peer};
use wharfage::urma::Context;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// How many are sent before the receiver has a turn.
const BURST: usize = 64;

/// Times a message while many receives are posted, or many messages wait.
#[derive(Parser)]
#[command(name = "matching")]
struct Arguments {
    /// One row, such as posted_in_order; all of them if none is given
    case: Option<String>,
    /// How many receives or messages [default: a range]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=50_000))]
    entries: Option<u64>,
    /// End with one line of JSON: the last column, by row
    #[arg(long)]
    json: bool,
    /// Cargo passes this; without it, nothing runs
    #[arg(long, hide = true)]
    bench: bool,
}

struct Rig {
    receiver: Endpoint,
    sender: Endpoint,
    peer: Peer,
    buffers: Vec<Parts>,
}

/// Entry `number` has a tag of its own, and ignores low bits in one of `masks` ways, if any.
fn filter(number: u64, masks: u64) -> Filter {
    Filter::tag(number << 16).ignore(number.checked_rem(masks).map_or(0, |it| (2 << it) - 1))
}

impl Rig {
    fn send(&mut self, numbers: &[u64]) -> Result {
        for number in numbers {
            self.sender.send(self.peer.tag(number << 16), &number.to_le_bytes(), Wait::Forever)?;
        }
        Ok(())
    }

    fn post(&mut self, number: u64, masks: u64) -> Result {
        let buffer = self.buffers.pop().unwrap_or_else(|| vec![0; 8].into());
        Ok(self.receiver.post_recv(filter(number, masks), buffer, number).map(drop)?)
    }

    fn complete(&mut self) -> Result {
        let completion = self.receiver.wait(Wait::Forever)?;
        if completion.bytes() != completion.id.to_le_bytes() {
            return Err(format!("receive {} has another's message", completion.id).into());
        }
        completion.result?;
        self.buffers.push(completion.buffers);
        Ok(())
    }

    /// Posts all, and times their messages, which come in `order`.
    fn posted(&mut self, order: &[u64], masks: u64) -> Result<Duration> {
        (0..order.len() as u64).try_for_each(|number| self.post(number, masks))?;
        let start = Instant::now();
        for burst in order.chunks(BURST) {
            self.send(burst)?;
            burst.iter().try_for_each(|_| self.complete())?;
        }
        Ok(start.elapsed())
    }

    /// Lets all arrive, and times their receives, which come in `order`.
    fn unexpected(&mut self, order: &[u64], masks: u64) -> Result<Duration> {
        for burst in Vec::from_iter(0..order.len() as u64).chunks(BURST) {
            self.send(burst)?;
            while self.receiver.peek(burst[burst.len() - 1] << 16, Wait::No).is_err() {}
        }
        let start = Instant::now();
        order
            .iter()
            .try_for_each(|&number| self.post(number, masks).and_then(|()| self.complete()))?;
        Ok(start.elapsed())
    }
}

fn main() -> Result {
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let (arguments, context) = (Arguments::parse(), Context::open()?);
    let counts = arguments.entries.map_or(vec![100, 1000, 10_000, 50_000], |count| vec![count]);
    println!("ns per message, on {}", context.device().name());
    print!("{:<33}", "entries:");
    counts.iter().for_each(|count| print!("{count:>8}"));
    println!();
    let queues = [
        ("posted", Rig::posted as fn(&mut Rig, &[u64], u64) -> _),
        ("unexpected", Rig::unexpected),
    ];
    let orders = [
        (0, "in_order"),
        (0, "reversed"),
        (0, "shuffled"),
        (1, "masked_reversed"),
        (4, "four_masks_reversed"),
    ];
    let mut results = serde_json::Map::new();
    for ((queue, run), (masks, order)) in queues.into_iter().flat_map(|a| orders.map(|b| (a, b))) {
        let case = format!("{queue}_{order}");
        if arguments.case.as_ref().is_some_and(|wanted| *wanted != case) {
            continue;
        }
        let listen =
            |end| Endpoint::listen(&context, &format!("matching-{}-{end}", std::process::id()));
        let (receiver, mut sender) = (listen("to")?, listen("from")?);
        let peer = sender.peer(receiver.address().as_ref())?;
        let mut rig = Rig { receiver, sender, peer, buffers: Vec::new() };
        print!("{case:<33}");
        for &count in &counts {
            let mut numbers = Vec::from_iter(0..count);
            match order {
                "in_order" => {}
                "shuffled" => fastrand::Rng::with_seed(1).shuffle(&mut numbers),
                _ => numbers.reverse(),
            }
            let times = (0..(300_000 / count).max(9)).map(|_| run(&mut rig, &numbers, masks));
            let mut times = times.collect::<Result<Vec<_>>>()?;
            times.sort();
            let ns = times[times.len() / 2].as_secs_f64() * 1e9 / count as f64;
            print!("{ns:>8.1}");
            results.insert(case.clone(), ns.into());
        }
        println!();
    }
    if results.is_empty() {
        return Err("there is no such case; a run without one lists them".into());
    }
    if arguments.json {
        println!("{}", serde_json::Value::from(results));
    }
    Ok(())
}
