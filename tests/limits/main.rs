//! What the manual states: its limits, the errors that it quotes, and the shape of the API.
//!
//! A limit that is not here has its test beside those of what it limits.

mod api;
mod device;
mod links;
mod manual;
#[path = "../packet_support/mod.rs"]
mod packet_support;
mod packets;
#[cfg(feature = "serde")]
mod serde;
#[path = "../support/mod.rs"]
mod support;

use std::fmt::Display;

#[track_caller]
fn assert_says<T>(result: Result<T, impl Display>, words: &str) {
    let message = result.err().unwrap_or_else(|| panic!("accepted, not {words:?}")).to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

fn fresh_name() -> String {
    format!("limits-{}-{:x}", std::process::id(), fastrand::u64(..))
}
