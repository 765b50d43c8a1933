//! Large messages that are taken in order, into the link's own memory. The agent can do that too, so
//! that a sender need not wait for the receiver's application.

use std::collections::VecDeque;

use super::buffer::SharedBuffer;
use super::offer::Offer;
use super::{Error, Result};

/// The longest such message.
pub(crate) const MAX_FETCH: usize = 1 << 30;
/// The most that a sender may have in one lane.
pub(crate) const MAX_FETCHED: usize = 16;
/// The most bytes that they may have together, unless there is only one.
pub(crate) const MAX_FETCHED_BYTES: usize = 64 << 20;

/// What a look at the next of them has found.
pub(crate) enum Fetching {
    Here(SharedBuffer),
    /// More has arrived. Look again without a pause.
    Progress,
    Nothing,
}

/// They go from `wanted` through a pull to `landed`.
#[derive(Default)]
pub(super) struct Fetches {
    pub wanted: VecDeque<Offer>,
    pub landed: VecDeque<SharedBuffer>,
    /// The lengths of all that have not been taken.
    lens: VecDeque<usize>,
    next_serial: u64,
}

impl Fetches {
    pub fn knows(&self, serial: u64) -> bool {
        serial < self.next_serial
    }

    /// Adds a message, unless it is known already.
    pub fn want(&mut self, offer: Offer) -> Result<()> {
        if self.knows(offer.serial) {
            return Ok(());
        }
        let fits = self.lens.len() < MAX_FETCHED
            && offer.len <= MAX_FETCH
            && (self.lens.is_empty()
                || self.lens.iter().sum::<usize>() + offer.len <= MAX_FETCHED_BYTES);
        if offer.serial != self.next_serial || !fits {
            return Err(Error::Protocol("large messages out of order, too many or too long"));
        }
        self.lens.push_back(offer.len);
        self.wanted.push_back(offer);
        self.next_serial += 1;
        Ok(())
    }

    pub fn take(&mut self) -> Option<SharedBuffer> {
        self.landed.pop_front().inspect(|_| _ = self.lens.pop_front())
    }

    /// Whether any has yet to land.
    pub fn is_pending(&self) -> bool {
        self.lens.len() > self.landed.len()
    }
}
