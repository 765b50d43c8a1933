//! Device memory that was enqueued by address, and so must outlive its item.

use std::collections::VecDeque;
use std::sync::Mutex;

use super::Queue;
use crate::ascend::{DeviceMemory, Result, hal};
use crate::sync::lock;

/// What one handle has lent.
#[derive(Default)]
pub(super) struct Lent {
    /// How many items the handle has surely enqueued.
    enqueued: u64,
    /// Oldest first, each with that count as it was after its own item.
    memory: VecDeque<(u64, DeviceMemory)>,
}

impl Lent {
    pub fn count_item(&mut self) {
        self.enqueued += 1;
    }

    pub fn hold(&mut self, memory: DeviceMemory) {
        self.memory.push_back((self.enqueued, memory));
    }
}

/// Memory that no handle can reclaim, and that may be in use. `None` once the queue has gone.
pub(super) struct Orphans(Mutex<Option<Vec<DeviceMemory>>>);

impl Default for Orphans {
    fn default() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }
}

impl Orphans {
    pub fn hold(&self, memory: impl IntoIterator<Item = DeviceMemory>) {
        if let Some(orphans) = &mut *lock(&self.0) {
            orphans.extend(memory);
        }
    }

    pub fn release(&self) {
        lock(&self.0).take();
    }
}

impl Drop for Orphans {
    fn drop(&mut self) {
        // In a forked child the lock may be held, and dropping memory frees nothing.
        let Ok(Some(memory)) = self.0.get_mut() else { return };
        if !memory.is_empty() && hal::api().is_ok() {
            tracing::error!("leaking device memory that items in a queue may still point to");
            std::mem::forget(std::mem::take(memory));
        }
    }
}

impl<K> Queue<K> {
    /// The memory whose items have left the queue.
    pub(super) fn take_back(&mut self) -> Result<Vec<DeviceMemory>> {
        if self.lent.memory.is_empty() {
            return Ok(Vec::new());
        }
        // An item is gone once this handle's later ones could account for the whole queue.
        let (queued, Lent { enqueued, memory }) = (self.len()? as u64, &mut self.lent);
        let gone = memory.partition_point(|(after, _)| *enqueued - after >= queued);
        Ok(memory.drain(..gone).map(|(_, memory)| memory).collect())
    }

    pub(super) fn hand_over_lent(&mut self) {
        // Even where the item has left the queue, its consumer may still be reading.
        self.common.orphans.hold(self.lent.memory.drain(..).map(|(_, memory)| memory));
    }
}
