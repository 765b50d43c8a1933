//! A link's control socket: an abstract Unix socket, or TCP with lengths and heartbeats.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, Shutdown};

use super::control::Control;
use super::{Error, Result};
use crate::net::Service;
use crate::sync::{Socket, Spawner, TaskHandle, lock};

/// The longest message: its length is one byte.
pub(super) const MAX_MESSAGE: usize = 255;
/// A peer that leaves this many bytes unread is cut off.
const MAX_UNSENT: usize = 1 << 20;
/// However impatient a peer claims to be.
const FASTEST_BEAT: Duration = Duration::from_millis(10);

pub(super) fn service() -> Service {
    Service::named("link")
}

/// No call blocks.
pub(super) enum Wire {
    Local(Socket),
    Tcp(Box<Stream>),
}

impl Wire {
    /// `fd` is a connection on which both ends have proved the key.
    pub fn tcp(fd: OwnedFd, spawner: &Spawner) -> Self {
        let now = Instant::now();
        let incoming =
            Incoming { splitter: Splitter::default(), heard: now, beat: None, every: None };
        let (task, unsent) = (spawner.task_for(fd, None), Mutex::default());
        Self::Tcp(Box::new(Stream { task, unsent, incoming: Mutex::new(incoming) }))
    }

    /// The task that reads it.
    pub fn task(&self) -> &TaskHandle {
        match self {
            Self::Local(socket) => socket.task(),
            Self::Tcp(stream) => &stream.task,
        }
    }

    /// Sends now, or once the peer has made room. A failure ends the connection, which
    /// [`recv`](Self::recv) reports.
    pub fn send(&self, message: &Control) {
        let mut bytes = [0; 1 + MAX_MESSAGE];
        let len = message.encode(&mut bytes[1..]);
        bytes[0] = len as u8;
        match self {
            Self::Local(socket) => socket.send(&bytes[1..=len], &[]),
            Self::Tcp(stream) => stream.send(&bytes[..=len]),
        }
    }

    /// The next message, if one is waiting.
    pub fn recv(&self) -> Result<Option<Control>> {
        match self {
            Self::Local(socket) => {
                let received = socket.recv().map_err(|_| Error::PeerLost)?;
                received.map(|message| Control::parse(message.bytes())).transpose()
            }
            Self::Tcp(stream) => stream.recv(),
        }
    }

    /// Sends a heartbeat if one is due, and returns when to call again. Fails once the peer has been
    /// silent for `patience`. On one host the kernel tells of a death, and silence means nothing.
    pub fn keep_alive(&self, patience: Duration) -> Result<Option<Duration>> {
        let Self::Tcp(stream) = self else { return Ok(None) };
        let mut incoming = lock(&stream.incoming);
        let left = patience.checked_sub(incoming.heard.elapsed()).ok_or(Error::PeerLost)?;
        let every = (incoming.every.map_or(patience, |it| it.min(patience)) / 4).max(FASTEST_BEAT);
        let since = incoming.beat.map(|beat| beat.elapsed()).filter(|&since| since < every);
        if since.is_none() {
            incoming.beat = Some(Instant::now());
            self.send(&Control::Heartbeat(patience.as_millis().try_into().unwrap_or(u64::MAX)));
        }
        Ok(Some(left.min(every - since.unwrap_or_default()).min(Duration::from_secs(3600))))
    }

    /// Notes the patience that the peer's heartbeat states.
    pub fn heard_beat(&self, milliseconds: u64) {
        if let Self::Tcp(stream) = self {
            lock(&stream.incoming).every = Some(Duration::from_millis(milliseconds));
        }
    }

    /// Ends the connection for both sides. Messages already sent can still be read.
    pub fn shut_down(&self) {
        match self {
            Self::Local(socket) => socket.shut_down(),
            Self::Tcp(stream) => stream.shut_down(),
        }
    }
}

/// Cuts a stream into messages, each after a byte that gives its length.
#[derive(Default)]
pub(super) struct Splitter(Vec<u8>);

impl Splitter {
    /// How many bytes would complete the next message, or its length. Reading no more than that
    /// leaves the socket readable while a message waits.
    pub fn needs(&self) -> usize {
        self.0.first().map_or(1, |&len| 1 + usize::from(len) - self.0.len())
    }

    pub fn push(&mut self, bytes: &[u8]) -> Option<Result<Control>> {
        self.0.extend_from_slice(bytes);
        let message = (self.needs() == 0).then(|| Control::parse(&self.0[1..]))?;
        self.0.clear();
        Some(message)
    }
}

struct Incoming {
    splitter: Splitter,
    /// When the last whole message came, so that a trickle of bytes keeps nothing alive.
    heard: Instant,
    /// When our last heartbeat left.
    beat: Option<Instant>,
    /// The peer's patience.
    every: Option<Duration>,
}

pub(super) struct Stream {
    task: TaskHandle,
    unsent: Mutex<VecDeque<u8>>,
    incoming: Mutex<Incoming>,
}

impl Stream {
    fn send(&self, bytes: &[u8]) {
        let mut unsent = lock(&self.unsent);
        if unsent.len() >= MAX_UNSENT {
            return self.shut_down();
        }
        unsent.extend(bytes);
        self.send_unsent(&mut unsent);
        if !unsent.is_empty() {
            self.task.watch(EventFlags::IN | EventFlags::OUT);
        }
    }

    fn send_unsent(&self, unsent: &mut VecDeque<u8>) {
        match net::send(&self.task, unsent.make_contiguous(), SendFlags::NOSIGNAL) {
            Ok(len) => drop(unsent.drain(..len)),
            Err(Errno::AGAIN | Errno::INTR) => {}
            // What the peer said before it went is still to be read.
            Err(_) => unsent.clear(),
        }
    }

    fn recv(&self) -> Result<Option<Control>> {
        let mut unsent = lock(&self.unsent);
        if !unsent.is_empty() {
            self.send_unsent(&mut unsent);
            if unsent.is_empty() {
                self.task.watch(EventFlags::IN);
            }
        }
        drop(unsent);
        let (mut incoming, mut bytes) = (lock(&self.incoming), [0; MAX_MESSAGE]);
        loop {
            let room = &mut bytes[..incoming.splitter.needs()];
            let len = match net::recv(&self.task, &mut *room, RecvFlags::empty()) {
                Ok((len @ 1.., _)) => len,
                Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
                _ => return Err(Error::PeerLost),
            };
            if let Some(message) = incoming.splitter.push(&room[..len]) {
                incoming.heard = Instant::now();
                return message.map(Some);
            }
        }
    }

    fn shut_down(&self) {
        let _ = net::shutdown(&self.task, Shutdown::Both);
    }
}
