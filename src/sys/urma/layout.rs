//! What differs between upstream's layouts.

use super::types::*;

impl urma_device_cap_t {
    /// The longest READ, WRITE and atomic; 0 if not stated.
    pub fn one_sided_sizes(&self) -> [u32; 3] {
        [
            self.max_read_size,
            self.max_write_size,
            self.max_cas_size.min(self.max_fetch_and_add_size),
        ]
    }

    /// A bit for each priority that carries RTP, and the same for CTP.
    pub fn priorities(&self) -> [u16; 2] {
        self.priority_info.iter().rev().fold([0; 2], |[rtp, ctp], level| {
            // SAFETY: the flags are plain bits.
            let bits = unsafe { level.tp_type.bs };
            [rtp << 1 | bits.rtp() as u16, ctp << 1 | bits.ctp() as u16]
        })
    }
}
