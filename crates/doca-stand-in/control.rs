//! Drives the stand-in SDK. A test includes this file with `#[path]`.
#![allow(dead_code)]

use std::ffi::{CStr, CString, c_char};
use std::mem::transmute_copy;
use std::sync::{Mutex, MutexGuard, PoisonError};

#[path = "fate.rs"]
mod fate;

pub use fate::Fate;

/// The NIC that there always is.
pub const NIC: &str = "doca0";
pub const NIC_PCI: &str = "0000:17:00.0";

/// For [`Sdk::fail`]: not a call, but the status that an added or removed entry ends with.
pub const ENTRY_STATUS: &str = "entry_status";
pub const NOT_PERMITTED: u32 = 2;
pub const NOT_SUPPORTED: u32 = 4;
pub const DRIVER: u32 = 21;

/// Looks a function up at run time, so that tests also link against NVIDIA's libraries.
///
/// # Safety
/// `F` must be the function's type.
unsafe fn function<F>(name: &str) -> F {
    let name = c_text(&format!("doca_stand_in_{name}"));
    // SAFETY: the name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    assert!(!address.is_null(), "run: export DOCA_DIR=$(crates/doca-stand-in/install)");
    // SAFETY: by the caller's word.
    unsafe { transmute_copy(&address) }
}

/// Calls a function of `src/remote.rs`, with the types that it has there.
macro_rules! remote {
    ($name:ident($($value:expr => $type:ty),*) $(-> $result:ty)?) => {
        // SAFETY: each use below states the function's types, and passes live pointers.
        unsafe {
            function::<unsafe extern "C" fn($($type),*) $(-> $result)?>(stringify!($name))($($value),*)
        }
    };
}

type Text = *const c_char;

fn c_text(text: &str) -> CString {
    CString::new(text).expect("no NUL")
}

/// The sole use of the stand-in. Dropping it checks that nothing is live and no rule was broken, so
/// make it before any port.
pub struct Sdk {
    _turn: MutexGuard<'static, ()>,
}

impl Sdk {
    pub fn take() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        remote!(reset());
        Self { _turn: turn }
    }

    /// Forgets every object and broken rule.
    pub fn reset(&self) {
        remote!(reset());
    }

    pub fn add_nic(&self, pci_address: &str, interface: &str) {
        remote!(add_nic(c_text(pci_address).as_ptr() => Text, c_text(interface).as_ptr() => Text));
    }

    pub fn set_version(&self, version: &'static CStr) {
        remote!(set_version(version.as_ptr() => Text));
    }

    /// Replaces the ordinary memory that stands for the GPU's. Blocks must be aligned to pages.
    pub fn set_gpu_allocator(
        &self,
        allocate: unsafe extern "C" fn(usize) -> *mut u8,
        free: unsafe extern "C" fn(*mut u8),
    ) {
        remote!(set_gpu_allocator(
            allocate => unsafe extern "C" fn(usize) -> *mut u8,
            free => unsafe extern "C" fn(*mut u8)
        ));
    }

    /// Has an Ethernet frame arrive at [`NIC`].
    pub fn inject(&self, frame: &[u8]) -> Fate {
        self.inject_at(0, frame)
    }

    /// NICs are numbered in the order in which they were added.
    pub fn inject_at(&self, nic: usize, frame: &[u8]) -> Fate {
        remote!(inject(nic => usize, frame.as_ptr() => *const u8, frame.len() => usize) -> Fate)
    }

    /// Every fate that `frame` could have had at any moment of `change`, in order.
    pub fn fates_during(&self, frame: &[u8], change: impl FnOnce()) -> Vec<Fate> {
        remote!(watch(frame.as_ptr() => *const u8, frame.len() => usize));
        change();
        let mut fates = [Fate::Dropped; 64];
        let len =
            remote!(end_watch(fates.as_mut_ptr() => *mut Fate, fates.len() => usize) -> usize);
        fates[..len].to_vec()
    }

    /// Makes `call` return `code` `times` times, after `skip` further calls of it.
    pub fn fail(&self, call: &str, skip: u32, times: u32, code: u32) {
        remote!(fail(c_text(call).as_ptr() => Text, skip => u32, times => u32, code => u32));
    }

    pub fn fail_next_completion(&self) {
        remote!(fail_next_completion());
    }

    /// Gives new rings in GPU memory half the slots that were asked for.
    pub fn halve_rings(&self) {
        remote!(halve_rings());
    }

    /// Has each ring in GPU memory leave out a slot. They must be empty, with no receive under way.
    pub fn skip_slot(&self) {
        remote!(skip_slot());
    }

    /// Has the NIC give up on every queue on the CPU, with an error event.
    pub fn break_queues(&self) {
        remote!(break_queues());
    }

    /// Makes timestamps count from 0, as on a NIC whose clock was never set.
    pub fn free_running_clock(&self) {
        remote!(free_running_clock());
    }

    /// While held, queries give what the counters were at this call.
    pub fn hold_counters(&self, hold: bool) {
        remote!(hold_counters(hold => bool));
    }

    /// The kind of each live object.
    pub fn live(&self) -> Vec<String> {
        list("live")
    }

    /// Every call so far, but for `doca_pe_progress`.
    pub fn calls(&self) -> Vec<String> {
        list("calls")
    }

    pub fn violations(&self) -> Vec<String> {
        list("violations")
    }
}

fn list(which: &str) -> Vec<String> {
    let text = remote!(list(c_text(which).as_ptr() => Text) -> *mut c_char);
    // SAFETY: it is a C string from `strdup`, and ours.
    unsafe {
        let lines = CStr::from_ptr(text).to_string_lossy().lines().map(String::from).collect();
        libc::free(text.cast());
        lines
    }
}

impl Drop for Sdk {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.violations(), [""; 0], "DOCA's rules were broken");
            assert_eq!(self.live(), [""; 0], "objects are still live");
        }
    }
}
