//! The table of URMA functions that a library or the software device fills.

use std::ffi::c_int;

use libloading::Library;

use super::types::*;
use super::{Layout, functions};

/// What stands in for a function that this build's layout is too old to have.
fn stand_in(name: &str) -> Option<*const ()> {
    type Any = *mut std::ffi::c_void;
    extern "C" fn no_list(_: Any, _: Any, _: Any, _: Any) -> urma_status_t {
        libc::EOPNOTSUPP
    }
    extern "C" fn no_binding(_: Any, _: Any, _: Any) -> urma_status_t {
        libc::EOPNOTSUPP
    }
    extern "C" fn no_import(_: Any, _: Any, _: Any, _: Any) -> Any {
        // SAFETY: the location is this thread's `errno`.
        unsafe { *libc::__errno_location() = libc::EOPNOTSUPP };
        std::ptr::null_mut()
    }
    match name {
        _ if Layout::BUILT != Layout::V24_12 => None,
        "urma_get_tp_list" => Some(no_list as _),
        "urma_bind_jetty_ex" => Some(no_binding as _),
        "urma_import_jetty_ex" | "urma_import_jfr_ex" => Some(no_import as _),
        _ => None,
    }
}

/// # Safety
/// `F` must be the type of a pointer to the function of this name.
unsafe fn function<F: Copy>(library: &Library, name: &'static str) -> Result<F, &'static str> {
    // SAFETY: the caller vouches for the type, and a stand-in takes as many pointers.
    unsafe {
        match stand_in(name) {
            Some(address) => Ok(std::mem::transmute_copy(&address)),
            None => library.get(name).map(|symbol| *symbol).map_err(|_| name),
        }
    }
}

macro_rules! table {
    ($(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The URMA functions that wharfage calls, under their C names.
        #[derive(Clone, Copy, Debug)]
        pub struct Api {
            $(
                #[doc = concat!("`", stringify!($name), "`.")]
                pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,
            )*
        }

        $(const _: unsafe extern "C" fn($($argument),*) $(-> $result)? = functions::$name;)*

        impl Api {
            /// Fails with the name of the first missing symbol.
            ///
            /// # Safety
            /// `library` must be a liburma with this ABI, and must stay loaded.
            pub(super) unsafe fn resolve(library: &Library) -> Result<Self, &'static str> {
                Ok(Self {
                    // SAFETY: the caller vouches for the signatures.
                    $($name: unsafe { function(library, stringify!($name)) }?,)*
                })
            }
        }
    };
}

table! {
    fn urma_init(*mut urma_init_attr_t) -> urma_status_t;
    fn urma_register_log_func(urma_log_cb_t) -> urma_status_t;

    fn urma_get_device_list(*mut c_int) -> *mut *mut urma_device_t;
    fn urma_free_device_list(*mut *mut urma_device_t);
    fn urma_get_eid_list(*mut urma_device_t, *mut u32) -> *mut urma_eid_info_t;
    fn urma_free_eid_list(*mut urma_eid_info_t);
    fn urma_query_device(*mut urma_device_t, *mut urma_device_attr_t) -> urma_status_t;
    fn urma_create_context(*mut urma_device_t, u32) -> *mut urma_context_t;
    fn urma_delete_context(*mut urma_context_t) -> urma_status_t;
    fn urma_get_async_event(*mut urma_context_t, *mut urma_async_event_t) -> urma_status_t;
    fn urma_ack_async_event(*mut urma_async_event_t);

    fn urma_create_jfce(*mut urma_context_t) -> *mut urma_jfce_t;
    fn urma_delete_jfce(*mut urma_jfce_t) -> urma_status_t;
    fn urma_create_jfc(*mut urma_context_t, *mut urma_jfc_cfg_t) -> *mut urma_jfc_t;
    fn urma_delete_jfc(*mut urma_jfc_t) -> urma_status_t;
    fn urma_poll_jfc(*mut urma_jfc_t, c_int, *mut urma_cr_t) -> c_int;
    fn urma_rearm_jfc(*mut urma_jfc_t, bool) -> urma_status_t;
    fn urma_wait_jfc(*mut urma_jfce_t, u32, c_int, *mut *mut urma_jfc_t) -> c_int;
    fn urma_ack_jfc(*mut *mut urma_jfc_t, *mut u32, u32);

    fn urma_create_jfs(*mut urma_context_t, *mut urma_jfs_cfg_t) -> *mut urma_jfs_t;
    fn urma_modify_jfs(*mut urma_jfs_t, *mut urma_jfs_attr_t) -> urma_status_t;
    fn urma_flush_jfs(*mut urma_jfs_t, c_int, *mut urma_cr_t) -> c_int;
    fn urma_delete_jfs(*mut urma_jfs_t) -> urma_status_t;
    fn urma_post_jfs_wr(*mut urma_jfs_t, *mut urma_jfs_wr_t, *mut *mut urma_jfs_wr_t)
        -> urma_status_t;

    fn urma_create_jfr(*mut urma_context_t, *mut urma_jfr_cfg_t) -> *mut urma_jfr_t;
    fn urma_modify_jfr(*mut urma_jfr_t, *mut urma_jfr_attr_t) -> urma_status_t;
    fn urma_delete_jfr(*mut urma_jfr_t) -> urma_status_t;
    fn urma_post_jfr_wr(*mut urma_jfr_t, *mut urma_jfr_wr_t, *mut *mut urma_jfr_wr_t)
        -> urma_status_t;

    fn urma_create_jetty(*mut urma_context_t, *mut urma_jetty_cfg_t) -> *mut urma_jetty_t;
    fn urma_modify_jetty(*mut urma_jetty_t, *mut urma_jetty_attr_t) -> urma_status_t;
    fn urma_flush_jetty(*mut urma_jetty_t, c_int, *mut urma_cr_t) -> c_int;
    fn urma_delete_jetty(*mut urma_jetty_t) -> urma_status_t;
    fn urma_post_jetty_send_wr(*mut urma_jetty_t, *mut urma_jfs_wr_t, *mut *mut urma_jfs_wr_t)
        -> urma_status_t;

    fn urma_import_jetty(*mut urma_context_t, *mut urma_rjetty_t, *mut urma_token_t)
        -> *mut urma_target_jetty_t;
    fn urma_unimport_jetty(*mut urma_target_jetty_t) -> urma_status_t;
    fn urma_import_jfr(*mut urma_context_t, *mut urma_rjfr_t, *mut urma_token_t)
        -> *mut urma_target_jetty_t;
    fn urma_unimport_jfr(*mut urma_target_jetty_t) -> urma_status_t;
    fn urma_bind_jetty(*mut urma_jetty_t, *mut urma_target_jetty_t) -> urma_status_t;
    fn urma_unbind_jetty(*mut urma_jetty_t) -> urma_status_t;

    fn urma_get_tp_list(*mut urma_context_t, *mut urma_get_tp_cfg_t, *mut u32, *mut urma_tp_info_t)
        -> urma_status_t;
    fn urma_import_jetty_ex(
        *mut urma_context_t, *mut urma_rjetty_t, *mut urma_token_t, *mut urma_active_tp_cfg_t
    ) -> *mut urma_target_jetty_t;
    fn urma_import_jfr_ex(
        *mut urma_context_t, *mut urma_rjfr_t, *mut urma_token_t, *mut urma_active_tp_cfg_t
    ) -> *mut urma_target_jetty_t;
    fn urma_bind_jetty_ex(*mut urma_jetty_t, *mut urma_target_jetty_t, *mut urma_active_tp_cfg_t)
        -> urma_status_t;

    fn urma_alloc_token_id(*mut urma_context_t) -> *mut urma_token_id_t;
    fn urma_free_token_id(*mut urma_token_id_t) -> urma_status_t;
    fn urma_register_seg(*mut urma_context_t, *mut urma_seg_cfg_t) -> *mut urma_target_seg_t;
    fn urma_unregister_seg(*mut urma_target_seg_t) -> urma_status_t;
    fn urma_import_seg(
        *mut urma_context_t, *mut urma_seg_t, *mut urma_token_t, u64, urma_import_seg_flag_t
    ) -> *mut urma_target_seg_t;
    fn urma_unimport_seg(*mut urma_target_seg_t) -> urma_status_t;
}
