//! What is live, which rules were broken, and which call is to fail.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::memory::Mapping;
use crate::stream::{Mark, Stream};
use crate::{INVALID_CONTEXT, INVALID_VALUE, Outcome, Status, UNKNOWN};

pub enum Object {
    Stream(Arc<Stream>),
    Event(Option<Mark>),
    Module(Vec<u8>),
    Device(Mapping),
    Pinned(Mapping),
}

impl Object {
    fn kind(&self) -> &'static str {
        match self {
            Self::Stream(_) => "stream",
            Self::Event(_) => "event",
            Self::Module(_) => "module",
            Self::Device(_) => "device memory",
            Self::Pinned(_) => "pinned memory",
        }
    }
}

pub struct Book {
    /// By handle, or by address.
    pub live: BTreeMap<usize, Object>,
    pub retains: usize,
    /// The fault of a kernel, which every later call in the context reports.
    pub fault: Option<Status>,
    pub launches: u32,
    last_handle: usize,
    breaches: Vec<String>,
    calls_until_failure: u32,
    failed_call: CString,
}

static BOOK: std::sync::LazyLock<Mutex<Book>> = std::sync::LazyLock::new(|| {
    Mutex::new(Book {
        live: BTreeMap::new(),
        retains: 0,
        fault: None,
        launches: 0,
        last_handle: 0x100,
        breaches: Vec::new(),
        calls_until_failure: 0,
        failed_call: CString::default(),
    })
});

thread_local! {
    pub static IS_BOUND: Cell<bool> = const { Cell::new(false) };
}

pub fn book() -> MutexGuard<'static, Book> {
    BOOK.lock().unwrap()
}

impl Book {
    pub fn add(&mut self, object: Object) -> usize {
        self.last_handle += 1;
        self.live.insert(self.last_handle, object);
        self.last_handle
    }

    /// Records a misuse, and gives the status that refuses it.
    pub fn breach(&mut self, what: String) -> Status {
        self.breaches.push(what);
        INVALID_VALUE
    }

    pub fn remove(&mut self, handle: usize, kind: &str) -> Outcome<Object> {
        match self.live.remove(&handle) {
            Some(object) if object.kind() == kind => Ok(object),
            _ => Err(self.breach(format!("released a {kind} that is not live"))),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Needs no context.
    Query,
    /// Needs the context to be the thread's, and to have had no fault.
    Work,
    /// Takes effect even when it reports a failure, since no caller could do more about it.
    Release,
}

pub fn call(name: &str, kind: Kind, body: impl FnOnce() -> Outcome) -> Status {
    let mut ledger = book();
    let is_chosen = ledger.calls_until_failure == 1;
    ledger.calls_until_failure = ledger.calls_until_failure.saturating_sub(1);
    if is_chosen {
        ledger.failed_call = CString::new(name).unwrap();
    }
    let refusal = if is_chosen {
        Some(UNKNOWN)
    } else if kind == Kind::Work && !IS_BOUND.get() {
        ledger.breach(format!("{name} on a thread without the context"));
        Some(INVALID_CONTEXT)
    } else {
        ledger.fault.filter(|_| kind != Kind::Query)
    };
    drop(ledger);
    match refusal {
        Some(status) if kind != Kind::Release => status,
        _ => refusal.or(body().err()).unwrap_or(0),
    }
}

/// Makes the `n`th call from now fail; 0 for none.
#[unsafe(no_mangle)]
pub extern "C" fn stand_in_fail_call(n: u32) {
    let mut book = book();
    (book.calls_until_failure, book.failed_call) = (n, CString::default());
}

/// The name of the call that was made to fail, or nothing; valid until the next is chosen.
#[unsafe(no_mangle)]
pub extern "C" fn stand_in_failed_call() -> *const c_char {
    book().failed_call.as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn stand_in_launches() -> u32 {
    book().launches
}

/// A line for each broken rule and each thing still live, all of which it then forgets.
#[unsafe(no_mangle)]
pub extern "C" fn stand_in_audit() -> *const c_char {
    crate::stream::synchronize_all();
    let mut book = book();
    let mut lines = std::mem::take(&mut book.breaches);
    lines.extend(std::mem::take(&mut book.live).values().map(|object| object.kind().into()));
    lines.extend((0..std::mem::take(&mut book.retains)).map(|_| "context".into()));
    book.fault = None;
    CString::new(lines.join("\n")).unwrap().into_raw()
}
