//! What can go wrong with a GPU, a compiler or a kernel.

use std::io;
use std::sync::Arc;

use cudarc::driver::DriverError;

use crate::packet::{self, MAX_FRAME_LEN};

/// The result of a call in this module.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. It is `Clone` because a receiver's failure reaches all who wait on it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no driver, it is too old, or it finds no GPU that will do.
    #[error("no usable GPU: {0}")]
    NoGpu(String),
    /// A call to the driver failed.
    #[error("{call} failed: {name} ({code})")]
    Call {
        /// The driver's function.
        call: &'static str,
        /// Its `CUresult`.
        code: u32,
        /// The name of that.
        name: String,
    },
    /// A kernel faulted: ours, or any other of its context. CUDA then refuses all further work in
    /// this process.
    #[error("a kernel failed: {name} ({code}); compute-sanitizer shows where")]
    KernelFailed {
        /// The `CUresult`.
        code: u32,
        /// The name of that.
        name: String,
    },
    /// DOCA's receive call failed on the GPU, with this `doca_error_t`.
    #[error("doca_gpu_dev_eth_rxq_recv failed with DOCA error {0}")]
    NicReceive(u64),
    /// The NIC's ring is not this many slots that are filled one after another.
    #[error("DOCA's ring is not {0} slots that fill in order, so overruns could go unseen")]
    UnexpectedRing(u32),
    /// DOCA gave a frame a length that is under an Ethernet header's, or over this slot size.
    #[error(
        "DOCA reported a frame that is not 14 to {0} bytes long; raise the port's slot size if the \
         link carries longer ones"
    )]
    UnexpectedLength(u32),
    /// The source must be compiled, and nothing here can do it.
    #[error("no CUDA compiler: {0}")]
    NoCompiler(String),
    /// The compiler refused the source, with these messages.
    #[error("the CUDA source does not compile:\n{0}")]
    Compile(String),
    /// The program does not fit the Rust side of its handler.
    #[error("handler `{name}`: {reason}")]
    Handler {
        /// Its [`NAME`](super::Handler::NAME).
        name: &'static str,
        /// What does not fit.
        reason: String,
    },
    /// An argument is out of range, or does not go with another.
    #[error("{0}")]
    Invalid(String),
    /// A frame of this length was sent.
    #[error("a frame of {0} bytes is over the limit of {MAX_FRAME_LEN}")]
    FrameTooLong(usize),
    /// The port failed.
    #[error(transparent)]
    Packet(#[from] packet::Error),
    /// A call to the system failed.
    #[error("cannot {action}: {error}")]
    System {
        /// What was attempted.
        action: &'static str,
        /// What the system said.
        error: Arc<io::Error>,
    },
    /// The receiver was dropped before its frames ended.
    #[error("the receiver was dropped")]
    Stopped,
    /// The time ran out.
    #[error("timed out")]
    TimedOut,
}

impl Error {
    fn driver(call: &'static str, DriverError(status): DriverError) -> Self {
        let (code, name) = (status as u32, format!("{status:?}"));
        match code {
            // A bad address, the watchdog, an assertion, and the other faults that end a context.
            700 | 702 | 710 | 714..=719 => Self::KernelFailed { code, name },
            _ => Self::Call { call, code, name },
        }
    }

    pub(super) fn system(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |error| Self::System { action, error: error.into() }
    }
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::driver("a CUDA call", error)
    }
}

/// Names the call in a driver's error.
pub(super) trait During<T> {
    fn during(self, call: &'static str) -> Result<T>;
}

impl<T> During<T> for Result<T, DriverError> {
    fn during(self, call: &'static str) -> Result<T> {
        self.map_err(|error| Error::driver(call, error))
    }
}

/// Refuses an argument unless `holds`.
pub(super) fn require(holds: bool, message: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Invalid(message())) }
}
