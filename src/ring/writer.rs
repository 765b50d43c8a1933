//! The handle that writes.

use std::os::fd::BorrowedFd;
use std::{fmt, io};

use super::outflow::Outflow;
use super::{
    Error, Loss, MAX_CAPACITY, MIN_CAPACITY, Result, Unshared, WhenFull, WriterOptions, closed,
};
use crate::Pollable;
use crate::link::{Link, MIN_BULK, Poller, Protocol, Request};
use crate::sync::Wait;
use crate::urma::Context;

/// The writing end of a ring. It is unbuffered: each write is on its way when the call returns.
///
/// Each call of [`Write`](std::io::Write), `write!` included, is one *record*, which the reader sees
/// all at once or not at all. Only a write longer than the ring goes in pieces.
pub struct Writer {
    flow: Unshared<Outflow>,
    wait: Wait,
    /// For records that are not built in one piece of the ring.
    scratch: Vec<u8>,
    poller: Unshared<Poller>,
}

impl Writer {
    /// Attaches to the [`Reader`](super::Reader) or [`Collector`](super::Collector) at an
    /// [`Address`](crate::Address), waiting for it to appear if need be.
    pub fn attach(context: &Context, address: &str, wait: impl Into<Wait>) -> Result<Self> {
        Self::attach_with(context, address, &WriterOptions::default(), wait)
    }

    /// Attaches with chosen options.
    pub fn attach_with(
        context: &Context,
        address: &str,
        options: &WriterOptions,
        wait: impl Into<Wait>,
    ) -> Result<Self> {
        let wait = wait.into();
        Self::adopt(Self::dial(context, address, options, wait, wait)?, options)
    }

    /// The reader disregards a link that is dropped without having been [adopted](Self::adopt).
    pub(crate) fn dial(
        context: &Context,
        address: &str,
        options: &WriterOptions,
        appear: Wait,
        handshake: Wait,
    ) -> Result<(Link, Poller)> {
        let greeting = &options.greeting.to_bytes()?;
        let poller = Poller::new(context)?.with_patience(options.peer_timeout);
        let request = Request { protocol: Protocol::Ring, greeting, sends: true, receives: None };
        Ok((Link::connect(&poller, &address.parse()?, &request, appear, handshake)?, poller))
    }

    pub(crate) fn adopt((link, poller): (Link, Poller), options: &WriterOptions) -> Result<Self> {
        link.confirm();
        let (Link { outlet, greeting, .. }, when_full) = (link, options.greeting.when_full);
        let capacity = greeting.try_into().map_or(0, u32::from_le_bytes) as usize;
        let outlet = outlet.filter(|outlet| {
            (MIN_CAPACITY..=MAX_CAPACITY).contains(&capacity)
                && !outlet.geometry().is_framed()
                && outlet.geometry().capacity() == when_full.lane_size(capacity)
        });
        let outlet = outlet.ok_or(Error::Protocol("a ring of another size than was said"))?;
        let flow = Unshared::new(Some(Outflow::new(outlet, capacity, when_full)));
        Ok(Self {
            flow,
            wait: Wait::Forever,
            scratch: Vec::new(),
            poller: Unshared::new(Some(poller)),
        })
    }

    #[inline(always)]
    fn flow(&mut self) -> Result<&mut Outflow> {
        self.flow.value.as_mut().ok_or_else(closed)
    }

    /// The bytes in the ring, as its reader chose.
    pub fn capacity(&self) -> usize {
        self.flow.value.as_ref().map_or(0, |flow| flow.capacity)
    }

    /// All that it has dropped, with the offset of the first.
    pub fn lost(&self) -> Loss {
        self.flow.value.as_ref().map_or_else(Loss::default, |flow| flow.lost)
    }

    /// Sets how long a write waits for room, and a flush for its data; at first, for ever. A write
    /// that gives up has written nothing.
    pub fn set_wait(&mut self, wait: impl Into<Wait>) {
        self.wait = wait.into();
    }

    /// Writes a record of `len` bytes that `fill` builds, in place unless it wraps. `fill` must set
    /// every byte, since it is given old ones. Returns false, without calling it, if the record was
    /// dropped.
    #[inline]
    pub fn write_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<bool> {
        let wait = self.wait;
        let flow = self.flow.value.as_mut().ok_or_else(closed)?;
        if !flow.is_plain(len) {
            if len == 0 || !flow.admit(len, wait)? {
                return Ok(len == 0);
            }
            if flow.wraps(len) {
                self.scratch.resize(len, 0);
                fill(&mut self.scratch);
                return flow.send_from([&*self.scratch].into_iter(), len).map(|()| true);
            }
        }
        fill(flow.place(len));
        flow.send(len).map(|()| true)
    }

    /// Whether a record of `len` bytes is short, and sure to find room.
    #[inline(always)]
    pub(crate) fn takes_plainly(&self, len: usize) -> bool {
        len < MIN_BULK && self.flow.value.as_ref().is_some_and(|flow| flow.is_plain(len))
    }

    /// Returns how many bytes it has taken.
    #[inline]
    pub(crate) fn write_bytes(&mut self, bytes: &[u8]) -> Result<usize> {
        if !self.takes_plainly(bytes.len()) {
            return self.write_slices([bytes].into_iter());
        }
        let flow = self.flow()?;
        flow.place(bytes.len()).copy_from_slice(bytes);
        flow.send(bytes.len()).map(|()| bytes.len())
    }

    #[inline(never)]
    pub(crate) fn write_slices<'a>(
        &mut self,
        slices: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> Result<usize> {
        let (wait, flow) = (self.wait, self.flow()?);
        let mut len = slices.clone().fold(0_usize, |len, slice| len.saturating_add(slice.len()));
        if len > flow.capacity && flow.when_full == WhenFull::Block {
            // The reader can take one piece while the next is written.
            len = flow.capacity / 4;
        }
        if len > 0 && flow.admit(len, wait)? {
            let mut left = len;
            let cut = |slice: &'a [u8]| {
                let part = &slice[..slice.len().min(left)];
                left -= part.len();
                part
            };
            flow.send_from(slices.map(cut), len)?;
        }
        Ok(len)
    }

    /// Lends an empty buffer to `write`.
    pub(super) fn with_scratch<R>(
        &mut self,
        write: impl FnOnce(&mut Self, &mut Vec<u8>) -> R,
    ) -> R {
        let mut scratch = std::mem::take(&mut self.scratch);
        scratch.clear();
        let result = write(self, &mut scratch);
        self.scratch = scratch;
        result
    }

    pub(crate) fn flush_ring(&mut self) -> Result<()> {
        let wait = self.wait;
        self.flow()?.flush(wait).map_err(|error| match error {
            Error::TimedOut if wait == Wait::No => Error::Full,
            other => other,
        })
    }

    /// Ends the stream, once all that was written is in the reader's memory. Nothing more can be
    /// written. After [`Error::TimedOut`] it can be called again.
    pub fn finish(&mut self, wait: impl Into<Wait>) -> Result<()> {
        self.flow()?.finish(wait.into())
    }

    /// Like dropping it, but reports a failure. It returns once all that was written is in the
    /// reader's memory, or nothing has got there for 5 seconds. If it is dropped by a panic, the
    /// reader sees it as lost instead.
    pub fn close(mut self) -> Result<()> {
        self.shut_down()
    }

    fn shut_down(&mut self) -> Result<()> {
        self.flow
            .take()
            .filter(|_| !std::thread::panicking())
            .map_or(Ok(()), |mut flow| flow.close())
    }
}

/// It wakes for room, and for what a flush or [`finish`](Writer::finish) waits for. With a
/// [wait](Writer::set_wait) of [`Wait::No`], writes and flushes give `WouldBlock`.
impl Pollable for Writer {
    fn wake_fd(&mut self) -> io::Result<BorrowedFd<'_>> {
        Ok(self.poller.value.as_ref().ok_or_else(closed)?.descriptor()?)
    }

    fn arm(&mut self) -> io::Result<()> {
        self.poller.value.as_ref().ok_or_else(closed)?.clear()?;
        self.flow()?.arm();
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            tracing::warn!(%error, "a ring's last bytes may be lost");
        }
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer")
            .field("capacity", &self.capacity())
            .field("lost", &self.lost())
            .finish()
    }
}
