//! Turns samples into Markdown, JSON and the plot's data.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::row::{OURS, Place, Row, Target, Unit};
use crate::rows::{BORROWED, INTERFACES};
use crate::samples::{Sample, Series, Spread, Standings, State, three_digits};

pub struct Report<'a> {
    rows: &'a [Row],
    samples: &'a [Sample],
    /// The one with more samples first.
    states: [State; 2],
}

/// A row in one state.
struct Outcome<'a> {
    row: &'a Row,
    standings: Standings<'a>,
}

impl<'a> Outcome<'a> {
    fn ours(&self) -> Option<&Series<'a>> {
        self.standings.best(OURS)
    }

    fn limit(&self) -> Option<&Series<'a>> {
        self.standings.best(self.row.limit.as_ref()?.side)
    }

    /// The best peer, at its best setting.
    fn peer(&self) -> Option<&Series<'a>> {
        let is_peer = |side| side != BORROWED && self.row.peers.iter().any(|it| it.side == side);
        self.standings.series.iter().find(|series| is_peer(series.side))
    }

    /// How many times as fast we are.
    fn ratio_to(&self, other: Option<&Series<'a>>) -> Option<Spread> {
        let inverts = self.row.unit.less_is_better();
        self.ours()?.paired(other?, |ours, other| if inverts { other / ours } else { ours / other })
    }

    /// The figure that the target speaks of.
    fn score(&self) -> Option<Spread> {
        match self.row.target {
            Target::None | Target::OverPeer(_) => self.ratio_to(self.peer()),
            Target::OfLimit(_) => self.ratio_to(self.limit()),
            Target::AboveLimit(_) => self.ours()?.paired(self.limit()?, |ours, limit| ours - limit),
            Target::AtMost(_) => Spread::of([self.ours()?.median]),
        }
    }

    fn has_every_peer(&self) -> bool {
        self.row.peers.iter().all(|peer| self.ratio_to(self.standings.best(peer.side)).is_some())
    }

    fn is_met(&self) -> Option<bool> {
        let score = self.score()?.median;
        match self.row.target {
            Target::None => None,
            // The peer that has no figure might be the best.
            Target::OverPeer(least) if score >= least && !self.has_every_peer() => None,
            Target::OverPeer(least) | Target::OfLimit(least) => Some(score >= least),
            Target::AboveLimit(most) | Target::AtMost(most) => Some(score <= most),
        }
    }

    fn verdict(&self) -> String {
        let (goal, score) = (|it: f64| (it * 100.0).round() / 100.0, self.score());
        let shown = score.map_or(String::new(), |score| format!("; is {score}"));
        let (target, miss) = match self.row.target {
            Target::None | Target::AtMost(_) => return String::new(),
            Target::OverPeer(least) => (format!("{}x", goal(least)), least),
            Target::OfLimit(least) => (format!("{least} of the limit{shown}"), least),
            Target::AboveLimit(most) => (format!("{most} ns more{shown}"), most),
        };
        match (self.is_met().zip(score), self.row.target) {
            (None, _) => format!("{target}: undecided"),
            (Some((true, _)), _) => format!("{target}: met"),
            (Some((_, score)), Target::AboveLimit(_)) => {
                format!("{target}: **missed by {:.1} ns**", score.median - miss)
            }
            (Some((_, score)), _) => {
                format!(
                    "{target}: **missed by {:.0}%**",
                    (100.0 - 100.0 * score.median / miss).ceil()
                )
            }
        }
    }
}

fn table_line<S: AsRef<str>>(cells: impl IntoIterator<Item = S>) -> String {
    cells.into_iter().fold("|".to_owned(), |line, cell| format!("{line} {} |", cell.as_ref()))
        + "\n"
}

fn table_head(headings: &[&str]) -> String {
    table_line(headings) + &"|---".repeat(headings.len()) + "|\n"
}

fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    items.into_iter().fold(Vec::new(), |mut seen, item| {
        if !seen.contains(&item) {
            seen.push(item);
        }
        seen
    })
}

/// The processor, the kernel and the installed peers.
pub fn machine(peers: &Path) -> String {
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let cpus = read("/proc/cpuinfo");
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split(": ").nth(1));
    let guest = if cpus.contains(" hypervisor") { ", in a virtual machine" } else { "" };
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    let kernel = read("/proc/sys/kernel/osrelease");
    let kernel = kernel.trim().split(['.', '-']).take(2).collect::<Vec<_>>().join(".");
    let mut parts = Vec::new();
    for entry in fs::read_dir(peers.join("conda/conda-meta")).into_iter().flatten().flatten() {
        let file = entry.file_name().to_string_lossy().into_owned();
        if let [name @ ("ucx" | "libfabric" | "libpcap"), version, _] =
            Vec::from_iter(file.split('-'))[..]
        {
            parts.push(format!("{name} {version}"));
        }
    }
    parts.sort();
    parts.insert(0, format!("Linux {kernel}"));
    format!(
        "{cores} cores of {}{guest}; {}",
        model.unwrap_or(std::env::consts::ARCH),
        parts.join(", ")
    )
}

impl<'a> Report<'a> {
    pub fn new(rows: &'a [Row], samples: &'a [Sample]) -> Self {
        let mut states = [State::Fast, State::Slow];
        states.sort_by_key(|&state| samples.iter().filter(|it| it.state() != Some(state)).count());
        Self { rows, samples, states }
    }

    fn outcome(&self, row: &'a Row, state: State) -> Outcome<'a> {
        Outcome { row, standings: row.standings(self.samples, state) }
    }

    fn samples_of(&self, row: &Row, side: &str) -> impl Iterator<Item = &Sample> {
        self.samples.iter().filter(move |it| it.row == row.name && it.side == side)
    }

    /// Why a side has no figure at all, if it was run.
    fn absence(&self, row: &Row, side: &str) -> Option<&'static str> {
        let errors: Option<Vec<_>> =
            self.samples_of(row, side).map(|it| it.value.as_ref().err()).collect();
        let errors = errors.filter(|errors| !errors.is_empty())?;
        Some(if errors.iter().all(|it| it.starts_with("missing")) { "missing" } else { "failed" })
    }

    /// Whether a side has run well, but never within the commoner state.
    pub fn has_gap(&self, row: &Row) -> bool {
        let standings = row.standings(self.samples, self.states[0]);
        row.entrants()
            .any(|it| standings.best(it.side).is_none() && self.absence(row, it.side).is_none())
    }

    fn peers_line(&self, outcome: &Outcome) -> String {
        let row = outcome.row;
        let figure = |side| match outcome.standings.best(side) {
            Some(series) => row.unit.show(series.median),
            None => self.absence(row, side).unwrap_or("-").into(),
        };
        let best = outcome.peer();
        let sides =
            distinct(best.map(|it| it.side).into_iter().chain(row.peers.iter().map(|it| it.side)));
        let peers = sides.into_iter().map(|side| match best {
            Some(best) if best.side == side && !best.setting.is_empty() => {
                format!("{side} {} ({})", figure(side), best.setting)
            }
            _ => format!("{side} {}", figure(side)),
        });
        table_line([
            row.work.clone(),
            format!("`{}`", row.name),
            figure(OURS),
            Vec::from_iter(peers).join("; "),
            row.limit
                .as_ref()
                .map_or(String::new(), |it| format!("{} {}", it.side, figure(it.side))),
            outcome.ratio_to(best).map_or(String::new(), |ratio| ratio.to_string()),
            outcome.verdict(),
        ])
    }

    fn peers_table(&self, state: State) -> String {
        // A row that has a pair in neither state is shown once, with what it has.
        let is_shown = |row| {
            let is_paired = |state| {
                let outcome = self.outcome(row, state);
                outcome.ratio_to(outcome.peer()).or(outcome.ratio_to(outcome.limit())).is_some()
            };
            let was_run = self.samples_of(row, OURS).next().is_some();
            is_paired(state) || was_run && state == self.states[0] && !is_paired(self.states[1])
        };
        let rows = self.rows.iter().filter(|row| row.place == Place::Peers && is_shown(row));
        let lines: String = rows.map(|row| self.peers_line(&self.outcome(row, state))).collect();
        let probes = self.samples.iter().filter(|it| it.state() == Some(state));
        let Some(line) = Spread::of(probes.map(|it| it.line_ns[0])).filter(|_| !lines.is_empty())
        else {
            return String::new();
        };
        let head =
            table_head(&["Work", "Row", OURS, "Peers", "Limit or reference", "Ratio", "Target"]);
        let (name, line) = (state.name(), three_digits(line.median));
        format!("\n### Beside the peers: the {name} state, {line} ns a cache line\n\n{head}{lines}")
    }

    fn case_cell(&self, row: &'a Row) -> String {
        let outcomes = self.states.map(|state| self.outcome(row, state));
        let found = outcomes
            .iter()
            .zip(["", "†"])
            .find_map(|(outcome, mark)| Some((outcome.ours()?.median, mark)));
        let changed =
            || Spread::of(self.samples_of(row, OURS).filter_map(|it| it.value.clone().ok()));
        match found.or_else(|| Some((changed()?.median, "†"))) {
            None => self.absence(row, OURS).unwrap_or("-").into(),
            Some((value, mark)) if matches!(row.target, Target::AtMost(most) if value > most) => {
                format!("**{}**{mark}", row.unit.show(value))
            }
            Some((value, mark)) => row.unit.show(value) + mark,
        }
    }

    fn cases_table(&self) -> String {
        let cases =
            Vec::from_iter(self.rows.iter().filter(|it| matches!(it.place, Place::Cases { .. })));
        if cases.is_empty() {
            return String::new();
        }
        // QueChan has every case, in the table's order.
        let is_queue = |row: &&&Row| row.place == Place::Cases { interface: "QueChan" };
        let works = distinct(cases.iter().filter(is_queue).chain(&cases).map(|row| &row.work));
        let lines = works.into_iter().map(|work| {
            let of_work = || cases.iter().filter(move |row| row.work == *work);
            let cells = INTERFACES.map(|(interface, _)| {
                let row = of_work().find(|row| row.place == Place::Cases { interface });
                row.map_or(String::new(), |row| self.case_cell(row))
            });
            let label = match of_work().next().map(|row| (row.target, row.unit)) {
                Some((Target::AtMost(most), unit)) => {
                    format!("{work} (target: {})", unit.show(most))
                }
                _ => work.clone(),
            };
            table_line([label].into_iter().chain(cells))
        });
        let head = table_head(&[&["Case"], &INTERFACES.map(|it| it.0)[..]].concat());
        let (name, lines) = (self.states[0].name(), String::from_iter(lines));
        let note = if lines.contains('†') { "\n† From another state.\n" } else { "" };
        format!("\n### Other inputs: the {name} state\n\n{head}{lines}{note}")
    }

    pub fn markdown(&self, machine: &str) -> String {
        let peers = self.states.map(|state| self.peers_table(state)).concat();
        format!("\nMeasured on {machine}.\n{peers}{}\n", self.cases_table())
    }

    /// Each side that was run and has no figure, with the reason.
    pub fn absences(&self) -> Vec<String> {
        let sides = self.rows.iter().flat_map(|row| row.entrants().map(move |it| (row, it.side)));
        distinct(sides.filter_map(|(row, side)| {
            self.absence(row, side)?;
            let reason = self.samples_of(row, side).next()?.value.as_ref().err()?;
            Some(format!("{}, {side}: {reason}", row.name))
        }))
    }

    /// Whether a run of ours went wrong, as opposed to lacking something.
    pub fn has_failure(&self) -> bool {
        let sides = self.rows.iter().flat_map(|row| [(row, OURS), (row, BORROWED)]);
        let mut ours = sides.flat_map(|(row, side)| self.samples_of(row, side));
        ours.any(|sample| sample.value.as_ref().is_err_and(|it| !it.starts_with("missing")))
    }

    /// GB/s and microseconds, for `plot.gp`. They are all from the commoner state.
    pub fn plot_data(&self) -> String {
        let columns = ["rate", "latency"]
            .map(|panel| [OURS, BORROWED, "UCX", "libfabric"].map(|it| (panel, it)));
        let columns = columns.as_flattened();
        let mut text = columns
            .iter()
            .fold("size".to_owned(), |it, (panel, side)| format!("{it}\t{panel} {side}"));
        for place in distinct(self.rows.iter().map(|row| &row.place)) {
            let Place::Plot { size } = *place else { continue };
            text += &format!("\n{size}");
            for (panel, side) in columns {
                let row = self.rows.iter().find(|row| row.place == *place && row.work == *panel);
                let value = row.and_then(|row| {
                    let scale =
                        if row.unit == Unit::Nanoseconds { 1e-3 } else { size as f64 / 1e9 };
                    Some(row.standings(self.samples, self.states[0]).best(side)?.median * scale)
                });
                text += &format!("\t{}", value.unwrap_or(f64::NAN));
            }
        }
        text + "\n"
    }

    pub fn to_json(&self, machine: &str) -> Value {
        let series =
            |it: &Series| json!({"name": it.side, "setting": it.setting, "value": it.median});
        let spread = |it: Spread| json!({"median": it.median, "least": it.least, "most": it.most, "pairs": it.count});
        let outcomes =
            self.rows.iter().flat_map(|row| self.states.map(|it| (self.outcome(row, it), it)));
        let rows = outcomes.filter_map(|(outcome, state)| {
            Some(json!({
                "row": outcome.row.name,
                "state": state.name(),
                "value": outcome.ours()?.median,
                "peer": outcome.peer().map(series),
                "limit": outcome.limit().map(series),
                "ratio_to_peer": outcome.ratio_to(outcome.peer()).map(spread),
                "ratio_to_limit": outcome.ratio_to(outcome.limit()).map(spread),
                "met": outcome.is_met(),
            }))
        });
        json!({"machine": machine, "rows": Vec::from_iter(rows), "absent": self.absences()})
    }
}
