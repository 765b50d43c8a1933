//! Copies to and from memory that something else may be using at the same time.

use std::arch::asm;
use std::ffi::c_void;

type Memmove = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;

/// Up to here, [`copy`] makes no call.
pub(crate) const SHORT_COPY: usize = 256;

/// Moves a fixed number of bytes through a register, out of the compiler's sight.
macro_rules! move_bytes {
    ($from:expr, $to:expr, $x86:literal $x86_class:ident, $arm:literal $arm_class:ident) => {{
        #[cfg(target_arch = "x86_64")]
        asm!($x86, from = in(reg) $from, to = in(reg) $to, r = out($x86_class) _, options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!($arm, from = in(reg) $from, to = in(reg) $to, r = out($arm_class) _, options(nostack, preserves_flags));
    }};
}

/// Copies as if byte by byte with relaxed atomics: a race or an overlap gives mixed bytes, not
/// undefined behaviour. An aligned 8-byte copy lands whole.
///
/// # Safety
/// Both ranges must be mapped with the rights needed.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: every move lies within the ranges, for which the caller vouches.
    unsafe {
        if len > SHORT_COPY {
            // The compiler assumes that a `memmove` it can see is free of races.
            static MEMMOVE: Memmove = libc::memmove;
            std::ptr::read_volatile(&MEMMOVE)(to.cast(), from.cast(), len);
            return;
        }
        // No two moves overlap: a load that spans two recent stores stalls until both have landed.
        let mut done = 0;
        while done + 16 <= len {
            move_bytes!(from.add(done), to.add(done), "movups {r}, [{from}]; movups [{to}], {r}" xmm_reg, "ldr {r:q}, [{from}]; str {r:q}, [{to}]" vreg);
            done += 16;
        }
        if done + 8 <= len {
            move_bytes!(from.add(done), to.add(done), "mov {r}, [{from}]; mov [{to}], {r}" reg, "ldr {r}, [{from}]; str {r}, [{to}]" reg);
            done += 8;
        }
        while done < len {
            move_bytes!(from.add(done), to.add(done), "mov {r}, [{from}]; mov [{to}], {r}" reg_byte, "ldrb {r:w}, [{from}]; strb {r:w}, [{to}]" reg);
            done += 1;
        }
    }
}

/// Asks for the cache line at `address`, to write it soon. Any address will do.
#[inline(always)]
pub(crate) fn prefetch_for_write(address: usize) {
    // SAFETY: a prefetch neither faults nor changes memory.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}
