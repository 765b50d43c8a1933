//! Argument types that say what is checked before a call's body runs. A plain pointer may be null.

use std::ffi::c_int;

use wharfage::sys::urma::*;

use crate::call::{Failure, Result};
use crate::handles;

pub trait Argument {
    type Checked;
    fn check(self, name: &str) -> Result<Self::Checked>;
}

/// A pointer that must not be null.
#[repr(transparent)]
pub struct Given<T>(pub *mut T);

/// A handle that this library made, and has not deleted.
#[repr(transparent)]
pub struct Live<T>(pub *mut T);

impl<T> Argument for Given<T> {
    type Checked = *mut T;
    fn check(self, name: &str) -> Result<*mut T> {
        if self.0.is_null() {
            return Err(Failure::new(libc::EINVAL, format!("{name} is null")));
        }
        Ok(self.0)
    }
}

impl<T: 'static> Argument for Live<T> {
    type Checked = *mut T;
    fn check(self, name: &str) -> Result<*mut T> {
        if !handles::is_live(Given(self.0).check(name)?) {
            return Err(Failure::new(libc::EINVAL, format!("{name} was deleted, or never made")));
        }
        Ok(self.0)
    }
}

pub fn null_or_live<T: 'static>(handle: *mut T, name: &str) -> Result<*mut T> {
    if handle.is_null() { Ok(handle) } else { Live(handle).check(name) }
}

impl<T> Argument for *mut T {
    type Checked = Self;
    fn check(self, _: &str) -> Result<Self> {
        Ok(self)
    }
}

macro_rules! unchecked {
    ($($type:ty),*) => {$(
        impl Argument for $type {
            type Checked = Self;
            fn check(self, _: &str) -> Result<Self> {
                Ok(self)
            }
        }
    )*};
}

unchecked!(u8, u32, u64, usize, c_int);
unchecked!(urma_eid_t, urma_transport_type_t, urma_import_seg_flag_t, urma_token_id_flag_t);
