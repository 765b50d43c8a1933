//! Set-up and teardown of the verbs under failing calls and in every order.

mod awkwardness;
mod drop_order;
mod each_call;
mod misuse;
#[path = "../support/mod.rs"]
mod support;
