//! The fixed key that frames are parsed into and rules are written over.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

pub(super) const ETHER_IPV4: u16 = 0x0800;
pub(super) const ETHER_IPV6: u16 = 0x86dd;
pub(super) const TCP: u8 = 6;
pub(super) const UDP: u8 = 17;

/// 802.1Q, 802.1ad and pre-standard QinQ.
pub(super) const VLAN_TAGS: [u16; 3] = [0x8100, 0x88a8, 0x9100];
/// The length of [`Bits`].
pub(super) const WORDS: usize = 6;

/// Whether an EtherType field starts a VLAN tag.
#[inline(always)]
pub(super) fn is_vlan_tag(ether_type: u16) -> bool {
    VLAN_TAGS.contains(&ether_type)
}

/// Whether an EtherType field names a payload, rather than a tag or an 802.3 length.
#[inline]
pub(super) fn names_payload(ether_type: u16) -> bool {
    ether_type >= 0x0600 && !is_vlan_tag(ether_type)
}

#[inline(always)]
pub(super) fn has_ports(protocol: u8) -> bool {
    // A bit test, since a branch between the two is a coin toss on mixed traffic.
    protocol < 32 && (1_u32 << TCP | 1 << UDP) >> protocol & 1 != 0
}

/// Where a field lies in [`Bits`].
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub word: usize,
    pub shift: u32,
    width: u32,
}

impl Field {
    // Ports and protocol share the first word, so that one comparison settles most misses.
    pub const DST_PORT: Self = Self::at(0, 0, 16);
    pub const SRC_PORT: Self = Self::at(0, 16, 16);
    pub const PROTOCOL: Self = Self::at(0, 32, 8);
    pub const VLAN: Self = Self::at(0, 48, 12);
    pub const ETHER_TYPE: Self = Self::at(1, 0, 16);
    // An absent field reads as 0, so these flags keep it from matching a rule that asks for 0.
    pub const HAS_VLAN: Self = Self::at(0, 40, 1);
    pub const HAS_IP: Self = Self::at(0, 41, 1);
    pub const HAS_PROTOCOL: Self = Self::at(0, 42, 1);
    pub const HAS_PORTS: Self = Self::at(0, 43, 1);
    pub const IS_FRAGMENT: Self = Self::at(0, 44, 1);

    const fn at(word: usize, shift: u32, width: u32) -> Self {
        Self { word, shift, width }
    }

    #[inline(always)]
    pub const fn max(self) -> u64 {
        (1 << self.width) - 1
    }
}

/// One of the two addresses, as the index of its first word in [`Bits`].
#[derive(Clone, Copy)]
pub(super) enum Side {
    Src = 2,
    Dst = 4,
}

/// A key, or a value or mask over keys. IPv4 addresses fill the top of the address fields, so that
/// a prefix has the same mask in both versions.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub(super) struct Bits(pub [u64; WORDS]);

impl Bits {
    /// Fills a field that is still 0.
    #[inline(always)]
    pub fn put(&mut self, field: Field, value: impl Into<u64>) {
        self.0[field.word] |= (value.into() & field.max()) << field.shift;
    }

    #[inline]
    pub fn get(&self, field: Field) -> u64 {
        (self.0[field.word] >> field.shift) & field.max()
    }

    #[inline(always)]
    pub fn put_address(&mut self, side: Side, address: u128) {
        self.0[side as usize] = (address >> 64) as u64;
        self.0[side as usize + 1] = address as u64;
    }

    #[inline]
    pub fn address(&self, side: Side) -> u128 {
        self.pair(side as usize)
    }

    #[inline]
    fn pair(&self, word: usize) -> u128 {
        u128::from(self.0[word]) << 64 | u128::from(self.0[word + 1])
    }

    /// Combines two sets of bits word by word.
    #[inline]
    pub fn zip(&self, other: &Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|word| combine(self.0[word], other.0[word])))
    }

    #[inline]
    pub fn masked(&self, mask: &Self) -> Self {
        self.zip(mask, |bits, mask| bits & mask)
    }
}

impl PartialEq for Bits {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        (0..WORDS).fold(0, |differing, word| differing | (self.0[word] ^ other.0[word])) == 0
    }
}

impl Hash for Bits {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        for word in [0, 2, 4] {
            state.write_u128(self.pair(word));
        }
    }
}

/// The keys whose bits under `mask` equal `value`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Pattern {
    pub value: Bits,
    pub mask: Bits,
}

impl Pattern {
    #[inline]
    pub fn matches(&self, key: &Bits) -> bool {
        key.masked(&self.mask) == self.value
    }

    /// Whether some key matches both.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.value.masked(&other.mask) == other.value.masked(&self.mask)
    }

    /// The narrowest pattern that matches whatever either does.
    pub fn widened(&self, other: &Self) -> Self {
        let agreeing = self.value.zip(&other.value, |ours, theirs| !(ours ^ theirs));
        let mask = self.mask.masked(&other.mask).masked(&agreeing);
        Self { value: self.value.masked(&mask), mask }
    }
}

/// The fields of a frame that rules and RSS look at, from its outermost headers.
///
/// A field is `None` if the frame lacks it, is cut before it, or is malformed at or before it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FlowKey(pub(super) Bits);

impl FlowKey {
    /// The EtherType after any VLAN tags. Raw IP and loopback frames get their IP version's.
    #[inline]
    pub fn ether_type(&self) -> Option<u16> {
        Some(self.0.get(Field::ETHER_TYPE) as u16).filter(|&ether_type| ether_type != 0)
    }

    /// The id in the outermost VLAN tag.
    #[inline]
    pub fn vlan(&self) -> Option<u16> {
        self.has(Field::HAS_VLAN).then(|| self.0.get(Field::VLAN) as u16)
    }

    /// The source and destination addresses.
    #[inline]
    pub fn addresses(&self) -> Option<(IpAddr, IpAddr)> {
        let address = |side| match self.0.address(side) {
            bits if self.is_ipv4() => IpAddr::V4(Ipv4Addr::from_bits((bits >> 96) as u32)),
            bits => IpAddr::V6(Ipv6Addr::from_bits(bits)),
        };
        self.has(Field::HAS_IP).then(|| (address(Side::Src), address(Side::Dst)))
    }

    /// The IP protocol number, after any IPv6 extension headers.
    #[inline]
    pub fn protocol(&self) -> Option<u8> {
        self.has(Field::HAS_PROTOCOL).then(|| self.0.get(Field::PROTOCOL) as u8)
    }

    /// The TCP or UDP source and destination ports. Of fragments, only the first has them.
    #[inline]
    pub fn ports(&self) -> Option<(u16, u16)> {
        let port = |field| self.0.get(field) as u16;
        self.has(Field::HAS_PORTS).then(|| (port(Field::SRC_PORT), port(Field::DST_PORT)))
    }

    /// Whether this is an IPv4 fragment, or has an IPv6 fragment header.
    #[inline]
    pub fn is_fragment(&self) -> bool {
        self.has(Field::IS_FRAGMENT)
    }

    /// The flow that the frame belongs to; `None` unless it is IP.
    #[inline]
    pub fn flow(&self) -> Option<Flow> {
        let (src, dst) = self.addresses()?;
        Some(Flow { src, dst, protocol: self.protocol(), ports: self.flow_ports() })
    }

    /// A first fragment leaves its ports out, so that it stays with the other fragments.
    #[inline]
    pub(super) fn flow_ports(&self) -> Option<(u16, u16)> {
        self.ports().filter(|_| !self.is_fragment())
    }

    #[inline]
    pub(super) fn is_ipv4(&self) -> bool {
        self.ether_type() == Some(ETHER_IPV4)
    }

    #[inline]
    fn has(&self, flag: Field) -> bool {
        self.0.get(flag) != 0
    }
}

impl fmt::Debug for FlowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FlowKey")
            .field("ether_type", &self.ether_type())
            .field("vlan", &self.vlan())
            .field("addresses", &self.addresses())
            .field("protocol", &self.protocol())
            .field("ports", &self.ports())
            .field("is_fragment", &self.is_fragment())
            .finish()
    }
}

/// A 5-tuple, in one direction. An RSS action sends the frames of one flow to one queue, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Flow {
    /// The source address.
    pub src: IpAddr,
    /// The destination address.
    pub dst: IpAddr,
    /// The IP protocol number, unless the frame is cut before it.
    pub protocol: Option<u8>,
    /// The source and destination ports; `None` for every fragment, the first too.
    pub ports: Option<(u16, u16)>,
}

/// As in `10.0.0.1:1000 -> 10.0.0.2:53 udp`.
impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { src, dst, protocol, ports } = *self;
        let ends = match ports {
            Some((from, to)) => {
                format!("{} -> {}", SocketAddr::new(src, from), SocketAddr::new(dst, to))
            }
            None => format!("{src} -> {dst}"),
        };
        f.pad(&match protocol {
            Some(TCP) => ends + " tcp",
            Some(UDP) => ends + " udp",
            Some(number) => format!("{ends} protocol {number}"),
            None => ends,
        })
    }
}
