//! What a `doca_flow_match` asks of a frame.

use crate::c::*;

pub const L2_TYPE: usize = 0;
pub const L3_TYPE: usize = 1;
pub const L4_TYPE: usize = 2;
pub const FRAGMENTED: usize = 3;
pub const ETHER_TYPE: usize = 4;
pub const TCI: usize = 5;
pub const SRC: usize = 6;
pub const DST: usize = 7;
pub const PROTOCOL: usize = 8;
pub const SRC_PORT: usize = 9;
pub const DST_PORT: usize = 10;

/// By the indices above, as numbers. An IPv4 address shares the low bits of an IPv6 one, and an
/// absent field is 0: only the `_TYPE` fields say which headers a frame has.
pub type Fields = [u128; 11];

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Pattern {
    value: Fields,
    mask: Fields,
}

/// Reads the members that `selector` chooses among the unions.
unsafe fn read(from: &doca_flow_match, selector: &doca_flow_match) -> Fields {
    let (meta, outer) = (&from.parser_meta, &from.outer);
    let mut fields = Fields::default();
    fields[L2_TYPE] = meta.outer_l2_type.into();
    fields[L3_TYPE] = meta.outer_l3_type.into();
    fields[L4_TYPE] = meta.outer_l4_type.into();
    fields[FRAGMENTED] = meta.outer_ip_fragmented.into();
    fields[ETHER_TYPE] = u16::from_be(outer.eth.type_).into();
    if u32::from(selector.outer.l2_valid_headers) & DOCA_FLOW_L2_VALID_HEADER_VLAN_0 != 0 {
        fields[TCI] = u16::from_be(outer.eth_vlan[0].tci).into();
    }
    let address = |words: &[u32]| {
        words.iter().fold(0, |address, &word| address << 32 | u128::from(u32::from_be(word)))
    };
    let (v4, v6) = (&outer.__bindgen_anon_1.ip4, &outer.__bindgen_anon_1.ip6);
    (fields[SRC], fields[DST], fields[PROTOCOL]) = match selector.outer.l3_type {
        DOCA_FLOW_L3_TYPE_IP4 => {
            (address(&[v4.src_ip]), address(&[v4.dst_ip]), v4.next_proto.into())
        }
        DOCA_FLOW_L3_TYPE_IP6 => (address(&v6.src_ip), address(&v6.dst_ip), v6.next_proto.into()),
        _ => (0, 0, 0),
    };
    if selector.outer.l4_type_ext != DOCA_FLOW_L4_TYPE_EXT_NONE {
        let ports = outer.__bindgen_anon_2.udp.l4_port;
        fields[SRC_PORT] = u16::from_be(ports.src_port).into();
        fields[DST_PORT] = u16::from_be(ports.dst_port).into();
    }
    fields
}

/// A match and its mask, as a pipe or a control entry was given them.
#[derive(Clone, Copy)]
pub struct Template {
    selector: doca_flow_match,
    value: Fields,
    mask: Option<Fields>,
}

impl Template {
    pub unsafe fn new(value: *const doca_flow_match, mask: *const doca_flow_match) -> Self {
        let selector = value.as_ref().copied().unwrap_or(std::mem::zeroed());
        let mask = mask.as_ref().map(|mask| read(mask, &selector));
        Self { selector, value: read(&selector, &selector), mask }
    }

    /// The pattern of an entry. In a basic pipe, `entry` supplies the fields that are all ones here.
    /// Without a mask, a field that is 0 is ignored.
    pub unsafe fn pattern(&self, entry: Option<&doca_flow_match>) -> Pattern {
        let mut full: doca_flow_match = std::mem::zeroed();
        (&raw mut full).write_bytes(0xff, 1);
        let ones = read(&full, &self.selector);
        let supplied = entry.map_or(self.value, |entry| read(entry, &self.selector));
        let mut pattern = Pattern::default();
        for (field, &stated) in self.value.iter().enumerate() {
            let implicit = if stated == 0 { 0 } else { ones[field] };
            pattern.mask[field] = self.mask.map_or(implicit, |mask| mask[field]);
            let value = if stated == ones[field] { supplied[field] } else { stated };
            pattern.value[field] = value & pattern.mask[field];
        }
        pattern
    }
}

impl Pattern {
    pub fn matches(&self, frame: &Fields) -> bool {
        (0..frame.len()).all(|field| frame[field] & self.mask[field] == self.value[field])
    }
}
