//! The agent's work for a sender: the control socket, and replacing a send queue that failed.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use super::agent::Pace;
use super::control::{Control, TURN, UNEXPECTED};
use super::outbox::Outbox;
use super::{Error, Result};
use crate::sync::{BiasedLock, Event, Next, Socket};
use crate::urma::{self, Jfce, Publisher, QueueConfig, RemoteJetty, RemoteSegment, Segment};

/// What the application's thread and the agent share, outside the [`Outbox`].
pub(super) struct Shared {
    pub socket: Socket,
    /// Set when the agent has news.
    pub news: Event,
    /// The receiver's position, as last told on the socket.
    pub head: AtomicU64,
    /// How many large messages the receiver has fetched.
    pub fetched: AtomicU64,
}

/// All that a send queue for the lane is made of.
pub(super) struct Route {
    pub jfce: Jfce,
    pub config: QueueConfig,
    pub mirror: Segment,
    pub target: RemoteJetty,
    pub lane: RemoteSegment,
}

impl Route {
    pub fn publisher(&self) -> urma::Result<Publisher> {
        Publisher::new(&self.jfce, self.config.clone(), &self.mirror, &self.target, &self.lane)
    }
}

pub(super) struct SenderTask {
    shared: Arc<Shared>,
    outbox: Arc<BiasedLock<Outbox>>,
    route: Route,
    /// A new send queue that waits for the receiver's position.
    replacement: Option<Publisher>,
    last_progress: u64,
    pace: Pace,
}

impl SenderTask {
    pub fn new(shared: Arc<Shared>, outbox: Arc<BiasedLock<Outbox>>, route: Route) -> Self {
        Self { shared, outbox, route, replacement: None, last_progress: 0, pace: Pace::default() }
    }

    pub fn run(&mut self) -> Next {
        self.serve().unwrap_or_else(|error| {
            self.outbox.as_helper(|outbox| outbox.fail(error));
            self.shared.socket.shut_down();
            self.shared.news.set();
            Next::Done
        })
    }

    fn serve(&mut self) -> Result<Next> {
        let (mut sleeps_at, mut resume_at, mut news) = (None, None, false);
        for _ in 0..TURN {
            let Some(message) = Control::receive(&self.shared.socket)? else { break };
            news |= !matches!(message, Control::Sleeping(_));
            match message {
                Control::Sleeping(position) => sleeps_at = Some(position),
                Control::Resume(position) => resume_at = Some(position),
                Control::Room(position) => _ = self.shared.head.fetch_max(position, Release),
                Control::Fetched(count) => _ = self.shared.fetched.fetch_max(count, Release),
                Control::Bye(position) => {
                    self.shared.head.fetch_max(position, Release);
                    return Err(Error::Closed);
                }
                _ => return Err(UNEXPECTED),
            }
        }
        let (progress, backlog, broken) = self.outbox.as_helper(|outbox| -> Result<_> {
            if let Some(position) = resume_at {
                outbox.resume(self.replacement.take().ok_or(UNEXPECTED)?, position)?;
            }
            if let Some(position) = sleeps_at {
                outbox.receiver_sleeps(position);
            }
            let progress = outbox.watch(self.last_progress);
            Ok((progress?, outbox.has_backlog(), outbox.take_broken()))
        })?;
        // Outside the lock, so that the application's deadlines hold meanwhile.
        if let Some(broken) = broken {
            if !broken.stop() {
                return Err(urma::Error::Invalid("a failed send queue could not be stopped").into());
            }
            self.replacement = Some(self.route.publisher()?);
            Control::Restarted.send(&self.shared.socket);
        }
        if news {
            self.shared.news.set();
        }
        let Some(progress) = progress else { return Ok(Next::Idle) };
        let progressed = std::mem::replace(&mut self.last_progress, progress) != progress;
        // Only requests that found the send queue full depend on how soon the agent is back.
        Ok(Next::After(if backlog { self.pace.next(progressed) } else { Pace::SLOWEST }))
    }
}
