//! A context's state, and its service thread's work for other contexts.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use super::channel::Inbound;
use super::peer::Peer;
use super::receive::ReceiveQueue;
use super::segment::Exports;
use super::send::SendQueues;
use super::wire::{self, Kind, Message};
use crate::sync::{Listener, Next, Reactor, Received, Socket, lock};
use crate::sys::urma::{urma_cr_status, urma_jetty_id_t};

/// The receive queue behind each Jetty and Jfr id.
pub(super) type Targets = Mutex<HashMap<u32, Arc<ReceiveQueue>>>;

pub(super) struct Node {
    reactor: Reactor,
    pub uasid: u32,
    pub exports: Arc<Exports>,
    pub targets: Arc<Targets>,
    pub send_queues: Arc<SendQueues>,
    peers: Mutex<HashMap<u32, Weak<Peer>>>,
    next_id: AtomicU32,
}

impl Node {
    pub fn start() -> io::Result<Self> {
        let (uasid, listener) = loop {
            let uasid = crate::sync::random()?;
            match Listener::bind(&wire::socket_name(uasid)) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                bound => break (uasid, bound?),
            }
        };
        let node = Self {
            reactor: Reactor::start("wharfage-soft")?,
            uasid,
            exports: Arc::new(Exports::new()?),
            targets: Arc::default(),
            send_queues: Arc::default(),
            peers: Mutex::default(),
            next_id: AtomicU32::new(1),
        };
        let (exports, targets) = (node.exports.clone(), node.targets.clone());
        listener.serve(node.reactor.spawner(), move |socket| {
            let task = socket.task().clone();
            let mut visitor = Visitor {
                socket: Arc::new(socket),
                exports: exports.clone(),
                targets: targets.clone(),
                channels: HashMap::new(),
            };
            task.start(move || visitor.serve())
        })?;
        Ok(node)
    }

    pub fn new_id(&self) -> urma_jetty_id_t {
        let id = self.next_id.fetch_add(1, Relaxed);
        urma_jetty_id_t { eid: super::device::EID, uasid: self.uasid, id }
    }

    /// The connection to the context `uasid`, made on first use.
    pub fn peer(&self, uasid: u32) -> io::Result<Arc<Peer>> {
        let mut peers = lock(&self.peers);
        if let Some(peer) = peers.get(&uasid).and_then(Weak::upgrade) {
            return Ok(peer);
        }
        let peer = Peer::connect(uasid, self.reactor.spawner(), self.send_queues.clone())?;
        peers.retain(|_, peer| peer.strong_count() > 0);
        peers.insert(uasid, Arc::downgrade(&peer));
        Ok(peer)
    }
}

/// Another context's connection to this one.
struct Visitor {
    socket: Arc<Socket>,
    exports: Arc<Exports>,
    targets: Arc<Targets>,
    channels: HashMap<u64, Weak<ReceiveQueue>>,
}

impl Visitor {
    fn serve(&mut self) -> Next {
        let socket = self.socket.clone();
        if socket.drain(|received| self.handle(&received)).is_ok() {
            return Next::Idle;
        }
        for queue in self.channels.values().filter_map(Weak::upgrade) {
            queue.close_channels(|channel| channel.is_from(&socket));
        }
        Next::Done
    }

    fn handle(&mut self, received: &Received) -> io::Result<()> {
        let message = Message::parse(received.bytes())?;
        match (message.kind, &received.fds[..]) {
            (Kind::Import, []) => self.exports.answer(&message, &self.socket),
            (Kind::Open, [ring]) => {
                self.open(&message, Inbound::new(&message, ring.as_fd(), self.socket.clone())?);
            }
            (Kind::Kick, []) => {
                if let Some(queue) = self.channels.get(&message.serial).and_then(Weak::upgrade) {
                    queue.serve(true);
                    if !queue.has_channel(&self.socket, message.serial) {
                        self.channels.remove(&message.serial);
                    }
                }
            }
            _ => return Err(wire::garbage()),
        }
        Ok(())
    }

    fn open(&mut self, message: &Message, channel: Inbound) {
        // Held throughout, so that a target that is being deleted gets no new channel.
        let targets = lock(&self.targets);
        match targets.get(&message.object) {
            Some(queue) if queue.token.is_none_or(|token| token == message.token) => {
                self.channels.retain(|_, queue| queue.strong_count() > 0);
                self.channels.insert(message.serial, Arc::downgrade(queue));
                let doorbell = queue.notifier.doorbell();
                Message::new(Kind::Opened, message.serial).send(&self.socket, doorbell.as_slice());
                queue.add_channel(channel);
            }
            refused => {
                channel.refuse(match refused {
                    Some(_) => urma_cr_status::URMA_CR_REM_ACCESS_ABORT_ERR,
                    None => urma_cr_status::URMA_CR_ACK_TIMEOUT_ERR,
                });
                Message::new(Kind::Opened, message.serial).send(&self.socket, &[]);
            }
        }
    }
}
