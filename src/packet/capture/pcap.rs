//! Reads the records of a classic pcap file.

use std::iter;

use byteorder::{BigEndian, ByteOrder, LittleEndian};

use super::{Fault, NANOS_PER_SECOND, Pause};
use crate::packet::steering::{Arrival, Steering};
use crate::packet::{LinkType, MAX_FRAME_LEN};

pub(super) const HEADER_LEN: usize = 24;

/// What a file's magic number says.
#[derive(Clone, Copy)]
pub(super) struct Dialect {
    is_big_endian: bool,
    nanos_per_tick: u64,
}

impl Dialect {
    pub fn of(magic: [u8; 4]) -> Option<Self> {
        let nanos_per_tick = match magic {
            [0xa1, 0xb2, 0xc3, 0xd4] | [0xd4, 0xc3, 0xb2, 0xa1] => 1000,
            [0xa1, 0xb2, 0x3c, 0x4d] | [0x4d, 0x3c, 0xb2, 0xa1] => 1,
            _ => return None,
        };
        Some(Self { is_big_endian: magic[0] == 0xa1, nanos_per_tick })
    }
}

pub(super) struct Pcap {
    dialect: Dialect,
    link_type: LinkType,
}

impl Pcap {
    /// `header` holds at least [`HEADER_LEN`] bytes.
    pub fn new(dialect: Dialect, header: &[u8]) -> Result<Self, Fault> {
        let read = if dialect.is_big_endian { BigEndian::read_u32 } else { LittleEndian::read_u32 };
        // The upper half says whether frames end in a checksum.
        let code = read(&header[20..]) as u16;
        Ok(Self { dialect, link_type: LinkType::from_code(code).ok_or(Fault::LinkType(code))? })
    }

    /// Steers the records at the front of `input`, which lies in `window`, and leaves it at the
    /// first that was not.
    pub fn feed(
        &self,
        window: &[u8],
        input: &mut &[u8],
        steering: &mut Steering,
    ) -> Result<Pause, Fault> {
        if self.dialect.is_big_endian {
            self.feed_as::<BigEndian>(window, input, steering)
        } else {
            self.feed_as::<LittleEndian>(window, input, steering)
        }
    }

    #[inline(never)]
    fn feed_as<B: ByteOrder>(
        &self,
        window: &[u8],
        input: &mut &[u8],
        steering: &mut Steering,
    ) -> Result<Pause, Fault> {
        let (mut rest, link_type) = (*input, self.link_type);
        let nanos_per_tick = self.dialect.nanos_per_tick;
        let arrivals = iter::from_fn(|| {
            let (header, after) = rest.split_first_chunk()?;
            let data;
            (data, rest) = after.split_at_checked(frame_len::<B>(header).ok()?)?;
            let original_len_and_time = move || {
                let nanos = |index, unit| u64::from(word::<B>(header, index)) * unit;
                (word::<B>(header, 3), nanos(0, NANOS_PER_SECOND) + nanos(1, nanos_per_tick))
            };
            Some(Arrival { link_type, data, original_len_and_time })
        });
        let has_room = steering.steer_in(window, arrivals);
        *input = rest;
        rest.first_chunk().map(frame_len::<B>).transpose()?;
        Ok(if has_room { Pause::NeedsInput } else { Pause::RoundOver })
    }
}

type RecordHeader = [u8; 16];

#[inline(always)]
fn word<B: ByteOrder>(header: &RecordHeader, index: usize) -> u32 {
    B::read_u32(&header[4 * index..])
}

#[inline(always)]
fn frame_len<B: ByteOrder>(header: &RecordHeader) -> Result<usize, Fault> {
    let len = word::<B>(header, 2) as usize;
    Fault::check_length(len, MAX_FRAME_LEN).map(|()| len)
}
