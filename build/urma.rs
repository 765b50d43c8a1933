//! The URMA bindings.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use bindgen::{Builder, CodegenConfig};

/// Writes the bindings that the crate includes into `OUT_DIR`, and those of `include/`, which
/// tests/abi holds against the committed ones, into `OUT_DIR/own`.
pub fn build() -> Result<(), Box<dyn Error>> {
    let vendor = vendor_folder()?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    write_parts(vendor.as_deref(), &out)?;
    write_parts(None, &out.join("own"))?;
    if vendor.is_some() {
        println!("cargo::rustc-cfg=vendor_urma");
        // The same marker that the loader asks of the library.
        if !fs::read_to_string(out.join("urma_functions.rs"))?.contains("fn urma_get_rjetty(") {
            println!("cargo::rustc-cfg=old_urma_headers");
            println!("cargo::warning=URMA_INCLUDE_DIR holds headers older than UMDK 26.06");
        }
    }
    Ok(())
}

fn vendor_folder() -> Result<Option<PathBuf>, String> {
    println!("cargo::rerun-if-env-changed=URMA_INCLUDE_DIR");
    match env::var_os("URMA_INCLUDE_DIR").map(PathBuf::from) {
        Some(folder) if !folder.join("urma_api.h").is_file() => {
            Err(format!("URMA_INCLUDE_DIR is {}, which holds no urma_api.h", folder.display()))
        }
        folder => Ok(folder),
    }
}

fn write_parts(vendor: Option<&Path>, out: &Path) -> Result<(), Box<dyn Error>> {
    fs::create_dir_all(out)?;
    let parts = [
        ("urma_types.rs", CodegenConfig::TYPES | CodegenConfig::VARS),
        ("urma_functions.rs", CodegenConfig::FUNCTIONS),
    ];
    for (file, part) in parts {
        let bindings = builder(vendor).with_codegen_config(part).generate()?;
        fs::write(out.join(file), bindings.to_string())?;
    }
    Ok(())
}

fn builder(vendor: Option<&Path>) -> Builder {
    match vendor {
        Some(folder) => crate::bindings::builder("WHARFAGE_VENDOR_URMA")
            .clang_arg(format!("-I{}", folder.display())),
        None => crate::bindings::builder("WHARFAGE_URMA"),
    }
    .allowlist_item("urma_.*|URMA_.*")
}
