//! What must hold of the parsers of addresses and descriptors, whatever they are given.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use super::{Eid, JettyDescriptor, JettyId, PathDescriptor, SegmentDescriptor};

fn assert_survives_as_text<T: Display + FromStr<Err: Debug> + PartialEq + Debug>(value: T) {
    let text = value.to_string();
    assert!(!text.contains(char::is_whitespace), "{text:?} is not one word");
    assert_eq!(text.parse::<T>().unwrap(), value);
}

/// Whatever parses, as bytes or as text, is written back as what parses to the same.
pub(crate) fn fuzz(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    macro_rules! descriptors {
        ($($name:ident),*) => {$(
            if let Ok(descriptor) = $name::from_bytes(bytes) {
                assert_eq!(descriptor.to_bytes(), bytes);
                assert_survives_as_text(descriptor);
            }
            if let Ok(descriptor) = text.parse::<$name>() {
                assert!(descriptor.to_string().eq_ignore_ascii_case(text.trim()));
                assert_eq!($name::from_bytes(&descriptor.to_bytes()).unwrap(), descriptor);
            }
        )*};
    }
    descriptors!(JettyDescriptor, SegmentDescriptor, PathDescriptor);
    text.parse::<Eid>().into_iter().for_each(assert_survives_as_text);
    text.parse::<JettyId>().into_iter().for_each(assert_survives_as_text);
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// A valid value, as bytes or as text.
    fn specimen(dice: &mut Rng) -> Vec<u8> {
        let (kind, as_text) = (dice.u8(0..6), dice.bool());
        let mut bytes = |start: &[u8], len: usize| {
            let mut bytes = vec![0; len];
            dice.fill(&mut bytes);
            bytes[..start.len()].copy_from_slice(start);
            bytes
        };
        macro_rules! descriptor {
            ($name:ident, $start:literal) => {{
                let value = $name::from_bytes(&bytes($start, $name::LEN)).unwrap();
                assert_survives_as_text(value);
                if as_text { value.to_string().into_bytes() } else { value.to_bytes().to_vec() }
            }};
        }
        match kind {
            0 => descriptor!(JettyDescriptor, b"wJT\x03"),
            1 => descriptor!(JettyDescriptor, b"wJR\x00"),
            2 => descriptor!(SegmentDescriptor, b"wSG\x01"),
            3 => descriptor!(PathDescriptor, b"wTP\x00"),
            _ => {
                let eid =
                    Eid(bytes(&[0; 10][..if as_text { 10 } else { 0 }], 16).try_into().unwrap());
                let id = JettyId { eid, uasid: dice.u32(..), id: dice.u32(..) };
                assert_survives_as_text(eid);
                assert_survives_as_text(id);
                if kind == 4 { eid.to_string() } else { id.to_string() }.into_bytes()
            }
        }
    }

    #[test]
    #[cfg(not(any(urma_24_12, urma_25_12, urma_25_12_b081)))]
    fn no_descriptor_makes_the_library_read_beyond_a_segment() {
        let bytes = [&b"wSG\x01"[..], &[0xff; SegmentDescriptor::LEN - 4]].concat();
        // SAFETY: the flags are plain bits.
        let bits = unsafe { SegmentDescriptor::from_bytes(&bytes).unwrap().raw().attr.bs };
        assert_eq!((bits.user_token_id(), bits.has_user_info()), (1, 0));
    }

    #[test]
    fn values_survive_as_text_and_damaged_ones_parse_consistently_or_not_at_all() {
        let mut dice = Rng::with_seed(4);
        for _ in 0..20_000 {
            let mut bytes = specimen(&mut dice);
            for _ in 0..dice.u8(0..3) {
                let (at, byte) = (dice.usize(0..bytes.len().max(1)), dice.u8(..));
                let likely = dice.choice(*b"0aF+-/:. \n").unwrap();
                match dice.u8(0..5) {
                    _ if bytes.is_empty() => {}
                    0 => bytes[at] = byte,
                    1 => bytes[at] = likely,
                    2 => bytes.insert(at, likely),
                    3 => _ = bytes.remove(at),
                    _ => bytes.truncate(at),
                }
            }
            fuzz(&bytes);
        }
    }
}
