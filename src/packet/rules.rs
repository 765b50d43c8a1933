//! Every change to a port's queues, pipes and rules, made in software and in its back end or in
//! neither.

use foldhash::HashMap;

use super::backend::{NoOffload, Offload, Row};
use super::gpu_queue::{GpuRing, GpuTally, GpuTarget, SharedTally};
use super::key::Pattern;
use super::steering::Steering;
use super::{Action, Counters, Error, PipeId, PortStats, QueueId, Result, RuleId};

pub(super) struct Rules {
    pub steering: Steering,
    offload: Box<dyn Offload>,
    gpu_queues: HashMap<QueueId, SharedTally>,
    closed_gpu_queues: GpuTally,
    pub is_stopped: bool,
}

impl Rules {
    pub fn new(port: u32, offload: Box<dyn Offload>) -> Self {
        Self {
            steering: Steering::new(port),
            offload,
            gpu_queues: HashMap::default(),
            closed_gpu_queues: GpuTally::default(),
            is_stopped: false,
        }
    }

    pub fn open_queue(&mut self) -> Result<QueueId> {
        let id = self.steering.next_queue()?;
        self.offload.open_queue(id)?;
        self.steering.open_queue();
        Ok(id)
    }

    pub fn open_gpu_queue(
        &mut self,
        gpu: &GpuTarget,
        tally: SharedTally,
    ) -> Result<Option<(QueueId, GpuRing)>> {
        let id = self.steering.next_queue()?;
        let Some(ring) = self.offload.open_gpu_queue(id, gpu, &tally)? else { return Ok(None) };
        self.steering.open_queue();
        self.gpu_queues.insert(id, tally);
        Ok(Some((id, ring)))
    }

    pub fn close_queue(&mut self, id: QueueId) {
        if let Some(tally) = self.gpu_queues.remove(&id) {
            let last = tally();
            self.closed_gpu_queues.delivered += last.delivered;
            self.closed_gpu_queues.overrun += last.overrun;
        }
        self.offload.close_queue(id);
        self.steering.staged[id.index()] = None;
    }

    pub fn create_pipe(&mut self) -> Result<PipeId> {
        self.offload.create_pipe(self.steering.graph.next_pipe())?;
        Ok(self.steering.graph.hold_new())
    }

    pub fn release_pipe(&mut self, pipe: PipeId) {
        self.steering.graph.release(pipe);
        self.destroy_unreachable();
    }

    pub fn add(
        &mut self,
        pipe: PipeId,
        priority: u8,
        pattern: Pattern,
        action: Action,
    ) -> Result<RuleId> {
        self.steering.check_queues(&action)?;
        let id = self.steering.graph.add(pipe, priority, pattern, action.clone())?;
        if let Err(refusal) = self.offload.add_rule(&Row { pipe, id, priority, pattern, action }) {
            self.steering.graph.remove(pipe, id)?;
            return Err(refusal);
        }
        Ok(id)
    }

    pub fn remove(&mut self, pipe: PipeId, rule: RuleId) -> Result<Counters> {
        let row = self.steering.graph.table(pipe).row(pipe, rule);
        let offloaded = self.offload.remove_rule(&row.ok_or(Error::UnknownRule(rule))?)?;
        let counted = self.steering.graph.remove(pipe, rule)?;
        self.destroy_unreachable();
        Ok(offloaded.unwrap_or(counted))
    }

    pub fn set_miss(&mut self, pipe: PipeId, action: Action) -> Result<()> {
        self.steering.check_queues(&action)?;
        self.steering.graph.checked_link(pipe, &action)?;
        self.offload.set_miss(pipe, &action)?;
        self.steering.graph.set_miss(pipe, action)?;
        self.destroy_unreachable();
        Ok(())
    }

    fn destroy_unreachable(&mut self) {
        self.steering.graph.emptied.drain(..).for_each(|pipe| self.offload.destroy_pipe(pipe));
    }

    /// Of a rule, or for `None` of the pipe's miss.
    pub fn counters(&mut self, pipe: PipeId, rule: Option<RuleId>) -> Result<Counters> {
        let table = self.steering.graph.table(pipe);
        let counted = match rule {
            Some(rule) => table.counters(rule).ok_or(Error::UnknownRule(rule))?,
            None => table.miss.counters,
        };
        Ok(self.offload.counters(pipe, rule)?.unwrap_or(counted))
    }

    /// All but what became of the frames that reached an `RxQueue`.
    pub fn stats(&mut self) -> Result<PortStats> {
        let mut stats = self.steering.stats;
        self.offload.add_unseen(&mut stats)?;
        for tally in self.gpu_queues.values().map(|read| read()).chain([self.closed_gpu_queues]) {
            stats.delivered += tally.delivered;
            stats.dropped.overrun += tally.overrun;
        }
        Ok(stats)
    }

    pub fn stop(&mut self) {
        if !std::mem::replace(&mut self.is_stopped, true) {
            self.offload.stop();
        }
    }

    /// Frees what the back end holds, without waiting for the port's thread to let go of `self`.
    pub fn close(&mut self) {
        self.offload = Box::new(NoOffload);
    }
}
