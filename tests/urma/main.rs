//! The safe verbs: on each transport, on the default device (`WHARFAGE_DEVICE` names another) and
//! on awkward ones.

mod allocations;
mod atomics;
mod batches;
#[path = "../support/counting.rs"]
mod counting;
mod crowd;
mod devices;
mod failures;
mod memory;
mod modes;
mod processes;
mod recovery;
mod refusals;
#[path = "../support/mod.rs"]
mod support;
mod transfers;
mod waiting;
