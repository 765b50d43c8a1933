//! Safe, fast data movement between networks, processes and accelerators.
//!
//! - [`packet`] steers frames with a [`FlowPipe`] into [`RxQueue`]s.
//! - [`QueChan`] is a reliable queue between processes and hosts, [`ring`] a byte stream, and
//!   [`tagged`] has messages that are received by tag.
//! - [`urma`] has the verbs beneath them, such as [`Jetty`], on UB hardware or a software device.
//!
//! All but `packet` start from a [`Context`]. Calls that wait take a [`Wait`], and every error
//! converts to [`std::io::Error`]. The README has a first program, and `docs/` is the manual.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tokio` | the module `tokio`: async forms of the calls that wait |
//! | `serde` | `Serialize` and `Deserialize` for [`Address`], and URMA's addresses and descriptors |
//! | `cuda` | the module `gpu`: frames in GPU memory |
//! | `doca` | [`Backend::Doca`](packet::Backend::Doca), for ConnectX and BlueField NICs |
//! | `ascend` | the module `ascend`: Huawei's NPUs |
//! | `bindgen` | bindings that are generated at build time, as from a vendor's headers |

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
#[cfg(feature = "tokio")]
pub mod tokio;
pub mod urma;

pub use link::{Address, Part, Parts, SharedBuffer};
pub use net::{Network, NetworkError};
pub use packet::{FlowPipe, RxQueue};
pub use pollable::Pollable;
pub use queue::QueChan;
pub use sync::Wait;
pub use urma::{Context, Jetty};

/// Makes the manual's code doctests. A page that needs a feature is included by its module.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)*) => {$(
            #[doc = include_str!($path)]
            mod $name {}
        )*};
    }

    pages! {
        readme: "../README.md",
        architecture: "../docs/architecture.md",
        bindings: "../docs/bindings.md",
        doca: "../docs/doca.md",
        from_c: "../docs/from-c.md",
        hardware: "../docs/hardware.md",
        ingest: "../docs/ingest.md",
        interfaces: "../docs/interfaces.md",
        liburma: "../docs/liburma.md",
        limits: "../docs/limits.md",
        links: "../docs/links.md",
        packets: "../docs/packets.md",
        performance: "../docs/performance.md",
        queue: "../docs/queue.md",
        ring: "../docs/ring.md",
        safety: "../docs/safety.md",
        software_device: "../docs/software-device.md",
        tagged: "../docs/tagged.md",
        troubleshooting: "../docs/troubleshooting.md",
        urma: "../docs/urma.md",
    }
}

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
