//! Runs that succeed: what they count, print and save.

use std::fs;

use crate::packet_support::gzip;
use crate::reader::{assert_holds, records};
use crate::run::{Folder, eventually};
use crate::traffic::{KINDS, capture_of, mixed, totals_of};

#[test]
fn without_arguments_it_generates_frames_and_says_what_it_ran_on() {
    let folder = Folder::new();
    let outcome = folder.run("");
    let text = outcome.succeeded().text();
    for part in ["generated frames", "software URMA device", "udp4", "5,000,000", "frames/s"] {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
    assert!(folder.is_empty());
}

#[test]
fn generated_frames_last_as_long_as_asked_and_show_progress() {
    let outcome = Folder::new().run("--seconds 3 --match tcp6 --dst-port 53 --json");
    outcome.succeeded().totals();
    assert!(outcome.json()["seconds"].as_f64().unwrap() >= 3.0);
    assert!(outcome.stderr.starts_with("after "), "{}", outcome.stderr);
}

#[test]
fn every_rule_takes_its_frames() {
    let frames = mixed(20_000);
    let folder = Folder::with(&capture_of(&frames));
    for queues in [1, 4] {
        let expect = |flags: &str, wanted: &dyn Fn(usize) -> bool| {
            let outcome = folder.run(&format!("--pcap in --json --queues {queues} {flags}"));
            assert_eq!(outcome.succeeded().totals(), totals_of(&frames, wanted), "{flags}");
        };
        for (at, kind) in KINDS.iter().enumerate() {
            expect(&format!("--match {kind}"), &|n| n % 5 == at);
        }
        expect("--seconds 1e9", &|n| n % 5 == 0);
        expect("--dst-port 51", &|n| n % 5 == 0 && n % 3 == 1);
        expect("--match any", &|_| true);
        expect("--match any --dst-port 52", &|n| n % 5 < 4 && n % 3 == 2);
    }
}

#[test]
fn runs_at_once_each_save_their_frames_in_the_sources_order() {
    let frames = mixed(60_000);
    let folder = Folder::with(&capture_of(&frames));
    let start = |n| folder.start(&format!("--pcap in --match any --queues {n} --write {n}"));
    for (queues, run) in [1, 2, 4, 256].map(|queues| (queues, start(queues))) {
        run.end().succeeded();
        assert_holds(&folder.read(&queues.to_string()), &frames);
    }
}

#[test]
fn no_match_replaces_the_output_with_an_empty_capture() {
    let folder = Folder::with(&capture_of(&mixed(10)));
    fs::write(folder.path("out"), [1; 9999]).unwrap();
    folder.run("--pcap in --dst-port 1 --write out").succeeded();
    assert_holds(&folder.read("out"), &[]);
}

#[test]
fn it_filters_from_standard_input_to_standard_output() {
    let (frames, folder) = (mixed(2000), Folder::new());
    for output in ["-", "/dev/stdout"] {
        let mut run = folder.start(&format!("--pcap - --match any --write {output}"));
        run.feed(&gzip(&capture_of(&frames)));
        run.child.stdin = None;
        let outcome = run.end();
        assert_holds(&outcome.stdout, &frames);
        assert!(outcome.stderr.contains("delivered  2,000"), "{}", outcome.stderr);
    }
}

#[test]
fn frames_from_a_slow_pipe_do_not_wait_for_more() {
    let frames = mixed(5);
    for queues in [1, 4] {
        let folder = Folder::new();
        let mut run = folder.start(&format!("--pcap - --match any --queues {queues} --write out"));
        let mut fed = 0;
        for count in 1..=frames.len() {
            let capture = capture_of(&frames[..count]);
            run.feed(&capture[fed..]);
            fed = capture.len();
            let saved = || records(&fs::read(folder.path("out")).ok()?);
            eventually("a frame to be saved", || saved().filter(|it| *it == frames[..count]));
        }
        run.child.stdin = None;
        run.end().succeeded();
    }
}
