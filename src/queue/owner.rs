//! The owner's end: it listens, dequeues, and has the agent serve consumers that attach.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use zerocopy::IntoBytes;

use super::backend::Source;
use super::item::{Item, Lender, OwnedItem};
use super::lanes::{Found, TURN};
use super::protocol::{DEMAND_LANE, Greeting};
use super::stats::{Meter, Stage};
use super::store::{Place, Store};
use super::{Depth, Error, QueueOptions, Result, Stats};
use crate::Pollable;
use crate::link::{
    Address, Geometry, Listener, Part, Poller, Protocol, Respite, Run, Terms, View, Waiter,
};
use crate::pollable::AnyOf;
use crate::sync::{self, BiasedLock, Event, Next, TaskHandle, Wait, lock, sleep_on};
use crate::urma::Context;

/// Bounds the queue, as the lane of a producer that has gone stays until it is empty.
const MAX_LANES: usize = 4096;

/// The agent's task for attached consumers. It runs only while there are any.
#[derive(Default)]
struct Dispatcher {
    task: Mutex<Option<TaskHandle>>,
    is_running: AtomicBool,
}

impl Dispatcher {
    /// Runs on the agent's thread, as the task does.
    fn start(self: &Arc<Self>, store: &Weak<BiasedLock<Store>>, poller: &Poller) -> Result<()> {
        let mut slot = lock(&self.task);
        if !self.is_running.load(Relaxed) {
            let (this, store) = (self.clone(), store.upgrade().ok_or(Error::Closed)?);
            let fd = poller.descriptor()?.try_clone_to_owned();
            let task =
                poller.spawner().task_for(fd.map_err(Error::system("copy a descriptor"))?, None);
            let run = move || match store.as_helper(Store::dispatch) {
                Some(Ok(true)) => Next::After(Duration::ZERO),
                Some(Ok(false)) => Next::Idle,
                Some(Err(error)) => {
                    tracing::debug!(%error, "cannot sleep on a queue's links, so polling them");
                    Next::After(Duration::from_millis(1))
                }
                None => {
                    this.is_running.store(false, Relaxed);
                    Next::Done
                }
            };
            task.start(run).map_err(Error::system("watch a queue"))?;
            self.is_running.store(true, Relaxed);
            *slot = Some(task);
        }
        slot.iter().for_each(TaskHandle::wake);
        Ok(())
    }
}

pub(super) struct Owner {
    store: sync::Owner<Store>,
    /// The small item that is lent, and its lane.
    place: Place,
    view: Option<View>,
    producer: u64,
    /// The item that is lent, if it is in no lane.
    held: Option<OwnedItem>,
    dequeued: u64,
    redelivered: u64,
    respite: Respite,
    pub meter: Meter,
    pub incarnation: u64,
    address: Address,
    /// Where the owner reaches its own queue.
    inner_address: Option<Address>,
    bell: Arc<Event>,
    /// For an event loop: the bell and, unless the agent sleeps on them, the links.
    watch: Option<AnyOf>,
    watches_links: bool,
    /// Whether a call has found no item since it was last armed.
    is_awaited: bool,
    dispatcher: Arc<Dispatcher>,
    // Last, as it keeps the agent running.
    poller: Poller,
}

impl Owner {
    pub fn listen(context: &Context, address: &Address, options: &QueueOptions) -> Result<Self> {
        let lanes = (Geometry::framed(options.capacity)?, Geometry::framed(DEMAND_LANE)?);
        let poller = Poller::new(context)?.with_patience(options.peer_timeout);
        let bell = Arc::new(Event::new().map_err(Error::system("make an event"))?);
        let random = || sync::random().map(u64::from).map_err(Error::system("name a queue"));
        let incarnation = random()? << 32 | random()? | 1;
        let mut store =
            BiasedLock::owned(Store::new(options.producers, bell.clone(), poller.clone()));
        let dispatcher = Arc::<Dispatcher>::default();
        let served = (dispatcher.clone(), Arc::downgrade(&store.share()), poller.clone());
        let census = store.with(|store| Arc::downgrade(&store.lanes.census));
        let admit = move |greeting: &[u8]| {
            let mut greeting = Greeting::parse(greeting)?;
            if ![0, incarnation].contains(&greeting.incarnation.get()) {
                return Err(Error::Invalid("this handle's queue was destroyed, and created again"));
            }
            let is_consumer = greeting.is_consumer.get() != 0;
            if is_consumer {
                served.0.start(&served.1, &served.2)?;
            } else if census.strong_count() > MAX_LANES {
                return Err(Error::Invalid("4096 producers are attached, or have left items"));
            }
            greeting.incarnation = incarnation.into();
            let lane = if is_consumer { lanes.1 } else { lanes.0 };
            Ok(Terms { lane, greeting: greeting.as_bytes().into() })
        };
        // Under the lock, so that the dispatcher never finds the store without its listener.
        let address = store.with(|store| -> Result<_> {
            let listener = Listener::bind(&poller, address, Protocol::Queue, admit)?;
            Ok(store.listener.insert(listener).address().clone())
        })?;
        Ok(Self {
            store,
            place: Place::default(),
            view: None,
            producer: 0,
            held: None,
            dequeued: 0,
            redelivered: 0,
            respite: Respite::default(),
            meter: Meter::default(),
            incarnation,
            inner_address: address.is_local().then(|| address.clone()),
            address,
            bell,
            watch: None,
            watches_links: false,
            is_awaited: false,
            dispatcher,
            poller,
        })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// An address on this host, whatever the host's own name resolves to.
    pub fn inner_address(&mut self) -> Result<Address> {
        if let Some(known) = &self.inner_address {
            return Ok(known.clone());
        }
        let address: Address = format!("queue-{:016x}", self.incarnation).parse()?;
        let listen = |store: &mut Store| {
            store.listener.as_mut().map(|it| it.also_at(&self.poller, &address))
        };
        self.store.with(listen).transpose()?;
        Ok(self.inner_address.insert(address).clone())
    }

    /// Lends the next item if it is a small one that needs nothing else seen to.
    #[inline(always)]
    pub fn lend_plainly(&mut self) -> bool {
        let lent = self.store.try_with(
            #[inline(always)]
            |store| store.lend_plainly(),
        );
        let Some(Some(place)) = lent else { return false };
        self.place = place;
        true
    }

    /// Shows `visit` up to `max` more small items of the lane that the last came from, for the price
    /// of one. Returns how many that was.
    #[inline]
    pub fn visit_run(&mut self, max: usize, visit: &mut impl FnMut(&[u8])) -> usize {
        let mut lens = [0; TURN];
        let Some(run) = self.store.with(|store| store.lend_run(&mut lens[..max.min(TURN)])) else {
            return 0;
        };
        let (count, mut bytes) = (run.len(), 0);
        let mut visiting = Visiting { rest: run.clone(), run, owner: self };
        if let Some(view) = &visiting.owner.view {
            for (offset, len) in &mut visiting.rest {
                visit(view.bytes(offset, len));
                bytes += len;
            }
        }
        visiting.owner.respite.count_many(count, bytes);
        count
    }

    /// The item that has been found.
    #[inline(always)]
    pub fn found(&mut self) -> Item<'_> {
        Item(if self.held.is_none() { Lender::Lane(self) } else { Lender::Other(self) })
    }

    #[inline(always)]
    pub fn in_lane(&self) -> &[u8] {
        self.view.as_ref().map_or(&[], |view| view.bytes(self.place.offset, self.place.len))
    }

    #[inline(always)]
    pub fn release_in_lane(&mut self) {
        self.respite.count(self.place.len);
        self.dequeued += 1;
        self.store.with(
            #[inline(always)]
            |store| store.release(),
        );
    }

    /// Leaves an item that is still lent in the queue, as the next.
    #[inline]
    pub fn put_back(&mut self) {
        if self.held.is_some() || self.store.with(|store| store.is_out()) {
            self.take_back();
        }
    }

    #[cold]
    fn take_back(&mut self) {
        let held = self.held.take().or_else(|| {
            let is_in_place = self.store.with(Store::unlend);
            (!is_in_place).then(|| {
                let (payload, context) = (self.in_lane().to_vec().into(), self.context().into());
                self.store.with(Store::release);
                OwnedItem { payload, context, producer: self.producer, is_redelivered: false }
            })
        });
        self.store.with(|store| {
            held.into_iter().for_each(|held| store.lanes.held.push_front(held));
            store.interrupt();
            store.wake_for_takers();
        });
    }

    /// Looks once, and lends what it finds. Returns that, and whether the agent sleeps on the links.
    #[inline]
    fn look(&mut self) -> Result<(Found, bool)> {
        self.store.with(|store| {
            let found = store.look();
            match found {
                Found::InLane => {
                    self.place = store.lend(self.meter.is_on);
                    let lane = &store.lanes.lanes[store.lanes.turn];
                    if self.view.is_none() || self.producer != lane.producer {
                        (self.view, self.producer) = (Some(lane.receiver.view()), lane.producer);
                    }
                }
                Found::Held => self.held = store.lanes.held.pop_front(),
                _ => {
                    // It would keep the memory of a lane that has gone.
                    let is_live =
                        store.lanes.lanes.binary_search_by_key(&self.producer, |it| it.producer);
                    self.view.take_if(|_| is_live.is_err());
                    if found == Found::Loss {
                        store.lanes.losses -= 1;
                        return Err(Error::ProducerLost);
                    }
                    return Ok((found, store.is_shared()));
                }
            }
            store.leave();
            Ok((found, false))
        })
    }

    #[inline]
    fn wait_for_item(&mut self, wait: Wait) -> Result<bool> {
        let mut waiter = Waiter::new(wait);
        loop {
            let (found, is_shared) = self.look()?;
            let stage = match found {
                Found::InLane => Stage::Own,
                Found::Held | Found::Progress | Found::Fetching => Stage::Link,
                _ => Stage::Peer,
            };
            self.meter.lap(stage);
            match found {
                Found::InLane | Found::Held => return Ok(true),
                Found::End => return Ok(false),
                Found::Progress if wait == Wait::No => {
                    self.watch.iter().for_each(|_| self.bell.set());
                    return Err(Error::TimedOut);
                }
                Found::Progress => waiter.progressed()?,
                _ if self.respite.take() => {}
                Found::Nothing if wait != Wait::No && self.watch_closely() => return Ok(true),
                _ => {
                    self.poller.drive();
                    let ([news, events], bell) = (self.poller.sources(), self.bell.as_fd());
                    let sleep = |wait| match is_shared {
                        true => sleep_on([bell], wait),
                        false => sleep_on([bell, news, events], wait),
                    };
                    let arm = || {
                        self.bell.clear();
                        self.store.with(Store::arm_for_application)
                    };
                    let paused =
                        waiter.pause_on(arm, |wait| sleep(wait).map_err(Error::system("sleep")));
                    self.meter.lap(stage);
                    paused?;
                }
            }
        }
    }

    /// Polls a sole producer's lane for a moment, in the loop that sees an item soonest.
    #[inline]
    fn watch_closely(&mut self) -> bool {
        let may = self.view.is_some() && !self.meter.is_on;
        may && self.store.with(|store| store.attend_to(self.producer))
            && (0..8).any(|_| {
                std::hint::spin_loop();
                self.lend_plainly()
            })
    }

    /// Like [`Source::next`], but neither waits nor reports an end or a loss.
    pub fn next_if_ready(&mut self) -> bool {
        let found = self.look();
        self.store.with(|store| {
            store.lanes.losses += usize::from(found.is_err());
            store.leave();
        });
        matches!(found, Ok((Found::InLane | Found::Held, _)))
    }

    pub fn set_timing(&mut self, is_on: bool) {
        self.meter.is_on = is_on;
        self.store.with(Store::interrupt);
    }

    pub fn depth(&mut self) -> Depth {
        self.put_back();
        self.store.with(Store::depth)
    }

    pub fn add_to(&mut self, stats: &mut Stats) {
        (stats.dequeued, stats.redelivered) = (self.dequeued, self.redelivered);
        stats.dequeue_time = self.meter.stages;
        self.store.with(|store| {
            store.accept();
            (stats.forwarded, stats.producers) = (store.forwarded, store.lanes.connected);
            stats.peers_lost = store.lanes.lost;
        });
    }
}

/// Releases a run. After a panic, it keeps the items that were not visited in the queue.
struct Visiting<'a> {
    owner: &'a mut Owner,
    run: Run<'a>,
    rest: Run<'a>,
}

impl Drop for Visiting<'_> {
    #[inline]
    fn drop(&mut self) {
        let Owner { store, view, producer, dequeued, .. } = &mut *self.owner;
        *dequeued += (self.run.len() - self.rest.len()) as u64;
        store.with(|store| {
            if let (1.., Some(view)) = (self.rest.len(), view) {
                for (index, (offset, len)) in self.rest.clone().enumerate() {
                    let (payload, context) = (view.bytes(offset, len).to_vec().into(), Vec::new());
                    let held =
                        OwnedItem { payload, context, producer: *producer, is_redelivered: false };
                    store.lanes.held.insert(index, held);
                }
                store.interrupt();
                store.wake_for_takers();
            }
            store.release_run(self.run.clone());
        });
    }
}

impl Source for Owner {
    #[inline(never)]
    fn next(&mut self, wait: Wait) -> Result<bool> {
        self.put_back();
        self.meter.start();
        let found = self.wait_for_item(wait);
        if !matches!(found, Ok(true)) {
            self.store.with(Store::leave);
            self.is_awaited = true;
        }
        found.map_err(|error| match error {
            Error::TimedOut if wait == Wait::No => Error::Empty,
            other => other,
        })
    }

    fn item(&self) -> &[u8] {
        self.held.as_ref().map_or_else(|| self.in_lane(), |held| &held.payload)
    }

    fn release(&mut self) {
        let Some(held) = self.held.take() else { return self.release_in_lane() };
        self.dequeued += 1;
        self.redelivered += u64::from(held.is_redelivered);
    }

    fn take_memory(&mut self) -> Option<Part> {
        self.held.as_mut().map(|held| std::mem::replace(&mut held.payload, Vec::new().into()))
    }

    fn context(&self) -> &[u8] {
        let Place { offset, len, context_len } = self.place;
        match (&self.held, &self.view) {
            (Some(held), _) => &held.context,
            (None, view) => view.as_ref().map_or(&[], |view| view.bytes(offset + len, context_len)),
        }
    }

    fn producer(&self) -> u64 {
        self.held.as_ref().map_or(self.producer, |held| held.producer)
    }

    fn is_redelivered(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.is_redelivered)
    }
}

impl Pollable for Owner {
    fn wake_fd(&mut self) -> io::Result<BorrowedFd<'_>> {
        let watch = self.watch.take().map_or_else(|| AnyOf::new(&[self.bell.as_fd()]), Ok)?;
        Ok(AnyOf::as_fd(self.watch.insert(watch)))
    }

    fn arm(&mut self) -> io::Result<()> {
        self.wake_fd()?;
        self.bell.clear();
        let is_awaited = std::mem::take(&mut self.is_awaited);
        let is_shared = self.store.with(|store| {
            store.is_watched = is_awaited;
            store.arm_for_application().map(|()| store.is_shared())
        })?;
        // The bell rings whenever that changes.
        if let Some(watch) = self.watch.as_ref().filter(|_| self.watches_links == is_shared) {
            let links = self.poller.descriptor()?;
            if is_shared { watch.remove(links) } else { watch.add(links) }?;
            self.watches_links = !is_shared;
        }
        Ok(())
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // Outside the lock, for which the agent may be waiting.
        drop(self.store.with(|store| store.listener.take()));
        let task = lock(&self.dispatcher.task).take();
        task.inspect(TaskHandle::cancel);
    }
}
