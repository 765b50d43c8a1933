//! This context's connection to another one on the same host.
//!
//! Nothing here waits for an answer, since the other may be stopped. A request that needs one stays
//! in its send queue until it comes.

use std::collections::{HashMap, VecDeque};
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
use super::status::{DENIED, NO_ANSWER, NO_RESOURCES};
use super::window::Window;
use super::wire::{self, Kind, Message};
use crate::memory::Mapping;
use crate::sync::{Event, Next, Received, SOCKET_FLAGS, Socket, Spawner, heavy_barrier, lock};

/// Each answer carries descriptors, which count against the user's limit until they are read.
const MAX_IMPORTS_ASKED: usize = 16;

/// Imports whose answers are awaited, and those that wait to be asked.
#[derive(Default)]
struct Imports {
    asked: usize,
    held: VecDeque<(Message, Weak<Answer>)>,
}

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
    imports: Mutex<Imports>,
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
            imports: Mutex::default(),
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

    /// Whether it has been silent for `limit` ticks, of which one passes before it is first asked.
    /// Sends a ping if none is out.
    pub fn is_silent(&self, now: u64, limit: u64) -> bool {
        match self.pinged_at.compare_exchange(0, now, Relaxed, Relaxed) {
            Ok(_) => {
                Message::new(Kind::Ping, 0).send(&self.socket, &[]);
                false
            }
            Err(since) => now - since + 1 >= limit,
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

    pub fn import(&self, request: Message, answer: Weak<Answer>) {
        let mut imports = lock(&self.imports);
        imports.held.push_back((request, answer));
        self.ask_held(&mut imports);
    }

    fn ask_held(&self, imports: &mut Imports) {
        while imports.asked < MAX_IMPORTS_ASKED
            && let Some((request, answer)) = imports.held.pop_front()
        {
            if answer.strong_count() > 0 {
                imports.asked += 1;
                self.ask(request, &[], Expected::Segment(answer));
            }
        }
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
        if message.kind == Kind::Barrier {
            heavy_barrier();
            self.kick(message.serial);
        }
        if matches!(message.kind, Kind::Served | Kind::Barrier) {
            return Ok(());
        }
        let expected = lock(&self.expected).remove(&message.serial);
        if matches!(expected, Some(Expected::Segment(_))) {
            let mut imports = lock(&self.imports);
            imports.asked -= 1;
            self.ask_held(&mut imports);
        }
        match (message.kind, expected) {
            (Kind::Denied | Kind::Exhausted, Some(Expected::Segment(answer))) => {
                let status = if message.kind == Kind::Denied { DENIED } else { NO_ANSWER };
                answer.upgrade().inspect(|answer| _ = answer.set(Err(status)));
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
            (Kind::Exhausted, Some(Expected::Channel(opening))) => _ = opening.set(Opening::Failed),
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
