//! What a port takes from its host, and gives back.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, UdpSocket};
use std::process::{Command, Stdio};
use std::{env, io};

use wharfage::packet::{Action, Backend, FlowPipe, Match};

use crate::lab::{Lab, NEAR, PATIENCE, eventually, shell};
use crate::packet_support::udp4;
use crate::{near, on_both, queue_for, receive};

on_both!(
    ping_works_meanwhile,
    the_kernel_gets_what_the_back_end_leaves_it,
    nothing_stays_after_a_drop,
    a_forked_child_cannot_stop_its_parents_port,
);

const GROUP: Ipv4Addr = Ipv4Addr::new(239, 1, 2, 3);
const IS_VICTIM: &str = "WHARFAGE_TEST_VICTIM";

fn ping_works_meanwhile(backend: Backend) {
    let lab = Lab::new();
    lab.add_addresses();
    let port = near(backend).open().unwrap();
    let mut queue = queue_for(&port, Match::any().protocol(17));
    let socket = lab.far.run(|| UdpSocket::bind("[::]:7").unwrap());
    for (host, to) in [("10.0.0.2", "10.0.0.2:9"), ("fd00::2", "[fd00::2]:9")] {
        lab.far.shell(&format!("ping -c 3 -i 0.01 -w 60 {host}"));
        socket.send_to(b"claimed", to).unwrap();
        assert!(receive(&mut queue, 1)[0].ends_with(b"claimed"));
    }
    assert!(port.stats().unwrap().passed >= 6);
}

fn the_kernel_gets_what_the_back_end_leaves_it(backend: Backend) {
    let lab = Lab::new();
    lab.add_addresses();
    crate::stay_on_one_cpu();
    let port = near(backend).open().unwrap();
    let mut queue = queue_for(&port, Match::udp4().src_port(1));
    let mut root = FlowPipe::root(&port);
    root.add(0, Match::udp4().src_port(2), Action::Drop).unwrap();
    root.add(0, Match::udp4().src_port(3), Action::Pass).unwrap();

    let listener = UdpSocket::bind("10.0.0.2:9").unwrap();
    listener.set_read_timeout(Some(PATIENCE)).unwrap();
    let senders =
        lab.far.run(|| [1, 2, 3, 4].map(|from| UdpSocket::bind(("10.0.0.1", from)).unwrap()));
    let heard = |expected: &[u16]| {
        senders.iter().for_each(|sender| _ = sender.send_to(b"x", "10.0.0.2:9").unwrap());
        for &from in expected {
            assert_eq!(listener.recv_from(&mut [0; 8]).unwrap().1.port(), from);
        }
    };
    heard(if backend == Backend::Xdp { &[3, 4] } else { &[1, 2, 3, 4] });
    assert_eq!(receive(&mut queue, 1).len(), 1);
    port.stop();
    heard(&[1, 2, 3, 4]);
}

/// Whether the interface has an XDP program, is promiscuous, and is in `GROUP`.
fn traces() -> [bool; 3] {
    let state = shell(&format!("ip -d link show {NEAR}; ip maddr show dev {NEAR}"));
    ["prog/xdp", "promiscuity 1", &GROUP.to_string()].map(|trace| state.contains(trace))
}

fn leave_traces(backend: Backend) -> impl Sized {
    let port = near(backend).promiscuous(true).open().unwrap();
    port.join(GROUP).unwrap();
    queue_for(&port, Match::any())
}

fn nothing_stays_after_a_drop(backend: Backend) {
    let _lab = Lab::new();
    let queue = leave_traces(backend);
    assert_eq!(traces(), [backend == Backend::Xdp, true, true]);
    drop(queue);
    // Another test's child may have copies of the sockets until it has started.
    eventually("the traces to go", || (traces() == [false; 3]).then_some(()));
    let _plain = near(backend).open().unwrap();
    assert_eq!(traces(), [backend == Backend::Xdp, false, false]);
}

fn a_forked_child_cannot_stop_its_parents_port(backend: Backend) {
    let lab = Lab::new();
    let port = near(backend).open().unwrap();
    let mut queue = queue_for(&port, Match::any());
    // SAFETY: the child only stops the port, which there takes no lock, and exits.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            port.stop();
            libc::_exit(0);
        }
        assert_eq!(libc::waitpid(child, std::ptr::null_mut(), 0), child);
    }
    lab.wire().send(&udp4(1, 2));
    assert_eq!(receive(&mut queue, 1), [udp4(1, 2)]);
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn nothing_stays_after_kill_9() {
    if env::var_os(IS_VICTIM).is_some() {
        let _queue = leave_traces(Backend::Xdp);
        println!("\nattached");
        io::stdin().lines().for_each(drop);
        return;
    }
    let lab = Lab::new();
    lab.add_addresses();
    let mut victim = Command::new(env::current_exe().unwrap())
        .args(["--exact", "host::nothing_stays_after_kill_9", "--ignored", "--nocapture"])
        .env(IS_VICTIM, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "attached"));
    assert_eq!(traces(), [true; 3]);
    victim.kill().unwrap();
    victim.wait().unwrap();
    assert_eq!(traces(), [false; 3]);
    lab.far.shell("ping -c 1 -w 60 10.0.0.2");
    near(Backend::Xdp).open().unwrap();
}

#[test]
#[cfg(feature = "doca")]
#[ignore = "needs root, for a network namespace"]
fn doca_uses_its_nics_interface_for_groups_and_promiscuous_mode() {
    let (_lab, sdk) = (Lab::new(), crate::stand_in::Sdk::take());
    sdk.add_nic("0000:99:00.0", NEAR);
    let queue = leave_traces(Backend::Doca);
    assert_eq!(traces(), [false, true, true]);
    drop(queue);
    eventually("the traces to go", || (traces() == [false; 3]).then_some(()));
    shell(&format!("ip link set {NEAR} down"));
    let by_address = wharfage::packet::Port::builder("0000:99:00.0").backend(Backend::Doca).open();
    assert!(by_address.unwrap_err().to_string().contains("ip link set near up"));
}
