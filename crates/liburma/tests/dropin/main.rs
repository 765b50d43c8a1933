//! Installs the drop-in, and uses it as programs do. Most cases are C functions in this folder,
//! each run in a process of its own.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use wharfage::urma::Device;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

/// Each export, and what it gives when every argument is zero: a number, NULL and an errno, `void`,
/// or `other` if that is no mistake.
const EXPORTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/dropin/exports.txt");

fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let text = String::from_utf8_lossy_owned([stdout, stderr].concat());
    assert!(status.success(), "{command:?}: {status}\n{text}");
    text
}

fn install(folder: &Path) -> Command {
    let mut command = Command::new(format!("{CRATE}/install"));
    command.arg("--debug").arg(folder);
    command
}

/// The library, and beside it the program `cases`.
static INSTALLED: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("dropin");
    succeed(&mut install(&folder));
    succeed(
        Command::new("cc")
            .current_dir(format!("{CRATE}/tests/dropin"))
            .args(["-g", "-Wall", "-Werror", "-D_GNU_SOURCE", "-pthread", "-rdynamic"])
            .args(["-I../../../../include", "support.c", "control.c", "logging.c", "transfers.c"])
            .args(["-lurma", "-ldl", "-L"])
            .args([&folder, Path::new("-o"), &folder.join("cases")]),
    );
    folder
});

fn with_drop_in(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    // glibc then overwrites what is freed, so that a use of it shows.
    command.env_clear().env("LD_LIBRARY_PATH", &*INSTALLED).env("MALLOC_PERTURB_", "165");
    command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    command
}

fn case(name: &str) -> Command {
    let mut command = with_drop_in(INSTALLED.join("cases"));
    command.arg(name);
    command
}

macro_rules! cases {
    ($environment:expr; $($name:ident)*) => {$(
        #[test]
        fn $name() {
            let environment: &[(&str, &str)] = &$environment;
            crate::succeed(crate::case(stringify!($name)).envs(environment.iter().copied()));
        }
    )*};
}

cases! {
    [];
    the_device_is_there_between_init_and_uninit
    stale_handles_are_refused
    bad_values_are_refused
    the_rest_is_not_supported
    the_context_has_a_full_table
    queries_report_the_present_state
    a_batch_delete_names_the_first_that_is_left
    descriptions_are_the_c_allocators
    eids_are_ip_addresses
    a_wrong_network_is_explained
    the_log_has_levels_tags_and_two_kinds_of_callback
}

macro_rules! transfers {
    ($environment:expr) => {
        cases! {
            $environment;
            the_short_posts_move_bytes
            rearming_reports_a_completion_that_was_left
            a_jetty_without_its_uasid_reaches_segments
            unimporting_a_bound_target_unbinds
            a_receive_into_an_unregistered_segment_fails
            requests_outlive_their_imports
            threads_share_a_context_a_jetty_and_a_jfc
        }
    };
}

mod shared_memory {
    transfers!([]);
}

mod tcp {
    transfers!([
        ("WHARFAGE_LISTEN", "127.0.0.1"),
        ("WHARFAGE_KEY", "a key for this test alone"),
        ("WHARFAGE_TRANSPORT", "tcp"),
    ]);
}

#[test]
fn every_function_survives_nulls() {
    succeed(case("every_function_survives_nulls").stdin(File::open(EXPORTS).unwrap()));
}

#[test]
fn it_exports_urma_and_nothing_else() {
    let library = INSTALLED.join("liburma.so");
    let symbols = succeed(Command::new("nm").args(["-D", "--defined-only"]).arg(&library));
    let listed = fs::read_to_string(EXPORTS).unwrap();
    let exported: BTreeSet<_> =
        symbols.lines().filter_map(|it| it.split(' ').next_back()).collect();
    assert_eq!(exported, listed.lines().filter_map(|it| it.split(' ').next()).collect());
    assert!(succeed(Command::new("readelf").arg("-d").arg(library)).contains("[liburma.so.0]"));
}

#[test]
fn without_a_callback_the_log_is_standard_error() {
    assert_eq!(succeed(&mut case("open_a_context")), "");
    let output = case("open_a_context").env("WHARFAGE_LISTEN", "0.0.0.0").output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && said.contains("cannot listen on \"0.0.0.0\""), "{said}");
}

#[test]
fn installing_replaces_only_itself() {
    let root = tempfile::tempdir().unwrap();
    let folder = Path::new("a new/folder");
    for _ in 0..2 {
        succeed(install(folder).current_dir(&root));
    }
    let link = root.path().join(folder).join("liburma.so.0");
    assert_eq!(fs::read_link(&link).unwrap(), Path::new("liburma.so"));
    assert!(fs::read(link).unwrap().starts_with(b"\x7fELF"));

    let theirs = root.path().join("liburma.so.0");
    fs::write(&theirs, "UMDK's").unwrap();
    assert!(!install(root.path()).output().unwrap().status.success());
    assert_eq!(fs::read_to_string(theirs).unwrap(), "UMDK's");
}

#[test]
fn wharfage_loads_it_and_lists_the_device_once() {
    const NAME: &str = "wharfage_loads_it_and_lists_the_device_once";
    // The loader reads its path when a process starts.
    if std::env::var_os(NAME).is_none() {
        let mut again = with_drop_in(std::env::current_exe().unwrap());
        return assert!(succeed(again.arg(NAME).env(NAME, "1")).contains("1 passed"));
    }
    let names = |list: Vec<Device>| list.iter().map(|it| it.name().to_owned()).collect::<Vec<_>>();
    assert_eq!(names(Device::list().unwrap()), ["soft0"]);
    // SAFETY: the library of that name is the drop-in.
    let loaded = unsafe {
        let api = wharfage::sys::urma::load(wharfage::sys::urma::LIBRARY).unwrap();
        Device::list_from(Box::leak(Box::new(api))).unwrap()
    };
    loaded[0].open().unwrap();
    assert_eq!(names(loaded), ["soft0"]);
}
