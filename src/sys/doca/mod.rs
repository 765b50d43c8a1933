//! NVIDIA DOCA: Core, Flow, Ethernet and GPUNetIO, generated from the SDK that the build found.
//!
//! The SDK renames the Flow calls that carry structs with C macros, which bindgen does not follow.
//! The `wharfage_doca_` functions make those calls from C.
#![allow(missing_docs, missing_debug_implementations, nonstandard_style)]
#![allow(
    unnecessary_transmutes,
    unpredictable_function_pointer_comparisons,
    unsafe_op_in_unsafe_fn
)]
#![allow(clippy::all, clippy::undocumented_unsafe_blocks)]

include!(concat!(env!("OUT_DIR"), "/doca.rs"));
