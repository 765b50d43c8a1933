//! How each error becomes an [`io::Error`]. One cause has one kind, whatever its module.

use std::io::{self, ErrorKind::*};

use crate::{NetworkError, link, packet, queue, sys, tagged, urma};

trait Kind {
    fn kind(&self) -> io::ErrorKind;
}

macro_rules! convert {
    ($($error:ty),*) => {$(
        /// `io::Error::downcast` gives the error back, unless its kind is `WouldBlock`.
        impl From<$error> for io::Error {
            #[cold]
            fn from(error: $error) -> Self {
                match error.kind() {
                    // Programs that poll meet this all the time, so it costs no allocation.
                    WouldBlock => WouldBlock.into(),
                    kind => Self::new(kind, error),
                }
            }
        }
    )*};
}

convert!(link::Error, urma::Error, packet::Error, NetworkError, sys::urma::LoadError);

macro_rules! convert_refusals {
    ($($refused:ty),*) => {$(
        /// Drops the memory that it hands back.
        impl From<$refused> for io::Error {
            fn from(refused: $refused) -> Self {
                refused.error.into()
            }
        }
    )*};
}

convert_refusals!(urma::Refused, queue::Refused, tagged::Refused);

/// The kind of a failure that neither trying again nor polling would cure. A system call's `EAGAIN`
/// means that it has run out of something.
fn lasting(kind: io::ErrorKind) -> io::ErrorKind {
    if matches!(kind, WouldBlock | Interrupted) { Other } else { kind }
}

fn of_errno(code: i32) -> io::ErrorKind {
    match code {
        libc::EKEYREJECTED => PermissionDenied,
        libc::ENOKEY => HostUnreachable,
        // Zero, or `URMA_FAIL`.
        ..=0 | 0x1000.. => Other,
        _ => lasting(io::Error::from_raw_os_error(code).kind()),
    }
}

impl Kind for link::Error {
    fn kind(&self) -> io::ErrorKind {
        match self {
            Self::Full | Self::Empty => WouldBlock,
            Self::TimedOut => TimedOut,
            Self::Closed => BrokenPipe,
            Self::PeerLost | Self::ProducerLost => ConnectionReset,
            Self::Unconfirmed(cause) => lasting(cause.kind()),
            Self::NotFound(_) => NotFound,
            Self::Unreachable(error) => lasting(error.kind()),
            Self::NameTaken(_) => AddrInUse,
            Self::Refused(_) => ConnectionRefused,
            Self::BadName(_) | Self::TooLarge(_) | Self::ShortBuffer(_) | Self::Invalid(_) => {
                InvalidInput
            }
            Self::Truncated { .. } | Self::Protocol(_) => InvalidData,
            Self::Unsupported(_) => Unsupported,
            Self::Cancelled => Other,
            Self::Device(error) => lasting(error.kind()),
            #[cfg(feature = "ascend")]
            Self::Npu(error) => lasting(error.kind()),
        }
    }
}

impl Kind for urma::Error {
    fn kind(&self) -> io::ErrorKind {
        use urma::Status;
        match self {
            Self::Call { code, .. } | Self::Unreachable { code, .. } => of_errno(*code),
            Self::Load(error) => error.kind(),
            Self::Network(error) => error.kind(),
            Self::NoDevice { .. } => NotFound,
            Self::Limit { .. } | Self::Invalid(_) => InvalidInput,
            Self::Full => WouldBlock,
            Self::Stopped => BrokenPipe,
            Self::TimedOut | Self::Failed(Status::NO_ANSWER | Status::RECEIVER_NOT_READY) => {
                TimedOut
            }
            Self::Failed(Status::LOCAL_ACCESS | Status::REMOTE_ACCESS) => PermissionDenied,
            Self::NotHostMemory { .. }
            | Self::Failed(Status::UNSUPPORTED | Status::REMOTE_UNSUPPORTED) => Unsupported,
            Self::Failed(Status::FLUSHED | Status::UNHANDLED) => ConnectionAborted,
            Self::Failed(_) => Other,
            Self::InUse => ResourceBusy,
            Self::System { error, .. } => lasting(error.kind()),
        }
    }
}

impl Kind for NetworkError {
    fn kind(&self) -> io::ErrorKind {
        InvalidInput
    }
}

impl Kind for sys::urma::LoadError {
    fn kind(&self) -> io::ErrorKind {
        match self {
            Self::Missing { .. } => NotFound,
            Self::OtherLayout { .. } | Self::UnknownAbi { .. } => Unsupported,
        }
    }
}

impl Kind for packet::Error {
    fn kind(&self) -> io::ErrorKind {
        match self {
            Self::Open { error, .. } | Self::Read { error, .. } | Self::System { error, .. } => {
                lasting(error.kind())
            }
            Self::NotACapture(_) | Self::AbsurdLength { .. } | Self::Corrupt { .. } => InvalidData,
            Self::Truncated { .. } => UnexpectedEof,
            Self::InvalidMatch(_)
            | Self::InvalidPriority(_)
            | Self::Overlap(_)
            | Self::PipeCycle
            | Self::NoQueues
            | Self::Invalid(_) => InvalidInput,
            Self::UnknownRule(_)
            | Self::UnknownPipe
            | Self::UnknownQueue
            | Self::UnknownInterface { .. } => NotFound,
            Self::TooManyQueues => QuotaExceeded,
            Self::UnsupportedLinkType(_) | Self::Unsupported(_) | Self::Inexpressible { .. } => {
                Unsupported
            }
            Self::LinkDown { .. } | Self::InterfaceGone(_) => NetworkDown,
            Self::NotPermitted { .. } => PermissionDenied,
            Self::SourcePanicked | Self::Call { .. } => Other,
        }
    }
}

#[cfg(feature = "cuda")]
mod gpu {
    use super::*;
    use crate::gpu::Error;

    convert!(Error);

    impl Kind for Error {
        fn kind(&self) -> io::ErrorKind {
            const OUT_OF_MEMORY: u32 =
                cudarc::driver::sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32;
            match self {
                Self::NoGpu(_) | Self::NoCompiler(_) => NotFound,
                Self::Compile(_)
                | Self::Handler { .. }
                | Self::Invalid(_)
                | Self::FrameTooLong(_) => InvalidInput,
                Self::Packet(error) => error.kind(),
                Self::System { error, .. } => lasting(error.kind()),
                Self::Stopped => BrokenPipe,
                Self::TimedOut => TimedOut,
                Self::Call { code: OUT_OF_MEMORY, .. } => OutOfMemory,
                // The driver's, the NIC's and the kernel's own failures.
                _ => Other,
            }
        }
    }
}

#[cfg(feature = "ascend")]
mod ascend {
    use super::*;
    use crate::ascend::{Error, Refused};
    use crate::sys::ascend::{LoadError, drvError_t};

    convert!(Error, LoadError);

    /// Drops the value that it hands back.
    impl<T: std::fmt::Debug> From<Refused<T>> for io::Error {
        fn from(refused: Refused<T>) -> Self {
            refused.error.into()
        }
    }

    impl Kind for Error {
        fn kind(&self) -> io::ErrorKind {
            match self {
                Self::Call { code, .. } => match drvError_t(*code as u32) {
                    drvError_t::DRV_ERROR_OUT_OF_MEMORY => OutOfMemory,
                    drvError_t::DRV_ERROR_OPER_NOT_PERMITTED => PermissionDenied,
                    drvError_t::DRV_ERROR_NOT_SUPPORT => Unsupported,
                    drvError_t::DRV_ERROR_BUSY => ResourceBusy,
                    _ => Other,
                },
                Self::Load(error) => error.kind(),
                Self::NoDevices | Self::NoDevice { .. } => NotFound,
                Self::MissingFunction(_) | Self::Unsupported(_) | Self::Forked => Unsupported,
                Self::Limit { .. } | Self::Invalid(_) | Self::ShortBuffer(_) => InvalidInput,
                Self::Full | Self::Empty => WouldBlock,
                Self::TimedOut => TimedOut,
                Self::Closed => BrokenPipe,
                Self::Overtaken => Other,
                Self::InUse => ResourceBusy,
                Self::System { error, .. } => lasting(error.kind()),
            }
        }
    }

    impl Kind for LoadError {
        fn kind(&self) -> io::ErrorKind {
            match self {
                Self::Missing { .. } => NotFound,
                Self::UnknownAbi { .. } => Unsupported,
            }
        }
    }
}
