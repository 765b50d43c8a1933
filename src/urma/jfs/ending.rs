//! A send queue's error state: stopping, flushing, starting again, and teardown.

use std::mem;
use std::time::Duration;

use super::Jfs;
use crate::sync::{Spinner, Wait, lock};
use crate::sys::urma::*;
use crate::urma::in_flight::InFlight;
use crate::urma::sender::{Life, RawSender};
use crate::urma::{Error, Jfr, Result, Status};

/// How long a queue in the error state has to report that it has stopped.
const FLUSH_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Ready,
    /// In the error state. Requests that have started may still land.
    Stopping,
    /// The device is done, and holds the requests that never started.
    Drained,
    /// Every request has its record in the Jfc.
    Stopped,
}

impl Jfs {
    /// Enters the error state, and waits up to a second until the device is done. Every outstanding
    /// request then has a completion to poll: its own outcome, [`Status::FLUSHED`] or
    /// [`Status::UNHANDLED`]. Posts are refused until [`recreate`](Self::recreate).
    pub fn stop(&mut self) -> Result<()> {
        if self.state == State::Ready {
            self.raw.enter(urma_jetty_state::URMA_JETTY_STATE_ERROR)?;
            self.state = State::Stopping;
            self.forget_room();
        }
        let (wait, mut spinner) = (Wait::For(FLUSH_TIME).start(), Spinner::default());
        while self.state == State::Stopping {
            // Before the poll, so that a thread that was held up does not give up unjustly.
            let is_late = wait.expired();
            self.jfc.gather()?;
            if self.jfc.remove(urma_cr_status::URMA_CR_WR_FLUSH_ERR_DONE) {
                self.state = State::Drained;
            } else if is_late {
                return Err(Error::TimedOut);
            } else if !spinner.spin(wait) {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        self.collect_unstarted()
    }

    /// For when the marker has come, as it also does after an error that the device cannot get past.
    #[cold]
    pub(super) fn collect_unstarted(&mut self) -> Result<()> {
        if self.state == State::Stopped {
            return Ok(());
        }
        self.state = State::Drained;
        self.forget_room();
        // udma also flushes the unsignalled requests that have succeeded since its last record. Only
        // one that was due a record, and those after it, are sure not to have started.
        let mut is_sure = false;
        for _ in 0..self.options.send_depth {
            let Some(mut record) = self.raw.flush_one()? else { break };
            is_sure = is_sure || self.in_flight.is_signalled(record.user_ctx);
            if !is_sure {
                record.status = urma_cr_status::URMA_CR_WR_FLUSH_ERR;
            }
            self.jfc.append(record);
        }
        // Unsignalled requests that come last and have no record have succeeded.
        let is_lost = self.in_flight.ends_signalled();
        self.append_record(if is_lost { Status::FLUSHED } else { Status::SUCCESS });
        self.abandon_remainder();
        self.state = State::Stopped;
        Ok(())
    }

    /// Gives the last request a record. It is passed over if that request has had one.
    pub(super) fn append_record(&mut self, status: Status) {
        let (user_ctx, status) = (self.in_flight.posted(), urma_cr_status(status.0));
        self.jfc.append(urma_cr_t { status, user_ctx, ..Default::default() });
    }

    /// Lets requests start again after a failure has
    /// [suspended](crate::urma::QueueOptions::suspend_on_error) the queue.
    pub fn resume(&mut self) -> Result<()> {
        if self.state != State::Ready {
            return Err(Error::Stopped);
        }
        self.raw.enter(urma_jetty_state::URMA_JETTY_STATE_READY)
    }

    /// [Stops](Self::stop) the queue, and puts a new one with a new [`id`](Self::id) in its place.
    /// The old one's completions are polled first. After a failure it can be called again.
    pub fn recreate(&mut self) -> Result<()> {
        self.recreate_on(None)
    }

    /// `own_jfr` is that of a jetty that does not share it.
    pub(in crate::urma) fn recreate_on(&mut self, own_jfr: Option<&mut Jfr>) -> Result<()> {
        self.stop()?;
        let shared = self.shared_jfr.clone();
        let mut shared = shared.as_deref().map(lock);
        let mut jfr = own_jfr.or(shared.as_deref_mut());
        jfr.iter_mut().try_for_each(|jfr| jfr.save_completions())?;
        self.forget_binding();
        self.raw.close()?;
        if self.raw.life == Life::Leaked {
            return Err(Error::Invalid("the device would not delete the old send queue"));
        }
        self.raw = RawSender::create(&self.jfc, jfr.as_deref(), &self.options)?;
        self.state = State::Ready;
        Ok(())
    }

    /// Like dropping it, but reports the first failure.
    pub fn close(mut self) -> Result<()> {
        self.shut_down()
    }

    /// Stops the device, drains, destroys, and only then lets go of what was in flight.
    pub(in crate::urma) fn shut_down(&mut self) -> Result<()> {
        let (mut stopped, mut deleted) = (Ok(()), Ok(()));
        if self.raw.life == Life::Live && !self.raw.is_inherited() {
            stopped = self.stop();
            let mut shared = self.shared_jfr.as_deref().map(lock);
            stopped = stopped.and(shared.iter_mut().try_for_each(|jfr| jfr.save_completions()));
            if let Err(error) = &stopped {
                // A delete that succeeds has stopped the queue too.
                tracing::warn!(%error, "could not drain a send queue before deleting it");
            }
            deleted = self.raw.close();
        }
        (self.state, self.remainder) = (State::Stopped, None);
        self.forget_room();
        let in_flight = mem::replace(&mut self.in_flight, InFlight::new(0));
        if !self.is_deleted() {
            mem::forget((in_flight, self.raw.is_inherited().then(|| self.shared_jfr.take())));
            return deleted.and(self.raw.close());
        }
        drop(in_flight);
        stopped.and(self.jfc.shut_down())
    }

    /// Whether the device is known to be done with it.
    pub(in crate::urma) fn is_deleted(&self) -> bool {
        self.raw.life == Life::Deleted
    }
}

impl Drop for Jfs {
    fn drop(&mut self) {
        // A failure is logged.
        let _ = self.shut_down();
    }
}
