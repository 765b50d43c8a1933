//! A port's pipes and the links between them: no cycles, and no link to a pipe that is gone.

use foldhash::{HashMap, HashSet};

use super::key::Pattern;
use super::table::Table;
use super::wave::{Part, Wave};
use super::{Action, Counters, Error, PipeId, Result, RuleId};

pub(super) const ROOT: usize = 0;

#[derive(Default)]
struct Pipe {
    table: Table,
    /// Handles to this pipe and pipes that lead to it. At 0 it is emptied; its index is not reused.
    holders: usize,
    /// How many actions here lead to each other pipe.
    links: HashMap<usize, usize>,
}

pub(super) struct Graph {
    port: u32,
    pipes: Vec<Pipe>,
    rules_added: u64,
    /// Pipes that have lost their last holder, each before those that it led to.
    pub emptied: Vec<PipeId>,
}

impl Graph {
    pub fn new(port: u32) -> Self {
        // The port itself holds its root.
        let pipes = vec![Pipe { holders: 1, ..Pipe::default() }];
        Self { port, pipes, rules_added: 0, emptied: Vec::new() }
    }

    /// Takes a wave's frames through the pipes, counting them in each.
    #[inline(never)]
    pub fn classify(&mut self, wave: &mut Wave, all: Part) {
        wave.onward.push((ROOT, all));
        while let Some((pipe, part)) = wave.onward.pop() {
            self.pipes[pipe].table.classify(wave, part);
        }
    }

    pub fn hold_root(&mut self) -> PipeId {
        self.hold(ROOT)
    }

    /// The id that [`Self::hold_new`] will give.
    pub fn next_pipe(&self) -> PipeId {
        PipeId { port: self.port, index: self.pipes.len() }
    }

    pub fn hold_new(&mut self) -> PipeId {
        self.pipes.push(Pipe::default());
        self.hold(self.pipes.len() - 1)
    }

    fn hold(&mut self, index: usize) -> PipeId {
        self.pipes[index].holders += 1;
        PipeId { port: self.port, index }
    }

    pub fn release(&mut self, pipe: PipeId) {
        let mut released = vec![pipe.index];
        while let Some(index) = released.pop() {
            let pipe = &mut self.pipes[index];
            pipe.holders -= 1;
            if pipe.holders == 0 {
                released.extend(std::mem::take(pipe).links.into_keys());
                self.emptied.push(PipeId { port: self.port, index });
            }
        }
    }

    pub fn table(&self, pipe: PipeId) -> &Table {
        &self.pipes[pipe.index].table
    }

    pub fn add(
        &mut self,
        pipe: PipeId,
        priority: u8,
        pattern: Pattern,
        action: Action,
    ) -> Result<RuleId> {
        let next = self.checked_link(pipe, &action)?;
        let id = RuleId { port: self.port, serial: self.rules_added + 1 };
        self.pipes[pipe.index].table.insert(id, priority, pattern, action)?;
        self.rules_added += 1;
        self.link(pipe, next);
        Ok(id)
    }

    pub fn remove(&mut self, pipe: PipeId, rule: RuleId) -> Result<Counters> {
        let removed = self.pipes[pipe.index].table.remove(rule).ok_or(Error::UnknownRule(rule))?;
        self.unlink(pipe, removed.action.next_pipe());
        Ok(removed.counters)
    }

    pub fn set_miss(&mut self, pipe: PipeId, action: Action) -> Result<()> {
        let next = self.checked_link(pipe, &action)?;
        self.link(pipe, next);
        let old = std::mem::replace(&mut self.pipes[pipe.index].table.miss.action, action);
        self.unlink(pipe, old.next_pipe());
        Ok(())
    }

    /// The pipe that `action` leads to, if it leads to one and `from` may link to it.
    pub fn checked_link(&self, from: PipeId, action: &Action) -> Result<Option<PipeId>> {
        let Some(to) = action.next_pipe() else { return Ok(None) };
        if to.port != self.port || self.pipes[to.index].holders == 0 {
            return Err(Error::UnknownPipe);
        }
        let (mut unvisited, mut seen) = (vec![to.index], HashSet::default());
        while let Some(index) = unvisited.pop() {
            if index == from.index || index == ROOT {
                return Err(Error::PipeCycle);
            }
            unvisited.extend(self.pipes[index].links.keys().filter(|&&next| seen.insert(next)));
        }
        Ok(Some(to))
    }

    fn link(&mut self, from: PipeId, to: Option<PipeId>) {
        let Some(to) = to else { return };
        let actions = self.pipes[from.index].links.entry(to.index).or_default();
        *actions += 1;
        if *actions == 1 {
            self.hold(to.index);
        }
    }

    fn unlink(&mut self, from: PipeId, to: Option<PipeId>) {
        let Some(to) = to else { return };
        let links = &mut self.pipes[from.index].links;
        match links.get_mut(&to.index) {
            Some(actions @ 2..) => *actions -= 1,
            _ => {
                links.remove(&to.index);
                self.release(to);
            }
        }
    }
}
