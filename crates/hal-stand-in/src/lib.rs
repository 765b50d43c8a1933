//! A stand-in `libascend_hal.so`, for tests only. It queues and streams real bytes, has the driver's
//! traps, notes each misuse and each live object, and fails any call on request.
//!
//! A process and those that it starts share one simulated machine. Tests steer it through the
//! functions in `control`.
#![allow(non_snake_case, reason = "the HAL's names")]

/// Defines C functions whose bodies give an [`Outcome`], and which can be made to fail.
macro_rules! hal {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            #[allow(unused_unsafe)]
            // SAFETY: the caller keeps the HAL's contract for its pointers.
            let run = || -> $crate::Outcome { unsafe { $body } };
            let injected = $crate::world().enter(stringify!($name));
            injected.and_then(|()| run()).err().map_or(0, |code| code.0 as i32)
        }
    )*};
}

mod control;
mod device;
mod group;
mod heap;
mod mbuf;
mod memory;
mod profile;
mod queue;
mod queue_between;
mod queue_data;
mod state;
#[allow(warnings, clippy::all)]
#[path = "../../../src/sys/ascend/generated/ascend_types.rs"]
mod sys;

use std::ffi::{CStr, c_char};
use std::time::{Duration, Instant};

use heap::world;
use sys::drvError_t as Code;

/// `Err` holds whatever a function returns other than 0, a count too.
type Outcome<T = ()> = Result<T, Code>;

fn require(condition: bool, otherwise: Code) -> Outcome {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn pid() -> i32 {
    std::process::id() as i32
}

/// The text of a C string.
unsafe fn text(name: *const c_char) -> String {
    // SAFETY: the caller passes one.
    unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned()
}

/// The text of a C array, which need not end in NUL.
fn array_text(name: &[c_char]) -> String {
    name.iter().map(|&it| it.to_ne_bytes()[0] as char).take_while(|&it| it != '\0').collect()
}

/// Repeats `attempt` while it gives `code`, for so many milliseconds, or if negative for ever.
fn wait_while<T>(code: Code, limit: i64, mut attempt: impl FnMut() -> Outcome<T>) -> Outcome<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(it)
                if it == code && (limit < 0 || (start.elapsed().as_millis() as i64) < limit) =>
            {
                std::thread::sleep(Duration::from_micros(200));
            }
            outcome => return outcome,
        }
    }
}
