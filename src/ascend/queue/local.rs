//! Queues of mbufs on the host.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Acquire;

use super::{LocalQueue, Origin, Queue, QueueOptions};
use crate::ascend::hal::call;
use crate::ascend::mbuf::counting_references;
use crate::ascend::retry::retry;
use crate::ascend::{AnyMbuf, Device, Error, Group, Refused, Result, SharedMbuf};
use crate::sync::Wait;
use crate::sys::ascend::QueuePeekDataType;

impl LocalQueue {
    /// Creates a queue in the group. It needs no device-side process.
    pub fn create(device: &Device, _: &Group, options: &QueueOptions) -> Result<Self> {
        Self::create_as(true, device, options)
    }

    /// Attaches to the queue of another process in the group, waiting for it to be
    /// [granted](Self::grant).
    pub fn attach(device: &Device, _: &Group, id: u32, wait: impl Into<Wait>) -> Result<Self> {
        Self::borrow_as(true, device, id, Some(wait.into()))
    }

    /// Uses a queue that another library in this process has open, and never destroys it.
    pub fn adopt(device: &Device, _: &Group, id: u32) -> Result<Self> {
        Self::borrow_as(true, device, id, None)
    }

    /// Moves an mbuf, or a chain, into the queue, waiting for room. A failure returns it.
    pub fn enqueue<M: AnyMbuf>(
        &mut self,
        mbuf: M,
        wait: impl Into<Wait>,
    ) -> Result<(), Refused<M>> {
        // SAFETY: the mbuf is ours, and is forgotten once the queue has it.
        match retry(wait.into(), |_| unsafe { self.try_push(mbuf.shared()) }) {
            Ok(()) => {
                std::mem::forget(mbuf);
                Ok(())
            }
            Err(error) => Err(Refused::returning(error, mbuf)),
        }
    }

    /// Takes the next mbuf, waiting for one. Its producer may have kept a reference, so writing
    /// takes [`SharedMbuf::into_unique`].
    pub fn dequeue(&mut self, wait: impl Into<Wait>) -> Result<SharedMbuf> {
        retry(wait.into(), |_| self.try_pop())
    }

    /// A reference to the next mbuf, waiting for one. It stays in the queue.
    ///
    /// The HAL does not promise that this is safe while the mbuf is being taken out. So it is
    /// [`Error::Unsupported`] if the queue was created elsewhere, or another process can take items.
    pub fn peek(&mut self, wait: impl Into<Wait>) -> Result<SharedMbuf> {
        let by_reference = QueuePeekDataType::QUEUE_PEEK_DATA_COPY_REF;
        let peek = |device, id, raw: &mut *mut c_void| {
            if !self.common.is_private.load(Acquire) {
                return Err(Error::Unsupported("peeking at a queue that others can take from"));
            }
            // SAFETY: the pointer is to a live value, and nothing takes the mbuf out meanwhile.
            counting_references(|| unsafe {
                call!(halQueuePeekData(device, id, 0, by_reference, raw))
            })
        };
        // SAFETY: the driver makes a new reference, which is the caller's.
        retry(wait.into(), |_| unsafe {
            receive(|raw| self.run_alone(|device, id| peek(device, id, raw)))
        })
    }

    /// Discards the items that it has now, as a consumer.
    pub fn clear(&mut self) -> Result<()> {
        // The HAL does not promise that its reset is safe beside another process's calls.
        match (0..self.len()?.max(1)).try_for_each(|_| self.dequeue(Wait::No).map(drop)) {
            Err(Error::Empty) => Ok(()),
            result => result,
        }
    }
}

impl<K> Queue<K> {
    /// # Safety
    /// The caller must own the mbuf, and forget it if the queue takes it.
    pub(super) unsafe fn try_push(&self, mbuf: &SharedMbuf) -> Result<()> {
        let raw = mbuf.as_raw().cast();
        // SAFETY: the caller vouches for the mbuf.
        self.move_item(|device, id| unsafe { call!(halQueueEnQueue(device, id, raw)) })
    }

    pub(super) fn try_pop(&self) -> Result<SharedMbuf> {
        // SAFETY: a dequeued mbuf is the caller's.
        unsafe {
            receive(|raw| self.move_item(|device, id| call!(halQueueDeQueue(device, id, raw))))
        }
    }

    /// A queue that drops items frees them in such a call.
    fn move_item(&self, call: impl FnOnce(u32, u32) -> Result<()>) -> Result<()> {
        if self.common.keeps_items || matches!(self.origin, Origin::Imported { .. }) {
            return self.run(call);
        }
        self.run(|device, id| counting_references(|| call(device, id)))
    }
}

/// # Safety
/// If `call` succeeds, it must have stored an mbuf that is ours.
unsafe fn receive(call: impl FnOnce(&mut *mut c_void) -> Result<()>) -> Result<SharedMbuf> {
    let mut raw = null_mut();
    call(&mut raw)?;
    // SAFETY: it is ours, and enqueueing it ended its producer's right to write.
    unsafe { SharedMbuf::from_raw(raw.cast()) }
}
