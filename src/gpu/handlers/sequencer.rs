use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, CudaView};

use crate::Wait;
use crate::gpu::error::{During, require};
use crate::gpu::{Blocks, Fields, Gpu, HANDLER_COUNTERS, Handler, Outlet, Program, Result};

/// The most that a UDP length allows.
const MAX_DATAGRAM: usize = 65527;
const MAX_BLOCK_BYTES: usize = 1 << 30;
/// The size of the kernel's `Window`.
const WINDOW_WORDS: usize = 4;

/// Where a stream's datagrams have their numbers and payloads, and how to gather those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SequenceFormat {
    /// Where the number starts, counted from the end of the UDP header.
    pub sequence_offset: usize,
    /// Its bytes, 1 to 8. It goes up by one for each datagram, and may wrap.
    pub sequence_len: usize,
    /// Its byte order.
    pub is_big_endian: bool,
    /// Where the payload starts, counted from the end of the UDP header.
    pub payload_offset: usize,
    /// Its bytes.
    pub payload_len: usize,
    /// Payloads in a block. A datagram may be overtaken by this many, and still finds its place.
    pub block_payloads: usize,
    /// Blocks in GPU memory, from 3: two being filled, and the rest with the consumer.
    pub blocks: usize,
}

impl SequenceFormat {
    fn check(&self) -> Result<()> {
        let refuse = |holds, message: &str| require(holds, || format!("{message}: {self:?}"));
        let fits = |offset: usize, len| len > 0 && offset.saturating_add(len) <= MAX_DATAGRAM;
        refuse(
            self.sequence_len <= 8 && fits(self.sequence_offset, self.sequence_len),
            "the sequence number must have 1 to 8 bytes, within a datagram",
        )?;
        refuse(
            fits(self.payload_offset, self.payload_len),
            "the payload must have some bytes, within a datagram",
        )?;
        refuse(
            (1..=MAX_BLOCK_BYTES / (self.payload_len + 1)).contains(&self.block_payloads),
            "a block must have some payloads, and at most 1 GiB",
        )?;
        // Numbers within half of the range ahead are new ones; the window must leave room there.
        refuse(
            self.block_payloads as u64 <= 1 << (8 * self.sequence_len - 3),
            "a block may span at most an eighth of the sequence numbers",
        )?;
        refuse(self.blocks >= 3, "there must be at least 3 blocks")
    }

    fn payload_bytes(&self) -> usize {
        self.block_payloads * self.payload_len
    }

    fn marks_offset(&self) -> usize {
        self.payload_bytes().next_multiple_of(16)
    }
}

/// A handler that puts the payloads of a numbered UDP stream in order, in blocks, with gaps marked.
///
/// A block is finished when it is full, when a datagram comes for a block two or more after it, or
/// when the queue ends. While the consumer has all the other blocks, frames wait in their queue.
#[derive(Debug)]
pub struct Sequencer {
    outlet: Outlet,
    window: CudaSlice<u64>,
    format: SequenceFormat,
}

impl Sequencer {
    /// The handler, and the blocks that it will finish, for work on `stream` to read.
    pub fn new(
        gpu: &Gpu,
        stream: &Arc<CudaStream>,
        format: SequenceFormat,
    ) -> Result<(Self, SequencedBlocks)> {
        format.check()?;
        let block_bytes = format.marks_offset() + format.block_payloads.next_multiple_of(4);
        let (outlet, blocks) = Outlet::new(gpu, stream, block_bytes, format.blocks)?;
        let window = stream.alloc_zeros(WINDOW_WORDS).during("cuMemAlloc")?;
        Ok((Self { outlet, window, format }, SequencedBlocks { blocks, format }))
    }
}

// SAFETY: the members are those of the struct, and `SequenceFormat::check` keeps every place that
// a frame can name within a block.
unsafe impl Handler for Sequencer {
    const NAME: &'static str = "wharfage_sequencer";
    type Counts = Placements;

    fn program(&self) -> Program {
        Program::shipped(include_str!("sequencer.cu"), include_str!("sequencer.ptx"))
    }

    fn bind(&mut self, fields: &mut Fields<'_>) -> Result<()> {
        let format = &self.format;
        let numbers = [
            format.sequence_offset,
            format.sequence_len,
            format.is_big_endian.into(),
            format.payload_offset,
            format.payload_len,
            format.block_payloads,
            format.marks_offset(),
        ];
        fields.outlet(&mut self.outlet)?.pointer(&mut self.window)?;
        fields.value(numbers.map(|number| number as u32));
        Ok(())
    }
}

/// What a [`Sequencer`] has done. Each frame is placed, late or foreign.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Placements {
    /// Payloads put in their places.
    pub placed: u64,
    /// Gaps in finished blocks, and the numbers of blocks that were skipped for having nothing.
    pub missing: u64,
    /// Datagrams whose place was already filled, or whose block was finished.
    pub late: u64,
    /// Frames that are not UDP, are fragments, or are too short for the format.
    pub foreign: u64,
    /// Times that the numbers went back and stayed there, so that the stream was begun again.
    pub restarts: u64,
}

impl From<[u64; HANDLER_COUNTERS]> for Placements {
    fn from([placed, missing, late, foreign, restarts, ..]: [u64; HANDLER_COUNTERS]) -> Self {
        Self { placed, missing, late, foreign, restarts }
    }
}

/// The [`Blocks`] of a [`Sequencer`].
#[derive(Debug)]
pub struct SequencedBlocks {
    blocks: Blocks,
    format: SequenceFormat,
}

impl SequencedBlocks {
    /// As [`Blocks::also_read_by`].
    pub fn also_read_by(&mut self, stream: &Arc<CudaStream>) -> Result<()> {
        self.blocks.also_read_by(stream)
    }

    /// As [`Blocks::recv`].
    pub fn recv(&mut self) -> Result<Option<SequencedBlock<'_>>> {
        self.recv_timeout(Wait::Forever)
    }

    /// As [`Blocks::recv_timeout`].
    pub fn recv_timeout(&mut self, wait: impl Into<Wait>) -> Result<Option<SequencedBlock<'_>>> {
        let (format, marks) = (&self.format, self.format.marks_offset());
        Ok(self.blocks.recv_timeout(wait)?.map(|block| SequencedBlock {
            payloads: block.bytes.slice(..format.payload_bytes()),
            present: block.bytes.slice(marks..marks + format.block_payloads),
            first_sequence: block.notes[0],
            missing: block.notes[1] as usize,
        }))
    }
}

/// Payloads in order, lent until the next receive.
#[derive(Debug)]
#[non_exhaustive]
pub struct SequencedBlock<'a> {
    /// The payloads, end to end and aligned to 256 bytes. Gaps are zeros.
    pub payloads: CudaView<'a, u8>,
    /// For each payload, 1 if it came and 0 if it is a gap.
    pub present: CudaView<'a, u8>,
    /// The number of the first payload: a multiple of the block's length, which keeps counting
    /// where the datagrams' field wraps.
    pub first_sequence: u64,
    /// How many are gaps.
    pub missing: usize,
}
