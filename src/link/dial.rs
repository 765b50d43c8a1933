//! The caller's side of making a link.

use std::io::ErrorKind::{ConnectionRefused, ConnectionReset, TimedOut, WouldBlock};
use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::connection::{Link, Ours, Theirs};
use super::control::{Control, Protocol};
use super::wire::{self, Wire};
use super::{Address, Error, Geometry, Poller, Result};
use crate::net;
use crate::sync::{Socket, Wait, sleep_on};

/// What a listener that exists gets for its answer, when the caller is not to wait for one to appear.
const HANDSHAKE_TIME: Duration = Duration::from_secs(1);
pub(super) const NO_NETWORK: &str =
    "an address with a host needs WHARFAGE_LISTEN and WHARFAGE_KEY, or a context with a Network";

/// The link that a caller wants.
pub(crate) struct Request<'a> {
    pub protocol: Protocol,
    /// For the listener's protocol: 200 bytes at most.
    pub greeting: &'a [u8],
    pub sends: bool,
    /// The lane in which the caller receives, if it does.
    pub receives: Option<Geometry>,
}

impl Link {
    /// One try, from a thread other than the one that sleeps on `poller`. A lane that the device
    /// cannot reach fails the link later.
    pub fn connect_aside(
        poller: &Poller,
        address: &Address,
        request: &Request<'_>,
    ) -> Result<Self> {
        let handshake = Wait::For(HANDSHAKE_TIME).start();
        let (link, wire) = Self::shake_hands(poller, address, request, Wait::No, handshake)?;
        wire.send(&Control::Ready);
        Ok(link)
    }

    /// Connects to the listener at `address`, which has `wait` to appear, and `handshake` or else a
    /// second to answer. It disregards the link unless that is [confirmed](Self::confirm).
    pub fn connect(
        poller: &Poller,
        address: &Address,
        request: &Request<'_>,
        wait: Wait,
        handshake: Wait,
    ) -> Result<Self> {
        let handshake = if handshake.expired() { Wait::For(HANDSHAKE_TIME) } else { handshake };
        let (wait, handshake) = (wait.start(), handshake.start());
        let (mut link, _) = Self::shake_hands(poller, address, request, wait, handshake)?;
        // A lane that the device cannot reach is an error now, not at some later message.
        link.outlet.as_mut().map_or(Ok(()), |outlet| outlet.probe(handshake))?;
        Ok(link)
    }

    /// From here on, the listener counts this sender, and its end is a loss.
    pub fn confirm(&self) {
        self.outlet.iter().for_each(|outlet| outlet.shared.wire.send(&Control::Ready));
    }

    fn shake_hands(
        poller: &Poller,
        address: &Address,
        request: &Request<'_>,
        wait: Wait,
        handshake: Wait,
    ) -> Result<(Self, Arc<Wire>)> {
        if !request.sends && request.receives.is_none() {
            return Err(Error::Invalid("a link must send or receive"));
        }
        let ours = Ours::new(poller, request.sends, request.receives, request.greeting)?;
        let longest_pause = Duration::from_millis(if address.is_local() { 20 } else { 100 });
        let (mut pause, mut was_absent) = (Duration::from_micros(100), false);
        let (wire, theirs) = loop {
            match call(poller, address, request.protocol, &ours, handshake) {
                Ok(Some(answered)) => break answered,
                Ok(None) if !wait.expired() => std::thread::sleep(wait.at_most(pause)),
                // The last try had no time left to learn what the others did.
                Err(Error::TimedOut) if was_absent && !address.is_local() => {
                    return Err(Error::NotFound(address.to_string()));
                }
                Ok(None) => return Err(Error::NotFound(address.to_string())),
                Err(error) => return Err(error),
            }
            (pause, was_absent) = ((pause * 2).min(longest_pause), true);
        };
        let wire = Arc::new(wire);
        let (mut link, mut task) = ours.join(theirs, &wire, poller, request.protocol)?;
        task.mark_ready();
        wire.task().start(move || task.run()).map_err(Error::system("watch a socket"))?;
        if !address.is_local() {
            wire.task().wake();
        }
        link.outlet.iter_mut().for_each(|outlet| outlet.build_in_place(handshake));
        Ok((link, wire))
    }
}

/// `None` if nobody listens there now.
fn call(
    poller: &Poller,
    address: &Address,
    protocol: Protocol,
    ours: &Ours,
    wait: Wait,
) -> Result<Option<(Wire, Theirs)>> {
    let dialled = if address.is_local() { dial_here } else { dial_host }(poller, address, wait)?;
    let Some(wire) = dialled else { return Ok(None) };
    wire.send(&Control::Hello(protocol, address.name().into()));
    ours.messages.iter().for_each(|message| wire.send(message));
    let mut theirs = Theirs::default();
    loop {
        match wire.recv()? {
            Some(Control::Unknown) => return Ok(None),
            Some(message) => {
                if theirs.take(message)? {
                    return Ok(Some((wire, theirs)));
                }
            }
            None if wait.expired() => return Err(Error::TimedOut),
            None => sleep_on([wire.task().as_fd()], wait).map_err(Error::system("sleep"))?,
        }
    }
}

fn dial_here(poller: &Poller, address: &Address, wait: Wait) -> Result<Option<Wire>> {
    loop {
        match Socket::connect(&address.socket_name(), poller.spawner()) {
            Ok(socket) => return Ok(Some(Wire::Local(socket))),
            Err(error) => match error.kind() {
                ConnectionRefused => return Ok(None),
                WouldBlock if wait.expired() => return Err(Error::TimedOut),
                WouldBlock => std::thread::sleep(wait.at_most(Duration::from_millis(1))),
                _ => return Err(Error::system("connect")(error)),
            },
        }
    }
}

fn dial_host(poller: &Poller, address: &Address, wait: Wait) -> Result<Option<Wire>> {
    let network = poller.context().network().ok_or(Error::Invalid(NO_NETWORK))?;
    let (mut failure, mut is_absent) = (None, false);
    for target in address.resolve()? {
        let (done, outcome) = mpsc::channel();
        let (key, timeout) = (network.key().clone(), wait.at_most(poller.patience));
        let report = move |connected| drop(done.send(connected));
        let connected = net::dial(poller.spawner(), target, key, wire::service(), timeout, report)
            .and_then(|()| outcome.recv().unwrap_or_else(|_| Err(TimedOut.into())));
        match connected {
            Ok(fd) => return Ok(Some(Wire::tcp(fd, poller.spawner()))),
            // Without an errno, something else answered on the port.
            Err(error) if error.kind() == ConnectionRefused && error.raw_os_error().is_some() => {
                is_absent = true
            }
            // A listener that is closing, or a forwarder with none behind it yet.
            Err(error) if error.kind() == ConnectionReset => is_absent = true,
            Err(error) if error.kind() == TimedOut && wait.expired() => {
                return Err(Error::TimedOut);
            }
            Err(error) => failure = Some(address.unreachable(error)),
        }
    }
    failure.filter(|_| !is_absent).map_or(Ok(None), Err)
}
