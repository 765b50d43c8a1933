//! [`QueChan`].

use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::Duration;

use futures_core::Stream;
use futures_sink::Sink;

use super::aside::{Aside, HANDSHAKE, Job, until_found};
use super::budget::{TURN, charge, gather, total_len};
use super::watcher::{Failure, Need, Watcher, unless_short};
use crate::link::Link;
use crate::queue::{
    self, AttachOptions, Error, Item, Outgoing, OwnedItem, QueueOptions, Receipt, Result, Side,
    Slot,
};
use crate::sync::Wait;
use crate::urma::Context;

/// How long closing waits for room for the item that the sink still has.
const LINGER: Duration = Duration::from_secs(5);
/// What a small item counts as, towards the end of a batch.
const ITEM_COST: usize = 64;

/// A [`queue::QueChan`] whose calls are async. It is also a [`Stream`] of [`OwnedItem`]s, and a [`Sink`]
/// for whatever converts into an [`Outgoing`]; closing the sink [finishes](Self::finish).
///
/// Dropping it closes it on another thread, for which a runtime's shutdown waits.
pub struct QueChan {
    /// By side.
    waits: [Waits; 2],
    inner: Aside<Inner>,
}

/// How one side waits. The two may be polled by different tasks.
enum Waits {
    Unlinked,
    Dialling(Job<Link, Error>),
    Linked(Watcher),
}

struct Inner {
    queue: queue::QueChan,
    /// What the sink has been given, and has found no room for. It leaves before any other.
    unsent: Option<Outgoing>,
}

impl Inner {
    fn send_unsent(&mut self, wait: Wait) -> Result<()> {
        let Some(item) = self.unsent.take() else { return Ok(()) };
        let len = item.total_len();
        self.queue.push_owned(item, wait).map(|()| charge(len)).map_err(|refused| {
            self.unsent = matches!(refused.error, Error::Full).then_some(*refused.item);
            refused.error
        })
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if !std::thread::panicking()
            && let Err(error) = self.send_unsent(LINGER.into())
        {
            tracing::warn!(queue = self.queue.address(), %error, "a sink's last item is lost");
        }
    }
}

/// Withdraws an attached consumer's request, if its future is dropped.
struct Dequeueing<'a>(&'a mut QueChan);

impl Drop for Dequeueing<'_> {
    fn drop(&mut self) {
        self.0.inner.queue.withdraw();
    }
}

impl QueChan {
    /// Creates a queue: see [`queue::QueChan::listen`].
    pub async fn listen(context: &Context, address: &str) -> Result<Self> {
        Self::listen_with(context, address, &QueueOptions::default()).await
    }

    /// Creates a queue with chosen options.
    pub async fn listen_with(
        context: &Context,
        address: &str,
        options: &QueueOptions,
    ) -> Result<Self> {
        let (context, address, options) = (context.clone(), address.to_owned(), options.clone());
        let listen = move || queue::QueChan::listen_with(&context, &address, &options);
        Self::new(Job::start(listen).await?)
    }

    /// Attaches to a queue as a producer, waiting for it to be created if need be. If the future is
    /// dropped, the owner counts no producer.
    pub async fn attach(context: &Context, address: &str) -> Result<Self> {
        Self::attach_with(context, address, &AttachOptions::default()).await
    }

    /// Attaches with chosen options, such as to be a [consumer](AttachOptions::consumer).
    pub async fn attach_with(
        context: &Context,
        address: &str,
        options: &AttachOptions,
    ) -> Result<Self> {
        let (mut queue, side) = queue::QueChan::unattached(context, address, options)?;
        let call = queue.call(side)?;
        let link = until_found(move || call.dial(Wait::No, HANDSHAKE)).await?;
        queue.adopt(side, link)?;
        Self::new(queue)
    }

    /// Takes over a handle. A queue of an NPU is [unsupported](Error::Unsupported).
    pub fn new(queue: queue::QueChan) -> Result<Self> {
        queue.check_pollable()?;
        let inner = Aside::new(Inner { queue, unsent: None });
        Ok(Self { waits: [Waits::Unlinked, Waits::Unlinked], inner })
    }

    /// The blocking handle, for the calls that never wait, such as `stats` and `depth`.
    pub fn get_mut(&mut self) -> &mut queue::QueChan {
        for waits in &mut self.waits {
            if let Waits::Linked(watcher) = waits {
                watcher.forget();
            }
        }
        &mut self.inner.queue
    }

    /// Repeats a call that does not wait, once the handle has the link for it.
    #[inline(always)]
    fn poll_call<R>(
        &mut self,
        cx: &mut task::Context<'_>,
        side: Side,
        mut call: impl FnMut(&mut Inner) -> Result<R>,
    ) -> Poll<Result<R>> {
        let need = if side == Side::Dequeue { Need::Arrival } else { Need::Particular };
        let arm =
            |it: &mut Inner| it.queue.side(side).map_or(Ok(()), |end| end.arm().map_err(Error::of));
        loop {
            if let Waits::Linked(watcher) = &mut self.waits[side as usize] {
                let attempt = |it: &mut Inner| unless_short(call(it));
                return watcher.poll_with(cx, &mut *self.inner, need, arm, attempt);
            }
            ready!(self.poll_link(cx, side))?;
        }
    }

    #[inline(always)]
    fn lets_pass(&self, side: Side) -> bool {
        matches!(&self.waits[side as usize], Waits::Linked(watcher) if watcher.lets_pass())
    }

    /// Takes a step towards being linked.
    #[cold]
    fn poll_link(&mut self, cx: &mut task::Context<'_>, side: Side) -> Poll<Result<()>> {
        let (waits, queue) = (&mut self.waits[side as usize], &mut self.inner.queue);
        if let Some(end) = queue.side(side) {
            *waits = Waits::Linked(Watcher::new::<Error>(end)?);
        } else if let Waits::Dialling(job) = waits {
            let link = ready!(Pin::new(job).poll(cx));
            *waits = Waits::Unlinked;
            queue.adopt(side, link?)?;
        } else {
            let call = queue.call(side)?;
            *waits = Waits::Dialling(Job::start(move || call.dial(Wait::No, HANDSHAKE)));
        }
        Poll::Ready(Ok(()))
    }

    /// A producer's call, which comes after what the sink was given.
    #[inline(always)]
    fn poll_produce<R>(
        &mut self,
        cx: &mut task::Context<'_>,
        mut call: impl FnMut(&mut queue::QueChan) -> Result<R>,
    ) -> Poll<Result<R>> {
        self.poll_call(cx, Side::Enqueue, |it| {
            if it.unsent.is_some() {
                it.send_unsent(Wait::No)?;
            }
            call(&mut it.queue)
        })
    }

    #[inline(always)]
    async fn produce<R>(
        &mut self,
        mut call: impl FnMut(&mut queue::QueChan) -> Result<R>,
    ) -> Result<R> {
        poll_fn(|cx| self.poll_produce(cx, &mut call)).await
    }

    /// Sends a copy of `item`, waiting only for room. If the future is dropped, nothing is sent.
    #[inline]
    pub async fn push(&mut self, item: &[u8]) -> Result<()> {
        if self.inner.unsent.is_none()
            && self.lets_pass(Side::Enqueue)
            && self.inner.queue.push_plainly(item)
        {
            return Ok(());
        }
        if item.len() > TURN {
            return Box::pin(self.push_vectored(&[item], &[])).await;
        }
        poll_fn(|cx| self.poll_produce(cx, |it| it.try_push(item))).await?;
        charge(item.len());
        Ok(())
    }

    /// Like [`push`](Self::push), for the concatenation of up to 65,536 slices, with up to 256 bytes of
    /// context.
    pub async fn push_vectored(&mut self, slices: &[&[u8]], context: &[u8]) -> Result<()> {
        let len = total_len(slices);
        if len > TURN
            && let Some(mut draft) = self.produce(|it| it.try_draft(slices, len, context)).await?
        {
            gather(slices, &mut draft).await;
            return self.inner.queue.push_draft(draft, context);
        }
        self.produce(|it| it.push_vectored(slices, context, Wait::No)).await?;
        charge(len);
        Ok(())
    }

    /// Waits for room for the first of `items`, sends with it as many of the next as fit at once, and
    /// returns how many were sent. For small items it is several times faster than [`push`](Self::push).
    #[inline]
    pub async fn push_batch(&mut self, items: &[impl AsRef<[u8]>]) -> Result<usize> {
        let Some((first, rest)) = items.split_first() else { return Ok(0) };
        self.push(first.as_ref()).await?;
        let (mut batch, mut count, mut bytes) = (self.inner.queue.batch()?, 1, 0);
        for item in rest.iter().map(AsRef::as_ref) {
            let with_it = bytes + ITEM_COST + item.len();
            // The call for the rest meets the same error.
            if with_it > TURN || batch.push_timeout(item, Wait::No).is_err() {
                break;
            }
            (count, bytes) = (count + 1, with_it);
        }
        charge(bytes);
        Ok(count)
    }

    /// [Pushes](Self::push) `item`, and waits until it is in the owner's memory. If the future is
    /// dropped, the item may be on its way: where that matters, push and [flush](Self::flush).
    pub async fn enqueue(&mut self, item: &[u8]) -> Result<()> {
        self.enqueue_vectored(&[item], &[]).await
    }

    /// Like [`enqueue`](Self::enqueue), for the concatenation of slices, with a context.
    pub async fn enqueue_vectored(&mut self, slices: &[&[u8]], context: &[u8]) -> Result<()> {
        self.push_vectored(slices, context).await?;
        self.produce(queue::QueChan::try_confirm).await
    }

    /// Waits for room for an item of `len` bytes, and lends it to be written in place.
    pub async fn reserve(&mut self, len: usize) -> Result<Slot<'_>> {
        let is_in_frame = self.produce(|it| it.try_make_slot(len)).await?;
        charge(len);
        self.inner.queue.slot(len, is_in_frame)
    }

    /// Waits for room, and sends `item` without a copy; [`receipt`](Self::receipt) hands its memory
    /// back. It is left empty once it is sent, and as it was after an error or if the future is dropped.
    pub async fn submit(&mut self, item: &mut Outgoing) -> Result<()> {
        let len = item.total_len();
        let submit = |queue: &mut queue::QueChan| {
            queue.submit(std::mem::take(item), Wait::No).map_err(|refused| {
                *item = *refused.item;
                refused.error
            })
        };
        self.produce(submit).await.map(|()| charge(len))
    }

    /// Waits until the oldest [submitted](Self::submit) item is in the owner's memory, or has failed.
    /// `None` if there is none.
    pub async fn receipt(&mut self) -> Result<Option<Receipt>> {
        if self.inner.queue.side(Side::Enqueue).is_none() {
            return Ok(None);
        }
        poll_fn(|cx| self.poll_call(cx, Side::Enqueue, |it| it.queue.receipt(Wait::No))).await
    }

    /// Waits until all that was sent is in the owner's memory.
    pub async fn flush(&mut self) -> Result<()> {
        poll_fn(|cx| self.poll_flushed(cx)).await
    }

    fn poll_flushed(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<()>> {
        if self.inner.unsent.is_none() && self.inner.queue.side(Side::Enqueue).is_none() {
            return Poll::Ready(Ok(()));
        }
        self.poll_produce(cx, |it| it.flush(Wait::No))
    }

    /// Ends this producer's stream, and [flushes](Self::flush). If the future is dropped, it can be
    /// called again.
    pub async fn finish(&mut self) -> Result<()> {
        self.produce(|it| it.finish(Wait::No)).await
    }

    /// Like dropping it, but waits for the end and reports a failure: see [`queue::QueChan::close`].
    pub async fn close(self) -> Result<()> {
        let inner = self.inner;
        Job::start(move || {
            let mut inner = inner.into_inner();
            inner.send_unsent(LINGER.into()).and(inner.queue.shut_down())
        })
        .await
    }

    /// False at the end of the stream.
    #[inline(always)]
    fn poll_item(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<bool>> {
        self.poll_call(cx, Side::Dequeue, |it| it.queue.try_find())
    }

    #[inline(always)]
    fn found(&mut self) -> Result<Item<'_>> {
        let item = self.inner.queue.found()?;
        charge(item.len());
        Ok(item)
    }

    /// Lends the next item, waiting for one: see [`queue::QueChan::dequeue`]. `None` is the end of the
    /// stream.
    ///
    /// If the future is dropped, no item is taken. One that was already on its way to an attached
    /// consumer is its next.
    #[inline]
    pub async fn dequeue(&mut self) -> Result<Option<Item<'_>>> {
        if self.lets_pass(Side::Dequeue) && self.inner.queue.find_plainly() {
            return self.found().map(Some);
        }
        let waiting = Dequeueing(self);
        let has_item = poll_fn(|cx| waiting.0.poll_item(cx)).await;
        std::mem::forget(waiting);
        if has_item? { self.found().map(Some) } else { Ok(None) }
    }

    /// Waits for one item, then shows `visit` that one and some that are ready behind it, `max` at most.
    /// Returns how many that was.
    #[inline]
    pub async fn dequeue_batch(
        &mut self,
        max: usize,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<Option<usize>> {
        if max == 0 {
            return Ok(Some(0));
        }
        let Some(first) = self.dequeue().await? else { return Ok(None) };
        visit(&first);
        let (mut count, mut bytes) = (1, ITEM_COST + first.len());
        drop(first);
        while let most @ 1.. = (TURN.saturating_sub(bytes) / (bytes / count)).min(max - count) {
            let visited = self.inner.queue.visit_ready(most.min(64), &mut |item: &[u8]| {
                bytes += ITEM_COST + item.len();
                visit(item);
            });
            count += visited;
            if visited < most.min(64) {
                break;
            }
        }
        charge(bytes);
        Ok(Some(count))
    }
}

/// An attached consumer's request stands from one poll to the next, so the owner's next item is its.
impl Stream for QueChan {
    type Item = Result<OwnedItem>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        let this = Pin::into_inner(self);
        Poll::Ready(ready!(this.poll_item(cx))?.then(|| this.found().map(Item::into_owned)))
    }
}

impl<T: Into<Outgoing>> Sink<T> for QueChan {
    type Error = Error;

    fn poll_ready(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<()>> {
        Pin::into_inner(self).poll_produce(cx, |_| Ok(()))
    }

    fn start_send(self: Pin<&mut Self>, item: T) -> Result<()> {
        let this = Pin::into_inner(self);
        if this.inner.unsent.is_some() || this.inner.queue.side(Side::Enqueue).is_none() {
            return Err(Error::Invalid("the sink was not ready"));
        }
        this.inner.unsent = Some(item.into());
        unless_short(this.inner.send_unsent(Wait::No)).map(drop)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<()>> {
        Pin::into_inner(self).poll_flushed(cx)
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<()>> {
        Pin::into_inner(self).poll_produce(cx, |it| it.finish(Wait::No))
    }
}

impl Deref for QueChan {
    type Target = queue::QueChan;

    fn deref(&self) -> &queue::QueChan {
        &self.inner.queue
    }
}

impl fmt::Debug for QueChan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.queue.fmt(f)
    }
}
