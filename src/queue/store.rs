//! The state that the owner's application and its agent share: who gets which item.
//!
//! While no consumer is attached, only the application touches it. Otherwise the agent sleeps on the
//! links and serves all who wait in turn, and wakes the application when that turn is its own.

use std::collections::VecDeque;
use std::sync::Arc;

use super::customer::Customer;
use super::lanes::{Found, Lanes, TURN};
use super::protocol::Verdict;
use super::{Depth, Result};
use crate::link::{Listener, Poller, Receiver, Run};
use crate::sync::Event;

/// How many items one round of serving moves at most, so that the agent's other tasks get to run.
const ROUND: usize = 8192;

#[derive(Clone, Copy, PartialEq)]
enum Taker {
    Application,
    Customer(u64),
}

/// Where a small item is in its lane.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub offset: usize,
    pub len: usize,
    pub context_len: usize,
}

pub(super) struct Store {
    /// How many more items the application may take from the same lane with nothing else to see to.
    plain_items: usize,
    /// Whether it has the item at the head of that lane.
    is_lent: bool,
    /// Whether it has one that the agent has gone past.
    has_pin: bool,
    pub lanes: Lanes,
    /// The same count for the customers.
    left_in_turn: usize,
    customers: Vec<Customer>,
    next_customer: u64,
    /// Who waits, longest first.
    takers: VecDeque<Taker>,
    /// Whether an event loop waits for an item. It may never come for it, so it holds no place among
    /// the takers, and is woken for what they leave.
    pub is_watched: bool,
    pub forwarded: u64,
    pub listener: Option<Listener>,
    /// Wakes the application.
    bell: Arc<Event>,
    poller: Poller,
}

impl Store {
    pub fn new(awaited: usize, bell: Arc<Event>, poller: Poller) -> Self {
        Self {
            plain_items: 0,
            is_lent: false,
            has_pin: false,
            lanes: Lanes { awaited, ..Lanes::default() },
            left_in_turn: 0,
            customers: Vec::new(),
            next_customer: 0,
            takers: VecDeque::new(),
            is_watched: false,
            forwarded: 0,
            listener: None,
            bell,
            poller,
        }
    }

    /// Lends the application another small item of the lane that it last had one from.
    #[inline(always)]
    pub fn lend_plainly(&mut self) -> Option<Place> {
        let lane = self.lanes.continuing().filter(|_| self.plain_items > 0)?;
        let ((offset, len), context_len) = (lane.receiver.place(), lane.receiver.meta() as usize);
        (self.plain_items, self.is_lent) = (self.plain_items - 1, true);
        Some(Place { offset, len: len - context_len, context_len })
    }

    /// Lends as many of those as `lens` holds, if the application has none now.
    #[inline]
    pub fn lend_run<'a>(&mut self, lens: &'a mut [u32]) -> Option<Run<'a>> {
        let most = lens.len().min(self.plain_items);
        let lane = self.lanes.lanes.get_mut(self.lanes.turn)?;
        let run = Some(lane.receiver.skip_run(&mut lens[..most])).filter(|run| run.len() > 0)?;
        (lane.is_pinned, self.has_pin) = (true, true);
        self.plain_items -= run.len();
        Some(run)
    }

    #[inline]
    pub fn release_run(&mut self, run: Run<'_>) {
        if let Some(lane) = self.lanes.lanes.get(self.lanes.turn).filter(|lane| lane.is_pinned) {
            lane.receiver.claim(run);
        }
        self.unpin();
    }

    /// Lends the small item that [`look`](Self::look) has found.
    #[inline]
    pub fn lend(&mut self, is_timed: bool) -> Place {
        let receiver = &self.lanes.lanes[self.lanes.turn].receiver;
        let ((offset, len), context_len) = (receiver.place(), receiver.meta() as usize);
        self.plain_items = if self.is_shared() || is_timed { 0 } else { TURN - 1 };
        self.is_lent = true;
        Place { offset, len: len - context_len, context_len }
    }

    #[inline(always)]
    pub fn release(&mut self) {
        if !std::mem::take(&mut self.is_lent) {
            return self.unpin();
        }
        self.lanes.lanes[self.lanes.turn].receiver.release();
    }

    /// Whether the application has a small item that it has not released.
    #[inline]
    pub fn is_out(&self) -> bool {
        self.is_lent || self.has_pin
    }

    #[inline(never)]
    fn unpin(&mut self) {
        self.has_pin = false;
        if let Some(lane) = self.lanes.lanes.iter_mut().find(|lane| lane.is_pinned) {
            lane.is_pinned = false;
            lane.receiver.release_skipped();
        }
    }

    /// Takes the lent item back, so that it is next. False if others have gone past it.
    pub fn unlend(&mut self) -> bool {
        let is_in_place = std::mem::take(&mut self.is_lent);
        if is_in_place {
            self.lanes.turn = self.lanes.turn.checked_sub(1).unwrap_or(self.lanes.lanes.len());
        }
        self.plain_items = 0;
        is_in_place
    }

    /// Lets the application wait by [`lend_plainly`](Self::lend_plainly), if only the lane of
    /// `producer` can have anything for it.
    #[inline]
    pub fn attend_to(&mut self, producer: u64) -> bool {
        let is_sole = matches!(&*self.lanes.lanes, [only] if only.producer == producer);
        self.plain_items =
            if is_sole && !self.is_shared() && self.lanes.held.is_empty() { TURN } else { 0 };
        self.plain_items > 0
    }

    /// Has the next call of the application take the slow path.
    pub fn interrupt(&mut self) {
        self.plain_items = 0;
    }

    /// Whether the agent sleeps on the links.
    #[inline]
    pub fn is_shared(&self) -> bool {
        !self.customers.is_empty()
    }

    #[inline]
    pub fn accept(&mut self) {
        if self.listener.as_ref().is_some_and(Listener::has_waiting) {
            self.accept_waiting();
        }
    }

    #[cold]
    fn accept_waiting(&mut self) {
        for mut link in self.listener.iter().flat_map(Listener::accept) {
            if link.outlet.is_none() {
                link.inlet
                    .take()
                    .into_iter()
                    .flat_map(Receiver::new)
                    .for_each(|it| self.lanes.add(it));
            } else if let Ok(customer) = Customer::new(self.next_customer, link) {
                self.customers.push(customer);
                (self.next_customer, self.plain_items) = (self.next_customer + 1, 0);
                // The application and the agent trade places.
                self.bell.set();
                self.poller.ring();
            }
        }
    }

    /// What is next for whoever's turn it is.
    #[inline]
    fn find(&mut self) -> Found {
        match self.lanes.look() {
            Found::End => self.find_end(),
            found => found,
        }
    }

    #[cold]
    fn find_end(&mut self) -> Found {
        // A producer may have connected just before the last one finished.
        self.accept();
        match self.lanes.look() {
            // Those may yet come back.
            Found::End if self.customers.iter().any(|it| it.unacknowledged() > 0) => Found::Nothing,
            found => found,
        }
    }

    /// The application's look. It keeps its place among those who wait until it [leaves](Self::leave).
    #[inline]
    pub fn look(&mut self) -> Found {
        self.plain_items = 0;
        self.accept();
        if !self.is_shared() {
            return self.find();
        }
        if !self.takers.contains(&Taker::Application) {
            self.takers.push_back(Taker::Application);
        }
        self.serve()
    }

    #[inline]
    pub fn leave(&mut self) {
        if !self.takers.is_empty() {
            self.takers.retain(|&taker| taker != Taker::Application);
            self.wake_for_takers();
        }
    }

    /// Call when there may be something for the customers.
    pub fn wake_for_takers(&self) {
        if !self.takers.is_empty() {
            self.poller.ring();
        }
    }

    /// Serves the customers up to the application's turn. Returns what that would find.
    #[inline(never)]
    fn serve(&mut self) -> Found {
        self.listen();
        let (mut index, mut found, mut budget) = (0, Found::Nothing, ROUND);
        while let Some(&taker) = self.takers.get(index) {
            let Taker::Customer(id) = taker else {
                found = self.find();
                break;
            };
            let at = self.customers.partition_point(|it| it.id < id);
            found = self.serve_customer(at, &mut budget);
            if !self.customers[at].wants_item() {
                self.takers.remove(index);
            } else if self.customers[at].is_blocked {
                index += 1;
            } else {
                break;
            }
        }
        if matches!(found, Found::Nothing | Found::Fetching) {
            self.customers.iter_mut().filter(|it| !it.is_blocked).for_each(Customer::run_dry);
        }
        self.customers.iter_mut().for_each(Customer::send);
        let waits = |id| self.customers.iter().any(|it| it.id == id && it.wants_item());
        self.takers.retain(|&taker| !matches!(taker, Taker::Customer(id) if !waits(id)));
        found
    }

    /// Returns `Progress`, or why there is no item for it.
    fn serve_customer(&mut self, at: usize, budget: &mut usize) -> Found {
        while self.customers[at].wants_item() && *budget > 0 {
            let found = if self.left_in_turn > 0
                && self.lanes.held.is_empty()
                && self.lanes.continuing().is_some()
            {
                Found::InLane
            } else {
                self.left_in_turn = TURN;
                self.find()
            };
            let customer = &mut self.customers[at];
            match found {
                Found::Nothing | Found::Fetching => {
                    customer.run_dry();
                    return found;
                }
                Found::Progress => break,
                Found::End => customer.conclude(Verdict::EndOfStream),
                _ if customer.take(found, &mut self.lanes) => {
                    (self.left_in_turn, self.forwarded) =
                        (self.left_in_turn - 1, self.forwarded + 1);
                    *budget -= 1;
                }
                _ => return Found::Nothing,
            }
        }
        Found::Progress
    }

    /// Reads what the customers have said, and takes back the items of those that have gone.
    fn listen(&mut self) {
        let mut index = 0;
        while let Some(customer) = self.customers.get_mut(index) {
            customer.is_blocked = false;
            if customer.has_gone() {
                let customer = self.customers.remove(index);
                self.takers.retain(|&taker| taker != Taker::Customer(customer.id));
                self.lanes.lost += u64::from(customer.give_back(&mut self.lanes.held));
                self.bell.set();
                self.poller.ring();
                continue;
            }
            if customer.listen() {
                self.takers.push_back(Taker::Customer(customer.id));
            }
            index += 1;
        }
    }

    /// Prepares for the application's sleep. Look once more before it.
    pub fn arm_for_application(&mut self) -> Result<()> {
        if self.is_shared() {
            self.poller.ring();
            return Ok(());
        }
        self.poller.clear()?;
        // That has forgotten the news of any link made since the last look.
        self.accept();
        if self.is_shared() {
            self.poller.ring();
        }
        self.lanes.arm()
    }

    /// The agent's round. `None` once it has no customers; else whether there is more to do at once.
    pub fn dispatch(&mut self) -> Option<Result<bool>> {
        self.accept();
        if !self.is_shared() {
            return None;
        }
        if std::mem::take(&mut self.is_lent) {
            let lane = &mut self.lanes.lanes[self.lanes.turn];
            (lane.is_pinned, self.has_pin) = (true, true);
            lane.receiver.skip();
        }
        Some(self.serve_and_arm())
    }

    fn serve_and_arm(&mut self) -> Result<bool> {
        self.poller.clear()?;
        self.accept();
        if self.serve_as_agent() {
            return Ok(true);
        }
        let waiting = self.takers.len() + usize::from(self.is_watched);
        if waiting > 0 {
            self.lanes.arm()?;
        }
        let is_ending = waiting > 0 && self.lanes.lanes.is_empty();
        self.customers.iter_mut().try_for_each(|customer| customer.arm(is_ending))?;
        let before = self.activity();
        Ok(self.serve_as_agent() || self.activity() != before)
    }

    /// Changes whenever arming may have to be done again.
    fn activity(&self) -> (usize, usize, u64, u64) {
        let demands = self.customers.iter().map(Customer::activity).sum();
        (self.takers.len(), self.lanes.lanes.len(), self.lanes.connected + self.forwarded, demands)
    }

    /// True if there is more to do at once.
    fn serve_as_agent(&mut self) -> bool {
        match self.serve() {
            Found::Nothing | Found::Fetching => self.is_watched && self.look_for_watcher(),
            Found::Progress => true,
            _ => {
                self.bell.set();
                false
            }
        }
    }

    /// True if there is something, which may have come since the customers were served.
    fn look_for_watcher(&mut self) -> bool {
        match self.find() {
            Found::Nothing | Found::Fetching => return false,
            Found::Progress => {}
            _ => {
                self.is_watched = false;
                self.bell.set();
            }
        }
        true
    }

    pub fn depth(&mut self) -> Depth {
        self.accept();
        self.customers.iter_mut().for_each(Customer::take_acknowledgements);
        let unacknowledged = self.customers.iter().map(Customer::unacknowledged).sum();
        Depth { unacknowledged, ..self.lanes.depth() }
    }
}
