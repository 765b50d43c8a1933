//! The devices of one wrapping table. Each test adds its own, so tests share no state.

use std::ffi::{c_char, c_int};
use std::sync::Mutex;

use wharfage::sys::urma::{Api, urma_device_t};
use wharfage::urma::Device;

#[repr(C)]
struct Entry<T> {
    device: urma_device_t,
    state: T,
}

/// Entries are never freed, as handles that a test leaks still point to them.
pub struct Shelf<T: 'static>(Mutex<Vec<&'static Entry<T>>>);

// SAFETY: a shelved device is never written, and its pointers are null.
unsafe impl<T: Sync> Sync for Shelf<T> {}

impl<T> Shelf<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// # Safety
    /// `api` must list this shelf, and keep URMA's rules.
    pub unsafe fn add(&self, api: &'static Api, prefix: &str, state: T) -> (Device, &'static T) {
        let mut entries = self.0.lock().unwrap();
        let name = format!("{prefix}{}", entries.len());
        let mut device = urma_device_t::default();
        device.name.iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from as c_char);
        let entry = &*Box::leak(Box::new(Entry { device, state }));
        entries.push(entry);
        drop(entries);
        // SAFETY: the caller vouches for the table.
        let devices = unsafe { Device::list_from(api) }.unwrap();
        (devices.into_iter().find(|device| device.name() == name).unwrap(), &entry.state)
    }

    /// # Safety
    /// `device` must come from [`list`](Self::list).
    pub unsafe fn state(&self, device: *mut urma_device_t) -> &'static T {
        // SAFETY: the device is the first field of an entry.
        unsafe { &(*device.cast::<Entry<T>>()).state }
    }

    /// # Safety
    /// As for `urma_get_device_list`.
    pub unsafe fn list(&self, count: *mut c_int) -> *mut *mut urma_device_t {
        let entries = self.0.lock().unwrap();
        // SAFETY: the list has room for every entry, and the caller vouches for `count`.
        unsafe {
            let list = libc::calloc(entries.len(), size_of::<usize>()).cast::<&Entry<T>>();
            list.copy_from(entries.as_ptr(), entries.len());
            *count = entries.len() as c_int;
            list.cast()
        }
    }
}

pub unsafe extern "C" fn free_list(list: *mut *mut urma_device_t) {
    // SAFETY: `Shelf::list` allocated it.
    unsafe { libc::free(list.cast()) }
}
