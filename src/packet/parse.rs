//! Reads a frame's outermost headers into a [`FlowKey`].
//!
//! etherparse's header slices refuse a header that the snap length has cut, where rules must still
//! see the protocol of a cut IPv4 header and the ports of a cut TCP or UDP one. So each step here
//! takes what is there; its `None` only means that there is no more to read.

use super::key::{self, Bits, ETHER_IPV4, ETHER_IPV6, Field, Side};
use super::{FlowKey, LinkType};

pub(super) const HOP_BY_HOP: u8 = 0;
pub(super) const ROUTING: u8 = 43;
pub(super) const FRAGMENT: u8 = 44;
pub(super) const AUTHENTICATION: u8 = 51;
pub(super) const DESTINATION_OPTIONS: u8 = 60;

#[inline(always)]
pub(super) fn flow_key(link_type: LinkType, frame: &[u8]) -> FlowKey {
    let mut key = Bits::default();
    headers(&mut key, link_type, frame);
    FlowKey(key)
}

/// The key of the commonest frame, in a third of the instructions: whole TCP or UDP over IPv4
/// without options, in Ethernet without tags.
#[inline(always)]
pub(super) fn plain_key(link_type: LinkType, frame: &[u8]) -> Option<FlowKey> {
    let frame: &[u8; 38] = frame.first_chunk().filter(|_| link_type == LinkType::Ethernet)?;
    let start = u32::from_be_bytes(bytes(frame, 12)?) >> 8;
    let (total_len, fragment, protocol) = (be16(frame, 16)?, be16(frame, 20)? & 0x3fff, frame[23]);
    if start != u32::from(ETHER_IPV4) << 8 | 0x45 || total_len < 24 || fragment != 0 {
        return None;
    }
    let (mut key, addresses) = (Bits::default(), u64::from_be_bytes(bytes(frame, 26)?));
    key.put(Field::ETHER_TYPE, ETHER_IPV4);
    key.put_address(Side::Src, u128::from(addresses >> 32) << 96);
    key.put_address(Side::Dst, u128::from(addresses) << 96);
    key.put(Field::HAS_IP, true);
    transport(&mut key, protocol, Some(&frame[34..])).map(|()| FlowKey(key))
}

#[inline(always)]
fn headers(key: &mut Bits, link_type: LinkType, frame: &[u8]) -> Option<()> {
    let (mut ether_type, mut payload) = link(link_type, frame)?;
    if ether_type != ETHER_IPV4 && key::is_vlan_tag(ether_type) {
        key.put(Field::VLAN, be16(payload, 0)?);
        key.put(Field::HAS_VLAN, true);
        while key::is_vlan_tag(ether_type) {
            (ether_type, payload) = (be16(payload, 2)?, payload.get(4..)?);
        }
    }
    if ether_type == ETHER_IPV4 {
        key.put(Field::ETHER_TYPE, ETHER_IPV4);
        return ipv4(key, payload);
    }
    if key::names_payload(ether_type) {
        key.put(Field::ETHER_TYPE, ether_type);
    }
    if ether_type == ETHER_IPV6 { ipv6(key, payload) } else { None }
}

/// The EtherType that a link header gives or implies, and what follows the header.
#[inline(always)]
fn link(link_type: LinkType, frame: &[u8]) -> Option<(u16, &[u8])> {
    if link_type == LinkType::Ethernet {
        let (header, payload) = frame.split_first_chunk::<14>()?;
        return Some((be16(header, 12)?, payload));
    }
    other_link(link_type, frame)
}

/// Out of line, so that Ethernet frames pay for one comparison and not for a search.
#[inline(never)]
fn other_link(link_type: LinkType, frame: &[u8]) -> Option<(u16, &[u8])> {
    let (ether_type, header_len) = match link_type {
        LinkType::LinuxSll => (be16(frame, 14)?, 16),
        LinkType::LinuxSll2 => (be16(frame, 0)?, 20),
        // The byte order is the capturing host's, which need not be the file's.
        LinkType::Null | LinkType::Loop => match *frame.first_chunk()? {
            [2, 0, 0, 0] | [0, 0, 0, 2] => (ETHER_IPV4, 4),
            // AF_INET6 of Linux, Windows, NetBSD and OpenBSD, FreeBSD, and macOS.
            [10 | 23 | 24 | 28 | 30, 0, 0, 0] | [0, 0, 0, 10 | 23 | 24 | 28 | 30] => {
                (ETHER_IPV6, 4)
            }
            _ => return None,
        },
        _ => match frame.first()? >> 4 {
            4 => (ETHER_IPV4, 0),
            6 => (ETHER_IPV6, 0),
            _ => return None,
        },
    };
    Some((ether_type, frame.get(header_len..)?))
}

#[inline(always)]
fn ipv4(key: &mut Bits, packet: &[u8]) -> Option<()> {
    let header: &[u8; 20] = packet.first_chunk()?;
    let header_len = usize::from(header[0] & 0xf) * 4;
    let total_len = stated_len(be16(header, 2)?);
    if !(0x45..=0x4f).contains(&header[0]) || total_len < header_len {
        return None;
    }
    for (side, at) in [(Side::Src, 12), (Side::Dst, 16)] {
        key.put_address(side, u128::from(u32::from_be_bytes(bytes(header, at)?)) << 96);
    }
    key.put(Field::HAS_IP, true);
    let flags_and_offset = be16(header, 6)?;
    key.put(Field::IS_FRAGMENT, flags_and_offset & 0x3fff != 0);
    let is_first = flags_and_offset & 0x1fff == 0;
    let payload = packet.get(header_len..total_len.min(packet.len()));
    transport(key, header[9], payload.filter(|_| is_first))
}

#[inline(always)]
fn ipv6(key: &mut Bits, packet: &[u8]) -> Option<()> {
    let (header, rest) = packet.split_first_chunk::<40>()?;
    if header[0] >> 4 != 6 {
        return None;
    }
    for (side, at) in [(Side::Src, 8), (Side::Dst, 24)] {
        key.put_address(side, u128::from_be_bytes(bytes(header, at)?));
    }
    key.put(Field::HAS_IP, true);
    let mut protocol = header[6];
    let mut payload = rest.get(..stated_len(be16(header, 4)?).min(rest.len()));
    while let HOP_BY_HOP | ROUTING | FRAGMENT | AUTHENTICATION | DESTINATION_OPTIONS = protocol {
        let extension = payload?;
        let [next, units] = bytes(extension, 0)?;
        let len = match protocol {
            FRAGMENT => {
                key.put(Field::IS_FRAGMENT, true);
                if be16(extension, 2)? >> 3 != 0 {
                    return transport(key, next, None);
                }
                8
            }
            AUTHENTICATION => (usize::from(units) + 2) * 4,
            _ => (usize::from(units) + 1) * 8,
        };
        (protocol, payload) = (next, extension.get(len..));
    }
    transport(key, protocol, payload)
}

/// Segmentation offload and jumbograms leave an IP length field 0, which sets no limit.
#[inline(always)]
fn stated_len(field: u16) -> usize {
    if field == 0 { usize::MAX } else { field.into() }
}

#[inline(always)]
fn transport(key: &mut Bits, protocol: u8, header: Option<&[u8]>) -> Option<()> {
    key.put(Field::PROTOCOL, protocol);
    key.put(Field::HAS_PROTOCOL, true);
    let ports = u32::from_be_bytes(bytes(header.filter(|_| key::has_ports(protocol))?, 0)?);
    key.put(Field::SRC_PORT, ports >> 16);
    key.put(Field::DST_PORT, ports);
    key.put(Field::HAS_PORTS, true);
    Some(())
}

#[inline(always)]
fn bytes<const N: usize>(data: &[u8], at: usize) -> Option<[u8; N]> {
    data.get(at..at + N)?.try_into().ok()
}

#[inline(always)]
pub(super) fn be16(data: &[u8], at: usize) -> Option<u16> {
    bytes(data, at).map(u16::from_be_bytes)
}

#[cfg(test)]
mod tests {
    use etherparse::PacketBuilder;

    use super::*;

    #[test]
    fn the_short_way_agrees_with_the_long_one_whatever_a_byte_holds() {
        let mut good = Vec::new();
        let ip = PacketBuilder::ethernet2([1; 6], [2; 6]).ipv4([3, 4, 5, 6], [7, 8, 9, 10], 64);
        ip.udp(0x1234, 0x5678).write(&mut good, &[0; 8]).unwrap();
        assert!(plain_key(LinkType::Ethernet, &good).is_some());
        for (at, value) in (0..good.len()).flat_map(|at| (0..=255).map(move |value| (at, value))) {
            let mut frame = good.clone();
            frame[at] = value;
            for frame in [&frame, &frame[..at]] {
                for link_type in [LinkType::Ethernet, LinkType::LinuxSll] {
                    let long = flow_key(link_type, frame);
                    assert_eq!(plain_key(link_type, frame).unwrap_or(long), long);
                }
            }
        }
    }
}
