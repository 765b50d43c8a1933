//! Accepts links under a name, on the agent's thread.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::agent::Agent;
use super::connection::{Link, LinkTask, Ours, Theirs};
use super::control::{Control, Protocol, UNEXPECTED};
use super::dial::NO_NETWORK;
use super::wire::{self, Wire};
use super::{Address, Error, Geometry, Poller, Result};
use crate::net;
use crate::sync::{self, Next, lock};

/// The most links that wait for an application that is not calling.
const MAX_WAITING: usize = 1024;
/// The most connections in the middle of their handshake. One more ends the oldest.
const MAX_STRANGERS: usize = 256;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// The TCP ports on which this process listens. A context's listeners can share one.
static PORTS: Mutex<Vec<(SocketAddr, Weak<Door>)>> = Mutex::new(Vec::new());

/// A listener's answer to a caller.
pub(crate) struct Terms {
    /// The lane in which the listener receives, if the caller sends.
    pub lane: Geometry,
    pub greeting: Vec<u8>,
}

type Admit = Box<dyn FnMut(&[u8]) -> Result<Terms> + Send>;

/// Where the links for one name wait for the application.
struct Lobby {
    protocol: Protocol,
    /// Whether it turns callers away while one link waits.
    is_for_one: bool,
    /// `None` once the listener has gone. Locked while a link is being made.
    host: Mutex<Option<(Admit, Poller)>>,
    waiting: Mutex<Vec<Link>>,
    has_waiting: AtomicBool,
}

impl Lobby {
    /// `None` if the listener has gone.
    fn recv(&self, theirs: Theirs, wire: &Arc<Wire>) -> Result<Option<LinkTask>> {
        let mut host = lock(&self.host);
        let Some((admit, poller)) = &mut *host else { return Ok(None) };
        if theirs.lane.is_none() && theirs.source.is_none() {
            return Err(Error::Protocol("a link without a lane"));
        }
        if self.is_for_one && self.has_waiting.load(Acquire) {
            return Err(Listener::TAKEN);
        }
        if lock(&self.waiting).len() >= MAX_WAITING {
            return Err(Error::Invalid("1024 peers are waiting for the listener to make a call"));
        }
        let terms = admit(&theirs.greeting)?;
        let receives = theirs.source.is_some().then_some(terms.lane);
        let mut ours = Ours::new(poller, theirs.lane.is_some(), receives, &terms.greeting)?;
        let answer = std::mem::take(&mut ours.messages);
        let (link, task) = ours.join(theirs, wire, poller, self.protocol)?;
        // Under the lock, so that the application sends nothing ahead of the answer; after the
        // flag, so that it cannot miss a peer that believes itself connected.
        let mut waiting = lock(&self.waiting);
        waiting.push(link);
        self.has_waiting.store(true, Release);
        answer.iter().for_each(|message| wire.send(message));
        poller.ring();
        Ok(Some(task))
    }
}

/// What the tasks of one socket share.
#[derive(Default)]
struct Hall {
    lobbies: Mutex<HashMap<String, Arc<Lobby>>>,
    strangers: Mutex<BTreeMap<u64, Arc<Wire>>>,
}

/// A connection whose handshake is not complete.
struct Stranger {
    hall: Arc<Hall>,
    number: u64,
    wire: Arc<Wire>,
    since: Instant,
    hello: Option<(Protocol, String)>,
    theirs: Theirs,
}

enum Outcome {
    Pending,
    Unknown,
    Linked(Box<LinkTask>),
}

impl Stranger {
    fn listen(&mut self) -> Result<Outcome> {
        // It ends, as no part of a handshake may come twice.
        while let Some(message) = self.wire.recv()? {
            let Some((protocol, name)) = &self.hello else {
                let Control::Hello(protocol, name) = message else { return Err(UNEXPECTED) };
                self.hello = Some((protocol, name));
                continue;
            };
            if !self.theirs.take(message)? {
                continue;
            }
            // Before the application can have the link, and close the door on the strangers.
            lock(&self.hall.strangers).remove(&self.number);
            let lobby = lock(&self.hall.lobbies).get(name).cloned();
            let Some(lobby) = lobby else { return Ok(Outcome::Unknown) };
            if lobby.protocol != *protocol {
                return Err(Error::Invalid(match lobby.protocol {
                    Protocol::Queue => "that is the name of a queue",
                    Protocol::Ring => "that is the name of a ring's reader",
                    Protocol::Tagged => "that is the name of a tagged endpoint",
                }));
            }
            let task = lobby.recv(std::mem::take(&mut self.theirs), &self.wire)?;
            return Ok(task.map_or(Outcome::Unknown, |task| Outcome::Linked(Box::new(task))));
        }
        if self.since.elapsed() < HANDSHAKE_TIME {
            Ok(Outcome::Pending)
        } else {
            Err(Error::TimedOut)
        }
    }
}

impl Drop for Stranger {
    fn drop(&mut self) {
        lock(&self.hall.strangers).remove(&self.number);
    }
}

impl Hall {
    fn admit(self: &Arc<Self>, wire: Wire) -> io::Result<()> {
        let (wire, mut strangers) = (Arc::new(wire), lock(&self.strangers));
        let number = strangers.last_key_value().map_or(0, |last| last.0 + 1);
        if strangers.len() >= MAX_STRANGERS {
            strangers.pop_first().inspect(|oldest| oldest.1.shut_down());
        }
        strangers.insert(number, wire.clone());
        drop(strangers);
        let (hall, task, since) = (self.clone(), wire.task().clone(), Instant::now());
        let theirs = Theirs::default();
        let mut stranger = Some(Stranger { hall, number, wire, since, hello: None, theirs });
        let mut served = None;
        task.start(move || {
            if let Some(it) = &mut stranger {
                let refusal = match it.listen() {
                    Ok(Outcome::Pending) => return Next::Idle,
                    Ok(Outcome::Unknown) => Some(Control::Unknown),
                    Ok(Outcome::Linked(task)) => {
                        served = Some(task);
                        None
                    }
                    Err(error) => {
                        tracing::info!(%error, "turned a connection down");
                        Some(Control::Refuse(error.to_string()))
                    }
                };
                refusal.inspect(|refusal| it.wire.send(refusal));
                stranger = None;
            }
            served.as_mut().map_or(Next::Done, |task| task.run())
        })?;
        task.wake_after(HANDSHAKE_TIME);
        Ok(())
    }
}

/// A listening socket.
struct Door {
    hall: Arc<Hall>,
    accepting: sync::TaskHandle,
    agent: Arc<Agent>,
}

impl Door {
    fn local(poller: &Poller, address: &Address, hall: Arc<Hall>) -> Result<Self> {
        let bound =
            sync::Listener::bind(&address.socket_name()).map_err(|error| match error.kind() {
                io::ErrorKind::AddrInUse => Error::NameTaken(address.to_string()),
                _ => Error::system("listen")(error),
            })?;
        let served = hall.clone();
        let accepting = bound.serve(poller.spawner(), move |it| served.admit(Wire::Local(it)));
        let accepting = accepting.map_err(Error::system("listen"))?;
        Ok(Self { hall, accepting, agent: poller.agent.clone() })
    }

    /// The door at `address`, which is made if need be, and its port.
    fn on_port(poller: &Poller, address: &Address) -> Result<(Arc<Self>, u16)> {
        let network = poller.context().network().ok_or(Error::Invalid(NO_NETWORK))?;
        let (wanted, mut ports) = (address.resolve()?, lock(&PORTS));
        ports.retain(|port| port.1.strong_count() > 0);
        for (bound, door) in ports.iter().filter(|port| wanted.contains(&port.0)) {
            if let Some(door) = door.upgrade().filter(|it| Arc::ptr_eq(&it.agent, &poller.agent)) {
                return Ok((door, bound.port()));
            }
        }
        let listen = || -> io::Result<_> {
            let (listener, hall) = (net::Listener::bind(&*wanted)?, Arc::<Hall>::default());
            let (bound, served, spawner) =
                (listener.address()?, hall.clone(), poller.spawner().clone());
            let admit = move |fd| served.admit(Wire::tcp(fd, &spawner));
            let accepting =
                listener.serve(poller.spawner(), network.key().clone(), wire::service(), admit)?;
            Ok((bound, Arc::new(Self { hall, accepting, agent: poller.agent.clone() })))
        };
        let (bound, door) = listen().map_err(|error| address.unreachable(error))?;
        ports.push((bound, Arc::downgrade(&door)));
        Ok((door, bound.port()))
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.accepting.cancel();
        let strangers = std::mem::take(&mut *lock(&self.hall.strangers));
        strangers.values().for_each(|wire| wire.task().cancel());
    }
}

pub(crate) struct Listener {
    lobby: Arc<Lobby>,
    address: Address,
    doors: Vec<(Arc<Door>, String)>,
}

impl Listener {
    pub const TAKEN: Error = Error::Invalid("it takes one peer, and has one");

    /// Listens at `address`. The agent shows `admit` each caller's greeting; an error refuses it.
    pub fn bind(
        poller: &Poller,
        address: &Address,
        protocol: Protocol,
        admit: impl FnMut(&[u8]) -> Result<Terms> + Send + 'static,
    ) -> Result<Self> {
        Self::open(poller, address, protocol, Box::new(admit), false)
    }

    /// Like [`bind`](Self::bind), but refuses callers while one waits to be accepted.
    pub fn bind_for_one(
        poller: &Poller,
        address: &Address,
        protocol: Protocol,
        admit: impl FnMut(&[u8]) -> Result<Terms> + Send + 'static,
    ) -> Result<Self> {
        Self::open(poller, address, protocol, Box::new(admit), true)
    }

    fn open(
        poller: &Poller,
        address: &Address,
        protocol: Protocol,
        admit: Admit,
        is_for_one: bool,
    ) -> Result<Self> {
        let lobby = Arc::new(Lobby {
            protocol,
            is_for_one,
            host: Mutex::new(Some((admit, poller.clone()))),
            waiting: Mutex::default(),
            has_waiting: AtomicBool::new(false),
        });
        let mut listener = Self { lobby, address: address.clone(), doors: Vec::new() };
        listener.address = listener.also_at(poller, address)?;
        Ok(listener)
    }

    /// Listens at a further address. Returns it with its real port.
    pub fn also_at(&mut self, poller: &Poller, address: &Address) -> Result<Address> {
        let name = address.name().to_owned();
        if address.is_local() {
            let hall = Arc::<Hall>::default();
            lock(&hall.lobbies).insert(name.clone(), self.lobby.clone());
            self.doors.push((Arc::new(Door::local(poller, address, hall)?), name));
            return Ok(address.clone());
        }
        let (door, port) = Door::on_port(poller, address)?;
        let mut lobbies = lock(&door.hall.lobbies);
        if lobbies.contains_key(&name) {
            return Err(Error::NameTaken(address.to_string()));
        }
        lobbies.insert(name.clone(), self.lobby.clone());
        drop(lobbies);
        self.doors.push((door, name));
        Ok(address.with_port(port))
    }

    /// Where callers find it.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Whether [`accept`](Self::accept) has anything.
    #[inline]
    pub fn has_waiting(&self) -> bool {
        self.lobby.has_waiting.load(Acquire)
    }

    /// The links that have been made since the last call.
    pub fn accept(&self) -> Vec<Link> {
        let mut waiting = lock(&self.lobby.waiting);
        self.lobby.has_waiting.store(false, Relaxed);
        std::mem::take(&mut waiting)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.doors.iter().for_each(|(door, name)| drop(lock(&door.hall.lobbies).remove(name)));
        let host = lock(&self.lobby.host).take();
        drop((self.accept(), host));
    }
}
