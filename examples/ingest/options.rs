//! The command line.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Parser, ValueEnum};
use wharfage::packet::{Backend, Match};

use crate::Result;

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Any,
    Udp4,
    Udp6,
    Tcp4,
    Tcp6,
}

/// Steers frames into queues, and passes the matching ones to a second process, which checks their
/// content and order.
#[derive(Parser)]
#[command(name = "ingest")]
pub struct Options {
    /// Read a pcap or pcapng capture, plain or gzipped; `-` is standard input [default: generate frames]
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,
    /// Receive from this interface; with `--backend doca`, also a NIC's PCI address
    #[arg(long, value_name = "NAME", conflicts_with = "pcap")]
    pub iface: Option<String>,
    /// How to receive: socket, or xdp or doca, which take matching frames from the kernel [default: socket]
    #[arg(long, value_name = "NAME", requires = "iface", conflicts_with = "pcap")]
    pub backend: Option<Backend>,
    /// Join this multicast group; may be repeated
    #[arg(long, value_name = "GROUP", requires = "iface", conflicts_with = "pcap")]
    pub join: Vec<IpAddr>,
    /// Also receive frames that are addressed to other hosts
    #[arg(long, requires = "iface", conflicts_with = "pcap")]
    pub promiscuous: bool,
    /// Which frames to pass on
    #[arg(long = "match", value_name = "KIND", default_value = "udp4")]
    kind: Kind,
    /// Only frames to this port; with `--match any`, TCP and UDP over both IP versions
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    dst_port: Option<u16>,
    /// Spread flows over this many receive queues, 1 to 256
    #[arg(long, value_name = "N", default_value_t = 1, allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=256))]
    pub queues: u16,
    /// Generate or receive frames for this long, or read a capture for at most this long
    #[arg(long, value_name = "S", value_parser = seconds, allow_negative_numbers = true)]
    pub seconds: Option<Duration>,
    /// Also verify the matching frames' UDP checksums on the first GPU
    #[arg(long)]
    pub gpu: bool,
    /// Save the matching frames as pcapng, in the source's order; `-` is standard output
    #[arg(long, value_name = "FILE.pcapng")]
    pub write: Option<PathBuf>,
    /// End with the totals as one line of JSON
    #[arg(long)]
    pub json: bool,
    /// Be the second process
    #[arg(long, hide = true)]
    pub checker: bool,
}

impl Options {
    pub fn from_command_line() -> Result<Self> {
        Self::try_parse().map_err(|error| {
            if !error.use_stderr() {
                error.exit();
            }
            // The first paragraph names the cause; the rest is usage.
            let text = error.to_string();
            let lines = text.trim_start_matches("error: ").lines().map(str::trim);
            lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" ").into()
        })
    }

    pub fn rule(&self) -> Match {
        let rule = match self.kind {
            Kind::Any => Match::any(),
            Kind::Udp4 => Match::udp4(),
            Kind::Udp6 => Match::udp6(),
            Kind::Tcp4 => Match::tcp4(),
            Kind::Tcp6 => Match::tcp6(),
        };
        self.dst_port.map_or(rule, |port| rule.dst_port(port))
    }

    pub fn rule_name(&self) -> String {
        let kind = self.kind.to_possible_value().expect("no kind is skipped");
        let port = self.dst_port.map(|port| format!(" to port {port}")).unwrap_or_default();
        format!("{}{port}", kind.get_name())
    }

    pub fn source_name(&self) -> String {
        if let Some(interface) = &self.iface {
            let backend = self.backend.unwrap_or_default();
            let effect = match backend {
                Backend::Socket => "the kernel still gets every frame",
                _ => "matching frames bypass the kernel",
            };
            return format!("{interface} ({backend}: {effect})");
        }
        match &self.pcap {
            None => "generated frames".into(),
            Some(path) if is_standard_stream(path) => "standard input".into(),
            Some(path) => path.display().to_string(),
        }
    }

    /// Whether the queues are merged back into the source's order, as a saved capture should be.
    /// A NIC's choice of queue cannot be worked out again, so only then can its order be checked.
    pub fn merges(&self) -> bool {
        self.queues > 1 && (self.write.is_some() || self.steers_in_nic())
    }

    pub fn steers_in_nic(&self) -> bool {
        self.backend == Some(Backend::Doca)
    }
}

pub fn is_standard_stream(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
    time.filter(|time| !time.is_zero()).ok_or("expected a number of seconds above 0")
}
