//! [`QueChan`] on a queue of an Ascend NPU.

use std::sync::Arc;

use super::backend::{Backend, Source};
use super::{Error, MAX_CONTEXT, MAX_SLICES, QueChan, Result, check_lengths};
use crate::ascend::{
    self, DeviceQueue, ExportedQueue, Group, ImportedQueue, LocalQueue, Mbuf, Refused, SharedMbuf,
};
use crate::sync::Wait;

impl From<ascend::Error> for Error {
    fn from(error: ascend::Error) -> Self {
        match error {
            ascend::Error::Full => Self::Full,
            ascend::Error::Empty => Self::Empty,
            ascend::Error::TimedOut => Self::TimedOut,
            ascend::Error::Closed => Self::Closed,
            other => Self::Npu(Arc::new(other)),
        }
    }
}

macro_rules! kinds {
    ($($kind:ident($queue:ty)),*) => {
        enum Kind {
            $($kind($queue),)*
        }

        impl Kind {
            fn wait_for_room(&self, wait: Wait) -> ascend::Result<()> {
                match self {
                    $(Self::$kind(queue) => queue.wait_for_room(wait),)*
                }
            }

            fn close(self) -> ascend::Result<()> {
                match self {
                    $(Self::$kind(queue) => queue.close(),)*
                }
            }
        }

        $(
            /// The usual calls, on this queue. `docs/ascend.md` lists what the HAL cannot do.
            impl From<$queue> for QueChan {
                fn from(queue: $queue) -> Self {
                    let address = format!("npu{}:{}", queue.device().id(), queue.id());
                    Self::of_backend(Box::new(Channel::new(Kind::$kind(queue))), address)
                }
            }
        )*
    };
}

kinds!(OnDevice(DeviceQueue), Local(LocalQueue), Exported(ExportedQueue), Imported(ImportedQueue));

const EMPTY_ITEMS: Error = Error::Unsupported("empty items");
const ENQUEUEING: Error = Error::Unsupported("enqueueing at the exporter's end");

const ITEM_LOST: ascend::Error =
    ascend::Error::Unsupported("putting back an item that was peeked; it is discarded");

/// Where the next item is.
enum Next {
    InQueue,
    /// Dequeued, but the driver failed to describe it.
    Unread(SharedMbuf),
    InMbuf(SharedMbuf),
    Copied,
}

struct Channel {
    next: Next,
    /// An item from the device, or the parts of a chain.
    copy: Vec<u8>,
    /// The HAL carries no length for it.
    context: [u8; MAX_CONTEXT],
    /// Of a look that had nobody to report it to.
    deferred: Option<Error>,
    /// The reserved bytes: in an mbuf if the queue takes those, else in `draft`.
    slot: Option<Mbuf>,
    draft: Vec<u8>,
    /// What is left of the reservation's wait, in case another producer takes its room.
    slot_wait: Wait,
    group: Option<Group>,
    kind: Kind,
}

impl Channel {
    fn new(kind: Kind) -> Self {
        Self {
            next: Next::InQueue,
            copy: Vec::new(),
            context: [0; MAX_CONTEXT],
            deferred: None,
            slot: None,
            draft: Vec::new(),
            slot_wait: Wait::No,
            group: None,
            kind,
        }
    }

    fn allocate(&mut self, len: usize) -> Result<Mbuf> {
        if let Kind::Exported(_) = self.kind {
            return Err(ENQUEUEING);
        }
        let group = match &self.group {
            Some(group) => group,
            None => self.group.insert(Group::adopt()?),
        };
        Ok(Mbuf::new(group, len.max(1))?)
    }

    fn send(&mut self, mbuf: Mbuf, wait: Wait) -> Result<()> {
        let sent = match &mut self.kind {
            Kind::Local(queue) => queue.enqueue(mbuf, wait),
            Kind::Imported(queue) => queue.enqueue(mbuf, wait),
            Kind::OnDevice(_) | Kind::Exported(_) => return Err(ENQUEUEING),
        };
        sent.map_err(|Refused { error, returned }| failed_enqueue(error, returned.is_some()))
    }

    fn fetch(&mut self, wait: Wait) -> Result<Next> {
        Ok(match &mut self.kind {
            Kind::OnDevice(queue) => {
                queue.dequeue_with_context(&mut self.copy, &mut self.context, wait)?;
                Next::Copied
            }
            Kind::Local(queue) => Next::Unread(queue.dequeue(wait)?),
            Kind::Exported(queue) => Next::Unread(queue.dequeue(wait)?),
            Kind::Imported(_) => {
                return Err(Error::Unsupported("dequeueing at the importer's end"));
            }
        })
    }
}

fn failed_enqueue(error: ascend::Error, surely_failed: bool) -> Error {
    if surely_failed { error.into() } else { Error::Unconfirmed(Box::new(error.into())) }
}

fn send_copy(queue: &mut DeviceQueue, parts: &[&[u8]], context: &[u8], wait: Wait) -> Result<()> {
    if parts.iter().all(|part| part.is_empty()) {
        return Err(EMPTY_ITEMS);
    }
    queue.enqueue_vectored(parts, context, wait).map_err(|error| {
        let surely_failed = error.is_refusal();
        failed_enqueue(error, surely_failed)
    })
}

impl Source for Channel {
    fn next(&mut self, wait: Wait) -> Result<bool> {
        self.deferred.take().map_or(Ok(()), Err)?;
        if let Next::InQueue = self.next {
            self.next = self.fetch(wait)?;
        }
        if let Next::Unread(mbuf) = &self.next {
            let (private, is_chain) = (mbuf.private()?, mbuf.chain_len()? > 1);
            let shared = private.len().min(MAX_CONTEXT);
            self.context[..shared].copy_from_slice(&private[..shared]);
            if is_chain {
                self.copy = mbuf.chain()?.concat();
            }
            self.next = match std::mem::replace(&mut self.next, Next::InQueue) {
                Next::Unread(mbuf) if !is_chain => Next::InMbuf(mbuf),
                _ => Next::Copied,
            };
        }
        Ok(true)
    }

    fn item(&self) -> &[u8] {
        match &self.next {
            Next::InMbuf(mbuf) => mbuf,
            _ => &self.copy,
        }
    }

    fn release(&mut self) {
        self.next = Next::InQueue;
    }

    fn context(&self) -> &[u8] {
        &self.context
    }
}

impl Backend for Channel {
    fn enqueue(&mut self, parts: &[&[u8]], context: &[u8], wait: Wait) -> Result<()> {
        if parts.len() > MAX_SLICES {
            return Err(super::TOO_MANY_SLICES);
        }
        let len = parts.iter().fold(0usize, |sum, part| sum.saturating_add(part.len()));
        check_lengths(len, context.len())?;
        if let Kind::OnDevice(queue) = &mut self.kind {
            return send_copy(queue, parts, context, wait);
        }
        let mut mbuf = self.allocate(len)?;
        parts.iter().try_for_each(|part| mbuf.extend_from_slice(part))?;
        if !context.is_empty() {
            mbuf.private_mut()?.iter_mut().zip(context).for_each(|(to, &byte)| *to = byte);
        }
        self.send(mbuf, wait)
    }

    fn reserve(&mut self, len: usize, wait: Wait) -> Result<()> {
        check_lengths(len, 0)?;
        (self.slot, self.slot_wait) = (None, wait.start());
        match self.kind {
            Kind::OnDevice(_) if len == 0 => return Err(EMPTY_ITEMS),
            Kind::OnDevice(_) => self.draft.resize(len, 0),
            _ => {
                let mut mbuf = self.allocate(len)?;
                mbuf.resize(len)?;
                self.slot = Some(mbuf);
            }
        }
        Ok(self.kind.wait_for_room(self.slot_wait).inspect_err(|_| self.slot = None)?)
    }

    fn body(&self) -> &[u8] {
        self.slot.as_deref().unwrap_or(&self.draft)
    }

    fn body_mut(&mut self) -> &mut [u8] {
        self.slot.as_deref_mut().unwrap_or(&mut self.draft)
    }

    fn commit(&mut self, len: usize) -> Result<()> {
        if let Kind::OnDevice(queue) = &mut self.kind {
            return send_copy(queue, &[&self.draft[..len]], &[], self.slot_wait);
        }
        // Only a new mbuf can be empty.
        let mut mbuf = self.slot.take().filter(|_| len > 0).map_or_else(|| self.allocate(0), Ok)?;
        mbuf.resize(len)?;
        self.send(mbuf, self.slot_wait)
    }

    fn peek(&mut self, wait: Wait) -> Result<usize> {
        self.deferred.take().map_or(Ok(()), Err)?;
        match (&self.next, &mut self.kind) {
            (Next::InQueue, Kind::OnDevice(queue)) => Ok(queue.peek_len(wait)?),
            (Next::InQueue, Kind::Local(queue)) => match queue.peek(wait) {
                // Others can take from it, so the only safe look is at an item of our own.
                Err(ascend::Error::Unsupported(_)) => self.next(wait).map(|_| self.item().len()),
                head => Ok(head?.chain()?.iter().map(|part| part.len()).sum()),
            },
            // An exported queue has no peek, and no other consumer.
            _ => self.next(wait).map(|_| self.item().len()),
        }
    }

    fn next_if_ready(&mut self) -> bool {
        let found = self.next(Wait::No);
        let is_ready = found.is_ok();
        self.deferred = found.err().filter(|error| !matches!(error, Error::Empty));
        is_ready
    }

    fn flush(&mut self, wait: Wait) -> Result<()> {
        match &mut self.kind {
            Kind::Imported(queue) => Ok(queue.flush(wait)?),
            _ => Ok(()),
        }
    }

    fn close(self: Box<Self>) -> Result<()> {
        let holds_item = !matches!(self.next, Next::InQueue);
        self.kind.close()?;
        if holds_item { Err(Error::Npu(Arc::new(ITEM_LOST))) } else { Ok(()) }
    }
}
