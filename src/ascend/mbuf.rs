//! Mbufs: the buffers that queues pass between processes without copying.

use std::mem::{ManuallyDrop, forget};
use std::ops::{Deref, DerefMut};
use std::sync::Mutex;
use std::{fmt, ptr, slice};

use super::error::{Error, Refused, Result, within};
use super::hal::{self, call, log_leak};
use super::{Block, Group};
use crate::sync::lock;
use crate::sys::ascend as sys;

const LONGEST_CHAIN: usize = 128;

/// Makes a call that adds, drops or counts references. The HAL does not promise that two threads
/// can do so at once.
pub(super) fn counting_references(call: impl FnOnce() -> Result<()>) -> Result<()> {
    static REFERENCES: Mutex<()> = Mutex::new(());
    hal::api()?;
    let _alone = lock(&REFERENCES);
    call()
}

/// A reference to an mbuf whose bytes others may be reading, so that nobody can write them. It is
/// a slice of the data, in a chain that of the head. Dropping it frees this reference.
pub struct SharedMbuf {
    raw: *mut sys::Mbuf,
    data: *mut u8,
    len: usize,
}

// SAFETY: an mbuf belongs to no thread, and this handle is ours alone.
unsafe impl Send for SharedMbuf {}
// SAFETY: a shared borrow only reads, or adds a reference under a lock.
unsafe impl Sync for SharedMbuf {}

/// The address and length of the data. The caller vouches for `raw`.
unsafe fn data_of(raw: *mut sys::Mbuf) -> Result<(*mut u8, usize)> {
    let (mut data, mut len) = (ptr::null_mut(), 0);
    // SAFETY: the mbuf is live, as are the values pointed to.
    unsafe {
        call!(halMbufGetBuffAddr(raw, &mut data))?;
        call!(halMbufGetDataLen(raw, &mut len))?;
    }
    Ok((data.cast(), len as usize))
}

impl SharedMbuf {
    /// Takes over an mbuf, such as one from CANN. It is freed even if this fails.
    ///
    /// # Safety
    /// `raw` must be the caller's to free, and nothing may write its bytes from now on.
    pub unsafe fn from_raw(raw: *mut sys::Mbuf) -> Result<Self> {
        let mut mbuf = Self { raw, data: ptr::dangling_mut(), len: 0 };
        // SAFETY: the caller vouches for it.
        (mbuf.data, mbuf.len) = unsafe { data_of(raw) }?;
        Ok(mbuf)
    }

    /// The handle that the HAL's functions take.
    pub fn as_raw(&self) -> *mut sys::Mbuf {
        self.raw
    }

    /// Gives up ownership, as when passing it to CANN.
    pub fn into_raw(self) -> *mut sys::Mbuf {
        ManuallyDrop::new(self).raw
    }

    /// The 256 bytes that travel beside the data.
    pub fn private(&self) -> Result<&[u8]> {
        // SAFETY: the area is initialised, and belongs to this reference alone.
        self.private_area().map(|area| unsafe { &*area })
    }

    fn private_area(&self) -> Result<*mut [u8]> {
        let (mut area, mut len) = (ptr::null_mut(), 0);
        // SAFETY: the mbuf is live, as are the values pointed to.
        unsafe { call!(halMbufGetPrivInfo(self.raw, &mut area, &mut len)) }?;
        Ok(ptr::slice_from_raw_parts_mut(area.cast(), len as usize))
    }

    /// How many mbufs its chain has, this one included.
    pub fn chain_len(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the mbuf is live, as is the value pointed to.
        unsafe { call!(halMbufChainGetMbufNum(self.raw, &mut count)) }.map(|()| count as usize)
    }

    /// The data of each mbuf in its chain, starting with this one.
    pub fn chain(&self) -> Result<Vec<&[u8]>> {
        let part = |index| {
            let mut raw = ptr::null_mut();
            // SAFETY: the head lends its members, which nothing can write.
            unsafe {
                call!(halMbufChainGetMbuf(self.raw, index, &mut raw))?;
                data_of(raw).map(|(data, len)| slice::from_raw_parts(data, len))
            }
        };
        (0..self.chain_len()? as u32).map(part).collect()
    }

    /// Another reference to the same data, with its own copy of the private area.
    pub fn try_clone(&self) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the mbuf is live, and the new reference is ours.
        let clone = unsafe {
            counting_references(|| call!(halMbufCopyRef(self.raw, &mut raw)))?;
            Self::from_raw(raw)?
        };
        if clone.chain_len()? != self.chain_len()? {
            return Err(Error::Unsupported("this driver does not share chains"));
        }
        Ok(clone)
    }

    /// Makes it writable, if it is no chain and this is its only reference.
    pub fn into_unique(self) -> Result<Mbuf, Refused<Self>> {
        // The HAL does not tell the number of references, but unbuilds only the last.
        let (len, private) = match self.private() {
            Ok(private) => (self.len, private.to_vec()),
            Err(error) => return Err(Refused::returning(error, self)),
        };
        if len == 0 {
            return Err(Refused::returning(EMPTIED, self));
        }
        let block = self.unbuild()?;
        let rebuild = || {
            let mut mbuf = Mbuf::build(block)?;
            mbuf.resize(len)?;
            mbuf.private_mut()?.iter_mut().zip(private).for_each(|(to, byte)| *to = byte);
            Ok(mbuf)
        };
        rebuild().map_err(Refused::keeping)
    }

    /// Frees the handle and keeps the memory, if it is no chain and this is its only reference.
    /// What lies beyond the data is zeroed.
    pub fn unbuild(self) -> Result<Block, Refused<Self>> {
        let (mut bytes, mut len) = (ptr::null_mut(), 0);
        // SAFETY: the mbuf is ours, and the values pointed to are live.
        let unbuild = || unsafe { call!(halMbufUnBuild(self.raw, &mut bytes, &mut len)) };
        if let Err(error) = counting_references(unbuild) {
            let error = error.hint("is it a chain, or are there other references to it?");
            return Err(Refused::returning(error, self));
        }
        // SAFETY: the driver has found no other reference.
        Ok(unsafe { Block::own(bytes.cast(), len as usize, ManuallyDrop::new(self).len) })
    }
}

impl Deref for SharedMbuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the data is initialised. Only an `Mbuf` can write it, which has no other reference.
        unsafe { slice::from_raw_parts(self.data, self.len) }
    }
}

impl Drop for SharedMbuf {
    fn drop(&mut self) {
        // SAFETY: the reference is ours, and it heads its chain.
        log_leak("an mbuf", counting_references(|| unsafe { call!(halMbufFree(self.raw)) }));
    }
}

impl fmt::Debug for SharedMbuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedMbuf").field("raw", &self.raw).field("len", &self.len).finish()
    }
}

const EMPTIED: Error = Error::Unsupported("the HAL cannot set an mbuf's length to 0");

/// The only reference to an mbuf. It is a slice of its data, which grows to a fixed capacity.
#[derive(Debug)]
pub struct Mbuf {
    only: SharedMbuf,
    capacity: usize,
}

impl Mbuf {
    /// Allocates an empty one, aligned to 32 bytes, with room for at least one.
    pub fn new(_: &Group, capacity: usize) -> Result<Self> {
        // SAFETY: the pointer is to a live value.
        Self::allocate(capacity, |raw| unsafe { call!(halMbufAlloc(capacity as u64, raw)) })
    }

    /// Allocates an empty one, aligned to a power of two from 32 to 4096.
    pub fn aligned(_: &Group, capacity: usize, alignment: usize) -> Result<Self> {
        within("the alignment", alignment, 32, 4096)?;
        if !alignment.is_power_of_two() {
            return Err(Error::Invalid("the alignment must be a power of two"));
        }
        // SAFETY: the pointer is to a live value.
        Self::allocate(capacity, |raw| unsafe {
            call!(halMbufAllocEx(capacity as u64, alignment as u32, 0, 0, raw))
        })
    }

    /// Allocates one that holds a copy of `bytes`.
    pub fn from_slice(group: &Group, bytes: &[u8]) -> Result<Self> {
        let mut mbuf = Self::new(group, bytes.len().max(1))?;
        mbuf.extend_from_slice(bytes).map(|()| mbuf)
    }

    fn allocate(
        capacity: usize,
        allocate: impl FnOnce(&mut *mut sys::Mbuf) -> Result<()>,
    ) -> Result<Self> {
        within("the mbuf's capacity", capacity, 1, isize::MAX as usize)?;
        let mut raw = ptr::null_mut();
        allocate(&mut raw)?;
        // SAFETY: it is new, and ours.
        Ok(Self { only: unsafe { SharedMbuf::from_raw(raw) }?, capacity })
    }

    /// Makes a block into an mbuf whose data is all of it.
    pub fn build(block: Block) -> Result<Self, Refused<Block>> {
        let (mut raw, len) = (ptr::null_mut(), block.len());
        // SAFETY: the block is the group's and ours, and the other pointer is to a live value.
        let built = unsafe { call!(halMbufBuild(block.as_raw().cast(), len as u64, &mut raw)) };
        if let Err(error) = built {
            return Err(Refused::returning(error, block));
        }
        let only = SharedMbuf { raw, data: ManuallyDrop::new(block).as_raw(), len };
        let mut mbuf = Self { only, capacity: len };
        mbuf.set_len(len).map(|()| mbuf).map_err(Refused::keeping)
    }

    /// Frees the handle and keeps the memory, unless it is a chain.
    pub fn unbuild(self) -> Result<Block, Refused<Self>> {
        let capacity = self.capacity;
        self.only.unbuild().map_err(|refused| refused.map(|only| Self { only, capacity }))
    }

    /// Gives up writing, so that there can be [more references](SharedMbuf::try_clone).
    pub fn share(self) -> SharedMbuf {
        self.only
    }

    /// The handle that the HAL's functions take.
    pub fn as_raw(&self) -> *mut sys::Mbuf {
        self.only.raw
    }

    /// How long the data can be.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Copies `bytes` to the end of the data.
    pub fn extend_from_slice(&mut self, bytes: &[u8]) -> Result<()> {
        let start = self.len();
        if !bytes.is_empty() {
            self.set_len(start + bytes.len())?;
            // SAFETY: the range is within the capacity, and ours alone.
            unsafe { self.only.data.add(start).copy_from(bytes.as_ptr(), bytes.len()) };
        }
        Ok(())
    }

    /// Shortens the data to no less than one byte, or lengthens it with zeros.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        let start = self.len();
        if len != start {
            self.set_len(len)?;
            // SAFETY: the range is within the capacity, and ours alone.
            unsafe { self.only.data.add(start).write_bytes(0, len.saturating_sub(start)) };
        }
        Ok(())
    }

    /// The caller initialises what it adds.
    fn set_len(&mut self, len: usize) -> Result<()> {
        if len == 0 {
            return Err(EMPTIED);
        }
        within("the mbuf's length", len, 1, self.capacity)?;
        // SAFETY: the mbuf is ours.
        unsafe { call!(halMbufSetDataLen(self.only.raw, len as u64)) }?;
        self.only.len = len;
        Ok(())
    }

    /// The 256 bytes that travel beside the data. They start as zeros.
    pub fn private(&self) -> Result<&[u8]> {
        self.only.private()
    }

    /// The same, to be written.
    pub fn private_mut(&mut self) -> Result<&mut [u8]> {
        // SAFETY: the area is initialised, and the borrow is exclusive.
        self.only.private_area().map(|area| unsafe { &mut *area })
    }

    /// Adds a single mbuf to the end of this one's chain, which can have 128.
    pub fn append<M: AnyMbuf>(&mut self, next: M) -> Result<(), Refused<M>> {
        let append = || {
            if next.shared().chain_len()? > 1 {
                return Err(Error::Invalid("a chain cannot be appended to another"));
            }
            within("the chain's length", self.only.chain_len()? + 1, 1, LONGEST_CHAIN)?;
            // SAFETY: both are ours, and distinct.
            unsafe { call!(halMbufChainAppend(self.only.raw, next.shared().raw)) }
        };
        match append() {
            Ok(()) => {
                forget(next);
                Ok(())
            }
            Err(error) => Err(Refused::returning(error, next)),
        }
    }

    /// The data of each mbuf in its chain, starting with this one.
    pub fn chain(&self) -> Result<Vec<&[u8]>> {
        self.only.chain()
    }
}

impl Deref for Mbuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.only
    }
}

impl DerefMut for Mbuf {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: there is no other reference, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.only.data, self.only.len) }
    }
}

/// An [`Mbuf`] or a [`SharedMbuf`]. A call that fails to take one returns it as it was.
#[allow(private_bounds, reason = "sharing a borrowed `Mbuf` would leave it writable")]
pub trait AnyMbuf: Reference + fmt::Debug {}

pub(super) trait Reference {
    fn shared(&self) -> &SharedMbuf;
}

impl AnyMbuf for Mbuf {}
impl AnyMbuf for SharedMbuf {}

impl Reference for Mbuf {
    fn shared(&self) -> &SharedMbuf {
        &self.only
    }
}

impl Reference for SharedMbuf {
    fn shared(&self) -> &SharedMbuf {
        self
    }
}
