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

fn assert_agrees(ours: &Path, upstream: &Path) {
    let ours = Header::ours(ours);
    let differences = ours.differences(upstream);
    assert!(differences.is_empty(), "differences from upstream:\n{}", differences.join("\n"));
    println!("{} facts agree with {}", ours.fact_count(), upstream.display());
}

#[test]
#[cfg_attr(not(vendor_urma), ignore = "URMA_INCLUDE_DIR does not name UMDK's headers")]
fn urma_agrees_with_upstream() {
    let folder = std::env::var_os("URMA_INCLUDE_DIR").expect("URMA_INCLUDE_DIR is not set");
    assert_agrees(&repository("include/urma.h"), &Path::new(&folder).join("urma_api.h"));
}
