//! The `ingest` example as a whole, from its start to its exit.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::{Outcome, Tally, WANTED_PORT, cargo};

pub struct Ingest(PathBuf);

impl Ingest {
    pub fn build() -> Outcome<Self> {
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().ok_or("no target folder")?;
        let built = cargo::build(target, &["--release", "--example=ingest"], |_| ());
        Ok(Self(cargo::executable(&built)))
    }

    pub fn run(&self, capture: &Path, output: Option<PathBuf>, expected: Tally) -> Outcome<()> {
        let mut command = Command::new(&self.0);
        command.args(["--json", "--dst-port", &WANTED_PORT.to_string(), "--pcap"]).arg(capture);
        if let Some(output) = output {
            command.arg("--write").arg(output);
        }
        let ended = command.output()?;
        if !ended.status.success() {
            return Err(String::from_utf8_lossy(&ended.stderr).trim().into());
        }
        let text = String::from_utf8(ended.stdout)?;
        let totals: Value = serde_json::from_str(text.lines().last().unwrap_or_default())?;
        if totals["delivered"] != expected.frames || totals["delivered_bytes"] != expected.bytes {
            return Err(format!("ingest reported {totals}, not {expected:?}").into());
        }
        Ok(())
    }
}
