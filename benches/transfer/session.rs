//! The two sides' connection, for all that is not timed.

use std::net::SocketAddr;
use std::time::Duration;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use wharfage::QueChan;
use wharfage::urma::Context;

use crate::Result;

/// How long either side waits for the other before it gives up.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Session {
    pub context: Context,
    /// Whether this side chooses the jobs and takes the time.
    pub leads: bool,
    addresses: Addresses,
    incoming: QueChan,
    outgoing: QueChan,
}

/// Makes addresses at which the other side can reach this one.
struct Addresses {
    prefix: String,
    count: u32,
}

impl Addresses {
    fn new(context: &Context, crosses_hosts: bool) -> Result<Self> {
        let name = format!("transfer-{}", std::process::id());
        let prefix = match context.network() {
            _ if !crosses_hosts => name,
            Some(network) => format!("{}/{name}", SocketAddr::new(network.ip(), 0)),
            None => return Err("HOST:PORT/NAME needs WHARFAGE_LISTEN and WHARFAGE_KEY".into()),
        };
        Ok(Self { prefix, count: 0 })
    }

    fn next(&mut self) -> String {
        self.count += 1;
        format!("{}.{}", self.prefix, self.count)
    }
}

impl Session {
    /// The follower listens at `address`, and the leader's first word is where to answer.
    pub fn open(context: Context, address: &str, leads: bool) -> Result<Self> {
        let mut addresses = Addresses::new(&context, address.contains('/'))?;
        let (incoming, outgoing) = if leads {
            let incoming = QueChan::listen(&context, &addresses.next())?;
            let mut outgoing = QueChan::attach(&context, address, PATIENCE)?;
            outgoing.push_timeout(incoming.address().as_bytes(), PATIENCE)?;
            (incoming, outgoing)
        } else {
            let mut incoming = QueChan::listen(&context, address)?;
            let back = incoming.dequeue()?.ok_or("the peer has left")?.to_vec();
            (incoming, QueChan::attach(&context, str::from_utf8(&back)?, PATIENCE)?)
        };
        // Only this thread: the library's own have started, and stay free to move.
        let allowed = sched_getaffinity(None)?;
        let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        if let (Some(first), Some(second)) = (cores.next(), cores.next()) {
            let mut own = CpuSet::new();
            own.set(if leads { second } else { first });
            sched_setaffinity(None, &own)?;
        }
        Ok(Self { context, leads, addresses, incoming, outgoing })
    }

    /// An unused address to listen at. Its port may be 0, so [`swap`](Self::swap) the listener's.
    pub fn fresh_address(&mut self) -> String {
        self.addresses.next()
    }

    /// A fresh incoming and outgoing queue.
    pub fn queues(&mut self) -> Result<(QueChan, QueChan)> {
        let address = self.fresh_address();
        let incoming = QueChan::listen(&self.context, &address)?;
        let theirs = self.swap(incoming.address().as_bytes())?;
        Ok((incoming, QueChan::attach(&self.context, str::from_utf8(&theirs)?, PATIENCE)?))
    }

    pub fn tell(&mut self, bytes: &[u8]) -> Result {
        Ok(self.outgoing.push_timeout(bytes, PATIENCE)?)
    }

    pub fn hear_or_end(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(self.incoming.dequeue_timeout(PATIENCE)?.map(|item| item.to_vec()))
    }

    pub fn hear(&mut self) -> Result<Vec<u8>> {
        Ok(self.hear_or_end()?.ok_or("the peer has left")?)
    }

    pub fn swap(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        self.tell(bytes)?;
        self.hear()
    }

    /// Does the follower's `work`, and hears that the leader has finished: first, if `is_passive`.
    pub fn follow(&mut self, is_passive: bool, work: impl FnOnce() -> Result) -> Result {
        if is_passive {
            self.hear().and_then(|_| work())
        } else {
            work().and_then(|()| self.hear().map(drop))
        }
    }
}
