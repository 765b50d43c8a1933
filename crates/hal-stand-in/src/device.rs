//! Listing, opening and closing devices.

use crate::sys::*;
use crate::{Code, require, world};

const HOST_ID: u32 = 65;

hal! {
    fn drvGetDevNum(count: *mut u32) {
        *count = world().setting("npus") as u32;
        Ok(())
    }

    fn drvGetDevIDs(ids: *mut u32, len: u32) {
        let count = world().setting("npus") as u32;
        require(len >= count, Code::DRV_ERROR_INVALID_VALUE)?;
        (0..count).for_each(|id| ids.add(id as usize).write(id));
        Ok(())
    }

    fn halGetHostID(id: *mut u32) {
        *id = HOST_ID;
        Ok(())
    }

    fn halGetChipInfo(device: u32, info: *mut halChipInfo) {
        world().has_device(device)?;
        let field = |text: &str| std::array::from_fn(|at| *text.as_bytes().get(at).unwrap_or(&0));
        *info = halChipInfo { type_: field("Stand-in"), name: field("HAL"), version: field("V0") };
        Ok(())
    }

    fn halGetDeviceInfo(device: u32, module: i32, item: i32, value: *mut i64) {
        let world = world();
        world.has_device(device)?;
        require((module, item) == (0, 40), Code::DRV_ERROR_NOT_SUPPORT)?;
        *value = world.setting("link");
        Ok(())
    }

    fn halDeviceOpen(device: u32, _input: *mut halDevOpenIn, output: *mut halDevOpenOut) {
        let mut world = world();
        world.has_device(device)?;
        require(!output.is_null(), Code::DRV_ERROR_INVALID_VALUE)?;
        require(world.process().open.insert(device), Code::DRV_ERROR_REPEATED_INIT)
    }

    fn halDeviceClose(device: u32, _input: *mut halDevCloseIn) {
        let mut world = world();
        let process = world.process();
        process.queues_ready.remove(&device);
        process.schedulers.remove(&device);
        match process.open.remove(&device) {
            true => Ok(()),
            false => Err(world.misuse(format!("closed device {device}, which is not open"))),
        }
    }
}
