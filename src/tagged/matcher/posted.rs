//! Receives that wait for a message.

use super::chains::{Index, List, Rings};
use super::{Label, Mask, Pattern, grow_to};

const MAX_SPARES: usize = 8;
/// After this many matches in order, receives are no longer indexed as they are posted.
const ORDERLY: u32 = 64;

#[derive(Default)]
struct Entry {
    pattern: Pattern,
    age: u64,
    is_indexed: bool,
}

#[derive(Default)]
pub(in crate::tagged) struct Posted {
    entries: Vec<Entry>,
    /// Those that no message has passed. They are younger than all in the indexes.
    fresh: List,
    /// None of them is empty.
    indexes: Vec<(Mask, Index)>,
    rings: Rings,
    /// Empty ones, with their memory.
    spares: Vec<Index>,
    /// How many more matches must come in order; and the age of the last one.
    disorder: u32,
    last_age: u64,
}

impl Posted {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.fresh.first().is_none() && self.indexes.is_empty()
    }

    /// Sets what a receive asks for, whether or not it comes to wait.
    #[inline(always)]
    pub fn note(&mut self, id: u32, pattern: Pattern, age: u64) {
        *grow_to(&mut self.entries, id) = Entry { pattern, age, is_indexed: false };
    }

    pub fn pattern(&self, id: u32) -> Pattern {
        self.entries[id as usize].pattern
    }

    /// Removes those that name a peer. Returns them, oldest first.
    pub fn take_named(&mut self, source: u32) -> Vec<u32> {
        let fresh = std::iter::successors(self.fresh.first(), |&id| self.fresh.next(id));
        let is_named = |&id: &u32| self.pattern(id).source() == Some(source);
        let indexed = self.indexes.iter().flat_map(|it| it.1.members(&self.rings));
        let mut named: Vec<u32> = indexed.chain(fresh).filter(is_named).collect();
        named.sort_unstable_by_key(|&id| self.entries[id as usize].age);
        named.iter().for_each(|&id| self.remove(id));
        named
    }

    /// Its `age` is greater than that of all before it.
    #[inline(always)]
    pub fn push(&mut self, id: u32, pattern: Pattern, age: u64) {
        self.note(id, pattern, age);
        if self.disorder > 0 && self.fresh.first().is_none() {
            // Or else one message would wait while all that it passes are indexed.
            return self.index(id);
        }
        self.fresh.push(id);
    }

    /// Removes the oldest that matches.
    #[inline(always)]
    pub fn take(&mut self, label: Label) -> Option<u32> {
        if self.indexes.is_empty() {
            let oldest = self.fresh.first()?;
            if self.entries[oldest as usize].pattern.matches(label) {
                self.fresh.remove(oldest);
                return Some(oldest);
            }
        }
        self.search(label)
    }

    fn search(&mut self, label: Label) -> Option<u32> {
        if let Some(id) = self.take_indexed(label) {
            let age = self.entries[id as usize].age;
            let is_in_order = std::mem::replace(&mut self.last_age, age) < age;
            self.disorder = if is_in_order { self.disorder.saturating_sub(1) } else { ORDERLY };
            return Some(id);
        }
        while let Some(id) = self.fresh.first() {
            self.fresh.remove(id);
            if self.entries[id as usize].pattern.matches(label) {
                return Some(id);
            }
            self.index(id);
        }
        None
    }

    #[inline(always)]
    fn take_indexed(&mut self, label: Label) -> Option<u32> {
        let first = |(at, (mask, index)): (usize, &(Mask, Index))| {
            Some((self.entries[index.first(mask.pattern_of(label).bits)? as usize].age, at))
        };
        let at = match self.indexes.len() {
            1 => 0,
            _ => self.indexes.iter().enumerate().filter_map(first).min()?.1,
        };
        self.unindex(at, self.indexes[at].0.pattern_of(label).bits, None)
    }

    #[inline(never)]
    fn index(&mut self, id: u32) {
        let (at, bits) = self.place_for(id);
        self.indexes[at].1.push(&mut self.rings, bits, id);
    }

    /// The index that an entry is about to join, and its key there.
    #[inline(always)]
    fn place_for(&mut self, id: u32) -> (usize, Label) {
        let entry = &mut self.entries[id as usize];
        entry.is_indexed = true;
        let Pattern { bits, mask } = entry.pattern;
        let at = self.indexes.iter().position(|it| it.0 == mask).unwrap_or_else(|| {
            self.indexes.push((mask, self.spares.pop().unwrap_or_default()));
            self.indexes.len() - 1
        });
        (at, bits)
    }

    #[inline(always)]
    fn unindex(&mut self, at: usize, bits: Label, id: Option<u32>) -> Option<u32> {
        let id = self.indexes[at].1.remove(&mut self.rings, bits, id);
        if self.indexes[at].1.is_empty() {
            let (_, index) = self.indexes.swap_remove(at);
            self.spares.extend((self.spares.len() < MAX_SPARES).then_some(index));
        }
        id
    }

    pub fn remove(&mut self, id: u32) {
        let Entry { pattern, is_indexed, .. } = self.entries[id as usize];
        if !is_indexed {
            self.fresh.remove(id);
        } else if let Some(at) = self.indexes.iter().position(|it| it.0 == pattern.mask) {
            self.unindex(at, pattern.bits, Some(id));
        }
    }

    /// Adds one in its place among the others, whatever its age.
    pub fn put_back(&mut self, id: u32, pattern: Pattern, age: u64) {
        while let Some(older) = self.fresh.first().filter(|&it| self.entries[it as usize].age < age)
        {
            self.fresh.remove(older);
            self.index(older);
        }
        self.note(id, pattern, age);
        let (at, bits) = self.place_for(id);
        let is_younger = |other| self.entries[other as usize].age > age;
        self.indexes[at].1.insert(&mut self.rings, bits, id, is_younger);
    }
}
