//! Finds the DOCA SDK, generates its bindings and compiles the shim.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

#[path = "doca_sdk.rs"]
mod sdk;

use sdk::Sdk;

const SHIM: &str = "src/sys/doca/shim.c";
/// Without it, the Ethernet, GPU and entry calls are marked deprecated.
const EXPERIMENTAL: &str = "DOCA_ALLOW_EXPERIMENTAL_API";

pub fn build() -> Result<(), Box<dyn Error>> {
    // Returning it would print the message as a quoted string.
    let sdk = find().unwrap_or_else(|problem| {
        eprintln!("error: {problem}");
        std::process::exit(1)
    });
    crate::bindings::builder("WHARFAGE_DOCA")
        .clang_arg(format!("-D{EXPERIMENTAL}"))
        .clang_args(sdk.include.iter().map(|folder| format!("-I{}", folder.display())))
        .allowlist_item("(wharfage_)?doca_.*|DOCA_.*")
        .generate()
        .map_err(|error| format!("reading DOCA's headers, which need libibverbs-dev: {error}"))?
        .write_to_file(Path::new(&env::var("OUT_DIR")?).join("doca.rs"))?;
    let include = env::join_paths(&sdk.include)?;
    println!("cargo::rustc-env=WHARFAGE_DOCA_INCLUDE={}", include.display());
    if !is_docs_only() {
        println!("cargo::rerun-if-changed={SHIM}");
        let mut shim = cc::Build::new();
        shim.file(SHIM).includes(&sdk.include).define(EXPERIMENTAL, None);
        shim.try_compile("wharfage_doca")?;
        link(&sdk);
    }
    Ok(())
}

fn is_docs_only() -> bool {
    println!("cargo::rerun-if-env-changed=DOCS_RS");
    env::var_os("DOCS_RS").is_some()
}

/// The SDK to build against. The docs make do with our own declarations.
pub fn find() -> Result<Sdk, String> {
    println!("cargo::rerun-if-env-changed=DOCA_DIR");
    if is_docs_only() {
        let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("include/doca");
        return Ok(Sdk { include: vec![own], lib: Vec::new() });
    }
    let arch = env::var("CARGO_CFG_TARGET_ARCH").map_err(|error| error.to_string())?;
    let named = env::var_os("DOCA_DIR").filter(|root| !root.is_empty()).map(PathBuf::from);
    Sdk::find(named.as_deref(), Path::new("/opt/mellanox/doca"), &arch, by_pkg_config)
}

fn by_pkg_config() -> Option<Sdk> {
    let mut sdk = Sdk::default();
    for library in sdk::LIBRARIES {
        let mut config = pkg_config::Config::new();
        let found = config.cargo_metadata(false).probe(&library.replace('_', "-")).ok()?;
        sdk.include.extend(found.include_paths);
        sdk.lib.extend(found.link_paths);
    }
    sdk.include.dedup();
    sdk.lib.dedup();
    Some(sdk)
}

fn link(sdk: &Sdk) {
    for folder in sdk.lib.iter().filter_map(|folder| fs::canonicalize(folder).ok()) {
        println!("cargo::rustc-link-search=native={}", folder.display());
        // Reaches this package's tests, examples and benchmarks, not programs that depend on it.
        println!("cargo::rustc-link-arg=-Wl,-rpath,{}", folder.display());
    }
    for library in sdk::LIBRARIES {
        println!("cargo::rustc-link-lib=dylib={library}");
    }
}
