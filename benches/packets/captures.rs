//! Times the steering of captures, in turn with libpcap where that can do the same job.

use std::io::{Cursor, Write};
use std::sync::Arc;
use std::time::Instant;

use serde_json::{Map, Value, json};
use wharfage::packet::{Action, FlowPipe, Port, RxQueue};

use crate::cases::{CASES, Case, Container};
use crate::libpcap::Libpcap;
use crate::{Options, Outcome, Tally, median, support};

/// Installs the rules, and returns the job of receiving all that they match.
fn steer(case: &Case, port: Port) -> Outcome<impl FnOnce() -> Outcome<Tally>> {
    let mut queues = support::queues(&port, case.queues);
    let action =
        if let [queue] = &queues[..] { Action::queue(queue) } else { Action::rss(&queues) };
    let mut root = FlowPipe::root(&port);
    for rule in case.rules() {
        root.add(0, rule, action.clone())?;
    }
    Ok(move || {
        let mut tally = Tally::default();
        while let Some(burst) = RxQueue::recv_any(&mut queues)? {
            burst.iter().for_each(|frame| tally.add(frame.data));
        }
        Ok(tally)
    })
}

fn measure(case: &Case, options: &Options, libpcap: Option<&Libpcap>) -> Outcome<Value> {
    let (capture, frames, expected) = case.capture(options.megabytes * 1_000_000);
    let capture = Arc::<[u8]>::from(capture);
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(&capture)?;
    let rate = |who: &str, job: Box<dyn FnOnce() -> Outcome<Tally> + '_>| -> Outcome<f64> {
        let start = Instant::now();
        let tally = job()?;
        let seconds = start.elapsed().as_secs_f64();
        if tally != expected {
            return Err(format!("{}: {who} saw {tally:?}, not {expected:?}", case.name).into());
        }
        Ok(frames as f64 / seconds)
    };

    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..options.runs {
        let port = match case.container {
            Container::Reader => Port::from_reader(Cursor::new(Arc::clone(&capture))),
            _ => Port::open_capture(file.path())?,
        };
        ours.push(rate("wharfage", Box::new(steer(case, port)?))?);
        if let Some((libpcap, filter)) = libpcap.zip(case.filter) {
            theirs.push(rate("libpcap", Box::new(|| libpcap.filter(file.path(), filter)))?);
        }
    }
    let ratio = median(ours.iter().zip(&theirs).map(|(ours, theirs)| ours / theirs).collect());
    let (ours, theirs) = (median(ours), median(theirs));

    let millions = |rate: Option<f64>| rate.map(|rate| format!("{:.1}", rate / 1e6));
    let absent = if case.filter.is_some() { "missing" } else { "-" };
    println!(
        "{:<22} {:>10} {:>14} {:>13} {:>6}",
        case.name,
        frames,
        millions(ours).unwrap_or_default(),
        millions(theirs).unwrap_or(absent.into()),
        ratio.map_or("-".into(), |ratio| format!("{ratio:.2}")),
    );
    Ok(json!({
        "frames": frames,
        "matched": expected.frames,
        "frames_per_s": ours,
        "libpcap_frames_per_s": theirs,
        "ratio": ratio,
    }))
}

pub fn run(options: &Options, results: &mut Map<String, Value>) -> Outcome<()> {
    let libpcap = Libpcap::load();
    println!("{:<22} {:>10} wharfage, Mpps libpcap, Mpps  ratio", "case", "frames");
    for case in &CASES {
        if options.wants(case.name) {
            results.insert(case.name.into(), measure(case, options, libpcap.as_ref())?);
        }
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
