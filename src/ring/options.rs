//! How the ends of a ring are set up, and what they tell each other of that.

use std::time::Duration;

use super::{Error, MAX_CAPACITY, MAX_LABEL, MIN_CAPACITY, Result, gaps};
use crate::link::{Geometry, Poller, Terms};

/// How a reader sets up its rings.
#[derive(Clone, Debug)]
#[must_use]
pub struct RingOptions {
    capacity: usize,
    pub(super) peer_timeout: Duration,
}

impl Default for RingOptions {
    fn default() -> Self {
        Self { capacity: 256 << 10, peer_timeout: Poller::PATIENCE }
    }
}

impl RingOptions {
    /// The bytes in each ring: any number from 4 KiB to 1 GiB. The default is 256 KiB.
    pub fn capacity(self, bytes: usize) -> Self {
        Self { capacity: bytes, ..self }
    }

    /// How long a writer that came by TCP may be silent before it is lost. The default is 10 s.
    pub fn peer_timeout(self, peer_timeout: Duration) -> Self {
        Self { peer_timeout, ..self }
    }

    /// What a listener answers to a writer's greeting.
    pub(super) fn terms(&self) -> Result<impl Fn(&[u8]) -> Result<Terms> + use<>> {
        let capacity = self.capacity;
        if !(MIN_CAPACITY..=MAX_CAPACITY).contains(&capacity) {
            return Err(Error::Invalid("a ring's capacity must be from 4 KiB to 1 GiB"));
        }
        Ok(move |greeting: &[u8]| {
            let size = Greeting::parse(greeting)?.when_full.lane_size(capacity);
            Ok(Terms {
                lane: Geometry::raw(size)?,
                greeting: (capacity as u32).to_le_bytes().into(),
            })
        })
    }

    pub(super) fn ring_size(&self) -> usize {
        self.capacity
    }
}

/// What a writer does with a write for which there is no room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// It waits.
    #[default]
    Block,
    /// It drops the whole write, and the reader learns of the [`Loss`](super::Loss).
    Drop,
}

impl WhenFull {
    pub(super) fn lane_size(self, capacity: usize) -> usize {
        if self == Self::Drop { gaps::lane_size(capacity) } else { capacity }
    }
}

/// How a writer attaches.
#[derive(Clone, Debug)]
#[must_use]
pub struct WriterOptions {
    pub(super) greeting: Greeting,
    pub(super) peer_timeout: Duration,
}

impl Default for WriterOptions {
    fn default() -> Self {
        Self { greeting: Greeting::default(), peer_timeout: Poller::PATIENCE }
    }
}

impl WriterOptions {
    /// What to do when the ring is full. The default is to wait.
    pub fn when_full(mut self, when_full: WhenFull) -> Self {
        self.greeting.when_full = when_full;
        self
    }

    /// Up to 128 bytes by which the reader [knows](super::Reader::label) this writer.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.greeting.label = label.into();
        self
    }

    /// How long a reader that is reached by TCP may be silent before it is lost. The default is 10 s.
    pub fn peer_timeout(self, peer_timeout: Duration) -> Self {
        Self { peer_timeout, ..self }
    }
}

/// What a writer says of itself.
#[derive(Clone, Debug, Default)]
pub(super) struct Greeting {
    pub when_full: WhenFull,
    pub label: String,
}

impl Greeting {
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        if self.label.len() > MAX_LABEL {
            return Err(Error::Invalid("a writer's label can have 128 bytes at most"));
        }
        Ok([&[u8::from(self.when_full == WhenFull::Drop)], self.label.as_bytes()].concat())
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let parse = || {
            let (mode, label) = bytes.split_first().filter(|it| it.1.len() <= MAX_LABEL)?;
            let when_full = *[WhenFull::Block, WhenFull::Drop].get(usize::from(*mode))?;
            Some(Self { when_full, label: str::from_utf8(label).ok()?.into() })
        };
        parse().ok_or(Error::Protocol("a greeting that is no ring writer's"))
    }
}
