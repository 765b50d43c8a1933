//! `QueChan`, on the default device (`WHARFAGE_DEVICE` names another) and on awkward ones.

mod allocations;
mod calls;
#[path = "../support/counting.rs"]
mod counting;
mod ending;
mod killed;
mod leaks;
mod names;
mod reliability;
mod sleeping;
mod stopped;
#[path = "../support/mod.rs"]
mod support;
mod traffic;
