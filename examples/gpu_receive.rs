//! Counts UDP frames in a persistent GPU kernel, until the capture ends or Ctrl-C.
//!
//!     gpu_receive --nic 17:00.0 --backend doca --gpu ca:00.0
#![forbid(unsafe_code)]

use std::{error::Error, mem, path::PathBuf, process::ExitCode, time::Duration};

use clap::Parser;
use signal_hook::{consts::TERM_SIGNALS, iterator::Signals};
use wharfage::gpu::{self, Count, Gpu, Queue, Receiver, Scope};
use wharfage::packet::{Action, Backend, FlowPipe, Match, Port};

#[derive(Parser)]
struct Options {
    /// An interface, or for DOCA also a PCI address.
    #[arg(long, required_unless_present = "pcap")]
    nic: Option<String>,
    /// A capture to read instead.
    #[arg(long, conflicts_with = "nic")]
    pcap: Option<PathBuf>,
    /// socket, xdp or doca.
    #[arg(long, default_value = "socket")]
    backend: Backend,
    /// The GPU's PCI address [default: the first GPU].
    #[arg(long)]
    gpu: Option<String>,
    /// Who calls DOCA's receive: thread, warp or block.
    #[arg(long, default_value = "thread")]
    scope: Scope,
    /// Take only this port. On xdp and doca the host loses what is taken, DNS replies too.
    #[arg(long)]
    dst_port: Option<u16>,
}

fn run(options: Options) -> Result<(), Box<dyn Error>> {
    let gpu = options.gpu.map_or_else(|| Gpu::open(0), |address| Gpu::open_pci(&address))?;
    let port = match options.nic {
        Some(nic) => Port::builder(&nic).backend(options.backend).open()?,
        None => Port::open_capture(options.pcap.unwrap_or_default())?,
    };
    let queue = Queue::new(&gpu, &port)?.with_scope(options.scope);
    let rule = options.dst_port.map_or(Match::udp4(), |port| Match::udp4().dst_port(port));
    FlowPipe::root(&port).add(0, rule, Action::queue(&queue))?;
    let receiver = Receiver::start(&gpu, [queue], Count)?;

    // From here on only, so that Ctrl-C ends a slow start at once.
    let mut signals = Signals::new(TERM_SIGNALS)?;
    let mut reported = 0;
    while let Err(gpu::Error::TimedOut) = receiver.wait(Duration::from_millis(250)) {
        if signals.pending().next().is_some() {
            port.stop();
        }
        let frames = receiver.counters().frames;
        if mem::replace(&mut reported, frames) != frames {
            eprintln!("{frames} frames so far");
        }
    }
    let ((total, _), dropped) = (receiver.finish(Duration::ZERO)?, port.stats()?.dropped.total());
    println!("{} frames, {} bytes, {dropped} dropped", total.frames, total.bytes);
    Ok(())
}

fn main() -> ExitCode {
    let outcome = run(Options::parse()).inspect_err(|error| eprintln!("gpu_receive: {error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
