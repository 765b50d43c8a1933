//! What a rule asks of a frame.

use std::net::IpAddr;

use super::key::{self, ETHER_IPV4, ETHER_IPV6, Field, Pattern, Side, TCP, UDP};
use super::{Error, FlowKey, Frame, Result};

/// Conditions on a frame's outermost headers, all of which must hold.
///
/// A condition fails on a frame that lacks its field (see [`FlowKey`]). Conditions that no frame
/// could meet are refused when the rule is added.
///
/// ```
/// # use std::net::Ipv4Addr;
/// # use wharfage::packet::Match;
/// let dns = Match::udp4().vlan(7).src_prefix(Ipv4Addr::new(10, 0, 0, 0), 8).dst_port(53);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Match {
    pattern: Pattern,
    flaw: Option<&'static str>,
}

impl Match {
    /// No conditions: every frame matches, even a malformed one.
    pub fn any() -> Self {
        Self::default()
    }

    /// Frames with a valid IPv4 header.
    pub fn ipv4() -> Self {
        Self::any().ip_version(ETHER_IPV4)
    }

    /// Frames with a valid IPv6 header.
    pub fn ipv6() -> Self {
        Self::any().ip_version(ETHER_IPV6)
    }

    /// UDP over either IP version, fragments included.
    pub fn udp() -> Self {
        Self::any().protocol(UDP)
    }

    /// TCP over either IP version, fragments included.
    pub fn tcp() -> Self {
        Self::any().protocol(TCP)
    }

    /// UDP over IPv4, fragments included.
    pub fn udp4() -> Self {
        Self::ipv4().protocol(UDP)
    }

    /// UDP over IPv6, fragments included.
    pub fn udp6() -> Self {
        Self::ipv6().protocol(UDP)
    }

    /// TCP over IPv4, fragments included.
    pub fn tcp4() -> Self {
        Self::ipv4().protocol(TCP)
    }

    /// TCP over IPv6, fragments included.
    pub fn tcp6() -> Self {
        Self::ipv6().protocol(TCP)
    }

    /// Requires this EtherType after any VLAN tags.
    pub fn ether_type(self, ether_type: u16) -> Self {
        let narrowed = self
            .check(key::names_payload(ether_type), "the EtherType is a VLAN tag or a length")
            .require(Field::ETHER_TYPE, ether_type, "it asks for two EtherTypes or IP versions");
        match ether_type {
            ETHER_IPV4 | ETHER_IPV6 => narrowed,
            // Stating what is implied keeps this from overlapping a rule on protocol alone.
            _ => narrowed.ip(false),
        }
    }

    /// Requires this id, 0 to 4095, in the outermost VLAN tag.
    pub fn vlan(self, id: u16) -> Self {
        const TWO_IDS: &str = "it asks for two VLAN ids";
        self.check(u64::from(id) <= Field::VLAN.max(), "the VLAN id is above 4095")
            .require(Field::HAS_VLAN, true, TWO_IDS)
            .require(Field::VLAN, id, TWO_IDS)
    }

    /// Requires this IP protocol number, after any IPv6 extension headers.
    pub fn protocol(self, protocol: u8) -> Self {
        const TWO_PROTOCOLS: &str = "it asks for two protocols";
        let narrowed = self.ip(true).require(Field::HAS_PROTOCOL, true, TWO_PROTOCOLS).require(
            Field::PROTOCOL,
            protocol,
            TWO_PROTOCOLS,
        );
        if key::has_ports(protocol) { narrowed } else { narrowed.ports(false) }
    }

    /// Requires the first `len` bits of the source address, and so its IP version.
    pub fn src_prefix(self, address: impl Into<IpAddr>, len: u8) -> Self {
        self.prefix(Side::Src, address.into(), len)
    }

    /// Requires the first `len` bits of the destination address, and so its IP version.
    pub fn dst_prefix(self, address: impl Into<IpAddr>, len: u8) -> Self {
        self.prefix(Side::Dst, address.into(), len)
    }

    /// Requires this TCP or UDP source port. Of fragments, only a first one can match.
    pub fn src_port(self, port: u16) -> Self {
        self.ports(true).require(Field::SRC_PORT, port, "it asks for two source ports")
    }

    /// Requires this TCP or UDP destination port. Of fragments, only a first one can match.
    pub fn dst_port(self, port: u16) -> Self {
        self.ports(true).require(Field::DST_PORT, port, "it asks for two destination ports")
    }

    /// Whether a rule with this match would take the frame.
    #[inline]
    pub fn matches(&self, frame: &Frame<'_>) -> bool {
        self.matches_key(&frame.key())
    }

    /// [`matches`](Self::matches), for a frame that is already parsed.
    #[inline]
    pub fn matches_key(&self, key: &FlowKey) -> bool {
        self.flaw.is_none() && self.pattern.matches(&key.0)
    }

    pub(super) fn pattern(&self) -> Result<Pattern> {
        self.flaw.map_or(Ok(self.pattern), |flaw| Err(Error::InvalidMatch(flaw)))
    }

    fn ip(self, present: bool) -> Self {
        self.require(Field::HAS_IP, present, "it asks for IP fields of an EtherType that is not IP")
    }

    fn ip_version(self, ether_type: u16) -> Self {
        self.ether_type(ether_type).ip(true)
    }

    fn ports(self, present: bool) -> Self {
        self.ip(true).require(Field::HAS_PORTS, present, "only TCP and UDP have ports")
    }

    fn prefix(self, side: Side, address: IpAddr, len: u8) -> Self {
        let (ether_type, bits, max_len) = match address {
            IpAddr::V4(address) => (ETHER_IPV4, u128::from(address.to_bits()) << 96, 32),
            IpAddr::V6(address) => (ETHER_IPV6, address.to_bits(), 128),
        };
        let mask = !u128::MAX.checked_shr(len.into()).unwrap_or(0);
        let mut condition = Pattern::default();
        condition.mask.put_address(side, mask);
        condition.value.put_address(side, bits & mask);
        self.check(len <= max_len, "the prefix is longer than its address")
            .ip_version(ether_type)
            .narrow(condition, "it asks for two disjoint prefixes of one address")
    }

    fn require(self, field: Field, value: impl Into<u64>, conflict: &'static str) -> Self {
        let mut condition = Pattern::default();
        condition.mask.put(field, field.max());
        condition.value.put(field, value);
        self.narrow(condition, conflict)
    }

    fn narrow(self, condition: Pattern, conflict: &'static str) -> Self {
        let pattern = Pattern {
            value: self.pattern.value.zip(&condition.value, |old, new| old | new),
            mask: self.pattern.mask.zip(&condition.mask, |old, new| old | new),
        };
        Self { pattern, ..self.check(self.pattern.overlaps(&condition), conflict) }
    }

    fn check(self, holds: bool, flaw: &'static str) -> Self {
        Self { flaw: self.flaw.or((!holds).then_some(flaw)), ..self }
    }
}
