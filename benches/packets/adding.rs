//! Times the adding of rules, at two sizes that differ tenfold.

use std::io;
use std::net::Ipv4Addr;
use std::time::Instant;

use serde_json::{Value, json};
use wharfage::packet::{Action, FlowPipe, Match, Port};

use crate::Outcome;
use crate::cases::scatter;
use crate::report::Samples;

pub const CASE: &str = "add_rules";
const COUNTS: [usize; 2] = [10_000, 100_000];

/// A source prefix in a /24 of its own, so that no two rules overlap.
fn rule(index: usize, lens: &[u8]) -> Match {
    let network = (index as u32).wrapping_mul(0x9e_3779) << 8;
    let len = lens[scatter(index) as usize % lens.len()];
    Match::udp4().src_prefix(Ipv4Addr::from_bits(network | scatter(index) as u32 >> 24), len)
}

fn nanos_per_rule(count: usize, lens: &[u8]) -> Outcome<f64> {
    let mut root = FlowPipe::root(&Port::from_reader(io::empty()));
    let start = Instant::now();
    for index in 0..count {
        root.add(0, rule(index, lens), Action::Drop)?;
    }
    Ok(start.elapsed().as_nanos() as f64 / count as f64)
}

pub fn run(runs: u32) -> Outcome<Value> {
    let mut results = json!({});
    for (kind, lens) in [("exact", &[32][..]), ("prefixes", &[24, 26, 28, 32])] {
        for count in COUNTS {
            let samples = (0..runs).map(|_| nanos_per_rule(count, lens));
            let nanos = Samples(samples.collect::<Outcome<_>>()?).median().unwrap_or_default();
            println!("{CASE}: {count} {kind}, {nanos:.0} ns each");
            results[kind][count.to_string()] = json!({ "ns_per_rule": nanos });
        }
    }
    Ok(results)
}
