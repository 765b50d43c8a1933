//! Addresses and descriptors in a format that people read, and in a binary one.

use std::fmt::{Debug, Display};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{from_value, json};
use wharfage::urma::*;
use wharfage::{Address, Wait};

use crate::assert_says;
use crate::support::PATIENCE;

#[track_caller]
fn survives<T: Serialize + DeserializeOwned + PartialEq + Debug + Display>(value: T) {
    let text = serde_json::to_string(&value).unwrap();
    assert_eq!(text, format!("\"{value}\""));
    assert_eq!(serde_json::from_reader::<_, T>(text.as_bytes()).unwrap(), value);
    assert_eq!(postcard::from_bytes::<T>(&postcard::to_vec(&value).unwrap()).unwrap(), value);
}

#[test]
fn each_survives_both_kinds_of_format() {
    let context = Context::open().unwrap();
    let jetty = Jetty::new(&context).unwrap().descriptor();
    survives(jetty);
    survives(jetty.id());
    survives(context.eid());
    survives(Segment::new(&context, 8, Access::Read).unwrap().descriptor());
    survives(context.paths(&jetty, context.limits().default_path(), 1).unwrap()[0].descriptor());
    for address in ["jobs", "node1:7000/jobs", "[fd00::1]:0/é"] {
        survives(address.parse::<Address>().unwrap());
    }
    assert_eq!(from_value::<Token>(json!(jetty.token())).unwrap(), jetty.token());
    assert_eq!(postcard::to_vec(&jetty).unwrap()[1..], jetty.to_bytes());
}

#[test]
fn descriptors_that_came_in_a_message_open_the_memory() {
    #[derive(Serialize, Deserialize)]
    struct Offer(JettyDescriptor, SegmentDescriptor);

    let context = Context::open().unwrap();
    let (mut jetty, peer) = (Jetty::new(&context).unwrap(), Jetty::new(&context).unwrap());
    let segment = Segment::new(&context, 4, Access::ReadWrite).unwrap();
    let message = postcard::to_vec(&Offer(peer.descriptor(), segment.descriptor())).unwrap();

    let Offer(target, remote) = postcard::from_bytes(&message).unwrap();
    let target = context.import_jetty(&target).unwrap();
    let remote = context.import_segment(&remote).unwrap();
    jetty.post(Request::write(&target, b"ship", &remote, 0)).unwrap();
    jetty.wait(Wait::For(PATIENCE)).unwrap().check().unwrap();
    assert_eq!(crate::support::bytes_of(&segment, 0, 4), b"ship");
}

#[test]
fn what_the_parsers_refuse_does_not_get_in() {
    let jetty = Jetty::new(&Context::open().unwrap()).unwrap().descriptor();
    let word = jetty.to_string();
    assert_says(from_value::<Address>(json!("a/b")), "neither NAME nor HOST:PORT/NAME");
    assert_says(from_value::<Address>(json!("x".repeat(65))), "1 to 64 bytes");
    assert_says(from_value::<Address>(json!(7)), "as a string");
    assert_says(from_value::<Eid>(json!("eth0")), "IPv6 or IPv4");
    assert_says(from_value::<JettyId>(json!("::1/2")), "eid/uasid/id");
    assert_says(from_value::<JettyDescriptor>(json!(word[..word.len() - 2])), "cut short");
    assert_says(from_value::<SegmentDescriptor>(json!(word)), "starts with \"segment-\"");

    let mut bytes = postcard::to_vec(&jetty).unwrap();
    assert!(postcard::from_bytes::<SegmentDescriptor>(&bytes).is_err());
    // A flag that no descriptor has.
    bytes[4] |= 0x80;
    assert!(postcard::from_bytes::<JettyDescriptor>(&bytes).is_err());
}
