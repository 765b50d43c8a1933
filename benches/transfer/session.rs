//! The two sides' connection, for all that is not timed.

use std::time::Duration;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use wharfage::urma::Context;
use wharfage::{QueChan, Wait};

use crate::Result;

/// How long either side waits for the other before it gives up.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Session {
    pub context: Context,
    /// Whether this side chooses the jobs and takes the time.
    pub leads: bool,
    name: String,
    pairs: u32,
    incoming: QueChan,
    outgoing: QueChan,
}

/// A queue in each direction. The follower listens under `name` itself.
fn pair(context: &Context, name: &str, leads: bool, wait: Wait) -> Result<(QueChan, QueChan)> {
    let back = format!("{name}.back");
    let (ours, theirs) = if leads { (&*back, name) } else { (name, &*back) };
    Ok((QueChan::listen(context, ours)?, QueChan::attach(context, theirs, wait)?))
}

impl Session {
    pub fn open(context: Context, name: &str, leads: bool) -> Result<Self> {
        let (incoming, outgoing) = pair(&context, name, leads, PATIENCE.into())?;
        // Only this thread: the library's own have started, and stay free to move.
        let allowed = sched_getaffinity(None)?;
        let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        if let (Some(first), Some(second)) = (cores.next(), cores.next()) {
            let mut own = CpuSet::new();
            own.set(if leads { second } else { first });
            sched_setaffinity(None, &own)?;
        }
        Ok(Self { context, leads, name: name.into(), pairs: 0, incoming, outgoing })
    }

    /// A fresh incoming and outgoing queue.
    pub fn queues(&mut self) -> Result<(QueChan, QueChan)> {
        self.pairs += 1;
        pair(&self.context, &format!("{}.{}", self.name, self.pairs), self.leads, PATIENCE.into())
    }

    pub fn tell(&mut self, bytes: &[u8]) -> Result {
        Ok(self.outgoing.push_timeout(bytes, PATIENCE)?)
    }

    pub fn hear_or_end(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(self.incoming.dequeue_timeout(PATIENCE)?.map(|item| item.to_vec()))
    }

    pub fn hear(&mut self) -> Result<Vec<u8>> {
        Ok(self.hear_or_end()?.ok_or("the peer has left")?)
    }

    pub fn swap(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        self.tell(bytes)?;
        self.hear()
    }
}
