//! Tagged messages, from an endpoint for each connection.

use wharfage::tagged::{Destination, Endpoint, Filter};
use wharfage::urma::Context;
use wharfage::{Parts, Wait};

use super::plan::{Borrowed, Plan, owned};
use super::{Inlet, Outlet};
use crate::session::PATIENCE;
use crate::tagged::Buffers;
use crate::{Job, Result};

const TAG: u64 = u64::MAX / 3;

/// Posted buffers that the library does not hold, or what it borrows instead.
enum Memory {
    Borrowed(Borrowed),
    Owned { free: Vec<Parts>, total: usize },
}

impl Memory {
    fn new(job: Job, context: &Context, borrows: bool, ends: usize) -> Result<Self> {
        if borrows {
            return Ok(Self::Borrowed(Borrowed::new(job)));
        }
        owned(job, context, ends).map(|free| Self::Owned { total: free.len(), free })
    }
}

pub fn listen(job: Job, context: &Context, address: &str) -> Result<Box<dyn Inlet>> {
    let memory = Memory::new(job, context, job.buffers == Buffers::Borrowed, 1)?;
    Ok(Box::new(Receiving { endpoint: Endpoint::listen(context, address)?, memory }))
}

pub fn connect(job: Job, context: &Context, address: &str, own: &str) -> Result<Box<dyn Outlet>> {
    let mut endpoint = Endpoint::listen(context, own)?;
    let peer = endpoint.peer(address)?;
    endpoint.connect(peer, PATIENCE)?;
    let borrows = matches!(job.buffers, Buffers::Borrowed | Buffers::Mixed);
    let memory = Memory::new(job, context, borrows, Plan::peers(job))?;
    Ok(Box::new(Sending { endpoint, to: peer.tag(TAG), memory }))
}

struct Receiving {
    endpoint: Endpoint,
    memory: Memory,
}

impl Inlet for Receiving {
    fn address(&self) -> String {
        self.endpoint.address().to_string()
    }

    fn recv(&mut self, plan: &mut Plan, count: u64) -> Result {
        let (endpoint, filter) = (&mut self.endpoint, Filter::tag(TAG));
        (0..count).try_for_each(|_| match &mut self.memory {
            Memory::Borrowed(target) => {
                let (slice_len, bytes) = (target.slice_len, target.bytes());
                let envelope = if bytes.len() <= slice_len {
                    endpoint.recv(filter, bytes, Wait::Forever)
                } else {
                    let mut slices = Vec::from_iter(bytes.chunks_mut(slice_len));
                    endpoint.recv_vectored(filter, &mut slices, Wait::Forever)
                }?;
                plan.check([&*bytes].into_iter(), envelope.len)
            }
            Memory::Owned { free, .. } => {
                while let Some(parts) = free.pop() {
                    endpoint.post_recv(filter, parts, 0)?;
                }
                let done = endpoint.wait(Wait::Forever)?.into_result()?;
                plan.check(done.buffers.iter().map(|part| &**part), done.len)?;
                free.push(done.buffers);
                Ok(())
            }
        })
    }
}

struct Sending {
    endpoint: Endpoint,
    to: Destination,
    memory: Memory,
}

impl Outlet for Sending {
    fn send(&mut self, plan: &Plan, number: u64) -> Result {
        let Self { endpoint, to, memory } = self;
        match memory {
            Memory::Borrowed(source) => Ok(source.lend(plan, number, |slices| match slices {
                [message] => endpoint.send(*to, message, Wait::Forever),
                _ => endpoint.send_vectored(*to, slices, Wait::Forever),
            })?),
            Memory::Owned { free, .. } => {
                let mut parts = match free.pop() {
                    Some(parts) => parts,
                    None => endpoint.wait(Wait::Forever)?.into_result()?.buffers,
                };
                plan.mark(parts.iter_mut().map(|part| &mut **part), number);
                Ok(endpoint.post_send(*to, parts, 0).map(drop)?)
            }
        }
    }

    fn finish(&mut self, _: &Plan) -> Result {
        while let Memory::Owned { free, total } = &mut self.memory
            && free.len() < *total
        {
            free.push(self.endpoint.wait(PATIENCE)?.into_result()?.buffers);
        }
        Ok(self.endpoint.flush(PATIENCE)?)
    }
}
