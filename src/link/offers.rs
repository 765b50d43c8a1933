//! The sender's side of large messages. Each lies in a segment that the receiver READs, and its
//! frame is only an [`Offer`].

use std::collections::VecDeque;

use super::lane::MAX_MESSAGE;
use super::lend::Lendable;
use super::{Error, Result};
use crate::urma::{Access, Context, SegmentDescriptor};

/// The most large messages that one lane holds.
pub(super) const MAX_OFFERS: usize = 16;
/// The most bytes that they have together, unless there is only one. It also bounds what each end
/// keeps for reuse.
pub(super) const BUDGET: usize = 64 << 20;

#[derive(Clone, Copy)]
pub(super) struct Offer {
    /// Counts the lane's large messages from 0.
    pub serial: u64,
    pub len: usize,
    pub segment: SegmentDescriptor,
}

impl Offer {
    pub const LEN: usize = 16 + SegmentDescriptor::LEN;

    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..8].copy_from_slice(&self.serial.to_le_bytes());
        bytes[8..16].copy_from_slice(&(self.len as u64).to_le_bytes());
        bytes[16..].copy_from_slice(&self.segment.to_bytes());
        bytes
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let parse = || {
            let (serial, rest) = bytes.split_first_chunk()?;
            let (len, rest) = rest.split_first_chunk()?;
            let (serial, len) = (u64::from_le_bytes(*serial), u64::from_le_bytes(*len) as usize);
            let segment = SegmentDescriptor::from_bytes(rest).ok()?;
            (len <= MAX_MESSAGE.min(segment.size())).then_some(Self { serial, len, segment })
        };
        parse().ok_or(Error::Protocol("a malformed offer of a large message"))
    }
}

/// Segments for large messages, kept for reuse: a fresh one costs a page fault for every page.
pub(super) struct Spares {
    context: Context,
    access: Access,
    free: VecDeque<Lendable>,
}

impl Spares {
    pub fn new(context: &Context, access: Access) -> Self {
        Self { context: context.clone(), access, free: VecDeque::new() }
    }

    pub fn take(&mut self, len: usize) -> Result<Lendable> {
        let size = if len <= BUDGET { len.next_power_of_two() } else { len };
        // The one used last is the likeliest to be in the cache.
        let fitting = self.free.iter().rposition(|spare| spare.size() == size);
        match fitting.and_then(|index| self.free.remove(index)) {
            Some(spare) => Ok(spare),
            None => Ok(Lendable::new(&self.context, size, self.access)?),
        }
    }

    pub fn give_back(&mut self, spare: Lendable) {
        if spare.size() <= BUDGET {
            self.free.push_back(spare);
            trim(&mut self.free, Lendable::size);
        }
    }
}

/// Drops the oldest entries of a cache until it is within its bounds.
pub(super) fn trim<T>(cache: &mut VecDeque<T>, size: impl Fn(&T) -> usize) {
    while cache.len() > MAX_OFFERS || cache.iter().map(&size).sum::<usize>() > BUDGET {
        cache.pop_front();
    }
}

struct Outstanding {
    offer: Offer,
    /// Where its frame ends.
    end: u64,
    /// `None` once it has been fetched.
    memory: Option<Lendable>,
    fetch_asked: bool,
}

/// The large messages that the receiver has not consumed.
pub(super) struct Offers {
    outstanding: VecDeque<Outstanding>,
    next_serial: u64,
    /// The memory of the message that is being written.
    draft: Option<Lendable>,
    spares: Spares,
}

impl Offers {
    pub fn new(context: &Context) -> Self {
        let spares = Spares::new(context, Access::Read);
        Self { outstanding: VecDeque::new(), next_serial: 0, draft: None, spares }
    }

    /// The position that the receiver must reach before one of `len` bytes may be added.
    pub fn needs_position(&self, len: usize) -> u64 {
        let mut total = len;
        let mut newest_first = self.outstanding.iter().rev().zip(2..);
        let in_the_way = newest_first.find(|(it, count)| {
            total += it.offer.len;
            total > BUDGET || *count > MAX_OFFERS
        });
        in_the_way.map_or(0, |(it, _)| it.end)
    }

    pub fn start_draft(&mut self, len: usize) -> Result<()> {
        self.discard_draft();
        self.draft = Some(self.spares.take(len)?);
        Ok(())
    }

    pub fn discard_draft(&mut self) {
        if let Some(unused) = self.draft.take() {
            self.spares.give_back(unused);
        }
    }

    pub fn draft(&self, len: usize) -> &[u8] {
        self.draft.as_ref().map_or(&[], |draft| draft.bytes(0, len))
    }

    pub fn draft_mut(&mut self, len: usize) -> &mut [u8] {
        self.draft.as_mut().map_or(&mut [], |draft| draft.bytes_mut(0, len))
    }

    /// Makes the draft an offer, whose frame will end at `end`.
    pub fn offer_draft(&mut self, len: usize, end: u64) -> Offer {
        let memory = self.draft.take().expect("a large message is reserved before it is committed");
        let offer = Offer { serial: self.next_serial, len, segment: memory.segment().descriptor() };
        self.next_serial += 1;
        self.outstanding.push_back(Outstanding {
            offer,
            end,
            memory: Some(memory),
            fetch_asked: false,
        });
        offer
    }

    /// Takes back the memory of messages that the receiver has fetched, or consumed.
    pub fn settle(&mut self, head: u64, fetched: u64) {
        for it in &mut self.outstanding {
            if let Some(memory) = it.memory.take_if(|_| it.end <= head || it.offer.serial < fetched)
            {
                self.spares.give_back(memory);
            }
        }
        while self.outstanding.pop_front_if(|it| it.end <= head).is_some() {}
    }

    /// The bytes that are still only in this process, in so many messages.
    pub fn unfetched(&self) -> impl Iterator<Item = usize> {
        self.outstanding.iter().filter(|it| it.memory.is_some()).map(|it| it.offer.len)
    }

    /// The offers whose fetching has not been asked for, each once.
    pub fn take_unasked(&mut self) -> impl Iterator<Item = Offer> {
        let unasked = self.outstanding.iter_mut().filter(|it| !it.fetch_asked);
        unasked.map(|it| {
            it.fetch_asked = true;
            it.offer
        })
    }
}
