//! The same scripts on libfabric's shm provider, through `libfabric.c`.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use wharfage::urma::Device;

use crate::random;
use crate::script::*;

/// `kind peer tagged tag extra count lengths...`, in hexadecimal. `extra` is the data (0 for none)
/// or the ignore mask; a peer of `SENDERS` is any; in the last three kinds it is a step.
fn line(step: &Step) -> String {
    let wanted = |it: &Wanted| (it.from.unwrap_or(SENDERS), it.tag, it.ignore);
    let (kind, (peer, tag, extra), lens): (_, _, &[usize]) = match step {
        Step::Send(it) => ('S', (it.from, it.tag, it.data.unwrap_or(0)), &it.segments),
        Step::Sync(from) => ('Y', (*from, Some(MARKER), 0), &[]),
        Step::Post(it, room) | Step::Receive(it, room) => ('R', wanted(it), room),
        Step::Peek(it) => ('P', wanted(it), &[]),
        Step::Claim(it) => ('C', wanted(it), &[]),
        Step::Discard(it) => ('D', wanted(it), &[]),
        Step::ReceiveClaimed(step, room) => ('r', (*step, None, 0), room),
        Step::DiscardClaimed(step) => ('d', (*step, None, 0), &[]),
        Step::Cancel(step) => ('X', (*step, None, 0), &[]),
    };
    let (tagged, tag, count) = (u8::from(tag.is_some()), tag.unwrap_or(0), lens.len());
    let lens: String = lens.iter().map(|len| format!(" {len:x}")).collect();
    format!("{kind} {peer:x} {tagged} {tag:x} {extra:x} {count}{lens}\n")
}

fn on_libfabric(program: &Path, script: &Script) -> Vec<String> {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(script.steps.iter().map(line).collect::<String>().as_bytes()).unwrap();
    input.rewind().unwrap();
    let output = Command::new(program).env("FI_PROVIDER", "shm").stdin(input).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "libfabric.c ended with {}: {errors}", output.status);
    // Its peeks do not tell the sender, which is taken as expected.
    let complete = |(found, expected): (&str, &String)| match expected.find("tag ") {
        Some(at) if found.starts_with("tag ") => format!("{}{found}", &expected[..at]),
        _ => found.into(),
    };
    String::from_utf8(output.stdout).unwrap().lines().zip(&script.outcomes).map(complete).collect()
}

#[test]
#[ignore = "needs libfabric's headers, and its version 2.6 under the prefix LIBFABRIC_DIR"]
fn libfabric_gives_the_same_matches_and_payloads() {
    let library = std::env::var("LIBFABRIC_DIR").expect("LIBFABRIC_DIR must be set") + "/lib";
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("script");
    let mut compiler = Command::new("cc");
    compiler.args([
        "-O1",
        "-Wall",
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tagged/libfabric.c"),
    ]);
    compiler.args([format!("{library}/libfabric.so.1"), format!("-Wl,-rpath,{library}")]);
    assert!(compiler.arg("-o").arg(&program).status().unwrap().success());
    for seed in 0..12 {
        let script = Script::new(seed, 500, true);
        script.check(&on_libfabric(&program, &script), &format!("libfabric, seed {seed}"));
        let ours = random::run(&script, &Device::preferred().unwrap(), seed);
        script.check(&ours, &format!("wharfage, seed {seed}"));
    }
}
