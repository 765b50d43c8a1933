//! One frame, and the link layers that it can have.

use super::{FlowKey, parse};

/// The longest frame that a port delivers: 256 KiB.
pub const MAX_FRAME_LEN: usize = 256 * 1024;

/// A frame and what its source knows about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The captured bytes, from the link header on.
    pub data: &'a [u8],
    /// The length on the wire as the source gives it; above `data.len()` if the frame was cut.
    pub original_len: u32,
    /// Nanoseconds since the Unix epoch; 0 if the source gives no time.
    pub timestamp_ns: u64,
    /// What `data` starts with.
    pub link_type: LinkType,
    /// The frame's place among all frames of its source, from 1, as Wireshark numbers them.
    pub number: u64,
}

impl Frame<'_> {
    /// Parses the headers that rules and RSS look at.
    #[inline]
    pub fn key(&self) -> FlowKey {
        parse::flow_key(self.link_type, self.data)
    }
}

/// The first header of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u16)]
pub enum LinkType {
    /// BSD loopback, with the address family in the capturing host's byte order.
    Null = 0,
    /// Ethernet II.
    Ethernet = 1,
    /// An IPv4 or IPv6 header.
    RawIp = 101,
    /// OpenBSD loopback, with a big-endian address family.
    Loop = 108,
    /// Linux cooked capture, version 1.
    LinuxSll = 113,
    /// An IPv4 header.
    RawIpv4 = 228,
    /// An IPv6 header.
    RawIpv6 = 229,
    /// Linux cooked capture, version 2.
    LinuxSll2 = 276,
}

impl LinkType {
    /// The `LINKTYPE_` number that capture files use.
    #[inline]
    pub const fn code(self) -> u16 {
        self as u16
    }

    /// The link type with this `LINKTYPE_` number, if it is supported.
    #[inline]
    pub const fn from_code(code: u16) -> Option<Self> {
        Some(match code {
            0 => Self::Null,
            1 => Self::Ethernet,
            // Old files hold their platform's DLT_RAW, 12 or 14.
            12 | 14 | 101 => Self::RawIp,
            108 => Self::Loop,
            113 => Self::LinuxSll,
            228 => Self::RawIpv4,
            229 => Self::RawIpv6,
            276 => Self::LinuxSll2,
            _ => return None,
        })
    }
}
