//! Safe, fast data movement between networks, processes and accelerators.
//!
//! - [`packet`] steers frames with a [`FlowPipe`] into [`RxQueue`]s.
//! - [`QueChan`] is a reliable queue between processes and hosts, [`ring`] a byte stream, and
//!   [`tagged`] has messages that are received by tag.
//! - [`urma`] has the verbs beneath them, such as [`Jetty`], on UB hardware or a software device.
//! - The feature `cuda` adds `gpu`, and the feature `ascend` adds `ascend`.

#[cfg(feature = "ascend")]
pub mod ascend;
#[cfg(feature = "cuda")]
pub mod gpu;
mod io_errors;
mod link;
mod memory;
mod net;
pub mod packet;
mod pollable;
pub mod queue;
pub mod ring;
#[cfg(feature = "serde")]
mod serialisation;
pub mod soft;
mod sync;
pub mod sys;
pub mod tagged;
pub mod urma;

pub use link::{Address, Part, Parts, SharedBuffer};
pub use net::{Network, NetworkError};
pub use packet::{FlowPipe, RxQueue};
pub use pollable::Pollable;
pub use queue::QueChan;
pub use sync::Wait;
pub use urma::{Context, Jetty};

/// Runs the manual's code.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/queue.md")]
#[doc = include_str!("../docs/ring.md")]
#[doc = include_str!("../docs/tagged.md")]
#[doc = include_str!("../docs/urma.md")]
struct Manual;

/// What the targets in `fuzz/` call.
#[cfg(fuzzing)]
#[allow(missing_docs)]
pub mod fuzz {
    pub fn device(bytes: &[u8]) {
        crate::soft::fuzz::fuzz(bytes);
    }

    pub fn descriptors(bytes: &[u8]) {
        crate::urma::fuzz::fuzz(bytes);
    }

    pub fn link(bytes: &[u8]) {
        crate::link::fuzz::fuzz(bytes);
    }
}
