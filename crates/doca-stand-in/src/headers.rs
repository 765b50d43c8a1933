//! The NIC's parser. What a real one makes of a damaged frame is unknown; this one gives up at the
//! first header that is cut or invalid, and finds ports in a first fragment.

use crate::c::*;
use crate::matching::*;

fn number(bytes: &[u8], at: usize, len: usize) -> Option<u128> {
    Some(bytes.get(at..at + len)?.iter().fold(0, |number, &byte| number << 8 | u128::from(byte)))
}

pub fn parse(frame: &[u8]) -> Fields {
    let mut fields = Fields::default();
    ethernet(&mut fields, frame);
    fields
}

fn ethernet(fields: &mut Fields, frame: &[u8]) -> Option<()> {
    let mut at = 12;
    while let 0x8100 | 0x88a8 | 0x9100 = number(frame, at, 2)? {
        if at == 12 {
            fields[TCI] = number(frame, 14, 2)?;
            fields[L2_TYPE] = DOCA_FLOW_L2_META_SINGLE_VLAN.into();
        } else {
            fields[L2_TYPE] = DOCA_FLOW_L2_META_MULTI_VLAN.into();
        }
        at += 4;
    }
    fields[ETHER_TYPE] = number(frame, at, 2)?;
    let packet = &frame[at + 2..];
    match (fields[ETHER_TYPE], packet.first()? >> 4) {
        (0x0800, 4) if packet.len() >= 20 => ipv4(fields, packet),
        (0x86dd, 6) if packet.len() >= 40 => ipv6(fields, packet),
        _ => None,
    }
}

/// A length of 0 says nothing.
fn without_padding(bytes: &[u8], stated: u128) -> &[u8] {
    bytes.get(..stated as usize).filter(|_| stated > 0).unwrap_or(bytes)
}

fn ipv4(fields: &mut Fields, packet: &[u8]) -> Option<()> {
    let (header_len, total) = (u128::from(packet[0] & 15) * 4, number(packet, 2, 2)?);
    if header_len < 20 || (1..header_len).contains(&total) {
        return None;
    }
    let fragment = number(packet, 6, 2)?;
    fields[L3_TYPE] = DOCA_FLOW_L3_META_IPV4.into();
    fields[FRAGMENTED] = (fragment & 0x3fff != 0).into();
    fields[PROTOCOL] = packet[9].into();
    (fields[SRC], fields[DST]) = (number(packet, 12, 4)?, number(packet, 16, 4)?);
    let payload = without_padding(packet, total).get(header_len as usize..)?;
    if fragment & 0x1fff == 0 { ports(fields, payload) } else { None }
}

fn ipv6(fields: &mut Fields, packet: &[u8]) -> Option<()> {
    fields[L3_TYPE] = DOCA_FLOW_L3_META_IPV6.into();
    (fields[SRC], fields[DST]) = (number(packet, 8, 16)?, number(packet, 24, 16)?);
    // No protocol's number, until the chain of extension headers has been followed to its end.
    fields[PROTOCOL] = 0;
    let payload = without_padding(&packet[40..], number(packet, 4, 2)?);
    let (mut next, mut at) = (packet[6], 0);
    loop {
        let units = number(payload, at + 1, 1).map(|units| units as usize);
        let len = match next {
            0 | 43 | 60 => units? * 8 + 8,
            51 => units? * 4 + 8,
            44 => units.map(|_| 8)?,
            _ => break,
        };
        if next == 44 {
            fields[FRAGMENTED] = 1;
            if number(payload, at + 2, 2)? >= 8 {
                fields[PROTOCOL] = payload[at].into();
                return None;
            }
        }
        (next, at) = (payload[at], at + len);
    }
    fields[PROTOCOL] = next.into();
    ports(fields, payload.get(at..)?)
}

fn ports(fields: &mut Fields, header: &[u8]) -> Option<()> {
    let kind = match fields[PROTOCOL] {
        6 => DOCA_FLOW_L4_META_TCP,
        17 => DOCA_FLOW_L4_META_UDP,
        _ => return None,
    };
    (fields[SRC_PORT], fields[DST_PORT]) = (number(header, 0, 2)?, number(header, 2, 2)?);
    fields[L4_TYPE] = kind.into();
    Some(())
}
