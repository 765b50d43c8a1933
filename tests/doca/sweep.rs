//! Fails each call that a scenario makes, in turn.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use super::stand_in::{DRIVER, ENTRY_STATUS, Sdk};

/// What is left when a call that destroys something fails: the object, and what it may still use.
pub type Leaks = &'static [(&'static str, &'static [&'static str])];

const CANNOT_FAIL: [&str; 4] = [
    "doca_flow_destroy",
    "doca_flow_pipe_destroy",
    "doca_dev_as_devinfo",
    "doca_eth_rxq_as_doca_ctx",
];

fn destroys(call: &str) -> bool {
    ["_destroy", "_close", "_stop", "_free", "_dec_refcount", "_get_state"]
        .iter()
        .any(|word| call.contains(word))
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "never: {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Fails every call but those that destroy. The scenario must end with an error that names the
/// call, unless that is one of those which the back end can do `without`.
pub fn each_call(scenario: impl Fn(&Sdk) -> Result<(), String>, without: &[&str]) {
    let sdk = Sdk::take();
    scenario(&sdk).unwrap();
    let mut counts = BTreeMap::<_, u32>::new();
    for call in sdk.calls() {
        *counts.entry(call).or_default() += 1;
    }
    counts.retain(|call, _| !destroys(call) && !CANNOT_FAIL.contains(&&call[..]));
    assert!(counts.len() > 40, "{counts:?}");
    drop(sdk);
    for (call, count) in counts {
        for skip in 0..count {
            let sdk = Sdk::take();
            sdk.fail(&call, skip, 1, DRIVER);
            let outcome = scenario(&sdk);
            let case = format!("failing {call} after {skip}: {outcome:?}");
            assert_eq!(sdk.violations(), [""; 0], "{case}");
            assert_eq!(sdk.live(), [""; 0], "{case}");
            let named = if call == ENTRY_STATUS { "an entry" } else { &call };
            let is_reported = outcome.as_ref().is_err_and(|error| error.contains(named));
            let is_borne = outcome.is_ok() && without.contains(&&call[..]);
            assert!(is_reported || is_borne, "{case}");
        }
    }
}

/// Fails the first use of each call that destroys. What leaks stays taken for the life of the
/// process, so each case runs the calling test again in a process of its own.
pub fn each_destructor(scenario: impl Fn(&Sdk) -> Result<(), String>, leaks: Leaks) {
    const CASE: &str = "WHARFAGE_TEST_DOCA_FAULT";
    let sdk = Sdk::take();
    if let Ok(call) = env::var(CASE) {
        sdk.fail(&call, 0, 1, DRIVER);
        scenario(&sdk).unwrap();
        let (_, expected) = leaks.iter().find(|(name, _)| *name == call).unwrap();
        let mut live = sdk.live();
        live.sort();
        assert_eq!(live, *expected, "failing {call}");
        assert_eq!(sdk.violations(), [""; 0], "failing {call}");
        return sdk.reset();
    }
    let test = thread::current().name().unwrap().to_owned();
    for (call, _) in leaks {
        let mut again = Command::new(env::current_exe().unwrap());
        let output = again.args(["--exact", &test]).env(CASE, call).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(report.contains("1 passed"), "{report}");
    }
}
