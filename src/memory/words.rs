//! The atomic words of a shared layout, behind a trait so that loom can run the code that uses them.

use std::sync::atomic::{Ordering, fence};

use super::Mapping;

/// Aligned 8-byte words, by byte offset.
pub(crate) trait Words {
    fn load(&self, offset: usize, order: Ordering) -> u64;
    fn store(&self, offset: usize, value: u64, order: Ordering);
    fn swap(&self, offset: usize, value: u64, order: Ordering) -> u64;
    fn add(&self, offset: usize, value: i64, order: Ordering);
    fn fence(order: Ordering);
}

macro_rules! words {
    ($type:ty, $fence:path) => {
        impl Words for $type {
            #[inline(always)]
            fn load(&self, offset: usize, order: Ordering) -> u64 {
                self.word(offset).load(order)
            }

            #[inline(always)]
            fn store(&self, offset: usize, value: u64, order: Ordering) {
                self.word(offset).store(value, order);
            }

            #[inline(always)]
            fn swap(&self, offset: usize, value: u64, order: Ordering) -> u64 {
                self.word(offset).swap(value, order)
            }

            #[inline(always)]
            fn add(&self, offset: usize, value: i64, order: Ordering) {
                self.word(offset).fetch_add(value as u64, order);
            }

            #[inline(always)]
            fn fence(order: Ordering) {
                $fence(order);
            }
        }
    };
}

words!(Mapping, fence);

/// Zeroed words for a loom model. Clones share them.
#[cfg(test)]
#[derive(Clone)]
pub(crate) struct ModelWords(
    std::sync::Arc<std::collections::HashMap<usize, loom::sync::atomic::AtomicU64>>,
);

#[cfg(test)]
impl ModelWords {
    /// Using any other offset panics.
    pub fn at(offsets: impl IntoIterator<Item = usize>) -> Self {
        let words = offsets.into_iter().map(|offset| (offset, Default::default()));
        Self(std::sync::Arc::new(words.collect()))
    }

    fn word(&self, offset: usize) -> &loom::sync::atomic::AtomicU64 {
        &self.0[&offset]
    }
}

#[cfg(test)]
words!(ModelWords, loom::sync::atomic::fence);
