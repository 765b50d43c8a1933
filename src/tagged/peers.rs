//! The table of peers: who they are, and whether they are still there.

use std::collections::{HashMap, VecDeque};

use super::dial::{self, Dial, Greeting};
use super::matcher::Label;
use super::outbound::Outbound;
use super::slab::Slab;
use super::{Address, Endpoint, Error, Peer, Result, stamp};
use crate::link::{Link, Sender};
use crate::sync::Wait;

pub(super) struct Entry {
    pub peer: Peer,
    pub outbound: Option<Outbound>,
    pub dial: Option<Dial>,
    /// Whether it is in [`Peers::called`].
    pub is_called: bool,
    /// Posted sends that wait for the link or for room, oldest first.
    pub backlog: VecDeque<u32>,
    /// Why nothing can be sent to it.
    pub send_failure: Option<Error>,
    /// Whether it has failed and is being called again, which the end of its old lane must not stop.
    pub awaits_successor: bool,
    /// Where its lane is among the endpoint's.
    pub lane: Option<usize>,
    /// Why nothing more will come from it.
    pub silence: Option<Error>,
    /// What its unexpected messages count for.
    pub held_bytes: usize,
    /// The large messages that were lost with it, each with its number in the order of arrival.
    pub gaps: Vec<(Label, u64)>,
    /// That of the endpoint last met at the address.
    birth: Option<u64>,
    address: Address,
    /// Whether the application has asked for it by its address, and so may want it back.
    is_named: bool,
    /// Whether it is in [`Peers::departed`].
    is_departed: bool,
}

impl Entry {
    /// Whether it had called first, and nothing is left of it.
    fn is_over(&self) -> bool {
        let is_linked = self.lane.is_some() || self.outbound.is_some() || self.dial.is_some();
        !self.is_named && !is_linked && self.held_bytes == 0 && self.send_failure.is_some()
    }
}

/// How many callers stay in the table after they have left.
const MAX_DEPARTED: usize = 256;

#[derive(Default)]
pub(super) struct Peers {
    pub entries: Slab<Entry>,
    by_address: HashMap<Address, Peer>,
    /// All that have a link or a dial, and some that had.
    pub called: Vec<Peer>,
    /// Dials that nobody waits for, until their last try has ended.
    abandoned: HashMap<Address, Dial>,
    /// Callers that have left, oldest first.
    departed: VecDeque<Peer>,
    /// The stamps that it has given out.
    first_stamp: u32,
    stamps: u32,
}

const UNKNOWN: Error = Error::Invalid("that peer is not in this endpoint's table");

impl Peers {
    pub fn new() -> Self {
        // Far from those of the other tables.
        Self { first_stamp: stamp().wrapping_mul(0x9e37_79b9), ..Self::default() }
    }

    /// Call when a peer may have left for good.
    #[cold]
    pub fn note_departure(&mut self, peer: Peer) {
        let entry = &mut self.entries[peer.index];
        if entry.is_over() && !std::mem::replace(&mut entry.is_departed, true) {
            self.departed.push_back(peer);
        }
    }

    /// Keeps a server's table from growing with every client that it has had.
    #[inline(always)]
    pub fn forget_departed(&mut self) {
        while self.departed.len() > MAX_DEPARTED {
            self.forget_first_departed();
        }
    }

    #[cold]
    fn forget_first_departed(&mut self) {
        let Some(Ok(entry)) = self.departed.pop_front().map(|peer| self.get(peer)) else { return };
        entry.is_departed = false;
        if entry.is_over() {
            let peer = entry.peer;
            self.remove(peer);
        }
    }

    fn remove(&mut self, peer: Peer) {
        let entry = self.entries.remove(peer.index);
        self.by_address.remove(&entry.address);
    }

    #[inline(always)]
    pub fn get(&mut self, peer: Peer) -> Result<&mut Entry> {
        match self.entries.get_mut(peer.index) {
            Some(entry) if entry.peer == peer => Ok(entry),
            _ if peer.stamp.wrapping_sub(self.first_stamp) < self.stamps => Err(Error::Closed),
            _ => Err(UNKNOWN),
        }
    }

    pub fn abandon_dial(&mut self, peer: Peer) {
        let entry = &mut self.entries[peer.index];
        if let Some(mut dial) = entry.dial.take() {
            dial.abandon();
            self.abandoned.retain(|_, dial| !dial.has_ended());
            self.abandoned.insert(entry.address.clone(), dial);
        }
    }

    pub fn at(&mut self, address: Address) -> Peer {
        *self.by_address.entry(address).or_insert_with_key(|address| {
            let stamp = self.first_stamp.wrapping_add(self.stamps);
            self.stamps = self.stamps.wrapping_add(1);
            let index = self.entries.insert_with(|index| Entry {
                peer: Peer { index, stamp },
                outbound: None,
                dial: None,
                is_called: false,
                backlog: Default::default(),
                send_failure: None,
                awaits_successor: false,
                lane: None,
                silence: None,
                held_bytes: 0,
                gaps: Vec::new(),
                birth: None,
                address: address.clone(),
                is_named: false,
                is_departed: false,
            });
            self.entries[index].peer
        })
    }
}

impl Endpoint {
    /// The entry for the endpoint at `address`, which is added if need be. Nothing is connected yet.
    ///
    /// Endpoints with hosts in their addresses talk among themselves, and so do those without.
    pub fn peer(&mut self, address: &str) -> Result<Peer> {
        let address: Address = address.parse()?;
        if address.is_local() != self.address().is_local() {
            return Err(Error::Invalid(
                "an endpoint and its peer must both have a host in their addresses, or neither",
            ));
        }
        let peer = self.peers.at(dial::resolved(&address, self.poller.context())?);
        self.peers.entries[peer.index].is_named = true;
        Ok(peer)
    }

    /// The table. It also has those that have called first, and the last 256 of them to leave.
    pub fn peers(&self) -> impl Iterator<Item = (Peer, &Address)> {
        self.peers.entries.iter().map(|(_, entry)| (entry.peer, &entry.address))
    }

    /// Where a peer listens, if it is in the table.
    pub fn address_of(&self, peer: Peer) -> Option<&Address> {
        self.peers.entries.get(peer.index).filter(|it| it.peer == peer).map(|it| &it.address)
    }

    /// Connects to a peer ahead of its first use, or again after it was lost or closed. If the wait
    /// runs out, connecting goes on.
    pub fn connect(&mut self, peer: Peer, wait: impl Into<Wait>) -> Result<()> {
        // First the news of the link that it had.
        self.settle();
        let entry = self.peers.get(peer)?;
        if let Some(error) = entry.silence.clone().filter(|_| entry.outbound.is_some()) {
            self.lose_outbound(peer, error);
        }
        let entry = &mut self.peers.entries[peer.index];
        entry.awaits_successor |= entry.send_failure.take().is_some();
        self.call(peer);
        self.await_connection(peer, wait)
    }

    /// Waits for the outcome of a [`connect`](Self::connect) whose wait ran out. It does not call
    /// the peer again.
    pub fn await_connection(&mut self, peer: Peer, wait: impl Into<Wait>) -> Result<()> {
        self.wait_until(wait.into(), |it| {
            let entry = it.peers.get(peer)?;
            entry.send_failure.clone().map_or(Ok(entry.outbound.as_ref().map(drop)), Err)
        })
    }

    /// Takes a peer out of the table. The operations that
    /// name it fail with [`Error::Closed`], its unexpected messages are dropped, and it sees this
    /// endpoint as lost.
    pub fn remove(&mut self, peer: Peer) -> Result<()> {
        if let Some(lane) = self.peers.get(peer)?.lane {
            self.retire(lane, Error::Closed);
        }
        self.lose_outbound(peer, Error::Closed);
        for id in self.held.all_from(peer) {
            self.discard_held(id);
        }
        self.peers.remove(peer);
        Ok(())
    }

    /// Starts to connect, unless that has been done.
    pub(super) fn call(&mut self, peer: Peer) {
        self.call_within(peer, self.options.connect_timeout.into());
    }

    pub(super) fn call_within(&mut self, peer: Peer, wait: Wait) {
        let entry = &mut self.peers.entries[peer.index];
        if entry.outbound.is_some() || entry.dial.is_some() || entry.send_failure.is_some() {
            return;
        }
        let predecessor = self.peers.abandoned.remove(&entry.address);
        match Dial::start(&self.poller, &entry.address, &self.greeting, wait, predecessor) {
            Ok(dial) => entry.dial = Some(dial),
            Err(error) => return self.lose_outbound(peer, error),
        }
        if !std::mem::replace(&mut self.peers.entries[peer.index].is_called, true) {
            self.peers.called.push(peer);
        }
    }

    /// Stops the dials that no message waits for. True if none is left.
    pub(super) fn end_idle_dials(&mut self) -> bool {
        let mut is_done = true;
        for peer in self.peers.called.clone() {
            let Ok(entry) = self.peers.get(peer) else { continue };
            if let Some(mut dial) = entry.dial.take_if(|_| entry.backlog.is_empty()) {
                dial.stop();
                // A link that has been made is closed like the others.
                self.answered(peer, dial.outcome().unwrap_or(Err(Error::Closed)));
            }
            is_done &= self.peers.entries[peer.index].dial.is_none();
        }
        is_done
    }

    /// Takes the outcome of a dial.
    pub(super) fn answered(&mut self, peer: Peer, outcome: Result<Link>) {
        self.peers.entries[peer.index].dial = None;
        // A link from the address's last owner must be seen first.
        self.accept();
        if let Err(error) = outcome.and_then(|link| self.adopt(peer, link)) {
            self.lose_outbound(peer, error);
        }
    }

    fn adopt(&mut self, peer: Peer, link: Link) -> Result<()> {
        let (theirs, entry) = (Greeting::parse(&link.greeting)?, &self.peers.entries[peer.index]);
        if theirs.address != entry.address {
            let (ours, theirs) = (&entry.address, theirs.address);
            return Err(Error::Refused(format!("the endpoint at {ours} must be called {theirs}")));
        }
        if entry.lane.is_some() && entry.birth > Some(theirs.birth) {
            // Its successor has called meanwhile.
            self.call(peer);
            return Ok(());
        }
        let sender = Sender::new(link.outlet.ok_or(Error::Protocol("a link without a lane"))?)?;
        self.meet(peer, theirs.birth);
        let entry = &mut self.peers.entries[peer.index];
        entry.outbound = Some(Outbound::new(sender, self.options.sends && theirs.receives));
        Ok(())
    }

    /// Notes that the peer is there. If it has been restarted, its predecessor is lost.
    pub(super) fn meet(&mut self, peer: Peer, birth: u64) {
        let entry = &mut self.peers.entries[peer.index];
        let is_new = entry.birth.replace(birth).is_some_and(|last| last != birth);
        if is_new && (entry.lane.is_some() || entry.outbound.is_some()) {
            self.drain_to_end(peer, Error::PeerLost);
            if self.peers.entries[peer.index].outbound.is_some() {
                self.lose_outbound(peer, Error::PeerLost);
            }
        }
        let entry = &mut self.peers.entries[peer.index];
        (entry.send_failure, entry.awaits_successor) = (None, false);
        if entry.lane.is_none() {
            entry.silence = None;
            entry.gaps.clear();
        }
    }

    /// Fails the receives that name a peer, as nothing more will come from it.
    pub(super) fn fall_silent(&mut self, peer: Peer, error: Error) {
        let error = self.peers.entries[peer.index].silence.get_or_insert(error).clone();
        for slot in self.posted.take_named(peer.index) {
            self.operations.fail(slot, error.clone());
        }
    }
}
