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
use zerocopy::FromBytes;

use super::offloads::{self, Merged};
use super::sys::{self, Region};
use super::watch::{NicLosses, Sleeper};
use super::{Interface, Trying};
use crate::packet::backend::{Offload, Parts, Source};
use crate::packet::steering::Steering;
use crate::packet::{LinkType, PortStats, Result};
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

const VLAN_TAG_LEN: usize = 4;
const ETHERNET_ADDRESSES_LEN: usize = 12;

/// `tpacket3_hdr`.
#[derive(FromBytes)]
#[repr(C)]
struct FrameHeader {
    next_offset: u32,
    seconds: u32,
    nanoseconds: u32,
    captured_len: u32,
    len: u32,
    status: u32,
    data_offset: u16,
    _network_offset: u16,
    _hash: u32,
    vlan_control: u32,
    vlan_type: u16,
}

/// `virtio_net_hdr`, which lies just before the frame and tells what offloads have left undone.
#[derive(FromBytes)]
#[repr(C)]
struct Undone {
    flags: u8,
    segmentation: u8,
    _header_len: u16,
    segment_size: u16,
    checksum_start: u16,
    checksum_offset: u16,
}

impl Undone {
    const NEEDS_CHECKSUM: u8 = 1;
}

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
    let reader = Reader { link_type, segment: 0, scratch: Vec::new(), taken: 0 };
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

/// The frames of a block that are still to be read.
#[derive(Clone, Copy)]
struct Rest {
    offset: usize,
    frames: u32,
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

/// Turns the records of a block into the frames that were, or would have been, on the wire.
struct Reader {
    link_type: LinkType,
    /// How many of the frames in the current record have been steered.
    segment: usize,
    scratch: Vec<u8>,
    /// Records read, wrapping.
    taken: u32,
}

impl Reader {
    /// Reads until the block or the round ends.
    fn read(&mut self, block: &mut [u8], rest: &mut Rest, steering: &mut Steering) {
        let mut goes_on = true;
        while goes_on && rest.frames > 0 {
            let record = &mut block[rest.offset..];
            let (header, _) =
                FrameHeader::read_from_prefix(record).expect("a header fits its block");
            // The kernel abandons the record of a frame whose offloads it cannot describe, and
            // counts the frame as dropped.
            let is_filled = header.status & libc::TP_STATUS_USER != 0;
            goes_on = !is_filled || self.steer(&header, record, steering);
            if self.segment == 0 {
                self.taken = self.taken.wrapping_add(is_filled.into());
                rest.offset += header.next_offset as usize;
                rest.frames -= 1;
            }
        }
    }

    /// Returns `false` at the end of the round, with `segment` set if that is inside the record.
    #[inline]
    fn steer(&mut self, header: &FrameHeader, record: &mut [u8], steering: &mut Steering) -> bool {
        if header.captured_len < header.len {
            steering.stats.dropped.too_long += 1;
            return true;
        }
        let start = usize::from(header.data_offset);
        let (_, undone) =
            Undone::read_from_suffix(&record[..start]).expect("it precedes the frame");
        let mut frame = start..start + header.len as usize;
        if header.status & libc::TP_STATUS_VLAN_VALID != 0 && self.link_type == LinkType::Ethernet {
            frame.start -= VLAN_TAG_LEN;
        }
        let tag_len = start - frame.start;
        let checksum_start = (undone.flags & Undone::NEEDS_CHECKSUM != 0)
            .then_some(usize::from(undone.checksum_start));
        let time = u64::from(header.seconds) * 1_000_000_000 + u64::from(header.nanoseconds);
        let link_type = self.link_type;
        let mut steer = |data: &[u8]| steering.steer(link_type, data, || (data.len() as u32, time));

        if undone.segmentation != 0
            && let Some(merged) = Merged::new(
                link_type,
                &record[start..frame.end],
                checksum_start,
                undone.segment_size.into(),
            )
        {
            loop {
                merged.write(self.segment, &mut self.scratch);
                if tag_len > 0 {
                    let at = ETHERNET_ADDRESSES_LEN;
                    self.scratch.splice(at..at, vlan_tag(header));
                }
                let goes_on = steer(&self.scratch);
                self.segment = (self.segment + 1) % merged.count();
                if !goes_on || self.segment == 0 {
                    return goes_on;
                }
            }
        }
        let frame = &mut record[frame];
        if let Some(at) = checksum_start {
            offloads::finish_checksum(frame, tag_len + at, undone.checksum_offset.into());
        }
        if tag_len > 0 {
            frame.copy_within(VLAN_TAG_LEN..VLAN_TAG_LEN + ETHERNET_ADDRESSES_LEN, 0);
            frame[ETHERNET_ADDRESSES_LEN..][..VLAN_TAG_LEN].copy_from_slice(&vlan_tag(header));
        }
        steer(frame)
    }
}

/// The tag that the NIC or the kernel has taken out of the frame.
fn vlan_tag(header: &FrameHeader) -> [u8; VLAN_TAG_LEN] {
    (u32::from(header.vlan_type) << 16 | header.vlan_control & 0xffff).to_be_bytes()
}
