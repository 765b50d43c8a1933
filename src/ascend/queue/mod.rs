//! The HAL's queues: what all kinds share, from creation to destruction.

mod between;
mod common;
mod lent;
mod local;
mod on_device;
mod options;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use between::Share;
use common::Common;
use lent::Lent;
pub use options::QueueOptions;

use super::hal::{self, c_pid, call, log_leak, tolerate};
use super::retry::{milliseconds, not_yet, retry, until};
use super::{Device, Error, Result};
use crate::sync::Wait;
use crate::sys::ascend::{self as sys, QUEUE_QUERY_ITEM, drvError_t};

/// The kinds of [`Queue`].
pub mod kind {
    /// Of a [`DeviceQueue`](super::DeviceQueue).
    #[derive(Debug)]
    pub enum OnDevice {}
    /// Of a [`LocalQueue`](super::LocalQueue).
    #[derive(Debug)]
    pub enum Local {}
    /// Of an [`ExportedQueue`](super::ExportedQueue).
    #[derive(Debug)]
    pub enum Exported {}
    /// Of an [`ImportedQueue`](super::ImportedQueue).
    #[derive(Debug)]
    pub enum Imported {}

    /// The kinds that can have more than one handle.
    pub trait Shareable {}
    impl Shareable for OnDevice {}
    impl Shareable for Local {}
}

/// A queue on an NPU, whose items are copied in and out. A device-side process must be running.
pub type DeviceQueue = Queue<kind::OnDevice>;
/// A queue on the host, which passes mbufs between the processes of a group without copying.
pub type LocalQueue = Queue<kind::Local>;
/// The receiving end of a queue of mbufs between devices, over UB.
pub type ExportedQueue = Queue<kind::Exported>;
/// The sending end of a queue of mbufs between devices, over UB.
pub type ImportedQueue = Queue<kind::Imported>;

/// What another process may do with a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Be a producer.
    Enqueue,
    /// Be a consumer.
    Dequeue,
    /// Both.
    Both,
    /// Both, and also clear it and grant it to others.
    Manage,
}

/// Local queues have ids from here on, and queues on a device those below.
const FIRST_LOCAL_ID: u32 = 4096;

/// A queue of the HAL, with the calls that its kind supports. A wait that runs out gives
/// [`Error::TimedOut`], or for [`Wait::No`] [`Error::Full`] or [`Error::Empty`].
///
/// The handle that created a queue destroys it when dropped, with the items in it. Other handles
/// then get [`Error::Closed`]. It first lets their calls end: a second, if one waits in the driver.
pub struct Queue<K> {
    id: u32,
    name: String,
    origin: Origin,
    lent: Lent,
    common: Arc<Common>,
    device: Device,
    kind: PhantomData<K>,
}

/// What a handle has to undo.
enum Origin {
    Borrowed,
    Created,
    Exported { share: Share, attached: bool },
    Imported { share: Share, subscribed: bool },
}

/// Gives the outcomes that callers act on their own variants.
fn interpret(error: Error) -> Error {
    match error {
        _ if error.is(&[drvError_t::DRV_ERROR_QUEUE_FULL]) => Error::Full,
        _ if error.is(&[drvError_t::DRV_ERROR_QUEUE_EMPTY]) => Error::Empty,
        _ if error.is(&[drvError_t::DRV_ERROR_NOT_EXIST]) => Error::Closed,
        _ => error,
    }
}

/// Repeated for each queue, since closing a device undoes it and CANN may have done that.
fn prepare(device: &Device, local: bool) -> Result<()> {
    let repeated = [drvError_t::DRV_ERROR_REPEATED_INIT];
    if local {
        let mut unused = sys::QueueSetWorkMode::default();
        let mut input = sys::QueueSetInputPara {
            inBuff: (&raw mut unused).cast(),
            inLen: size_of_val(&unused) as u32,
        };
        let enable = sys::QueueSetCmdType::QUEUE_ENABLE_LOCAL_QUEUE;
        // SAFETY: the pointers are to live values.
        tolerate(unsafe { call!(halQueueSet(device.id(), enable, &mut input)) }, &repeated)?;
    }
    // SAFETY: it takes no pointer.
    tolerate(unsafe { call!(halQueueInit(device.id())) }, &repeated)
}

impl<K> Queue<K> {
    fn new(device: &Device, id: u32, name: String, origin: Origin) -> Self {
        let (lent, common) = Default::default();
        let device = device.clone();
        Self { id, name, origin, lent, common, device, kind: PhantomData }
    }

    fn create_as(local: bool, device: &Device, options: &QueueOptions) -> Result<Self> {
        let deploy_type = if local { sys::LOCAL_QUEUE_DEPLOY } else { sys::CLIENT_QUEUE_DEPLOY };
        let attributes = options.attributes(deploy_type)?;
        prepare(device, local)?;
        let mut id = 0;
        // SAFETY: the pointers are to live values.
        unsafe { call!(halQueueCreate(device.id(), &attributes, &mut id)) }?;
        let mut queue = Self::new(device, id, options.name().into(), Origin::Created);
        queue.common = Common::register(device.id(), id, &attributes);
        if local && id < FIRST_LOCAL_ID {
            return Err(Error::Unsupported("this driver has no local queues"));
        }
        Ok(queue)
    }

    /// With a wait, attaches as well.
    fn borrow_as(local: bool, device: &Device, id: u32, wait: Option<Wait>) -> Result<Self> {
        if local != (id >= FIRST_LOCAL_ID) {
            return Err(Error::Invalid(
                "that id is of the other kind: local queues have ids from 4096, others below",
            ));
        }
        prepare(device, local)?;
        let mut queue = Self::new(device, id, format!("npu{}:{id}", device.id()), Origin::Borrowed);
        queue.common = Common::find(device.id(), id);
        match wait {
            Some(wait) => until(wait, |wait| queue.try_attach(wait))?,
            None => _ = queue.len()?,
        }
        Ok(queue)
    }

    fn try_attach(&self, wait: Wait) -> Result<()> {
        let later = [drvError_t::DRV_ERROR_WAIT_TIMEOUT, drvError_t::DRV_ERROR_RESUME];
        // SAFETY: it takes no pointer.
        self.run(|device, id| unsafe { call!(halQueueAttach(device, id, milliseconds(wait))) })
            .map_err(not_yet(&later))
    }

    /// What the HAL's functions take, and what another process attaches with.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The name that it was created with, or for another's queue `npuDEVICE:ID`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its NPU.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// How many items are in it.
    pub fn len(&self) -> Result<usize> {
        let mut info = sys::QueueInfo::default();
        // SAFETY: the pointer is to a live value.
        self.run(|device, id| unsafe { call!(halQueueQueryInfo(device, id, &mut info)) })?;
        Ok(info.size.max(0) as usize)
    }

    /// Whether it holds no item.
    pub fn is_empty(&self) -> Result<bool> {
        self.len().map(|len| len == 0)
    }

    /// How many items it has dropped, for their age or to make room.
    pub fn dropped(&self) -> Result<u64> {
        let counts: sys::QUEUE_DROP_PKT_STAT =
            self.status(QUEUE_QUERY_ITEM::QUERY_QUEUE_DROP_STAT)?;
        Ok(counts.enqueDropCnt + counts.dequeDropCnt)
    }

    /// Waits until it is not full, unless it was created here to overwrite. Another producer may
    /// then take the room.
    pub fn wait_for_room(&self, wait: impl Into<Wait>) -> Result<()> {
        retry(wait.into(), |_| {
            let state: u32 = self.status(QUEUE_QUERY_ITEM::QUERY_QUEUE_STATUS)?;
            let is_full = state == sys::QUEUE_STATUS::QUEUE_FULL.0 && !self.common.overwrites;
            if is_full { Err(Error::Full) } else { Ok(()) }
        })
    }

    /// `T` is the item's type, which is made of integers.
    fn status<T: Default>(&self, item: QUEUE_QUERY_ITEM) -> Result<T> {
        let (mut value, len) = (T::default(), size_of::<T>() as u32);
        // SAFETY: the pointer is to `len` bytes, for which any value is valid.
        self.run(|device, id| unsafe {
            call!(halQueueGetStatus(device, id, item, len, (&raw mut value).cast()))
        })?;
        Ok(value)
    }

    /// Like dropping it, but reports a failure.
    pub fn close(mut self) -> Result<()> {
        self.shut_down()
    }

    /// Goes on past a failed step, and reports the first.
    fn shut_down(&mut self) -> Result<()> {
        hal::api()?;
        let result = match std::mem::replace(&mut self.origin, Origin::Borrowed) {
            Origin::Borrowed => Ok(()),
            Origin::Created => self.destroy(),
            Origin::Exported { share, .. } => self.unexport(share).and(self.destroy()),
            Origin::Imported { share, subscribed } => self.unimport(share, subscribed),
        };
        self.hand_over_lent();
        result
    }
}

impl<K: kind::Shareable> Queue<K> {
    /// Another handle, as for another thread. Dropping it leaves the queue.
    pub fn share(&self) -> Self {
        let mut other = Self::new(&self.device, self.id, self.name.clone(), Origin::Borrowed);
        other.common = self.common.clone();
        other
    }

    /// Lets another process attach. For a local queue it must be [in the group](super::Group::grant).
    pub fn grant(&self, pid: u32, access: Access) -> Result<()> {
        let (pid, mut rights) = (c_pid(pid)?, sys::QueueShareAttr::default());
        rights.set_read((access != Access::Enqueue).into());
        rights.set_write((access != Access::Dequeue).into());
        rights.set_manage((access == Access::Manage).into());
        self.run(|device, id| {
            if access != Access::Enqueue || !self.common.keeps_items {
                self.common.is_private.store(false, Release);
            }
            // SAFETY: it takes no pointer.
            unsafe { call!(halQueueGrant(device, id as i32, pid, rights)) }
        })
    }
}

impl<K> Drop for Queue<K> {
    fn drop(&mut self) {
        log_leak("a queue, or items in it", self.shut_down());
    }
}

impl<K> fmt::Debug for Queue<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Queue");
        fields.field("device", &self.device.id()).field("id", &self.id).field("name", &self.name);
        fields.finish()
    }
}
