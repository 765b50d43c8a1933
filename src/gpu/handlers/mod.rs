//! The handlers that come with the crate. Each has its CUDA source beside it, and PTX made from
//! that, so that they need no compiler except on DOCA.

mod checksums;
mod count;
mod sequencer;

pub use checksums::{Checksums, UdpChecksums};
pub use count::{Count, Protocols};
pub use sequencer::{Placements, SequenceFormat, SequencedBlock, SequencedBlocks, Sequencer};
