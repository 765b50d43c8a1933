//! Ports on captures. Those on interfaces are in `packet_live`.

#[path = "../support/counting.rs"]
mod counting;
mod formats;
mod headers;
mod memory;
#[path = "../packet_support/mod.rs"]
mod packet_support;
mod queues;
mod rules;

use std::process::Command;

const IN_CHILD: &str = "WHARFAGE_TEST_IN_CHILD";

/// A command that runs the current test again, in a process of its own; `None` in that process.
fn this_test_alone() -> Option<Command> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    command.env(IN_CHILD, "1");
    std::env::var_os(IN_CHILD).is_none().then_some(command)
}
