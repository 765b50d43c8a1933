//! All that is printed. Not by `println!`, which panics if the reader has gone.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{DecimalBytes, HumanCount, ProgressBar, ProgressFinish};
use serde_json::{Value, json};
use wharfage::packet::{Counters, PortStats};
use wharfage::urma::Device;

use crate::gpu::Verified;
use crate::options::Options;
use crate::{Result, output};

/// Shorter runs show no progress.
const LONG_RUN: Duration = Duration::from_secs(2);
const BETWEEN_PLAIN_LINES: Duration = Duration::from_secs(10);

pub struct Totals {
    pub stats: PortStats,
    pub matched: Counters,
    pub delivered: Counters,
    pub verified: Option<Verified>,
    pub time: Duration,
}

pub struct Report<'a> {
    options: &'a Options,
    to_stderr: bool,
}

impl<'a> Report<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        let to_stderr = output::takes_stdout(options);
        if to_stderr && options.json {
            return Err("--json and --write cannot share standard output".into());
        }
        Ok(Self { options, to_stderr })
    }

    pub fn start(&self, device: &Device) -> Result<()> {
        let kind = match device.is_software() {
            true => "the software URMA device: shared memory, no hardware",
            false => "URMA hardware",
        };
        let queues = self.options.queues;
        self.print(&[
            format!("source     {}", self.options.source_name()),
            format!("device     {} ({kind})", device.name()),
            format!(
                "rule       {}, into {queues} {}",
                self.options.rule_name(),
                if queues == 1 { "queue" } else { "queues by RSS" }
            ),
        ])
    }

    pub fn finish(&self, totals: Totals) -> Result<()> {
        let Totals { stats, matched, delivered, verified, time } = totals;
        let (seconds, dropped) = (time.as_secs_f64(), stats.dropped.total());
        let rate = |count: u64| HumanCount((count as f64 / seconds) as u64);
        let by_cause = stats.dropped.by_cause().filter(|&(_, frames)| frames > 0);
        let by_cause: Vec<_> = by_cause.collect();
        let causes: String = by_cause
            .iter()
            .map(|&(cause, frames)| format!("; {cause} {}", HumanCount(frames)))
            .collect();
        let mut lines = vec![
            format!("frames     {}", HumanCount(stats.frames)),
            format!("matched    {}", HumanCount(matched.frames)),
            format!(
                "delivered  {} ({} bytes), content and order checked",
                HumanCount(delivered.frames),
                HumanCount(delivered.bytes)
            ),
            format!("dropped    {}{causes}", HumanCount(dropped)),
            format!("time       {seconds:.3} s"),
            format!(
                "rate       {} frames/s read; {} frames/s ({}/s) delivered",
                rate(stats.frames),
                rate(delivered.frames),
                DecimalBytes(rate(delivered.bytes).0)
            ),
        ];
        if let Some(Verified { gpu, checksums }) = &verified {
            let classes =
                checksums.map(|(class, frames)| format!("{} {class}", HumanCount(frames)));
            lines.push(format!("checksums  {}, on {gpu}", classes.join("; ")));
        }
        if self.options.json {
            let mut totals = json!({
                "frames": stats.frames,
                "matched": matched.frames,
                "delivered": delivered.frames,
                "delivered_bytes": delivered.bytes,
                "dropped": dropped,
            "dropped_by_cause": Value::from_iter(by_cause),
                "seconds": seconds,
            });
            if let Some(verified) = verified {
                totals["checksums"] = Value::from_iter(verified.checksums);
            }
            lines.push(totals.to_string());
        }
        self.print(&lines)
    }

    fn print(&self, lines: &[String]) -> Result<()> {
        let text = lines.join("\n") + "\n";
        let written = match self.to_stderr {
            true => io::stderr().write_all(text.as_bytes()),
            false => io::stdout().write_all(text.as_bytes()),
        };
        Ok(written.map_err(|cause| format!("cannot write to standard output: {cause}"))?)
    }
}

/// A spinner on a terminal, and otherwise a line now and then.
pub struct Progress {
    spinner: Option<ProgressBar>,
    due: Duration,
}

impl Progress {
    pub fn new() -> Self {
        let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        let draws = io::stderr().is_terminal() && !spinner.is_hidden();
        Self { spinner: draws.then_some(spinner), due: LONG_RUN }
    }

    pub fn show(&mut self, time: Duration, stats: impl FnOnce() -> PortStats) {
        if time < self.due {
            return;
        }
        let stats = stats();
        let (frames, matched) = (HumanCount(stats.frames), HumanCount(stats.frames - stats.passed));
        let text = format!("after {} s: {frames} frames, {matched} matched", time.as_secs());
        if let Some(spinner) = &self.spinner {
            spinner.set_message(text);
            spinner.tick();
        } else {
            note(&text);
            self.due = time + BETWEEN_PLAIN_LINES;
        }
    }
}

pub fn failure(cause: &dyn Display) {
    // A path can hold a line break.
    note(&format!("ingest: {cause}").replace('\n', "\\n"));
}

fn note(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}
