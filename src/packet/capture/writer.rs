//! Writes frames as pcapng.
//!
//! Not by pcap-file's writer, which refuses an original length below the captured one.

use std::io::{self, BufWriter, Write};

use zerocopy::IntoBytes;

use super::pcapng::{
    BYTE_ORDER_MAGIC, ENHANCED_PACKET, IF_TSRESOL, INTERFACE_DESCRIPTION, SECTION_HEADER,
};
use crate::packet::{Frame, LinkType, MAX_FRAME_LEN};

const BUFFER_LEN: usize = 256 * 1024;
/// The `if_tsresol` of nanoseconds.
const NANOSECONDS: u8 = 9;

/// Streams frames to a pcapng capture, keeping their bytes, original lengths, nanosecond
/// timestamps and link types. Each link type becomes one interface.
///
/// It buffers its output. Call [`finish`](Self::finish): dropping it flushes too, but cannot report
/// a failure.
///
/// ```
/// use wharfage::packet::{Frame, LinkType, PcapngWriter};
///
/// let mut writer = PcapngWriter::new(Vec::new())?;
/// let (data, link_type) = (&[0; 60], LinkType::Ethernet);
/// writer.write(&Frame { data, original_len: 60, timestamp_ns: 1, link_type, number: 1 })?;
/// let capture: Vec<u8> = writer.finish()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct PcapngWriter<W: Write> {
    output: BufWriter<W>,
    interfaces: Vec<LinkType>,
}

impl<W: Write> PcapngWriter<W> {
    /// Starts a capture on `output`.
    pub fn new(output: W) -> io::Result<Self> {
        let output = BufWriter::with_capacity(BUFFER_LEN, output);
        let mut writer = Self { output, interfaces: Vec::new() };
        // Version 1.0, and a section of unknown length.
        writer.block(SECTION_HEADER, &[BYTE_ORDER_MAGIC, halves(1, 0), u32::MAX, u32::MAX], &[])?;
        Ok(writer)
    }

    /// Appends a frame. Its `number` is not stored.
    ///
    /// # Errors
    ///
    /// If the output fails, or the frame is longer than [`MAX_FRAME_LEN`].
    pub fn write(&mut self, frame: &Frame<'_>) -> io::Result<()> {
        let len = frame.data.len();
        if len > MAX_FRAME_LEN {
            let reason = format!("a frame of {len} bytes is over the limit of {MAX_FRAME_LEN}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
        }
        let interface = self.interface(frame.link_type)?;
        let (high, low) = ((frame.timestamp_ns >> 32) as u32, frame.timestamp_ns as u32);
        let fixed = [interface, high, low, len as u32, frame.original_len];
        self.block(ENHANCED_PACKET, &fixed, frame.data)
    }

    /// Passes on all that was written, for a reader at the other end of a pipe.
    pub fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }

    /// Flushes, and returns the output.
    pub fn finish(mut self) -> io::Result<W> {
        // libpcap refuses a capture without an interface.
        if self.interfaces.is_empty() {
            self.interface(LinkType::Ethernet)?;
        }
        self.flush()?;
        Ok(self.output.into_inner()?)
    }

    fn interface(&mut self, link_type: LinkType) -> io::Result<u32> {
        if let Some(id) = self.interfaces.iter().position(|&known| known == link_type) {
            return Ok(id as u32);
        }
        let fixed = [halves(link_type.code(), 0), MAX_FRAME_LEN as u32, halves(IF_TSRESOL, 1)];
        // The option's value, its padding, and the end of options.
        self.block(INTERFACE_DESCRIPTION, &fixed, &[NANOSECONDS, 0, 0, 0, 0, 0, 0, 0])?;
        self.interfaces.push(link_type);
        Ok(self.interfaces.len() as u32 - 1)
    }

    /// Writes a block in this host's byte order, which the section header announces.
    #[inline]
    fn block(&mut self, kind: u32, fixed: &[u32], tail: &[u8]) -> io::Result<()> {
        let padding = &[0; 3][..tail.len().next_multiple_of(4) - tail.len()];
        let len = (12 + size_of_val(fixed) + tail.len() + padding.len()) as u32;
        self.output.write_all([kind, len].as_bytes())?;
        self.output.write_all(fixed.as_bytes())?;
        self.output.write_all(tail)?;
        self.output.write_all(padding)?;
        self.output.write_all(len.as_bytes())
    }
}

/// Two 16-bit fields as the word that they fill.
fn halves(first: u16, second: u16) -> u32 {
    zerocopy::transmute!([first, second])
}
