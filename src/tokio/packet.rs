//! Receiving frames.

use std::future::poll_fn;
use std::ops::Deref;

use super::aside::Aside;
use super::budget::charge;
use super::watcher::{Need, Watcher};
use crate::packet::{self, Burst, Result};

/// A [`packet::RxQueue`], of an interface or a capture, whose receive is async.
///
/// A full queue makes a capture wait, and with it the port's other queues: keep receiving from each.
#[derive(Debug)]
pub struct RxQueue {
    watcher: Watcher,
    queue: Aside<packet::RxQueue>,
}

impl RxQueue {
    /// Takes over a queue. It panics outside a runtime.
    pub fn new(mut queue: packet::RxQueue) -> Result<Self> {
        Ok(Self { watcher: Watcher::new::<packet::Error>(&mut queue)?, queue: Aside::new(queue) })
    }

    /// Waits for frames, and lends them until the next call. The burst is never empty; `None` is the
    /// end of the source.
    pub async fn recv(&mut self) -> Result<Option<Burst<'_>>> {
        let attempt = |queue: &mut packet::RxQueue| {
            queue.advance().map(|found| found.map_or(Some(false), |any| any.then_some(true)))
        };
        if !poll_fn(|cx| self.watcher.poll(cx, &mut *self.queue, Need::Arrival, attempt)).await? {
            return Ok(None);
        }
        let burst = self.queue.lent();
        charge(burst.bytes());
        Ok(Some(burst))
    }

    /// The blocking queue.
    pub fn into_inner(self) -> packet::RxQueue {
        self.queue.into_inner()
    }
}

impl Deref for RxQueue {
    type Target = packet::RxQueue;

    fn deref(&self) -> &packet::RxQueue {
        &self.queue
    }
}
