//! Random scripts for one receiver and several senders, and what a linear matcher makes of them.

use fastrand::Rng;

pub const SENDERS: usize = 3;
/// The tag that shows a sender's earlier messages to have arrived. No other filter takes it.
pub const MARKER: u64 = 1 << 40;
const MOST_WAITING: usize = 24;

#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub from: Option<usize>,
    pub tag: Option<u64>,
    pub ignore: u64,
}

#[derive(Clone, Debug)]
pub struct Message {
    /// The number of the step that sends it.
    pub step: usize,
    pub from: usize,
    pub tag: Option<u64>,
    pub data: Option<u64>,
    pub segments: Vec<usize>,
}

impl Message {
    pub fn len(&self) -> usize {
        self.segments.iter().sum()
    }

    pub fn payload(&self) -> Vec<u8> {
        (0..self.len()).map(|at| (self.step * 131 + at * 7 + (at >> 8)) as u8).collect()
    }

    fn seen(&self) -> String {
        describe(self.from, self.tag, self.data, self.len())
    }

    fn received(&self, room: &[usize]) -> String {
        let payload = self.payload();
        with_payload(self.seen(), &payload[..payload.len().min(room.iter().sum())])
    }

    fn matches(&self, wanted: &Wanted) -> bool {
        let masked = |tag: Option<u64>| tag.map(|tag| tag | wanted.ignore);
        masked(self.tag) == masked(wanted.tag) && wanted.from.is_none_or(|from| from == self.from)
    }
}

pub fn describe(from: usize, tag: Option<u64>, data: Option<u64>, len: usize) -> String {
    let hex = |word: Option<u64>| word.map_or("-".into(), |word| format!("{word:x}"));
    format!("from {from} tag {} data {} len {len}", hex(tag), hex(data))
}

pub fn with_payload(description: String, stored: &[u8]) -> String {
    let hash =
        stored.iter().fold(0u64, |hash, &it| hash.wrapping_mul(1099511628211) ^ u64::from(it));
    format!("{description} stored {} hash {hash:x}", stored.len())
}

#[derive(Clone, Debug)]
pub enum Step {
    Send(Message),
    /// Waits until all that this sender has sent has arrived.
    Sync(usize),
    /// With the lengths of the segments.
    Post(Wanted, Vec<usize>),
    /// A receive whose message has arrived.
    Receive(Wanted, Vec<usize>),
    Peek(Wanted),
    Claim(Wanted),
    Discard(Wanted),
    /// These name the step that made the claim, or that posted the receive.
    ReceiveClaimed(usize, Vec<usize>),
    DiscardClaimed(usize),
    Cancel(usize),
}

pub struct Script {
    pub steps: Vec<Step>,
    /// One for each step; empty if it has nothing to tell.
    pub outcomes: Vec<String>,
    /// Whether to keep to what libfabric does right and promises: no truncation, no peek at untagged
    /// messages, no order among senders, and nothing that [crashes](Self::crashes_libfabric) it.
    is_portable: bool,
    dice: Rng,
    posted: Vec<(usize, Wanted, Vec<usize>)>,
    unexpected: Vec<Message>,
    claimed: Vec<(usize, Message)>,
}

const LONGEST: usize = 150_000;

impl Script {
    pub fn new(seed: u64, rounds: usize, is_portable: bool) -> Self {
        let mut script = Self {
            steps: Vec::new(),
            outcomes: Vec::new(),
            is_portable,
            dice: Rng::with_seed(seed),
            posted: Vec::new(),
            unexpected: Vec::new(),
            claimed: Vec::new(),
        };
        (0..rounds).for_each(|_| script.add_something());
        while let Some(posted) = script.posted.first() {
            script.cancel(posted.0);
        }
        while !script.claimed.is_empty() {
            script.end_claim();
        }
        while let Some(&Message { from, tag, .. }) = script.unexpected.last() {
            script.post(Wanted { from: Some(from), tag, ignore: 0 });
        }
        script
    }

    /// Panics at the first step whose outcome differs.
    #[track_caller]
    pub fn check(&self, outcomes: &[String], run: &str) {
        assert_eq!(outcomes.len(), self.outcomes.len(), "{run}");
        for (at, (found, expected)) in outcomes.iter().zip(&self.outcomes).enumerate() {
            assert_eq!(found, expected, "{run}, step {at}: {:x?}", self.steps[at]);
        }
    }

    fn push(&mut self, step: Step, outcome: String) {
        self.steps.push(step);
        self.outcomes.push(outcome);
    }

    fn add_something(&mut self) {
        // It swings, so that each queue is long at times.
        let sends = if self.steps.len() % 160 < 80 { 8 } else { 2 };
        match self.dice.u8(..20) {
            it if it < sends && self.unexpected.len() + self.claimed.len() < MOST_WAITING => {
                let from = self.dice.usize(..SENDERS);
                for _ in 0..self.dice.u8(1..4) {
                    let tag = self.tag();
                    self.send(from, tag);
                }
                self.push(Step::Sync(from), String::new());
            }
            ..13 if self.posted.len() < MOST_WAITING => {
                let wanted = self.wanted();
                self.post(wanted)
            }
            13..17 => self.look(),
            17 | 18 if !self.claimed.is_empty() => self.end_claim(),
            _ => {
                let posts =
                    (0..self.steps.len()).filter(|&at| matches!(self.steps[at], Step::Post(..)));
                let recent: Vec<_> = posts.rev().take(8).collect();
                let waiting = self.posted.iter().map(|it| it.0).collect();
                let choices = if self.dice.bool() { recent } else { waiting };
                self.dice.choice(choices).into_iter().for_each(|at| self.cancel(at));
            }
        }
    }

    /// Few values, at both ends of the word.
    fn bits(&mut self) -> u64 {
        self.dice.u64(..8).rotate_right(1)
    }

    fn tag(&mut self) -> Option<u64> {
        (self.dice.u8(..5) > 0).then(|| self.bits())
    }

    fn wanted(&mut self) -> Wanted {
        let ignore = [0, 0, self.bits(), !MARKER][self.dice.usize(..4)];
        let from = self.dice.bool().then(|| self.dice.usize(..SENDERS));
        let mut wanted = Wanted { from, tag: self.tag(), ignore };
        let senders = self.unexpected.iter().filter(|it| it.matches(&wanted)).map(|it| it.from);
        let senders: Vec<_> = senders.collect();
        if self.is_portable && senders.iter().any(|&from| from != senders[0]) {
            wanted.from = self.dice.choice(senders);
        }
        wanted
    }

    fn len(&mut self) -> usize {
        let most = [0, 64, 64, 600, 600, 600, 6000, 6000, 30_000, LONGEST][self.dice.usize(..10)];
        self.dice.usize(..=most)
    }

    /// Uneven and empty ones.
    fn segments(&mut self, len: usize) -> Vec<usize> {
        let count = if self.dice.bool() { 1 } else { self.dice.usize(1..=4) };
        let mut cut = || [0, len, self.dice.usize(..=len)][self.dice.usize(..4).min(2)];
        let mut cuts: Vec<_> = (1..count).map(|_| cut()).chain([0, len]).collect();
        cuts.sort();
        cuts.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    fn room(&mut self) -> Vec<usize> {
        let len = if self.is_portable || self.dice.u8(..4) > 0 { LONGEST } else { self.len() };
        self.segments(len)
    }

    fn send(&mut self, from: usize, tag: Option<u64>) {
        let (len, data) = (self.len(), self.dice.bool().then(|| self.dice.u64(1..)));
        let (step, segments) = (self.steps.len(), self.segments(len));
        let message = Message { step, from, tag, data, segments };
        self.push(Step::Send(message.clone()), String::new());
        match self.posted.iter().position(|posted| message.matches(&posted.1)) {
            Some(at) => {
                let (step, _, room) = self.posted.remove(at);
                self.outcomes[step] = message.received(&room);
            }
            None => self.unexpected.push(message),
        }
    }

    fn post(&mut self, wanted: Wanted) {
        let room = self.room();
        let Some(at) = self.unexpected.iter().position(|it| it.matches(&wanted)) else {
            if self.is_portable && self.crashes_libfabric(&wanted) {
                return;
            }
            self.posted.push((self.steps.len(), wanted, room.clone()));
            return self.push(Step::Post(wanted, room), String::new());
        };
        let outcome = self.unexpected.remove(at).received(&room);
        let kind = if self.dice.bool() { Step::Post } else { Step::Receive };
        self.push(kind(wanted, room), outcome);
    }

    /// Whether this receive must not wait beside the others. Version 2.6.0 corrupts its queues when
    /// receives with a sender and without wait in the same one.
    fn crashes_libfabric(&self, wanted: &Wanted) -> bool {
        let mut rivals = self.posted.iter().filter(|it| it.1.tag.is_some() == wanted.tag.is_some());
        rivals.any(|it| it.1.from.is_some() != wanted.from.is_some())
    }

    fn look(&mut self) {
        let wanted = self.wanted();
        if self.is_portable && wanted.tag.is_none() {
            return;
        }
        let found = self.unexpected.iter().position(|it| it.matches(&wanted));
        let outcome = found.map_or("miss".into(), |at| self.unexpected[at].seen());
        let step = [Step::Peek, Step::Claim, Step::Discard][self.dice.usize(..3)](wanted);
        match (&step, found) {
            (Step::Claim(_), Some(at)) => {
                self.claimed.push((self.steps.len(), self.unexpected.remove(at)))
            }
            (Step::Discard(_), Some(at)) => drop(self.unexpected.remove(at)),
            _ => {}
        }
        self.push(step, outcome);
    }

    fn end_claim(&mut self) {
        let (step, message) = self.claimed.swap_remove(self.dice.usize(..self.claimed.len()));
        if self.dice.u8(..3) == 0 {
            return self.push(Step::DiscardClaimed(step), String::new());
        }
        let room = self.room();
        let outcome = message.received(&room);
        self.push(Step::ReceiveClaimed(step, room), outcome);
    }

    fn cancel(&mut self, step: usize) {
        if let Some(at) = self.posted.iter().position(|posted| posted.0 == step) {
            // libfabric 2.6.0 crashes if such a receive is cancelled, so it gets a message instead.
            if let (Wanted { from: Some(from), tag: None, .. }, true) =
                (self.posted[at].1, self.is_portable)
            {
                self.send(from, None);
                return self.push(Step::Sync(from), String::new());
            }
            self.posted.remove(at);
            self.outcomes[step] = "cancelled".into();
        }
        self.push(Step::Cancel(step), String::new());
    }
}
