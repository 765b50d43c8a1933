//! A stand-in for DOCA's libraries, for tests. It keeps DOCA's states, match semantics and destroy
//! order, fails any call on request, and steers frames by the structs that it was given.
//!
//! It follows NVIDIA's samples and documentation. Where those are silent it takes the stricter
//! reading. It says nothing about what a NIC does. Tests drive it through `control.rs`.
//!
//! Every exported function trusts its pointers to data, as the SDK does. Handles are numbers, so
//! that a stale one is reported instead of followed.
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

#[allow(dead_code, nonstandard_style)]
mod c {
    include!(concat!(env!("OUT_DIR"), "/doca.rs"));
}
mod common;
mod flow;
mod headers;
mod ledger;
mod matching;
mod memory;
mod pipe;
mod progress;
mod remote;
mod rxq;
mod wire;

use {common::*, flow::*, memory::*, pipe::*, progress::*, rxq::*};
