//! A frame as an item of the queue: a header with a checksum, then the frame's bytes.

use std::hash::{BuildHasher, Hasher};

use wharfage::packet::{Frame, LinkType};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The item that is no frame. It says that the source was a capture, even if no frame matched.
pub const SOURCE_IS_GOOD: &[u8] = &[];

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
    *header = Header {
        checksum: checksum(frame).into(),
        number: frame.number.into(),
        timestamp_ns: frame.timestamp_ns.into(),
        original_len: frame.original_len.into(),
        link_type: u32::from(frame.link_type.code()).into(),
    };
    data.copy_from_slice(frame.data);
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
    (checksum(&frame) == header.checksum.get()).then_some(frame)
}

/// foldhash may differ between builds, but both processes run one executable.
#[inline]
fn checksum(frame: &Frame<'_>) -> u64 {
    let mut hasher = foldhash::fast::FixedState::default().build_hasher();
    hasher.write(frame.data);
    hasher.write_u64(frame.number);
    hasher.write_u64(frame.timestamp_ns);
    hasher.write_u32(frame.original_len);
    hasher.write_u32(frame.data.len() as u32);
    hasher.write_u16(frame.link_type.code());
    hasher.finish()
}
