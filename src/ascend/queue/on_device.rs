//! Queues on an NPU, whose items are copied across the link.

use std::io;
use std::mem::offset_of;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::ptr::null_mut;

use super::{DeviceQueue, QueueOptions};
use crate::ascend::error::within;
use crate::ascend::hal::{self, Code, call};
use crate::ascend::retry::{milliseconds, retry};
use crate::ascend::{Device, DeviceMemory, Error, Refused, Result};
use crate::sync::Wait;
use crate::sys::ascend::{buff_iovec, drvError_t, iovec_info};

const LONGEST_CONTEXT: usize = 256;
const NEEDS_PROCESS: &str = "a queue on an NPU needs a device-side process that is already running";

/// A `buff_iovec` with its trailing entries, in words.
struct Vector(Vec<u64>);

const _: () = assert!(offset_of!(buff_iovec, ptr) == 24 && size_of::<iovec_info>() == 16);

impl Vector {
    /// Takes addresses and lengths, and leaves out the empty entries that the driver refuses.
    fn new(context: *mut [u8], parts: impl Iterator<Item = (u64, usize)>) -> Result<Self> {
        within("the length of the context", context.len(), 0, LONGEST_CONTEXT)?;
        let mut words = Vec::with_capacity(3 + 2 * parts.size_hint().0);
        words.resize(3, 0);
        words.extend(parts.filter(|&(_, len)| len > 0).flat_map(|(at, len)| [at, len as u64]));
        let count = (words.len() - 3) / 2;
        if count == 0 {
            return Err(Error::Unsupported("a queue on an NPU takes no empty item"));
        }
        within("the number of parts", count, 1, u32::MAX as usize - 1)?;
        let header = buff_iovec {
            context_base: if context.is_empty() { null_mut() } else { context.cast() },
            context_len: context.len() as u64,
            count: count as u32,
            ..Default::default()
        };
        // SAFETY: the first three words have the header's size and alignment. They are not read
        // as words again.
        unsafe { words.as_mut_ptr().cast::<buff_iovec>().write(header) };
        Ok(Self(words))
    }

    fn as_raw(&mut self) -> *mut buff_iovec {
        self.0.as_mut_ptr().cast()
    }
}

impl DeviceQueue {
    /// Creates a queue on the NPU.
    pub fn create(device: &Device, options: &QueueOptions) -> Result<Self> {
        Self::create_as(false, device, options).map_err(|error| error.hint(NEEDS_PROCESS))
    }

    /// Attaches to another process's queue, waiting for it to be [granted](Self::grant).
    pub fn attach(device: &Device, id: u32, wait: impl Into<Wait>) -> Result<Self> {
        Self::borrow_as(false, device, id, Some(wait.into()))
    }

    /// Uses a queue that another library in this process has open, and never destroys it.
    pub fn adopt(device: &Device, id: u32) -> Result<Self> {
        Self::borrow_as(false, device, id, None)
    }

    /// Copies an item of at least one byte into the queue, waiting for room.
    pub fn enqueue(&mut self, item: &[u8], wait: impl Into<Wait>) -> Result<()> {
        self.enqueue_vectored(&[item], &[], wait)
    }

    /// Copies `parts` into the queue as one item. Up to 256 bytes of `context` become the private
    /// area of its mbuf.
    pub fn enqueue_vectored(
        &mut self,
        parts: &[&[u8]],
        context: &[u8],
        wait: impl Into<Wait>,
    ) -> Result<()> {
        let parts = parts.iter().map(|part| (part.as_ptr() as u64, part.len()));
        let vector = Vector::new((&raw const *context).cast_mut(), parts)?;
        // SAFETY: these are host addresses, borrowed for the call, so they are only copied from.
        unsafe { self.put(vector, wait.into()) }
    }

    /// Enqueues the address of `memory`, copying nothing. The queue holds the memory until you
    /// [reclaim](Self::reclaim) it, or until the queue is destroyed.
    pub fn enqueue_by_address(
        &mut self,
        memory: DeviceMemory,
        wait: impl Into<Wait>,
    ) -> Result<(), Refused<DeviceMemory>> {
        if memory.device().id() != self.device.id() {
            return Err(Refused::returning(Error::Invalid("that is another NPU's memory"), memory));
        }
        let whole = [(memory.address(), memory.size())].into_iter();
        // SAFETY: the memory is held below, unless the item surely was not enqueued.
        match Vector::new(&mut [], whole).and_then(|it| unsafe { self.put(it, wait.into()) }) {
            Err(error) if error.is_refusal() => Err(Refused::returning(error, memory)),
            // The item may yet arrive, so the queue's length says nothing of it.
            Err(error) => {
                self.common.orphans.hold([memory]);
                Err(Refused::keeping(error))
            }
            Ok(()) => {
                self.lent.hold(memory);
                Ok(())
            }
        }
    }

    /// Gives back the memory whose items have left the queue, oldest first. The consumer may still
    /// be reading the last that it took: reuse or drop that only when it has said that it is done.
    pub fn reclaim(&mut self) -> Result<Vec<DeviceMemory>> {
        self.take_back()
    }

    /// # Safety
    /// The vector's ranges must be readable for as long as the driver uses them.
    unsafe fn put(&mut self, mut vector: Vector, wait: Wait) -> Result<()> {
        retry(wait, |wait| {
            // SAFETY: the caller vouches for the ranges.
            self.run(|device, id| unsafe {
                call!(halQueueEnQueueBuff(device, id, vector.as_raw(), milliseconds(wait)))
            })
        })?;
        self.lent.count_item();
        Ok(())
    }

    /// Discards its items.
    pub fn clear(&mut self) -> Result<()> {
        retry(Wait::No, |_| {
            let _turn = self.take_turn()?;
            // SAFETY: it takes no pointer.
            self.run_alone(|device, id| unsafe { call!(halQueueReset(device, id)) })
        })
    }

    /// The length of the next item, waiting for one.
    pub fn peek_len(&mut self, wait: impl Into<Wait>) -> Result<usize> {
        retry(wait.into(), |wait| self.try_peek(wait))
    }

    fn try_peek(&self, wait: Wait) -> Result<usize> {
        let mut len = 0;
        // SAFETY: the pointer is to a live value.
        self.run(|device, id| unsafe {
            call!(halQueuePeek(device, id, &mut len, milliseconds(wait)))
        })?;
        Ok(len as usize)
    }

    /// Takes the next item, waiting for one.
    pub fn dequeue(&mut self, wait: impl Into<Wait>) -> Result<Vec<u8>> {
        let mut item = Vec::new();
        self.dequeue_with_context(&mut item, &mut [], wait).map(|()| item)
    }

    /// Replaces the contents of `item` with the next item, and fills `context`, of up to 256 bytes,
    /// from its private area.
    pub fn dequeue_with_context(
        &mut self,
        item: &mut Vec<u8>,
        context: &mut [u8],
        wait: impl Into<Wait>,
    ) -> Result<()> {
        let make_room = |len: usize| {
            let more = len.saturating_sub(item.len());
            item.try_reserve(more).map_err(|error| Error::system("hold the next item", error))?;
            item.resize(len, 0);
            Ok(item.as_mut_ptr() as u64)
        };
        // SAFETY: the vector has been given that length, and is borrowed for the call.
        unsafe { self.take(context, wait.into(), make_room) }.map(drop)
    }

    /// Copies the next item to the start of `buffer`, and returns its length. One that does not fit
    /// stays in the queue.
    pub fn dequeue_into(&mut self, buffer: &mut [u8], wait: impl Into<Wait>) -> Result<usize> {
        let place = fitting(buffer.as_mut_ptr() as u64, buffer.len());
        // SAFETY: the length is checked, and the buffer is borrowed exclusively.
        unsafe { self.take(&mut [], wait.into(), place) }
    }

    /// Like [`dequeue_into`](Self::dequeue_into), for memory on the NPU.
    pub fn dequeue_to_device(
        &mut self,
        memory: &mut DeviceMemory,
        wait: impl Into<Wait>,
    ) -> Result<usize> {
        // SAFETY: the length is checked, and the memory is borrowed exclusively.
        unsafe { self.take(&mut [], wait.into(), fitting(memory.address(), memory.size())) }
    }

    /// # Safety
    /// `place` must return the address of as many writable bytes as it is asked for.
    unsafe fn take(
        &mut self,
        context: &mut [u8],
        wait: Wait,
        mut place: impl FnMut(usize) -> Result<u64>,
    ) -> Result<usize> {
        within("the length of the context", context.len(), 0, LONGEST_CONTEXT)?;
        let mut take_ready = || {
            let _turn = self.take_turn()?;
            let mut len = self.try_peek(Wait::No)?;
            // A queue that drops items can replace the one that was peeked. That first look has
            // cleared away those that were too old already.
            let mut dropped = None;
            if !self.common.keeps_items {
                (dropped, len) = (Some(self.dropped()?), self.try_peek(Wait::No)?);
            }
            // The device can send an item that is all context, but no entry may be empty.
            let (address, mut spare) = (place(len)?, 0u8);
            let entry = if len == 0 { (&raw mut spare as u64, 1) } else { (address, len) };
            let mut vector = Vector::new(context, [entry].into_iter())?;
            // SAFETY: the caller vouches for the entry, and the context is borrowed exclusively.
            self.run(|device, id| unsafe {
                call!(halQueueDeQueueBuff(device, id, vector.as_raw(), 0))
            })?;
            match dropped {
                Some(before) if self.dropped()? != before => Err(Error::Overtaken),
                _ => Ok(len),
            }
        };
        retry(wait, |wait| match take_ready() {
            Err(Error::Empty) if !wait.expired() => self.try_peek(wait).and_then(|_| take_ready()),
            result => result,
        })
    }

    /// The driver cuts an item to the length that was peeked, without a word, so no other consumer
    /// may come between the two calls. An abstract socket's name keeps out other processes too, and
    /// is freed when its holder dies.
    fn take_turn(&self) -> Result<UnixDatagram> {
        let name = format!("wharfage/npu{}/queue{}/consumer", self.device.id(), self.id);
        let turn = SocketAddr::from_abstract_name(name).and_then(|it| UnixDatagram::bind_addr(&it));
        turn.map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => {
                hal::failure("halQueueDeQueueBuff", drvError_t::DRV_ERROR_BUSY.code())
            }
            _ => Error::system("take a turn at the queue", error),
        })
    }
}

fn fitting(address: u64, room: usize) -> impl Fn(usize) -> Result<u64> {
    move |needed| match needed <= room {
        true => Ok(address),
        false => Err(Error::ShortBuffer(needed)),
    }
}
