//! The SEND, WRITE and READ tests.

use std::sync::atomic::Ordering::Acquire;
use std::time::Instant;

use wharfage::Jetty;
use wharfage::urma::{
    Access, Batch, Buffer, BufferPool, Completion, JettyDescriptor, Order, Piece, QueueOptions,
    RemoteJetty, RemoteSegment, Request, Segment, SegmentDescriptor,
};

use crate::messages::{Checker, Source, pattern, stamp};
use crate::session::{PATIENCE, Session};
use crate::{Job, Result, Round, Test};

/// The most bytes of buffers in flight.
const WINDOW_BYTES: usize = 192 << 10;

struct Ends {
    jetty: Jetty,
    target: RemoteJetty,
    config: QueueOptions,
    job: Job,
}

pub fn prepare(job: Job, session: &mut Session) -> Result<Round> {
    let (jetty, config) = (Jetty::new(&session.context)?, QueueOptions::new(&session.context));
    if job.batch > config.send_depth {
        return Err(format!("a batch holds at most {} requests here", config.send_depth).into());
    }
    let theirs = JettyDescriptor::from_bytes(&session.swap(&jetty.descriptor().to_bytes())?)?;
    let ends = Ends { jetty, target: session.context.import_jetty(&theirs)?, config, job };
    let leads = session.leads;
    Ok(if matches!(job.test, Test::SendLat | Test::SendBw) {
        let mut test = TwoSided::new(ends, session)?;
        Box::new(move |count| test.round(count, leads))
    } else {
        let mut test = OneSided::new(ends, session)?;
        Box::new(move |count| test.round(count, leads))
    })
}

struct TwoSided {
    ends: Ends,
    source: Source,
    checker: Checker,
    free: Vec<Buffer>,
    sent: u64,
}

impl TwoSided {
    fn new(mut ends: Ends, session: &Session) -> Result<Self> {
        let Job { size, batch, .. } = ends.job;
        let depth = ends.config.send_depth.min(ends.config.receive_depth);
        let window = (WINDOW_BYTES / size.max(1)).max(2).max(batch).min(depth);
        let pool = BufferPool::new(&session.context, 2 * window, size)?;
        let mut free: Vec<_> = std::iter::from_fn(|| pool.take()).collect();
        free.iter_mut().for_each(|buffer| buffer.copy_from_slice(&pattern(size)));
        for buffer in free.split_off(window) {
            ends.jetty.post_recv(0, buffer)?;
        }
        Ok(Self { source: Source::new(size), checker: Checker::new(ends.job), ends, free, sent: 0 })
    }

    fn round(&mut self, count: u64, leads: bool) -> Result {
        match (self.ends.job.test, leads) {
            (Test::SendBw, true) if self.ends.job.batch > 1 => self.send_batches(count),
            (Test::SendBw, true) => (0..count).rev().try_for_each(|left| self.send(left == 0)),
            (Test::SendBw, false) => (0..count).rev().try_for_each(|left| self.recv(left == 0)),
            (_, true) => (0..count)
                .rev()
                .try_for_each(|left| self.send(left == 0).and_then(|()| self.recv(left == 0))),
            (_, false) => (0..count)
                .rev()
                .try_for_each(|left| self.recv(left == 0).and_then(|()| self.send(left == 0))),
        }?;
        self.reap_while(|test| test.ends.jetty.in_flight() > 0)
    }

    fn reap_while(&mut self, busy: impl Fn(&Self) -> bool) -> Result {
        while busy(self) {
            let done = self.ends.jetty.wait_send(PATIENCE)?.into_result()?;
            self.free.extend(done.buffers.into_first());
        }
        Ok(())
    }

    fn send(&mut self, last: bool) -> Result {
        self.sent += 1;
        if self.ends.job.size <= self.ends.config.inline {
            self.reap_while(|test| test.ends.jetty.in_flight() == test.ends.config.send_depth)?;
            let request = Request::send(&self.ends.target, self.source.next());
            let signal = last || self.sent.is_multiple_of(self.ends.signal_interval());
            return Ok(self.ends.jetty.post(if signal {
                request
            } else {
                request.unsignalled()
            })?);
        }
        self.reap_while(|test| test.free.is_empty())?;
        let mut buffer = self.free.pop().ok_or("no buffer")?;
        stamp(&mut buffer, self.source.numbers.next());
        Ok(self.ends.jetty.post(Request::send(&self.ends.target, buffer))?)
    }

    fn send_batches(&mut self, count: u64) -> Result {
        let (target, batch, mut requests) =
            (self.ends.target.clone(), self.ends.job.batch, Vec::new());
        for _ in 0..count / batch as u64 {
            self.reap_while(|test| test.free.len() < batch)?;
            for mut buffer in self.free.drain(self.free.len() - batch..) {
                stamp(&mut buffer, self.source.numbers.next());
                requests.push(Request::send(&target, buffer));
            }
            self.ends.jetty.post_all(&mut requests)?;
        }
        Ok(())
    }

    fn recv(&mut self, last: bool) -> Result {
        let Completion { buffers, .. } = self.ends.jetty.wait_recv(PATIENCE)?.into_result()?;
        self.checker.check(&buffers[0], last)?;
        Ok(self.ends.jetty.post_recv(0, buffers)?)
    }
}

impl Ends {
    fn signal_interval(&self) -> u64 {
        self.config.send_depth.div_ceil(4) as u64
    }

    fn wait_for_room(&mut self, requests: usize) -> Result {
        while self.jetty.in_flight() + requests > self.config.send_depth {
            self.jetty.wait_send(PATIENCE)?.check()?;
        }
        Ok(())
    }
}

/// WRITEs go from `local` to the peer's `exposed`, and READs the other way.
struct OneSided {
    ends: Ends,
    local: Segment,
    exposed: Segment,
    remote: RemoteSegment,
    /// Where the word is that says that a message has landed. A message of 8 bytes is its own.
    flag: usize,
    /// Counts rounds, or in `write_lat` messages.
    number: u64,
    expected: Vec<u8>,
    is_networked: bool,
}

impl OneSided {
    fn new(ends: Ends, session: &mut Session) -> Result<Self> {
        let size = ends.job.size;
        let flag = if size == 8 { 0 } else { size.next_multiple_of(8) };
        let local = Segment::new(&session.context, flag + 8, Access::Local)?;
        let exposed = Segment::new(&session.context, flag + 8, Access::ReadWrite)?;
        let expected = pattern(size);
        let reads = matches!(ends.job.test, Test::ReadLat | Test::ReadBw);
        if reads { &exposed } else { &local }.write(0, &expected)?;
        let theirs =
            SegmentDescriptor::from_bytes(&session.swap(&exposed.descriptor().to_bytes())?)?;
        let remote = session.context.import_segment(&theirs)?;
        let is_networked = session.context.network().is_some();
        Ok(Self { ends, local, exposed, remote, flag, number: 0, expected, is_networked })
    }

    fn round(&mut self, count: u64, leads: bool) -> Result {
        let len = self.expected.len();
        match (self.ends.job.test, leads) {
            (Test::WriteLat, _) => self.ping_pong(count, leads),
            (Test::WriteBw, _) => {
                self.number += 1;
                stamp(&mut self.expected[..len.min(8)], self.number);
                if leads {
                    self.local.write(0, &self.expected[..len.min(8)])?;
                    self.stream(count, false)
                } else {
                    self.verify(&self.exposed, 0)
                }
            }
            (_, false) => Ok(()),
            (test, true) => {
                self.local.write(0, &[0xff; 8][..len.min(8)])?;
                if test == Test::ReadBw {
                    self.stream(count, true)?;
                } else {
                    (0..count).try_for_each(|_| self.stream(1, true))?;
                }
                self.verify(&self.local, 0)
            }
        }
    }

    /// Posts `count` READs or WRITEs of the whole message, and waits for them.
    fn stream(&mut self, count: u64, read: bool) -> Result {
        match (self.ends.job.batch, read) {
            (1, true) => self.post_each::<true>(count),
            (1, false) => self.post_each::<false>(count),
            _ => self.post_batches(count, read),
        }?;
        self.ends.wait_for_room(self.ends.config.send_depth)
    }

    #[inline(never)]
    fn post_each<const READ: bool>(&mut self, mut left: u64) -> Result {
        let Self { ends, local, remote, .. } = self;
        while left > 0 {
            let run = left.min(ends.signal_interval());
            ends.wait_for_room(run as usize)?;
            let (range, target) = (local.range(0..ends.job.size), &ends.target);
            let make = if READ { Request::read } else { Request::write };
            for _ in 1..run {
                ends.jetty.post(make(target, range, remote, 0).unsignalled())?;
            }
            ends.jetty.post(make(target, range, remote, 0))?;
            left -= run;
        }
        Ok(())
    }

    fn post_batches(&mut self, count: u64, read: bool) -> Result {
        let Self { ends, local, remote, .. } = self;
        let pieces = vec![Piece { local: 0, remote: 0, len: ends.job.size }; ends.job.batch];
        for _ in 0..count / pieces.len() as u64 {
            ends.wait_for_room(pieces.len())?;
            let make = if read { Batch::read } else { Batch::write };
            ends.jetty.post_batch(make(&ends.target, local, remote, &pieces))?;
        }
        Ok(())
    }

    fn ping_pong(&mut self, count: u64, leads: bool) -> Result {
        for left in (0..count).rev() {
            self.number += 1;
            if leads {
                self.ping(left == 0)?;
            }
            let (flag, mut spins, mut since) = (self.exposed.atomic(self.flag)?, 0u32, None);
            while flag.load(Acquire) != self.number {
                spins = spins.wrapping_add(1);
                if self.is_networked {
                    // Polling is what drives the software device's sockets.
                    self.ends.jetty.poll_send()?.map_or(Ok(()), |done| done.check())?;
                }
                if spins % (1 << 20) == 0
                    && since.get_or_insert_with(Instant::now).elapsed() > PATIENCE
                {
                    return Err("the peer has stopped answering".into());
                }
            }
            if !leads {
                self.ping(left == 0)?;
            }
        }
        self.ends.wait_for_room(self.ends.config.send_depth)?;
        self.verify(&self.exposed, if self.ends.job.size == 8 { 8 } else { 0 })
    }

    fn ping(&mut self, last: bool) -> Result {
        let Self { ends, local, remote, flag, number, .. } = self;
        ends.wait_for_room(2)?;
        if ends.job.size != 8 {
            let body = Request::write(&ends.target, local.range(0..ends.job.size), remote, 0);
            ends.jetty.post(body.unsignalled())?;
        }
        let (word, signal) =
            (number.to_ne_bytes(), last || number.is_multiple_of(ends.signal_interval()));
        let request = Request::write(&ends.target, &word, remote, *flag).order(Order::Strong);
        Ok(ends.jetty.post(if signal { request } else { request.unsignalled() })?)
    }

    fn verify(&self, segment: &Segment, from: usize) -> Result {
        let mut piece = [0; 4096];
        for (index, expected) in self.expected[from..].chunks(piece.len()).enumerate() {
            let piece = &mut piece[..expected.len()];
            segment.read(from + index * 4096, piece)?;
            if piece != expected {
                return Err("the bytes that arrived are not those that were sent".into());
            }
        }
        Ok(())
    }
}
