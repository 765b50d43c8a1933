//! Receiving frames and steering them into queues.
//!
//! A [`Port`] is a source of frames. Each frame enters the port's root [`FlowPipe`], whose rules
//! send it to an [`RxQueue`], to one of several by RSS, to another pipe, or nowhere. A queue lends
//! its frames in [`Burst`]s.
//!
//! ```no_run
//! use wharfage::packet::{Action, FlowPipe, Match, Port, RxQueue};
//!
//! let port = Port::open_capture("traffic.pcapng.gz")?;
//! let mut queue = RxQueue::new(&port)?;
//! FlowPipe::root(&port).add(0, Match::udp4().dst_port(53), Action::queue(&queue))?;
//!
//! while let Some(burst) = queue.recv()? {
//!     for frame in burst {
//!         println!("frame {}: {} bytes", frame.number, frame.data.len());
//!     }
//! }
//! # Ok::<(), wharfage::packet::Error>(())
//! ```
#![deny(unsafe_code)]

mod action;
mod backend;
mod builder;
mod burst;
mod capture;
#[cfg(feature = "doca")]
#[allow(unsafe_code)]
mod doca;
mod engine;
mod error;
mod fanout;
mod frame;
pub(crate) mod gpu_queue;
mod graph;
mod key;
mod live;
mod matching;
mod pace;
mod parse;
mod pipe;
mod port;
mod queue;
mod rss;
mod rules;
mod shadows;
mod stats;
mod steering;
mod table;
mod wave;

pub use action::{Action, PipeId, QueueId, RuleId};
pub use builder::{Backend, PortBuilder};
#[cfg(feature = "cuda")]
#[allow(unused_imports)]
pub(crate) use burst::{BATCH_BYTES, BATCH_FRAMES};
pub use burst::{Burst, Frames};
pub use capture::PcapngWriter;
pub use error::{Error, Result};
pub use frame::{Frame, LinkType, MAX_FRAME_LEN};
pub use key::{Flow, FlowKey};
pub use matching::Match;
pub use pipe::{FlowPipe, PRIORITIES};
pub use port::Port;
pub use queue::RxQueue;
pub use rss::RssFields;
pub use stats::{Counters, Drops, PortStats};
