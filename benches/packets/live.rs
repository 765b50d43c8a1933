//! Times each back end on a flooded link, in turn with `recvmmsg` and a bare AF_XDP receiver.

use std::time::{Duration, Instant};

use serde_json::{Map, Value};
use wharfage::packet::{Action, FlowPipe, Match, Port, RxQueue};

use crate::af_xdp::{self, AfXdp};
use crate::report::{self, Peer, Samples};
use crate::sender::FILLING;
use crate::sockets::Recvmmsg;
use crate::veth::Veth;
use crate::{Options, Outcome, Tally, WANTED_PORT, lab};

pub const CASES: [&str; 3] = ["socket", "xdp", "doca"];

const WARM_UP: Duration = Duration::from_millis(50);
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
            if tally.sum != tally.frames * u64::from(FILLING) {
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
        let wanted = Match::udp().dst_port(WANTED_PORT);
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
        let [mut ours, mut lost] = [(); 2].map(|()| Samples::default());
        let [mut recvmmsg, mut generator, mut stack] =
            ["recvmmsg", "generator", "stack"].map(Peer::new);
        // It takes every frame of one queue, which only a link of our own can spare.
        let fits = |veth: &Veth| backend == "xdp" && veth.frame_len <= af_xdp::LONGEST_FRAME;
        let settings =
            af_xdp::SETTINGS.into_iter().filter(|_| self.veth.as_ref().is_some_and(fits));
        let mut bare: Vec<_> = settings
            .map(|it| (it, Peer { setting: Some(it.to_string()), ..Peer::new("af_xdp") }))
            .collect();
        for _ in 0..runs {
            let (rate, share) = self.port_rate(backend)?;
            ours.0.push(rate);
            lost.0.push(share);
            for (setting, peer) in &mut bare {
                let mut socket = AfXdp::open(self.interface, *setting, RECEIVE_WAIT)?;
                peer.rates.0.push(self.rate(|tally| socket.receive(tally))?);
            }
            if let Some(veth) = &self.veth {
                if backend == "socket" {
                    stack.rates.0.push(veth.bare_rate(WARM_UP, self.time)?);
                }
                let _drops_all = af_xdp::attach(self.interface)?;
                generator.rates.0.push(veth.bare_rate(WARM_UP, self.time)?);
            }
            let mut socket = Recvmmsg::open(RECEIVE_WAIT)?;
            recvmmsg.rates.0.push(self.rate(|tally| socket.receive(tally))?);
        }
        let rate = |peer: &Peer| peer.rates.median().unwrap_or_default() as u64;
        let best = bare.into_iter().map(|(_, peer)| peer).max_by_key(rate);
        let limits = [stack, generator].into_iter().filter(|limit| !limit.rates.0.is_empty());
        let peers: Vec<_> = [recvmmsg].into_iter().chain(best).chain(limits).collect();
        let mut row = report::row(backend, &ours, &peers);
        let lost = lost.median().unwrap_or_default();
        println!("{backend} lost {:.1}% of the frames that reached it", lost * 100.0);
        row["lost_share"] = lost.into();
        Ok(row)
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
    for backend in backends {
        results.insert(backend.into(), link.measure(backend, options.runs)?);
    }
    Ok(())
}
