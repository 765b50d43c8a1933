//! The `xdp` back end: an XDP program that claims frames by the port's rules, and an AF_XDP socket
//! on each receive queue.
//!
//! The program decides only whether a frame is claimed, dropped or passed, and counts it. The port
//! chooses a claimed frame's queue, as it does for a capture.

mod assembler;
#[allow(unsafe_code)]
mod bpf;
mod control;
mod layout;
mod program;
#[allow(unsafe_code)]
mod ring;
mod source;
mod tables;
mod vlan;

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::sockopt;
use rustix::net::xdp::XdpOptionsFlags;
use rustix::thread::CapabilitySet;

use self::bpf::{Attachment, Map, MapKind, Mode};
use self::control::Control;
use self::layout::{Frames, Layout};
use self::program::Program;
use self::source::Rings;
use self::tables::Tables;
use super::sys::{self, Ethtool};
use super::watch::{NicLosses, Sleeper};
use super::{Interface, Trying};
use crate::packet::backend::Parts;
use crate::packet::{Error, LinkType, Result};

const CAPABILITIES: &str = "cap_net_raw,cap_net_admin,cap_bpf,cap_perfmon,cap_ipc_lock";

pub(in crate::packet) fn open(
    interface: &Interface,
    slot_size: usize,
    depth: usize,
    allows_hidden_tags: bool,
) -> Result<Parts> {
    check(interface)?;
    let is_veth = interface.kind.as_deref() == Some("veth");
    let frames = Frames::new(interface, slot_size);
    let max_queues = interface.max_queues.max(count_queues(interface).unwrap_or(1));

    const WHAT: &str = "create the XDP program's maps";
    let tables = Tables::new(max_queues as usize).privileged_to(WHAT, CAPABILITIES)?;
    let sockets = Map::new(MapKind::Sockets, 4, 4, max_queues as usize).trying_to(WHAT)?;
    let mut program = Program {
        tables: &tables,
        sockets: &sockets,
        longest_frame: frames.longest,
        has_fragments: frames.has_fragments,
        // A tag is put back in the first buffer, which a NIC may leave empty if there are several.
        stripped_tag: vlan::stripped_tag(interface).filter(|_| is_veth || !frames.has_fragments),
        // A driver polls each of its queues on one CPU at a time, but a tap does not.
        owns_row: (is_veth || interface.kind.is_none()) && max_queues as usize <= tables.rows,
    };
    let Attached { attachment, mode, sees_tags } =
        attach(&mut program, interface, allows_hidden_tags)?;
    if !sees_tags {
        tracing::warn!(interface = interface.name, "frames will lack their outer VLAN tag");
    }

    // Only now, since some drivers change their queues to run a program.
    let counted_queues = count_queues(interface);
    let queues = counted_queues.unwrap_or(max_queues).min(max_queues);
    let nic_ring = sys::ethtool(&interface.name, Ethtool::Rings).map_or(0, |[.., rx, _, _, _]| rx);
    let layout = Layout::new(frames, depth, queues as usize, nic_ring as usize);

    let (sleeper, interrupt) = Sleeper::new(interface)?;
    let (mut rings, mut zero_copy) = (Vec::new(), false);
    for queue in 0..queues {
        let mut ring = layout.new_ring()?;
        match layout.bind(&ring, interface, queue, mode) {
            Err(Errno::INVAL) if queue > 0 && counted_queues.is_none() => break,
            bound => bound.trying_to(&format!("bind to queue {queue} of {}", interface.name))?,
        }
        let options = sockopt::xdp_options(&ring.socket).trying_to("ask for zero-copy")?;
        zero_copy = options.contains(XdpOptionsFlags::XDP_OPTIONS_ZEROCOPY);
        if !zero_copy {
            ring.use_warm_chunks();
        }
        sockets.insert(&queue, &ring.socket.as_raw_fd()).trying_to("list a socket for XDP")?;
        sleeper.wake_on(ring.socket.as_fd())?;
        rings.push(ring);
    }
    tracing::info!(interface = interface.name, ?mode, zero_copy, queues = rings.len(), "XDP is on");

    let control = Control {
        attachment: Some(attachment),
        hider_of_tags: (!sees_tags).then(|| interface.name.clone()),
        tables,
        sockets: rings.iter().map(|ring| Arc::clone(&ring.socket)).collect(),
        ring_full: 0,
        nic: NicLosses::new(interface)?,
    };
    let finishes_checksums = is_veth || mode == Mode::Generic;
    let source = Rings::new(rings, layout.chunks, sleeper, finishes_checksums);
    Ok(Parts { source: Box::new(source), offload: Box::new(control), interrupt: Some(interrupt) })
}

fn check(interface: &Interface) -> Result<()> {
    let name = &interface.name;
    if interface.link_type()? != LinkType::Ethernet {
        return Err(Error::Unsupported(format!("{name} is not Ethernet: use the socket back end")));
    }
    // The kernel's own refusals, such as the verifier's without CAP_PERFMON, do not name the cause.
    let held = rustix::thread::capabilities(None).trying_to("read our capabilities")?.effective;
    let may_load = held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
        || held.contains(CapabilitySet::SYS_ADMIN);
    if !may_load || !held.contains(CapabilitySet::NET_ADMIN | CapabilitySet::NET_RAW) {
        return Err(Error::NotPermitted { what: "use XDP", capabilities: CAPABILITIES });
    }
    if interface.has_xdp_program {
        return Err(Error::Unsupported(format!(
            "{name} already has an XDP program: end its owner (see `ip link show {name}`), or use \
             the socket back end"
        )));
    }
    Ok(())
}

/// The receive queues in use, if the driver tells.
fn count_queues(interface: &Interface) -> Option<u32> {
    let [.., receiving, _, _, combined] = sys::ethtool(&interface.name, Ethtool::Channels).ok()?;
    Some(receiving + combined).filter(|&queues| queues > 0)
}

struct Attached {
    attachment: Attachment,
    mode: Mode,
    sees_tags: bool,
}

/// Runs the program in the driver if that can be, and otherwise in the network stack.
fn attach(
    program: &mut Program<'_>,
    interface: &Interface,
    allows_hidden_tags: bool,
) -> Result<Attached> {
    let kind = interface.kind.as_deref();
    let sees_tags = |program: &Program<'_>, mode| match (kind, mode) {
        _ if program.stripped_tag.is_some() => Ok(true),
        // Here it is the sender, or a device below, that keeps a tag out of the frame.
        (Some("veth"), _) | (Some(_), Mode::Generic) => Ok(false),
        (Some(_), Mode::Native) => Ok(true),
        (None, _) => vlan::keeps_tags(interface, allows_hidden_tags),
    };
    let attempt = |program: &Program<'_>, mode, sees_tags| {
        let device = program.stripped_tag.map(|_| interface.index);
        let loaded = bpf::load(&program.assemble(), program.has_fragments, device)
            .privileged_to("load an XDP program", CAPABILITIES)?;
        let attachment = Attachment::new(loaded, interface.index, mode)
            .trying_to(&format!("attach an XDP program to {}", interface.name))?;
        Ok(Attached { attachment, mode, sees_tags })
    };
    let in_driver = match kind {
        // It would run on the members, whose frames the bond's sockets discard uncounted.
        Some("bond") => Err(Error::Unsupported("a bond has no AF_XDP in its driver".into())),
        _ => attempt(program, Mode::Native, sees_tags(program, Mode::Native)?),
    };
    in_driver.or_else(|cause| {
        tracing::warn!(%cause, "XDP runs in the network stack, which is slower than in the driver");
        (program.stripped_tag, program.owns_row) = (None, false);
        attempt(program, Mode::Generic, sees_tags(program, Mode::Generic)?)
    })
}
