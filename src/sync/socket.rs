//! Messages and descriptors between one user's processes, over abstract Unix sockets, which leave
//! nothing on disk. No call here blocks.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::time::Duration;

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::{Pid, PidfdFlags, geteuid, pidfd_open};

use super::{Next, Spawner, TaskHandle, lock};

const MAX_MESSAGE: usize = 256;
const MAX_FDS: usize = 3;
/// A peer that leaves this many messages unread is cut off.
const MAX_UNSENT: usize = 1 << 16;
pub(crate) const SOCKET_FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

fn open(name: &str) -> io::Result<(OwnedFd, SocketAddrUnix)> {
    let name = format!("wharfage/{}/{name}", geteuid().as_raw());
    let fd = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SOCKET_FLAGS, None)?;
    Ok((fd, SocketAddrUnix::new_abstract_name(name.as_bytes())?))
}

/// A bound name.
pub(crate) struct Listener(OwnedFd);

impl Listener {
    pub fn bind(name: &str) -> io::Result<Self> {
        let (fd, address) = open(name)?;
        net::bind(&fd, &address)?;
        net::listen(&fd, libc::SOMAXCONN)?;
        Ok(Self(fd))
    }

    /// Gives each connection to `accept`, on the reactor's thread.
    pub fn serve(
        self,
        spawner: &Spawner,
        mut accept: impl FnMut(Socket) -> io::Result<()> + Send + 'static,
    ) -> io::Result<TaskHandle> {
        let own_spawner = spawner.clone();
        accept_each(self.0, spawner, move |fd| accept(Socket::new(fd, &own_spawner)?))
    }
}

/// Gives `accept` each connection to a listening socket, on the reactor's thread.
pub(crate) fn accept_each(
    listener: OwnedFd,
    spawner: &Spawner,
    mut accept: impl FnMut(OwnedFd) -> io::Result<()> + Send + 'static,
) -> io::Result<TaskHandle> {
    let task = spawner.task_for(listener, None);
    let listener = task.clone();
    task.start(move || {
        listener.watch(EventFlags::IN);
        match net::accept_with(&listener, SOCKET_FLAGS) {
            Ok(fd) => {
                if let Err(error) = accept(fd) {
                    tracing::warn!(%error, "refused a connection");
                }
            }
            Err(Errno::AGAIN | Errno::CONNABORTED) => {}
            Err(error) => {
                // Out of descriptors. The socket stays readable, so look away for a while.
                tracing::warn!(%error, "cannot accept a connection");
                listener.watch(EventFlags::empty());
                return Next::After(Duration::from_millis(100));
            }
        }
        Next::Idle
    })?;
    Ok(task)
}

/// One message.
pub(crate) struct Received {
    buffer: [u8; MAX_MESSAGE],
    len: usize,
    pub fds: Vec<OwnedFd>,
}

impl Received {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.len]
    }
}

/// A connection to a process of the same user.
pub(crate) struct Socket {
    task: TaskHandle,
    /// `None` if the peer is in another PID namespace.
    pub pid: Option<Pid>,
    unsent: Mutex<VecDeque<(Vec<u8>, Vec<OwnedFd>)>>,
}

impl Socket {
    pub fn connect(name: &str, spawner: &Spawner) -> io::Result<Self> {
        let (fd, address) = open(name)?;
        net::connect(&fd, &address)?;
        Self::new(fd, spawner)
    }

    fn new(fd: OwnedFd, spawner: &Spawner) -> io::Result<Self> {
        // SAFETY: `ucred` is plain integers.
        let mut peer: libc::ucred = unsafe { std::mem::zeroed() };
        let mut len = size_of_val(&peer) as libc::socklen_t;
        let (raw, to) = (std::os::fd::AsRawFd::as_raw_fd(&fd), (&raw mut peer).cast());
        // rustix's form cannot hold the pid 0 that a peer in another PID namespace has.
        // SAFETY: `to` points to `len` writable bytes.
        if unsafe { libc::getsockopt(raw, libc::SOL_SOCKET, libc::SO_PEERCRED, to, &mut len) } < 0 {
            return Err(io::Error::last_os_error());
        }
        if peer.uid != geteuid().as_raw() {
            let reason = format!("the peer belongs to another user (uid {})", peer.uid);
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, reason));
        }
        // A child that the peer has forked keeps the socket open after the peer's death.
        let pid = Pid::from_raw(peer.pid);
        let process = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        Ok(Self { task: spawner.task_for(fd, process), pid, unsent: Mutex::default() })
    }

    /// The task that reads this socket.
    pub fn task(&self) -> &TaskHandle {
        &self.task
    }

    /// Sends now, or once the peer has made room. A failure ends the connection, which
    /// [`recv`](Self::recv) reports.
    pub fn send(&self, bytes: &[u8], fds: &[BorrowedFd<'_>]) {
        let mut unsent = lock(&self.unsent);
        if unsent.is_empty() && self.try_send(bytes, fds) {
            return;
        }
        match fds.iter().map(BorrowedFd::try_clone_to_owned).collect() {
            Ok(fds) if unsent.len() < MAX_UNSENT => unsent.push_back((bytes.to_vec(), fds)),
            _ => self.shut_down(),
        }
    }

    /// False if it must be tried again. The task then runs when that is worth it.
    fn try_send(&self, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> bool {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(fds));
        }
        match net::sendmsg(&self.task, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL) {
            Ok(_) => return true,
            Err(Errno::AGAIN) => self.task.watch(EventFlags::IN | EventFlags::OUT),
            // The kernel limits the descriptors that one user has in flight on all sockets together.
            Err(Errno::TOOMANYREFS | Errno::NOBUFS | Errno::NOMEM) => {
                self.task.watch(EventFlags::IN);
                self.task.wake_after(Duration::from_millis(5));
            }
            Err(_) => {
                self.shut_down();
                return true;
            }
        }
        false
    }

    fn send_unsent(&self) {
        let mut unsent = lock(&self.unsent);
        while let Some((bytes, fds)) = unsent.front() {
            if !self.try_send(bytes, &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>()) {
                return;
            }
            unsent.pop_front();
            if unsent.is_empty() {
                self.task.watch(EventFlags::IN);
            }
        }
    }

    /// The next message, if one is waiting. An error means that the connection has ended.
    pub fn recv(&self) -> io::Result<Option<Received>> {
        self.send_unsent();
        let mut message = Received { buffer: [0; MAX_MESSAGE], len: 0, fds: Vec::new() };
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let into = &mut [IoSliceMut::new(&mut message.buffer)];
        message.len = match net::recvmsg(&self.task, into, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Ok(received) if received.bytes == 0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(received) => received.bytes,
            Err(Errno::AGAIN) if !self.task.is_alarmed() => return Ok(None),
            Err(Errno::AGAIN) => {
                self.shut_down();
                return self.recv();
            }
            // Reported once, ahead of the peer's last messages.
            Err(Errno::CONNRESET) => return self.recv(),
            Err(error) => return Err(error.into()),
        };
        for rights in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = rights {
                message.fds.extend(fds);
            }
        }
        Ok(Some(message))
    }

    /// Handles a turn's worth of waiting messages. An error means that the connection has ended.
    pub fn drain(&self, mut handle: impl FnMut(Received) -> io::Result<()>) -> io::Result<()> {
        for _ in 0..64 {
            let Some(message) = self.recv()? else { break };
            handle(message).inspect_err(|_| self.shut_down())?;
        }
        Ok(())
    }

    /// Ends the connection for both sides. Messages already sent can still be read.
    pub fn shut_down(&self) {
        let _ = net::shutdown(&self.task, Shutdown::Both);
    }
}
