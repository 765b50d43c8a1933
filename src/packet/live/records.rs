//! The records in a block of a packet socket's ring.

use std::iter;
use std::ops::Range;

use zerocopy::FromBytes;

use super::offloads::{self, Merged};
use crate::packet::LinkType;
use crate::packet::steering::{Steering, whole};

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
    #[inline]
    fn checksum_start(&self) -> Option<usize> {
        const NEEDS_CHECKSUM: u8 = 1;
        (self.flags & NEEDS_CHECKSUM != 0).then_some(self.checksum_start.into())
    }
}

impl FrameHeader {
    #[inline]
    fn of(record: &[u8]) -> Self {
        Self::read_from_prefix(record).expect("a header fits its block").0
    }

    /// The kernel abandons the record of a frame whose offloads it cannot describe, and counts the
    /// frame as dropped.
    #[inline]
    fn is_filled(&self) -> bool {
        self.status & libc::TP_STATUS_USER != 0
    }

    #[inline]
    fn is_cut(&self) -> bool {
        self.captured_len < self.len
    }

    #[inline]
    fn time(&self) -> u64 {
        u64::from(self.seconds) * 1_000_000_000 + u64::from(self.nanoseconds)
    }

    /// Where the frame lies in its record.
    #[inline]
    fn frame(&self) -> Range<usize> {
        self.data_offset.into()..usize::from(self.data_offset) + self.len as usize
    }

    #[inline]
    fn undone(&self, record: &[u8]) -> Undone {
        Undone::read_from_suffix(&record[..self.frame().start]).expect("it precedes the frame").1
    }

    /// The tag that the NIC or the kernel has taken out of the frame.
    #[inline]
    fn vlan_tag(&self, link_type: LinkType) -> Option<[u8; VLAN_TAG_LEN]> {
        (self.status & libc::TP_STATUS_VLAN_VALID != 0 && link_type == LinkType::Ethernet)
            .then(|| (u32::from(self.vlan_type) << 16 | self.vlan_control & 0xffff).to_be_bytes())
    }

    /// The record's frame, with its checksum finished and its tag put back.
    #[inline]
    fn restore<'a>(&self, link_type: LinkType, record: &'a mut [u8]) -> &'a [u8] {
        let (undone, mut frame) = (self.undone(record), self.frame());
        if let Some(start) = undone.checksum_start() {
            offloads::finish_checksum(
                &mut record[frame.clone()],
                start,
                undone.checksum_offset.into(),
            );
        }
        if let Some(tag) = self.vlan_tag(link_type) {
            frame.start -= VLAN_TAG_LEN;
            let tagged = &mut record[frame.start..];
            tagged.copy_within(VLAN_TAG_LEN..VLAN_TAG_LEN + ETHERNET_ADDRESSES_LEN, 0);
            tagged[ETHERNET_ADDRESSES_LEN..][..VLAN_TAG_LEN].copy_from_slice(&tag);
        }
        &record[frame]
    }
}

/// The frames of a block that are still to be read.
#[derive(Clone, Copy)]
pub struct Rest {
    pub offset: usize,
    pub frames: u32,
}

impl Rest {
    #[inline]
    fn pass(&mut self, header: &FrameHeader) {
        self.offset += header.next_offset as usize;
        self.frames -= 1;
    }
}

/// Turns the records of a block into the frames that were, or would have been, on the wire.
pub struct Reader {
    link_type: LinkType,
    /// How many of the frames in the current record have been steered.
    segment: usize,
    scratch: Vec<u8>,
    /// Records read, wrapping.
    pub taken: u32,
}

impl Reader {
    pub fn new(link_type: LinkType) -> Self {
        Self { link_type, segment: 0, scratch: Vec::new(), taken: 0 }
    }

    /// Reads until the block or the round ends.
    pub fn read(&mut self, block: &mut [u8], rest: &mut Rest, steering: &mut Steering) {
        while self.steer_plain(block, rest, steering) && rest.frames > 0 {
            let record = &mut block[rest.offset..];
            let header = FrameHeader::of(record);
            let goes_on = !header.is_filled() || self.steer_unusual(&header, record, steering);
            if self.segment == 0 {
                self.taken = self.taken.wrapping_add(header.is_filled().into());
                rest.pass(&header);
            }
            if !goes_on {
                break;
            }
        }
    }

    /// Steers a run of records that each hold one frame. Returns `false` at the end of the round.
    fn steer_plain(&mut self, block: &mut [u8], rest: &mut Rest, steering: &mut Steering) -> bool {
        let (before, link_type, mut records) =
            (rest.frames, self.link_type, &mut block[rest.offset..]);
        let goes_on = steering.steer(iter::from_fn(|| {
            let header = (rest.frames > 0).then(|| FrameHeader::of(records))?;
            if !header.is_filled() || header.is_cut() || header.undone(records).segmentation != 0 {
                return None;
            }
            rest.pass(&header);
            let len = if rest.frames > 0 { header.next_offset as usize } else { records.len() };
            let record = records.split_off_mut(..len).expect("a record fits its block");
            Some(whole(link_type, header.restore(link_type, record), header.time()))
        }));
        self.taken = self.taken.wrapping_add(before - rest.frames);
        goes_on
    }

    /// Returns `false` at the end of the round, with `segment` set if that is inside the record.
    fn steer_unusual(
        &mut self,
        header: &FrameHeader,
        record: &mut [u8],
        steering: &mut Steering,
    ) -> bool {
        if header.is_cut() {
            steering.stats.dropped.too_long += 1;
            return true;
        }
        let (link_type, undone) = (self.link_type, header.undone(record));
        let mut steer =
            |data: &[u8]| steering.steer(iter::once(whole(link_type, data, header.time())));
        let (frame, size) = (&record[header.frame()], undone.segment_size.into());
        let Some(merged) = Merged::new(link_type, frame, undone.checksum_start(), size) else {
            return steer(header.restore(link_type, record));
        };
        loop {
            merged.write(self.segment, &mut self.scratch);
            if let Some(tag) = header.vlan_tag(link_type) {
                self.scratch.splice(ETHERNET_ADDRESSES_LEN..ETHERNET_ADDRESSES_LEN, tag);
            }
            let goes_on = steer(&self.scratch);
            self.segment = (self.segment + 1) % merged.count();
            if !goes_on || self.segment == 0 {
                return goes_on;
            }
        }
    }
}
