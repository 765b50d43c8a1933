//! How an importer and an owner agree that no write is under way.
//!
//! The owner's *table* has a word for each segment, which holds its serial while it is registered.
//! Each importer has *pins*: a word for each segment, which counts its writes in progress.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::memory::Words;

pub(super) const SLOTS: u32 = 65_536;
/// A word of the pins, set once the owner has stopped looking at them.
const DISMISSED: usize = SLOTS as usize * 8;
/// The length of a table, and of pins.
pub(super) const LEN: usize = DISMISSED + 8;

pub(super) fn word_of(slot: u32) -> usize {
    slot as usize * 8
}

/// Runs `write` if the segment is still registered, and makes its owner wait meanwhile.
#[inline]
pub(super) fn pinned<W: Words, R>(
    (table, pins): (&W, &W),
    slot: u32,
    serial: u64,
    write: impl FnOnce() -> R,
) -> Option<R> {
    pins.add(word_of(slot), 1, Relaxed);
    W::fence(SeqCst);
    let allowed =
        table.load(word_of(slot), Relaxed) == serial && pins.load(DISMISSED, Relaxed) == 0;
    let result = allowed.then(write);
    pins.add(word_of(slot), -1, Release);
    result
}

/// After this no write to the segment starts.
pub(super) fn revoke<W: Words>(table: &W, slot: u32) {
    table.store(word_of(slot), 0, Relaxed);
    W::fence(SeqCst);
}

/// After this the importer starts no write to any segment.
pub(super) fn dismiss<W: Words>(pins: &W) {
    pins.store(DISMISSED, 1, Relaxed);
    W::fence(SeqCst);
}

pub(super) fn is_writing<W: Words>(pins: &W, slot: u32) -> bool {
    pins.load(word_of(slot), Acquire) != 0
}

#[cfg(test)]
mod tests {
    use loom::cell::UnsafeCell;
    use loom::sync::Arc;

    use super::*;
    use crate::memory::ModelWords;

    /// loom fails if the two threads' stores into the segment are not ordered.
    fn no_write_follows(end: fn(&ModelWords, &ModelWords)) {
        loom::model(move || {
            let (table, pins) = (ModelWords::at([0]), ModelWords::at([0, DISMISSED]));
            table.store(0, 7, Relaxed);
            let segment = Arc::new(UnsafeCell::new(()));
            let theirs = (table.clone(), pins.clone(), segment.clone());
            let importer = loom::thread::spawn(move || {
                pinned((&theirs.0, &theirs.1), 0, 7, || theirs.2.with_mut(|_| ()));
            });
            end(&table, &pins);
            if !is_writing(&pins, 0) {
                segment.with_mut(|_| ());
            }
            importer.join().unwrap();
            assert!(!is_writing(&pins, 0));
        });
    }

    #[test]
    fn no_write_follows_a_revocation() {
        no_write_follows(|table, _| revoke(table, 0));
    }

    #[test]
    fn no_write_follows_a_dismissal() {
        no_write_follows(|_, pins| dismiss(pins));
    }
}
