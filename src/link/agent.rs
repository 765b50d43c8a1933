//! The one thread per context that acts for its links while the application is elsewhere.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::{Error, Result};
use crate::sync::{Reactor, Spawner, lock};
use crate::urma::Context;

static AGENTS: Mutex<Vec<(Weak<Agent>, usize)>> = Mutex::new(Vec::new());

/// Ends when the context's last link does. Its own tasks must not hold it.
pub(super) struct Agent {
    reactor: Reactor,
    /// Keeps the address in `AGENTS` from being reused.
    _context: Context,
}

impl Agent {
    pub fn of(context: &Context) -> Result<Arc<Self>> {
        let (mut agents, address) = (lock(&AGENTS), context.as_raw().addr());
        agents.retain(|agent| agent.0.strong_count() > 0);
        if let Some(agent) = agents.iter().find(|it| it.1 == address).and_then(|it| it.0.upgrade())
        {
            return Ok(agent);
        }
        let reactor = Reactor::start("wharfage-link").map_err(Error::system("start a thread"))?;
        let agent = Arc::new(Self { reactor, _context: context.clone() });
        agents.push((Arc::downgrade(&agent), address));
        Ok(agent)
    }

    pub fn spawner(&self) -> &Spawner {
        self.reactor.spawner()
    }
}

/// How often the agent looks at requests in flight: soon after progress, seldom without.
#[derive(Default)]
pub(super) struct Pace(Duration);

impl Pace {
    const FASTEST: Duration = Duration::from_micros(50);
    pub const SLOWEST: Duration = Duration::from_millis(20);

    pub fn next(&mut self, progressed: bool) -> Duration {
        self.0 = if progressed {
            Self::FASTEST
        } else {
            (self.0 * 2).clamp(Self::FASTEST, Self::SLOWEST)
        };
        self.0
    }
}

/// A link gives up after this many failed requests with no progress between them.
pub(super) const MAX_RETRIES: u32 = 64;
