//! With the feature `bindgen`, generates the bindings that are otherwise taken from `src/sys`.

#[cfg(feature = "bindgen")]
#[path = "build/generate.rs"]
mod generate;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(vendor_urma, old_urma_headers)");
    #[cfg(feature = "bindgen")]
    generate::write_bindings()?;
    Ok(())
}
