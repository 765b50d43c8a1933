//! Safe URMA verbs, on UB hardware or the software device.
//!
//! Children keep their parents alive, so handles drop in any order. Posting moves a [`Buffer`] into
//! the queue, and its [`Completion`] hands it back.
//!
//! ```
//! use wharfage::Wait;
//! use wharfage::urma::{BufferPool, Context, Jetty, Request};
//!
//! let context = Context::open()?;
//! let (mut client, mut server) = (Jetty::new(&context)?, Jetty::new(&context)?);
//! let pool = BufferPool::new(&context, 16, 4096)?;
//! server.post_recv(0, pool.take().unwrap())?;
//!
//! // A descriptor turns into text or bytes, for a peer in another process.
//! let target = context.import_jetty(&server.descriptor())?;
//! client.post(Request::send(&target, b"hello"))?;
//!
//! let received = server.wait(Wait::Forever)?.into_result()?;
//! assert_eq!(&received.buffers[0][..], b"hello");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod buffer;
mod completion;
mod config;
mod context;
mod descriptor;
mod device;
mod error;
mod event;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod handle;
mod in_flight;
mod jetty;
mod jfc;
mod jfce;
mod jfr;
mod jfs;
mod limits;
mod loan;
mod path;
mod publisher;
mod region;
mod remote;
mod request;
mod segment;
mod sender;
mod shared_jfr;
mod token;
mod translate;
mod watch;

pub use buffer::{Buffer, BufferPool, Buffers};
pub use completion::{Completion, Operation, Status};
pub use config::{Mode, QueueOptions};
pub use context::Context;
pub use descriptor::{Eid, JettyDescriptor, JettyId, PathDescriptor, SegmentDescriptor};
pub use device::{DEVICE_VARIABLE, Device};
pub use error::{Error, Refused, Result};
pub use event::Event;
pub use jetty::Jetty;
pub use jfc::{Jfc, JfcId};
pub use jfce::Jfce;
pub use jfr::Jfr;
pub use jfs::{Batch, Jfs, Piece};
pub use limits::Limits;
pub use path::{Path, PathKind};
pub(crate) use publisher::Publisher;
pub use region::{CpuAccess, Region};
pub use remote::{RemoteJetty, RemoteSegment};
pub use request::{Order, Payload, Request, Word};
pub use segment::{Access, Segment, SegmentOptions, SegmentRange};
pub use shared_jfr::{Shared, SharedJfr};
pub use token::{Token, TokenId, TokenPolicy};
