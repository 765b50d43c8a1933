//! Seeded scripts of every call, on every kind of end, agree with a plain queue in memory.

use std::assert_matches;
use std::collections::{HashMap, VecDeque};

use fastrand::Rng;
use wharfage::queue::{Error, Item, Outgoing};
use wharfage::urma::{Context, Device};
use wharfage::{Part, QueChan, SharedBuffer, Wait};

use crate::support::*;
use crate::traffic::*;

#[derive(Clone, Debug, PartialEq)]
struct Entry {
    payload: Vec<u8>,
    context: Vec<u8>,
    is_redelivered: bool,
}

/// End 0 is the owner. Ends 0 to 2 produce, and all consume.
struct Script<'a> {
    device: &'a Device,
    context: Context,
    ends: Vec<QueChan>,
    /// By the number of the producer, which is that of its end.
    model: HashMap<u64, VecDeque<Entry>>,
    dice: Rng,
}

impl<'a> Script<'a> {
    fn run(device: &'a Device, seed: u64, steps: usize) {
        let context = device.open().unwrap();
        let mut owner = listen(&context, 3);
        let address = owner.address().to_owned();
        owner.enqueue(b"").unwrap();
        drop(owner.dequeue().unwrap());
        let second = QueChan::attach(&context, &address, PATIENCE).unwrap();
        let ends = vec![owner, second, attach(device, &address), consumer(device, &address, 1)];
        let mut script =
            Self { device, context, ends, model: HashMap::new(), dice: Rng::with_seed(seed) };
        for step in 0..steps {
            // By turns the queue fills and empties.
            let fills = script.dice.u32(0..4) < if step / 40 % 2 == 0 { 3 } else { 1 };
            promptly(|| if fills { script.enqueue() } else { script.dequeue() });
        }
        script.ends[..3].iter_mut().for_each(|end| end.finish(PATIENCE).unwrap());
        while script.queued() > 0 {
            promptly(|| script.dequeue());
        }
        script.ends.iter_mut().for_each(|end| assert_matches!(take(end), Ok(None)));
    }

    fn queued(&self) -> usize {
        self.model.values().map(VecDeque::len).sum()
    }

    fn enqueue(&mut self) {
        let (dice, index) = (&mut self.dice.fork(), self.dice.usize(0..3));
        let len = dice
            .choice([0, 40, 40, CAPACITY / 4 + 20, LARGE])
            .map_or(0, |most| dice.usize(0..=most));
        let context_len = dice.choice([0, 0, 5, 256]).unwrap();
        let (payload, context) = (pattern(dice.u64(..), len), pattern(dice.u64(..), context_len));
        let ((front, back), end) = (payload.split_at(dice.usize(0..=len)), &mut self.ends[index]);
        let sent = match dice.u32(0..4) {
            0 => match end.enqueue_vectored(&[front, &[], back], &context, MOMENT / 10) {
                Err(Error::Unconfirmed(cause)) if matches!(*cause, Error::TimedOut) => Ok(()),
                other => other,
            },
            1 => {
                let mut shared = SharedBuffer::new(&self.context, back.len()).unwrap();
                shared.copy_from_slice(back);
                let item = Outgoing::new(vec![Part::Vec(front.into()), Part::Shared(shared)]);
                end.submit(item.context(&*context).tag(7), Wait::No).map_err(Error::from).map(
                    |()| {
                        let receipt = end.receipt(PATIENCE).unwrap().unwrap();
                        receipt.result.unwrap();
                        assert!(
                            (receipt.tag, &*receipt.parts[0], &*receipt.parts[1])
                                == (7, front, back)
                        );
                    },
                )
            }
            _ => end.push_vectored(&[front, back], &context, Wait::No),
        };
        match sent {
            Err(Error::Full | Error::TimedOut) => {}
            other => {
                other.unwrap();
                let entry = Entry { payload, context, is_redelivered: false };
                self.model.entry(index as u64).or_default().push_back(entry);
            }
        }
    }

    /// The item is the oldest of its producer's.
    fn check(model: &mut HashMap<u64, VecDeque<Entry>>, item: &Item<'_>) -> Entry {
        let expected = model.get_mut(&item.producer()).unwrap().pop_front().expect("it came twice");
        let (payload, context) = (item.to_vec(), item.context().to_vec());
        assert!(Entry { payload, context, is_redelivered: item.is_redelivered() } == expected);
        expected
    }

    fn dequeue(&mut self) {
        let (index, is_empty) = (self.dice.usize(0..4), self.queued() == 0);
        let end = &mut self.ends[index];
        if is_empty {
            let wait = if self.dice.bool() { Wait::No } else { Wait::For(MOMENT / 30) };
            // An owner that is slow to answer would leave this consumer the next item.
            assert_matches!(end.dequeue_timeout(wait), Err(Error::Empty | Error::TimedOut));
            return eventually("the owner answers", || {
                matches!(end.try_dequeue(), Err(Error::Empty))
            });
        }
        let peeked = self.dice.bool().then(|| end.peek(PATIENCE).unwrap().unwrap());
        if let Some(len @ 1..) = peeked {
            let short = end.dequeue_into(&mut [&mut vec![0; len - 1]], None, PATIENCE);
            assert_matches!(short, Err(Error::ShortBuffer(needed)) if needed == len);
        }
        let item = end.dequeue_timeout(PATIENCE).unwrap().unwrap();
        assert!(peeked.is_none_or(|len| len == item.len()));
        let entry = Self::check(&mut self.model, &item);
        if index == 3 && self.dice.u32(0..8) == 0 {
            let producer = item.producer();
            std::mem::forget(item);
            self.model
                .get_mut(&producer)
                .unwrap()
                .push_front(Entry { is_redelivered: true, ..entry });
            self.replace_consumer();
        }
    }

    fn replace_consumer(&mut self) {
        self.ends[..3].iter_mut().for_each(|end| end.flush(PATIENCE).unwrap());
        self.ends[3] = consumer(self.device, self.ends[0].address(), 1);
        let queued = self.queued();
        eventually("the item is back", || self.ends[0].depth().unwrap().items == queued);
    }
}

#[test]
fn on_each_transport_as_it_is() {
    on_each_transport(|_| (0..2).for_each(|seed| Script::run(&device(), seed, 400)));
}

#[test]
fn among_error_completions_over_shared_memory() {
    with_errors(8, |device, seed| Script::run(device, seed, 120));
}

#[test]
fn among_error_completions_over_tcp() {
    Transport::Tcp.run(|| with_errors(12, |device, seed| Script::run(device, seed + 4, 80)));
}

#[test]
fn on_a_device_limited_to_4_kib() {
    let is_4_kib =
        |it: &Awkward| it.device.limits().is_ok_and(|it| it.max_send.min(it.max_write) == 4096);
    let awkward = (0..).map(Awkward::new).find(is_4_kib).unwrap();
    awkward.fail_one_in(50);
    Script::run(&awkward.device, 9, 300);
}
