//! EIDs as text and as IP addresses. The software device's EID is its IP address.

use std::ffi::{CStr, c_char};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use wharfage::sys::urma::*;

use crate::argument::{Given, Live};
use crate::call::{Count, Failure, Status};

/// `urma_net_addr_t`.
#[derive(Default)]
#[repr(C)]
pub struct NetAddress {
    family: libc::sa_family_t,
    /// An IPv4 address takes the first word.
    ip: [u32; 4],
    vlan: u64,
    mac: [u8; 6],
    prefix_len: u32,
}

const _: () = assert!(size_of::<NetAddress>() == 48);

fn eid_of(ip: impl Into<IpAddr>) -> urma_eid_t {
    let raw = match ip.into() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    urma_eid_t { raw: raw.octets() }
}

/// An IP address, or a number in C's notation that stands for an IPv4 one.
fn parse(text: &str) -> Option<IpAddr> {
    let (digits, radix) = match text.as_bytes() {
        [] | [_] | [_, _] => return None,
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    let number = || u32::from_str_radix(digits, radix).ok().map(|it| Ipv4Addr::from(it).into());
    text.parse().ok().or_else(number)
}

export!(
    fn urma_u32_to_eid(ipv4: u32, eid: Given<urma_eid_t>) {
        eid.write_unaligned(eid_of(Ipv4Addr::from(ipv4)));
        Ok(())
    }

    fn urma_str_to_eid(text: Given<c_char>, eid: Given<urma_eid_t>) -> Count {
        let text = CStr::from_ptr(text).to_string_lossy();
        let not_one = || Failure::new(libc::EINVAL, format!("{text:?} is not an EID"));
        eid.write_unaligned(eid_of(parse(&text).ok_or_else(not_one)?));
        Ok(0)
    }

    fn urma_get_eid_by_ip(
        _context: Live<urma_context_t>,
        address: Given<NetAddress>,
        eid: Given<urma_eid_t>,
    ) -> Status {
        let ip = &raw const (*address).ip;
        eid.write_unaligned(match (*address).family.into() {
            libc::AF_INET => eid_of(*ip.cast::<[u8; 4]>()),
            libc::AF_INET6 => eid_of(*ip.cast::<[u8; 16]>()),
            _ => return Err(Failure::new(libc::EINVAL, "the family is not AF_INET or AF_INET6")),
        });
        Ok(())
    }

    fn urma_get_ip_by_eid(
        _context: Live<urma_context_t>,
        eid: Given<urma_eid_t>,
        address: Given<NetAddress>,
    ) -> Status {
        address.write(NetAddress::default());
        let out = &raw mut (*address).ip;
        (*address).family = match Ipv6Addr::from(eid.read_unaligned().raw).to_canonical() {
            IpAddr::V4(ip) => {
                *out.cast() = ip.octets();
                libc::AF_INET
            }
            IpAddr::V6(ip) => {
                *out.cast() = ip.octets();
                libc::AF_INET6
            }
        } as libc::sa_family_t;
        Ok(())
    }
);
