//! The second process: owns the queue, checks what arrives, and saves it.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{process, thread};

use signal_hook::iterator::Signals;
use wharfage::packet::Counters;
use wharfage::queue::{self, QueueOptions};
use wharfage::urma::Context;
use wharfage::{QueChan, Wait};

use crate::check::Check;
use crate::control::{Message, STOP_SIGNALS};
use crate::options::Options;
use crate::output::Output;
use crate::{Result, item, report};

const QUEUE_BYTES: usize = 1 << 20;
const BATCH: usize = 1024;
/// How long an orphan gets to save what it has received.
const GRACE: Duration = Duration::from_millis(250);

pub fn run(options: &Options) -> Result<()> {
    let mut signals = Signals::new(STOP_SIGNALS)?;
    // Before any thread starts, as it is slower afterwards.
    let context = Context::open();
    let socket = Arc::new(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?));
    let (working, finished) = mpsc::channel::<()>();

    let watched = socket.clone();
    let lifeline = thread::Builder::new().spawn(move || {
        // Nothing is ever sent this way.
        let _ = (&*watched).read_exact(&mut [0]);
        let _ = finished.recv_timeout(GRACE);
        report::failure(&"the receiving process died");
        process::exit(1)
    })?;

    let outcome = context.map_err(Into::into).and_then(|context| {
        // A process id alone can repeat between containers that share a network.
        let name = format!("ingest-{}-{:x}", process::id(), RandomState::new().hash_one(0));
        let settings = QueueOptions::default().capacity(QUEUE_BYTES);
        let mut queue = QueChan::listen_with(&context, &name, &settings)?;
        Message::Listening(name).send(&socket);
        let socket = socket.clone();
        let forward = move || signals.forever().for_each(|_| Message::Stop.send(&socket));
        thread::Builder::new().spawn(forward)?;
        consume(&mut queue, options)
    });
    outcome.map_or_else(|cause| Message::Failed(cause.to_string()), Message::Done).send(&socket);

    // The first process reports the outcome and then ends this one, unless it has died.
    drop(working);
    lifeline.join().map_err(|_| "the thread that watches the receiving process panicked".into())
}

fn consume(queue: &mut QueChan, options: &Options) -> Result<Counters> {
    let streams = if options.merges() { 1 } else { options.queues.into() };
    let mut check = Check::new(options.rule(), streams);
    let mut output = options.write.as_deref().map(Output::prepare).transpose()?;
    loop {
        let wait = output.as_mut().map_or(Ok(Wait::Forever), Output::flush_if_due)?;
        let mut accept = |item: &[u8]| -> Result<()> {
            if item == item::SOURCE_IS_GOOD {
                return output.as_mut().map_or(Ok(()), Output::start);
            }
            let frame = check.accept(item)?;
            output.as_mut().map_or(Ok(()), |output| output.write(&frame))
        };
        let mut accepted = Ok(());
        let dequeued = queue.dequeue_batch(BATCH, wait, |item| {
            if accepted.is_ok() {
                accepted = accept(item);
            }
        });
        accepted?;
        match dequeued {
            Ok(Some(_)) | Err(queue::Error::TimedOut) => {}
            Ok(None) => break,
            Err(cause) => return Err(format!("cannot dequeue: {cause}").into()),
        }
    }
    output.map_or(Ok(()), Output::finish)?;
    Ok(check.delivered)
}
