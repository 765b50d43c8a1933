//! One `FlowPipe` in the NIC.
//!
//! A control pipe has eight priorities and no miss action of its own, so a table takes three. The
//! last priority of each leads on to the next:
//!
//! | Pipe | Holds |
//! |---|---|
//! | `upper` | rules of priority 0 to 6 |
//! | `lower` | rules of priority 7 |
//! | `miss` | the miss action, at one of two priorities, so that a new one can overlap the old |

use std::sync::Arc;

use foldhash::HashMap;

use super::error::inexpressible;
use super::flow::FlowPort;
use super::pipe::{EntryId, Pipe};
use super::translate::NicMatch;
use crate::packet::{Counters, Error, PRIORITIES, Result, RuleId};

const LAST: u8 = PRIORITIES - 1;
const ENTRIES: u32 = 16384;
/// For pipes that only lead on.
pub const FEW_ENTRIES: u32 = 8;

struct Rule {
    pipe: Arc<Pipe>,
    priority: u8,
    next: Arc<Pipe>,
    entries: Vec<(NicMatch, EntryId)>,
    /// What entries counted before a failed removal replaced them.
    carried: Counters,
}

fn sum(one: Counters, other: Counters) -> Counters {
    Counters { frames: one.frames + other.frames, bytes: one.bytes + other.bytes }
}

impl Rule {
    fn counters(&self) -> Result<Counters> {
        let add = |total, (_, entry): &_| Ok(sum(total, self.pipe.counters(*entry)?));
        self.entries.iter().try_fold(self.carried, add)
    }

    /// Removes every entry, or puts back those that went before one would not.
    fn withdraw(&mut self) -> Result<Counters> {
        let counted = self.entries.iter().map(|&(_, entry)| self.pipe.counters(entry));
        let counted = counted.collect::<Result<Vec<_>>>()?;
        for gone in 0..self.entries.len() {
            let Err(refusal) = self.pipe.remove(self.entries[gone].1) else { continue };
            for ((matching, entry), &counted) in self.entries[..gone].iter_mut().zip(&counted) {
                self.carried = sum(self.carried, counted);
                match self.pipe.add(matching, self.priority, &self.next) {
                    Ok(restored) => *entry = restored,
                    Err(error) => tracing::error!(%error, "the NIC has lost part of a rule"),
                }
            }
            return Err(refusal);
        }
        Ok(counted.into_iter().fold(self.carried, sum))
    }
}

pub struct Table {
    upper: Arc<Pipe>,
    lower: Arc<Pipe>,
    miss: Arc<Pipe>,
    /// In `lower`. It outlasts the miss actions, so it counts the misses.
    to_miss: EntryId,
    /// In `miss`, with its priority.
    miss_action: (EntryId, u8),
    rules: HashMap<RuleId, Rule>,
}

impl Table {
    pub fn new(port: &Arc<FlowPort>, on_miss: &Arc<Pipe>) -> Result<Self> {
        let any = NicMatch::default();
        let miss = Pipe::control(port, c"miss", FEW_ENTRIES)?;
        let miss_action = (miss.add(&any, 0, on_miss)?, 0);
        let lower = Pipe::control(port, c"last priority", ENTRIES)?;
        let to_miss = lower.add(&any, LAST, &miss)?;
        let upper = Pipe::control(port, c"rules", ENTRIES)?;
        upper.add(&any, LAST, &lower)?;
        Ok(Self { upper, lower, miss, to_miss, miss_action, rules: HashMap::default() })
    }

    /// Where frames enter.
    pub fn entrance(&self) -> &Arc<Pipe> {
        &self.upper
    }

    /// A frame meets at most one of `matches`, so at any moment it gets the old verdict or the new.
    pub fn add(
        &mut self,
        id: RuleId,
        priority: u8,
        matches: Vec<NicMatch>,
        next: Arc<Pipe>,
    ) -> Result<()> {
        let (pipe, priority) =
            if priority == LAST { (&self.lower, 0) } else { (&self.upper, priority) };
        if pipe.room() < matches.len() {
            return Err(inexpressible(format!("the pipe has used its {ENTRIES} entries")));
        }
        let mut entries = Vec::new();
        for matching in matches {
            match pipe.add(&matching, priority, &next) {
                Ok(entry) => entries.push((matching, entry)),
                Err(refusal) => {
                    entries.into_iter().for_each(|(_, entry)| pipe.undo(entry));
                    return Err(refusal);
                }
            }
        }
        let carried = Counters::default();
        self.rules.insert(id, Rule { pipe: Arc::clone(pipe), priority, next, entries, carried });
        Ok(())
    }

    pub fn remove(&mut self, id: RuleId) -> Result<Counters> {
        let counters = self.rules.get_mut(&id).ok_or(Error::UnknownRule(id))?.withdraw()?;
        self.rules.remove(&id);
        Ok(counters)
    }

    pub fn set_miss(&mut self, next: &Arc<Pipe>) -> Result<()> {
        let (old, priority) = self.miss_action;
        let new = self.miss.add(&NicMatch::default(), priority ^ 1, next)?;
        self.miss.remove(old).inspect_err(|_| self.miss.undo(new))?;
        self.miss_action = (new, priority ^ 1);
        Ok(())
    }

    /// Of a rule, or for `None` of the miss.
    pub fn counters(&self, rule: Option<RuleId>) -> Result<Counters> {
        match rule {
            Some(id) => self.rules.get(&id).ok_or(Error::UnknownRule(id))?.counters(),
            None => self.lower.counters(self.to_miss),
        }
    }
}
