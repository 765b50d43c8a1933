//! What says where a message goes, which one is wanted, and which one came.

use super::matcher::{Label, Pattern};

/// An entry in one endpoint's table of peers. As a destination, it takes untagged messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    pub(super) index: u32,
    /// Tells it from other endpoints' peers, and from those that had the index before.
    pub(super) stamp: u32,
}

impl Peer {
    /// The destination of a message with this tag.
    #[inline(always)]
    pub fn tag(self, tag: u64) -> Destination {
        Destination { peer: self, tag: Some(tag), data: None }
    }

    /// The destination of an untagged message with [data](Destination::data).
    #[inline(always)]
    pub fn data(self, data: u64) -> Destination {
        Destination::from(self).data(data)
    }
}

/// A peer, and what travels beside the payload: `peer`, `peer.tag(7)` or `peer.tag(7).data(9)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    pub(super) peer: Peer,
    tag: Option<u64>,
    data: Option<u64>,
}

// A frame's body, or an offer's note, begins with the tag and then the data, if it has them.
const HAS_TAG: u32 = 1;
const HAS_DATA: u32 = 2;
pub(super) const MAX_PREFIX: usize = 16;

impl Destination {
    /// Adds 64 bits that the receiver finds in the [`Envelope`]. They play no part in matching.
    #[inline(always)]
    #[must_use]
    pub fn data(self, data: u64) -> Self {
        Self { data: Some(data), ..self }
    }

    #[inline(always)]
    pub(super) fn meta(&self) -> u32 {
        self.tag.map_or(0, |_| HAS_TAG) | self.data.map_or(0, |_| HAS_DATA)
    }

    #[inline(always)]
    pub(super) fn prefix_len(&self) -> usize {
        self.tag.map_or(0, |_| 8) + self.data.map_or(0, |_| 8)
    }

    /// Returns what is left of `body`.
    #[inline(always)]
    pub(super) fn write_prefix<'a>(&self, body: &'a mut [u8]) -> &'a mut [u8] {
        let put = |body: &'a mut [u8], word: Option<u64>| {
            let Some(word) = word else { return body };
            let (first, rest) = body.split_at_mut(8);
            first.copy_from_slice(&word.to_le_bytes());
            rest
        };
        put(put(body, self.tag), self.data)
    }

    #[inline(always)]
    pub(super) fn envelope(&self, len: usize) -> Envelope {
        Envelope { peer: self.peer, tag: self.tag, data: self.data, len }
    }
}

impl From<Peer> for Destination {
    #[inline(always)]
    fn from(peer: Peer) -> Self {
        Self { peer, tag: None, data: None }
    }
}

/// Which messages a receive takes. A `u64` converts into the filter for that tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Filter {
    tag: Option<u64>,
    ignore: u64,
    pub(super) source: Option<Peer>,
}

impl Filter {
    /// Messages with this tag.
    #[inline(always)]
    pub fn tag(tag: u64) -> Self {
        Self { tag: Some(tag), ignore: 0, source: None }
    }

    /// All tagged messages.
    #[inline(always)]
    pub fn any_tag() -> Self {
        Self::tag(0).ignore(!0)
    }

    /// All untagged messages.
    #[inline(always)]
    pub fn untagged() -> Self {
        Self { tag: None, ignore: 0, source: None }
    }

    /// Leaves the bits that are set in `mask` out when tags are compared.
    #[inline(always)]
    pub fn ignore(self, mask: u64) -> Self {
        Self { ignore: mask, ..self }
    }

    /// Only messages of this peer. The receive then fails if the peer is lost.
    #[inline(always)]
    pub fn from(self, peer: Peer) -> Self {
        Self { source: Some(peer), ..self }
    }

    #[inline(always)]
    pub(super) fn matches(&self, envelope: &Envelope) -> bool {
        self.pattern().matches(envelope.label()) && self.source.is_none_or(|it| it == envelope.peer)
    }

    #[inline(always)]
    pub(super) fn pattern(&self) -> Pattern {
        Pattern::new(self.tag, self.ignore, self.source.map(|peer| peer.index))
    }
}

impl From<u64> for Filter {
    #[inline(always)]
    fn from(tag: u64) -> Self {
        Self::tag(tag)
    }
}

/// All of a message but its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// Who sent it; in the completion of a send, whom it was for.
    pub peer: Peer,
    /// The sender's tag, with all its bits. `None` if the message is untagged.
    pub tag: Option<u64>,
    /// The sender's [data](Destination::data).
    pub data: Option<u64>,
    /// The length of the payload as it was sent.
    pub len: usize,
}

impl Envelope {
    /// The envelope and the payload in a frame. `None` if it is malformed.
    #[inline(always)]
    pub(super) fn parse(peer: Peer, meta: u32, body: &[u8]) -> Option<(Self, &[u8])> {
        #[inline(always)]
        fn word(body: &[u8], is_there: bool) -> Option<(Option<u64>, &[u8])> {
            if !is_there {
                return Some((None, body));
            }
            body.split_first_chunk().map(|(word, rest)| (Some(u64::from_le_bytes(*word)), rest))
        }
        let (tag, body) = word(body, meta & HAS_TAG != 0)?;
        let (data, payload) = word(body, meta & HAS_DATA != 0)?;
        Some((Self { peer, tag, data, len: payload.len() }, payload))
    }

    #[inline(always)]
    pub(super) fn label(&self) -> Label {
        Label::new(self.tag, self.peer.index)
    }

    #[inline(always)]
    pub(super) fn destination(&self) -> Destination {
        Destination { peer: self.peer, tag: self.tag, data: self.data }
    }

    /// The outcome of a receive that has `stored` this many of its bytes.
    #[inline(always)]
    pub(super) fn outcome(&self, stored: usize) -> super::Result<()> {
        let lost = self.len - stored;
        if lost == 0 { Ok(()) } else { Err(super::Error::Truncated { stored, lost }) }
    }
}
