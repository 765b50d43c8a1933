//! Following an interface while a port receives from it: its fate, and its NIC's losses.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, RecvFlags, SocketType};

use super::netlink::Netlink;
use super::{Interface, Trying, sys};
use crate::packet::backend::Interrupt;
use crate::packet::{Error, Result};
use crate::sync::Event;

const LINK_NEWS: u64 = 0;
const OTHER: u64 = 1;

/// What a source sleeps on: its rings, its interrupt, and news of interfaces.
pub(super) struct Sleeper {
    epoll: OwnedFd,
    news: OwnedFd,
    netlink: Netlink,
    interface: Interface,
}

impl Sleeper {
    pub fn new(interface: &Interface) -> Result<(Self, Interrupt)> {
        let open = || {
            let news = sys::socket(AddressFamily::NETLINK, SocketType::RAW)?;
            net::bind(&news, &SocketAddrNetlink::new(0, libc::RTMGRP_LINK as u32))?;
            let (epoll, stop) = (epoll::create(CreateFlags::CLOEXEC)?, Arc::new(Event::new()?));
            epoll::add(&epoll, &news, EventData::new_u64(LINK_NEWS), EventFlags::IN)?;
            epoll::add(&epoll, &stop, EventData::new_u64(OTHER), EventFlags::IN)?;
            let netlink = Netlink::open()?;
            let sleeper = Self { epoll, news, netlink, interface: interface.clone() };
            std::io::Result::Ok((sleeper, Box::new(move || stop.set()) as Interrupt))
        };
        open().trying_to("watch the interface")
    }

    /// Wakes when `ring` gets frames. Only on the edge: a packet socket whose link was down stays
    /// ready with its error.
    pub fn wake_on(&self, ring: BorrowedFd<'_>) -> Result<()> {
        let flags = EventFlags::IN | EventFlags::ET;
        epoll::add(&self.epoll, ring, EventData::new_u64(OTHER), flags).trying_to("watch a ring")
    }

    /// Call it only after finding every ring empty. Fails if the interface is gone.
    pub fn sleep(&mut self) -> Result<()> {
        let mut events =
            [epoll::Event { flags: EventFlags::empty(), data: EventData::new_u64(OTHER) }; 8];
        retry_on_intr(|| epoll::wait(&self.epoll, &mut events, None))
            .trying_to("wait for frames")?;
        if events.iter().any(|event| { event.data }.u64() == LINK_NEWS) {
            self.check_interface()?;
        }
        Ok(())
    }

    /// News can be lost, so it is only a reason to look.
    fn check_interface(&mut self) -> Result<()> {
        while let Ok(_) | Err(Errno::NOBUFS) =
            net::recv(&self.news, &mut [0; 1], RecvFlags::DONTWAIT)
        {}
        let Some(now) = Interface::look_up(&mut self.netlink, self.interface.index)? else {
            return Err(Error::InterfaceGone(self.interface.name.clone()));
        };
        match (self.interface.check_up(), now.check_up()) {
            (Ok(()), Err(cause)) => tracing::warn!(%cause, "no frames until the link is back"),
            (Err(_), Ok(())) => tracing::info!(interface = now.name, "the link is back"),
            _ => {}
        }
        self.interface = now;
        Ok(())
    }
}

/// Counts the frames that a NIC has had no room for while a port was receiving from it.
pub(super) struct NicLosses {
    /// `None` once the count is final.
    netlink: Option<Netlink>,
    index: u32,
    last_reading: u64,
    total: u64,
}

impl NicLosses {
    pub fn new(interface: &Interface) -> Result<Self> {
        let netlink = Some(Netlink::open().trying_to("open a netlink socket")?);
        Ok(Self { netlink, index: interface.index, last_reading: interface.missed, total: 0 })
    }

    pub fn total(&mut self) -> Result<u64> {
        if let Some(netlink) = &mut self.netlink
            && let Some(Interface { missed, .. }) = Interface::look_up(netlink, self.index)?
        {
            // Some drivers start again from 0 when the link is reset.
            self.total += missed.checked_sub(self.last_reading).unwrap_or(missed);
            self.last_reading = missed;
        }
        Ok(self.total)
    }

    pub fn stop(&mut self) {
        if let Err(error) = self.total() {
            tracing::warn!(%error, "the NIC's last losses are not counted");
        }
        self.netlink = None;
    }
}
