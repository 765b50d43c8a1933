//! What a row of the results is made of.

use crate::limits::Limit;
use crate::programs::Program;
use crate::samples::{Sample, Standings, State, three_digits};

pub const OURS: &str = "wharfage";

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// Messages a second, shown as such.
    Rate,
    /// Messages a second, shown as bytes a second for messages of this size.
    Bytes(usize),
    Nanoseconds,
    Memory,
    /// Times slower.
    Factor,
}

impl Unit {
    /// The one that suits a rate of messages of this size.
    pub fn rate_of(size: usize) -> Self {
        if size < 1024 { Self::Rate } else { Self::Bytes(size) }
    }

    pub fn less_is_better(self) -> bool {
        !matches!(self, Self::Rate | Self::Bytes(_))
    }

    /// The transfer benchmark's key for it.
    pub fn key(self) -> &'static str {
        if self.less_is_better() { "/latency_ns" } else { "/messages_per_s" }
    }

    pub fn show(self, value: f64) -> String {
        let (value, name) = match self {
            Self::Rate => (value / 1e6, " M/s"),
            Self::Bytes(size) => (value * size as f64 / 1e9, " GB/s"),
            Self::Nanoseconds if value < 1e3 => (value, " ns"),
            Self::Nanoseconds => (value / 1e3, " µs"),
            Self::Memory => (value / 1024.0, " KiB"),
            Self::Factor => (value, "x"),
        };
        three_digits(value) + name
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    None,
    /// At least this many times as fast as the best peer.
    OverPeer(f64),
    /// At least this share of the limit's speed.
    OfLimit(f64),
    /// At most this many nanoseconds more than the limit.
    AboveLimit(f64),
    AtMost(f64),
}

/// Where a row is shown.
#[derive(Clone, PartialEq)]
pub enum Place {
    Peers,
    Plot {
        size: usize,
    },
    /// In the table of cases, under this interface.
    Cases {
        interface: &'static str,
    },
}

/// One side at one setting.
#[derive(Clone)]
pub struct Entrant {
    pub side: &'static str,
    pub setting: String,
    pub program: Program,
    /// Where the figure is in the program's JSON.
    pub pointer: String,
    pub scale: f64,
}

impl Entrant {
    pub fn new(side: &'static str, program: Program, pointer: &str) -> Self {
        Self { side, setting: String::new(), program, pointer: pointer.into(), scale: 1.0 }
    }

    /// Another figure of the same run.
    pub fn beside(&self, side: &'static str, pointer: &str) -> Self {
        Self::new(side, self.program.clone(), pointer)
    }
}

#[derive(Clone)]
pub struct Row {
    pub name: String,
    pub work: String,
    pub unit: Unit,
    pub ours: Entrant,
    pub peers: Vec<Entrant>,
    pub limit: Option<Entrant>,
    pub target: Target,
    pub place: Place,
    /// Unless it is 1, the row goes on while a side has no figure in the commoner state.
    pub max_rounds: u64,
}

impl Row {
    pub fn new(name: &str, work: &str, unit: Unit, ours: Entrant) -> Self {
        Self {
            name: name.into(),
            work: work.into(),
            unit,
            ours,
            peers: Vec::new(),
            limit: None,
            target: Target::None,
            place: Place::Peers,
            max_rounds: u64::MAX,
        }
    }

    /// A row whose own side is the transfer benchmark, in short rounds unless `arguments` differ.
    pub fn transfer(name: &str, work: &str, unit: Unit, arguments: &str) -> Self {
        let arguments = format!("--rounds 3 --round-ms 40 {arguments}");
        let program = Program::Bench { name: "transfer", arguments };
        Self::new(name, work, unit, Entrant::new(OURS, program, unit.key()))
    }

    pub fn against(mut self, peers: impl IntoIterator<Item = Entrant>) -> Self {
        self.peers.extend(peers);
        self
    }

    pub fn limit(self, limit: Limit) -> Self {
        let entrant = Entrant::new(limit.name(), Program::Limit(limit), self.unit.key());
        Self { limit: Some(entrant), ..self }
    }

    pub fn target(self, target: Target) -> Self {
        Self { target, ..self }
    }

    pub fn entrants(&self) -> impl Iterator<Item = &Entrant> {
        std::iter::once(&self.ours).chain(&self.limit).chain(&self.peers)
    }

    pub fn standings<'a>(&self, samples: &'a [Sample], state: State) -> Standings<'a> {
        Standings::new(samples, &self.name, state, self.unit.less_is_better())
    }
}
