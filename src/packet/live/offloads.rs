//! Undoes the kernel's offloads, so that a port delivers frames as a wire would carry them.
//!
//! A frame from a local sender may have only the start of its checksum. One frame may also stand
//! for many: merged on receipt (GRO, LRO), or never cut up by a local sender (GSO).

use std::ops::Range;

use crate::packet::LinkType;
use crate::packet::key::{self, ETHER_IPV4, ETHER_IPV6, TCP, UDP};
use crate::packet::parse::be16;

const UDP_HEADER_LEN: usize = 8;
const TCP_FIN_AND_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;
const GRE: u8 = 47;
const GRE_HAS_CHECKSUM: u8 = 0x80;

/// The ones' complement sum of `bytes` and `start`.
#[inline(always)]
fn sum(bytes: &[u8], start: u32) -> u16 {
    // Little-endian words give the same sum with its bytes swapped. Long runs vectorise.
    let (runs, mut rest) = bytes.as_chunks::<64>();
    let mut total = words(runs.as_flattened());
    total += take::<32>(&mut rest) + take::<16>(&mut rest) + take::<8>(&mut rest);
    total += take::<4>(&mut rest) + take::<2>(&mut rest) + take::<1>(&mut rest);
    fold(total + u64::from(start.swap_bytes())).swap_bytes()
}

/// The sum of little-endian words, the last of which may be short.
#[inline(always)]
fn words(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks::<4>();
    let last = rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    words.iter().map(|&word| u64::from(u32::from_le_bytes(word))).sum::<u64>() + last
}

/// Takes and sums `N` bytes, if there are as many. A fixed length needs no loop.
#[inline(always)]
fn take<const N: usize>(bytes: &mut &[u8]) -> u64 {
    bytes.split_off(..N).map_or(0, words)
}

/// Adding a number to its own rotation leaves the carried sum of its halves in the upper one.
#[inline(always)]
fn fold(total: u64) -> u16 {
    let half = (total.wrapping_add(total.rotate_left(32)) >> 32) as u32;
    (half.wrapping_add(half.rotate_left(16)) >> 16) as u16
}

#[inline(always)]
fn put(frame: &mut [u8], at: usize, value: u16) {
    frame[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

/// Finishes a checksum over `frame[start..]`, whose field at `start + offset` holds the sum of its
/// pseudo-header.
pub(super) fn finish_checksum(frame: &mut [u8], start: usize, offset: usize) {
    // SCTP's CRC, at offset 8, is not a sum.
    if offset != 8 && start + offset + 2 <= frame.len() {
        put_checksum(frame, start, offset, sum(&frame[start..], 0));
    }
}

#[inline(always)]
fn put_checksum(frame: &mut [u8], start: usize, offset: usize, sum: u16) {
    // To UDP, whose field is at 6, 0 means none.
    put(frame, start + offset, if sum == 0xffff && offset == 6 { sum } else { !sum });
}

/// Finishes a checksum that looks begun, for XDP, which is not told. Leaves a right one alone.
#[inline]
pub(super) fn finish_checksum_if_begun(frame: &mut [u8]) -> Option<()> {
    // With the commonest headers, every offset is then a constant.
    let start: &[u8; 42] = frame.first_chunk()?;
    if start[12..15] == [0x08, 0x00, 0x45] && start[23] == UDP {
        let is_fragment = be16(start, 20)? & 0x3fff != 0;
        return finish_if_begun(
            Ip { start: 14, end: 34, is_v4: true, protocol: UDP, is_fragment },
            frame,
        );
    }
    finish_if_begun(Ip::outermost(LinkType::Ethernet, frame)?, frame)
}

#[inline(always)]
fn finish_if_begun(ip: Ip, frame: &mut [u8]) -> Option<()> {
    let (start, offset) = (ip.end, checksum_offset(ip.protocol)?);
    let segment = frame.get(start..ip.stated_end(frame)?)?;
    let begun = ip.pseudo_sum(frame, segment.len());
    if be16(segment, offset)? == begun && !ip.is_fragment {
        let sum = sum(segment, 0);
        if fold(u64::from(sum) + u64::from(begun)) != 0xffff {
            put_checksum(frame, start, offset, sum);
        }
    }
    Some(())
}

fn checksum_offset(protocol: u8) -> Option<usize> {
    match protocol {
        TCP => Some(16),
        UDP => Some(6),
        _ => None,
    }
}

/// An IP header that lies whole in its frame.
#[derive(Clone, Copy)]
struct Ip {
    start: usize,
    end: usize,
    is_v4: bool,
    protocol: u8,
    is_fragment: bool,
}

impl Ip {
    #[inline(always)]
    fn outermost(link_type: LinkType, frame: &[u8]) -> Option<Self> {
        if link_type != LinkType::Ethernet {
            return Self::at(frame, 0);
        }
        let mut at = 12;
        while key::is_vlan_tag(be16(frame, at)?) {
            at += 4;
        }
        matches!(be16(frame, at)?, ETHER_IPV4 | ETHER_IPV6).then(|| Self::at(frame, at + 2))?
    }

    #[inline(always)]
    fn at(frame: &[u8], start: usize) -> Option<Self> {
        let header: &[u8; 20] = frame.get(start..)?.first_chunk()?;
        let (len, is_v4, protocol, is_fragment) = match header[0] {
            0x45..=0x4f => {
                (usize::from(header[0] & 0xf) * 4, true, header[9], be16(header, 6)? & 0x3fff != 0)
            }
            0x60..=0x6f => (40, false, header[6], false),
            _ => return None,
        };
        let end = start + len;
        (end <= frame.len()).then_some(Self { start, end, is_v4, protocol, is_fragment })
    }

    #[inline(always)]
    fn stated_end(&self, frame: &[u8]) -> Option<usize> {
        let (field, from) = if self.is_v4 { (2, self.start) } else { (4, self.end) };
        Some(from + usize::from(be16(frame, self.start + field)?))
    }

    #[inline(always)]
    fn pseudo_sum(&self, frame: &[u8], len: usize) -> u16 {
        let rest = u32::from(self.protocol) + len as u32;
        match self.is_v4 {
            true => sum(&frame[self.start + 12..][..8], rest),
            false => sum(&frame[self.start + 8..][..32], rest),
        }
    }

    /// Makes the header, and the TCP or UDP header after it, fit the `index`th of a run of frames.
    fn refit(&self, frame: &mut [u8], index: usize, has_checksum: bool) -> Option<()> {
        let payload_len = frame.len() - self.end;
        if self.is_v4 {
            put(frame, self.start + 2, (frame.len() - self.start) as u16);
            put(frame, self.start + 4, be16(frame, self.start + 4)?.wrapping_add(index as u16));
            put(frame, self.start + 10, 0);
            put(frame, self.start + 10, !sum(&frame[self.start..self.end], 0));
        } else {
            put(frame, self.start + 4, payload_len as u16);
        }
        if self.protocol == UDP {
            put(frame, self.end + 4, payload_len as u16);
        }
        if let Some(offset) = checksum_offset(self.protocol).filter(|_| has_checksum) {
            put(frame, self.end + offset, self.pseudo_sum(frame, payload_len));
            finish_checksum(frame, self.end, offset);
        }
        Some(())
    }
}

/// A frame that stands for many, each with its headers and the next `size` bytes of its payload.
pub(super) struct Merged<'a> {
    frame: &'a [u8],
    /// The header before the TCP or UDP header that is cut up.
    ip: Ip,
    tunnel: Option<Ip>,
    payload: Range<usize>,
    size: usize,
}

impl<'a> Merged<'a> {
    /// `transport` is where the kernel says that the TCP or UDP header is. `None` if the headers
    /// are not ones that this knows how to rewrite.
    pub fn new(
        link_type: LinkType,
        frame: &'a [u8],
        transport: Option<usize>,
        size: usize,
    ) -> Option<Self> {
        let outer = Ip::outermost(link_type, frame)?;
        let (ip, tunnel) = match transport.filter(|&at| at != outer.end) {
            None => (outer, None),
            Some(at) => {
                let mut starts = (outer.end..at).rev().skip(19).step_by(4).take(11);
                let is_inner = |ip: &Ip| ip.end == at && ip.stated_end(frame) == Some(frame.len());
                let inner = starts.find_map(|start| Ip::at(frame, start).filter(is_inner))?;
                let sums_it = outer.protocol == GRE && frame[outer.end] & GRE_HAS_CHECKSUM != 0;
                (inner, Some((!sums_it).then_some(outer)?))
            }
        };
        let header_len = match ip.protocol {
            TCP => Some(usize::from(frame.get(ip.end + 12)? >> 4) * 4).filter(|&len| len >= 20)?,
            UDP => UDP_HEADER_LEN,
            _ => return None,
        };
        let payload = ip.end + header_len..frame.len();
        (size > 0 && !payload.is_empty()).then_some(Self { frame, ip, tunnel, payload, size })
    }

    pub fn count(&self) -> usize {
        self.payload.len().div_ceil(self.size)
    }

    /// Replaces the contents of `out` with one of the frames.
    pub fn write(&self, index: usize, out: &mut Vec<u8>) -> Option<()> {
        let (skipped, transport) = (index * self.size, self.ip.end);
        let rest = &self.frame[self.payload.start + skipped..];
        out.clear();
        out.extend_from_slice(&self.frame[..self.payload.start]);
        out.extend_from_slice(&rest[..rest.len().min(self.size)]);
        if self.ip.protocol == TCP {
            let sequence = out[transport + 4..].first_chunk_mut()?;
            *sequence = u32::from_be_bytes(*sequence).wrapping_add(skipped as u32).to_be_bytes();
            if index > 0 {
                out[transport + 13] &= !TCP_CWR;
            }
            if rest.len() > self.size {
                out[transport + 13] &= !TCP_FIN_AND_PSH;
            }
        }
        self.ip.refit(out, index, true)?;
        let Some(tunnel) = self.tunnel else { return Some(()) };
        let has_checksum = tunnel.protocol == UDP && be16(out, tunnel.end + 6)? != 0;
        tunnel.refit(out, index, has_checksum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sum_is_right_at_every_length() {
        let bytes: Vec<_> = (0..300_u32).map(|at| (at * at * 7 + 201) as u8).collect();
        for part in (0..bytes.len()).map(|len| &bytes[..len]) {
            let word =
                |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
            let total = part.chunks(2).map(word).sum::<u32>() + 0x1234;
            assert_eq!(u32::from(sum(part, 0x1234)), (total - 1) % 0xffff + 1, "{}", part.len());
        }
    }
}
