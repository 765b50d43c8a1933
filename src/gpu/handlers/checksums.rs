use crate::gpu::{HANDLER_COUNTERS, Handler, Program};

/// A handler that verifies the checksums of UDP over IPv4 and IPv6.
#[derive(Clone, Copy, Debug, Default)]
pub struct UdpChecksums;

/// Frames by their UDP checksum. Each is in one class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checksums {
    /// It is right.
    pub good: u64,
    /// It is wrong, or 0 over IPv6, or the UDP length is impossible. Frames that are captured on
    /// their sender often come before its NIC fills the checksum in.
    pub bad: u64,
    /// The sender left it out, as IPv4 allows.
    pub absent: u64,
    /// The frame is not UDP, is a fragment, or is cut short.
    pub unchecked: u64,
}

impl From<[u64; HANDLER_COUNTERS]> for Checksums {
    fn from([good, bad, absent, unchecked, ..]: [u64; HANDLER_COUNTERS]) -> Self {
        Self { good, bad, absent, unchecked }
    }
}

// SAFETY: it has no members, and reads only within each frame.
unsafe impl Handler for UdpChecksums {
    const NAME: &'static str = "wharfage_checksums";
    type Counts = Checksums;

    fn program(&self) -> Program {
        Program::shipped(include_str!("checksums.cu"), include_str!("checksums.ptx"))
    }
}
