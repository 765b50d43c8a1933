//! Building the programs and libraries that a test runs.

#![allow(dead_code, reason = "each user needs a part")]

use std::path::{Path, PathBuf};
use std::process::Command;

/// Runs `cargo build`, and returns its messages.
pub fn build(
    target_folder: &Path,
    arguments: &[&str],
    adjust: impl FnOnce(&mut Command),
) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--offline", "--message-format=json"]).args(arguments);
    adjust(cargo.arg("--target-dir").arg(target_folder).current_dir(env!("CARGO_MANIFEST_DIR")));
    let built = cargo.output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    String::from_utf8(built.stdout).unwrap()
}

/// Builds `targets` as `cargo test --workspace` built this test, so that the library is reused.
pub fn build_like_this_test(targets: &[&str]) -> String {
    let options = [
        ("--workspace", true),
        ("--release", !cfg!(debug_assertions)),
        ("--features=ascend", cfg!(feature = "ascend")),
        ("--features=bindgen", cfg!(feature = "bindgen")),
        ("--features=cuda", cfg!(feature = "cuda")),
        ("--features=doca", cfg!(feature = "doca")),
        ("--features=serde", cfg!(feature = "serde")),
        ("--features=tokio", cfg!(feature = "tokio")),
    ];
    let chosen = options.into_iter().filter_map(|(option, is_on)| is_on.then_some(option));
    build(Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap(), targets, |it| {
        _ = it.args(chosen)
    })
}

/// The last program that a build's messages name. Where Cargo puts it is Cargo's business.
pub fn executable(messages: &str) -> PathBuf {
    let path = messages.lines().rev().find_map(|line| {
        Some(serde_json::from_str::<serde_json::Value>(line).ok()?["executable"].as_str()?.into())
    });
    path.expect("Cargo built no program")
}

/// Builds an example [like this test](build_like_this_test).
pub fn example(name: &str) -> PathBuf {
    executable(&build_like_this_test(&["--example", name]))
}
