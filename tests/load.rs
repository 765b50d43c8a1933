//! `sys::urma::load`, against stand-in libraries that the C compiler makes.

use std::process::Command;
use std::{env, fs};

use wharfage::sys::urma::{Api, LoadError, load};

const MARKER: &str = "urma_get_rjetty";

/// Every function that we declare.
fn functions() -> Vec<&'static str> {
    let declarations = include_str!("../src/sys/urma/generated/urma_functions.rs");
    declarations.split("pub fn ").skip(1).map(|rest| rest.split('(').next().unwrap()).collect()
}

/// Loads a library of today's ABI, less one symbol. Only its `urma_poll_jfc` is fit to call.
fn load_stand_in(without: Option<&str>) -> Result<Api, LoadError> {
    let source: String = functions()
        .into_iter()
        .chain([MARKER])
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

#[cfg(old_urma_headers)]
#[test]
fn a_build_on_old_headers_loads_nothing() {
    assert!(matches!(load_stand_in(None), Err(LoadError::OldHeaders)));
}

#[cfg(not(old_urma_headers))]
mod on_known_headers {
    use std::ptr::null_mut;

    use super::*;

    #[track_caller]
    fn assert_refused_without(missing: &str) {
        let error = load_stand_in(Some(missing)).unwrap_err();
        assert!(matches!(error, LoadError::UnknownAbi { symbol, .. } if symbol == missing));
        let message = error.to_string();
        assert!(message.contains(&format!("liburma.so.0 lacks {missing},")), "{message}");
        assert!(message.contains("install UMDK 26.06 or later"), "{message}");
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
    fn an_old_abi_is_refused_though_it_has_every_function() {
        assert_refused_without(MARKER);
    }

    #[test]
    fn each_missing_function_is_named() {
        let functions = functions();
        assert_eq!(functions.len(), size_of::<Api>() / size_of::<fn()>());
        functions.into_iter().for_each(assert_refused_without);
    }

    #[test]
    fn a_whole_library_fills_the_table_and_stays_loaded() {
        let api = load_stand_in(None).unwrap();
        // SAFETY: the stand-in ignores the pointers.
        assert_eq!(unsafe { (api.urma_poll_jfc)(null_mut(), 41, null_mut()) }, 42);
    }
}
