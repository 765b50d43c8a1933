//! A large message on its way into the receiver's memory, and the pieces that it is cut into.

use std::time::Duration;

use super::Result;
use super::buffer::{Part, Parts, SharedBuffer};
use super::help::{Job, MAX_JOB, MIN_HELPED};
use super::lease::Leases;
use super::lend::Registered;
use super::offer::{Extent, Offer};
use crate::memory::MIN_STREAMED;
use crate::urma::{Access, Context};

/// A shorter vector is filled through memory that is registered already.
const MIN_REGISTERED: usize = 64 << 10;

/// Whether a piece that took `time` to copy came out of a distant core's cache, as a buffer does
/// that its sender fills for every message. A nearer cache gives well over 14 bytes a nanosecond.
pub(super) fn was_distant(len: usize, whole: usize, time: Duration) -> bool {
    whole < MIN_STREAMED && time > Duration::from_nanos(500 + len as u64 / 14)
}

/// A pull that has ended.
#[derive(Debug)]
pub(crate) struct Pulled {
    pub tag: u64,
    /// Their lengths are unchanged. They are withheld if the device cannot be shown done with them.
    pub parts: Parts,
    /// The bytes stored, if it succeeded.
    pub len: usize,
    pub result: Result<()>,
}

/// What a look at the pulls has found.
pub(crate) enum Pulling {
    Done(Pulled),
    /// More has arrived. Look again without a pause.
    Progress,
    Nothing,
}

/// What one READ, or one job of the sender, moves.
pub(super) struct Piece {
    /// The number of its pull.
    pub pull: u64,
    pub from: Extent,
    /// The part that it goes into, and where in that.
    pub part: usize,
    pub offset: usize,
    /// Where it lands first, if the device cannot reach the part.
    pub bounce: Option<SharedBuffer>,
}

impl Piece {
    /// Keeps `len` bytes at most, and returns the rest.
    pub fn split_off(&mut self, len: usize) -> Option<Self> {
        let rest = self.from.len.checked_sub(len).filter(|&rest| rest > 0)?;
        let from = Extent { offset: self.from.offset + len, len: rest, ..self.from };
        self.from.len = len;
        Some(Self { from, offset: self.offset + len, bounce: None, ..*self })
    }
}

pub(super) struct Pull {
    /// `None` for a message that is fetched into the link's own memory.
    pub tag: Option<u64>,
    pub offer: Offer,
    pub parts: Parts,
    pub leases: Leases,
    pub len: usize,
    /// The bytes that have not arrived.
    pub missing: usize,
    /// The bytes that are in no piece yet.
    uncut: std::ops::Range<usize>,
    /// The extent and the part in which those begin, each with the offset in it.
    source: (usize, usize),
    target: (usize, usize),
}

impl Pull {
    /// Long vectors are registered on `context`, if there is one.
    pub fn new(
        offer: Offer,
        mut parts: Parts,
        tag: Option<u64>,
        context: Option<&Context>,
    ) -> Self {
        let (len, mut leases) = (offer.len.min(parts.total_len()), Leases::default());
        let mut left = len;
        for index in 0..parts.len() {
            let filled = parts[index].used().min(left);
            left -= filled;
            // Registering costs by the length of the whole.
            if let Some(context) = context
                && filled >= MIN_REGISTERED.max(parts[index].used() / 8)
            {
                leases.add(&mut parts, index, context, Access::Local);
            }
        }
        Self {
            tag,
            offer,
            parts,
            leases,
            len,
            missing: len,
            uncut: 0..len,
            source: (0, 0),
            target: (0, 0),
        }
    }

    pub fn is_cut_up(&self) -> bool {
        self.uncut.is_empty()
    }

    /// The place of a part, if the device can store into it.
    pub fn registered(&self, part: usize, context: &Context) -> Option<Registered<'_>> {
        self.leases.registered(&self.parts, part, context, true)
    }

    /// The next piece from the front, of at most `longest(is_direct)` bytes.
    pub fn cut(
        &mut self,
        number: u64,
        context: &Context,
        longest: impl Fn(bool) -> usize,
    ) -> Option<Piece> {
        if self.is_cut_up() {
            return None;
        }
        while self.target.1 == self.leases.len_of(&self.parts, self.target.0) {
            self.target = (self.target.0 + 1, 0);
        }
        if self.source.1 == self.offer.extents.get(self.source.0)?.len {
            self.source = (self.source.0 + 1, 0);
        }
        let (extent, (part, offset)) = (self.offer.extents.get(self.source.0)?, self.target);
        let len = (extent.len - self.source.1).min(self.leases.len_of(&self.parts, part) - offset);
        let len = len.min(self.uncut.len()).min(longest(self.registered(part, context).is_some()));
        let from = Extent { offset: extent.offset + self.source.1, len, ..*extent };
        self.uncut.start += len;
        self.source.1 += len;
        self.target.1 += len;
        Some(Piece { pull: number, from, part, offset, bounce: None })
    }

    /// Whether the sender could copy some of it.
    pub fn suits_help(&self, context: &Context) -> bool {
        self.offer.helps
            && self.len >= MIN_HELPED
            && (self.offer.extents.count(), self.parts.len()) == (1, 1)
            && matches!(&self.parts[0], Part::Shared(it) if it.registered_on(context, true).is_some())
    }

    /// A piece from the back, for the sender. A short message is always split in the same place,
    /// so that each half stays in one core's cache.
    pub fn cut_job(&mut self, number: u64, context: &Context) -> Option<(Piece, Job)> {
        let share = if self.uncut.end == self.len { self.len } else { self.uncut.len() } / 2;
        let len = share.min(MAX_JOB).min(self.uncut.len());
        if len < MIN_HELPED / 2 {
            return None;
        }
        let (start, extent) = (self.uncut.end - len, *self.offer.extents.get(0)?);
        let into = self.registered(0, context)?.extent(start, len);
        self.uncut.end = start;
        let from = Extent { offset: extent.offset + start, len, ..extent };
        let (slot, into) = (u32::from(self.offer.slot).into(), into.encode());
        let piece = Piece { pull: number, from, part: 0, offset: start, bounce: None };
        Some((piece, Job { slot, start: (start as u64).into(), into }))
    }
}
