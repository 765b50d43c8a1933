//! Other processes: the test binary runs itself again, for the current test only.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::Location;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{self, Pid, Signal, WaitOptions};

use super::{PATIENCE, eventually};

/// Names the call of [`Peer::spawn`] whose body this process is to run.
const ROLE: &str = "WHARFAGE_TEST_ROLE";

/// A command that runs the current test again, from its start.
pub fn this_test() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    command.arg("--include-ignored").env_remove(ROLE);
    command
}

/// Messages between a test and its peer, apart from the library.
pub struct Line(UnixStream);

impl Line {
    pub fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(&[&bytes.len().to_ne_bytes(), bytes].concat()).unwrap();
    }

    #[track_caller]
    pub fn recv(&mut self) -> Vec<u8> {
        let mut len = [0; size_of::<usize>()];
        self.0.read_exact(&mut len).expect("the other process failed or hangs");
        let mut bytes = vec![0; usize::from_ne_bytes(len)];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    #[track_caller]
    pub fn receive_text(&mut self) -> String {
        String::from_utf8(self.recv()).unwrap()
    }

    /// Lets the other side past its `recv`.
    pub fn nudge(&mut self) {
        self.send(&[]);
    }

    fn new(stream: UnixStream, patience: Duration) -> Self {
        stream.set_read_timeout(Some(patience)).unwrap();
        Self(stream)
    }
}

/// A process that shares nothing with this one but its [`Line`]. Dropping it kills it.
pub struct Peer {
    child: Child,
    pub line: Line,
}

impl Peer {
    /// Runs `body` in a new process. That process first runs the test up to this call, so the call
    /// must come before anything that matters, and on the test's own thread.
    #[track_caller]
    pub fn spawn(body: impl FnOnce(&mut Line)) -> Self {
        Self::with_patience(PATIENCE, body)
    }

    /// [`spawn`](Self::spawn), for a peer whose line may be silent for longer.
    #[track_caller]
    pub fn with_patience(patience: Duration, body: impl FnOnce(&mut Line)) -> Self {
        let role = Location::caller().to_string();
        if std::env::var(ROLE).is_ok_and(|ours| ours == role) {
            // Nothing is left behind, even if the test dies while this process is stopped.
            process::set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
            let stream = std::io::stdin().as_fd().try_clone_to_owned().unwrap().into();
            let mut line = Line::new(stream, patience);
            body(&mut line);
            line.send(b"finished");
            // Some bodies leak on purpose, which a sanitizer's exit handler would report.
            // SAFETY: nothing needs to run first.
            unsafe { libc::_exit(0) };
        }
        let (ours, theirs) = UnixStream::pair().unwrap();
        let child = this_test()
            .env(ROLE, role)
            .stdin(std::os::fd::OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        Self { child, line: Line::new(ours, patience) }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// SIGSTOP; returns once it has taken effect.
    pub fn stop(&self) {
        process::kill_process(self.pid(), Signal::STOP).unwrap();
        let (_, status) =
            process::waitpid(Some(self.pid()), WaitOptions::UNTRACED).unwrap().unwrap();
        assert!(status.stopped());
    }

    pub fn resume(&self) {
        process::kill_process(self.pid(), Signal::CONT).unwrap();
    }

    /// SIGKILL; returns once it is dead.
    pub fn kill(self) {}

    /// Waits until its body has returned and it has exited.
    #[track_caller]
    pub fn finish(mut self) {
        assert_eq!(self.line.recv(), b"finished");
        eventually("the peer exits", || self.child.try_wait().unwrap().is_some());
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs the test's body in a process where no other test opens files, allocates or forks.
#[track_caller]
pub fn alone(body: impl FnOnce()) {
    let ours = Location::caller().to_string();
    if std::env::var(ROLE).is_ok_and(|role| role != ours) {
        // This is a peer of that process, on the way to its own body.
        return body();
    }
    Peer::with_patience(PATIENCE * 6, |_| body()).finish();
}

/// Forks a child that drops `value` and must then find that `holds`. The caller must be [`alone`].
#[track_caller]
pub fn drop_in_a_fork<T>(value: T, holds: impl FnOnce() -> bool) -> T {
    // SAFETY: the child only drops handles, which the library allows, and exits.
    let Some(child) = Pid::from_raw(unsafe { libc::fork() }) else {
        drop(value);
        // SAFETY: the child has nothing to clean up.
        unsafe { libc::_exit((!holds()).into()) };
    };
    let (_, status) = process::waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0), "the forked child failed");
    value
}
