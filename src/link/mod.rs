//! What the protocols share: connecting, framing, credits, large messages, sleeping and liveness.
//!
//! A [`Link`] has a lane in either direction or in both. An [`Outlet`] writes into the lane, which
//! lies in the memory of the [`Inlet`]; [`Sender`] and [`Receiver`] add frames and large messages. A
//! control socket carries descriptors, requests to be woken, and the peer's end. `docs/links.md`
//! gives the protocol.

#![deny(unsafe_code)]

mod address;
mod agent;
mod buffer;
mod bulk;
mod connection;
mod control;
mod copier;
mod courier;
mod credit;
mod dial;
mod error;
mod fetch;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod help;
mod imports;
mod inlet;
mod inlet_task;
mod lane;
mod lease;
#[allow(unsafe_code)]
mod lend;
mod listener;
#[cfg(test)]
mod models;
mod offer;
mod offers;
mod outbox;
mod outlet;
mod outlet_task;
mod poller;
mod pull;
mod receipts;
mod receiver;
mod respite;
mod sender;
mod slabs;
mod source;
mod spares;
mod wire;

pub use address::Address;
pub use buffer::{Part, Parts, SharedBuffer};
pub(crate) use bulk::MIN_BULK;
pub(crate) use connection::Link;
pub(crate) use control::Protocol;
pub(crate) use dial::Request;
pub use error::{Error, Result};
pub(crate) use fetch::{Fetching, MAX_FETCH, MAX_FETCHED, MAX_FETCHED_BYTES};
pub(crate) use inlet::{Ending, Inlet};
pub(crate) use lane::{Geometry, Header};
pub(crate) use lend::View;
pub(crate) use listener::{Listener, Terms};
pub(crate) use offer::Offer;
pub(crate) use offers::Settled;
pub(crate) use outlet::Outlet;
pub(crate) use poller::{Poller, Waiter};
pub(crate) use pull::{Pulled, Pulling};
pub(crate) use receiver::{Arrival, Discarder, Loan, Receiver, Run};
pub(crate) use respite::Respite;
pub(crate) use sender::Sender;
