//! The `xdp` back end: an XDP program that claims frames by the port's rules, and an AF_XDP socket
//! on each receive queue.
//!
//! The program decides only whether a frame is claimed, dropped or passed, and counts it. The port
//! chooses a claimed frame's queue, as it does for a capture.

mod assembler;
#[allow(unsafe_code)]
mod bpf;
mod control;
mod program;
#[allow(unsafe_code)]
mod ring;
mod source;
mod tables;
mod vlan;

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use rustix::io::Errno;
use rustix::net::xdp::{SocketAddrXdp, SocketAddrXdpFlags, XdpOptionsFlags};
use rustix::net::{self, AddressFamily, SocketType, sockopt};
use rustix::thread::CapabilitySet;

use self::bpf::{Attachment, Map, MapKind, Mode};
use self::control::Control;
use self::program::Program;
use self::ring::{HEADROOM, Ring};
use self::source::Rings;
use self::tables::Tables;
use self::vlan::Unstripped;
use super::sys::{self, Ethtool};
use super::watch::{NicLosses, Sleeper};
use super::{Interface, Trying};
use crate::Wait;
use crate::packet::backend::Parts;
use crate::packet::{Error, LinkType, Result};

const CAPABILITIES: &str = "cap_net_raw,cap_net_admin,cap_bpf,cap_perfmon,cap_ipc_lock";

/// The only sizes that AF_XDP takes on every machine.
const SMALL_CHUNK: usize = 2048;
const LARGE_CHUNK: usize = 4096;
/// Drivers keep the end of a page for themselves, so a longer frame may span several buffers.
const LONGEST_IN_ONE_BUFFER: usize = 3500;
/// The receive queues share the depth, but a NIC's own ring needs about this many chunks.
const MIN_FRAMES_PER_QUEUE: usize = 2048;
/// The kernel frees a queue some time after its last socket has closed.
const QUEUE_RELEASE_WAIT: Duration = Duration::from_secs(5);

pub(in crate::packet) fn open(
    interface: &Interface,
    slot_size: usize,
    depth: usize,
) -> Result<Parts> {
    check(interface)?;
    let counted_queues = count_queues(interface);
    let queues = counted_queues.unwrap_or(interface.max_queues).max(1);
    let layout = Layout::new(interface, slot_size, depth, queues as usize);

    let is_veth = interface.kind.as_deref() == Some("veth");

    const WHAT: &str = "create the XDP program's maps";
    let tables = Tables::new(queues as usize).privileged_to(WHAT, CAPABILITIES)?;
    let sockets = Map::new(MapKind::Sockets, 4, 4, queues as usize).trying_to(WHAT)?;
    let mut program = Program {
        tables: &tables,
        sockets: &sockets,
        longest_frame: layout.longest_frame,
        has_fragments: layout.has_fragments,
        stripped_tag: None,
        // A driver polls each of its queues on one CPU at a time, but a tap or a bond does not.
        owns_row: (is_veth || interface.kind.is_none()) && queues as usize <= tables.rows,
    };
    // On veth it is the sender that keeps a tag out of the frame, and only the driver can tell.
    program.stripped_tag = is_veth.then(|| *vlan::STRIPPED_TAG).flatten();
    let (attachment, mode) = attach(&mut program, interface)?;
    let is_stacked = interface.kind.is_some() && (is_veth || mode == Mode::Generic);
    let tags = match program.stripped_tag {
        Some(_) => Ok(None),
        None if is_stacked => Err("this kernel does not show them to XDP".into()),
        None => Unstripped::new(interface).map_err(|cause| format!("it must strip them: {cause}")),
    };
    let tags = tags.map_err(|why| {
        format!("VLAN tags on {} are hidden ({why}): use the socket back end", interface.name)
    });

    let (sleeper, interrupt) = Sleeper::new(interface)?;
    let mut rings = Vec::new();
    for queue in 0..queues {
        let ring = layout.new_ring()?;
        match layout.bind(&ring, interface, queue, mode) {
            Err(Errno::INVAL) if queue > 0 && counted_queues.is_none() => break,
            bound => bound.trying_to(&format!("bind to queue {queue} of {}", interface.name))?,
        }
        sockets.insert(&queue, &ring.socket.as_raw_fd()).trying_to("list a socket for XDP")?;
        sleeper.wake_on(ring.socket.as_fd())?;
        rings.push(ring);
    }
    let zero_copy = sockopt::xdp_options(&rings[0].socket)
        .is_ok_and(|options| options.contains(XdpOptionsFlags::XDP_OPTIONS_ZEROCOPY));
    tracing::info!(interface = interface.name, ?mode, zero_copy, queues = rings.len(), "XDP is on");

    let control = Control {
        attachment: Some(attachment),
        tags,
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
    let socket = sys::socket(AddressFamily::INET, SocketType::DGRAM).ok()?;
    let [.., receiving, _, _, combined] =
        sys::ethtool(socket, &interface.name, Ethtool::GetChannels, 0).ok()?;
    Some(receiving + combined).filter(|&queues| queues > 0)
}

/// Runs the program in the driver if that can be, and otherwise in the network stack.
fn attach(program: &mut Program<'_>, interface: &Interface) -> Result<(Attachment, Mode)> {
    let attempt = |program: &Program<'_>, mode| {
        let device = program.stripped_tag.map(|_| interface.index);
        let loaded = bpf::load(&program.assemble(), program.has_fragments, device)
            .privileged_to("load an XDP program", CAPABILITIES)?;
        let attachment = Attachment::new(loaded, interface.index, mode)
            .trying_to(&format!("attach an XDP program to {}", interface.name))?;
        Ok((attachment, mode))
    };
    attempt(program, Mode::Native).or_else(|cause: Error| {
        tracing::warn!(%cause, "XDP runs in the network stack, which is slower than in the driver");
        (program.stripped_tag, program.owns_row) = (None, false);
        attempt(program, Mode::Generic)
    })
}

/// How frames lie in each receive queue's memory.
struct Layout {
    chunks: usize,
    chunk_len: usize,
    longest_frame: usize,
    has_fragments: bool,
}

impl Layout {
    fn new(interface: &Interface, slot_size: usize, depth: usize, queues: usize) -> Self {
        let has_fragments = interface.longest_frame() > LONGEST_IN_ONE_BUFFER;
        let expected = slot_size.min(interface.longest_frame());
        let chunk_len = if expected + HEADROOM <= SMALL_CHUNK { SMALL_CHUNK } else { LARGE_CHUNK };
        let room = chunk_len - HEADROOM;
        let frames = (depth / queues).max(depth.min(MIN_FRAMES_PER_QUEUE));
        Self {
            chunks: (frames * expected.div_ceil(room)).next_power_of_two(),
            chunk_len,
            longest_frame: if has_fragments { slot_size } else { slot_size.min(room) },
            has_fragments,
        }
    }

    fn new_ring(&self) -> Result<Ring> {
        let ring = Ring::new(self.chunks, self.chunk_len);
        let mebibytes = (self.chunks * self.chunk_len).div_ceil(1 << 20);
        match ring.as_ref().map_err(io::Error::raw_os_error) {
            Err(Some(libc::ENOBUFS)) => Err(Error::NotPermitted {
                what: "lock more memory for frames than `ulimit -l` allows",
                capabilities: CAPABILITIES,
            }),
            _ => ring.trying_to(&format!("set up an AF_XDP socket with {mebibytes} MiB")),
        }
    }

    /// The kernel chooses zero-copy where the driver has it.
    fn bind(
        &self,
        ring: &Ring,
        interface: &Interface,
        queue: u32,
        mode: Mode,
    ) -> rustix::io::Result<()> {
        let mut flags = SocketAddrXdpFlags::empty();
        flags.set(SocketAddrXdpFlags::XDP_COPY, mode == Mode::Generic);
        flags.set(SocketAddrXdpFlags::XDP_USE_SG, self.has_fragments);
        let give_up = Wait::For(QUEUE_RELEASE_WAIT).start();
        loop {
            match net::bind(&ring.socket, &SocketAddrXdp::new(flags, interface.index, queue)) {
                Err(Errno::BUSY) if !give_up.expired() => thread::sleep(Duration::from_millis(2)),
                bound => return bound,
            }
        }
    }
}
