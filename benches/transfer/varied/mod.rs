//! Any shape of input through any interface. Each interface gives an [`Outlet`] and an [`Inlet`].

mod plan;
mod queue;
mod ring;
mod setup;
mod tagged;
mod verbs;

pub use plan::Plan;
pub use setup::{measure_setup, serve_setup};
use wharfage::urma::Context;

use crate::job::{Interface, Mode};
use crate::session::Session;
use crate::tagged::Buffers;
use crate::{Job, Result, Round, Test};

/// The sending end of one connection.
trait Outlet {
    fn send(&mut self, plan: &Plan, number: u64) -> Result;
    /// Returns once all that was sent has got through.
    fn finish(&mut self, plan: &Plan) -> Result;
}

/// The end that all connections lead to.
trait Inlet {
    fn address(&self) -> String;
    /// Shows `plan` the next `count` messages.
    fn recv(&mut self, plan: &mut Plan, count: u64) -> Result;
}

/// Refuses what the job's interface has no call for.
pub fn check(job: Job) -> Result {
    use Interface::{Queue, Read, Ring, Send, Tagged, Write};
    let (interface, shape, buffers) = (job.test.interface(), job.shape, job.buffers);
    let has_buffers = match interface {
        Send | Write | Read => matches!(buffers, Buffers::Shared | Buffers::Vec),
        Queue | Tagged if !shape.mixed && shape.mode.is_none() => {
            interface == Tagged || buffers != Buffers::Mixed
        }
        Queue | Tagged | Ring => buffers == Buffers::Borrowed,
    };
    let refusals = [
        (job.size == 0, "empty messages"),
        (job.batch > 1, "--batch"),
        (!has_buffers, "those --buffers"),
        (job.test == Test::WriteLat, "these options"),
        (shape.slices.is_some() && interface == Send, "--slices"),
        (shape.rewrite && matches!(interface, Write | Read), "--rewrite"),
        (shape.mode.is_some() && interface != Queue, "--mode"),
        (job.test.is_latency() && (shape.peers.is_some() || shape.setup), "--peers or --setup"),
        (
            shape.mode == Some(Mode::FromOwner)
                && (job.test.is_latency() || shape.peers.is_some() || shape.setup),
            "--mode from-owner",
        ),
    ];
    match refusals.into_iter().find(|refusal| refusal.0) {
        Some((_, what)) => Err(format!("{} in this form cannot take {what}", job.name()).into()),
        None => Ok(()),
    }
}

fn listen(job: Job, session: &mut Session) -> Result<Box<dyn Inlet>> {
    let (address, context) = (session.fresh_address(), &session.context);
    let inlet = match job.test.interface() {
        Interface::Send => verbs::listen(job, context),
        Interface::Write | Interface::Read => verbs::expose(job, context),
        Interface::Queue => queue::listen(context, &address),
        Interface::Ring => ring::listen(context, &address),
        Interface::Tagged => tagged::listen(job, context, &address),
    }?;
    session.tell(inlet.address().as_bytes())?;
    Ok(inlet)
}

fn connect(job: Job, session: &mut Session, address: &str) -> Result<Box<dyn Outlet>> {
    let context: &Context = &session.context.clone();
    match job.test.interface() {
        Interface::Send => verbs::connect(job, context, address),
        Interface::Write | Interface::Read => verbs::import(job, context, address),
        Interface::Queue => queue::connect(job, context, address),
        Interface::Ring => ring::connect(job, context, address),
        Interface::Tagged => tagged::connect(job, context, address, &session.fresh_address()),
    }
}

fn connect_all(job: Job, session: &mut Session) -> Result<Vec<Box<dyn Outlet>>> {
    let address = String::from_utf8(session.hear()?)?;
    (0..Plan::peers(job)).map(|_| connect(job, session, &address)).collect()
}

/// Sends `count` messages, the same ones on each connection.
fn send_round(outlets: &mut [Box<dyn Outlet>], plan: &mut Plan, count: u64) -> Result {
    for number in plan.numbers(count) {
        outlets.iter_mut().try_for_each(|outlet| outlet.send(plan, number))?;
    }
    outlets.iter_mut().try_for_each(|outlet| outlet.finish(plan))?;
    plan.advance(count);
    Ok(())
}

fn receive_round(inlet: &mut dyn Inlet, plan: &mut Plan, count: u64) -> Result {
    inlet.recv(plan, count)?;
    plan.conclude(count)
}

fn ping_pong(job: Job, session: &mut Session) -> Result<Round> {
    let mut inlet = listen(job, session)?;
    let (mut outlet, leads) = (connect_all(job, session)?.remove(0), session.leads);
    let mut plan = Plan::new(job);
    Ok(Box::new(move |count| {
        for number in plan.numbers(count) {
            if leads {
                outlet.send(&plan, number)?;
            }
            inlet.recv(&mut plan, 1)?;
            if !leads {
                outlet.send(&plan, number)?;
            }
        }
        plan.conclude(count)
    }))
}

pub fn prepare(job: Job, session: &mut Session) -> Result<Round> {
    if job.test.is_latency() && !job.is_passive() {
        return ping_pong(job, session);
    }
    let (mut plan, from_owner) = (Plan::new(job), job.shape.mode == Some(Mode::FromOwner));
    if !session.leads {
        let mut inlet = if from_owner { queue::consume(session) } else { listen(job, session) }?;
        return Ok(Box::new(move |count| receive_round(&mut *inlet, &mut plan, count)));
    }
    let mut outlets =
        if from_owner { vec![queue::own(job, session)?] } else { connect_all(job, session)? };
    Ok(Box::new(move |count| match job.test {
        Test::ReadLat => (0..count).try_for_each(|_| send_round(&mut outlets, &mut plan, 1)),
        _ => send_round(&mut outlets, &mut plan, count),
    }))
}
