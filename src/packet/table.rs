//! One pipe's rules, hashed by mask: a look-up costs one probe per mask, however many rules.

use foldhash::HashMap;

use super::backend::Row;
use super::key::{Bits, Pattern};
use super::shadows::Shadows;
use super::wave::{Part, Wave};
use super::{Action, Counters, Error, PipeId, Result, RuleId};

/// An action and how much it has taken.
#[derive(Default)]
pub(super) struct Outcome {
    pub action: Action,
    pub counters: Counters,
}

impl Outcome {
    /// Counts `part`, sends it on, and removes it from `rest`.
    #[inline(always)]
    fn take(&mut self, wave: &mut Wave, part: Part, rest: &mut Part) {
        self.counters.frames += part.frames;
        self.counters.bytes += part.bytes;
        wave.send(part, &self.action);
        rest.remove(part);
    }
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
    shadows: Shadows,
}

impl Group {
    /// Takes from `rest` the frames that match a rule.
    #[inline]
    fn classify(&mut self, wave: &mut Wave, rest: &mut Part) {
        let near = wave.matching(rest.places, &self.envelope);
        if near.is_empty() {
            return;
        }
        if self.is_single {
            let (_, outcome) = self.by_value.values_mut().next().expect("a group has a rule");
            return outcome.take(wave, wave.part(*rest, near), rest);
        }
        for at in near {
            if let Some((_, outcome)) = self.by_value.get_mut(&wave.key(at).masked(&self.mask)) {
                outcome.take(wave, wave.one(at), rest);
            }
        }
    }

    fn overlapping(&mut self, pattern: &Pattern) -> Option<RuleId> {
        if !self.envelope.overlaps(pattern) {
            return None;
        }
        let mask = pattern.mask.masked(&self.mask);
        let common = Pattern { value: pattern.value.masked(&mask), mask };
        let rule = if mask == self.mask {
            self.by_value.get(&common.value)
        } else if self.shadows.rule_out(&common, self.by_value.keys()) {
            None
        } else {
            self.by_value.iter().find(|(value, _)| common.matches(value)).map(|(_, rule)| rule)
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
    /// Counts each frame of `rest` at its rule, and gives it that rule's action.
    #[inline]
    pub fn classify(&mut self, wave: &mut Wave, mut rest: Part) {
        for group in &mut self.groups {
            group.classify(wave, &mut rest);
            if rest.places.is_empty() {
                return;
            }
        }
        self.miss.take(wave, rest, &mut rest);
    }

    pub fn insert(
        &mut self,
        id: RuleId,
        priority: u8,
        pattern: Pattern,
        action: Action,
    ) -> Result<()> {
        let mut peers = self.groups.iter_mut().filter(|group| group.priority == priority);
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
                    shadows: Shadows::default(),
                },
            );
            at
        });
        let group = &mut self.groups[at];
        group.envelope = group.envelope.widened(&pattern);
        group.is_single = group.envelope == pattern;
        group.shadows.add(&pattern.value);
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
        self.groups[at].shadows.remove(&pattern.value);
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
