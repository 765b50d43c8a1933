//! A rule's pattern as DOCA matches.

use super::error::inexpressible;
use crate::packet::Result;
use crate::packet::key::{Bits, ETHER_IPV4, ETHER_IPV6, Field, Pattern, Side, TCP, UDP};
use crate::sys::doca::{wharfage_doca_fields, wharfage_doca_match};

/// The default matches every frame.
pub type NicMatch = wharfage_doca_match;

/// Hop-by-hop options, routing, fragment, authentication and destination options.
const IPV6_EXTENSIONS: [u8; 5] = [0, 43, 44, 51, 60];

/// Disjoint matches that together take what `pattern` takes. One match has one IP version, one
/// transport and one kind of tagging, so there are up to eight.
pub fn matches(pattern: &Pattern) -> Result<Vec<NicMatch>> {
    let Pattern { value, mask } = pattern;
    let asked = |field| (mask.get(field) != 0).then(|| value.get(field));
    let needs = |flag| asked(flag) == Some(1);
    let protocol = asked(Field::PROTOCOL).map(|protocol| protocol as u8);

    let tags: &[u8] = if needs(Field::HAS_VLAN) { &[1, 2] } else { &[0] };
    let versions: &[u8] = match asked(Field::ETHER_TYPE).map(|ether_type| ether_type as u16) {
        _ if !needs(Field::HAS_IP) => &[0],
        Some(ETHER_IPV4) => &[4],
        Some(ETHER_IPV6) => &[6],
        _ => &[4, 6],
    };
    let transports: &[u8] = match protocol {
        _ if !needs(Field::HAS_PORTS) => &[0],
        Some(TCP) => &[TCP],
        Some(UDP) => &[UDP],
        _ => &[TCP, UDP],
    };
    if let Some(number) = protocol.filter(|number| IPV6_EXTENSIONS.contains(number))
        && versions.contains(&6)
    {
        return Err(inexpressible(format!(
            "protocol {number} is an IPv6 extension header, which rules skip and the NIC may not: \
             start from `Match::ipv4()`"
        )));
    }

    let mut common = NicMatch { value: fields(value), mask: fields(mask), ..NicMatch::default() };
    // The header types imply these.
    for fields in [&mut common.value, &mut common.mask] {
        if needs(Field::HAS_IP) {
            fields.ether_type = 0;
        }
        if needs(Field::HAS_PORTS) {
            fields.protocol = 0;
        }
    }
    let mut matches = Vec::new();
    for &vlan_tags in tags {
        for &ip_version in versions {
            let each = |&transport| NicMatch { vlan_tags, ip_version, transport, ..common };
            matches.extend(transports.iter().map(each));
        }
    }
    Ok(matches)
}

fn fields(bits: &Bits) -> wharfage_doca_fields {
    wharfage_doca_fields {
        vlan: bits.get(Field::VLAN) as u16,
        ether_type: bits.get(Field::ETHER_TYPE) as u16,
        src: bits.address(Side::Src).to_be_bytes(),
        dst: bits.address(Side::Dst).to_be_bytes(),
        protocol: bits.get(Field::PROTOCOL) as u8,
        src_port: bits.get(Field::SRC_PORT) as u16,
        dst_port: bits.get(Field::DST_PORT) as u16,
    }
}
