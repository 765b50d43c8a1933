//! openEuler URMA: its types, and its functions as a table.

mod api;
mod layout;
mod load;

pub use api::Api;
pub use layout::{ACCESS_READ_WRITE, Layout};
pub use load::{LIBRARY, LoadError, load};
pub use types::*;

macro_rules! generated {
    ($file:literal) => {
        #[cfg(feature = "bindgen")]
        include!(concat!(env!("OUT_DIR"), "/", $file));
        #[cfg(not(feature = "bindgen"))]
        include!(concat!("generated/", $file));
    };
}

#[allow(warnings, missing_docs, unsafe_op_in_unsafe_fn)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod types {
    use libc::{pthread_cond_t, pthread_mutex_t};
    generated!("urma_types.rs");
}

// Never linked: these only let the compiler check the table's signatures.
#[allow(warnings, clippy::all)]
mod functions {
    use super::types::*;
    generated!("urma_functions.rs");
}

/// The bit-fields of [`urma_jfs_wr_flag`] as masks of its `value`, for per-request code.
pub mod wr_flag {
    /// `place_order`.
    pub const PLACE_ORDER: u32 = 3;
    /// `comp_order`.
    pub const COMPLETION_ORDER: u32 = 1 << 2;
    /// `fence`.
    pub const FENCE: u32 = 1 << 3;
    /// `solicited_enable`.
    pub const SOLICITED: u32 = 1 << 4;
    /// `complete_enable`.
    pub const SIGNALLED: u32 = 1 << 5;
    /// `inline_flag`.
    pub const INLINE: u32 = 1 << 6;
}

/// Masks of the `value` of a [`urma_seg_attr`].
pub mod seg_attr {
    /// The bits before `has_user_info`, which makes the library read beyond the struct.
    pub const SELF_CONTAINED: u32 = (1 << 14) - 1;
}

/// Limits of the udma provider that no device query reports.
pub mod udma {
    /// Local pieces of a READ.
    pub const MAX_READ_SGE: usize = 6;
    /// Local pieces of a WRITE with an immediate.
    pub const MAX_WRITE_IMM_SGE: usize = 12;
    /// Bytes in a SEND over the compact transport.
    pub const MAX_CTP_SEND: usize = 4096;
    /// Inline bytes of a WRITE with an immediate.
    pub const MAX_WRITE_IMM_INLINE: usize = 192;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_agree_with_the_bit_fields() {
        let mask = |set: fn(&mut urma_jfs_wr_flag__bindgen_ty_1)| {
            let mut flag = urma_jfs_wr_flag::default();
            // SAFETY: both members of the union are plain bits.
            unsafe {
                set(&mut flag.bs);
                flag.value
            }
        };
        assert_eq!(mask(|bits| bits.set_place_order(3)), wr_flag::PLACE_ORDER);
        assert_eq!(mask(|bits| bits.set_comp_order(1)), wr_flag::COMPLETION_ORDER);
        assert_eq!(mask(|bits| bits.set_fence(1)), wr_flag::FENCE);
        assert_eq!(mask(|bits| bits.set_solicited_enable(1)), wr_flag::SOLICITED);
        assert_eq!(mask(|bits| bits.set_complete_enable(1)), wr_flag::SIGNALLED);
        assert_eq!(mask(|bits| bits.set_inline_flag(1)), wr_flag::INLINE);
    }
}
