//! What was measured, and the statistics of it.

use std::fmt;

use serde_json::{Value, json};

/// A cache line that crosses between the cores in less is in the fast state.
const FAST_NS: f64 = 120.0;
/// How many of a peer's settings are run again once all have been tried.
const FINALISTS: usize = 2;

/// How far apart the host has put the two cores. Figures of different states are never compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Fast,
    Slow,
}

impl State {
    pub fn of(line_ns: f64) -> Self {
        if line_ns < FAST_NS { Self::Fast } else { Self::Slow }
    }

    pub fn name(self) -> &'static str {
        if self == Self::Fast { "fast" } else { "slow" }
    }
}

/// One figure of one side of a row.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub row: String,
    pub side: String,
    pub setting: String,
    pub round: u64,
    /// The cache line's time before and after.
    pub line_ns: [f64; 2],
    /// Or why there is none.
    pub value: Result<f64, String>,
}

impl Sample {
    /// `None` if it changed during the run.
    pub fn state(&self) -> Option<State> {
        let [before, after] = self.line_ns.map(State::of);
        (before == after).then_some(before)
    }

    pub fn value_in(&self, state: State) -> Option<f64> {
        self.value.as_ref().ok().copied().filter(|_| self.state() == Some(state))
    }

    pub fn to_json(&self) -> Value {
        json!({"row": self.row, "side": self.side, "setting": self.setting, "round": self.round,
            "line_ns": self.line_ns, "value": self.value.as_ref().ok(),
            "error": self.value.as_ref().err()})
    }

    pub fn from_json(sample: &Value) -> Option<Self> {
        let text = |key: &str| sample[key].as_str().map(String::from);
        Some(Self {
            row: text("row")?,
            side: text("side")?,
            setting: text("setting")?,
            round: sample["round"].as_u64()?,
            line_ns: [sample["line_ns"][0].as_f64()?, sample["line_ns"][1].as_f64()?],
            value: sample["value"].as_f64().map(Ok).or(text("error").map(Err))?,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub most: f64,
    pub count: usize,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let (least, most, count) = (*values.first()?, *values.last()?, values.len());
        let median = values[(count - 1) / 2].midpoint(values[count / 2]);
        Some(Self { least, median, most, count })
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, least, most] = [self.median, self.least, self.most].map(three_digits);
        write!(f, "{median} ({least} to {most}; {})", self.count)
    }
}

pub fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 3.0);
    format!("{value:.*}", decimals as usize)
}

/// A side at one setting, in one state.
pub struct Series<'a> {
    pub side: &'a str,
    pub setting: &'a str,
    pub median: f64,
    by_round: Vec<(u64, f64)>,
}

impl Series<'_> {
    /// `compare` of the two figures of each round that both have.
    pub fn paired(&self, other: &Self, compare: impl Fn(f64, f64) -> f64) -> Option<Spread> {
        Spread::of(self.by_round.iter().filter_map(|&(round, ours)| {
            Some(compare(ours, other.by_round.iter().find(|it| it.0 == round)?.1))
        }))
    }
}

/// The samples of one row, in one state.
pub struct Standings<'a> {
    /// The best first.
    pub series: Vec<Series<'a>>,
}

impl<'a> Standings<'a> {
    pub fn new(samples: &'a [Sample], row: &str, state: State, less_is_better: bool) -> Self {
        let mut series = Vec::<Series>::new();
        for sample in samples.iter().filter(|sample| sample.row == row) {
            let Some(value) = sample.value_in(state) else { continue };
            let (side, setting) = (&*sample.side, &*sample.setting);
            match series.iter_mut().find(|it| (it.side, it.setting) == (side, setting)) {
                Some(known) => known.by_round.push((sample.round, value)),
                None => {
                    let by_round = vec![(sample.round, value)];
                    series.push(Series { side, setting, median: value, by_round });
                }
            }
        }
        for series in &mut series {
            let spread = Spread::of(series.by_round.iter().map(|it| it.1));
            series.median = spread.map_or(series.median, |spread| spread.median);
        }
        series.sort_by(|left, right| left.median.total_cmp(&right.median));
        if !less_is_better {
            series.reverse();
        }
        Self { series }
    }

    /// The side at its best setting.
    pub fn best(&self, side: &str) -> Option<&Series<'a>> {
        self.series.iter().find(|series| series.side == side)
    }

    /// Whether the setting is untried, or among its side's best.
    pub fn is_worth_running(&self, side: &str, setting: &str) -> bool {
        let mut settings = self.series.iter().filter(|series| series.side == side);
        settings.position(|series| series.setting == setting).is_none_or(|rank| rank < FINALISTS)
    }
}
