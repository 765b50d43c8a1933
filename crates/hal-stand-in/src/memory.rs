//! Device memory, whose addresses the host cannot use, and pinned host memory.

use std::ffi::c_void;

use crate::state::{JUNK, MOST_BYTES, World};
use crate::sys::*;
use crate::{Code, Outcome, pid, require, world};

/// No process can map anything here, so using a device address on the host faults.
const DEVICE_SPACE: u64 = 0x0100_0000_0000_0000;

pub struct Allocation {
    pid: i32,
    device: u32,
    mem_type: u32,
    page_size: u32,
    len: usize,
    /// Of device memory.
    bytes: Vec<u8>,
}

pub fn is_on_device(address: u64) -> bool {
    address >= DEVICE_SPACE
}

impl World {
    fn allocation_at(&mut self, address: u64) -> Option<(usize, &mut Allocation)> {
        let (start, found) = self.memory.range_mut(..=address).next_back()?;
        let offset = (address - start) as usize;
        (offset < found.len).then_some((offset, found))
    }

    /// Where this process finds `len` bytes of either kind of address.
    pub fn reach(&mut self, address: u64, len: usize) -> Outcome<*mut u8> {
        if !is_on_device(address) {
            return require(address != 0, Code::DRV_ERROR_INVALID_VALUE).map(|()| address as _);
        }
        match self.allocation_at(address).and_then(|(at, it)| it.bytes[at..].get_mut(..len)) {
            Some(bytes) => Ok(bytes.as_mut_ptr()),
            None => {
                Err(self.misuse(format!("used {len} bytes at {address:#x}, not all allocated")))
            }
        }
    }
}

hal! {
    fn halMemAlloc(pointer: *mut *mut c_void, len: u64, flags: u64) {
        let (mut world, flags) = (world(), flags as u32);
        let device = flags & 1023;
        require(len > 0, Code::DRV_ERROR_INVALID_VALUE)?;
        require(len <= MOST_BYTES, Code::DRV_ERROR_OUT_OF_MEMORY)?;
        let mem_type = match flags & (15 << 10) {
            MEM_DEV => world.is_open(device).map(|()| DV_MEM_LOCK_DEV),
            MEM_DVPP => world.is_open(device).map(|()| DV_MEM_LOCK_DEV_DVPP),
            MEM_HOST if world.process().open.is_empty() => Err(Code::DRV_ERROR_UNINIT),
            MEM_HOST => Ok(DV_MEM_LOCK_HOST),
            _ => Err(Code::DRV_ERROR_NOT_SUPPORT),
        }?;
        let len = len as usize;
        let (address, bytes) = match mem_type {
            DV_MEM_LOCK_HOST => (libc::memset(libc::malloc(len), JUNK.into(), len) as u64, vec![]),
            _ => (DEVICE_SPACE + (world.serial() << 32), vec![JUNK; len]),
        };
        let page_size = if flags & MEM_PAGE_HUGE == 0 { 4096 } else { 2 << 20 };
        let allocation = Allocation { pid: pid(), device, mem_type, page_size, len, bytes };
        world.memory.insert(address, allocation);
        *pointer = address as _;
        Ok(())
    }

    fn halMemFree(pointer: *mut c_void) {
        let (mut world, address) = (world(), pointer as u64);
        let Some(freed) = world.memory.remove(&address).filter(|it| it.pid == pid()) else {
            return Err(world.misuse(format!("freed {address:#x}, which it does not own")));
        };
        let open = &world.process().open;
        if open.is_empty() || is_on_device(address) && !open.contains(&freed.device) {
            return Err(world.misuse(format!("freed {address:#x} after closing its device")));
        }
        if world.queues.values().any(|queue| queue.points_to(address)) {
            return Err(world.misuse(format!("freed {address:#x}, which a queue points to")));
        }
        if !is_on_device(address) {
            libc::free(pointer);
        }
        Ok(())
    }

    fn drvMemGetAttribute(address: u64, out: *mut DVattribute) {
        require(address != 0, Code::DRV_ERROR_INVALID_VALUE)?;
        let (memType, devId, pageSize) = match world().allocation_at(address) {
            Some((_, it)) => (it.mem_type, it.device, it.page_size),
            None => (DV_MEM_USER_MALLOC, 0, 4096),
        };
        *out = DVattribute { memType, devId, pageSize, ..Default::default() };
        Ok(())
    }

    fn drvMemcpy(to: u64, room: usize, from: u64, len: usize) {
        let mut world = world();
        require(len > 0 && len <= room, Code::DRV_ERROR_INVALID_VALUE)?;
        world.reach(to, len)?.copy_from(world.reach(from, len)?, len);
        Ok(())
    }

    fn drvMemsetD8(to: u64, room: usize, byte: u8, len: usize) {
        let mut world = world();
        require(len > 0 && len <= room, Code::DRV_ERROR_INVALID_VALUE)?;
        world.reach(to, len)?.write_bytes(byte, len);
        Ok(())
    }
}
