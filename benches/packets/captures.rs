//! Times the steering of captures, in turn with libpcap and with the limits.

use std::io::{Cursor, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use serde_json::{Map, Value};
use wharfage::packet::{Action, FlowPipe, Port, RxQueue};

use crate::cases::{CASES, Case, Consumer, Container};
use crate::ingest::Ingest;
use crate::libpcap::Libpcap;
use crate::report::{self, Peer, Samples};
use crate::{Options, Outcome, Tally, limits, support};

/// Installs the rules, and returns the job of receiving all that they match.
fn steer(case: &Case, port: Port) -> Outcome<impl FnOnce() -> Outcome<Tally>> {
    let mut queues = support::queues(&port, case.queues);
    let action =
        if let [queue] = &queues[..] { Action::queue(queue) } else { Action::rss(&queues) };
    let mut root = FlowPipe::root(&port);
    for rule in case.rules() {
        root.add(0, rule, action.clone())?;
    }
    let mut tally = case.tally();
    Ok(move || {
        while let Some(burst) = RxQueue::recv_any(&mut queues)? {
            burst.iter().for_each(|frame| tally.add(frame.data));
        }
        Ok(tally)
    })
}

/// A capture in a file and in memory, and what matches in it.
struct Job<'a> {
    case: &'a Case,
    file: &'a Path,
    bytes: Arc<[u8]>,
    frames: usize,
    expected: Tally,
}

impl Job<'_> {
    fn rate(&self, work: impl FnOnce() -> Outcome<()>) -> Outcome<f64> {
        let start = Instant::now();
        work()?;
        Ok(self.frames as f64 / start.elapsed().as_secs_f64())
    }

    fn checked_rate(&self, who: &str, work: impl FnOnce() -> Outcome<Tally>) -> Outcome<f64> {
        let (name, expected) = (self.case.name, self.expected);
        self.rate(|| match work()? {
            tally if tally == expected => Ok(()),
            tally => Err(format!("{name}: {who} saw {tally:?}, not {expected:?}").into()),
        })
    }

    fn port_rate(&self) -> Outcome<f64> {
        let port = match self.case.container {
            Container::Reader => Port::from_reader(Cursor::new(Arc::clone(&self.bytes))),
            _ => Port::open_capture(self.file)?,
        };
        self.checked_rate("wharfage", steer(self.case, port)?)
    }

    fn measure(&self, runs: u32, libpcap: Option<&Libpcap>) -> Outcome<Value> {
        let (case, file) = (self.case, self.file);
        let (ingest, saves) = match case.consumer {
            Consumer::Ingest { saves } => (Some(Ingest::build()?), saves),
            _ => (None, false),
        };
        let mut ours = Samples::default();
        let [mut pcap, mut mmap, mut inflate] = ["libpcap", "mmap", "inflate"].map(Peer::new);
        for _ in 0..runs {
            let folder = tempfile::tempdir()?;
            let output = |name| saves.then(|| folder.path().join(name));
            ours.0.push(match &ingest {
                Some(ingest) => self.rate(|| ingest.run(file, output("ours"), self.expected))?,
                None => self.port_rate()?,
            });
            if let Some((libpcap, filter)) = libpcap.zip(case.filter) {
                let work = || libpcap.filter(file, filter, output("theirs"), case.tally());
                pcap.rates.0.push(self.checked_rate(pcap.name, work)?);
            }
            if case.has_mapped_filter {
                let work = || limits::filter_mapped(file, case.tally());
                mmap.rates.0.push(self.checked_rate(mmap.name, work)?);
            }
            if case.container == Container::Gzip {
                inflate.rates.0.push(self.rate(|| limits::inflate(file))?);
            }
        }
        let limits = [mmap, inflate].into_iter().filter(|limit| !limit.rates.0.is_empty());
        let peers: Vec<_> = case.filter.map(|_| pcap).into_iter().chain(limits).collect();
        let mut row = report::row(case.name, &ours, &peers);
        row["frames"] = self.frames.into();
        row["matched"] = self.expected.frames.into();
        Ok(row)
    }
}

pub fn run(options: &Options, results: &mut Map<String, Value>) -> Outcome<()> {
    let libpcap = Libpcap::load();
    for case in CASES.iter().filter(|case| options.wants(case.name)) {
        let (bytes, frames, expected) = case.capture(options.megabytes * 1_000_000);
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(&bytes)?;
        let job = Job { case, file: file.path(), bytes: bytes.into(), frames, expected };
        results.insert(case.name.into(), job.measure(options.runs, libpcap.as_ref())?);
    }
    for few in ["rules_10", "all_match_rules_10"] {
        let many = format!("{few}000");
        let rate = |name: &str| results.get(name)?["frames_per_s"].as_f64();
        if let Some(cost) = rate(few).zip(rate(&many)).map(|(few, many)| few / many) {
            println!("{many} costs {cost:.2} times {few}");
            results[&many]["cost_over_10_rules"] = cost.into();
        }
    }
    Ok(())
}
