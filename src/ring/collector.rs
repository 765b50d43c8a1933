//! Many rings, and one thread that waits on them all.

use std::os::fd::BorrowedFd;
use std::{fmt, io};

use super::inflow::Inflow;
use super::{Error, Reader, Result, RingId, RingOptions, Unshared, closed};
use crate::Pollable;
use crate::link::{Listener, Poller, Protocol, Respite, Waiter};
use crate::sync::Wait;
use crate::urma::Context;

/// Gives a ring of its own to every [`Writer`](super::Writer) that attaches, and says which have
/// something to read.
pub struct Collector {
    /// In the order of their ids.
    readers: Vec<Reader>,
    /// Whether each was ready at the last wait.
    ready: Vec<bool>,
    door: Unshared<(Listener, Poller)>,
    address: String,
    capacity: usize,
    accepted: u64,
    respite: Respite,
}

impl Collector {
    /// Listens at an [`Address`](crate::Address): `name`, or `host:port/name` for other hosts.
    pub fn listen(context: &Context, address: &str) -> Result<Self> {
        Self::listen_with(context, address, &RingOptions::default())
    }

    /// Listens with chosen options.
    pub fn listen_with(context: &Context, address: &str, options: &RingOptions) -> Result<Self> {
        let poller = Poller::new(context)?.with_patience(options.peer_timeout);
        let listener =
            Listener::bind(&poller, &address.parse()?, Protocol::Ring, options.terms()?)?;
        Ok(Self {
            readers: Vec::new(),
            ready: Vec::new(),
            address: listener.address().to_string(),
            door: Unshared::new(Some((listener, poller))),
            capacity: options.ring_size(),
            accepted: 0,
            respite: Respite::default(),
        })
    }

    /// Where writers attach. It has the real port of a collector that was given port 0.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Waits until some rings have bytes, a loss, their end or an error to report, and lends those.
    /// With [`Wait::No`] it fails with [`Error::Empty`] if none has.
    ///
    /// A ring stays ready until it is read. One whose end or error has been read is then let go.
    pub fn ready(&mut self, wait: impl Into<Wait>) -> Result<impl Iterator<Item = &mut Reader>> {
        self.await_news(wait.into())?;
        Ok(self.with_news())
    }

    pub(crate) fn await_news(&mut self, wait: Wait) -> Result<()> {
        let mut waiter = Waiter::new(wait);
        self.readers.retain(|reader| !reader.is_over);
        if self.readers.iter().filter_map(Reader::flow).all(Inflow::has_caught_up) {
            let flows = self.readers.iter_mut().filter_map(Reader::flow_mut);
            flows.for_each(|flow| self.respite.absorb(&mut flow.respite));
            self.respite.take();
        }
        while !self.look()? {
            match waiter.pause(self.poller()?) {
                Ok(true) => self.arm_rings(),
                Ok(false) => {}
                Err(Error::TimedOut) if wait == Wait::No => return Err(Error::Empty),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The rings that the last wait has found ready.
    pub(crate) fn with_news(&mut self) -> impl Iterator<Item = &mut Reader> {
        let readers = self.readers.iter_mut().zip(&self.ready);
        readers.filter_map(|(reader, ready)| ready.then_some(reader))
    }

    fn poller(&self) -> Result<&Poller> {
        Ok(&self.door.value.as_ref().ok_or_else(closed)?.1)
    }

    fn arm_rings(&mut self) {
        let Some((_, poller)) = &self.door.value else { return };
        self.readers.iter_mut().filter_map(Reader::flow_mut).for_each(|flow| flow.arm(poller));
    }

    /// Takes in new writers. True if a ring is ready.
    fn look(&mut self) -> Result<bool> {
        let (listener, poller) = self.door.value.as_ref().ok_or_else(closed)?;
        if listener.has_waiting() {
            // Their rings have not been armed.
            poller.nudge();
            for link in listener.accept() {
                let id = RingId(self.accepted);
                self.readers.extend(Reader::of(link, self.capacity, poller, &self.address, id));
                self.accepted += 1;
            }
        }
        let has_news = |reader: &mut Reader| reader.flow_mut().is_some_and(Inflow::has_news);
        self.readers.retain(|reader| !reader.flow().is_some_and(Inflow::has_no_writer));
        self.ready.clear();
        self.ready.extend(self.readers.iter_mut().map(has_news));
        Ok(self.ready.contains(&true))
    }

    /// Its rings, as of the last wait.
    pub fn rings(&mut self) -> impl ExactSizeIterator<Item = &mut Reader> {
        self.readers.iter_mut()
    }

    /// Closes a ring, and discards what is in it. Its writer gets [`Error::Closed`]. False if there
    /// is no such ring.
    pub fn remove(&mut self, id: RingId) -> bool {
        self.readers.binary_search_by_key(&id, Reader::id).map(|at| self.readers.remove(at)).is_ok()
    }
}

/// It wakes when [`ready`](Collector::ready) may have a ring to lend.
impl Pollable for Collector {
    fn wake_fd(&mut self) -> io::Result<BorrowedFd<'_>> {
        Ok(self.poller()?.descriptor()?)
    }

    fn arm(&mut self) -> io::Result<()> {
        self.poller()?.clear()?;
        self.arm_rings();
        Ok(())
    }
}

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collector")
            .field("address", &self.address)
            .field("rings", &self.readers.len())
            .finish()
    }
}
