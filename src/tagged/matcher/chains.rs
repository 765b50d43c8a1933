//! Lists of small integers, from which any member can be removed at once.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};

use super::{Label, grow_to};

#[derive(Clone, Copy, Default)]
struct Neighbours {
    before: u32,
    after: u32,
}

/// Rings, each of which is known by its first member. An id is in one at most.
#[derive(Default)]
pub(super) struct Rings(Vec<Neighbours>);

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

/// A label without its padding, so that an entry of an index takes 16 bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, packed(4))]
struct Key(u64, u32);

impl From<Label> for Key {
    #[inline(always)]
    fn from(label: Label) -> Self {
        Self(label.tag, label.origin)
    }
}

impl Hash for Key {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0);
        state.write_u32(self.1);
    }
}

/// A list for each value of the bits that one mask keeps. Indexes with no id in common can share
/// their rings.
#[derive(Default)]
pub(super) struct Index(HashMap<Key, u32, foldhash::fast::RandomState>);

impl Index {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn first(&self, bits: Label) -> Option<u32> {
        self.0.get(&bits.into()).copied()
    }

    pub fn members(&self, rings: &Rings) -> impl Iterator<Item = u32> {
        self.0.values().flat_map(move |&first| {
            std::iter::successors(Some(first), move |&id| rings.next(first, id))
        })
    }

    #[inline]
    pub fn push(&mut self, rings: &mut Rings, bits: Label, id: u32) {
        match self.0.entry(bits.into()) {
            Entry::Occupied(first) => rings.insert_before(*first.get(), id),
            Entry::Vacant(vacant) => rings.start(*vacant.insert(id)),
        }
    }

    /// Puts `id` ahead of the first member that `is_younger`.
    pub fn insert(
        &mut self,
        rings: &mut Rings,
        bits: Label,
        id: u32,
        is_younger: impl Fn(u32) -> bool,
    ) {
        let first = self.first(bits);
        let younger = std::iter::successors(first, |&at| rings.next(first?, at))
            .find(|&member| is_younger(member));
        let Some(younger) = younger else { return self.push(rings, bits, id) };
        rings.insert_before(younger, id);
        if first == Some(younger) {
            self.0.insert(bits.into(), id);
        }
    }

    /// Removes the member `id`, or else the first.
    #[inline]
    pub fn remove(&mut self, rings: &mut Rings, bits: Label, id: Option<u32>) -> Option<u32> {
        let Entry::Occupied(mut first) = self.0.entry(bits.into()) else { return None };
        let id = id.unwrap_or(*first.get());
        match rings.remove(*first.get(), id) {
            Some(next) => *first.get_mut() = next,
            None => _ = first.remove(),
        }
        Some(id)
    }
}
