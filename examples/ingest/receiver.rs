//! The first process: sets up the source, the rule and the second process, and watches over the run.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::iterator::Signals;
use wharfage::packet::{self, Action, Counters, Port};
use wharfage::urma::Context;
use wharfage::{FlowPipe, QueChan, RxQueue, Wait, queue};

use crate::control::{Checker, Message, STOP_SIGNALS};
use crate::generate::Generator;
use crate::gpu::Verifier;
use crate::options::Options;
use crate::report::{Progress, Report, Totals};
use crate::{Result, check, output, pump};

const TICK: Duration = Duration::from_millis(200);
/// Signals closer together than this are one request: `timeout`, for one, sends two.
const SAME_SIGNAL: Duration = Duration::from_secs(1);
/// How long the second process has to say why the queue broke.
const EXPLANATION_TIME: Duration = Duration::from_secs(2);
/// Each attempt gives the second process a second to answer.
const ATTACH_ATTEMPTS: usize = 30;

enum Event {
    Signal,
    Checker(Message),
    CheckerGone,
    Pumped(queue::Result<pump::End>),
}

pub fn run(options: &Options) -> Result<()> {
    let mut signals = Signals::new(STOP_SIGNALS)?;
    let source_failed = |cause| match cause {
        packet::Error::Open { .. } => cause.to_string(),
        _ if options.iface.is_some() => cause.to_string(),
        _ => format!("{}: {cause}", options.source_name()),
    };
    if output::would_overwrite_input(options) {
        return Err("--write names the input, which it would destroy".into());
    }
    let report = Report::new(options)?;
    let port = open_port(options).map_err(source_failed)?;
    let mut queues =
        (0..options.queues).map(|_| RxQueue::new(&port)).collect::<Result<Vec<_>, _>>()?;
    let action = if let [only] = &queues[..] { Action::queue(only) } else { Action::rss(&queues) };
    let context = Context::open()?;
    let verifier = options.gpu.then(Verifier::start).transpose()?;

    let (sender, events) = mpsc::channel();
    let (mut checker, name) = start_checker(&port, &sender)?;
    let mut channel =
        attach(&context, &name).map_err(|cause| explain(&cause, &events, &mut checker))?;
    // Only now, since an interface would not wait for the second process.
    let mut pipe = FlowPipe::root(&port);
    let rule = pipe.add(0, options.rule(), action)?;
    report.start(context.device())?;

    let started = Instant::now();
    spawn(&sender, move |send| signals.forever().for_each(|_| send(Event::Signal)))?;
    let (source, merges) = (port.clone(), options.merges());
    spawn(&sender, move |send| {
        send(Event::Pumped(pump::run(&source, &mut queues, merges, &mut channel, verifier)));
    })?;

    let mut progress = Progress::new();
    let (end, delivered) = supervise(&port, options.seconds, &events, &mut checker, || {
        progress.show(started.elapsed(), || port.stats().unwrap_or_default());
    })?;
    drop(progress);

    let (time, stats, matched) = (started.elapsed(), port.stats()?, pipe.counters(rule)?);
    let verified = end.verified?;
    let reported = match end.was_capture {
        true => report.finish(Totals { stats, matched, delivered, verified, time }),
        false => Ok(()),
    };
    // A rule also counts what is lost after it, and a NIC's counters lag.
    let is_exact = stats.dropped.total() == 0 && !options.steers_in_nic();
    check::compare(if is_exact { matched } else { end.sent }, delivered)?;
    end.fault.map_or(reported, |fault| Err(source_failed(fault).into()))
}

fn open_port(options: &Options) -> packet::Result<Port> {
    if let Some(path) = &options.pcap {
        return Port::open_capture(path);
    }
    let Some(interface) = &options.iface else {
        return Ok(Port::from_reader(Generator::new(options.seconds.is_some())));
    };
    let settings = Port::builder(interface).backend(options.backend.unwrap_or_default());
    let port = settings.promiscuous(options.promiscuous).open()?;
    options.join.iter().try_for_each(|&group| port.join(group))?;
    Ok(port)
}

fn spawn(events: &Sender<Event>, work: impl FnOnce(&dyn Fn(Event)) + Send + 'static) -> Result<()> {
    let events = events.clone();
    let spawned = thread::Builder::new().spawn(move || work(&|event| drop(events.send(event))));
    spawned.map(drop).map_err(|cause| format!("cannot start a thread: {cause}").into())
}

/// Returns the second process once it listens, and its queue's name.
fn start_checker(port: &Port, events: &Sender<Event>) -> Result<(Checker, String)> {
    loop {
        let mut checker = Checker::spawn()?;
        let mut messages = checker.messages()?;
        match messages.next() {
            Some(Message::Listening(name)) => {
                spawn(events, move |send| {
                    messages.map(Event::Checker).for_each(send);
                    send(Event::CheckerGone);
                })?;
                return Ok((checker, name));
            }
            Some(Message::Failed(cause)) => return Err(cause.into()),
            Some(_) => return Err("the checking process spoke out of turn".into()),
            // A clean stop still needs one, to write the empty capture.
            None if checker.was_stopped_early() => port.stop(),
            None => return Err(checker.death().into()),
        }
    }
}

fn attach(context: &Context, name: &str) -> queue::Result<QueChan> {
    // A call that waits would also wait for the name of a process that has died.
    let mut attempts = (0..ATTACH_ATTEMPTS).map(|_| QueChan::attach(context, name, Wait::No));
    let answered = attempts.find(|attempt| !matches!(attempt, Err(queue::Error::TimedOut)));
    answered.unwrap_or(Err(queue::Error::TimedOut))
}

/// Waits until both the pump and the second process are done, and stops the port when it is time.
fn supervise(
    port: &Port,
    limit: Option<Duration>,
    events: &Receiver<Event>,
    checker: &mut Checker,
    mut tick: impl FnMut(),
) -> Result<(pump::End, Counters)> {
    let mut deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
    let (mut end, mut delivered, mut signalled) = (None, None, None);
    loop {
        if deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() {
            port.stop();
        }
        let left = deadline.map_or(TICK, |at| at.saturating_duration_since(Instant::now()));
        match events.recv_timeout(left.min(TICK)) {
            Err(_) => tick(),
            Ok(Event::Signal) => {
                if signalled.get_or_insert_with(Instant::now).elapsed() > SAME_SIGNAL {
                    return Err("stopped by a second signal, with frames undelivered".into());
                }
                port.stop();
            }
            Ok(Event::Checker(Message::Stop)) => port.stop(),
            Ok(Event::Checker(Message::Done(counters))) => delivered = Some(counters),
            Ok(Event::Pumped(pumped)) => {
                end = Some(pumped.map_err(|cause| explain(&cause, events, checker))?);
            }
            Ok(other) => checker_failure(other, checker).map_or(Ok(()), Err)?,
        }
        if let Some(delivered) = delivered
            && let Some(end) = end.take()
        {
            return Ok((end, delivered));
        }
    }
}

fn checker_failure(event: Event, checker: &mut Checker) -> Option<String> {
    match event {
        Event::Checker(Message::Failed(cause)) => Some(cause),
        Event::CheckerGone => Some(checker.death()),
        _ => None,
    }
}

/// The queue mostly breaks because the second process has failed, and then that is the cause.
fn explain(symptom: &queue::Error, events: &Receiver<Event>, checker: &mut Checker) -> String {
    std::iter::from_fn(|| events.recv_timeout(EXPLANATION_TIME).ok())
        .find_map(|event| checker_failure(event, checker))
        .unwrap_or_else(|| format!("cannot pass frames to the checking process: {symptom}"))
}
