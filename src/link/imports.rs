//! A peer reuses its segments, so their imports are kept too, while they are in demand.

use std::collections::HashMap;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::Result;
use super::lend::Readable;
use super::spares::SHELF_LIFE;
use crate::sync::{Spinner, TaskHandle, Wait};
use crate::urma::{Context, RemoteSegment, SegmentDescriptor};

/// An import can keep memory alive that the peer has freed. One larger import is allowed.
const MOST_BYTES: usize = 1 << 30;
const MOST: usize = 1024;

/// Waits for an import's mapping. Its owner answers at once unless it is stopped, and rings no bell.
pub(super) fn await_mapping<T>(wait: Wait, mut look: impl FnMut() -> Poll<Option<T>>) -> Option<T> {
    let (wait, mut spinner) = (wait.start(), Spinner::default());
    loop {
        match look() {
            Poll::Ready(mapping) => return mapping,
            Poll::Pending if spinner.spin(wait) => {}
            Poll::Pending if wait.expired() => return None,
            Poll::Pending => std::thread::sleep(wait.at_most(Duration::from_micros(50))),
        }
    }
}

pub(super) struct Imports {
    context: Context,
    /// Each with the number of its last use. A descriptor names one registration, not an address.
    known: HashMap<[u8; SegmentDescriptor::LEN], (RemoteSegment, u64), foldhash::fast::RandomState>,
    bytes: usize,
    uses: u64,
    /// When the last sweep was, and `uses` then.
    swept: Option<(Instant, u64)>,
    sweeper: TaskHandle,
}

impl Imports {
    pub fn new(context: &Context, sweeper: &TaskHandle) -> Self {
        let (context, sweeper) = (context.clone(), sweeper.clone());
        Self { context, known: HashMap::default(), bytes: 0, uses: 0, swept: None, sweeper }
    }

    pub fn get(&mut self, descriptor: &SegmentDescriptor) -> Result<RemoteSegment> {
        self.uses += 1;
        if let Some((import, used)) = self.known.get_mut(&descriptor.to_bytes()) {
            *used = self.uses;
            return Ok(import.clone());
        }
        let import = self.context.import_segment(descriptor)?;
        while (self.known.len() >= MOST || self.bytes.saturating_add(import.size()) > MOST_BYTES)
            && let Some(oldest) = self.known.values().map(|it| it.1).min()
        {
            self.forget_up_to(oldest);
        }
        self.bytes += import.size();
        self.known.insert(descriptor.to_bytes(), (import.clone(), self.uses));
        if self.swept.is_none() {
            self.swept = Some((Instant::now(), self.uses));
            self.sweeper.wake_after(SHELF_LIFE);
        }
        Ok(import)
    }

    /// The segment, if the processor can read it. A failure shows when it is next imported.
    pub fn readable(&mut self, descriptor: &SegmentDescriptor) -> Poll<Option<Readable>> {
        self.get(descriptor).map_or(Poll::Ready(None), |import| Readable::of(&import))
    }

    fn forget_up_to(&mut self, last_use: u64) {
        self.known.retain(|_, import| import.1 > last_use);
        self.bytes = self.known.values().map(|import| import.0.size()).sum();
    }

    /// Drops those that have gone unused. Returns when to call again.
    pub fn sweep(&mut self) -> Option<Duration> {
        let (then, uses) = self.swept?;
        if let Some(left) = SHELF_LIFE.checked_sub(then.elapsed()) {
            return Some(left);
        }
        self.forget_up_to(uses);
        self.swept = (!self.known.is_empty()).then(|| (Instant::now(), self.uses));
        self.swept.map(|_| SHELF_LIFE)
    }
}
