//! A port's rules as the XDP program reads them, and the counters that it keeps.
//!
//! A pipe is a linked list of steps in order of priority, from a head that holds no rule to a
//! miss that matches all. A step holds one rule, or stands for the rules of one priority and mask,
//! which are in a hash map. Each change takes effect by one store or one map operation, so the
//! program never sees half of one, and is never reloaded.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use foldhash::HashMap;

use super::bpf::{Map, MapKind};
use crate::packet::backend::Row;
use crate::packet::graph::ROOT;
use crate::packet::key::{Bits, Pattern, WORDS};
use crate::packet::live::Trying;
use crate::packet::live::sys::Region;
use crate::packet::{Action, Backend, Counters, Error, Result, RuleId};

/// The verifier follows the walk this many times round.
pub const MAX_STEPS: usize = 512;
/// A freed step waits behind many others, as the program may still be reading it.
pub const STEP_SLOTS: usize = 2 * MAX_STEPS;
pub const ROOT_STEP: u32 = 0;
/// A pipe's first rules get a step each, which is quicker than hashing, while steps are plenty.
const OWN_STEPS_PER_PIPE: usize = 4;
const OWN_STEPS_BELOW: usize = 64;

pub const COUNTERS: usize = 1 << 16;
/// Receive queues count in rows of their own, so as not to share cache lines.
const MAX_ROWS: usize = 16;

/// Where an outcome leads, if not to a step.
pub const PASS: u32 = STEP_SLOTS as u32;
pub const DISCARD: u32 = PASS + 1;
const CLAIM: u32 = PASS + 2;

/// The layout of a step.
pub mod step {
    use super::WORDS;

    pub const MASK: usize = 0;
    pub const VALUE: usize = MASK + 8 * WORDS;
    /// Above, a counter; below, where the frame goes.
    pub const OUTCOME: usize = VALUE + 8 * WORDS;
    pub const NEXT: usize = OUTCOME + 8;
    /// Unless 0, the last word of the keys of this step's rules in the hash map.
    pub const GROUP: usize = NEXT + 8;
    pub const LEN: usize = 128;
}

/// The first counters.
#[derive(Clone, Copy)]
pub enum Total {
    Passed,
    Discarded,
    TooLong,
    /// Claimed on a receive queue that was added after the port was opened.
    NoRing,
}

const TOTALS: u32 = Total::NoRing as u32 + 1;

#[derive(Clone, Copy)]
struct Counter {
    index: u32,
    /// What it held when it was taken into use.
    start: Counters,
}

/// The hashed rules of one priority and mask.
struct Group {
    mask: Bits,
    serial: u64,
    rules: usize,
}

struct Step {
    index: u32,
    priority: u8,
    group: Option<Group>,
}

struct Rule {
    counter: Counter,
    step: u32,
    /// Its key, if it is in the hash map.
    key: Option<[u64; WORDS + 1]>,
}

struct Pipe {
    head: u32,
    steps: Vec<Step>,
    miss: u32,
    miss_counter: Counter,
    rules: HashMap<RuleId, Rule>,
}

pub struct Tables {
    pub steps: Map,
    pub hashed: Map,
    pub counters: Map,
    pub rows: usize,
    step_memory: Region,
    counter_memory: Region,
    free_steps: VecDeque<u32>,
    free_counters: VecDeque<u32>,
    groups_made: u64,
    /// By index.
    pipes: HashMap<usize, Pipe>,
}

impl Tables {
    pub fn new(queues: usize) -> io::Result<Self> {
        let rows = queues.next_power_of_two().min(MAX_ROWS);
        let steps = Map::new(MapKind::Array, 4, STEP_SLOTS * step::LEN, 1)?;
        let counters = Map::new(MapKind::Array, 4, 16, rows * COUNTERS)?;
        let mut tables = Self {
            step_memory: Region::of(steps.as_fd(), 0, STEP_SLOTS * step::LEN)?,
            counter_memory: Region::of(counters.as_fd(), 0, rows * COUNTERS * 16)?,
            hashed: Map::new(MapKind::Hash, 8 * (WORDS + 1), 8, COUNTERS)?,
            steps,
            counters,
            rows,
            free_steps: (ROOT_STEP..STEP_SLOTS as u32).collect(),
            free_counters: (TOTALS..COUNTERS as u32).collect(),
            groups_made: 0,
            pipes: HashMap::default(),
        };
        tables.create_pipe(ROOT).map_err(io::Error::other)?;
        Ok(tables)
    }

    pub fn create_pipe(&mut self, pipe: usize) -> Result<()> {
        self.check_room(2)?;
        let miss_counter = self.new_counter();
        let head = self.new_step(&Pattern::default(), 0, 0);
        let miss = self.new_step(&Pattern::default(), self.outcome(miss_counter, &Action::Pass), 0);
        self.field(head, step::NEXT).store(miss.into(), Release);
        let (steps, rules) = Default::default();
        self.pipes.insert(pipe, Pipe { head, steps, miss, miss_counter, rules });
        Ok(())
    }

    pub fn destroy_pipe(&mut self, pipe: usize) {
        let Some(pipe) = self.pipes.remove(&pipe) else { return };
        for key in pipe.rules.values().filter_map(|rule| rule.key) {
            // Nothing can find it again: its group's serial is not reused.
            let _ = self.hashed.remove(&key);
        }
        self.free_steps
            .extend(pipe.steps.iter().map(|step| step.index).chain([pipe.head, pipe.miss]));
        let counters = pipe.rules.values().map(|rule| rule.counter).chain([pipe.miss_counter]);
        self.free_counters.extend(counters.map(|counter| counter.index));
    }

    pub fn set_miss(&mut self, pipe: usize, action: &Action) {
        let Pipe { miss, miss_counter, .. } = self.pipes[&pipe];
        self.field(miss, step::OUTCOME).store(self.outcome(miss_counter, action), Release);
    }

    pub fn add(&mut self, row: &Row) -> Result<()> {
        let steps = &self.pipes[&row.pipe.index].steps;
        let shared = steps.iter().position(|step| {
            step.priority == row.priority
                && step.group.as_ref().is_some_and(|it| it.mask == row.pattern.mask)
        });
        let is_alone = shared.is_none()
            && steps.len() < OWN_STEPS_PER_PIPE
            && self.steps_in_use() < OWN_STEPS_BELOW;
        let serial = shared.and_then(|at| steps[at].group.as_ref()).map(|group| group.serial);
        self.check_room(shared.is_none().into())?;

        let counter = self.new_counter();
        let outcome = self.outcome(counter, &row.action);
        let serial = serial.unwrap_or(if is_alone { 0 } else { self.groups_made + 1 });
        self.groups_made = self.groups_made.max(serial);
        let key = (!is_alone)
            .then(|| std::array::from_fn(|word| *row.pattern.value.0.get(word).unwrap_or(&serial)));
        if let Some(Err(cause)) = key.map(|key| self.hashed.insert(&key, &outcome)) {
            self.free_counters.push_back(counter.index);
            return Err(cause).trying_to("give the rule to the XDP program");
        }
        let at = shared.unwrap_or_else(|| {
            let index = self.new_step(&row.pattern, outcome, serial);
            let group = key.map(|_| Group { mask: row.pattern.mask, serial, rules: 0 });
            self.link(row.pipe.index, Step { index, priority: row.priority, group })
        });
        let pipe = self.pipe(row.pipe.index);
        if let Some(group) = &mut pipe.steps[at].group {
            group.rules += 1;
        }
        pipe.rules.insert(row.id, Rule { counter, step: pipe.steps[at].index, key });
        Ok(())
    }

    pub fn remove(&mut self, row: &Row) -> Result<Counters> {
        let Rule { counter, step, key } = self.pipes[&row.pipe.index].rules[&row.id];
        if let Some(key) = key {
            self.hashed.remove(&key).trying_to("take the rule from the XDP program")?;
        }
        let pipe = self.pipe(row.pipe.index);
        pipe.rules.remove(&row.id);
        let at = pipe.steps.iter().position(|it| it.index == step).expect("a rule has its step");
        match &mut pipe.steps[at].group {
            Some(Group { rules: rules @ 2.., .. }) => *rules -= 1,
            _ => self.unlink(row.pipe.index, at),
        }
        self.free_counters.push_back(counter.index);
        Ok(self.since_start(counter))
    }

    /// Of a rule, or for `None` of the pipe's miss.
    pub fn counters(&self, pipe: usize, rule: Option<RuleId>) -> Counters {
        let pipe = &self.pipes[&pipe];
        self.since_start(rule.map_or(pipe.miss_counter, |rule| pipe.rules[&rule].counter))
    }

    pub fn total(&self, total: Total) -> u64 {
        self.read(total as u32).frames
    }

    fn pipe(&mut self, index: usize) -> &mut Pipe {
        self.pipes.get_mut(&index).expect("the port names only pipes that exist")
    }

    fn steps_in_use(&self) -> usize {
        STEP_SLOTS - self.free_steps.len()
    }

    /// Checks that there is a counter to spare, and this many steps.
    fn check_room(&self, steps: usize) -> Result<()> {
        let reason = if self.free_counters.is_empty() {
            format!("a port has at most {} rules and pipes", COUNTERS - TOTALS as usize)
        } else if self.steps_in_use() + steps > MAX_STEPS {
            format!(
                "a port has at most {MAX_STEPS} steps: two for each pipe, and one for each of its \
                 combinations of priority, fields and prefix lengths"
            )
        } else {
            return Ok(());
        };
        Err(Error::Inexpressible { backend: Backend::Xdp, reason })
    }

    fn field(&self, step: u32, offset: usize) -> &AtomicU64 {
        self.step_memory.u64_at(step as usize * step::LEN + offset)
    }

    fn new_step(&mut self, pattern: &Pattern, outcome: u64, group: u64) -> u32 {
        let index = self.free_steps.pop_front().expect("room was checked");
        for word in 0..WORDS {
            self.field(index, step::MASK + 8 * word).store(pattern.mask.0[word], Relaxed);
            self.field(index, step::VALUE + 8 * word).store(pattern.value.0[word], Relaxed);
        }
        self.field(index, step::OUTCOME).store(outcome, Relaxed);
        self.field(index, step::GROUP).store(group, Relaxed);
        index
    }

    /// Puts a step after those of its priority, and returns its position.
    fn link(&mut self, pipe: usize, new: Step) -> usize {
        let at = self.pipes[&pipe].steps.partition_point(|step| step.priority <= new.priority);
        let (before, after) = self.around(pipe, at);
        self.field(new.index, step::NEXT).store(after.into(), Relaxed);
        self.field(before, step::NEXT).store(new.index.into(), Release);
        self.pipe(pipe).steps.insert(at, new);
        at
    }

    fn unlink(&mut self, pipe: usize, at: usize) {
        let old = self.pipe(pipe).steps.remove(at);
        let (before, after) = self.around(pipe, at);
        self.field(before, step::NEXT).store(after.into(), Release);
        self.free_steps.push_back(old.index);
    }

    /// The steps on either side of the gap before position `at`.
    fn around(&self, pipe: usize, at: usize) -> (u32, u32) {
        let Pipe { head, steps, miss, .. } = &self.pipes[&pipe];
        let index = |step: Option<&Step>, otherwise| step.map_or(otherwise, |step| step.index);
        (index(steps[..at].last(), *head), index(steps.get(at), *miss))
    }

    fn outcome(&self, counter: Counter, action: &Action) -> u64 {
        let target = match action {
            Action::Queue(_) | Action::Rss { .. } => CLAIM,
            Action::Pipe(pipe) => self.pipes[&pipe.index].head,
            Action::Drop => DISCARD,
            Action::Pass => PASS,
        };
        u64::from(counter.index) << 32 | u64::from(target)
    }

    fn new_counter(&mut self) -> Counter {
        let index = self.free_counters.pop_front().expect("room was checked");
        Counter { index, start: self.read(index) }
    }

    fn read(&self, index: u32) -> Counters {
        let sum = |offset: usize| {
            let cell =
                |row| self.counter_memory.u64_at((row * COUNTERS + index as usize) * 16 + offset);
            (0..self.rows).map(|row| cell(row).load(Relaxed)).sum()
        };
        Counters { frames: sum(0), bytes: sum(8) }
    }

    fn since_start(&self, Counter { index, start }: Counter) -> Counters {
        let now = self.read(index);
        Counters { frames: now.frames - start.frames, bytes: now.bytes - start.bytes }
    }
}
