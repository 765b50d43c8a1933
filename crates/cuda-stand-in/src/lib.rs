//! A stand-in for the part of the CUDA driver that our tests reach through cudarc.
//!
//! Streams are threads. A kernel is found by its name, which the loaded image must hold, among those
//! that `device/kernels.cpp` compiles for the CPU from the same source. It is as awkward as a real
//! driver may be: copies are slow, new memory holds rubbish, freed memory faults, and whatever may
//! wait for every running kernel does.
//!
//! It shows nothing about a GPU's memory model or speed.
#![allow(non_snake_case, clippy::missing_safety_doc)]

mod book;
mod device;
mod memory;
mod module;
mod stream;

/// A `CUresult`.
type Status = u32;
type Outcome<T = ()> = Result<T, Status>;

const INVALID_VALUE: Status = 1;
const NO_DEVICE: Status = 100;
const INVALID_DEVICE: Status = 101;
const INVALID_CONTEXT: Status = 201;
const INVALID_PTX: Status = 218;
const NOT_FOUND: Status = 500;
const NOT_READY: Status = 600;
const LAUNCH_FAILED: Status = 719;
const UNKNOWN: Status = 999;

/// Exports driver functions, each as a call of one [`book::Kind`] with a body that gives an
/// [`Outcome`]. The bodies trust their pointers, as the driver does.
macro_rules! calls {
    ($($kind:ident fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $crate::Status {
            #[allow(unused_unsafe)]
            $crate::book::call(stringify!($name), $crate::book::Kind::$kind, || unsafe { $body })
        }
    )*};
}
use calls;
