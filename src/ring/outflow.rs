//! The writer's side of a ring: its room, wrapping, and gaps.

use std::collections::VecDeque;
use std::time::Duration;

use super::gaps::{self, Loss};
use super::{Error, Result, WhenFull};
use crate::link::Outlet;
use crate::sync::Wait;

/// Closing gives up when nothing has landed for this long.
const CLOSE_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Outflow {
    /// A record of up to this length can go at `offset` with nothing else to see to.
    plain: usize,
    offset: usize,
    pub outlet: Outlet,
    pub capacity: usize,
    pub when_full: WhenFull,
    is_backed_up: bool,
    /// The position that the reader had to reach when there was last no room.
    needed: u64,
    is_finished: bool,
    /// Dropped records that the reader has not been told of.
    untold: Loss,
    pub lost: Loss,
    gaps_sent: u64,
    /// Where each gap ends that the reader may not have passed.
    gap_ends: VecDeque<u64>,
}

impl Outflow {
    pub fn new(outlet: Outlet, capacity: usize, when_full: WhenFull) -> Self {
        Self {
            plain: 0,
            offset: 0,
            outlet,
            capacity,
            when_full,
            is_backed_up: false,
            needed: 0,
            is_finished: false,
            untold: Loss::default(),
            lost: Loss::default(),
            gaps_sent: 0,
            gap_ends: VecDeque::new(),
        }
    }

    pub fn max_record(&self) -> usize {
        if self.when_full == WhenFull::Drop { self.capacity / 2 } else { self.capacity }
    }

    #[inline(always)]
    pub fn is_plain(&self, len: usize) -> bool {
        len.wrapping_sub(1) < self.plain
    }

    /// Gets room for a record that is not empty, or drops it and returns false.
    pub fn admit(&mut self, len: usize, wait: Wait) -> Result<bool> {
        if len > self.max_record() {
            return Err(Error::Invalid(match self.when_full {
                WhenFull::Block => "a record cannot be longer than the ring",
                WhenFull::Drop => {
                    "a record that may be dropped cannot be longer than half the ring"
                }
            }));
        }
        if self.is_finished {
            return Err(Error::Invalid("this stream has been finished"));
        }
        self.plain = 0;
        // A writer that drops keeps one byte and one entry for the gap that closing may report.
        let (spare, wait) =
            if self.when_full == WhenFull::Drop { (1, Wait::No) } else { (0, wait) };
        match self.make_room(len + spare, wait) {
            Err(Error::Full) if self.when_full == WhenFull::Drop => {
                let offset = self.outlet.position() - self.gaps_sent;
                let loss = Loss { offset, records: 1, bytes: len as u64 };
                self.untold.add(loss);
                self.lost.add(loss);
                return Ok(false);
            }
            other => other?,
        }
        if !self.is_backed_up {
            let free = self
                .capacity
                .saturating_sub((self.outlet.position() - self.outlet.head()) as usize);
            self.plain =
                free.saturating_sub(spare).min(self.capacity - self.offset).min(self.max_record());
        }
        Ok(true)
    }

    /// Waits until `len` bytes are free, after the gap that is due, which it sends.
    fn make_room(&mut self, len: usize, wait: Wait) -> Result<()> {
        if let Some(failure) = self.outlet.failure() {
            return Err(failure.clone());
        }
        let has_gap = self.untold.records > 0;
        let end = self.outlet.position() + len as u64 + u64::from(has_gap);
        let mut needed = end.saturating_sub(self.capacity as u64);
        let head = self.outlet.head();
        while self.gap_ends.pop_front_if(|end| *end <= head).is_some() {}
        if has_gap && self.gap_ends.len() >= gaps::ENTRIES - 1 {
            needed = needed.max(self.gap_ends[0]);
        }
        if self.is_backed_up || head < needed {
            self.needed = needed;
            self.outlet.wait_for(needed, wait)?;
            self.is_backed_up = false;
        }
        self.gap_ends.pop_front_if(|end| *end <= needed);
        if has_gap { self.send_gap() } else { Ok(()) }
    }

    fn send_gap(&mut self) -> Result<()> {
        let (entry, position) =
            (gaps::entry(self.capacity, self.gaps_sent), self.outlet.position());
        let Loss { records, bytes, .. } = std::mem::take(&mut self.untold);
        for (field, value) in
            [(gaps::END, position + 1), (gaps::RECORDS, records), (gaps::BYTES, bytes)]
        {
            self.outlet.mirror_mut(entry + field, 8).copy_from_slice(&value.to_le_bytes());
        }
        self.outlet.write(entry + gaps::RECORDS..entry + gaps::ENTRY_LEN, position)?;
        self.is_backed_up = !self.outlet.write(entry..entry + gaps::RECORDS, position + 1)?;
        self.gap_ends.push_back(position + 1);
        (self.gaps_sent, self.offset) = (self.gaps_sent + 1, (self.offset + 1) % self.capacity);
        Ok(())
    }

    pub fn wraps(&self, len: usize) -> bool {
        len > self.capacity - self.offset
    }

    /// Where an admitted record that does not wrap is built.
    #[inline(always)]
    pub fn place(&mut self, len: usize) -> &mut [u8] {
        self.outlet.mirror_mut(self.offset, len)
    }

    /// Sends the record that was built in its [`place`](Self::place).
    #[inline(always)]
    pub fn send(&mut self, len: usize) -> Result<()> {
        self.send_part(len, len)
    }

    /// Sends `len` bytes, and moves the published position on by `published`.
    #[inline(always)]
    fn send_part(&mut self, len: usize, published: usize) -> Result<()> {
        let (start, end) = (self.offset, self.offset + len);
        self.offset = if end == self.capacity { 0 } else { end };
        self.plain = self.plain.saturating_sub(len);
        let sent = self.outlet.write(start..end, self.outlet.position() + published as u64);
        if !matches!(sent, Ok(true)) {
            (self.is_backed_up, self.plain) = (true, 0);
        }
        sent.map(drop)
    }

    /// Sends an admitted record of `len` bytes, which the reader sees all at once.
    pub fn send_from<'a>(
        &mut self,
        slices: impl Iterator<Item = &'a [u8]>,
        len: usize,
    ) -> Result<()> {
        let (mut at, first) = (self.offset, len.min(self.capacity - self.offset));
        let mut position = self.outlet.position();
        for mut slice in slices {
            while !slice.is_empty() {
                let part;
                (part, slice) = slice.split_at(slice.len().min(self.capacity - at));
                self.outlet.fill(position, at, part.len(), [part].into_iter());
                position += part.len() as u64;
                at = (at + part.len()) % self.capacity;
            }
        }
        if first == len {
            return self.send(len);
        }
        self.send_part(first, 0)?;
        self.send_part(len - first, len)
    }

    /// Waits until all is in the ring, and with it the latest gap if there is room for that.
    pub fn flush(&mut self, wait: Wait) -> Result<()> {
        if self.untold.records > 0 {
            self.plain = 0;
            match self.make_room(1, Wait::No) {
                Ok(()) | Err(Error::Full) => {}
                Err(error) => return Err(error),
            }
        }
        self.outlet.flush(wait)
    }

    /// Has the poller woken by the room that was last missed, or as bytes land.
    pub fn arm(&mut self) {
        self.outlet.arm(self.needed);
    }

    pub fn finish(&mut self, wait: Wait) -> Result<()> {
        (self.is_finished, self.plain) = (true, 0);
        if self.untold.records > 0 {
            self.send_gap()?;
        }
        self.outlet.finish(wait)
    }

    pub fn close(&mut self) -> Result<()> {
        loop {
            let landed = self.outlet.landed_before();
            match self.finish(CLOSE_PATIENCE.into()) {
                Err(Error::TimedOut) if self.outlet.landed_before() > landed => {}
                other => return other,
            }
        }
    }
}
