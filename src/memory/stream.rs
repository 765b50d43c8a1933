//! Copies that pass the cache by.

/// Like `copy_from_slice`, for part of a copy that is too long for the cache. The lines of `into`
/// are not fetched first, which spares a third of the memory traffic.
pub(crate) fn stream(from: &[u8], into: &mut [u8]) {
    assert_eq!(from.len(), into.len());
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

        let skew = (into.as_ptr().addr().wrapping_neg() % 64).min(into.len());
        let ((head, from), (into_head, into)) = (from.split_at(skew), into.split_at_mut(skew));
        let ((lines, tail), (into, into_tail)) =
            (from.as_chunks::<64>(), into.as_chunks_mut::<64>());
        for (from, into) in lines.iter().zip(into) {
            let (from, into) =
                (from.as_ptr().cast::<__m128i>(), into.as_mut_ptr().cast::<__m128i>());
            // SAFETY: both are 64 bytes long, `into` is aligned, and the fence below comes before
            // any other use of it.
            (0..4).for_each(|at| unsafe {
                _mm_stream_si128(into.add(at), _mm_loadu_si128(from.add(at)))
            });
        }
        // SAFETY: every x86-64 processor has it.
        unsafe { _mm_sfence() };
        into_head.copy_from_slice(head);
        into_tail.copy_from_slice(tail);
    }
    // Arm cores notice a long run of stores, and stream by themselves.
    #[cfg(not(target_arch = "x86_64"))]
    into.copy_from_slice(from);
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_alignment_is_copied_and_no_byte_beside_it() {
        let from: Vec<u8> = (0..300).map(|index| (index % 251) as u8).collect();
        for (start, len) in (0..64).flat_map(|start| [0, 1, 63, 64, 200].map(|len| (start, len))) {
            let (mut into, mut expected) = (vec![0xff; 400], vec![0xff; 400]);
            expected[start..][..len].copy_from_slice(&from[3..][..len]);
            super::stream(&from[3..][..len], &mut into[start..][..len]);
            assert_eq!(into, expected);
        }
    }
}
