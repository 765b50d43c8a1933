//! Copies to and from memory that something else may be using at the same time.

use std::arch::asm;
use std::ffi::c_void;

use super::stream::{copy_streaming, is_beyond_cache};

type Memmove = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;

/// Up to here, a copy makes no call. `memmove` is up to half as fast on a stream of bytes that were
/// only just written.
pub(crate) const SHORT_COPY: usize = 9 << 10;

/// Copies as if byte by byte with relaxed atomics: a race or an overlap gives mixed bytes, not
/// undefined behaviour. An aligned 8-byte copy lands whole.
///
/// # Safety
/// Both ranges must be mapped with the rights needed.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for the ranges.
    unsafe { if len <= SHORT_COPY { copy_short(from, to, len) } else { copy_long(from, to, len) } }
}

/// # Safety
/// As for [`copy`].
#[inline(never)]
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    let copy = if is_beyond_cache(len) { copy_streaming } else { memmove };
    // SAFETY: the caller vouches for the ranges.
    unsafe { copy(from, to, len) }
}

/// # Safety
/// As for [`copy`].
pub(super) unsafe fn memmove(from: *const u8, to: *mut u8, len: usize) {
    // The compiler assumes that a `memmove` it can see is free of races.
    static MEMMOVE: Memmove = libc::memmove;
    // SAFETY: the caller vouches for the ranges.
    unsafe { std::ptr::read_volatile(&MEMMOVE)(to.cast(), from.cast(), len) };
}

/// [`copy`] through registers.
///
/// # Safety
/// As for `copy`.
#[inline(always)]
#[expect(unused_assignments, reason = "every step advances `done`")]
pub(crate) unsafe fn copy_short(from: *const u8, to: *mut u8, len: usize) {
    let mut done = 0;
    // Moves a few bytes at `done`, out of the compiler's sight.
    macro_rules! step {
        (16) => { step!(16, "movups {r}, [{f} + {i}]; movups [{t} + {i}], {r}" xmm_reg, "ldr {r:q}, [{f}, {i}]; str {r:q}, [{t}, {i}]" vreg) };
        (8) => { step!(8, "mov {r}, [{f} + {i}]; mov [{t} + {i}], {r}" reg, "ldr {r}, [{f}, {i}]; str {r}, [{t}, {i}]" reg) };
        (4) => { step!(4, "mov {r:e}, [{f} + {i}]; mov [{t} + {i}], {r:e}" reg, "ldr {r:w}, [{f}, {i}]; str {r:w}, [{t}, {i}]" reg) };
        (2) => { step!(2, "movzx {r:e}, word ptr [{f} + {i}]; mov [{t} + {i}], {r:x}" reg, "ldrh {r:w}, [{f}, {i}]; strh {r:w}, [{t}, {i}]" reg) };
        (1) => { step!(1, "mov {r}, [{f} + {i}]; mov [{t} + {i}], {r}" reg_byte, "ldrb {r:w}, [{f}, {i}]; strb {r:w}, [{t}, {i}]" reg) };
        ($bytes:literal, $x86:literal $x86_class:ident, $arm:literal $arm_class:ident) => {{
            #[cfg(target_arch = "x86_64")]
            asm!($x86, f = in(reg) from, t = in(reg) to, i = in(reg) done, r = out($x86_class) _, options(nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!($arm, f = in(reg) from, t = in(reg) to, i = in(reg) done, r = out($arm_class) _, options(nostack, preserves_flags));
            done += $bytes;
        }};
    }
    // No two moves overlap: a load that spans two recent stores stalls until both have landed.
    // SAFETY: every move lies within the ranges, for which the caller vouches.
    unsafe {
        if len == 8 {
            return step!(8);
        }
        while done < len & !31 {
            step!(16);
            step!(16);
        }
        if len & 16 != 0 {
            step!(16);
        }
        if len & 8 != 0 {
            step!(8);
        }
        if len & 7 == 0 {
            return;
        }
        if len & 4 != 0 {
            step!(4);
        }
        if len & 2 != 0 {
            step!(2);
        }
        if len & 1 != 0 {
            step!(1);
        }
    }
}

/// Asks for the cache line at any address, which is about to be written.
#[inline(always)]
pub(crate) fn prefetch_for_write(address: *const u8) {
    // SAFETY: a prefetch changes nothing, and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sanitizers cannot see into assembly.
    #[test]
    fn every_length_is_copied_and_no_byte_beside_it() {
        let from: Vec<u8> = (0..SHORT_COPY + 64).map(|index| (index % 251) as u8).collect();
        for len in (0..200).chain(SHORT_COPY - 40..SHORT_COPY + 40) {
            for (source, start) in [(0, 32), (3, 32), (0, 37), (5, 41)] {
                let mut to = vec![0xff; start + len + 32];
                let mut expected = to.clone();
                expected[start..][..len].copy_from_slice(&from[source..][..len]);
                // SAFETY: both ranges are inside their vectors.
                unsafe { copy(from.as_ptr().add(source), to.as_mut_ptr().add(start), len) };
                assert!(to == expected, "{len} bytes from {source} to {start}");
            }
        }
    }
}
