//! The committed bindings are what bindgen makes of `include/` today.

use std::path::Path;
use std::{env, fs};

use proc_macro2::{TokenStream, TokenTree};

use crate::repository;

const REGENERATE: &str = "WHARFAGE_REGENERATE";

/// The tokens of Rust source, less the trailing commas that come and go with line breaks.
fn tokens(source: &str) -> Vec<String> {
    fn flatten(stream: TokenStream, out: &mut Vec<String>) {
        for tree in stream {
            if let TokenTree::Group(group) = tree {
                out.push(format!("<{:?}>", group.delimiter()));
                flatten(group.stream(), out);
                out.pop_if(|last| last == ",");
                out.push("</>".into());
            } else {
                let token = tree.to_string();
                out.pop_if(|last| last == "," && token == ">");
                out.push(token);
            }
        }
    }
    let mut out = Vec::new();
    flatten(source.parse().unwrap(), &mut out);
    out
}

/// The surroundings of the first token that differs.
fn first_difference(committed: &str, fresh: &str) -> Option<String> {
    let (committed, fresh) = (tokens(committed), tokens(fresh));
    let at = (0..committed.len().max(fresh.len())).find(|&i| committed.get(i) != fresh.get(i))?;
    let near = |all: &[String]| all[at.saturating_sub(12)..all.len().min(at + 6)].join(" ");
    Some(format!("committed: {}\n    fresh: {}", near(&committed), near(&fresh)))
}

fn assert_fresh(interface: &str) {
    for file in &["types", "functions"].map(|part| format!("{interface}_{part}.rs")) {
        let fresh = fs::read_to_string(Path::new(env!("OUT_DIR")).join("own").join(file)).unwrap();
        let path = repository(&format!("src/sys/{interface}/generated/{file}"));
        if env::var_os(REGENERATE).is_some() {
            fs::write(&path, &fresh).unwrap();
        }
        if let Some(difference) = first_difference(&fs::read_to_string(path).unwrap(), &fresh) {
            panic!(
                "{file} is stale\n{difference}\n\
                 run: {REGENERATE}=1 cargo test --features bindgen,ascend --test abi fresh"
            );
        }
    }
}

#[test]
fn urma_bindings_are_fresh() {
    assert_fresh("urma");
}

#[test]
#[cfg_attr(not(feature = "ascend"), ignore = "the feature `ascend` is off")]
fn ascend_bindings_are_fresh() {
    assert_fresh("ascend");
}

#[test]
fn tokens_count_and_layout_does_not() {
    let source = "fn f(a: Option<u32>) {}";
    assert_eq!(first_difference(source, "/* c */ fn f(\n  a: Option<\nu32,\n>,\n) {\n}"), None);
    assert!(first_difference(source, "fn f(a: Option<u64>) {}").unwrap().contains("u64"));
    assert!(first_difference(source, "fn f(a: Option<u32>) {} fn g() {}").is_some());
}
