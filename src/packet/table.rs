//! One pipe's rules, hashed by mask: a look-up costs one probe per mask, however many rules.

use foldhash::HashMap;

use super::backend::Row;
use super::key::{Bits, Pattern};
use super::{Action, Counters, Error, PipeId, Result, RuleId};

/// An action and how much it has taken.
#[derive(Default)]
pub(super) struct Outcome {
    pub action: Action,
    pub counters: Counters,
}

/// The rules that share a priority and a mask.
struct Group {
    priority: u8,
    mask: Bits,
    /// Matches whatever any rule here does, which spares most misses the hash. Removing a rule
    /// leaves it wider than it need be, never wrong.
    envelope: Pattern,
    /// The envelope is the one rule's own pattern, so a hit needs no hash either.
    is_single: bool,
    by_value: HashMap<Bits, (RuleId, Outcome)>,
}

impl Group {
    #[inline(always)]
    fn find(&mut self, key: &Bits) -> Option<&mut Outcome> {
        if !self.envelope.matches(key) {
            return None;
        }
        let rule = if self.is_single {
            self.by_value.values_mut().next()
        } else {
            self.by_value.get_mut(&key.masked(&self.mask))
        };
        rule.map(|(_, outcome)| outcome)
    }

    fn overlapping(&self, pattern: &Pattern) -> Option<RuleId> {
        if !self.envelope.overlaps(pattern) {
            return None;
        }
        let rule = if pattern.mask.masked(&self.mask) == self.mask {
            self.by_value.get(&pattern.value.masked(&self.mask))
        } else {
            let overlaps = |value| pattern.overlaps(&Pattern { value, mask: self.mask });
            self.by_value.iter().find(|(value, _)| overlaps(**value)).map(|(_, rule)| rule)
        };
        rule.map(|(id, _)| *id)
    }
}

#[derive(Default)]
pub(super) struct Table {
    /// In order of priority. Rules of one priority are disjoint, so the first hit is the answer.
    groups: Vec<Group>,
    places: HashMap<RuleId, (u8, Pattern)>,
    pub miss: Outcome,
}

impl Table {
    /// Finds the action for a frame of `len` bytes, and counts the frame there.
    #[inline(always)]
    pub fn classify(&mut self, key: &Bits, len: usize) -> &Action {
        let mut outcome = &mut self.miss;
        for group in &mut self.groups {
            if let Some(hit) = group.find(key) {
                outcome = hit;
                break;
            }
        }
        outcome.counters.packets += 1;
        outcome.counters.bytes += len as u64;
        &outcome.action
    }

    pub fn insert(
        &mut self,
        id: RuleId,
        priority: u8,
        pattern: Pattern,
        action: Action,
    ) -> Result<()> {
        let mut peers = self.groups.iter().filter(|group| group.priority == priority);
        if let Some(other) = peers.find_map(|group| group.overlapping(&pattern)) {
            return Err(Error::Overlap(other));
        }
        let at = self.group_of(priority, &pattern).unwrap_or_else(|| {
            let at = self.groups.partition_point(|group| group.priority <= priority);
            let by_value = HashMap::default();
            self.groups.insert(
                at,
                Group {
                    priority,
                    mask: pattern.mask,
                    envelope: pattern,
                    is_single: true,
                    by_value,
                },
            );
            at
        });
        let group = &mut self.groups[at];
        group.envelope = group.envelope.widened(&pattern);
        group.is_single = group.envelope == pattern;
        group
            .by_value
            .insert(pattern.value, (id, Outcome { action, counters: Counters::default() }));
        self.places.insert(id, (priority, pattern));
        Ok(())
    }

    pub fn remove(&mut self, id: RuleId) -> Option<Outcome> {
        let (priority, pattern) = self.places.remove(&id)?;
        let at = self.group_of(priority, &pattern)?;
        let (_, outcome) = self.groups[at].by_value.remove(&pattern.value)?;
        if self.groups[at].by_value.is_empty() {
            self.groups.remove(at);
        }
        Some(outcome)
    }

    pub fn counters(&self, id: RuleId) -> Option<Counters> {
        self.outcome(id).map(|outcome| outcome.counters)
    }

    pub fn row(&self, pipe: PipeId, id: RuleId) -> Option<Row> {
        let &(priority, pattern) = self.places.get(&id)?;
        Some(Row { pipe, id, priority, pattern, action: self.outcome(id)?.action.clone() })
    }

    fn outcome(&self, id: RuleId) -> Option<&Outcome> {
        let (priority, pattern) = self.places.get(&id)?;
        let group = &self.groups[self.group_of(*priority, pattern)?];
        group.by_value.get(&pattern.value).map(|(_, outcome)| outcome)
    }

    fn group_of(&self, priority: u8, pattern: &Pattern) -> Option<usize> {
        self.groups
            .iter()
            .position(|group| group.priority == priority && group.mask == pattern.mask)
    }
}
