//! The Toeplitz hash of receive-side scaling.

use super::FlowKey;
use super::key::Side;

/// The key of Microsoft's RSS verification suite.
pub(super) const KEY: [u8; 40] = [
    0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0,
    0xd0, 0xca, 0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30, 0xf2, 0x0c,
    0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa,
];

/// Two IPv6 addresses and two ports.
const MAX_INPUT: usize = 36;

/// What each byte value adds to the hash at each input position.
static TERMS: [[u32; 256]; MAX_INPUT] = {
    let mut terms = [[0; 256]; MAX_INPUT];
    let mut at = 0;
    while at < MAX_INPUT {
        let window = u64::from_be_bytes([
            0,
            0,
            0,
            KEY[at],
            KEY[at + 1],
            KEY[at + 2],
            KEY[at + 3],
            KEY[at + 4],
        ]);
        let mut byte = 1_usize;
        while byte < 256 {
            let lowest_bit = (window >> (byte.trailing_zeros() + 1)) as u32;
            terms[at][byte] = terms[at][byte & (byte - 1)] ^ lowest_bit;
            byte += 1;
        }
        at += 1;
    }
    terms
};

/// What RSS hashes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum RssFields {
    /// The addresses, and the ports of TCP and UDP.
    ///
    /// Every fragment, the first too, hashes by its addresses alone, as on a NIC. So a datagram's
    /// fragments share a queue, but it may not be the queue of the same socket's whole datagrams.
    #[default]
    AddressesAndPorts,
    /// The addresses alone: all that one host sends to another stays in order, fragmented or not.
    Addresses,
}

impl FlowKey {
    /// The Toeplitz hash under Microsoft's verification key; 0 unless the frame is IP.
    #[inline]
    pub fn rss_hash(&self, fields: RssFields) -> u32 {
        // Zeroes add nothing to the hash, and absent fields are zeroes.
        let ports = match (fields, self.flow_ports()) {
            (RssFields::AddressesAndPorts, Some((src, dst))) => {
                u32::from(src) << 16 | u32::from(dst)
            }
            _ => 0,
        };
        let [src, dst] = [self.0.address(Side::Src), self.0.address(Side::Dst)];
        let quarter = |address: u128, index: usize| (address >> (96 - 32 * index)) as u32;
        if self.is_ipv4() {
            return terms(0, quarter(src, 0)) ^ terms(1, quarter(dst, 0)) ^ terms(2, ports);
        }
        (0..4).fold(terms(8, ports), |hash, at| {
            hash ^ terms(at, quarter(src, at)) ^ terms(4 + at, quarter(dst, at))
        })
    }
}

/// What the input's word number `at` adds to the hash.
#[inline(always)]
fn terms(at: usize, word: u32) -> u32 {
    let term = |index: usize| TERMS[4 * at + index][(word >> (24 - 8 * index)) as usize & 0xff];
    term(0) ^ term(1) ^ term(2) ^ term(3)
}
