//! `QueChan`, on the default device (`WHARFAGE_DEVICE` names another) and on awkward ones.

mod allocations;
mod behaviour;
mod calls;
#[path = "../support/cargo.rs"]
mod cargo;
mod consumers;
#[path = "../support/counting.rs"]
mod counting;
mod ending;
mod example;
mod garbage;
mod hosts;
mod items;
mod killed;
mod leaks;
mod load;
mod model;
mod names;
mod observing;
mod reliability;
mod sleeping;
mod stopped;
#[path = "../support/mod.rs"]
mod support;
mod traffic;

use wharfage::QueChan;

/// Gives `test` a way to open an owner and its producer, for each kind of link.
fn on_each_queue(test: impl Fn(&dyn Fn() -> (QueChan, QueChan))) {
    support::on_each_device(|device| test(&|| traffic::queue(device)));
}
