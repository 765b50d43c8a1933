//! The one GPU, and its primary context.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicI32, Ordering};

use crate::book::{IS_BOUND, book};
use crate::{INVALID_DEVICE, INVALID_VALUE, NO_DEVICE, Outcome, Status, calls, stream};

const CONTEXT: usize = 0xc0;

static COMPUTE_MAJOR: AtomicI32 = AtomicI32::new(9);

#[unsafe(no_mangle)]
pub extern "C" fn stand_in_set_compute_major(major: i32) {
    COMPUTE_MAJOR.store(major, Ordering::Relaxed);
}

/// Writes an out-parameter.
pub unsafe fn put<T>(out: *mut T, value: T) -> Outcome {
    unsafe { out.write(value) };
    Ok(())
}

unsafe fn put_text(out: *mut c_char, room: i32, text: &CStr) -> Outcome {
    let len = text.count_bytes() + 1;
    if len > room as usize {
        return Err(INVALID_VALUE);
    }
    unsafe { out.copy_from(text.as_ptr(), len) };
    Ok(())
}

fn attribute(which: u32) -> Outcome<i32> {
    Ok(match which {
        // The clock, in kHz: `clock64` counts nanoseconds.
        13 => 1_000_000,
        // Multiprocessors.
        16 => 8,
        75 => COMPUTE_MAJOR.load(Ordering::Relaxed),
        76 => 0,
        // Memory pools.
        115 => 1,
        _ => return Err(INVALID_VALUE),
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuGetErrorString(_: Status, out: *mut *const c_char) -> Status {
    unsafe { out.write(c"an error of the CUDA stand-in".as_ptr()) };
    0
}

calls! {
    Query fn cuInit(_flags: u32) {
        let is_hidden = std::env::var_os("CUDA_VISIBLE_DEVICES").is_some_and(|it| it.is_empty());
        if is_hidden { Err(NO_DEVICE) } else { Ok(()) }
    }
    Query fn cuDriverGetVersion(out: *mut i32) { put(out, 12020) }
    Query fn cuDeviceGetCount(out: *mut i32) { put(out, 1) }
    Query fn cuDeviceGet(out: *mut i32, ordinal: i32) {
        if ordinal == 0 { put(out, 0) } else { Err(INVALID_DEVICE) }
    }
    Query fn cuDeviceGetName(out: *mut c_char, room: i32, _device: i32) {
        put_text(out, room, c"CUDA stand-in")
    }
    Query fn cuDeviceGetPCIBusId(out: *mut c_char, room: i32, _device: i32) {
        put_text(out, room, c"0000:CA:00.0")
    }
    Query fn cuDeviceGetAttribute(out: *mut i32, which: u32, _device: i32) {
        put(out, attribute(which)?)
    }
    Query fn cuDeviceTotalMem_v2(out: *mut usize, _device: i32) { put(out, 4 << 30) }
    Query fn cuDevicePrimaryCtxRetain(out: *mut usize, _device: i32) {
        book().retains += 1;
        put(out, CONTEXT)
    }
    Release fn cuDevicePrimaryCtxRelease_v2(_device: i32) {
        let mut book = book();
        let left = book.retains.checked_sub(1);
        book.retains = left.ok_or_else(|| book.breach("released the context twice".into()))?;
        Ok(())
    }
    Query fn cuCtxGetCurrent(out: *mut usize) { put(out, if IS_BOUND.get() { CONTEXT } else { 0 }) }
    Query fn cuCtxSetCurrent(context: usize) {
        IS_BOUND.set(context == CONTEXT);
        Ok(())
    }
    Work fn cuCtxSynchronize() {
        stream::synchronize_all();
        stream::health()
    }
}
