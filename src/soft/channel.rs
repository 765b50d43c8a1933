//! What carries one send queue's SENDs and immediates to one target on this host.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, OnceLock, Weak};

use super::neighbour::{Expected, Neighbour, Opening};
use super::receive::Origin;
use super::ring::{self, Consumer, Ending, Producer, Record};
use super::status::NO_ANSWER;
use super::target::Target;
use super::wire::{Kind, Message, Sender};
use crate::memory::{self, Mapping, prefetch_for_write};
use crate::sync::Socket;
use crate::sys::urma::{urma_cr_status, urma_sge_t};

/// Far enough for a line to arrive from the receiver's core before a short message needs it.
const PREFETCH_DISTANCE: usize = 1024;

/// The sending end.
pub(super) struct Outbound {
    ring: Producer<Mapping>,
    serial: u64,
    pub neighbour: Arc<Neighbour>,
    target: Weak<Target>,
    opened: Arc<OnceLock<Opening>>,
    abandoned: bool,
}

impl Outbound {
    pub fn open(
        sender: Sender,
        target: &Arc<Target>,
        neighbour: &Arc<Neighbour>,
    ) -> io::Result<Self> {
        let (file, ring) = memory::create(ring::LEN)?;
        let message = Message {
            object: target.id,
            token: target.token,
            sender,
            ..Message::new(Kind::Open, 0)
        };
        let opened = Arc::default();
        Ok(Self {
            ring: Producer::new(ring),
            serial: neighbour.ask(message, &[file.as_fd()], Expected::Channel(Arc::clone(&opened))),
            neighbour: neighbour.clone(),
            target: Arc::downgrade(target),
            opened,
            abandoned: false,
        })
    }

    pub fn is_idle(&self) -> bool {
        self.ring.is_idle()
    }

    /// Whether nothing is in flight, and nothing more can be.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.is_idle()
            && (self.is_lost() || self.target.strong_count() == 0 || self.ring.refusal().is_some())
    }

    /// Whether the receiver takes no more, and has not said so in the ring.
    pub fn is_lost(&self) -> bool {
        self.abandoned || matches!(self.opened.get(), Some(Opening::Failed))
    }

    /// Whether the target exists and took the token. `None` until it has said.
    pub fn is_welcome(&self) -> Option<Result<(), urma_cr_status>> {
        let refusal = || self.ring.refusal().or(self.is_lost().then_some(NO_ANSWER));
        self.opened.get().map(|_| refusal().map_or(Ok(()), Err))
    }

    pub fn has_room_for(&self, record: &Record) -> bool {
        self.ring.has_room_for(record)
    }

    /// Appends a record for which there is room, and returns where it ends.
    ///
    /// # Safety
    /// `payload` must name readable memory, `record.payload_len()` bytes of it and no more than
    /// `MAX_MESSAGE`.
    #[inline(always)]
    pub unsafe fn push(&mut self, record: &Record, payload: &[urma_sge_t]) -> u64 {
        let (end, wake) = self.ring.push(
            record,
            #[inline(always)]
            |ring, at| {
                let (mut ahead, len) = (0, PREFETCH_DISTANCE.min(record.size() as usize));
                while ahead < len {
                    prefetch_for_write(ring.base().wrapping_add(at + PREFETCH_DISTANCE + ahead));
                    ahead += 64;
                }
                // SAFETY: the slack holds the largest message, and the caller vouches for the source.
                unsafe { super::request::gather(payload, ring.base().add(at)) }
            },
        );
        if wake {
            match self.opened.get() {
                Some(Opening::Mapped(Some(doorbell))) => doorbell.set(),
                _ => self.kick(),
            }
        }
        end
    }

    /// The result of the oldest record, which ends at `end`, if it is known.
    #[inline(always)]
    pub fn settle(&mut self, end: u64) -> Option<urma_cr_status> {
        let is_lost = self.is_lost();
        self.ring.settle(end, || (is_lost || self.neighbour.is_gone()).then_some(NO_ANSWER))
    }

    /// Has the receiver's thread serve this channel, and then wake ours.
    pub fn kick(&self) {
        if self.ring.kick() {
            self.neighbour.kick(self.serial);
        }
    }

    /// Gives up on all that the receiver has not taken.
    pub fn abandon(&mut self) {
        self.abandoned = true;
        self.ring.end(Ending::Abandoned);
    }
}

impl Drop for Outbound {
    fn drop(&mut self) {
        self.ring.end(Ending::Closed);
        self.neighbour.kick(self.serial);
    }
}

/// The receiving end.
pub(super) struct Inbound {
    pub ring: Consumer<Mapping>,
    socket: Arc<Socket>,
    pub serial: u64,
    pub target: u32,
    pub origin: Origin,
}

impl Inbound {
    pub fn new(open: &Message, file: BorrowedFd<'_>, socket: Arc<Socket>) -> io::Result<Self> {
        let ring = Consumer::new(Mapping::new(file, ring::LEN, true)?);
        let origin = Origin::new(open.sender);
        Ok(Self { ring, socket, serial: open.serial, target: open.object, origin })
    }

    pub fn is_from(&self, socket: &Arc<Socket>) -> bool {
        Arc::ptr_eq(&self.socket, socket)
    }

    /// Asks for the doorbell. A record that misses it is in sight now, or by the next `Kick`.
    pub fn arm(&mut self) {
        if !self.ring.arm() {
            Message::new(Kind::Barrier, self.serial).send(&self.socket, &[]);
        }
    }

    /// Answers a `Kick`, if one is waiting.
    pub fn answer_kick(&self) {
        if self.ring.take_kick() {
            Message::new(Kind::Served, self.serial).send(&self.socket, &[]);
        }
    }

    /// Fails all that has not been taken.
    pub fn refuse(&self, status: urma_cr_status) {
        self.ring.refuse(status);
        Message::new(Kind::Served, self.serial).send(&self.socket, &[]);
    }
}
