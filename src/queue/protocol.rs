//! What a queue's ends say to each other over links.
//!
//! A producer's frame is the payload and then the context, whose length is the frame's meta. A large
//! item's note is its context. A consumer asks with a [`Demand`], and gets one answer: some items,
//! each with its producer's number after the context, and then a [`Verdict`].

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Error, MAX_CONTEXT, Result};

/// The lanes for the answers to a consumer, and for its demands.
pub(super) const ANSWER_LANE: usize = 512 << 10;
pub(super) const DEMAND_LANE: usize = 4 << 10;
pub(super) const NUMBER_LEN: usize = 8;
const CONTEXT_BITS: u32 = 0x1ff;
const REDELIVERED: u32 = 1 << 9;
const VERDICT_SHIFT: u32 = 10;
pub(super) const MALFORMED: Error = Error::Protocol("a malformed item");

/// A caller's first word. The owner answers with its incarnation.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Greeting {
    /// Tells a queue from earlier ones of its name. A caller that knows none sends 0.
    pub incarnation: U64,
    pub is_consumer: U32,
}

impl Greeting {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Self::read_from_bytes(bytes).map_err(|_| Error::Protocol("a malformed greeting"))
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Demand {
    /// The consumer's position, which acknowledges the items before it.
    pub head: U64,
    /// How many items it wants at most. With 0, it only takes back the patience of its last demand.
    pub count: U32,
    /// Whether the owner is to wait for an item before it answers.
    pub is_patient: U32,
}

/// The end of an answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    /// Ask again for more.
    More = 1,
    EndOfStream,
    ProducerLost,
}

/// What the meta of a frame for a consumer says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Label {
    Item { context_len: usize, is_redelivered: bool },
    Verdict(Verdict),
}

impl Label {
    pub fn meta(self) -> u32 {
        match self {
            Self::Item { context_len, is_redelivered } => {
                context_len as u32 | if is_redelivered { REDELIVERED } else { 0 }
            }
            Self::Verdict(verdict) => (verdict as u32) << VERDICT_SHIFT,
        }
    }

    /// Reads the meta of a frame whose message or note has `len` bytes.
    #[inline]
    pub fn parse(meta: u32, len: usize) -> Result<Self> {
        let context_len = (meta & CONTEXT_BITS) as usize;
        Ok(match meta >> VERDICT_SHIFT {
            0 if context_len <= MAX_CONTEXT && context_len + NUMBER_LEN <= len => {
                Self::Item { context_len, is_redelivered: meta & REDELIVERED != 0 }
            }
            1 => Self::Verdict(Verdict::More),
            2 => Self::Verdict(Verdict::EndOfStream),
            3 => Self::Verdict(Verdict::ProducerLost),
            _ => return Err(MALFORMED),
        })
    }
}

/// Whether a producer's frame with `len` bytes can have that meta.
#[inline(always)]
pub(super) fn is_sound(meta: u32, len: usize) -> bool {
    meta == 0 || meta as usize <= len.min(MAX_CONTEXT)
}
