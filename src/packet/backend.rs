//! What a back end is to its port: a source of frames, and a follower of the port's rules.

use super::gpu_queue::{GpuRing, GpuTarget, SharedTally};
use super::key::Pattern;
use super::steering::Steering;
use super::{Action, Counters, PipeId, PortStats, QueueId, Result, RuleId};

/// An opened back end.
pub(super) struct Parts {
    /// Is dropped on the port's thread when the port stops or fails.
    pub source: Box<dyn Source>,
    /// Dropped after `source`, with the port's last handle.
    pub offload: Box<dyn Offload>,
    pub interrupt: Option<Interrupt>,
}

/// The data path of a back end, driven by the port's thread or, if it cannot idle, by a consumer.
pub(super) trait Source: Send {
    /// Blocks until there may be frames to feed. Returns `false` at the end of the source.
    fn wait(&mut self) -> Result<bool>;

    /// Whether `wait` can take as long as some other party likes, as on a pipe or a link.
    fn can_idle(&self) -> bool {
        true
    }

    /// Hands `steering` the frames at hand until they run out or it ends the round. Never blocks,
    /// and returns after a bounded number of frames, since the rules are locked meanwhile.
    fn feed(&mut self, steering: &mut Steering) -> Result<()>;

    /// After [`Offload::stop`]: waits briefly for frames that arrived before it and are not yet
    /// fed. Returns `false` when there are no more.
    fn wait_for_rest(&mut self) -> Result<bool> {
        Ok(false)
    }
}

/// Makes a source's `wait` return, from another thread.
pub(super) type Interrupt = Box<dyn Fn() + Send + Sync>;

/// A compiled rule.
#[derive(Clone, Debug)]
pub(super) struct Row {
    pub pipe: PipeId,
    pub id: RuleId,
    pub priority: u8,
    pub pattern: Pattern,
    pub action: Action,
}

/// Keeps a NIC or the kernel in step with a port's queues, pipes and rules. The defaults suit a
/// back end that leaves all steering to the port.
///
/// Calls come one at a time, never during a [`Source::feed`], and only for changes that the port
/// has found valid. One that fails must leave things as they were; the port then does too. The root
/// pipe exists from the start, and a new pipe's miss action is [`Action::Pass`].
pub(super) trait Offload: Send {
    fn open_queue(&mut self, _queue: QueueId) -> Result<()> {
        Ok(())
    }

    /// Opens a queue that the NIC fills in GPU memory; `None` if this back end has no such thing.
    fn open_gpu_queue(
        &mut self,
        _queue: QueueId,
        _gpu: &GpuTarget,
        _tally: &SharedTally,
    ) -> Result<Option<GpuRing>> {
        Ok(None)
    }

    /// Closes a queue of either kind. Actions may still name it: the frames that they send there
    /// count in [`Drops::queue_closed`](super::Drops::queue_closed).
    fn close_queue(&mut self, _queue: QueueId) {}

    fn create_pipe(&mut self, _pipe: PipeId) -> Result<()> {
        Ok(())
    }

    /// Destroys a pipe, with its rules, once nothing leads to it. Never the root.
    fn destroy_pipe(&mut self, _pipe: PipeId) {}

    fn add_rule(&mut self, _row: &Row) -> Result<()> {
        Ok(())
    }

    /// Returns the rule's final counters, if this back end keeps them.
    fn remove_rule(&mut self, _row: &Row) -> Result<Option<Counters>> {
        Ok(None)
    }

    fn set_miss(&mut self, _pipe: PipeId, _action: &Action) -> Result<()> {
        Ok(())
    }

    /// The counters of a rule, or for `None` of the pipe's miss, if this back end keeps them.
    fn counters(&mut self, _pipe: PipeId, _rule: Option<RuleId>) -> Result<Option<Counters>> {
        Ok(None)
    }

    /// Adds to `passed`, `discarded` and `dropped` all the frames, since the port was opened, that
    /// the source did not hand over, and to `waiting` those in its rings. The port works out `frames`.
    fn add_unseen(&mut self, _stats: &mut PortStats) -> Result<()> {
        Ok(())
    }

    /// The port has stopped or failed: leaves all further traffic to the kernel. Called once. The
    /// other calls may still follow, and counters must stay readable.
    fn stop(&mut self) {}
}

/// Of a back end that leaves all steering to the port.
pub(super) struct NoOffload;

impl Offload for NoOffload {}
