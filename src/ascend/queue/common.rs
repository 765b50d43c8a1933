//! What this process's handles of one queue have in common, and how their calls take turns.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use super::lent::Orphans;
use super::{Queue, interpret};
use crate::ascend::hal::{self, call};
use crate::ascend::mbuf::counting_references;
use crate::ascend::{Error, Result};
use crate::sync::lock;
use crate::sys::ascend::QueueAttr;

/// The live queues that were created here, by the ids of the device and the queue.
static CREATED: Mutex<BTreeMap<(u32, u32), Arc<Common>>> = Mutex::new(BTreeMap::new());

/// The default is for a queue that was created elsewhere, whose options the driver does not tell.
#[derive(Default)]
pub(super) struct Common {
    /// Whether it is known to overwrite.
    pub overwrites: bool,
    /// Whether it is known to drop nothing, for room or for age.
    pub keeps_items: bool,
    /// Whether only this process can take items out.
    pub is_private: AtomicBool,
    pub orphans: Orphans,
    /// The driver reuses ids, so its word alone would not do.
    destroyed: AtomicBool,
    /// Held exclusively for the calls that the driver does not promise to be safe beside others.
    calls: RwLock<()>,
}

impl Common {
    pub fn register(device: u32, id: u32, attributes: &QueueAttr) -> Arc<Self> {
        let common = Arc::new(Self {
            overwrites: attributes.overWriteFlag,
            keeps_items: !attributes.overWriteFlag && !attributes.flowCtrlFlag,
            is_private: true.into(),
            ..Self::default()
        });
        lock(&CREATED).insert((device, id), common.clone());
        common
    }

    pub fn find(device: u32, id: u32) -> Arc<Self> {
        lock(&CREATED).get(&(device, id)).cloned().unwrap_or_default()
    }
}

impl<K> Queue<K> {
    /// Makes a call with the ids of the device and the queue, which is not destroyed meanwhile.
    #[inline]
    pub(super) fn run<T>(&self, call: impl FnOnce(u32, u32) -> Result<T>) -> Result<T> {
        hal::api()?;
        let _beside_others = self.common.calls.read().unwrap_or_else(PoisonError::into_inner);
        self.run_locked(call)
    }

    /// Like [`run`](Self::run), while this process makes no other call on the queue.
    pub(super) fn run_alone<T>(&self, call: impl FnOnce(u32, u32) -> Result<T>) -> Result<T> {
        hal::api()?;
        let _alone = self.common.calls.write().unwrap_or_else(PoisonError::into_inner);
        self.run_locked(call)
    }

    #[inline]
    fn run_locked<T>(&self, call: impl FnOnce(u32, u32) -> Result<T>) -> Result<T> {
        if self.common.destroyed.load(Acquire) {
            return Err(Error::Closed);
        }
        call(self.device.id(), self.id).map_err(interpret)
    }

    pub(super) fn destroy(&self) -> Result<()> {
        self.common.destroyed.store(true, Release);
        let _alone = self.common.calls.write().unwrap_or_else(PoisonError::into_inner);
        lock(&CREATED).remove(&(self.device.id(), self.id));
        // SAFETY: the queue is ours, and this process has no call on it under way.
        let destroy = || unsafe { call!(halQueueDestroy(self.device.id(), self.id)) };
        if self.id < super::FIRST_LOCAL_ID { destroy() } else { counting_references(destroy) }?;
        self.common.orphans.release();
        Ok(())
    }
}
