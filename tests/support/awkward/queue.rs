//! A send queue's bookkeeping: what may start next, and what is reported when.

use std::collections::VecDeque;

use fastrand::Rng;
use wharfage::sys::urma::{urma_cr_status as Status, *};

use super::request::Held;
use crate::support::raw::flags;

pub const OK: Status = Status::URMA_CR_SUCCESS;

struct Slot {
    number: u64,
    request: Held,
    outcome: Option<Status>,
}

#[derive(Clone, Copy)]
pub struct Record {
    number: u64,
    pub user_ctx: u64,
    pub len: u32,
    pub status: Status,
}

impl Slot {
    fn record(&self, status: Status) -> Record {
        Record {
            number: self.number,
            user_ctx: self.request.wr.user_ctx,
            len: self.request.len,
            status,
        }
    }
}

#[derive(Default)]
pub struct Queue {
    /// The requests that have not been reported.
    slots: VecDeque<Slot>,
    records: VecDeque<Record>,
    posted: u64,
    retired: u64,
    /// After a failure, the last request that may still start.
    last_to_start: Option<u64>,
    is_suspended: bool,
    is_drained: bool,
    pub suspends_on_error: bool,
    pub is_stopping: bool,
    pub is_armed: bool,
    /// Whether a record has come since the Jfc was armed.
    pub owes_event: bool,
}

impl Queue {
    /// Slots free up only when a record is polled.
    pub fn occupied(&self) -> u64 {
        self.posted - self.retired
    }

    pub fn is_idle(&self) -> bool {
        self.slots.iter().all(|slot| slot.outcome.is_some())
    }

    pub fn push(&mut self, request: Held) {
        self.posted += 1;
        self.slots.push_back(Slot { number: self.posted, request, outcome: None });
    }

    /// Any one of the requests that may start now.
    pub fn choose(&self, dice: &mut Rng) -> Option<(u64, Held)> {
        let waiting = self.slots.iter().filter(|slot| slot.outcome.is_none());
        let (mut after_ordered, mut after_transfer, mut ready) = (false, false, Vec::new());
        let (mut after_fetch, mut after_message) = (false, false);
        for slot in waiting.filter(|slot| self.last_to_start.is_none_or(|last| slot.number <= last))
        {
            let (order, is_message) = (slot.request.order(), slot.request.uses_a_receive());
            let has = |flag| flags(&slot.request.wr) & flag != 0;
            // A message may have to wait for a receive, which must not hold up what came before.
            if !(order == urma_place_order::URMA_STRONG_ORDER && after_ordered
                || is_message && after_transfer
                || has(wr_flag::FENCE) && after_fetch
                || has(wr_flag::COMPLETION_ORDER) && is_message && after_message)
            {
                ready.push(slot);
            }
            after_ordered |= order != urma_place_order::URMA_NO_ORDER;
            after_transfer |= !is_message;
            after_message |= is_message;
            after_fetch |= slot.request.fetches();
        }
        dice.choice(ready).map(|slot| (slot.number, slot.request.clone()))
    }

    /// Notes an outcome. After a failure, `overrun` more requests may start.
    pub fn finish(&mut self, number: u64, status: Status, overrun: u64) {
        self.slots.iter_mut().find(|slot| slot.number == number).unwrap().outcome = Some(status);
        if status != OK && self.suspends_on_error {
            self.last_to_start = Some(self.last_to_start.unwrap_or(u64::MAX).min(number + overrun));
        }
        self.report_finished();
    }

    pub fn resume(&mut self) {
        (self.is_suspended, self.last_to_start) = (false, None);
        self.report_finished();
    }

    fn report_finished(&mut self) {
        while !self.is_suspended
            && let Some(slot) = self.slots.pop_front_if(|slot| slot.outcome.is_some())
        {
            let status = slot.outcome.unwrap();
            if status != OK || flags(&slot.request.wr) & wr_flag::SIGNALLED != 0 {
                self.report(slot.record(status));
            }
            if status != OK && self.suspends_on_error {
                self.is_suspended = true;
                self.last_to_start.get_or_insert(slot.number);
                self.report_marker(Status::URMA_CR_WR_SUSPEND_DONE);
            }
        }
    }

    /// Reports everything up to the last request that started, and then the marker.
    pub fn finish_stopping(&mut self) {
        while self.slots.iter().any(|slot| slot.outcome.is_some()) {
            let slot = self.slots.pop_front().unwrap();
            self.report(slot.record(Status::URMA_CR_WR_FLUSH_ERR));
        }
        self.report_marker(Status::URMA_CR_WR_FLUSH_ERR_DONE);
    }

    fn report(&mut self, record: Record) {
        self.records.push_back(record);
        self.owes_event |= std::mem::take(&mut self.is_armed);
    }

    fn report_marker(&mut self, status: Status) {
        // A marker's `user_ctx` means nothing; this one looks like a request's.
        let user_ctx = self.slots.front().map_or(1, |slot| slot.request.wr.user_ctx);
        self.report(Record { number: 0, user_ctx, len: 0, status });
    }

    pub fn poll(&mut self) -> Option<Record> {
        let record = self.records.pop_front()?;
        self.retired = self.retired.max(record.number);
        self.is_drained |= record.status == Status::URMA_CR_WR_FLUSH_ERR_DONE;
        Some(record)
    }

    /// A request that never started, once the marker has been polled.
    pub fn flush(&mut self) -> Option<Record> {
        let slot = self.slots.pop_front_if(|_| self.is_drained)?;
        Some(slot.record(Status::URMA_CR_WR_UNHANDLED))
    }
}
