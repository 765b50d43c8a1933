//! What a peer costs: the time to connect, and resident memory while it is idle.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Plan, connect, listen, receive_round, send_round};
use crate::session::Session;
use crate::{Job, Result};

/// More than any lane or ring holds, so that all its pages have been touched.
const TRAFFIC_BYTES: usize = 1 << 20;

fn resident_bytes() -> Result<f64> {
    let text = std::fs::read_to_string("/proc/self/smaps_rollup")?;
    let field = text.lines().find_map(|line| line.strip_prefix("Rss:")?.strip_suffix("kB"));
    Ok(field.ok_or("the kernel gives no Rss")?.trim().parse::<f64>()? * 1024.0)
}

fn traffic(job: Job) -> u64 {
    (TRAFFIC_BYTES.div_ceil(job.size) * Plan::peers(job)) as u64
}

/// Memory is the growth of the larger side, for each peer: after one message, and after traffic.
pub fn measure_setup(job: Job, session: &mut Session) -> Result<Value> {
    let (address, mut plan) = (String::from_utf8(session.hear()?)?, Plan::new(job));
    let (peers, before) = (Plan::peers(job), resident_bytes()?);
    let (mut outlets, mut times) = (Vec::new(), Vec::<Duration>::new());
    for _ in 0..peers {
        let start = Instant::now();
        let mut outlet = connect(job, session, &address)?;
        outlet.send(&plan, 0)?;
        outlet.finish(&plan)?;
        times.push(start.elapsed());
        outlets.push(outlet);
    }
    plan.advance(peers as u64);
    let mut growth = || -> Result<[f64; 2]> {
        let theirs = f64::from_le_bytes(session.swap(&[])?[..].try_into()?);
        Ok([resident_bytes()? - before, theirs].map(|bytes| bytes / peers as f64))
    };
    let idle = growth()?;
    send_round(&mut outlets, &mut plan, traffic(job))?;
    let used = growth()?;
    session.tell(&[])?;

    times.sort();
    let mut result = job.to_json();
    result["connect_ns"] = json!(times[peers / 2].as_secs_f64() * 1e9);
    for (key, [connecting, listening]) in [("idle", idle), ("used", used)] {
        result[format!("{key}_bytes")] = json!(connecting.max(listening));
        result[format!("{key}_listener_bytes")] = json!(listening);
    }
    Ok(result)
}

pub fn serve_setup(job: Job, session: &mut Session) -> Result {
    let before = resident_bytes()?;
    let (mut inlet, mut plan) = (listen(job, session)?, Plan::new(job));
    for count in [Plan::peers(job) as u64, traffic(job)] {
        session.follow(job.is_passive(), || receive_round(&mut *inlet, &mut plan, count))?;
        session.tell(&(resident_bytes()? - before).to_le_bytes())?;
    }
    session.hear().map(drop)
}
