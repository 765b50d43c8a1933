//! The reader's side of a ring. Nothing that the writer claims is used unchecked.

use super::gaps::{self, Loss};
use super::{Error, Result, WhenFull};
use crate::link::{Ending, Inlet, Poller, Respite};

/// What a look at a ring finds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Found {
    Bytes,
    Nothing,
    End,
    /// The writer gave up before it had attached.
    NoWriter,
}

pub(super) struct Inflow {
    /// Checked bytes at `offset`, up to the next gap or the end of the ring.
    available: usize,
    offset: usize,
    inlet: Inlet,
    capacity: usize,
    /// The writer's position, as last checked.
    published: u64,
    has_gaps: bool,
    gaps_passed: u64,
    pub respite: Respite,
    /// Whether a look has found nothing since the last that found bytes.
    has_run_dry: bool,
    /// What the last look has found.
    fresh: usize,
    failure: Option<Error>,
}

impl Inflow {
    pub fn new(mut inlet: Inlet, capacity: usize, when_full: WhenFull) -> Self {
        let has_gaps = when_full == WhenFull::Drop;
        // A writer that drops does not wait for news of room, so it gets it sooner.
        inlet.set_report_interval(capacity as u64 / if has_gaps { 16 } else { 4 });
        let (respite, failure) = Default::default();
        Self {
            available: 0,
            offset: 0,
            inlet,
            capacity,
            published: 0,
            has_gaps,
            gaps_passed: 0,
            respite,
            has_run_dry: true,
            fresh: 0,
            failure,
        }
    }

    #[inline(always)]
    pub fn has_bytes(&self) -> bool {
        self.available > 0
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        self.inlet.bytes(self.offset, self.available)
    }

    #[inline(always)]
    pub fn consume(&mut self, len: usize) {
        let len = len.min(self.available);
        self.inlet.claim_lines(self.offset, len);
        self.respite.count(len);
        self.available -= len;
        self.pass(len);
    }

    #[inline(always)]
    fn pass(&mut self, len: usize) {
        self.offset = if self.offset + len == self.capacity { 0 } else { self.offset + len };
        self.inlet.advance(self.inlet.head() + len as u64);
    }

    /// How many bytes have been consumed.
    pub fn position(&self) -> u64 {
        self.inlet.head() - self.gaps_passed
    }

    /// It has not been checked.
    #[inline]
    pub fn unread(&self) -> usize {
        self.inlet.published().wrapping_sub(self.inlet.head()) as usize
    }

    /// Whether [`look`](Self::look) would find anything, or pass a gap.
    #[inline]
    pub fn has_news(&mut self) -> bool {
        let has_bytes = self.unread() != 0;
        self.has_run_dry |= !has_bytes;
        has_bytes || self.inlet.ending().is_some() || self.failure.is_some()
    }

    /// Whether all has been read that the last look found.
    fn is_drained(&self) -> bool {
        self.published == self.inlet.head()
    }

    /// Whether a [respite](Respite) may be due. A writer that is far ahead needs none.
    pub fn has_caught_up(&self) -> bool {
        self.is_drained() && self.fresh < self.capacity / 4
    }

    pub fn has_no_writer(&self) -> bool {
        matches!(self.inlet.ending(), Some(Ending::Abandoned))
    }

    /// A failure shows at the next look, and so costs only this ring.
    pub fn arm(&mut self, poller: &Poller) {
        if let Err(error) = self.inlet.arm(self.inlet.head()) {
            self.failure.get_or_insert(error);
        }
        // Their wake-up may have been cleared, and a call such as `read_to_end` hides its progress.
        if self.unread() != 0 {
            poller.nudge();
        }
    }

    /// Passes the gaps that come next, giving each to `lose`.
    pub fn look(&mut self, mut lose: impl FnMut(Loss)) -> Result<Found> {
        let has_ended = self.inlet.ending().is_some();
        if self.is_drained() || has_ended {
            self.reload()?;
        }
        while self.published > self.inlet.head() {
            let head = self.inlet.head();
            let gap = self.next_gap();
            let until = gap.map_or(self.published, |end| end - 1);
            if until > head {
                self.available = ((until - head) as usize).min(self.capacity - self.offset);
                return Ok(Found::Bytes);
            }
            let (entry, offset) = (gaps::entry(self.capacity, self.gaps_passed), self.position());
            let [records, bytes] =
                [gaps::RECORDS, gaps::BYTES].map(|it| self.inlet.word(entry + it));
            lose(Loss { offset, records, bytes });
            self.gaps_passed += 1;
            self.pass(1);
        }
        match has_ended.then(|| self.inlet.conclude()).flatten() {
            None => self.failure.clone().map_or(Ok(Found::Nothing), Err),
            Some(Ending::Finished) => Ok(Found::End),
            Some(Ending::Abandoned) => Ok(Found::NoWriter),
            Some(Ending::Failed(error)) => Err(error.clone()),
        }
    }

    fn reload(&mut self) -> Result<()> {
        let published = self.inlet.published();
        let is_inside =
            published >= self.published && published - self.inlet.head() <= self.capacity as u64;
        if !is_inside || matches!(self.failure, Some(Error::Protocol(_))) {
            return Err(self
                .failure
                .insert(Error::Protocol("a position outside the ring"))
                .clone());
        }
        let fresh = (published - std::mem::replace(&mut self.published, published)) as usize;
        self.fresh = fresh;
        // A reader in lockstep never waits, and takes a few records at a time in a single call.
        if !std::mem::replace(&mut self.has_run_dry, fresh == 0) && fresh > 0 {
            self.respite.count(3 * fresh);
        }
        Ok(())
    }

    /// Where the next gap ends, if it has been published. An older entry ends before the head.
    fn next_gap(&self) -> Option<u64> {
        let entry = self.has_gaps.then(|| gaps::entry(self.capacity, self.gaps_passed))?;
        Some(self.inlet.word(entry + gaps::END))
            .filter(|&end| end > self.inlet.head() && end <= self.published)
    }
}
