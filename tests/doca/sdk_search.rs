//! What the build says about a missing, old or partial SDK.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

#[path = "../../build/doca_sdk.rs"]
mod sdk;

use sdk::{LIBRARIES, Sdk};

fn installed(major: u32, minor: u32) -> TempDir {
    let root = TempDir::new().unwrap();
    let (include, lib) = (root.path().join("include"), root.path().join("lib/aarch64-linux-gnu"));
    fs::create_dir(&include).unwrap();
    fs::create_dir_all(&lib).unwrap();
    let version =
        format!("#define DOCA_VERSION_MAJOR {major}\n#define DOCA_VERSION_MINOR {minor}\n");
    for header in ["version", "flow", "eth_rxq", "gpunetio"] {
        fs::write(include.join(format!("doca_{header}.h")), &version).unwrap();
    }
    for name in LIBRARIES {
        fs::write(lib.join(format!("lib{name}.so")), "").unwrap();
    }
    root
}

fn find(named: Option<&Path>, usual: &Path) -> Result<Sdk, String> {
    Sdk::find(named, usual, "aarch64", || None)
}

fn assert_refused(outcome: Result<Sdk, String>, cause: &str) {
    let message = outcome.unwrap_err();
    assert!(message.contains(cause), "{message}");
    assert!(message.contains("Install the DOCA SDK 3.3") && message.contains("set DOCA_DIR"));
}

#[test]
fn a_missing_old_or_partial_sdk_is_refused_with_the_fix() {
    let (good, empty) = (installed(3, 3), TempDir::new().unwrap());
    assert_refused(find(None, empty.path()), "DOCA_DIR is unset");
    // A named SDK is never passed over for another.
    assert_refused(find(Some(empty.path()), good.path()), "has no doca_version.h");
    assert_refused(find(None, installed(3, 2).path()), "is DOCA 3.2, which is too old");
    assert_refused(find(None, installed(2, 10).path()), "is DOCA 2.10");
    for file in ["lib/aarch64-linux-gnu/libdoca_eth.so", "include/doca_gpunetio.h"] {
        fs::remove_file(good.path().join(file)).unwrap();
        assert_refused(find(None, good.path()), file.rsplit('/').next().unwrap());
    }
}

#[test]
fn doca_dir_comes_first_then_pkg_config_then_the_usual_place() {
    let [named, packaged, usual] = [installed(4, 0), installed(3, 10), installed(3, 3)];
    let by_pkg_config = || find(Some(packaged.path()), usual.path()).ok();
    for (found, root) in [
        (Sdk::find(Some(named.path()), usual.path(), "aarch64", by_pkg_config), &named),
        (Sdk::find(None, usual.path(), "aarch64", by_pkg_config), &packaged),
        (find(None, usual.path()), &usual),
    ] {
        assert_eq!(found.unwrap().include, [root.path().join("include")]);
    }
}
