//! A context's state.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use super::address::{Address, eid_on};
use super::events::AsyncEvents;
use super::exports::Exports;
use super::ids::QueueIds;
use super::neighbour::Neighbour;
use super::peer::Peer;
use super::receive::Targets;
use super::send::SendQueues;
use super::stream::Hub;
use super::visitor::Visitor;
use super::watchdog::Watchdog;
use crate::sync::{Listener, Reactor, lock};
use crate::sys::urma::urma_jetty_id_t;
use crate::{Network, net};

pub(super) struct Node {
    reactor: Reactor,
    network: Option<Network>,
    pub address: Address,
    pub exports: Arc<Exports>,
    pub targets: Arc<Targets>,
    pub send_queues: Arc<SendQueues>,
    pub queue_ids: Arc<QueueIds>,
    pub events: Arc<AsyncEvents>,
    pub hub: Arc<Hub>,
    pub watchdog: Watchdog,
    peers: Mutex<HashMap<Address, Weak<Peer>>>,
    next_id: AtomicU32,
}

impl Node {
    pub fn start(network: Option<(Network, net::Listener)>) -> io::Result<Self> {
        let (network, tcp) = network.unzip();
        let port = tcp.as_ref().map(net::Listener::address).transpose()?.map(|it| it.port());
        let (address, listener) = loop {
            let address = Address::random(eid_on(network.as_ref()), port)?;
            match Listener::bind(&address.name()) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                bound => break (address, bound?),
            }
        };
        let reactor = Reactor::start("wharfage-soft")?;
        let (spawner, watchdog) = (reactor.spawner(), Watchdog::start(reactor.spawner())?);
        let (exports, targets) = (Arc::new(Exports::new()?), Arc::<Targets>::default());
        let hub = Hub::start(spawner, watchdog.clone(), exports.clone(), targets.clone())?;
        let served = hub.clone();
        listener.serve(spawner, move |socket| Visitor::start(socket, served.clone()))?;
        if let (Some(tcp), Some(network)) = (tcp, &network) {
            let served = hub.clone();
            tcp.serve(spawner, network.key().clone(), address.service(), move |it| {
                served.accept(it)
            })?;
        }
        Ok(Self {
            network,
            address,
            exports,
            targets,
            send_queues: SendQueues::start(spawner)?,
            queue_ids: Arc::default(),
            events: Arc::new(AsyncEvents::new()?),
            hub,
            watchdog,
            peers: Mutex::default(),
            next_id: AtomicU32::new(1),
            reactor,
        })
    }

    /// For a Jfc or a token id.
    pub fn new_id(&self) -> urma_jetty_id_t {
        self.address.id(self.next_id.fetch_add(1, Relaxed))
    }

    /// The context at `address`, connected on first use.
    pub fn peer(&self, address: Address) -> io::Result<Arc<Peer>> {
        let live = |peer: &Weak<Peer>| {
            peer.upgrade().filter(|peer| !peer.neighbour().is_some_and(|it| it.is_gone()))
        };
        if let Some(peer) = lock(&self.peers).get(&address).and_then(live) {
            return Ok(peer);
        }
        // Unlocked, so that one slow peer holds up no other import.
        let peer = Arc::new(self.connect(address)?);
        let mut peers = lock(&self.peers);
        peers.retain(|_, peer| peer.strong_count() > 0);
        if let Some(earlier) = peers.get(&address).and_then(live) {
            return Ok(earlier);
        }
        peers.insert(address, Arc::downgrade(&peer));
        Ok(peer)
    }

    fn connect(&self, address: Address) -> io::Result<Peer> {
        let (spawner, tcp) = (self.reactor.spawner(), address.tcp());
        // A Unix socket of that name exists only on its host, in its network namespace.
        if tcp.is_none() || !self.network.as_ref().is_some_and(Network::is_always_tcp) {
            match Neighbour::connect(address, spawner, self.send_queues.clone()) {
                Err(error) if tcp.is_some() && error.kind() == io::ErrorKind::ConnectionRefused => {
                }
                near => return near.map(Peer::Near),
            }
        }
        let (tcp, network) =
            tcp.zip(self.network.as_ref()).ok_or(io::Error::from_raw_os_error(libc::ENOKEY))?;
        Peer::far(address, tcp, network.key().clone(), spawner.clone())
    }
}
