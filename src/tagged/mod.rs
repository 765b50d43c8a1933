//! [`Endpoint`]: messages that are received by tag, with libfabric's rules for matching.
//!
//! `docs/tagged.md` is the manual.

#![forbid(unsafe_code)]

mod claim;
mod completion;
mod dial;
mod envelope;
mod held;
mod inbound;
mod matcher;
mod operations;
mod options;
mod outbound;
mod peers;
mod progress;
mod receive;
mod send;
mod slab;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, mem};

pub use claim::Claim;
pub use completion::{Completion, Count, Direction, Refused, Report, Ticket};
use dial::Greeting;
pub(crate) use dial::{resolved, unused_address};
pub use envelope::{Destination, Envelope, Filter, Peer};
use held::Held;
use inbound::Lane;
use matcher::Posted;
use operations::Operations;
pub use options::EndpointOptions;
use peers::Peers;
pub use send::Batch;

pub use crate::link::{Address, Error, Part, Parts, Result, SharedBuffer};
use crate::link::{Geometry, Listener, Poller, Protocol, Respite, Terms};
use crate::sync::Wait;
use crate::urma::Context;

/// How long a drop waits for messages that are still on their way.
const LINGER: Duration = Duration::from_secs(5);

/// Sends messages to any number of peers, and receives theirs by tag and by sender.
///
/// An arrival takes the oldest posted receive that matches it, and a new receive takes the oldest
/// unexpected message. One sender's messages match in the order sent. Messages are matched, and
/// large ones moved, within the endpoint's calls: any that polls or waits serves all operations.
///
/// ```
/// use wharfage::Wait;
/// use wharfage::tagged::{Endpoint, Filter};
/// use wharfage::urma::Context;
///
/// let context = Context::open()?;
/// # let [left, right] = ["left", "right"].map(|it| format!("{it}-{}", std::process::id()));
/// let mut sender = Endpoint::listen(&context, &left)?;
/// let mut receiver = Endpoint::listen(&context, &right)?;
///
/// let peer = sender.peer(&right)?;
/// sender.send(peer.tag(1), b"first", Wait::Forever)?;
/// sender.send(peer.tag(2), b"second", Wait::Forever)?;
///
/// let mut buffer = [0; 16];
/// let envelope = receiver.recv(2, &mut buffer, Wait::Forever)?;
/// assert_eq!(&buffer[..envelope.len], b"second");
///
/// let ticket = receiver.post_recv(Filter::any_tag().from(envelope.peer), vec![0; 16], 0)?;
/// assert_eq!(receiver.wait_for(ticket, Wait::Forever)?.into_result()?.bytes(), b"first");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Endpoint {
    lanes: Vec<Lane>,
    /// The lane that was served last.
    turn: usize,
    /// How many more calls may do without a round.
    quantum: u32,
    respite: Respite,
    posted: Posted,
    held: Held,
    operations: Operations,
    peers: Peers,
    /// How many pulls are under way, and the lanes that have ended with some of them.
    pulls: usize,
    retired: Vec<Lane>,
    /// Why messages that had been reported as on their way were lost, until a flush says so.
    loss: Option<Error>,
    is_closing: bool,
    listener: Option<Listener>,
    greeting: Greeting,
    options: EndpointOptions,
    process: u32,
    poller: Poller,
}

impl Endpoint {
    /// Makes an endpoint that peers find at `address`: `name` or `host:port/name`.
    pub fn listen(context: &Context, address: &str) -> Result<Self> {
        Self::listen_with(context, address, &EndpointOptions::default())
    }

    /// Makes an endpoint with chosen options.
    pub fn listen_with(
        context: &Context,
        address: &str,
        options: &EndpointOptions,
    ) -> Result<Self> {
        let address = resolved(&address.parse()?, context)?;
        // A lane has to cover a round trip.
        let usual = if address.is_local() { 128 << 10 } else { 512 << 10 };
        let lane = Geometry::framed(options.capacity.unwrap_or(usual))?;
        let lane = if options.receives { lane } else { Geometry::framed(4 << 10)? };
        let poller = Poller::new(context)?.with_patience(options.peer_timeout);
        // The port is known only afterwards, and a caller may come at once.
        let answer = Arc::new(OnceLock::new());
        let known = answer.clone();
        let admit = move |theirs: &[u8]| {
            Greeting::parse(theirs)?;
            Ok(Terms { lane, greeting: Vec::clone(known.wait()) })
        };
        let listener = Listener::bind(&poller, &address, Protocol::Tagged, admit);
        let greeting = listener.as_ref().map_err(Error::clone).and_then(|listener| {
            let address = dial::public(listener.address(), context)?;
            Ok(Greeting { birth: Greeting::birth_now(), receives: options.receives, address })
        });
        answer.get_or_init(|| greeting.as_ref().map(Greeting::encode).unwrap_or_default());
        Ok(Self {
            lanes: Vec::new(),
            turn: 0,
            quantum: 0,
            respite: Respite::default(),
            posted: Posted::default(),
            held: Held::default(),
            operations: Operations::new(),
            peers: Peers::new(),
            pulls: 0,
            retired: Vec::new(),
            loss: None,
            is_closing: false,
            listener: Some(listener?),
            greeting: greeting?,
            options: options.clone(),
            process: std::process::id(),
            poller,
        })
    }

    /// Makes an endpoint at an unused address, and connects it to the one at `server`, which has
    /// until `wait` runs out to appear.
    pub fn attach(context: &Context, server: &str, wait: impl Into<Wait>) -> Result<(Self, Peer)> {
        Self::attach_with(context, server, &EndpointOptions::default(), wait)
    }

    /// Like [`attach`](Self::attach), with chosen options.
    pub fn attach_with(
        context: &Context,
        server: &str,
        options: &EndpointOptions,
        wait: impl Into<Wait>,
    ) -> Result<(Self, Peer)> {
        let wait = wait.into().start();
        let address = unused_address(&server.parse()?, context)?;
        let mut endpoint = Self::listen_with(context, &address, options)?;
        let peer = endpoint.peer(server)?;
        endpoint.call_within(peer, wait);
        // Without time to wait, the dial makes one try.
        match endpoint.await_connection(peer, if wait.expired() { Wait::Forever } else { wait }) {
            Ok(()) => Ok((endpoint, peer)),
            Err(Error::TimedOut) => Err(Error::NotFound(server.into())),
            Err(error) => Err(error),
        }
    }

    /// What its peers call it: with the real port, and a number for the host.
    pub fn address(&self) -> &Address {
        &self.greeting.address
    }

    /// The context in which to make its [`SharedBuffer`]s.
    pub fn context(&self) -> &Context {
        self.poller.context()
    }

    /// Stops receiving, and then [flushes](Self::flush). Receives, unexpected messages and
    /// completions are dropped. Peers see [`Error::Closed`], after all that was sent to them.
    /// It waits 5 seconds at most.
    ///
    /// Dropping it does the same. If that is by a panic, it does not wait, and peers see it as lost.
    pub fn close(self) -> Result<()> {
        self.close_timeout(LINGER)
    }

    /// Like [`close`](Self::close), but waits as long as `wait` says.
    pub fn close_timeout(mut self, wait: impl Into<Wait>) -> Result<()> {
        self.shut_down(wait.into())
    }

    fn shut_down(&mut self, wait: Wait) -> Result<()> {
        if mem::replace(&mut self.is_closing, true) {
            return Ok(());
        }
        if self.process != std::process::id() {
            // In a forked child, the connections are still the parent's.
            mem::forget((self.listener.take(), self.poller.clone(), mem::take(&mut self.peers)));
            mem::forget((mem::take(&mut self.lanes), mem::take(&mut self.retired)));
            mem::forget((mem::take(&mut self.held), mem::take(&mut self.operations)));
            return Ok(());
        }
        if std::thread::panicking() {
            return Ok(());
        }
        // A peer that saw its own link closed before ours had come would give up on our messages.
        let wait = wait.start();
        let connected = self.wait_until(wait, |it| Ok(it.end_idle_dials().then_some(())));
        self.listener = None;
        for lane in mem::take(&mut self.lanes) {
            self.peers.entries[lane.peer.index].lane = None;
        }
        (self.retired, self.pulls) = (Vec::new(), 0);
        self.flush(wait).and(connected)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down(Wait::For(LINGER)) {
            tracing::warn!(endpoint = %self.address(), %error, "its last messages may be lost");
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("address", self.address()).finish_non_exhaustive()
    }
}

/// A number that nothing else in this process has had lately.
fn stamp() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    NEXT.fetch_add(1, Relaxed)
}
