//! What is measured: a test, at a size, with the shape of its input.

use clap::{Args, ValueEnum, value_parser};
use serde_json::{Value, json};
use wharfage::urma::Context;

use crate::session::Session;
use crate::tagged::Buffers;
use crate::{Result, Round, queue, ring, tagged, varied, verbs};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Test {
    SendLat,
    SendBw,
    WriteLat,
    WriteBw,
    ReadLat,
    ReadBw,
    QueueLat,
    QueueBw,
    RingLat,
    RingBw,
    TagLat,
    TagBw,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Interface {
    Send,
    Write,
    Read,
    Queue,
    Ring,
    Tagged,
}

impl Test {
    pub fn interface(self) -> Interface {
        match self {
            Self::SendLat | Self::SendBw => Interface::Send,
            Self::WriteLat | Self::WriteBw => Interface::Write,
            Self::ReadLat | Self::ReadBw => Interface::Read,
            Self::QueueLat | Self::QueueBw => Interface::Queue,
            Self::RingLat | Self::RingBw => Interface::Ring,
            Self::TagLat | Self::TagBw => Interface::Tagged,
        }
    }

    pub fn is_latency(self) -> bool {
        name_of(self).ends_with("_lat")
    }
}

/// How a QueChan is used.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Mode {
    /// An attached producer waits until each item is in the owner's memory
    Enqueue,
    /// The owner pushes, and an attached consumer prefetches 64 items
    FromOwner,
}

/// Any of these has the test run through the general loops in `varied`, which cost a few
/// nanoseconds more for each message than each interface's own.
#[derive(Args, Clone, Copy, Default, PartialEq)]
pub struct Shape {
    /// Take sizes in turn from 1 byte to --size, as many in each octave
    #[arg(long)]
    pub mixed: bool,
    /// Give each message to the library in this many slices
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub slices: Option<u16>,
    /// Send in turn on this many connections to one receiver
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub peers: Option<u16>,
    /// Put slices and the ranges of segments at odd addresses
    #[arg(long)]
    pub unaligned: bool,
    /// Have the sender set, and the receiver compare, every byte of every message
    #[arg(long)]
    pub rewrite: bool,
    /// How a QueChan is used [default: an attached producer pushes]
    #[arg(long)]
    pub mode: Option<Mode>,
    /// Instead of a rate, measure the time to connect and the memory for a peer [peers: 64]
    #[arg(long)]
    pub setup: bool,
}

/// One test at one size.
#[derive(Clone, Copy)]
pub struct Job {
    pub test: Test,
    pub size: usize,
    pub batch: usize,
    pub buffers: Buffers,
    pub read_all: bool,
    pub shape: Shape,
}

fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

impl Job {
    pub fn usual_buffers(test: Test, size: usize, shape: Shape) -> Buffers {
        match test.interface() {
            Interface::Send | Interface::Write | Interface::Read => Buffers::Shared,
            Interface::Tagged if !shape.mixed && shape.slices.is_none() => Buffers::usual_for(size),
            _ => Buffers::Borrowed,
        }
    }

    pub fn is_varied(self) -> bool {
        self.shape != Shape::default()
            || self.test == Test::RingLat
            || self.test.interface() != Interface::Tagged
                && self.buffers != Self::usual_buffers(self.test, self.size, self.shape)
    }

    pub fn max_size(self, context: &Context) -> usize {
        match self.test.interface() {
            Interface::Send => context.limits().max_send,
            Interface::Queue => wharfage::queue::MAX_ITEM,
            Interface::Tagged => usize::MAX,
            _ if self.is_varied() => usize::MAX,
            Interface::Write => context.limits().max_write,
            Interface::Read => context.limits().max_read,
            Interface::Ring => ring::MAX_SIZE,
        }
    }

    /// Whether the follower only checks its memory, once the leader says that it has finished.
    pub fn is_passive(self) -> bool {
        matches!(self.test, Test::WriteBw | Test::ReadLat | Test::ReadBw)
    }

    pub fn prepare(self, session: &mut Session) -> Result<Round> {
        match self.test.interface() {
            _ if self.is_varied() => varied::prepare(self, session),
            Interface::Queue => queue::prepare(self, session),
            Interface::Ring => ring::prepare(self, session),
            Interface::Tagged => tagged::prepare(self, session),
            _ => verbs::prepare(self, session),
        }
    }

    pub fn name(self) -> String {
        name_of(self.test)
    }

    pub fn to_json(self) -> Value {
        let Shape { mixed, slices, peers, unaligned, rewrite, mode, setup } = self.shape;
        json!({"test": self.name(), "size": self.size, "batch": self.batch, "read_all": self.read_all,
            "buffers": self.buffers.name(), "mixed": mixed, "slices": slices, "peers": peers,
            "unaligned": unaligned, "rewrite": rewrite, "mode": mode.map(name_of), "setup": setup})
    }

    pub fn from_json(job: &Value) -> Option<Self> {
        let count = |key: &str| job[key].as_u64().map(|count| count as u16);
        Some(Self {
            test: Test::from_str(job["test"].as_str()?, false).ok()?,
            size: job["size"].as_u64()? as usize,
            batch: job["batch"].as_u64()? as usize,
            buffers: Buffers::from_str(job["buffers"].as_str()?, false).ok()?,
            read_all: job["read_all"].as_bool()?,
            shape: Shape {
                mixed: job["mixed"].as_bool()?,
                slices: count("slices"),
                peers: count("peers"),
                unaligned: job["unaligned"].as_bool()?,
                rewrite: job["rewrite"].as_bool()?,
                mode: job["mode"].as_str().and_then(|mode| Mode::from_str(mode, false).ok()),
                setup: job["setup"].as_bool()?,
            },
        })
    }
}
