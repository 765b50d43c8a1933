//! The QueChan tests.

use wharfage::{QueChan, Wait};

use crate::messages::{Checker, Source};
use crate::session::Session;
use crate::{Job, Result, Round, Test};

const ENDED: &str = "the stream ended early";

pub fn prepare(job: Job, session: &mut Session) -> Result<Round> {
    let (mut incoming, mut outgoing) = session.queues()?;
    let (mut source, mut checker) = (Source::new(job.size), Checker::new(job));
    let leads = session.leads;
    // Each side keeps both queues, whichever it uses.
    Ok(Box::new(move |count| match job.test {
        Test::QueueLat => (0..count).rev().try_for_each(|left| {
            if leads {
                outgoing.push(source.next())?;
            }
            checker.check(&incoming.dequeue()?.ok_or(ENDED)?, left == 0)?;
            if !leads {
                outgoing.push(source.next())?;
            }
            Ok(())
        }),
        _ if leads => produce(&mut outgoing, &mut source, count, job.batch),
        _ => consume(&mut incoming, &mut checker, count, job.batch),
    }))
}

#[inline(never)]
fn produce(queue: &mut QueChan, source: &mut Source, count: u64, per_call: usize) -> Result {
    if per_call == 1 {
        return (0..count).try_for_each(|_| Ok(queue.push(source.next())?));
    }
    for _ in 0..count / per_call as u64 {
        let mut batch = queue.batch()?;
        (0..per_call).try_for_each(|_| batch.push(source.next()))?;
        batch.commit()?;
    }
    Ok(())
}

#[inline(never)]
fn consume(queue: &mut QueChan, checker: &mut Checker, mut left: u64, per_call: usize) -> Result {
    while left > 0 && per_call == 1 {
        left -= 1;
        checker.check(&queue.dequeue()?.ok_or(ENDED)?, left == 0)?;
    }
    let mut verdict = Ok(());
    while left > 0 && verdict.is_ok() {
        let visited = queue.dequeue_batch(per_call, Wait::Forever, |item| {
            left -= 1;
            if let Err(error) = checker.check(item, left == 0) {
                verdict = Err(error);
            }
        });
        visited?.ok_or(ENDED)?;
    }
    verdict
}
