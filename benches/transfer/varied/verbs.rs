//! SEND, WRITE and READ, from a jetty for each connection.

use wharfage::Jetty;
use wharfage::urma::{
    Access, Batch, Buffer, BufferPool, Context, Piece, QueueOptions, Region, RemoteJetty,
    RemoteSegment, Request, Segment,
};

use super::plan::{Plan, fill, is_pattern, misalignment, slice_len, window};
use super::{Inlet, Outlet};
use crate::job::Interface;
use crate::session::PATIENCE;
use crate::tagged::Buffers;
use crate::{Job, Result};

/// Between the slices in a segment, so that a batch cannot merge them.
const GAP: usize = 64;
const COPY_BYTES: usize = 64 << 10;
const MAX_IN_FLIGHT: usize = 64;

fn buffers(job: Job, context: &Context, ends: usize) -> Result<Vec<Buffer>> {
    let count = window(job, ends);
    let pool = if job.buffers == Buffers::Vec {
        let memory = vec![0_u8; count * job.size.next_multiple_of(64)];
        BufferPool::over(context, Region::owning(memory), job.size)
    } else {
        BufferPool::new(context, count, job.size)
    }?;
    let mut buffers = Vec::from_iter(std::iter::from_fn(|| pool.take()));
    buffers.iter_mut().for_each(|buffer| fill(buffer, 0));
    Ok(buffers)
}

pub fn listen(job: Job, context: &Context) -> Result<Box<dyn Inlet>> {
    let mut jetty = Jetty::new(context)?;
    buffers(job, context, 1)?.into_iter().try_for_each(|it| jetty.post_recv(0, it))?;
    Ok(Box::new(Receiving { jetty, capacity: job.size }))
}

pub fn connect(job: Job, context: &Context, address: &str) -> Result<Box<dyn Outlet>> {
    let (jetty, target) = (Jetty::new(context)?, context.import_jetty(&address.parse()?)?);
    Ok(Box::new(Sending { jetty, target, free: buffers(job, context, Plan::peers(job))? }))
}

struct Receiving {
    jetty: Jetty,
    capacity: usize,
}

impl Inlet for Receiving {
    fn address(&self) -> String {
        self.jetty.descriptor().to_string()
    }

    fn recv(&mut self, plan: &mut Plan, count: u64) -> Result {
        (0..count).try_for_each(|_| {
            let done = self.jetty.wait_recv(PATIENCE)?.into_result()?;
            let mut buffer = done.buffers.into_first().ok_or("a receive has no buffer")?;
            plan.check([&*buffer].into_iter(), buffer.len())?;
            buffer.set_len(self.capacity)?;
            Ok(self.jetty.post_recv(0, buffer)?)
        })
    }
}

struct Sending {
    jetty: Jetty,
    target: RemoteJetty,
    free: Vec<Buffer>,
}

impl Sending {
    fn reap(&mut self) -> Result {
        self.free.extend(self.jetty.wait_send(PATIENCE)?.into_result()?.buffers.into_first());
        Ok(())
    }
}

impl Outlet for Sending {
    fn send(&mut self, plan: &Plan, number: u64) -> Result {
        if self.free.is_empty() {
            self.reap()?;
        }
        let mut buffer = self.free.pop().ok_or("a SEND has kept its buffer")?;
        buffer.set_len(plan.len(number))?;
        plan.mark([&mut *buffer].into_iter(), number);
        Ok(self.jetty.post(Request::send(&self.target, buffer))?)
    }

    fn finish(&mut self, _: &Plan) -> Result {
        (0..self.jetty.in_flight()).try_for_each(|_| self.reap())
    }
}

/// Where the first `len` bytes of a message lie, in the segments of both sides.
fn pieces(job: Job, len: usize) -> impl Iterator<Item = Piece> {
    let most = slice_len(job);
    (0..len).step_by(most).enumerate().map(move |(index, at)| {
        let offset = misalignment(job) + at + index * GAP;
        Piece { local: offset, remote: offset, len: most.min(len - at) }
    })
}

/// Shows `visit` the offset of each stretch of a message, and scratch memory as long.
fn for_stretches(job: Job, mut visit: impl FnMut(usize, &mut [u8]) -> Result) -> Result {
    let mut scratch = vec![0; COPY_BYTES.min(job.size)];
    pieces(job, job.size).try_for_each(|Piece { local, len, .. }| {
        let visit = |at| visit(local + at, &mut scratch[..COPY_BYTES.min(len - at)]);
        (0..len).step_by(COPY_BYTES).try_for_each(visit)
    })
}

fn segment(job: Job, context: &Context, access: Access, is_source: bool) -> Result<Segment> {
    let size = pieces(job, job.size).last().map_or(0, |last| last.local + last.len);
    let segment = match job.buffers {
        Buffers::Vec => Segment::register(context, &Region::owning(vec![0_u8; size]), access),
        _ => Segment::new(context, size, access),
    }?;
    if is_source {
        for_stretches(job, |offset, bytes| {
            fill(bytes, offset);
            Ok(segment.write(offset, bytes)?)
        })?;
    }
    Ok(segment)
}

fn verify(job: Job, segment: &Segment) -> Result {
    for_stretches(job, |offset, bytes| {
        segment.read(offset, bytes)?;
        let wrong = "the bytes that arrived are not those that were sent";
        if is_pattern(bytes, offset) { Ok(()) } else { Err(wrong.into()) }
    })
}

pub fn expose(job: Job, context: &Context) -> Result<Box<dyn Inlet>> {
    let is_read = job.test.interface() == Interface::Read;
    let segment = segment(job, context, Access::ReadWrite, is_read)?;
    Ok(Box::new(Exposed { job, jetty: Jetty::new(context)?, segment }))
}

pub fn import(job: Job, context: &Context, address: &str) -> Result<Box<dyn Outlet>> {
    let (jetty, remote) = address.split_once(' ').ok_or("the peer sent no descriptors")?;
    let (reads, limits) = (job.test.interface() == Interface::Read, context.limits());
    Ok(Box::new(OneSided {
        job,
        jetty: Jetty::new(context)?,
        target: context.import_jetty(&jetty.parse()?)?,
        local: segment(job, context, Access::Local, !reads)?,
        remote: context.import_segment(&remote.parse()?)?,
        reads,
        max_single: slice_len(job).min(if reads { limits.max_read } else { limits.max_write }),
        max_in_flight: QueueOptions::new(context).send_depth.min(MAX_IN_FLIGHT),
        has_had_largest: false,
        batch: Vec::new(),
    }))
}

struct Exposed {
    job: Job,
    jetty: Jetty,
    segment: Segment,
}

impl Inlet for Exposed {
    fn address(&self) -> String {
        format!("{} {}", self.jetty.descriptor(), self.segment.descriptor())
    }

    fn recv(&mut self, plan: &mut Plan, _: u64) -> Result {
        if plan.is_thorough() { verify(self.job, &self.segment) } else { Ok(()) }
    }
}

struct OneSided {
    job: Job,
    jetty: Jetty,
    target: RemoteJetty,
    local: Segment,
    remote: RemoteSegment,
    reads: bool,
    /// A longer message is a batch.
    max_single: usize,
    max_in_flight: usize,
    has_had_largest: bool,
    batch: Vec<Piece>,
}

impl OneSided {
    fn reap_until(&mut self, in_flight: usize) -> Result {
        while self.jetty.in_flight() > in_flight {
            self.jetty.wait_send(PATIENCE)?.check()?;
        }
        Ok(())
    }
}

impl Outlet for OneSided {
    fn send(&mut self, plan: &Plan, number: u64) -> Result {
        let (len, at) = (plan.len(number), misalignment(self.job));
        self.has_had_largest |= len == self.job.size;
        if len <= self.max_single {
            self.reap_until(self.max_in_flight - 1)?;
            let (make, range) =
                (if self.reads { Request::read } else { Request::write }, at..at + len);
            let request = make(&self.target, self.local.range(range), &self.remote, at);
            return Ok(self.jetty.post(request)?);
        }
        self.batch.clear();
        self.batch.extend(pieces(self.job, len));
        self.reap_until(0)?;
        let make = if self.reads { Batch::read } else { Batch::write };
        self.jetty.post_batch(make(&self.target, &self.local, &self.remote, &self.batch))?;
        self.reap_until(0)
    }

    fn finish(&mut self, plan: &Plan) -> Result {
        self.reap_until(0)?;
        let checks = self.reads && self.has_had_largest && plan.is_thorough();
        if checks { verify(self.job, &self.local) } else { Ok(()) }
    }
}
