//! Finding a NIC, sharing the Flow library between ports, and DOCA's log.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};
use wharfage::packet::{Error, RxQueue};

use crate::packet_support::{catch_all, udp4};
use crate::stand_in::{DRIVER, Fate, NIC, NIC_PCI, NOT_PERMITTED, Sdk};
use crate::{builder, open, receive};

fn refusal(builder: wharfage::packet::PortBuilder) -> String {
    builder.open().unwrap_err().to_string()
}

#[test]
fn a_nic_goes_by_its_interface_or_its_pci_address() {
    let sdk = Sdk::take();
    sdk.add_nic("0000:ca:00.1", "doca1");
    for name in ["doca1", "0000:ca:00.1", "CA:00.1"] {
        let port = builder(name).open().unwrap();
        let _queue = catch_all(&port);
        let fates = [0, 1].map(|nic| sdk.inject_at(nic, &udp4(1, 2)));
        assert_eq!(fates, [Fate::Kernel, Fate::Queue(0)]);
    }
    let error = builder("00.1").open().unwrap_err();
    assert!(matches!(error, Error::UnknownInterface { .. }));
    assert!(error.to_string().contains("doca0 (0000:17:00.0), doca1 (0000:ca:00.1)"), "{error}");
}

#[test]
fn ports_share_the_library_and_outlive_each_other() {
    let sdk = Sdk::take();
    sdk.add_nic("0000:ca:00.1", "doca1");
    let (first, second) = (open(), builder("doca1").open().unwrap());
    assert!(refusal(builder(NIC_PCI)).contains("already has a DOCA port"));
    let mut queue = catch_all(&second);
    drop(first);
    let _again = open();
    sdk.inject_at(1, &udp4(1, 2));
    receive(&mut queue, 1).unwrap();
    assert_eq!(sdk.calls().iter().filter(|call| *call == "doca_flow_init").count(), 1);
}

#[test]
fn refusals_name_the_fix() {
    let sdk = Sdk::take();
    assert!(refusal(builder(NIC).depth(65536)).contains("depth is 65536: this NIC allows up to"));
    assert!(refusal(builder(NIC).slot_size(20000)).contains("slot size is 20000"));
    sdk.fail("doca_flow_port_start", 0, 1, NOT_PERMITTED);
    let error = refusal(builder(NIC));
    assert!(error.contains("doca_flow_port_start failed with DOCA_ERROR_NOT_PERMITTED (2)"));
    assert!(error.contains("root"), "{error}");
    sdk.set_version(c"3.10.0001");
    drop(open());
    sdk.set_version(c"3.2.1025");
    assert!(refusal(builder(NIC)).contains("loaded DOCA 3.2.1025"));
}

/// Keeps DOCA's events up to a level.
#[derive(Clone)]
struct Log(Level, Arc<Mutex<Vec<(Level, String)>>>);

impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "doca" && *metadata.level() <= self.0
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, message: &dyn Debug| {
            self.1.lock().unwrap().push((*event.metadata().level(), format!("{message:?}")));
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn docas_messages_reach_tracing_at_their_level() {
    let sdk = Sdk::take();
    let log = Log(Level::DEBUG, Arc::default());
    tracing::subscriber::with_default(log.clone(), || {
        let port = open();
        sdk.fail("doca_mmap_start", 0, 1, DRIVER);
        RxQueue::new(&port).unwrap_err();
    });
    let [(first, opened), (second, failed)] = log.1.lock().unwrap().clone().try_into().unwrap();
    assert_eq!([first, second], [Level::DEBUG, Level::ERROR]);
    assert!(opened.ends_with("a device was opened"), "{opened}");
    assert!(failed.ends_with("doca_mmap_start was told to fail"), "{failed}");
}
