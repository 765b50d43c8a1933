//! The completion queue.

use std::fmt;
use std::sync::Arc;

use super::config::within;
use super::error::{self, Error, Result};
use super::handle::Handle;
use super::jfce::{Events, Registry};
use super::{Completion, Context, Jfce};
use crate::sync::{Spinner, Wait};
use crate::sys::urma::*;

/// The most that URMA promises to return from one poll.
const BATCH: usize = 16;

/// Tells a [`Jfc`] from the others that are alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JfcId(usize);

impl JfcId {
    pub(super) fn of(raw: *mut urma_jfc_t) -> Self {
        Self(raw.addr())
    }
}

/// The C object, which a queue that had to be leaked keeps alive.
pub(super) struct RawJfc {
    handle: Handle<urma_jfc_t, Jfce>,
    jfce: Jfce,
}

impl RawJfc {
    fn acknowledge(&self, registry: &mut Registry) {
        let mut jfc = self.handle.as_ptr();
        let Some(events) = registry.jfcs.get_mut(&JfcId::of(jfc)) else { return };
        events.unreported = false;
        if let mut count @ 1.. = std::mem::take(&mut events.unacknowledged) {
            events.signal.iter().for_each(|signal| signal.lower());
            // SAFETY: the handle is live while it is registered, and that many events were taken.
            unsafe { (self.jfce.context().api().urma_ack_jfc)(&mut jfc, &mut count, 1) };
        }
    }

    fn close(&mut self) -> Result<()> {
        if self.handle.is_closed() || self.handle.is_inherited() {
            return Ok(());
        }
        // An event taken between these steps would make the delete wait for ever.
        let mut registry = self.jfce.registry();
        self.acknowledge(&mut registry);
        registry.jfcs.remove(&JfcId::of(self.handle.as_ptr()));
        self.handle.close()
    }
}

impl Drop for RawJfc {
    fn drop(&mut self) {
        // A failure is logged.
        let _ = self.close();
    }
}

/// A completion queue. It is given to one [`Jfs`](super::Jfs), [`Jfr`](super::Jfr) or
/// [`Jetty`](super::Jetty), and polled through that: polling changes the queue as well, and with
/// one owner neither needs a lock. To wait for many queues, let their Jfcs share a [`Jfce`].
pub struct Jfc {
    pub(super) raw: Arc<RawJfc>,
    pub(super) depth: usize,
    api: &'static Api,
    /// At least `BATCH` long. Fields that udma never writes stay zero.
    records: Vec<urma_cr_t>,
    next: usize,
    polled: usize,
}

impl Jfc {
    /// A queue for `depth` completions, whose events go to `jfce`. A send queue needs one more than
    /// its own depth.
    pub fn new(jfce: &Jfce, depth: usize) -> Result<Self> {
        let context = jfce.context();
        within("a Jfc's depth", depth, context.limits().max_jfc_depth)?;
        let api = context.api();
        let mut config =
            urma_jfc_cfg_t { depth: depth as u32, jfce: jfce.as_raw(), ..Default::default() };
        // SAFETY: the flags are plain bits, the arguments are valid, and the handle keeps the Jfce.
        let handle = unsafe {
            config.flag.bs.set_lock_free(1);
            let make = || (api.urma_create_jfc)(context.as_raw(), &mut config);
            let destructor = ("urma_delete_jfc", api.urma_delete_jfc);
            Handle::create("urma_create_jfc", make, destructor, jfce.clone())?
        };
        jfce.registry().jfcs.insert(JfcId::of(handle.as_ptr()), Events::default());
        let raw = Arc::new(RawJfc { handle, jfce: jfce.clone() });
        Ok(Self { raw, depth, api, records: vec![Default::default(); BATCH], next: 0, polled: 0 })
    }

    /// For a queue, which reports a depth that is out of range in the caller's terms.
    pub(super) fn clamped(jfce: &Jfce, depth: usize) -> Result<Self> {
        Self::new(jfce, depth.clamp(1, jfce.context().limits().max_jfc_depth.max(1)))
    }

    /// What [`Jfce::wait`] calls it.
    pub fn id(&self) -> JfcId {
        JfcId::of(self.as_raw())
    }

    /// Where its events go.
    pub fn jfce(&self) -> &Jfce {
        &self.raw.jfce
    }

    /// The C handle, valid while `self` is.
    #[inline]
    pub fn as_raw(&self) -> *mut urma_jfc_t {
        self.raw.handle.as_ptr()
    }

    /// Like dropping it, but reports a failure.
    pub fn close(mut self) -> Result<()> {
        self.shut_down()
    }

    pub(super) fn shut_down(&mut self) -> Result<()> {
        Arc::get_mut(&mut self.raw).ok_or(Error::InUse)?.close()
    }

    pub(super) fn context(&self) -> &Context {
        self.jfce().context()
    }

    /// The oldest record, which stays until [`consume`](Self::consume).
    #[inline(always)]
    pub(super) fn peek(&mut self) -> Result<Option<&urma_cr_t>> {
        if self.next == self.polled {
            (self.next, self.polled) = (0, 0);
            self.fetch()?;
        }
        Ok(self.records[..self.polled].get(self.next))
    }

    /// Adds what one poll of the device gives, and returns how many that is.
    #[inline(always)]
    fn fetch(&mut self) -> Result<usize> {
        let records = self.records[self.polled..][..BATCH].as_mut_ptr();
        // SAFETY: the handle is live and there is room. Its queue has the same owner, so nothing
        // else uses either.
        let count = unsafe { (self.api.urma_poll_jfc)(self.as_raw(), BATCH as i32, records) };
        let count = error::count("urma_poll_jfc", count)?;
        self.polled += count;
        Ok(count)
    }

    /// Takes all records out of the device, to be peeked at later.
    pub(super) fn gather(&mut self) -> Result<()> {
        loop {
            self.reserve();
            if self.fetch()? == 0 {
                return Ok(());
            }
        }
    }

    /// Adds a record after those that have left the device.
    pub(super) fn append(&mut self, record: urma_cr_t) {
        self.reserve();
        self.records[self.polled] = record;
        self.polled += 1;
    }

    fn reserve(&mut self) {
        self.records.drain(..self.next);
        (self.next, self.polled) = (0, self.polled - self.next);
        self.records.resize(self.polled + BATCH, Default::default());
    }

    /// Takes out the first gathered record with this status. False if there is none.
    pub(super) fn remove(&mut self, status: urma_cr_status) -> bool {
        let unread = &mut self.records[self.next..self.polled];
        let Some(at) = unread.iter().position(|record| record.status == status) else {
            return false;
        };
        unread[at..].rotate_left(1);
        self.polled -= 1;
        true
    }

    pub(super) fn has_unread(&self) -> bool {
        self.next < self.polled
    }

    #[inline]
    pub(super) fn consume(&mut self) {
        self.next += 1;
    }

    pub(super) fn arm(&mut self) -> Result<()> {
        let mut registry = self.jfce().registry();
        if registry.jfcs.get(&self.id()).is_some_and(|events| events.signal.is_some()) {
            self.jfce().drain(&mut registry)?;
        }
        // On udma, acknowledging is what lets the next arming count.
        self.raw.acknowledge(&mut registry);
        drop(registry);
        // SAFETY: as in `peek`.
        error::check("urma_rearm_jfc", unsafe { (self.api.urma_rearm_jfc)(self.as_raw(), false) })
    }
}

impl fmt::Debug for Jfc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jfc").field("id", &self.id()).field("depth", &self.depth).finish()
    }
}

/// A queue that can be waited on.
pub(super) trait Waitable {
    fn poll_once(&mut self) -> Result<Option<Completion>>;
    fn arm_all(&mut self) -> Result<()>;
    fn event_sources(&self) -> (&Jfce, [JfcId; 2]);

    /// Polls for a moment, then sleeps.
    #[inline]
    fn next_completion(&mut self, mut wait: Wait) -> Result<Completion> {
        let (mut spinner, mut armed) = (Spinner::default(), false);
        loop {
            if let Some(completion) = self.poll_once()? {
                return Ok(completion);
            }
            wait = wait.start();
            if spinner.spin(wait) {
                continue;
            }
            if wait.expired() {
                return self.poll_once()?.ok_or(Error::TimedOut);
            }
            // Arming says nothing of earlier completions, so a poll comes between it and the sleep.
            if armed {
                let (jfce, jfcs) = self.event_sources();
                jfce.sleep_for(&jfcs, wait)?;
            } else {
                self.arm_all()?;
            }
            armed = !armed;
        }
    }
}
