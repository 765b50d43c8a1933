//! Seeing VLAN tags that a driver strips before XDP runs.

use std::fs;
use std::sync::LazyLock;

use zerocopy::FromBytes;

use crate::packet::live::sys::{self, Ethtool};
use crate::packet::live::{Interface, Trying, netlink};
use crate::packet::{Error, Result};

/// Among an interface's features.
const STRIPS_TAGS: u32 = 1 << 8;
/// Among what a driver tells XDP programs.
const TELLS_TAGS: u64 = 1 << 2;

/// The id of the function by which a program asks for the stripped tag, if this driver answers.
pub fn stripped_tag(interface: &Interface) -> Option<u32> {
    let tells = netlink::xdp_metadata(interface.index).is_ok_and(|it| it & TELLS_TAGS != 0);
    tells.then(|| *STRIPPED_TAG)?
}

/// Whether a NIC leaves tags in its frames. One that strips them and need not is refused unless
/// `may_strip`: if we changed that setting, nothing would change it back after `kill -9`.
pub fn keeps_tags(Interface { name, .. }: &Interface, may_strip: bool) -> Result<bool> {
    let [_, changeable, _, active, ..] =
        sys::ethtool(name, Ethtool::Features).trying_to(&format!("read the features of {name}"))?;
    if active & changeable & STRIPS_TAGS != 0 && !may_strip {
        return Err(Error::Unsupported(format!(
            "{name} strips VLAN tags and hides them from XDP: run `ethtool -K {name} rxvlan off`, \
             or use the socket back end. If tags do not matter, set `allow_hidden_vlan_tags`"
        )));
    }
    Ok(active & STRIPS_TAGS == 0)
}

/// Linux 6.8 added it.
static STRIPPED_TAG: LazyLock<Option<u32>> = LazyLock::new(|| {
    function_id(&fs::read("/sys/kernel/btf/vmlinux").ok()?, b"bpf_xdp_metadata_rx_vlan_tag\0")
});

/// Finds a function in the kernel's type information.
fn function_id(btf: &[u8], name: &[u8]) -> Option<u32> {
    const FUNCTION: u32 = 12;
    let ([_, header_len, types_at, types_len, names_at], _) =
        <[u32; 5]>::read_from_prefix(btf).ok()?;
    let section = |at: u32| btf.get(header_len as usize + at as usize..);
    let (mut types, names) = (section(types_at)?.get(..types_len as usize)?, section(names_at)?);
    for id in 1.. {
        let ([name_at, info, _], rest) = <[u32; 3]>::read_from_prefix(types).ok()?;
        let (kind, members) = (info >> 24 & 0x1f, (info & 0xffff) as usize);
        if kind == FUNCTION && names.get(name_at as usize..)?.starts_with(name) {
            return Some(id);
        }
        types = rest.get(
            match kind {
                // Integers, variables and tags of declarations.
                1 | 14 | 17 => 4,
                // Arrays.
                3 => 12,
                // Structures, unions, sections and wide enumerations.
                4 | 5 | 15 | 19 => 12 * members,
                // Enumerations and prototypes.
                6 | 13 => 8 * members,
                2 | 7..=12 | 16 | 18 => 0,
                _ => return None,
            }..,
        )?;
    }
    None
}

#[cfg(test)]
#[allow(unsafe_code)]
#[path = "../../../../tests/packet_support/lab.rs"]
mod lab;

#[cfg(test)]
mod tests {
    use super::lab::{Lab, NEAR, shell};
    use super::*;

    /// No port asks this of a veth, but it is the only link with the setting that a test can make.
    #[test]
    #[ignore = "needs root, for a network namespace"]
    fn a_nic_that_strips_tags_is_refused_with_a_fix_that_works() {
        let _lab = Lab::new();
        let (near, features) = (Interface::find(NEAR).unwrap(), || shell("ethtool -k near"));
        let before = features();
        let refusal = keeps_tags(&near, false).unwrap_err().to_string();
        assert!(!keeps_tags(&near, true).unwrap());
        assert_eq!(features(), before);
        shell(refusal.split('`').nth(1).unwrap());
        assert!(keeps_tags(&near, false).unwrap() && keeps_tags(&near, true).unwrap());
    }

    #[test]
    #[ignore = "needs root, for a network namespace"]
    fn only_a_driver_that_tells_is_asked_for_tags() {
        let _lab = Lab::new();
        let is_asked = |name| stripped_tag(&Interface::find(name).unwrap()).is_some();
        assert_eq!([NEAR, "lo"].map(is_asked), [true, false]);
    }
}
