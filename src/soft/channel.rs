//! The shared ring that carries one send queue's SENDs and immediates to one target.
//!
//! A record that starts near the end of the ring runs on into slack behind it, so none is split.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;
use std::sync::{Arc, OnceLock, Weak};

use super::device::{EID, MAX_MESSAGE};
use super::peer::{Expected, Peer, Target};
use super::wire::{Kind, Message};
use crate::memory::{self, Mapping};
use crate::sync::{Event, Socket};
use crate::sys::urma::{urma_cr_opcode, urma_cr_status, urma_jetty_id_t, urma_sge_t};

// The sender's cache line.
const TAIL: usize = 0;
/// Set while a `Kick` awaits its answer.
const KICKED: usize = 8;
const CLOSED: usize = 16;
// The receiver's.
const HEAD: usize = 128;
/// The status of everything that has not been taken, or 0 while the channel is open.
const REFUSED: usize = 136;
/// Set while the receiver wants its doorbell rung.
const ARMED: usize = 256;
const RECORDS: usize = 384;

// Offsets within a record.
const LEN_AND_OPCODE: usize = 0;
const IMMEDIATE: usize = 8;
const STATUS: usize = 16;
const PAYLOAD: usize = 24;

const CAPACITY: u64 = 256 << 10;
const FILE_LEN: usize = RECORDS + CAPACITY as usize + PAYLOAD + MAX_MESSAGE as usize;

fn record_at(position: u64) -> usize {
    RECORDS + (position % CAPACITY) as usize
}

/// A message's header.
#[derive(Clone, Copy)]
pub(super) struct Record {
    pub opcode: urma_cr_opcode,
    pub len: u32,
    pub immediate: u64,
}

impl Record {
    /// A WRITE's bytes have gone to the segment instead.
    pub fn payload_len(&self) -> u32 {
        if self.opcode == urma_cr_opcode::URMA_CR_OPC_WRITE_WITH_IMM { 0 } else { self.len }
    }

    fn size(&self) -> u64 {
        (PAYLOAD as u64 + u64::from(self.payload_len())).next_multiple_of(64)
    }
}

/// The sending end.
pub(super) struct Outbound {
    ring: Mapping,
    tail: u64,
    /// Space before this is free: its records' statuses have been read.
    reclaimed: u64,
    head_seen: u64,
    serial: u64,
    peer: Arc<Peer>,
    target: Weak<Target>,
    doorbell: Arc<OnceLock<Event>>,
}

impl Outbound {
    pub fn open(
        source: urma_jetty_id_t,
        from_jetty: bool,
        target: &Arc<Target>,
    ) -> io::Result<Self> {
        let (file, ring) = memory::create(FILE_LEN)?;
        let message = Message {
            object: target.id,
            token: target.token,
            source: source.id,
            uasid: source.uasid,
            from_jetty: from_jetty.into(),
            ..Message::new(Kind::Open, 0)
        };
        let (peer, doorbell) = (target.peer.clone(), Arc::default());
        let serial = peer.ask(message, &[file.as_fd()], Expected::Doorbell(Arc::clone(&doorbell)));
        let target = Arc::downgrade(target);
        Ok(Self { ring, tail: 0, reclaimed: 0, head_seen: 0, serial, peer, target, doorbell })
    }

    /// Whether its target was unimported and nothing is in flight.
    pub fn is_unused(&self) -> bool {
        self.target.strong_count() == 0 && self.reclaimed == self.tail
    }

    pub fn has_room_for(&self, record: &Record) -> bool {
        self.tail + record.size() - self.reclaimed <= CAPACITY
    }

    /// Appends a record for which there is room, and returns where it ends.
    ///
    /// # Safety
    /// `payload` must name readable memory, `record.payload_len()` bytes of it and no more than
    /// `MAX_MESSAGE`.
    pub unsafe fn push(&mut self, record: &Record, payload: &[urma_sge_t]) -> u64 {
        let at = record_at(self.tail);
        let first = u64::from(record.len) | u64::from(record.opcode.0) << 32;
        self.ring.word(at + LEN_AND_OPCODE).store(first, Relaxed);
        self.ring.word(at + IMMEDIATE).store(record.immediate, Relaxed);
        self.ring.word(at + STATUS).store(0, Relaxed);
        // SAFETY: the slack holds the largest message, and the caller vouches for the source.
        unsafe { super::request::gather(payload, self.ring.base().add(at + PAYLOAD)) };
        self.tail += record.size();
        self.ring.word(TAIL).store(self.tail, Release);
        // Pairs with the fence in `Inbound::arm`.
        fence(SeqCst);
        let armed = self.ring.word(ARMED);
        if armed.load(Relaxed) != 0 && armed.swap(0, Relaxed) != 0 {
            self.doorbell.get().map_or_else(|| self.kick(), Event::set);
        }
        self.tail
    }

    /// The result of the oldest record, which ends at `end`, if it is known. This frees its space.
    pub fn settle(&mut self, end: u64) -> Option<urma_cr_status> {
        let mut failure = None;
        if self.head_seen < end {
            // Read before the head, as records may have been taken just before the failure.
            failure = match self.ring.word(REFUSED).load(Acquire) {
                0 => self.peer.is_gone().then_some(urma_cr_status::URMA_CR_ACK_TIMEOUT_ERR),
                status => Some(urma_cr_status(status as u32)),
            };
            self.head_seen = self.ring.word(HEAD).load(Acquire).min(self.tail);
        }
        let status = if self.head_seen < end {
            failure?
        } else {
            match self.ring.word(record_at(self.reclaimed) + STATUS).load(Relaxed) {
                0 => urma_cr_status::URMA_CR_SUCCESS,
                _ => urma_cr_status::URMA_CR_REM_OPERATION_ERR,
            }
        };
        self.reclaimed = end;
        Some(status)
    }

    /// Has the receiver's thread serve this channel, and then wake ours.
    pub fn kick(&self) {
        if self.ring.word(KICKED).swap(1, SeqCst) == 0 {
            self.peer.kick(self.serial);
        }
    }
}

impl Drop for Outbound {
    fn drop(&mut self) {
        self.ring.word(CLOSED).store(1, Release);
        self.peer.kick(self.serial);
    }
}

/// The receiving end. Nothing that it reads from the ring is trusted.
pub(super) struct Inbound {
    ring: Mapping,
    head: u64,
    tail_seen: u64,
    socket: Arc<Socket>,
    pub serial: u64,
    pub target: u32,
    pub source: urma_jetty_id_t,
    pub from_jetty: bool,
}

impl Inbound {
    pub fn new(open: &Message, file: BorrowedFd<'_>, socket: Arc<Socket>) -> io::Result<Self> {
        Ok(Self {
            ring: Mapping::new(file, FILE_LEN, true)?,
            head: 0,
            tail_seen: 0,
            socket,
            serial: open.serial,
            target: open.object,
            source: urma_jetty_id_t { eid: EID, uasid: open.uasid, id: open.source },
            from_jetty: open.from_jetty != 0,
        })
    }

    pub fn is_from(&self, socket: &Arc<Socket>) -> bool {
        Arc::ptr_eq(&self.socket, socket)
    }

    pub fn is_closed(&self) -> bool {
        self.ring.word(CLOSED).load(Acquire) != 0
    }

    /// The oldest record, and where its `payload_len()` bytes are.
    pub fn peek(&mut self) -> Option<(Record, *const u8)> {
        if self.head >= self.tail_seen {
            self.tail_seen = self.ring.word(TAIL).load(Acquire);
            if self.head >= self.tail_seen {
                return None;
            }
        }
        let at = record_at(self.head);
        let first = self.ring.word(at + LEN_AND_OPCODE).load(Relaxed);
        let immediate = self.ring.word(at + IMMEDIATE).load(Relaxed);
        let opcode = urma_cr_opcode((first >> 32) as u32);
        let record = Record { opcode, len: first as u32, immediate };
        if record.payload_len() > MAX_MESSAGE || self.tail_seen - self.head > CAPACITY {
            self.ring.word(CLOSED).store(1, Relaxed);
            return None;
        }
        Some((record, self.ring.base().wrapping_add(at + PAYLOAD).cast_const()))
    }

    pub fn take(&mut self, record: &Record, delivered: bool) {
        if !delivered {
            self.ring.word(record_at(self.head) + STATUS).store(1, Relaxed);
        }
        self.head += record.size();
        self.ring.word(HEAD).store(self.head, Release);
    }

    pub fn is_kicked(&self) -> bool {
        self.ring.word(KICKED).load(Relaxed) != 0
    }

    /// Answers a `Kick`, if one is waiting.
    pub fn answer_kick(&self) {
        if self.is_kicked() && self.ring.word(KICKED).swap(0, SeqCst) != 0 {
            Message::new(Kind::Served, self.serial).send(&self.socket, &[]);
        }
    }

    /// Asks for the doorbell. Records pushed before this are visible after it.
    pub fn arm(&self) {
        self.ring.word(ARMED).store(1, Relaxed);
        fence(SeqCst);
    }

    /// Fails all that has not been taken.
    pub fn refuse(&self, status: urma_cr_status) {
        self.ring.word(REFUSED).store(status.0.into(), Release);
        Message::new(Kind::Served, self.serial).send(&self.socket, &[]);
    }
}
