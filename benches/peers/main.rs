//! Times wharfage, its peers and the machine's limits in turn: `cargo bench --bench peers`.

#[path = "../../tests/support/cargo.rs"]
mod cargo;
mod limits;
mod perftest;
mod programs;
mod report;
mod rivals;
mod row;
mod rows;
mod samples;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use serde_json::Value;

use programs::{Missing, Program, Runner};
use report::Report;
use row::Row;
use samples::{Sample, State};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Runs each row's sides in turn, round after round, and prints the ratios as Markdown.
///
/// `scripts/peers install` gets the peers. Results are kept in target/peers/results.
#[derive(Parser)]
#[command(name = "peers")]
struct Arguments {
    /// Only the rows of these names, which may end in `*`
    rows: Vec<String>,
    /// How often to run each row; slow rows, the plot and the cases run less often
    #[arg(long, value_name = "N", default_value_t = 7)]
    rounds: u64,
    /// Start no row after this long
    #[arg(long, default_value_t = 9.0)]
    minutes: f64,
    /// Add to the saved samples instead of replacing them; with `--rounds 0`, only report
    #[arg(long)]
    resume: bool,
    /// Print the rows' names, and run nothing
    #[arg(long)]
    list: bool,
    /// End with one line of JSON
    #[arg(long)]
    json: bool,
    /// Cargo passes this; without it, nothing runs
    #[arg(long, hide = true)]
    bench: bool,
}

impl Arguments {
    fn rows(&self) -> Result<Vec<Row>> {
        let names = |wanted: &str, row: &Row| {
            wanted.strip_suffix('*').map_or(row.name == wanted, |start| row.name.starts_with(start))
        };
        let mut rows = rows::all();
        if let Some(unknown) = self.rows.iter().find(|it| !rows.iter().any(|row| names(it, row))) {
            return Err(format!("no row is named {unknown}: see --list").into());
        }
        rows.retain(|row| self.rows.is_empty() || self.rows.iter().any(|it| names(it, row)));
        Ok(rows)
    }
}

/// What a program gave, between two probes of the cache line.
#[derive(Clone)]
struct Run {
    program: Program,
    output: std::result::Result<Value, String>,
    line_ns: [f64; 2],
}

struct Tournament {
    runner: Runner,
    samples: Vec<Sample>,
    file: File,
    /// The last row's, which the next may share.
    runs: Vec<Run>,
}

impl Tournament {
    fn play(&mut self, row: &Row, round: u64) -> Result {
        let (earlier, mut line_ns) = (std::mem::take(&mut self.runs), limits::cache_line()?);
        let standings = row.standings(&self.samples, State::of(line_ns));
        let entrants = Vec::from_iter(
            row.entrants()
                .filter(|entrant| standings.is_worth_running(entrant.side, &entrant.setting)),
        );
        for entrant in entrants {
            let shared = self.runs.iter().chain(&earlier).find(|it| it.program == entrant.program);
            let run = match shared {
                Some(run) => run.clone(),
                None => {
                    let output = self.runner.run(&entrant.program).map_err(|it| it.to_string());
                    let before = std::mem::replace(&mut line_ns, limits::cache_line()?);
                    Run { program: entrant.program.clone(), output, line_ns: [before, line_ns] }
                }
            };
            let value = run.output.as_ref().map_err(String::clone).and_then(|output| {
                let value = output.pointer(&entrant.pointer).and_then(Value::as_f64);
                value.ok_or_else(|| Missing("its benchmark gave no figure").to_string())
            });
            let sample = Sample {
                row: row.name.clone(),
                side: entrant.side.into(),
                setting: entrant.setting.clone(),
                round,
                line_ns: run.line_ns,
                value: value.map(|value| value * entrant.scale),
            };
            self.file.write_all(format!("{}\n", sample.to_json()).as_bytes())?;
            self.samples.push(sample);
            self.runs.push(run);
        }
        Ok(())
    }
}

fn load(path: &Path) -> Result<Vec<Sample>> {
    let parse = |line| Sample::from_json(&serde_json::from_str(line).ok()?);
    let text = fs::read_to_string(path)?;
    let samples: Option<_> = text.lines().map(parse).collect();
    Ok(samples.ok_or_else(|| format!("{} is damaged", path.display()))?)
}

fn run(arguments: &Arguments) -> Result {
    let rows = arguments.rows()?;
    if arguments.list {
        rows.iter().for_each(|row| println!("{:<24} {}", row.name, row.work));
        return Ok(());
    }
    let peers = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("peers");
    let (results, machine) = (peers.join("results"), report::machine(&peers));
    let saved = results.join("samples.jsonl");
    fs::create_dir_all(&results)?;
    let programs = rows.iter().flat_map(Row::entrants).map(|entrant| &entrant.program);
    let runner = Runner::new(&peers, programs.filter(|_| arguments.rounds > 0))?;
    let file = File::options().create(true).append(true).open(&saved)?;
    if !arguments.resume {
        file.set_len(0)?;
    }
    let mut tournament = Tournament { runner, samples: load(&saved)?, file, runs: Vec::new() };

    let first = tournament.samples.iter().map(|sample| sample.round + 1).max().unwrap_or(0);
    let start = Instant::now();
    let has_time = || start.elapsed().as_secs_f64() < arguments.minutes * 60.0;
    for round in 0..arguments.rounds {
        tournament.runs.clear();
        for row in rows.iter().take_while(|_| has_time()) {
            let needs_more =
                || row.max_rounds > 1 && Report::new(&rows, &tournament.samples).has_gap(row);
            if round >= row.max_rounds && !needs_more() {
                continue;
            }
            eprintln!("{:>4} s  round {}  {}", start.elapsed().as_secs(), round + 1, row.name);
            tournament.play(row, first + round)?;
        }
    }

    let report = Report::new(&rows, &tournament.samples);
    let tables = report.markdown(&machine);
    fs::write(results.join("tables.md"), &tables)?;
    fs::write(results.join("sizes.tsv"), report.plot_data())?;
    print!("{tables}");
    report.absences().iter().for_each(|absence| println!("{absence}"));
    if arguments.json {
        println!("{}", report.to_json(&machine));
    }
    if report.has_failure() {
        return Err(format!("a run of ours failed: see {}", saved.display()).into());
    }
    Ok(())
}

fn main() -> ExitCode {
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let outcome = run(&Arguments::parse()).inspect_err(|error| eprintln!("peers: {error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
