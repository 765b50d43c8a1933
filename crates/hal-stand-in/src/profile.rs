//! Profiling channels.

use std::collections::VecDeque;
use std::ffi::c_char;
use std::io::Read;

use crate::state::World;
use crate::sys::*;
use crate::{Code, Outcome, pid, require, wait_while, world};

const CHANNELS: [(u32, &str); 4] = [(1, "hbm"), (7, "ddr"), (43, "aicore"), (143, "aicpu")];
const STOPPED: Code = Code(PROF_STOPPED_ALREADY as u32);
const NOTHING: Code = Code::DRV_ERROR_WAIT_TIMEOUT;

#[derive(Default)]
pub struct Channel {
    runs_for: Option<i32>,
    /// What can be read, what a flush releases, and what only the stop does.
    stages: [VecDeque<u8>; 3],
    /// Something has arrived since the last poll.
    edge: bool,
}

impl Channel {
    pub fn is_running(&self) -> bool {
        self.runs_for.is_some()
    }

    pub fn sample(&mut self, stage: usize, bytes: &[u8]) {
        self.stages[stage].extend(bytes);
        self.edge |= stage == 0;
    }

    fn release(&mut self, stage: usize) {
        let bytes = Vec::from(std::mem::take(&mut self.stages[stage]));
        self.sample(0, &bytes);
    }
}

impl World {
    fn running(&mut self, device: u32, channel: u32) -> Outcome<&mut Channel> {
        let found = self.channels.get_mut(&(device, channel));
        found.filter(|it| it.runs_for == Some(pid())).ok_or(STOPPED)
    }
}

fn count(number: usize) -> Outcome {
    require(number == 0, Code(number as u32))
}

hal! {
    fn prof_drv_get_channels(device: u32, list: *mut channel_list_t) {
        world().has_device(device)?;
        (*list).channel_num = CHANNELS.len() as u32;
        for (info, (id, name)) in (*list).channel.iter_mut().zip(CHANNELS) {
            *info = channel_info { channel_id: id, ..Default::default() };
            info.channel_name.as_mut_ptr().copy_from(name.as_ptr().cast(), name.len());
        }
        Ok(())
    }

    fn prof_drv_start(device: u32, id: u32, request: *mut prof_start_para) {
        let (mut world, request) = (world(), &*request);
        world.has_device(device)?;
        require(CHANNELS.iter().any(|it| it.0 == id), Code::DRV_ERROR_NOT_SUPPORT)?;
        let (len, most) = (request.user_data_size, if id == 143 { 8 } else { 128 });
        require(len <= most && request.user_data.is_null() == (len == 0), Code::DRV_ERROR_INVALID_VALUE)?;
        let channel = world.channels.entry((device, id)).or_default();
        require(!channel.is_running(), Code::DRV_ERROR_STATUS_FAIL)?;
        channel.runs_for = Some(pid());
        // A channel with settings starts by repeating them, and its period.
        if len > 0 {
            channel.sample(0, std::slice::from_raw_parts(request.user_data.cast(), len as usize));
            channel.sample(0, &request.sample_period.to_le_bytes());
        }
        Ok(())
    }

    fn prof_channel_read(device: u32, id: u32, out: *mut c_char, room: u32) {
        let buffer = std::slice::from_raw_parts_mut(out.cast(), room as usize);
        count(world().running(device, id)?.stages[0].read(buffer).unwrap())
    }

    fn prof_channel_poll(out: *mut prof_poll_info, room: i32, seconds: i32) {
        require((1..=160).contains(&room), Code(PROF_ERROR as u32))?;
        let seconds = if (1..=5).contains(&seconds) { seconds } else { 5 };
        let found = wait_while(NOTHING, i64::from(seconds) * 1000, || {
            let mut world = world();
            let mut ours = world.channels.iter_mut().filter(|it| it.1.runs_for == Some(pid())).peekable();
            require(ours.peek().is_some(), STOPPED)?;
            let mut found = 0;
            for (&(device_id, channel_id), channel) in ours.filter(|it| it.1.edge).take(room as usize) {
                channel.edge = false;
                out.add(found).write(prof_poll_info { device_id, channel_id });
                found += 1;
            }
            require(found > 0, NOTHING).map(|()| found)
        });
        if found == Err(NOTHING) { Ok(()) } else { count(found?) }
    }

    fn halProfDataFlush(device: u32, id: u32, unread: *mut u32) {
        let mut world = world();
        require(world.setting("no_flush") == 0, Code::DRV_ERROR_NOT_SUPPORT)?;
        let channel = world.running(device, id)?;
        channel.release(1);
        *unread = channel.stages[0].len() as u32;
        Ok(())
    }

    fn prof_stop(device: u32, id: u32) {
        let patience = {
            let mut world = world();
            let channel = world.running(device, id).or(Err(Code::DRV_ERROR_STATUS_FAIL))?;
            channel.release(1);
            channel.release(2);
            world.setting("stop_milliseconds")
        };
        let is_drained = || require(world().running(device, id)?.stages[0].is_empty(), NOTHING);
        let _ = wait_while(NOTHING, patience, is_drained);
        let mut world = world();
        let lost = world.channels.remove(&(device, id)).map_or(0, |it| it.stages[0].len());
        if lost > 0 {
            // The caller is not told.
            world.misuse(format!("discarded the last {lost} bytes of channel {id}"));
        }
        Ok(())
    }
}
