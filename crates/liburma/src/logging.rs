//! The log: failed calls and the device's `tracing` events go to the program's callback, or else
//! to standard error.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fmt::{self, Write as _};
use std::io::Write as _;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use libc::{LOG_CRIT, LOG_DEBUG, LOG_ERR, LOG_INFO, LOG_WARNING};
use tracing::field::Field;
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::argument::Given;
use crate::call::{Count, Status, require};

type Plain = unsafe extern "C" fn(level: c_int, message: *mut c_char);
type Located = unsafe extern "C" fn(
    level: c_int,
    file: *const c_char,
    function: *const c_char,
    line: c_int,
    message: *mut c_char,
);

#[derive(Clone, Copy)]
enum Sink {
    StandardError,
    Plain(Plain),
    Located(Located),
}

const TAG_ROOM: usize = 64;

/// URMA's levels are syslog's.
static LEVEL: AtomicI32 = AtomicI32::new(LOG_INFO);

thread_local! {
    static TAG: Cell<[u8; TAG_ROOM]> = const {
        let mut tag = [0; TAG_ROOM];
        tag[0] = b'-';
        Cell::new(tag)
    };
}

fn sink() -> MutexGuard<'static, Sink> {
    static SINK: Mutex<Sink> = Mutex::new(Sink::StandardError);
    SINK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Reads `URMA_LOG_LEVEL`, and starts listening to the device.
pub fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let level = match std::env::var("URMA_LOG_LEVEL").unwrap_or_default().to_lowercase().trim()
        {
            "fatal" => LOG_CRIT,
            "error" => LOG_ERR,
            "warning" => LOG_WARNING,
            "debug" => LOG_DEBUG,
            _ => LOG_INFO,
        };
        LEVEL.store(level, Relaxed);
        // This library has its own copy of `tracing`, so no program's subscriber is displaced.
        _ = tracing::subscriber::set_global_default(Forwarder);
    });
}

pub fn failed(level: c_int, function: &str, reason: &str) {
    write(level, ("liburma", function, 0), &format!("{function}: {reason}"));
}

fn write(level: c_int, (file, function, line): (&str, &str, u32), text: &str) {
    if level > LEVEL.load(Relaxed) {
        return;
    }
    let tag = TAG.get();
    let tag = CStr::from_bytes_until_nul(&tag).unwrap_or_default().to_string_lossy();
    let message = format!("[URMA][wharfage][{tag}] {text}\n");
    let c_string = |text: &str| CString::new(text.replace('\0', " ")).unwrap_or_default();
    let mut bytes = c_string(&message).into_bytes_with_nul();
    // Copied out, so that a callback may itself call the library.
    let sink = *sink();
    // SAFETY: the program registered these functions, and the strings outlive the call.
    unsafe {
        match sink {
            Sink::StandardError => _ = std::io::stderr().write_all(message.as_bytes()),
            Sink::Plain(log) => log(level, bytes.as_mut_ptr().cast()),
            Sink::Located(log) => {
                let (file, function) = (lasting(file), lasting(function));
                log(level, file, function, line as c_int, bytes.as_mut_ptr().cast());
            }
        }
    }
}

/// UMDK passes literals for the file and function, so an asynchronous logger may keep them.
fn lasting(name: &str) -> *const c_char {
    static NAMES: Mutex<Vec<CString>> = Mutex::new(Vec::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    let at = names.iter().position(|it| it.as_bytes() == name.as_bytes()).unwrap_or_else(|| {
        names.push(CString::new(name).unwrap_or_default());
        names.len() - 1
    });
    names[at].as_ptr()
}

fn level_of(metadata: &Metadata<'_>) -> c_int {
    match *metadata.level() {
        Level::ERROR => LOG_ERR,
        Level::WARN => LOG_WARNING,
        Level::INFO => LOG_INFO,
        _ => LOG_DEBUG,
    }
}

struct Forwarder;

impl Subscriber for Forwarder {
    fn register_callsite(&self, _: &Metadata<'_>) -> Interest {
        // The level can change.
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && level_of(metadata) <= LEVEL.load(Relaxed)
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                "error" => write!(text, ": {value:?}"),
                name => write!(text, " ({name} {value:?})"),
            }
        });
        let about = event.metadata();
        let place = (about.file().unwrap_or_default(), about.target(), about.line().unwrap_or(0));
        write(level_of(about), place, &text);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

export!(
    fn urma_register_log_func(function: Given<c_void>) -> Status {
        *sink() = Sink::Plain(std::mem::transmute::<*mut c_void, Plain>(function));
        Ok(())
    }

    fn urma_register_loc_log_func(function: Given<c_void>) -> Status {
        *sink() = Sink::Located(std::mem::transmute::<*mut c_void, Located>(function));
        Ok(())
    }

    fn urma_unregister_log_func() -> Status {
        *sink() = Sink::StandardError;
        Ok(())
    }

    fn urma_log_get_level() -> Count {
        Ok(LEVEL.load(Relaxed))
    }

    fn urma_log_set_level(level: c_int) {
        require((0..=LOG_DEBUG).contains(&level), "the level is not from 0 to 7")?;
        LEVEL.store(level, Relaxed);
        Ok(())
    }

    fn urma_log_get_thread_tag() -> *mut c_char {
        Ok(TAG.with(Cell::as_ptr).cast())
    }

    fn urma_log_set_thread_tag(tag: Given<c_char>) {
        let len = libc::strnlen(tag, TAG_ROOM);
        require(len < TAG_ROOM, "the tag is too long")?;
        let mut copy = [0; TAG_ROOM];
        copy[..len].copy_from_slice(std::slice::from_raw_parts(tag.cast(), len));
        TAG.set(copy);
        Ok(())
    }
);
