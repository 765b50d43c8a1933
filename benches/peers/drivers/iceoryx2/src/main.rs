//! Times 64-byte samples between two processes: `iceoryx2-driver queue_lat|queue_bw` prints one
//! JSON object, with the keys of the transfer benchmark.

use std::os::unix::process::parent_id;
use std::process::Command;
use std::time::Instant;

use iceoryx2::prelude::*;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const MESSAGES: u64 = 30_000;
/// The first one warms up.
const ROUNDS: usize = 4;

/// Moves this thread to the first or the second of its cores.
fn pin(nth: usize) -> Result {
    // SAFETY: zeroes are an empty set, and each call is given a set and its size.
    unsafe {
        let [mut allowed, mut one]: [libc::cpu_set_t; 2] = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&allowed), &mut allowed);
        let mut cores = (0..libc::CPU_SETSIZE as usize).filter(|&it| libc::CPU_ISSET(it, &allowed));
        libc::CPU_SET(cores.nth(nth).ok_or("two cores are needed")?, &mut one);
        libc::sched_setaffinity(0, size_of_val(&one), &one);
    }
    Ok(())
}

fn main() -> Result {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (is_latency, leads) = match arguments.first().map(String::as_str) {
        Some(test @ ("queue_lat" | "queue_bw")) => (test == "queue_lat", arguments.len() == 1),
        _ => return Err("usage: iceoryx2-driver queue_lat|queue_bw".into()),
    };
    // SAFETY: it has no preconditions. Neither side then spins for ever if the other fails.
    unsafe { libc::alarm(60) };
    let leader = if leads { std::process::id() } else { parent_id() };
    let node = NodeBuilder::new().create::<ipc::Service>()?;
    let service = |from_leader: bool| -> Result<_> {
        Ok(node
            .service_builder(&format!("peers-{leader}-{from_leader}").as_str().try_into()?)
            .publish_subscribe::<[u64; 8]>()
            .max_publishers(1)
            .max_subscribers(1)
            .history_size(0)
            .subscriber_max_buffer_size(if is_latency { 1 } else { 1024 })
            .enable_safe_overflow(is_latency)
            .open_or_create()?)
    };
    let publisher = service(leads)?.publisher_builder().create()?;
    let subscriber = service(!leads)?.subscriber_builder().create()?;
    let mut follower = Command::new(std::env::current_exe()?);
    let follower = leads.then(|| follower.args([&arguments[0], "follow"]).spawn()).transpose()?;
    pin(leads.into())?;

    let send = |number: u64| -> Result {
        Ok(publisher.loan_uninit()?.write_payload([number; 8]).send().map(drop)?)
    };
    let receive = |number: u64| -> Result {
        loop {
            match subscriber.receive()? {
                Some(sample) if sample[0] == number && sample[7] == number => return Ok(()),
                Some(_) => return Err("a sample is not what was sent".into()),
                None => {}
            }
        }
    };
    let (forth, back) = (
        |number| if leads { send(number) } else { receive(number) },
        |number| if leads { receive(number) } else { send(number) },
    );
    back(0)?;
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let start = Instant::now();
        for number in 1..=MESSAGES {
            forth(number)?;
            if is_latency || number == MESSAGES {
                back(number)?;
            }
        }
        times.push(start.elapsed());
    }
    // The follower's last answer would go with its publisher.
    forth(0)?;
    if let Some(mut follower) = follower {
        follower.wait()?;
        times[1..].sort();
        let legs = MESSAGES as f64 * if is_latency { 2.0 } else { 1.0 };
        let time = times[ROUNDS / 2].as_secs_f64() / legs;
        println!(r#"{{"latency_ns": {}, "messages_per_s": {}}}"#, time * 1e9, 1.0 / time);
    }
    Ok(())
}
