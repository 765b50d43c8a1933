//! DOCA's own messages, passed on to `tracing` with the target `doca`.

use std::ffi::c_char;
use std::ptr;
use std::sync::Mutex;

use tracing::Level;

use super::error::{call, text};
use crate::packet::Result;
use crate::sync::lock;
use crate::sys::doca::{doca_log_backend, doca_log_level};

const MAX_LINE: usize = 4096;

/// Asks DOCA for as much as the subscriber wants at this moment.
pub fn forward() {
    if let Err(error) = connect() {
        tracing::warn!(%error, "DOCA's messages will not be logged");
    }
}

fn connect() -> Result<()> {
    /// The back end's address. It cannot be destroyed, so the process has one.
    static BACKEND: Mutex<usize> = Mutex::new(0);
    static mut LINE: [c_char; MAX_LINE] = [0; MAX_LINE];

    let level = if tracing::enabled!(target: "doca", Level::TRACE) {
        doca_log_level::DOCA_LOG_LEVEL_DEBUG
    } else if tracing::enabled!(target: "doca", Level::DEBUG) {
        doca_log_level::DOCA_LOG_LEVEL_INFO
    } else {
        doca_log_level::DOCA_LOG_LEVEL_WARNING
    };
    let mut backend = lock(&BACKEND);
    if *backend == 0 {
        let (line, mut created) = ((&raw mut LINE).cast(), ptr::null_mut());
        // SAFETY: from here on the buffer is DOCA's alone.
        unsafe {
            call!(doca_log_backend_create_with_buf_sdk(line, MAX_LINE, Some(emit), &mut created))?;
        }
        *backend = created as usize;
    }
    // SAFETY: the back end lives as long as the process.
    unsafe { call!(doca_log_backend_set_sdk_level(*backend as *mut doca_log_backend, level.0)) }
}

/// DOCA's information is about its own workings, so it goes one level down.
unsafe extern "C" fn emit(line: *mut c_char) {
    // SAFETY: DOCA passes the line that it has written.
    let line = unsafe { text(line) };
    let line = line.trim_end();
    match line.split(['[', ']']).find(|tag| ["CRT", "ERR", "WRN", "INF", "DBG"].contains(tag)) {
        Some("CRT" | "ERR") => tracing::error!(target: "doca", "{line}"),
        Some("INF") => tracing::debug!(target: "doca", "{line}"),
        Some("DBG") => tracing::trace!(target: "doca", "{line}"),
        _ => tracing::warn!(target: "doca", "{line}"),
    }
}
