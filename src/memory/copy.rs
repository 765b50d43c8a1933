//! Copies to and from memory that something else may be using at the same time.

use std::arch::asm;
use std::ffi::c_void;

type Memmove = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;

/// Copies as if byte by byte with relaxed atomics: a race gives mixed bytes, not undefined
/// behaviour. An aligned 8-byte copy lands whole.
///
/// # Safety
/// Both ranges must be mapped with the rights needed. They may overlap.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    if len == 8 && (from.addr() | to.addr()).is_multiple_of(8) {
        // SAFETY: both words are aligned and mapped. A relaxed load suits read-only pages.
        unsafe {
            let word = (*from.cast::<AtomicU64>()).load(Relaxed);
            (*to.cast::<AtomicU64>()).store(word, Relaxed);
        }
        return;
    }
    // The compiler assumes that a `memmove` it can see is free of races. This one it cannot see.
    static MEMMOVE: Memmove = libc::memmove;
    // SAFETY: the static is initialised, and the caller vouches for the ranges.
    unsafe { std::ptr::read_volatile(&MEMMOVE)(to.cast(), from.cast(), len) };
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
