//! [`Pollable`] under plain `epoll`. Nothing here polls before it sleeps, so every message races with
//! an arming.

use std::assert_matches;
use std::io::{self, ErrorKind::WouldBlock, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::thread::scope;
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use wharfage::queue::{Error, Outgoing};
use wharfage::ring::{Collector, Reader, RingOptions, Writer};
use wharfage::tagged::{Endpoint, EndpointOptions};
use wharfage::urma::{
    Buffers, Device, Jetty, JettyDescriptor, Jfce, QueueOptions, RemoteJetty, Request, Status,
};
use wharfage::{Pollable, QueChan, Wait};

use crate::support::*;
use crate::traffic::*;
use crate::{message, number_of, on_memory_and_tcp};

const COUNT: u64 = 300;

pub struct Watched<T> {
    pub handle: T,
    epoll: OwnedFd,
}

impl<T: Pollable> Watched<T> {
    pub fn new(mut handle: T, trigger: EventFlags) -> Self {
        let (epoll, flags) =
            (epoll::create(CreateFlags::CLOEXEC).unwrap(), EventFlags::IN | trigger);
        epoll::add(&epoll, handle.wake_fd().unwrap(), EventData::new_u64(0), flags).unwrap();
        Self { handle, epoll }
    }

    pub fn wakes_within(&self, time: Duration) -> bool {
        let (mut events, time) = ([MaybeUninit::uninit()], time.try_into().unwrap());
        let wait = || epoll::wait(&self.epoll, &mut events, Some(&time)).map(|it| it.0.len());
        rustix::io::retry_on_intr(wait).unwrap() == 1
    }

    /// Repeats `call` by the contract, until it no longer comes up short.
    #[track_caller]
    pub fn until<R>(&mut self, mut call: impl FnMut(&mut T) -> Option<R>) -> R {
        loop {
            if let Some(result) = call(&mut self.handle) {
                return result;
            }
            self.handle.arm().unwrap();
            if let Some(result) = call(&mut self.handle) {
                return result;
            }
            assert!(self.wakes_within(PATIENCE), "a wake-up was lost");
        }
    }

    /// While `call` comes up short and nothing happens, the descriptor must fall quiet.
    #[track_caller]
    pub fn fall_asleep<R>(&mut self, mut call: impl FnMut(&mut T) -> Option<R>) {
        eventually("the descriptor is quiet", || {
            assert!(call(&mut self.handle).is_none());
            self.handle.arm().unwrap();
            assert!(call(&mut self.handle).is_none());
            !self.wakes_within(MOMENT / 6)
        });
    }
}

pub const LEVEL: EventFlags = EventFlags::empty();

/// On shared memory and TCP, and on awkward devices, of which some fail requests.
fn in_every_setting(test: impl Fn(&Device, EventFlags)) {
    on_memory_and_tcp(|| {
        test(&device(), LEVEL);
        test(&device(), EventFlags::ET);
        if Transport::current() == Transport::SharedMemory {
            for (seed, odds, trigger) in [(0, u32::MAX, LEVEL), (1, 50, EventFlags::ET)] {
                let awkward = Awkward::new(seed);
                awkward.fail_one_in(odds);
                test(&awkward.device, trigger);
            }
        }
    });
}

#[track_caller]
fn unless_short<T>(result: Result<T, Error>) -> Option<T> {
    (!matches!(result, Err(Error::Empty | Error::Full | Error::TimedOut))).then(|| result.unwrap())
}

#[track_caller]
fn unless_blocked<T>(result: io::Result<T>) -> Option<T> {
    (!result.as_ref().is_err_and(|error| error.kind() == WouldBlock)).then(|| result.unwrap())
}

fn try_take(queue: &mut QueChan) -> Option<Option<u64>> {
    unless_short(queue.try_dequeue()).map(|item| item.map(|it| number_of(&it, LARGE)))
}

fn take_all(queue: QueChan, trigger: EventFlags) -> Vec<u64> {
    let mut queue = Watched::new(queue, trigger);
    std::iter::from_fn(|| queue.until(try_take)).collect()
}

fn produce_all(producer: QueChan, trigger: EventFlags) {
    let mut producer = Watched::new(producer, trigger);
    for number in 0..COUNT {
        let item = message(number, LARGE);
        if number % 7 == 0 {
            let submit = |it: &mut QueChan| it.submit(Outgoing::new(item.clone()), Wait::No);
            producer.until(|it| unless_short(submit(it).map_err(Error::from)));
            producer.until(|it| unless_short(it.receipt(Wait::No))).unwrap().result.unwrap();
        } else {
            producer.until(|it| unless_short(it.try_push(&item)));
        }
    }
    producer.until(|it| unless_short(it.finish(Wait::No)));
}

#[test]
fn a_queue_wakes_for_items_room_receipts_and_its_end() {
    in_every_setting(|device, trigger| {
        let (owner, producer) = queue(device);
        let mut owner = Watched::new(owner, trigger);
        owner.fall_asleep(try_take);
        scope(|scope| {
            scope.spawn(|| produce_all(producer, trigger));
            assert!(std::iter::from_fn(|| owner.until(try_take)).eq(0..COUNT));
        });
    });
}

#[test]
fn an_owner_and_attached_consumers_share_the_items() {
    in_every_setting(|device, trigger| {
        let (owner, producer) = queue(device);
        let consumers = [1, 8].map(|prefetch| consumer(device, owner.address(), prefetch));
        let mut owner = Watched::new(owner, trigger);
        owner.fall_asleep(try_take);
        let mut all = scope(|scope| {
            scope.spawn(|| produce_all(producer, trigger));
            let others = consumers.map(|it| scope.spawn(move || take_all(it, trigger)));
            let own = std::iter::from_fn(|| owner.until(try_take)).collect();
            let [first, second] = others.map(|it| it.join().unwrap());
            [own, first, second].concat()
        });
        all.sort();
        assert!(all.into_iter().eq(0..COUNT));
    });
}

#[test]
fn an_owner_wakes_whether_or_not_a_consumer_is_attached() {
    on_memory_and_tcp(|| {
        let (owner, mut producer) = queue(&device());
        let (address, mut owner) = (owner.address().to_owned(), Watched::new(owner, LEVEL));
        for number in 0..4 {
            let _attached = (number % 2 == 1).then(|| consumer(&device(), &address, 1));
            owner.fall_asleep(try_take);
            put(&mut producer, &message(number, LARGE));
            assert!(owner.wakes_within(PATIENCE));
            assert_eq!(owner.until(try_take), Some(number));
        }
    });
}

/// Every item here has its room reported, and now and then a report has a completion.
#[test]
fn a_receiver_sleeps_after_any_amount_of_traffic() {
    let (owner, mut producer) = queue(&device());
    let mut owner = Watched::new(owner, LEVEL);
    for _ in 0..14 {
        for _ in 0..5 {
            put(&mut producer, &[7; CAPACITY / 4]);
            assert_eq!(take(&mut owner.handle).unwrap().unwrap().len(), CAPACITY / 4);
        }
        owner.fall_asleep(try_take);
    }
}

#[test]
fn an_owner_that_has_stopped_looking_keeps_no_consumer_waiting() {
    let (owner, mut producer) = queue(&device());
    let mut consumer = consumer(&device(), owner.address(), 1);
    let mut owner = Watched::new(owner, LEVEL);
    owner.fall_asleep(try_take);
    put(&mut producer, &pattern(1, 10));
    expect(&mut consumer, 1, 10);
}

#[test]
fn an_owner_that_waits_for_room_is_not_woken_by_its_own_items() {
    let owner = listen(&device().open().unwrap(), 1);
    let mut consumer = consumer(&device(), owner.address(), 1);
    let mut owner = Watched::new(owner, LEVEL);
    let push = |it: &mut QueChan| unless_short(it.try_push(&[7; 1000]));
    (0..4).for_each(|_| put(&mut owner.handle, &[7; 1000]));
    owner.fall_asleep(push);
    assert_eq!(take(&mut consumer).unwrap().unwrap(), [7; 1000]);
    assert!(owner.wakes_within(PATIENCE));
    owner.until(push);
}

#[test]
fn a_watched_consumer_does_not_wait_for_a_stopped_owner() {
    let mut peer = owner_process(|_owner, line| drop(line.recv()));
    let address = peer.line.receive_text();
    let mut consumer = Watched::new(consumer(&device(), &address, 1), LEVEL);
    peer.stop();
    assert_matches!(consumer.handle.try_dequeue(), Err(Error::Empty));
    consumer.fall_asleep(try_take);
    peer.kill();
    assert!(consumer.wakes_within(PATIENCE));
    let ended = |it: &mut QueChan| it.try_dequeue().err().filter(|it| !matches!(it, Error::Empty));
    assert_matches!(consumer.until(ended), Error::PeerLost);
}

fn ring_options() -> RingOptions {
    RingOptions::default().capacity(CAPACITY + 3)
}

fn write_all(device: &Device, address: &str, bytes: &[u8], trigger: EventFlags) {
    let mut writer = Writer::attach(&device.open().unwrap(), address, PATIENCE).unwrap();
    writer.set_wait(Wait::No);
    let mut writer = Watched::new(writer, trigger);
    for (index, record) in bytes.chunks(777).enumerate() {
        assert_eq!(writer.until(|it| unless_blocked(it.write(record))), record.len());
        if index % 9 == 0 {
            writer.until(|it| unless_blocked(it.flush()));
        }
    }
    writer.until(|it| unless_short(it.finish(Wait::No)));
    assert_eq!(writer.handle.write(b"late").unwrap_err().kind(), io::ErrorKind::InvalidInput);
}

#[test]
fn a_ring_wakes_for_bytes_room_and_its_end() {
    in_every_setting(|device, trigger| {
        let context = device.open().unwrap();
        let mut reader = Reader::listen_with(&context, &unique_name(), &ring_options()).unwrap();
        reader.set_wait(Wait::No);
        let (address, sent, mut got) =
            (reader.address().to_owned(), pattern(1, 200_000), Vec::new());
        let mut reader = Watched::new(reader, trigger);
        reader.fall_asleep(|it| unless_blocked(it.read(&mut [0])));
        scope(|scope| {
            scope.spawn(|| write_all(device, &address, &sent, trigger));
            reader.until(|it| unless_blocked(it.read_to_end(&mut got)));
        });
        assert!(got == sent);
    });
}

#[test]
fn a_collector_wakes_for_each_of_its_writers() {
    in_every_setting(|device, trigger| {
        let context = device.open().unwrap();
        let collector = Collector::listen_with(&context, &unique_name(), &ring_options()).unwrap();
        let (address, sent) = (collector.address().to_owned(), pattern(1, 30_000));
        let (mut collector, mut got) =
            (Watched::new(collector, trigger), [const { Vec::new() }; 3]);
        scope(|scope| {
            (0..3).for_each(|_| _ = scope.spawn(|| write_all(device, &address, &sent, trigger)));
            let mut ended = 0;
            while ended < 3 {
                ended += collector.until(|it| {
                    let read = |ring: &mut Reader| {
                        assert!(ring.wake_fd().is_err());
                        unless_blocked(ring.read_to_end(&mut got[ring.id().0 as usize]))
                    };
                    Some(unless_short(it.ready(Wait::No))?.filter_map(read).count())
                });
            }
        });
        assert!(got.iter().all(|it| *it == sent));
    });
}

/// The arming forgets the bytes' wake-up, and `read_to_end` hides that it has got further.
#[test]
fn bytes_that_come_just_before_the_arming_do_not_use_it_up() {
    let context = device().open().unwrap();
    let mut reader = Reader::listen(&context, &unique_name()).unwrap();
    reader.set_wait(Wait::No);
    let mut writer = Writer::attach(&context, reader.address(), PATIENCE).unwrap();
    let (mut reader, mut got) = (Watched::new(reader, LEVEL), Vec::new());
    reader.fall_asleep(|it| unless_blocked(it.read(&mut [0])));
    writer.write_all(b"first").unwrap();
    assert!(reader.wakes_within(PATIENCE));
    reader.handle.arm().unwrap();
    assert!(unless_blocked(reader.handle.read_to_end(&mut got)).is_none());
    assert_eq!(got, b"first");
    writer.write_all(b"second").unwrap();
    assert!(reader.wakes_within(PATIENCE));
}

/// The arming forgets the news of the writer, and does not know its ring.
#[test]
fn a_writer_that_connects_just_before_the_arming_is_not_slept_through() {
    fn check<T: Pollable>(handle: T, address: &str, finds_nothing: impl Fn(&mut T) -> bool) {
        let mut watched = Watched::new(handle, LEVEL);
        assert!(finds_nothing(&mut watched.handle));
        let mut writer = Writer::attach(&device().open().unwrap(), address, PATIENCE).unwrap();
        assert!(watched.wakes_within(PATIENCE));
        watched.handle.arm().unwrap();
        assert!(finds_nothing(&mut watched.handle));
        writer.write_all(b"first").unwrap();
        assert!(watched.wakes_within(PATIENCE));
    }
    let (context, names) = (device().open().unwrap(), [unique_name(), unique_name()]);
    let reader = Reader::listen(&context, &names[0]).unwrap();
    check(reader, &names[0], |it| it.fill(Wait::No).is_err());
    let collector = Collector::listen(&context, &names[1]).unwrap();
    check(collector, &names[1], |it| it.ready(Wait::No).is_err());
}

#[test]
fn an_endpoint_wakes_for_messages_room_and_connections() {
    in_every_setting(|device, trigger| {
        let options = EndpointOptions::default().capacity(16 << 10);
        let [mut sender, mut receiver] = [(); 2].map(|()| {
            let endpoint = Endpoint::listen_with(&device.open().unwrap(), &unique_name(), &options);
            Watched::new(endpoint.unwrap(), trigger)
        });
        let peer = sender.handle.peer(receiver.handle.address()).unwrap();
        let receive = |it: &mut Endpoint, tag: u64| {
            unless_short(it.recv_with(tag, Wait::No, |_, bytes| number_of(bytes, LARGE)))
        };
        receiver.fall_asleep(|it| receive(it, 0));
        scope(|scope| {
            scope.spawn(|| {
                for (number, bytes) in (0..COUNT).map(|it| (it, message(it, LARGE))) {
                    sender.until(|it| unless_short(it.send(peer.tag(number), &bytes, Wait::No)));
                }
                sender.until(|it| unless_short(it.flush(Wait::No)));
            });
            // In swapped pairs, so that half of them are passed over first.
            for tag in (0..COUNT).map(|number| number ^ 1) {
                assert_eq!(receiver.until(|it| receive(it, tag)), tag);
            }
        });
    });
}

/// Jetties on one Jfce, each with the other as its target.
fn neighbours(device: &Device) -> [(Jetty, RemoteJetty); 2] {
    let context = device.open().unwrap();
    let (jfce, mut options) = (Jfce::new(&context).unwrap(), QueueOptions::new(&context));
    options.timeout = PATIENCE * 2;
    let jetties = [(); 2].map(|()| Jetty::with_options(&jfce, &options).unwrap());
    let mut targets: Vec<JettyDescriptor> = jetties.iter().map(Jetty::descriptor).collect();
    jetties.map(|mut jetty| {
        jetty.post_recv(0, Buffers::None).unwrap();
        (jetty, context.import_jetty(&targets.pop().unwrap()).unwrap())
    })
}

#[test]
fn a_jetty_wakes_although_another_has_taken_its_event() {
    let [(near, target), (far, _)] = neighbours(&device());
    let [mut near, mut far] = [near, far].map(|it| Watched::new(it, LEVEL));
    far.fall_asleep(|it| it.poll().unwrap());
    near.handle.post(Request::send(&target, b"")).unwrap();
    assert!(far.wakes_within(PATIENCE));
    near.handle.arm().unwrap();
    assert!(far.wakes_within(PATIENCE));
    for jetty in [&mut far, &mut near] {
        assert_eq!(jetty.until(|it| it.poll().unwrap()).status, Status::SUCCESS);
    }
    far.fall_asleep(|it| it.poll().unwrap());
}

#[test]
fn jetties_of_one_jfce_are_watched_from_two_threads() {
    let take_turns = |(jetty, target): (Jetty, RemoteJetty), trigger, begins: bool| {
        let mut jetty = Watched::new(jetty, trigger);
        for turn in 0..COUNT {
            let sends = (turn % 2 == 0) == begins;
            if sends {
                jetty.handle.post(Request::send(&target, b"")).unwrap();
            }
            let poll = if sends { Jetty::poll_send } else { Jetty::poll_recv };
            assert_eq!(jetty.until(|it| poll(it).unwrap()).status, Status::SUCCESS);
            if !sends {
                jetty.handle.post_recv(0, Buffers::None).unwrap();
            }
        }
        jetty
    };
    on_memory_and_tcp(|| {
        for trigger in [LEVEL, EventFlags::ET] {
            let [first, second] = neighbours(&device());
            scope(|scope| {
                let other = scope.spawn(|| take_turns(first, trigger, true));
                drop((take_turns(second, trigger, false), other.join().unwrap()));
            });
        }
    });
}
