//! Runs the executable, never for longer than `eventually` waits.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tempfile::TempDir;

pub use crate::lab::eventually;

static EXECUTABLE: LazyLock<PathBuf> = LazyLock::new(|| crate::cargo::example("ingest"));

/// The working and temporary folder of some runs.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A folder with `capture` in the file `in`.
    pub fn with(capture: &[u8]) -> Self {
        let folder = Self::new();
        fs::write(folder.path("in"), capture).unwrap();
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn is_empty(&self) -> bool {
        fs::read_dir(&self.0).unwrap().next().is_none()
    }

    /// Starts it in a process group of its own, with a pipe for each stream that `adjust` leaves.
    pub fn start_with(&self, args: &str, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Run {
        let mut command = Command::new(&*EXECUTABLE);
        command.args(args.split_whitespace()).current_dir(&self.0).process_group(0);
        command.env("TMPDIR", self.0.path()).env("WHARFAGE_DEVICE", "soft0");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = adjust(&mut command).spawn().unwrap();
        Run { stdout: Tap::new(child.stdout.take()), stderr: Tap::new(child.stderr.take()), child }
    }

    pub fn start(&self, args: &str) -> Run {
        self.start_with(args, |command| command)
    }

    pub fn run(&self, args: &str) -> Outcome {
        self.start(args).end()
    }
}

/// What a stream has carried so far.
pub struct Tap {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Tap {
    fn new(mut stream: Option<impl Read + Send + 'static>) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let (shared, mut chunk) = (bytes.clone(), [0; 4096]);
        let reader = thread::spawn(move || {
            while let Some(len @ 1..) = stream.as_mut().map(|it| it.read(&mut chunk).unwrap()) {
                shared.lock().unwrap().extend(&chunk[..len]);
            }
        });
        Self { bytes, reader }
    }

    fn bytes(&self) -> Vec<u8> {
        self.bytes.lock().unwrap().clone()
    }

    pub fn wait_for(&self, text: &str) {
        eventually(text, || String::from_utf8_lossy(&self.bytes()).contains(text).then_some(()));
    }
}

pub struct Run {
    pub child: Child,
    pub stdout: Tap,
    pub stderr: Tap,
}

impl Run {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.child.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }

    pub fn first(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// The second process, as soon as it runs the executable.
    pub fn second(&self) -> Pid {
        let parent = format!("\nPPid:\t{}\n", self.child.id());
        eventually("the second process", || {
            fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
                let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
                let read = |name| fs::read_to_string(entry.path().join(name)).unwrap_or_default();
                (read("status").contains(&parent) && read("cmdline").contains("--checker"))
                    .then_some(pid)
            })
        })
    }

    /// Both processes hold standard error, so it ends when both have.
    fn has_ended(&self) -> bool {
        self.stdout.reader.is_finished() && self.stderr.reader.is_finished()
    }

    /// Waits for both processes, and keeps standard input open meanwhile.
    pub fn end(mut self) -> Outcome {
        eventually("both processes to end", || self.has_ended().then_some(()));
        Outcome {
            code: self.child.wait().unwrap().code(),
            stdout: self.stdout.bytes(),
            stderr: String::from_utf8(self.stderr.bytes()).unwrap(),
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if !self.has_ended() {
            let _ = kill_process_group(self.first(), Signal::KILL);
        }
        let _ = self.child.wait();
    }
}

pub struct Outcome {
    code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

/// The counts of the JSON line.
#[derive(Debug, PartialEq)]
pub struct Totals {
    pub frames: u64,
    pub delivered: u64,
    pub bytes: u64,
}

impl Outcome {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap()
    }

    fn complaints(&self) -> Vec<&str> {
        // Under load, any run can be long enough to show progress.
        self.stderr.lines().filter(|line| !line.starts_with("after ")).collect()
    }

    #[track_caller]
    pub fn succeeded(&self) -> &Self {
        assert_eq!((self.code, self.complaints()), (Some(0), vec![]));
        self
    }

    #[track_caller]
    pub fn failed(&self, cause: &str) -> &Self {
        assert_eq!(self.code, Some(1), "{}", self.stderr);
        self.complained(cause)
    }

    #[track_caller]
    pub fn complained(&self, cause: &str) -> &Self {
        let lines = self.complaints();
        assert!(matches!(lines[..], [line] if line.contains(cause)), "{lines:?} for {cause:?}");
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(self.text().lines().last().unwrap()).unwrap()
    }

    #[track_caller]
    pub fn totals(&self) -> Totals {
        let json = self.json();
        let count = |key: &str| json[key].as_u64().unwrap();
        assert_eq!((count("matched"), count("dropped")), (count("delivered"), 0));
        Totals {
            frames: count("frames"),
            delivered: count("delivered"),
            bytes: count("delivered_bytes"),
        }
    }
}
