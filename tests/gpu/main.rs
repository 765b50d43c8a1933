//! Frames on a GPU. `scripts/gpu-check` runs the ignored tests, on a real one or on the stand-in.
#![cfg(feature = "cuda")]

#[path = "../packet_support/mod.rs"]
mod support;

mod batches;
mod captures;
mod checksums;
mod compilers;
#[cfg(feature = "doca")]
mod doca;
mod ending;
mod handlers;
mod image;
mod opening;
mod outlets;
mod receiving;
mod rig;
mod sequencer;
mod stand_in;
mod traffic;
