//! Generates the bindings that are not taken from `src/sys`.

#[cfg(all(feature = "ascend", feature = "bindgen"))]
#[path = "build/ascend.rs"]
mod ascend;
#[cfg(any(feature = "bindgen", feature = "doca"))]
#[path = "build/bindings.rs"]
mod bindings;
#[cfg(feature = "doca")]
#[path = "build/doca.rs"]
mod doca;
#[cfg(feature = "bindgen")]
#[path = "build/urma.rs"]
mod urma;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(fuzzing, vendor_urma, vendor_ascend)");
    println!("cargo::rustc-check-cfg=cfg(urma_24_12, urma_25_12, urma_25_12_b081)");
    #[cfg(feature = "bindgen")]
    urma::build()?;
    #[cfg(all(feature = "ascend", feature = "bindgen"))]
    ascend::build()?;
    #[cfg(feature = "doca")]
    doca::build()?;
    Ok(())
}
