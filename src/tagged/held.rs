//! Messages that have come before their receives.

use super::matcher::Unexpected;
use super::slab::Slab;
use super::{Envelope, Part, Peer};
use crate::link::{Loan, Offer};

/// What a message counts for besides its payload.
const OVERHEAD: usize = 256;
/// The most memory that is kept for the next small messages.
const MAX_SPARE_BYTES: usize = 4 << 20;

pub(super) enum Body {
    /// The payload of an eager message.
    Copied(Vec<u8>),
    /// It lies with its sender, whose present lane brought the offer.
    Offered(Offer),
    /// It is read where it lies, within one call.
    Lent(Loan),
    /// It is being pulled for a blocking receive, which may give up. A posted receive that matches
    /// it meanwhile is its heir.
    Landing { heir: Option<u32> },
    /// As much as that receive had room for.
    Landed(Part),
}

impl Body {
    /// The payload, if it is here.
    #[inline]
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Copied(bytes) => Some(bytes),
            Self::Lent(loan) => Some(loan.bytes()),
            Self::Landed(part) => Some(part),
            Self::Offered(_) | Self::Landing { .. } => None,
        }
    }
}

pub(super) struct Message {
    pub envelope: Envelope,
    pub body: Body,
    /// What it counts for against its sender's bound.
    pub charge: usize,
}

#[derive(Default)]
pub(super) struct Held {
    pub messages: Slab<Message>,
    /// All of them but those that have heirs.
    pub queue: Unexpected,
    /// Empty vectors, by the logarithm of their capacity.
    spares: [Vec<Vec<u8>>; 30],
    spare_bytes: usize,
}

impl Held {
    #[inline]
    pub fn copy(&mut self, payload: &[u8]) -> Body {
        let capacity = payload.len().max(16).next_power_of_two();
        let spare = self.spares[capacity.ilog2() as usize].pop();
        self.spare_bytes -= spare.as_ref().map_or(0, |_| capacity);
        let mut bytes = spare.unwrap_or_else(|| Vec::with_capacity(capacity));
        bytes.extend_from_slice(payload);
        Body::Copied(bytes)
    }

    #[inline(never)]
    pub fn recycle(&mut self, body: Body) {
        if let Body::Copied(mut bytes) = body
            && self.spare_bytes + bytes.capacity() <= MAX_SPARE_BYTES
        {
            bytes.clear();
            self.spare_bytes += bytes.capacity();
            self.spares[bytes.capacity().ilog2() as usize].push(bytes);
        }
    }

    #[inline]
    pub fn add(&mut self, envelope: Envelope, body: Body) -> u32 {
        let charge = OVERHEAD + if let Body::Copied(bytes) = &body { bytes.capacity() } else { 0 };
        let id = self.messages.insert_with(|_| Message { envelope, body, charge });
        self.queue.push(id, envelope.label());
        id
    }

    pub fn all_from(&self, peer: Peer) -> Vec<u32> {
        self.queue.iter().filter(|&id| self.messages[id].envelope.peer == peer).collect()
    }
}
