//! A device that keeps the books of another: it knows every live handle, notes each breach of
//! URMA's rules instead of passing it on, and can fail any one call.

mod book;
mod table;

use std::collections::BTreeMap;

use book::Book;
use wharfage::urma::{Context, Device};

use super::resources::Mapping;

pub struct Ledger {
    pub device: Device,
    book: &'static Book,
}

impl Ledger {
    /// Wraps the software device or an awkward one.
    pub fn over(inner: &Device) -> Self {
        let (device, book) = table::add_device(inner);
        Self { device, book }
    }

    pub fn open(&self) -> Context {
        self.device.open().unwrap()
    }

    /// Fails the call of this name that has `index` others before it, counted from now.
    pub fn fail(&self, call: &'static str, index: usize) {
        let mut state = self.book.state();
        let made = state.calls.get(call).copied().unwrap_or(0);
        state.fault = Some((call, made + index));
    }

    /// Runs `interlude` just before the next call of this name on a queue, Jfc or Jfce, to make a
    /// race come out one way.
    pub fn before(&self, call: &'static str, interlude: impl FnOnce() + Send + 'static) {
        self.book.state().interlude = Some((call, Box::new(interlude)));
    }

    /// Whether the call given to [`fail`](Self::fail) was reached.
    pub fn has_failed(&self) -> bool {
        self.book.state().has_failed
    }

    /// How often each call that can fail was made.
    pub fn calls(&self) -> BTreeMap<&'static str, usize> {
        self.book.state().calls.clone()
    }

    /// The breaches since the last time of asking.
    pub fn take_breaches(&self) -> Vec<String> {
        std::mem::take(&mut self.book.state().breaches)
    }

    /// The call that made each live handle, but for those that a refused object may still use.
    pub fn leaked(&self) -> Vec<&'static str> {
        self.book.state().needless()
    }

    /// Whether the device refused to destroy something.
    pub fn has_refused(&self) -> bool {
        self.book.state().objects.values().any(|object| object.is_refused)
    }

    /// The memory of the segments that have been unregistered.
    pub fn unregistered(&self) -> Vec<Mapping> {
        self.book.state().unregistered.clone()
    }

    /// No rule was broken, and nothing has leaked.
    #[track_caller]
    pub fn assert_clean(&self) {
        let breaches = self.take_breaches();
        assert!(breaches.is_empty(), "URMA's rules were broken: {breaches:#?}");
        let leaked = self.leaked();
        assert!(leaked.is_empty(), "still live, from: {leaked:?}");
    }
}
