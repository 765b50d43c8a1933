//! The byte ring.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::ops::Deref;
use std::pin::Pin;
use std::task::{self, Poll, ready};

use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};

use super::aside::{Aside, HANDSHAKE, Job, until_found};
use super::budget::{TURN, charge};
use super::watcher::{Need, Watcher, unless_short};
use crate::ring::{self, Error, Loss, Result, RingId, RingOptions, WriterOptions};
use crate::sync::Wait;
use crate::urma::Context;

/// A [`ring::Writer`] that is an [`AsyncWrite`]. Each write is one record, which is written whole or
/// not at all; only one longer than the ring goes in pieces. `shutdown` ends the stream.
#[derive(Debug)]
pub struct Writer {
    watcher: Watcher,
    writer: Aside<ring::Writer>,
}

impl Writer {
    /// Attaches to a reader or a collector, waiting for it to appear if need be.
    pub async fn attach(context: &Context, address: &str) -> Result<Self> {
        Self::attach_with(context, address, &WriterOptions::default()).await
    }

    /// Attaches with chosen options.
    pub async fn attach_with(
        context: &Context,
        address: &str,
        options: &WriterOptions,
    ) -> Result<Self> {
        let (context, address, ours) = (context.clone(), address.to_owned(), options.clone());
        let dial = move || ring::Writer::dial(&context, &address, &ours, Wait::No, HANDSHAKE);
        Self::new(ring::Writer::adopt(until_found(dial).await?, options)?)
    }

    /// Takes over a writer. It panics outside a runtime.
    pub fn new(mut writer: ring::Writer) -> Result<Self> {
        writer.set_wait(Wait::No);
        Ok(Self { watcher: Watcher::new::<Error>(&mut writer)?, writer: Aside::new(writer) })
    }

    #[inline(always)]
    fn poll_call<R>(
        &mut self,
        cx: &mut task::Context<'_>,
        mut call: impl FnMut(&mut ring::Writer) -> Result<R>,
    ) -> Poll<Result<R>> {
        self.watcher.poll(cx, &mut *self.writer, Need::Particular, |it| unless_short(call(it)))
    }

    /// Waits for room, and writes a record in place: see [`ring::Writer::write_with`].
    pub async fn write_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<bool> {
        let mut fill = Some(fill);
        let mut once = |bytes: &mut [u8]| fill.take().map_or((), |fill| fill(bytes));
        let written = poll_fn(|cx| self.poll_call(cx, |it| it.write_with(len, &mut once))).await;
        charge(len);
        written
    }

    /// Like dropping it, but waits for the end and reports a failure: see [`ring::Writer::close`].
    pub async fn close(self) -> Result<()> {
        let writer = self.writer;
        Job::start(move || writer.into_inner().close()).await
    }

    /// The blocking writer, which waits for ever.
    pub fn into_inner(mut self) -> ring::Writer {
        self.writer.set_wait(Wait::Forever);
        self.writer.into_inner()
    }
}

impl AsyncWrite for Writer {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let written = if this.writer.takes_plainly(bytes.len()) && this.watcher.lets_pass() {
            this.writer.write_bytes(bytes)?
        } else {
            ready!(this.poll_call(cx, |it| it.write_bytes(bytes)))?
        };
        charge(written);
        Poll::Ready(Ok(written))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = |it: &mut ring::Writer| it.write_slices(slices.iter().map(|slice| &**slice));
        let written = ready!(self.get_mut().poll_call(cx, write))?;
        charge(written);
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_call(cx, ring::Writer::flush_ring).map_err(Into::into)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_call(cx, |it| it.finish(Wait::No)).map_err(Into::into)
    }
}

impl Deref for Writer {
    type Target = ring::Writer;

    fn deref(&self) -> &ring::Writer {
        &self.writer
    }
}

/// A [`ring::Reader`] that is an [`AsyncRead`], and an [`AsyncBufRead`] that lends the ring itself.
#[derive(Debug)]
pub struct Reader {
    watcher: Watcher,
    reader: Aside<ring::Reader>,
}

impl Reader {
    /// Creates a ring for one writer. Reads wait for the writer to attach.
    pub async fn listen(context: &Context, address: &str) -> Result<Self> {
        Self::listen_with(context, address, &RingOptions::default()).await
    }

    /// Creates a ring with chosen options.
    pub async fn listen_with(
        context: &Context,
        address: &str,
        options: &RingOptions,
    ) -> Result<Self> {
        let (context, address, options) = (context.clone(), address.to_owned(), options.clone());
        Self::new(
            Job::start(move || ring::Reader::listen_with(&context, &address, &options)).await?,
        )
    }

    /// Takes over a reader that is not a collector's. It panics outside a runtime.
    pub fn new(mut reader: ring::Reader) -> Result<Self> {
        Ok(Self { watcher: Watcher::new::<Error>(&mut reader)?, reader: Aside::new(reader) })
    }

    /// See [`ring::Reader::take_loss`].
    pub fn take_loss(&mut self) -> Option<Loss> {
        self.reader.take_loss()
    }

    /// The blocking reader.
    pub fn into_inner(self) -> ring::Reader {
        self.reader.into_inner()
    }
}

impl AsyncBufRead for Reader {
    #[inline]
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<io::Result<&[u8]>> {
        let Self { watcher, reader } = self.get_mut();
        let attempt = |it: &mut ring::Reader| unless_short(it.fill(Wait::No).map(drop));
        if reader.lent().is_empty() || !watcher.lets_pass() {
            ready!(watcher.poll(cx, &mut **reader, Need::Arrival, attempt))?;
        }
        Poll::Ready(Ok(reader.lent()))
    }

    #[inline]
    fn consume(self: Pin<&mut Self>, len: usize) {
        self.get_mut().reader.consume(len);
        charge(len);
    }
}

impl AsyncRead for Reader {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if into.remaining() > 0 {
            let bytes = ready!(self.as_mut().poll_fill_buf(cx))?;
            let len = bytes.len().min(into.remaining()).min(TURN);
            into.put_slice(&bytes[..len]);
            self.consume(len);
        }
        Poll::Ready(Ok(()))
    }
}

impl Deref for Reader {
    type Target = ring::Reader;

    fn deref(&self) -> &ring::Reader {
        &self.reader
    }
}

/// A [`ring::Collector`] whose wait is async. The rings that it lends are the blocking kind, which
/// here do not wait.
#[derive(Debug)]
pub struct Collector {
    watcher: Watcher,
    collector: Aside<ring::Collector>,
}

impl Collector {
    /// Listens for any number of writers.
    pub async fn listen(context: &Context, address: &str) -> Result<Self> {
        Self::listen_with(context, address, &RingOptions::default()).await
    }

    /// Listens with chosen options.
    pub async fn listen_with(
        context: &Context,
        address: &str,
        options: &RingOptions,
    ) -> Result<Self> {
        let (context, address, options) = (context.clone(), address.to_owned(), options.clone());
        let listen = move || ring::Collector::listen_with(&context, &address, &options);
        Self::new(Job::start(listen).await?)
    }

    /// Takes over a collector. It panics outside a runtime.
    pub fn new(mut collector: ring::Collector) -> Result<Self> {
        let watcher = Watcher::new::<Error>(&mut collector)?;
        Ok(Self { watcher, collector: Aside::new(collector) })
    }

    /// Waits until some rings have something to report, and lends those: see
    /// [`ring::Collector::ready`].
    pub async fn ready(&mut self) -> Result<impl Iterator<Item = &mut ring::Reader>> {
        let attempt = |it: &mut ring::Collector| unless_short(it.await_news(Wait::No));
        poll_fn(|cx| self.watcher.poll(cx, &mut *self.collector, Need::Arrival, attempt)).await?;
        charge(self.collector.with_news().map(|ring| ring.unread()).fold(0, usize::saturating_add));
        Ok(self.collector.with_news())
    }

    /// Its rings, as of the last wait.
    pub fn rings(&mut self) -> impl ExactSizeIterator<Item = &mut ring::Reader> {
        self.watcher.forget();
        self.collector.rings()
    }

    /// See [`ring::Collector::remove`].
    pub fn remove(&mut self, id: RingId) -> bool {
        self.collector.remove(id)
    }

    /// The blocking collector.
    pub fn into_inner(self) -> ring::Collector {
        self.collector.into_inner()
    }
}

impl Deref for Collector {
    type Target = ring::Collector;

    fn deref(&self) -> &ring::Collector {
        &self.collector
    }
}
