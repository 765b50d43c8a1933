//! The Ascend back end, on a stand-in `libascend_hal.so` that these tests build.

#[path = "../queue/behaviour.rs"]
mod behaviour;
mod between;
#[path = "../support/cargo.rs"]
mod cargo;
mod channel;
mod devices;
mod each_call;
mod loading;
mod mbufs;
mod profiling;
mod programs;
mod queues;
mod stand_in;
#[path = "../support/mod.rs"]
mod support;
mod traps;
mod workers;

use channel::on_each_queue;
