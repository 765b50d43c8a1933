//! Tagged endpoints, on the default device (`WHARFAGE_DEVICE` names another) and on awkward ones.

mod allocations;
#[path = "../support/counting.rs"]
mod counting;
mod ending;
mod flow;
mod libfabric;
mod peers;
mod random;
mod registration;
mod rig;
mod scenarios;
mod script;
mod shapes;
#[path = "../support/mod.rs"]
mod support;
