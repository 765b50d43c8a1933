//! Runs that fail: one line names the cause, and no file is harmed.

use std::fs::{self, File};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use crate::packet_support;
use crate::reader::assert_holds;
use crate::run::Folder;
use crate::traffic::{capture_of, mixed, totals_of};

#[test]
fn each_failure_is_one_line_with_its_cause() {
    let folder = Folder::with(&capture_of(&mixed(10)));
    for (args, cause) in [
        ("--queues 0", "--queues"),
        ("--queues 257", "1..=256"),
        ("--match icmp", "udp4"),
        ("--dst-port 65536", "--dst-port"),
        ("--seconds -1", "above 0"),
        ("--seconds nan", "above 0"),
        ("--pcap", "--pcap"),
        ("--fast", "--fast"),
        ("--iface nowhere0", "there is no interface `nowhere0`: use lo"),
        ("--iface nowhere0 --pcap in", "cannot be used with"),
        ("--iface nowhere0 --backend dpdk", "use socket, xdp or doca"),
        ("--backend xdp", "--iface"),
        ("--pcap in --join 239.1.1.1", "cannot be used with"),
        ("--pcap missing", "cannot open missing: No such file"),
        ("--pcap .", "directory"),
        ("--pcap - --write missing/out", "cannot write missing/out: No such file"),
        ("--pcap - --write .", "Is a directory"),
        ("--pcap in --write /dev/full", "No space left"),
        ("--seconds 1000 --write /dev/full", "No space left"),
        ("--write - --json", "cannot share standard output"),
    ] {
        folder.run(args).failed(cause);
    }
    folder.start_with("", |it| it.env("WHARFAGE_DEVICE", "none0")).end().failed("none0");
}

#[test]
fn a_closed_standard_output_is_no_panic() {
    // Not a pipe, which the children of other tests hold open between fork and exec.
    let (_reader, writer) = UnixStream::pair().unwrap();
    writer.shutdown(Shutdown::Write).unwrap();
    let folder = Folder::new();
    let run = folder.start_with("", |command| command.stdout(OwnedFd::from(writer)));
    run.end().failed("cannot write to standard output");
}

#[test]
fn a_truncated_capture_delivers_its_whole_frames_first() {
    let frames = mixed(3000);
    for (whole, queues) in [(0, 1), (2999, 1), (2999, 4)] {
        let offset = capture_of(&frames[..whole]).len();
        let folder = Folder::with(&capture_of(&frames)[..offset + 20]);
        let outcome =
            folder.run(&format!("--pcap in --match any --queues {queues} --write out --json"));
        outcome.failed(&format!("truncated at byte {offset}, after {whole} whole frames"));
        assert_eq!(outcome.totals(), totals_of(&frames[..whole], |_| true));
        assert_holds(&folder.read("out"), &frames[..whole]);
    }
}

#[test]
fn the_input_is_never_overwritten() {
    let capture = capture_of(&mixed(10));
    let folder = Folder::with(&capture);
    std::os::unix::fs::symlink("in", folder.path("soft")).unwrap();
    fs::hard_link(folder.path("in"), folder.path("hard")).unwrap();
    for input in ["in", "soft", "-", "/dev/stdin"] {
        for output in ["in", "./in", "soft", "hard"] {
            let stdin = File::open(folder.path("in")).unwrap();
            let args = format!("--pcap {input} --write {output}");
            folder.start_with(&args, |it| it.stdin(stdin)).end().failed("names the input");
        }
    }
    assert_eq!(folder.read("in"), capture);
}

#[test]
fn a_bad_input_leaves_the_output_alone() {
    let wifi = packet_support::File::pcap(false, false, 105).bytes;
    for (input, cause) in [(&b"some text"[..], "not a pcap"), (b"", "empty"), (&wifi, "link type")]
    {
        let folder = Folder::with(input);
        fs::write(folder.path("old"), "precious").unwrap();
        for output in ["old", "new"] {
            folder.run(&format!("--pcap missing --write {output}")).failed("cannot open");
            folder.run(&format!("--pcap in --write {output}")).failed(cause);
            let mut piped = folder.start(&format!("--pcap - --write {output}"));
            piped.feed(input);
            piped.child.stdin = None;
            piped.end().failed(cause);
        }
        assert_eq!(folder.read("old"), b"precious");
        assert!(!folder.path("new").exists());
    }
}
