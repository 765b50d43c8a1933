//! The messages between two contexts on one host.

use std::io;
use std::os::fd::BorrowedFd;

use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use super::address::Address;
use crate::sync::Socket;

#[derive(Clone, Copy, Debug, Default, PartialEq, Immutable, IntoBytes, TryFromBytes)]
#[repr(u32)]
pub(super) enum Kind {
    /// Asks for the segment at `address` under the token id `object`, with `token`.
    #[default]
    Import = 1,
    /// Grants `access` to `len` bytes at `address`, while word `slot` of the table holds
    /// `registration`. Carries the table, the segment if `is_mapped`, and the pins if `is_pinned`.
    Granted,
    /// Refuses an import.
    Denied,
    /// There is no descriptor or memory for an import or a channel.
    Exhausted,
    /// Opens a channel from `sender` to the queue `object`, with `token`. Carries the ring.
    Open,
    /// Carries the descriptor that wakes the receiver, if it has one.
    Opened,
    /// Asks the receiver's thread to serve a channel, and to answer when it has.
    Kick,
    /// Asks for a sign of life.
    Ping,
    /// The answer to either.
    Served,
    /// Carries a socket on which requests will come.
    Stream,
    /// Asks the sender of a channel for a fence on all its threads, and then a `Kick`.
    Barrier,
}

/// What a target knows of a send queue.
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub(super) struct Sender {
    pub context: Address,
    pub id: u32,
    pub is_jetty: u8,
    pub rnr_retry: u8,
    pub suspends_on_error: u8,
    pub reserved: u8,
}

/// Fields that a kind does not name are zero.
#[derive(Clone, Copy, Default, Immutable, IntoBytes, TryFromBytes)]
#[repr(C)]
pub(super) struct Message {
    /// Numbers an import or a channel within its connection.
    pub serial: u64,
    pub address: u64,
    pub len: u64,
    pub registration: u64,
    /// In a grant, the address of a page that no other process has.
    pub landmark: u64,
    pub kind: Kind,
    pub object: u32,
    pub token: u32,
    pub slot: u32,
    pub access: u32,
    pub is_mapped: u32,
    pub is_pinned: u32,
    pub sender: Sender,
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
