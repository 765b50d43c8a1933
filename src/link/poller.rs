//! Sleeping on any number of links at once.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::agent::Agent;
use super::{Error, Result};
use crate::pollable::AnyOf;
use crate::sync::{Event, Spawner, Spinner, Wait, sleep_on, try_lock};
use crate::urma::{Context, Jfc, Jfce, Jfr, QueueOptions};

/// The part of a [`Poller`] that the agent's tasks may hold.
pub(super) struct Bell {
    pub jfce: Jfce,
    /// Set when the agent has news.
    pub news: Event,
    /// Whether a sleep may follow that has not been [nudged](Poller::nudge).
    is_cleared: AtomicBool,
    epoll: OnceLock<AnyOf>,
    /// An empty queue. Polling it has the software device read and write its sockets.
    driver: Option<Mutex<Jfr>>,
}

/// What one thread at a time sleeps on: [`clear`](Self::clear), arm each link, poll them all once
/// more, and [`sleep`](Self::sleep). Every blocking call on one of its links clears it.
#[derive(Clone)]
pub(crate) struct Poller {
    pub(super) bell: Arc<Bell>,
    pub(super) agent: Arc<Agent>,
    pub(super) patience: Duration,
}

impl Poller {
    /// How long a peer on another host may be silent, by default.
    pub const PATIENCE: Duration = Duration::from_secs(10);

    pub fn new(context: &Context) -> Result<Self> {
        let (agent, jfce) = (Agent::of(context)?, Jfce::new(context)?);
        let driver = if context.network().is_some() && context.device().is_software() {
            let mut config = QueueOptions::new(context);
            config.receive_depth = 1;
            Some(Mutex::new(Jfr::new(Jfc::new(&jfce, 1)?, &config)?))
        } else {
            None
        };
        let news = Event::new().map_err(Error::system("make an event"))?;
        let (is_cleared, epoll) = Default::default();
        let bell = Arc::new(Bell { jfce, news, is_cleared, epoll, driver });
        Ok(Self { bell, agent, patience: Self::PATIENCE })
    }

    /// Sets how long the peers of links made from now on may be silent, if they are on other hosts.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn context(&self) -> &Context {
        self.bell.jfce.context()
    }

    /// Adds tasks to the agent. Cancel them before the last poller of the context is dropped.
    pub fn spawner(&self) -> &Spawner {
        self.agent.spawner()
    }

    /// Moves data that travels by TCP, sooner than the device's own thread would. Call it when a
    /// look at the lanes has found nothing.
    #[inline]
    pub fn drive(&self) {
        if let Some(mut driver) = self.bell.driver.as_ref().and_then(try_lock) {
            // It has no receives, so nothing to report.
            let _ = driver.poll();
        }
    }

    /// Forgets past wake-ups.
    pub fn clear(&self) -> Result<()> {
        self.bell.news.clear();
        self.bell.is_cleared.store(true, Relaxed);
        while self.bell.jfce.poll()?.is_some() {}
        Ok(())
    }

    /// Wakes it.
    pub fn ring(&self) {
        self.bell.news.set();
    }

    /// Keeps the next sleep from happening. Call it when a look has found nothing for its caller, but
    /// has used up what was armed, or has left work to do.
    #[inline]
    pub fn nudge(&self) {
        if self.bell.is_cleared.load(Relaxed) {
            self.bell.is_cleared.store(false, Relaxed);
            self.ring();
        }
    }

    /// Sleeps until a link is made or ends, or an armed one has something new.
    pub fn sleep(&self, wait: Wait) -> Result<()> {
        sleep_on(self.sources(), wait).map_err(Error::system("sleep"))
    }

    pub fn sources(&self) -> [BorrowedFd<'_>; 2] {
        [self.bell.news.as_fd(), self.bell.jfce.as_fd()]
    }

    /// Whether it has given out its descriptor, so that calls which wait are made without waiting.
    pub fn is_watched(&self) -> bool {
        self.bell.epoll.get().is_some()
    }

    /// Readable whenever [`sleep`](Self::sleep) would return.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        if let Some(epoll) = self.bell.epoll.get() {
            return Ok(epoll.as_fd());
        }
        let made = AnyOf::new(&self.sources()).map_err(Error::system("make a descriptor"))?;
        Ok(self.bell.epoll.get_or_init(|| made).as_fd())
    }
}

/// Paces a loop that waits for links: it polls for a moment, then arms them, and then sleeps.
pub(crate) struct Waiter {
    wait: Wait,
    spinner: Spinner,
    armed: bool,
}

impl Waiter {
    #[inline]
    pub fn new(wait: Wait) -> Self {
        Self { wait, spinner: Spinner::default(), armed: false }
    }

    /// What is left of the wait, for a step that shares its deadline.
    pub fn rest(&mut self) -> Wait {
        self.wait = self.wait.start();
        self.wait
    }

    /// Call when a look has found nothing. True if the caller must arm its links before the next.
    #[inline]
    pub fn pause(&mut self, poller: &Poller) -> Result<bool> {
        poller.drive();
        self.pause_on(|| poller.clear(), |wait| poller.sleep(wait))
    }

    /// [`pause`](Self::pause), for a caller that sleeps on something else.
    #[inline]
    pub fn pause_on(
        &mut self,
        clear: impl FnOnce() -> Result<()>,
        sleep: impl FnOnce(Wait) -> Result<()>,
    ) -> Result<bool> {
        let wait = self.rest();
        if self.spinner.spin(wait) {
            return Ok(false);
        }
        if wait.expired() {
            return Err(Error::TimedOut);
        }
        self.armed = !self.armed;
        if self.armed { clear() } else { sleep(wait) }.map(|()| self.armed)
    }

    /// Call instead of a pause when a look has done some work. Fails if the time has run out.
    pub fn progressed(&mut self) -> Result<()> {
        (self.spinner, self.armed) = (Spinner::default(), false);
        if self.rest().expired() { Err(Error::TimedOut) } else { Ok(()) }
    }
}
