//! The description of a large message, which is all that waits in the lane.
//!
//! The body of its frame is the protocol's note, then the extents, then a trailer.

use std::iter;

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Error, Result};
use crate::urma::SegmentDescriptor;

/// The most offers that a sender can have open.
pub(crate) const MAX_OFFERS: usize = 1024;
/// The longest note.
pub(crate) const MAX_NOTE: usize = 320;
pub(super) const MAX_EXTENTS: usize = 32;
pub(super) const MAX_OFFER_FRAME: usize = body_len(MAX_NOTE, MAX_EXTENTS);
pub(super) const MALFORMED: Error = Error::Protocol("a malformed offer of a large message");

/// Bytes in one of the sender's segments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Extent {
    pub segment: SegmentDescriptor,
    pub offset: usize,
    pub len: usize,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct ExtentBytes {
    segment: [u8; SegmentDescriptor::LEN],
    offset: U64,
    len: U64,
}

impl Extent {
    pub fn encode(&self) -> ExtentBytes {
        let (offset, len) = ((self.offset as u64).into(), (self.len as u64).into());
        ExtentBytes { segment: self.segment.to_bytes(), offset, len }
    }

    pub fn parse(bytes: &ExtentBytes) -> Option<Self> {
        let segment = SegmentDescriptor::from_bytes(&bytes.segment).ok()?;
        let (offset, len) = (bytes.offset.get() as usize, bytes.len.get() as usize);
        (len > 0 && offset.checked_add(len)? <= segment.size()).then_some(Self {
            segment,
            offset,
            len,
        })
    }
}

/// Holding one takes no allocation.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Extents(Option<Extent>, Vec<Extent>);

impl Extents {
    /// Adds one, or lengthens the last if the two are adjacent.
    pub fn push(&mut self, new: Extent) {
        match self.1.last_mut().or(self.0.as_mut()) {
            Some(last) if last.segment == new.segment && last.offset + last.len == new.offset => {
                last.len += new.len
            }
            Some(_) => self.1.push(new),
            None => self.0 = Some(new),
        }
    }

    pub fn count(&self) -> usize {
        usize::from(self.0.is_some()) + self.1.len()
    }

    pub fn get(&self, index: usize) -> Option<&Extent> {
        if index == 0 { self.0.as_ref() } else { self.1.get(index - 1) }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Extent> {
        iter::chain(&self.0, &self.1)
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Trailer {
    serial: U64,
    slot: U16,
    extents: U16,
    helps: U32,
}

/// The length of an offer's body.
pub(super) const fn body_len(note: usize, extents: usize) -> usize {
    note + extents * size_of::<ExtentBytes>() + size_of::<Trailer>()
}

/// A large message that lies with its sender. Pull it or discard it, or the sender waits for ever.
#[derive(Debug, PartialEq)]
#[must_use]
pub(crate) struct Offer {
    /// Counts the lane's offers from 0.
    pub(super) serial: u64,
    /// What its receipt calls it.
    pub(super) slot: u16,
    /// Whether the sender would copy a share.
    pub(super) helps: bool,
    pub(super) len: usize,
    pub(super) extents: Extents,
}

impl Offer {
    /// The length of the message.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Fills `body`, which has the length that [`body_len`] gives.
    pub(super) fn encode(&self, note: &[u8], body: &mut [u8]) {
        let trailer = Trailer {
            serial: self.serial.into(),
            slot: self.slot.into(),
            extents: (self.extents.count() as u16).into(),
            helps: u32::from(self.helps).into(),
        };
        let mut at = 0;
        let mut put = |bytes: &[u8]| {
            body[at..][..bytes.len()].copy_from_slice(bytes);
            at += bytes.len();
        };
        put(note);
        self.extents.iter().for_each(|extent| put(extent.encode().as_bytes()));
        put(trailer.as_bytes());
    }

    /// The offer in `body`, and the length of the note before it.
    pub(super) fn parse(body: &[u8]) -> Result<(Self, usize)> {
        let parse = || {
            let (rest, trailer) = Trailer::read_from_suffix(body).ok()?;
            let (slot, count) = (trailer.slot.get(), usize::from(trailer.extents.get()));
            let (note, listed) = <[ExtentBytes]>::ref_from_suffix_with_elems(rest, count).ok()?;
            if usize::from(slot) >= MAX_OFFERS || count > MAX_EXTENTS || note.len() > MAX_NOTE {
                return None;
            }
            let (mut extents, mut len) = (Extents::default(), 0usize);
            for bytes in listed {
                let extent = Extent::parse(bytes)?;
                len = len.checked_add(extent.len).filter(|&len| len <= isize::MAX as usize)?;
                extents.push(extent);
            }
            let (serial, helps) = (trailer.serial.get(), trailer.helps.get() != 0);
            Some((Self { serial, slot, helps, len, extents }, note.len()))
        };
        parse().ok_or(MALFORMED)
    }
}
