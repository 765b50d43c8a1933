//! The examples and the benchmark, as their users run them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::Once;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::stand_in::*;
use crate::support::*;

const PROGRAMS: [&str; 3] = ["--example=npu_profile", "--example=queue", "--bench=npu"];

/// [`on_stand_in`], with the programs built. Returns a way to start them there.
#[track_caller]
fn with_programs(test: impl FnOnce(Machine, &dyn Fn(&str, &str) -> Command)) {
    static BUILT: Once = Once::new();
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let list = scratch.join("ascend-programs.json");
    if is_harness() {
        BUILT
            .call_once(|| fs::write(&list, crate::cargo::build_like_this_test(&PROGRAMS)).unwrap());
    }
    let messages = fs::read(list).unwrap();
    let paths: BTreeMap<String, String> = (serde_json::Deserializer::from_slice(&messages))
        .into_iter::<Value>()
        .flatten()
        .filter_map(|it| {
            Some((it["target"]["name"].as_str()?.into(), it["executable"].as_str()?.into()))
        })
        .collect();
    on_stand_in(|machine| {
        test(machine, &|name, arguments| {
            let mut command = Command::new(&paths[name]);
            command.args(arguments.split_whitespace()).env("LD_PRELOAD", library());
            command.stdout(Stdio::piped()).stderr(Stdio::piped());
            command
        });
    });
}

#[track_caller]
fn succeeded(output: std::io::Result<Output>) -> String {
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_fails(mut command: Command, cause: &str) {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
    assert!(message.contains(cause), "{message}");
}

const RUNS: [(&str, &str); 3] =
    [("npu_profile", ""), ("queue", "--npu 0"), ("npu", "--bench copy --size 1")];

#[test]
fn without_an_npu_each_says_what_is_missing() {
    with_programs(|machine, program| {
        machine.set("npus", 0);
        for (name, arguments) in RUNS {
            assert_fails(program(name, arguments), "the Ascend driver reports no NPU");
        }
    });
}

/// Skip this one on a machine that has the driver.
#[test]
fn without_the_driver_each_says_where_it_looked() {
    with_programs(|_, program| {
        for (name, arguments) in RUNS {
            let mut command = program(name, arguments);
            command.env_remove("LD_PRELOAD");
            assert_fails(command, "/usr/local/Ascend/driver/lib64/driver/libascend_hal.so");
        }
    });
}

#[test]
fn npu_profile_saves_whole_channels_until_the_time_is_up_or_it_is_interrupted() {
    with_programs(|machine, program| {
        assert!(succeeded(program("npu_profile", "").output()).contains("   43  aicore"));
        assert_fails(program("npu_profile", "--channel 1,2"), "no channel 2");
        assert_fails(program("npu_profile", "--channel 1 --seconds=-1"), "--seconds");
        assert_fails(program("npu_profile", "--channel 1 --output /dev/null/x"), "cannot create");
        for limit in ["--seconds 0.05", ""] {
            let (folder, all) = (tempfile::tempdir().unwrap(), pattern(1, 3 << 20));
            machine.sample(1, Stage::Now, &all[..2 << 20]);
            machine.sample(1, Stage::DuringStop, &all[2 << 20..]);
            machine.sample(7, Stage::AfterFlush, b"ddr");
            let mut command = program("npu_profile", &format!("--channel 1,ddr,hbm {limit}"));
            let child = command.arg("--output").arg(folder.path()).spawn().unwrap();
            if limit.is_empty() {
                eventually("both channels run", || machine.live("channel") == 2);
                kill_process(Pid::from_child(&child), Signal::INT).unwrap();
            }
            assert!(succeeded(child.wait_with_output()).contains("npu0-channel7.bin: 3 bytes"));
            assert!(fs::read(folder.path().join("npu0-channel1.bin")).unwrap() == all);
        }
    });
}

#[test]
fn the_queue_example_runs_on_an_npu() {
    with_programs(|machine, program| {
        assert!(succeeded(program("queue", "--npu 1").output()).contains("checked 64 batches"));
        assert!(machine.count("halQueueEnQueue") >= 2 * 64);
    });
}

#[test]
fn the_benchmark_needs_a_device_side_process_only_for_the_queue_there() {
    with_programs(|machine, program| {
        let brief = "--bench --size 1000 --round-ms 1 --json";
        let count = |test| {
            let output = succeeded(program("npu", &format!("{brief} {test}")).output());
            let last: Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
            last["results"].as_array().unwrap().len()
        };
        assert_eq!(count("device_queue"), 1);
        machine.set("device_process", 0);
        assert_eq!(count(""), 6);
        assert_fails(program("npu", "--bench device_queue"), "needs a device-side process");
        assert_eq!(succeeded(program("npu", "").output()), "");
    });
}
