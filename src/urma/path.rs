//! Transport paths between two devices.

use super::error::{self, Error, Result, at_most};
use super::{Context, JettyDescriptor, PathDescriptor};
use crate::sys::urma::*;

/// The transport protocol of a path. A queue's priority must be one that carries it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PathKind {
    /// The reliable transport.
    Rtp,
    /// The compact transport, which leaves retransmission to the links. A SEND has at most 4 KiB.
    Ctp,
}

impl PathKind {
    pub(super) fn raw(self) -> urma_tp_type {
        match self {
            Self::Rtp => urma_tp_type::URMA_RTP,
            Self::Ctp => urma_tp_type::URMA_CTP,
        }
    }
}

/// A path to a peer's device, to [import](Context::import_jetty_via) its queues over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    kind: PathKind,
    own: PathDescriptor,
    peer: Option<PathDescriptor>,
}

impl Path {
    /// Its transport protocol.
    pub fn kind(&self) -> PathKind {
        self.kind
    }

    /// What the peer needs to [join](Self::joined) its end to this one.
    pub fn descriptor(&self) -> PathDescriptor {
        self.own
    }

    /// The path with the peer's end, which hardware needs for [`PathKind::Rtp`].
    #[must_use]
    pub fn joined(self, peer: &PathDescriptor) -> Self {
        Self { peer: Some(*peer), ..self }
    }

    pub(super) fn raw(&self) -> urma_active_tp_cfg_t {
        let (tp_handle, tx_psn) = self.own.parts();
        let (peer_tp_handle, rx_psn) = self.peer.map_or((0, 0), |peer| peer.parts());
        let tp_attr = urma_active_tp_attr_t { tx_psn, rx_psn, ..Default::default() };
        urma_active_tp_cfg_t { tp_handle, peer_tp_handle, tag: 0, tp_attr }
    }
}

impl Context {
    /// Asks the device for up to `most` paths of one kind to the device of `peer`.
    pub fn paths(&self, peer: &JettyDescriptor, kind: PathKind, most: usize) -> Result<Vec<Path>> {
        at_most("the number of paths", most, 1024)?;
        if most == 0 {
            return Ok(Vec::new());
        }
        let mut bits = urma_get_tp_cfg_flag__bindgen_ty_1::default();
        bits.set_rtp((kind == PathKind::Rtp).into());
        bits.set_ctp((kind == PathKind::Ctp).into());
        let mut config = urma_get_tp_cfg_t {
            flag: urma_get_tp_cfg_flag_t { bs: bits },
            trans_mode: peer.mode().raw(),
            local_eid: urma_eid_t { raw: self.eid().0 },
            peer_eid: peer.raw_id().eid,
        };
        let (mut found, mut count) = (vec![urma_tp_info_t::default(); most], most as u32);
        let list = self.api().urma_get_tp_list;
        // SAFETY: the context is live, and there is room for `count` entries.
        let code = unsafe { list(self.as_raw(), &mut config, &mut count, found.as_mut_ptr()) };
        error::check("urma_get_tp_list", code)?;
        let path = |info: &urma_tp_info_t| {
            let first_sequence = crate::sync::random().map_err(Error::system("number a path"))?;
            Ok(Path { kind, own: PathDescriptor::new(info.tp_handle, first_sequence), peer: None })
        };
        found.iter().take(count as usize).map(path).collect()
    }
}
