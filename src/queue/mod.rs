//! [`QueChan`]: a bounded, ordered, reliable queue between processes and hosts.

#![forbid(unsafe_code)]

mod attachment;
mod backend;
mod consumer;
mod customer;
mod dequeue;
mod enqueue;
mod item;
mod lanes;
#[cfg(feature = "ascend")]
mod npu;
mod options;
mod outgoing;
mod owner;
mod producer;
mod protocol;
mod slot;
mod stats;
#[cfg(feature = "tokio")]
mod steps;
mod store;
mod watch;

use std::fmt;
use std::time::Duration;

use attachment::Attachment;
use backend::Backend;
use consumer::Consumer;
pub use item::{Item, OwnedItem};
pub use options::{AttachOptions, QueueOptions};
pub use outgoing::{Outgoing, Receipt, Refused};
use owner::Owner;
use producer::Producer;
pub use slot::{Batch, Slot};
pub use stats::{Depth, Stages, Stats};
pub(crate) use watch::Side;
use watch::Watch;

use crate::link;
pub use crate::link::{Error, Result};
use crate::sync::Wait;
use crate::urma::Context;

/// The longest item: 1 GiB.
pub const MAX_ITEM: usize = link::MAX_FETCH;
/// The longest context of an item.
pub const MAX_CONTEXT: usize = 256;
/// The most slices that an item is gathered from or scattered into.
pub const MAX_SLICES: usize = 65_536;

const TOO_MANY_SLICES: Error = Error::Invalid("an item can be in 65,536 slices at most");

#[inline]
fn check_lengths(item: usize, context: usize) -> Result<()> {
    if item > MAX_ITEM {
        return Err(Error::TooLarge(item));
    }
    if context > MAX_CONTEXT {
        return Err(Error::Invalid("an item's context can have 256 bytes at most"));
    }
    Ok(())
}

/// One end of a queue. The queue lives with the owner, which [listens](Self::listen) at an address;
/// others [attach](Self::attach). Every end can enqueue and dequeue. Each producer's items arrive
/// once and in order, and each goes to one consumer.
///
/// ```
/// use wharfage::urma::Context;
/// use wharfage::{QueChan, Wait};
///
/// let context = Context::open()?;
/// # let name = &format!("doc-{}", std::process::id());
/// let mut owner = QueChan::listen(&context, name)?;
///
/// let mut producer = QueChan::attach(&context, name, Wait::Forever)?;
/// producer.enqueue(b"first")?;
/// producer.enqueue(b"second")?;
/// producer.close()?;
///
/// let mut items = Vec::new();
/// while let Some(item) = owner.dequeue()? {
///     items.push(item.to_vec());
/// }
/// assert_eq!(items, [&b"first"[..], b"second"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct QueChan {
    // The paths of small items look at one of these two, and at nothing else.
    producer: Option<Box<Producer>>,
    owner: Option<Box<Owner>>,
    consumer: Option<Box<Consumer>>,
    /// `None` if the queue is not made of links, and is `backend`.
    attachment: Option<Attachment>,
    backend: Option<Box<dyn Backend>>,
    watch: Option<Watch>,
    address: String,
    is_timed: bool,
    slow_after: Option<Duration>,
    process: u32,
}

impl QueChan {
    /// Creates a queue at an [`Address`](crate::Address): `name`, or `host:port/name` for other hosts. It lasts as
    /// long as this handle.
    pub fn listen(context: &Context, address: &str) -> Result<Self> {
        Self::listen_with(context, address, &QueueOptions::default())
    }

    /// Creates a queue with chosen options.
    pub fn listen_with(context: &Context, address: &str, options: &QueueOptions) -> Result<Self> {
        let owner = Owner::listen(context, &address.parse()?, options)?;
        let (options, incarnation) = (AttachOptions::default(), owner.incarnation);
        let mut queue = Self::new(owner.address().to_string());
        queue.attachment = Some(Attachment { context: context.clone(), options, incarnation });
        queue.owner = Some(Box::new(owner));
        Ok(queue)
    }

    /// Attaches to a queue as a producer, waiting for it to be created if need be. With
    /// [`Wait::No`] an unknown name fails at once, and an owner has a second to answer.
    pub fn attach(context: &Context, address: &str, wait: impl Into<Wait>) -> Result<Self> {
        Self::attach_with(context, address, &AttachOptions::default(), wait)
    }

    /// Attaches with chosen options, such as to be a [consumer](AttachOptions::consumer).
    pub fn attach_with(
        context: &Context,
        address: &str,
        options: &AttachOptions,
        wait: impl Into<Wait>,
    ) -> Result<Self> {
        let (mut queue, side) = Self::unattached(context, address, options)?;
        queue.connect(side, wait.into())?;
        Ok(queue)
    }

    fn new(address: String) -> Self {
        Self {
            producer: None,
            owner: None,
            consumer: None,
            attachment: None,
            backend: None,
            watch: None,
            address,
            is_timed: false,
            slow_after: None,
            process: std::process::id(),
        }
    }

    #[cfg(feature = "ascend")]
    fn of_backend(backend: Box<dyn Backend>, address: String) -> Self {
        let mut queue = Self::new(address);
        queue.backend = Some(backend);
        queue
    }

    /// Where others attach. It has the real port of an owner that was given port 0.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Its counters and timings.
    pub fn stats(&mut self) -> Stats {
        let mut stats = Stats::default();
        if let Some(it) = &self.producer {
            (stats.enqueued, stats.full, stats.enqueue_time) =
                (it.enqueued, it.full, it.meter.stages);
        }
        if let Some(it) = &self.consumer {
            (stats.dequeued, stats.redelivered) = (it.dequeued, it.redelivered);
            stats.dequeue_time = it.meter.stages;
        }
        self.owner.iter_mut().for_each(|owner| owner.add_to(&mut stats));
        stats
    }

    /// What waits in the queue. Only the owner can ask, and it counts the items one by one.
    pub fn depth(&mut self) -> Result<Depth> {
        match (&mut self.owner, &mut self.backend) {
            (Some(owner), _) => Ok(owner.depth()),
            (_, Some(backend)) => backend.depth(),
            _ => Err(Error::Invalid("only the queue's owner knows its depth")),
        }
    }

    /// Turns the timings in [`stats`](Self::stats) on or off. They cost several clock reads a call.
    pub fn set_timing(&mut self, is_on: bool) {
        self.is_timed = is_on;
        self.apply_settings();
    }

    /// Sets how long an enqueue or flush may wait before a warning is logged through `tracing`: 1 s
    /// by default. There is one warning in 10 s at most, which counts those left out.
    pub fn warn_if_slower_than(&mut self, threshold: Duration) {
        self.slow_after = Some(threshold);
        self.apply_settings();
    }

    fn apply_settings(&mut self) {
        if let Some(producer) = &mut self.producer {
            producer.meter.is_on = self.is_timed;
            producer.alarm.threshold = self.slow_after.unwrap_or(producer.alarm.threshold);
        }
        self.consumer.iter_mut().for_each(|consumer| consumer.meter.is_on = self.is_timed);
        self.owner.iter_mut().for_each(|owner| owner.set_timing(self.is_timed));
    }

    /// Like dropping it, but reports a failure.
    ///
    /// A producer [finishes](Self::finish), waiting at most 5 seconds and one more for every 50 MB
    /// of large items. If it is dropped by a panic, the owner sees it as lost instead. An attached
    /// consumer gives back the items that it has not dequeued. An owner discards what is still
    /// queued, and the other ends get [`Error::Closed`].
    pub fn close(mut self) -> Result<()> {
        self.shut_down()
    }

    pub(crate) fn shut_down(&mut self) -> Result<()> {
        let ends =
            (self.consumer.take(), self.producer.take(), self.owner.take(), self.backend.take());
        if self.process != std::process::id() {
            // In a forked child, the connections are still the parent's.
            std::mem::forget(ends);
            return Ok(());
        }
        drop(ends.0);
        match (ends.1, ends.2, ends.3) {
            (Some(mut producer), None, _) if !std::thread::panicking() => producer.close(),
            (.., Some(backend)) => backend.close(),
            _ => Ok(()),
        }
    }
}

impl Drop for QueChan {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            tracing::warn!(queue = self.address, %error, "closing a queue may have lost items");
        }
    }
}

impl fmt::Debug for QueChan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("QueChan");
        fields.field("address", &self.address).field("owner", &self.owner.is_some()).finish()
    }
}
