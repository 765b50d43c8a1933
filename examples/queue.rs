//! Sends batches of tensors to workers through one `QueChan`, and checks the results that come back
//! through another. With no arguments it starts a worker itself. Across hosts, each with the same
//! `WHARFAGE_KEY` and with its own address in `WHARFAGE_LISTEN`:
//!
//! ```text
//! queue --listen 10.0.0.1:7100/tensors    # on 10.0.0.1
//! queue --work 10.0.0.1:7100/tensors      # on any number of other hosts
//! ```

#![forbid(unsafe_code)]

use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use clap::Parser;
use wharfage::queue::{self, AttachOptions, Outgoing, QueueOptions};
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

fn work(context: &Context, address: &str) -> Result {
    let options = AttachOptions::default().consumer();
    let mut jobs = QueChan::attach_with(context, address, &options, PATIENCE)?;
    let mut results = QueChan::attach(context, &format!("{address}.results"), PATIENCE)?;
    loop {
        match jobs.dequeue() {
            // The batch is acknowledged after its result is in: if this process dies before that,
            // another worker gets it.
            Ok(Some(batch)) => {
                results.enqueue_vectored(&[&sums(&batch)], batch.context(), PATIENCE)?
            }
            Ok(None) | Err(queue::Error::Closed) => return Ok(results.close()?),
            Err(error) => return Err(error.into()),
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

fn feed(context: &Context, (mut jobs, mut results): (QueChan, QueChan)) -> Result {
    let (mut expected, mut checked) = (Vec::new(), 0);
    let mut buffer = Parts::from(SharedBuffer::new(context, TENSORS * TENSOR_BYTES)?);
    let mut started = None;
    while checked < BATCHES {
        let number = expected.len() as u32;
        if number < BATCHES.min(checked + IN_FLIGHT) {
            fill(&mut buffer[0], number);
            expected.push(Some(sums(&buffer[0])));
            jobs.submit(Outgoing::new(buffer).context(number.to_le_bytes()), PATIENCE)?;
            let receipt = jobs.receipt(PATIENCE)?.ok_or("the batch has no receipt")?;
            receipt.result?;
            buffer = receipt.parts;
            continue;
        }
        let result = match results.dequeue_timeout(PATIENCE) {
            Err(queue::Error::ProducerLost) => continue,
            Err(queue::Error::TimedOut) => return Err("no worker has answered for a minute".into()),
            other => other?.ok_or("the results have ended")?,
        };
        started.get_or_insert_with(Instant::now);
        let number = u32::from_le_bytes(result.context().try_into()?);
        // A batch that was delivered again can have two results.
        match expected.get_mut(number as usize).ok_or("a result for no batch")?.take() {
            Some(sums) if sums != *result => return Err(format!("batch {number} is wrong").into()),
            first => checked += u32::from(first.is_some()),
        }
    }
    let elapsed = started.map_or(Duration::ZERO, |it| it.elapsed());
    println!("checked {checked} batches of {TENSORS} tensors in {elapsed:.1?}");
    // The stream ends once the workers have acknowledged every batch.
    jobs.finish(PATIENCE)?;
    while jobs.dequeue_timeout(PATIENCE)?.is_some() {}
    Ok(())
}

fn run(arguments: Arguments) -> Result {
    let context = Context::open()?;
    if let Some(address) = arguments.work {
        return work(&context, &address);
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
