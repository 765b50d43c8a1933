//! Copies that pass the cache by.

use std::ops::DerefMut;
use std::sync::LazyLock;

/// A longer message would only flush the cache.
pub(crate) const MIN_STREAMED: usize = 8 << 20;
const MIN_STREAMED_PIECE: usize = 4 << 10;

#[cfg(target_arch = "x86_64")]
const LINE: usize = 64;

/// Whether the source and the destination of a copy of `len` bytes overflow the cache.
#[inline]
pub(crate) fn is_beyond_cache(len: usize) -> bool {
    const LEAST: usize = 2 << 20;
    // The C library goes by the sum of a chip's caches, of which a core may reach only one.
    static HALF_THE_CACHE: LazyLock<usize> = LazyLock::new(|| {
        let size = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index3/size");
        let kibibytes = size.ok().and_then(|size| size.trim().strip_suffix('K')?.parse().ok());
        kibibytes.map_or(usize::MAX, |it: usize| it.saturating_mul(512)).min(16 << 20)
    });
    len > LEAST && len >= *HALF_THE_CACHE
}

/// Dropping it orders streamed stores with the others, which nothing else does.
#[cfg(target_arch = "x86_64")]
struct Fence;

#[cfg(target_arch = "x86_64")]
impl Drop for Fence {
    fn drop(&mut self) {
        // SAFETY: every x86-64 processor has it.
        unsafe { std::arch::x86_64::_mm_sfence() };
    }
}

/// # Safety
/// As for [`copy`](super::copy). `to` and `len` must be whole lines, and a [`Fence`] must follow.
#[cfg(target_arch = "x86_64")]
#[inline]
unsafe fn stream_lines(from: *const u8, to: *mut u8, len: usize) {
    for line in (0..len).step_by(LINE) {
        // SAFETY: the caller vouches for the line.
        unsafe {
            std::arch::asm!(
                ".irp at, 0, 16, 32, 48",
                r"movups {r}, [{f} + \at]; movntps [{t} + \at], {r}",
                ".endr",
                f = in(reg) from.add(line), t = in(reg) to.add(line), r = out(xmm_reg) _,
                options(nostack, preserves_flags),
            )
        };
    }
}

/// [`copy`](super::copy) that does not fetch the lines at `to` first.
///
/// # Safety
/// As for `copy`.
#[cfg(target_arch = "x86_64")]
pub(super) unsafe fn copy_streaming(from: *const u8, to: *mut u8, len: usize) {
    let start = (to.addr().wrapping_neg() % LINE).min(len);
    let end = len - (len - start) % LINE;
    // It may be a strongly ordered WRITE.
    drop(Fence);
    // SAFETY: the parts are inside the ranges, and the middle one is whole lines.
    unsafe {
        super::copy_short(from, to, start);
        stream_lines(from.add(start), to.add(start), end - start);
        drop(Fence);
        super::copy_short(from.add(end), to.add(end), len - end);
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) use super::copy::memmove as copy_streaming;

/// Fills `into` with `slices`, which are that long together. Its lines are not fetched first, from
/// memory or from another core.
#[cfg(target_arch = "x86_64")]
pub(crate) fn stream<'a>(slices: impl IntoIterator<Item = &'a [u8]>, mut into: &mut [u8]) {
    /// `into` is aligned, unless it is less than a line.
    fn put(from: &[u8], into: &mut [u8], _: &Fence) {
        let whole = from.len() / LINE * LINE;
        let (into, into_tail) = into.split_at_mut(whole);
        // SAFETY: both have that length, `into` is aligned, and the fence precedes its next use.
        unsafe { stream_lines(from.as_ptr(), into.as_mut_ptr(), whole) };
        into_tail.copy_from_slice(&from[whole..]);
    }

    // A line that several slices share is put together first.
    let (fence, mut line, mut filled) = (Fence, [0; LINE], 0);
    for mut slice in slices {
        while !slice.is_empty() {
            let to_next_line = (LINE - into.as_ptr().addr() % LINE).min(into.len());
            assert!(filled < to_next_line, "the slices are longer than the memory for them");
            let ready = if filled == 0 && to_next_line == LINE && slice.len() >= LINE {
                slice.split_off(..slice.len() / LINE * LINE).unwrap_or_default()
            } else {
                let part =
                    slice.split_off(..slice.len().min(to_next_line - filled)).unwrap_or_default();
                line[filled..][..part.len()].copy_from_slice(part);
                filled += part.len();
                if filled < to_next_line {
                    continue;
                }
                &line[..std::mem::take(&mut filled)]
            };
            let (first, rest) = into.split_at_mut(ready.len());
            put(ready, first, &fence);
            into = rest;
        }
    }
    assert!(into.is_empty(), "the slices are shorter than the memory for them");
}

/// Arm cores notice a long run of stores, and stream by themselves.
#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn stream<'a>(slices: impl IntoIterator<Item = &'a [u8]>, into: &mut [u8]) {
    gather(slices, into);
}

/// The same through the cache.
pub(crate) fn gather<'a>(slices: impl IntoIterator<Item = &'a [u8]>, into: &mut [u8]) {
    slices.into_iter().fold(into, |into, slice| {
        let (first, rest) = into.split_at_mut(slice.len());
        first.copy_from_slice(slice);
        rest
    });
}

/// Copies a piece of a message that has `whole` bytes to where it is wanted.
#[inline(always)]
pub(crate) fn copy_piece(from: &[u8], into: &mut [u8], whole: usize) {
    #[inline(never)]
    fn past_the_cache(from: &[u8], into: &mut [u8]) {
        stream([from], into);
    }
    // A fence would cost a short piece more than streaming saves it.
    if whole >= MIN_STREAMED && from.len() >= MIN_STREAMED_PIECE {
        past_the_cache(from, into)
    } else {
        into.copy_from_slice(from)
    }
}

/// Fills `slices` in turn from `bytes`. Returns how many they took.
#[inline(always)]
pub(crate) fn scatter(bytes: &[u8], slices: &mut [impl DerefMut<Target = [u8]>]) -> usize {
    let mut rest = bytes;
    for slice in slices {
        let front;
        (front, rest) = rest.split_at(slice.len().min(rest.len()));
        copy_piece(front, &mut slice[..front.len()], bytes.len());
    }
    bytes.len() - rest.len()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_streamed_message_fills_uneven_slices_and_no_more() {
        let mut message = vec![0; super::MIN_STREAMED + 77];
        fastrand::Rng::with_seed(1).fill(&mut message);
        let mut slices = [3, 0, 70_001, 100, super::MIN_STREAMED].map(|len| vec![0xff; len]);
        assert_eq!(super::scatter(&message, &mut slices), message.len());
        let filled = slices.concat();
        message.resize(filled.len(), 0xff);
        assert!(filled == message);
    }

    #[test]
    fn any_slices_are_copied_to_any_address_and_no_byte_beside_them() {
        let from: Vec<u8> = (0..400).map(|index| (index % 251) as u8).collect();
        for (start, len) in (0..64).flat_map(|start| [0, 1, 63, 64, 300].map(|len| (start, len))) {
            for slice_len in [1, 50, 64, 150, 400] {
                let (mut into, mut expected) = (vec![0xff; 400], vec![0xff; 400]);
                expected[start..][..len].copy_from_slice(&from[3..][..len]);
                super::stream(from[3..][..len].chunks(slice_len), &mut into[start..][..len]);
                assert_eq!(into, expected);
                into.fill(0xff);
                // SAFETY: both ranges are inside their vectors.
                unsafe {
                    super::copy_streaming(from[3..].as_ptr(), into[start..].as_mut_ptr(), len)
                };
                assert_eq!(into, expected);
            }
        }
    }
}
