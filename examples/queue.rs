//! Sends batches of tensors to workers through one `QueChan`, and checks the results that come back
//! through another. With no arguments it starts a worker itself. Across hosts, each with the same
//! `WHARFAGE_KEY` and with its own address in `WHARFAGE_LISTEN`:
//!
//! ```text
//! queue --listen 10.0.0.1:7100/tensors    # on 10.0.0.1
//! queue --work 10.0.0.1:7100/tensors      # on any number of other hosts
//! ```
//!
//! With the feature `ascend`, `--npu N` runs the same feeder and worker on queues of that NPU.

#![forbid(unsafe_code)]

use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use clap::Parser;
use wharfage::queue::{self, AttachOptions, Outgoing, QueueOptions, Refused};
use wharfage::urma::Context;
use wharfage::{Parts, QueChan, SharedBuffer};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const BATCHES: u32 = 64;
const IN_FLIGHT: u32 = 4;
const TENSORS: usize = 32;
const TENSOR_BYTES: usize = 4096 * size_of::<f32>();
const PATIENCE: Duration = Duration::from_secs(60);

/// Sends batches of tensors to workers, and checks their results.
#[derive(Parser)]
struct Arguments {
    /// Wait for workers at this address, NAME or HOST:PORT/NAME, instead of starting one
    #[arg(long, value_name = "ADDRESS", conflicts_with = "work")]
    listen: Option<String>,
    /// Be a worker for the queue at this address
    #[arg(long, value_name = "ADDRESS")]
    work: Option<String>,
    /// Use local queues of this Ascend NPU, and a worker thread
    #[arg(long, value_name = "N", conflicts_with_all = ["listen", "work"])]
    npu: Option<u32>,
}

fn fill(batch: &mut [u8], number: u32) {
    for (index, element) in (number..).zip(batch.as_chunks_mut().0) {
        *element = ((index % 251) as f32).to_le_bytes();
    }
}

/// The work: the sum of each tensor.
fn sums(batch: &[u8]) -> Vec<u8> {
    let sum =
        |tensor: &[u8]| tensor.as_chunks().0.iter().copied().map(f32::from_le_bytes).sum::<f32>();
    batch.chunks(TENSOR_BYTES).flat_map(|tensor| sum(tensor).to_le_bytes()).collect()
}

fn attach(context: &Context, address: &str) -> Result<(QueChan, QueChan)> {
    let options = AttachOptions::default().consumer();
    let jobs = QueChan::attach_with(context, address, &options, PATIENCE)?;
    Ok((jobs, QueChan::attach(context, &format!("{address}.results"), PATIENCE)?))
}

fn work((mut jobs, mut results): (QueChan, QueChan)) -> queue::Result<()> {
    loop {
        match jobs.dequeue() {
            // The batch is acknowledged after its result is in: if this process dies before that,
            // another worker gets it.
            Ok(Some(batch)) => {
                results.enqueue_vectored(&[&sums(&batch)], batch.context(), PATIENCE)?
            }
            Ok(None) | Err(queue::Error::Closed) => return results.close(),
            Err(error) => return Err(error),
        }
    }
}

/// The queues of jobs and of results.
fn open(context: &Context, address: &str) -> Result<(QueChan, QueChan)> {
    let jobs = QueChan::listen(context, address)?;
    let service = QueueOptions::default().producers(usize::MAX);
    let results = QueChan::listen_with(context, &format!("{}.results", jobs.address()), &service)?;
    Ok((jobs, results))
}

/// Enqueues a batch, and gives its memory back.
fn send(jobs: &mut QueChan, batch: Parts, number: u32) -> Result<Parts> {
    match jobs.submit(Outgoing::new(batch).context(number.to_le_bytes()), PATIENCE) {
        // An NPU's queues take copies only.
        Err(Refused { error: queue::Error::Unsupported(_), item }) => {
            let batch = item.into_parts();
            jobs.enqueue_vectored(&[&batch[0]], &number.to_le_bytes(), PATIENCE)?;
            return Ok(batch);
        }
        submitted => submitted?,
    }
    let receipt = jobs.receipt(PATIENCE)?.ok_or("the batch has no receipt")?;
    Ok(receipt.result.map(|()| receipt.parts)?)
}

fn feed(context: &Context, (mut jobs, mut results): (QueChan, QueChan)) -> Result {
    let (mut expected, mut checked) = (Vec::new(), 0);
    let mut buffer = Parts::from(SharedBuffer::new(context, TENSORS * TENSOR_BYTES)?);
    let mut started = None;
    while checked < BATCHES {
        let number = expected.len() as u32;
        if number < BATCHES.min(checked + IN_FLIGHT) {
            fill(&mut buffer[0], number);
            expected.push(Some(sums(&buffer[0])));
            buffer = send(&mut jobs, buffer, number)?;
            continue;
        }
        let result = match results.dequeue_timeout(PATIENCE) {
            Err(queue::Error::ProducerLost) => continue,
            Err(queue::Error::TimedOut) => return Err("no worker has answered for a minute".into()),
            other => other?.ok_or("the results have ended")?,
        };
        started.get_or_insert_with(Instant::now);
        let number = u32::from_le_bytes(*result.context().first_chunk().ok_or("no number")?);
        // A batch that was delivered again can have two results.
        match expected.get_mut(number as usize).ok_or("a result for no batch")?.take() {
            Some(sums) if sums != *result => return Err(format!("batch {number} is wrong").into()),
            first => checked += u32::from(first.is_some()),
        }
    }
    let elapsed = started.map_or(Duration::ZERO, |it| it.elapsed());
    println!("checked {checked} batches of {TENSORS} tensors in {elapsed:.1?}");
    // The stream ends once the workers have acknowledged every batch.
    match jobs.finish(PATIENCE) {
        Err(queue::Error::Unsupported(_)) => return Ok(jobs.close()?),
        finished => finished?,
    }
    while jobs.dequeue_timeout(PATIENCE)?.is_some() {}
    Ok(())
}

#[cfg(feature = "ascend")]
fn run_on_npu(context: &Context, id: u32) -> Result {
    use wharfage::ascend::{Device, Group, LocalQueue, QueueOptions};

    let (device, group) = (Device::open(id)?, Group::open()?);
    let jobs = LocalQueue::create(&device, &group, &QueueOptions::new("tensors"))?;
    let results = LocalQueue::create(&device, &group, &QueueOptions::new("results"))?;
    let its_ends = (jobs.share().into(), results.share().into());
    let worker = std::thread::spawn(|| work(its_ends));
    let fed = feed(context, (jobs.into(), results.into()));
    match worker.join().map_err(|_| "the worker panicked")? {
        // That only follows from the feeder's failure.
        Err(queue::Error::Closed) => fed,
        worked => worked.map_err(Into::into).and(fed),
    }
}

#[cfg(not(feature = "ascend"))]
fn run_on_npu(_: &Context, _: u32) -> Result {
    Err("--npu needs a build with `--features ascend`".into())
}

fn run(arguments: Arguments) -> Result {
    let context = Context::open()?;
    if let Some(address) = arguments.work {
        return Ok(work(attach(&context, &address)?)?);
    }
    if let Some(id) = arguments.npu {
        return run_on_npu(&context, id);
    }
    if let Some(address) = arguments.listen {
        let queues = open(&context, &address)?;
        println!("waiting for workers at {}", queues.0.address());
        return feed(&context, queues);
    }
    let queues = open(&context, &format!("tensors-{}", std::process::id()))?;
    let mut worker =
        Command::new(std::env::current_exe()?).args(["--work", queues.0.address()]).spawn()?;
    let fed = feed(&context, queues);
    let status = worker.wait()?;
    fed?;
    if status.success() { Ok(()) } else { Err(format!("the worker ended with {status}").into()) }
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("queue: {error}");
            ExitCode::FAILURE
        }
    }
}
