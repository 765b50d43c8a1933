//! One channel's bytes, on their way from the driver to a reader.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use crate::ascend::hal::{self, call};
use crate::ascend::{Device, Error, Result};
use crate::sync::lock;
use crate::sys::ascend::{self as sys, drvError_t};

/// The most to ask of the driver at once.
const CHUNK: usize = 256 << 10;
/// How long a stop first follows a channel that samples faster than it can be read.
const CATCH_UP: Duration = Duration::from_secs(1);

/// Held to start or stop, so that a stop's last read cannot take samples of the channel's next run.
static CONTROL: Mutex<()> = Mutex::new(());

pub(super) struct Stream {
    pub device: u32,
    pub channel: u32,
    /// CANN's profiler may be in this process.
    pub is_adopted: bool,
    state: Mutex<State>,
}

struct State {
    unread: VecDeque<u8>,
    chunk: Vec<u8>,
    /// From then on the channel may be somebody else's.
    stopped: bool,
    /// A stop is under way, so it is not yet known how the stream ends.
    stopping: bool,
    /// Why samples may be missing from the end.
    failure: Option<Error>,
}

fn is_stopped(error: &Error) -> bool {
    matches!(error, Error::Call { code: sys::PROF_STOPPED_ALREADY, .. })
}

impl Stream {
    /// # Safety
    /// The request's settings must be readable.
    pub unsafe fn start(
        device: &Device,
        channel: u32,
        mut request: sys::prof_start_para,
    ) -> Result<Self> {
        hal::api()?;
        let _control = lock(&CONTROL);
        // SAFETY: the caller vouches for the request.
        unsafe { call!(prof_drv_start(device.id(), channel, &mut request)) }.map_err(|error| {
            match error {
                _ if error.is(&[drvError_t::DRV_ERROR_STATUS_FAIL]) => {
                    error.hint("is the channel running already?")
                }
                _ if error.is(&[drvError_t::DRV_ERROR_NOT_SUPPORT]) => {
                    error.hint("does this NPU have that channel?")
                }
                _ => error,
            }
        })?;
        let state = State {
            unread: VecDeque::new(),
            chunk: vec![0; CHUNK],
            stopped: false,
            stopping: false,
            failure: None,
        };
        let is_adopted = device.is_adopted();
        Ok(Self { device: device.id(), channel, is_adopted, state: Mutex::new(state) })
    }

    fn state(&self) -> Result<MutexGuard<'_, State>> {
        hal::api().map(|_| lock(&self.state))
    }

    /// Moves a chunk from the driver to `unread`. False if there was none.
    fn fetch(&self, state: &mut State) -> Result<bool> {
        if state.stopped {
            return Ok(false);
        }
        let (device, chunk) = (self.device, state.chunk.as_mut_ptr().cast());
        // SAFETY: the chunk has that length, and the lock makes it ours.
        match unsafe { call!(count prof_channel_read(device, self.channel, chunk, CHUNK as u32)) } {
            Ok(len) => {
                state.unread.extend(&state.chunk[..len.min(CHUNK)]);
                Ok(len > 0)
            }
            Err(error) if is_stopped(&error) => {
                state.stopped = true;
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Whether a read would return at once, with bytes or the end.
    pub fn is_ready(&self) -> Result<bool> {
        let mut state = self.state()?;
        Ok(!state.unread.is_empty() || self.fetch(&mut state)? || state.stopped && !state.stopping)
    }

    /// Takes from what has been fetched. With nothing there, it is the end.
    pub fn read(&self, buffer: &mut [u8]) -> Result<usize> {
        let mut state = self.state()?;
        match state.unread.read(buffer) {
            Ok(len @ 1..) => Ok(len),
            _ => state.failure.take().map_or(Ok(0), Err),
        }
    }

    pub fn flush(&self) -> Result<usize> {
        let mut with_driver = 0;
        // SAFETY: the pointer is to a live value.
        unsafe { call!(halProfDataFlush(self.device, self.channel, &mut with_driver)) }?;
        Ok(with_driver as usize + self.state()?.unread.len())
    }

    pub fn stop(&self) -> Result<()> {
        hal::api()?;
        let _control = lock(&CONTROL);
        if self.state()?.stopped {
            return Ok(());
        }
        self.state()?.stopping = true;
        let flushed = match self.flush() {
            Err(Error::MissingFunction(_)) => Ok(()),
            Err(error) if is_stopped(&error) => Ok(()),
            other => hal::tolerate(other.map(drop), &[drvError_t::DRV_ERROR_NOT_SUPPORT]),
        };
        let start = Instant::now();
        let caught_up = self.fetch_while(|fetched| fetched && start.elapsed() < CATCH_UP);
        let result = self.stop_while_fetching().and(caught_up).and(flushed);
        let mut state = self.state()?;
        (state.stopped, state.stopping, state.failure) = (true, false, result.clone().err());
        result
    }

    /// The driver hands over the last samples during the stop, to another thread, and discards
    /// those that are not read within a second.
    fn stop_while_fetching(&self) -> Result<()> {
        // SAFETY: it takes no pointer.
        let stop = || unsafe { call!(prof_stop(self.device, self.channel)) };
        thread::scope(|scope| {
            let stopper = match thread::Builder::new().spawn_scoped(scope, stop) {
                Ok(stopper) => stopper,
                Err(error) => return stop().and(Err(Error::system("start a thread", error))),
            };
            let fetched = self.fetch_while(|fetched| {
                if !fetched {
                    thread::sleep(Duration::from_micros(100));
                }
                !stopper.is_finished()
            });
            stopper.join().unwrap_or(Ok(())).and(fetched)
        })
    }

    /// Goes on past a failed read, and reports the first.
    fn fetch_while(&self, mut go_on: impl FnMut(bool) -> bool) -> Result<()> {
        let mut result = Ok(());
        loop {
            let fetched = self.fetch(&mut *self.state()?);
            let more = go_on(matches!(fetched, Ok(true)));
            result = result.and(fetched.map(drop));
            if !more {
                return result;
            }
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "npu{} channel {}", self.device, self.channel)
    }
}
