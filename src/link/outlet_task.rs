//! The agent's work for an outlet: the control socket, and replacing a send queue that failed.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Release;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::agent::Pace;
use super::control::{FromInlet, FromOutlet, UNEXPECTED};
use super::help::Helper;
use super::offer::MAX_OFFERS;
use super::outbox::Outbox;
use super::spares::Spares;
use super::wire::Wire;
use super::{Error, Result};
use crate::sync::{BiasedLock, lock};
use crate::urma::{self, Jfce, Publisher, QueueOptions, RemoteJetty, RemoteSegment, Segment};

/// What the application's thread and the agent share, outside the [`Outbox`].
pub(super) struct Shared {
    pub wire: Arc<Wire>,
    /// The receiver's position, as last told on the socket.
    pub head: AtomicU64,
    /// Why the link ended. It is set after all that the receiver said.
    pub ended: OnceLock<Error>,
    /// The slots in the receipts that came on the socket, by their numbers.
    pub receipts: Mutex<BTreeMap<u64, u16>>,
    pub has_receipts: AtomicBool,
    pub helper: Mutex<Helper>,
    pub drafts: Arc<Spares>,
}

/// All that a send queue for the lane is made of.
pub(super) struct Route {
    pub jfce: Jfce,
    pub config: QueueOptions,
    pub mirror: Segment,
    pub target: RemoteJetty,
    pub lane: RemoteSegment,
}

impl Route {
    pub fn publisher(&self) -> urma::Result<Publisher> {
        Publisher::new(&self.jfce, self.config.clone(), &self.mirror, &self.target, &self.lane)
    }
}

pub(super) struct OutletTask {
    shared: Arc<Shared>,
    outbox: Arc<BiasedLock<Outbox>>,
    route: Route,
    /// A new send queue that waits for the receiver's position.
    replacement: Option<Publisher>,
    /// What the messages of this turn have said.
    sleeps_at: Option<u64>,
    resume_at: Option<u64>,
    /// The job whose end the receiver waits to hear of. It may not have landed yet.
    owed_job: Option<u64>,
    last_progress: u64,
    pace: Pace,
}

impl OutletTask {
    pub fn new(shared: Arc<Shared>, outbox: Arc<BiasedLock<Outbox>>, route: Route) -> Self {
        Self {
            shared,
            outbox,
            route,
            replacement: None,
            sleeps_at: None,
            resume_at: None,
            owed_job: None,
            last_progress: 0,
            pace: Pace::default(),
        }
    }

    pub fn end(&self, error: &Error) {
        if self.shared.ended.get().is_none() {
            self.outbox.as_helper(|outbox| outbox.fail(error.clone()));
            let _ = self.shared.ended.set(error.clone());
        }
    }

    /// True if a poll would find something new.
    pub fn handle(&mut self, message: FromInlet) -> Result<bool> {
        let shared = &self.shared;
        let is_news = !matches!(message, FromInlet::Sleeping(_) | FromInlet::NeedHelp(_));
        match message {
            FromInlet::Sleeping(position) => self.sleeps_at = Some(position),
            FromInlet::Resume(position) => self.resume_at = Some(position),
            FromInlet::NeedHelp(job) => self.owed_job = Some(job),
            FromInlet::Room(position) => _ = shared.head.fetch_max(position, Release),
            FromInlet::Receipts(first, slots) => {
                let mut receipts = lock(&shared.receipts);
                let numbers = (0..).map(|index| first.wrapping_add(index));
                receipts.extend(numbers.zip(slots));
                // Older ones have been seen, or their slots could not have been used again.
                while receipts.len() > MAX_OFFERS {
                    receipts.pop_first();
                }
                shared.has_receipts.store(true, Release);
            }
            FromInlet::Bye(position) => {
                shared.head.fetch_max(position, Release);
                self.end(&Error::Closed);
            }
        }
        Ok(is_news)
    }

    /// Returns when to run again.
    pub fn work(&mut self, news: &mut bool) -> Result<Option<Duration>> {
        if self.shared.ended.get().is_some() {
            return Ok(None);
        }
        let pauses = [self.tend_queue(news)?, self.help()?, self.shared.drafts.sweep()];
        Ok(pauses.into_iter().flatten().min())
    }

    fn help(&mut self) -> Result<Option<Duration>> {
        let mut helper = lock(&self.shared.helper);
        if let Some(job) = self.owed_job {
            helper.step()?;
            if helper.is_busy || helper.job < job {
                return Ok(Some(self.pace.next(false)));
            }
            self.owed_job = None;
            self.shared.wire.send(&FromOutlet::Helped.into());
        }
        Ok(helper.imports.sweep())
    }

    fn tend_queue(&mut self, news: &mut bool) -> Result<Option<Duration>> {
        let (progress, backlog, broken) = self.outbox.as_helper(|outbox| -> Result<_> {
            let had_backlog = outbox.has_backlog();
            if let Some(position) = self.resume_at.take() {
                outbox.resume(self.replacement.take().ok_or(UNEXPECTED)?, position)?;
            }
            if let Some(position) = self.sleeps_at.take() {
                outbox.receiver_sleeps(position);
            }
            let progress = outbox.watch(self.last_progress);
            *news |= had_backlog && !outbox.has_backlog();
            Ok((progress?, outbox.has_backlog(), outbox.take_broken()))
        })?;
        // Outside the lock, so that the application's deadlines hold meanwhile.
        if let Some(broken) = broken {
            if !broken.stop() {
                return Err(urma::Error::Invalid("a failed send queue could not be stopped").into());
            }
            self.replacement = Some(self.route.publisher()?);
            let has_lost_frames = !self.outbox.as_helper(|outbox| outbox.is_mapped());
            self.shared.wire.send(&FromOutlet::Restarted { has_lost_frames }.into());
        }
        let Some(progress) = progress else { return Ok(None) };
        let progressed = std::mem::replace(&mut self.last_progress, progress) != progress;
        // Only requests that found the send queue full depend on how soon the agent is back.
        Ok(Some(if backlog { self.pace.next(progressed) } else { Pace::SLOWEST }))
    }
}
