//! The statistics and the parsing in `benches/peers`.

#![allow(dead_code, reason = "the benchmark's `main` uses the rest")]

#[path = "support/cargo.rs"]
mod cargo;
#[path = "../benches/peers/limits.rs"]
mod limits;
#[path = "../benches/peers/perftest.rs"]
mod perftest;
#[path = "../benches/peers/programs.rs"]
mod programs;
#[path = "../benches/peers/report.rs"]
mod report;
#[path = "../benches/peers/rivals.rs"]
mod rivals;
#[path = "../benches/peers/row.rs"]
mod row;
#[path = "../benches/peers/rows.rs"]
mod rows;
#[path = "../benches/peers/samples.rs"]
mod samples;

use std::collections::HashSet;

use report::Report;
use row::OURS;
use samples::{Sample, Spread, Standings, State};
use serde_json::json;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const FAST: [f64; 2] = [47.0, 50.0];
const SLOW: [f64; 2] = [227.0, 230.0];
const CHANGED: [f64; 2] = [47.0, 230.0];

/// Each is a side, a setting, a round, the probes and a figure.
fn samples(row: &str, samples: &[(&str, &str, u64, [f64; 2], f64)]) -> Vec<Sample> {
    let sample = |&(side, setting, round, line_ns, value): &(&str, &str, _, _, _)| {
        let [row, side, setting] = [row, side, setting].map(String::from);
        Sample { row, side, setting, round, line_ns, value: Ok(value) }
    };
    samples.iter().map(sample).collect()
}

#[test]
fn perftest_gives_its_overall_figures_or_none() {
    let output = "a warning, 1\n300000,0.100,0.150,0.250,48.38,30.5,6340628,4000000\n";
    let figures = json!({"latency_ns": 250.0, "messages_per_s": 4e6});
    assert_eq!(perftest::parse(output), Some(figures));
    for output in ["", "UCX  ERROR sock: remote peer failure", "1,2,3", "0,0,0,0,0,0,0,0"] {
        assert_eq!(perftest::parse(output), None, "{output}");
    }
}

#[test]
fn a_spread_has_the_median_and_both_ends() {
    let spread = Spread::of([9.0, 1.0, 4.0, 2.0]);
    assert_eq!(spread, Some(Spread { least: 1.0, median: 3.0, most: 9.0, count: 4 }));
    assert_eq!(Spread::of([5.0, 120.4, 0.25]).unwrap().to_string(), "5.00 (0.250 to 120; 3)");
    assert_eq!(Spread::of([]), None);
}

#[test]
fn ratios_pair_one_round_in_one_state_with_the_best_peer_and_setting() {
    let samples = samples(
        "tag_8",
        &[
            (OURS, "", 0, SLOW, 30.0),
            ("UCX", "poor", 0, SLOW, 5.0),
            ("UCX", "good", 0, SLOW, 20.0),
            ("libfabric", "", 0, SLOW, 10.0),
            (OURS, "", 1, SLOW, 1000.0),
            ("UCX", "good", 1, CHANGED, 1.0),
            (OURS, "", 2, FAST, 1000.0),
            ("UCX", "good", 2, SLOW, 20.0),
            (OURS, "", 3, FAST, 120.0),
            ("UCX", "good", 3, FAST, 40.0),
        ],
    );
    let rows = rows::all();
    let report = Report::new(&rows, &samples);
    let outcomes = &report.to_json("")["rows"];
    // In the fast state libfabric has no figure, and might have been the best.
    for (index, state, ratio, met) in [(0, "slow", 1.5, Some(false)), (1, "fast", 3.0, None)] {
        let spread = json!({"median": ratio, "least": ratio, "most": ratio, "pairs": 1});
        let outcome = &outcomes[index];
        assert_eq!([&outcome["state"], &outcome["met"]], [&json!(state), &json!(met)]);
        assert_eq!(outcome["ratio_to_peer"], spread);
    }
    assert!(report.markdown("").contains("**missed by 25%**"));
}

#[test]
fn times_are_better_when_less_and_each_kind_of_target_can_be_missed() {
    let rows = rows::all();
    let is_met = |row, ours, other, theirs| {
        let samples = samples(row, &[(OURS, "", 0, FAST, ours), (other, "", 0, FAST, theirs)]);
        Report::new(&rows, &samples).to_json("")["rows"][0]["met"].as_bool()
    };
    for (row, good, bad, other) in [
        ("tcp_tag_8_latency", 99.0, 101.0, "UCX"),
        ("write_1m", 96.0, 94.0, "memcpy"),
        ("safe_write", 101.0, 103.0, "C call"),
        ("case_tag_connect", 9e5, 11e5, "nobody"),
    ] {
        let verdicts = [good, bad].map(|ours| is_met(row, ours, other, 100.0));
        assert_eq!(verdicts, [Some(true), Some(false)], "{row}");
    }
}

#[test]
fn a_missing_peer_is_named_and_gives_no_verdict() {
    let mut samples =
        samples("queue_64_latency", &[(OURS, "", 0, FAST, 90.0), ("iceoryx2", "", 0, FAST, 0.0)]);
    samples[1].value = Err(programs::Missing("its driver").to_string());
    let rows = rows::all();
    let report = Report::new(&rows, &samples);
    assert!(report.markdown("").contains("| 90.0 ns | iceoryx2 missing |"));
    assert_eq!(report.absences(), ["queue_64_latency, iceoryx2: missing: its driver"]);
    assert!(report.to_json("")["rows"][0]["met"].is_null() && !report.has_failure());
    for sample in samples {
        assert_eq!(Sample::from_json(&sample.to_json()), Some(sample));
    }
}

#[test]
fn only_the_two_best_settings_are_run_again_in_a_state() {
    let tried = [("a", 3.0), ("b", 1.0), ("c", 2.0)].map(|(it, time)| ("UCX", it, 0, FAST, time));
    let samples = samples("row", &tried);
    let worth = |state| {
        let standings = Standings::new(&samples, "row", state, true);
        ["a", "b", "c", "untried"].map(|setting| standings.is_worth_running("UCX", setting))
    };
    assert_eq!(worth(State::Fast), [false, true, true, true]);
    assert_eq!(worth(State::Slow), [true; 4]);
}

#[test]
fn no_two_entrants_share_a_name() {
    let (rows, mut names) = (rows::all(), HashSet::new());
    for (row, entrant) in rows.iter().flat_map(|row| row.entrants().map(move |it| (row, it))) {
        assert!(names.insert((&row.name, entrant.side, &entrant.setting)), "{}", row.name);
    }
}
