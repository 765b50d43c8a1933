//! Reaching a peer, and what two endpoints tell each other when they meet.
//!
//! Each sender makes a link of its own, so two peers that call each other at once need not agree on
//! anything.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use super::{Address, Error, Result};
use crate::link::{Link, Poller, Protocol, Request};
use crate::sync::{Wait, random};
use crate::urma::Context;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Greeting {
    /// When the endpoint was made, which tells it from others that have had its address.
    pub birth: u64,
    pub receives: bool,
    pub address: Address,
}

impl Greeting {
    pub fn birth_now() -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
    }

    pub fn encode(&self) -> Vec<u8> {
        let address = self.address.to_string();
        [&self.birth.to_le_bytes()[..], &[self.receives.into()], address.as_bytes()].concat()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let parse = || {
            let (birth, rest) = bytes.split_first_chunk()?;
            let (&receives, address) = rest.split_first()?;
            let address = str::from_utf8(address).ok()?.parse().ok()?;
            Some(Self { birth: u64::from_le_bytes(*birth), receives: receives != 0, address })
        };
        parse().ok_or(Error::Protocol("a malformed greeting"))
    }
}

/// `address` with a number for its host, so that an endpoint has one spelling. Of a host's numbers,
/// the first in the network's own family is taken.
pub(crate) fn resolved(address: &Address, context: &Context) -> Result<Address> {
    let (found, own) = (address.resolve()?, context.network().map(|network| network.ip()));
    let is_alike = |it: &&SocketAddr| own.is_none_or(|own| own.is_ipv4() == it.is_ipv4());
    match found.iter().find(is_alike).or(found.first()) {
        Some(place) => format!("{place}/{}", address.name()).parse(),
        None => Ok(address.clone()),
    }
}

/// The address by which peers know a listener: one on all interfaces goes by the network's.
pub(super) fn public(address: &Address, context: &Context) -> Result<Address> {
    match (address.resolve()?.first(), context.network()) {
        (Some(place), Some(network)) if place.ip().is_unspecified() => {
            format!("{}/{}", SocketAddr::new(network.ip(), place.port()), address.name()).parse()
        }
        _ => Ok(address.clone()),
    }
}

/// An address to listen at, of the same form as `peer`.
pub(crate) fn unused_address(peer: &Address, context: &Context) -> Result<String> {
    let number = || random().map_err(Error::system("draw a name"));
    let name = format!("client-{:08x}{:08x}", number()?, number()?);
    let ip = context.network().map_or(Ipv4Addr::UNSPECIFIED.into(), |network| network.ip());
    Ok(if peer.is_local() { name } else { format!("{}/{name}", SocketAddr::new(ip, 0)) })
}

/// A thread that calls a peer until it answers, and then rings the poller.
pub(super) struct Dial {
    outcome: Receiver<Result<Link>>,
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Dial {
    const LONGEST_PAUSE: Duration = Duration::from_millis(50);

    /// It begins once `predecessor` has ended, so that the peer gets their links in order.
    pub fn start(
        poller: &Poller,
        address: &Address,
        ours: &Greeting,
        wait: Wait,
        predecessor: Option<Self>,
    ) -> Result<Self> {
        let (poller, address, greeting) = (poller.clone(), address.clone(), ours.encode());
        let (is_stopped, (done, outcome)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let (stop, wait) = (is_stopped.clone(), wait.start());
        let call = move || {
            drop(predecessor);
            let (protocol, mut pause) = (Protocol::Tagged, Duration::from_micros(500));
            let request = Request { protocol, greeting: &greeting, sends: true, receives: None };
            // One try at a time, so that it can be stopped in between.
            while !stop.load(Relaxed) {
                match Link::connect_aside(&poller, &address, &request) {
                    Err(Error::NotFound(_) | Error::TimedOut) if !wait.expired() => {}
                    outcome => {
                        // It is final, and must not read as a call's own time-out.
                        let outcome = outcome.map_err(|error| match error {
                            Error::TimedOut => address.unreachable(ErrorKind::TimedOut.into()),
                            error => error,
                        });
                        drop(done.send(outcome));
                        return poller.ring();
                    }
                }
                thread::park_timeout(wait.at_most(pause));
                pause = (pause * 2).min(Self::LONGEST_PAUSE);
            }
        };
        let thread = thread::Builder::new().name("wharfage-dial".into()).spawn(call);
        let thread = Some(thread.map_err(Error::system("start a thread"))?);
        Ok(Self { outcome, is_stopped, thread })
    }

    pub fn outcome(&self) -> Option<Result<Link>> {
        self.outcome.try_recv().ok()
    }

    /// Has it stop, and drop a link that it makes, without waiting for that.
    pub fn abandon(&mut self) {
        self.outcome = mpsc::channel().1;
        self.is_stopped.store(true, Relaxed);
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }

    pub fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Lets the try that is under way end, which takes a second at most.
    pub fn stop(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.is_stopped.store(true, Relaxed);
            thread.thread().unpark();
            // A panic there has been printed.
            let _ = thread.join();
        }
    }
}

impl Drop for Dial {
    fn drop(&mut self) {
        self.stop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greeting_is_read_back_and_a_damaged_one_refused() {
        let address = "[fd00::1]:7000/rank0".parse().unwrap();
        let greeting = Greeting { birth: 1 << 60, receives: true, address };
        let bytes = greeting.encode();
        assert_eq!(Greeting::parse(&bytes).unwrap(), greeting);
        for damaged in [&bytes[..0], &bytes[..8], &bytes[..9], &[&bytes[..], b"\xff"].concat()] {
            assert!(matches!(Greeting::parse(damaged), Err(Error::Protocol(_))));
        }
    }
}
