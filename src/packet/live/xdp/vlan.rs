//! Seeing VLAN tags that a driver strips before XDP runs.

use std::os::fd::OwnedFd;
use std::sync::LazyLock;
use std::{fs, io};

use rustix::net::{AddressFamily, SocketType};
use zerocopy::FromBytes;

use crate::packet::live::Interface;
use crate::packet::live::sys::{self, Ethtool};

const STRIPS_TAGS: u32 = 1 << 8;

/// The id of the function by which a program asks a driver for the tag. Linux 6.8 added it.
pub static STRIPPED_TAG: LazyLock<Option<u32>> = LazyLock::new(|| {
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

/// Keeps a NIC from stripping tags until this is dropped.
pub struct Unstripped {
    socket: OwnedFd,
    name: String,
}

impl Unstripped {
    /// `None` if the NIC does not strip tags anyway.
    pub fn new(interface: &Interface) -> io::Result<Option<Self>> {
        let socket = sys::socket(AddressFamily::INET, SocketType::DGRAM)?;
        let name = interface.name.clone();
        Ok(set_stripping(&socket, &name, false)?.then(|| Self { socket, name }))
    }
}

impl Drop for Unstripped {
    fn drop(&mut self) {
        if let Err(error) = set_stripping(&self.socket, &self.name, true) {
            tracing::warn!(%error, interface = self.name, "rx-vlan-offload stays off");
        }
    }
}

/// Returns whether that was a change.
fn set_stripping(socket: &OwnedFd, name: &str, strips: bool) -> io::Result<bool> {
    let [old, ..] = sys::ethtool(socket, name, Ethtool::GetFlags, 0)?;
    let new = if strips { old | STRIPS_TAGS } else { old & !STRIPS_TAGS };
    if new != old {
        sys::ethtool(socket, name, Ethtool::SetFlags, new)?;
    }
    Ok(new != old)
}

#[cfg(test)]
#[allow(unsafe_code)]
#[path = "../../../../tests/packet_support/lab.rs"]
mod lab;

#[cfg(test)]
mod tests {
    use super::lab::{Lab, NEAR, shell};
    use super::*;

    /// No port does this to a veth, which is all that a test can make.
    #[test]
    #[ignore = "needs root, for a network namespace"]
    fn stripping_is_switched_off_and_restored_only_if_it_was_on() {
        let _lab = Lab::new();
        let strips = || shell(&format!("ethtool -k {NEAR}")).contains("rx-vlan-offload: on");
        let unstrip = || Unstripped::new(&Interface::find(NEAR).unwrap()).unwrap();
        let first = unstrip();
        assert!(first.is_some() && !strips());
        drop(unstrip());
        assert!(!strips());
        drop(first);
        assert!(strips());
    }
}
