//! The handle that reads.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::{fmt, io};

use super::inflow::{Found, Inflow};
use super::options::Greeting;
use super::{Error, Loss, Result, RingOptions, Unshared, closed};
use crate::Pollable;
use crate::link::{Link, Listener, Poller, Protocol, Waiter};
use crate::sync::Wait;
use crate::urma::Context;

/// The most losses that wait to be taken. Later ones are added to the last.
const MAX_LOSSES: usize = 1024;

/// Numbers a [`Collector`](super::Collector)'s rings from 0, in the order of their writers' coming.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RingId(pub u64);

/// A reader's own address, at which one writer can attach.
struct Door {
    listener: Listener,
    has_writer: Arc<AtomicBool>,
    capacity: usize,
}

struct Ends {
    flow: Option<Inflow>,
    door: Option<Door>,
    poller: Poller,
}

/// The reading end of a ring, which owns the ring's memory.
///
/// After the last byte it reports the end of the stream if the writer closed, or else
/// [`Error::PeerLost`]. No read runs across a [`Loss`].
pub struct Reader {
    ends: Unshared<Ends>,
    wait: Wait,
    address: String,
    id: RingId,
    label: String,
    losses: VecDeque<Loss>,
    lost: Loss,
    /// Whether the end of the stream, or an error, has been reported.
    pub(super) is_over: bool,
}

impl Reader {
    /// Creates a ring for one writer at an [`Address`](crate::Address): `name`, or `host:port/name`
    /// for other hosts. Reads wait for the writer to attach.
    pub fn listen(context: &Context, address: &str) -> Result<Self> {
        Self::listen_with(context, address, &RingOptions::default())
    }

    /// Creates a ring with chosen options.
    pub fn listen_with(context: &Context, address: &str, options: &RingOptions) -> Result<Self> {
        let poller = Poller::new(context)?.with_patience(options.peer_timeout);
        let (terms, has_writer) = (options.terms()?, Arc::new(AtomicBool::new(false)));
        let is_taken = has_writer.clone();
        let admit = move |greeting: &[u8]| {
            if is_taken.load(SeqCst) { Err(Listener::TAKEN) } else { terms(greeting) }
        };
        let listener = Listener::bind_for_one(&poller, &address.parse()?, Protocol::Ring, admit)?;
        let address = listener.address().to_string();
        let door = Door { listener, has_writer, capacity: options.ring_size() };
        Ok(Self::new(
            Ends { flow: None, door: Some(door), poller },
            address,
            RingId(0),
            Wait::Forever,
        ))
    }

    /// One of a collector's.
    pub(super) fn of(
        link: Link,
        capacity: usize,
        poller: &Poller,
        address: &str,
        id: RingId,
    ) -> Option<Self> {
        let (flow, label) = open(link, capacity)?;
        let ends = Ends { flow: Some(flow), door: None, poller: poller.clone() };
        Some(Self { label, ..Self::new(ends, address.into(), id, Wait::No) })
    }

    fn new(ends: Ends, address: String, id: RingId, wait: Wait) -> Self {
        let (label, losses, lost) = Default::default();
        Self {
            ends: Unshared::new(Some(ends)),
            wait,
            address,
            id,
            label,
            losses,
            lost,
            is_over: false,
        }
    }

    /// Where the writer attaches. It has the real port of a reader that was given port 0.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Which of its collector's rings it is.
    pub fn id(&self) -> RingId {
        self.id
    }

    /// The writer's [label](super::WriterOptions::label); empty until a read has found the writer.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// How many bytes have been read.
    pub fn position(&self) -> u64 {
        self.flow().map_or(0, Inflow::position)
    }

    /// Sets how long the calls of [`Read`](std::io::Read) and [`BufRead`](std::io::BufRead) wait. At
    /// first that is for ever; in a collector's rings, not at all, which gives `WouldBlock`.
    pub fn set_wait(&mut self, wait: impl Into<Wait>) {
        self.wait = wait.into();
    }

    pub(super) fn wait(&self) -> Wait {
        self.wait
    }

    /// The oldest loss that reading has reached and that has not been taken. If 1,024 are left
    /// untaken, later ones are added to the last.
    pub fn take_loss(&mut self) -> Option<Loss> {
        self.losses.pop_front()
    }

    /// All the losses that reading has reached, with the offset of the first.
    pub fn lost(&self) -> Loss {
        self.lost
    }

    /// Lends the next bytes in place, until they are [consumed](Self::consume). They are empty only
    /// at the end of the stream. With [`Wait::No`] it fails with [`Error::Empty`] if there are none.
    #[inline]
    pub fn fill(&mut self, wait: impl Into<Wait>) -> Result<&[u8]> {
        if !self.flow().is_some_and(Inflow::has_bytes) {
            self.await_bytes(wait.into())?;
        }
        Ok(self.lent())
    }

    #[inline]
    pub(crate) fn lent(&self) -> &[u8] {
        self.flow().map_or(&[], Inflow::bytes)
    }

    /// How many bytes the writer claims to have in the ring.
    #[cfg(feature = "tokio")]
    pub(crate) fn unread(&self) -> usize {
        self.flow().map_or(0, Inflow::unread)
    }

    /// Gives the first `len` of the lent bytes back to the writer.
    #[inline]
    pub fn consume(&mut self, len: usize) {
        if let Some(flow) = self.flow_mut() {
            flow.consume(len);
        }
    }

    #[inline(always)]
    pub(super) fn flow(&self) -> Option<&Inflow> {
        self.ends.value.as_ref()?.flow.as_ref()
    }

    #[inline(always)]
    pub(super) fn flow_mut(&mut self) -> Option<&mut Inflow> {
        self.ends.value.as_mut()?.flow.as_mut()
    }

    #[inline(never)]
    fn await_bytes(&mut self, wait: Wait) -> Result<()> {
        let mut waiter = Waiter::new(wait);
        // A collector has other rings to see to, and rests by itself.
        if let Ok(Ends { flow: Some(flow), .. }) = self.own_ends()
            && flow.has_caught_up()
        {
            flow.respite.take();
        }
        loop {
            let found = self.look();
            self.is_over = matches!(found, Err(_) | Ok(Found::End | Found::NoWriter));
            match found? {
                Found::Nothing => {}
                Found::NoWriter => return Err(Error::PeerLost),
                Found::Bytes | Found::End => return Ok(()),
            }
            let Ends { flow, poller, .. } = self.ends.value.as_mut().ok_or_else(closed)?;
            match waiter.pause(poller) {
                Ok(true) => flow.iter_mut().for_each(|flow| flow.arm(poller)),
                Ok(false) => {}
                Err(Error::TimedOut) if wait == Wait::No => return Err(Error::Empty),
                Err(error) => return Err(error),
            }
        }
    }

    fn own_ends(&mut self) -> Result<&mut Ends> {
        let ends = self.ends.value.as_mut().filter(|ends| ends.door.is_some());
        ends.ok_or(Error::Invalid("a collector's ring is watched through its collector"))
    }

    fn look(&mut self) -> Result<Found> {
        let Ends { flow, door, poller } = self.ends.value.as_mut().ok_or_else(closed)?;
        loop {
            if let (None, Some(door)) = (&flow, &door)
                && door.listener.has_waiting()
            {
                // Its ring has not been armed.
                poller.nudge();
                door.has_writer.store(true, SeqCst);
                let opened =
                    door.listener.accept().pop().and_then(|link| open(link, door.capacity));
                door.has_writer.store(opened.is_some(), SeqCst);
                (*flow, self.label) =
                    opened.map(|(flow, label)| (Some(flow), label)).unwrap_or_default();
            }
            let Some(current) = flow else { return Ok(Found::Nothing) };
            let found = current.look(|loss| {
                poller.nudge();
                self.lost.add(loss);
                let is_full = self.losses.len() == MAX_LOSSES;
                match self.losses.back_mut().filter(|last| is_full || last.offset == loss.offset) {
                    Some(last) => last.add(loss),
                    None => self.losses.push_back(loss),
                }
            })?;
            let (Found::NoWriter, Some(door)) = (found, &door) else { return Ok(found) };
            *flow = None;
            door.has_writer.store(false, SeqCst);
        }
    }
}

/// It wakes for bytes, a loss, the end or an error. A collector's rings have no descriptors of their
/// own.
impl Pollable for Reader {
    fn wake_fd(&mut self) -> io::Result<BorrowedFd<'_>> {
        Ok(self.own_ends()?.poller.descriptor()?)
    }

    fn arm(&mut self) -> io::Result<()> {
        let Ends { flow, poller, .. } = self.own_ends()?;
        poller.clear()?;
        flow.iter_mut().for_each(|flow| flow.arm(poller));
        Ok(())
    }
}

/// `None` for a link that does not send.
fn open(link: Link, capacity: usize) -> Option<(Inflow, String)> {
    let greeting = Greeting::parse(&link.greeting).ok()?;
    Some((Inflow::new(link.inlet?, capacity, greeting.when_full), greeting.label))
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Reader");
        fields
            .field("address", &self.address)
            .field("id", &self.id)
            .field("label", &self.label)
            .finish()
    }
}
