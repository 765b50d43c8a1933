//! `sys::urma::load`, against stand-in libraries that the C compiler makes.

use std::collections::BTreeSet;
use std::process::Command;
use std::ptr::null_mut;
use std::{env, fs};

use wharfage::sys::urma::{Api, Layout, LoadError, load};

/// Each layout, oldest first, with the functions that came with it and that we call or look for.
const RELEASES: [(Layout, &[&str]); 4] = [
    (Layout::V24_12, &[]),
    (
        Layout::V25_12,
        &["urma_import_jetty_ex", "urma_import_jfr_ex", "urma_bind_jetty_ex", "urma_get_tp_list"],
    ),
    (Layout::V25_12B081, &["urma_alloc_jfc"]),
    (Layout::V26_06, &["urma_get_rjetty"]),
];

/// Every function that we declare.
fn functions() -> Vec<&'static str> {
    let declarations = include_str!("../src/sys/urma/generated/urma_functions.rs");
    declarations.split("pub fn ").skip(1).map(|rest| rest.split('(').next().unwrap()).collect()
}

fn symbols(layout: Layout) -> BTreeSet<&'static str> {
    let at = RELEASES.iter().position(|release| release.0 == layout).unwrap();
    let added = |releases: &'static [(Layout, &[&str])]| {
        releases.iter().flat_map(|it| it.1.iter().copied())
    };
    let later: Vec<_> = added(&RELEASES[at + 1..]).collect();
    functions().into_iter().chain(added(&RELEASES)).filter(|name| !later.contains(name)).collect()
}

/// Loads a library of one release, less one symbol. Only its `urma_poll_jfc` is fit to call.
fn load_stand_in(layout: Layout, without: Option<&str>) -> Result<Api, LoadError> {
    let source: String = symbols(layout)
        .into_iter()
        .filter(|&name| Some(name) != without)
        .map(|name| match name {
            "urma_poll_jfc" => {
                format!("int {name}(void *q, int n, void *cr) {{ return n + 1; }}\n")
            }
            _ => format!("void {name}(void) {{}}\n"),
        })
        .collect();
    // Not the system's temporary folder, which may be mounted noexec.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(folder.path().join("urma.c"), source).unwrap();
    let status = Command::new(env::var_os("CC").unwrap_or("cc".into()))
        .args(["-shared", "-fPIC", "-o", "liburma.so.0", "urma.c"])
        .current_dir(&folder)
        .status()
        .expect("a C compiler is needed");
    assert!(status.success());
    // SAFETY: the library has no initialisers, and the one function called has URMA's signature.
    unsafe { load(folder.path().join("liburma.so.0").to_str().unwrap()) }
}

#[test]
fn a_missing_library_is_named_with_where_it_was_looked_for() {
    // SAFETY: there is no such library.
    let error = unsafe { load("libwharfage-absent.so.0") }.unwrap_err();
    let message = error.to_string();
    assert!(message.starts_with("cannot load libwharfage-absent.so.0"), "{message}");
    assert!(message.contains("LD_LIBRARY_PATH"), "{message}");
    let LoadError::Missing { reason, .. } = error else { panic!("{error:?}") };
    assert!(reason.contains("libwharfage-absent.so.0"), "not the loader's words: {reason}");
}

#[test]
fn another_layout_is_refused_with_the_rebuild_that_suits_it() {
    for (layout, _) in RELEASES.into_iter().filter(|release| release.0 != Layout::BUILT) {
        let error = load_stand_in(layout, None).unwrap_err();
        assert!(
            matches!(error, LoadError::OtherLayout { found, .. } if found == layout),
            "{error}"
        );
        let rebuild = match layout {
            Layout::V24_12 => "URMA_INCLUDE_DIR=/usr/include/umdk`",
            Layout::V26_06 => "URMA_INCLUDE_DIR unset",
            _ => "URMA_INCLUDE_DIR=/usr/include/ub/umdk/urma`",
        };
        assert!(error.to_string().contains(rebuild), "{error}");
    }
}

#[test]
fn each_missing_function_is_named() {
    assert_eq!(functions().len(), size_of::<Api>() / size_of::<fn()>());
    for missing in symbols(Layout::V24_12) {
        let error = load_stand_in(Layout::BUILT, Some(missing)).unwrap_err();
        assert!(matches!(error, LoadError::UnknownAbi { symbol, .. } if symbol == missing));
        assert!(error.to_string().contains(&format!("liburma.so.0 lacks {missing},")), "{error}");
    }
}

#[test]
fn a_library_of_this_builds_layout_fills_the_table_and_stays_loaded() {
    let api = load_stand_in(Layout::BUILT, None).unwrap();
    // SAFETY: the stand-in ignores the pointers.
    assert_eq!(unsafe { (api.urma_poll_jfc)(null_mut(), 41, null_mut()) }, 42);
    if Layout::BUILT == Layout::V24_12 {
        // SAFETY: so does what replaces a function that the release lacks.
        let status = unsafe { (api.urma_bind_jetty_ex)(null_mut(), null_mut(), null_mut()) };
        assert_eq!(status, libc::EOPNOTSUPP);
    }
}
