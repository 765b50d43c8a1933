//! This context's connection to another one on the same host.
//!
//! Nothing here waits for an answer, since the other may be stopped. A request that needs one stays
//! in its send queue until it comes.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use rustix::net::{AddressFamily, SocketType, socketpair};

use super::address::Address;
use super::pins;
use super::segment::Answer;
use super::send::SendQueues;
use super::status::{DENIED, NO_RESOURCES};
use super::window::Window;
use super::wire::{self, Kind, Message};
use crate::memory::Mapping;
use crate::sync::{Event, Next, Received, SOCKET_FLAGS, Socket, Spawner, lock};

/// Where the answer to a message goes.
pub(super) enum Expected {
    Segment(Weak<Answer>),
    Channel(Arc<OnceLock<Opening>>),
}

/// How a channel was received.
pub(super) enum Opening {
    /// With the receiver's doorbell, if it has one.
    Mapped(Option<Event>),
    Failed,
}

pub(super) struct Neighbour {
    socket: Arc<Socket>,
    gone: AtomicBool,
    process_vm_forbidden: AtomicBool,
    /// The tick of the ping that it has not answered, or 0.
    pinged_at: AtomicU64,
    next_serial: AtomicU64,
    expected: Mutex<HashMap<u64, Expected>>,
    table: OnceLock<Arc<Mapping>>,
    pins: OnceLock<Arc<Mapping>>,
}

impl Neighbour {
    pub fn connect(
        to: Address,
        spawner: &Spawner,
        queues: Arc<SendQueues>,
    ) -> io::Result<Arc<Self>> {
        let socket = Arc::new(Socket::connect(&to.name(), spawner)?);
        let neighbour = Arc::new(Self {
            socket: socket.clone(),
            gone: AtomicBool::new(false),
            process_vm_forbidden: AtomicBool::new(false),
            pinged_at: AtomicU64::new(0),
            next_serial: AtomicU64::new(0),
            expected: Mutex::default(),
            table: OnceLock::new(),
            pins: OnceLock::new(),
        });
        let weak = Arc::downgrade(&neighbour);
        neighbour.socket.task().start(move || {
            let Some(neighbour) = weak.upgrade() else { return Next::Done };
            let gone = socket.drain(|received| neighbour.handle(received)).is_err();
            neighbour.gone.store(gone, Release);
            if gone {
                queues.forget_shortcuts();
            }
            queues.resume_stalled();
            if gone { Next::Done } else { Next::Idle }
        })?;
        Ok(neighbour)
    }

    #[inline(always)]
    pub fn is_gone(&self) -> bool {
        self.gone.load(Acquire)
    }

    /// For how many ticks it has left a ping unanswered. Sends one if none is out.
    pub fn silence(&self, now: u64) -> u64 {
        match self.pinged_at.compare_exchange(0, now, Relaxed, Relaxed) {
            Ok(_) => {
                Message::new(Kind::Ping, 0).send(&self.socket, &[]);
                0
            }
            Err(since) => now - since,
        }
    }

    /// Its pid, unless `process_vm_*` cannot reach it.
    #[inline]
    pub fn reachable_pid(&self) -> Option<libc::pid_t> {
        let pid = self.socket.pid.filter(|_| !self.process_vm_forbidden.load(Relaxed))?;
        Some(pid.as_raw_nonzero().get())
    }

    pub fn forbid_process_vm(&self) {
        self.process_vm_forbidden.store(true, Relaxed);
    }

    /// Numbers `message` and sends it.
    pub fn ask(&self, message: Message, fds: &[BorrowedFd<'_>], answer: Expected) -> u64 {
        let serial = self.next_serial.fetch_add(1, Relaxed);
        lock(&self.expected).insert(serial, answer);
        Message { serial, ..message }.send(&self.socket, fds);
        serial
    }

    pub fn kick(&self, channel: u64) {
        Message::new(Kind::Kick, channel).send(&self.socket, &[]);
    }

    /// A socket on which it serves requests as it would over TCP.
    pub fn open_stream(&self) -> io::Result<OwnedFd> {
        let (ours, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::STREAM, SOCKET_FLAGS, None)?;
        Message::new(Kind::Stream, 0).send(&self.socket, &[theirs.as_fd()]);
        Ok(ours)
    }

    pub fn table(&self, file: BorrowedFd<'_>) -> io::Result<Arc<Mapping>> {
        map_once(&self.table, file, false)
    }

    pub fn pins(&self, file: BorrowedFd<'_>) -> io::Result<Arc<Mapping>> {
        map_once(&self.pins, file, true)
    }

    fn handle(self: &Arc<Self>, mut received: Received) -> io::Result<()> {
        let message = Message::parse(received.bytes())?;
        self.pinged_at.store(0, Relaxed);
        if message.kind == Kind::Served {
            return Ok(());
        }
        let expected = lock(&self.expected).remove(&message.serial);
        match (message.kind, expected) {
            (Kind::Denied, Some(Expected::Segment(answer))) => {
                answer.upgrade().inspect(|answer| _ = answer.set(Err(DENIED)));
            }
            (Kind::Granted, Some(Expected::Segment(answer))) => {
                if let Some(answer) = answer.upgrade() {
                    let window = Window::new(&message, &received.fds, self.clone());
                    let _ = answer.set(window.map_err(|error| {
                        tracing::warn!(%error, "cannot map a peer's segment");
                        NO_RESOURCES
                    }));
                }
            }
            (Kind::Opened, Some(Expected::Channel(opening))) => {
                let _ = opening.set(Opening::Mapped(received.fds.pop().map(Event::from)));
            }
            (Kind::Denied, Some(Expected::Channel(opening))) => _ = opening.set(Opening::Failed),
            _ => return Err(wire::garbage()),
        }
        Ok(())
    }
}

fn map_once(
    place: &OnceLock<Arc<Mapping>>,
    file: BorrowedFd<'_>,
    writable: bool,
) -> io::Result<Arc<Mapping>> {
    if let Some(mapping) = place.get() {
        return Ok(mapping.clone());
    }
    let mapping = Arc::new(Mapping::new(file, pins::LEN, writable)?);
    Ok(place.get_or_init(|| mapping).clone())
}

impl Drop for Neighbour {
    fn drop(&mut self) {
        // This ends the task. It may be the caller, so it cannot be cancelled from here.
        self.socket.shut_down();
    }
}
