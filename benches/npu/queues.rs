//! Streams of items from one thread to another.

use std::thread;
use std::time::Duration;

use wharfage::ascend::{Device, DeviceQueue, Group, LocalQueue, Mbuf, QueueOptions};

use crate::{Job, Result, check};

/// After this, the other thread has failed.
const PATIENCE: Duration = Duration::from_secs(10);

fn options() -> QueueOptions {
    QueueOptions::new(&format!("wharfage-bench-{}", std::process::id())).capacity(127)
}

fn stream(
    job: Job,
    mut send: impl FnMut() -> Result + Send,
    mut receive: impl FnMut() -> Result,
) -> Result<f64> {
    job.measure(|count| {
        thread::scope(|scope| {
            let producer = scope.spawn(|| (0..count).try_for_each(|_| send()));
            let received = (0..count).try_for_each(|_| receive());
            match (producer.join().map_err(|_| "the producer panicked")?, received) {
                (Err(sending), Err(receiving)) => {
                    Err(format!("sending: {sending}; receiving: {receiving}").into())
                }
                (sent, received) => sent.and(received),
            }
        })
    })
}

pub fn local(job: Job, device: &Device) -> Result<f64> {
    let (group, payload) = (Group::open()?, job.payload()?);
    let mut consumer = LocalQueue::create(device, &group, &options())?;
    let mut producer = consumer.share();
    stream(
        job,
        || Ok(producer.enqueue(Mbuf::from_slice(&group, &payload)?, PATIENCE)?),
        || check(&consumer.dequeue(PATIENCE)?, &payload),
    )
}

pub fn on_device(job: Job, device: &Device) -> Result<f64> {
    let mut consumer = DeviceQueue::create(device, &options())?;
    let (mut producer, payload) = (consumer.share(), job.payload()?);
    let mut buffer = vec![0; job.size];
    stream(
        job,
        || Ok(producer.enqueue(&payload, PATIENCE)?),
        || {
            let len = consumer.dequeue_into(&mut buffer, PATIENCE)?;
            check(&buffer[..len], &payload)
        },
    )
}
