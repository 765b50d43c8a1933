//! What `control.rs` calls.

use std::ffi::{CStr, CString, c_char};
use std::slice;

use crate::c::DOCA_CTX_STATE_STOPPING;
use crate::common::Nic;
use crate::headers;
use crate::ledger::{Fault, sdk};
use crate::pipe::Entry;
use crate::rxq::{Completion, Rxq};
use crate::wire::Fate;

unsafe fn text(from: *const c_char) -> String {
    CStr::from_ptr(from).to_string_lossy().into_owned()
}

#[unsafe(no_mangle)]
extern "C" fn doca_stand_in_reset() {
    sdk().reset();
}

/// One item a line. The caller frees it with `free`.
#[unsafe(no_mangle)]
unsafe extern "C" fn doca_stand_in_list(which: *const c_char) -> *mut c_char {
    let sdk = sdk();
    let lines = match &text(which)[..] {
        "live" => sdk.live().join("\n"),
        "calls" => sdk.calls.join("\n"),
        _ => sdk.violations.join("\n"),
    };
    libc::strdup(CString::new(lines).unwrap_or_default().as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn doca_stand_in_fail(call: *const c_char, skip: u32, times: u32, code: u32) {
    sdk().faults.push(Fault { call: text(call), skip, times, code });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn doca_stand_in_add_nic(pci_address: *const c_char, interface: *const c_char) {
    sdk().machine.nics.push(Nic { pci_address: text(pci_address), interface: text(interface) });
}

/// `version` must live for ever.
#[unsafe(no_mangle)]
unsafe extern "C" fn doca_stand_in_set_version(version: *const c_char) {
    sdk().machine.version = CStr::from_ptr(version);
}

#[unsafe(no_mangle)]
extern "C" fn doca_stand_in_set_gpu_allocator(
    allocate: unsafe extern "C" fn(usize) -> *mut u8,
    free: unsafe extern "C" fn(*mut u8),
) {
    sdk().gpus.allocator = Some((allocate, free));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn doca_stand_in_inject(nic: usize, frame: *const u8, len: usize) -> Fate {
    sdk().inject(nic, slice::from_raw_parts(frame, len))
}

#[unsafe(no_mangle)]
extern "C" fn doca_stand_in_fail_next_completion() {
    sdk().wire.fails_next_completion = true;
}

#[unsafe(no_mangle)]
extern "C" fn doca_stand_in_halve_rings() {
    sdk().wire.halves_rings = true;
}

#[unsafe(no_mangle)]
extern "C" fn doca_stand_in_skip_slot() {
    let mut sdk = sdk();
    for id in sdk.all::<Rxq>().map(|(id, _)| id).collect::<Vec<_>>() {
        if let Some(rxq) = sdk.peek_mut::<Rxq>(id) {
            rxq.skip_slot();
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn doca_stand_in_break_queues() {
    let mut sdk = sdk();
    for id in sdk.all::<Rxq>().map(|(id, _)| id).collect::<Vec<_>>() {
        if let Some(rxq) = sdk.peek_mut::<Rxq>(id)
            && let Some(engine) = rxq.engine
        {
            rxq.state = DOCA_CTX_STATE_STOPPING;
            rxq.completions.push_back(Completion { bytes: None, timestamp_ns: 0 });
            sdk.notify(engine);
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn doca_stand_in_free_running_clock() {
    sdk().wire.is_clock_free_running = true;
}

#[unsafe(no_mangle)]
extern "C" fn doca_stand_in_hold_counters(hold: bool) {
    let mut sdk = sdk();
    sdk.wire.counters_lag = hold;
    for id in sdk.all::<Entry>().map(|(id, _)| id).collect::<Vec<_>>() {
        if let Some(entry) = sdk.peek_mut::<Entry>(id) {
            entry.cached = entry.counted;
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn doca_stand_in_watch(frame: *const u8, len: usize) {
    let mut sdk = sdk();
    sdk.wire.watched = Some((headers::parse(slice::from_raw_parts(frame, len)), Vec::new()));
    sdk.look_at_watched();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn doca_stand_in_end_watch(fates: *mut Fate, capacity: usize) -> usize {
    let (_, seen) = sdk().wire.watched.take().unwrap_or_default();
    let len = seen.len().min(capacity);
    fates.copy_from(seen.as_ptr(), len);
    len
}
