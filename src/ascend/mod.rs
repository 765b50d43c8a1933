//! Ascend NPUs, through the driver's HAL. For systems with Huawei's AI processors.
//!
//! Children keep their parents alive, so handles drop in any order. What CANN or torch_npu opened
//! can be adopted, and is not closed.
//!
//! ```no_run
//! use wharfage::ascend::{Device, DeviceMemory};
//!
//! let device = Device::open(0)?;
//! let mut memory = DeviceMemory::new(&device, 1 << 20)?;
//! memory.write(0, b"weights")?;
//! println!("a framework finds them at {:#x}", memory.address());
//! # Ok::<(), wharfage::ascend::Error>(())
//! ```

mod block;
mod device;
mod error;
mod group;
mod hal;
mod mbuf;
mod memory;
mod profile;
mod queue;
mod retry;

pub use block::Block;
pub use device::{Chip, Device, DeviceInfo, Link, host_id, list};
pub use error::{Error, Refused, Result};
pub use group::Group;
pub use mbuf::{AnyMbuf, Mbuf, SharedMbuf};
pub use memory::{Attributes, DeviceMemory, HostMemory, MemoryKind, MemoryOptions};
pub use profile::{Channel, Profile, ProfileOptions, ProfileReader};
pub use queue::{
    Access, DeviceQueue, ExportedQueue, ImportedQueue, LocalQueue, Queue, QueueOptions, kind,
};

/// Compiles the manual's code.
#[cfg(doctest)]
#[doc = include_str!("../../docs/ascend.md")]
struct Manual;
