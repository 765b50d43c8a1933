//! Runs on an interface.

use rustix::process::{Signal, kill_process};

use crate::lab::{Lab, NEAR, shell};
use crate::packet_support::udp4;
use crate::reader::records;
use crate::run::{Folder, Run, Totals};

const BACKENDS: [&str; 2] = ["socket", "xdp"];

/// Returns once the rule is in place.
fn start(folder: &Folder, backend: &str, flags: &str) -> Run {
    let run = folder.start(&format!("--iface {NEAR} --backend {backend} --json {flags}"));
    run.stdout.wait_for("rule ");
    run
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn it_saves_what_an_interface_brings_until_it_is_stopped() {
    for backend in BACKENDS {
        let (lab, folder) = (Lab::new(), Folder::new());
        let flags = "--dst-port 9 --queues 4 --write out --join 239.1.2.3 --promiscuous";
        let run = start(&folder, backend, flags);
        let state = shell(&format!("ip -d link show {NEAR}; ip maddr show dev {NEAR}"));
        assert!(state.contains("promiscuity 1") && state.contains("239.1.2.3"), "{state}");
        let sent: Vec<_> = (0..300).map(|flow| udp4(flow, 9 + flow % 2)).collect();
        lab.wire().send_all(&sent);
        kill_process(run.first(), Signal::INT).unwrap();
        let totals = run.end().succeeded().totals();
        assert_eq!(totals, Totals { frames: 300, delivered: 150, bytes: 150 * 64 }, "{backend}");
        let saved = records(&folder.read("out")).unwrap();
        assert!(saved.iter().map(|record| &record.data).eq(sent.iter().step_by(2)));
    }
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn losses_are_reported_by_cause() {
    for backend in BACKENDS {
        let (lab, folder) = (Lab::new(), Folder::new());
        let run = start(&folder, backend, "");
        kill_process(run.second(), Signal::STOP).unwrap();
        lab.wire().send_all(std::iter::repeat_n(udp4(1, 2), 100_000));
        kill_process(run.second(), Signal::CONT).unwrap();
        kill_process(run.first(), Signal::INT).unwrap();
        let json = run.end().succeeded().json();
        let count = |key: &str| json[key].as_u64().unwrap();
        let causes = json["dropped_by_cause"].as_object().unwrap().values();
        assert_eq!(causes.map(|frames| frames.as_u64().unwrap()).sum::<u64>(), count("dropped"));
        assert!(count("dropped") > 0 && count("delivered") + count("dropped") == 100_000, "{json}");
    }
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn a_silent_interface_times_out_and_a_vanished_one_fails() {
    for backend in BACKENDS {
        let (_lab, folder) = (Lab::new(), Folder::new());
        let silent = start(&folder, backend, "--seconds 0.1").end();
        assert_eq!(silent.succeeded().totals(), Totals { frames: 0, delivered: 0, bytes: 0 });
        let run = start(&folder, backend, "");
        shell(&format!("ip link del {NEAR}"));
        run.end().failed("the interface near is gone");
    }
}
