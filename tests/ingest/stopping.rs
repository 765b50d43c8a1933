//! Signals, time limits and sudden death.

use std::thread::sleep;
use std::time::Duration;

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Signal, kill_process, kill_process_group};

use crate::reader::{assert_holds, records};
use crate::run::{Folder, Run, eventually};
use crate::traffic::{capture_of, mixed, totals_of};

/// Few frames match, so the output stays small.
const BUSY: &str = "--seconds 1000 --queues 4 --match tcp6 --dst-port 53";
const SILENT: &str = "--pcap -";

/// The moments at which a run is disturbed, and whether it has connected by then.
const MOMENTS: [(&str, bool); 4] = [(BUSY, false), (BUSY, true), (SILENT, false), (SILENT, true)];

fn start(folder: &Folder, args: &str, connected: bool) -> Run {
    let run = folder.start(args);
    if connected {
        run.stdout.wait_for("device");
    }
    run
}

#[test]
fn a_signal_to_either_or_both_stops_it_cleanly() {
    for (args, connected) in MOMENTS {
        for signal in [Signal::INT, Signal::TERM] {
            for target in ["first", "second", "both"] {
                let folder = Folder::new();
                let run = start(&folder, &format!("{args} --write out --json"), connected);
                let second = run.second();
                match target {
                    "first" => kill_process(run.first(), signal),
                    "second" => kill_process(second, signal),
                    _ => kill_process_group(run.first(), signal),
                }
                .unwrap();
                let delivered = run.end().succeeded().totals().delivered;
                assert_eq!(records(&folder.read("out")).unwrap().len() as u64, delivered);
            }
        }
    }
}

#[test]
fn killing_either_ends_the_other() {
    for (args, connected) in MOMENTS {
        let folder = Folder::new();
        let run = start(&folder, args, connected);
        kill_process(run.second(), Signal::KILL).unwrap();
        run.end().failed("the checking process died: signal: 9");

        let run = start(&folder, args, connected);
        run.second();
        kill_process(run.first(), Signal::KILL).unwrap();
        run.end().complained("the receiving process died");
        assert!(folder.is_empty());
    }
}

#[test]
fn a_signal_in_the_middle_of_a_record_keeps_the_whole_frames() {
    let (frames, folder) = (mixed(4), Folder::new());
    let mut run = folder.start("--pcap - --match any --write out --json");
    let capture = capture_of(&frames);
    run.feed(&capture[..capture.len() - 1]);
    let saved = || records(&std::fs::read(folder.path("out")).ok()?);
    eventually("three frames", || saved().filter(|it| it.len() == 3));
    kill_process_group(run.first(), Signal::INT).unwrap();
    assert_eq!(run.end().succeeded().totals(), totals_of(&frames[..3], |_| true));
    assert_holds(&folder.read("out"), &frames[..3]);
}

#[test]
fn seconds_limit_a_silent_pipe() {
    assert_eq!(Folder::new().run("--pcap - --seconds 0.1 --json").succeeded().totals().frames, 0);
}

#[test]
fn a_stuck_output_cannot_keep_it_alive() {
    let folder = Folder::new();
    mkfifoat(CWD, folder.path("unread"), Mode::RUSR | Mode::WUSR).unwrap();

    let run = start(&folder, "--write unread", true);
    kill_process(run.first(), Signal::KILL).unwrap();
    run.end().complained("the receiving process died");

    let mut run = start(&folder, "--write unread", true);
    eventually("a repeated signal to end it", || {
        kill_process(run.first(), Signal::INT).unwrap();
        sleep(Duration::from_millis(300));
        run.child.try_wait().unwrap()
    });
    run.end().failed("second signal");
}
