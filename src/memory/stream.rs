//! Copies that pass the cache by.

/// Fills `into` with `slices`, which are that long together. Its lines are not fetched first, from
/// memory or from another core.
#[cfg(target_arch = "x86_64")]
pub(crate) fn stream<'a>(slices: impl IntoIterator<Item = &'a [u8]>, mut into: &mut [u8]) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

    const LINE: usize = 64;

    /// Streamed bytes must not be used before this is dropped.
    struct Fence;

    impl Drop for Fence {
        fn drop(&mut self) {
            // SAFETY: every x86-64 processor has it.
            unsafe { _mm_sfence() };
        }
    }

    /// `into` is aligned, unless it is less than a line.
    fn put(from: &[u8], into: &mut [u8], _: &Fence) {
        let ((lines, tail), (into, into_tail)) = (from.as_chunks(), into.as_chunks_mut());
        for (from, into) in std::iter::zip::<&[[u8; LINE]], &mut [[u8; LINE]]>(lines, into) {
            let (from, into) =
                (from.as_ptr().cast::<__m128i>(), into.as_mut_ptr().cast::<__m128i>());
            // SAFETY: both are a line long, `into` is aligned, and the fence precedes its next use.
            (0..4).for_each(|at| unsafe {
                _mm_stream_si128(into.add(at), _mm_loadu_si128(from.add(at)))
            });
        }
        into_tail.copy_from_slice(tail);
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

#[cfg(test)]
mod tests {
    #[test]
    fn any_slices_are_copied_to_any_address_and_no_byte_beside_them() {
        let from: Vec<u8> = (0..400).map(|index| (index % 251) as u8).collect();
        for (start, len) in (0..64).flat_map(|start| [0, 1, 63, 64, 300].map(|len| (start, len))) {
            for slice_len in [1, 50, 64, 150, 400] {
                let (mut into, mut expected) = (vec![0xff; 400], vec![0xff; 400]);
                expected[start..][..len].copy_from_slice(&from[3..][..len]);
                super::stream(from[3..][..len].chunks(slice_len), &mut into[start..][..len]);
                assert_eq!(into, expected);
            }
        }
    }
}
