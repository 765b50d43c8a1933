//! This context's connection to another one, and imported jetties.
//!
//! Nothing here waits for an answer, since the peer may be stopped. A request that needs one stays
//! in its send queue until it comes.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::node::Node;
use super::object::{self, Handle, require};
use super::segment::{Import, TABLE_LEN, Window};
use super::send::SendQueues;
use super::wire::{self, Kind, Message};
use crate::memory::Mapping;
use crate::sync::{Event, Next, Received, Socket, Spawner, lock};
use crate::sys::urma::*;

/// Where the answer to a message goes.
pub(super) enum Expected {
    Segment(Weak<Import>),
    Doorbell(Arc<OnceLock<Event>>),
}

pub(super) struct Peer {
    socket: Arc<Socket>,
    gone: AtomicBool,
    next_serial: AtomicU64,
    expected: Mutex<HashMap<u64, Expected>>,
    /// Says which of the peer's segments are still registered.
    table: OnceLock<Arc<Mapping>>,
}

impl Peer {
    pub fn connect(
        uasid: u32,
        spawner: &Spawner,
        queues: Arc<SendQueues>,
    ) -> io::Result<Arc<Self>> {
        let socket = Arc::new(Socket::connect(&wire::socket_name(uasid), spawner)?);
        let peer = Arc::new(Self {
            socket: socket.clone(),
            gone: AtomicBool::new(false),
            next_serial: AtomicU64::new(0),
            expected: Mutex::default(),
            table: OnceLock::new(),
        });
        let weak = Arc::downgrade(&peer);
        peer.socket.task().start(move || {
            let Some(peer) = weak.upgrade() else { return Next::Done };
            let gone = socket.drain(|received| peer.handle(received)).is_err();
            peer.gone.store(gone, Release);
            if gone {
                queues.forget_shortcuts();
            }
            queues.resume_stalled();
            if gone { Next::Done } else { Next::Idle }
        })?;
        Ok(peer)
    }

    #[inline(always)]
    pub fn is_gone(&self) -> bool {
        self.gone.load(Acquire)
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

    fn handle(self: &Arc<Self>, mut received: Received) -> io::Result<()> {
        let message = Message::parse(received.bytes())?;
        if message.kind == Kind::Served {
            return Ok(());
        }
        let expected = lock(&self.expected).remove(&message.serial);
        match (message.kind, expected) {
            (Kind::Granted | Kind::Denied, Some(Expected::Segment(import))) => {
                if let Some(import) = import.upgrade() {
                    let _ = import.set(self.window(&message, &received));
                }
            }
            (Kind::Opened, Some(Expected::Doorbell(doorbell))) => {
                if let Some(fd) = received.fds.pop() {
                    let _ = doorbell.set(fd.into());
                }
            }
            _ => return Err(wire::garbage()),
        }
        Ok(())
    }

    fn window(
        self: &Arc<Self>,
        answer: &Message,
        received: &Received,
    ) -> Result<Window, urma_cr_status> {
        if answer.kind == Kind::Denied {
            return Err(urma_cr_status::URMA_CR_REM_ACCESS_ABORT_ERR);
        }
        let map = || {
            // The kernel drops descriptors for which this process has no room.
            let [segment, table] = &received.fds[..] else {
                return Err(io::Error::from_raw_os_error(libc::EMFILE));
            };
            let table = match self.table.get() {
                Some(table) => table,
                None => {
                    let table = Arc::new(Mapping::new(table.as_fd(), TABLE_LEN, false)?);
                    self.table.get_or_init(|| table)
                }
            };
            Window::new(answer, segment.as_fd(), self.clone(), table.clone())
        };
        map().map_err(|error| {
            tracing::warn!(%error, "cannot map a peer's segment");
            urma_cr_status::URMA_CR_LOC_OPERATION_ERR
        })
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // This ends the task. It may be the caller, so it cannot be cancelled from here.
        self.socket.shut_down();
    }
}

/// An imported Jetty or Jfr.
pub(super) struct Target {
    pub peer: Arc<Peer>,
    pub id: u32,
    pub token: u32,
}

impl Handle for urma_target_jetty_t {
    type State = (Arc<Target>, Arc<Node>);
}

/// # Safety
/// `public.urma_ctx` must be live, and `token` null or valid.
unsafe fn import(
    public: urma_target_jetty_t,
    token: *mut urma_token_t,
) -> *mut urma_target_jetty_t {
    // SAFETY: the caller vouches for both pointers, and an EID is plain bytes.
    let (node, token, here) = unsafe {
        let here = public.id.eid.raw == super::device::EID.raw;
        (object::state(public.urma_ctx), token.as_ref().map_or(0, |token| token.token), here)
    };
    object::create(|| {
        require(public.trans_mode == urma_transport_mode::URMA_TM_RM)?;
        if !here {
            return Err(io::Error::from_raw_os_error(libc::EHOSTUNREACH));
        }
        let target = Target { peer: node.peer(public.id.uasid)?, id: public.id.id, token };
        if target.peer.is_gone() {
            return Err(io::Error::from_raw_os_error(libc::ECONNREFUSED));
        }
        Ok((public, (Arc::new(target), node.clone())))
    })
}

pub(super) unsafe extern "C" fn import_jetty(
    urma_ctx: *mut urma_context_t,
    remote: *mut urma_rjetty_t,
    token: *mut urma_token_t,
) -> *mut urma_target_jetty_t {
    // SAFETY: URMA requires valid pointers.
    unsafe {
        let urma_rjetty_t { jetty_id: id, trans_mode, type_, flag, .. } = *remote;
        let public = Default::default();
        import(urma_target_jetty_t { urma_ctx, id, trans_mode, type_, flag, ..public }, token)
    }
}

pub(super) unsafe extern "C" fn import_jfr(
    urma_ctx: *mut urma_context_t,
    remote: *mut urma_rjfr_t,
    token: *mut urma_token_t,
) -> *mut urma_target_jetty_t {
    // SAFETY: URMA requires valid pointers.
    unsafe {
        let urma_rjfr_t { jfr_id: id, trans_mode, flag, .. } = *remote;
        import(urma_target_jetty_t { urma_ctx, id, trans_mode, flag, ..Default::default() }, token)
    }
}

pub(super) unsafe extern "C" fn unimport_target(target: *mut urma_target_jetty_t) -> urma_status_t {
    // SAFETY: the handle is live, and the caller gives it up.
    unsafe {
        object::state(target).1.send_queues.forget_shortcuts();
        object::destroy(target)
    }
}
