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
//! server.post_receive(0, pool.take().unwrap())?;
//!
//! // A descriptor turns into bytes, for a peer in another process.
//! let target = context.import_jetty(&server.descriptor())?;
//! client.post(Request::send(&target, b"hello"))?;
//!
//! let received = server.wait(Wait::Forever)?.ok()?;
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
mod handle;
mod in_flight;
mod jetty;
mod jfc;
mod jfce;
mod jfr;
mod jfs;
mod publisher;
mod region;
mod remote;
mod request;
mod segment;
mod token;

pub use buffer::{Buffer, BufferPool, Buffers};
pub use completion::{Completion, Operation, Status};
pub use config::QueueConfig;
pub use context::Context;
pub use descriptor::{Eid, JettyDescriptor, JettyId, SegmentDescriptor};
pub use device::{DEVICE_VARIABLE, Device, Limits};
pub use error::{Error, Refused, Result};
pub use jetty::Jetty;
pub use jfc::{Jfc, JfcId};
pub use jfce::Jfce;
pub use jfr::Jfr;
pub use jfs::Jfs;
pub(crate) use publisher::Publisher;
pub use region::{CpuAccess, Region};
pub use remote::{RemoteJetty, RemoteSegment};
pub use request::{Order, Payload, Request};
pub use segment::{Access, Segment, SegmentConfig, SegmentRange};
pub use token::{Token, TokenId, TokenPolicy};
