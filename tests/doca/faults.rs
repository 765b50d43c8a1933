//! Failing calls and odd drop orders leave nothing live and break no rule of order.

use std::any::Any;

use wharfage::packet::{Action, FlowPipe, Match, Result, RxQueue};

use crate::packet_support::{queues, udp4};
use crate::stand_in::{Fate, NIC_PCI, Sdk};
use crate::{builder, open, receive, sweep};

fn use_everything(sdk: &Sdk) -> Result<()> {
    let port = builder(NIC_PCI).open()?;
    let mut queues = [RxQueue::new(&port)?, RxQueue::new(&port)?];
    let (mut root, mut inner) = (FlowPipe::root(&port), FlowPipe::new(&port)?);
    inner.set_miss(Action::queue(&queues[1]))?;
    inner.add(7, Match::tcp6(), Action::rss(&queues))?;
    let rule = root.add(0, Match::ipv4().dst_port(53), Action::pipe(&inner))?;
    sdk.inject(&udp4(1, 53));
    assert_eq!(receive(&mut queues[1], 1)?[0].data, udp4(1, 53));
    assert_eq!(root.counters(rule)?.frames, 1);
    assert_eq!(inner.miss_counters()?.frames, 1);
    assert_eq!(port.stats()?.delivered, 1);
    assert_eq!(root.remove(rule)?.frames, 1);
    // A failure of the port's thread comes after the frames.
    port.stop();
    assert!(queues[1].recv()?.is_none());
    Ok(())
}

fn scenario(sdk: &Sdk) -> std::result::Result<(), String> {
    use_everything(sdk).map_err(|error| error.to_string())
}

#[test]
fn each_call_fails_in_turn() {
    let without = [
        "doca_log_backend_create_with_buf_sdk",
        "doca_log_backend_set_sdk_level",
        "doca_devinfo_get_iface_name",
        "doca_eth_rxq_event_managed_recv_get_timestamp",
        // It is tried again.
        "doca_flow_entries_process",
        // The port's thread makes these when it likes, so perhaps after the last receive.
        "doca_pe_request_notification",
        "doca_pe_clear_notification",
    ];
    sweep::each_call(scenario, &without);
}

#[test]
fn a_failed_destructor_leaks_only_what_the_nic_may_still_use() {
    const QUEUE: &[&str] = &["Device", "Engine", "Flow", "Mmap", "Rxq"];
    sweep::each_destructor(
        scenario,
        &[
            ("doca_devinfo_destroy_list", &["DeviceInfo", "DeviceList"]),
            ("doca_flow_cfg_destroy", &["FlowConfig"]),
            ("doca_flow_port_cfg_destroy", &["PortConfig"]),
            ("doca_flow_pipe_cfg_destroy", &["PipeConfig"]),
            ("doca_flow_port_stop", &["Device", "Flow", "Port"]),
            ("doca_buf_dec_refcount", &["Buffer", "Device", "Engine", "Flow", "Mmap", "Rxq"]),
            ("doca_ctx_get_state", QUEUE),
            ("doca_ctx_stop", QUEUE),
            ("doca_eth_rxq_destroy", QUEUE),
            ("doca_mmap_destroy", &["Device", "Flow", "Mmap"]),
            ("doca_pe_destroy", &["Engine"]),
            ("doca_dev_close", &["Device"]),
        ],
    );
}

#[test]
fn handles_go_in_every_order_while_frames_arrive() {
    for order in 0..5 * 4 * 3 * 2 {
        let sdk = Sdk::take();
        let port = open();
        let [spread, direct] = queues(&port, 2).try_into().unwrap();
        let (mut root, mut inner) = (FlowPipe::root(&port), FlowPipe::new(&port).unwrap());
        inner.set_miss(Action::rss([&spread, &direct])).unwrap();
        root.add(0, Match::udp4().dst_port(1), Action::queue(&direct)).unwrap();
        root.add(1, Match::udp4(), Action::pipe(&inner)).unwrap();
        let mut handles: Vec<Box<dyn Any>> = vec![
            Box::new(port),
            Box::new(spread),
            Box::new(direct),
            Box::new(root),
            Box::new(inner),
        ];
        let mut choices = order;
        for left in (1..=handles.len()).rev() {
            assert!((0..4).all(|port| matches!(sdk.inject(&udp4(9, port)), Fate::Queue(_))));
            drop(handles.remove(choices % left));
            choices /= left;
        }
        assert_eq!(sdk.inject(&udp4(9, 1)), Fate::Kernel);
    }
}

#[test]
fn teardown_keeps_the_order_of_nvidias_samples() {
    let sdk = Sdk::take();
    let port = open();
    let queue = crate::packet_support::catch_all(&port);
    let before = sdk.calls().len();
    drop((queue, port));
    let expected = [
        "doca_flow_pipe_destroy",
        "doca_flow_port_stop",
        "doca_ctx_stop",
        "doca_eth_rxq_destroy",
        "doca_mmap_destroy",
        "doca_flow_destroy",
        "doca_dev_close",
    ];
    let mut calls = sdk.calls().split_off(before);
    calls.retain(|call| expected.contains(&&call[..]));
    calls.dedup();
    assert_eq!(calls, expected);
}
