//! A consumer that has attached: it asks the owner for items, and acknowledges each as it is dropped.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use zerocopy::IntoBytes;

use super::backend::Source;
use super::protocol::{Demand, Label, MALFORMED, NUMBER_LEN, Verdict};
use super::stats::{Meter, Stage};
use super::{Error, Result};
use crate::Pollable;
use crate::link::{Arrival, Fetching, Link, Part, Receiver, Sender, SharedBuffer, Waiter};
use crate::sync::Wait;

/// What the owner gets for its answer when the caller is not to wait for an item.
const ANSWER_TIME: Duration = Duration::from_secs(1);
/// What it gets after a wait has run out, so that no item is left with a consumer that has given up.
const GRACE: Duration = Duration::from_millis(100);

/// The item at the head of the lane.
struct Current {
    large: Option<SharedBuffer>,
    context_len: usize,
    is_redelivered: bool,
}

enum Step {
    Item,
    Verdict(Verdict),
    Progress,
    Waits(Stage),
}

pub(super) struct Consumer {
    receiver: Receiver,
    demands: Sender,
    prefetch: u32,
    current: Option<Current>,
    /// Whether the demand that has not been answered, if any, is patient.
    demand: Option<bool>,
    /// Whether it has given out its descriptor.
    is_watched: bool,
    pub dequeued: u64,
    pub redelivered: u64,
    pub meter: Meter,
}

impl Consumer {
    pub fn new(link: Link, prefetch: u32) -> Result<Self> {
        let (outlet, mut inlet) = link.outlet.zip(link.inlet).ok_or(MALFORMED)?;
        inlet.set_report_interval(1);
        Ok(Self {
            receiver: Receiver::new(inlet)?,
            demands: Sender::new(outlet)?,
            prefetch,
            current: None,
            demand: None,
            is_watched: false,
            dequeued: 0,
            redelivered: 0,
            meter: Meter::default(),
        })
    }

    fn ask(&mut self, count: u32, is_patient: bool, wait: Wait) -> Result<()> {
        let (head, patience) = (self.receiver.inlet().head().into(), u32::from(is_patient).into());
        let demand = Demand { head, count: count.into(), is_patient: patience };
        self.demands.send(0, demand.as_bytes(), wait)?;
        self.demand = Some(is_patient);
        Ok(())
    }

    fn step(&mut self) -> Result<Step> {
        // The owner says that it has closed on the other lane, and before the connection ends.
        let closed = |it: &mut Sender, error| it.outlet().failure().cloned().unwrap_or(error);
        let arrival = self.receiver.poll().map_err(|error| closed(&mut self.demands, error))?;
        let (meta, len) = (self.receiver.meta(), self.receiver.place().1);
        let (large, label) = match arrival {
            Arrival::Nothing => return Ok(Step::Waits(Stage::Peer)),
            Arrival::Message => (None, Label::parse(meta, len)?),
            Arrival::Offer => {
                let label = Label::parse(meta, len)?;
                match self.receiver.fetch().map_err(|error| closed(&mut self.demands, error))? {
                    Fetching::Here(landing) => (Some(landing), label),
                    Fetching::Progress => return Ok(Step::Progress),
                    Fetching::Nothing => return Ok(Step::Waits(Stage::Link)),
                }
            }
            Arrival::End | Arrival::Abandoned => return Err(MALFORMED),
        };
        Ok(match label {
            Label::Item { context_len, is_redelivered } => {
                self.current = Some(Current { large, context_len, is_redelivered });
                Step::Item
            }
            Label::Verdict(verdict) => {
                self.receiver.release();
                self.demand = None;
                self.demands.poller().nudge();
                Step::Verdict(verdict)
            }
        })
    }

    /// Whether an item is here, without asking for one or reporting anything else.
    pub fn next_if_ready(&mut self) -> bool {
        let is_small = self.receiver.poll_eager()
            && matches!(
                Label::parse(self.receiver.meta(), self.receiver.place().1),
                Ok(Label::Item { .. })
            );
        is_small && matches!(self.step(), Ok(Step::Item))
    }

    /// The frame's message or note: the item if it is small, the context, and the producer's number.
    fn fields(&self) -> (&[u8], &[u8], &[u8]) {
        let Some(current) = &self.current else { return (&[], &[], &[0; NUMBER_LEN]) };
        let message = self.receiver.message();
        let (rest, number) = message.split_at(message.len() - NUMBER_LEN);
        let (small, context) = rest.split_at(rest.len() - current.context_len);
        (current.large.as_deref().unwrap_or(small), context, number)
    }

    /// Takes back the patience of its demand, unless the answer has begun.
    pub fn withdraw(&mut self, wait: Wait) -> Result<()> {
        let is_standing = self.demand == Some(true) && !self.receiver.poll_eager();
        match is_standing.then(|| self.ask(0, false, wait)) {
            // The answer may yet land. A step reports the end, and only then is that final.
            None | Some(Err(Error::Closed | Error::PeerLost)) => Ok(()),
            Some(asked) => asked,
        }
    }

    /// Sees that a patient demand stands, and does not wait for its answer.
    fn look_for_item(&mut self) -> Result<bool> {
        loop {
            if self.demand.is_none() {
                match self.ask(self.prefetch, true, Wait::No) {
                    Err(Error::Full) => return Err(Error::Empty),
                    other => other?,
                }
            }
            match self.step()? {
                Step::Item => return Ok(true),
                Step::Verdict(Verdict::EndOfStream) => return Ok(false),
                Step::Verdict(Verdict::ProducerLost) => return Err(Error::ProducerLost),
                Step::Verdict(Verdict::More) => continue,
                Step::Progress => self.demands.poller().nudge(),
                Step::Waits(_) => self.demands.poller().drive(),
            }
            return Err(Error::Empty);
        }
    }

    fn wait_for_item(&mut self, wait: Wait) -> Result<bool> {
        let mut waiter = Waiter::new(if wait == Wait::No { ANSWER_TIME.into() } else { wait });
        // Once it is, the answer to a demand of this call ends the call.
        let (mut is_late, mut has_asked) = (wait == Wait::No, false);
        loop {
            if self.demand.is_none() {
                self.ask(self.prefetch, !is_late, waiter.rest())?;
                has_asked = true;
            } else if is_late {
                self.withdraw(waiter.rest())?;
            }
            let (paused, stage) = match self.step()? {
                Step::Item => return Ok(true),
                Step::Verdict(Verdict::EndOfStream) => return Ok(false),
                Step::Verdict(Verdict::ProducerLost) => return Err(Error::ProducerLost),
                Step::Verdict(Verdict::More) if is_late && (has_asked || wait != Wait::No) => {
                    return Err(if wait == Wait::No { Error::Empty } else { Error::TimedOut });
                }
                Step::Verdict(Verdict::More) => continue,
                Step::Progress => (waiter.progressed(), Stage::Link),
                Step::Waits(stage) => {
                    let must_arm = waiter.pause(self.demands.poller());
                    (must_arm.and_then(|it| if it { self.receiver.arm() } else { Ok(()) }), stage)
                }
            };
            self.meter.lap(stage);
            match paused {
                Err(Error::TimedOut) if !is_late => {
                    (waiter, is_late) = (Waiter::new(GRACE.into()), true)
                }
                other => other?,
            }
        }
    }
}

impl Source for Consumer {
    fn next(&mut self, wait: Wait) -> Result<bool> {
        if self.current.is_some() {
            return Ok(true);
        }
        self.meter.start();
        let found = match wait {
            Wait::No if self.is_watched => self.look_for_item(),
            wait => self.wait_for_item(wait),
        };
        self.meter.lap(Stage::Own);
        found
    }

    fn item(&self) -> &[u8] {
        self.fields().0
    }

    /// A consumer that panics has not dealt with its item.
    fn release(&mut self) {
        if let Some(current) = self.current.take_if(|_| !std::thread::panicking()) {
            self.dequeued += 1;
            self.redelivered += u64::from(current.is_redelivered);
            self.receiver.release();
        }
    }

    fn take_memory(&mut self) -> Option<Part> {
        self.current.as_mut()?.large.take().map(Part::from)
    }

    fn context(&self) -> &[u8] {
        self.fields().1
    }

    fn producer(&self) -> u64 {
        self.fields().2.try_into().map_or(0, u64::from_le_bytes)
    }

    fn is_redelivered(&self) -> bool {
        self.current.as_ref().is_some_and(|it| it.is_redelivered)
    }
}

impl Pollable for Consumer {
    fn wake_fd(&mut self) -> io::Result<BorrowedFd<'_>> {
        self.is_watched = true;
        Ok(self.demands.poller().descriptor()?)
    }

    fn arm(&mut self) -> io::Result<()> {
        self.demands.poller().clear()?;
        if self.demand.is_none() {
            self.demands.arm();
        }
        Ok(self.receiver.arm()?)
    }
}
