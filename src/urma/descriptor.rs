//! Addresses and secrets, and the descriptors that carry them to a peer.

use std::fmt;
use std::net::Ipv6Addr;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Error, Result, Token};
use crate::sys::urma::*;

/// A device's address. It prints as an IPv6 address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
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

impl fmt::Debug for Eid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Names a queue among all hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

/// What both descriptors start with.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Common {
    magic: [u8; 4],
    eid: [u8; 16],
    uasid: U32,
    id: U32,
    token: U32,
}

impl Common {
    fn new(magic: [u8; 4], owner: JettyId, token: Token) -> Self {
        let (uasid, id, token) = (owner.uasid.into(), owner.id.into(), token.0.into());
        Self { magic, eid: owner.eid.0, uasid, id, token }
    }

    fn raw_id(&self) -> urma_jetty_id_t {
        let eid = urma_eid_t { raw: self.eid };
        urma_jetty_id_t { eid, uasid: self.uasid.get(), id: self.id.get() }
    }
}

macro_rules! descriptor_methods {
    ($name:ident, $magics:expr, $what:literal) => {
        impl $name {
            /// The length of its bytes.
            pub const LEN: usize = size_of::<Self>();

            /// Its bytes, which are the same on every architecture. They hold the token.
            pub fn to_bytes(&self) -> [u8; Self::LEN] {
                zerocopy::transmute!(self.0)
            }

            /// Reads what [`to_bytes`](Self::to_bytes) gave.
            pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
                FromBytes::read_from_bytes(bytes)
                    .map(Self)
                    .ok()
                    .filter(|descriptor| $magics.contains(&descriptor.0.common.magic))
                    .ok_or(Error::Invalid(concat!("these bytes are not a ", $what, " descriptor")))
            }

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

const JETTY: [u8; 4] = *b"wJT1";
const JFR: [u8; 4] = *b"wJR1";
const SEGMENT: [u8; 4] = *b"wSG1";

#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct JettyFields {
    common: Common,
}

/// All that a peer needs to send to a [`Jetty`](super::Jetty) or [`Jfr`](super::Jfr).
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct JettyDescriptor(JettyFields);

descriptor_methods!(JettyDescriptor, [JETTY, JFR], "jetty");

impl JettyDescriptor {
    pub(super) fn new(id: JettyId, is_jetty: bool, token: Token) -> Self {
        Self(JettyFields { common: Common::new(if is_jetty { JETTY } else { JFR }, id, token) })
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

descriptor_methods!(SegmentDescriptor, [SEGMENT], "segment");

impl SegmentDescriptor {
    pub(super) fn new(seg: &urma_seg_t, token: Token) -> Self {
        let owner = JettyId { eid: seg.ubva.eid.into(), uasid: seg.ubva.uasid, id: seg.token_id };
        Self(SegmentFields {
            common: Common::new(SEGMENT, owner, token),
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
        let mut attr = urma_seg_attr_t { value: self.0.attributes.get() };
        // This bit would make the library read beyond the struct.
        // SAFETY: the flags are plain bits.
        unsafe { attr.bs.set_has_user_info(0) };
        let ubva = urma_ubva_t { eid, uasid, va: self.0.address.get() };
        urma_seg_t { ubva, len: self.0.len.get(), attr, token_id }
    }
}
