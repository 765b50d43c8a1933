//! A byte ring: one [`Writer`] streams into memory that its [`Reader`] owns, and a [`Collector`]
//! waits on many rings at once.
//!
//! ```
//! use std::io::{Read, Write};
//!
//! use wharfage::Wait;
//! use wharfage::ring::{Reader, Writer};
//! use wharfage::urma::Context;
//!
//! let context = Context::open()?;
//! # let name = &format!("doc-ring-{}", std::process::id());
//! let mut reader = Reader::listen(&context, name)?;
//!
//! let mut writer = Writer::attach(&context, name, Wait::Forever)?;
//! writeln!(writer, "temperature {}", 21.5)?;
//! writer.close()?;
//!
//! let mut text = String::new();
//! reader.read_to_string(&mut text)?;
//! assert_eq!(text, "temperature 21.5\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod collector;
mod gaps;
mod inflow;
mod io;
mod options;
mod outflow;
mod reader;
mod writer;

pub use collector::Collector;
pub use gaps::Loss;
pub use options::{RingOptions, WhenFull, WriterOptions};
pub use reader::{Reader, RingId};
pub use writer::Writer;

pub use crate::link::{Error, Result};

/// The smallest ring: 4 KiB.
pub const MIN_CAPACITY: usize = 4 << 10;
/// The largest ring: 1 GiB.
pub const MAX_CAPACITY: usize = 1 << 30;
/// The longest label of a writer, in bytes.
pub const MAX_LABEL: usize = 128;

/// Out of line, as an error that is built in advance must be dropped on every call.
#[cold]
fn closed() -> Error {
    Error::Closed
}

/// Holds a link, and leaves it alone in a forked child, where it is still the parent's.
struct Unshared<T> {
    value: Option<T>,
    process: u32,
}

impl<T> Unshared<T> {
    fn new(value: Option<T>) -> Self {
        Self { value, process: std::process::id() }
    }

    fn take(&mut self) -> Option<T> {
        if self.process != std::process::id() {
            std::mem::forget(self.value.take());
        }
        self.value.take()
    }
}

impl<T> Drop for Unshared<T> {
    fn drop(&mut self) {
        self.take();
    }
}
