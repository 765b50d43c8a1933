//! Accepting and making keyed TCP connections on a reactor. No call here waits for a peer.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketType, sockopt};

use super::handshake::{Handshake, Key, Service};
use crate::sync::{Next, SOCKET_FLAGS, Spawner, TaskHandle, accept_each, lock};

/// How long a caller has to prove the key.
const PROOF_TIME: Duration = Duration::from_secs(10);
/// Callers that have yet to prove it. One more ends the oldest, so they cannot keep peers out.
const MAX_STRANGERS: usize = 256;

/// A bound port.
pub(crate) struct Listener(TcpListener);

impl Listener {
    /// Binds the first of `addresses` that it can.
    pub fn bind(addresses: impl ToSocketAddrs) -> io::Result<Self> {
        let listener = TcpListener::bind(addresses)?;
        listener.set_nonblocking(true)?;
        net::listen(&listener, libc::SOMAXCONN)?;
        Ok(Self(listener))
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Gives `accept` each connection that has proved the key, on the reactor's thread.
    pub fn serve(
        self,
        spawner: &Spawner,
        key: Key,
        service: Service,
        accept: impl FnMut(OwnedFd) -> io::Result<()> + Send + 'static,
    ) -> io::Result<TaskHandle> {
        let (own_spawner, accept) = (spawner.clone(), Arc::new(Mutex::new(accept)));
        let mut strangers = VecDeque::<Weak<TaskHandle>>::new();
        accept_each(self.0.into(), spawner, move |fd| {
            strangers.retain(|stranger| stranger.strong_count() > 0);
            if strangers.len() >= MAX_STRANGERS
                && let Some(oldest) = strangers.pop_front().and_then(|oldest| oldest.upgrade())
            {
                let _ = net::shutdown(&oldest, Shutdown::Both);
            }
            let (handshake, greeting) = Handshake::greet(key.clone(), service)?;
            send_whole(&fd, &greeting)?;
            // Weak, so that nothing is accepted once the listener is cancelled.
            let accept = Arc::downgrade(&accept);
            strangers.push_back(prove(&own_spawner, fd, handshake, PROOF_TIME, move |proved| {
                let Some(accept) = accept.upgrade() else { return };
                if let Err(error) = proved.and_then(|fd| lock(&accept)(fd)) {
                    tracing::info!(%error, "refused a TCP connection");
                }
            })?);
            Ok(())
        })
    }
}

/// Starts to connect. Unless this fails, `done` gets the outcome, on the reactor's thread.
///
/// A wrong key is [`ErrorKind::PermissionDenied`]. The connection never blocks, sends at once, and
/// ends by itself about a minute after the peer's host has vanished.
pub(crate) fn dial(
    spawner: &Spawner,
    address: SocketAddr,
    key: Key,
    service: Service,
    timeout: Duration,
    done: impl FnOnce(io::Result<OwnedFd>) + Send + 'static,
) -> io::Result<()> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let fd = net::socket_with(family, SocketType::STREAM, SOCKET_FLAGS, None)?;
    match net::connect(&fd, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => {}
        Err(error) => return Err(error.into()),
    }
    prove(spawner, fd, Handshake::call(key, service), timeout, done).map(drop)
}

/// Runs `handshake` as a task. The result is live for as long as that is.
fn prove(
    spawner: &Spawner,
    fd: OwnedFd,
    mut handshake: Handshake,
    timeout: Duration,
    done: impl FnOnce(io::Result<OwnedFd>) + Send + 'static,
) -> io::Result<Weak<TaskHandle>> {
    sockopt::set_tcp_nodelay(&fd, true)?;
    sockopt::set_socket_keepalive(&fd, true)?;
    sockopt::set_tcp_keepidle(&fd, Duration::from_secs(20))?;
    sockopt::set_tcp_keepintvl(&fd, Duration::from_secs(5))?;
    let task = Arc::new(spawner.task_for(fd, None));
    let (socket, since) = (task.clone(), Instant::now());
    let (mut done, mut message) = (Some(done), Vec::new());
    task.start(move || {
        let end = match exchange(&socket, &mut handshake, &mut message) {
            Ok(true) => socket.as_fd().try_clone_to_owned(),
            Ok(false) if since.elapsed() < timeout => return Next::Idle,
            Ok(false) => Err(io::Error::new(ErrorKind::TimedOut, "the peer did not answer")),
            Err(error) => Err(error),
        };
        done.take().into_iter().zip([end]).for_each(|(done, end)| done(end));
        Next::Done
    })?;
    task.wake_after(timeout);
    Ok(Arc::downgrade(&task))
}

/// Reads no byte past the handshake. False if the peer has more to say.
fn exchange(
    socket: &TaskHandle,
    handshake: &mut Handshake,
    message: &mut Vec<u8>,
) -> io::Result<bool> {
    loop {
        let mut more = vec![0; handshake.needs() - message.len()];
        match net::recv(socket, &mut more, RecvFlags::empty()) {
            Ok((0, _)) => {
                return Err(io::Error::new(ErrorKind::ConnectionReset, "the peer hung up"));
            }
            Ok((len, _)) => message.extend(&more[..len]),
            Err(Errno::AGAIN) => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        if message.len() == handshake.needs() {
            let step = handshake.take(&std::mem::take(message))?;
            send_whole(socket, &step.reply)?;
            if let Some(end) = step.end {
                return end.map(|()| true);
            }
        }
    }
}

/// A new socket has room for a handshake.
fn send_whole(socket: impl AsFd, bytes: &[u8]) -> io::Result<()> {
    if bytes.is_empty() || net::send(socket, bytes, SendFlags::NOSIGNAL)? == bytes.len() {
        return Ok(());
    }
    Err(ErrorKind::WriteZero.into())
}
