//! The handles that are live, so that a stale one is an error instead of a crash.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, PoisonError};

use wharfage::sys::urma::urma_status_t;

use crate::argument::{Argument, Live};
use crate::call::{Result, pointer, require, status};

#[derive(PartialEq)]
enum Stage {
    InUse,
    BeingDeleted,
}

type Key = (usize, TypeId);

fn handles() -> MutexGuard<'static, BTreeMap<Key, Stage>> {
    static HANDLES: Mutex<BTreeMap<Key, Stage>> = Mutex::new(BTreeMap::new());
    HANDLES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn key<T: 'static>(handle: *mut T) -> Key {
    (handle.addr(), TypeId::of::<T>())
}

pub fn is_live<T: 'static>(handle: *mut T) -> bool {
    handles().contains_key(&key(handle))
}

/// Takes what one of the device's constructors has just returned.
pub fn adopt<T: 'static>(made: *mut T) -> Result<*mut T> {
    pointer(made).inspect(|&handle| _ = handles().insert(key(handle), Stage::InUse))
}

pub fn forget<T: 'static>(handle: *mut T) {
    handles().remove(&key(handle));
}

pub type Destructor<T> = unsafe extern "C" fn(*mut T) -> urma_status_t;

/// # Safety
/// `destroy` must be the device's function for such handles, and nothing may be using this one.
pub unsafe fn delete<T: 'static>(handle: *mut T, destroy: Destructor<T>) -> Result {
    let was = handles().get_mut(&key(handle)).map(|it| std::mem::replace(it, Stage::BeingDeleted));
    require(was == Some(Stage::InUse), "it was deleted already")?;
    // SAFETY: the handle is live, and only this thread is deleting it.
    let result = status(unsafe { destroy(handle) });
    let mut handles = handles();
    if result.is_err() {
        handles.insert(key(handle), Stage::InUse);
    } else if handles.get(&key(handle)) == Some(&Stage::BeingDeleted) {
        // Otherwise another thread's new handle has this address by now.
        handles.remove(&key(handle));
    }
    result
}

/// Deletes none unless all are live and pass `check`. After a failure, `bad` is the first that is
/// left.
///
/// # Safety
/// As for [`delete`]. `list` must have `count` entries, and `bad` must be writable.
pub unsafe fn delete_batch<T: 'static>(
    (list, count, bad): (*mut *mut T, c_int, *mut *mut T),
    check: impl Fn(*mut T) -> Result,
    destroy: Destructor<T>,
) -> Result {
    require(count > 0, "the batch is empty")?;
    // SAFETY: the caller vouches for the pointers, and for `destroy`.
    unsafe {
        let list = std::slice::from_raw_parts(list, count as usize).to_vec();
        let checked = list.iter().try_for_each(|&it| check(Live(it).check("an entry")?));
        checked.inspect_err(|_| *bad = list[0])?;
        list.iter().try_for_each(|&it| delete(it, destroy).inspect_err(|_| *bad = it))
    }
}
