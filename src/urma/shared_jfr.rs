//! One receive queue behind many jetties.

use std::sync::{Arc, Mutex};

use super::jfc::Waitable;
use super::{
    Buffers, Completion, Jetty, JettyDescriptor, Jfc, JfcId, Jfce, Jfr, Jfs, QueueOptions, Refused,
    Result,
};
use crate::sync::{Wait, lock};

/// Marks a [`Jetty`] whose receives are posted to, and complete on, a [`SharedJfr`].
#[derive(Debug)]
pub struct Shared(());

/// A receive queue that serves many jetties, so that its buffers need not grow with their number.
/// It lives until it and they are gone, and they may be on other threads.
#[derive(Debug)]
pub struct SharedJfr {
    /// Deleting a jetty changes the queue and its Jfc.
    jfr: Arc<Mutex<Jfr>>,
    jfce: Jfce,
    jfc: JfcId,
}

impl SharedJfr {
    /// Shares `jfr`.
    pub fn new(jfr: Jfr) -> Self {
        let (jfce, jfc) = (jfr.jfc().jfce().clone(), jfr.jfc().id());
        Self { jfr: Arc::new(Mutex::new(jfr)), jfce, jfc }
    }

    /// A new jetty that receives through this queue, under its token, and whose own events go to
    /// `jfce`. A receive's [`destination`](Completion::destination) tells the jetties apart.
    pub fn jetty(&self, jfce: &Jfce, options: &QueueOptions) -> Result<Jetty<Shared>> {
        let jfc = Jfc::clamped(jfce, options.send_depth.saturating_add(1))?;
        let jfr = lock(&self.jfr);
        let mut jfs = Jfs::create(jfc, Some(&jfr), options)?;
        jfs.shared_jfr = Some(self.jfr.clone());
        Ok(Jetty::assemble(jfs, jfr.descriptor(), Shared(())))
    }

    /// Offers buffers for one message; see [`Jfr::post`].
    pub fn post(&mut self, tag: u64, buffers: impl Into<Buffers>) -> Result<(), Refused> {
        lock(&self.jfr).post(tag, buffers)
    }

    /// The next completion, if there is one.
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        lock(&self.jfr).poll()
    }

    /// The next completion. It polls for a moment, then sleeps.
    pub fn wait(&mut self, wait: impl Into<Wait>) -> Result<Completion> {
        self.next_completion(wait.into())
    }

    /// Has the next completion raise an event on the [`Jfce`].
    pub fn arm(&mut self) -> Result<()> {
        lock(&self.jfr).arm()
    }

    /// See [`Jfr::warn_below`].
    pub fn warn_below(&mut self, receives: usize) -> Result<()> {
        lock(&self.jfr).warn_below(receives)
    }

    /// How many more receives can be posted.
    pub fn room(&self) -> usize {
        lock(&self.jfr).room()
    }

    /// What a peer needs to send to the queue itself.
    pub fn descriptor(&self) -> JettyDescriptor {
        lock(&self.jfr).descriptor()
    }

    /// What [`Jfce::wait`] calls its completion queue.
    pub fn jfc_id(&self) -> JfcId {
        self.jfc
    }

    /// Like dropping it, but reports a failure, or that a jetty still uses it.
    pub fn close(self) -> Result<()> {
        lock(&super::handle::last_holder(self.jfr)?).shut_down()
    }
}

impl Waitable for SharedJfr {
    fn poll_once(&mut self) -> Result<Option<Completion>> {
        self.poll()
    }

    fn arm_all(&mut self) -> Result<()> {
        self.arm()
    }

    fn event_sources(&self) -> (&Jfce, [JfcId; 2]) {
        (&self.jfce, [self.jfc; 2])
    }
}
