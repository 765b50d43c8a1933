//! What the second process tells the first, over the socket that is its standard input.
//!
//! The socket's end also tells each process that the other is gone, even while the queue cannot:
//! before it is connected, or when nobody is calling it.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::{env, iter};

use serde_json::{Value, json};
use signal_hook::consts::{SIGINT, SIGTERM};
use wharfage::packet::Counters;

use crate::Result;

pub const STOP_SIGNALS: [i32; 2] = [SIGINT, SIGTERM];

pub enum Message {
    /// It catches signals, and its queue has this name.
    Listening(String),
    /// It was signalled. Only the first process can stop without losing frames.
    Stop,
    Done(Counters),
    Failed(String),
}

impl Message {
    /// A failure means that the first process is gone, which reading the socket shows too.
    pub fn send(&self, mut socket: &UnixStream) {
        let value = match self {
            Self::Listening(name) => json!(["listening", name]),
            Self::Stop => json!(["stop"]),
            Self::Done(counters) => json!(["done", counters.frames, counters.bytes]),
            Self::Failed(cause) => json!(["failed", cause]),
        };
        let _ = socket.write_all(format!("{value}\n").as_bytes());
    }

    fn parse(line: &str) -> Option<Self> {
        let value: Value = serde_json::from_str(line).ok()?;
        Some(match value[0].as_str()? {
            "listening" => Self::Listening(value[1].as_str()?.into()),
            "stop" => Self::Stop,
            "done" => {
                Self::Done(Counters { frames: value[1].as_u64()?, bytes: value[2].as_u64()? })
            }
            "failed" => Self::Failed(value[1].as_str()?.into()),
            _ => return None,
        })
    }
}

/// The second process. Dropping this kills it, so that a failure is reported only once.
pub struct Checker {
    child: Child,
    socket: UnixStream,
}

impl Checker {
    /// Runs this executable again, with the same arguments.
    pub fn spawn() -> Result<Self> {
        let spawn = || {
            let (socket, theirs) = UnixStream::pair()?;
            let mut command = Command::new(env::current_exe()?);
            command.arg("--checker").args(env::args_os().skip(1)).stdin(OwnedFd::from(theirs));
            io::Result::Ok(Self { child: command.spawn()?, socket })
        };
        Ok(spawn().map_err(|cause| format!("cannot start the checking process: {cause}"))?)
    }

    /// Its messages, until it ends. Call this once.
    pub fn messages(&self) -> Result<impl Iterator<Item = Message> + use<>> {
        let mut lines = BufReader::new(self.socket.try_clone()?).lines();
        Ok(iter::from_fn(move || Message::parse(&lines.next()?.ok()?)))
    }

    /// Once its messages have ended: whether a stop signal came before it could catch one.
    pub fn was_stopped_early(&mut self) -> bool {
        let signal = self.child.wait().ok().and_then(|status| status.signal());
        signal.is_some_and(|signal| STOP_SIGNALS.contains(&signal))
    }

    /// Once its messages have ended: how it died.
    pub fn death(&mut self) -> String {
        let how = self.child.wait().map_or_else(|cause| cause.to_string(), |it| it.to_string());
        format!("the checking process died: {how}")
    }
}

impl Drop for Checker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
