//! The target's end of a stream. It checks token, rights and bounds of every request.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use zerocopy::FromBytes;

use super::frame::{ASK, Extension, Header, Reply};
use super::hub::{End, Hub, Line, PeerState};
use super::input::{Input, place};
use super::output::{Lender, Output};
use crate::memory::SHORT_COPY;
use crate::soft::exports::{Export, Exports};
use crate::soft::receive::{Origin, Targets};
use crate::soft::request::{Operands, apply_atomic, arrives_as, right_for};
use crate::soft::ring::Record;
use crate::soft::status::{DENIED, MISALIGNED, OK};
use crate::soft::watchdog::{Alarm, TICK, Watched};
use crate::soft::wire::Sender;
use crate::sync::lock;
use crate::sys::urma::*;

/// No request starts while this much is unsent, which bounds the memory of a peer that does not read.
const MAX_UNSENT: usize = 64 << 10;
/// A READ's result goes in parts, each while its segment is held.
const READ_PART: u32 = 512 << 10;
/// Other streams get their turn after this much of READs.
const READ_PER_TURN: u64 = 8 << 20;

/// The request in hand.
#[derive(Clone, Copy)]
struct Job {
    header: Header,
    extension: Extension,
    /// Bytes moved, or skipped.
    done: u32,
    status: urma_cr_status,
}

struct State {
    line: Arc<Line>,
    input: Input,
    output: Output,
    exports: Arc<Exports>,
    targets: Arc<Targets>,
    /// `None` until the sender has introduced itself.
    origin: Option<Origin>,
    suspends_on_error: bool,
    suspended: bool,
    job: Option<Job>,
    /// The segment of the latest one-sided request.
    export: Option<Arc<Export>>,
    finished: u64,
    owes_reply: bool,
    owes_tcp_ack: bool,
    /// Whether the job is waiting for a receive.
    starved: bool,
    read_budget: u64,
    last_sign_of_life: Instant,
}

pub(in crate::soft) struct Incoming {
    state: Mutex<State>,
    alarm: Alarm,
}

impl Incoming {
    pub fn start(line: Arc<Line>, hub: &Hub) -> Arc<Self> {
        let state = State {
            line,
            input: Input::new(),
            output: Output::default(),
            exports: hub.exports.clone(),
            targets: hub.targets.clone(),
            origin: None,
            suspends_on_error: false,
            suspended: false,
            job: None,
            export: None,
            finished: 0,
            owes_reply: false,
            owes_tcp_ack: false,
            starved: false,
            read_budget: 0,
            last_sign_of_life: Instant::now(),
        };
        Arc::new_cyclic(|incoming: &Weak<Self>| Self {
            state: Mutex::new(state),
            alarm: hub.watchdog.alarm(incoming.clone()),
        })
    }
}

impl End for Incoming {
    fn serve(&self, peer: PeerState) -> bool {
        let mut state = lock(&self.state);
        let turn = state.take_turn(peer);
        if state.starved {
            self.alarm.set();
        }
        turn.inspect_err(|error| tracing::debug!(%error, "a stream from a peer has ended")).is_ok()
    }

    fn acknowledge(&self) {
        let State { owes_tcp_ack, input, line, .. } = &mut *lock(&self.state);
        if std::mem::take(owes_tcp_ack) {
            // The next read meets the failure again.
            let _ = input.release(line.as_fd());
            line.acknowledge();
        }
    }
}

impl Watched for Incoming {
    fn alarm(&self) -> &Alarm {
        &self.alarm
    }

    fn tick(&self, _: u64) {
        lock(&self.state).line.wake();
    }
}

impl State {
    fn take_turn(&mut self, peer: PeerState) -> io::Result<()> {
        // A sender resets the stream when it has reported its requests as failed.
        if peer == PeerState::Gone {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        self.input.start_turn(peer != PeerState::Open);
        (self.starved, self.read_budget) = (false, READ_PER_TURN);
        let before = self.finished;
        let worked = self.work();
        // The sender hears of a peer that is slow, or has no receive, but is not silent.
        let busy = self.job.is_some() || self.finished > before + 2;
        if busy && self.last_sign_of_life.elapsed() >= TICK / 2 {
            (self.owes_reply, self.last_sign_of_life) = (true, Instant::now());
        }
        // Replies to a peer that reads nothing must not pile up.
        if self.owes_reply && (self.output.len() < MAX_UNSENT || self.finished > before) {
            self.owes_reply = false;
            self.reply(OK);
        }
        // Any reply carries it.
        self.owes_tcp_ack = self.output.len() == 0;
        self.input.may_peek = self.owes_tcp_ack;
        self.output.flush(self.line.as_fd())?;
        if !self.owes_tcp_ack {
            // Closing a socket with bytes in it would drop the reply.
            self.input.release(self.line.as_fd())?;
        }
        worked?;
        if self.starved && self.input.hung_up {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // A full socket raises an event by itself, once it has room.
        let has_more = self.input.wants_another_turn() || self.read_budget == 0;
        if has_more && !self.starved && self.output.len() == 0 {
            self.line.wake();
        }
        Ok(())
    }

    fn work(&mut self) -> io::Result<()> {
        if self.origin.is_none() {
            let Some(sender) = self.input.peek::<Sender>(self.line.as_fd(), 0)? else {
                return Ok(());
            };
            self.input.consume(size_of::<Sender>());
            self.suspends_on_error = sender.suspends_on_error != 0;
            self.origin = Some(Origin::new(sender));
        }
        while !self.suspended {
            if self.output.len() >= MAX_UNSENT && !self.make_room()? {
                return Ok(());
            }
            let Some(mut job) =
                self.job.take().map_or_else(|| self.next_job(), |job| Ok(Some(job)))?
            else {
                self.origin.iter_mut().for_each(Origin::is_content);
                return Ok(());
            };
            if !self.advance(&mut job)? {
                self.job = Some(job);
                return Ok(());
            }
            self.finished += 1;
            self.owes_reply |= job.header.wants_reply != 0;
            if job.status != OK {
                self.reply(job.status);
                (self.suspended, self.owes_reply) = (self.suspends_on_error, false);
            } else if job.header.opcode() == urma_opcode::URMA_OPC_WRITE {
                self.write_more();
            }
        }
        self.input.skip(self.line.as_fd(), usize::MAX).map(drop)
    }

    /// Does the short WRITEs into the latest segment that are next and have come whole, and holds
    /// the segment once for them all.
    fn write_more(&mut self) {
        let Some(export) = &self.export else { return };
        export.while_registered(|| {
            while let Ok((header, rest)) = Header::read_from_prefix(self.input.unread())
                && header.opcode() == urma_opcode::URMA_OPC_WRITE
                && header.len as usize <= SHORT_COPY
                && let Some(payload) = rest.get(..header.len as usize)
                && header.is_allowed_by(export, URMA_ACCESS_WRITE)
            {
                let to = std::ptr::with_exposed_provenance_mut(header.address as usize);
                // SAFETY: the range and the right are checked, and the segment is still registered.
                unsafe { place(payload, to) };
                self.input.consume(size_of::<Header>() + header.len as usize);
                self.finished += 1;
                self.owes_reply |= header.wants_reply != 0;
            }
        });
    }

    /// False if the peer must read first, which ends the turn.
    fn make_room(&mut self) -> io::Result<bool> {
        self.output.flush(self.line.as_fd())?;
        let room = self.output.len() == 0;
        if !room {
            self.read_budget = 0;
        }
        Ok(room)
    }

    fn reply(&mut self, status: urma_cr_status) {
        self.output.push_value(Reply { number: self.finished, status: status.0, len: 0 });
    }

    fn next_job(&mut self) -> io::Result<Option<Job>> {
        let header = loop {
            let Some(header) = self.input.peek::<Header>(self.line.as_fd(), 0)? else {
                return Ok(None);
            };
            header.check()?;
            if header.opcode != ASK {
                break header;
            }
            self.input.consume(size_of::<Header>());
            self.owes_reply = true;
        };
        let mut job = Job { header, extension: Extension::default(), done: 0, status: OK };
        if header.has_extension() {
            let Some(extension) = self.input.peek(self.line.as_fd(), size_of::<Header>())? else {
                return Ok(None);
            };
            job.extension = extension;
            self.input.consume(size_of::<Extension>());
        }
        self.input.consume(size_of::<Header>());
        if let Some(right) = right_for(header.opcode()) {
            job.status = self.admit(&job, right).err().unwrap_or(OK);
        }
        Ok(Some(job))
    }

    /// Checks a one-sided request before it touches anything, and finds its segment.
    fn admit(&mut self, job: &Job, right: u32) -> Result<(), urma_cr_status> {
        let Header { token_id, address, .. } = job.header;
        let allows = |it: &Arc<Export>| job.header.is_allowed_by(it, right) && it.is_registered();
        if !self.export.as_ref().is_some_and(allows) {
            self.export = Some(self.exports.find(token_id, address).filter(allows).ok_or(DENIED)?);
        }
        if job.header.opcode() == urma_opcode::URMA_OPC_WRITE_IMM {
            let (target, token) = job.target();
            self.targets.with(target, token, |found| found.map(drop))?;
        }
        Ok(())
    }

    /// True once the job is finished.
    fn advance(&mut self, job: &mut Job) -> io::Result<bool> {
        match job.header.opcode() {
            urma_opcode::URMA_OPC_WRITE => self.write(job),
            urma_opcode::URMA_OPC_WRITE_IMM => Ok(self.write(job)? && self.deliver(job)?),
            urma_opcode::URMA_OPC_READ => self.read(job),
            urma_opcode::URMA_OPC_CAS | urma_opcode::URMA_OPC_FADD => {
                self.atomic(job);
                Ok(true)
            }
            _ => self.deliver(job),
        }
    }

    /// Runs `action` on the job's remaining bytes, unless it has failed or its segment has gone.
    #[inline]
    fn in_segment<R>(
        export: &Option<Arc<Export>>,
        job: &mut Job,
        action: impl FnOnce(*mut u8) -> R,
    ) -> Option<R> {
        let export = export.as_ref().filter(|_| job.status == OK)?;
        let address = job.header.address as usize + job.done as usize;
        let result =
            export.while_registered(|| action(std::ptr::with_exposed_provenance_mut(address)));
        if result.is_none() {
            job.status = DENIED;
        }
        result
    }

    fn write(&mut self, job: &mut Job) -> io::Result<bool> {
        let (left, socket) = ((job.header.len - job.done) as usize, self.line.as_fd());
        // SAFETY: `admit` has checked the range and the right, and the segment is still registered.
        let landed =
            Self::in_segment(&self.export, job, |to| unsafe { self.input.land(socket, to, left) });
        job.done += landed.unwrap_or_else(|| self.input.skip(socket, left))? as u32;
        Ok(job.done == job.header.len)
    }

    fn read(&mut self, job: &mut Job) -> io::Result<bool> {
        while job.done < job.header.len {
            if self.read_budget == 0 || self.output.len() >= MAX_UNSENT && !self.make_room()? {
                return Ok(false);
            }
            let len = (job.header.len - job.done).min(READ_PART);
            let part = Reply { number: self.finished + 1, status: 0, len };
            let sent = Self::in_segment(&self.export, job, |from| {
                self.output.push_value(part);
                // SAFETY: `admit` has checked the range, and the loan ends within this closure.
                unsafe {
                    self.output.lend(Lender::default(), from.expose_provenance(), len as usize)
                };
                let sent =
                    (self.output.len() >= MAX_UNSENT).then(|| self.output.flush(self.line.as_fd()));
                self.output.end_loan();
                sent.unwrap_or(Ok(()))
            });
            let Some(sent) = sent else { break };
            sent?;
            job.done += len;
            self.read_budget = self.read_budget.saturating_sub(len.into());
        }
        Ok(true)
    }

    fn atomic(&mut self, job: &mut Job) {
        let (len, Extension { value, other }) = (job.header.len, job.extension);
        let compare = (job.header.opcode() == urma_opcode::URMA_OPC_CAS).then_some(other);
        // SAFETY: `admit` has checked the range and the right, and the segment is still registered.
        let apply = |at| unsafe { apply_atomic(at, len as usize, Operands { value, compare }) };
        match Self::in_segment(&self.export, job, apply) {
            Some(Some(old)) => {
                self.output.push_value(Reply { number: self.finished + 1, status: 0, len });
                self.output.push(&old[..len as usize]);
            }
            Some(None) => job.status = MISALIGNED,
            None => {}
        }
    }

    fn deliver(&mut self, job: &mut Job) -> io::Result<bool> {
        let (Some(opcode), Some(origin), OK) =
            (arrives_as(job.header.opcode()), &mut self.origin, job.status)
        else {
            return Ok(true);
        };
        let record = Record { opcode, len: job.header.len, immediate: job.extension.value };
        let len = record.payload_len() as usize;
        if !self.input.fill_to(self.line.as_fd(), len)? {
            return Ok(false);
        }
        let ((target, token), payload) = (job.target(), &self.input.unread()[..len]);
        let status = self.targets.with(target, token, |found| {
            found.map_or_else(Some, |queue| {
                queue.offer((&record, payload), target, origin, &self.line)
            })
        });
        self.starved = status.is_none();
        let Some(status) = status else { return Ok(false) };
        self.input.consume(len);
        job.status = status;
        Ok(true)
    }
}

impl Job {
    /// A message's queue, and the token for it.
    fn target(&self) -> (u32, u32) {
        ((self.extension.other >> 32) as u32, self.extension.other as u32)
    }
}
