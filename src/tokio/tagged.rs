//! Tagged messaging.

use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{self, Poll};

use futures_core::Stream;

use super::aside::{Aside, Job, Pause};
use super::budget::{TURN, charge, gather, total_len};
use super::watcher::{Need, Watcher, unless_short};
use crate::link::Respite;
use crate::sync::Wait;
use crate::tagged::{
    self, Address, Claim, Completion, Destination, EndpointOptions, Envelope, Error, Filter, Part,
    Parts, Peer, Refused, Report, Result, Ticket,
};
use crate::urma::Context;

/// A [`tagged::Endpoint`] whose calls are async. It is also a [`Stream`], which never ends, of the
/// completions of posted operations.
///
/// As there, messages move within its calls, and any one that is awaited serves all operations. To
/// wait for several at once, post them and read the stream.
///
/// Dropping it closes it on another thread, for which a runtime's shutdown waits.
pub struct Endpoint {
    watcher: Watcher,
    respite: Respite,
    endpoint: Aside<tagged::Endpoint>,
}

impl Endpoint {
    /// Makes an endpoint that peers find at `address`: `name` or `host:port/name`.
    pub async fn listen(context: &Context, address: &str) -> Result<Self> {
        Self::listen_with(context, address, &EndpointOptions::default()).await
    }

    /// Makes an endpoint with chosen options.
    pub async fn listen_with(
        context: &Context,
        address: &str,
        options: &EndpointOptions,
    ) -> Result<Self> {
        let (context, address, options) = (context.clone(), address.to_owned(), options.clone());
        let listen = move || tagged::Endpoint::listen_with(&context, &address, &options);
        Self::new(Job::start(listen).await?)
    }

    /// Makes an endpoint at an unused address, and connects it to the one at `server`, waiting for that
    /// to appear if need be.
    pub async fn attach(context: &Context, server: &str) -> Result<(Self, Peer)> {
        Self::attach_with(context, server, &EndpointOptions::default()).await
    }

    /// Like [`attach`](Self::attach), with chosen options.
    pub async fn attach_with(
        context: &Context,
        server: &str,
        options: &EndpointOptions,
    ) -> Result<(Self, Peer)> {
        let address = tagged::unused_address(&server.parse()?, context)?;
        let mut endpoint = Self::listen_with(context, &address, options).await?;
        let peer = endpoint.peer(server).await?;
        let mut pause = Pause::default();
        loop {
            match endpoint.connect(peer).await {
                Err(Error::NotFound(_)) => pause.take().await,
                other => return other.map(|()| (endpoint, peer)),
            }
        }
    }

    /// Takes over an endpoint. It panics outside a runtime.
    pub fn new(mut endpoint: tagged::Endpoint) -> Result<Self> {
        let watcher = Watcher::new::<Error>(&mut endpoint)?;
        Ok(Self { watcher, respite: Respite::default(), endpoint: Aside::new(endpoint) })
    }

    /// The blocking endpoint, for the calls that never wait, such as `cancel` and `remove`.
    #[inline]
    pub fn get_mut(&mut self) -> &mut tagged::Endpoint {
        self.watcher.forget();
        &mut self.endpoint
    }

    /// The blocking endpoint.
    pub fn into_inner(self) -> tagged::Endpoint {
        self.endpoint.into_inner()
    }

    /// Repeats a call that does not wait.
    #[inline(always)]
    fn poll_call<R>(
        &mut self,
        cx: &mut task::Context<'_>,
        need: Need,
        mut call: impl FnMut(&mut tagged::Endpoint) -> Result<R>,
    ) -> Poll<Result<R>> {
        self.watcher.poll(cx, &mut *self.endpoint, need, |endpoint| {
            let result = unless_short(call(endpoint));
            // The endpoint takes its own only in calls that wait.
            match result {
                _ if need != Need::Arrival => {}
                Ok(None) => _ = self.respite.take(),
                _ => self.respite.count(0),
            }
            result
        })
    }

    #[inline(always)]
    fn call<R>(
        &mut self,
        need: Need,
        mut call: impl FnMut(&mut tagged::Endpoint) -> Result<R>,
    ) -> impl Future<Output = Result<R>> {
        poll_fn(move |cx| self.poll_call(cx, need, &mut call))
    }

    /// The entry for the endpoint at `address`: see [`tagged::Endpoint::peer`].
    pub async fn peer(&mut self, address: &str) -> Result<Peer> {
        let mut address: Address = address.parse()?;
        if !address.is_local() {
            let context = self.context().clone();
            address = Job::start(move || tagged::resolved(&address, &context)).await?;
        }
        self.endpoint.peer(&address)
    }

    /// Connects to a peer ahead of its first use, or again. If the future is dropped, that goes on.
    pub async fn connect(&mut self, peer: Peer) -> Result<()> {
        if unless_short(self.endpoint.connect(peer, Wait::No))?.is_some() {
            return Ok(());
        }
        self.call(Need::Particular, |it| it.await_connection(peer, Wait::No)).await
    }

    /// Sends a copy of `message`, waiting for the connection and for room. If the future is dropped,
    /// nothing is sent.
    #[inline]
    pub async fn send(&mut self, to: impl Into<Destination>, message: &[u8]) -> Result<()> {
        let to = to.into();
        if message.len() > TURN {
            return Box::pin(self.send_vectored(to, &[message])).await;
        }
        // It would meet the same error again.
        if !(self.watcher.lets_pass() && self.endpoint.send(to, message, Wait::No).is_ok()) {
            self.call(Need::Particular, |it| it.send(to, message, Wait::No)).await?;
        }
        charge(message.len());
        Ok(())
    }

    /// Like [`send`](Self::send), of the concatenation of any number of segments.
    pub async fn send_vectored(
        &mut self,
        to: impl Into<Destination>,
        segments: &[&[u8]],
    ) -> Result<()> {
        let (to, len) = (to.into(), total_len(segments));
        if len > TURN
            && let Some(mut draft) = self.call(Need::Particular, |it| it.try_draft(to, len)).await?
        {
            gather(segments, &mut draft).await;
            let mut draft = Some(Parts::from(draft));
            return self.call(Need::Particular, |it| it.try_send_draft(to, &mut draft)).await;
        }
        self.call(Need::Particular, |it| it.send_vectored(to, segments, Wait::No)).await?;
        charge(len);
        Ok(())
    }

    /// Waits for a message, and lends its payload to `read` where it lies. If the future is dropped, no
    /// message is taken.
    #[inline]
    pub async fn recv_with<R>(
        &mut self,
        filter: impl Into<Filter>,
        read: impl FnOnce(&Envelope, &[u8]) -> R,
    ) -> Result<R> {
        let (filter, mut read) = (filter.into(), Some(read));
        let mut once = |envelope: &Envelope, payload: &[u8]| {
            charge(payload.len());
            read.take().expect("one message is lent")(envelope, payload)
        };
        if self.watcher.lets_pass() {
            match self.endpoint.recv_with(filter, Wait::No, &mut once) {
                Ok(result) => {
                    self.respite.count(0);
                    return Ok(result);
                }
                Err(Error::Empty) => _ = self.respite.take(),
                Err(error) => return Err(error),
            }
        }
        self.call(Need::Arrival, |it| it.recv_with(filter, Wait::No, &mut once)).await
    }

    /// Like [`recv_with`](Self::recv_with), but hands the payload over. A large one is not
    /// copied again.
    pub async fn recv_owned(&mut self, filter: impl Into<Filter>) -> Result<(Envelope, Part)> {
        let filter = filter.into();
        let received = self.call(Need::Arrival, |it| it.recv_owned(filter, Wait::No)).await;
        received.inspect(|(envelope, _)| charge(envelope.len))
    }

    /// Waits for one message, and lends `read` that one and matching ones that are ready behind it,
    /// up to `max` and 4,096 in all. Returns how many that was.
    #[inline]
    pub async fn recv_batch(
        &mut self,
        filter: impl Into<Filter>,
        max: usize,
        mut read: impl FnMut(&Envelope, &[u8]),
    ) -> Result<usize> {
        let (filter, max, mut bytes) = (filter.into(), max.min(4096), 0);
        let mut count = |envelope: &Envelope, payload: &[u8]| {
            bytes += size_of::<Envelope>() + payload.len();
            read(envelope, payload);
        };
        let batch = |it: &mut tagged::Endpoint| it.recv_batch(filter, max, Wait::No, &mut count);
        self.call(Need::Arrival, batch).await.inspect(|_| charge(bytes))
    }

    /// Waits for the message that a receive with this filter would take. It stays where it is.
    pub async fn peek(&mut self, filter: impl Into<Filter>) -> Result<Envelope> {
        let filter = filter.into();
        self.call(Need::Arrival, |it| it.peek(filter, Wait::No)).await
    }

    /// Like [`peek`](Self::peek), but keeps the message for [`post_claimed`](Self::post_claimed).
    pub async fn claim(&mut self, filter: impl Into<Filter>) -> Result<Claim> {
        let filter = filter.into();
        self.call(Need::Arrival, |it| it.claim(filter, Wait::No)).await
    }

    /// Like [`peek`](Self::peek), but drops the message.
    pub async fn discard(&mut self, filter: impl Into<Filter>) -> Result<Envelope> {
        let filter = filter.into();
        self.call(Need::Arrival, |it| it.discard(filter, Wait::No)).await
    }

    /// See [`tagged::Endpoint::post_send`].
    #[inline]
    pub fn post_send(
        &mut self,
        to: impl Into<Destination>,
        buffers: impl Into<Parts>,
        report: impl Into<Report>,
    ) -> Result<Ticket, Refused> {
        self.get_mut().post_send(to, buffers, report)
    }

    /// See [`tagged::Endpoint::post_recv`].
    #[inline]
    pub fn post_recv(
        &mut self,
        filter: impl Into<Filter>,
        buffers: impl Into<Parts>,
        report: impl Into<Report>,
    ) -> Result<Ticket, Refused> {
        self.get_mut().post_recv(filter, buffers, report)
    }

    /// See [`tagged::Endpoint::post_claimed`].
    pub fn post_claimed(
        &mut self,
        claim: Claim,
        buffers: impl Into<Parts>,
        report: impl Into<Report>,
    ) -> Ticket {
        self.get_mut().post_claimed(claim, buffers, report)
    }

    /// Takes the oldest completion, waiting for one. If the future is dropped, none is taken, and the
    /// operations keep their buffers.
    #[inline]
    pub async fn wait(&mut self) -> Result<Completion> {
        poll_fn(|cx| self.poll_completion(cx)).await
    }

    #[inline]
    fn poll_completion(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<Completion>> {
        self.poll_call(cx, Need::Arrival, |it| it.wait(Wait::No).inspect(|it| charge(it.len)))
    }

    /// Like [`wait`](Self::wait), for one operation.
    pub async fn wait_for(&mut self, ticket: Ticket) -> Result<Completion> {
        let completion = self.call(Need::Arrival, |it| it.wait_for(ticket, Wait::No)).await;
        completion.inspect(|it| charge(it.len))
    }

    /// See [`tagged::Endpoint::flush`].
    pub async fn flush(&mut self) -> Result<()> {
        self.call(Need::Particular, |it| it.flush(Wait::No)).await
    }

    /// Like dropping it, but waits for the end and reports a failure: see
    /// [`tagged::Endpoint::close`].
    pub async fn close(self) -> Result<()> {
        let endpoint = self.endpoint;
        Job::start(move || endpoint.into_inner().close()).await
    }

    /// Like [`close`](Self::close), but goes on for as long as `wait` says, even if the future is
    /// dropped.
    pub async fn close_timeout(self, wait: impl Into<Wait>) -> Result<()> {
        let (endpoint, wait) = (self.endpoint, wait.into());
        Job::start(move || endpoint.into_inner().close_timeout(wait)).await
    }
}

impl Stream for Endpoint {
    type Item = Result<Completion>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        Pin::into_inner(self).poll_completion(cx).map(Some)
    }
}

impl Deref for Endpoint {
    type Target = tagged::Endpoint;

    fn deref(&self) -> &tagged::Endpoint {
        &self.endpoint
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.fmt(f)
    }
}
