//! Lists of small integers, from which any member can be removed at once.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::{Pattern, grow_to};

#[derive(Clone, Copy, Default)]
struct Neighbours {
    before: u32,
    after: u32,
}

/// Rings, each of which is known by its first member. An id is in one at most.
#[derive(Default)]
struct Rings(Vec<Neighbours>);

impl Rings {
    #[inline(always)]
    fn start(&mut self, id: u32) {
        *grow_to(&mut self.0, id) = Neighbours { before: id, after: id };
    }

    /// Ahead of a ring's first member is its end.
    #[inline(always)]
    fn insert_before(&mut self, after: u32, id: u32) {
        let before = std::mem::replace(&mut self.0[after as usize].before, id);
        self.0[before as usize].after = id;
        *grow_to(&mut self.0, id) = Neighbours { before, after };
    }

    /// Returns the ring's new first member.
    #[inline(always)]
    fn remove(&mut self, first: u32, id: u32) -> Option<u32> {
        let Neighbours { before, after } = self.0[id as usize];
        if after == id {
            return None;
        }
        self.0[before as usize].after = after;
        self.0[after as usize].before = before;
        Some(if first == id { after } else { first })
    }

    #[inline(always)]
    fn next(&self, first: u32, id: u32) -> Option<u32> {
        Some(self.0[id as usize].after).filter(|&after| after != first)
    }
}

/// Ids in the order pushed.
#[derive(Default)]
pub(in crate::tagged) struct List {
    first: Option<u32>,
    rings: Rings,
}

impl List {
    #[inline(always)]
    pub fn first(&self) -> Option<u32> {
        self.first
    }

    #[inline(always)]
    pub fn next(&self, id: u32) -> Option<u32> {
        self.rings.next(self.first?, id)
    }

    #[inline(always)]
    pub fn push(&mut self, id: u32) {
        match self.first {
            Some(first) => self.rings.insert_before(first, id),
            None => {
                self.rings.start(id);
                self.first = Some(id);
            }
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, id: u32) {
        self.first = self.first.and_then(|first| self.rings.remove(first, id));
    }
}

/// A list for each pattern.
#[derive(Default)]
pub(super) struct Index {
    firsts: HashMap<Pattern, u32, foldhash::fast::RandomState>,
    rings: Rings,
}

impl Index {
    #[inline]
    pub fn first(&self, pattern: &Pattern) -> Option<u32> {
        self.firsts.get(pattern).copied()
    }

    pub fn members(&self) -> impl Iterator<Item = u32> {
        self.firsts.values().flat_map(move |&first| {
            std::iter::successors(Some(first), move |&id| self.rings.next(first, id))
        })
    }

    #[inline]
    pub fn push(&mut self, pattern: Pattern, id: u32) {
        match self.firsts.entry(pattern) {
            Entry::Occupied(first) => self.rings.insert_before(*first.get(), id),
            Entry::Vacant(vacant) => self.rings.start(*vacant.insert(id)),
        }
    }

    /// Puts `id` ahead of the first member that `is_younger`.
    pub fn insert(&mut self, pattern: Pattern, id: u32, is_younger: impl Fn(u32) -> bool) {
        let first = self.first(&pattern);
        let younger = std::iter::successors(first, |&at| self.rings.next(first?, at))
            .find(|&member| is_younger(member));
        let Some(younger) = younger else { return self.push(pattern, id) };
        self.rings.insert_before(younger, id);
        if first == Some(younger) {
            self.firsts.insert(pattern, id);
        }
    }

    #[inline]
    pub fn remove(&mut self, pattern: Pattern, id: u32) {
        if let Entry::Occupied(mut first) = self.firsts.entry(pattern) {
            match self.rings.remove(*first.get(), id) {
                Some(next) => *first.get_mut() = next,
                None => _ = first.remove(),
            }
        }
    }
}
