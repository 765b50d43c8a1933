//! Posting more requests like the last, through the same channel or stream. What their way is, and
//! that nothing has to land first, is known already.

use std::sync::atomic::Ordering::Acquire;

use super::{Outcome, SendQueue, Started, State, Ticket};
use crate::soft::device::MAX_MESSAGE;
use crate::soft::request::Request;
use crate::soft::ring::Record;
use crate::soft::status::OK;
use crate::sys::urma::{wr_flag::*, *};

/// The handles are only compared, never followed.
#[derive(Clone, Copy)]
pub(super) struct Track {
    /// It holds while the queue's generation is this, and while the queue is ready and starts
    /// nothing by other means.
    generation: u64,
    target: usize,
    way: Way,
}

#[derive(Clone, Copy)]
enum Way {
    /// For SENDs.
    Channel { key: usize },
    /// For WRITEs into one segment.
    Stream { key: usize, segment: usize, takes_ordered: bool, is_near: bool },
}

impl Track {
    /// The request, if it is valid, short and for this target.
    ///
    /// # Safety
    /// As for [`Request::new`].
    #[inline(always)]
    unsafe fn admit<'a>(
        &self,
        queue: &SendQueue,
        wr: &'a urma_jfs_wr_t,
        bound: usize,
    ) -> Option<Request<'a>> {
        // SAFETY: the caller vouches for it.
        let request = unsafe { queue.request(wr, bound) }?;
        let fits = wr.tjetty.addr() == self.target && request.len <= MAX_MESSAGE.into();
        if fits && request.is_allowed_locally() { Some(request) } else { None }
    }
}

impl State {
    /// The track behind `request`, which has just started with `ticket`.
    #[inline(always)]
    pub(super) fn track_of(
        &self,
        (wr, request): (&urma_jfs_wr_t, &Request<'_>),
        ticket: Ticket,
        generation: u64,
    ) -> Option<Track> {
        let way = match (ticket, request.opcode) {
            (Ticket::Channel(key, _), _) => Way::Channel { key },
            (Ticket::Stream(key, _), urma_opcode::URMA_OPC_WRITE) => {
                let latest = &self.latest;
                let other = latest.send.max(latest.fetch).max(latest.streamed.on_another);
                Way::Stream {
                    key,
                    segment: request.remote_handle(),
                    takes_ordered: self.started.front()?.outcome.number > other,
                    is_near: request.target().peer.neighbour().is_some(),
                }
            }
            _ => return None,
        };
        Some(Track { generation, target: wr.tjetty.addr(), way })
    }

    /// Returns the first request that it leaves.
    ///
    /// # Safety
    /// As for [`Request::new`], of each request in the list.
    #[inline(always)]
    pub unsafe fn post_on_track(
        &mut self,
        queue: &SendQueue,
        first: *mut urma_jfs_wr_t,
    ) -> *mut urma_jfs_wr_t {
        let generation = queue.generation.load(Acquire);
        let Some(track) = self.track.filter(|it| it.generation == generation) else { return first };
        let (mut next, bound) = (first, self.bound);
        let (mut posted, full) = (self.posted, self.retired + queue.depth);
        let started = |request: &Request<'_>, number, ticket| Started {
            outcome: Outcome::of(request, number, OK),
            signalled: (request.flags & SIGNALLED).into(),
            awaits: Some(ticket),
        };
        match track.way {
            Way::Channel { key } => {
                // A sleeper needs its verdict asked for.
                let channel =
                    self.carriers.open_channel_at(key).filter(|_| !queue.notifier.is_armed());
                let Some(channel) = channel else { return first };
                // SAFETY: the caller vouches for the requests.
                while let Some(wr) = unsafe { next.as_ref() }
                    && posted < full
                    && matches!(wr.opcode, urma_opcode::URMA_OPC_SEND | urma_opcode::URMA_OPC_SEND_IMM)
                    // SAFETY: as above.
                    && let Some(request) = unsafe { track.admit(queue, wr, bound) }
                    && let Some(record) = Record::of(&request)
                    && !request.is_ordered()
                    && channel.has_room_for(&record)
                {
                    // SAFETY: the payload's ranges and length are checked.
                    let end = unsafe { channel.push(&record, request.local) };
                    (posted, next) = (posted + 1, wr.next);
                    self.started.push(started(&request, posted, Ticket::Channel(key, end)));
                    (self.latest.send, self.latest.message) = (posted, posted);
                }
            }
            Way::Stream { key, segment, takes_ordered, is_near } => {
                let Some(mut batch) = self.carriers.batch_at(key) else { return first };
                // SAFETY: the caller vouches for the requests.
                while let Some(wr) = unsafe { next.as_ref() }
                    && posted < full
                    && wr.opcode == urma_opcode::URMA_OPC_WRITE
                    // SAFETY: as above.
                    && let Some(request) = unsafe { track.admit(queue, wr, bound) }
                    && request.remote_handle() == segment
                    && (takes_ordered || !request.is_ordered())
                {
                    // SAFETY: the local side is checked, and lives until the request completes.
                    let number = unsafe { batch.push(&request) };
                    (posted, next) = (posted + 1, wr.next);
                    self.started.push(started(&request, posted, Ticket::Stream(key, number)));
                }
                batch.end();
                self.latest.streamed.number = posted;
                if is_near {
                    self.latest.streamed_on_this_host.number = posted;
                }
                queue.alarm.set();
            }
        }
        if next != first {
            self.posted = posted;
            self.leave_direct();
        }
        next
    }
}
