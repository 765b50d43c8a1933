//! Tells quickly that a new rule overlaps none of many rules that look at more bits than it does.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::key::{Bits, Pattern};

/// Below this many rules, comparing each is as quick.
const FEW_RULES: usize = 32;
/// Bounds the memory for a rule. Further masks are compared with each rule.
const MAX_SHADOWS: usize = 128;

/// For each of some masks, how many rules have each value under it, by that value's hash.
#[derive(Default)]
pub(super) struct Shadows(Vec<(Bits, HashMap<u64, u32>)>);

fn hash(value: &Bits, mask: &Bits) -> u64 {
    FixedState::default().hash_one(value.masked(mask))
}

impl Shadows {
    /// Whether it is certain that none of the rules' `values` matches `pattern`.
    pub fn rule_out<'a>(
        &mut self,
        pattern: &Pattern,
        values: impl ExactSizeIterator<Item = &'a Bits>,
    ) -> bool {
        let Pattern { value, mask } = pattern;
        let at = self.0.iter().position(|(known, _)| known == mask).unwrap_or(self.0.len());
        if at == self.0.len() {
            if values.len() < FEW_RULES || at == MAX_SHADOWS {
                return false;
            }
            let mut counts = HashMap::default();
            values.for_each(|value| *counts.entry(hash(value, mask)).or_default() += 1);
            self.0.push((*mask, counts));
        }
        !self.0[at].1.contains_key(&hash(value, mask))
    }

    pub fn add(&mut self, value: &Bits) {
        for (mask, counts) in &mut self.0 {
            *counts.entry(hash(value, mask)).or_default() += 1;
        }
    }

    pub fn remove(&mut self, value: &Bits) {
        for (mask, counts) in &mut self.0 {
            let hash = hash(value, mask);
            match counts.get_mut(&hash) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = counts.remove(&hash),
            }
        }
    }
}
