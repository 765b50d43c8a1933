//! What a device reports apart from completions.

use std::os::fd::BorrowedFd;

use super::error::{self, Error, Result};
use super::{Context, JettyId, JfcId};
use crate::sync::{Wait, sleep_on};
use crate::sys::urma::{urma_async_event_type as Type, *};

/// An asynchronous event. It has been acknowledged, so it holds nothing up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The [`Jetty`](super::Jetty) or [`Jfs`](super::Jfs) of this id is suspended or has failed.
    SendQueueFailed(JettyId),
    /// The [`Jfr`](super::Jfr) of this id has failed.
    ReceiveQueueFailed(JettyId),
    /// The receive queue of this id has fallen below its [mark](super::Jfr::warn_below).
    ReceivesLow(JettyId),
    /// A completion queue has overflowed or failed.
    JfcFailed(JfcId),
    /// The port of this number has come up.
    PortUp(u32),
    /// The port of this number has gone down.
    PortDown(u32),
    /// The EID of this index has changed.
    EidChanged(u32),
    /// The device has failed, and must be opened again.
    DeviceFailed,
    /// Another `urma_async_event_type`.
    Other(u32),
}

impl Event {
    /// # Safety
    /// The event must come from the device, and not have been acknowledged.
    unsafe fn from_raw(event: &urma_async_event_t) -> Self {
        let element = &event.element;
        // SAFETY: the type says which member is set, and a handle lives until the acknowledgement.
        unsafe {
            match event.event_type {
                Type::URMA_EVENT_JFS_ERR => Self::SendQueueFailed((*element.jfs).jfs_id.into()),
                Type::URMA_EVENT_JETTY_ERR => {
                    Self::SendQueueFailed((*element.jetty).jetty_id.into())
                }
                Type::URMA_EVENT_JFR_ERR => Self::ReceiveQueueFailed((*element.jfr).jfr_id.into()),
                Type::URMA_EVENT_JFR_LIMIT => Self::ReceivesLow((*element.jfr).jfr_id.into()),
                Type::URMA_EVENT_JETTY_LIMIT => Self::ReceivesLow((*element.jetty).jetty_id.into()),
                Type::URMA_EVENT_JFC_ERR => Self::JfcFailed(JfcId::of(element.jfc)),
                Type::URMA_EVENT_PORT_ACTIVE => Self::PortUp(element.port_id),
                Type::URMA_EVENT_PORT_DOWN => Self::PortDown(element.port_id),
                Type::URMA_EVENT_EID_CHANGE => Self::EidChanged(element.eid_idx),
                Type::URMA_EVENT_DEV_FATAL => Self::DeviceFailed,
                other => Self::Other(other.0),
            }
        }
    }
}

impl Context {
    /// The next asynchronous event, if there is one. Events need not be taken.
    pub fn poll_event(&self) -> Result<Option<Event>> {
        self.while_no_queue_is_deleted(|| self.take_event())
    }

    /// The next asynchronous event.
    pub fn wait_event(&self, wait: impl Into<Wait>) -> Result<Event> {
        let wait = wait.into().start();
        loop {
            let is_last_try = wait.expired();
            let event = self.poll_event()?;
            if event.is_some() || is_last_try {
                return event.ok_or(Error::TimedOut);
            }
            sleep_on([self.event_fd()], wait).map_err(Error::system("sleep"))?;
        }
    }

    /// A descriptor for `epoll` that is readable while there is an [event](Self::poll_event).
    pub fn event_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open while the context is live.
        unsafe { BorrowedFd::borrow_raw((*self.as_raw()).async_fd) }
    }

    fn take_event(&self) -> Result<Option<Event>> {
        use rustix::event::{PollFd, PollFlags, poll};
        // The call would block if there were none.
        let mut ready = [PollFd::from_borrowed_fd(self.event_fd(), PollFlags::IN)];
        let polled = rustix::io::retry_on_intr(|| poll(&mut ready, Some(&Default::default())));
        if polled.map_err(|error| Error::system("look for events")(error.into()))? == 0 {
            return Ok(None);
        }
        let (api, mut raw) = (self.api(), urma_async_event_t::default());
        // SAFETY: the context is live, and the event is read before it is acknowledged.
        unsafe {
            error::check(
                "urma_get_async_event",
                (api.urma_get_async_event)(self.as_raw(), &mut raw),
            )?;
            let event = Event::from_raw(&raw);
            (api.urma_ack_async_event)(&mut raw);
            Ok(Some(event))
        }
    }
}
