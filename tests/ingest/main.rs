//! The `ingest` example, run as its users run it.

mod captures;
#[path = "../support/cargo.rs"]
mod cargo;
mod counts;
mod failures;
mod gpu;
#[path = "../packet_support/lab.rs"]
mod lab;
mod live;
#[path = "../packet_support/mod.rs"]
mod packet_support;
mod reader;
mod run;
mod stopping;
mod traffic;
