//! The handle to a table of rules.

use std::fmt;
use std::sync::Arc;

use super::engine::Engine;
use super::{Action, Counters, Error, Match, PipeId, Port, Result, RuleId};

/// The number of priorities. Priority 0 wins.
pub const PRIORITIES: u8 = 8;

/// A table of rules. A frame takes the action of the best rule that it matches, or else the miss
/// action.
///
/// Rules may change while the port runs. A change applies to the frames steered after the call;
/// frames already in a queue stay there.
pub struct FlowPipe {
    engine: Arc<Engine>,
    id: PipeId,
}

impl FlowPipe {
    /// A handle to the port's one root pipe, which every frame enters. Its rules last as long as
    /// the port.
    pub fn root(port: &Port) -> Self {
        Self {
            id: port.engine.rules().steering.graph.hold_root(),
            engine: Arc::clone(&port.engine),
        }
    }

    /// Creates an empty pipe for [`Action::Pipe`] to lead to. It lasts until this handle is dropped
    /// and no action leads to it.
    ///
    /// # Errors
    ///
    /// If the back end refuses.
    pub fn new(port: &Port) -> Result<Self> {
        Ok(Self { id: port.engine.rules().create_pipe()?, engine: Arc::clone(&port.engine) })
    }

    /// The name of this pipe in actions.
    pub fn id(&self) -> PipeId {
        self.id
    }

    /// Adds a rule with a priority from 0, which wins, to 7.
    ///
    /// # Errors
    ///
    /// If no frame could match; if some frame would match both this rule and another of the same
    /// priority; if the back end cannot express the rule; or if the action is one that
    /// [`set_miss`](Self::set_miss) would refuse.
    pub fn add(&mut self, priority: u8, matching: Match, action: Action) -> Result<RuleId> {
        if priority >= PRIORITIES {
            return Err(Error::InvalidPriority(priority));
        }
        let pattern = matching.pattern()?;
        self.engine.rules().add(self.id, priority, pattern, action)
    }

    /// Removes a rule and returns its final counters.
    ///
    /// # Errors
    ///
    /// If the rule is not in this pipe.
    pub fn remove(&mut self, rule: RuleId) -> Result<Counters> {
        self.engine.rules().remove(self.id, rule)
    }

    /// Sets the action for frames that match no rule. At first it is [`Action::Pass`].
    ///
    /// # Errors
    ///
    /// If the action names a queue or pipe that is gone or is another port's, spreads over no
    /// queues, or leads to the root pipe or back to this one.
    pub fn set_miss(&mut self, action: Action) -> Result<()> {
        self.engine.rules().set_miss(self.id, action)
    }

    /// What a rule has taken, including frames that still wait in a queue.
    ///
    /// # Errors
    ///
    /// If the rule is not in this pipe.
    pub fn counters(&self, rule: RuleId) -> Result<Counters> {
        self.engine.rules().counters(self.id, Some(rule))
    }

    /// What has entered this pipe and matched no rule.
    ///
    /// # Errors
    ///
    /// If the back end cannot read its counters.
    pub fn miss_counters(&self) -> Result<Counters> {
        self.engine.rules().counters(self.id, None)
    }
}

impl Drop for FlowPipe {
    fn drop(&mut self) {
        if !self.engine.is_forked() {
            self.engine.rules().release_pipe(self.id);
        }
    }
}

impl fmt::Debug for FlowPipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FlowPipe").field("id", &self.id).finish()
    }
}
