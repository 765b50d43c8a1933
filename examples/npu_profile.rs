//! Saves chosen profiling channels of an Ascend NPU to files, until the time is up or Ctrl-C.
//!
//! `cargo run --release --features ascend --example npu_profile -- --channel 1,7 --seconds 5`
#![forbid(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use clap::Parser;
use signal_hook::consts::{SIGINT, SIGTERM};
use wharfage::Wait;
use wharfage::ascend::{self, Channel, Device, Profile, ProfileOptions, ProfileReader};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// How soon Ctrl-C is noticed.
const GLANCE: Duration = Duration::from_millis(100);

/// Saves profiling channels of an Ascend NPU, each to DIR/npuN-channelID.bin.
#[derive(Parser)]
struct Arguments {
    /// The NPU's id
    #[arg(long, value_name = "N", default_value_t = 0)]
    npu: u32,
    /// The channels to save, by id or name; without any, they are listed
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    channel: Vec<String>,
    /// How long to sample [default: until Ctrl-C]
    #[arg(long, value_name = "S")]
    seconds: Option<f64>,
    /// The time between samples, in the channel's own unit
    #[arg(long, value_name = "N", default_value_t = 10)]
    period: u32,
    /// The folder for the files
    #[arg(long, value_name = "DIR", default_value = ".")]
    output: PathBuf,
}

struct Recording {
    reader: ProfileReader,
    path: PathBuf,
    file: File,
}

impl Recording {
    /// Saves some bytes, and says whether the channel may have more.
    fn save(&mut self, buffer: &mut [u8]) -> Result<bool> {
        let len = self.reader.read_timeout(buffer, Wait::No)?;
        let written = self.file.write_all(&buffer[..len]);
        written.map_err(|error| format!("cannot write {}: {error}", self.path.display()))?;
        Ok(len > 0)
    }
}

fn find(channels: &[Channel], wanted: &str) -> Result<u32> {
    let found = channels.iter().find(|it| it.name == wanted || Ok(it.id) == wanted.parse());
    let unknown = || format!("this NPU has no channel {wanted}; run without --channel for a list");
    Ok(found.ok_or_else(unknown)?.id)
}

fn run(arguments: &Arguments) -> Result {
    let limit = arguments.seconds.map_or(Ok(Duration::MAX), Duration::try_from_secs_f64);
    let limit = limit.map_err(|error| format!("--seconds: {error}"))?;
    let device = Device::open(arguments.npu)?;
    let channels = device.channels()?;
    if arguments.channel.is_empty() {
        writeln!(io::stdout(), "{}", device.info()?)?;
        let show = |it: &Channel| writeln!(io::stdout(), "{:>5}  {}", it.id, it.name);
        return Ok(channels.iter().try_for_each(show)?);
    }
    let ids = arguments.channel.iter().map(|wanted| find(&channels, wanted));
    let ids = ids.collect::<Result<std::collections::BTreeSet<_>>>()?;

    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    let options = ProfileOptions::default().period(arguments.period);
    let (mut profiles, mut recordings) = (Vec::new(), Vec::new());
    for id in ids {
        let (profile, reader) = Profile::start(&device, id, &options)?;
        let path = arguments.output.join(format!("npu{}-channel{id}.bin", device.id()));
        let file = fs::create_dir_all(&arguments.output).and_then(|()| File::create(&path));
        let file = file.map_err(|error| format!("cannot create {}: {error}", path.display()))?;
        profiles.push(profile);
        recordings.push(Recording { reader, path, file });
    }

    let (start, mut buffer) = (Instant::now(), vec![0; 1 << 20]);
    while start.elapsed() < limit && !interrupted.load(Relaxed) {
        let time = GLANCE.min(limit.saturating_sub(start.elapsed()));
        let ready = match ProfileReader::wait_any(recordings.iter().map(|it| &it.reader), time) {
            Err(ascend::Error::TimedOut) => continue,
            ready => ready?,
        };
        for at in ready {
            if !recordings[at].save(&mut buffer)? {
                let channel = recordings[at].reader.channel();
                return Err(format!("something else has stopped channel {channel}").into());
            }
        }
    }

    // Stopping leaves each reader its last samples, and any failure after them.
    drop(profiles);
    let finish = |mut recording: Recording| -> Result {
        while recording.save(&mut buffer)? {}
        let len = recording.file.metadata()?.len();
        Ok(writeln!(io::stdout(), "{}: {len} bytes", recording.path.display())?)
    };
    let results: Vec<_> = recordings.into_iter().map(finish).collect();
    results.into_iter().collect()
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("npu_profile: {error}");
            ExitCode::FAILURE
        }
    }
}
