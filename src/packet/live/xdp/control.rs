//! Keeps the XDP program in step with its port.

use std::mem;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::net::sockopt;

use super::bpf::Attachment;
use super::tables::{Tables, Total};
use crate::packet::backend::{Offload, Row};
use crate::packet::key::Field;
use crate::packet::live::Trying;
use crate::packet::live::watch::NicLosses;
use crate::packet::{Action, Backend, Counters, Error, PipeId, PortStats, Result, RuleId};

pub struct Control {
    /// `None` once the port has stopped.
    pub attachment: Option<Attachment>,
    /// The interface's name, if the program cannot see its VLAN tags.
    pub hider_of_tags: Option<String>,
    pub tables: Tables,
    /// Empty once the port has stopped, so that another port can have the interface.
    pub sockets: Vec<Arc<OwnedFd>>,
    /// As last read from the sockets.
    pub ring_full: u64,
    pub nic: NicLosses,
}

impl Control {
    fn count_ring_full(&mut self) -> Result<u64> {
        let lost = |socket| {
            let stats = sockopt::xdp_statistics(socket).trying_to("count lost frames")?;
            Ok(stats.rx_dropped + stats.rx_ring_full.unwrap_or(0))
        };
        if !self.sockets.is_empty() {
            self.ring_full = self.sockets.iter().map(lost).sum::<Result<_>>()?;
        }
        Ok(self.ring_full)
    }
}

impl Offload for Control {
    fn create_pipe(&mut self, pipe: PipeId) -> Result<()> {
        self.tables.create_pipe(pipe.index)
    }

    fn destroy_pipe(&mut self, pipe: PipeId) {
        self.tables.destroy_pipe(pipe.index);
    }

    fn add_rule(&mut self, row: &Row) -> Result<()> {
        match &self.hider_of_tags {
            Some(name) if row.pattern.mask.get(Field::HAS_VLAN) != 0 => {
                let reason = format!("{name} hides VLAN tags from XDP: use the socket back end");
                Err(Error::Inexpressible { backend: Backend::Xdp, reason })
            }
            _ => self.tables.add(row),
        }
    }

    fn remove_rule(&mut self, row: &Row) -> Result<Option<Counters>> {
        self.tables.remove(row).map(Some)
    }

    fn set_miss(&mut self, pipe: PipeId, action: &Action) -> Result<()> {
        self.tables.set_miss(pipe.index, action);
        Ok(())
    }

    fn counters(&mut self, pipe: PipeId, rule: Option<RuleId>) -> Result<Option<Counters>> {
        Ok(Some(self.tables.counters(pipe.index, rule)))
    }

    fn add_unseen(&mut self, stats: &mut PortStats) -> Result<()> {
        // The port sees only frames that the program claimed, and cannot give them back.
        let too_late = mem::replace(&mut stats.passed, self.tables.total(Total::Passed));
        stats.dropped.rule_removed += too_late;
        stats.discarded += self.tables.total(Total::Discarded);
        stats.dropped.too_long += self.tables.total(Total::TooLong);
        stats.dropped.ring_full += self.tables.total(Total::NoRing) + self.count_ring_full()?;
        stats.dropped.nic += self.nic.total()?;
        Ok(())
    }

    fn stop(&mut self) {
        self.attachment = None;
        if let Err(error) = self.count_ring_full() {
            tracing::warn!(%error, "the rings' last losses are not counted");
        }
        self.sockets.clear();
        self.nic.stop();
    }
}
