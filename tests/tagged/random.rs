//! Runs random scripts on endpoints.

use std::assert_matches;
use std::collections::HashMap;

use fastrand::Rng;
use wharfage::Wait;
use wharfage::tagged::*;
use wharfage::urma::Device;

use crate::rig::*;
use crate::script::*;
use crate::support::{Awkward, Ledger, PATIENCE, eventually, on_each_transport};

struct Run {
    receiver: Endpoint,
    /// Each with the receiver in its table.
    senders: Vec<(Endpoint, Peer)>,
    /// The senders in the receiver's table.
    sources: Vec<Peer>,
    /// Chooses among the calls that do the same.
    dice: Rng,
    tickets: HashMap<usize, Ticket>,
    claims: HashMap<usize, Claim>,
    /// How many completions are to come.
    open: usize,
    outcomes: Vec<String>,
}

/// The outcome of each step.
pub fn run(script: &Script, device: &Device, seed: u64) -> Vec<String> {
    let options = EndpointOptions::default().capacity(4096 << (seed % 3 * 3));
    let mut receiver = endpoint_with(device, &options);
    let (mut senders, mut sources) = (Vec::new(), Vec::new());
    for _ in 0..SENDERS {
        let mut sender = endpoint_with(device, &options);
        sources.push(introduce(&mut receiver, &sender));
        let peer = introduce(&mut sender, &receiver);
        senders.push((sender, peer));
    }
    let (dice, outcomes) = (Rng::with_seed(seed), vec![String::new(); script.steps.len()]);
    let (tickets, claims) = Default::default();
    let mut run = Run { receiver, senders, sources, dice, tickets, claims, open: 0, outcomes };
    script.steps.iter().enumerate().for_each(|(at, step)| run.take(at, step));
    run.until("all have completed", |run| run.open == 0);
    assert_matches!(run.receiver.peek(Filter::any_tag(), Wait::No), Err(Error::Empty));
    assert_matches!(run.receiver.peek(Filter::untagged(), Wait::No), Err(Error::Empty));
    run.senders.into_iter().for_each(|(sender, _)| sender.close_timeout(PATIENCE).unwrap());
    run.outcomes
}

/// Whether it went through, or had to wait.
fn done<T>(result: Result<T>) -> bool {
    match result {
        Err(Error::Full | Error::Empty) => false,
        result => result.map(|_| true).unwrap(),
    }
}

fn cut<'a>(mut bytes: &'a [u8], lens: &[usize]) -> Vec<&'a [u8]> {
    lens.iter().map(|&len| bytes.split_off(..len).unwrap()).collect()
}

fn parts(endpoint: &Endpoint, segments: &[&[u8]], dice: &mut Rng) -> Vec<Part> {
    let part = |bytes: &&[u8]| match dice.u8(..3) {
        0 => shared(endpoint, bytes).into(),
        _ => bytes.to_vec().into(),
    };
    segments.iter().map(part).collect()
}

impl Run {
    fn until(&mut self, what: &str, mut condition: impl FnMut(&mut Self) -> bool) {
        eventually(what, || {
            condition(self) || {
                self.collect();
                condition(self)
            }
        });
    }

    fn collect(&mut self) {
        for (sender, _) in &mut self.senders {
            while let Some(completion) = sender.poll() {
                completion.into_result().unwrap();
                self.open -= 1;
            }
        }
        while let Some(completion) = self.receiver.poll() {
            self.open -= 1;
            self.outcomes[completion.id as usize] = match completion.envelope {
                Some(envelope) => self.received(&envelope, &stored(&completion), completion.result),
                None if matches!(completion.result, Err(Error::Cancelled)) => "cancelled".into(),
                None => panic!("{completion:?}"),
            };
        }
    }

    fn seen(&self, envelope: &Envelope) -> String {
        let from = self.sources.iter().position(|&peer| peer == envelope.peer).unwrap();
        describe(from, envelope.tag, envelope.data, envelope.len)
    }

    fn looked(&self, result: Result<Envelope>) -> String {
        match result {
            Err(Error::Empty) => "miss".into(),
            result => self.seen(&result.unwrap()),
        }
    }

    fn received(&self, envelope: &Envelope, bytes: &[u8], result: Result<()>) -> String {
        match result {
            Err(Error::Truncated { stored, lost }) if lost > 0 => {
                assert_eq!((stored, stored + lost), (bytes.len(), envelope.len))
            }
            result => result.map(|()| assert_eq!(bytes.len(), envelope.len)).unwrap(),
        }
        with_payload(self.seen(envelope), bytes)
    }

    /// The outcome of a call that was to fill `buffer` with the message that has `envelope`.
    fn filled(&self, envelope: Envelope, buffer: &[u8], result: Result<Envelope>) -> String {
        let bytes = &buffer[..buffer.len().min(envelope.len)];
        self.received(&envelope, bytes, result.map(|found| assert_eq!(found, envelope)))
    }

    fn filter(&self, wanted: &Wanted) -> Filter {
        let filter = wanted.tag.map_or(Filter::untagged(), Filter::tag).ignore(wanted.ignore);
        wanted.from.map_or(filter, |from| filter.from(self.sources[from]))
    }

    fn buffers(&mut self, room: &[usize]) -> Vec<Part> {
        self.open += 1;
        parts(&self.receiver, &cut(&vec![0; room.iter().sum()], room), &mut self.dice)
    }

    fn send(&mut self, message: &Message) {
        let (payload, from) = (message.payload(), message.from);
        let (segments, (sender, peer)) =
            (cut(&payload, &message.segments), &mut self.senders[from]);
        let to = message.tag.map_or((*peer).into(), |tag| peer.tag(tag));
        let to = message.data.map_or(to, |data| to.data(data));
        let style = self.dice.u8(..6);
        if style < 3 {
            let report = if style == 0 { Report::always(0).when_matched() } else { 0.into() };
            let buffers = parts(sender, &segments, &mut self.dice);
            sender.post_send(to, buffers, report).unwrap();
            self.open += 1;
            return;
        }
        self.until("a message is sent", |run| {
            let sender = &mut run.senders[from].0;
            done(match style {
                3 => sender.send(to, &payload, Wait::No),
                4 => sender.batch().send(to, &payload, Wait::No),
                _ => sender.send_vectored(to, &segments, Wait::No),
            })
        });
    }

    fn take(&mut self, at: usize, step: &Step) {
        match step {
            Step::Send(message) => self.send(message),
            &Step::Sync(from) => {
                let to = self.senders[from].1.tag(MARKER);
                self.until("a marker is sent", |it| {
                    done(it.senders[from].0.send(to, &[], Wait::No))
                });
                self.receiver.recv(MARKER, &mut [], PATIENCE).unwrap();
            }
            Step::Post(wanted, room) => {
                let (filter, buffers) = (self.filter(wanted), self.buffers(room));
                let ticket = self.receiver.post_recv(filter, buffers, at as u64).unwrap();
                self.tickets.insert(at, ticket);
            }
            Step::Receive(wanted, room) => {
                let filter = self.filter(wanted);
                let envelope = self.receiver.peek(filter, Wait::No).unwrap();
                let mut buffers: Vec<_> = room.iter().map(|&len| vec![0; len]).collect();
                let mut segments: Vec<_> = buffers.iter_mut().map(|it| &mut it[..]).collect();
                let result = self.receiver.recv_vectored(filter, &mut segments, PATIENCE);
                self.outcomes[at] = self.filled(envelope, &buffers.concat(), result);
            }
            Step::Peek(wanted) => {
                let result = self.receiver.peek(self.filter(wanted), Wait::No);
                self.outcomes[at] = self.looked(result);
            }
            Step::Discard(wanted) => {
                let result = self.receiver.discard(self.filter(wanted), Wait::No);
                self.outcomes[at] = self.looked(result);
            }
            Step::Claim(wanted) => {
                let result = self.receiver.claim(self.filter(wanted), Wait::No);
                let result = result.map(|it| *self.claims.entry(at).or_insert(it).envelope());
                self.outcomes[at] = self.looked(result);
            }
            Step::ReceiveClaimed(step, room) => {
                let claim = self.claims.remove(step).expect("the claim has found its message");
                if self.dice.bool() {
                    let buffers = self.buffers(room);
                    self.receiver.post_claimed(claim, buffers, at as u64);
                } else {
                    let (envelope, mut buffer) = (*claim.envelope(), vec![0; room.iter().sum()]);
                    let result = self.receiver.recv_claimed(claim, &mut buffer);
                    self.outcomes[at] = self.filled(envelope, &buffer, result);
                }
            }
            Step::DiscardClaimed(step) => self.claims.remove(step).unwrap().discard(),
            Step::Cancel(step) => _ = self.receiver.cancel(self.tickets[step]),
        }
    }
}

fn agrees(device: &Device, seed: u64, rounds: usize) {
    let script = Script::new(seed, rounds, false);
    script.check(&run(&script, device, seed), &format!("seed {seed}"));
}

#[test]
fn endpoints_agree_with_a_linear_matcher() {
    on_each_transport(|transport| {
        let first = 10 * transport as u64;
        (first..first + 3).for_each(|seed| agrees(&Device::preferred().unwrap(), seed, 500));
    });
}

#[test]
fn they_agree_on_awkward_devices() {
    on_each_transport(|transport| {
        let seed = 100 + transport as u64;
        let ledger = Ledger::over(&Awkward::new(seed).device);
        agrees(&ledger.device, seed, 200);
        ledger.assert_clean();
    });
}

#[test]
fn they_agree_while_requests_fail() {
    let awkward = Awkward::new(7);
    awkward.fail_one_in(150);
    agrees(&awkward.device, 200, 200);
    assert!(awkward.failures() > 0);
}
