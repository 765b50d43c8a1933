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
    write_parts(&own(), &out.join("own"))?;
    let Some(folder) = vendor else { return write_parts(&own(), &out) };
    println!("cargo::rustc-cfg=vendor_urma");
    let older = older_layout(&fs::read_to_string(folder.join("urma_api.h"))?);
    older.inspect(|layout| println!("cargo::rustc-cfg={layout}"));
    let part = match older {
        Some("urma_24_12") => "WHARFAGE_VENDOR_URMA_24_12",
        _ => "WHARFAGE_VENDOR_URMA",
    };
    write_parts(&crate::bindings::builder(part).clang_arg(format!("-I{}", folder.display())), &out)
}

/// Goes by the same functions that the loader looks for in the library.
fn older_layout(header: &str) -> Option<&'static str> {
    let first_lacking = [
        ("urma_import_jetty_ex(", "urma_24_12"),
        ("urma_alloc_jfc(", "urma_25_12"),
        ("urma_get_rjetty(", "urma_25_12_b081"),
    ];
    first_lacking.into_iter().find(|(function, _)| !header.contains(function)).map(|found| found.1)
}

fn own() -> Builder {
    crate::bindings::builder("WHARFAGE_URMA")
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

fn write_parts(builder: &Builder, out: &Path) -> Result<(), Box<dyn Error>> {
    fs::create_dir_all(out)?;
    let parts = [
        ("urma_types.rs", CodegenConfig::TYPES | CodegenConfig::VARS),
        ("urma_functions.rs", CodegenConfig::FUNCTIONS),
    ];
    for (file, part) in parts {
        let builder = builder.clone().allowlist_item("urma_.*|URMA_.*");
        let bindings = builder.with_codegen_config(part).generate()?;
        fs::write(out.join(file), bindings.to_string())?;
    }
    Ok(())
}
