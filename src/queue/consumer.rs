//! The owner's end: serves the producers' lanes in turn.

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use super::respite::Respite;
use super::{Error, Result};
use crate::link::{Arrival, Listener, Receiver};
use crate::sync::{Spinner, Wait};

/// How many small items a producer delivers before the next one has its turn.
const TURN: usize = 64;
/// The longest sleep while a lane cannot promise a wake-up.
const NAP: Duration = Duration::from_millis(1);

struct Lane {
    receiver: Receiver,
    producer: u64,
}

/// An item, lent where it arrived. Dropping it frees its room.
pub struct Item<'a>(&'a mut Lane);

impl Item<'_> {
    /// Which producer enqueued it. They are numbered from 0 as they connect.
    #[inline]
    pub fn producer(&self) -> u64 {
        self.0.producer
    }
}

impl Deref for Item<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        self.0.receiver.message()
    }
}

impl AsRef<[u8]> for Item<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Item<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.receiver.release();
    }
}

impl fmt::Debug for Item<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Item")
            .field("producer", &self.producer())
            .field("len", &self.len())
            .finish()
    }
}

enum Found {
    /// In the lane whose turn it is.
    Item,
    Nothing,
    /// Nothing yet, but there is work for the next look.
    Progress,
    End,
}

pub(super) struct Consumer {
    lanes: Vec<Lane>,
    turn: usize,
    left_in_turn: usize,
    respite: Respite,
    connected: u64,
    /// How many more producers must go before the stream can end.
    awaited: usize,
    // Last, as it keeps the agent running.
    listener: Listener,
}

impl Consumer {
    pub fn new(listener: Listener, awaited: usize) -> Self {
        Self {
            lanes: Vec::new(),
            turn: 0,
            left_in_turn: 0,
            respite: Respite::default(),
            connected: 0,
            awaited,
            listener,
        }
    }

    /// Whether the lane whose turn it is has a small item.
    #[inline(always)]
    fn continues(&mut self) -> bool {
        let ready = self.left_in_turn > 0
            && self.lanes.get_mut(self.turn).is_some_and(|lane| lane.receiver.poll_eager());
        if ready {
            self.left_in_turn -= 1;
        }
        ready
    }

    /// The item that has been found in the lane whose turn it is.
    #[inline(always)]
    fn item(&mut self) -> Item<'_> {
        let lane = &mut self.lanes[self.turn];
        self.respite.count(lane.receiver.body_len());
        Item(lane)
    }

    #[inline(always)]
    pub fn next(&mut self, wait: Wait) -> Result<Option<Item<'_>>> {
        let found = self.continues() || self.wait_for_item(wait)?;
        Ok(found.then(|| self.item()))
    }

    #[inline(always)]
    pub fn next_batch(
        &mut self,
        max: usize,
        wait: Wait,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<Option<usize>> {
        if max == 0 {
            return Ok(Some(0));
        }
        let Some(first) = self.next(wait)? else { return Ok(None) };
        visit(&first);
        drop(first);
        let mut count = 1;
        while count < max && (self.continues() || self.another_lane_continues()) {
            visit(&self.item());
            count += 1;
        }
        Ok(Some(count))
    }

    /// Passes the turn to a lane with a small item. Ends and errors wait for the next call.
    fn another_lane_continues(&mut self) -> bool {
        self.accept();
        let next = self.next_turn();
        let ready = self.lanes[next].receiver.poll_eager();
        if ready {
            (self.turn, self.left_in_turn) = (next, TURN - 1);
        }
        ready
    }

    fn next_turn(&self) -> usize {
        if self.turn + 1 < self.lanes.len() { self.turn + 1 } else { 0 }
    }

    /// False at the end of the stream.
    #[inline(never)]
    fn wait_for_item(&mut self, mut wait: Wait) -> Result<bool> {
        let (mut spinner, mut longest_sleep) = (Spinner::default(), None);
        loop {
            match self.look()? {
                Found::Item => return Ok(true),
                Found::End => return Ok(false),
                Found::Progress => (spinner, longest_sleep) = (Spinner::default(), None),
                Found::Nothing if self.respite.take() => continue,
                Found::Nothing => {
                    wait = wait.start();
                    if spinner.spin(wait) {
                        continue;
                    }
                    // One look comes between preparing and sleeping, and one after the sleep.
                    match longest_sleep.take() {
                        _ if wait.expired() => {}
                        None => longest_sleep = Some(self.prepare_for_sleep()?),
                        Some(longest) => {
                            // That look may have begun a fetch, whose end wakes nobody.
                            self.hand_over();
                            self.listener.sleep(wait.at_most(longest).into())?;
                            continue;
                        }
                    }
                }
            }
            wait = wait.start();
            if wait.expired() {
                self.hand_over();
                return Err(if wait == Wait::No { Error::Empty } else { Error::TimedOut });
            }
        }
    }

    fn hand_over(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.receiver.hand_over());
    }

    /// Looks at each lane once, starting with the next one.
    fn look(&mut self) -> Result<Found> {
        let mut found = Found::Nothing;
        self.accept();
        let mut unseen = self.lanes.len();
        while unseen > 0 {
            unseen -= 1;
            self.turn = self.next_turn();
            match self.lanes[self.turn].receiver.poll() {
                Ok(Arrival::Message) => {
                    self.left_in_turn = TURN - 1;
                    return Ok(Found::Item);
                }
                Ok(Arrival::Nothing) => {}
                Ok(Arrival::Progress) => found = Found::Progress,
                Ok(Arrival::Abandoned) => self.remove_lane(false),
                Ok(Arrival::End) => self.remove_lane(true),
                Err(error) => {
                    self.remove_lane(true);
                    return Err(error);
                }
            }
        }
        if self.lanes.is_empty() && self.awaited == 0 {
            // A producer may have connected just before the last one finished.
            self.accept();
            return if self.lanes.is_empty() { Ok(Found::End) } else { self.look() };
        }
        Ok(found)
    }

    #[inline]
    fn accept(&mut self) {
        if !self.listener.has_waiting() {
            return;
        }
        for receiver in self.listener.accept() {
            self.lanes.push(Lane { receiver, producer: self.connected });
            self.connected += 1;
        }
    }

    /// Drops the lane whose turn it is, and leaves the turn just before the one that followed it.
    #[cold]
    fn remove_lane(&mut self, was_producer: bool) {
        self.lanes.remove(self.turn);
        self.turn = self.turn.checked_sub(1).unwrap_or(self.lanes.len());
        self.left_in_turn = 0;
        self.awaited = self.awaited.saturating_sub(was_producer.into());
    }

    /// Returns the longest that it is safe to sleep.
    fn prepare_for_sleep(&mut self) -> Result<Duration> {
        self.listener.prepare_for_sleep()?;
        // That has forgotten the news of any link made since the last look.
        self.accept();
        let mut longest = Duration::MAX;
        for lane in &mut self.lanes {
            if !lane.receiver.prepare_for_sleep()? {
                longest = NAP;
            }
        }
        Ok(longest)
    }
}
