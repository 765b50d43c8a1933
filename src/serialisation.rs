//! `serde` for addresses and descriptors. They come in through their parsers, so nothing gets in
//! that those would refuse.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde::{Serialize, Serializer};

use crate::Address;
use crate::urma::{self, Eid, JettyDescriptor, JettyId, PathDescriptor, SegmentDescriptor, Token};

struct Text<T>(PhantomData<T>);

impl<T: FromStr<Err: fmt::Display>> Visitor<'_> for Text<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an address or descriptor, as a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

/// Takes text too: serde's buffering, as for `flatten`, forgets which kind of format it came from.
struct TextOrBytes<T>(fn(&[u8]) -> urma::Result<T>);

impl<T: FromStr<Err: fmt::Display>> Visitor<'_> for TextOrBytes<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a descriptor, as a string or as bytes")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        Text(PhantomData).visit_str(text)
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<T, E> {
        self.0(bytes).map_err(E::custom)
    }
}

macro_rules! addresses {
    ($($name:ty),*) => {$(
        /// As its text.
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(Text(PhantomData))
            }
        }
    )*};
}

addresses!(Address, Eid, JettyId);

macro_rules! descriptors {
    ($($name:ty),*) => {$(
        /// As its word in formats that people read, and else as its bytes. Both hold any token.
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                match serializer.is_human_readable() {
                    true => serializer.collect_str(self),
                    false => serializer.serialize_bytes(&self.to_bytes()),
                }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let visitor = TextOrBytes(Self::from_bytes);
                match deserializer.is_human_readable() {
                    true => deserializer.deserialize_str(visitor),
                    false => deserializer.deserialize_bytes(visitor),
                }
            }
        }
    )*};
}

descriptors!(JettyDescriptor, SegmentDescriptor, PathDescriptor);

/// As its number, for tokens that travel apart from descriptors.
impl Serialize for Token {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Token {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u32::deserialize(deserializer).map(Self)
    }
}
