//! The send queue, alone or as half of a Jetty: posting and polling.

mod batch;
mod ending;

use std::sync::{Arc, Mutex};
use std::{fmt, mem, ptr, slice};

pub use batch::{Batch, Piece};

use self::batch::Remainder;
use self::ending::State;
use super::in_flight::InFlight;
use super::jfc::Waitable;
use super::request::{Local, Work};
use super::sender::RawSender;
use super::translate::{Shape, Terms};
use super::{
    Buffer, Buffers, Completion, Error, JettyId, Jfc, JfcId, Jfce, Jfr, Mode, QueueOptions,
    Refused, RemoteJetty, Request, Result, Status,
};
use crate::sync::Wait;
use crate::sys::urma::*;

/// The most requests in one call of the device.
const CHAIN: usize = 32;

/// A send queue that receives nothing. Completions come in the order posted.
///
/// Dropping it abandons the requests in flight: each may or may not have happened.
pub struct Jfs {
    raw: RawSender,
    pub(super) in_flight: InFlight,
    /// Requests up to this number are known to fit.
    room_until: u64,
    /// Slots free up only through completions, so one is asked for by this number at the latest.
    signal_due: u64,
    /// Up to this number, a request of `shape` needs neither room nor a signal seen to, and the
    /// first of `wrs` is one between the selected handles.
    repeat_until: u64,
    shape: Shape,
    terms: Terms,
    /// The first is the end of a chain, except while a longer one is posted.
    wrs: Vec<urma_jfs_wr_t>,
    /// For each of `wrs`, a remote entry and `send_pieces` local ones.
    sges: Vec<urma_sge_t>,
    state: State,
    remainder: Option<Remainder>,
    options: QueueOptions,
    pub(super) jfc: Jfc,
    /// The receive queue of a jetty that shares it with others.
    pub(super) shared_jfr: Option<Arc<Mutex<Jfr>>>,
}

// SAFETY: URMA's handles belong to no thread, and the pointers in `wrs` and `sges` mean something
// only during a post.
unsafe impl Send for Jfs {}

impl Jfs {
    /// A send queue whose completions go to `jfc`.
    pub fn new(jfc: Jfc, options: &QueueOptions) -> Result<Self> {
        Self::create(jfc, None, options)
    }

    /// With a `jfr`, the C object is a jetty.
    pub(super) fn create(jfc: Jfc, jfr: Option<&Jfr>, options: &QueueOptions) -> Result<Self> {
        let raw = RawSender::create(&jfc, jfr, options)?;
        let chain = CHAIN.min(options.send_depth);
        Ok(Self {
            raw,
            in_flight: InFlight::new(options.send_depth),
            room_until: 0,
            signal_due: options.send_depth.div_ceil(2) as u64,
            repeat_until: 0,
            shape: Shape::Write,
            terms: Terms::new(jfc.context(), options),
            wrs: vec![Default::default(); chain],
            sges: vec![Default::default(); chain * (options.send_pieces + 1)],
            state: State::Ready,
            remainder: None,
            options: options.clone(),
            jfc,
            shared_jfr: None,
        })
    }

    /// Starts a request.
    #[inline(always)]
    pub fn post(&mut self, request: Request<'_>) -> Result<(), Refused> {
        let Request { work, buffers } = request;
        if let Local::Buffers = work.local {
            if let Err(error) = self.post_one(&work, &buffers) {
                return Err(Refused { error, buffers });
            }
            self.in_flight.keep(buffers);
            return Ok(());
        }
        // There are none, which the compiler may not see.
        mem::forget(buffers);
        let result = match self.post_again(&work) {
            Some(result) => result,
            None => self.post_one(&work, &[]),
        };
        result.map_err(|error| Refused { error, buffers: Buffers::None })
    }

    /// Posts a request that differs from the last in no more than its addresses, length and flags.
    #[inline(always)]
    fn post_again(&mut self, request: &Work<'_>) -> Option<Result<()>> {
        let number = self.in_flight.posted() + 1;
        if Shape::of(request)? != self.shape || number > self.repeat_until {
            return None;
        }
        let (local, remote, len) = self.terms.repeat(request, &self.in_flight)?;
        let flags = request.flags() | if request.signalled { wr_flag::SIGNALLED } else { 0 };
        let (wr, sges) = (self.wrs.as_mut_ptr(), self.sges.as_mut_ptr());
        self.in_flight.prepare(request, len);
        // SAFETY: the queue is live, the first request and its two entries are valid but for what
        // is set here and was checked, and `in_flight` keeps what they name.
        let posted = unsafe {
            ((*sges).addr, (*sges).len) = (remote, len as u32);
            ((*sges.add(1)).addr, (*sges.add(1)).len) = (local, len as u32);
            ((*wr).flag.value, (*wr).user_ctx) = (flags, number);
            self.raw.post(wr)
        };
        if let Err((error, _)) = posted {
            self.in_flight.stamp(request.local, true, number - 1);
            return Some(Err(error));
        }
        if request.signalled {
            self.signal_due = self.next_signal_after(number);
        }
        self.in_flight.confirm(number, request.signalled);
        Some(Ok(()))
    }

    #[inline(always)]
    fn post_one(&mut self, request: &Work<'_>, buffers: &[Buffer]) -> Result<()> {
        if self.in_flight.posted() >= self.room_until {
            self.make_room()?;
        }
        let mut signal_due = self.signal_due;
        // SAFETY: there is always a first entry. `translate` checks the request, a queue with room
        // is live, and `in_flight` keeps what the request names.
        let len = unsafe {
            let len = self.translate(request, buffers, 0, &mut signal_due)?;
            self.raw.post(self.wrs.as_mut_ptr()).map_err(|(error, _)| error)?;
            len
        };
        self.signal_due = signal_due;
        self.in_flight.push(request, len);
        if let Some(shape) = Shape::of(request) {
            (self.shape, self.repeat_until) = (shape, self.room_until.min(signal_due - 1));
        }
        Ok(())
    }

    /// Has the next post look at the queue's state.
    fn forget_room(&mut self) {
        (self.room_until, self.repeat_until) = (0, 0);
    }

    /// Makes `request` entry `index` of a chain. Returns its length.
    ///
    /// # Safety
    /// The index must be below the length of `wrs`.
    #[inline(always)]
    unsafe fn translate(
        &mut self,
        request: &Work<'_>,
        buffers: &[Buffer],
        index: usize,
        signal_due: &mut u64,
    ) -> Result<usize> {
        self.repeat_until = 0;
        let pieces = self.options.send_pieces;
        // Through raw pointers, as the earlier requests of the chain point into `sges`.
        // SAFETY: each request has its own entries, and the device took only a positive `pieces`.
        let (wr, sges) = unsafe {
            std::hint::assert_unchecked(pieces > 0);
            let remote = self.sges.as_mut_ptr().add(index * (pieces + 1));
            let local = slice::from_raw_parts_mut(remote.add(1), pieces);
            (&mut *self.wrs.as_mut_ptr().add(index), (&mut *remote, local))
        };
        let number = self.in_flight.posted() + 1 + index as u64;
        let len = self.terms.translate(request, buffers, number, &mut self.in_flight, wr, sges)?;
        let mut flags = request.flags();
        if request.signalled || number >= *signal_due {
            flags |= wr_flag::SIGNALLED;
            *signal_due = self.next_signal_after(number);
        }
        (wr.flag.value, wr.user_ctx) = (flags, number);
        Ok(len)
    }

    #[inline(always)]
    fn next_signal_after(&self, number: u64) -> u64 {
        number + self.options.send_depth.div_ceil(2) as u64
    }

    /// Starts requests in order, as chains that each take one call of the device. Those that
    /// started leave the vector; after an error it begins with the one that was refused.
    pub fn post_all(&mut self, requests: &mut Vec<Request<'_>>) -> Result<()> {
        let (mut started, mut result) = (0, Ok(()));
        while started < requests.len() && result.is_ok() {
            let count;
            (count, result) = self.post_some(&mut requests[started..]);
            started += count;
        }
        requests.drain(..started);
        result
    }

    /// Posts one chain. Returns how many started, and why the next one could not.
    fn post_some(&mut self, requests: &mut [Request<'_>]) -> (usize, Result<()>) {
        if let Err(error) = self.make_room() {
            return (0, Err(error));
        }
        let (mut lens, mut count, mut checked) = ([0; CHAIN], 0, Ok(()));
        let mut signal_due = self.signal_due;
        for request in requests.iter().take(self.room().min(self.wrs.len())) {
            // SAFETY: the index is below the length of `wrs`.
            match unsafe { self.translate(&request.work, &request.buffers, count, &mut signal_due) }
            {
                Ok(len) => lens[count] = len as u32,
                Err(error) => {
                    checked = Err(error);
                    break;
                }
            }
            count += 1;
        }
        // SAFETY: that many were translated, and `in_flight` keeps what they name.
        let (count, posted) = unsafe { self.post_chain(count, signal_due) };
        for (request, len) in requests[..count].iter_mut().zip(lens) {
            self.terms.admit(&request.work, &mut self.in_flight).expect("it was admitted before");
            self.in_flight.push(&request.work, len as usize);
            if let Local::Buffers = request.work.local {
                self.in_flight.keep(mem::take(&mut request.buffers));
            }
        }
        (count, posted.and(checked))
    }

    /// Posts the first `count` of `wrs`. Returns how many started, and why the next did not.
    ///
    /// # Safety
    /// They must have been translated since the queue was found to be ready, and `in_flight` must
    /// be told of those that start.
    unsafe fn post_chain(&mut self, count: usize, signal_due: u64) -> (usize, Result<()>) {
        let (wrs, Some(last)) = (self.wrs.as_mut_ptr(), count.checked_sub(1)) else {
            return (0, Ok(()));
        };
        // SAFETY: the caller vouches for the entries.
        let result = unsafe {
            (0..last).for_each(|index| (*wrs.add(index)).next = wrs.add(index + 1));
            (*wrs.add(last)).next = ptr::null_mut();
            let result = self.raw.post(wrs);
            (*wrs).next = ptr::null_mut();
            result
        };
        let Err((error, bad)) = result else {
            self.signal_due = signal_due;
            return (count, Ok(()));
        };
        // An error in the arguments leaves `bad` unset, and starts nothing.
        ((0..count).find(|&index| wrs.wrapping_add(index) == bad).unwrap_or(0), Err(error))
    }

    /// Fails with the first request that did not start, or null.
    ///
    /// # Safety
    /// The queue must not have been shut down. The chain must be valid, and `in_flight` must keep
    /// all that it names.
    #[inline(always)]
    pub(super) unsafe fn post_raw(
        &mut self,
        first: *mut urma_jfs_wr_t,
    ) -> Result<(), (Error, *mut urma_jfs_wr_t)> {
        // SAFETY: the caller vouches for it.
        unsafe { self.raw.post(first) }
    }

    fn room(&self) -> usize {
        self.options.send_depth.saturating_sub(self.in_flight.len())
    }

    /// Succeeds if at least one request can be posted now.
    #[cold]
    fn make_room(&mut self) -> Result<()> {
        if self.room() == 0 {
            self.skip_silent()?;
        }
        self.post_remainder()?;
        if self.state != State::Ready {
            return Err(Error::Stopped);
        }
        if self.room() == 0 || self.remainder.is_some() {
            return Err(Error::Full);
        }
        self.room_until = self.in_flight.posted() + self.room() as u64;
        Ok(())
    }

    /// Retires requests up to the first that has something to report, and returns its record.
    #[inline(always)]
    fn skip_silent(&mut self) -> Result<Option<(u64, Status)>> {
        while let Some(record) = self.jfc.peek()? {
            let (number, status) = (record.user_ctx, Status(record.status.0));
            // Markers belong to no request.
            match record.status {
                urma_cr_status::URMA_CR_WR_FLUSH_ERR_DONE => {
                    self.jfc.consume();
                    self.collect_unstarted()?;
                    continue;
                }
                urma_cr_status::URMA_CR_WR_SUSPEND_DONE => {}
                _ if !self.in_flight.contains(number) => {}
                _ if self.in_flight.retire_silent(number, status) => {}
                _ => return Ok(Some((number, status))),
            }
            self.jfc.consume();
        }
        Ok(None)
    }

    /// The next completion, if there is one.
    #[inline(always)]
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        loop {
            let Some((number, status)) = self.skip_silent()? else {
                if self.remainder.is_some() && self.post_remainder()? {
                    continue;
                }
                return Ok(None);
            };
            let completion = self.in_flight.retire_oldest(number, status);
            if completion.is_some() {
                return Ok(completion);
            }
        }
    }

    /// The next completion. It polls for a moment, then sleeps.
    #[inline(always)]
    pub fn wait(&mut self, wait: impl Into<Wait>) -> Result<Completion> {
        // What is there already is not passed through memory.
        Ok(match self.poll()? {
            Some(completion) => completion,
            None => self.next_completion(wait.into())?,
        })
    }

    /// Has the next completion raise an event on the [`Jfce`].
    pub fn arm(&mut self) -> Result<()> {
        self.jfc.arm()
    }

    /// How many requests have not been retired. Each posted piece of a batch counts.
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// What receivers see as the source.
    pub fn id(&self) -> JettyId {
        self.raw.id
    }

    /// Its completion queue.
    pub fn jfc(&self) -> &Jfc {
        &self.jfc
    }

    /// The C handle, valid until `self` is dropped or [made anew](Self::recreate).
    pub fn as_raw(&self) -> *mut urma_jfs_t {
        self.raw.address.cast()
    }

    pub(super) fn bind(&mut self, target: &RemoteJetty) -> Result<()> {
        if self.options.mode != Mode::Connection {
            return Err(Error::Invalid("only a jetty in Mode::Connection can be bound"));
        }
        self.terms.suit(target)?;
        self.raw.bind(target)?;
        self.terms.bound = target.as_raw().addr();
        Ok(())
    }

    pub(super) fn unbind(&mut self) -> Result<()> {
        self.skip_silent()?;
        if self.state != State::Stopped && (self.in_flight() > 0 || self.remainder.is_some()) {
            return Err(Error::InUse);
        }
        self.raw.unbind()?;
        self.forget_binding();
        Ok(())
    }

    fn forget_binding(&mut self) {
        self.terms.bound = 0;
        self.in_flight.targets.deselect();
    }
}

impl Waitable for Jfs {
    #[inline]
    fn poll_once(&mut self) -> Result<Option<Completion>> {
        self.poll()
    }

    fn arm_all(&mut self) -> Result<()> {
        self.arm()
    }

    fn event_sources(&self) -> (&Jfce, [JfcId; 2]) {
        (self.jfc.jfce(), [self.jfc.id(); 2])
    }
}

impl fmt::Debug for Jfs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jfs").field("id", &self.id()).field("in_flight", &self.in_flight()).finish()
    }
}
