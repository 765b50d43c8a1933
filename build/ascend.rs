//! The Ascend HAL bindings.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use bindgen::{Builder, CodegenConfig};

use crate::bindings;

/// Writes the bindings that the crate includes into `OUT_DIR`, and those of `include/`, which
/// tests/abi holds against the committed ones, into `OUT_DIR/own`.
pub fn build() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=ASCEND_INCLUDE_DIR");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let own = bindings::builder("WHARFAGE_ASCEND").allowlist_file(r".*/include/ascend\.h");
    let declared = write_parts(&own, &out.join("own"))?;
    let included = match env::var_os("ASCEND_INCLUDE_DIR").map(PathBuf::from) {
        Some(folder) if folder.join("ascend_hal.h").is_file() => {
            println!("cargo::rustc-cfg=vendor_ascend");
            // Taken whole, these headers give names that clash in Rust.
            bindings::builder("WHARFAGE_VENDOR_ASCEND")
                .clang_arg(format!("-I{}", folder.display()))
                .allowlist_item(item_names(&declared).join("|"))
        }
        Some(folder) => {
            let folder = folder.display();
            Err(format!("ASCEND_INCLUDE_DIR is {folder}, which holds no ascend_hal.h"))?
        }
        None => own,
    };
    write_parts(&included, &out).map(drop)
}

/// Returns what it wrote.
fn write_parts(builder: &Builder, out: &Path) -> Result<[String; 2], Box<dyn Error>> {
    let write = |file, part| -> Result<String, Box<dyn Error>> {
        let source = builder.clone().with_codegen_config(part).generate()?.to_string();
        fs::write(out.join(file), &source)?;
        Ok(source)
    };
    fs::create_dir_all(out)?;
    let types = write("ascend_types.rs", CodegenConfig::TYPES | CodegenConfig::VARS)?;
    Ok([types, write("ascend_functions.rs", CodegenConfig::FUNCTIONS)?])
}

/// The types, constants and C functions that bindgen's output declares.
fn item_names([types, functions]: &[String; 2]) -> Vec<&str> {
    let lines = types.lines().filter(|line| !line.starts_with(' ')).chain(functions.lines());
    let names = lines.filter_map(|line| {
        let words: Vec<_> = line.trim().split([' ', ':', ';', '(', '<']).collect();
        match words[..] {
            ["pub", "struct" | "type" | "const" | "fn", name, ..] => Some(name),
            ["pub", "use", .., "as", name, ""] => Some(name),
            _ => None,
        }
    });
    names.collect()
}
