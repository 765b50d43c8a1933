//! Memory on an NPU, and pinned memory on the host.

use std::ffi::c_void;
use std::ops::{Deref, DerefMut, Range};
use std::{ptr, slice};

use super::error::{Result, within};
use super::hal::{call, log_leak};
use super::{Device, Error};
use crate::sys::ascend as sys;

/// The `memType` of registered memory, which driver 8.5.0 does not have.
const REGISTERED: u32 = 0x100;

/// Where and how [`DeviceMemory`] is allocated.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct MemoryOptions {
    ddr: bool,
    huge_pages: bool,
    media: bool,
}

impl MemoryOptions {
    /// In DDR. The default is HBM, where the NPU has any.
    pub fn ddr(self) -> Self {
        Self { ddr: true, ..self }
    }

    /// In huge pages.
    pub fn huge_pages(self) -> Self {
        Self { huge_pages: true, ..self }
    }

    /// Within reach of the media processors (DVPP).
    pub fn media(self) -> Self {
        Self { media: true, ..self }
    }

    fn flags(self) -> u32 {
        (if self.media { sys::MEM_DVPP } else { sys::MEM_DEV })
            | (if self.ddr { 0 } else { sys::MEM_TYPE_HBM })
            | (if self.huge_pages { sys::MEM_PAGE_HUGE } else { 0 })
    }
}

/// What the driver knows of an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attributes {
    /// What lies there.
    pub kind: MemoryKind,
    /// The NPU that holds it, if one does.
    pub device: Option<u32>,
    /// In bytes.
    pub page_size: usize,
}

/// The kinds of memory that the driver tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// On an NPU.
    Device,
    /// On an NPU, for its media processors.
    Media,
    /// On the host, and allocated by the driver.
    Pinned,
    /// On the host, and registered with the driver.
    Registered,
    /// On the host, and unknown to the driver.
    Plain,
    /// Shared virtual memory, whose pages move to their user.
    Shared,
    /// Another value of `memType`.
    Other(u32),
}

impl Device {
    /// What lies at an address, such as a tensor's. The driver answers by range, so this does not
    /// show that the address is allocated.
    pub fn attributes(&self, address: u64) -> Result<Attributes> {
        let mut found = sys::DVattribute::default();
        // SAFETY: the address is only looked up, and the pointer is to a live value.
        unsafe { call!(drvMemGetAttribute(address, &mut found)) }?;
        let (kind, on_device) = match found.memType {
            sys::DV_MEM_LOCK_DEV => (MemoryKind::Device, true),
            sys::DV_MEM_LOCK_DEV_DVPP => (MemoryKind::Media, true),
            sys::DV_MEM_LOCK_HOST => (MemoryKind::Pinned, false),
            REGISTERED => (MemoryKind::Registered, false),
            sys::DV_MEM_USER_MALLOC => (MemoryKind::Plain, false),
            sys::DV_MEM_SVM | sys::DV_MEM_SVM_HOST => (MemoryKind::Shared, false),
            sys::DV_MEM_SVM_DEVICE => (MemoryKind::Shared, true),
            other => (MemoryKind::Other(other), false),
        };
        let device = on_device.then_some(found.devId);
        Ok(Attributes { kind, device, page_size: found.pageSize as usize })
    }
}

#[derive(Debug)]
struct Allocation {
    /// 0 once freed.
    address: u64,
    len: usize,
    device: Device,
}

impl Allocation {
    fn new(device: &Device, len: usize, flags: u32) -> Result<Self> {
        within("the memory's length", len, 1, isize::MAX as usize)?;
        let flags = u64::from(flags) | u64::from(sys::APP_MODULE_ID.0) << sys::MEM_MODULE_ID_BIT;
        let mut pointer = ptr::null_mut();
        // SAFETY: the pointer is to a live value.
        unsafe { call!(halMemAlloc(&mut pointer, len as u64, flags)) }?;
        Ok(Self { address: pointer as u64, len, device: device.clone() })
    }

    /// The address of `len` bytes at `offset`, if they lie inside.
    fn locate(&self, offset: usize, len: usize) -> Result<u64> {
        within("the end of the range", offset.saturating_add(len), 0, self.len)?;
        Ok(self.address + offset as u64)
    }

    fn free(&mut self) -> Result<()> {
        match std::mem::take(&mut self.address) {
            0 => Ok(()),
            // SAFETY: it is ours, and nothing borrows it.
            address => unsafe { call!(halMemFree(address as *mut c_void)) },
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        log_leak("memory of an NPU's driver", self.free());
    }
}

/// # Safety
/// Both ranges must be allocated, and nothing else may be using the destination.
unsafe fn copy(to: u64, from: u64, len: usize) -> Result<()> {
    // SAFETY: the caller vouches for the ranges, and the copy is over on return.
    if len == 0 { Ok(()) } else { unsafe { call!(drvMemcpy(to, len, from, len)) } }
}

/// Zeroed memory on an NPU. The host reaches it by copying; each copy is over when it returns.
#[derive(Debug)]
pub struct DeviceMemory(Allocation);

impl DeviceMemory {
    /// Allocates `size` bytes, at least one.
    pub fn new(device: &Device, size: usize) -> Result<Self> {
        Self::with_options(device, size, &MemoryOptions::default())
    }

    /// Allocates with chosen options.
    pub fn with_options(device: &Device, size: usize, options: &MemoryOptions) -> Result<Self> {
        let mut memory = Self(Allocation::new(device, size, options.flags() | device.id())?);
        memory.fill(0..size, 0).map(|()| memory)
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.0.len
    }

    /// Its address on the NPU, for frameworks and kernels. They must be done before it is dropped.
    pub fn address(&self) -> u64 {
        self.0.address
    }

    /// The NPU that holds it.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// What the driver knows of it.
    pub fn attributes(&self) -> Result<Attributes> {
        self.device().attributes(self.address())
    }

    /// Copies from the host. The bytes may be those of a [`HostMemory`].
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: one range is checked and ours alone; the other is a slice.
        unsafe { copy(self.0.locate(offset, bytes.len())?, bytes.as_ptr() as u64, bytes.len()) }
    }

    /// Copies to the host, filling `bytes`.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: one range is checked; the other is an exclusive slice.
        unsafe { copy(bytes.as_mut_ptr() as u64, self.0.locate(offset, bytes.len())?, bytes.len()) }
    }

    /// Copies a range of other device memory to `offset`.
    pub fn copy_from(&mut self, offset: usize, source: &Self, range: Range<usize>) -> Result<()> {
        let len = length_of(&range)?;
        // SAFETY: both ranges are checked, and the destination is ours alone.
        unsafe { copy(self.0.locate(offset, len)?, source.0.locate(range.start, len)?, len) }
    }

    /// Sets each byte of a range.
    pub fn fill(&mut self, range: Range<usize>, byte: u8) -> Result<()> {
        let len = length_of(&range)?;
        let address = self.0.locate(range.start, len)?;
        // SAFETY: the range is checked, and ours alone.
        if len == 0 { Ok(()) } else { unsafe { call!(drvMemsetD8(address, len, byte, len)) } }
    }

    /// Like dropping it, but reports a failure.
    pub fn close(mut self) -> Result<()> {
        self.0.free()
    }
}

fn length_of(range: &Range<usize>) -> Result<usize> {
    range.end.checked_sub(range.start).ok_or(Error::Invalid("the range ends before it starts"))
}

/// Zeroed host memory that the driver allocates and pins for copies. It is a slice of bytes.
#[derive(Debug)]
pub struct HostMemory(Allocation);

impl HostMemory {
    /// Allocates `len` bytes, at least one.
    pub fn new(device: &Device, len: usize) -> Result<Self> {
        let allocation = Allocation::new(device, len, sys::MEM_HOST)?;
        // SAFETY: these are `len` bytes of the host's, and ours alone.
        unsafe { ptr::write_bytes(allocation.address as *mut u8, 0, len) };
        Ok(Self(allocation))
    }

    /// What the driver knows of it.
    pub fn attributes(&self) -> Result<Attributes> {
        self.0.device.attributes(self.0.address)
    }

    /// Like dropping it, but reports a failure.
    pub fn close(mut self) -> Result<()> {
        self.0.free()
    }
}

impl Deref for HostMemory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, and a device touches them only during a borrow.
        unsafe { slice::from_raw_parts(self.0.address as *const u8, self.0.len) }
    }
}

impl DerefMut for HostMemory {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.0.address as *mut u8, self.0.len) }
    }
}
