//! A frame as an item of the queue: a header with a checksum, then the frame's bytes.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::FixedState;
use wharfage::packet::{Frame, LinkType};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The item that is no frame. It says that the source was a capture, even if no frame matched.
pub const SOURCE_IS_GOOD: &[u8] = &[];

const PIECE: usize = 32;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    checksum: U64,
    number: U64,
    timestamp_ns: U64,
    original_len: U32,
    link_type: U32,
}

#[inline]
pub fn len(frame: &Frame<'_>) -> usize {
    size_of::<Header>() + frame.data.len()
}

/// Fills `item`, which has [`len`] bytes.
#[inline]
pub fn encode(frame: &Frame<'_>, item: &mut [u8]) {
    let (header, data) = Header::mut_from_prefix(item).expect("the item has room for its header");
    let copy = |at: usize, piece: &[u8]| data[at..][..piece.len()].copy_from_slice(piece);
    *header = Header {
        checksum: checksum(frame, copy).into(),
        number: frame.number.into(),
        timestamp_ns: frame.timestamp_ns.into(),
        original_len: frame.original_len.into(),
        link_type: u32::from(frame.link_type.code()).into(),
    };
}

/// `None` if the item is not what was encoded.
#[inline]
pub fn decode(item: &[u8]) -> Option<Frame<'_>> {
    let (header, data) = Header::ref_from_prefix(item).ok()?;
    let frame = Frame {
        data,
        original_len: header.original_len.get(),
        timestamp_ns: header.timestamp_ns.get(),
        link_type: LinkType::from_code(header.link_type.get().try_into().ok()?)?,
        number: header.number.get(),
    };
    (checksum(&frame, |_, _| ()) == header.checksum.get()).then_some(frame)
}

/// Shows `visit` each piece of the data and its offset, so that one pass can also copy them: on
/// frames of mixed lengths, the mispredicted end of a pass costs more than its bytes.
#[inline(always)]
fn checksum(frame: &Frame<'_>, mut visit: impl FnMut(usize, &[u8])) -> u64 {
    // foldhash may differ between builds, but both processes run one executable.
    let mut lanes = [1, 2].map(|seed| FixedState::with_seed(seed).build_hasher());
    let mut mix = |piece: &[u8; PIECE]| {
        let halves: [u128; 2] = zerocopy::transmute!(*piece);
        lanes.iter_mut().zip(halves).for_each(|(lane, half)| lane.write_u128(half));
    };
    let lens = u64::from(frame.original_len) << 32 | frame.data.len() as u64;
    let link_type = frame.link_type.code().into();
    mix(&zerocopy::transmute!([frame.number, frame.timestamp_ns, lens, link_type]));
    if let Some(last) = frame.data.last_chunk() {
        // The last piece may overlap the one before.
        let last_at = frame.data.len() - PIECE;
        for (index, piece) in frame.data[..frame.data.len() - 1].as_chunks().0.iter().enumerate() {
            mix(piece);
            visit(index * PIECE, piece);
        }
        mix(last);
        visit(last_at, last);
    } else {
        let mut padded = [0; PIECE];
        padded[..frame.data.len()].copy_from_slice(frame.data);
        mix(&padded);
        visit(0, frame.data);
    }
    lanes[0].finish() ^ lanes[1].finish()
}
