//! Times each back end on a flooded link, in turn with `recvmmsg`.

use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};
use wharfage::packet::{Action, FlowPipe, Match, Port, RxQueue};

use crate::sender::FILLING;
use crate::sockets::Recvmmsg;
use crate::veth::Veth;
use crate::{Options, Outcome, Tally, WANTED_PORT, lab, median};

pub const CASES: [&str; 3] = ["socket", "xdp", "doca"];

const WARM_UP: Duration = Duration::from_millis(100);
const FIRST_FRAME_WAIT: Duration = Duration::from_secs(30);
const RECEIVE_WAIT: Duration = Duration::from_millis(100);

struct Link<'a> {
    interface: &'a str,
    /// `None` if another host sends.
    veth: Option<Veth>,
    time: Duration,
}

impl Link<'_> {
    /// The frames a second that repeated calls of `receive` get.
    fn rate(&self, mut receive: impl FnMut(&mut Tally) -> Outcome<()>) -> Outcome<f64> {
        let mut span = |time: Duration, enough: u64| -> Outcome<f64> {
            let (mut tally, start) = (Tally::default(), Instant::now());
            while start.elapsed() < time && tally.frames < enough {
                receive(&mut tally)?;
            }
            if tally.frames == 0 {
                let fix = "run this benchmark with `--send ADDRESS` on another host";
                return Err(format!("no frames came on {}: {fix}", self.interface).into());
            }
            if tally.last_bytes != tally.frames * u64::from(FILLING) {
                return Err("some frames are not the sender's".into());
            }
            Ok(tally.frames as f64 / start.elapsed().as_secs_f64())
        };
        let mut measure = || {
            span(FIRST_FRAME_WAIT, 1)?;
            span(WARM_UP, u64::MAX)?;
            span(self.time, u64::MAX)
        };
        match &self.veth {
            Some(veth) => veth.flooded(measure),
            None => measure(),
        }
    }

    /// Also returns the share of the frames that the port lost.
    fn port_rate(&self, backend: &str) -> Outcome<(f64, f64)> {
        let port = Port::builder(self.interface).backend(backend.parse()?).open()?;
        let mut queue = RxQueue::new(&port)?;
        let wanted = Match::any().protocol(17).dst_port(WANTED_PORT);
        FlowPipe::root(&port).add(0, wanted, Action::queue(&queue))?;
        let rate = self.rate(|tally| {
            let burst = queue.recv_timeout(RECEIVE_WAIT)?.ok_or("the port has stopped")?;
            burst.iter().for_each(|frame| tally.add(frame.data));
            Ok(())
        })?;
        let stats = port.stats()?;
        Ok((rate, stats.dropped.total() as f64 / (stats.frames - stats.passed) as f64))
    }

    fn measure(&self, backend: &str, runs: u32) -> Outcome<Value> {
        let mut samples = Vec::new();
        for _ in 0..runs {
            let (ours, lost) = self.port_rate(backend)?;
            let mut socket = Recvmmsg::open(RECEIVE_WAIT)?;
            let theirs = self.rate(|tally| socket.receive(tally))?;
            samples.push([ours, lost, theirs, ours / theirs]);
        }
        let [ours, lost, theirs, ratio] = [0, 1, 2, 3].map(|at| {
            median(samples.iter().map(|sample| sample[at]).collect()).unwrap_or_default()
        });
        let (millions, percent) = ([ours / 1e6, theirs / 1e6], lost * 100.0);
        println!(
            "{backend:<22} {percent:>10.1} {:>14.2} {:>14.2} {ratio:>6.2}",
            millions[0], millions[1]
        );
        Ok(json!({
            "frames_per_s": ours,
            "lost_share": lost,
            "recvmmsg_frames_per_s": theirs,
            "ratio": ratio,
        }))
    }
}

pub fn run(options: &Options, results: &mut Map<String, Value>) -> Outcome<()> {
    let is_wanted =
        |&case: &&str| if case == "doca" { options.names(case) } else { options.wants(case) };
    let backends: Vec<_> = CASES.into_iter().filter(is_wanted).collect();
    if options.iface.is_some() && backends.len() < options.cases.len() {
        return Err(
            "with --iface, name each of socket, xdp and doca at most once, and no capture".into()
        );
    }
    if backends.is_empty() {
        return Ok(());
    }
    let veth = match &options.iface {
        Some(_) => None,
        None if options.names("doca") => return Err("doca needs a NIC: give --iface".into()),
        None if rustix::process::geteuid().is_root() => Some(Veth::new(options.size.into())?),
        None if options.cases.is_empty() => {
            println!("socket and xdp were NOT run: they need root");
            return Ok(());
        }
        None => return Err("a veth pair needs root".into()),
    };
    let interface = options.iface.as_deref().unwrap_or(lab::NEAR);
    let link =
        Link { interface, veth, time: options.seconds.unwrap_or(Duration::from_millis(500)) };
    println!("{:<22} {:>10} wharfage, Mpps recvmmsg, Mpps  ratio", "back end", "lost, %");
    for backend in backends {
        results.insert(backend.into(), link.measure(backend, options.runs)?);
    }
    Ok(())
}
