//! Holds our C declarations against the vendor's, and the committed bindings against ours.

mod committed;
mod facts;
mod header;
mod mutations;

use std::path::Path;

use header::Header;

fn repository(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Holds one of our headers against `theirs`, in the folder that `variable` names.
fn assert_agrees(ours: &str, variable: &str, theirs: &str) {
    let folder = std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set"));
    let upstream = Path::new(&folder).join(theirs);
    let ours = Header::ours(&repository(ours));
    let differences = ours.differences(&upstream);
    assert!(differences.is_empty(), "differences from upstream:\n{}", differences.join("\n"));
    println!("{} facts agree with {}", ours.fact_count(), upstream.display());
}

#[test]
#[cfg_attr(not(vendor_urma), ignore = "URMA_INCLUDE_DIR does not name UMDK's headers")]
fn urma_agrees_with_upstream() {
    assert_agrees("include/urma.h", "URMA_INCLUDE_DIR", "urma_api.h");
}

#[test]
#[cfg_attr(not(vendor_ascend), ignore = "needs the feature `ascend`, and ASCEND_INCLUDE_DIR")]
fn ascend_agrees_with_upstream() {
    assert_agrees("include/ascend.h", "ASCEND_INCLUDE_DIR", "ascend_hal.h");
}
