//! Reading a channel, and waiting for any of several.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Stream;
use crate::ascend::hal::call;
use crate::ascend::retry::retry;
use crate::ascend::{Error, Result};
use crate::sync::{Wait, try_lock};
use crate::sys::ascend as sys;

/// The driver's poll is one for the whole process: it reports each arrival to one caller only.
static POLL: Mutex<()> = Mutex::new(());

/// The samples of one channel, as bytes without framing. [`Read`](io::Read) waits for some, and
/// ends once the [`Profile`](super::Profile) has stopped and all have been read. If stopping
/// failed, so that samples may be missing, that error comes before the end.
#[derive(Debug)]
pub struct ProfileReader(pub(super) Arc<Stream>);

impl ProfileReader {
    /// Its channel's id.
    pub fn channel(&self) -> u32 {
        self.0.channel
    }

    /// Like [`Read::read`](io::Read::read), but fails with [`Error::TimedOut`] if nothing comes in
    /// time, or for [`Wait::No`] with [`Error::Empty`].
    pub fn read_timeout(&mut self, buffer: &mut [u8], wait: impl Into<Wait>) -> Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        Self::wait_any([&*self], wait)?;
        self.0.read(buffer)
    }

    /// Waits until some of `readers` have bytes or have ended, and returns their positions.
    pub fn wait_any<'a>(
        readers: impl IntoIterator<Item = &'a Self>,
        wait: impl Into<Wait>,
    ) -> Result<Vec<usize>> {
        let streams: Vec<_> = readers.into_iter().map(|reader| &*reader.0).collect();
        if streams.is_empty() {
            return Err(Error::Invalid("there is no channel to wait for"));
        }
        let look = || {
            let ready = |(at, stream): (_, &&Stream)| {
                stream.is_ready().map(|ready| ready.then_some(at)).transpose()
            };
            let ready = streams.iter().enumerate().filter_map(ready).collect::<Result<Vec<_>>>()?;
            if ready.is_empty() { Err(Error::Empty) } else { Ok(ready) }
        };
        // Polling beside CANN's profiler would take its wake-ups.
        let may_poll = !streams.iter().any(|stream| stream.is_adopted);
        retry(wait.into(), |wait| match look() {
            Err(Error::Empty) if may_poll && sleep_in_driver(wait) => look(),
            result => result,
        })
    }
}

/// Sleeps until any channel gets samples, for a second at most: the least that the driver can
/// count. False if the time left is shorter, or another thread is doing so.
fn sleep_in_driver(wait: Wait) -> bool {
    const SECOND: Duration = Duration::from_secs(1);
    let Some(_only) = (wait.at_most(SECOND) == SECOND).then(|| try_lock(&POLL)).flatten() else {
        return false;
    };
    let mut ready = [sys::prof_poll_info::default(); sys::PROF_CHANNEL_NUM_MAX as usize];
    // Its answer is only a hint, as it reports edges; reading tells the truth, failures too.
    // SAFETY: there is room for that many entries.
    unsafe { call!(count prof_channel_poll(ready.as_mut_ptr(), ready.len() as i32, 1)) }.is_ok()
}

impl io::Read for ProfileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.read_timeout(buffer, Wait::Forever)?)
    }
}
