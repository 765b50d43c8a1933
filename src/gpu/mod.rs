//! Frames in GPU memory, from any back end.
//!
//! A [`Queue`] is consumed in one of two ways. [`Batches`] lends frames as cudarc views, for the
//! caller's own kernels. A [`Receiver`] keeps a kernel running that calls a [`Handler`]:
//! [`Count`], [`UdpChecksums`], [`Sequencer`] or the caller's own.
//!
//! ```no_run
//! use wharfage::gpu::{Gpu, Queue, Receiver, UdpChecksums};
//! use wharfage::packet::{Action, FlowPipe, Match, Port};
//!
//! let (gpu, port) = (Gpu::open(0)?, Port::open_capture("traffic.pcap")?);
//! let queue = Queue::new(&gpu, &port)?;
//! FlowPipe::root(&port).add(0, Match::udp4(), Action::queue(&queue))?;
//!
//! let receiver = Receiver::start(&gpu, [queue], UdpChecksums)?;
//! let (counters, _) = receiver.finish(wharfage::Wait::Forever)?;
//! println!("{} of {} frames are damaged", counters.handler.bad, counters.frames);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batch;
mod batches;
mod chunk;
mod compiler;
mod device;
mod error;
mod feeder;
mod handler;
mod handlers;
mod kernel;
mod layout;
mod nic;
mod outlet;
mod pinned;
mod program;
mod queue;
mod readers;
mod receiver;
mod supervisor;
mod waiting;

pub use batch::Batch;
pub use batches::Batches;
pub use compiler::{Compiler, write_headers};
/// The version of cudarc whose types this module takes and gives.
pub use cudarc;
pub use device::{Gpu, GpuInfo, list};
pub use error::{Error, Result};
pub use feeder::Feeder;
pub use handler::{Fields, HANDLER_COUNTERS, Handler};
pub use handlers::{
    Checksums, Count, Placements, Protocols, SequenceFormat, SequencedBlock, SequencedBlocks,
    Sequencer, UdpChecksums,
};
pub use outlet::{Block, Blocks, Outlet};
pub use program::Program;
pub use queue::{Queue, Scope};
pub use receiver::{Counters, Receiver, ReceiverOptions};

/// Compiles the manual's code.
#[cfg(doctest)]
#[doc = include_str!("../../docs/gpu.md")]
struct Manual;
