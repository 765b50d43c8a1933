//! Runs our benchmarks, the peers and the limits. Each gives one JSON object.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, geteuid, kill_process};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use serde_json::{Value, json};

use crate::limits::{self, Limit};
use crate::{Result, cargo, perftest};

const PERFTEST_PORT: u16 = 13337;

/// Arguments and `NAME=value` settings are separated by spaces.
#[derive(Clone, Debug, PartialEq)]
pub enum Program {
    /// One of this crate's benchmarks.
    Bench {
        name: &'static str,
        arguments: String,
    },
    Perftest {
        settings: String,
        arguments: String,
    },
    /// A program in `drivers/`.
    Driver {
        name: &'static str,
        settings: String,
        arguments: String,
    },
    Limit(Limit),
}

/// Something that a program needs is not on this machine.
#[derive(Debug, thiserror::Error)]
#[error("missing: {0}")]
pub struct Missing(pub &'static str);

pub struct Runner {
    /// Where `scripts/peers` installs.
    peers: PathBuf,
    benches: HashMap<&'static str, PathBuf>,
    is_isolated: bool,
}

fn has_gpu() -> bool {
    Path::new("/dev/nvidiactl").exists()
}

fn build(bench: &str, target: &Path) -> Result<PathBuf> {
    eprintln!("building {bench}");
    let messages = cargo::build(target, &["--profile=bench", "--bench", bench], |cargo| {
        cargo.args((bench == "gpu").then_some("--features=cuda"));
    });
    Ok(cargo::executable(&messages))
}

/// Standard output, or the line that best says what went wrong.
fn succeeded(output: Output) -> Result<String> {
    let [out, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    if output.status.success() {
        return Ok(out.into());
    }
    let cause = errors.lines().next().or(out.lines().last()).unwrap_or("no output");
    Err(format!("{cause} ({})", output.status).into())
}

fn last_object(command: &mut Command) -> Result<Value> {
    Ok(serde_json::from_str(succeeded(command.output()?)?.lines().last().unwrap_or_default())?)
}

fn bounded(seconds: u32, program: &Path, settings: &str, arguments: &str) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--foreground", "--kill-after=2", &seconds.to_string()]).arg(program);
    command.envs(settings.split_whitespace().filter_map(|setting| setting.split_once('=')));
    command.args(arguments.split_whitespace()).stdin(Stdio::null());
    command
}

/// Moves this thread, and all that it starts, to a network that has only loopback.
fn isolate() -> Result<bool> {
    // SAFETY: a new network namespace leaves the table of descriptors as it is.
    if unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.is_err() {
        return Ok(false);
    }
    let up = Command::new("ip").args(["link", "set", "lo", "up"]).output();
    succeeded(up.map_err(|cause| format!("cannot run `ip`, of iproute2: {cause}"))?).map(|_| true)
}

impl Runner {
    /// Builds the benchmarks among `programs`, and then leaves the host's network.
    pub fn new<'a>(peers: &Path, programs: impl Iterator<Item = &'a Program>) -> Result<Self> {
        let mut benches = HashMap::new();
        for program in programs {
            if let Program::Bench { name, .. } = *program
                && !benches.contains_key(name)
                && (name != "gpu" || has_gpu())
            {
                benches.insert(name, build(name, peers.parent().ok_or("no target folder")?)?);
            }
        }
        Ok(Self { peers: peers.into(), benches, is_isolated: isolate()? })
    }

    pub fn run(&self, program: &Program) -> Result<Value> {
        let listens = match program {
            Program::Bench { arguments, .. } => arguments.contains("--tcp"),
            Program::Perftest { .. } => true,
            Program::Driver { settings, .. } => settings.contains("tcp"),
            Program::Limit(limit) => matches!(limit, Limit::Socket(_) | Limit::SocketLatency(_)),
        };
        if listens && !self.is_isolated {
            return Err(Missing("root, for a network namespace").into());
        }
        match program {
            Program::Bench { name, arguments } => {
                let is_live = ["xdp", "socket"].iter().any(|case| arguments.starts_with(case));
                if is_live && !geteuid().is_root() {
                    return Err(Missing("root, for a veth pair").into());
                }
                let bench = self.benches.get(name).ok_or(Missing("a GPU"))?;
                let mut command = bounded(180, bench, "", arguments);
                if *name == "packets" {
                    command.env("LD_LIBRARY_PATH", self.peers.join("libpcap"));
                }
                last_object(command.args(["--json", "--bench"]))
            }
            Program::Perftest { settings, arguments } => self.perftest(settings, arguments),
            Program::Driver { name, settings, arguments } => {
                let driver = self.installed(&format!("{name}-driver"))?;
                last_object(&mut bounded(20, &driver, settings, arguments))
            }
            Program::Limit(limit) => {
                let seconds = limit.seconds()?;
                Ok(json!({"latency_ns": seconds * 1e9, "messages_per_s": 1.0 / seconds}))
            }
        }
    }

    fn installed(&self, program: &str) -> Result<PathBuf> {
        let path = Some(self.peers.join(program)).filter(|path| path.exists());
        Ok(path.ok_or(Missing("run `scripts/peers install`"))?)
    }

    fn perftest(&self, settings: &str, arguments: &str) -> Result<Value> {
        let (program, [first, second]) =
            (self.installed("conda/bin/ucx_perftest")?, limits::cores()?);
        let side = |core, server: &str| {
            let arguments = format!("{server} -p {PERFTEST_PORT} -c {core} -f -v {arguments}");
            bounded(20, &program, settings, &arguments)
        };
        let mut server = side(first, "").stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let listening = format!(":{PERFTEST_PORT:04X} 00000000:0000 0A");
        while server.try_wait()?.is_none()
            && !fs::read_to_string("/proc/thread-self/net/tcp")?.contains(&listening)
        {
            std::thread::sleep(Duration::from_millis(2));
        }
        let output = side(second, "127.0.0.1").output();
        if server.try_wait()?.is_none() {
            kill_process(Pid::from_child(&server), Signal::TERM)?;
            server.wait()?;
        }
        Ok(perftest::parse(&succeeded(output?)?).ok_or("ucx_perftest printed no figures")?)
    }
}
