//! The progress engine, and the buffers that it lends.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use crate::c::*;
use crate::ledger::{Id, Outcome, Sdk, call, handle, sdk};
use crate::rxq::{Completion, Handler, Rxq};

struct Engine {
    event: OwnedFd,
    /// From a request for notification until it is cleared, the engine makes no progress.
    is_armed: bool,
    /// The queue that was served last.
    turn: Id,
}

struct Buffer {
    rxq: Id,
    bytes: Range<usize>,
}

/// What a `doca_eth_rxq_event_managed_recv` points at.
struct Event {
    timestamp_ns: Option<u64>,
}

impl Sdk {
    /// Wakes whoever asked to be notified.
    pub fn notify(&self, engine: Id) {
        if let Some(engine) = self.peek::<Engine>(engine).filter(|engine| engine.is_armed) {
            // SAFETY: the descriptor is open.
            unsafe { libc::eventfd_write(engine.event.as_raw_fd(), 1) };
        }
    }

    fn queues_with_work(&self, engine: Id) -> Vec<Id> {
        let has_work = |rxq: &Rxq| {
            !rxq.completions.is_empty() || rxq.state == DOCA_CTX_STATE_STOPPING && rxq.is_quiet()
        };
        let own = self.all::<Rxq>().filter(|(_, rxq)| rxq.engine == Some(engine));
        own.filter(|(_, rxq)| has_work(rxq)).map(|(id, _)| id).collect()
    }

    /// One step of progress, and the callback that it calls for. `Err` if there was none to make.
    fn step(&mut self, pe: Id) -> Outcome<Option<(Handler, Event, Id, doca_data)>> {
        let waiting = self.queues_with_work(pe);
        let engine = self.get::<Engine>(pe)?;
        let next = waiting.iter().find(|&&id| id > engine.turn).or(waiting.first());
        let id = *next.filter(|_| !engine.is_armed).ok_or(DOCA_ERROR_AGAIN)?;
        engine.turn = id;
        let rxq = self.get::<Rxq>(id)?;
        let Some(Completion { bytes, timestamp_ns }) = rxq.completions.pop_front() else {
            rxq.state = DOCA_CTX_STATE_IDLE;
            return Ok(None);
        };
        let (data, received, failed) = rxq.handlers.ok_or(DOCA_ERROR_BAD_STATE)?;
        let event = Event { timestamp_ns: rxq.has_timestamps.then_some(timestamp_ns) };
        let Some(bytes) = bytes else { return Ok(Some((failed, event, 0, data))) };
        rxq.lent += 1;
        Ok(Some((received, event, self.create(Buffer { rxq: id, bytes }, &[id]), data)))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_pe_create(pe: *mut *mut doca_pe) -> doca_error_t {
    call(|sdk| {
        let fd = libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK);
        if fd < 0 {
            return Err(DOCA_ERROR_NO_MEMORY);
        }
        let engine = Engine { event: OwnedFd::from_raw_fd(fd), is_armed: false, turn: 0 };
        *pe = handle(sdk.create(engine, &[]));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_pe_destroy(pe: *mut doca_pe) -> doca_error_t {
    call(|sdk| sdk.destroy::<Engine>(pe.addr(), DOCA_ERROR_IN_USE).map(drop))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_pe_connect_ctx(pe: *mut doca_pe, ctx: *mut doca_ctx) -> doca_error_t {
    call(|sdk| {
        sdk.get::<Engine>(pe.addr())?;
        sdk.idle_rxq(ctx.addr())?.engine = Some(pe.addr());
        sdk.parents(ctx.addr()).push(pe.addr());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_pe_progress(pe: *mut doca_pe) -> u8 {
    // The callback may call back in, so the lock is let go first.
    let step = sdk().step(pe.addr());
    let made_progress = step.is_ok();
    if let Ok(Some((Some(callback), mut event, buffer, data))) = step {
        callback((&raw mut event).cast(), handle(buffer), data);
    }
    made_progress.into()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_pe_get_notification_handle(
    pe: *const doca_pe,
    fd: *mut c_int,
) -> doca_error_t {
    call(|sdk| sdk.get::<Engine>(pe.addr()).map(|engine| *fd = engine.event.as_raw_fd()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_pe_request_notification(pe: *mut doca_pe) -> doca_error_t {
    call(|sdk| {
        sdk.get::<Engine>(pe.addr())?.is_armed = true;
        if !sdk.queues_with_work(pe.addr()).is_empty() {
            sdk.notify(pe.addr());
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_pe_clear_notification(pe: *mut doca_pe, _: c_int) -> doca_error_t {
    call(|sdk| {
        let engine = sdk.get::<Engine>(pe.addr())?;
        engine.is_armed = false;
        libc::eventfd_read(engine.event.as_raw_fd(), &mut 0);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_eth_rxq_event_managed_recv_get_timestamp(
    event: *const doca_eth_rxq_event_managed_recv,
    timestamp: *mut u64,
) -> doca_error_t {
    call(|_| {
        *timestamp = (*event.cast::<Event>()).timestamp_ns.ok_or(DOCA_ERROR_NOT_SUPPORTED)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_buf_get_data(
    buf: *const doca_buf,
    data: *mut *mut c_void,
) -> doca_error_t {
    call(|sdk| sdk.get::<Buffer>(buf.addr()).map(|buf| *data = buf.bytes.start as *mut c_void))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_buf_get_data_len(
    buf: *const doca_buf,
    len: *mut usize,
) -> doca_error_t {
    call(|sdk| sdk.get::<Buffer>(buf.addr()).map(|buf| *len = buf.bytes.len()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_buf_dec_refcount(buf: *mut doca_buf, left: *mut u16) -> doca_error_t {
    call(|sdk| {
        sdk.get::<Buffer>(buf.addr())?;
        let Buffer { rxq, bytes } = sdk.discard(buf.addr()).ok_or(DOCA_ERROR_INVALID_VALUE)?;
        // So that reading it after this fails a test.
        (bytes.start as *mut u8).write_bytes(0xdd, bytes.len());
        let rxq = sdk.get::<Rxq>(rxq)?;
        rxq.lent -= 1;
        rxq.free.push(bytes.start);
        if let Some(left) = left.as_mut() {
            *left = 0;
        }
        Ok(())
    })
}
