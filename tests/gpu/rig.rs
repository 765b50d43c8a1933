//! The GPU, one test at a time and each with a deadline; and the stand-in's controls if it is that.

use std::ffi::{CStr, c_char};
use std::process::{self, Command};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use wharfage::gpu::cudarc::driver::{CudaContext, sys};
use wharfage::gpu::{self, Gpu};

/// For any one thing that should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Rig {
    context: Mutex<Weak<CudaContext>>,
    _watchdog: mpsc::Sender<()>,
    _turn: MutexGuard<'static, ()>,
}

impl Rig {
    /// Declare it first, so that it is dropped last: then nothing may be live on the stand-in.
    pub fn take() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let (_watchdog, done) = mpsc::channel();
        let test = thread::current();
        thread::spawn(move || {
            if done.recv_timeout(5 * PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
                eprintln!("{:?} hangs", test.name());
                // This ends any kernel too.
                process::abort();
            }
        });
        gpu::list().unwrap();
        Self { context: Mutex::default(), _watchdog, _turn }
    }

    pub fn gpu(&self) -> Gpu {
        let gpu = Gpu::open(0).unwrap();
        *self.context.lock().unwrap() = Arc::downgrade(gpu.context());
        gpu
    }

    pub fn stand_in(&self) -> StandIn {
        StandIn::find().expect("this test needs the stand-in: scripts/gpu-check stand-in")
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !thread::panicking() {
            eventually("all is freed", || self.context.lock().unwrap().strong_count() == 0);
        }
        if let Some(stand_in) = StandIn::find() {
            stand_in.set(b"stand_in_set_resident_blocks", 8);
            stand_in.set(b"stand_in_set_compute_major", 9);
            let found = stand_in.audit();
            assert!(found.is_empty() || thread::panicking(), "leaked or misused: {found}");
        }
    }
}

pub struct StandIn(());

impl StandIn {
    fn find() -> Option<Self> {
        Self::function::<extern "C" fn()>(b"stand_in_audit").map(|_| Self(()))
    }

    pub fn function<F: Copy>(name: &[u8]) -> Option<F> {
        // SAFETY: the driver is loaded for good, and each caller names the function's type.
        unsafe { sys::culib().get::<F>(name).ok().map(|function| *function) }
    }

    pub fn set(&self, name: &[u8], value: u32) {
        Self::function::<extern "C" fn(u32)>(name).unwrap()(value);
    }

    pub fn launches(&self) -> u32 {
        Self::function::<extern "C" fn() -> u32>(b"stand_in_launches").unwrap()()
    }

    pub fn text(&self, name: &[u8]) -> String {
        let text = Self::function::<extern "C" fn() -> *const c_char>(name).unwrap()();
        // SAFETY: the stand-in keeps the string.
        unsafe { CStr::from_ptr(text) }.to_str().unwrap().into()
    }

    /// What is live and which rules were broken; then forgets both.
    pub fn audit(&self) -> String {
        self.text(b"stand_in_audit")
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Runs `body` in a process of its own, which has these variables and runs only the current test.
pub fn in_own_process(variables: &[(&str, &str)], body: impl FnOnce()) {
    const IS_CHILD: &str = "WHARFAGE_TEST_ALONE";
    if env::var_os(IS_CHILD).is_some() {
        return body();
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--include-ignored"]);
    let run = command.env(IS_CHILD, "").envs(variables.iter().copied()).output().unwrap();
    let output = String::from_utf8_lossy(&run.stdout);
    assert!(run.status.success() && output.contains("1 passed"), "{}: {output}", run.status);
}
