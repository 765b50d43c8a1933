//! Runs bindgen over `wrapper.h`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use bindgen::{Builder, CodegenConfig, EnumVariation, MacroTypeVariation};

/// Writes `urma_types.rs` and `urma_functions.rs` into `OUT_DIR`.
pub fn write_bindings() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=URMA_INCLUDE_DIR");
    let vendor = env::var_os("URMA_INCLUDE_DIR").map(PathBuf::from);
    if let Some(folder) = &vendor {
        if !folder.join("urma_api.h").is_file() {
            let folder = folder.display();
            return Err(format!("URMA_INCLUDE_DIR is {folder}, which holds no urma_api.h").into());
        }
        println!("cargo::rustc-cfg=vendor_urma");
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let parts = [
        ("urma_types.rs", CodegenConfig::TYPES | CodegenConfig::VARS),
        ("urma_functions.rs", CodegenConfig::FUNCTIONS),
    ];
    for (file, part) in parts {
        let bindings = builder(vendor.as_deref())
            .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
            .with_codegen_config(part)
            .generate()?;
        fs::write(out.join(file), bindings.to_string())?;
    }
    Ok(())
}

/// The options that make the output the same on x86_64 and aarch64.
pub fn builder(vendor: Option<&Path>) -> Builder {
    let builder = bindgen::builder()
        .header(concat!(env!("CARGO_MANIFEST_DIR"), "/wrapper.h"))
        .allowlist_item("urma_.*|URMA_.*")
        // Their sizes differ between architectures; the libc crate knows both.
        .blocklist_type("_*pthread_.*|__atomic_wide_counter.*")
        .default_enum_style(EnumVariation::NewType { is_bitfield: false, is_global: false })
        .default_macro_constant_type(MacroTypeVariation::Unsigned)
        .derive_default(true)
        .generate_comments(false)
        .layout_tests(false)
        .use_core();
    match vendor {
        Some(folder) => {
            builder.clang_args(["-DWHARFAGE_VENDOR_URMA", &format!("-I{}", folder.display())])
        }
        None => builder,
    }
}
