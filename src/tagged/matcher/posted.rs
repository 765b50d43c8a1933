//! Receives that wait for a message.

use super::chains::{Index, List};
use super::{Label, Mask, Pattern, grow_to};

#[derive(Default)]
struct Entry {
    pattern: Pattern,
    age: u64,
    is_indexed: bool,
}

#[derive(Default)]
pub(in crate::tagged) struct Posted {
    entries: Vec<Entry>,
    /// Those that no message has passed. They are younger than all in the index.
    fresh: List,
    index: Index,
    /// The masks in the index, each with the number of its entries.
    masks: Vec<(Mask, usize)>,
}

impl Posted {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.fresh.first().is_none() && self.masks.is_empty()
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
        let mut named: Vec<u32> = self.index.members().chain(fresh).filter(is_named).collect();
        named.sort_unstable_by_key(|&id| self.entries[id as usize].age);
        named.iter().for_each(|&id| self.remove(id));
        named
    }

    /// Its `age` is greater than that of all before it.
    #[inline(always)]
    pub fn push(&mut self, id: u32, pattern: Pattern, age: u64) {
        self.note(id, pattern, age);
        self.fresh.push(id);
    }

    /// Removes the oldest that matches.
    #[inline(always)]
    pub fn take(&mut self, label: Label) -> Option<u32> {
        if self.masks.is_empty() {
            let oldest = self.fresh.first()?;
            if self.entries[oldest as usize].pattern.matches(label) {
                self.fresh.remove(oldest);
                return Some(oldest);
            }
        }
        self.search(label)
    }

    fn search(&mut self, label: Label) -> Option<u32> {
        let firsts = self.masks.iter().filter_map(|it| self.index.first(&it.0.pattern_of(label)));
        if let Some(id) = firsts.min_by_key(|&id| self.entries[id as usize].age) {
            self.remove(id);
            return Some(id);
        }
        while let Some(id) = self.fresh.first() {
            self.fresh.remove(id);
            let pattern = self.entries[id as usize].pattern;
            if pattern.matches(label) {
                return Some(id);
            }
            self.index.push(pattern, id);
            self.count_as_indexed(id);
        }
        None
    }

    #[inline(always)]
    fn count_as_indexed(&mut self, id: u32) {
        let entry = &mut self.entries[id as usize];
        entry.is_indexed = true;
        match self.masks.iter_mut().find(|it| it.0 == entry.pattern.mask) {
            Some((_, count)) => *count += 1,
            None => self.masks.push((entry.pattern.mask, 1)),
        }
    }

    #[inline]
    pub fn remove(&mut self, id: u32) {
        let Entry { pattern, is_indexed, .. } = self.entries[id as usize];
        if !is_indexed {
            return self.fresh.remove(id);
        }
        self.index.remove(pattern, id);
        if let Some(at) = self.masks.iter().position(|it| it.0 == pattern.mask) {
            self.masks[at].1 -= 1;
            if self.masks[at].1 == 0 {
                self.masks.swap_remove(at);
            }
        }
    }

    /// Adds one in its place among the others, whatever its age.
    pub fn put_back(&mut self, id: u32, pattern: Pattern, age: u64) {
        while let Some(older) = self.fresh.first().filter(|&it| self.entries[it as usize].age < age)
        {
            self.fresh.remove(older);
            self.index.push(self.entries[older as usize].pattern, older);
            self.count_as_indexed(older);
        }
        self.note(id, pattern, age);
        self.index.insert(pattern, id, |other| self.entries[other as usize].age > age);
        self.count_as_indexed(id);
    }
}
