//! Starting the library, finding the device, and contexts on it.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use wharfage::soft::{API, NAME};
use wharfage::sys::urma::*;

use crate::argument::{Given, Live};
use crate::call::{Failure, Result, Status, pointer, require, status};
use crate::{handles, ops};

/// The bit of `urma_device_feature_t` which says that a token id may cover several segments.
const SEVERAL_SEGMENTS_PER_TOKEN_ID: u32 = 1 << 16;

fn is_initialised() -> MutexGuard<'static, bool> {
    static INITIALISED: Mutex<bool> = Mutex::new(false);
    INITIALISED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn only_device() -> *mut urma_device_t {
    // SAFETY: the list has one entry, which outlives it.
    unsafe {
        let list = (API.urma_get_device_list)(&mut 0);
        let device = *list;
        (API.urma_free_device_list)(list);
        device
    }
}

pub fn limits() -> urma_device_cap_t {
    let mut attr = urma_device_attr_t::default();
    // SAFETY: both pointers are valid.
    unsafe { (API.urma_query_device)(only_device(), &mut attr) };
    attr.dev_cap
}

/// The device, which is there only between `urma_init` and `urma_uninit`.
fn listed_device() -> Result<*mut urma_device_t> {
    if *is_initialised() {
        Ok(only_device())
    } else {
        Err(Failure::new(libc::ENODEV, "there is no device before urma_init"))
    }
}

export!(
    fn urma_init(config: *mut urma_init_attr_t) -> Status {
        let mut initialised = is_initialised();
        if *initialised {
            return Err(Failure::new(libc::EEXIST, "the library is initialised already"));
        }
        status((API.urma_init)(config))?;
        handles::adopt(only_device())?;
        *initialised = true;
        Ok(())
    }

    /// Contexts that are open go on working.
    fn urma_uninit() -> Status {
        let mut initialised = is_initialised();
        handles::forget(only_device());
        *initialised = false;
        Ok(())
    }

    fn urma_get_device_list(count: Given<c_int>) -> *mut *mut urma_device_t {
        *count = 0;
        listed_device().map(|_| (API.urma_get_device_list)(count))
    }

    fn urma_free_device_list(list: *mut *mut urma_device_t) {
        if !list.is_null() {
            (API.urma_free_device_list)(list);
        }
        Ok(())
    }

    fn urma_get_device_by_name(name: Given<c_char>) -> *mut urma_device_t {
        let longest = urma_device_t::default().name.len();
        require(libc::strnlen(name, longest) < longest, "the name is too long")?;
        let (device, name) = (listed_device()?, CStr::from_ptr(name));
        if name.to_bytes() != NAME.as_bytes() {
            let reason = format!("there is no device {name:?}, only {NAME:?}");
            return Err(Failure::new(libc::ENODEV, reason));
        }
        Ok(device)
    }

    fn urma_get_device_by_eid(eid: urma_eid_t, kind: urma_transport_type_t) -> *mut urma_device_t {
        let device = listed_device()?;
        let list = pointer((API.urma_get_eid_list)(device, &mut 0))?;
        let own = (*list).eid;
        (API.urma_free_eid_list)(list);
        if own.raw != eid.raw || kind != (*device).type_ {
            return Err(Failure::new(libc::ENODEV, "no device has that EID and type"));
        }
        Ok(device)
    }

    fn urma_get_eid_list(device: Live<urma_device_t>, count: Given<u32>) -> *mut urma_eid_info_t {
        *count = 0;
        pointer((API.urma_get_eid_list)(device, count))
    }

    fn urma_free_eid_list(list: *mut urma_eid_info_t) {
        if !list.is_null() {
            (API.urma_free_eid_list)(list);
        }
        Ok(())
    }

    fn urma_query_device(device: Live<urma_device_t>, attr: Given<urma_device_attr_t>) -> Status {
        status((API.urma_query_device)(device, attr))?;
        (*attr).dev_cap.feature.value |= SEVERAL_SEGMENTS_PER_TOKEN_ID;
        Ok(())
    }

    fn urma_create_context(device: Live<urma_device_t>, eid_index: u32) -> *mut urma_context_t {
        if eid_index != 0 {
            return Err(Failure::new(libc::EIO, "the only EID has index 0"));
        }
        let context = handles::adopt((API.urma_create_context)(device, eid_index))?;
        (*context).ops = ops::table();
        Ok(context)
    }

    fn urma_delete_context(context: Live<urma_context_t>) -> Status {
        handles::delete(context, API.urma_delete_context)
    }

    /// UMDK answers likewise for every device that is not a bond.
    fn urma_set_context_opt(
        _context: Live<urma_context_t>,
        _option: c_int,
        _value: Given<c_void>,
        _len: usize,
    ) -> Status {
        require(false, "only bonded devices have options")
    }

    fn urma_ack_async_event(event: Given<urma_async_event_t>) {
        require(handles::is_live((*event).urma_ctx.cast_mut()), "the event has no live context")?;
        (API.urma_ack_async_event)(event);
        Ok(())
    }
);

/// Programs call it until it fails, so a failure is not logged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn urma_get_async_event(
    context: *mut urma_context_t,
    event: *mut urma_async_event_t,
) -> urma_status_t {
    if event.is_null() || !handles::is_live(context) {
        return libc::EINVAL;
    }
    // SAFETY: both were checked.
    unsafe { (API.urma_get_async_event)(context, event) }
}
