//! What the kernel says of a network interface. It is asked by netlink, since sysfs may show
//! another namespace.

use std::io;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Trying;
use super::netlink::{Netlink, attributes};
use crate::packet::{Error, LinkType, Result};

/// What a frame may have beyond the MTU: the Ethernet header and two VLAN tags.
const FRAME_OVERHEAD: usize = 14 + 2 * 4;
const ARPHRD_RAWIP: u16 = 519;
const IFLA_XDP_ATTACHED: u16 = 2;
/// Fields of `rtnl_link_stats64`.
const RX_OVER_ERRORS: usize = 11;
const RX_FIFO_ERRORS: usize = 14;
const RX_MISSED_ERRORS: usize = 15;

/// `ifinfomsg`.
#[derive(Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct LinkHeader {
    family: [u8; 2],
    hardware: u16,
    index: u32,
    flags: u32,
    changed: u32,
}

/// An interface as it was at one moment.
#[derive(Clone, Debug, Default)]
pub(in crate::packet) struct Interface {
    pub name: String,
    pub index: u32,
    pub mtu: usize,
    /// Its `ARPHRD_` type.
    hardware: u16,
    flags: u32,
    /// The driver of a virtual interface, such as `veth`.
    pub kind: Option<String>,
    /// The most receive queues that it could have.
    pub max_queues: u32,
    pub has_xdp_program: bool,
    /// Frames that the NIC had no room for.
    pub missed: u64,
    other_names: Vec<String>,
}

impl Interface {
    pub fn find(name: &str) -> Result<Self> {
        let all = Netlink::open()
            .and_then(|mut it| links(&mut it, None))
            .trying_to("list the interfaces")?;
        let is_it = |it: &&Self| it.name == name || it.other_names.iter().any(|it| it == name);
        all.iter().find(is_it).cloned().ok_or_else(|| Error::UnknownInterface {
            name: name.into(),
            known: all.into_iter().map(|interface| interface.name).collect(),
        })
    }

    /// `None` if the interface is gone.
    pub(super) fn look_up(netlink: &mut Netlink, index: u32) -> Result<Option<Self>> {
        match links(netlink, Some(index)) {
            Err(cause) if cause.raw_os_error() == Some(libc::ENODEV) => Ok(None),
            links => Ok(links.trying_to("read the state of the interface")?.pop()),
        }
    }

    pub fn check_up(&self) -> Result<()> {
        let has = |flag: i32| self.flags & flag as u32 != 0;
        if has(libc::IFF_UP) && has(libc::IFF_LOWER_UP) {
            return Ok(());
        }
        Err(Error::LinkDown { name: self.name.clone(), is_enabled: has(libc::IFF_UP) })
    }

    pub fn longest_frame(&self) -> usize {
        self.mtu + FRAME_OVERHEAD
    }

    pub fn link_type(&self) -> Result<LinkType> {
        match self.hardware {
            libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK => Ok(LinkType::Ethernet),
            libc::ARPHRD_NONE | ARPHRD_RAWIP => Ok(LinkType::RawIp),
            other => Err(Error::Unsupported(format!(
                "{} has hardware type {other}: use an Ethernet, loopback or raw IP interface",
                self.name
            ))),
        }
    }

    fn parse(message: &[u8]) -> Option<Self> {
        let (LinkHeader { hardware, index, flags, .. }, rest) =
            LinkHeader::read_from_prefix(message).ok()?;
        let mut link = Self { hardware, index, flags, ..Self::default() };
        let text = |value: &[u8]| String::from_utf8_lossy(value).trim_end_matches('\0').to_owned();
        let inner =
            |value, wanted| attributes(value).filter(move |it| it.0 == wanted).map(|it| it.1);
        for (kind, value) in attributes(rest) {
            match kind {
                libc::IFLA_IFNAME => link.name = text(value),
                libc::IFLA_MTU => link.mtu = u32::read_from_bytes(value).ok()? as usize,
                libc::IFLA_NUM_RX_QUEUES => link.max_queues = u32::read_from_bytes(value).ok()?,
                libc::IFLA_LINKINFO => {
                    link.kind = inner(value, libc::IFLA_INFO_KIND).next().map(text)
                }
                libc::IFLA_PROP_LIST => {
                    link.other_names = inner(value, libc::IFLA_ALT_IFNAME).map(text).collect();
                }
                libc::IFLA_XDP => {
                    link.has_xdp_program = inner(value, IFLA_XDP_ATTACHED).any(|mode| mode != [0]);
                }
                libc::IFLA_STATS64 => {
                    let (stats, _) = <[u64; 16]>::read_from_prefix(value).ok()?;
                    // Some drivers report one overflow in both.
                    let overflows = stats[RX_OVER_ERRORS].max(stats[RX_FIFO_ERRORS]);
                    link.missed = stats[RX_MISSED_ERRORS] + overflows;
                }
                _ => {}
            }
        }
        Some(link)
    }
}

/// One interface, or all.
fn links(netlink: &mut Netlink, index: Option<u32>) -> io::Result<Vec<Interface>> {
    let link = LinkHeader { index: index.unwrap_or(0), ..LinkHeader::default() };
    netlink.ask(libc::RTM_GETLINK, index.is_none(), link.as_bytes(), Interface::parse)
}
