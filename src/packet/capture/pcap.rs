//! Reads the records of a classic pcap file.

use byteorder::{BigEndian, ByteOrder, LittleEndian};

use super::{Fault, NANOS_PER_SECOND, Pause};
use crate::packet::steering::Steering;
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

    /// Steers the records at the front of `input`, and leaves it at the first that was not.
    pub fn feed(&self, input: &mut &[u8], steering: &mut Steering) -> Result<Pause, Fault> {
        if self.dialect.is_big_endian {
            self.feed_as::<BigEndian>(input, steering)
        } else {
            self.feed_as::<LittleEndian>(input, steering)
        }
    }

    #[inline(never)]
    fn feed_as<B: ByteOrder>(
        &self,
        input: &mut &[u8],
        steering: &mut Steering,
    ) -> Result<Pause, Fault> {
        while let Some((header, rest)) = input.split_first_chunk::<16>() {
            let word = |index: usize| B::read_u32(&header[4 * index..]);
            let len = word(2) as usize;
            Fault::check_length(len, MAX_FRAME_LEN)?;
            let Some((data, rest)) = rest.split_at_checked(len) else { break };
            *input = rest;
            let nanos = |index, unit| u64::from(word(index)) * unit;
            let timestamp_ns =
                || nanos(0, NANOS_PER_SECOND) + nanos(1, self.dialect.nanos_per_tick);
            if !steering.steer(self.link_type, data, || (word(3), timestamp_ns())) {
                return Ok(Pause::RoundOver);
            }
        }
        Ok(Pause::NeedsInput)
    }
}
