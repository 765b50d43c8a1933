//! The basic pipes in which every frame ends. Their counters add up to all that the NIC has seen.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::flow::{COUNTER_PERIOD, FlowPort};
use super::pipe::{EntryId, Fate, Pipe};
use super::rxq::Rxq;
use super::translate::NicMatch;
use crate::packet::key::{TCP, UDP};
use crate::packet::{Result, RssFields};

/// How long a sink outlives its last use, so that its counters can catch up.
const LINGER: Duration = COUNTER_PERIOD.saturating_mul(3);

/// Basic pipes, each the miss of the one before.
pub struct Sink(Vec<(Arc<Pipe>, EntryId)>);

impl Sink {
    pub fn new(port: &Arc<FlowPort>, fate: &Fate) -> Result<Self> {
        Self::chain(port, fate, &[])
    }

    /// Frames try each of `stages`. A last pipe takes the rest.
    fn chain(port: &Arc<FlowPort>, fate: &Fate, stages: &[NicMatch]) -> Result<Self> {
        let mut pipes: Vec<(Arc<Pipe>, _)> = Vec::new();
        for matching in stages.iter().chain([&NicMatch::default()]).rev() {
            pipes.push(Pipe::basic(port, matching, fate, pipes.last().map(|(miss, _)| miss))?);
        }
        pipes.reverse();
        Ok(Self(pipes))
    }

    pub fn entrance(&self) -> &Arc<Pipe> {
        &self.0[0].0
    }

    pub fn packets(&self) -> Result<u64> {
        self.0.iter().map(|(pipe, entry)| Ok(pipe.counters(*entry)?.frames)).sum()
    }
}

/// One RSS action cannot hash both IP versions, or both TCP and UDP. Fragments go by address alone.
fn stages(queues: usize, fields: RssFields) -> Vec<NicMatch> {
    let kinds: &[(u8, u8)] = match fields {
        _ if queues == 1 => &[],
        RssFields::Addresses => &[(4, 0), (6, 0)],
        RssFields::AddressesAndPorts => &[(4, UDP), (6, UDP), (4, TCP), (6, TCP), (4, 0), (6, 0)],
    };
    let stage = |&(ip_version, transport)| NicMatch {
        ip_version,
        transport,
        unfragmented: transport != 0,
        ..NicMatch::default()
    };
    kinds.iter().map(stage).collect()
}

struct Spread {
    sink: Sink,
    queues: Vec<u16>,
    fields: RssFields,
    /// At the last reading.
    packets: u64,
    unused_since: Option<Instant>,
}

/// The sinks that lead to queues. Actions that are equal share one.
#[derive(Default)]
pub struct Spreads {
    spreads: Vec<Spread>,
    /// Frames sent to any queue, as of the last reading.
    pub steered: u64,
    /// Those of them that could only have gone to a queue that nothing reads any more.
    pub forsaken: u64,
}

impl Spreads {
    pub fn entrance(
        &mut self,
        port: &Arc<FlowPort>,
        rxqs: Vec<Arc<Rxq>>,
        fields: RssFields,
    ) -> Result<Arc<Pipe>> {
        let queues: Vec<_> = rxqs.iter().map(|rxq| rxq.id).collect();
        let same = |spread: &&mut Spread| spread.queues == queues && spread.fields == fields;
        if let Some(spread) = self.spreads.iter_mut().find(same) {
            spread.unused_since = None;
            return Ok(Arc::clone(spread.sink.entrance()));
        }
        let sink = Sink::chain(port, &Fate::Queues(rxqs), &stages(queues.len(), fields))?;
        let entrance = Arc::clone(sink.entrance());
        self.spreads.push(Spread { sink, queues, fields, packets: 0, unused_since: None });
        Ok(entrance)
    }

    /// Brings the totals up to date. `is_read` says whether anything still empties a queue.
    pub fn read(&mut self, is_read: impl Fn(u16) -> bool) -> Result<()> {
        (0..self.spreads.len()).try_for_each(|at| self.read_one(at, &is_read))
    }

    fn read_one(&mut self, at: usize, is_read: &impl Fn(u16) -> bool) -> Result<()> {
        let spread = &mut self.spreads[at];
        let more = spread.sink.packets()?.saturating_sub(spread.packets);
        spread.packets += more;
        self.steered += more;
        if !spread.queues.iter().any(|&queue| is_read(queue)) {
            self.forsaken += more;
        }
        Ok(())
    }

    /// Destroys the sinks that nothing has led to for a while.
    pub fn sweep(&mut self, is_read: impl Fn(u16) -> bool) {
        for at in (0..self.spreads.len()).rev() {
            let spread = &mut self.spreads[at];
            if Arc::strong_count(spread.sink.entrance()) == 1
                && spread.unused_since.get_or_insert_with(Instant::now).elapsed() >= LINGER
                && self.read_one(at, &is_read).is_ok()
            {
                self.spreads.swap_remove(at);
            }
        }
    }
}
