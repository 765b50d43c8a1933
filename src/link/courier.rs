//! The receiver's jetty: it writes the position back, takes wake-ups, and fetches large messages.

use std::collections::VecDeque;

use super::agent::MAX_RETRIES;
use super::control::{Address, Control};
use super::lend::Lendable;
use super::offers::{BUDGET, MAX_OFFERS, Offer, Spares, trim};
use super::{Error, Result};
use crate::sync::Socket;
use crate::urma::{
    self, Access, Buffers, Context, Jetty, JettyDescriptor, Jfce, Operation, Order, QueueConfig,
    RemoteJetty, RemoteSegment, Request, SegmentDescriptor, Status,
};

/// About how much one step fetches, so that deadlines hold and other links get their turn.
const STEP: usize = 1 << 20;
const SEND_DEPTH: usize = 32;
/// The sender has two wake-ups in flight at most; the rest is to spare.
const WAKE_UPS: usize = 4;

/// A large message on its way here.
struct Fetch {
    source: RemoteSegment,
    landing: Lendable,
    len: usize,
    /// The offset of the first piece that has not been asked for.
    next: usize,
    /// Pieces to ask for again.
    failed: Vec<usize>,
    missing: usize,
}

pub(super) struct Courier {
    jetty: Jetty,
    depth: usize,
    context: Context,
    target: RemoteJetty,
    feedback: RemoteSegment,
    /// Large messages go from `wanted` through `fetch` to `landed`, in order.
    wanted: VecDeque<Offer>,
    fetch: Option<Fetch>,
    landed: VecDeque<(Lendable, usize)>,
    next_serial: u64,
    fetched: u64,
    /// The sender wants to hear of each message below this serial.
    acknowledge_below: u64,
    failures: u32,
    failure: Option<Error>,
    imports: VecDeque<(SegmentDescriptor, RemoteSegment)>,
    pub spares: Spares,
}

impl Courier {
    pub fn new(jfce: &Jfce, sender: &Address) -> Result<Self> {
        let context = jfce.context().clone();
        let mut config = QueueConfig::new(&context);
        config.send_depth = config.send_depth.min(SEND_DEPTH);
        config.receive_depth = config.receive_depth.min(WAKE_UPS);
        (config.send_pieces, config.receive_pieces, config.inline) = (1, 1, 8);
        let mut courier = Self {
            jetty: Jetty::with_config(jfce, &config)?,
            depth: config.send_depth,
            target: context.import_jetty(&sender.jetty)?,
            feedback: context.import_segment(&sender.segment)?,
            wanted: VecDeque::new(),
            fetch: None,
            landed: VecDeque::new(),
            next_serial: 0,
            fetched: 0,
            acknowledge_below: 0,
            failures: 0,
            failure: None,
            imports: VecDeque::new(),
            spares: Spares::new(&context, Access::Local),
            context,
        };
        courier.restock()?;
        Ok(courier)
    }

    pub fn descriptor(&self) -> JettyDescriptor {
        self.jetty.descriptor()
    }

    /// Replaces the receives that wake-ups have used.
    pub fn restock(&mut self) -> Result<()> {
        while self.jetty.poll_receive()?.is_some() {}
        while self.jetty.jfr().room() > 0 {
            self.jetty.post_receive(0, Buffers::None)?;
        }
        Ok(())
    }

    /// Has the next wake-up raise an event.
    pub fn arm(&mut self) -> Result<()> {
        self.restock()?;
        Ok(self.jetty.arm_receive()?)
    }

    /// Writes `head` to the sender. It may be lost: a sender that needs it asks on the socket.
    pub fn report(&mut self, head: u64) {
        if self.jetty.in_flight() == self.depth && self.reap().is_err() {
            return;
        }
        let word = head.to_ne_bytes();
        let request = Request::write(&self.target, &word, &self.feedback, 0);
        let _ = self.jetty.post(request.order(Order::Strong).unsignalled());
    }

    /// Adds a large message to those to be fetched, unless it is known already.
    pub fn want(&mut self, offer: Offer) -> Result<()> {
        if offer.serial < self.next_serial {
            return Ok(());
        }
        let held = self.wanted.iter().map(|it| it.len).chain(self.fetch.iter().map(|it| it.len));
        let held = held.chain(self.landed.iter().map(|it| it.1));
        let (count, bytes) =
            held.fold((1, offer.len), |(count, bytes), len| (count + 1, bytes + len));
        if offer.serial > self.next_serial || count > MAX_OFFERS || (count > 1 && bytes > BUDGET) {
            return Err(Error::Protocol("large messages out of order, or too many"));
        }
        self.wanted.push_back(offer);
        self.next_serial += 1;
        Ok(())
    }

    /// Like [`want`](Self::want), and tells the sender once it is here.
    pub fn want_for_sender(&mut self, offer: Offer, socket: &Socket) -> Result<()> {
        self.want(offer)?;
        self.acknowledge_below = self.acknowledge_below.max(offer.serial + 1);
        if offer.serial < self.fetched {
            Control::Fetched(self.fetched).send(socket);
        }
        Ok(())
    }

    pub fn is_fetching(&self) -> bool {
        self.failure.is_none() && (self.fetch.is_some() || !self.wanted.is_empty())
    }

    /// The oldest large message that is here, and its length.
    pub fn take_landed(&mut self) -> Option<(Lendable, usize)> {
        self.landed.pop_front()
    }

    pub fn fetched(&self) -> u64 {
        self.fetched
    }

    /// Does a bounded piece of fetching. True if any bytes arrived. An error is final.
    pub fn step(&mut self, socket: &Socket) -> Result<bool> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        let arrived = self.request_pieces().and_then(|()| self.reap());
        self.failure = arrived.as_ref().err().cloned();
        if let Some(Fetch { landing, len, .. }) = self.fetch.take_if(|fetch| fetch.missing == 0) {
            self.landed.push_back((landing, len));
            self.fetched += 1;
            if self.fetched <= self.acknowledge_below {
                Control::Fetched(self.fetched).send(socket);
            }
            return Ok(true);
        }
        arrived
    }

    fn piece_len(&self) -> usize {
        self.context.limits().max_read.min(STEP)
    }

    fn request_pieces(&mut self) -> Result<()> {
        if self.fetch.is_none()
            && let Some(Offer { len, segment, .. }) = self.wanted.pop_front()
        {
            let (source, landing) = (self.import(segment)?, self.spares.take(len.max(1))?);
            self.fetch =
                Some(Fetch { source, landing, len, next: 0, failed: Vec::new(), missing: len });
        }
        let piece = self.piece_len();
        let Some(fetch) = &mut self.fetch else { return Ok(()) };
        // The software device does a READ within its post, so the bytes in flight bound a step.
        let in_flight = |fetch: &Fetch| fetch.missing - (fetch.len - fetch.next);
        while !fetch.failed.is_empty() || (fetch.next < fetch.len && in_flight(fetch) < 2 * STEP) {
            let offset = fetch.failed.last().copied().unwrap_or(fetch.next);
            let end = fetch.len.min(offset + piece);
            let into = fetch.landing.segment().range(offset..end);
            let request = Request::read(&self.target, into, &fetch.source, offset);
            match self.jetty.post(request.tag(offset as u64)) {
                Err(urma::Refused { error: urma::Error::QueueFull, .. }) => break,
                posted => posted?,
            }
            if fetch.failed.pop().is_none() {
                fetch.next = end;
            }
        }
        Ok(())
    }

    /// Takes completions. True if any bytes arrived.
    fn reap(&mut self) -> Result<bool> {
        let mut arrived = false;
        while let Some(completion) = self.jetty.poll_send()? {
            let (Operation::Read, Some(fetch)) = (completion.operation, &mut self.fetch) else {
                continue;
            };
            if completion.status == Status::SUCCESS {
                fetch.missing -= completion.len;
                (arrived, self.failures) = (true, 0);
            } else {
                fetch.failed.push(completion.tag as usize);
                self.failures += 1;
                if self.failures > MAX_RETRIES {
                    return Err(match completion.status {
                        // The sender has taken its memory away, or is gone.
                        Status::NO_ANSWER | Status::REMOTE_ACCESS => Error::PeerLost,
                        status => urma::Error::Failed(status).into(),
                    });
                }
            }
        }
        Ok(arrived)
    }

    /// The sender reuses its segments, so their imports are kept too.
    fn import(&mut self, descriptor: SegmentDescriptor) -> Result<RemoteSegment> {
        let known = self.imports.iter().position(|import| import.0 == descriptor);
        let source = match known.and_then(|index| self.imports.remove(index)) {
            Some((_, source)) => source,
            None => self.context.import_segment(&descriptor)?,
        };
        if descriptor.size() <= BUDGET {
            self.imports.push_back((descriptor, source.clone()));
            trim(&mut self.imports, |import| import.0.size());
        }
        Ok(source)
    }
}
