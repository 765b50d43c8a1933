//! A request that is held for later, and its cutting into pieces.

use std::ops::Range;
use std::ptr;

use fastrand::Rng;
use wharfage::sys::urma::{wr_flag::*, *};

use crate::support::raw::{ends, flags, is_atomic};

/// Only the arrays and inline data are copied. The memory that they name is read on landing.
#[derive(Clone)]
pub struct Held {
    pub wr: urma_jfs_wr_t,
    pub len: u32,
    local: Vec<urma_sge_t>,
    remote: Option<urma_sge_t>,
    inline: Option<Vec<u8>>,
}

// SAFETY: URMA's handles and registered memory may be used from any thread.
unsafe impl Send for Held {}

impl Held {
    /// `None` if the queue must refuse it.
    ///
    /// # Safety
    /// The request must be valid.
    pub unsafe fn new(wr: &urma_jfs_wr_t, config: &urma_jfs_cfg_t) -> Option<Self> {
        // SAFETY: the caller vouches for the arrays.
        let (local, remote) = unsafe { ends(wr) };
        let len = local.iter().map(|sge| sge.len).sum();
        let is_inline = flags(wr) & INLINE != 0;
        if local.len() > config.max_sge.into() || is_inline && len > config.max_inline_data {
            return None;
        }
        // SAFETY: inline data is readable during the post.
        let bytes = |sge: &urma_sge_t| unsafe {
            std::slice::from_raw_parts(sge.addr as *const u8, sge.len as usize)
        };
        let inline = is_inline.then(|| local.iter().flat_map(bytes).copied().collect());
        Some(Self { wr: *wr, len, local: local.to_vec(), remote, inline })
    }

    pub fn order(&self) -> urma_place_order {
        urma_place_order(flags(&self.wr) & PLACE_ORDER)
    }

    pub fn is_send(&self) -> bool {
        self.remote.is_none()
    }

    pub fn uses_a_receive(&self) -> bool {
        self.wr.opcode != urma_opcode::URMA_OPC_WRITE && !self.fetches()
    }

    pub fn fetches(&self) -> bool {
        self.wr.opcode == urma_opcode::URMA_OPC_READ || is_atomic(&self.wr)
    }

    /// Its bytes, cut anywhere and shuffled. An aligned word, an atomic and a message stay whole.
    pub fn pieces(&self, dice: &mut Rng) -> Vec<Range<u32>> {
        let is_word = self.len == 8 && self.remote.is_some_and(|sge| sge.addr.is_multiple_of(8));
        let mut cuts = vec![0, self.len];
        if self.len > 1 && !is_word && !is_atomic(&self.wr) && !self.uses_a_receive() {
            cuts.extend((0..dice.u32(0..4)).map(|_| dice.u32(1..self.len)));
            cuts.sort_unstable();
            cuts.dedup();
        }
        let mut pieces: Vec<_> = cuts.windows(2).map(|cut| cut[0]..cut[1]).collect();
        dice.shuffle(&mut pieces);
        pieces
    }

    /// Gives `post` a signalled request for one piece.
    pub fn with_piece<R>(
        &self,
        piece: Range<u32>,
        post: impl FnOnce(*mut urma_jfs_wr_t) -> R,
    ) -> R {
        let mut local = match &self.inline {
            Some(bytes) => {
                vec![urma_sge_t {
                    addr: bytes.as_ptr() as u64,
                    len: self.len,
                    ..Default::default()
                }]
            }
            None => self.local.clone(),
        };
        let mut start = 0;
        for sge in &mut local {
            let [from, to] = [piece.start, piece.end].map(|at| at.clamp(start, start + sge.len));
            (sge.addr, sge.len, start) =
                (sge.addr + u64::from(from - start), to - from, start + sge.len);
        }
        let mut remote = self.remote.unwrap_or_default();
        (remote.addr, remote.len) = (remote.addr + u64::from(piece.start), piece.len() as u32);
        let local = urma_sg_t { sge: local.as_mut_ptr(), num_sge: local.len() as u32 };
        let remote = urma_sg_t { sge: &mut remote, num_sge: 1 };
        let flag = urma_jfs_wr_flag_t { value: flags(&self.wr) | SIGNALLED };
        let mut wr = urma_jfs_wr_t { flag, next: ptr::null_mut(), ..self.wr };
        let form = &mut wr.__bindgen_anon_1;
        match wr.opcode {
            _ if self.is_send() => form.send.src = local,
            _ if is_atomic(&self.wr) => (form.cas.src, form.cas.dst) = (local.sge, remote.sge),
            urma_opcode::URMA_OPC_READ => (form.rw.src, form.rw.dst) = (remote, local),
            _ => (form.rw.src, form.rw.dst) = (local, remote),
        }
        post(&mut wr)
    }
}
