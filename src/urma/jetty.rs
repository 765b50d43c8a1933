//! A send queue and a receive queue under one name.

use super::jfc::Waitable;
use super::{
    Batch, Buffers, Completion, Context, Error, JettyDescriptor, JettyId, Jfc, JfcId, Jfce, Jfr,
    Jfs, QueueOptions, Refused, RemoteJetty, Request, Result, Shared,
};
use crate::sync::Wait;
use crate::sys::urma::urma_jetty_t;

/// A reliable endpoint that sends to any imported target, and receives from any peer that has its
/// descriptor. It has its own receive queue, unless a [`SharedJfr`](super::SharedJfr) made it.
///
/// Dropping it abandons the requests in flight: each may or may not have happened.
#[derive(Debug)]
pub struct Jetty<R = Jfr> {
    // The C jetty, which must go before its Jfr.
    pub(super) jfs: Jfs,
    jfr: R,
    jfr_descriptor: JettyDescriptor,
    receives_first: bool,
}

impl Jetty {
    /// A jetty of the default sizes, with its own [`Jfce`].
    pub fn new(context: &Context) -> Result<Self> {
        Self::with_options(&Jfce::new(context)?, &QueueOptions::new(context))
    }

    /// A jetty of chosen sizes, whose events go to `jfce`.
    pub fn with_options(jfce: &Jfce, options: &QueueOptions) -> Result<Self> {
        let jfr = Jfr::new(Jfc::clamped(jfce, options.receive_depth)?, options)?;
        Self::from_queues(Jfc::clamped(jfce, options.send_depth.saturating_add(1))?, jfr, options)
    }

    /// A jetty whose send completions go to `jfc`, and that receives through `jfr`. Both must be on
    /// one [`Jfce`].
    pub fn from_queues(jfc: Jfc, jfr: Jfr, options: &QueueOptions) -> Result<Self> {
        if jfc.jfce().as_raw() != jfr.jfc().jfce().as_raw() {
            return Err(Error::Invalid("the two Jfcs of a jetty must share a Jfce"));
        }
        Ok(Self::assemble(Jfs::create(jfc, Some(&jfr), options)?, jfr.descriptor(), jfr))
    }

    /// Offers buffers for one message; see [`Jfr::post`].
    #[inline(always)]
    pub fn post_recv(&mut self, tag: u64, buffers: impl Into<Buffers>) -> Result<(), Refused> {
        self.jfr.post(tag, buffers)
    }

    /// The next completion of a receive, if there is one.
    #[inline(always)]
    pub fn poll_recv(&mut self) -> Result<Option<Completion>> {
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

    /// The next completion of a receive. It polls for a moment, then sleeps.
    #[inline(always)]
    pub fn wait_recv(&mut self, wait: impl Into<Wait>) -> Result<Completion> {
        self.jfr.wait(wait)
    }

    /// Has the next completion of each kind raise an event on the [`Jfce`].
    pub fn arm(&mut self) -> Result<()> {
        self.jfs.arm()?;
        self.jfr.arm()
    }

    /// Has the next completion of a receive raise an event on the [`Jfce`].
    pub fn arm_recv(&mut self) -> Result<()> {
        self.jfr.arm()
    }

    /// Its receive queue.
    pub fn jfr(&self) -> &Jfr {
        &self.jfr
    }

    /// See [`Jfr::warn_below`]. The event names the receive queue.
    pub fn warn_below(&mut self, receives: usize) -> Result<()> {
        self.jfr.warn_below(receives)
    }

    /// Replaces the send queue after an error; see [`Jfs::recreate`]. Posted receives stay. The new
    /// jetty is unbound and has a new [`descriptor`](Self::descriptor), which peers must import.
    pub fn recreate(&mut self) -> Result<()> {
        self.jfs.recreate_on(Some(&mut self.jfr))
    }

    /// Like dropping it, but reports the first failure.
    pub fn close(mut self) -> Result<()> {
        self.jfs.shut_down().and(self.jfr.shut_down())
    }
}

impl Jetty<Shared> {
    /// See [`Jetty::recreate`].
    pub fn recreate(&mut self) -> Result<()> {
        self.jfs.recreate_on(None)
    }

    /// Like dropping it, but reports the first failure.
    pub fn close(self) -> Result<()> {
        self.jfs.close()
    }
}

impl<R> Jetty<R> {
    pub(super) fn assemble(jfs: Jfs, jfr_descriptor: JettyDescriptor, jfr: R) -> Self {
        Self { jfs, jfr, jfr_descriptor, receives_first: false }
    }

    /// What a peer needs to [import](Context::import_jetty) it.
    pub fn descriptor(&self) -> JettyDescriptor {
        self.jfr_descriptor.for_jetty(self.id())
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

    /// Starts a batch; see [`Jfs::post_batch`].
    pub fn post_batch(&mut self, batch: Batch<'_>) -> Result<()> {
        self.jfs.post_batch(batch)
    }

    /// The next completion of a request, if there is one. They come in the order posted.
    #[inline(always)]
    pub fn poll_send(&mut self) -> Result<Option<Completion>> {
        self.jfs.poll()
    }

    /// The next completion of a request. It polls for a moment, then sleeps.
    #[inline(always)]
    pub fn wait_send(&mut self, wait: impl Into<Wait>) -> Result<Completion> {
        self.jfs.wait(wait)
    }

    /// Has the next completion of a request raise an event on the [`Jfce`].
    pub fn arm_send(&mut self) -> Result<()> {
        self.jfs.arm()
    }

    /// Connects a jetty in [`Mode::Connection`](super::Mode::Connection) to the one target that its
    /// requests may name. The peer binds its own jetty to this one.
    pub fn bind(&mut self, target: &RemoteJetty) -> Result<()> {
        self.jfs.bind(target)
    }

    /// Ends the connection. It is [in use](Error::InUse) until every request has been retired, or
    /// the jetty [stopped](Self::stop).
    pub fn unbind(&mut self) -> Result<()> {
        self.jfs.unbind()
    }

    /// Enters the error state, in which it neither sends nor receives; see [`Jfs::stop`].
    pub fn stop(&mut self) -> Result<()> {
        self.jfs.stop()
    }

    /// See [`Jfs::resume`].
    pub fn resume(&mut self) -> Result<()> {
        self.jfs.resume()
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

    /// The C handle, valid until `self` is dropped or made anew.
    pub fn as_raw(&self) -> *mut urma_jetty_t {
        self.jfs.as_raw().cast()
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

    fn event_sources(&self) -> (&Jfce, [JfcId; 2]) {
        (self.jfs.jfc().jfce(), [self.jfs.jfc().id(), self.jfr.jfc().id()])
    }
}
