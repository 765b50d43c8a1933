//! What a device allows.

use super::{Error, PathKind, Result};
use crate::sys::urma::*;

/// What a device allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Bytes in one SEND.
    pub max_send: usize,
    /// Bytes in one WRITE.
    pub max_write: usize,
    /// Bytes in one READ.
    pub max_read: usize,
    /// Bytes of inline data.
    pub max_inline: usize,
    /// Pieces that a request gathers.
    pub max_send_pieces: usize,
    /// Pieces into which a receive scatters.
    pub max_receive_pieces: usize,
    /// Requests in a send queue.
    pub max_send_depth: usize,
    /// Receives in a receive queue.
    pub max_receive_depth: usize,
    /// Completions in a [`Jfc`](super::Jfc).
    pub max_jfc_depth: usize,
    /// Bytes in a compare-and-swap or fetch-and-add: 8, 4, or 0 if it lacks either.
    pub max_atomic: usize,
    /// For each kind of path, a bit for each priority that carries it.
    priorities: [u16; 2],
}

impl Limits {
    pub(super) fn new(cap: &urma_device_cap_t) -> Self {
        let max_send = cap.max_msg_size.min(u32::MAX.into()) as usize;
        let [max_read, max_write, max_atomic] = cap.one_sided_sizes();
        // Where a device states no limit of its own for one-sided transfers, SEND's holds.
        let one_sided = |limit: u32| if limit == 0 { max_send } else { limit as usize };
        // SAFETY: the flags are plain bits.
        let atomics = unsafe { cap.atomic_feat.bs };
        let has_atomics = atomics.cas() != 0 && atomics.fetch_and_add() != 0;
        Self {
            max_send,
            max_write: one_sided(max_write),
            max_read: one_sided(max_read),
            max_inline: cap.max_jfs_inline_len as usize,
            max_send_pieces: cap.max_jfs_sge.min(u8::MAX.into()) as usize,
            max_receive_pieces: cap.max_jfr_sge.min(u8::MAX.into()) as usize,
            max_send_depth: cap.max_jfs_depth as usize,
            max_receive_depth: cap.max_jfr_depth as usize,
            max_jfc_depth: cap.max_jfc_depth as usize,
            max_atomic: if has_atomics { max_atomic.min(8) as usize } else { 0 },
            // A device that says nothing of its priorities has no rule for them.
            priorities: Some(cap.priorities()).filter(|it| *it != [0; 2]).unwrap_or([u16::MAX; 2]),
        }
    }

    /// Bytes in one SEND over this kind of path.
    pub fn max_send_over(&self, path: PathKind) -> usize {
        match path {
            PathKind::Rtp => self.max_send,
            PathKind::Ctp => self.max_send.min(udma::MAX_CTP_SEND),
        }
    }

    /// The priorities that carry this kind of path.
    pub fn priorities(&self, path: PathKind) -> impl Iterator<Item = u8> + use<> {
        let bits = self.priorities[path as usize];
        (0..16).filter(move |priority| bits >> priority & 1 != 0)
    }

    /// The kind of path that queues and imports take unless told: RTP, if the device has it.
    pub fn default_path(&self) -> PathKind {
        if self.priorities(PathKind::Rtp).next().is_some() { PathKind::Rtp } else { PathKind::Ctp }
    }

    /// `wanted` if it carries `path`, or else the first priority that does.
    pub(super) fn priority(&self, path: PathKind, wanted: Option<u8>) -> Result<u8> {
        let mut usable =
            self.priorities(path).filter(|&it| wanted.is_none_or(|wanted| wanted == it));
        usable.next().ok_or(Error::Invalid(match wanted {
            Some(_) => "that priority does not carry this kind of path: see Limits::priorities",
            None => "no priority of the device carries this kind of path",
        }))
    }
}
