//! The loader, and libraries that lack something.

use std::assert_matches;
use std::process::Command;
use std::{env, fs};

use wharfage::ascend::{self, Device, Error};
use wharfage::sys::ascend::{Api, LIBRARY, LoadError, load};

use crate::stand_in::*;
use crate::support::alone;

fn load_c(source: &str) -> Result<Api, LoadError> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(folder.path().join("hal.c"), source).unwrap();
    let status = Command::new(env::var_os("CC").unwrap_or("cc".into()))
        .args(["-shared", "-fPIC", &format!("-Wl,-soname,{LIBRARY}"), "-o", LIBRARY, "hal.c"])
        .current_dir(&folder)
        .status();
    assert!(status.expect("a C compiler is needed").success());
    // SAFETY: its functions have the HAL's signatures.
    unsafe { load(folder.path().join(LIBRARY)) }
}

#[test]
fn a_missing_library_is_named() {
    // SAFETY: there is no such library.
    let message = |name| unsafe { load(name) }.unwrap_err().to_string();
    assert!(message("/absent/libascend_hal.so").contains("/absent/libascend_hal.so: cannot open"));
    assert!(message("libwharfage-absent.so").contains("LD_LIBRARY_PATH"));
}

#[test]
fn another_library_of_that_name_is_refused() {
    alone(|| assert_matches!(load_c("void other(void) {}"), Err(LoadError::UnknownAbi { .. })));
}

#[test]
fn a_missing_function_fails_only_the_calls_that_need_it() {
    alone(|| {
        let api = load_c(
            "int drvGetDevNum(unsigned *count) { *count = 1; return 0; }
             int drvGetDevIDs(unsigned *ids, unsigned len) { ids[0] = 5; return 0; }",
        );
        assert!(api.unwrap().halQueueCreate.is_none());
        assert_eq!(Device::adopt(5).unwrap().id(), 5);
        assert_matches!(Device::open(5), Err(Error::MissingFunction("halDeviceOpen")));
        let message = ascend::list().unwrap_err().to_string();
        assert_eq!(message, "unsupported: this driver has no halGetChipInfo");
    });
}

#[test]
fn the_stand_in_fills_the_table_and_the_table_has_all_that_is_declared() {
    on_stand_in(|machine| {
        let table = format!("{:?}", machine.api());
        let declared = include_str!("../../src/sys/ascend/generated/ascend_functions.rs");
        assert_eq!(table.matches("Some(").count(), declared.matches("pub fn ").count(), "{table}");
    });
}
