//! Requests over a stream socket: TCP between hosts, and a Unix socket for what a process on this
//! host cannot do in another's memory. Each send queue has its own stream to each peer, so a message
//! that waits for a receive holds up no other queue.

mod frame;
mod hub;
mod incoming;
mod input;
mod outgoing;
mod output;
mod pace;

pub(super) use hub::{Hub, Line};
pub(super) use outgoing::{Batch, Outgoing};
#[cfg(any(test, fuzzing))]
pub(super) use {
    hub::{End, PeerState},
    incoming::Incoming,
};

fn last_errno() -> rustix::io::Errno {
    rustix::io::Errno::from_io_error(&std::io::Error::last_os_error())
        .unwrap_or(rustix::io::Errno::IO)
}
