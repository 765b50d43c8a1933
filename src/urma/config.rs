//! The sizes of queues.

use super::error::at_most;
use super::{Context, Error, Result, Token};

/// The sizes of a [`Jetty`](super::Jetty), or of the one half that a [`Jfs`](super::Jfs) or
/// [`Jfr`](super::Jfr) is. Start from [`QueueConfig::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueConfig {
    /// Requests in flight at once.
    pub send_depth: usize,
    /// Pieces that one request gathers or, as a READ, scatters into.
    pub send_pieces: usize,
    /// Bytes of inline data in one request.
    pub inline: usize,
    /// Receives posted at once.
    pub receive_depth: usize,
    /// Pieces into which one receive scatters.
    pub receive_pieces: usize,
    /// What senders must show; random if `None`.
    pub token: Option<Token>,
    /// Whether a failed request keeps all later ones from starting.
    pub(crate) suspend_on_error: bool,
}

impl QueueConfig {
    /// Depths of 256, 4 pieces and 128 inline bytes, or what the device allows if that is less.
    pub fn new(context: &Context) -> Self {
        let limits = context.limits();
        let depth = limits.max_jfc_depth.saturating_sub(1).min(256);
        Self {
            send_depth: limits.max_send_depth.min(depth),
            send_pieces: limits.max_send_pieces.min(4),
            inline: limits.max_inline.min(128),
            receive_depth: limits.max_receive_depth.min(depth),
            receive_pieces: limits.max_receive_pieces.min(4),
            token: None,
            suspend_on_error: false,
        }
    }

    /// A send queue's Jfc also holds the record that ends a flush.
    pub(super) fn check_send(&self, context: &Context, jfc_depth: usize) -> Result<()> {
        let limits = context.limits();
        within("send_depth", self.send_depth, limits.max_send_depth)?;
        at_most("send_depth (one less than its Jfc's depth)", self.send_depth, jfc_depth - 1)?;
        within("send_pieces", self.send_pieces, limits.max_send_pieces)?;
        at_most("inline", self.inline, limits.max_inline)
    }

    pub(super) fn check_receive(&self, context: &Context, jfc_depth: usize) -> Result<()> {
        let limits = context.limits();
        within("receive_depth", self.receive_depth, limits.max_receive_depth.min(jfc_depth))?;
        within("receive_pieces", self.receive_pieces, limits.max_receive_pieces)
    }
}

pub(super) fn within(what: &'static str, value: usize, limit: usize) -> Result<()> {
    if value == 0 {
        return Err(Error::Invalid("a queue's depth and number of pieces must be at least 1"));
    }
    at_most(what, value, limit)
}
