//! Where a context is. Its EID and uasid say that alone.

use std::io;
use std::net::{Ipv6Addr, SocketAddr};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Network;
use crate::net::Service;
use crate::sys::urma::{urma_eid_t, urma_jetty_id_t};

/// The EID of contexts that only their own host reaches. Nothing can listen on it.
const LOCAL: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1);

/// On a network, the EID is the IP address and the lower half of the uasid is the TCP port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub(super) struct Address {
    pub eid: [u8; 16],
    pub uasid: u32,
}

pub(super) fn eid_on(network: Option<&Network>) -> [u8; 16] {
    match network.map(Network::ip) {
        Some(std::net::IpAddr::V4(ip)) => ip.to_ipv6_mapped(),
        Some(std::net::IpAddr::V6(ip)) => ip,
        None => LOCAL,
    }
    .octets()
}

impl Address {
    pub fn new(eid: urma_eid_t, uasid: u32) -> Self {
        // SAFETY: an EID is plain bytes.
        Self { eid: unsafe { eid.raw }, uasid }
    }

    /// Its random part tells a context from an earlier one on the same port.
    pub fn random(eid: [u8; 16], port: Option<u16>) -> io::Result<Self> {
        let random = crate::sync::random()?;
        Ok(Self { eid, uasid: port.map_or(random, |port| random << 16 | u32::from(port)) })
    }

    pub fn id(self, id: u32) -> urma_jetty_id_t {
        urma_jetty_id_t { eid: urma_eid_t { raw: self.eid }, uasid: self.uasid, id }
    }

    /// The name of its Unix socket. The version keeps other formats apart.
    pub fn name(self) -> String {
        format!("soft3/{}/{:08x}", Ipv6Addr::from(self.eid), self.uasid)
    }

    pub fn service(self) -> Service {
        Service::named(&self.name())
    }

    pub fn tcp(self) -> Option<SocketAddr> {
        let ip = Ipv6Addr::from(self.eid);
        (ip != LOCAL).then(|| SocketAddr::new(ip.to_canonical(), self.uasid as u16))
    }
}
