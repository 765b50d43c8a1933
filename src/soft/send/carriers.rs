//! A send queue's channels and streams.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::SendQueue;
use crate::soft::channel::Outbound;
use crate::soft::neighbour::Neighbour;
use crate::soft::peer::Peer;
use crate::soft::request::Request;
use crate::soft::status::OK;
use crate::soft::stream::{Batch, Outgoing};
use crate::soft::target::Target;
use crate::sync::Wait;
use crate::sys::urma::urma_cr_status;

/// Where a request awaits its verdict: the key of a carrier, and the request's place in it.
#[derive(Clone, Copy)]
pub(super) enum Ticket {
    Channel(usize, u64),
    Stream(usize, u64),
}

struct Stream {
    outgoing: Arc<Outgoing>,
    peer: Weak<Peer>,
    settled: u64,
    /// Requests up to here are known to have succeeded.
    succeeded: u64,
}

impl Stream {
    #[inline]
    fn is_idle(&self) -> bool {
        self.settled == self.outgoing.pushed()
    }

    #[inline]
    fn is_spent(&self) -> bool {
        self.is_idle() && (self.peer.strong_count() == 0 || self.outgoing.has_ended())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.outgoing.close(Wait::No);
    }
}

/// Each is keyed by the address of its target or peer, which its `Weak` keeps from being reused.
#[derive(Default)]
pub(super) struct Carriers {
    channels: BTreeMap<usize, Outbound>,
    streams: BTreeMap<usize, Stream>,
    /// The stream of the latest request, and whether that still waits for the end of its post.
    latest: Option<(usize, bool)>,
}

impl Carriers {
    pub fn is_empty(&self) -> bool {
        self.channels.is_empty() && self.streams.is_empty()
    }

    /// Lets go of those that nothing will use again.
    pub fn prune(&mut self) {
        self.channels.retain(|_, channel| !channel.is_spent());
        self.streams.retain(|_, stream| !stream.is_spent());
    }

    #[inline(always)]
    pub fn channel(
        &mut self,
        queue: &SendQueue,
        target: &Arc<Target>,
        neighbour: &Arc<Neighbour>,
    ) -> Option<(usize, &mut Outbound)> {
        let key = Arc::as_ptr(target).addr();
        if self.channels.get(&key).is_none_or(Outbound::is_spent) {
            self.open_channel(queue, target, neighbour);
        }
        Some((key, self.channels.get_mut(&key)?))
    }

    /// A channel that takes more.
    #[inline(always)]
    pub fn open_channel_at(&mut self, key: usize) -> Option<&mut Outbound> {
        self.channels.get_mut(&key).filter(|channel| !channel.is_lost() && !channel.is_spent())
    }

    /// For more requests on the stream of the latest one, unless that has ended.
    #[inline(always)]
    pub fn batch_at(&mut self, key: usize) -> Option<Batch<'_>> {
        let batch = self.streams.get(&key)?.outgoing.batch();
        (!batch.has_ended()).then_some(batch)
    }

    #[cold]
    fn open_channel(&mut self, queue: &SendQueue, target: &Arc<Target>, to: &Arc<Neighbour>) {
        let key = Arc::as_ptr(target).addr();
        self.channels.remove(&key);
        match Outbound::open(queue.sender, target, to) {
            Ok(channel) => _ = self.channels.insert(key, channel),
            Err(error) => tracing::warn!(%error, "cannot open a channel"),
        }
    }

    /// # Safety
    /// As for [`Batch::push`].
    #[inline(always)]
    pub unsafe fn push_to_stream(
        &mut self,
        queue: &SendQueue,
        request: &Request<'_>,
        last: bool,
    ) -> Ticket {
        let peer = &request.target().peer;
        let key = Arc::as_ptr(peer).addr();
        if self.latest.is_some_and(|latest| latest.0 != key) {
            self.leave_stream();
        }
        let stream = match self.streams.get_mut(&key) {
            Some(stream) if !stream.is_spent() => stream,
            _ => self.open_stream(queue, peer),
        };
        let mut batch = stream.outgoing.batch();
        // SAFETY: the caller vouches for it.
        let number = unsafe { batch.push(request) };
        if last {
            batch.end()
        } else {
            drop(batch)
        }
        self.latest = Some((key, !last));
        Ticket::Stream(key, number)
    }

    #[cold]
    fn open_stream(&mut self, queue: &SendQueue, peer: &Arc<Peer>) -> &mut Stream {
        let outgoing = Outgoing::new(queue.sender, queue.depth, &queue.hub, queue.own.clone());
        outgoing.connect(peer, queue.timeout);
        let stream = Stream { outgoing, peer: Arc::downgrade(peer), settled: 0, succeeded: 0 };
        self.streams.entry(Arc::as_ptr(peer).addr()).insert_entry(stream).into_mut()
    }

    /// For the end of a post.
    #[inline]
    pub fn commit(&mut self) {
        if let Some((key, uncommitted @ true)) = &mut self.latest {
            *uncommitted = false;
            self.streams.get(key).inspect(|stream| stream.outgoing.commit(false));
        }
    }

    /// For a request that goes another way, and cannot complete before the stream's do.
    #[inline]
    pub fn leave_stream(&mut self) {
        if let Some(stream) = self.latest.take().and_then(|(key, _)| self.streams.get(&key))
            && !stream.is_idle()
        {
            stream.outgoing.commit(true);
        }
    }

    /// The result of a carrier's oldest request, if it is known.
    #[inline(always)]
    pub fn settle(&mut self, ticket: Ticket) -> Option<urma_cr_status> {
        match ticket {
            Ticket::Channel(key, end) => self.channels.get_mut(&key)?.settle(end),
            Ticket::Stream(key, number) => {
                let (stream, mut status) = (self.streams.get_mut(&key)?, OK);
                if number > stream.succeeded {
                    (status, stream.succeeded) = stream.outgoing.settle(number)?;
                }
                stream.settled = number;
                Some(status)
            }
        }
    }

    /// Makes sure that the verdict comes, and that it wakes the service thread.
    pub fn hurry(&self, ticket: Ticket) {
        match ticket {
            Ticket::Channel(key, _) => _ = self.channels.get(&key).inspect(|it| it.kick()),
            Ticket::Stream(key, number) => {
                _ = self.streams.get(&key).inspect(|it| it.outgoing.hurry(number))
            }
        }
    }

    /// Gives up on the peers that have been silent for `limit` ticks.
    pub fn tick(&mut self, now: u64, limit: u64, is_stuck: bool) {
        self.streams.values().for_each(|stream| stream.outgoing.tick(limit));
        for channel in self.channels.values_mut().filter(|channel| is_stuck && !channel.is_idle()) {
            if channel.neighbour.is_silent(now, limit) {
                channel.abandon();
            }
        }
    }

    pub fn streams(&self) -> Vec<Arc<Outgoing>> {
        self.streams.values().map(|stream| stream.outgoing.clone()).collect()
    }
}
