//! The leader times a job's rounds, and the follower plays its part in them.

use std::time::{Duration, Instant};

use clap::{Args, value_parser};
use serde_json::{Value, json};

use crate::session::Session;
use crate::varied::{self, Plan};
use crate::{Job, Result, Round, Test};

/// Long enough for the other side to have stopped polling. Each is up to half as long again, so
/// that it keeps step with no timer.
const PAUSE: Duration = Duration::from_millis(2);
const MAX_TRIPS: u64 = 200_000;

#[derive(Args, Clone, Copy)]
pub struct Timing {
    /// Timed rounds, of which the median is reported
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
    /// About how long a round takes
    #[arg(long, value_name = "MS", default_value_t = 100, value_parser = value_parser!(u16).range(1..))]
    round_ms: u16,
    /// Pause before each round trip, so that the other side has to be woken
    #[arg(long)]
    pub sleep: bool,
}

struct Leader<'a> {
    session: &'a mut Session,
    round: Round,
}

impl Leader<'_> {
    /// The time of `play`, in which the follower takes `count` messages.
    fn time(&mut self, count: u64, play: impl FnOnce(&mut Round) -> Result) -> Result<Duration> {
        self.session.swap(&count.to_le_bytes())?;
        let start = Instant::now();
        play(&mut self.round)?;
        // The peer answers once it has received and checked everything.
        self.session.swap(&[])?;
        Ok(start.elapsed())
    }

    /// A multiple of `step` messages that takes about `time`. Finding it also warms up.
    fn count_for(&mut self, time: Duration, step: u64) -> Result<u64> {
        let (mut steps, mut was_long) = (1, false);
        loop {
            let taken = self.time(steps * step, |round| round(steps * step))?;
            let is_long = taken >= time / 4;
            if is_long && was_long {
                return Ok((steps as f64 * time.div_duration_f64(taken)).ceil() as u64 * step);
            }
            (steps, was_long) = (if is_long { steps } else { steps * 2 }, is_long);
        }
    }

    /// The sorted times of `count` round trips, each by itself.
    fn trips(&mut self, count: u64, pauses: bool) -> Result<Vec<Duration>> {
        let mut times = Vec::with_capacity(count as usize);
        self.time(count, |round| {
            (0..count).try_for_each(|_| {
                if pauses {
                    std::thread::sleep(PAUSE.mul_f64(1.0 + fastrand::f64() / 2.0));
                }
                let start = Instant::now();
                round(1).map(|()| times.push(start.elapsed()))
            })
        })?;
        times.sort();
        Ok(times)
    }
}

/// The job's description, with its figures.
pub fn measure(job: Job, timing: Timing, session: &mut Session) -> Result<Value> {
    session.tell(job.to_json().to_string().as_bytes())?;
    if job.shape.setup {
        return varied::measure_setup(job, session);
    }
    let mut leader = Leader { round: job.prepare(session)?, session };
    let (time, rounds) = (Duration::from_millis(timing.round_ms.into()), u64::from(timing.rounds));
    let (step, mean_size) = match job.is_varied() {
        true if job.test.is_latency() => (1, Plan::mean_size(job)),
        true => (Plan::step(job), Plan::mean_size(job)),
        false => (job.batch as u64, job.size as f64),
    };
    // The plain loops compare each round's last message whole, which must not be much of it.
    let least = if job.is_varied() { 1 } else { ((2 << 30) / job.size.max(1) as u64).clamp(1, 32) };
    let count = leader.count_for(time, step)?.max(least.next_multiple_of(step));
    let mut result = job.to_json();
    let mut trips = Vec::new();
    if job.test.is_latency() {
        let pauses = (time.div_duration_f64(PAUSE) as u64).max(1) * rounds;
        let count = if timing.sleep { pauses } else { (count * 2).min(MAX_TRIPS) };
        trips = leader.trips(count, timing.sleep)?;
        let at = |share: f64| trips[(trips.len() as f64 * share) as usize].as_secs_f64() * 1e9;
        result["round_trip_ns"] = json!(at(0.5));
        result["round_trip_p999_ns"] = json!((trips.len() >= 1000).then(|| at(0.999)));
    }
    let each = if timing.sleep {
        trips[trips.len() / 2].as_secs_f64()
    } else {
        let times = (0..rounds).map(|_| leader.time(count, |round| round(count)));
        let mut times = times.collect::<Result<Vec<_>>>()?;
        times.sort();
        times[times.len() / 2].as_secs_f64() / count as f64
    };
    leader.session.tell(&[])?;
    let seconds =
        if job.test.is_latency() && job.test != Test::ReadLat { each / 2.0 } else { each };
    result["latency_ns"] = json!(job.test.is_latency().then_some(seconds * 1e9));
    result["messages_per_s"] = json!(1.0 / seconds);
    result["bytes_per_s"] = json!(mean_size / seconds);
    Ok(result)
}

pub fn serve(mut session: Session) -> Result {
    while let Some(job) = session.hear_or_end()? {
        let job = Job::from_json(&serde_json::from_slice(&job)?).ok_or("the peer sent no job")?;
        if job.shape.setup {
            varied::serve_setup(job, &mut session)?;
            continue;
        }
        let mut round = job.prepare(&mut session)?;
        while let Ok(count) = session.hear()?.try_into() {
            session.tell(&[])?;
            session.follow(job.is_passive(), || round(u64::from_le_bytes(count)))?;
            session.tell(&[])?;
        }
    }
    Ok(())
}
