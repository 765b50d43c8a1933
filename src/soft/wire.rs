//! The messages between two contexts.

use std::io;
use std::os::fd::BorrowedFd;

use zerocopy::{Immutable, IntoBytes, TryFromBytes};

use crate::sync::Socket;

/// The name on which a context listens. The version keeps other formats apart.
pub(super) fn socket_name(uasid: u32) -> String {
    format!("soft1/{uasid:08x}")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Immutable, IntoBytes, TryFromBytes)]
#[repr(u32)]
pub(super) enum Kind {
    /// Asks for the segment `object`, with `token`.
    #[default]
    Import = 1,
    /// Grants `len` bytes at `address`, which stay valid while word `slot` of the table holds
    /// `object`. Carries the segment and the table.
    Granted,
    /// Refuses an import.
    Denied,
    /// Opens a channel from the queue `source` of context `uasid` to the queue `object`, with
    /// `token`. Carries the ring.
    Open,
    /// Carries the descriptor that wakes the receiver, if it has one.
    Opened,
    /// Asks the receiver's thread to serve a channel, and to answer when it has.
    Kick,
    /// That answer.
    Served,
}

/// Fields that a kind does not name are zero.
#[derive(Clone, Copy, Default, Immutable, IntoBytes, TryFromBytes)]
#[repr(C)]
pub(super) struct Message {
    /// Numbers an import or a channel within its connection.
    pub serial: u64,
    pub address: u64,
    pub len: u64,
    pub kind: Kind,
    pub object: u32,
    pub token: u32,
    pub slot: u32,
    pub writable: u32,
    pub source: u32,
    pub uasid: u32,
    pub from_jetty: u32,
}

impl Message {
    pub fn new(kind: Kind, serial: u64) -> Self {
        Self { kind, serial, ..Self::default() }
    }

    pub fn parse(bytes: &[u8]) -> io::Result<Self> {
        Self::try_read_from_bytes(bytes).map_err(|_| garbage())
    }

    pub fn send(&self, socket: &Socket, fds: &[BorrowedFd<'_>]) {
        socket.send(self.as_bytes(), fds);
    }
}

pub(super) fn garbage() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a peer broke the software device's protocol")
}
