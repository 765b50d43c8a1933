//! Devices, their addresses, and descriptors.

use std::assert_matches;

use wharfage::Network;
use wharfage::urma::*;

use crate::support::*;

#[test]
fn the_software_device_is_listed_last_and_found_by_name() {
    let last = Device::list().unwrap().pop().unwrap();
    assert!(last.is_software());
    assert_eq!(Device::named("soft0").unwrap().name(), last.name());
}

#[test]
fn a_wrong_name_is_an_error_that_lists_the_devices() {
    let message = Device::named("soft9").unwrap_err().to_string();
    assert!(message.contains("\"soft9\"") && message.contains("soft0"), "{message}");
}

#[test]
fn the_environment_names_the_default_device() {
    alone(|| {
        // SAFETY: no other thread of this process reads the environment meanwhile.
        let set = |name| unsafe { std::env::set_var(DEVICE_VARIABLE, name) };
        set("missing");
        assert_matches!(Context::open(), Err(Error::NoDevice { name, .. }) if name == "missing");
        set("soft0");
        assert!(Context::open().unwrap().device().is_software());
    });
}

#[test]
fn a_context_has_the_eid_that_it_was_opened_on() {
    let device = Device::preferred().unwrap();
    let (index, eid) = *device.eids().unwrap().last().unwrap();
    let context = device.open_eid(Some(index), None).unwrap();
    assert_eq!(context.eid(), eid);
    assert_eq!(Jetty::new(&context).unwrap().id().eid, eid);
    assert_matches!(
        device.open_eid(Some(u32::MAX), None),
        Err(Error::Call { call: "urma_create_context", .. })
    );
}

#[test]
fn descriptors_survive_as_bytes_and_other_bytes_are_refused() {
    let end = End::new(&Device::preferred().unwrap());
    let (jetty, segment) = (end.jetty.descriptor(), end.segment.descriptor());
    assert_eq!(JettyDescriptor::from_bytes(&jetty.to_bytes()).unwrap(), jetty);
    assert_eq!(SegmentDescriptor::from_bytes(&segment.to_bytes()).unwrap(), segment);
    assert_eq!((jetty.id(), segment.size()), (end.jetty.id(), End::SEGMENT));

    let (jetty, segment) = (jetty.to_bytes(), segment.to_bytes());
    let longer = [&jetty[..], &[0]].concat();
    for bytes in [&[][..], &jetty[1..], &longer, &segment, &segment[..JettyDescriptor::LEN]] {
        assert_matches!(JettyDescriptor::from_bytes(bytes), Err(Error::Invalid(_)));
    }
    for bytes in [&jetty[..], &[0; SegmentDescriptor::LEN]] {
        assert_matches!(SegmentDescriptor::from_bytes(bytes), Err(Error::Invalid(_)));
    }
}

#[test]
fn descriptors_survive_as_text_and_other_text_is_refused_by_its_fault() {
    let end = End::new(&Device::preferred().unwrap());
    let (jetty, segment) =
        (end.jetty.descriptor().to_string(), end.segment.descriptor().to_string());
    assert_eq!(format!(" {jetty}\r\n").parse::<JettyDescriptor>().unwrap(), end.jetty.descriptor());
    assert_eq!(segment.parse::<SegmentDescriptor>().unwrap(), end.segment.descriptor());
    assert_eq!(end.jetty.id().to_string().parse::<JettyId>().unwrap(), end.jetty.id());
    assert_eq!("10.0.0.1".parse::<Eid>().unwrap(), "::ffff:a00:1".parse().unwrap());

    let fault = |text: &str| text.parse::<JettyDescriptor>().unwrap_err().to_string();
    assert!(fault(&segment).contains("starts with \"jetty-\""));
    assert!(fault(&jetty[..jetty.len() - 2]).contains("cut short"));
    assert!(fault(&format!("{}+f", &jetty[..jetty.len() - 2])).contains("damaged"));
}

#[test]
fn importing_says_why_a_peer_is_out_of_reach() {
    let open = |key: Option<&str>| {
        let network = key.map(|key| Network::new("127.0.0.1", key).unwrap().always_tcp(true));
        Device::software().open_on(network).unwrap()
    };
    let (key, other_key) = (Some("0123456789abcdef"), Some("fedcba9876543210"));
    let jetty = Jetty::new(&open(key)).unwrap();
    let descriptor = jetty.descriptor();
    let reason = |key| match open(key).import_jetty(&descriptor) {
        Err(error @ Error::Unreachable { .. }) => error.to_string(),
        other => panic!("{other:?}"),
    };
    assert!(reason(other_key).contains("127.0.0.1: it has another key"));
    drop(jetty);
    assert!(reason(key).contains("it has ended"));
    assert!(reason(None).contains("set WHARFAGE_LISTEN"));
}

#[test]
fn descriptors_have_one_layout_everywhere() {
    let common = [&[7; 16][..], &[1, 2, 0, 0], &[3, 4, 0, 0], &[5, 6, 0, 0]].concat();
    let jetty = JettyDescriptor::from_bytes(&[b"wJT\x01", &common[..]].concat()).unwrap();
    assert_eq!(jetty.id(), JettyId { eid: Eid([7; 16]), uasid: 0x201, id: 0x403 });
    assert_eq!(jetty.token(), Token(0x605));
    let segment = [b"wSG\x01", &common[..], &[0; 8], &0x1234u64.to_le_bytes(), &[0; 4]].concat();
    assert_eq!(SegmentDescriptor::from_bytes(&segment).unwrap().size(), 0x1234);
}

#[test]
fn tokens_are_random_unless_chosen_and_never_print() {
    let context = Context::open().unwrap();
    let token = || Segment::new(&context, 8, Access::Read).unwrap().descriptor().token();
    assert!(token() != token() || token() != token());
    let chosen = SegmentOptions::from(Access::Read).token(TokenPolicy::Chosen(Token(0x7654_3210)));
    let segment = Segment::new(&context, 8, chosen).unwrap();
    assert_eq!(segment.descriptor().token(), Token(0x7654_3210));
    let printed = format!("{segment:?} {:?}", segment.descriptor());
    assert!(!printed.contains(&0x7654_3210.to_string()), "{printed}");
}
