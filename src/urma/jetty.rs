//! A send queue and a receive queue under one name.

use super::jfc::Waitable;
use super::{
    Buffers, Completion, Context, Error, JettyDescriptor, JettyId, Jfc, Jfce, Jfr, Jfs,
    QueueConfig, Refused, Request, Result,
};
use crate::sync::Wait;
use crate::sys::urma::urma_jetty_t;

/// A reliable endpoint that sends to any imported target, and receives from any peer that has its
/// descriptor.
///
/// Dropping it abandons the requests in flight: each may or may not have happened.
#[derive(Debug)]
pub struct Jetty {
    // The C jetty, which must go before its Jfr.
    pub(super) jfs: Jfs,
    jfr: Jfr,
    receives_first: bool,
}

impl Jetty {
    /// A jetty of the default sizes, with its own [`Jfce`].
    pub fn new(context: &Context) -> Result<Self> {
        Self::with_config(&Jfce::new(context)?, &QueueConfig::new(context))
    }

    /// A jetty of chosen sizes, whose events go to `jfce`.
    pub fn with_config(jfce: &Jfce, config: &QueueConfig) -> Result<Self> {
        let most = jfce.context().limits().max_jfc_depth;
        // The queues report a depth that is out of range in the caller's terms.
        let jfc = |depth: usize| Jfc::new(jfce, depth.clamp(1, most.max(1)));
        let jfr = Jfr::new(jfc(config.receive_depth)?, config)?;
        Self::from_queues(jfc(config.send_depth.saturating_add(1))?, jfr, config)
    }

    /// A jetty whose send completions go to `jfc`, and that receives through `jfr`. Both must be on
    /// one [`Jfce`].
    pub fn from_queues(jfc: Jfc, jfr: Jfr, config: &QueueConfig) -> Result<Self> {
        if jfc.jfce().as_raw() != jfr.jfc().jfce().as_raw() {
            return Err(Error::Invalid("the two Jfcs of a jetty must share a Jfce"));
        }
        Ok(Self { jfs: Jfs::create(jfc, Some(&jfr), config)?, jfr, receives_first: false })
    }

    /// What a peer needs to [import](Context::import_jetty) it.
    pub fn descriptor(&self) -> JettyDescriptor {
        JettyDescriptor::new(self.id(), true, self.jfr.token)
    }

    /// What receivers see as the source.
    pub fn id(&self) -> JettyId {
        self.jfs.id()
    }

    /// Starts a request.
    #[inline(always)]
    pub fn post(&mut self, request: Request<'_>) -> Result<(), Refused> {
        self.jfs.post(request)
    }

    /// Starts requests in order; see [`Jfs::post_all`].
    pub fn post_all(&mut self, requests: &mut Vec<Request<'_>>) -> Result<()> {
        self.jfs.post_all(requests)
    }

    /// Offers buffers for one message; see [`Jfr::post`].
    #[inline]
    pub fn post_receive(&mut self, tag: u64, buffers: impl Into<Buffers>) -> Result<(), Refused> {
        self.jfr.post(tag, buffers)
    }

    /// The next completion of a request, if there is one. They come in the order posted.
    #[inline]
    pub fn poll_send(&mut self) -> Result<Option<Completion>> {
        self.jfs.poll()
    }

    /// The next completion of a receive, if there is one.
    #[inline]
    pub fn poll_receive(&mut self) -> Result<Option<Completion>> {
        self.jfr.poll()
    }

    /// The next completion of either kind, if there is one. Neither kind starves the other.
    #[inline]
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        for _ in 0..2 {
            self.receives_first = !self.receives_first;
            let completion = if self.receives_first { self.jfr.poll() } else { self.jfs.poll() }?;
            if completion.is_some() {
                return Ok(completion);
            }
        }
        Ok(None)
    }

    /// The next completion of either kind. It polls for a moment, then sleeps.
    pub fn wait(&mut self, wait: impl Into<Wait>) -> Result<Completion> {
        self.next_completion(wait.into())
    }

    /// The next completion of a request. It polls for a moment, then sleeps.
    pub fn wait_send(&mut self, wait: impl Into<Wait>) -> Result<Completion> {
        self.jfs.wait(wait)
    }

    /// The next completion of a receive. It polls for a moment, then sleeps.
    pub fn wait_receive(&mut self, wait: impl Into<Wait>) -> Result<Completion> {
        self.jfr.wait(wait)
    }

    /// Has the next completion of each kind raise an event on the [`Jfce`].
    pub fn arm(&mut self) -> Result<()> {
        self.jfs.arm()?;
        self.jfr.arm()
    }

    /// Has the next completion of a receive raise an event on the [`Jfce`].
    pub fn arm_receive(&mut self) -> Result<()> {
        self.jfr.arm()
    }

    /// How many requests have not been retired.
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.jfs.in_flight()
    }

    /// The completion queue of its requests.
    pub fn send_jfc(&self) -> &Jfc {
        self.jfs.jfc()
    }

    /// Its receive queue.
    pub fn jfr(&self) -> &Jfr {
        &self.jfr
    }

    /// The C handle, valid while `self` is.
    pub fn as_raw(&self) -> *mut urma_jetty_t {
        self.jfs.raw_address().cast()
    }

    /// Like dropping it, but reports the first failure.
    pub fn close(mut self) -> Result<()> {
        self.jfs.shut_down().and(self.jfr.shut_down())
    }
}

impl Waitable for Jetty {
    #[inline]
    fn poll_once(&mut self) -> Result<Option<Completion>> {
        self.poll()
    }

    fn arm_all(&mut self) -> Result<()> {
        self.arm()
    }

    fn jfcs(&self) -> [&Jfc; 2] {
        [self.jfs.jfc(), self.jfr.jfc()]
    }
}
