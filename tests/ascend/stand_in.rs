//! Building, loading and steering the stand-in of crates/hal-stand-in.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Once};

use libloading::Library;
use wharfage::ascend::{Device, Group, LocalQueue, QueueOptions};
use wharfage::sys::ascend::{self as sys, Api};

use crate::cargo::build;
use crate::support::alone;

/// Whether this is the test harness, and not a process that a test started.
pub fn is_harness() -> bool {
    std::env::var_os("WHARFAGE_TEST_ROLE").is_none()
}

/// The stand-in's file.
pub fn library() -> PathBuf {
    static BUILT: Once = Once::new();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("hal-stand-in");
    if is_harness() {
        // A sanitizer's flags are not for it: it has a heap of its own.
        let plainly = |cargo: &mut Command| _ = cargo.env_remove("RUSTFLAGS");
        BUILT.call_once(|| _ = build(&folder, &["--package", "wharfage-hal-stand-in"], plainly));
    }
    folder.join("debug").join(sys::LIBRARY)
}

/// Once it is loaded, wharfage takes it for the system's HAL, even where there is a real one.
// SAFETY: it is our stand-in.
static LOADED: LazyLock<(Api, Library)> =
    LazyLock::new(|| unsafe { (sys::load(library()).unwrap(), Library::new(library()).unwrap()) });

/// The simulated machine, which the processes that a test starts share with it.
#[derive(Clone, Copy)]
pub struct Machine(());

/// Runs `test` in a process of its own, on a fresh machine. It must leave nothing behind.
#[track_caller]
pub fn on_stand_in(test: impl FnOnce(Machine)) {
    library();
    alone(|| {
        let machine = Machine(());
        // The first call makes the machine.
        machine.report();
        test(machine);
        machine.assert_clean();
    });
}

/// When samples become readable.
pub enum Stage {
    Now,
    AfterFlush,
    DuringStop,
}

#[derive(Debug, Default)]
pub struct Report {
    /// The kind of each object that has not been released.
    pub live: Vec<String>,
    pub misuses: Vec<String>,
    pub counts: BTreeMap<String, u64>,
}

fn control<F: Copy>(name: &str) -> F {
    // SAFETY: each caller gives the signature that the stand-in has.
    *unsafe { LOADED.1.get(name) }.unwrap()
}

impl Machine {
    /// The HAL's functions, for playing CANN.
    pub fn api(self) -> Api {
        LOADED.0
    }

    pub fn reset(self) {
        control::<extern "C" fn()>("stand_in_reset")();
    }

    pub fn set(self, name: &str, value: i64) {
        let name = CString::new(name).unwrap();
        control::<extern "C" fn(*const c_char, i64)>("stand_in_set")(name.as_ptr(), value);
    }

    /// Makes one call return `code`, after `skip` calls of that function have passed.
    pub fn fail(self, call: &str, skip: u64, code: i32) {
        let call = CString::new(call).unwrap();
        control::<extern "C" fn(*const c_char, u64, i32)>("stand_in_fail")(
            call.as_ptr(),
            skip,
            code,
        );
    }

    /// Gives a channel of NPU 0 something to report.
    pub fn sample(self, channel: u32, stage: Stage, bytes: &[u8]) {
        let sample = control::<extern "C" fn(u32, u32, usize, *const u8, usize)>("stand_in_sample");
        sample(0, channel, stage as usize, bytes.as_ptr(), bytes.len());
    }

    pub fn report(self) -> Report {
        let mut text = vec![0; 1 << 16];
        let write = control::<extern "C" fn(*mut u8, usize) -> usize>("stand_in_report");
        let len = write(text.as_mut_ptr(), text.len());
        let mut report = Report::default();
        for line in str::from_utf8(&text[..len]).unwrap().lines() {
            match line.split_once(' ').unwrap() {
                ("live", kind) => report.live.push(kind.into()),
                ("misuse", what) => report.misuses.push(what.into()),
                (_, count) => {
                    let (name, count) = count.split_once(' ').unwrap();
                    report.counts.insert(name.into(), count.parse().unwrap());
                }
            }
        }
        report
    }

    pub fn count(self, what: &str) -> u64 {
        self.report().counts.get(what).copied().unwrap_or(0)
    }

    pub fn live(self, kind: &str) -> usize {
        self.report().live.iter().filter(|it| *it == kind).count()
    }

    #[track_caller]
    pub fn assert_clean(self) {
        let Report { live, misuses, .. } = self.report();
        assert!(live.is_empty() && misuses.is_empty(), "left {live:?}; misuses: {misuses:?}");
    }

    /// For a test that provokes a misuse: checks that it was the only one, and starts afresh.
    #[track_caller]
    pub fn assert_misuse(self, expected: &str) {
        let misuses = self.report().misuses;
        assert!(matches!(&misuses[..], [only] if only.contains(expected)), "{misuses:?}");
        self.reset();
    }
}

pub fn device() -> Device {
    Device::open(0).unwrap()
}

pub fn group() -> Group {
    Group::open().unwrap()
}

pub fn holding(items: usize) -> QueueOptions {
    QueueOptions::new("test").capacity(items)
}

pub fn local_queue(items: usize) -> LocalQueue {
    LocalQueue::create(&device(), &group(), &holding(items)).unwrap()
}

/// Calls the HAL directly, and gives the result as an `i32`.
#[macro_export]
macro_rules! raw {
    ($machine:expr, $name:ident($($argument:expr),*)) => {{
        let function = $machine.api().$name.unwrap();
        #[allow(clippy::useless_transmute, clippy::missing_transmute_annotations)]
        #[allow(clippy::macro_metavars_in_unsafe)]
        // SAFETY: the tests pass live values, and the stand-in checks its handles.
        unsafe { std::mem::transmute::<_, i32>(function($($argument),*)) }
    }};
}
