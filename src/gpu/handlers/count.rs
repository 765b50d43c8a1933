use crate::gpu::{HANDLER_COUNTERS, Handler, Program};

/// A handler that counts frames by protocol.
#[derive(Clone, Copy, Debug, Default)]
pub struct Count;

/// Frames by their outermost headers, as [`Match`](crate::packet::Match) tells them apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Protocols {
    /// UDP over IPv4, fragments too.
    pub udp4: u64,
    /// UDP over IPv6.
    pub udp6: u64,
    /// TCP over IPv4.
    pub tcp4: u64,
    /// TCP over IPv6.
    pub tcp6: u64,
    /// All the rest.
    pub other: u64,
}

impl From<[u64; HANDLER_COUNTERS]> for Protocols {
    fn from([udp4, udp6, tcp4, tcp6, other, ..]: [u64; HANDLER_COUNTERS]) -> Self {
        Self { udp4, udp6, tcp4, tcp6, other }
    }
}

// SAFETY: it has no members, and reads only within each frame.
unsafe impl Handler for Count {
    const NAME: &'static str = "wharfage_count";
    type Counts = Protocols;

    fn program(&self) -> Program {
        Program::shipped(include_str!("count.cu"), include_str!("count.ptx"))
    }
}
