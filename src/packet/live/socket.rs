//! The `socket` back end: AF_PACKET, with a TPACKET_V3 ring.
//!
//! The kernel packs copies of frames into blocks, and hands over a block when it is full or has
//! waited a millisecond.

use std::mem::offset_of;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketType};

use super::records::{Reader, Rest};
use super::sys::{self, Region};
use super::watch::{NicLosses, Sleeper};
use super::{Interface, Trying};
use crate::packet::backend::{Offload, Parts, Source};
use crate::packet::steering::Steering;
use crate::packet::{PortStats, Result};
use crate::sync::{Wait, lock};

/// Holds a merged frame of 64 KiB.
const BLOCK_LEN: usize = 128 * 1024;
const MIN_BLOCKS: usize = 4;
const BLOCK_TIMEOUT_MS: u32 = 1;
/// What the kernel puts before a frame, at most.
const FRAME_HEADER_LEN: usize = 96;
/// How long a stopped port waits for the block that the kernel was filling.
const LAST_BLOCK_WAIT: Duration = Duration::from_secs(1);

const BLOCK_HEADER: usize = offset_of!(libc::tpacket_block_desc, hdr);
const BLOCK_STATUS: usize = BLOCK_HEADER + offset_of!(libc::tpacket_hdr_v1, block_status);
const BLOCK_FRAMES: usize = BLOCK_HEADER + offset_of!(libc::tpacket_hdr_v1, num_pkts);
const BLOCK_FIRST: usize = BLOCK_HEADER + offset_of!(libc::tpacket_hdr_v1, offset_to_first_pkt);

pub(in crate::packet) fn open(
    interface: &Interface,
    slot_size: usize,
    depth: usize,
) -> Result<Parts> {
    let link_type = interface.link_type()?;
    let fd = sys::socket(AddressFamily::PACKET, SocketType::RAW)
        .privileged_to("open a packet socket", "cap_net_raw")?;
    let blocks = depth.div_ceil(BLOCK_LEN / (FRAME_HEADER_LEN + slot_size)).max(MIN_BLOCKS);
    let request = libc::tpacket_req3 {
        tp_block_size: BLOCK_LEN as u32,
        tp_block_nr: blocks as u32,
        // Version 3 has no fixed frames, but still checks these.
        tp_frame_size: BLOCK_LEN as u32,
        tp_frame_nr: blocks as u32,
        tp_retire_blk_tov: BLOCK_TIMEOUT_MS,
        tp_sizeof_priv: 0,
        tp_feature_req_word: 0,
    };
    let set_up = || {
        let version = libc::tpacket_versions::TPACKET_V3 as i32;
        sys::set_packet_option(&fd, libc::PACKET_VERSION, &version)?;
        sys::set_packet_option(&fd, libc::PACKET_IGNORE_OUTGOING, &1)?;
        sys::set_packet_option(&fd, libc::PACKET_VNET_HDR, &1)?;
        sys::set_packet_option(&fd, libc::PACKET_RX_RING, &request)?;
        Region::of(fd.as_fd(), 0, blocks * BLOCK_LEN)
    };
    let ring = set_up().trying_to(&format!("set up a packet ring of {} MiB", blocks / 8))?;
    let (sleeper, interrupt) = Sleeper::new(interface)?;
    sys::bind_packet_socket(&fd, interface.index)
        .trying_to(&format!("bind to {}", interface.name))?;
    sleeper.wake_on(fd.as_fd())?;

    let socket = Arc::new(Socket { fd, counts: Mutex::default() });
    let offload = Losses { socket: Arc::clone(&socket), nic: NicLosses::new(interface)? };
    let reader = Reader::new(link_type);
    let source =
        Ring { socket, ring, blocks, block: 0, rest: None, reader, sleeper, give_up: None };
    Ok(Parts { source: Box::new(source), offload: Box::new(offload), interrupt: Some(interrupt) })
}

#[derive(Clone, Copy, Default)]
struct Counts {
    /// Frames put in the ring, wrapping.
    queued: u32,
    dropped: u64,
}

struct Socket {
    fd: OwnedFd,
    counts: Mutex<Counts>,
}

impl Socket {
    /// Adds up the kernel's counts, which have 32 bits and are reset by reading.
    fn count(&self) -> Result<Counts> {
        let mut counts = lock(&self.counts);
        let (queued, dropped) = sys::take_packet_counts(&self.fd).trying_to("count lost frames")?;
        counts.queued = counts.queued.wrapping_add(queued);
        counts.dropped += u64::from(dropped);
        Ok(*counts)
    }
}

struct Losses {
    socket: Arc<Socket>,
    nic: NicLosses,
}

impl Offload for Losses {
    fn add_unseen(&mut self, stats: &mut PortStats) -> Result<()> {
        stats.dropped.ring_full += self.socket.count()?.dropped;
        stats.dropped.nic += self.nic.total()?;
        Ok(())
    }

    fn stop(&mut self) {
        if let Err(error) = sys::deafen(&self.socket.fd) {
            tracing::warn!(%error, "frames after the stop will count as lost");
        }
        self.nic.stop();
    }
}

struct Ring {
    socket: Arc<Socket>,
    ring: Region,
    blocks: usize,
    /// The block to read next, and how much of it is left if it has been begun.
    block: usize,
    rest: Option<Rest>,
    reader: Reader,
    sleeper: Sleeper,
    give_up: Option<Wait>,
}

impl Ring {
    fn field(&self, offset: usize) -> &AtomicU32 {
        self.ring.u32_at(self.block * BLOCK_LEN + offset)
    }

    fn has_frames(&self) -> bool {
        self.field(BLOCK_STATUS).load(Acquire) & libc::TP_STATUS_USER != 0
    }
}

impl Source for Ring {
    fn wait(&mut self) -> Result<bool> {
        if !self.has_frames() {
            self.sleeper.sleep()?;
        }
        Ok(true)
    }

    fn feed(&mut self, steering: &mut Steering) -> Result<()> {
        if !self.has_frames() {
            return Ok(());
        }
        let mut rest = self.rest.take().unwrap_or_else(|| Rest {
            offset: self.field(BLOCK_FIRST).load(Relaxed) as usize,
            frames: self.field(BLOCK_FRAMES).load(Relaxed),
        });
        // SAFETY: its status says that the block is ours, until we reset that below.
        let block = unsafe { self.ring.bytes(self.block * BLOCK_LEN, BLOCK_LEN) };
        self.reader.read(block, &mut rest, steering);
        if rest.frames > 0 {
            self.rest = Some(rest);
            return Ok(());
        }
        let status = self.field(BLOCK_STATUS).swap(libc::TP_STATUS_KERNEL, Release);
        self.block = (self.block + 1) % self.blocks;
        if status & libc::TP_STATUS_LOSING != 0 { self.socket.count().map(drop) } else { Ok(()) }
    }

    fn wait_for_rest(&mut self) -> Result<bool> {
        let give_up = *self.give_up.get_or_insert(Wait::For(LAST_BLOCK_WAIT).start());
        while !self.has_frames() {
            if self.socket.count()?.queued == self.reader.taken || give_up.expired() {
                return Ok(false);
            }
            thread::sleep(Duration::from_millis(BLOCK_TIMEOUT_MS.into()));
        }
        Ok(true)
    }
}
