//! The software device as `liburma.so.0`.
//!
//! UMDK is a core that checks arguments, over a provider that does the work. This crate is the
//! core, and [`wharfage::soft::API`] the provider. Each function asks of its caller what UMDK's
//! does: pointers that are null or valid, and no use of a handle during its deletion.

#[macro_use]
mod call;

mod address;
mod argument;
mod data_path;
mod device;
mod handles;
mod logging;
mod ops;
mod queues;
mod segments;
mod targets;
mod unsupported;
