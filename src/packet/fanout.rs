//! Hands full batches from a port's thread to its queues, and empty ones back.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::burst::Batch;
use super::{PortStats, QueueId, Result};
use crate::sync::{Event, Wait, lock};

/// Batches that may wait in one queue before the source must.
const DEPTH: usize = 4;

/// What happens when a queue is full.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Overflow {
    /// The source waits.
    Wait,
    /// What would take the queue past either limit is dropped.
    Drop { frames: usize, bytes: usize },
}

/// One queue's batches. That of a dropped queue has none.
#[derive(Default)]
struct Lane {
    ready: VecDeque<Batch>,
    spare: Vec<Batch>,
    /// The size of all that is ready.
    frames: usize,
    bytes: usize,
    /// The last stall that a receive on this queue gave way to.
    stall_seen: u64,
    /// To be set, once, when a sleeping receive would wake.
    alarm: Option<Arc<Event>>,
}

impl Lane {
    fn is_full(&self) -> bool {
        self.ready.len() >= DEPTH
    }

    fn raise_alarm(&mut self) {
        if let Some(alarm) = self.alarm.take() {
            alarm.set();
        }
    }
}

#[derive(Default)]
struct State {
    lanes: Vec<Lane>,
    /// How often the source has had to wait for a full queue.
    stalls: u64,
    open_lanes: usize,
    /// Whether the one consumer drives the source, while the port's thread rests.
    consumer_reads: bool,
    end: Option<Result<()>>,
    delivered: u64,
    abandoned: u64,
    overflowed: u64,
}

/// The consumer's end of a lane.
pub(super) struct Receiver {
    pub id: QueueId,
    /// The batch that the last burst lent.
    pub lent: Batch,
}

pub(super) struct Fanout {
    overflow: Overflow,
    state: Mutex<State>,
    /// Wakes consumers: frames, a stall or the end.
    news: Condvar,
    /// Wakes the port's thread: room, its turn, or the end.
    room: Condvar,
}

impl Fanout {
    pub fn new(overflow: Overflow) -> Self {
        Self { overflow, state: Mutex::default(), news: Condvar::new(), room: Condvar::new() }
    }

    fn is_stalled(&self, state: &State) -> bool {
        self.overflow == Overflow::Wait
            && state.end.is_none()
            && state.lanes.iter().any(Lane::is_full)
    }

    /// Adds the lane of `id`, which must be the newest queue.
    pub fn open(&self, id: QueueId) -> Receiver {
        let spare = (0..DEPTH).map(|_| Batch::allocate()).collect();
        let lane = Lane { ready: VecDeque::with_capacity(DEPTH), spare, ..Lane::default() };
        let mut state = lock(&self.state);
        // Queues in GPU memory take an index too.
        state.lanes.resize_with(id.index(), Lane::default);
        state.lanes.push(lane);
        state.open_lanes += 1;
        Receiver { id, lent: Batch::allocate() }
    }

    pub fn close(&self, id: QueueId) {
        let mut state = lock(&self.state);
        state.open_lanes -= 1;
        // Its consumer may have been the one that reads, and may never receive again.
        state.consumer_reads = false;
        state.abandoned += mem::take(&mut state.lanes[id.index()]).frames as u64;
        self.room.notify_all();
    }

    /// Clears `alarm`, and sets it at the next news for this queue: frames, a stall or the end.
    pub fn arm(&self, id: QueueId, alarm: &Arc<Event>) {
        let mut state = lock(&self.state);
        alarm.clear();
        state.lanes[id.index()].alarm = Some(Arc::clone(alarm));
    }

    /// Lets a consumer of this many queues drive the source, if it `offers` to and they are all that
    /// there are; otherwise the port's thread does. Returns whether it must, to get any frames.
    pub fn share_work(&self, queues: usize, offers: bool) -> bool {
        let mut state = lock(&self.state);
        let reads = offers && queues == state.open_lanes;
        if mem::replace(&mut state.consumer_reads, reads) && !reads {
            self.room.notify_all();
        }
        reads && state.end.is_none() && state.lanes.iter().all(|lane| lane.ready.is_empty())
    }

    /// Waits until every queue can take a batch and no consumer drives the source. Returns `false`
    /// if the stream has ended.
    ///
    /// It comes before a round so that nothing blocks while the rules are locked, and whoever holds
    /// them sees every counted frame in its queue.
    pub fn wait_for_turn(&self) -> bool {
        let mut state = lock(&self.state);
        if self.is_stalled(&state) {
            state.stalls += 1;
            state.lanes.iter_mut().for_each(Lane::raise_alarm);
            self.news.notify_all();
        }
        let rests = |it: &mut State| self.is_stalled(it) || it.consumer_reads && it.end.is_none();
        self.room.wait_while(state, rests).unwrap_or_else(PoisonError::into_inner).end.is_none()
    }

    /// Moves the staged frames to their queues.
    /// Unless `wake` is set, sleeping consumers are left asleep until a queue has a whole batch.
    pub fn publish(&self, staged: &mut [Option<Batch>], mut wake: bool) {
        let mut state = lock(&self.state);
        let State { lanes, overflowed, .. } = &mut *state;
        for (lane, batch) in lanes.iter_mut().zip(staged) {
            let Some(batch) = batch else { continue };
            if let Overflow::Drop { frames, bytes } = self.overflow {
                *overflowed += batch.trim_to(frames - lane.frames, bytes - lane.bytes);
            }
            if batch.len() == 0 {
                continue;
            }
            lane.frames += batch.len();
            lane.bytes += batch.bytes();
            // Merging keeps a trickle of frames from filling a queue with near-empty batches.
            if !lane.ready.back().is_some_and(|last| last.has_room_for(batch)) {
                wake |= !lane.ready.is_empty();
                lane.ready.push_back(lane.spare.pop().unwrap_or_else(Batch::allocate));
            }
            lane.ready.back_mut().expect("the lane has a batch with room").append(batch);
            lane.raise_alarm();
        }
        wake &= state.lanes.iter().any(|lane| !lane.ready.is_empty());
        drop(state);
        if wake {
            self.news.notify_all();
        }
    }

    /// Ends the stream after the frames that are already queued. The first end stands.
    pub fn finish(&self, end: Result<()>) {
        let mut state = lock(&self.state);
        state.end.get_or_insert(end);
        state.lanes.iter_mut().for_each(Lane::raise_alarm);
        drop(state);
        self.news.notify_all();
        self.room.notify_all();
    }

    pub fn end(&self) -> Option<Result<()>> {
        lock(&self.state).end.clone()
    }

    /// Lends the oldest batch that waits for any of `queues`, and returns that one's position;
    /// 0, with nothing lent, if none came in time; `None` at the end of the stream. They have nothing lent.
    pub fn receive<Q>(
        &self,
        queues: &mut [Q],
        receiver: fn(&mut Q) -> &mut Receiver,
        wait: Wait,
    ) -> Result<Option<usize>> {
        let mut state = lock(&self.state);
        loop {
            let heads = queues.iter_mut().map(receiver).enumerate().filter_map(|(at, receiver)| {
                Some((state.lanes[receiver.id.index()].ready.front()?.first_number(), at))
            });
            if let Some((_, at)) = heads.min() {
                self.lend(state, receiver(&mut queues[at]));
                return Ok(Some(at));
            }
            if let Some(end) = &state.end {
                return end.clone().map(|()| None);
            }
            // The full queue may be this same thread's, so waiting could be a deadlock. Giving way
            // only once per stall keeps a thread that has just this queue from spinning.
            if self.is_stalled(&state) {
                let stall = state.stalls;
                let first = &mut state.lanes[receiver(&mut queues[0]).id.index()];
                if mem::replace(&mut first.stall_seen, stall) != stall {
                    return Ok(Some(0));
                }
            }
            state = match wait.remaining() {
                None => self.news.wait(state).unwrap_or_else(PoisonError::into_inner),
                Some(left) if left.is_zero() => return Ok(Some(0)),
                Some(left) => {
                    self.news.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
    }

    fn lend(&self, mut state: MutexGuard<'_, State>, receiver: &mut Receiver) {
        let lane = &mut state.lanes[receiver.id.index()];
        let was_full = lane.is_full();
        if let Some(batch) = lane.ready.pop_front() {
            lane.frames -= batch.len();
            lane.bytes -= batch.bytes();
            lane.spare.push(mem::replace(&mut receiver.lent, batch));
        }
        state.delivered += receiver.lent.len() as u64;
        drop(state);
        if was_full {
            self.room.notify_all();
        }
    }

    /// Adds what became of the frames that reached a queue, and sums up.
    pub fn complete(&self, mut stats: PortStats) -> PortStats {
        let state = lock(&self.state);
        stats.delivered += state.delivered;
        stats.waiting += state.lanes.iter().map(|lane| lane.frames as u64).sum::<u64>();
        stats.dropped.queue_closed += state.abandoned;
        stats.dropped.queue_full += state.overflowed;
        stats.frames = stats.delivered
            + stats.waiting
            + stats.passed
            + stats.discarded
            + stats.dropped.total();
        stats
    }
}
