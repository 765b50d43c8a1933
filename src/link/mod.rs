//! What the protocols share: connecting, framing, credits, large messages, sleeping and liveness.
//!
//! A [`Sender`] writes frames into its own lane in a [`Receiver`]'s memory. A control socket
//! carries the descriptors, the requests to be woken, and the peer's end. `docs/architecture.md`
//! gives the protocol.

#![deny(unsafe_code)]

mod agent;
mod control;
mod courier;
mod error;
mod lane;
#[allow(unsafe_code)]
mod lend;
mod listener;
mod offers;
mod outbox;
mod receiver;
mod sender;
mod sender_task;

pub use error::{Error, Result};
pub(crate) use lane::{Geometry, MAX_MESSAGE};
pub(crate) use listener::Listener;
pub(crate) use receiver::{Arrival, Receiver};
pub(crate) use sender::Sender;
