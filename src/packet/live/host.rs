//! What a live port asks of its interface: promiscuous mode and multicast groups.
//!
//! Sockets hold both, so the kernel takes them back however the process ends.

use std::fmt;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use foldhash::{HashMap, HashSet};
use rustix::net::{AddressFamily, SocketType};

use super::{Interface, Trying, sys};
use crate::packet::{Error, Result};
use crate::sync::lock;

/// A multicast group, and the one source that is wanted, if not all are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::packet) struct Membership {
    pub group: IpAddr,
    pub source: Option<IpAddr>,
}

impl Membership {
    fn check(&self) -> Result<()> {
        let flaw = match self.source {
            _ if !self.group.is_multicast() => "the group is not a multicast address",
            Some(source) if source.is_ipv4() != self.group.is_ipv4() => "their IP versions differ",
            Some(source) if source.is_multicast() || source.is_unspecified() => {
                "the source is not a host's address"
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid(format!("cannot join {self}: {flaw}")))
    }
}

impl fmt::Display for Membership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.source {
            Some(source) => write!(f, "{} from {source}", self.group),
            None => self.group.fmt(f),
        }
    }
}

/// A socket that holds memberships of one IP version, and receives nothing. The kernel limits
/// their number (to 20 for IPv4), and would merge two of one group.
struct Holder {
    socket: OwnedFd,
    is_ipv4: bool,
    groups: HashSet<IpAddr>,
    is_full: bool,
}

#[derive(Default)]
struct Groups {
    holders: Vec<Holder>,
    /// The holder of each.
    joined: HashMap<Membership, usize>,
}

impl Groups {
    fn join(&mut self, interface: u32, membership: Membership) -> std::io::Result<()> {
        let Membership { group, source } = membership;
        let is_ipv4 = group.is_ipv4();
        while !self.joined.contains_key(&membership) {
            let fits =
                |it: &Holder| it.is_ipv4 == is_ipv4 && !it.is_full && !it.groups.contains(&group);
            let Some(at) = self.holders.iter().rposition(fits) else {
                let family = if is_ipv4 { AddressFamily::INET } else { AddressFamily::INET6 };
                let socket = sys::socket(family, SocketType::DGRAM)?;
                self.holders.push(Holder {
                    socket,
                    is_ipv4,
                    groups: HashSet::default(),
                    is_full: false,
                });
                continue;
            };
            let holder = &mut self.holders[at];
            match sys::set_membership(&holder.socket, interface, group, source, true) {
                Ok(()) => {
                    holder.groups.insert(group);
                    self.joined.insert(membership, at);
                }
                Err(cause) => match cause.raw_os_error() {
                    Some(libc::ENOBUFS | libc::ENOMEM) if !holder.groups.is_empty() => {
                        holder.is_full = true;
                    }
                    _ => return Err(cause),
                },
            }
        }
        Ok(())
    }
}

pub(in crate::packet) struct Host {
    /// DOCA can drive a NIC that has no interface in this namespace.
    interface: Result<u32>,
    groups: Mutex<Groups>,
    _promiscuity: Option<OwnedFd>,
}

impl Host {
    pub fn new(interface: Result<Interface>, promiscuous: bool) -> Result<Self> {
        let interface = interface.map(|interface| interface.index);
        let promiscuity = promiscuous.then(|| make_promiscuous(interface.clone()?)).transpose()?;
        Ok(Self { interface, groups: Mutex::default(), _promiscuity: promiscuity })
    }

    pub fn join(&self, membership: Membership) -> Result<()> {
        membership.check()?;
        let joined = lock(&self.groups).join(self.interface.clone()?, membership);
        joined.trying_to(&format!("join {membership}"))
    }

    pub fn leave(&self, membership: Membership) -> Result<()> {
        let Groups { holders, joined } = &mut *lock(&self.groups);
        let holder = joined.get(&membership).map(|&at| &mut holders[at]).ok_or_else(|| {
            Error::Invalid(format!("cannot leave {membership}: the port has not joined it"))
        })?;
        let Membership { group, source } = membership;
        sys::set_membership(&holder.socket, self.interface.clone()?, group, source, false)
            .trying_to(&format!("leave {membership}"))?;
        holder.groups.remove(&group);
        holder.is_full = false;
        joined.remove(&membership);
        Ok(())
    }
}

fn make_promiscuous(interface: u32) -> Result<OwnedFd> {
    const WHAT: &str = "enter promiscuous mode";
    let socket =
        sys::socket(AddressFamily::PACKET, SocketType::RAW).privileged_to(WHAT, "cap_net_raw")?;
    let request = libc::packet_mreq {
        mr_ifindex: interface as i32,
        mr_type: libc::PACKET_MR_PROMISC as u16,
        mr_alen: 0,
        mr_address: [0; 8],
    };
    sys::set_packet_option(&socket, libc::PACKET_ADD_MEMBERSHIP, &request).trying_to(WHAT)?;
    Ok(socket)
}
