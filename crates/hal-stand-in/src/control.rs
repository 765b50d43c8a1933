//! What tests call, beside the HAL's functions.

use std::ffi::c_char;
use std::slice;

use crate::state::{Injection, World};
use crate::{text, world};

/// Starts afresh. No process may be using the machine.
#[unsafe(no_mangle)]
extern "C" fn stand_in_reset() {
    *world() = World::default();
}

/// `npus`, `link`, `device_process`, `link_down`, `no_local_queues`, `no_flush`,
/// `stop_milliseconds`, or `dwell_microseconds` for how long queue calls stay open to races.
#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in_set(name: *const c_char, value: i64) {
    // SAFETY: the name is a C string.
    world().settings.insert(unsafe { text(name) }, value);
}

/// Makes one call return `code`, after `skip` calls of that function have passed.
#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in_fail(call: *const c_char, skip: u64, code: i32) {
    // SAFETY: the name is a C string.
    world().injection = Some(Injection { call: unsafe { text(call) }, skip, code });
}

/// Samples that can be read at once (stage 0), after a flush (1), or only during the stop (2).
#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in_sample(
    device: u32,
    channel: u32,
    stage: usize,
    bytes: *const u8,
    len: usize,
) {
    // SAFETY: the caller passes a slice.
    let bytes = unsafe { slice::from_raw_parts(bytes, len) };
    world().channels.entry((device, channel)).or_default().sample(stage, bytes);
}

/// Lines of `live KIND`, `misuse WHAT` and `count NAME NUMBER`. Returns their length.
#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in_report(out: *mut u8, room: usize) -> usize {
    let world = world();
    let live = [
        ("device", world.processes.values().map(|process| process.open.len()).sum()),
        ("memory", world.memory.len()),
        ("block", world.blocks.len()),
        ("mbuf", world.mbufs.len()),
        ("queue", world.queues.len()),
        ("export", world.queues.values().filter(|queue| queue.export.is_some()).count()),
        ("subscription", world.queues.values().map(|queue| queue.subscriptions.len()).sum()),
        ("channel", world.channels.values().filter(|channel| channel.is_running()).count()),
    ];
    let report: String = (live.iter().map(|(kind, count)| format!("live {kind}\n").repeat(*count)))
        .chain(world.misuses.iter().map(|what| format!("misuse {what}\n")))
        .chain(world.counts.iter().map(|(name, count)| format!("count {name} {count}\n")))
        .collect();
    let len = report.len().min(room);
    // SAFETY: the caller has that much room.
    unsafe { out.copy_from(report.as_ptr(), len) };
    len
}
