//! What the NIC does with a frame.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::c::*;
use crate::flow::{Flow, Port};
use crate::headers;
use crate::ledger::{Id, Sdk};
use crate::matching::*;
use crate::pipe::{Entry, Forward, Pipe};
use crate::rxq::Rxq;

#[path = "../fate.rs"]
mod fate;

pub use fate::Fate;

const MAX_HOPS: usize = 1024;

#[derive(Default)]
pub struct Wire {
    pub counters_lag: bool,
    /// Whether the NIC's clock counts from 0 instead of the Unix epoch.
    pub is_clock_free_running: bool,
    pub fails_next_completion: bool,
    /// Whether new rings in GPU memory get half the slots that were asked for.
    pub halves_rings: bool,
    /// A frame, and each fate that it would have had since it was set.
    pub watched: Option<(Fields, Vec<Fate>)>,
    clock_ns: u64,
}

enum End {
    Queue(Id),
    Other(Fate),
}

fn toeplitz(key: &[u8], input: &[u8]) -> u32 {
    let mut hash = 0;
    for (at, &byte) in input.iter().enumerate().filter(|&(_, &byte)| byte != 0) {
        // The 40 bits of the key that this byte's windows lie in.
        let bits =
            (at..at + 5).fold(0, |bits, at| bits << 8 | u64::from(*key.get(at).unwrap_or(&0)));
        for bit in (0..8).filter(|bit| byte >> bit & 1 == 1) {
            hash ^= (bits >> (bit + 1)) as u32;
        }
    }
    hash
}

/// Only the headers that both `flags` name and the frame has.
fn rss_input(frame: &Fields, flags: u32) -> Vec<u8> {
    let has = |flag, field: usize, kind: u32| flags & flag != 0 && frame[field] == kind.into();
    let address_len = if has(DOCA_FLOW_RSS_IPV4, L3_TYPE, DOCA_FLOW_L3_META_IPV4) {
        4
    } else if has(DOCA_FLOW_RSS_IPV6, L3_TYPE, DOCA_FLOW_L3_META_IPV6) {
        16
    } else {
        0
    };
    let has_ports = has(DOCA_FLOW_RSS_TCP, L4_TYPE, DOCA_FLOW_L4_META_TCP)
        || has(DOCA_FLOW_RSS_UDP, L4_TYPE, DOCA_FLOW_L4_META_UDP);
    let port_len = if has_ports { 2 } else { 0 };
    [(SRC, address_len), (DST, address_len), (SRC_PORT, port_len), (DST_PORT, port_len)]
        .iter()
        .flat_map(|&(field, len)| frame[field].to_be_bytes().into_iter().skip(16 - len))
        .collect()
}

impl Sdk {
    pub fn root_of(&self, port: Id) -> Option<Id> {
        let is_root = |pipe: &Pipe| pipe.config.is_root && pipe.config.port == port;
        self.all::<Pipe>().find(|(_, pipe)| is_root(pipe)).map(|(id, _)| id)
    }

    /// The entry that takes the frame. It is an error if two could.
    fn hit(&self, pipe: &Pipe, frame: &Fields) -> Result<Option<(Id, &Entry)>, &'static str> {
        let entries = pipe.entries.iter().filter_map(|&id| Some((id, self.peek::<Entry>(id)?)));
        let mut hits: Vec<_> =
            entries.filter(|(_, entry)| entry.is_active && entry.pattern.matches(frame)).collect();
        hits.sort_by_key(|(_, entry)| entry.priority);
        match hits[..] {
            [(_, first), (_, second), ..] if first.priority == second.priority => {
                Err("a frame matches two entries of one priority")
            }
            _ => Ok(hits.first().copied()),
        }
    }

    fn route(&self, nic: usize, frame: &Fields, hits: &mut Vec<Id>) -> Result<End, &'static str> {
        let port = self.all::<Port>().find(|(_, port)| port.nic == nic);
        let Some((mut at, port)) = port.and_then(|(id, port)| Some((self.root_of(id)?, port)))
        else {
            return Ok(End::Other(Fate::Kernel));
        };
        let default = match port.default_miss {
            DOCA_FLOW_PORT_DEFAULT_MISS_KERNEL => Forward::Kernel,
            _ => Forward::Drop,
        };
        for _ in 0..MAX_HOPS {
            let pipe = self.peek::<Pipe>(at).ok_or("a frame was sent to a destroyed pipe")?;
            let hit = self.hit(pipe, frame)?;
            hits.extend(hit.map(|(id, _)| id));
            match hit.map(|(_, entry)| &entry.forward).or(pipe.miss.as_ref()).unwrap_or(&default) {
                Forward::Pipe(next) => at = *next,
                Forward::Drop => return Ok(End::Other(Fate::Dropped)),
                Forward::Kernel => return Ok(End::Other(Fate::Kernel)),
                Forward::Rss { queues, flags } => {
                    let (_, flow) = self.all::<Flow>().next().ok_or("Flow is gone")?;
                    let hash = toeplitz(&flow.config.rss_key, &rss_input(frame, *flags));
                    return Ok(End::Queue(queues[hash as usize % queues.len()]));
                }
            }
        }
        Err("the pipes form a loop")
    }

    fn route_or_drop(&mut self, nic: usize, frame: &Fields, hits: &mut Vec<Id>) -> End {
        self.route(nic, frame, hits).unwrap_or_else(|rule| {
            self.violations.push(rule.into());
            End::Other(Fate::Dropped)
        })
    }

    pub fn inject(&mut self, nic: usize, frame: &[u8]) -> Fate {
        let mut hits = Vec::new();
        let end = self.route_or_drop(nic, &headers::parse(frame), &mut hits);
        for hit in hits {
            if let Some(Entry { counted: [packets, bytes], .. }) = self.peek_mut(hit) {
                *packets += 1;
                *bytes += frame.len() as u64;
            }
        }
        let rxq = match end {
            End::Queue(rxq) => rxq,
            End::Other(fate) => return fate,
        };
        let now =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let wire = &mut self.wire;
        wire.clock_ns = (wire.clock_ns + 1).max(if wire.is_clock_free_running { 0 } else { now });
        let (timestamp_ns, fails) =
            (wire.clock_ns, std::mem::take(&mut wire.fails_next_completion));
        let Some(rxq) = self.peek_mut::<Rxq>(rxq) else { return Fate::Dropped };
        let (fate, engine) = (rxq.receive(frame, timestamp_ns, fails), rxq.engine);
        self.notify(engine.unwrap_or(0));
        fate
    }

    /// Notes what would become of the watched frame at this moment.
    pub fn look_at_watched(&mut self) {
        let Some((frame, mut fates)) = self.wire.watched.take() else { return };
        fates.push(match self.route_or_drop(0, &frame, &mut Vec::new()) {
            End::Queue(rxq) => {
                self.peek::<Rxq>(rxq).and_then(|rxq| rxq.id).map_or(Fate::Dropped, Fate::Queue)
            }
            End::Other(fate) => fate,
        });
        fates.dedup();
        self.wire.watched = Some((frame, fates));
    }
}
