//! The handle that receives frames.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::{fmt, io, slice};

use super::engine::Engine;
use super::fanout::Receiver;
use super::{Burst, Error, Port, QueueId, Result};
use crate::sync::Event;
use crate::{Pollable, Wait};

/// A queue that rules send frames to.
///
/// Every receive returns one of:
///
/// - `Ok(Some(burst))`, lent until the next receive. It is empty if the time ran out, or if the
///   source has just begun to wait for *another* queue, which the caller may have to serve.
/// - `Ok(None)`: the source has ended or was stopped, and all its frames were delivered.
/// - `Err(_)`: the source failed, and all frames before the fault were delivered. Every queue of
///   the port reports it, on every further call.
///
/// On an interface, a full queue drops new frames and counts them in
/// [`Drops::queue_full`](super::Drops::queue_full).
///
/// A full queue makes a capture wait, and with it the port's other queues. So keep receiving from
/// each: on a thread of its own, in turn, or by [`recv_any`](Self::recv_any). Dropping a queue
/// frees the others; its frames count in [`Drops::queue_closed`](super::Drops::queue_closed).
pub struct RxQueue {
    engine: Arc<Engine>,
    receiver: Receiver,
    /// Made when an event loop first asks.
    alarm: Option<Arc<Event>>,
}

impl RxQueue {
    /// Creates a queue. It gets nothing until an action names it.
    ///
    /// # Errors
    ///
    /// If the port has already created 65,536 queues, or its back end refuses.
    pub fn new(port: &Port) -> Result<Self> {
        let mut rules = port.engine.rules();
        let receiver = port.engine.fanout().open(rules.open_queue()?);
        Ok(Self { engine: Arc::clone(&port.engine), receiver, alarm: None })
    }

    /// The name of this queue in actions.
    pub fn id(&self) -> QueueId {
        self.receiver.id
    }

    /// Sleeps until there are frames.
    pub fn recv(&mut self) -> Result<Option<Burst<'_>>> {
        Self::recv_any(slice::from_mut(self))
    }

    /// Sleeps until there are frames, for as long as `wait` allows.
    pub fn recv_timeout(&mut self, wait: impl Into<Wait>) -> Result<Option<Burst<'_>>> {
        Self::recv_any_timeout(slice::from_mut(self), wait)
    }

    /// Takes the frames that are waiting, if any.
    pub fn try_recv(&mut self) -> Result<Option<Burst<'_>>> {
        Ok(self.advance()?.map(|_| self.lent()))
    }

    /// [`try_recv`](Self::try_recv), which tells only whether [`lent`](Self::lent) now has frames.
    pub(crate) fn advance(&mut self) -> Result<Option<bool>> {
        Ok(self.recv_timeout(Wait::No)?.map(|burst| !burst.is_empty()))
    }

    /// What the last receive gave.
    pub(crate) fn lent(&self) -> Burst<'_> {
        Burst { batch: &self.receiver.lent, queue: self.id() }
    }

    /// Sleeps until any of `queues`, all of one port, has frames, and receives from the one whose
    /// frames are oldest. The stream ends when it has ended for them all.
    pub fn recv_any(queues: &mut [Self]) -> Result<Option<Burst<'_>>> {
        Self::receive(queues, Wait::Forever)
    }

    /// [`recv_any`](Self::recv_any), for as long as `wait` allows.
    pub fn recv_any_timeout(
        queues: &mut [Self],
        wait: impl Into<Wait>,
    ) -> Result<Option<Burst<'_>>> {
        Self::receive(queues, wait.into().start())
    }

    fn receive(queues: &mut [Self], wait: Wait) -> Result<Option<Burst<'_>>> {
        let engine = Arc::clone(&queues.first().ok_or(Error::NoQueues)?.engine);
        if queues.iter().any(|queue| !Arc::ptr_eq(&queue.engine, &engine)) {
            return Err(Error::UnknownQueue);
        }
        let chosen = engine.receive(queues, |queue| &mut queue.receiver, wait)?;
        Ok(chosen.map(|at| queues[at].lent()))
    }

    fn alarm(&mut self) -> io::Result<&Arc<Event>> {
        let alarm = self.alarm.take().map_or_else(|| Event::new().map(Arc::new), Ok)?;
        Ok(self.alarm.insert(alarm))
    }
}

impl Pollable for RxQueue {
    fn wake_fd(&mut self) -> io::Result<BorrowedFd<'_>> {
        Ok(self.alarm()?.as_fd())
    }

    fn arm(&mut self) -> io::Result<()> {
        let alarm = Arc::clone(self.alarm()?);
        self.engine.fanout().arm(self.id(), &alarm);
        self.engine.start();
        Ok(())
    }
}

impl Drop for RxQueue {
    fn drop(&mut self) {
        if !self.engine.is_forked() {
            let mut rules = self.engine.rules();
            rules.close_queue(self.id());
            self.engine.fanout().close(self.id());
        }
    }
}

impl fmt::Debug for RxQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RxQueue").field("id", &self.id()).finish()
    }
}
