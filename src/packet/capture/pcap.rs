//! Reads the records of a classic pcap file.

use byteorder::{BigEndian, ByteOrder, LittleEndian};
use pcap_file::Endianness;
use pcap_file::pcap::{PcapHeader, PcapParseError, PcapTsResolution, RawPcapPacket};

use super::{Fault, Pause};
use crate::packet::steering::Steering;
use crate::packet::{LinkType, MAX_FRAME_LEN};

pub(super) const HEADER_LEN: usize = 24;

/// Whether a file starts like pcap, of microseconds or nanoseconds, in either byte order.
pub(super) fn has_magic(start: [u8; 4]) -> bool {
    [u32::from_be_bytes(start), u32::from_le_bytes(start)]
        .iter()
        .any(|magic| matches!(magic, 0xa1b2_c3d4 | 0xa1b2_3c4d))
}

pub(super) struct Pcap {
    endianness: Endianness,
    link_type: LinkType,
    nanos_per_tick: u64,
}

impl Pcap {
    pub fn new(header: &[u8]) -> Result<Self, Fault> {
        let (_, header) =
            PcapHeader::from_slice(header).map_err(|cause| Fault::Corrupt(cause.to_string()))?;
        // The upper half says whether frames end in a checksum.
        let code = u32::from(header.datalink) as u16;
        Ok(Self {
            endianness: header.endianness,
            link_type: LinkType::from_code(code).ok_or(Fault::LinkType(code))?,
            nanos_per_tick: match header.ts_resolution {
                PcapTsResolution::MicroSecond => 1000,
                PcapTsResolution::NanoSecond => 1,
            },
        })
    }

    /// Steers the records at the front of `input`, and leaves it at the first that was not.
    pub fn feed(&self, input: &mut &[u8], steering: &mut Steering) -> Result<Pause, Fault> {
        match self.endianness {
            Endianness::Big => self.feed_as::<BigEndian>(input, steering),
            Endianness::Little => self.feed_as::<LittleEndian>(input, steering),
        }
    }

    #[inline(never)]
    fn feed_as<B: ByteOrder>(
        &self,
        input: &mut &[u8],
        steering: &mut Steering,
    ) -> Result<Pause, Fault> {
        loop {
            let (rest, record) = match RawPcapPacket::from_slice::<B>(input) {
                Ok(parsed) => parsed,
                Err(PcapParseError::IncompleteBuffer(needed, _)) => {
                    return Fault::check_length(needed, MAX_FRAME_LEN).map(|()| Pause::NeedsInput);
                }
                Err(cause) => return Err(Fault::Corrupt(cause.to_string())),
            };
            Fault::check_length(record.data.len(), MAX_FRAME_LEN)?;
            *input = rest;
            let timestamp_ns = u64::from(record.ts_sec) * 1_000_000_000
                + u64::from(record.ts_frac) * self.nanos_per_tick;
            if !steering.steer(self.link_type, &record.data, record.orig_len, timestamp_ns) {
                return Ok(Pause::RoundOver);
            }
        }
    }
}
