//! The send queue, alone or as half of a Jetty.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem, ptr, slice};

use super::error::{self, Error, Refused, Result};
use super::handle::Handle;
use super::in_flight::InFlight;
use super::jfc::{RawJfc, Waitable};
use super::jfr::RawJfr;
use super::request::same_context;
use super::{Completion, Context, JettyId, Jfc, Jfr, QueueConfig, Request, Status};
use crate::sync::{Spinner, Wait};
use crate::sys::urma::*;

/// The most requests in one call of the device.
const CHAIN: usize = 32;
/// How long a queue in the error state has to report that it has stopped.
const FLUSH_TIME: Duration = Duration::from_secs(1);

pub(super) enum RawSender {
    Jfs(Handle<urma_jfs_t, Arc<RawJfc>>),
    Jetty(Handle<urma_jetty_t, (Arc<RawJfc>, Arc<RawJfr>)>),
}

/// A send queue that receives nothing. Completions come in the order posted.
///
/// Dropping it abandons the requests in flight: each may or may not have happened.
pub struct Jfs {
    pub(super) raw: RawSender,
    pub(super) in_flight: InFlight,
    pub(super) jfc: Jfc,
    context: Context,
    api: &'static Api,
    depth: usize,
    max_inline: usize,
    /// Slots free up only through completions, so one is asked for at least this often.
    signal_interval: u64,
    last_signalled: u64,
    wrs: Vec<urma_jfs_wr_t>,
    /// The same number for each of `wrs`.
    sges: Vec<urma_sge_t>,
    sges_per_wr: usize,
    deleted: bool,
}

// SAFETY: the pointers in `wrs` and `sges` mean something only during a post.
unsafe impl Send for Jfs {}

impl Jfs {
    /// A send queue whose completions go to `jfc`.
    pub fn new(jfc: Jfc, config: &QueueConfig) -> Result<Self> {
        Self::create(jfc, None, config)
    }

    /// With a `jfr`, the C object is a jetty.
    pub(super) fn create(jfc: Jfc, jfr: Option<&Jfr>, config: &QueueConfig) -> Result<Self> {
        let context = jfc.context().clone();
        config.check_send(&context, jfc.depth)?;
        let mut bits = urma_jfs_flag__bindgen_ty_1::default();
        bits.set_lock_free(1);
        bits.set_error_suspend(config.suspend_on_error.into());
        let mut jfs_cfg = urma_jfs_cfg_t {
            depth: config.send_depth as u32,
            flag: urma_jfs_flag_t { bs: bits },
            trans_mode: urma_transport_mode::URMA_TM_RM,
            priority: context.limits().priority,
            max_sge: config.send_pieces as u8,
            max_rsge: 1,
            max_inline_data: config.inline as u32,
            rnr_retry: URMA_TYPICAL_RNR_RETRY as u8,
            // 4.3 s. The typical half second is too short for a peer that is software.
            err_timeout: 20,
            jfc: jfc.as_raw(),
            user_ctx: 0,
        };
        let api = context.api();
        // SAFETY: the flags are plain bits, the arguments are valid, and each handle keeps the
        // queues that it names.
        let raw = unsafe {
            if let Some(jfr) = jfr {
                same_context(&context, jfr.jfc().context())?;
                let mut config = urma_jetty_cfg_t { jfs_cfg, ..Default::default() };
                config.flag.bs.set_share_jfr(1);
                config.__bindgen_anon_1.shared.jfr = jfr.as_raw();
                config.__bindgen_anon_1.shared.jfc = jfr.jfc().as_raw();
                let make = || (api.urma_create_jetty)(context.as_raw(), &mut config);
                let destructor = ("urma_delete_jetty", api.urma_delete_jetty);
                let parents = (jfc.raw.clone(), jfr.raw.clone());
                RawSender::Jetty(Handle::create("urma_create_jetty", make, destructor, parents)?)
            } else {
                let make = || (api.urma_create_jfs)(context.as_raw(), &mut jfs_cfg);
                let destructor = ("urma_delete_jfs", api.urma_delete_jfs);
                RawSender::Jfs(Handle::create(
                    "urma_create_jfs",
                    make,
                    destructor,
                    jfc.raw.clone(),
                )?)
            }
        };
        let (depth, sges_per_wr) = (config.send_depth, config.send_pieces + 1);
        Ok(Self {
            raw,
            in_flight: InFlight::new(depth),
            jfc,
            context,
            api,
            depth,
            max_inline: config.inline,
            signal_interval: depth.div_ceil(2) as u64,
            last_signalled: 0,
            wrs: vec![Default::default(); CHAIN.min(depth)],
            sges: vec![Default::default(); CHAIN.min(depth) * sges_per_wr],
            sges_per_wr,
            deleted: false,
        })
    }

    /// Starts a request.
    #[inline(always)]
    pub fn post(&mut self, mut request: Request<'_>) -> Result<(), Refused> {
        match self.post_one(&mut request) {
            Ok(()) => Ok(()),
            Err(error) => Err(Refused { error, buffers: request.into_buffers() }),
        }
    }

    #[inline(always)]
    fn post_one(&mut self, request: &mut Request<'_>) -> Result<()> {
        self.room()?;
        let mut signalled = self.last_signalled;
        let len = self.translate(request, 0, &mut signalled)?;
        let wr = self.wrs.as_mut_ptr();
        // SAFETY: `translate` has checked the request, and `in_flight` keeps what it names.
        unsafe { self.post_raw(wr) }.map_err(|(error, _)| error)?;
        self.last_signalled = signalled;
        self.in_flight.push(request, len);
        Ok(())
    }

    /// Makes `request` the end of a chain, at `index`. Returns its length.
    #[inline(always)]
    fn translate(
        &mut self,
        request: &Request<'_>,
        index: usize,
        last_signalled: &mut u64,
    ) -> Result<usize> {
        assert!(index < self.wrs.len());
        // Through raw pointers, as the earlier requests of the chain point into `sges`.
        // SAFETY: the index is in range, and each request has its own entries.
        let (wr, sges) = unsafe {
            let sges = self.sges.as_mut_ptr().add(index * self.sges_per_wr);
            (
                &mut *self.wrs.as_mut_ptr().add(index),
                slice::from_raw_parts_mut(sges, self.sges_per_wr),
            )
        };
        let number = self.in_flight.posted() + 1 + index as u64;
        let signal = request.signalled || number - *last_signalled >= self.signal_interval;
        let len = request.translate(&self.context, self.max_inline, signal, wr, sges)?;
        (wr.user_ctx, wr.next) = (number, ptr::null_mut());
        if signal {
            *last_signalled = number;
        }
        Ok(len)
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
        let room = match self.room() {
            Ok(room) => room.min(self.wrs.len()).min(requests.len()),
            Err(error) => return (0, Err(error)),
        };
        let (mut lens, mut count, mut result) = ([0; CHAIN], 0, Ok(()));
        let mut signalled = self.last_signalled;
        for request in &requests[..room] {
            match self.translate(request, count, &mut signalled) {
                Ok(len) => lens[count] = len as u32,
                Err(error) => {
                    result = Err(error);
                    break;
                }
            }
            count += 1;
        }
        if count == 0 {
            return (0, result);
        }
        let wrs = self.wrs.as_mut_ptr();
        // SAFETY: `translate` has checked that many requests, and `in_flight` keeps what they name.
        let refusal = unsafe {
            (1..count).for_each(|index| (*wrs.add(index - 1)).next = wrs.add(index));
            self.post_raw(wrs)
        };
        if let Err((error, bad)) = refusal {
            // An error in the arguments leaves `bad` unset, and starts nothing.
            count = (0..count).find(|&index| wrs.wrapping_add(index) == bad).unwrap_or(0);
            (result, signalled) = (Err(error), self.last_signalled);
        }
        self.last_signalled = signalled;
        for (request, len) in requests[..count].iter_mut().zip(lens) {
            self.in_flight.push(request, len as usize);
        }
        (count, result)
    }

    /// Fails with the first request that did not start, or null.
    ///
    /// # Safety
    /// The chain must be valid, and `in_flight` must keep all that it names.
    #[inline(always)]
    pub(super) unsafe fn post_raw(
        &mut self,
        first: *mut urma_jfs_wr_t,
    ) -> Result<(), (Error, *mut urma_jfs_wr_t)> {
        let (api, mut bad) = (self.api, ptr::null_mut());
        // SAFETY: the handle is live and ours alone, and the caller vouches for the chain.
        let (call, code) = unsafe {
            match &self.raw {
                RawSender::Jfs(jfs) => {
                    ("urma_post_jfs_wr", (api.urma_post_jfs_wr)(jfs.as_ptr(), first, &mut bad))
                }
                RawSender::Jetty(jetty) => {
                    let post = api.urma_post_jetty_send_wr;
                    ("urma_post_jetty_send_wr", post(jetty.as_ptr(), first, &mut bad))
                }
            }
        };
        error::check(call, code).map_err(|error| (error, bad))
    }

    /// How many requests fit, if any do.
    #[inline(always)]
    fn room(&mut self) -> Result<usize> {
        match self.depth - self.in_flight.len() {
            0 => self.make_room(),
            room => Ok(room),
        }
    }

    #[cold]
    fn make_room(&mut self) -> Result<usize> {
        self.skip_silent()?;
        Some(self.depth - self.in_flight.len()).filter(|&room| room > 0).ok_or(Error::QueueFull)
    }

    /// Retires requests up to the first that has something to report, and returns its record.
    #[inline]
    fn skip_silent(&mut self) -> Result<Option<(u64, Status)>> {
        while let Some(record) = self.jfc.peek()? {
            let (number, status) = (record.user_ctx, Status(record.status.0));
            // Markers belong to no request.
            let marker = matches!(
                record.status,
                urma_cr_status::URMA_CR_WR_SUSPEND_DONE | urma_cr_status::URMA_CR_WR_FLUSH_ERR_DONE
            );
            if !marker
                && self.in_flight.contains(number)
                && !self.in_flight.retire_silent(number, status)
            {
                return Ok(Some((number, status)));
            }
            self.jfc.consume();
        }
        Ok(None)
    }

    /// The next completion, if there is one.
    #[inline]
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        let record = self.skip_silent()?;
        Ok(record.map(|(number, status)| self.in_flight.retire_oldest(number, status)))
    }

    /// The next completion. It polls for a moment, then sleeps.
    pub fn wait(&mut self, wait: impl Into<Wait>) -> Result<Completion> {
        self.next_completion(wait.into())
    }

    /// Has the next completion raise an event on the [`Jfce`](super::Jfce).
    pub fn arm(&mut self) -> Result<()> {
        self.jfc.arm()
    }

    /// How many requests have not been retired.
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// What receivers see as the source.
    pub fn id(&self) -> JettyId {
        // SAFETY: the handle is live, and these fields do not change.
        unsafe {
            match &self.raw {
                RawSender::Jfs(jfs) => (*jfs.as_ptr()).jfs_id.into(),
                RawSender::Jetty(jetty) => (*jetty.as_ptr()).jetty_id.into(),
            }
        }
    }

    /// Its completion queue.
    pub fn jfc(&self) -> &Jfc {
        &self.jfc
    }

    /// The C handle, valid while `self` is.
    pub fn as_raw(&self) -> *mut urma_jfs_t {
        self.raw_address().cast()
    }

    pub(super) fn raw_address(&self) -> *mut () {
        match &self.raw {
            RawSender::Jfs(jfs) => jfs.as_ptr().cast(),
            RawSender::Jetty(jetty) => jetty.as_ptr().cast(),
        }
    }

    /// Like dropping it, but reports the first failure.
    pub fn close(mut self) -> Result<()> {
        self.shut_down()
    }

    /// Stops the device, drains, destroys, and only then lets go of what was in flight.
    pub(super) fn shut_down(&mut self) -> Result<()> {
        let (closed, inherited) = match &self.raw {
            RawSender::Jfs(jfs) => (jfs.is_closed(), jfs.is_inherited()),
            RawSender::Jetty(jetty) => (jetty.is_closed(), jetty.is_inherited()),
        };
        if closed {
            return Ok(());
        }
        let stopped = if inherited { Ok(()) } else { self.stop() };
        if let Err(error) = &stopped {
            // A delete that succeeds has stopped the queue too.
            tracing::warn!(%error, "could not drain a send queue before deleting it");
        }
        let deleted = match &mut self.raw {
            RawSender::Jfs(jfs) => jfs.close(),
            RawSender::Jetty(jetty) => jetty.close(),
        };
        let in_flight = mem::replace(&mut self.in_flight, InFlight::new(0));
        if inherited || deleted.is_err() {
            mem::forget(in_flight);
            return deleted;
        }
        self.deleted = true;
        stopped.and(self.jfc.shut_down())
    }

    /// Whether the device is known to be done with it.
    pub(super) fn is_deleted(&self) -> bool {
        self.deleted
    }

    fn stop(&mut self) -> Result<()> {
        let (api, state) = (self.api, urma_jetty_state::URMA_JETTY_STATE_ERROR);
        // SAFETY: the handle is live and ours alone.
        unsafe {
            match &self.raw {
                RawSender::Jfs(jfs) => {
                    let mut attr = urma_jfs_attr_t { mask: urma_jfs_attr_mask::JFS_STATE.0, state };
                    error::check(
                        "urma_modify_jfs",
                        (api.urma_modify_jfs)(jfs.as_ptr(), &mut attr),
                    )?;
                }
                RawSender::Jetty(jetty) => {
                    let mask = urma_jetty_attr_mask::JETTY_STATE.0;
                    let mut attr = urma_jetty_attr_t { mask, rx_threshold: 0, state };
                    let status = (api.urma_modify_jetty)(jetty.as_ptr(), &mut attr);
                    error::check("urma_modify_jetty", status)?;
                }
            }
        }
        let (wait, mut spinner) = (Wait::For(FLUSH_TIME).start(), Spinner::default());
        loop {
            match self.jfc.peek()?.map(|record| record.status) {
                Some(urma_cr_status::URMA_CR_WR_FLUSH_ERR_DONE) => break,
                Some(_) => self.jfc.consume(),
                None if wait.expired() => return Err(Error::TimedOut),
                None if spinner.spin(wait) => {}
                None => std::thread::sleep(Duration::from_micros(100)),
            }
        }
        let mut record = urma_cr_t::default();
        for _ in 0..self.depth {
            // SAFETY: the handle is live and ours alone, and there is room for one record.
            let flushed = unsafe {
                match &self.raw {
                    RawSender::Jfs(jfs) => error::count(
                        "urma_flush_jfs",
                        (api.urma_flush_jfs)(jfs.as_ptr(), 1, &mut record),
                    ),
                    RawSender::Jetty(jetty) => {
                        let count = (api.urma_flush_jetty)(jetty.as_ptr(), 1, &mut record);
                        error::count("urma_flush_jetty", count)
                    }
                }
            };
            if flushed? == 0 {
                break;
            }
        }
        Ok(())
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

    fn jfcs(&self) -> [&Jfc; 2] {
        [&self.jfc; 2]
    }
}

impl Drop for Jfs {
    fn drop(&mut self) {
        // A failure is logged.
        let _ = self.shut_down();
    }
}

impl fmt::Debug for Jfs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jfs").field("id", &self.id()).field("in_flight", &self.in_flight()).finish()
    }
}
