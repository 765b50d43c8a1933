//! The handle to a running receive kernel.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, mem};

use super::error::require;
use super::feeder::Ring;
use super::kernel::{Kernel, Plan};
use super::layout::Report;
use super::nic::NicQueue;
use super::pinned::{LINE, Pinned};
use super::queue::Kind;
use super::supervisor::{Shared, Supervisor};
use super::waiting::DROP_WAIT;
use super::{Error, Feeder, Gpu, Handler, Queue, Result, chunk};
use crate::Wait;

const MAX_QUEUES: usize = 256;
const MAX_BLOCKS_PER_QUEUE: usize = 64;
const MAX_LEASE: Duration = Duration::from_secs(1);
pub(super) const DEFAULT_LEASE: Duration = Duration::from_millis(10);

/// A receiver's running totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters<C> {
    /// Frames that the handler has taken. The other totals cover at least these.
    pub frames: u64,
    /// Their captured bytes.
    pub bytes: u64,
    /// Frames kept from the handler because the NIC may have overwritten them. Only on DOCA.
    pub overruns: u64,
    /// The handler's own.
    pub handler: C,
}

/// How a receiver's kernel runs.
#[derive(Clone, Debug)]
#[must_use]
pub struct ReceiverOptions {
    blocks_per_queue: usize,
    lease: Duration,
}

impl Default for ReceiverOptions {
    fn default() -> Self {
        Self { blocks_per_queue: 4, lease: DEFAULT_LEASE }
    }
}

impl ReceiverOptions {
    /// The thread blocks, 1 to 64, that fetch and handle each queue's frames: 4, or fewer if the
    /// receiver would take over half of the multiprocessors. A DOCA queue always has one.
    pub fn blocks_per_queue(self, blocks_per_queue: usize) -> Self {
        Self { blocks_per_queue, ..self }
    }

    /// How long the kernel runs before it returns and starts again: 10 ms, and at most a second.
    /// Calls that wait for the whole GPU, such as freeing memory, wait up to twice this.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    fn check(&self, queues: usize) -> Result<()> {
        require((1..=MAX_QUEUES).contains(&queues), || {
            format!("a receiver takes 1 to {MAX_QUEUES} queues or feeders, not {queues}")
        })?;
        require((1..=MAX_BLOCKS_PER_QUEUE).contains(&self.blocks_per_queue), || {
            format!("blocks_per_queue must be 1 to {MAX_BLOCKS_PER_QUEUE}")
        })?;
        require(!self.lease.is_zero() && self.lease <= MAX_LEASE, || {
            format!("the lease must be above zero and at most {MAX_LEASE:?}")
        })
    }
}

/// A kernel that stays on the GPU and gives every frame of its queues to a [`Handler`].
///
/// Dropping it stops the kernel and only then frees what that reads. Frames still on their way are
/// lost; [`finish`](Self::finish) loses none.
pub struct Receiver<H> {
    gpu: Gpu,
    shared: Arc<Shared>,
    supervisor: Option<JoinHandle<Option<H>>>,
    pumps: Vec<JoinHandle<()>>,
}

impl<H: Handler> Receiver<H> {
    /// Starts the kernel. This counts as the queues' first receive, so add a capture's rules first.
    pub fn start(
        gpu: &Gpu,
        queues: impl IntoIterator<Item: Into<Queue>>,
        handler: H,
    ) -> Result<Self> {
        Self::start_with(gpu, queues, handler, &ReceiverOptions::default())
    }

    /// [`start`](Self::start), with options.
    pub fn start_with(
        gpu: &Gpu,
        queues: impl IntoIterator<Item: Into<Queue>>,
        handler: H,
        options: &ReceiverOptions,
    ) -> Result<Self> {
        let (mut hosts, mut nics) = (Vec::new(), Vec::new());
        for queue in queues {
            match queue.into().0 {
                Kind::Host(queue) => hosts.push(queue),
                Kind::Nic(nic) => nics.push(*nic),
            }
        }
        require(hosts.is_empty() || nics.is_empty(), || {
            "queues in GPU memory and other queues need a receiver each".into()
        })?;
        let (mut receiver, feeders) = Self::new(gpu, hosts.len(), nics, handler, options)?;
        for (feeder, queue) in feeders.into_iter().zip(hosts) {
            let pump = thread::Builder::new().name("wharfage-feed".into());
            let pump = pump.spawn(|| feeder.pump(queue));
            receiver.pumps.push(pump.map_err(Error::system("start a queue's thread"))?);
        }
        Ok(receiver)
    }

    /// Starts the kernel on frames that the caller sends, from as many threads as it has `feeders`.
    pub fn fed(gpu: &Gpu, feeders: usize, handler: H) -> Result<(Self, Vec<Feeder>)> {
        Self::fed_with(gpu, feeders, handler, &ReceiverOptions::default())
    }

    /// [`fed`](Self::fed), with options.
    pub fn fed_with(
        gpu: &Gpu,
        feeders: usize,
        handler: H,
        options: &ReceiverOptions,
    ) -> Result<(Self, Vec<Feeder>)> {
        Self::new(gpu, feeders, Vec::new(), handler, options)
    }

    fn new(
        gpu: &Gpu,
        feeders: usize,
        nics: Vec<NicQueue>,
        mut handler: H,
        options: &ReceiverOptions,
    ) -> Result<(Self, Vec<Feeder>)> {
        options.check(feeders + nics.len())?;
        nics.iter().try_for_each(|nic| gpu.require_owns(nic.gpu.context()))?;
        let share = gpu.multiprocessors()? as usize / 2 / feeders.max(1);
        let blocks = options.blocks_per_queue.min(share).max(1);
        // `Shared` holds a part of this allocation, and so keeps the rings for the kernel.
        let mut memory = Pinned::new(gpu, LINE + feeders * Ring::bytes(blocks))?;
        let exit = memory.split_off(LINE);
        let rings: Vec<_> = (0..feeders).map(|_| Ring::take_from(&mut memory, blocks)).collect();

        let nic_stations = nics.iter().map(|nic| vec![nic.station()]);
        let plan = Plan {
            queues: rings.iter().map(Ring::stations).chain(nic_stations).collect(),
            chunk_capacity: nics
                .iter()
                .map(NicQueue::chunk_capacity)
                .max()
                .unwrap_or(chunk::CAPACITY),
            is_doca: !nics.is_empty(),
            stop: exit.clone(),
            lease: options.lease,
        };
        let kernel = Kernel::new(gpu, &mut handler, plan)?;
        let reports = rings.iter().flat_map(|ring| &ring.reports);
        let reports = reports.chain(nics.iter().map(|nic| &nic.report)).cloned().collect();
        let shared = Arc::new(Shared::new(&kernel, reports, feeders, exit));
        let supervisor = Some(Supervisor::spawn(gpu, &shared, (kernel, handler), nics)?);
        let feeders = rings.into_iter().map(|ring| Feeder::new(&shared, ring)).collect();
        let (gpu, pumps) = (gpu.clone(), Vec::new());
        Ok((Self { gpu, shared, supervisor, pumps }, feeders))
    }

    /// The totals so far. It reads the host's memory, and does not disturb the kernel.
    pub fn counters(&self) -> Counters<H::Counts> {
        Report::total(&self.shared.reports)
    }

    /// Sleeps until every queue has ended, all frames are handled and the kernel has gone.
    ///
    /// # Errors
    ///
    /// [`Error::TimedOut`], after which it may be called again. Else the failure of the kernel or of
    /// a queue; all frames before a queue's fault have been handled.
    pub fn wait(&self, wait: impl Into<Wait>) -> Result<()> {
        self.shared.end.wait(wait.into()).unwrap_or(Err(Error::TimedOut))
    }

    /// Ends this receiver's queues, though their ports go on. Frames that it has taken are still
    /// handled. Feeders end only by being dropped.
    pub fn stop(&self) {
        self.shared.is_stopping.store(true, Ordering::Relaxed);
    }

    /// [`wait`](Self::wait)s, and returns the final totals and the handler with its memory.
    pub fn finish(mut self, wait: impl Into<Wait>) -> Result<(Counters<H::Counts>, H)> {
        self.wait(wait)?;
        let handler = self.supervisor.take().and_then(|thread| thread.join().ok()?);
        Ok((self.counters(), handler.ok_or(Error::Stopped)?))
    }
}

impl<H> Drop for Receiver<H> {
    fn drop(&mut self) {
        let (supervisor, pumps) = (self.supervisor.take(), mem::take(&mut self.pumps));
        if self.gpu.is_forked() {
            return mem::forget((supervisor, pumps));
        }
        self.shared.end_kernel();
        if self.shared.end.wait(DROP_WAIT.into()).is_none() {
            tracing::error!("a handler has not returned; its memory is kept until it does");
            return self.shared.finish(&Err(Error::Stopped));
        }
        supervisor.map(JoinHandle::join);
        pumps.into_iter().for_each(|pump| drop(pump.join()));
    }
}

impl<H> fmt::Debug for Receiver<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let frames = Report::total_frames(&self.shared.reports);
        f.debug_struct("Receiver").field("frames", &frames).finish()
    }
}
