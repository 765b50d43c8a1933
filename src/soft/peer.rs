//! Another context, on this host or across the network.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use super::address::Address;
use super::neighbour::Neighbour;
use crate::net::{self, Key};
use crate::sync::{Spawner, lock};

/// How long an import waits to hear of a wrong key or a closed port. Later failures show in
/// completions, so that a stopped peer holds nobody up.
const FIRST_ANSWER_TIME: Duration = Duration::from_millis(200);

pub(super) enum Peer {
    Near(Arc<Neighbour>),
    Far(Far),
}

pub(super) struct Far {
    address: Address,
    tcp: SocketAddr,
    key: Key,
    spawner: Spawner,
    /// The import's connection, until a send queue takes it.
    spare: Mutex<Option<OwnedFd>>,
}

impl Far {
    fn dial(
        &self,
        timeout: Duration,
        done: impl FnOnce(io::Result<OwnedFd>) + Send + 'static,
    ) -> io::Result<()> {
        net::dial(&self.spawner, self.tcp, self.key.clone(), self.address.service(), timeout, done)
    }
}

impl Peer {
    pub fn far(address: Address, tcp: SocketAddr, key: Key, spawner: Spawner) -> io::Result<Self> {
        let far = Far { address, tcp, key, spawner, spare: Mutex::default() };
        let (answer, answered) = mpsc::channel();
        far.dial(FIRST_ANSWER_TIME, move |result| _ = answer.send(result))?;
        match answered.recv_timeout(FIRST_ANSWER_TIME) {
            Ok(Ok(socket)) => *lock(&far.spare) = Some(socket),
            // A listener with too many callers at once hangs up on the oldest.
            Ok(Err(error))
                if !matches!(
                    error.kind(),
                    io::ErrorKind::TimedOut | io::ErrorKind::ConnectionReset
                ) =>
            {
                tracing::warn!(%error, peer = %tcp, "cannot connect");
                return Err(io::Error::from_raw_os_error(match error.kind() {
                    io::ErrorKind::PermissionDenied => libc::EKEYREJECTED,
                    _ => error.raw_os_error().unwrap_or(libc::ECONNREFUSED),
                }));
            }
            _ => {}
        }
        Ok(Self::Far(far))
    }

    #[inline(always)]
    pub fn neighbour(&self) -> Option<&Arc<Neighbour>> {
        if let Self::Near(neighbour) = self { Some(neighbour) } else { None }
    }

    /// A socket on which it serves requests, or `None` if `later` will get it.
    pub fn open_stream(
        &self,
        timeout: Duration,
        later: impl FnOnce(io::Result<OwnedFd>) + Send + 'static,
    ) -> io::Result<Option<OwnedFd>> {
        match self {
            Self::Near(neighbour) => neighbour.open_stream().map(Some),
            Self::Far(far) => match lock(&far.spare).take() {
                Some(socket) => Ok(Some(socket)),
                None => far.dial(timeout, later).map(|()| None),
            },
        }
    }
}
