//! Async forms of the calls that wait, for the tokio runtime.
//!
//! Each type wraps its blocking namesake, and makes that one's calls without waiting. They need a
//! runtime with I/O and timers enabled, and have no deadlines: use [`timeout`](::tokio::time::timeout).
//! Dropping a future loses no message. `docs/async.md` is the manual.
//!
//! ```
//! use wharfage::tokio::QueChan;
//! use wharfage::urma::Context;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let context = Context::open()?;
//! # let name = &format!("doc-async-{}", std::process::id());
//! let mut owner = QueChan::listen(&context, name).await?;
//!
//! let mut producer = QueChan::attach(&context, name).await?;
//! producer.push(b"first").await?;
//! producer.close().await?;
//!
//! assert_eq!(owner.dequeue().await?.as_deref(), Some(&b"first"[..]));
//! assert!(owner.dequeue().await?.is_none());
//! # Ok(())
//! # }
//! ```

#![deny(unsafe_code)]

mod aside;
mod budget;
mod packet;
mod queue;
mod ring;
mod tagged;
mod urma;
mod watcher;

pub use packet::RxQueue;
pub use queue::QueChan;
pub use ring::{Collector, Reader, Writer};
pub use tagged::Endpoint;
pub use urma::{CompletionQueue, Completions};

/// Runs the manual's code.
#[cfg(doctest)]
#[doc = include_str!("../../docs/async.md")]
struct Manual;
