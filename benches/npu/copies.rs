//! Copies to, from and within an NPU.

use wharfage::ascend::{Device, DeviceMemory, HostMemory};

use crate::{Job, Result, Test, check};

pub fn measure(job: Job, device: &Device) -> Result<f64> {
    let (mut memory, payload) = (DeviceMemory::new(device, job.size)?, job.payload()?);
    let (mut plain, mut pinned);
    let host: &mut [u8] = if matches!(job.test, Test::WritePinned | Test::ReadPinned) {
        pinned = HostMemory::new(device, job.size)?;
        &mut pinned
    } else {
        plain = vec![0; job.size];
        &mut plain
    };
    let repeat = |copy: &mut dyn FnMut() -> wharfage::ascend::Result<()>| {
        job.measure(|count| Ok((0..count).try_for_each(|_| copy())?))
    };
    let seconds;
    if matches!(job.test, Test::Read | Test::ReadPinned) {
        memory.write(0, &payload)?;
        seconds = repeat(&mut || memory.read(0, host))?;
    } else {
        if job.test == Test::Copy {
            let mut source = DeviceMemory::new(device, job.size)?;
            source.write(0, &payload)?;
            seconds = repeat(&mut || memory.copy_from(0, &source, 0..job.size))?;
        } else {
            host.copy_from_slice(&payload);
            seconds = repeat(&mut || memory.write(0, host))?;
        }
        host.fill(0);
        memory.read(0, host)?;
    }
    check(host, &payload).map(|()| seconds)
}
