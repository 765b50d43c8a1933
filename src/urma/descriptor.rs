//! Addresses, and the descriptors that carry them to a peer as bytes or as one word of text.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Error, Mode, Result, Token};
use crate::sys::urma::*;

/// A device's address. It prints as an IPv6 address.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Eid(pub [u8; 16]);

impl From<urma_eid_t> for Eid {
    #[inline]
    fn from(eid: urma_eid_t) -> Self {
        // SAFETY: an EID is plain bytes.
        Self(unsafe { eid.raw })
    }
}

impl fmt::Display for Eid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(self.0).fmt(f)
    }
}

impl FromStr for Eid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().parse() {
            Ok(IpAddr::V4(address)) => Ok(Self(address.to_ipv6_mapped().octets())),
            Ok(IpAddr::V6(address)) => Ok(Self(address.octets())),
            Err(_) => Err(Error::Invalid("an EID is written as an IPv6 or IPv4 address")),
        }
    }
}

impl fmt::Debug for Eid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Names a queue among all hosts. It prints as `eid/uasid/id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct JettyId {
    /// Its device.
    pub eid: Eid,
    /// Its address space. udma leaves this zero in completions.
    pub uasid: u32,
    /// Its number there.
    pub id: u32,
}

impl From<urma_jetty_id_t> for JettyId {
    #[inline]
    fn from(id: urma_jetty_id_t) -> Self {
        Self { eid: id.eid.into(), uasid: id.uasid, id: id.id }
    }
}

impl fmt::Display for JettyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.eid, self.uasid, self.id)
    }
}

impl FromStr for JettyId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (eid, numbers) = text.trim().split_once('/')?;
            let (uasid, id) = numbers.split_once('/')?;
            Some(Self { eid: eid.parse().ok()?, uasid: uasid.parse().ok()?, id: id.parse().ok()? })
        };
        parse().ok_or(Error::Invalid("a queue's id is written as eid/uasid/id"))
    }
}

const JETTY: [u8; 3] = *b"wJT";
const JFR: [u8; 3] = *b"wJR";
const SEGMENT: [u8; 3] = *b"wSG";
const PATH: [u8; 3] = *b"wTP";

const CHECKS_TOKEN: u8 = 1;
const IS_CONNECTION: u8 = 2;

/// What the descriptors of queues and segments start with.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Common {
    magic: [u8; 3],
    flags: u8,
    eid: [u8; 16],
    uasid: U32,
    id: U32,
    token: U32,
}

impl Common {
    fn new(magic: [u8; 3], flags: u8, owner: JettyId, token: Token) -> Self {
        let (uasid, id, token) = (owner.uasid.into(), owner.id.into(), token.0.into());
        Self { magic, flags, eid: owner.eid.0, uasid, id, token }
    }

    fn raw_id(&self) -> urma_jetty_id_t {
        let eid = urma_eid_t { raw: self.eid };
        urma_jetty_id_t { eid, uasid: self.uasid.get(), id: self.id.get() }
    }
}

fn from_hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    let (pairs, []) = text.as_bytes().as_chunks::<2>() else { return None };
    let (pairs, mut bytes) = (<&[_; N]>::try_from(pairs).ok()?, [0; N]);
    for (byte, pair) in bytes.iter_mut().zip(pairs) {
        let [high, low] = pair.map(|digit| char::from(digit).to_digit(16));
        *byte = (high? << 4 | low?) as u8;
    }
    Some(bytes)
}

macro_rules! encodings {
    ($name:ident, $magics:expr, $flags:expr, $what:literal) => {
        impl $name {
            /// The length of its bytes.
            pub const LEN: usize = size_of::<Self>();

            /// Its bytes, which are the same on every architecture. They hold any token.
            pub fn to_bytes(&self) -> [u8; Self::LEN] {
                zerocopy::transmute!(self.0)
            }

            /// Reads what [`to_bytes`](Self::to_bytes) gave.
            pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
                let fields = FromBytes::read_from_bytes(bytes).ok().filter(|_| {
                    $magics.iter().any(|magic| bytes.starts_with(magic)) && bytes[3] & !$flags == 0
                });
                fields.map(Self).ok_or(Error::Invalid(concat!(
                    "these bytes are not a ",
                    $what,
                    " descriptor"
                )))
            }
        }

        impl Hash for $name {
            fn hash<H: Hasher>(&self, state: &mut H) {
                self.to_bytes().hash(state);
            }
        }

        /// One word that needs no quoting in a shell. It holds any token.
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(concat!($what, "-"))?;
                self.to_bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                let digits =
                    text.trim().strip_prefix(concat!($what, "-")).ok_or(Error::Invalid(
                        concat!("a ", $what, " descriptor starts with \"", $what, "-\""),
                    ))?;
                let bytes = from_hex::<{ Self::LEN }>(digits);
                bytes.and_then(|bytes| Self::from_bytes(&bytes).ok()).ok_or(Error::Invalid(
                    concat!("this ", $what, " descriptor is cut short or damaged"),
                ))
            }
        }
    };
}

macro_rules! token_methods {
    ($name:ident) => {
        impl $name {
            /// The token that importing it will show.
            pub fn token(&self) -> Token {
                Token(self.0.common.token.get())
            }

            /// The same with another token, for tokens that travel apart from descriptors.
            #[must_use]
            pub fn with_token(mut self, token: Token) -> Self {
                self.0.common.token = token.0.into();
                self
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let id = JettyId::from(self.0.common.raw_id());
                f.debug_tuple(stringify!($name)).field(&id).finish()
            }
        }
    };
}

#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct JettyFields {
    common: Common,
}

/// All that a peer needs to send to a [`Jetty`](super::Jetty) or [`Jfr`](super::Jfr).
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct JettyDescriptor(JettyFields);

encodings!(JettyDescriptor, [JETTY, JFR], (CHECKS_TOKEN | IS_CONNECTION), "jetty");
token_methods!(JettyDescriptor);

impl JettyDescriptor {
    pub(super) fn of_jfr(id: JettyId, mode: Mode, token_policy: u32, token: Token) -> Self {
        let flags = if token_policy == URMA_TOKEN_NONE { 0 } else { CHECKS_TOKEN }
            | if mode == Mode::Connection { IS_CONNECTION } else { 0 };
        Self(JettyFields { common: Common::new(JFR, flags, id, token) })
    }

    /// That of a jetty that receives through this Jfr.
    pub(super) fn for_jetty(&self, id: JettyId) -> Self {
        Self(JettyFields { common: Common::new(JETTY, self.0.common.flags, id, self.token()) })
    }

    /// The mode of its queue, which a sender's must match.
    pub fn mode(&self) -> Mode {
        if self.0.common.flags & IS_CONNECTION == 0 { Mode::Message } else { Mode::Connection }
    }

    pub(super) fn token_policy(&self) -> u32 {
        if self.0.common.flags & CHECKS_TOKEN == 0 {
            URMA_TOKEN_NONE
        } else {
            URMA_TOKEN_PLAIN_TEXT
        }
    }

    /// The queue that it describes.
    pub fn id(&self) -> JettyId {
        self.raw_id().into()
    }

    pub(super) fn raw_id(&self) -> urma_jetty_id_t {
        self.0.common.raw_id()
    }

    pub(super) fn is_jetty(&self) -> bool {
        self.0.common.magic == JETTY
    }
}

#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct SegmentFields {
    common: Common,
    address: U64,
    len: U64,
    attributes: U32,
}

/// All that a peer needs to reach a [`Segment`](super::Segment).
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SegmentDescriptor(SegmentFields);

encodings!(SegmentDescriptor, [SEGMENT], CHECKS_TOKEN, "segment");
token_methods!(SegmentDescriptor);

impl SegmentDescriptor {
    pub(super) fn new(seg: &urma_seg_t, token: Token) -> Self {
        let owner = JettyId { eid: seg.ubva.eid.into(), uasid: seg.ubva.uasid, id: seg.token_id };
        // SAFETY: the flags are plain bits.
        let is_open = unsafe { seg.attr.bs.token_policy() } == URMA_TOKEN_NONE;
        let flags = if is_open { 0 } else { CHECKS_TOKEN };
        Self(SegmentFields {
            common: Common::new(SEGMENT, flags, owner, token),
            address: seg.ubva.va.into(),
            len: seg.len.into(),
            // SAFETY: the flags are plain bits.
            attributes: unsafe { seg.attr.value }.into(),
        })
    }

    /// The segment's size in bytes.
    pub fn size(&self) -> usize {
        self.0.len.get() as usize
    }

    /// The number of the [`TokenId`](super::TokenId) that it is registered under.
    pub fn token_id(&self) -> u32 {
        self.0.common.id.get()
    }

    pub(super) fn raw(&self) -> urma_seg_t {
        let urma_jetty_id_t { eid, uasid, id: token_id } = self.0.common.raw_id();
        let attr = urma_seg_attr_t { value: self.0.attributes.get() & seg_attr::SELF_CONTAINED };
        let ubva = urma_ubva_t { eid, uasid, va: self.0.address.get() };
        urma_seg_t { ubva, len: self.0.len.get(), attr, token_id }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PathFields {
    magic: [u8; 3],
    flags: u8,
    handle: U64,
    first_sequence: U32,
}

/// One end of a [`Path`](super::Path).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathDescriptor(PathFields);

encodings!(PathDescriptor, [PATH], 0, "path");

impl PathDescriptor {
    pub(super) fn new(handle: u64, first_sequence: u32) -> Self {
        let (handle, first_sequence) = (handle.into(), first_sequence.into());
        Self(PathFields { magic: PATH, flags: 0, handle, first_sequence })
    }

    /// The device's handle, and the number of the first packet that it sends.
    pub(super) fn parts(&self) -> (u64, u32) {
        (self.0.handle.get(), self.0.first_sequence.get())
    }
}
