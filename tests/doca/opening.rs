//! Finding a NIC, sharing the Flow library between ports, and DOCA's log.

use tracing::Level;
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

#[test]
fn docas_messages_reach_tracing_at_their_level() {
    let sdk = Sdk::take();
    let file = tempfile::NamedTempFile::new().unwrap();
    let log =
        tracing_subscriber::fmt().with_max_level(Level::DEBUG).without_time().with_ansi(false);
    tracing::subscriber::with_default(log.with_writer(file.reopen().unwrap()).finish(), || {
        let port = open();
        sdk.fail("doca_mmap_start", 0, 1, DRIVER);
        RxQueue::new(&port).unwrap_err();
    });
    let log = std::fs::read_to_string(file).unwrap();
    for (start, end) in [("DEBUG doca:", "a device was opened"), ("ERROR doca:", "told to fail")] {
        assert!(log.lines().any(|line| line.starts_with(start) && line.ends_with(end)), "{log}");
    }
}
