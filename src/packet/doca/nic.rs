//! Keeps the NIC in step with a port's queues, pipes and rules.

use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{slice, thread};

use foldhash::HashMap;

use super::cpu::CpuQueues;
use super::error::inexpressible;
use super::flow::{Adapter, COUNTER_PERIOD, FlowPort};
use super::losses::{Losses, RingState};
use super::pipe::{Fate, Pipe};
use super::rxq::{Geometry, Rxq};
use super::sink::{Sink, Spreads};
use super::table::{FEW_ENTRIES, Table};
use super::translate::{self, NicMatch};
use crate::packet::backend::{Offload, Row};
use crate::packet::gpu_queue::{GpuRing, GpuTarget, SharedTally};
use crate::packet::graph::ROOT;
use crate::packet::{
    Action, Counters, Error, PipeId, PortStats, QueueId, Result, RssFields, RuleId,
};
use crate::sync::lock;

/// Each takes three of the NIC's tables, and a chain of them is destroyed by recursion.
const MAX_PIPES: usize = 256;
/// The size of the NIC's indirection table.
const MAX_RSS_QUEUES: usize = 512;

struct GpuQueue {
    rxq: Arc<Rxq>,
    slots: u64,
    /// `None` once closed.
    tally: Option<SharedTally>,
}

/// The fields drop in the order of NVIDIA's samples: pipes from the root down, the port, queues,
/// and last the library and the device.
pub struct Nic {
    /// Leads every frame to the root table. `None` once stopped.
    root: Option<Arc<Pipe>>,
    tables: HashMap<usize, Table>,
    spreads: Spreads,
    kernel: Sink,
    nowhere: Sink,
    port: Arc<FlowPort>,
    gpu_queues: HashMap<u16, GpuQueue>,
    cpu_queues: Arc<Mutex<CpuQueues>>,
    adapter: Arc<Adapter>,
    geometry: Geometry,
    /// What the kernels of closed queues took.
    taken_by_closed: u64,
    losses: Losses,
    stopped_at: Option<Instant>,
}

/// Whether anything empties the queue. Those on the CPU are emptied even when closed.
fn is_read(gpu_queues: &HashMap<u16, GpuQueue>, id: u16) -> bool {
    gpu_queues.get(&id).is_none_or(|queue| queue.tally.is_some())
}

impl Nic {
    pub fn new(
        adapter: Arc<Adapter>,
        geometry: Geometry,
        cpu_queues: Arc<Mutex<CpuQueues>>,
    ) -> Result<Self> {
        let port = FlowPort::start(&adapter)?;
        let (kernel, nowhere) = (Sink::new(&port, &Fate::Kernel)?, Sink::new(&port, &Fate::Drop)?);
        let table = Table::new(&port, kernel.entrance())?;
        let root = Pipe::root(&port, FEW_ENTRIES)?;
        root.add(&NicMatch::default(), 0, table.entrance())?;
        Ok(Self {
            root: Some(root),
            tables: [(ROOT, table)].into_iter().collect(),
            spreads: Spreads::default(),
            kernel,
            nowhere,
            port,
            gpu_queues: HashMap::default(),
            cpu_queues,
            adapter,
            geometry,
            taken_by_closed: 0,
            losses: Losses::default(),
            stopped_at: None,
        })
    }

    fn table(&mut self, pipe: PipeId) -> Result<&mut Table> {
        self.tables.get_mut(&pipe.index).ok_or(Error::UnknownPipe)
    }

    /// The pipe that carries out `action`.
    fn target(&mut self, action: &Action) -> Result<Arc<Pipe>> {
        let (queues, fields) = match action {
            Action::Pass => return Ok(Arc::clone(self.kernel.entrance())),
            Action::Drop => return Ok(Arc::clone(self.nowhere.entrance())),
            Action::Pipe(pipe) => return Ok(Arc::clone(self.table(*pipe)?.entrance())),
            Action::Queue(queue) => (slice::from_ref(queue), RssFields::default()),
            Action::Rss { queues, fields } => (&queues[..], *fields),
        };
        if queues.len() > MAX_RSS_QUEUES {
            return Err(inexpressible(format!("RSS spreads over at most {MAX_RSS_QUEUES} queues")));
        }
        let rxq = |queue: &QueueId| match self.gpu_queues.get(&queue.index) {
            Some(on_gpu) => Ok(Arc::clone(&on_gpu.rxq)),
            None => lock(&self.cpu_queues).rxq(*queue).ok_or(Error::UnknownQueue),
        };
        let rxqs = queues.iter().map(rxq).collect::<Result<_>>()?;
        self.spreads.entrance(&self.port, rxqs, fields)
    }

    /// Frees the sinks, and then the closed queues, that nothing leads to.
    fn sweep(&mut self) {
        self.spreads.sweep(|id| is_read(&self.gpu_queues, id));
        self.gpu_queues.retain(|_, it| it.tally.is_some() || Arc::strong_count(&it.rxq) > 1);
        lock(&self.cpu_queues).sweep();
    }

    /// A reading after the stop is taken as final, so it must have the last frames and losses.
    fn wait_for_last_counts(&self) {
        if let Some(stop) = self.stopped_at {
            // The first fetch may have begun before the stop.
            thread::sleep((2 * COUNTER_PERIOD).saturating_sub(stop.elapsed()));
        }
    }

    /// Adds the frames that were meant for a queue and that neither the port nor a kernel has had.
    fn add_undelivered(&mut self, stats: &mut PortStats) -> Result<()> {
        self.spreads.read(|id| is_read(&self.gpu_queues, id))?;
        let cpu = lock(&self.cpu_queues).tally()?;
        let mut received = cpu.fed + cpu.waiting + cpu.failed + cpu.abandoned;
        received += self.taken_by_closed;
        let mut rings = Vec::new();
        for (&id, queue) in &self.gpu_queues {
            if let Some(tally) = queue.tally.as_ref().map(|read| read()) {
                received += tally.delivered + tally.overrun;
                rings.push(RingState { id, slots: queue.slots, drains: tally.drains });
            }
        }
        self.losses.update(self.spreads.steered, self.spreads.forsaken, received, rings);
        stats.waiting += cpu.waiting + self.losses.unsettled;
        stats.dropped.failed += cpu.failed;
        stats.dropped.ring_full += self.losses.ring_full;
        stats.dropped.queue_closed += cpu.abandoned + self.losses.queue_closed;
        Ok(())
    }

    fn close_gpu_queue(&mut self, id: u16) {
        if let Err(error) = self.add_undelivered(&mut PortStats::default()) {
            tracing::warn!(%error, "frames left in a closed ring will count as finding it full");
        }
        let Some(queue) = self.gpu_queues.get_mut(&id) else { return };
        if let Some(last) = queue.tally.take().map(|read| read()) {
            self.taken_by_closed += last.delivered + last.overrun;
            self.spreads.forsaken += self.losses.unsettled.min(queue.slots);
        }
    }
}

impl Offload for Nic {
    fn open_queue(&mut self, queue: QueueId) -> Result<()> {
        self.sweep();
        lock(&self.cpu_queues).open(&self.adapter, queue)
    }

    fn open_gpu_queue(
        &mut self,
        queue: QueueId,
        gpu: &GpuTarget,
        tally: &SharedTally,
    ) -> Result<Option<GpuRing>> {
        let (rxq, ring) = super::gpu::open(&self.adapter, queue.index, self.geometry, gpu)?;
        let (slots, tally) = (ring.slots.into(), Some(Arc::clone(tally)));
        self.gpu_queues.insert(queue.index, GpuQueue { rxq, slots, tally });
        Ok(Some(ring))
    }

    fn close_queue(&mut self, queue: QueueId) {
        if self.gpu_queues.contains_key(&queue.index) {
            self.close_gpu_queue(queue.index);
        } else {
            lock(&self.cpu_queues).close(queue);
        }
        self.sweep();
    }

    fn create_pipe(&mut self, pipe: PipeId) -> Result<()> {
        if self.tables.len() == MAX_PIPES {
            return Err(inexpressible(format!("a port has at most {MAX_PIPES} pipes")));
        }
        self.tables.insert(pipe.index, Table::new(&self.port, self.kernel.entrance())?);
        Ok(())
    }

    fn destroy_pipe(&mut self, pipe: PipeId) {
        self.tables.remove(&pipe.index);
        self.sweep();
    }

    fn add_rule(&mut self, row: &Row) -> Result<()> {
        let matches = translate::matches(&row.pattern)?;
        let next = self.target(&row.action)?;
        self.table(row.pipe)?.add(row.id, row.priority, matches, next)
    }

    fn remove_rule(&mut self, row: &Row) -> Result<Option<Counters>> {
        let counters = self.table(row.pipe)?.remove(row.id)?;
        self.sweep();
        Ok(Some(counters))
    }

    fn set_miss(&mut self, pipe: PipeId, action: &Action) -> Result<()> {
        let next = self.target(action)?;
        self.table(pipe)?.set_miss(&next)?;
        self.sweep();
        Ok(())
    }

    fn counters(&mut self, pipe: PipeId, rule: Option<RuleId>) -> Result<Option<Counters>> {
        self.wait_for_last_counts();
        self.table(pipe)?.counters(rule).map(Some)
    }

    fn add_unseen(&mut self, stats: &mut PortStats) -> Result<()> {
        self.wait_for_last_counts();
        self.sweep();
        stats.passed += self.kernel.packets()?;
        stats.discarded += self.nowhere.packets()?;
        self.add_undelivered(stats)
    }

    fn stop(&mut self) {
        self.root = None;
        self.stopped_at = Some(Instant::now());
    }
}
