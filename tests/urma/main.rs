//! The safe verbs, on the default device (`WHARFAGE_DEVICE` names another) and on awkward ones.

mod devices;
mod failures;
mod processes;
mod refusals;
#[path = "../support/mod.rs"]
mod support;
mod transfers;
mod waiting;
