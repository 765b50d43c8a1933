//! Profiling: streams of samples from the channels of an NPU.

mod reader;
mod stream;

use std::sync::Arc;

pub use reader::ProfileReader;
use stream::Stream;

use super::error::within;
use super::hal::{call, log_leak, text};
use super::{Device, Result};
use crate::sys::ascend::{self as sys, PROF_CHANNEL_TYPE};

/// A source of samples.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Channel {
    /// What [`Profile::start`] takes: 1 is HBM, 7 DDR, 43 the AI cores and 143 the AI CPUs.
    pub id: u32,
    /// The driver's name for it, which may be empty.
    pub name: String,
}

impl Device {
    /// The profiling channels that it has.
    pub fn channels(&self) -> Result<Vec<Channel>> {
        let mut list = sys::channel_list_t::default();
        // SAFETY: the pointer is to a live value.
        unsafe { call!(prof_drv_get_channels(self.id(), &mut list)) }?;
        let listed = list.channel.iter().take(list.channel_num as usize);
        Ok(listed.map(|it| Channel { id: it.channel_id, name: text(&it.channel_name) }).collect())
    }
}

/// How a channel samples.
#[derive(Clone, Debug)]
#[must_use]
pub struct ProfileOptions {
    period: u32,
    config: Vec<u8>,
}

impl Default for ProfileOptions {
    fn default() -> Self {
        Self { period: 10, config: Vec::new() }
    }
}

impl ProfileOptions {
    /// The time between samples, in the channel's own unit. The default is 10.
    pub fn period(self, period: u32) -> Self {
        Self { period, ..self }
    }

    /// The channel's own settings: up to 128 bytes, or 8 for a channel that a process owns.
    pub fn config(self, bytes: &[u8]) -> Self {
        Self { config: bytes.into(), ..self }
    }
}

/// A running channel. Dropping it stops the channel; its [`ProfileReader`] then gets all that was
/// sampled, and the end.
#[derive(Debug)]
pub struct Profile {
    stream: Arc<Stream>,
    /// `None` once stopped. The reader does not keep the device open.
    device: Option<Device>,
}

impl Profile {
    /// Starts a channel. The two results can go to different threads.
    pub fn start(
        device: &Device,
        channel: u32,
        options: &ProfileOptions,
    ) -> Result<(Self, ProfileReader)> {
        within("the channel", channel as usize, 0, sys::PROF_CHANNEL_NUM_MAX as usize - 1)?;
        within("the length of the channel's settings", options.config.len(), 0, 128)?;
        let mut config = options.config.clone();
        let request = sys::prof_start_para {
            // The driver goes by the channel's number instead.
            channel_type: PROF_CHANNEL_TYPE::PROF_PERIPHERAL_TYPE,
            sample_period: options.period,
            real_time: sys::PROF_REAL,
            user_data: match config.is_empty() {
                true => std::ptr::null_mut(),
                false => config.as_mut_ptr().cast(),
            },
            user_data_size: config.len() as u32,
        };
        // SAFETY: the settings outlive the call.
        let stream = Arc::new(unsafe { Stream::start(device, channel, request) }?);
        Ok((Self { stream: stream.clone(), device: Some(device.clone()) }, ProfileReader(stream)))
    }

    /// Has the device hand over the samples that it holds. Returns how many bytes are then unread.
    pub fn flush(&self) -> Result<usize> {
        self.stream.flush()
    }

    /// Like dropping it, but reports a failure.
    pub fn stop(mut self) -> Result<()> {
        self.shut_down()
    }

    fn shut_down(&mut self) -> Result<()> {
        self.device.take().map_or(Ok(()), |_open| self.stream.stop())
    }
}

impl Drop for Profile {
    fn drop(&mut self) {
        log_leak("a profiling channel, or its last samples", self.shut_down());
    }
}
