//! The sizes and manners of queues.

use std::time::Duration;

use super::error::at_most;
use super::{Context, Error, Jfc, PathKind, Result, TokenPolicy};
use crate::sys::urma::*;

/// URMA's time-outs are this, times a power of two.
const TIMEOUT_UNIT: Duration = Duration::from_nanos(4096);

/// Whom a queue talks to. Both modes are reliable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// RM: any number of targets.
    #[default]
    Message,
    /// RC: the one jetty that it is [bound](super::Jetty::bind) to.
    Connection,
}

impl Mode {
    pub(super) fn raw(self) -> urma_transport_mode {
        match self {
            Self::Message => urma_transport_mode::URMA_TM_RM,
            Self::Connection => urma_transport_mode::URMA_TM_RC,
        }
    }
}

/// The settings of a [`Jetty`](super::Jetty), or of the one half that a [`Jfs`](super::Jfs) or
/// [`Jfr`](super::Jfr) is. Start from [`QueueOptions::new`].
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct QueueOptions {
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
    /// What senders must show.
    pub token: TokenPolicy,
    /// Whom it talks to.
    pub mode: Mode,
    /// The kind of path over which its targets are imported.
    pub path: PathKind,
    /// One of the [priorities](super::Limits::priorities) that carry `path`; by default the first.
    pub priority: Option<u8>,
    /// How long a request waits for a silent peer before it fails with
    /// [`NO_ANSWER`](super::Status::NO_ANSWER). It is rounded down to 4.096 µs times a power of two.
    pub timeout: Duration,
    /// How often, up to 6, a message that finds no receive is tried again before it fails with
    /// [`RECEIVER_NOT_READY`](super::Status::RECEIVER_NOT_READY); by default, without limit.
    pub retries: Option<u8>,
    /// How long senders are told to pause before a retry, as URMA's code: from 1 (10 µs) through
    /// 12 (0.64 ms, the default) to 31 (0.49 s).
    pub retry_pause: u8,
    /// Whether a failed request keeps later ones from starting, until the queue is
    /// [resumed](super::Jfs::resume), [stopped](super::Jfs::stop) or
    /// [made anew](super::Jfs::recreate).
    pub suspend_on_error: bool,
}

macro_rules! setters {
    ($($field:ident: $type:ty,)*) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](#structfield.", stringify!($field), ").")]
        pub fn $field(self, $field: $type) -> Self {
            Self { $field, ..self }
        }
    )*};
}

impl QueueOptions {
    /// Depths of 256, 4 pieces and 128 inline bytes, or what the device allows if that is less; a
    /// random token; and a time-out of 4.3 s, since a peer may be software on a busy host.
    pub fn new(context: &Context) -> Self {
        let limits = context.limits();
        let depth = limits.max_jfc_depth.saturating_sub(1).min(256);
        Self {
            send_depth: limits.max_send_depth.min(depth),
            send_pieces: limits.max_send_pieces.min(4),
            inline: limits.max_inline.min(128),
            receive_depth: limits.max_receive_depth.min(depth),
            receive_pieces: limits.max_receive_pieces.min(4),
            token: TokenPolicy::Random,
            mode: Mode::Message,
            path: limits.default_path(),
            priority: None,
            timeout: TIMEOUT_UNIT * (1 << 20),
            retries: None,
            retry_pause: URMA_TYPICAL_MIN_RNR_TIMER as u8,
            suspend_on_error: false,
        }
    }

    setters! {
        send_depth: usize,
        send_pieces: usize,
        inline: usize,
        receive_depth: usize,
        receive_pieces: usize,
        token: TokenPolicy,
        mode: Mode,
        path: PathKind,
        priority: Option<u8>,
        timeout: Duration,
        retries: Option<u8>,
        retry_pause: u8,
        suspend_on_error: bool,
    }

    pub(super) fn to_jfs_cfg(&self, jfc: &Jfc) -> Result<urma_jfs_cfg_t> {
        let limits = jfc.context().limits();
        within("send_depth", self.send_depth, limits.max_send_depth)?;
        // The Jfc also holds the record that ends a flush.
        at_most("send_depth (one less than its Jfc's depth)", self.send_depth, jfc.depth - 1)?;
        within("send_pieces", self.send_pieces, limits.max_send_pieces)?;
        at_most("inline", self.inline, limits.max_inline)?;
        at_most("retries", self.retries.unwrap_or(0).into(), 6)?;
        let units = self.timeout.as_nanos() / TIMEOUT_UNIT.as_nanos();
        let mut bits = urma_jfs_flag__bindgen_ty_1::default();
        bits.set_lock_free(1);
        bits.set_error_suspend(self.suspend_on_error.into());
        Ok(urma_jfs_cfg_t {
            depth: self.send_depth as u32,
            flag: urma_jfs_flag_t { bs: bits },
            trans_mode: self.mode.raw(),
            priority: limits.priority(self.path, self.priority)?,
            max_sge: self.send_pieces as u8,
            max_rsge: 1,
            max_inline_data: self.inline as u32,
            rnr_retry: self.retries.unwrap_or(URMA_TYPICAL_RNR_RETRY as u8),
            // 0 is not the shortest, but the device's choice.
            err_timeout: units.max(2).ilog2().min(31) as u8,
            jfc: jfc.as_raw(),
            user_ctx: 0,
        })
    }

    pub(super) fn check_receive(&self, context: &Context, jfc_depth: usize) -> Result<()> {
        let limits = context.limits();
        within("receive_depth", self.receive_depth, limits.max_receive_depth.min(jfc_depth))?;
        at_most("retry_pause", self.retry_pause.into(), 31)?;
        within("receive_pieces", self.receive_pieces, limits.max_receive_pieces)
    }
}

pub(super) fn within(what: &'static str, value: usize, limit: usize) -> Result<()> {
    if value == 0 {
        return Err(Error::Invalid("a queue's depth and number of pieces must be at least 1"));
    }
    at_most(what, value, limit)
}
