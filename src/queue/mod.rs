//! [`QueChan`]: a bounded, ordered, reliable queue between processes.

#![forbid(unsafe_code)]

mod consumer;
mod producer;
mod respite;

use std::fmt;
use std::time::Duration;

use consumer::Consumer;
pub use consumer::Item;
pub use producer::{Batch, Slot};

use crate::link::{self, Geometry, Listener, Sender};
pub use crate::link::{Error, Result};
use crate::sync::Wait;
use crate::urma::Context;

/// The longest item: 1 GiB.
pub const MAX_ITEM: usize = link::MAX_MESSAGE;

/// How an owner sets up its queue.
#[derive(Clone, Debug)]
pub struct QueueOptions {
    capacity: usize,
    producers: usize,
}

impl Default for QueueOptions {
    fn default() -> Self {
        Self { capacity: 256 << 10, producers: 1 }
    }
}

impl QueueOptions {
    /// The bytes that each producer can have in the queue: 4 KiB to 1 GiB, rounded up to a power of
    /// two. The default is 256 KiB.
    ///
    /// An item takes 8 bytes more than its length, rounded up to a multiple of 8. Items longer than
    /// a quarter of the capacity are kept apart: 16 at most, of 64 MiB together unless there is
    /// only one.
    #[must_use]
    pub fn capacity(self, bytes: usize) -> Self {
        Self { capacity: bytes, ..self }
    }

    /// How many producers must have come and gone before the stream can end. The default is 1; with
    /// `usize::MAX` it never ends. It does not limit how many can attach.
    #[must_use]
    pub fn producers(self, count: usize) -> Self {
        Self { producers: count, ..self }
    }
}

enum Role {
    Producer(Box<Sender>),
    Owner(Box<Consumer>),
    Closed,
}

/// One end of a queue. The owner [listens](Self::listen) under a name and dequeues; producers, in
/// any process of the same user, [attach](Self::attach) and enqueue. Each producer's items arrive
/// once and in order.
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
    role: Role,
    name: String,
    process: u32,
}

impl QueChan {
    /// Creates a queue. The name has 1 to 64 bytes and no `/`, and lasts as long as this handle.
    pub fn listen(context: &Context, name: &str) -> Result<Self> {
        Self::listen_with(context, name, &QueueOptions::default())
    }

    /// Creates a queue with chosen options.
    pub fn listen_with(context: &Context, name: &str, options: &QueueOptions) -> Result<Self> {
        let listener = Listener::bind(context, name, Geometry::new(options.capacity)?)?;
        Ok(Self::new(Role::Owner(Box::new(Consumer::new(listener, options.producers))), name))
    }

    /// Attaches to a queue as a producer, waiting for it to be created if need be. With
    /// [`Wait::No`] an unknown name fails at once, and an owner has a second to answer.
    pub fn attach(context: &Context, name: &str, wait: impl Into<Wait>) -> Result<Self> {
        let sender = Sender::connect(context, name, wait.into())?;
        Ok(Self::new(Role::Producer(Box::new(sender)), name))
    }

    fn new(role: Role, name: &str) -> Self {
        Self { role, name: name.into(), process: std::process::id() }
    }

    /// The queue's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    #[inline(always)]
    fn sender(&mut self) -> Result<&mut Sender> {
        match &mut self.role {
            Role::Producer(sender) => Ok(sender),
            _ => Err(Error::Invalid("only a producer can enqueue; attach to the queue first")),
        }
    }

    #[inline(always)]
    fn consumer(&mut self) -> Result<&mut Consumer> {
        match &mut self.role {
            Role::Owner(consumer) => Ok(consumer),
            _ => Err(Error::Invalid("only the queue's owner can dequeue")),
        }
    }

    /// Copies `item` into the queue, waiting for room.
    ///
    /// On return the item is on its way, and needs no further call. Only the death of either end
    /// can still lose it; [`flush`](Self::flush) waits until it is in the owner's memory.
    #[inline]
    pub fn enqueue(&mut self, item: &[u8]) -> Result<()> {
        self.enqueue_timeout(item, Wait::Forever)
    }

    /// Like [`enqueue`](Self::enqueue), but fails with [`Error::TimedOut`] if there is no room in
    /// time.
    #[inline(always)]
    pub fn enqueue_timeout(&mut self, item: &[u8], wait: impl Into<Wait>) -> Result<()> {
        self.sender()?.send_copy(item, wait.into())
    }

    /// Like [`enqueue`](Self::enqueue), but fails with [`Error::Full`] instead of waiting.
    #[inline]
    pub fn try_enqueue(&mut self, item: &[u8]) -> Result<()> {
        self.enqueue_timeout(item, Wait::No)
    }

    /// Lends room for an item of `len` bytes, to be written in place.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize, wait: impl Into<Wait>) -> Result<Slot<'_>> {
        Slot::reserve(self.sender()?, len, wait.into(), false)
    }

    /// Starts a batch: items that travel together, which is several times faster for small ones.
    #[inline]
    pub fn batch(&mut self) -> Result<Batch<'_>> {
        Ok(Batch(self.sender()?))
    }

    /// Waits until all that was enqueued is in the owner's memory, where it outlives this process.
    /// The owner need not be calling the library.
    pub fn flush(&mut self, wait: impl Into<Wait>) -> Result<()> {
        self.sender()?.flush(wait.into())
    }

    /// Ends this producer's stream, and [flushes](Self::flush). After a time-out it can be called
    /// again; dropping the handle will not wait.
    pub fn finish(&mut self, wait: impl Into<Wait>) -> Result<()> {
        self.sender()?.finish(wait.into())
    }

    /// Lends the next item, waiting for one. Dropping the item frees its room.
    ///
    /// `None` is the end of the stream: every producer has finished, and there have been
    /// [enough](QueueOptions::producers) of them. A producer that dies gives one
    /// [`Error::PeerLost`], after the items that it completed; the others go on.
    #[inline]
    pub fn dequeue(&mut self) -> Result<Option<Item<'_>>> {
        self.dequeue_timeout(Wait::Forever)
    }

    /// Like [`dequeue`](Self::dequeue), but fails with [`Error::TimedOut`] if nothing comes in time.
    #[inline(always)]
    pub fn dequeue_timeout(&mut self, wait: impl Into<Wait>) -> Result<Option<Item<'_>>> {
        self.consumer()?.next(wait.into())
    }

    /// Like [`dequeue`](Self::dequeue), but fails with [`Error::Empty`] instead of waiting.
    #[inline]
    pub fn try_dequeue(&mut self) -> Result<Option<Item<'_>>> {
        self.dequeue_timeout(Wait::No)
    }

    /// Waits for one item as [`dequeue_timeout`](Self::dequeue_timeout) does, then shows `visit`
    /// that one and those that are ready behind it, `max` at most. Returns how many that was.
    #[inline]
    pub fn dequeue_batch(
        &mut self,
        max: usize,
        wait: impl Into<Wait>,
        visit: impl FnMut(&[u8]),
    ) -> Result<Option<usize>> {
        self.consumer()?.next_batch(max, wait.into(), visit)
    }

    /// Like dropping it, but reports a failure.
    ///
    /// A producer [finishes](Self::finish), waiting at most 5 seconds and one more for every 50 MB
    /// of large items. If it is dropped by a panic, the owner sees it as lost instead. An owner
    /// discards what is still queued, and its producers get [`Error::Closed`].
    pub fn close(mut self) -> Result<()> {
        self.shut_down()
    }

    fn shut_down(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.role, Role::Closed) {
            // In a forked child, the connections are still the parent's.
            role if self.process != std::process::id() => std::mem::forget(role),
            Role::Producer(mut sender) if !std::thread::panicking() => {
                let seconds = 5 + sender.unfetched_bytes() as u64 / 50_000_000;
                let patience = Wait::For(Duration::from_secs(seconds));
                let wait = if sender.is_finished() { Wait::No } else { patience };
                return sender.finish(wait);
            }
            _ => {}
        }
        Ok(())
    }
}

impl Drop for QueChan {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            tracing::warn!(queue = self.name, %error, "a producer's last items may be lost");
        }
    }
}

impl fmt::Debug for QueChan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let owner = matches!(self.role, Role::Owner(_));
        f.debug_struct("QueChan").field("name", &self.name).field("owner", &owner).finish()
    }
}
