//! Messages that wait for a receive.

use super::chains::{Index, List, Rings};
use super::{Label, Mask, Pattern, grow_to};

/// One more takes the place of the view that has gone unused for longest.
const MAX_VIEWS: usize = 16;

/// The oldest messages, as the receives with one mask see them.
struct View {
    mask: Mask,
    index: Index,
    rings: Rings,
    /// The oldest message that is not in the index.
    frontier: Option<u32>,
    last_used: u64,
}

#[derive(Default)]
pub(in crate::tagged) struct Unexpected {
    /// Each with its number in the order of arrival.
    entries: Vec<(Label, u64)>,
    all: List,
    views: Vec<View>,
    arrivals: u64,
    searches: u64,
}

impl Unexpected {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.all.first().is_none()
    }

    /// How many there have ever been.
    #[inline(always)]
    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    /// The label of a message, and how many came before it.
    pub fn entry(&self, id: u32) -> (Label, u64) {
        self.entries[id as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        std::iter::successors(self.all.first(), |&id| self.all.next(id))
    }

    #[inline]
    pub fn push(&mut self, id: u32, label: Label) {
        *grow_to(&mut self.entries, id) = (label, self.arrivals);
        self.arrivals += 1;
        self.all.push(id);
        self.views.iter_mut().for_each(|view| _ = view.frontier.get_or_insert(id));
    }

    /// The oldest that matches.
    #[inline(always)]
    pub fn find(&mut self, pattern: &Pattern) -> Option<u32> {
        let oldest = self.all.first()?;
        let is_match = pattern.matches(self.entries[oldest as usize].0);
        if is_match { Some(oldest) } else { self.search(pattern) }
    }

    fn search(&mut self, pattern: &Pattern) -> Option<u32> {
        let known = self.views.iter().position(|view| view.mask == pattern.mask);
        let at = known.unwrap_or_else(|| self.add_view(pattern.mask));
        let view = &mut self.views[at];
        self.searches += 1;
        view.last_used = self.searches;
        if let Some(id) = view.index.first(pattern.bits) {
            return Some(id);
        }
        while let Some(id) = view.frontier {
            let seen = view.mask.pattern_of(self.entries[id as usize].0);
            if seen == *pattern {
                return Some(id);
            }
            view.index.push(&mut view.rings, seen.bits, id);
            view.frontier = self.all.next(id);
        }
        None
    }

    #[cold]
    fn add_view(&mut self, mask: Mask) -> usize {
        if self.views.len() == MAX_VIEWS {
            self.views.sort_unstable_by_key(|view| std::cmp::Reverse(view.last_used));
            self.views.pop();
        }
        let frontier = self.all.first();
        let (index, rings) = Default::default();
        self.views.push(View { mask, index, rings, frontier, last_used: 0 });
        self.views.len() - 1
    }

    #[inline]
    pub fn remove(&mut self, id: u32) {
        let (label, number) = self.entries[id as usize];
        for view in &mut self.views {
            match view.frontier {
                Some(frontier) if frontier == id => view.frontier = self.all.next(id),
                Some(frontier) if self.entries[frontier as usize].1 < number => {}
                _ => {
                    _ = view.index.remove(
                        &mut view.rings,
                        view.mask.pattern_of(label).bits,
                        Some(id),
                    )
                }
            }
        }
        self.all.remove(id);
    }
}
