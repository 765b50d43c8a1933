//! Upstream's incompatible layouts, which share one soname, and what differs between them.

use std::fmt;

use super::types::*;

/// The layout of URMA's structs, named after the UMDK release that brought it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// 24.12 LTS.
    V24_12,
    /// v25.12.0.
    V25_12,
    /// v25.12.0.B081.
    V25_12B081,
    /// 26.06 and later, which the default build has.
    V26_06,
}

impl Layout {
    /// The layout of this build's types.
    pub const BUILT: Self = if cfg!(urma_24_12) {
        Self::V24_12
    } else if cfg!(urma_25_12) {
        Self::V25_12
    } else if cfg!(urma_25_12_b081) {
        Self::V25_12B081
    } else {
        Self::V26_06
    };

    /// URMA has no version call, but each layout came with new functions.
    pub(super) fn of_library(has_symbol: impl Fn(&str) -> bool) -> Self {
        let newest_first = [
            ("urma_get_rjetty", Self::V26_06),
            ("urma_alloc_jfc", Self::V25_12B081),
            ("urma_import_jetty_ex", Self::V25_12),
        ];
        newest_first.into_iter().find(|it| has_symbol(it.0)).map_or(Self::V24_12, |it| it.1)
    }

    /// How to build for it.
    pub(super) fn rebuild(self) -> &'static str {
        match self {
            Self::V24_12 => "`URMA_INCLUDE_DIR=/usr/include/umdk` and the feature `bindgen`",
            Self::V25_12 | Self::V25_12B081 => {
                "`URMA_INCLUDE_DIR=/usr/include/ub/umdk/urma` and the feature `bindgen`"
            }
            Self::V26_06 => "URMA_INCLUDE_DIR unset",
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V24_12 => "UMDK 24.12",
            Self::V25_12 => "UMDK 25.12",
            Self::V25_12B081 => "UMDK 25.12.0.B081",
            Self::V26_06 => "UMDK 26.06",
        })
    }
}

/// The rights of a segment that peers may read and write. 24.12 wants local writes named too.
pub const ACCESS_READ_WRITE: u32 = URMA_ACCESS_READ
    | URMA_ACCESS_WRITE
    | if cfg!(urma_24_12) { URMA_ACCESS_LOCAL_ONLY } else { 0 };

impl urma_device_cap_t {
    /// The longest READ, WRITE and atomic; 0 if not stated.
    pub fn one_sided_sizes(&self) -> [u32; 3] {
        #[cfg(urma_24_12)]
        return [0, 0, self.max_atomic_size];
        #[cfg(not(urma_24_12))]
        [
            self.max_read_size,
            self.max_write_size,
            self.max_cas_size.min(self.max_fetch_and_add_size),
        ]
    }

    /// A bit for each priority that carries RTP, and the same for CTP; none if not stated.
    pub fn priorities(&self) -> [u16; 2] {
        #[cfg(urma_24_12)]
        return [u16::MAX, 0];
        #[cfg(urma_25_12)]
        return [0; 2];
        #[cfg(not(any(urma_24_12, urma_25_12)))]
        self.priority_info.iter().rev().fold([0; 2], |[rtp, ctp], level| {
            // SAFETY: the flags are plain bits.
            let bits = unsafe { level.tp_type.bs };
            [rtp << 1 | bits.rtp() as u16, ctp << 1 | bits.ctp() as u16]
        })
    }
}

macro_rules! path_types {
    ($($name:ty),*) => {$(
        impl $name {
            /// `tp_type`, or RTP where there is no choice.
            pub fn path_type(&self) -> urma_tp_type {
                #[cfg(urma_24_12)]
                return urma_tp_type::URMA_RTP;
                #[cfg(not(urma_24_12))]
                self.tp_type
            }

            /// The same with another `tp_type`, where there is a choice.
            #[must_use]
            #[cfg_attr(urma_24_12, expect(unused_variables))]
            pub fn with_path_type(self, tp_type: urma_tp_type) -> Self {
                #[cfg(urma_24_12)]
                return self;
                #[cfg(not(urma_24_12))]
                Self { tp_type, ..self }
            }
        }
    )*};
}

path_types!(urma_rjetty_t, urma_rjfr_t, urma_target_jetty_t);
