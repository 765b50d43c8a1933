//! The tagged tests. All 64 bits of the tag are in use.

use clap::ValueEnum;
use wharfage::Wait;
use wharfage::tagged::{Destination, Endpoint, Filter, Parts, SharedBuffer};

use crate::messages::{Checker, Numbers, Source, pattern, stamp};
use crate::session::{PATIENCE, Session};
use crate::{Job, Result, Round, Test};

const TAG: u64 = 0xfedc_ba98_7654_3210;
/// What the buffers that one side has posted hold together, rounded up to whole ones.
const WINDOW_BYTES: usize = 128 << 10;
/// Between hosts they have to cover a round trip too.
const FAR_WINDOW_BYTES: usize = 4 << 20;

/// What the two sides give the library.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Buffers {
    /// `send` and `recv`, with slices
    Borrowed,
    /// `post_send` and `post_recv`, with the library's buffers
    Shared,
    /// The same with vectors
    Vec,
    /// `send` with a slice, and `post_recv` with the library's buffers
    Mixed,
}

impl Buffers {
    pub fn usual_for(size: usize) -> Self {
        if size < 16 << 10 { Self::Borrowed } else { Self::Shared }
    }

    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }
}

struct Side {
    endpoint: Endpoint,
    to: Destination,
    filter: Filter,
    job: Job,
    source: Source,
    numbers: Numbers,
    checker: Checker,
    slice: Vec<u8>,
    /// The buffers that are not posted. There are none for calls that borrow.
    sources: Vec<Parts>,
    targets: Vec<Parts>,
}

pub fn prepare(job: Job, session: &mut Session) -> Result<Round> {
    let context = &session.context.clone();
    let place = context.network().map(|it| std::net::SocketAddr::new(it.ip(), 0).to_string() + "/");
    let address = format!("{}transfer-tag-{}", place.unwrap_or_default(), std::process::id());
    let mut endpoint = Endpoint::listen(context, &address)?;
    let theirs = session.swap(endpoint.address().to_string().as_bytes())?;
    let peer = endpoint.peer(str::from_utf8(&theirs)?)?;
    endpoint.connect(peer, PATIENCE)?;

    let is_latency = job.test == Test::TagLat;
    let bytes = if context.network().is_none() { WINDOW_BYTES } else { FAR_WINDOW_BYTES };
    // A vector is copied at each end, and the two copies should overlap.
    let least = if job.buffers == Buffers::Vec { 2 } else { 1 };
    let window = if is_latency { 1 } else { bytes.div_ceil(job.size.max(1)).clamp(least, 64) };
    let buffer = |_| -> Result<Parts> {
        if job.buffers == Buffers::Vec {
            return Ok(pattern(job.size).into());
        }
        let mut buffer = SharedBuffer::new(context, job.size)?;
        buffer.copy_from_slice(&pattern(job.size));
        Ok(buffer.into())
    };
    let buffers =
        |posts: bool| (0..if posts { window } else { 0 }).map(buffer).collect::<Result<_>>();
    let mut side = Side {
        endpoint,
        to: peer.tag(TAG),
        filter: Filter::tag(TAG),
        job,
        source: Source::new(job.size),
        numbers: Numbers::new(job.size),
        checker: Checker::new(job),
        slice: vec![0; job.size],
        sources: buffers(matches!(job.buffers, Buffers::Shared | Buffers::Vec))?,
        targets: buffers(job.buffers != Buffers::Borrowed)?,
    };
    let leads = session.leads;
    Ok(Box::new(move |count| match leads {
        _ if is_latency => side.ping_pong(count, leads),
        true => side.produce(count),
        false => side.consume(count),
    }))
}

impl Side {
    #[inline(never)]
    fn ping_pong(&mut self, count: u64, leads: bool) -> Result {
        for left in (0..count).rev() {
            if leads {
                self.ping()?;
            }
            if self.targets.is_empty() {
                self.recv(left == 0)
            } else {
                self.consume_posted(1, left == 0)
            }?;
            if !leads {
                self.ping()?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn ping(&mut self) -> Result {
        if self.sources.is_empty() { self.send() } else { self.produce_posted(1) }
    }

    #[inline(always)]
    fn send(&mut self) -> Result {
        Ok(self.endpoint.send(self.to, self.source.next(), Wait::Forever)?)
    }

    #[inline(always)]
    fn recv(&mut self, last: bool) -> Result {
        let len = self.endpoint.recv(self.filter, &mut self.slice, Wait::Forever)?.len;
        self.checker.check(&self.slice[..len], last)
    }

    #[inline(never)]
    fn produce(&mut self, count: u64) -> Result {
        if !self.sources.is_empty() {
            return self.produce_posted(count);
        }
        if self.job.batch == 1 {
            return (0..count).try_for_each(|_| self.send());
        }
        for _ in 0..count / self.job.batch as u64 {
            let mut batch = self.endpoint.batch();
            for _ in 0..self.job.batch {
                batch.send(self.to, self.source.next(), Wait::Forever)?;
            }
            batch.commit()?;
        }
        Ok(())
    }

    #[inline(never)]
    fn consume(&mut self, count: u64) -> Result {
        if !self.targets.is_empty() {
            return self.consume_posted(count, true);
        }
        if self.job.batch == 1 {
            return (0..count).rev().try_for_each(|left| self.recv(left == 0));
        }
        let (mut left, mut verdict) = (count, Ok(()));
        while left > 0 && verdict.is_ok() {
            self.endpoint.recv_batch(self.filter, self.job.batch, Wait::Forever, |_, bytes| {
                left -= 1;
                if let Err(error) = self.checker.check(bytes, left == 0) {
                    verdict = Err(error);
                }
            })?;
        }
        verdict
    }

    #[inline(never)]
    fn produce_posted(&mut self, count: u64) -> Result {
        let mut unposted = count;
        for _ in 0..count {
            while unposted > 0
                && let Some(mut buffer) = self.sources.pop()
            {
                stamp(&mut buffer[0], self.numbers.next());
                self.endpoint.post_send(self.to, buffer, 0)?;
                unposted -= 1;
            }
            let completion = self.endpoint.wait(Wait::Forever)?;
            completion.result?;
            self.sources.push(completion.buffers);
        }
        Ok(())
    }

    #[inline(never)]
    fn consume_posted(&mut self, count: u64, ends_round: bool) -> Result {
        let mut unposted = count;
        for left in (0..count).rev() {
            while unposted > 0
                && let Some(buffer) = self.targets.pop()
            {
                self.endpoint.post_recv(self.filter, buffer, 0)?;
                unposted -= 1;
            }
            let completion = self.endpoint.wait(Wait::Forever)?;
            self.checker.check(completion.bytes(), ends_round && left == 0)?;
            completion.result?;
            self.targets.push(completion.buffers);
        }
        Ok(())
    }
}
