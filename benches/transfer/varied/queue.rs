//! QueChan, in each of its modes.

use wharfage::queue::AttachOptions;
use wharfage::urma::Context;
use wharfage::{Parts, QueChan, Wait};

use super::plan::{Borrowed, Plan, owned};
use super::{Inlet, Outlet};
use crate::job::Mode;
use crate::session::{PATIENCE, Session};
use crate::tagged::Buffers;
use crate::{Job, Result};

pub fn listen(context: &Context, address: &str) -> Result<Box<dyn Inlet>> {
    Ok(Box::new(QueChan::listen(context, address)?))
}

pub fn connect(job: Job, context: &Context, address: &str) -> Result<Box<dyn Outlet>> {
    produce(job, context, QueChan::attach(context, address, PATIENCE)?)
}

/// The producer as the owner, to which [`consume`] attaches.
pub fn own(job: Job, session: &mut Session) -> Result<Box<dyn Outlet>> {
    let address = session.fresh_address();
    let queue = QueChan::listen(&session.context, &address)?;
    session.tell(queue.address().as_bytes())?;
    produce(job, &session.context, queue)
}

pub fn consume(session: &mut Session) -> Result<Box<dyn Inlet>> {
    let address = String::from_utf8(session.hear()?)?;
    let options = AttachOptions::default().consumer().prefetch(64);
    Ok(Box::new(QueChan::attach_with(&session.context, &address, &options, PATIENCE)?))
}

fn produce(job: Job, context: &Context, queue: QueChan) -> Result<Box<dyn Outlet>> {
    Ok(if job.buffers == Buffers::Borrowed {
        let confirms = job.shape.mode == Some(Mode::Enqueue);
        Box::new(Copying { queue, source: Borrowed::new(job), confirms })
    } else {
        Box::new(Submitting { queue, free: owned(job, context, Plan::peers(job))? })
    })
}

impl Inlet for QueChan {
    fn address(&self) -> String {
        QueChan::address(self).into()
    }

    fn recv(&mut self, plan: &mut Plan, count: u64) -> Result {
        (0..count).try_for_each(|_| {
            let item = self.dequeue()?.ok_or("the stream ended early")?;
            plan.check([&*item].into_iter(), item.len())
        })
    }
}

struct Copying {
    queue: QueChan,
    source: Borrowed,
    confirms: bool,
}

impl Outlet for Copying {
    fn send(&mut self, plan: &Plan, number: u64) -> Result {
        Ok(self.source.lend(plan, number, |slices| match slices {
            _ if self.confirms => self.queue.enqueue_vectored(slices, &[], Wait::Forever),
            [item] => self.queue.push(item),
            _ => self.queue.push_vectored(slices, &[], Wait::Forever),
        })?)
    }

    fn finish(&mut self, _: &Plan) -> Result {
        Ok(self.queue.flush(PATIENCE)?)
    }
}

struct Submitting {
    queue: QueChan,
    free: Vec<Parts>,
}

impl Submitting {
    fn receipt(&mut self) -> Result<Option<Parts>> {
        let Some(receipt) = self.queue.receipt(Wait::Forever)? else { return Ok(None) };
        Ok(receipt.result.map(|()| Some(receipt.parts))?)
    }
}

impl Outlet for Submitting {
    fn send(&mut self, plan: &Plan, number: u64) -> Result {
        let mut parts = match self.free.pop() {
            Some(parts) => parts,
            None => self.receipt()?.ok_or("an item has no receipt")?,
        };
        plan.mark(parts.iter_mut().map(|part| &mut **part), number);
        Ok(self.queue.submit(parts, Wait::Forever)?)
    }

    fn finish(&mut self, _: &Plan) -> Result {
        while let Some(parts) = self.receipt()? {
            self.free.push(parts);
        }
        Ok(())
    }
}
