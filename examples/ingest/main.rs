//! Steers frames into queues, and passes the matching ones through a `QueChan` to a second process,
//! which checks them and can save them. `docs/ingest.md` is the manual.
#![forbid(unsafe_code)]

mod check;
mod checker;
mod control;
mod generate;
mod gpu;
mod item;
mod merge;
mod options;
mod output;
mod pump;
mod receiver;
mod report;

use std::process::ExitCode;

use options::Options;

/// Every failure ends as one line of text.
type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T, E = Error> = std::result::Result<T, E>;

fn main() -> ExitCode {
    let run = |options: Options| {
        if options.checker { checker::run(&options) } else { receiver::run(&options) }
    };
    match Options::from_command_line().and_then(run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report::failure(&error);
            ExitCode::FAILURE
        }
    }
}
